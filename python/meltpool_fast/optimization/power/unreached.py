"""The regions where the set point is not reached, each with the constraint that is active there."""

from pathlib import Path

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, IndexArray, RecordArray
from meltpool_fast.optimization.power.fusion_constraint import FusionConstraint
from meltpool_fast.optimization.power.indexing import sum_ranges
from meltpool_fast.optimization.power.layer_optimizer import IterationResult
from meltpool_fast.optimization.power.problem import POWER_QUANTUM_W
from meltpool_fast.optimization.power.schedule import Intervals, MachineLimits
from meltpool_fast.optimization.power.targets import Targets

# Each reason with its explanation and remedy. A point has the first one that applies.
REASONS = frozendict(
    {
        "model range": "the melt pool is outside the model's range, so its size is unknown; simulate that region",
        "least power": "the melt pool is too large at the minimum power; widen `power_range_w` or raise `max_dwell_s`",
        "most power": "the melt pool is too small at the maximum power; widen `power_range_w` or lower `set_point`",
        "fusion": "the change would create lack of fusion; raise `set_point` or reduce the hatch spacing",
        "rate": "`max_rate_w_s` limits the change of power",
        "iterations": "the iteration has not converged; raise `max_iterations`",
        "resolution": "the melt pool changes faster than power can correct it, as where it merges or melts through",
    }
)
_REGION_FIELDS = frozendict(
    layer="i4", first_track="i4", last_track="i4", x_mm="f8", y_mm="f8", length_mm="f8", deviation="f8", reason="U11"
)
# A power within this relative distance of a bound counts as limited by it.
_ACTIVE_MARGIN = 0.02


def find_unreached_regions(
    targets: Targets, constraint: FusionConstraint, result: IterationResult
) -> tuple[RecordArray, int]:
    """Return each run of consecutive tracks that misses the set point for one reason, and the total point count."""
    trial, geometry = result.trial, constraint.criterion.geometry
    residual = targets.compute_controllable_residual(trial.size)
    missed = np.flatnonzero(targets.is_interior & (trial.is_untrusted | ~(np.abs(residual) <= targets.spec.within)))
    if not len(missed):
        return np.empty(0, list(_REGION_FIELDS.items())), 0
    residual = residual[missed]
    reason = _find_reasons(targets, constraint, result, missed, residual > 0)
    order = np.argsort(reason, kind="stable")
    reason, residual, point = reason[order], residual[order], targets.to_layer_index(missed[order])
    track, length_mm = geometry["track"][point], targets.compute_lengths_mm(missed[order])
    starts_region = (np.diff(reason, prepend=-1) != 0) | (np.diff(track, prepend=0) > 1)
    first = np.flatnonzero(starts_region)
    worst = np.lexsort((-np.abs(residual), starts_region.cumsum()))[first]
    point_counts = np.diff(first, append=len(point))
    regions = np.empty(len(first), list(_REGION_FIELDS.items()))
    for name in ("layer", "x_mm", "y_mm"):
        regions[name] = geometry[name][point[worst]]
    regions["first_track"], regions["last_track"] = track[first], track[first + point_counts - 1]
    regions["length_mm"], regions["deviation"] = np.add.reduceat(length_mm, first), residual[worst]
    regions["reason"] = np.array(list(REASONS))[reason[first]]
    return regions, len(missed)


def _find_reasons(
    targets: Targets, constraint: FusionConstraint, result: IterationResult, missed: IndexArray, is_too_large: BoolArray
) -> IndexArray:
    """Return the index in REASONS for each of the axis points `missed`."""
    trial, segment = result.trial, targets.find_segments(missed)
    intervals, power_w = trial.schedule.make_intervals(targets.segments), trial.power_w[missed]
    point_offsets = np.searchsorted(targets.position_mm, intervals.breakpoints_mm)
    interval = np.searchsorted(point_offsets, missed, side="right") - 1

    def is_at_knot(is_flagged: BoolArray) -> BoolArray:
        """Return whether the ramp or step of each missed point has a knot that `is_flagged`."""
        return np.asarray(is_flagged[intervals.first_knot[interval]] | is_flagged[intervals.last_knot[interval]])

    is_bounded, is_fixed = (
        is_at_knot(_flag_knots(intervals, sum_ranges(is_active, point_offsets) > 0))
        for is_active in (constraint.min_power_w >= (1 - _ACTIVE_MARGIN) * trial.power_w, constraint.is_fixed)
    )
    limits = MachineLimits(intervals, targets.range_w, targets.spec.max_rate_w_s)
    min_w, max_w = targets.range_w[:, segment]
    conditions = (
        trial.is_untrusted[missed],
        is_too_large & (power_w <= min_w * (1 + _ACTIVE_MARGIN) + POWER_QUANTUM_W),
        ~is_too_large & (power_w >= max_w * (1 - _ACTIVE_MARGIN) - POWER_QUANTUM_W),
        (is_too_large & is_bounded) | is_fixed,
        is_at_knot(limits.find_rate_limited_knots(trial.schedule.knot_w)),
        ~result.is_converged[targets.component[segment]],
    )
    return np.select(conditions, range(len(conditions)), len(conditions))


def _flag_knots(intervals: Intervals, is_flagged: BoolArray) -> BoolArray:
    """Return whether each knot belongs to an interval that `is_flagged`: a bound at one point limits both its knots."""
    is_knot_flagged = np.zeros(intervals.last_knot[-1] + 1, bool)
    is_knot_flagged[intervals.first_knot[is_flagged]] = is_knot_flagged[intervals.last_knot[is_flagged]] = True
    return is_knot_flagged


def write_regions_csv(regions: RecordArray, file: Path) -> None:
    np.savetxt(file, regions, "%d,%d,%d,%.4f,%.4f,%.2f,%.4f,%s", header=",".join(_REGION_FIELDS), comments="")


def format_region(region: np.void) -> str:
    first, last = region["first_track"], region["last_track"]
    return (
        f"layer {region['layer']}, {f'tracks {first} to {last}' if last > first else f'track {first}'}: "
        f"{region['length_mm']:.2f} mm, up to {region['deviation']:+.1%} at x = {region['x_mm']:.2f} mm, "
        f"y = {region['y_mm']:.2f} mm ({region['reason']})"
    )
