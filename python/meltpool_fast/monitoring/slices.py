"""The inputs and targets of the track models, for each slice (cross-section) of a track."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from meltpool_fast._utils.array_types import Float64Array, Int64Array
from meltpool_fast._utils.validation import validate_array
from meltpool_fast.exceptions import InputError
from meltpool_fast.monitoring import tables
from meltpool_fast.monitoring.tables import CLASSES, PROCESS_COLUMNS, TRACK_FEATURES, TableLike, get_numeric_column
from meltpool_fast.monitoring.timeline import Timeline, validate_lags

UNLABELED = -1
MIN_SLICE_COUNT = 50


@dataclass(frozen=True)
class InputSchema:
    """A slice's inputs are its power and speed, and each of the `features` at each of the `lags` before it."""

    features: tuple[str, ...]
    lags: tuple[int, ...]

    @classmethod
    def from_arguments(cls, features: tables.ColumnNames, lags: Iterable[int]) -> Self:
        names, lags = tables.validate_column_names("features", features), validate_lags(lags, 1000)
        if not 0 < (input_count := len(names) * len(lags)) <= 200:
            raise InputError(f"`features` x `lags` is {input_count}, but must be from 1 to 200")
        return cls(tuple(names), tuple(lags.tolist()))

    def build_inputs(self, table: TableLike) -> tuple[Float64Array, Timeline]:
        """Return one row per slice, with NaN where a frame is missing or outside the track, and the rows' timeline."""
        row_count = len(tables.get_column(table, PROCESS_COLUMNS[0]))
        timeline, inputs = Timeline.from_table(table, row_count), []
        for name in PROCESS_COLUMNS:
            values = get_numeric_column(table, name, row_count)
            inputs.append(np.where(values == 0, np.nan, values))  # 0 means that the laser is off.
            validate_array(f"column {name}", np.nan_to_num(inputs[-1], nan=1), 1, 2e4)
        for name in self.features:
            values = get_numeric_column(table, name, row_count)
            inputs += [timeline.shift_column(values, lag) for lag in self.lags]
        return np.column_stack(inputs), timeline


@dataclass(frozen=True, eq=False)
class Slices:
    """Measured slices without missing values, one per row."""

    inputs: Float64Array
    shapes_um: Float64Array  # Width, deviation and height.
    labels: Int64Array  # Indices in CLASSES, or UNLABELED.
    settings: Float64Array  # The mean power in W and speed in mm/s of the slice's track, rounded to whole numbers.

    @classmethod
    def from_table(cls, table: TableLike, schema: InputSchema) -> Self:
        if targets := set(schema.features) & set(TRACK_FEATURES):
            raise InputError(f"{min(targets)} is a target of the model, and cannot be in `features`")
        inputs, timeline = schema.build_inputs(table)
        shapes_um = np.column_stack([get_numeric_column(table, name, len(inputs)) for name in TRACK_FEATURES])
        if len(rows := np.flatnonzero(~np.isnan(inputs.sum(axis=1) + shapes_um.sum(axis=1)))) < MIN_SLICE_COUNT:
            raise InputError(f"{len(rows)} slices have all their frames and sizes, and {MIN_SLICE_COUNT} are needed")
        for column in (0, 2):
            validate_array(f"the median {TRACK_FEATURES[column]}, in um,", np.median(shapes_um[rows, column]), 1, 1e4)
        tracks = timeline.track_by_sample[timeline.sample_indices[rows]]
        sums = np.column_stack([np.bincount(tracks, inputs[rows, column]) for column in (0, 1)])
        settings = np.round(sums[tracks] / np.bincount(tracks)[tracks, None])
        return cls(inputs[rows], shapes_um[rows], _read_labels(table, len(inputs))[rows], settings)

    def select_rows(self, rows: NDArray[Any]) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})


def _read_labels(table: TableLike, row_count: int) -> Int64Array:
    if "morphology" not in tables.get_column_names(table):
        return np.full(row_count, UNLABELED)
    names, indices = np.unique(tables.get_column(table, "morphology", row_count).astype(str), return_inverse=True)
    labels = {name: index for index, name in enumerate(CLASSES)} | dict.fromkeys(("", "nan", "none"), UNLABELED)
    try:
        return np.array([labels[name.strip().lower()] for name in names.tolist()])[indices]
    except KeyError as error:
        raise InputError(f"morphology is {error}, but must be blank or one of {', '.join(CLASSES)}") from None
