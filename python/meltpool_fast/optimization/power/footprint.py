"""The area of the build plate that a set of vectors covers. Its connected components are treated as separate parts."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np

from meltpool_fast import _core
from meltpool_fast._utils.array_types import Float64Array, Int32Array, Int64Array
from meltpool_fast._utils.indexing import enumerate_groups

# Vectors under one cell apart are always connected, and those over 2 sqrt(2) cells apart only through other vectors.
_CELL_MM = 2.0
# A cell is row * _ROW_STRIDE + column. This is over twice the highest column of a valid coordinate.
_ROW_STRIDE = 1 << 20


class Footprint:
    """A set of grid cells. The argument `cells` may have repeats."""

    def __init__(self, cells: Int64Array) -> None:
        self._cells = np.unique(cells)

    @classmethod
    def from_vectors(cls, xy_mm: Float64Array) -> Self:
        """`xy_mm` has rows of (x0, y0, x1, y1)."""
        start_mm, move_mm = xy_mm[:, :2], xy_mm[:, 2:] - xy_mm[:, :2]
        step_counts = (np.maximum(*np.abs(move_mm).T) / _CELL_MM).astype(np.intp) + 1
        vector, step = enumerate_groups(step_counts)
        fraction = step / step_counts[vector]
        return cls(compute_cells(np.vstack((start_mm[vector] + fraction[:, None] * move_mm[vector], xy_mm[:, 2:]))))

    @classmethod
    def from_union(cls, footprints: Iterable[Self]) -> Self:
        return cls(np.concatenate([footprint._cells for footprint in footprints]))

    def find_components(self, cells: Int64Array) -> Int32Array:
        """Return the connected component of each of `cells`, which must be in the footprint."""
        return self._labels[self._cells.searchsorted(cells)]

    @cached_property
    def centers_mm(self) -> Float64Array:
        """Each component's centroid, as rows of (x, y)."""
        row, column = np.divmod(self._cells + _ROW_STRIDE // 2, _ROW_STRIDE)
        sums = [np.bincount(self._labels, index + 0.5) for index in (column - _ROW_STRIDE // 2, row)]
        return np.asarray(np.column_stack(sums) * _CELL_MM / np.bincount(self._labels)[:, None])

    @cached_property
    def _labels(self) -> Int32Array:
        return _core.optimization.label_cells(self._cells, row_stride=_ROW_STRIDE)


def compute_cells(xy_mm: Float64Array) -> Int64Array:
    """Return the cell that contains each row of (x, y)."""
    column, row = np.floor(xy_mm / _CELL_MM).astype(np.int64).T
    return np.asarray(row * _ROW_STRIDE + column)
