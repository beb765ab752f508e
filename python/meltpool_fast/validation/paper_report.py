"""The tables and figures of the paper's study."""

from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from meltpool_fast.monitoring.tables import Columns
from meltpool_fast.validation import paper
from meltpool_fast.validation.paper import FEATURE_SETS, LOWER_LEVELS, NEW_SPEED_MM_S, POWERS_W, StudyResults
from meltpool_fast.visualization.markdown import format_table, write_page
from meltpool_fast.visualization.validation import Panel, Series, plot_curves, plot_parity

_TITLES = {name: f"hybrid, {name}" for name in LOWER_LEVELS} | {"built-in": "built-in model, not trained on this data"}
_VOLUME_LABEL = "Volume (1e-3 mm³)"


def write_study_report(results: StudyResults, output_directory: Path) -> Path:
    """Write tables.md and five figures, and return the path of tables.md."""
    figures = {"simulations.png": _plot_simulations(results), "temperature.png": _plot_temperature(results)}
    figures |= {"varying-power.png": _plot_varying_power(results), **_plot_volume_parity(results)}
    return write_page(output_directory / "tables.md", [_format_tables(results)], figures)


def _format_r2(r2: float) -> str:
    return f"{r2:.5f}" if r2 > 0 else "≤ 0"


def _format_tables(results: StudyResults) -> str:
    test, power_w = results.test, results.varying_power["power_w"]
    temperature_rows = []
    for name, rmse_k in results.temperature_rmse_k.items():
        cells = dict.fromkeys(("on arrival", "ahead"), "")
        for location, value_k in rmse_k.items():
            reduction = 1 - value_k / results.temperature_rmse_k["analytical"][location]
            cells[location] = f"{value_k:.1f}" + ("" if name == "analytical" else f" ({reduction:.0%} less)")
        temperature_rows.append((_TITLES.get(name, name), *cells.values()))
    difference_k = np.sqrt(np.mean((test["solver ahead"] - test["solver on arrival"]) ** 2))
    regressor_header = ["Regressor", "Training R²", "Training RMSE", "R²", "Adjusted R²", "RMSE"]
    regressor_header += ["Single-level adjusted R²", "RMSE reduction from single-level", "Hyperparameters"]
    regressor_rows = []
    for name, (train, score, single) in results.regressors.items():
        train_cells = _format_r2(train.r2), f"{train.rmse:.2e}"
        test_cells = _format_r2(score.r2), _format_r2(score.adjusted_r2), f"{score.rmse:.2e}"
        single_cells = _format_r2(single.adjusted_r2), f"{1 - score.rmse / single.rmse:.0%}"
        regressor_rows.append((name, *train_cells, *test_cells, *single_cells, results.hyperparameters[name]))
    mean_mm3 = results.varying_power["volume_mm3"].mean()
    power_rows = [
        (_TITLES.get(name, name), f"{score.rmse:.2e}", f"{score.rmse / mean_mm3:.1%}")
        for name, score in results.varying_power_scores.items()
    ]
    feature_rows = [
        (name, ", ".join(FEATURE_SETS[name]), *(_format_r2(score.adjusted_r2) for score in scores))
        for name, scores in results.feature_sets.items()
    ]
    return f"""# Results of the paper's study

`meltpool study` writes this page. All errors are relative to the finite-volume solver. The models are trained on
tracks 2-5 ({len(results.train["track"])} samples) and tested on track 6 ({len(test["track"])} samples).

## Pre-scan temperature: RMSE in K

{format_table(["Model", "On arrival", "Four spot diameters ahead"], temperature_rows)}

The solver's temperatures at the two locations differ by {difference_k:.0f} K RMS.

## Upper-level regressors: volume in mm³

Cross-validation selects the hyperparameters.

{format_table(regressor_header, regressor_rows)}

## Tracks 2-5 with varying power

The power varies from {power_w.min():.0f} to {power_w.max():.0f} W, and the mean volume is {mean_mm3:.2e} mm³.
The upper level is the Gaussian process.

{format_table(["Model", "RMSE (mm³)", "RMSE / mean"], power_rows)}

## Feature sets: adjusted R²

{format_table(["Set", "Inputs (ITM: pre-scan temperature)", "Track 6", f"{NEW_SPEED_MM_S} mm/s"], feature_rows)}"""


