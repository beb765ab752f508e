"""The monitoring report: a Markdown page and its figures."""

from pathlib import Path

import numpy as np
lazy from matplotlib.figure import Figure

from meltpool_fast._utils.files import PathLike, make_directory
from meltpool_fast._utils.validation import validate_instance
from meltpool_fast.monitoring.comparison import Comparison
from meltpool_fast.monitoring.mutual_information import LaggedInformation
from meltpool_fast.monitoring.tables import CLASSES, TRACK_FEATURES, write_table
from meltpool_fast.visualization.markdown import escape_markdown, format_table, write_page
from meltpool_fast.visualization.monitoring import plot_lag_maps, plot_track_shapes


def write_report(
    folder: PathLike, information: LaggedInformation, comparison: Comparison | None = None, *, note: str = ""
) -> Path:
    """Write report.md, information.csv and the figures, and return the path of report.md.

    Args:
        folder: The output directory, which is created if necessary.
        information: The result of `lagged_information`.
        comparison: The result of `compare_track_models`, or None to omit the section on track shape.
        note: A description of the data, which is shown below the title.
    """
    figures = {"information.png": plot_information(information)}
    sections = ["# Melt-pool monitoring", escape_markdown(validate_instance("note", note, str))]
    sections += ["## Lagged mutual information", format_information(information)]
    sections.append("![Mutual information and sensitivity](information.png)")
    if comparison is not None:
        title, forecast = next(iter(validate_instance("comparison", comparison, Comparison).forecasts.items()))
        figures["shapes.png"] = plot_track_shapes(TRACK_FEATURES, comparison.held_out.shapes_um, title, *forecast)
        sections += ["## Track shape", *_format_comparison(comparison), "![Held-out slices](shapes.png)"]
    directory = make_directory(folder)
    write_table(information.to_columns(), directory / "information.csv")
    return write_page(directory / "report.md", sections, figures)


def plot_information(information: LaggedInformation) -> Figure:
    """Return heat maps of the information and sensitivity for up to eight outputs, with dots on significant cells.

    Args:
        information: The result of `lagged_information`.
    """
    result = validate_instance("information", information, LaggedInformation)
    matrices = result.information_nat, result.sensitivity_nat, result.significant
    return plot_lag_maps(result.inputs, result.outputs, result.lags.tolist(), *matrices)


def format_information(result: LaggedInformation) -> str:
    """Return a Markdown table of the lag with the most information, for each input and output."""
    rows: list[tuple[object, ...]] = []
    for pair in np.ndindex(result.pairs.shape[:2]):
        names = result.inputs[pair[0]], result.outputs[pair[1]]
        if np.isnan(result.information_nat[pair]).all():
            rows.append((*map(escape_markdown, names), "too few pairs", "", "", ""))
            continue
        peak = (*pair, int(np.nanargmax(result.information_nat[pair])))
        delay, p_value = result.delay(*names), np.fmin.reduce(result.p_value[pair])
        values = f"{result.information_nat[peak]:.3f}", f"{result.sensitivity_nat[peak]:.3f}", f"{p_value:.2g}"
        rows.append((*map(escape_markdown, names), "none" if delay is None else delay, *values))
    lag_heading = "Significant lag" if np.isfinite(result.p_value).any() else "Lag"
    header = "Input", "Output", lag_heading, "Peak information (nat)", "Sensitivity at peak (nat)", "p-value"
    tracks = "one track" if result.track_count == 1 else f"{result.track_count:,} tracks"
    return f"Up to {result.pairs.max():,} sample pairs per lag, in {tracks}.\n\n{format_table(header, rows)}"


def _format_comparison(comparison: Comparison) -> list[str]:
    train, test = comparison.trained_on.settings, comparison.held_out.settings
    test_settings = [f"{power_w:g} W at {speed_mm_s:g} mm/s" for power_w, speed_mm_s in np.unique(test, axis=0)]
    format_cell = "{:.2f} / {:.1%} / {:.0%}".format
    rows = [(title, *map(format_cell, *scores, strict=True)) for title, scores in comparison.compute_scores().items()]
    paragraphs = [
        f"Trained on {len(train):,} slices at {len(np.unique(train, axis=0))} settings, and tested on {len(test):,} "
        f"slices at {len(test_settings)} settings: {', '.join(test_settings)}. Each cell is the RMSE in um / the mean "
        "absolute error over the mean size / the coverage of the 95% interval.",
        format_table(("Model", "Width", "Deviation", "Height"), rows),
    ]
    if (confusion := comparison.confusion) is None or (reference := comparison.confusion_from_measured) is None:
        return paragraphs
    return [
        *paragraphs,
        f"The classification accuracy is {confusion.trace() / confusion.sum():.1%} from the deep GP's shapes, and "
        f"{reference.trace() / confusion.sum():.1%} from the measured shapes. Always predicting the most frequent "
        f"class gives {confusion.sum(axis=1).max() / confusion.sum():.1%}.",
        format_table(("True class / predicted class", *CLASSES), zip(CLASSES, *confusion.T, strict=True)),
    ]
