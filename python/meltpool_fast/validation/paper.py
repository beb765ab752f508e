"""The experiments of Ren, Wang and Michaleris (2021), with the finite-volume solver instead of Netfabb."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score, root_mean_squared_error

from meltpool_fast._utils.array_types import BoolArray, Float64Array
from meltpool_fast._utils.threads import map_in_threads
from meltpool_fast.api import predict, simulate, simulate_temperature
from meltpool_fast.materials import ROOM_TEMP_K, load_material
from meltpool_fast.monitoring.tables import Columns, concatenate_tables
from meltpool_fast.scan import patterns
from meltpool_fast.scan.path import ScanPath
from meltpool_fast.scan.timing import JumpTiming
from meltpool_fast.thermal.analytical import prescan_rise, temperature_rise
from meltpool_fast.training.catalog import PAPER_REGRESSORS
from meltpool_fast.training.estimators import HybridTemperature, TwoLevelRegressor, wrap_min_max_scaling
from meltpool_fast.training.random_paths import split_vectors
from meltpool_fast.training.regressors import limit_blas_threads

# The paper's settings. Its spot size, absorptivity and time between tracks are not available, and are assumed.
ALLOY, HATCH_MM, SPEED_MM_S, NEW_SPEED_MM_S, POWERS_W = "IN625", 0.1, 800, 1000, (100, 150, 200, 250, 300)
NOMINAL_POWER_W = 250
BEAM: Mapping[str, Any] = frozendict(spot_um=75, absorptivity=0.4)
_JUMPS = JumpTiming(np.inf, 5e-4)
_PROBE_DISTANCE_MM = 4 * 0.075
_IN625 = load_material(ALLOY)
# The paper's analytical model uses the solid's mean properties.
_DIFFUSIVITY_MM2_S = _IN625.compute_diffusivity_mm2_s(ROOM_TEMP_K, _IN625.solidus_k)
_SOLID: dict[str, Any] = {"conductivity_w_mk": _IN625.mean_conductivity_w_mk, "diffusivity_mm2_s": _DIFFUSIVITY_MM2_S}

# The paper's Table 3. ITM is its name for the pre-scan temperature, which all sets but D-1 include.
_PROCESS = {"A": ("power_w", "speed_mm_s", "energy_j_mm"), "B": ("power_w", "speed_mm_s"), "C": ("energy_j_mm",)}
_POSITION = {"1": ("track", "distance_mm"), "2": ("distance_mm",), "3": ()}
FEATURE_SETS = {f"{a}-{b}": ("ITM", *_PROCESS[a], *_POSITION[b]) for b in _POSITION for a in _PROCESS}
FEATURE_SETS["D-1"] = (*_PROCESS["B"], *_POSITION["1"])
# The columns of `_build_inputs` that the lower level's Gaussian process receives.
LOWER_LEVELS = frozendict({"the paper's inputs": (1, 2), "also the analytical temperature": (0, 1, 2)})

_tune_gp = PAPER_REGRESSORS["gp"].tune_hyperparameters


@dataclass(frozen=True)
class StudySize:
    """The defaults are the paper's. The spacing follows from its time step of 46.875 us."""

    length_mm: float = 10
    spacing_mm: float = 0.0375
    refinement: float = 1.0


class Score(NamedTuple):
    r2: float
    adjusted_r2: float
    rmse: float


@dataclass
class StudyResults:
    """Four sets of samples, to which each experiment adds its predictions as columns, and the experiments' scores."""

    train: Columns
    test: Columns  # Track 6.
    varying_power: Columns
    new_speed: Columns
    temperature_rmse_k: dict[str, dict[str, float]] = field(default_factory=dict)  # By model, then by probe location.
    regressors: dict[str, tuple[Score, ...]] = field(default_factory=dict)  # Training, track 6, and single-level.
    hyperparameters: dict[str, str] = field(default_factory=dict)
    varying_power_scores: dict[str, Score] = field(default_factory=dict)
    feature_sets: dict[str, tuple[Score, ...]] = field(default_factory=dict)  # Track 6, and the new speed.