def _select_series(
    samples: Columns, track: int, case: int, column: str, label: str, style: str = "", scale: float = 1
) -> Series:
    rows = (samples["track"] == track) & (samples["case"] == case)
    return Series(label, samples["distance_mm"][rows], scale * samples[column][rows], style)


def _plot_simulations(results: StudyResults) -> Figure:
    panels, labels = [], [f"{power_w} W" for power_w in POWERS_W]
    for (column, scale), track in product((("solver on arrival", 1), ("volume_mm3", 1e3)), range(2, 7)):
        samples = results.test if track == 6 else results.train
        series = [_select_series(samples, track, case, column, label, "", scale) for case, label in enumerate(labels)]
        panels.append(Panel(f"Track {track}", series))
    y_labels = ["Pre-scan temperature (K)", _VOLUME_LABEL]
    return plot_curves(panels, "Distance (mm)", y_labels, (2.6, 2.8), sharex=True, sharey="row")


def _plot_temperature(results: StudyResults) -> Figure:
    styles, panels = {"solver": "k-", "analytical": "C1:", "the paper's inputs": "C0--"}, []
    for location in ("on arrival", "ahead"):
        series = [
            _select_series(results.test, 6, case, f"{name} {location}", _TITLES.get(name, name), style)
            for case in (0, 2, 4)
            for name, style in styles.items()
        ]
        panels.append(Panel(f"Track 6 at 100, 200 and 300 W, {location}", series))
    return plot_curves(panels, "Distance (mm)", ["Temperature (K)"], (5.5, 3.8), sharey=True)


def _plot_varying_power(results: StudyResults) -> Figure:
    samples = results.varying_power
    x_mm = (samples["track"] - 2) * np.ceil(samples["distance_mm"].max()) + samples["distance_mm"]
    powers = [Series("solver", x_mm, samples["power_w"], "k")]
    volumes = [Series("solver", x_mm, 1e3 * samples["volume_mm3"], "k")]
    for name in results.varying_power_scores:
        volumes.append(Series(_TITLES.get(name, name), x_mm, 1e3 * samples[f"volume by {name}"]))
    title = f"Tracks 2-5, after a first track at {paper.NOMINAL_POWER_W} W"
    panels = [Panel(title, powers), Panel("", volumes, (0, 2e3 * samples["volume_mm3"].mean()))]
    return plot_curves(panels, "Distance along the path (mm)", ["Power (W)", _VOLUME_LABEL], (11, 2.9), sharex=True)


def _plot_volume_parity(results: StudyResults) -> dict[str, Figure]:
    def make_series(label: str, model_name: str, samples: Columns = results.test) -> Series:
        return Series(label, 1e3 * samples["volume_mm3"], 1e3 * samples[f"volume by {model_name}"])

    peak, new_speed_label = 1e3 * results.test["volume_mm3"].max(), f"{NEW_SPEED_MM_S} mm/s"
    limits = -0.1 * peak, 1.2 * peak
    regressors = [
        Panel(name, [make_series("single-level", f"single-level {name}"), make_series("two-level", name)])
        for name in results.regressors
    ]
    feature_sets = [
        Panel(name, [make_series("track 6", name), make_series(new_speed_label, name, results.new_speed)], limits)
        for name in results.feature_sets
    ]
    return {
        "regressors.png": plot_parity(regressors, f"Solver, track 6: {_VOLUME_LABEL}", 2, (3.1, 3.1), sharey=True),
        "feature-sets.png": plot_parity(feature_sets, f"Solver: {_VOLUME_LABEL}", 2, (2.6, 2.8), sharey=True),
    }
