"""Zip members as byte sources, with size limits that reject a zip bomb."""

import mmap
import os
import posixpath
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
lazy from concurrent.futures import ThreadPoolExecutor

from meltpool_fast.exceptions import TooLargeError
from meltpool_fast.io.byte_source import CHUNK_BYTES, ByteSource

MAX_MEMBERS = 200_000
# Real jobs compress by up to about 50 to 1, and deflate by at most 1032 to 1. Small archives are exempt.
MAX_COMPRESSION_RATIO = 250
EXEMPT_BYTES = 1 << 25
_MIN_BACKGROUND_BYTES = 1 << 15  # A smaller member is deflated in about the time that waking a thread takes.


@dataclass(frozen=True)
class ZipMember(ByteSource):
    archive: ByteSource
    member_name: str

    def iterate_chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        archive, byte_count = _get_archive(self.archive), 0
        with _translate_errors(self), archive.zip.open(self.member_name) as stream:
            while chunk := stream.read(size):
                byte_count += len(chunk)
                yield chunk
            if byte_count != self.size:
                raise zipfile.BadZipFile("its size differs from the declared size")

    def open_descriptor(self) -> tuple[int, int]:
        # This reference keeps extracted members for the lifetime of the build, even after the cache evicts the archive.
        archive = vars(self.archive)["open_archive"] = _get_archive(self.archive)
        start = archive.extract_member(self)
        return os.dup(archive.spool.fileno()), start

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        return b"".join(self.iterate_chunks()) if start == 0 and stop is None else super().read(start, stop)

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        with _get_archive(self.archive).lock:  # All members share the position of one temporary file.
            return super().read_ranges(ranges)

    def read_head(self, size: int = 1 << 16) -> bytes:
        return next(self.iterate_chunks(size), b"")


class _OpenArchive:
    """Members that need random access are extracted once, into one temporary file."""

    def __init__(self, source: ByteSource) -> None:
        with ExitStack() as stack:
            stream = stack.enter_context(os.fdopen(source.open_descriptor()[0], "rb"))
            self.zip = stack.enter_context(zipfile.ZipFile(stream))
            self.spool = stack.enter_context(tempfile.TemporaryFile())
            weakref.finalize(self, stack.pop_all().close)
        self.pid, self.lock = os.getpid(), threading.RLock()
        self._offsets: dict[str, int] = {}

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """Unpickle as None, so that another process opens the archive again."""
        return type(None), ()

    def extract_member(self, member: ZipMember) -> int:
        """Return the offset of the member in `spool`."""
        with self.lock:
            if member.member_name not in self._offsets:
                with _translate_errors(member):
                    end = self.spool.seek(0, os.SEEK_END)
                    start = self.spool.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
                    self.spool.writelines(member.iterate_chunks())
                    self.spool.flush()
                self._offsets[member.member_name] = start
            return self._offsets[member.member_name]


def _get_archive(source: ByteSource) -> _OpenArchive:
    """A forked process opens the archive again, because it would share its parent's file positions."""
    archive: _OpenArchive | None = vars(source).get("open_archive")
    return archive if archive and archive.pid == os.getpid() else _open_archive(source, os.getpid())


@lru_cache(maxsize=8)
def _open_archive(source: ByteSource, pid: int) -> _OpenArchive:
    with _translate_errors(source):
        return _OpenArchive(source)


def list_members(source: ByteSource) -> dict[str, ZipMember]:
    """Return the archive's files by name, in archive order, without the metadata files that macOS adds."""
    entries = _get_archive(source).zip.infolist()
    entries = [entry for entry in entries if entry.filename[-1:] != "/" and not entry.filename.startswith("__MACOSX/")]
    if len(entries) > MAX_MEMBERS:
        raise TooLargeError(f"{source.label}: exceeds the limit of {MAX_MEMBERS:,} members")
    sizes = [(sum(entry.file_size for entry in entries), source.size, "its members")]
    sizes += [(entry.file_size, entry.compress_size, repr(entry.filename)) for entry in entries]
    for size, compressed_size, description in sizes:
        if size > max(EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
            cause = f"{description} would decompress from {compressed_size:,} to {size:,} bytes"
            raise TooLargeError(f"{source.label}: {cause}; the limit is {MAX_COMPRESSION_RATIO} to 1")
    members: dict[str, ZipMember] = {}
    for entry in entries:
        name, member = entry.filename.replace("\\", "/"), _make_member(source, entry)
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise member.make_error("is compressed by a method other than deflate: zip it again")
        if members.setdefault(name, member) is not member:
            raise member.make_error("is in the zip twice")
    return members


def find_sibling(source: ByteSource, relative_name: str) -> ByteSource | None:
    """Return the file at a path relative to the directory of `source`, in the file system or in its archive."""
    if not isinstance(source, ZipMember):
        file = Path(source.label).parent / relative_name
        return ByteSource.from_file(file) if file.is_file() else None
    name = posixpath.normpath(posixpath.join(posixpath.dirname(source.member_name), relative_name))
    try:
        return _make_member(source.archive, _get_archive(source.archive).zip.getinfo(name))
    except KeyError:
        return None


def _make_member(archive: ByteSource, entry: zipfile.ZipInfo) -> ZipMember:
    name = entry.filename.replace("\\", "/")
    label = f"{archive.label}/{name if name.isprintable() else ascii(name)}"
    return ZipMember(label, archive.path, archive.size_and_mtime, entry.file_size, archive, entry.filename)


def create_zip(file: Path) -> zipfile.ZipFile:
    """Use the fastest level, which compresses scan files nearly as well as the default."""
    return zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1)


def write_members(archive: zipfile.ZipFile, members: Iterable[tuple[str, bytes]]) -> None:
    """Deflate each member on a background thread while `members` formats the next one, which takes about as long."""
    with ThreadPoolExecutor(1) as pool:
        pending = None
        for name, data in members:
            if pending:
                pending.result()
            if len(data) < _MIN_BACKGROUND_BYTES:
                archive.writestr(name, data)
            else:
                pending = pool.submit(archive.writestr, name, data)
        if pending:
            pending.result()


@contextmanager
def _translate_errors(source: ByteSource) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise source.make_error(f"cannot be unzipped: {str(error) or 'it is truncated'}") from None
