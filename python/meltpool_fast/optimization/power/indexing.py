"""Index arithmetic on arrays that are divided into consecutive ranges, such as the points of each segment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meltpool_fast._utils.array_types import Float64Array, IndexArray

_BLOCK_SIZE = 1 << 16


def split_into_blocks(point_count: int) -> list[slice]:
    """Return slices short enough that the temporaries of a long array expression stay in the CPU cache."""
    return [slice(start, start + _BLOCK_SIZE) for start in range(0, point_count, _BLOCK_SIZE)]


def sum_ranges(values: NDArray[Any], offsets: IndexArray) -> Float64Array:
    """Return the sum of each values[offsets[i]:offsets[i + 1]]. The last offset must be len(values)."""
    sums, non_empty = np.zeros(len(offsets) - 1), np.flatnonzero(np.diff(offsets))
    sums[non_empty] = np.add.reduceat(values, offsets[non_empty], dtype=np.float32)
    return sums


def group_points(segment_labels: IndexArray, point_offsets: IndexArray) -> Sequence[IndexArray | slice]:
    """Return the axis points of each label from 0 up. Segment i has points point_offsets[i]:point_offsets[i + 1]."""
    if not (max_label := segment_labels.max()):
        return [slice(None)]
    labels = segment_labels.astype(np.min_scalar_type(max_label)).repeat(np.diff(point_offsets))
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(1, max_label + 1)))
