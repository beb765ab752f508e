"""Operations on per-vector columns. Many layers have few vectors, so these avoid NumPy's cost per call."""

from typing import Any

import numpy as np

from meltpool_fast import _core
from meltpool_fast._utils.array_types import BoolArray, IndexArray, RecordArray

type Column = np.ndarray | float  # One value per vector, or one for all vectors.


def expand_columns(table: np.ndarray, index: np.ndarray, rows: np.ndarray | None = None) -> list[Any]:
    """Return each column of `table[rows][index]`, as a scalar if it is constant."""
    expand = _core.scan.expand_float_columns if table.dtype.kind == "f" else _core.scan.expand_integer_columns
    return expand(table, index, rows, table.shape[1])


def expand_column(values: np.ndarray, index: np.ndarray) -> Any:
    return expand_columns(values[:, None], index)[0]


def expand_fields(records: RecordArray, index: np.ndarray, rows: np.ndarray | None = None) -> dict[str, Any]:
    """Apply `expand_columns` to a structured array whose fields all have one type."""
    names = records.dtype.names or ()
    if len(records) == 1:
        return dict(zip(names, records.item(), strict=True))
    table = np.ndarray((len(records), len(names)), records.dtype[0], records)
    return dict(zip(names, expand_columns(table, index, rows), strict=True))


def broadcast_scalar(value: Any, count: int) -> np.ndarray:
    """`np.broadcast_to` at a fifth of its cost."""
    scalar = np.array(value)
    scalar.flags.writeable = False
    return np.ndarray(count, scalar.dtype, scalar, strides=(0,))


def has_any(values: Any) -> bool:
    return bool(np.count_nonzero(values) if isinstance(values, np.ndarray) else values)


def has_all(values: Any) -> bool:
    return bool(np.count_nonzero(values) == values.size if isinstance(values, np.ndarray) else values)


def fill_nan(values: Column, default: Column) -> Any:
    if isinstance(values, np.ndarray):
        return np.where(np.isnan(values), default, values)
    return values if values == values else default


def roll_rows(values: np.ndarray, shift: int) -> np.ndarray:
    """`np.roll` by one row in either direction, at a fifth of its cost."""
    return np.concatenate((values[-shift:], values[:-shift]))


def mark_changes(*columns: np.ndarray) -> BoolArray:
    """Mark the first row, and each row that differs from the previous one in any column. NaN equals NaN."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        if column.strides != (0,):
            before, after = column[:-1], column[1:]
            differs = after != before
            changed[1:] |= differs & ((after == after) | (before == before)) if column.dtype.kind == "f" else differs
    return changed


def find_groups(is_first: BoolArray) -> tuple[IndexArray, IndexArray]:
    """Return the first and the last row of each group of consecutive rows."""
    return is_first.nonzero()[0], roll_rows(is_first, -1).nonzero()[0]


def find_unique_labels(labels: Column) -> set[int]:
    """Labels repeat over many consecutive rows, so this is faster than sorting."""
    return set(map(int, labels[mark_changes(labels)].tolist() if isinstance(labels, np.ndarray) else [labels]))
