"""One layer's power profile and dwell times, the machine's limits on them, and the scan path that they produce."""

from copy import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from meltpool_fast import _core
from meltpool_fast._utils.array_types import BoolArray, Float32Array, Float64Array, IndexArray
from meltpool_fast.exceptions import InputError
from meltpool_fast.optimization.power.control_segments import ControlSegments
from meltpool_fast.optimization.power.problem import POWER_QUANTUM_W, round_power_w
from meltpool_fast.scan.path import ScanPath
from meltpool_fast.scan.timing import group_rows_by_laser
lazy from meltpool_fast.io.scan.scanner_export import insert_jumps

# Rates stay under this fraction of the limit, which leaves a margin for a file's rounding of coordinates.
_RATE_FRACTION = 0.998


class Intervals:
    """The ramps or steps between breakpoints on the control axis. A step has one knot, and a ramp one at each end."""

    def __init__(self, segments: ControlSegments, breakpoints_mm: Float64Array, has_ramps: bool) -> None:
        self.segments, self.breakpoints_mm, self.has_ramps = segments, breakpoints_mm, has_ramps
        # Segment i has the intervals offsets[i]:offsets[i + 1].
        self.offsets = np.searchsorted(breakpoints_mm, segments.edges_mm)
        self.segment_index = np.arange(len(segments)).repeat(np.diff(self.offsets))
        self.first_knot = np.arange(len(self.segment_index)) + has_ramps * self.segment_index
        self.last_knot = self.first_knot + has_ramps
        self._layout = dict[str, Any](breakpoints_mm=breakpoints_mm, first_knot=self.first_knot, has_ramps=has_ramps)

    def fit_knots(self, position_mm: Float64Array, power_w: Float32Array, weight: Float32Array) -> Float64Array:
        """Return the knot powers that fit `power_w` in the weighted least-squares sense."""
        initial_w = self.repeat_per_knot(self.segments.nominal.power_w)
        return _core.optimization.fit_knots(position_mm, power_w, weight, knot_w=initial_w, **self._layout)

    def interpolate_knots(self, position_mm: Float64Array, knot_w: Float64Array) -> Float32Array:
        return _core.optimization.interpolate_knots(position_mm, knot_w=knot_w, **self._layout)

    def repeat_per_knot[T: np.generic](self, segment_values: NDArray[T]) -> NDArray[T]:
        return segment_values.repeat(np.diff(self.offsets) + self.has_ramps)

    def merge_segments(self, other: Intervals, use_other: BoolArray) -> Intervals:
        """Return these intervals, with those of `other` in each segment where `use_other` is true."""
        if use_other.all() or not use_other.any():
            return other if use_other[0] else self
        ends_mm = self.breakpoints_mm[1:][~use_other[self.segment_index]]
        other_ends_mm = other.breakpoints_mm[1:][use_other[other.segment_index]]
        return Intervals(self.segments, np.sort(np.concatenate(([0], ends_mm, other_ends_mm))), self.has_ramps)


