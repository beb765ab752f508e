"""Structured arrays for the core's records, filled by field name so that the order of the fields does not matter."""

import numpy as np
from numpy.typing import ArrayLike

from meltpool_fast._utils.array_types import RecordArray


def make_records(dtype: np.dtype[np.void], count: int = 1, /, **fields: ArrayLike) -> RecordArray:
    """Return `count` records. Every field of `dtype` must be given, as one value or as one value per record."""
    records = np.empty(count, dtype)
    for name in {*fields, *(dtype.names or ())}:
        records[name] = fields[name]
    return records
