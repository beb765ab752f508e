"""The result of a power optimization: the new scan, and how closely it tracks the set point."""

import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.figure import Figure

from meltpool_fast._utils.array_types import Float32Array, RecordArray
from meltpool_fast._utils.validation import validate_flag
from meltpool_fast.engines.surrogate import SurrogateEngine
from meltpool_fast.exceptions import MeltpoolError
from meltpool_fast.optimization.power.problem import ControlSpec
from meltpool_fast.optimization.power.set_points import NO_MEDIAN_CAUSE, SetPoint
from meltpool_fast.optimization.power.unreached import REASONS, format_region
from meltpool_fast.results.result import Result
from meltpool_fast.scan.build import Build
from meltpool_fast.scan.path import ScanPath
from meltpool_fast.thermal.layer_problem import LayerProblem
lazy from meltpool_fast.visualization.power_plan import plot_power_comparison

# If less than this fraction of the track length reaches the set point, the whole optimization has failed.
_MIN_REACHED_FRACTION = 0.1
# The model's assumed error, as a fraction of the change that it predicts. A large change with little improvement could
# be a net loss, and is rejected. Width is discontinuous where melt pools merge, which the model locates only roughly.
_MODEL_ERROR = frozendict(depth_um=0.5, volume_mm3=0.5, width_um=0.9)
_MAX_LISTED = 8


class OptimizationError(MeltpoolError):
    """The set point is unreachable, or the iteration did not converge. The attribute `plan` has the last attempt."""

    def __init__(self, message: str, plan: PowerPlan[Any] | None = None) -> None:
        super().__init__(message)
        self.plan = plan


class SetPointWarning(UserWarning):
    """The set point is not reached in some regions."""


class Deviation(NamedTuple):
    """Statistics of the relative deviation from the set point, excluding the transients at the ends of tracks.

    Attributes:
        rms: The root mean square over the points, as a fraction of the set point.
        rms_of_vector_means: The root mean square of each vector's mean deviation.
        worst: The maximum absolute deviation.
    """

    rms: float
    rms_of_vector_means: float
    worst: float


class LayerOutcome(NamedTuple):
    """The optimization result of one layer.

    Attributes:
        layer: The layer number.
        point_count, vector_count: The number of points, and of vectors, that the deviations cover.
        before, after: The deviation at the nominal and at the optimized powers.
        change: The same statistics for the difference between the optimized and the nominal sizes.
        unreached_point_count: The number of those points that miss the set point.
        power_range_w: The minimum and the maximum optimized power in W.
        dwell_count, dwell_s: The number of inserted dwells, and their total time in s.
        iteration_count, converged: The number of Newton iterations, and whether they converged.
        length_mm, unfused_mm: The length in mm of all tracks, and of those parts that lack fusion at nominal power.
        untrusted_mm: The length in mm of the optimized tracks that is outside the model's range, including their ends.
    """

    layer: int
    point_count: int
    vector_count: int
    before: Deviation
    after: Deviation
    change: Deviation
    unreached_point_count: int
    power_range_w: tuple[float, float]
    dwell_count: int
    dwell_s: float
    iteration_count: int
    converged: bool
    length_mm: float
    unfused_mm: float
    untrusted_mm: float


@dataclass(frozen=True, eq=False, repr=False)
class LayerComparison:
    """One layer at the nominal and at the optimized powers. The results are predicted on first use."""

    engine: SurrogateEngine
    problems: tuple[LayerProblem, LayerProblem]
    deviations: Float32Array  # One row for each problem, with NaN where no deviation is evaluated.

    @cached_property
    def before(self) -> Result:
        return self.engine.evaluate_layer(self.problems[0])

    @cached_property
    def after(self) -> Result:
        return self.engine.evaluate_layer(self.problems[1])


