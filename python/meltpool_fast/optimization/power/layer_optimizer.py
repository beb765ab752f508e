"""The iteration of one layer's powers. Each trial is a full prediction, so a change reaches later tracks.

The layer's connected components share each prediction, but every decision of the iteration is made per component.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float32Array, Float64Array
from meltpool_fast.engines.surrogate import SurrogateEngine
from meltpool_fast.optimization.power.convergence import ConvergenceMonitor
from meltpool_fast.optimization.power.dwell import update_dwells
from meltpool_fast.optimization.power.fusion_constraint import FusionConstraint
from meltpool_fast.optimization.power.newton import NewtonUpdate
from meltpool_fast.optimization.power.pool_sizes import PoolSizes, predict_pool_sizes
from meltpool_fast.optimization.power.power_boost import scale_powers
from meltpool_fast.optimization.power.revisable_state import RevisableThermalState
from meltpool_fast.optimization.power.schedule import MachineLimits, Schedule
from meltpool_fast.optimization.power.targets import Targets
from meltpool_fast.scan.path import ScanPath
from meltpool_fast.thermal.build_state import BuildLayer
from meltpool_fast.thermal.layer_problem import LayerProblem

# The first update changes neighboring tracks equally, and later ones less so. See NewtonUpdate.compute_target.
_INITIAL_COUPLING, _COUPLING = 1.0, 0.7
# In this many first iterations, the breakpoints are chosen again after any step whose RMS change exceeds this.
_REMESH_ITERATIONS, _REMESH_THRESHOLD = 8, 0.015
# The steps of this many first iterations are large, so a trial that is worse does not count as a stall.
_INITIAL_ITERATIONS = 3
# In the projection onto the rate limit, a knot of a finished component has this weight relative to the others.
_FINISHED_WEIGHT = 1e6


class Prediction(NamedTuple):
    state: RevisableThermalState  # With the layer added, but not yet its heat.
    problem: LayerProblem
    sizes: PoolSizes


@dataclass(frozen=True, eq=False)
class LayerPredictor:
    """Each prediction adds `layer` to a copy of `state`, which holds the optimized layers below and is not modified."""

    engine: SurrogateEngine
    state: RevisableThermalState
    layer: BuildLayer

    def predict_path(self, path: ScanPath) -> Prediction:
        """`path` replaces the layer's own."""
        state = self.state.copy()
        problem = state.add_layer(self.layer.with_path(path))
        return Prediction(state, problem, predict_pool_sizes(self.engine, problem))


class Trial(NamedTuple):
    """The prediction for one schedule. The arrays have one value per axis point, except the last."""

    schedule: Schedule
    state: RevisableThermalState
    problem: LayerProblem
    power_w: Float32Array
    size: Float32Array
    is_untrusted: BoolArray
    is_violated: BoolArray  # Per component. See FusionConstraint.update_bound.


class IterationResult(NamedTuple):
    trial: Trial  # Always the last one, so the fusion constraint describes it.
    iteration_count: int
    is_converged: BoolArray  # Per component.