def run_study(
    size: StudySize, threads: int | None = None, progress: Callable[[float], None] = lambda _: None
) -> StudyResults:
    xy_mm = patterns.serpentine(size.length_mm, 6, HATCH_MM)
    settings = itertools.product((SPEED_MM_S, NEW_SPEED_MM_S), POWERS_W)
    paths = [ScanPath.from_vectors(xy_mm, power_w, speed_mm_s, jumps=_JUMPS) for speed_mm_s, power_w in settings]
    paths.append(_make_varying_power_path(size))
    step_count, counter, cases = len(paths) + len(PAPER_REGRESSORS) + len(FEATURE_SETS) + 2, itertools.count(1), []

    def report_step() -> None:
        progress(next(counter) / step_count)

    for samples in map_in_threads(lambda case: _simulate_case(paths[case], case, size), range(len(paths)), threads):
        cases.append(samples)
        report_step()
    nominal, new_speed = concatenate_tables(cases[: len(POWERS_W)]), concatenate_tables(cases[len(POWERS_W) : -1])
    # An exact Gaussian process has cubic cost, and 2 mm after a turn every fourth sample is sufficient.
    distance_mm = nominal["distance_mm"]
    is_kept = (distance_mm < 2) | (distance_mm > size.length_mm - 0.15) | (distance_mm // size.spacing_mm % 4 == 0)
    train, test = _select_tracks(nominal, 2, 5, is_kept), _select_tracks(nominal, 6, 6)
    results = StudyResults(train, test, _select_tracks(cases[-1], 2, 5), _select_tracks(new_speed, 2, 5))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), limit_blas_threads():
        lower_level = _compare_temperature_models(results)
        report_step()
        _compare_regressors(results, lower_level, report_step)
        _evaluate_varying_power(results)
        report_step()
        _compare_feature_sets(results, report_step)
    return results


def _make_varying_power_path(size: StudySize) -> ScanPath:
    """Return five tracks whose power falls as the pre-scan temperature rises, for an approximately constant volume."""
    xy_mm = split_vectors(patterns.serpentine(size.length_mm, 5, HATCH_MM), round(size.length_mm / 0.25))
    path = ScanPath.from_vectors(xy_mm, NOMINAL_POWER_W, SPEED_MM_S, jumps=_JUMPS)
    knots_s = np.array([path.start_s + 1e-9, path.end_s - 1e-9])
    for _ in range(5):  # One more track converges in each iteration.
        points = path.sample(0.005)
        rise_k = np.interp(knots_s, points.t_s, prescan_rise(path, points, **_SOLID, **BEAM))
        # The pool's size scales with the power over the remaining temperature rise to the solidus.
        power_w = NOMINAL_POWER_W * (1 - rise_k / (_IN625.solidus_k - ROOM_TEMP_K))
        path = path.with_power(*np.maximum(power_w, min(POWERS_W)))
    return path


def _simulate_case(path: ScanPath, case: int, size: StudySize) -> Columns:
    solver_options = {"material": ALLOY, "refinement": size.refinement, "threads": 1, **BEAM}
    solution, points = simulate(path, spacing_mm=size.spacing_mm, **solver_options), path.sample(size.spacing_mm)
    prediction = predict(path, ALLOY, spacing_mm=size.spacing_mm, threads=1, **BEAM)
    samples = {
        "case": np.full(len(points), case),
        "track": points.track + 1,
        "group": 10 * case + points.track.astype(np.intp) + 1,  # Each track of each case is one cross-validation group.
        "distance_mm": points.distance_mm,
        "power_w": solution["power_w"],
        "speed_mm_s": solution["speed_mm_s"],
        "energy_j_mm": solution["power_w"] / solution["speed_mm_s"],
        "volume_mm3": solution["volume_mm3"].astype(np.float64),
        "solver on arrival": solution["prescan_temp_k"].astype(np.float64),
        "analytical on arrival": ROOM_TEMP_K + prescan_rise(path, points, **_SOLID, **BEAM),
        "built-in on arrival": prediction["prescan_temp_k"],
        "volume by built-in": prediction["volume_mm3"],
    }
    if case < len(POWERS_W):
        x_mm, y_mm, t_s = points.x_mm + _PROBE_DISTANCE_MM * (-1.0) ** points.track, points.y_mm, points.t_s
        samples["solver ahead"] = simulate_temperature(path, x_mm, y_mm, t_s, **solver_options)
        samples["analytical ahead"] = ROOM_TEMP_K + temperature_rise(path, x_mm, y_mm, t_s, **_SOLID, **BEAM)
    return samples


def _select_tracks(samples: Columns, first: int, last: int, is_kept: BoolArray | bool = True) -> Columns:
    rows = is_kept & (samples["track"] >= first) & (samples["track"] <= last)
    return {name: values[rows] for name, values in samples.items()}


def _stack_columns(samples: Columns, *names: str) -> Float64Array:
    return np.column_stack([samples[name] for name in names]).astype(np.float64)


def _build_inputs(samples: Columns, location: str = "on arrival") -> Float64Array:
    return _stack_columns(samples, f"analytical {location}", "distance_mm", "power_w")


