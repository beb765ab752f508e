"""The control axis: the arc length along the concatenated vectors whose power is optimized."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float64Array, IndexArray, Int64Array, RecordArray
from meltpool_fast.optimization.power.footprint import Footprint, compute_cells
from meltpool_fast.scan.path import Kind, ScanPath
from meltpool_fast.scan.points import Points
from meltpool_fast.scan.timing import JOIN_S

# The length on the axis of a stationary spot, or of a vector too short to distinguish from one.
_MIN_LENGTH_MM = 1e-6
# A shorter exposure in a track of several is a pulse. A longer one is controlled like any other vector.
_MAX_PULSE_MM = 0.25
# The melt pool of a stationary spot solidifies in a longer gap, so each such spot is controlled by itself.
_MAX_SPOT_OFF_S = 1.5e-4
# A shorter pulse has a constant power. Formats without stationary spots store them as such vectors.
_MAX_POINT_EXPOSURE_MM = 0.02
# The relative change of a setting that starts a new segment. Rounded coordinates scatter the mean speed of pulses.
_SETTING_TOLERANCE, _PULSE_SPEED_TOLERANCE = 1e-3, 0.2


class NominalSettings(NamedTuple):
    """One value per segment. `SetPoint` documents the fields."""

    power_w: Float64Array
    speed_mm_s: Float64Array
    exposure_s: Float64Array
    spot_um: Float64Array
    duty_cycle: Float64Array
    focus_mm: Float64Array


class ControlSegments:
    """The parts of tracks with constant kind, speed, spot size and focus.

    A series of pulses, which are point exposures or short dashes, is one segment and counts as one vector. On the axis,
    each pulse extends over the gap to the next. Any other stationary spot is its own segment.

    Only the vectors of `kinds` are controlled. `is_kept` selects a subset of the segments that those give.

    Attributes:
        marking_rows: The path's rows that deposit heat, grouped by laser like the sample points.
        merged_index, track: The first merged segment and the track number of each of `marking_rows`.
        is_controlled, starts_track: One flag for each of `marking_rows`.
        rows, is_pulse, is_point_exposure: The path's rows on the axis, and two flags for each.
        first_marking, last_marking: Each segment's first and last index in `marking_rows`.
        row_edges_mm, vector_edges_mm, edges_mm: The start of each of `rows`, of each vector, and of each segment,
            followed by the end of the axis.
    """

    def __init__(self, path: ScanPath, kinds: tuple[Kind, ...], is_kept: BoolArray | None = None) -> None:
        rows = np.flatnonzero((path.duration_s > 0) & (path.power_w + path.end_power_w > 0))
        rows, merged = rows[np.argsort(path.laser[rows], kind="stable")], path.merged_segments
        self.path, self.kinds, self.marking_rows = path, kinds, rows
        # A steep ramp is split into merged segments that share a row.
        self._starts_row, starts_merged = np.diff(merged["row"], prepend=-1) != 0, np.zeros(len(path), bool)
        starts_merged[merged["row"]] = True
        self.merged_index = index = np.flatnonzero(self._starts_row)[starts_merged[rows].cumsum() - 1]
        self.track = merged["track"][index]
        self.starts_track = np.diff(self.track, prepend=-1) != 0
        is_pulse = _mask_pulses(merged)[index]
        speed_mm_s = np.where(is_pulse, merged["mean_speed_mm_s"][index], path.commanded_speed_mm_s[rows])
        follows_gap = (np.diff(merged["exposure_from_mm"][index], prepend=0) != 0) & ~is_pulse
        starts_segment = self.starts_track | follows_gap | (speed_mm_s == 0)
        self._focus_mm = np.zeros(len(path)) if path.focus_mm is None else abs(path.focus_mm)
        for column in (is_pulse, path.kind[rows], self._focus_mm[rows]):
            starts_segment[1:] |= column[1:] != column[:-1]
        speed_tolerance = np.where(is_pulse[1:], _PULSE_SPEED_TOLERANCE, _SETTING_TOLERANCE)
        for setting, tolerance in ((speed_mm_s, speed_tolerance), (path.spot_um[rows], _SETTING_TOLERANCE)):
            starts_segment[1:] |= np.abs(np.diff(setting)) > tolerance * setting[:-1]
        self.is_controlled = np.isin(path.kind[rows], kinds)
        if is_kept is not None:
            self.is_controlled &= is_kept[(starts_segment & self.is_controlled).cumsum() - 1]

        marking = np.flatnonzero(self.is_controlled)
        self._offsets = offsets = np.flatnonzero(np.append(starts_segment[marking], True))
        self.first_marking, self.last_marking = marking[offsets[:-1]], marking[offsets[1:] - 1]
        self.rows, self.first_row, self.is_pulse = rows[marking], rows[self.first_marking], is_pulse[marking]
        self.is_point_exposure = self.is_pulse & (merged["exposure_mm"][index[marking]] < _MAX_POINT_EXPOSURE_MM)
        scale, spot_length_mm = (values[index[marking]] for values in _compute_axis_scales(merged))
        length_mm = path.length_mm[self.rows]
        length_mm = np.where(length_mm > 0, np.maximum(length_mm * scale, _MIN_LENGTH_MM), spot_length_mm)
        self.row_edges_mm = np.append(0, length_mm.cumsum())
        starts_vector = ~self.is_pulse
        if path.commands is not None and path.source_row is not None:
            starts_vector &= np.diff(path.source_row[self.rows], prepend=-1) != 0  # A delay may have split a vector.
        self.vector_edges_mm = self.row_edges_mm[np.append(starts_segment[marking] | starts_vector, True)]
        self.edges_mm = self.row_edges_mm[offsets]

    def __len__(self) -> int:
        return len(self.first_row)

    @cached_property
    def gap_s(self) -> Float64Array:
        """The laser-off time before each of `marking_rows` and after the last. It is infinite between lasers."""
        path, previous, rows = self.path, self.marking_rows[:-1], self.marking_rows[1:]
        gap_s = np.where(path.laser[rows] == path.laser[previous], path.start_s[rows] - path.end_s[previous], np.inf)
        return np.concatenate(([np.inf], np.where(gap_s > JOIN_S, gap_s, 0), [np.inf]))

    @cached_property
    def nominal(self) -> NominalSettings:
        """The power is the mean over the laser-on time. For pulses, the speed includes the gaps."""
        path, rows, first_row = self.path, self.rows, self.first_row
        duration_s, duty_cycle = path.duration_s[rows], path.merged_segments["duty_cycle"][self.merged_index]
        energy_j = (path.power_w[rows] + path.end_power_w[rows]) / 2 * duration_s
        period_s = np.where(self.is_pulse, duration_s / duty_cycle[self.is_controlled], duration_s)
        energy_j, on_s, period_s = np.add.reduceat((energy_j, duration_s, period_s), self._offsets[:-1], axis=1)
        is_pulsed = self.is_pulse[self._offsets[:-1]]
        speed_mm_s = np.where(is_pulsed, np.diff(self.edges_mm) / period_s, path.commanded_speed_mm_s[first_row])
        exposure_s = on_s * (speed_mm_s == 0)
        spot_um, focus_mm = path.spot_um[first_row], self._focus_mm[first_row]
        return NominalSettings(energy_j / on_s, speed_mm_s, exposure_s, spot_um, on_s / period_s, focus_mm)

    @cached_property
    def pulse_shapes(self) -> tuple[Float64Array, Float64Array]:
        """The duration in s of each segment's middle pulse, and the fraction of its pitch that it marks; or 0 and 0."""
        middle = (self.first_marking + self.last_marking) // 2
        pulses = self.path.merged_segments[self.merged_index[middle]]
        is_pulsed, pitch_mm = _mask_pulses(pulses), pulses["exposure_mm"] + pulses["gap_mm"]
        period_s = pitch_mm / np.where(is_pulsed, pulses["mean_speed_mm_s"], np.inf)
        return period_s * pulses["duty_cycle"], pulses["exposure_mm"] / np.where(is_pulsed, pitch_mm, np.inf)

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint.from_vectors(self.path.xy_mm[self.rows])

    @cached_property
    def start_cells(self) -> Int64Array:
        """The cell of `footprint` in which each segment starts."""
        return compute_cells(self.path.xy_mm[self.first_row, :2])

    def locate_points(self, points: Points) -> tuple[IndexArray | slice, Float64Array]:
        """Return the indices of the sample points that lie on the axis, and their positions on it."""
        merged, start_mm = points.merged_segments, np.full(len(self.path), np.nan)
        start_mm[self.rows] = self.row_edges_mm[:-1]
        row_start_mm = merged["from_mm"][self._starts_row][self._starts_row.cumsum() - 1]
        scale, spot_length_mm = _compute_axis_scales(merged)
        is_stationary = merged["to_mm"] == merged["from_mm"]
        offset_mm = start_mm[merged["row"]] - scale * row_start_mm + is_stationary * spot_length_mm / 2
        distance_mm = points.repeat_per_point(scale) * points.distance_mm if self.is_pulse.any() else points.distance_mm
        position_mm = points.repeat_per_point(offset_mm) + distance_mm
        on_axis = slice(None) if self.is_controlled.all() else np.flatnonzero(~np.isnan(position_mm))
        return on_axis, position_mm[on_axis]

    def snap_to_pulse_edges(self, breakpoints_mm: Float64Array) -> Float64Array:
        """Move each breakpoint that would split a pulse to the nearest edge of that pulse."""
        if not self.is_pulse.any():
            return breakpoints_mm
        row = (self.row_edges_mm.searchsorted(breakpoints_mm) - 1).clip(0)
        start_mm, end_mm = self.row_edges_mm[row], self.row_edges_mm[row + 1]
        nearest_mm = np.where(2 * breakpoints_mm < start_mm + end_mm, start_mm, end_mm)
        return np.unique(np.where(self.is_pulse[row], nearest_mm, breakpoints_mm))


def _mask_pulses(merged: RecordArray) -> BoolArray:
    is_pulse: BoolArray = (merged["mean_speed_mm_s"] > 0) & (merged["exposure_mm"] < _MAX_PULSE_MM)
    if is_pulse.any():
        off_s = (merged["end_s"] - merged["start_s"]) * (1 / merged["duty_cycle"] - 1)
        is_pulse &= (merged["exposure_mm"] > 0) | (off_s <= _MAX_SPOT_OFF_S)
    return is_pulse


def _compute_axis_scales(merged: RecordArray) -> tuple[Float64Array, Float64Array]:
    """Return each merged segment's length on the axis: as a multiple of its own, and in mm if it is stationary."""
    exposure_mm, gap_mm = merged["exposure_mm"], merged["gap_mm"].astype(float) * _mask_pulses(merged)
    scale = 1 + np.divide(gap_mm, exposure_mm, out=np.zeros(len(merged)), where=exposure_mm > 0)
    return scale, np.maximum(gap_mm * (exposure_mm == 0), _MIN_LENGTH_MM)
