"""The figures of the validation page and the paper's study: grids of curves and of parity plots."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray
lazy from matplotlib.figure import Figure

from meltpool_fast.visualization.figures import create_subplots


class Series(NamedTuple):
    label: str
    x: NDArray[Any]
    y: NDArray[Any]
    style: str = ""  # A Matplotlib format string.


class Panel(NamedTuple):
    title: str
    series: Sequence[Series]
    y_limits: tuple[float, float] | None = None


def plot_curves(
    panels: Sequence[Panel], x_label: str, y_labels: Sequence[str], panel_size_in: tuple[float, float], **options: Any
) -> Figure:
    """Draw `panels` in row-major order, in one row for each of `y_labels`. `options` go to `Figure.subplots`."""
    figure, axes = create_subplots(len(y_labels), len(panels) // len(y_labels), *panel_size_in, **options)
    lines = {}
    for subplot, panel in zip(axes.flat, panels, strict=True):
        for series in panel.series:
            lines[series.label] = subplot.plot(series.x, series.y, series.style, linewidth=1.2)[0]
        subplot.set_title(panel.title, fontsize=10)
        if panel.y_limits:
            subplot.set_ylim(panel.y_limits)
    for subplot, y_label in zip(axes[:, 0], y_labels, strict=True):
        subplot.set_ylabel(y_label)
    figure.supxlabel(x_label, fontsize=10)
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=len(lines), fontsize=9)
    return figure


def plot_parity(
    panels: Sequence[Panel],
    x_label: str,
    row_count: int,
    panel_size_in: tuple[float, float],
    marker_size: float = 2,
    **options: Any,
) -> Figure:
    """Draw predictions (y) against reference values (x) as points, with the identity line."""
    figure = plot_curves(panels, x_label, ["Predicted"] * row_count, panel_size_in, **options)
    for subplot in figure.axes:
        subplot.tick_params(which="minor", labelsize=7)
        for line in subplot.lines:
            line.set(linestyle="none", marker=".", markersize=marker_size)
        subplot.plot(subplot.dataLim.intervalx.copy(), subplot.dataLim.intervalx.copy(), "k", linewidth=0.5)
    for line in figure.legends[0].get_lines():
        line.set(linestyle="none", marker="o", markersize=6)
    return figure
