"""The points along a path at which melt pools are evaluated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from meltpool_fast import _core
from meltpool_fast._utils.array_types import Float64Array, Int32Array, Int64Array, RecordArray
from meltpool_fast._utils.validation import validate_number, validate_threads
from meltpool_fast.exceptions import TooLargeError

# A fully covered 400 mm plate has 32 million points per layer at the default spacing.
MAX_POINTS = 100_000_000
# Heat emitted within this distance back along a track belongs to the moving melt pool, not to the pre-scan temperature.
POOL_EXCLUSION_MM = 0.1


def validate_spacing(merged_segments: RecordArray, spacing_mm: float) -> float:
    """Return `spacing_mm` as a float, if it gives at most MAX_POINTS points on `merged_segments`."""
    spacing_mm = validate_number("spacing_mm", spacing_mm, 1e-6, 1e6)
    if (count := (merged_segments["to_mm"] - merged_segments["from_mm"]).sum() / spacing_mm) > MAX_POINTS:
        cause = f"a spacing of {spacing_mm:g} mm gives {count:.3g} points in one layer, and the limit is {MAX_POINTS:,}"
        raise TooLargeError(f"{cause}: give a larger `spacing_mm`")
    return spacing_mm


@dataclass(frozen=True, eq=False, repr=False)
class Points:
    """The centers of equal steps along each track, and of each stationary spot's exposure, by laser and then by time.

    Attributes:
        merged_segments: The path's merged segments, on which the points lie.
        spacing_mm: The maximum step in mm.
        first_point: The index of each merged segment's first point, followed by the number of points.
        x_mm, y_mm: The coordinates in mm.
        t_s: The times in s at which the beam arrives.
        distance_mm: The distances in mm from the start of the track.
        history_end_s: The times in s until which a point's own laser adds to its history; see docs/theory/model.md.
    """

    merged_segments: RecordArray
    spacing_mm: float
    first_point: Int64Array
    x_mm: Float64Array
    y_mm: Float64Array
    t_s: Float64Array
    distance_mm: Float64Array
    history_end_s: Float64Array

    @classmethod
    def from_merged_segments(cls, segments: RecordArray, spacing_mm: float, threads: int | None) -> Self:
        """Sample `segments` at most `spacing_mm` apart, on `threads` threads."""
        spacing_mm = validate_spacing(segments, spacing_mm)
        columns = _core.scan.sample_tracks(segments, spacing_mm, POOL_EXCLUSION_MM, threads=validate_threads(threads))
        for values in columns.values():
            values.setflags(write=False)
        return cls(segments, spacing_mm, **columns)

    def __len__(self) -> int:
        return len(self.x_mm)

    def __repr__(self) -> str:
        return f"<Points: {len(self)}>"

    @cached_property
    def point_counts(self) -> Int64Array:
        """The number of points on each merged segment."""
        return self.first_point[1:] - self.first_point[:-1]

    def repeat_per_point[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        """Expand `values` from one per merged segment to one per point."""
        return values.repeat(self.point_counts)

    def interpolate_per_point(self, start: NDArray[Any], end: NDArray[Any]) -> Float64Array:
        """Return at each point a quantity that changes linearly from `start` to `end` along each merged segment."""
        values: Float64Array = self.repeat_per_point(start)
        if (start != end).any():
            start_s, end_s = self.merged_segments["start_s"], self.merged_segments["end_s"]
            rate = np.divide(end - start, end_s - start_s, out=np.zeros(len(start)), where=end_s > start_s)
            values += self.repeat_per_point(rate) * (self.t_s - self.repeat_per_point(start_s))
        return values

    @cached_property
    def line_start_indices(self) -> Int64Array:
        """The merged segments that start a straight line of constant speed, followed by the number of segments."""
        return _core.scan.find_line_starts(self.merged_segments)

    def compute_line_means(self, values: Float64Array) -> Float64Array:
        """Replace `values`, one per merged segment, by their time average over the segment's straight line."""
        starts = self.line_start_indices
        if len(starts) > len(values):
            return values
        duration_s = self.merged_segments["end_s"] - self.merged_segments["start_s"] + 1e-15
        sums, weights = np.add.reduceat(values * duration_s, starts[:-1]), np.add.reduceat(duration_s, starts[:-1])
        means: Float64Array = sums / weights
        return means.repeat(np.diff(starts))

    @property
    def path_coordinate(self) -> Float64Array:
        """An increasing coordinate along all tracks: the merged segment's index plus the fraction along it."""
        indices = np.arange(len(self.merged_segments), dtype=np.float64)
        return self.interpolate_per_point(indices, indices + 1)

    @property
    def track(self) -> Int32Array:
        """Each point's track number, from 0."""
        return self.repeat_per_point(self.merged_segments["track"])

    @property
    def laser(self) -> Int32Array:
        return self.repeat_per_point(self.merged_segments["laser"])

    @property
    def power_w(self) -> Float64Array:
        return self.interpolate_per_point(self.merged_segments["start_power_w"], self.merged_segments["end_power_w"])
