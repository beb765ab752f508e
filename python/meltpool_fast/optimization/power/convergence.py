"""The stopping criteria of a layer's iteration. Each connected component has its own, so none depends on another."""

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float32Array, Float64Array
from meltpool_fast.optimization.power.schedule import Schedule
from meltpool_fast.optimization.power.targets import Targets

# A component has converged when the next step's RMS change in size is under this fraction of its initial residual,
# clamped to this range, and at most this fraction of its points would change by more than `within`.
_RELATIVE_TOLERANCE, _TOLERANCE_RANGE, _MAX_OUTLIER_FRACTION = 0.03, (1.5e-3, 3e-3), 1e-3
# It also finishes after this many consecutive trials that improve by under this fraction of the initial residual, with
# backtracking by this factor. That happens where melt pools merge and size is not smooth in power.
_MAX_STALLED_TRIALS, _MIN_IMPROVEMENT, _BACKTRACKING_FACTOR = 4, 0.003, 0.7


class ConvergenceMonitor:
    """Applies the stopping criteria, keeps each component's best schedule, and shortens its step after a worse one.

    Attributes:
        tolerance, step_length, is_finished: One value per component.
    """

    def __init__(self, targets: Targets, nominal_size: Float32Array) -> None:
        self._targets, count = targets, targets.component_count
        self._initial_residual = self._compute_rms_residual(nominal_size)
        self.tolerance = np.clip(_RELATIVE_TOLERANCE * self._initial_residual, *_TOLERANCE_RANGE)
        self.step_length, self.is_finished = np.ones(count), np.zeros(count, bool)
        self._stalled_counts, self._best_residual = np.zeros(count, int), np.full(count, np.inf)
        self._best: Schedule | None = None
        self._is_best_current = np.zeros(count, bool)  # Whether the last trial had the component's best schedule.

    @property
    def is_done(self) -> bool:
        """Whether the last trial had every component's final schedule."""
        return bool((self.is_finished & self._is_best_current).all())

    @property
    def has_better_schedule(self) -> BoolArray:
        """Whether each component had an acceptable trial that was better than the last one."""
        return np.isfinite(self._best_residual) & ~self._is_best_current

    def check_trial(
        self, schedule: Schedule, size: Float32Array, next_change: Float32Array, can_stop: BoolArray, can_stall: bool
    ) -> None:
        """Update the components for which `can_stop`. `next_change` is for a step length of 1 from this trial."""
        targets, is_checked = self._targets, can_stop & ~self.is_finished
        self._is_best_current = self.is_finished.copy()
        if not is_checked.any():
            return
        outlier_counts = targets.sum_by_component((np.abs(next_change) > targets.spec.within) & targets.is_interior)
        is_converged = is_checked & (targets.compute_interior_rms(next_change) <= self.tolerance)
        is_converged &= outlier_counts <= _MAX_OUTLIER_FRACTION * targets.interior_counts
        is_best, is_compared = is_converged.copy(), is_checked & ~is_converged & can_stall
        if is_compared.any():
            residual = self._compute_rms_residual(size)
            improvement = self._best_residual - residual
            is_best |= (is_improved := is_compared & (improvement > 0))
            self._best_residual[is_improved] = residual[is_improved]
            self.step_length[is_compared & ~is_improved] *= _BACKTRACKING_FACTOR
            self._stalled_counts += is_compared
            self._stalled_counts[is_compared & (improvement > _MIN_IMPROVEMENT * self._initial_residual)] = 0
        self._best = (self._best or schedule).merge_segments(schedule, targets.segments, is_best[targets.component])
        self._is_best_current |= is_best
        self.is_finished |= is_converged | (self._stalled_counts >= _MAX_STALLED_TRIALS)

    def restart_components(self, is_restarted: BoolArray) -> None:
        """Resume the iteration of these components if they have finished, and discard their best schedules."""
        is_restarted = is_restarted & self.is_finished
        self.is_finished[is_restarted], self._stalled_counts[is_restarted] = False, 0
        self._best_residual[is_restarted] = np.inf

    def restore_best(self, schedule: Schedule, is_restored: BoolArray) -> Schedule:
        """Return `schedule`, with the best schedule in each component where `is_restored` is true."""
        return schedule.merge_segments(
            self._best or schedule, self._targets.segments, is_restored[self._targets.component]
        )

    def _compute_rms_residual(self, size: Float32Array) -> Float64Array:
        return self._targets.compute_interior_rms(self._targets.compute_controllable_residual(size))
