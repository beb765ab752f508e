"""Random access to the bytes of a file, from any process."""

import mmap
import os
import re
import stat
import sys
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self
lazy import tempfile

lazy import charset_normalizer

from meltpool_fast import _core
from meltpool_fast._utils.files import PathLike, to_path
from meltpool_fast.exceptions import FileError, TooLargeError

MAX_UTF16_BYTES = 200_000_000
CHUNK_BYTES = 1 << 21
_MAX_READ_BYTES = 1 << 30  # One system call reads less than 2 GB.


class Span(NamedTuple):
    """A byte range of whole lines."""

    start: int
    stop: int
    line_number: int


@dataclass(frozen=True)
class ByteSource:
    """A file that must not change while it is in use. It holds no descriptor, so it can be pickled."""

    label: str  # The name that messages show.
    path: Path
    size_and_mtime: tuple[int, int]  # Of the file at `path`.
    size: int

    @classmethod
    def from_file(cls, file: PathLike) -> Self:
        try:
            status = to_path(file).stat()
        except OSError as error:
            raise make_read_error(file, error) from None
        if not stat.S_ISREG(status.st_mode):
            raise FileError(f"{file}: cannot be read: it is not a regular file")
        return cls(os.fspath(file), Path(file).resolve(), (status.st_size, status.st_mtime_ns), status.st_size)

    @property
    def name(self) -> str:
        return Path(self.label).name

    def open_descriptor(self) -> tuple[int, int]:
        """Return a file descriptor, which the caller closes, and the offset of the source's bytes in that file."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        except OSError as error:
            raise make_read_error(self.label, error) from None
        status = os.fstat(descriptor)
        if (status.st_size, status.st_mtime_ns) != self.size_and_mtime:
            os.close(descriptor)
            raise self.make_error("has changed since it was opened: read it again")
        return descriptor, 0

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        return self.read_ranges([(start, self.size if stop is None else min(stop, self.size))])[0]

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        descriptor, base = self.open_descriptor()
        try:
            return [_read_at(descriptor, base + start, stop - start) for start, stop in ranges]
        except OSError as error:
            raise make_read_error(self.label, error) from None
        finally:
            os.close(descriptor)

    def read_head(self, size: int = 1 << 16) -> bytes:
        return self.read(0, size)

    def read_whole_lines(self, span: Span, max_size: int) -> bytes:
        """Read as many of the first lines of `span` as fit in `max_size` bytes."""
        data = self.read(span.start, min(span.start + max_size, span.stop))
        if span.start + len(data) == span.stop:
            return data
        if not (end := data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1):
            raise self.make_error(f"is longer than {max_size:,} bytes", f"line {span.line_number}")
        return data[:end]

    @contextmanager
    def open_memory_map(self) -> Iterator[mmap.mmap]:
        """Map the whole source. A pass over a large file should use a `PageEvictor`."""
        if not self.size:
            raise self.make_error("is empty")
        descriptor, base = self.open_descriptor()
        try:
            view = mmap.mmap(descriptor, self.size, access=mmap.ACCESS_READ, offset=base)
        except OSError as error:
            raise make_read_error(self.label, error) from None
        finally:
            os.close(descriptor)
        with view:
            yield view

    def make_error(self, cause: str, location: str = "") -> FileError:
        return FileError(": ".join(filter(None, (self.label, location, cause))))

    def make_line_error(self, cause: str, offset: int) -> FileError:
        """Make an error that names the line of the byte at `offset`."""
        chunks = (self.read(start, min(start + CHUNK_BYTES, offset)) for start in range(0, offset, CHUNK_BYTES))
        line_ending = b"\r" if re.search(rb"\A[^\n]*\r[^\r\n]", self.read_head()) else b"\n"
        return self.make_error(cause, f"line {1 + sum(chunk.count(line_ending) for chunk in chunks)}")

    def locate_errors(self, start: int = 0, is_binary: bool = False) -> _ErrorLocator:
        """Return a context manager that raises a parse error in the data from offset `start` as a FileError."""
        return _ErrorLocator(self, start, is_binary)


@dataclass(frozen=True)
class MemorySource(ByteSource):
    """The content of a file after a conversion. It has no file descriptor, and is pickled with its `data`."""

    data: bytes = field(repr=False, compare=False)

    @classmethod
    def from_source(cls, source: ByteSource, data: bytes, location: str = "") -> Self:
        label = f"{source.label}: {location}" if location else source.label
        return cls(label, source.path, source.size_and_mtime, len(data), data)

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        return [self.data[start:stop] for start, stop in ranges]

    @contextmanager
    def open_memory_map(self) -> Iterator[mmap.mmap]:
        if not self.size:
            raise self.make_error("is empty")
        with tempfile.TemporaryFile() as stream:
            stream.write(self.data)
            stream.flush()
            with mmap.mmap(stream.fileno(), self.size, access=mmap.ACCESS_READ) as view:
                yield view


@dataclass(slots=True)
class _ErrorLocator(AbstractContextManager[object, None]):
    source: ByteSource
    start: int
    is_binary: bool

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _core.io.ParseError):
            if self.is_binary:
                raise self.source.make_error(str(error), f"byte {self.start + error.offset}") from None
            raise self.source.make_line_error(str(error), self.start + error.offset) from None


def _read_at(descriptor: int, start: int, size: int) -> bytes:
    os.lseek(descriptor, start, os.SEEK_SET)
    data = os.read(descriptor, max(min(size, _MAX_READ_BYTES), 0))
    return data + _read_at(descriptor, start + len(data), size - len(data)) if 0 < len(data) < size else data


@dataclass
class PageEvictor:
    """Drops a memory map's resident pages after every 8 chunks, so that memory use does not grow with the file size."""

    view: mmap.mmap
    last_position: int = 0

    def advance_to(self, position: int) -> None:
        if abs(position - self.last_position) > 8 * CHUNK_BYTES and sys.platform != "win32":
            self.view.madvise(mmap.MADV_DONTNEED)
            self.last_position = position


def decode_text(data: bytes) -> str:
    """Decode a file or a part of one: by its byte order mark, else as UTF-8 if that is valid, else as Windows-1252."""
    # `chunk_size=0` turns off the statistical ranking, which misreads short texts: UTF-8 "200°C" as "200Â°C".
    # Latin-1 accepts the five bytes that Windows-1252 leaves undefined, so there is always a match.
    encodings = ["utf_8", "utf_16", "cp1252", "latin_1"]
    matches = charset_normalizer.from_bytes(data, 1, chunk_size=0, cp_isolation=encodings, preemptive_behaviour=False)
    return str(matches.best())


def transcode_utf16(source: ByteSource) -> ByteSource:
    """Return a source that parsers of ASCII bytes can read: a UTF-8 copy of a UTF-16 file, or else `source`."""
    if source.read_head(2) not in (BOM_UTF16_LE, BOM_UTF16_BE):
        return source
    if source.size > MAX_UTF16_BYTES:
        raise TooLargeError(
            f"{source.label}: exceeds the limit of {MAX_UTF16_BYTES:,} bytes for UTF-16: save it as UTF-8"
        )
    return MemorySource.from_source(source, decode_text(source.read()).encode())


def make_natural_sort_key(name: str) -> list[tuple[int, str]]:
    """Make a key that sorts scan_2 before scan_10."""
    return [(int(digits or -1), text.lower()) for digits, text in re.findall(r"([0-9]{1,18})|([^0-9]+)", name)]


def make_read_error(file: PathLike, error: OSError) -> FileError:
    return FileError(f"{os.fspath(file)}: cannot be read: {error.strerror or error}")