class MachineLimits:
    """The power range and maximum rate for the knots of `intervals`. `range_w` has each segment's minimum and maximum.

    Powers without a unit in their name are whole multiples of POWER_QUANTUM_W, so that rounding violates no limit.
    """

    def __init__(self, intervals: Intervals, range_w: Float64Array, max_rate_w_s: float | None) -> None:
        self.intervals, self._max_rate_w_s = intervals, max_rate_w_s
        self._min_w, self._max_w = map(intervals.repeat_per_knot, range_w)
        self._upper = np.floor(self._max_w / POWER_QUANTUM_W + 1e-9)
        self._lower = np.minimum(np.ceil(self._min_w / POWER_QUANTUM_W - 1e-9), self._upper)
        if max_rate_w_s is not None:
            self._cumulative_change = self._compute_max_change(self._compute_knot_spacing_s()).cumsum()
            self._apply_rate_to_bounds()

    def project_knots(self, knot_w: Float64Array, min_knot_w: Float64Array, weight: Float64Array) -> Float64Array:
        """Return the nearest feasible powers by weighted least squares, at least `min_knot_w` if the limits allow."""
        lower, upper = np.maximum(np.ceil(min_knot_w / POWER_QUANTUM_W), self._lower), self._upper
        power = np.round(knot_w / POWER_QUANTUM_W)
        if self._max_rate_w_s is None:
            power = power.clip(lower, upper)
        else:
            lower = np.minimum(self._compute_upper_envelope(lower), upper)
            max_change = np.diff(self._cumulative_change, prepend=0)
            power = _core.optimization.project_onto_rate_limit(power.clip(lower, upper), weight, max_change=max_change)
            # The bounds satisfy the rate limit, so clipping preserves it. The envelope corrects the rounding.
            power = self._compute_upper_envelope(power.round().clip(lower, upper))
        return np.clip(power / (1 / POWER_QUANTUM_W), self._min_w, self._max_w)

    def find_rate_limited_knots(self, knot_w: Float64Array) -> BoolArray:
        """Return whether each knot is at the maximum rate from an adjacent knot, or from a vector of fixed power."""
        if self._max_rate_w_s is None:
            return np.zeros(len(knot_w), bool)
        power = np.round(knot_w / POWER_QUANTUM_W)
        is_at_rate = np.abs(np.diff(power)) >= np.diff(self._cumulative_change) - 1
        is_at_lower = (power <= self._lower) & (knot_w > self._min_w + POWER_QUANTUM_W)
        is_at_upper = (power >= self._upper) & (knot_w < self._max_w - POWER_QUANTUM_W)
        return np.asarray(np.append(is_at_rate, False) | np.append(False, is_at_rate) | is_at_lower | is_at_upper)

    def _apply_rate_to_bounds(self) -> None:
        """Tighten the bounds by the rate limit, including the transitions to and from vectors whose power is fixed."""
        intervals, segments, lower, upper = self.intervals, self.intervals.segments, self._lower, self._upper
        path, first, after = segments.path, segments.first_marking, segments.last_marking + 1
        for end_knot, neighbor, gap_s, row_power_w in (
            (intervals.first_knot[intervals.offsets[:-1]], first - 1, segments.gap_s[first], path.end_power_w),
            (intervals.last_knot[intervals.offsets[1:] - 1], after, segments.gap_s[after], path.power_w),
        ):
            fixed = np.flatnonzero(np.isfinite(gap_s))
            fixed = fixed[~segments.is_controlled[neighbor[fixed]]]
            knot, power = end_knot[fixed], row_power_w[segments.marking_rows[neighbor[fixed]]] / POWER_QUANTUM_W
            max_change = self._compute_max_change(gap_s[fixed])
            lower[knot] = np.maximum(lower[knot], np.minimum(np.ceil(power - max_change), np.round(power)))
            upper[knot] = np.minimum(upper[knot], np.maximum(np.floor(power + max_change), np.round(power)))
        self._lower, self._upper = self._compute_upper_envelope(lower), self._compute_lower_envelope(upper)
        if (is_infeasible := self._lower > self._upper).any():
            segment = intervals.segment_index[np.searchsorted(intervals.last_knot, is_infeasible.argmax())]
            raise InputError(
                f"layer {path.layer}, near row {segments.first_row[segment]}: at {self._max_rate_w_s:g} W/s, no power "
                "in the range can reach that of the neighboring vectors: raise `max_rate_w_s` or widen `power_range_w`"
            )

    def _compute_max_change(self, time_s: Float64Array) -> Float64Array:
        rate = (self._max_rate_w_s or 0) * _RATE_FRACTION / POWER_QUANTUM_W
        unlimited = 2 * (self._max_w.max() + self.intervals.segments.path.power_w.max()) / POWER_QUANTUM_W + 1
        change = np.where(np.isfinite(time_s), np.minimum(rate * time_s.clip(max=1e12), unlimited), unlimited)
        return np.asarray(np.floor(change))

    def _compute_knot_spacing_s(self) -> Float64Array:
        """Return the time available for the change of power from the previous knot to each knot."""
        intervals, segments = self.intervals, self.intervals.segments
        elapsed_s = np.append(0, segments.path.duration_s[segments.rows].cumsum())
        duration_s = np.diff(np.interp(intervals.breakpoints_mm, segments.row_edges_mm, elapsed_s))
        time_s = np.zeros(len(self._upper))
        # Two steps may differ by as much as a ramp could change during the shorter of them.
        time_s[intervals.last_knot] = np.minimum(duration_s, np.inf if intervals.has_ramps else np.roll(duration_s, 1))
        first = segments.first_marking
        gap_s = np.where(segments.is_controlled[first - 1], segments.gap_s[first], np.inf)
        time_s[intervals.first_knot[intervals.offsets[:-1]][gap_s > 0]] = gap_s[gap_s > 0]
        return time_s

    def _compute_lower_envelope(self, power: Float64Array) -> Float64Array:
        """Return the highest profile that satisfies the rate limit and nowhere exceeds `power`."""
        change = self._cumulative_change
        power = np.minimum.accumulate(power - change) + change
        return np.minimum.accumulate((power + change)[::-1])[::-1] - change

    def _compute_upper_envelope(self, power: Float64Array) -> Float64Array:
        return -self._compute_lower_envelope(-power)


