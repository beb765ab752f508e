"""Computes the statistics of one optimized layer."""

import numpy as np

from meltpool_fast._utils.array_types import Float32Array
from meltpool_fast.optimization.power.fusion_criterion import FusionCriterion
from meltpool_fast.optimization.power.layer_optimizer import IterationResult
from meltpool_fast.optimization.power.plan import Deviation, LayerOutcome
from meltpool_fast.optimization.power.problem import SPACING_MM
from meltpool_fast.optimization.power.targets import Targets, compute_rms


def summarize_layer(
    targets: Targets,
    nominal_size: Float32Array,
    result: IterationResult,
    unreached_point_count: int,
    criterion: FusionCriterion,
) -> LayerOutcome:
    trial, schedule = result.trial, result.trial.schedule
    before, after = targets.compute_residual(nominal_size), targets.compute_residual(trial.size)
    return LayerOutcome(
        layer=trial.problem.path.layer,
        point_count=int(np.count_nonzero(targets.is_interior)),
        vector_count=int(np.count_nonzero(targets.vector_interior_counts)),
        before=measure_deviation(targets, before),
        after=measure_deviation(targets, after),
        change=measure_deviation(targets, after - before),
        unreached_point_count=unreached_point_count,
        power_range_w=(float(schedule.knot_w.min()), float(schedule.knot_w.max())),
        dwell_count=int(np.count_nonzero(schedule.dwell_s)),
        dwell_s=float(schedule.dwell_s.sum()),
        iteration_count=result.iteration_count,
        converged=bool(result.is_converged.all()),
        length_mm=SPACING_MM * targets.layer_point_count,
        unfused_mm=SPACING_MM * criterion.unfused_count,
        untrusted_mm=float(targets.compute_lengths_mm(np.flatnonzero(trial.is_untrusted)).sum()),
    )


def measure_deviation(targets: Targets, residual: Float32Array) -> Deviation:
    interior = residual[targets.is_interior]
    vector_means = targets.compute_vector_means(residual)[targets.vector_interior_counts > 0]
    return Deviation(compute_rms(interior), compute_rms(vector_means), float(np.abs(interior).max(initial=0)))