@dataclass(frozen=True, eq=False, repr=False)
class PowerPlan[Scan: ScanPath | Build]:
    """The result of `plan_power`. Its statistics are the surrogate's predictions. Call `check` before using `scan`.

    Attributes:
        scan: The path or build with the optimized powers.
        spec: The validated arguments of `plan_power`.
        set_points: One for each part, kind and set of nominal settings, the most used first.
        layers: The result of each layer that has vectors to optimize.
        unreached: The regions that miss the set point, by descending length times deviation, as records of layer,
            first_track, last_track, x_mm, y_mm, length_mm, deviation (a fraction) and reason.
        lost_fusion: The points that newly lack fusion, as records of layer, x_mm, y_mm, risk and is_marginal. A
            marginal point was fused only by heat from the layers below, and its risk is within the model's error of 1.
            It causes a `warning`, and any other point a `failure`.
        raised_track_count: The number of tracks that are not optimized, but have more power so that they stay fused.
        example: The layer that deviated most, with the results `before` and `after`.
        assumptions: What the predictions assume, as sentences.
    """

    scan: Scan
    spec: ControlSpec
    set_points: tuple[SetPoint, ...]
    layers: tuple[LayerOutcome, ...]
    unreached: RecordArray
    lost_fusion: RecordArray
    raised_track_count: int
    example: LayerComparison
    assumptions: tuple[str, ...]

    def __repr__(self) -> str:
        status = self.failure or f"{self.reached_fraction:.1%} reached"
        return f"<PowerPlan: {self.spec.hold}, RMS deviation {self.before.rms:.2%} to {self.after.rms:.2%}; {status}>"

    @property
    def set_point(self) -> float:
        """The set point of the most used part and settings, in um, or mm3 for volume."""
        return next(group.size for group in self.set_points if group.size)

    @property
    def before(self) -> Deviation:
        """The deviation over all layers at the nominal powers."""
        return self._combine_deviations([layer.before for layer in self.layers])

    @property
    def after(self) -> Deviation:
        """The deviation over all layers at the optimized powers."""
        return self._combine_deviations([layer.after for layer in self.layers])

    @property
    def reached_fraction(self) -> float:
        """The fraction of the points that reach the set point, excluding the ends of tracks."""
        point_count = sum(layer.point_count for layer in self.layers)
        return 1 - sum(layer.unreached_point_count for layer in self.layers) / max(point_count, 1)

    @property
    def new_lack_of_fusion(self) -> dict[int, int]:
        """The number of points in `lost_fusion`, by layer number."""
        return dict(Counter(self.lost_fusion["layer"].tolist()))

    @property
    def failure(self) -> str | None:
        """The reason that `scan` must not be used, or None."""
        if failed := [layer for layer in self.layers if not layer.converged]:
            return (
                f"the powers did not converge in {failed[0].iteration_count} iterations in layer {failed[0].layer}"
                f"{f' and {len(failed) - 1:,} more' * (len(failed) > 1)}: raise `max_iterations`"
            )
        sizes, unit = {group.size for group in self.set_points if group.size}, self.spec.hold.split("_")[1]
        size_text = f"{min(sizes):.4g} to {max(sizes):.4g}" if len(sizes) > 1 else f"{self.set_point:.4g}"
        target = f"the set point of {size_text} {unit}"
        if len(points := self.lost_fusion[~self.lost_fusion["is_marginal"]]):
            return (
                f"no powers were found within the limits that avoid new lack of fusion at {_format_points(points)}: "
                f"raise the maximum of `power_range_w`, or {target}"
            )
        if self.reached_fraction < _MIN_REACHED_FRACTION:
            return f"{target} is unreachable on {1 - self.reached_fraction:.0%} of the track length: {self._main_cause}"
        deviations = self.before, self.after, self._combine_deviations([layer.change for layer in self.layers])
        is_per_vector = self.spec.resolution == "vector"
        before, after, change = (stats.rms_of_vector_means if is_per_vector else stats.rms for stats in deviations)
        if len(self.unreached) and np.hypot(after, _MODEL_ERROR[self.spec.hold] * change) > before + 1e-3:
            return (
                f"{target} is unreachable, and the predicted improvement (RMS deviation {before:.1%} to {after:.1%}) "
                f"is within the model's error, so the melt pool may become less steady: {self._main_cause}"
            )
        return None

    @property
    def warning(self) -> str | None:
        """A description of where the set point is not reached or a marginal point loses fusion, or None."""
        sentences = self._describe_marginal_points()
        if len(self.unreached):
            largest = f"The largest deviation is in {format_region(self.unreached[0])}."
            sentences += [f"{self._describe_unreached()}. Main cause: {self._main_cause}.", largest]
        return " ".join(sentences) or None

    def check(self, strict: bool = False) -> None:
        """Raise `OptimizationError` for a `failure`, and for a `warning` if `strict`; else emit a `SetPointWarning`."""
        strict = validate_flag("strict", strict)
        if reason := self.failure or (self.warning if strict else None):
            raise OptimizationError(reason, self)
        if self.warning:
            warnings.warn(self.warning, SetPointWarning, stacklevel=3)

    def summary(self) -> str:
        """Return the set points, the deviation before and after, and the unreached regions, as text."""
        lines, layers = [self._describe_set_point(group) for group in self.set_points[:_MAX_LISTED]], self.layers
        if (unlisted_count := len(self.set_points) - _MAX_LISTED) > 0:
            lines.append(f"And {unlisted_count:,} more set points.")
        lines.append(f"\n{'Predicted deviation':28}{'before':>9}{'after':>9}")
        rows = zip(("RMS", "RMS of the vector means", "Maximum"), self.before, self.after, strict=True)
        lines += [f"{label:28}{before:9.2%}{after:9.2%}" for label, before, after in rows]
        limits_w = [*layer.power_range_w for layer in layers]
        lines.append(f"\nPower is from {min(limits_w):g} to {max(limits_w):g} W. Check that the machine supports that.")
        if dwell_count := sum(layer.dwell_count for layer in layers):
            lines.append(f"{dwell_count:,} dwells add {sum(layer.dwell_s for layer in layers):.4g} s.")
        if unfused_mm := sum(layer.unfused_mm for layer in layers):
            percent = 100 * unfused_mm / sum(layer.length_mm for layer in layers)
            lines.append(f"{percent:.2g}% of the track length lacks fusion at nominal power, and is not corrected.")
        if count := self.raised_track_count:
            lines.append(f"Tracks that are not optimized, but are given more power to stay fused: {count:,}.")
        lines += self._describe_marginal_points()
        if untrusted_mm := sum(layer.untrusted_mm for layer in layers):
            lines.append(f"{untrusted_mm:,.2f} mm is outside the model's range, so its size and fusion are unknown.")
        if all(layer.converged for layer in layers):
            lines.append(f"Converged in at most {max(layer.iteration_count for layer in layers)} iterations per layer.")
        if len(self.unreached):
            lines.append(f"\n{self._describe_unreached()}:")
            lines += [f"- {mm:,.1f} mm for {name!r}: {REASONS[name]}." for name, mm in self._sum_lengths_by_reason()]
            lines.append("Largest deviations, weighted by length:")
            lines += [f"- {format_region(region)}" for region in self.unreached[:_MAX_LISTED]]
        else:
            extent = "everywhere else" if untrusted_mm else "everywhere"
            lines.append(f"The set point is reached {extent}, within {self.spec.within:.1%}.")
        if self.failure:
            lines.append(f"FAILED: {self.failure}.")
        return "\n".join(lines)

    def plot(self) -> Figure:
        """Return maps and traces of the `example` layer, before and after the optimization."""
        layer, spec = self.example, self.spec
        return plot_power_comparison(layer.before, layer.after, layer.deviations, spec.hold, spec.within)

    def _combine_deviations(self, deviations: list[Deviation]) -> Deviation:
        values = np.array(deviations)
        weights = np.array([(layer.point_count, layer.vector_count) for layer in self.layers])
        mean_squares = (weights * values[:, :2] ** 2).sum(axis=0) / weights.sum(axis=0).clip(1)
        return Deviation(*np.sqrt(mean_squares).tolist(), *values[:, 2:].max(axis=0).tolist())

    def _sum_lengths_by_reason(self) -> list[tuple[str, float]]:
        """Return the total unreached length in mm of each reason that occurs, the longest first."""
        totals = [(name, self.unreached["length_mm"][self.unreached["reason"] == name].sum()) for name in REASONS]
        return sorted((total for total in totals if total[1]), key=lambda total: -total[1])

    @property
    def _main_cause(self) -> str:
        return REASONS[self._sum_lengths_by_reason()[0][0]]

    def _describe_set_point(self, group: SetPoint) -> str:
        (quantity, unit), location = self.spec.hold.split("_"), ""
        if group.center_mm:
            location = f"Part {group.part} near x = {group.center_mm[0]:.0f} mm, y = {group.center_mm[1]:.0f} mm. "
        if not group.size:
            return f"{location}The {group.description} is not changed: {NO_MEDIAN_CAUSE}."
        return f"{location}Set point {group.size:.4g} {unit} of {quantity} for {group.description}."

    def _describe_marginal_points(self) -> list[str]:
        if not len(points := self.lost_fusion[self.lost_fusion["is_marginal"]]):
            return []
        cause = "Only heat from the nominal layers below closed those gaps, and no power that was tried does"
        return [f"Fusion becomes marginal at {_format_points(points)}. {cause}."]

    def _describe_unreached(self) -> str:
        return (
            f"The set point is not reached within {self.spec.within:.1%} on {1 - self.reached_fraction:.2%} of the "
            f"track length, in {len(self.unreached):,} region{'s' * (len(self.unreached) > 1)}"
        )


def _format_points(points: RecordArray) -> str:
    """`points` are records of `PowerPlan.lost_fusion`."""
    worst = points[points["risk"].argmax()]
    return (
        f"{len(points):,} point{'s' * (len(points) > 1)}, with a risk of {worst['risk']:.2f} in layer "
        f"{worst['layer']} at x = {worst['x_mm']:.2f} mm, y = {worst['y_mm']:.2f} mm"
    )