class Schedule(NamedTuple):
    """The decision variables of one layer. It holds no path, so a build keeps little memory per layer."""

    breakpoints_mm: Float64Array
    knot_w: Float64Array
    has_ramps: bool
    dwell_s: Float64Array  # Before each segment.

    def make_intervals(self, segments: ControlSegments) -> Intervals:
        return Intervals(segments, self.breakpoints_mm, self.has_ramps)

    def merge_segments(self, other: Self, segments: ControlSegments, use_other: BoolArray) -> Self:
        """Return this schedule, with `other` in each of `segments` where `use_other` is true."""
        if use_other.all() or not use_other.any():
            return other if use_other[0] else self
        intervals, other_intervals = self.make_intervals(segments), other.make_intervals(segments)
        merged = intervals.merge_segments(other_intervals, use_other)
        knot_w = np.empty(merged.last_knot[-1] + 1)
        for schedule, source, is_used in ((self, intervals, ~use_other), (other, other_intervals, use_other)):
            knot_w[merged.repeat_per_knot(is_used)] = schedule.knot_w[source.repeat_per_knot(is_used)]
        dwell_s = np.where(use_other, other.dwell_s, self.dwell_s)
        return self._replace(breakpoints_mm=merged.breakpoints_mm, knot_w=knot_w, dwell_s=dwell_s)

    def make_path(self, segments: ControlSegments, path: ScanPath) -> ScanPath:
        """Return `path`, split into pieces at the breakpoints, with the scheduled powers and dwells.

        It may differ from the path of `segments` in its powers.
        """
        split, piece_rows, vector, interval, interval_fraction, _ = _split_path(segments, path, self)
        power_w, knot_w = np.array((split.power_w, split.end_power_w)), self.knot_w
        knot = self.make_intervals(segments).first_knot[interval]
        power_w[:, piece_rows] = _interpolate_linearly(knot_w[knot], knot_w[knot + self.has_ramps], interval_fraction)
        point_rows = piece_rows[segments.is_point_exposure[vector]]
        power_w[:, point_rows] = round_power_w(power_w[:, point_rows].mean(axis=0))
        # A powered row of zero duration takes the laser's power at that moment, so that it too is within the limits.
        instant_rows = np.flatnonzero((split.duration_s == 0) & (split.power_w > 0))
        if len(instant_rows := instant_rows[np.isin(split.kind[instant_rows], segments.kinds)]):
            rows = np.sort(piece_rows)
            previous = np.searchsorted(rows, instant_rows) - 1
            power_w[:, instant_rows] = np.where(previous < 0, power_w[0, rows[0]], power_w[1, rows[previous]])
        return replace(split, power_w=power_w[0], end_power_w=power_w[1])

    def cut_path(self, segments: ControlSegments) -> ScanPath:
        """Return the path of `segments` at its nominal powers, with a jump at each breakpoint inside an exposure."""
        path = segments.path
        path = replace(path, source_row=np.arange(len(path))) if path.source_row is None else path
        pieces = _split_path(segments, path, self._replace(dwell_s=np.zeros(len(segments))))
        split, is_cut = pieces.path, np.zeros(len(pieces.path), bool)
        is_inner = np.diff(self.make_intervals(segments).segment_index[pieces.interval], prepend=-1) == 0
        is_cut[pieces.rows] = is_inner & (pieces.interval_fraction[0] == 0) & ~segments.is_pulse[pieces.vector]
        start_w, end_w = _interpolate_linearly(split.power_w, split.end_power_w, pieces.fraction)
        return insert_jumps(replace(split, power_w=start_w, end_power_w=end_w), is_cut)


