"""Vectors that are scanned as a series of stationary spots, given by a point distance and an exposure time."""

from copy import replace

import numpy as np

from meltpool_fast._utils.indexing import enumerate_groups, sum_preceding
from meltpool_fast._utils.records import make_records
from meltpool_fast.exceptions import TooLargeError
from meltpool_fast.io.scan import scanner
from meltpool_fast.io.scan.columns import Column, fill_nan
from meltpool_fast.io.scan.raw_layer import RawLayer
from meltpool_fast.scan.path import COMMAND_DTYPE, ScanPath

POINT_COLUMNS = ("point_distance_mm", "point_exposure_s")
MAX_SPOTS = 10_000_000
_ASSUMPTION = "Vectors with a point distance and an exposure time are scanned as stationary spots."
_STEP_TOLERANCE = 1e-3  # In point distances. It exceeds a file's rounding of a length.


def resolve_mean_speeds_mm_s(raw: RawLayer, speed_mm_s: Column, default_jump_mm_s: float) -> Column:
    """Return `speed_mm_s`. If it is unknown, or leaves no time for the exposures, the spots are a jump apart."""
    distance_mm, exposure_s = np.asarray(raw.point_distance_mm), raw.point_exposure_s
    with np.errstate(all="ignore"):
        jumping_mm_s = distance_mm / (exposure_s + distance_mm / fill_nan(raw.jump_speed_mm_s, default_jump_mm_s))
        is_feasible = (speed_mm_s > 0) & (speed_mm_s * exposure_s <= distance_mm * (1 + 1e-6))
    return np.where(scanner.mark_point_exposures(raw) & ~is_feasible, jumping_mm_s, speed_mm_s)


def expand_point_exposures(path: ScanPath, raw: RawLayer) -> ScanPath:
    """Return `path` with the spots of each such vector after it. The vector remains, with no power and no duration.

    A track is divided into steps of the point distance, across its joints. The beam stays at the start of each step.
    `raw` has the settings of each row of `path`.
    """
    is_series = scanner.mark_point_exposures(raw) & (path.length_mm > 0)
    distance_mm, order = np.where(is_series, raw.point_distance_mm, np.inf), np.argsort(path.laser, kind="stable")
    previous, step_count = scanner.find_previous_rows(path.laser), path.length_mm / distance_mm
    starts_track = ~(scanner.mark_joints(raw, previous) & (is_series | (path.length_mm == 0))[previous])
    steps_before, preceding = np.empty(len(path)), sum_preceding(step_count[order])
    steps_before[order] = preceding - np.maximum.accumulate(preceding * starts_track[order])
    first, stop = (np.ceil(steps - _STEP_TOLERANCE) for steps in (steps_before, steps_before + step_count))
    if not (stop - first).sum() <= MAX_SPOTS:
        raise TooLargeError(f"its point distance gives over {MAX_SPOTS:,} spots")
    row, index = enumerate_groups((stop - first).astype(np.intp) + 1)
    rows, is_spot = path.take_rows(row), index > 0
    is_blanked, steps = is_series[row] & ~is_spot, (first - steps_before)[row] + index - 1
    fraction = np.divide(steps, step_count[row], out=np.zeros(len(row)), where=is_spot).clip(0)
    position_mm = rows.xy_mm[:, :2] + (rows.xy_mm[:, 2:] - rows.xy_mm[:, :2]) * fraction[:, None]
    spot_w, lag_s = rows.power_w + (rows.end_power_w - rows.power_w) * fraction, fraction * rows.duration_s
    commands = make_records(COMMAND_DTYPE, len(row), speed_mm_s=rows.speed_mm_s, lag_s=lag_s, is_blanked=is_blanked)
    if rows.commands is not None:
        commands = np.where(is_series[row], commands, rows.commands)
    # A track's last spot may be less than a step from its end, and then its exposure ends when the next row starts.
    start_s, spot_order = rows.start_s + lag_s, np.flatnonzero(~is_blanked)
    earlier, available_s = scanner.find_previous_rows(rows.laser[spot_order]), np.full(len(row), np.inf)
    later, earlier = spot_order[earlier >= 0], spot_order[earlier[earlier >= 0]]
    available_s[earlier] = start_s[later] - start_s[earlier]
    exposure_s = np.minimum(raw.get_array("point_exposure_s")[row], available_s)
    return replace(
        rows,
        xy_mm=np.where(is_spot[:, None], np.tile(position_mm, 2), rows.xy_mm),
        power_w=np.where(is_spot, spot_w, rows.power_w * ~is_blanked),
        end_power_w=np.where(is_spot, spot_w, rows.end_power_w * ~is_blanked),
        speed_mm_s=rows.speed_mm_s * ~is_spot,
        start_s=start_s,
        duration_s=np.where(is_spot, exposure_s, rows.duration_s * ~is_blanked),
        commands=commands,
        assumptions=tuple(dict.fromkeys((*path.assumptions, _ASSUMPTION))),
    )
