"""The search for powers that restore fusion at a point where the lower bound on power has failed to.

The risk is not monotonic in power: in keyhole mode, more power may narrow the melt pool. So the power around such a
point is fixed at trial values. Only its own layer changes, so that no layer's plan depends on a later one's.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
lazy from scipy.spatial import KDTree

from meltpool_fast._utils.array_types import BoolArray, Float32Array, Float64Array, IndexArray
from meltpool_fast.optimization.power.fusion_criterion import FusionCriterion, Violations
from meltpool_fast.optimization.power.pool_sizes import PoolSizes
from meltpool_fast.optimization.power.targets import Targets

# Each violation at a point advances it by one step. The first steps are left to the lower bound. The local steps fix
# the power within the radius: at nominal, and then by the factor higher or lower, whichever lowers the risk.
_BOUND_STEP_COUNT, _LOCAL_STEP_COUNT, _LOCAL_RADIUS_MM, _POWER_FACTOR = 2, 5, 0.35, 1.12
# If the nominal powers fuse the point on the optimized layers below, the last steps restore them in doubling radii.
_DOUBLING_STEP_COUNT = 5
# Otherwise they keep the best local power, and preheat with this multiple of the nominal powers at earlier points.
_PREHEAT_STEP_COUNT, _PREHEAT_RATIO = 2, 1.3
_POINT_STATE_DTYPE = np.dtype(
    [(name, "f4") for name in ("step", "ratio", "risk", "power_w", "best_ratio", "best_risk")]
)

# Takes the indices in the layer of some points, and of the violation nearest to each.
type _PairTest = Callable[[IndexArray, IndexArray], BoolArray]


class FusionSearch:
    """`predict_nominal` returns the layer's sizes at its nominal powers, on the optimized layers below.

    Attributes:
        fixed_ratio: The fixed power of each axis point over its nominal power, or 0 if it is not fixed.
    """

    def __init__(self, criterion: FusionCriterion, targets: Targets, predict_nominal: Callable[[], PoolSizes]) -> None:
        self._criterion, self._targets, self._predict_nominal = criterion, targets, predict_nominal
        # Only the pages of points with violations are ever allocated.
        self.fixed_ratio = np.zeros(len(targets.position_mm), np.float32)
        self._states = np.zeros(targets.layer_point_count, _POINT_STATE_DTYPE)

    def advance_points(self, violations: Violations, power_w: Float32Array) -> IndexArray:
        """Take the next step at each violation, and return the nearest axis point of each that had a step left.

        `power_w` has the trial's power at each axis point.
        """
        rows, risk = violations
        axis_index, is_on_axis = self._find_axis_points(rows)
        state, power_w = self._states[rows], power_w[axis_index]
        # A point off the axis has no power of its own to vary.
        step = np.maximum(state["step"] - _BOUND_STEP_COUNT, np.where(is_on_axis, -np.inf, _LOCAL_STEP_COUNT))
        is_best = (step == 1) | ((step > 1) & (step <= _LOCAL_STEP_COUNT) & (risk < state["best_risk"]))
        state["best_ratio"][is_best], state["best_risk"][is_best] = state["ratio"][is_best], risk[is_best]
        direction = np.where((risk - state["risk"]) * (power_w - state["power_w"]) > 0, -1, 1)
        state["ratio"] = np.where(step > 0, state["ratio"] * _POWER_FACTOR**direction, 1)
        state["step"], state["risk"], state["power_w"] = step + _BOUND_STEP_COUNT + 1, risk, power_w
        self._states[rows] = state

        is_local, is_wide = (step >= 0) & (step < _LOCAL_STEP_COUNT), step >= _LOCAL_STEP_COUNT
        self._fix_local_powers(rows[is_local], state["ratio"][is_local])
        is_active = ~is_wide
        for doublings in np.unique(step[is_wide] - _LOCAL_STEP_COUNT + 1).tolist():
            index = np.flatnonzero(step - _LOCAL_STEP_COUNT + 1 == doublings)
            is_active[index] = self._widen_search(rows[index], is_on_axis[index], doublings)
        return np.asarray(axis_index[is_active])

    def mask_cooled_points(self, rows: IndexArray) -> BoolArray:
        """Return whether each of `rows` lacks fusion even at the nominal powers, on the optimized layers below."""
        return np.isin(rows, self._nominal_violations) if len(rows) else np.zeros(0, bool)

    def _widen_search(self, rows: IndexArray, is_on_axis: BoolArray, doublings: float) -> BoolArray:
        """Take the step with this many doublings of the radius, and return whether each of `rows` has such a step."""
        is_cooled = self.mask_cooled_points(rows)
        is_preheated = is_cooled & is_on_axis & (doublings <= _PREHEAT_STEP_COUNT + 1)
        # One further step frees the powers that have failed to preheat a point.
        ratio = _PREHEAT_RATIO * (doublings <= _PREHEAT_STEP_COUNT)
        radius_mm = _LOCAL_RADIUS_MM * 2 ** min(doublings, _PREHEAT_STEP_COUNT)
        self._fix_powers(rows[is_preheated], ratio, radius_mm, is_included=np.less)
        self._fix_local_powers(rows[is_preheated], self._states["best_ratio"][rows[is_preheated]])
        is_restored = ~is_cooled & (doublings <= _DOUBLING_STEP_COUNT)
        self._fix_powers(rows[is_restored], 1, _LOCAL_RADIUS_MM * 2**doublings)
        return np.asarray(is_preheated | is_restored)

    @cached_property
    def _nominal_violations(self) -> IndexArray:
        return self._criterion.find_violations(self._criterion.compute_risk(self._predict_nominal())).rows

    @cached_property
    def _axis_xy_mm(self) -> Float64Array:
        return self._criterion.get_xy_mm(self._targets.on_axis)

    def _find_axis_points(self, rows: IndexArray) -> tuple[IndexArray, BoolArray]:
        """Return the axis point nearest to each of the layer's points `rows`, and whether it is that point itself."""
        if isinstance(on_axis := self._targets.on_axis, slice):
            return rows, np.ones(len(rows), bool)
        axis_index = on_axis.searchsorted(rows).clip(max=len(on_axis) - 1)
        if not (is_on_axis := on_axis[axis_index] == rows).all():
            axis_index[~is_on_axis] = KDTree(self._axis_xy_mm).query(self._criterion.get_xy_mm(rows[~is_on_axis]))[1]
        return axis_index, is_on_axis

    def _fix_powers(
        self, rows: IndexArray, ratio: Float32Array | float, radius_mm: float, is_included: _PairTest | None = None
    ) -> None:
        """Give each axis point the `ratio` of the nearest of `rows` within `radius_mm`, if the pair `is_included`."""
        if not len(rows):
            return
        tree = KDTree(self._criterion.get_xy_mm(rows))
        distance_mm, indices = tree.query(self._axis_xy_mm, distance_upper_bound=radius_mm)
        nearest = np.asarray(indices, np.intp)
        axis_index = np.flatnonzero(np.isfinite(distance_mm))
        if is_included:
            axis_index = axis_index[is_included(self._targets.to_layer_index(axis_index), rows[nearest[axis_index]])]
        self.fixed_ratio[axis_index] = np.broadcast_to(ratio, len(rows))[nearest[axis_index]]

    def _fix_local_powers(self, rows: IndexArray, ratio: Float32Array) -> None:
        """Fix the powers near `rows` on their own tracks, and on the tracks across their gaps."""
        track, opposite_index = self._criterion.geometry["track"], self._criterion.neighbors.opposite_index

        def is_beside_gap(points: IndexArray, violations: IndexArray) -> BoolArray:
            opposite = np.where(opposite_index[violations] < 0, violations, opposite_index[violations])
            return np.asarray((track[points] == track[violations]) | (track[points] == track[opposite]))

        self._fix_powers(rows, ratio, _LOCAL_RADIUS_MM, is_beside_gap)