class _Pieces(NamedTuple):
    """A path that is split at a schedule's breakpoints. A piece is a row of it that lies on the control axis."""

    path: ScanPath  # With the schedule's dwells. Each row has the powers of the whole row that it is a part of.
    rows: IndexArray  # Each piece's row in `path`.
    vector: IndexArray  # Each piece's index in `ControlSegments.rows`.
    interval: IndexArray
    interval_fraction: Float64Array  # The two ends of each piece, as fractions of its interval.
    fraction: Float64Array  # The two ends of each row of `path`, as fractions of the whole row.


def _split_path(segments: ControlSegments, path: ScanPath, schedule: Schedule) -> _Pieces:
    edges_mm = segments.row_edges_mm
    splits_mm = np.union1d(schedule.breakpoints_mm, edges_mm)
    ends_mm = np.array((splits_mm[:-1], splits_mm[1:]))
    vector, vector_fraction = _locate_pieces(ends_mm, edges_mm)
    piece_counts = np.ones(len(path), np.intp)
    piece_counts[segments.rows] = np.bincount(vector)
    first_piece = (piece_counts.cumsum() - piece_counts)[segments.rows]
    piece_rows = np.arange(len(vector)) + (first_piece - np.searchsorted(splits_mm, edges_mm[:-1]))[vector]
    split = path.take_rows(np.arange(len(path)).repeat(piece_counts))
    fraction = np.array([[0.0], [1.0]]).repeat(len(split), axis=1)
    fraction[:, piece_rows] = vector_fraction
    xy_mm = np.empty((len(split), 4))
    for axis in (0, 1):
        xy_mm[:, axis::2] = _interpolate_linearly(split.xy_mm[:, axis], split.xy_mm[:, axis + 2], fraction).T
    delay_s = np.zeros(len(path))
    delay_s[_find_dwell_rows(segments)] = schedule.dwell_s
    for laser_rows in group_rows_by_laser(path.laser):
        delay_s[laser_rows] = delay_s[laser_rows].cumsum()
    start_s = split.start_s + fraction[0] * split.duration_s + delay_s.repeat(piece_counts)
    split = replace(split, xy_mm=xy_mm, start_s=start_s, duration_s=(fraction[1] - fraction[0]) * split.duration_s)
    return _Pieces(split, piece_rows, vector, *_locate_pieces(ends_mm, schedule.breakpoints_mm), fraction)


def _find_dwell_rows(segments: ControlSegments) -> IndexArray:
    """Return the row before which each segment's dwell goes: its first, or the unpowered start that leads to it."""
    path = segments.path
    if path.commands is None:
        return segments.first_row
    follows_blanked = np.append(False, path.commands["is_blanked"][:-1] & (path.laser[1:] == path.laser[:-1]))
    dwell_row: IndexArray = np.maximum.accumulate(np.arange(len(path)) * ~follows_blanked)
    return dwell_row[segments.first_row]


def _locate_pieces(ends_mm: Float64Array, edges_mm: Float64Array) -> tuple[IndexArray, Float64Array]:
    """Return the bin of `edges_mm` that contains each piece, and the piece's two ends as fractions of that bin."""
    index = np.searchsorted(edges_mm, ends_mm[0], side="right") - 1
    return index, (ends_mm - edges_mm[index]) / np.diff(edges_mm)[index]


def _interpolate_linearly(start: Float64Array, end: Float64Array, fraction: Float64Array) -> Float64Array:
    """The result is exact at both ends, and where `start` equals `end`."""
    return np.where(fraction == 1, end, start + fraction * (end - start))
