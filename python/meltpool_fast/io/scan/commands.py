"""Converts between the vectors that a file commands and the segments that the scanner marks."""

from copy import replace

import numpy as np

from meltpool_fast._utils.array_types import BoolArray
from meltpool_fast._utils.indexing import sum_preceding
from meltpool_fast._utils.validation import validate_array
from meltpool_fast.io.scan import scanner
from meltpool_fast.io.scan.columns import find_groups, has_any, mark_changes, roll_rows
from meltpool_fast.io.scan.laser_delays import apply_laser_delays, has_laser_delays
from meltpool_fast.io.scan.point_exposure import expand_point_exposures
from meltpool_fast.io.scan.raw_layer import RawLayer
from meltpool_fast.scan.path import ScanPath
from meltpool_fast.scan.timing import JOIN_MM, JOIN_S

_MAX_DELAY_S = 1e3
_UNTIMED_SKYWRITING = "The file's skywriting has no run-in or run-out time, so it is assumed to add none to a jump."


def execute_commands(path: ScanPath, raw: RawLayer) -> ScanPath:
    """Apply the delays and the point exposure of `raw`, which has one row for each row of `path`."""
    if has_any(raw.skywriting_mode) and has_any(
        (raw.skywriting_mode > 0) & ~(np.fmax(raw.run_in_s, raw.run_out_s) > 0)
    ):
        path = replace(path, assumptions=tuple(dict.fromkeys((*path.assumptions, _UNTIMED_SKYWRITING))))
    if not len(path) or not (has_any(raw.point_distance_mm > 0) or has_laser_delays(raw)):
        return path
    for delay_s in (raw.laser_on_delay_s, raw.laser_off_delay_s):
        validate_array("a laser delay in s", np.where(np.isnan(delay_s), 0, delay_s), -_MAX_DELAY_S, _MAX_DELAY_S)
    executed = apply_laser_delays(replace(path, source_row=np.arange(len(path))), raw)
    assert executed.source_row is not None
    if has_any(scanner.mark_point_exposures(raw)):
        executed = expand_point_exposures(executed, raw.select(executed.source_row).with_fields(xy_mm=executed.xy_mm))
    return replace(executed, source_row=None if path.source_row is None else path.source_row[executed.source_row])


def restore_commanded_vectors(path: ScanPath) -> ScanPath:
    """Undo the laser delays of `execute_commands`. A vector stays split where its power changes."""
    if path.commands is None or path.source_row is None:
        return path
    is_blanked, speed_mm_s = path.commands["is_blanked"] & (path.duration_s > 0), path.commanded_speed_mm_s
    lit = np.flatnonzero(~is_blanked)
    if not len(lit):
        return path
    # An unpowered start gets the power at which the laser then turns on.
    next_lit = lit[np.searchsorted(lit, np.arange(len(path))).clip(max=len(lit) - 1)]
    start_w, end_w = np.where(is_blanked, path.power_w[next_lit], (path.power_w, path.end_power_w))
    is_moving = (path.length_mm > 0) & (path.duration_s > 0)
    duration_s = np.divide(path.length_mm, speed_mm_s, out=path.duration_s.copy(), where=is_moving)
    is_piece = _mark_later_pieces(path, is_moving)
    first_piece, elapsed_s = np.maximum.accumulate(np.arange(len(path)) * ~is_piece), sum_preceding(duration_s)
    start_s = (path.start_s - path.commands["lag_s"] * is_moving)[first_piece] + (elapsed_s - elapsed_s[first_piece])
    is_constant = start_w == end_w
    first, last = find_groups(~(is_piece & is_constant & roll_rows(is_constant, 1) & ~mark_changes(start_w)))
    commands = path.commands[first]
    commands["is_blanked"] &= ~is_moving[first]
    return replace(
        path.take_rows(first),
        xy_mm=np.hstack((path.xy_mm[first, :2], path.xy_mm[last, 2:])),
        power_w=start_w[first],
        end_power_w=end_w[last],
        speed_mm_s=speed_mm_s[first],
        start_s=start_s[first],
        duration_s=np.add.reduceat(duration_s, first),
        commands=commands if _mark_series(path).any() else None,
    )


def _mark_later_pieces(path: ScanPath, is_moving: BoolArray) -> BoolArray:
    """Mark each row that continues the vector of the row before it, in space and in time."""
    assert path.source_row is not None
    is_touching = (abs(path.xy_mm[:, :2] - roll_rows(path.xy_mm, 1)[:, 2:]) <= JOIN_MM).all(axis=1)
    is_immediate: BoolArray = abs(path.start_s - roll_rows(path.end_s, 1)) < 1e-8
    is_piece: BoolArray = ~mark_changes(path.source_row) & is_moving & roll_rows(is_moving, 1)
    is_piece &= is_touching & is_immediate
    return is_piece


def _mark_series(path: ScanPath) -> BoolArray:
    """Mark each vector whose spots follow it."""
    assert path.commands is not None
    is_series: BoolArray = path.commands["is_blanked"] & (path.duration_s == 0)
    return is_series


def restore_point_series(path: ScanPath) -> ScanPath | None:
    """Undo the point exposure of `execute_commands`, or return None if the spots of a vector are no longer alike."""
    if path.commands is None or path.source_row is None:
        return path
    is_series = _mark_series(path)
    is_spot = (path.speed_mm_s == 0) & (path.commands["speed_mm_s"] > 0)
    if not len(spots := np.flatnonzero(is_spot)):
        return path
    power_w = path.power_w[spots[np.searchsorted(spots, np.arange(len(path))).clip(max=len(spots) - 1)]]
    is_same_vector = roll_rows(is_series | is_spot, 1) & ~mark_changes(path.source_row)
    is_delayed = abs(np.diff(path.start_s - path.commands["lag_s"], prepend=0)) > JOIN_S
    if (is_spot & (mark_changes(power_w) | is_delayed | ~is_same_vector)).any():
        return None
    start_w, end_w = np.where(is_series, power_w, (path.power_w, path.end_power_w))
    duration_s = np.divide(path.length_mm, path.speed_mm_s, out=path.duration_s.copy(), where=is_series)
    commands = path.commands.copy()
    commands["is_blanked"] &= ~is_series
    vectors = replace(path, power_w=start_w, end_power_w=end_w, duration_s=duration_s, commands=commands)
    return vectors.take_rows(np.flatnonzero(~is_spot))


def drop_point_series(path: ScanPath) -> ScanPath:
    """Return `path` without the vectors that its spots replace."""
    return path if path.commands is None else path.take_rows(np.flatnonzero(~_mark_series(path)))