def _score_volume(samples: Columns, model_name: str, predicted_mm3: Float64Array, input_count: int) -> Score:
    """Score a prediction of the volume, and store it in `samples`."""
    samples[f"volume by {model_name}"], n = predicted_mm3, len(predicted_mm3)
    r2, rmse = (float(metric(samples["volume_mm3"], predicted_mm3)) for metric in (r2_score, root_mean_squared_error))
    return Score(r2, 1 - (1 - r2) * (n - 1) / (n - input_count - 1), rmse)


def _compare_temperature_models(results: StudyResults) -> HybridTemperature:
    """Return the paper's lower level for the temperature on arrival."""
    train, test, models = results.train, results.test, {}
    for location in ("ahead", "on arrival"):
        inputs, solver_k = _build_inputs(train, location), train[f"solver {location}"]
        for name, columns in LOWER_LEVELS.items():
            regressor = _tune_gp(inputs[:, columns], solver_k - inputs[:, 0], train["group"])
            models[name] = HybridTemperature(regressor, columns).fit(inputs, solver_k)
            test[f"{name} {location}"] = models[name].predict(_build_inputs(test, location))
        for name in ("analytical", *LOWER_LEVELS, "built-in"):
            if f"{name} {location}" in test:
                rmse_k = float(root_mean_squared_error(test[f"solver {location}"], test[f"{name} {location}"]))
                results.temperature_rmse_k.setdefault(name, {})[location] = rmse_k
    return models["the paper's inputs"]


def _compare_regressors(results: StudyResults, lower_level: HybridTemperature, report_step: Callable[[], None]) -> None:
    train, test = results.train, results.test
    inputs, test_inputs, volume_mm3 = _build_inputs(train), _build_inputs(test), train["volume_mm3"]
    # The lower level is the same for all eight regressors, so it is applied once.
    inputs[:, 0], test_inputs[:, 0] = lower_level.predict(inputs), lower_level.predict(test_inputs)
    for name, entry in PAPER_REGRESSORS.items():
        upper_level = entry.tune_hyperparameters(inputs, volume_mm3, train["group"])
        two_level = TwoLevelRegressor(upper=upper_level).fit(inputs, volume_mm3)
        single_level = wrap_min_max_scaling(entry.tune_hyperparameters(inputs[:, 1:], volume_mm3, train["group"]))
        single_level.fit(inputs[:, 1:], volume_mm3)
        results.regressors[name] = (
            _score_volume(train, name, two_level.predict(inputs), 3),
            _score_volume(test, name, two_level.predict(test_inputs), 3),
            _score_volume(test, f"single-level {name}", single_level.predict(test_inputs[:, 1:]), 2),
        )
        parameters = upper_level.get_params()
        results.hyperparameters[name] = ", ".join(f"{key} = {parameters[key]}" for key in entry.parameter_grid)
        report_step()


def _evaluate_varying_power(results: StudyResults) -> None:
    """These models must interpolate between the training powers, so each power is one cross-validation fold."""
    train, test = results.train, results.varying_power
    inputs, test_inputs = _build_inputs(train), _build_inputs(test)
    solver_k, volume_mm3, groups = train["solver on arrival"], train["volume_mm3"], train["case"]
    single_level = wrap_min_max_scaling(_tune_gp(inputs[:, 1:], volume_mm3, groups)).fit(inputs[:, 1:], volume_mm3)
    predictions = {"single-level": single_level.predict(test_inputs[:, 1:])}
    upper_level = _tune_gp(np.column_stack([solver_k, inputs[:, 1:]]), volume_mm3, groups)
    for name, columns in LOWER_LEVELS.items():
        lower_level = HybridTemperature(_tune_gp(inputs[:, columns], solver_k - inputs[:, 0], groups), columns)
        two_level = TwoLevelRegressor(lower_level, upper_level).fit(inputs, volume_mm3, solver_k)
        predictions[name] = two_level.predict(test_inputs)
    predictions["built-in"] = test["volume by built-in"]
    results.varying_power_scores = {name: _score_volume(test, name, values, 3) for name, values in predictions.items()}


def _compare_feature_sets(results: StudyResults, report_step: Callable[[], None]) -> None:
    """As in the paper, every set uses the solver's temperature, so that only the upper levels differ."""
    for name, features in FEATURE_SETS.items():
        columns = ["solver on arrival" if feature == "ITM" else feature for feature in features]
        inputs, volume_mm3 = _stack_columns(results.train, *columns), results.train["volume_mm3"]
        model = wrap_min_max_scaling(_tune_gp(inputs, volume_mm3, results.train["group"])).fit(inputs, volume_mm3)
        results.feature_sets[name] = tuple(
            _score_volume(samples, name, model.predict(_stack_columns(samples, *columns)), len(columns))
            for samples in (results.test, results.new_speed)
        )
        report_step()
