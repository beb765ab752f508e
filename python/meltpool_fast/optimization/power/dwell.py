"""The dwell before a track whose melt pool is too large even at the minimum power."""

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float32Array, Float64Array
from meltpool_fast.optimization.power.targets import Targets

# As fractions of `within`: the residual that a dwell aims to leave, and the convergence tolerance around it.
_DWELL_TARGET, _DWELL_TOLERANCE = 0.6, 0.3
# The heat that reaches a track is about this much older than the jump before the track.
_AGE_OFFSET_S = 1e-3
# One update changes that age by at most this factor.
_MAX_AGE_FACTOR = 2.0
_DWELL_QUANTUM_S = 1e-6


def update_dwells(
    targets: Targets, dwell_s: Float64Array, size: Float32Array, power_w: Float32Array, is_fixed: BoolArray
) -> tuple[Float64Array, BoolArray]:
    """Return the next dwell before each segment, and whether its `dwell_s` has converged.

    A track gets the shortest dwell that reaches the set point if its melt pool is too large even at the minimum power.
    The size that accumulated heat adds is modeled as inversely proportional to the heat's age. It decays more slowly,
    but the dwells before the earlier tracks change too. A track with a point that `is_fixed` gets no dwell.
    """
    segments, within = targets.segments, targets.spec.within
    cold_size = targets.lookup_single_track(targets.repeat_per_point(targets.range_w[0]))[0]
    min_power_size = size * (cold_size + 1e-12) / (targets.lookup_single_track(power_w)[0] + 1e-12)
    error = _find_track_max(targets, targets.compute_controllable_residual(min_power_size)) - _DWELL_TARGET * within
    # A dwell has no effect if the melt pool is too large on cold metal. It cannot be inserted within a track either,
    # nor before a laser's first one.
    margin = _DWELL_TARGET * within - _find_track_max(targets, targets.compute_controllable_residual(cold_size))
    gap_s = segments.gap_s[segments.first_marking]
    can_dwell = (margin > 0) & segments.starts_track[segments.first_marking] & np.isfinite(gap_s)
    if is_fixed.any():
        can_dwell &= _find_track_max(targets, is_fixed.astype(np.float32)) <= 0
    factor = (1 + error / np.maximum(margin, 1e-9)).clip(1 / _MAX_AGE_FACTOR, _MAX_AGE_FACTOR)
    age_s = np.where(can_dwell, gap_s + _AGE_OFFSET_S, 0)
    next_s = np.round(can_dwell * ((age_s + dwell_s) * factor - age_s) / _DWELL_QUANTUM_S) * _DWELL_QUANTUM_S
    next_s = next_s.clip(0, targets.spec.max_dwell_s)
    return next_s, (np.abs(error) <= _DWELL_TOLERANCE * within) | (next_s == dwell_s)


def _find_track_max(targets: Targets, values: Float32Array) -> Float64Array:
    """Return the maximum over each track's interior at the track's first segment, and -1 at the other segments."""
    segments, non_empty = targets.segments, np.flatnonzero(targets.point_counts)
    segment_max = np.maximum.reduceat(np.where(targets.is_interior, values, -1), targets.offsets[non_empty])
    first_segment = np.maximum.accumulate(np.arange(len(segments)) * segments.starts_track[segments.first_marking])
    track_max = np.full(len(segments), -1.0)
    np.maximum.at(track_max, first_segment[non_empty], segment_max)
    return track_max
