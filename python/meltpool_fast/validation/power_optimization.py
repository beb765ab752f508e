"""Evaluates optimized powers with the finite-volume solver, independently of the surrogate that chose them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float64Array
from meltpool_fast._utils.threads import map_in_threads
from meltpool_fast.api import simulate
from meltpool_fast.optimization.power.optimize import plan_power
from meltpool_fast.optimization.power.single_track import STEADY_FRACTION, is_track_interior
from meltpool_fast.optimization.power.targets import compute_rms
from meltpool_fast.results.result import Result
from meltpool_fast.scan import patterns
from meltpool_fast.scan.path import ScanPath
from meltpool_fast.validation import paper
from meltpool_fast.validation.processes import MYNA_EXCERPT, PROCESSES, Process
from meltpool_fast.visualization.markdown import format_table

_TARGET_REDUCTION = 0.8
_STEADY_TRACK_MM, _STEADY_POINTS = 4.0, slice(-40, -10)
SHAPES: Mapping[str, Callable[[float], Float64Array]] = {
    "serpentine": lambda hatch_mm: patterns.serpentine(paper.StudySize.length_mm, 6, hatch_mm),
    "triangle": lambda hatch_mm: patterns.triangle(4, 3, hatch_mm),
    "disc": lambda hatch_mm: patterns.disc(3, hatch_mm),
    "islands": lambda hatch_mm: patterns.islands(4, 2, 2, hatch_mm),
}


class Case(NamedTuple):
    hold: str  # The result column to hold at the set point.
    refinement: float  # The solver's grid refinement.
    alloy: str
    process: Process
    absorptivity: float | None = None

    def __str__(self) -> str:
        suffix = ", conduction" if self.absorptivity else ""
        return f"{self.alloy}, {self.process.power_w:g} W, {self.process.speed_mm_s:g} mm/s{suffix}"

    @property
    def options(self) -> dict[str, Any]:
        beam = {"spot_um": self.process.spot_um, "absorptivity": self.absorptivity}
        return {"material": self.alloy, "layer_um": self.process.layer_um, "threads": 1, **beam}

    def simulate_path(self, path: ScanPath) -> Result:
        return simulate(path, refinement=self.refinement, **self.options)


def list_cases(hold: str, refinement: float, is_paper_only: bool) -> list[Case]:
    process = Process(paper.NOMINAL_POWER_W, paper.SPEED_MM_S, paper.BEAM["spot_um"], paper.HATCH_MM, 0)
    cases = [Case(hold, refinement, paper.ALLOY, process, value) for value in (None, paper.BEAM["absorptivity"])]
    return cases if is_paper_only else cases + [Case(hold, refinement, name, PROCESSES[name][0]) for name in PROCESSES]


class PlanScore(NamedTuple):
    """The solver's RMS deviations as fractions of the set point, over the points or over the vectors' means."""

    before: float
    after: float
    std_after: float  # The deviation from the mean, which excludes a constant bias between solver and surrogate.
    predicted_after: float  # According to the surrogate.
    is_rejected: bool

    @property
    def reduction(self) -> float:
        return 1 - self.after / self.before

    def __str__(self) -> str:
        text = f"{self.reduction:.0%}" if self.reduction >= _TARGET_REDUCTION else f"**{self.reduction:.0%}**"
        return f"{text} ({100 * self.before:.1f} to {100 * self.after:.1f}){', rejected' * self.is_rejected}"


def score_plans(path: ScanPath, case: Case) -> list[PlanScore]:
    """Score a plan with ramps and one with a power per vector. Each vector must be a track at the case's speed."""
    plans = [plan_power(path, hold=case.hold, resolution=name, **case.options) for name in ("ramps", "vector")]
    set_point, nominal, scores = plans[0].set_point, case.simulate_path(path), []
    tracks = nominal["track"]
    distance_mm = np.hypot(nominal["x_mm"] - path.xy_mm[tracks, 0], nominal["y_mm"] - path.xy_mm[tracks, 1])
    is_scored = is_track_interior(distance_mm, path.length_mm[tracks])
    targets = _compute_targets(path, nominal, is_scored, case, set_point)

    def compute_deviations(result: Result, is_per_vector: bool) -> Float64Array:
        values: Float64Array = (result[case.hold] - targets)[is_scored] / set_point
        return np.bincount(tracks[is_scored], values) / np.bincount(tracks[is_scored]) if is_per_vector else values

    for plan, is_per_vector in zip(plans, (False, True), strict=True):
        before = compute_deviations(nominal, is_per_vector)
        after = compute_deviations(case.simulate_path(plan.scan), is_per_vector)
        predicted = plan.after.rms_of_vector_means if is_per_vector else plan.after.rms
        scores.append(PlanScore(compute_rms(before), compute_rms(after), after.std(), predicted, bool(plan.failure)))
    return scores


