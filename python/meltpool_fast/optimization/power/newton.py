"""The Newton update: from the residuals of one schedule to the breakpoints and knot powers of the next."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import solve_banded

from meltpool_fast import _core
from meltpool_fast._utils.array_types import Float32Array, Float64Array, IndexArray, Int32Array
from meltpool_fast.optimization.power.indexing import sum_ranges
from meltpool_fast.optimization.power.problem import SPACING_MM
from meltpool_fast.optimization.power.schedule import Intervals, MachineLimits
from meltpool_fast.optimization.power.targets import Targets

# A ramp or a step is split while its error in size exceeds this fraction of `within`.
_SPLIT_TOLERANCE = frozendict(ramps=0.15, steps=0.3)
# The weight of the points in a track's end transients. With one power per vector, they must not bias its mean.
_TRANSIENT_WEIGHT = frozendict(ramps=0.04, steps=0.04, vector=1e-4)
# The trust region: one update changes a power by at most these fractions.
_MAX_DECREASE, _MAX_INCREASE = 0.6, 1.0
# The secant correction is at most this factor, and is regularized for relative changes in size under this one.
_MAX_SECANT_FACTOR, _MIN_SIZE_CHANGE = 1.7, 0.003
# The surrogate's volume and width are inaccurate where power changes much within one melt pool, and an exact fit would
# exploit those errors. So the power is smoothed along a track, over this many lags for volume and widths for width.
_SMOOTHING_LAGS, _SMOOTHING_WIDTHS = 0.7, 0.8
# Width also depends on the previous track's power. That track gets this multiple of its fraction of the residual.
_BACKPROPAGATION_FACTOR = 5.0
# A melt pool merges with the previous track's once accumulated heat widens it by this fraction of its direct gain.
# Correcting its width then harms the next track's more, so the update is damped, and is smoothed across tracks too.
_MERGE_THRESHOLD, _MERGE_DAMPING, _MERGE_SMOOTHING_MM = 0.6, 2.0, 1.0


class PowerTarget(NamedTuple):
    """The result of a Newton update at each axis point, before it is fitted with ramps or steps."""

    power_w: Float32Array
    weight: Float32Array
    gain: Float32Array  # d residual / d log(power).
    min_power_w: Float32Array  # The fusion constraint.


@dataclass(frozen=True, eq=False)
class NewtonUpdate:
    targets: Targets
    adjacent_index: Int32Array  # See TrackNeighbors.

    def compute_target(
        self,
        size: Float32Array,
        power_w: Float32Array,
        min_power_w: Float32Array,
        coupling: float,
        step_length: Float32Array,
    ) -> PowerTarget:
        """Take a Newton step at each point, scaled by `step_length`.

        A size is that of a single track plus a term from accumulated heat. The first follows a known power law of the
        local power. The second is proportional to the earlier tracks' power, which changes by `coupling` times as much.
        """
        targets, spec = self.targets, self.targets.spec
        single_track_size, exponent = targets.lookup_single_track(power_w)
        direct_gain = exponent * np.maximum(size, 0.3 * targets.size) / targets.set_point
        heat_gain = np.maximum(size - single_track_size, 0) / targets.set_point
        gain = direct_gain + coupling * heat_gain
        point_weight = np.where(targets.is_interior, np.float32(1), np.float32(_TRANSIENT_WEIGHT[spec.resolution]))
        weight, weighted_residual = gain * point_weight, targets.compute_residual(size) * point_weight
        if self._lag_mm.any():
            weight, weighted_residual = map(self._apply_lag_transpose, (weight, weighted_residual))
        stiffness_mm2 = None
        if spec.hold == "volume_mm3":
            stiffness_mm2 = gain * targets.repeat_per_point(_SMOOTHING_LAGS * targets.lag_mm) ** 2, 0 * gain
        elif spec.hold == "width_um":
            # Adjacent points share the older heat, so the later one's excess comes from the earlier one's track.
            earlier, later = self._adjacent_pairs
            factor = _BACKPROPAGATION_FACTOR * np.maximum(heat_gain[later] - heat_gain[earlier], 0) / gain[later]
            weight[earlier] += factor * weight[later]
            weighted_residual[earlier] += factor * (point_weight * targets.compute_controllable_residual(size))[later]
            merge_gain = np.maximum(heat_gain - _MERGE_THRESHOLD * direct_gain, 0)
            step_length = step_length * gain / (gain + _MERGE_DAMPING * merge_gain)
            smoothing_mm = _SMOOTHING_WIDTHS * 1e-3 * targets.set_point
            stiffness_mm2 = gain * smoothing_mm**2, merge_gain * _MERGE_SMOOTHING_MM**2
        target_w = power_w * (1 - step_length * (weighted_residual / weight).clip(-_MAX_INCREASE, _MAX_DECREASE))
        if stiffness_mm2:
            # The step length scales the penalty as it does the residual, so that it does not move the fixed point.
            target_w = self._smooth_power(target_w, weight, *(step_length * term for term in stiffness_mm2))
        return PowerTarget(target_w, weight, gain, min_power_w)

    def compute_secant_factor(self, expected: Float32Array, observed: Float32Array) -> Float64Array:
        """Return each segment's correction of the step length, from the expected and the observed changes in size."""
        targets = self.targets
        if self._lag_mm.all():
            return np.ones(len(self._lag_mm))
        # A segment that barely changed gives a noisy estimate, which its neighbors' changes dominate.
        regularizer, weight = _MIN_SIZE_CHANGE**2 * targets.point_counts.clip(1), expected * targets.is_interior
        sums = [sum_ranges(weight * change, targets.offsets) + regularizer for change in (observed, expected)]
        return np.where(self._lag_mm, 1, 1 / (sums[0] / sums[1]).clip(1 / _MAX_SECANT_FACTOR, _MAX_SECANT_FACTOR))

    def choose_intervals(self, target: PowerTarget) -> Intervals:
        """Choose ramps or steps that can follow `target`."""
        targets, spec, segments = self.targets, self.targets.spec, self.targets.segments
        if spec.resolution == "vector":
            return Intervals(segments, targets.vector_edges_mm, has_ramps=False)
        has_ramps = spec.resolution == "ramps"
        breakpoints_mm = _core.optimization.choose_breakpoints(
            position_mm=targets.position_mm,
            power_w=self._clip_target(target),
            weight=target.weight,
            vector_edges_mm=segments.row_edges_mm,
            segment_edges_mm=segments.edges_mm,
            has_ramps=has_ramps,
            # Changes faster than the melt pool can follow would only make the power oscillate.
            min_length_mm=np.maximum(spec.min_step_mm, targets.lag_mm / 2),
            tolerance=_SPLIT_TOLERANCE[spec.resolution] * spec.within,
        )
        return Intervals(segments, segments.snap_to_pulse_edges(breakpoints_mm), has_ramps)

    def fit_knots(self, target: PowerTarget, limits: MachineLimits) -> Float64Array:
        """Return the least-squares knot powers, projected onto the machine's limits and the fusion constraint."""
        intervals, position_mm, spec = limits.intervals, self.targets.position_mm, self.targets.spec
        # A vector's mean is correct only if the unclipped targets along it can cancel.
        target_w = target.power_w if spec.resolution == "vector" else self._clip_target(target)
        knot_w = intervals.fit_knots(position_mm, target_w, target.weight)
        min_knot_w, knot_weight = np.zeros(len(knot_w)), np.full(len(knot_w), 1e-4)
        offsets = np.searchsorted(position_mm, intervals.breakpoints_mm)
        non_empty = np.flatnonzero(np.diff(offsets))
        starts, end_knots = offsets[non_empty], (intervals.first_knot[non_empty], intervals.last_knot[non_empty])
        fitted_w = intervals.interpolate_knots(position_mm, knot_w)
        deficit_w = np.maximum.reduceat(target.min_power_w - fitted_w, starts)
        for knot in end_knots:
            min_knot_w[knot] = np.maximum(min_knot_w[knot], knot_w[knot] + deficit_w)
        if spec.max_rate_w_s is not None:
            interval_weight = np.add.reduceat(target.weight, starts)
            for knot in end_knots:
                knot_weight[knot] += interval_weight
        return limits.project_knots(knot_w, min_knot_w, knot_weight)

    @cached_property
    def _lag_mm(self) -> Float64Array:
        """How far upstream each segment's residuals are attributed. One power per vector controls only their mean."""
        lag_mm = self.targets.lag_mm
        return np.where((lag_mm > SPACING_MM) & (self.targets.spec.resolution != "vector"), lag_mm, 0)

    @cached_property
    def _adjacent_pairs(self) -> tuple[IndexArray, IndexArray]:
        """The indices of axis points, and of the axis points adjacent to them on the next track."""
        targets = self.targets
        axis_index = np.full(targets.layer_point_count + 1, -1)
        axis_index[:-1][targets.on_axis] = index = np.arange(len(targets.position_mm))
        adjacent = axis_index[self.adjacent_index[targets.on_axis]]
        earlier = np.flatnonzero(adjacent > index)
        return earlier, adjacent[earlier]

    def _apply_lag_transpose(self, values: Float32Array) -> Float32Array:
        position_mm, offsets, lag_mm = self.targets.position_mm, self.targets.offsets, self._lag_mm
        return _core.optimization.apply_lag_transpose(values, position_mm, offsets=offsets, lag_mm=lag_mm)

    def _clip_target(self, target: PowerTarget) -> Float32Array:
        min_w, max_w = self.targets.repeat_per_point(self.targets.range_w)
        power_w: Float32Array = np.maximum(target.power_w, target.min_power_w)
        return power_w.clip(min_w, max_w)

    def _smooth_power(
        self, target_w: Float32Array, weight: Float32Array, along_mm2: Float32Array, across_mm2: Float32Array
    ) -> Float32Array:
        """Return the P that minimizes sum(weight (P - target)^2 + stiffness (dP/ds)^2), relative to the nominal power.

        The stiffness `along_mm2` acts within segments, and `across_mm2` also from each to the next in its component.
        """
        targets = self.targets
        starts, nominal_w = targets.offsets[:-1], targets.repeat_per_point(targets.segments.nominal.power_w)
        along_mm2[starts[starts < len(weight)]] = 0
        across_mm2[starts[(starts < len(weight)) & (np.diff(targets.component, prepend=0) != 0)]] = 0
        bands = np.zeros((3, len(weight)))
        bands[0, 1:] = bands[2, :-1] = -(along_mm2 + across_mm2)[1:] / SPACING_MM**2
        bands[1] = weight - bands[0] - bands[2]
        ratio = solve_banded((1, 1), bands, weight * target_w / nominal_w, overwrite_ab=True, check_finite=False)
        return np.asarray(ratio * nominal_w, np.float32)
