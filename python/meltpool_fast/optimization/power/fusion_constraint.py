"""The constraint that every point that is fused at the nominal powers stays fused, even if its own power is fixed."""

from collections.abc import Callable

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float32Array
from meltpool_fast.optimization.power.fusion_criterion import RISK_MARGIN, FusionCriterion, Violations
from meltpool_fast.optimization.power.fusion_search import FusionSearch
from meltpool_fast.optimization.power.indexing import split_into_blocks
from meltpool_fast.optimization.power.pool_sizes import PoolSizes
from meltpool_fast.optimization.power.targets import Targets

# A risk may rise to the first value, which leaves a margin for the model's error. A higher nominal risk may remain, up
# to the second, so that the iteration's final error does not take it over 1.
_SAFE_RISK, _MAX_RISK = 1 - RISK_MARGIN, 0.99
# A point above this fraction of its allowed risk also constrains the power on the other side of its gap.
_COUPLING_THRESHOLD = 0.85
# The risk is (gap / width)^2 + (layer / depth)^2, and the two terms decrease with about these exponents of the power.
_WIDTH_EXPONENT, _DEPTH_EXPONENT = 1.2, 3.0
# The lower bound is at most this multiple of the nominal power. Only `FusionSearch` tries more.
_MAX_POWER_RATIO = 1.1


class FusionConstraint:
    """Expresses the constraint as a lower bound on the power at each axis point, which each trial updates.

    `FusionSearch` documents `predict_nominal`.

    Attributes:
        violations: Those of the last trial.
    """

    def __init__(self, nominal: PoolSizes, targets: Targets, predict_nominal: Callable[[], PoolSizes]) -> None:
        self.criterion, self._targets = FusionCriterion(nominal), targets
        self.search = FusionSearch(self.criterion, targets, predict_nominal)
        risk, self.nominal_w = self.criterion.nominal_risk, self.criterion.geometry["power_w"][targets.on_axis]
        self.violations = Violations(np.empty(0, np.intp), np.empty(0, np.float32))
        self._allowed_risk = np.where(risk <= 1, risk.clip(_SAFE_RISK, _MAX_RISK), np.float32(np.inf))
        risk = self.criterion.compute_risk(nominal) if nominal.is_untrusted.any() else risk
        self._min_power_w, self._has_fixed_powers = self._compute_min_power_w(risk, nominal, self.nominal_w), False

    @property
    def is_fixed(self) -> BoolArray:
        return self.search.fixed_ratio > 0

    @property
    def min_power_w(self) -> Float32Array:
        return self.apply_fixed_powers(self._min_power_w)

    def update_bound(self, sizes: PoolSizes, power_w: Float32Array) -> BoolArray:
        """Update the bound from a trial, and return whether each component has a violation that may yet be resolved."""
        targets, risk = self._targets, self.criterion.compute_risk(sizes)
        self._min_power_w = self._compute_min_power_w(risk, sizes, power_w)
        self.violations = self.criterion.find_violations(risk)
        is_violated = np.zeros(targets.component_count, bool)
        if len(self.violations.rows):
            axis_index = self.search.advance_points(self.violations, power_w)
            is_violated[targets.component[targets.find_segments(axis_index)]] = True
            self._has_fixed_powers = bool(self.is_fixed.any())
        return is_violated

    def apply_fixed_powers(self, power_w: Float32Array) -> Float32Array:
        if not self._has_fixed_powers:
            return power_w
        return np.where(self.is_fixed, self.search.fixed_ratio * self.nominal_w, power_w)

    def _compute_min_power_w(self, risk: Float32Array, sizes: PoolSizes, power_w: Float32Array) -> Float32Array:
        opposite_index, layer_um = self.criterion.neighbors.opposite_index, sizes.repeat_layer_um()
        risk_ratio = risk[0] / self._allowed_risk[0]
        # The two tracks beside a gap close it together.
        coupled = np.flatnonzero(risk_ratio > _COUPLING_THRESHOLD)
        coupled = coupled[opposite_index[coupled] >= 0]
        np.fmax.at(risk_ratio, opposite_index[coupled], risk_ratio[coupled])
        # Each block of the result overwrites its input.
        power_ratio, depth_um = risk_ratio, sizes.to_result_column("depth_um")
        for block in split_into_blocks(len(risk_ratio)):
            track_risk, powder_um = risk[1, block], layer_um[block]
            track_ratio = track_risk / self._allowed_risk[1, block]
            max_ratio = np.fmax(risk_ratio[block], track_ratio)
            powder_fraction = powder_um / (depth_um[block] + powder_um + 1e-3)
            depth_fraction = powder_fraction**2 / (track_risk + 1e-9)
            max_ratio, depth_fraction = np.fmax(max_ratio, 1e-9), np.fmin(depth_fraction, 1)
            exponent = _WIDTH_EXPONENT + (_DEPTH_EXPONENT - _WIDTH_EXPONENT) * depth_fraction
            log_ratio = np.log(max_ratio.clip(max=2)) / exponent
            power_ratio[block] = np.exp(log_ratio)
        min_power_w: Float32Array = power_w * power_ratio[self._targets.on_axis]
        return min_power_w.clip(max=_MAX_POWER_RATIO * self.nominal_w)
