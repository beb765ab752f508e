"""Recognizes the stationary spots of formats that have only vectors."""

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float64Array
from meltpool_fast.io.scan.columns import Column, has_any, roll_rows
from meltpool_fast.io.scan.raw_layer import GeometryType, RawLayer
from meltpool_fast.io.scan.scanner import mark_joints
from meltpool_fast.scan.path import SPEED_RANGE_MM_S, Kind, compute_lengths_mm

# `convert_spots_to_moves` writes a move of about 1 um along x, or for a spot of over a
# second a longer one near the minimum speed. A faster move would last under 2 us, and is the stub of a hatch.
_MOVE_RANGE_MM, _MAX_MOVE_MM_S, _SLOW_MOVE_MM_S = (0.9e-3, 1.1e-3), 500.0, 2.2 * SPEED_RANGE_MM_S[0]
_MAX_ARTIFACTS = 50  # Magics leaves about ten hatches of zero length in a layer of contours.
_UNEXPOSED = "Hatches of zero length are assumed to deposit no heat (`exposure_s` makes them stationary spots)."


def restore_spots(raw: RawLayer, user_exposure_s: Column) -> RawLayer:
    """`user_exposure_s` is the user's setting for each row, or NaN."""
    length_mm = compute_lengths_mm(raw.xy_mm)
    if not (has_any(length_mm <= _MOVE_RANGE_MM[1]) or has_any(raw.speed_mm_s < _SLOW_MOVE_MM_S)):
        return raw
    return _convert_zero_length_hatches(_convert_moves(raw, length_mm), length_mm, user_exposure_s)


def _convert_moves(raw: RawLayer, length_mm: Float64Array) -> RawLayer:
    (x0, y0, x1, y1), speed_mm_s = raw.xy_mm.T, raw.get_array("speed_mm_s")
    is_short = (length_mm < _MOVE_RANGE_MM[1]) | (speed_mm_s < _SLOW_MOVE_MM_S)
    is_spot = is_short & (x1 - x0 > _MOVE_RANGE_MM[0]) & (y1 == y0) & (speed_mm_s > 0) & (speed_mm_s <= _MAX_MOVE_MM_S)
    if not is_spot.any():
        return raw
    # A short vector that the next one continues, or that has the speed of an ordinary vector, is itself ordinary.
    is_spot &= ~roll_rows(_mark_touching(raw), -1)
    is_spot &= ~np.isin(speed_mm_s, speed_mm_s[~is_spot & (length_mm > 0)])
    xy_mm = np.where(is_spot[:, None], raw.xy_mm[:, [0, 1, 0, 1]], raw.xy_mm)
    return raw.with_fields(
        xy_mm=xy_mm,
        exposure_s=np.where(is_spot, length_mm / np.where(is_spot, speed_mm_s, 1.0), raw.exposure_s),
        geometry=np.where(is_spot, GeometryType.SPOTS, raw.geometry),
        follows_jump=raw.follows_jump | roll_rows(is_spot, 1),
    )


def _convert_zero_length_hatches(raw: RawLayer, length_mm: Float64Array, user_exposure_s: Column) -> RawLayer:
    """Slicers also leave such hatches as artifacts, so they need an exposure time only if they dominate the layer."""
    is_hatch, is_zero = raw.get_array("geometry") == GeometryType.HATCHES, length_mm == 0
    if not (is_spot := is_hatch & is_zero & (raw.power_w != 0)).any():
        return raw
    # A repeated point of a contour touches a vector that has a length.
    is_touching = _mark_touching(raw)
    is_spot &= ~(is_touching & ~roll_rows(is_zero, 1)) & ~roll_rows(is_touching & ~is_zero, -1)
    line_count = np.count_nonzero(is_hatch & ~is_zero & (raw.kind != Kind.CONTOUR))
    if is_spot.sum() <= max(line_count, min(len(raw) // 2, _MAX_ARTIFACTS)):
        if (is_spot & np.isnan(user_exposure_s)).any():
            raw = raw.with_fields(assumptions=(*raw.assumptions, _UNEXPOSED))
        is_spot &= ~np.isnan(user_exposure_s)
    geometry = np.where(is_spot, GeometryType.SPOTS, raw.geometry)
    return raw.with_fields(geometry=geometry, exposure_s=np.where(is_spot, np.nan, raw.exposure_s))


def _mark_touching(raw: RawLayer) -> BoolArray:
    """Mark each row that starts where the previous row ends."""
    return mark_joints(raw.with_fields(follows_jump=False), np.arange(-1, len(raw) - 1))
