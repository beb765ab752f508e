"""Where a scanner jumps between a file's vectors, and the time that polygon delays and skywriting add."""

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float64Array, IndexArray, Int32Array
from meltpool_fast.io.scan.columns import Column, fill_nan, has_all, has_any, mark_changes
from meltpool_fast.io.scan.raw_layer import GeometryType, RawLayer, RowOrigin
from meltpool_fast.scan.path import Kind
from meltpool_fast.scan.timing import JOIN_MM, group_rows_by_laser

SKYWRITING_COLUMNS = ("skywriting_mode", "skywriting_limit_deg", "run_in_s", "run_out_s")
ANGLE_TOLERANCE_DEG = 0.01


def mark_independent_rows(raw: RawLayer, starts_record: BoolArray | None = None) -> Column:
    """Return `follows_jump` for a format that has independent hatches. By default the records are those of `raw`.

    Contours that are stored as hatches stay joined, because Magics stores every contour so.
    """
    is_hatch = raw.geometry >= GeometryType.HATCHES
    is_listed_hatch = is_hatch & (raw.kind != Kind.CONTOUR) & (raw.origin != RowOrigin.CONTINUATION)
    if has_all(is_hatch):
        return is_listed_hatch
    starts_record = mark_changes(raw.get_array("record")) if starts_record is None else starts_record
    return np.where(is_hatch, is_listed_hatch, starts_record) if has_any(is_hatch) else starts_record


def mark_point_exposures(raw: RawLayer) -> BoolArray:
    """Mark each vector that is scanned as a series of stationary spots."""
    is_series = (raw.point_distance_mm > 0) & (raw.point_exposure_s > 0)
    is_vector_series: BoolArray = np.logical_and(is_series, raw.geometry != GeometryType.SPOTS)
    return is_vector_series


def has_scanner_gaps(raw: RawLayer) -> bool:
    return has_any(raw.polygon_delay_s > 0) or has_any(raw.skywriting_mode)


def compute_scanner_gaps_s(raw: RawLayer) -> Float64Array:
    """Return the time that polygon delays and skywriting add before each vector, in addition to any jump."""
    previous = find_previous_rows(raw.get_array("laser"))
    is_joint = mark_joints(raw, previous)
    skywriting_s = compute_skywriting_s(raw, previous)
    polygon_s = fill_nan(raw.get_array("polygon_delay_s"), 0.0)[previous] * (raw.origin != RowOrigin.CONTINUATION)
    gap_s = np.where(is_joint & ~mark_skywritten_joints(raw, previous), polygon_s, skywriting_s)
    return np.where(previous < 0, 0.0, gap_s)


def compute_skywriting_s(raw: RawLayer, previous: IndexArray) -> Float64Array:
    """Return the time of the run-out of each row's `previous` row, plus that of its own run-in."""
    mode = raw.get_array("skywriting_mode")
    pass_count = np.select([mode == 1, mode > 1], [2, 1])
    run_in_s, run_out_s = (pass_count * fill_nan(time_s, 0.0) for time_s in (raw.run_in_s, raw.run_out_s))
    total_s: Float64Array = run_in_s + run_out_s[previous]
    return total_s


def find_previous_rows(laser: Int32Array) -> IndexArray:
    """Return the index of the same laser's previous row, or -1 for its first."""
    previous = np.arange(-1, len(laser) - 1)
    for rows in group_rows_by_laser(laser):
        if not isinstance(rows, slice):
            previous[rows] = np.append(-1, rows[:-1])
    return previous


def mark_joints(raw: RawLayer, previous: IndexArray) -> BoolArray:
    """Mark each row that continues the polyline of its `previous` row, with no jump."""
    x0, y0, x1, y1 = raw.xy_mm.T
    is_touching: BoolArray = np.hypot(x0 - x1[previous], y0 - y1[previous]) <= JOIN_MM
    return is_touching & (previous >= 0) & np.logical_not(raw.follows_jump)


def measure_turns_deg(raw: RawLayer, previous: IndexArray) -> Float64Array:
    """Return each row's change of direction from its `previous` row. A row of zero length keeps the last direction."""
    x0, y0, x1, y1 = raw.xy_mm.T
    direction = (x1 - x0) + 1j * (y1 - y0)
    last_moving = np.maximum.accumulate(np.arange(len(raw)) * (direction != 0))
    direction = direction[last_moving]
    turn_deg: Float64Array = abs(np.angle(direction * direction[previous].conj() + 0.0, deg=True))
    return turn_deg


def mark_skywritten_joints(raw: RawLayer, previous: IndexArray) -> BoolArray:
    """Mark each row at whose start a joint would get a run-out and a run-in instead of the polygon delay."""
    if not has_any(mode := raw.get_array("skywriting_mode")):
        return np.zeros(len(raw), bool)
    limit_deg = np.fmax(raw.skywriting_limit_deg, ANGLE_TOLERANCE_DEG)
    is_sharp = measure_turns_deg(raw, previous) > limit_deg
    is_skywritten: BoolArray = (mode > 0) & ((mode < 3) | is_sharp) & (raw.origin != RowOrigin.CONTINUATION)
    return is_skywritten
