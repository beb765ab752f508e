"""Conversion between NumPy and Arrow arrays through their buffers.

pyarrow.array() and Array.to_numpy() import pandas wherever it is installed, which takes longer than a small job.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow


def from_numpy(values: NDArray[Any]) -> pyarrow.Array:
    """Numeric arrays are not copied."""
    packed = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    arrow_type = pyarrow.from_numpy_dtype(values.dtype)
    return pyarrow.Array.from_buffers(arrow_type, len(values), [None, pyarrow.py_buffer(packed)])


def from_bytes(values: Sequence[bytes]) -> pyarrow.Array:
    offsets = np.array([0, *accumulate(map(len, values))], np.int64)
    buffers = [None, pyarrow.py_buffer(offsets), pyarrow.py_buffer(b"".join(values))]
    return pyarrow.Array.from_buffers(pyarrow.large_binary(), len(values), buffers)


def from_codes(codes: NDArray[np.uint8], labels: Sequence[str]) -> pyarrow.Array:
    """Return a dictionary array in which each code indexes `labels`."""
    offsets = np.array([0, *accumulate(len(label.encode()) for label in labels)], np.int32)
    names = pyarrow.StringArray.from_buffers(len(labels), *map(pyarrow.py_buffer, (offsets, "".join(labels).encode())))
    return pyarrow.DictionaryArray.from_arrays(from_numpy(codes.view(np.int8)), names)


def make_table(columns: dict[str, pyarrow.Array]) -> pyarrow.Table:
    return pyarrow.Table.from_arrays(list(columns.values()), list(columns))


def to_numpy(column: pyarrow.Array) -> NDArray[Any]:
    """A null in a numeric column becomes NaN."""
    is_numeric = pyarrow.types.is_floating(column.type) or pyarrow.types.is_integer(column.type)
    if not column.null_count:
        if pyarrow.types.is_boolean(column.type):
            return _unpack_bits(column, buffer_index=1)
        if is_numeric:
            return np.from_dlpack(column)
    elif is_numeric:
        values = pyarrow.Array.from_buffers(column.type, len(column), [None, column.buffers()[1]], 0, column.offset)
        return np.where(_unpack_bits(column, buffer_index=0), np.from_dlpack(values), np.nan)
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _unpack_bits(column: pyarrow.Array, buffer_index: int) -> NDArray[np.bool_]:
    bits = np.unpackbits(np.frombuffer(column.buffers()[buffer_index], np.uint8), bitorder="little")
    return bits[column.offset :][: len(column)].view(bool)