@dataclass(frozen=True, eq=False)
class LayerOptimizer:
    predictor: LayerPredictor
    targets: Targets
    constraint: FusionConstraint

    def run_trial(self, schedule: Schedule, power_w: Float32Array, row_factor: Float64Array | None = None) -> Trial:
        """`power_w` is the schedule's at the axis points, and `row_factor` that of a `PowerBoost`."""
        targets = self.targets
        path = schedule.make_path(targets.segments, scale_powers(targets.segments.path, row_factor))
        state, problem, sizes = self.predictor.predict_path(path)
        size, is_untrusted = targets.extract_size(sizes, power_w), sizes.is_untrusted[targets.on_axis]
        return Trial(
            schedule, state, problem, power_w, size, is_untrusted, self.constraint.update_bound(sizes, power_w)
        )

    def run_iterations(self, size: Float32Array) -> IterationResult:
        """Iterate from the nominal `size`."""
        targets, constraint, spec, component = self.targets, self.constraint, self.targets.spec, self.targets.component
        newton = NewtonUpdate(targets, constraint.criterion.neighbors.adjacent_index)
        monitor = ConvergenceMonitor(targets, size)
        power_w, dwell_s, step_length = constraint.nominal_w, np.zeros(len(component)), np.ones(len(component))
        should_remesh, can_stop = np.ones(targets.component_count, bool), np.zeros(targets.component_count, bool)
        trial: Trial | None = None
        limits: MachineLimits | None = None
        for iteration in range(spec.max_iterations + 1):
            coupling, point_step = _COUPLING if iteration else _INITIAL_COUPLING, targets.repeat_per_point(step_length)
            target = newton.compute_target(size, power_w, constraint.min_power_w, coupling, point_step)
            target = target._replace(power_w=constraint.apply_fixed_powers(target.power_w))
            if limits is None or should_remesh.any():
                intervals = newton.choose_intervals(target)
                intervals = (
                    limits.intervals.merge_segments(intervals, should_remesh[component]) if limits else intervals
                )
                limits = MachineLimits(intervals, targets.range_w, spec.max_rate_w_s)
            schedule = Schedule(
                intervals.breakpoints_mm, newton.fit_knots(target, limits), intervals.has_ramps, dwell_s
            )
            next_w = intervals.interpolate_knots(targets.position_mm, schedule.knot_w)
            expected_change = (next_w / power_w - 1) * target.gain
            if trial:
                can_stall = iteration > _INITIAL_ITERATIONS
                monitor.check_trial(trial.schedule, size, expected_change / point_step, can_stop, can_stall)
                if monitor.is_done or iteration == spec.max_iterations:
                    break
            if monitor.is_finished.any():
                schedule, next_w = self._restore_best(monitor, schedule, monitor.is_finished)

            rms_change = targets.compute_interior_rms(expected_change)
            del target, trial, point_step  # The prediction sets the peak memory use.
            trial = self.run_trial(schedule, next_w)
            monitor.restart_components(trial.is_violated)
            step_length, has_new_dwells = monitor.step_length[component], np.zeros(targets.component_count, bool)
            if spec.max_dwell_s:
                dwell_s, is_final = update_dwells(targets, schedule.dwell_s, trial.size, next_w, constraint.is_fixed)
                has_new_dwells[component[~is_final]] = True
            else:
                step_length *= newton.compute_secant_factor(expected_change, (trial.size - size) / targets.set_point)
            size, power_w = trial.size, next_w
            is_changing = (iteration < _REMESH_ITERATIONS) & ((rms_change > _REMESH_THRESHOLD) | has_new_dwells)
            should_remesh = (trial.is_violated | is_changing) & ~monitor.is_finished
            can_stop = ~(trial.is_violated | has_new_dwells)
        assert trial
        if monitor.has_better_schedule.any():
            trial = self.run_trial(*self._restore_best(monitor, trial.schedule, monitor.has_better_schedule))
        return IterationResult(trial, iteration, monitor.is_finished)

    def _restore_best(
        self, monitor: ConvergenceMonitor, schedule: Schedule, is_restored: BoolArray
    ) -> tuple[Schedule, Float32Array]:
        """Return `schedule` with the best of each component where `is_restored`, and its power at the axis points."""
        targets, schedule = self.targets, monitor.restore_best(schedule, is_restored)
        intervals, max_rate_w_s = schedule.make_intervals(targets.segments), targets.spec.max_rate_w_s
        if max_rate_w_s is not None:
            # The limit also applies to a jump between two components, whose schedules are from different iterations.
            weight = intervals.repeat_per_knot(np.where(is_restored[targets.component], _FINISHED_WEIGHT, 1))
            limits = MachineLimits(intervals, targets.range_w, max_rate_w_s)
            schedule = schedule._replace(knot_w=limits.project_knots(schedule.knot_w, np.zeros(len(weight)), weight))
        return schedule, intervals.interpolate_knots(targets.position_mm, schedule.knot_w)
