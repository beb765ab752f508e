"""Index arithmetic on arrays that are divided into consecutive groups."""

from typing import Any

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, IndexArray


def sum_preceding(values: np.ndarray) -> np.ndarray:
    """Return the exclusive cumulative sum."""
    return np.asarray(values.cumsum() - values)


def enumerate_groups(sizes: np.ndarray) -> tuple[IndexArray, IndexArray]:
    """Return each item's group and its index in that group, for consecutive groups of these sizes."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    return group, np.arange(len(group)) - sum_preceding(sizes)[group]


def find_unique_rows(*columns: Any) -> tuple[np.ndarray, IndexArray]:
    """Return the distinct rows of `columns`, and the index of each row among them. NaN equals NaN."""
    table = np.column_stack(np.broadcast_arrays(*columns))
    keys = np.nan_to_num(table, nan=np.inf)
    # Consecutive rows are mostly equal, and sorting is slow.
    starts_run = _mark_new_rows(keys)
    heads = np.flatnonzero(starts_run)
    order = np.lexsort(keys[heads].T)
    is_new, index = _mark_new_rows(keys[heads[order]]), np.empty(len(heads), np.intp)
    index[order] = is_new.cumsum() - 1
    return table[heads[order][is_new]], index[starts_run.cumsum() - 1]


def _mark_new_rows(table: np.ndarray) -> BoolArray:
    is_new = np.ones(len(table), bool)
    is_new[1:] = (table[1:] != table[:-1]).any(axis=1)
    return is_new


def find_first_indices(labels: IndexArray) -> IndexArray:
    """Return the first index of each label. Every label from 0 to the maximum must occur."""
    first = np.full(labels.max() + 1, len(labels))
    np.minimum.at(first, labels, np.arange(len(labels)))
    return first
