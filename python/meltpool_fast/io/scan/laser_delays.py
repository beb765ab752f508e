"""The effect of laser-on, laser-off and polygon delays on where and for how long a path is heated.

The mirrors lag their commands by a time that no file states. It is taken as the shorter of the laser-on and laser-off
delays, which are tuned to it, so only their difference changes a mark.
"""

from copy import replace
from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float64Array, IndexArray
from meltpool_fast._utils.indexing import sum_preceding
from meltpool_fast._utils.records import make_records
from meltpool_fast.io.scan import scanner
from meltpool_fast.io.scan.columns import Column, fill_nan, find_groups, has_any, roll_rows
from meltpool_fast.io.scan.raw_layer import RawLayer
from meltpool_fast.scan.path import COMMAND_DTYPE, ScanPath
from meltpool_fast.scan.timing import JOIN_MM, JOIN_S

LASER_DELAY_COLUMNS = ("laser_on_delay_s", "laser_off_delay_s", "polygon_delay_s")
ASSUMPTION = (
    "A laser-on delay beyond the laser-off delay shortens each track. A longer laser-off delay, or a polygon delay, "
    "slows the beam before the track's end or the joint."
)
# A mirror does not stop dead, so a delay slows the beam over up to this length of its line, but over at least this
# many times the distance that the beam would travel during the delay.
_SLOWED_MM, _SLOWED_TRAVEL_RATIO = 0.4, 3
# A line is split only if it is this many times as long as its slowed end.
_MIN_SPLIT_RATIO = 1.5
_MIN_PIECE_MM = 1e-3
_NEGLIGIBLE_S = 1e-9


def compute_net_delays_s(raw: RawLayer) -> Column:
    """Return the laser-off delay minus the laser-on delay. Neither applies with skywriting."""
    net_s: Column = (fill_nan(raw.laser_off_delay_s, 0.0) - fill_nan(raw.laser_on_delay_s, 0.0)) * (
        raw.skywriting_mode == 0
    )
    return net_s


def has_laser_delays(raw: RawLayer) -> bool:
    """Return whether `apply_laser_delays` can change the layer."""
    return has_any(raw.polygon_delay_s > 0) or has_any(compute_net_delays_s(raw))


class _Marks(NamedTuple):
    """The moving rows of a path, grouped by laser. A track is a run of them between two jumps."""

    rows: IndexArray
    track: IndexArray
    is_turn: BoolArray  # Whether a row's direction differs from the previous one's.
    blanked_s: Float64Array  # The time from a row's start for which the laser stays off.
    hold_s: Float64Array  # The time after a row's end for which the laser stays on.


def apply_laser_delays(path: ScanPath, raw: RawLayer) -> ScanPath:
    """Return the segments that the scanner marks. `raw` has the delays of each row of `path`, whose times include them.

    A vector becomes up to three segments: an unpowered start, a middle, and a slower end.
    """
    marks = _find_marks(path, raw)
    if not (marks.blanked_s.any() or marks.hold_s.any()):
        return path
    length_mm, duration_s = path.length_mm[marks.rows], path.duration_s[marks.rows]
    blanked = marks.blanked_s / duration_s
    lit_mm = length_mm * (1 - blanked)
    slowed_mm, slowed_end_mm = _find_slowed_lengths_mm(marks, lit_mm, path.speed_mm_s[marks.rows])
    # Each row's three pieces lie between these fractions of it. Pieces of zero length are omitted.
    knots = np.repeat([[0.0, 0.0, 1.0, 1.0]], len(path), axis=0)
    knots[marks.rows, 1], knots[marks.rows, 2] = blanked, 1 - slowed_end_mm / length_mm
    # At each knot: the hold time that has been spread over the track so far, minus that of the earlier rows.
    lag_s, knot_mm = np.zeros(knots.shape), np.maximum(knots[marks.rows] - blanked[:, None], 0) * length_mm[:, None]
    lag_s[marks.rows] = _compute_lags_s(marks, lit_mm, slowed_mm, knot_mm + sum_preceding(lit_mm)[:, None])
    row, piece = np.nonzero(np.diff(knots) > 0)
    pieces, begin, end = path.take_rows(row), knots[row, piece], knots[row, piece + 1]
    added_s, is_blanked = lag_s[row, piece + 1] - lag_s[row, piece], piece == 0
    is_slowed, commanded_s = added_s > _NEGLIGIBLE_S, (end - begin) * pieces.duration_s
    duration_s, (start_mm, end_mm) = commanded_s + added_s * is_slowed, np.hsplit(pieces.xy_mm, 2)
    points_mm = [np.where((t == 1)[:, None], end_mm, start_mm + (end_mm - start_mm) * t[:, None]) for t in (begin, end)]
    start_w, end_w = ((pieces.power_w + (pieces.end_power_w - pieces.power_w) * t) * ~is_blanked for t in (begin, end))
    commands = {"speed_mm_s": pieces.speed_mm_s, "lag_s": lag_s[row, piece], "is_blanked": is_blanked}
    return replace(
        pieces,
        xy_mm=np.hstack(points_mm),
        power_w=start_w,
        end_power_w=end_w,
        speed_mm_s=pieces.speed_mm_s * np.divide(commanded_s, duration_s, out=np.ones(len(row)), where=is_slowed),
        start_s=pieces.start_s + begin * pieces.duration_s + lag_s[row, piece],
        duration_s=duration_s,
        commands=make_records(COMMAND_DTYPE, len(row), **commands),
        assumptions=tuple(dict.fromkeys((*path.assumptions, ASSUMPTION))),
    )