def _compute_targets(
    path: ScanPath, nominal: Result, is_scored: BoolArray, case: Case, set_point: float
) -> Float64Array:
    """Return the set point, scaled on tracks too short for a steady state by the profile of a single track."""

    @cache
    def simulate_track(length_mm: float, power_w: float) -> Float64Array:
        track = ScanPath.from_vectors([0, 0, length_mm, 0], power_w, case.process.speed_mm_s)
        return case.simulate_path(track)[case.hold]

    def compute_steady_size(power_w: float) -> float:
        return float(np.median(simulate_track(_STEADY_TRACK_MM, power_w)[_STEADY_POINTS]))

    # The secant method finds the power at which the solver's steady track has the set point.
    powers_w = [case.process.power_w, 1.25 * case.process.power_w]
    for _ in range(3):
        previous, current = map(compute_steady_size, powers_w[-2:])
        if abs(current / set_point - 1) > 0.003 and current != previous:
            step_w = (set_point - current) * (powers_w[-1] - powers_w[-2]) / (current - previous)
            powers_w.append(float(np.clip(powers_w[-1] + step_w, powers_w[-1] / 2, 2.5 * powers_w[0])))
    targets, steady_size = np.full(len(nominal), set_point), compute_steady_size(powers_w[-1])
    for track in np.argsort(path.length_mm):
        rows = nominal["track"] == track
        profile = simulate_track(round(float(path.length_mm[track]), 9), powers_w[-1]) / steady_size
        if profile[is_scored[rows]].max() >= STEADY_FRACTION:
            break
        targets[rows] *= profile
    return targets


def validate_optimizer(
    cases: Sequence[Case], data_directory: Path | None, threads: int | None, progress: Callable[[float], None]
) -> str:
    """Return a Markdown table and a summary for each resolution. With `data_directory`, include a real layer."""

    def score_shape(job: tuple[Case, str]) -> list[PlanScore]:
        case, shape = job
        if data_directory and shape == MYNA_EXCERPT:
            return score_plans(case.process.read_excerpt(data_directory, shape), case)
        return score_plans(case.process.make_path(SHAPES[shape](case.process.hatch_mm)), case)

    shapes = [*SHAPES, MYNA_EXCERPT] if data_directory else [*SHAPES]
    jobs, scores = list(product(cases, shapes)), {}
    for job, job_scores in zip(jobs, map_in_threads(score_shape, jobs, threads), strict=True):
        scores[job] = job_scores
        progress(len(scores) / len(jobs))
    paragraphs = ["Reduction of the RMS deviation from the set point (before and after, in % of the set point)."]
    for index, title in enumerate(("Ramps", "One power per vector")):
        rows = [[case, *(scores[case, shape][index] for shape in shapes)] for case in cases]
        paragraphs += [format_table([title, *shapes], rows), _summarize_scores([scores[job][index] for job in jobs])]
    return "\n\n".join(paragraphs)


def _summarize_scores(scores: Sequence[PlanScore]) -> str:
    success_count = sum(score.reduction >= _TARGET_REDUCTION for score in scores)
    undetected_count = sum(score.reduction <= 0 and not score.is_rejected for score in scores)
    predicted = [100 * score.predicted_after for score in scores]
    return (
        f"{success_count} of {len(scores)} meet the target, and {undetected_count} are worse but not rejected. The "
        f"deviation from the mean is at least {min(1 - score.std_after / score.before for score in scores):.0%} below "
        f"the initial deviation. The surrogate predicted {min(predicted):.1f} to {max(predicted):.1f}%."
    )
