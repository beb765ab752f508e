"""$$POWERS, $$SPEEDS and $$WAIT, which list pairs of a vector's index in one record and a value."""

from typing import Any, NamedTuple, Self

import numpy as np

from meltpool_fast import _core
from meltpool_fast._utils.array_types import Float64Array, Int64Array, RecordArray
from meltpool_fast.io.scan.columns import broadcast_scalar, fill_nan
from meltpool_fast.io.scan.scanner import find_previous_rows

# In the order of CliListType in cpp/io/cli.hpp.
LIST_NAMES = ("$$POWERS", "$$SPEEDS", "$$WAIT")
_STEP_COLUMNS, _WAIT_TYPE = ("power_w", "speed_mm_s"), 2


class VectorLists(NamedTuple):
    """The list entries of one layer. `first_rows` has each record's first row, and then the row count."""

    entries: RecordArray
    records: Int64Array
    first_rows: Int64Array

    @classmethod
    def from_layer(cls, layer: _core.io.CliLayer) -> Self:
        """A list precedes its record, unless all lists of the layer follow theirs."""
        records, count = layer.list_entries["record"], len(layer.records)
        are_trailing = records[-1] == count and records[0] > 0
        return cls(
            layer.list_entries, records - are_trailing, np.searchsorted(layer.record_index, np.arange(count + 1))
        )

    @property
    def vector_counts(self) -> Int64Array:
        """The size of each entry's record, or -1 if it has none."""
        return np.append(np.diff(self.first_rows), -1)[self.records]

    def infer_index_base(self, initial_parameters: np.void) -> int | None:
        """Return whether indices count from 0 or from 1, or None if both are consistent with this layer."""
        index = self.entries["index"]
        if not index.all():
            return 0
        # Counting from 0, index 1 would leave the layer's first vector without a value.
        unset_types = [number for number, name in enumerate(_STEP_COLUMNS) if np.isnan(initial_parameters[name])]
        is_first_unset = (self.records == 0) & (index == 1) & np.isin(self.entries["list_type"], unset_types)
        return 1 if (is_first_unset | (index == self.vector_counts)).any() else None

    def find_error(self, index_base: int) -> tuple[str, int] | None:
        """Return the cause and the offset of the first entry that indexes no vector, if any."""
        index, counts = self.entries["index"], self.vector_counts
        if not len(invalid := np.flatnonzero((index < index_base) | (index > counts))):
            return None
        entry, count = self.entries[invalid[0]], counts[invalid[0]]
        cause = "has the index 0, but the file's indices count from 1 (set with `index_base`)"
        if entry["index"] > count:
            cause = "indexes past the record's end" if count >= 0 else "has no record after it in its layer"
        return f"{LIST_NAMES[entry['list_type']]} {cause}", int(entry["offset"])

    def compute_columns(self, index_base: int, columns: dict[str, Any]) -> dict[str, Any]:
        """Return the layer's `columns` that the lists change."""
        changes, row_count = {}, int(self.first_rows[-1])
        record_starts = self.first_rows[:-1].repeat(np.diff(self.first_rows))
        for list_type, name in enumerate(_STEP_COLUMNS):
            if (listed := self._scatter_values(list_type, index_base)) is not None:
                # A value holds to the end of its record, and beyond it only where no command has set another.
                last = np.maximum.accumulate(np.arange(row_count) * (listed == listed))
                held = listed[last]
                own = np.where(last >= record_starts, held, np.nan)
                changes[name] = fill_nan(own, fill_nan(columns[name], held))
        if (wait_us := self._scatter_values(_WAIT_TYPE, index_base)) is not None:
            wait_s, laser = np.nan_to_num(wait_us) * 1e-6, columns["laser"]
            previous = find_previous_rows(laser if np.ndim(laser) else broadcast_scalar(laser, row_count))
            changes |= {"pause_s": np.where(previous < 0, 0.0, wait_s[previous]), "pause_after_s": float(wait_s[-1])}
        return changes

    def _scatter_values(self, list_type: int, index_base: int) -> Float64Array | None:
        """Return a column that has each value in the row that it indexes, and NaN in the others."""
        index = self.entries["index"].astype(np.int64) - index_base
        if list_type == _WAIT_TYPE:  # A wait at a record's last point follows its last vector.
            index = np.minimum(index, self.vector_counts - 1)
        if not (is_used := (self.entries["list_type"] == list_type) & (index < self.vector_counts)).any():
            return None
        column = np.full(self.first_rows[-1], np.nan)
        column[(self.first_rows[self.records] + index)[is_used]] = self.entries["value"][is_used]
        return column