def _find_marks(path: ScanPath, raw: RawLayer) -> _Marks:
    previous, order = scanner.find_previous_rows(path.laser), np.argsort(path.laser, kind="stable")
    gap_s = path.start_s - path.end_s[previous]
    is_mark = (path.length_mm > JOIN_MM) & ~scanner.mark_point_exposures(raw)
    # A repeated point is part of its track, but a stationary spot or a pause ends it.
    is_joinable = is_mark | (path.duration_s < _NEGLIGIBLE_S)
    is_joint = scanner.mark_joints(raw, previous) & is_joinable & is_joinable[previous]
    is_joint &= gap_s <= fill_nan(raw.get_array("polygon_delay_s"), 0.0)[previous] + JOIN_S
    is_joint &= ~scanner.mark_skywritten_joints(raw, previous)
    is_sorted_mark = is_mark[order]
    rows, track_id = order[is_sorted_mark], np.cumsum(~is_joint[order])[is_sorted_mark]
    starts_track = np.diff(track_id, prepend=0) != 0
    (first, last), track = find_groups(starts_track), np.cumsum(starts_track) - 1
    net_s, start_s, end_s = (
        np.broadcast_to(compute_net_delays_s(raw), len(path))[rows],
        path.start_s[rows],
        path.end_s[rows],
    )
    next_start_s = np.full(len(path), np.inf)
    next_start_s[previous[previous >= 0]] = path.start_s[previous >= 0]
    on_s, off_s = (start_s - np.minimum(net_s, 0))[first][track], np.roll(start_s, -1)
    off_s[last] = np.minimum(end_s + np.maximum(net_s, 0), next_start_s[rows])[last]
    blanked_s, duration_s, hold_s = on_s - start_s, path.duration_s[rows], off_s - np.maximum(end_s, on_s)
    blanked_s = np.where(blanked_s > duration_s - _NEGLIGIBLE_S, duration_s, blanked_s * (blanked_s > _NEGLIGIBLE_S))
    is_track_lit = np.bincount(track, duration_s - blanked_s) > 0
    is_turn = scanner.measure_turns_deg(raw, previous)[rows] > scanner.ANGLE_TOLERANCE_DEG
    return _Marks(
        rows, track, is_turn | starts_track, blanked_s, hold_s * ((hold_s > _NEGLIGIBLE_S) & is_track_lit[track])
    )


def _find_slowed_lengths_mm(
    marks: _Marks, lit_mm: Float64Array, speed_mm_s: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return the length over which each row's hold is spread, and that of the end to split off the row, or 0.

    Both depend on straight lines and not on rows, so that splitting a vector changes nothing.
    """
    starts_line = marks.is_turn | roll_rows(marks.hold_s > 0, 1)
    (first, last), line, end_mm = find_groups(starts_line), starts_line.cumsum() - 1, lit_mm.cumsum()
    line_mm, travel_mm = np.add.reduceat(lit_mm, first), (speed_mm_s * marks.hold_s)[last]
    slowed_mm = (_SLOWED_TRAVEL_RATIO * travel_mm).clip(min=line_mm.clip(max=_SLOWED_MM))
    slowed_mm = np.where(line_mm < _MIN_SPLIT_RATIO * slowed_mm, line_mm.clip(min=slowed_mm), slowed_mm)
    overlap_mm = slowed_mm[line] - (end_mm[last][line] - end_mm)
    is_split = (travel_mm[line] > 0) & (overlap_mm > _MIN_PIECE_MM) & (overlap_mm < lit_mm - _MIN_PIECE_MM)
    return slowed_mm[line], overlap_mm * is_split


def _compute_lags_s(
    marks: _Marks, lit_mm: Float64Array, slowed_mm: Float64Array, knot_mm: Float64Array
) -> Float64Array:
    """Spread each hold over the `slowed_mm` before it, within its track, and return the lag at `knot_mm`.

    Positions are distances along the powered parts of all rows, whose lengths are `lit_mm`.
    """
    if not (is_held := marks.hold_s > 0).any():
        return np.zeros(knot_mm.shape)
    (first, last), end_mm = find_groups(np.diff(marks.track, prepend=-1) != 0), np.cumsum(lit_mm)
    track_start_mm, track_end_mm = (end_mm - lit_mm)[first][marks.track], end_mm[last][marks.track]
    from_mm = np.maximum(end_mm - slowed_mm, track_start_mm)[is_held]
    to_mm = np.minimum(from_mm + slowed_mm[is_held], track_end_mm[is_held])
    rate_s_mm, events_mm = marks.hold_s[is_held] / (to_mm - from_mm), np.concatenate((from_mm, to_mm))
    order = np.argsort(events_mm)
    added_s = np.concatenate((rate_s_mm, -rate_s_mm))[order].cumsum()[:-1] * np.diff(events_mm[order])
    spread_s = np.interp(knot_mm, events_mm[order], np.cumulative_sum(added_s, include_initial=True))
    lag_s = spread_s - sum_preceding(marks.hold_s)[:, None]
    track_lag_s: Float64Array = lag_s - lag_s[first, :1][marks.track]  # Without the rounding errors of earlier tracks.
    return track_lag_s
