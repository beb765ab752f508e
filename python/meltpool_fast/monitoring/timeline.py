"""Arranges a table's rows as a time series that is partitioned into tracks."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from meltpool_fast._utils.array_types import Float64Array, Int32Array, Int64Array
from meltpool_fast.exceptions import InputError, TooLargeError
from meltpool_fast.monitoring.tables import TRACK_KEYS, TableLike, get_column, get_column_names, get_numeric_column

MAX_SAMPLES = 100_000_000


def validate_lags(lags: Iterable[int], max_lag: int) -> Int32Array:
    """Return `lags` sorted and without duplicates. The iterable may be unbounded."""
    values = list(islice(lags, 2 * max_lag + 2)) if isinstance(lags, Iterable) else []
    are_valid = all(isinstance(lag, int | np.integer) and -max_lag <= lag <= max_lag for lag in values)
    if not (are_valid and 0 < len(values) <= 2 * max_lag + 1):
        raise InputError(f"`lags` must be a list of whole numbers from {-max_lag} to {max_lag}")
    return np.unique(values).astype(np.int32)


@dataclass(frozen=True)
class Timeline:
    """Maps each row to a sample of a series. The tracks are concatenated, and a frame without a row is a gap."""

    sample_indices: Int64Array
    track_starts: Int64Array  # The first sample of each track, followed by the total sample count.

    @classmethod
    def from_table(cls, table: TableLike, row_count: int, track_keys: list[str] | None = None) -> Self:
        """Order the rows by the `frame` column. Without one, keep their order and start a track at each new label."""
        names, track_ids = get_column_names(table), np.zeros(row_count, np.int64)
        for key in [key for key in TRACK_KEYS if key in names] if track_keys is None else track_keys:
            codes = _encode_labels(table, key, row_count)
            combined_codes = track_ids * (codes.max() + 1) + codes
            track_ids = np.unique(combined_codes, return_inverse=True)[1] if track_ids.any() else codes
        if "frame" in names:
            timeline = cls._from_frames(track_ids, get_numeric_column(table, "frame", row_count))
        else:
            timeline = cls(np.arange(row_count), np.flatnonzero(np.diff(track_ids, prepend=-1, append=-1)))
        if (sample_count := timeline.track_starts[-1]) > MAX_SAMPLES:
            raise TooLargeError(f"the series have {sample_count:,} samples, and the limit is {MAX_SAMPLES:,}")
        return timeline

    @classmethod
    def _from_frames(cls, track_ids: Int64Array, frames: Float64Array) -> Self:
        if len(rows := np.flatnonzero((frames != np.round(frames)) | (abs(frames) > 2**52))):
            raise InputError(f"frame is {frames[rows[0]]:g} in row {rows[0]}, but must be a whole number")
        first, last = np.full(track_ids.max() + 1, np.inf), np.full(track_ids.max() + 1, -np.inf)
        np.minimum.at(first, track_ids, frames)
        np.maximum.at(last, track_ids, frames)
        if (span := (last - first + 1).sum()) > 20 * len(frames) + 10_000:
            raise InputError(f"frame must be a frame counter, but its {len(frames):,} rows span {span:,.0f} frames")
        starts = np.append(0, np.cumsum(last - first + 1)).astype(np.int64)
        indices = starts[track_ids] + (frames - first[track_ids]).astype(np.int64)
        if len(duplicates := frames[np.bincount(indices)[indices] > 1]):
            raise InputError(f"frame {duplicates[0]:.0f} occurs twice in one track: each track needs a unique label")
        return cls(indices, starts)

    @property
    def track_by_sample(self) -> Int64Array:
        return np.repeat(np.arange(len(self.track_starts) - 1), np.diff(self.track_starts))

    def to_series(self, column: Float64Array) -> Float64Array:
        """Return one value per sample from one per row, with NaN in the gaps."""
        series = np.full(self.track_starts[-1], np.nan)
        series[self.sample_indices] = column
        return series

    def shift_column(self, column: Float64Array, lag: int) -> Float64Array:
        """Return each row's value `lag` frames earlier, or NaN if that frame is outside the row's track."""
        indices, tracks = self.sample_indices - lag, self.track_by_sample[self.sample_indices]
        is_inside = (self.track_starts[tracks] <= indices) & (indices < self.track_starts[tracks + 1])
        return np.where(is_inside, self.to_series(column)[indices * is_inside], np.nan)


def _encode_labels(table: TableLike, key: str, row_count: int) -> Int64Array:
    labels = get_column(table, key, row_count)
    labels = labels.astype(str) if labels.dtype == object else labels
    if (is_blank := np.isin(labels, ("", "nan", "None")) if labels.dtype.kind == "U" else labels != labels).any():
        raise InputError(f"{key} is blank in row {is_blank.argmax()}: every row needs a track label")
    return np.unique(labels, return_inverse=True)[1]
