"""Path checks and atomic writes."""

import errno
import os
import reprlib
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from meltpool_fast.exceptions import FileError, InputError

type PathLike = str | os.PathLike[str]

# A failed write() names no file, but only a write fails with one of these.
_WRITE_ERRNOS = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS})
_TERMINATION_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
# Each temporary directory in use, with the process that owns it: a forked child inherits this table.
_owner_pids: dict[str, int] = {}


def to_path(file: PathLike) -> Path:
    if not isinstance(file, str | os.PathLike) or "\0" in str(file):
        raise InputError(f"expected a file path, not {reprlib.repr(file)}")
    return Path(file)


@contextmanager
def write_atomically(file: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `file` when the block ends without an error.

    If `file` is a symbolic link, its target is replaced. An existing file keeps its permissions. An OSError that
    concerns the output becomes a FileError, and any other passes through.
    """
    path, directory = to_path(file), None
    try:
        target = Path(os.path.realpath(path, strict=os.path.ALLOW_MISSING))
        if target.exists() and not target.is_file():
            file_type = "a directory" if target.is_dir() else "not a regular file"
            raise FileError(f"{path}: cannot be written: it is {file_type}")
        with _create_temporary_directory(target.parent) as directory:
            temporary_path = Path(directory, path.name)
            yield temporary_path
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    except OSError as error:
        # Arrow names the file in its message only.
        if directory and error.errno not in _WRITE_ERRNOS and Path(directory).name not in str(error):
            raise
        raise FileError(f"{path}: cannot be written: {error.strerror or error}") from error


@contextmanager
def _create_temporary_directory(parent: Path) -> Iterator[str]:
    """Yield a hidden directory that is also removed if a signal terminates the process."""
    handled_signals = []
    # Only the main thread may set a handler. A handler that the application has set is left in place.
    with suppress(ValueError):
        for number in _TERMINATION_SIGNALS:
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, _remove_directories_and_terminate)
                handled_signals.append(number)
    directory = ""
    try:
        with tempfile.TemporaryDirectory(dir=parent, prefix=".meltpool-") as directory:
            _owner_pids[directory] = os.getpid()
            yield directory
    finally:
        _owner_pids.pop(directory, None)
        for number in handled_signals:
            if signal.getsignal(number) is _remove_directories_and_terminate:
                signal.signal(number, signal.SIG_DFL)


def _remove_directories_and_terminate(number: int, _frame: object) -> None:
    for directory, pid in list(_owner_pids.items()):
        if pid == os.getpid():
            shutil.rmtree(directory, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def reject_overwrite(output: PathLike, *inputs: PathLike | None) -> None:
    """Raise if `output` is one of `inputs`, or is in a directory that is one of them."""
    for input_path in filter(None, inputs):
        with suppress(OSError):  # A file that does not exist cannot be lost.
            if to_path(output).samefile(input_path) or Path(output).resolve().parent.samefile(input_path):
                raise FileError(f"{output}: is an input, which is never overwritten: choose another name")


def make_directory(directory: PathLike) -> Path:
    path = to_path(directory)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"{path}: cannot create the directory: {error.strerror or error}") from error
    return path
