"""The container of an OVF file: length-prefixed messages, and indices of their positions."""

import io
import mmap
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from google.protobuf import proto
from google.protobuf.message import DecodeError

from meltpool_fast._utils.array_types import Int64Array
from meltpool_fast.io.byte_source import ByteSource
from meltpool_fast.io.scan.ovf.schema import Message, messages

SIGNATURE = b"LVF!"
MAX_BLOCKS = 500_000  # Per work plane.
# A parsed repeated field takes up to 20 times its size in the file.
MAX_JOB_BYTES = 16_000_000
_MAX_INDEX_BYTES = 10 * MAX_BLOCKS
_MAX_MESSAGE_BYTES = 128_000_000  # A corrupt length must not read the rest of a large file into memory.
_BATCH_BLOCKS = 4096  # A parsed block takes about 1 KB.
_PREFIX_BYTES = np.arange(5)
_BLOCKS_KEY = b"\x0a"  # It makes a length-prefixed block an item of the field `Blocks.blocks`.
_POINTER = struct.Struct("<q")

type Stream = mmap.mmap | io.BytesIO


class OvfError(ValueError):
    """Invalid content, which `locate_errors` reports with the file and the position."""


class Index(NamedTuple):
    """The positions of a job's planes or of a plane's blocks, and of its shell: the message without those children."""

    shell_position: int
    positions: list[int]
    byte_range: tuple[int, int]  # Of the index itself.


class _LimitedReader(NamedTuple):
    stream: Stream
    max_bytes: int

    def read(self, size: int) -> bytes:
        if size > self.max_bytes:
            raise OvfError(f"a message of {size:,} bytes exceeds the limit of {self.max_bytes:,}: the file is corrupt")
        return self.stream.read(size)


@contextmanager
def locate_errors(source: ByteSource, position: int) -> Iterator[None]:
    try:
        yield
    except OvfError as error:
        raise source.make_error(str(error), f"byte {position}") from None
    except DecodeError:
        raise source.make_error("a protobuf message is malformed: the file is corrupt", f"byte {position}") from None


def read_message(stream: Stream, position: int, message_class: Message, max_bytes: int = _MAX_MESSAGE_BYTES) -> Message:
    """Parse the message whose length prefix is at `position`, and leave `stream` at its end.

    `max_bytes` applies to a memory map, whose bytes are not yet in memory.
    """
    reader: Any = _LimitedReader(stream, max_bytes) if isinstance(stream, mmap.mmap) else stream
    try:
        stream.seek(position)
        message = proto.parse_length_prefixed(message_class, reader)
    except OvfError:
        raise
    except ValueError, OverflowError:
        message = None
    if message is None:
        raise OvfError("the index points outside the file, or a message ends past it: it is truncated or corrupt")
    return message


def read_index(view: mmap.mmap, pointer_position: int) -> Index:
    """Follow the pointer to the index of the job or of a plane."""
    is_inside = len(SIGNATURE) <= pointer_position <= len(view) - _POINTER.size
    position = _POINTER.unpack_from(view, pointer_position)[0] if is_inside else -1
    index = read_message(view, position, messages.Index, _MAX_INDEX_BYTES)
    if len(index.positions) > MAX_BLOCKS:
        raise OvfError(f"an index exceeds the limit of {MAX_BLOCKS:,} entries")
    return Index(index.shell_position, index.positions[:], (position, view.tell()))


def parse_blocks(data: bytes, offsets: Int64Array) -> Iterator[list[Message]]:
    """Yield the length-prefixed blocks at `offsets` in batches. That takes a third of the time of one call each."""
    byte_count = 0
    for first in range(0, len(offsets), _BATCH_BLOCKS):
        starts = offsets[first : first + _BATCH_BLOCKS]
        # A prefix has 7 bits in each byte, and only its last byte is below 128.
        prefixes = np.frombuffer(data, np.uint8).take(starts[:, None] + _PREFIX_BYTES, mode="clip")
        is_used = (prefixes < 128).argmax(axis=1)[:, None] >= _PREFIX_BYTES
        sizes = ((prefixes & 127) * is_used) @ 128**_PREFIX_BYTES + is_used.sum(axis=1)
        if (byte_count := byte_count + sizes.sum()) > len(data):
            raise OvfError("the plane's blocks overlap: the file is corrupt")
        pieces = map(data.__getitem__, map(slice, starts.tolist(), (starts + sizes).tolist(), strict=True))
        blocks = messages.Blocks.FromString(_BLOCKS_KEY + _BLOCKS_KEY.join(pieces)).blocks[:]
        if len(blocks) != len(starts):
            raise OvfError("a block's length is invalid: the file is corrupt")
        yield blocks


def reserve_pointer(stream: IO[bytes]) -> int:
    """Leave room for the pointer that `write_index` fills in, and return its position."""
    position = stream.tell()
    stream.write(bytes(_POINTER.size))
    return position


def write_messages(stream: Any, children: Iterable[Message]) -> list[int]:
    """Return the position of each message."""
    positions = []
    for message in children:
        positions.append(stream.tell())
        proto.serialize_length_prefixed(message, stream)
    return positions


def write_index(stream: IO[bytes], pointer_position: int, shell: Message, positions: list[int]) -> None:
    """Write the shell and the index of the job or of a plane."""
    index = messages.Index(shell_position=stream.tell(), positions=positions)
    _, index_position = write_messages(stream, (shell, index))
    stream.seek(pointer_position)
    stream.write(_POINTER.pack(index_position))
    stream.seek(0, io.SEEK_END)


def parse_map(entries: Message) -> dict[int, bytes]:
    return {entry.key: entry.value for entry in map(messages.MapEntry.FromString, entries)}


def serialize_map(values: dict[int, bytes]) -> list[bytes]:
    return [messages.MapEntry(key=key, value=value).SerializeToString() for key, value in values.items()]
