"""The package's exceptions and warnings.

Each message is one line that names the cause. It puts keyword arguments in backticks, which lets the command line
show its own option names instead.
"""

import re

PARAMETER_PATTERN = re.compile(r"`([\w.=]+)`")


class MeltpoolError(Exception):
    """The base class of every error that the package raises."""

    @property
    def parameter(self) -> str | None:
        """The first keyword argument that the message names, if any."""
        match = PARAMETER_PATTERN.search(str(self))
        return match[1] if match else None


class InputError(MeltpoolError, ValueError):
    """A value has the wrong type or is outside its valid range."""


class MissingSettingError(InputError):
    """A required setting is in neither the input file nor the arguments.

    Args:
        cause: What is missing.
        remedy: The keyword arguments that supply it.
    """

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}: give {self.remedy}"


class FileError(MeltpoolError):
    """A file cannot be read or written. The message names the file, the location in it and the cause."""


class TooLargeError(MeltpoolError):
    """A job exceeds a documented size limit. The message gives the estimated size."""
