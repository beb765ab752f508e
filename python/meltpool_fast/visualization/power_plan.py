"""The figure of one layer before and after power optimization."""

import numpy as np

from meltpool_fast._utils.array_types import Float32Array
from meltpool_fast.results.result import Result
from meltpool_fast.visualization.notebook_figure import NotebookFigure
from meltpool_fast.visualization.styles import QUANTITIES

_MAX_MARKER_COUNT, _TRACE_POINT_COUNT = 60_000, 1500
_MAP_WIDTH_PT = 250


def plot_power_comparison(
    before: Result, after: Result, deviations: Float32Array, hold: str, within: float
) -> NotebookFigure:
    """`deviations` has one row per result, relative to the set point. `hold` and `within` are as in `plan_power`."""
    figure = NotebookFigure((13, 8.5), f"Layer {after['layer'][0]}, z = {after['z_mm'][0]:g} mm, as predicted", dpi=110)
    top, bottom = figure.subfigures(2, 1, squeeze=False).flat
    magnitude = np.nan_to_num(np.abs(deviations[0]))
    limit = 100 * max(float(np.quantile(magnitude, 0.99)), within)
    maps = (
        ("Deviation before (%)", 100 * deviations[0], "RdBu_r", (-limit, limit)),
        ("Deviation after (%)", 100 * deviations[1], "RdBu_r", (-limit, limit)),
        ("Power after (W)", after["power_w"], "viridis", (None, None)),
    )
    x_mm, y_mm, stride = after["x_mm"], after["y_mm"], -(-len(after) // _MAX_MARKER_COUNT)
    side_mm = max(np.ptp(x_mm), np.ptp(y_mm)) + 0.2
    marker_area = (_MAP_WIDTH_PT * max(0.1 / side_mm, _MAX_MARKER_COUNT**-0.5)) ** 2
    # The limits are fixed, because adjustable ones change the tick labels after the layout has made room for them.
    xlim, ylim = ((mm.min() + mm.max()) / 2 + np.array([-0.53, 0.53]) * side_mm for mm in (x_mm, y_mm))
    for axes, (title, values, colormap, limits) in zip(top.subplots(1, 3), maps, strict=True):
        # Each group of `stride` consecutive points is represented by the one with the largest magnitude.
        groups = np.pad(np.nan_to_num(np.abs(values)), (0, -len(values) % stride)).reshape(-1, stride)
        rows = groups.argmax(axis=1) + stride * np.arange(len(groups))
        markers = axes.scatter(x_mm[rows], y_mm[rows], marker_area, values[rows], cmap=colormap, linewidths=0)
        markers.set(clim=limits, rasterized=True)
        axes.set(title=title, xlabel="x (mm)", ylabel="y (mm)", facecolor="0.8", aspect="equal", xlim=xlim, ylim=ylim)
        top.colorbar(markers, shrink=0.8)

    start = max(min(int(magnitude.argmax()) - _TRACE_POINT_COUNT // 4, len(after) - _TRACE_POINT_COUNT), 0)
    rows = np.arange(start, min(start + _TRACE_POINT_COUNT, len(after)))
    rows = rows[after["laser"][rows] == after["laser"][magnitude.argmax()]]
    track_starts = np.flatnonzero(np.diff(after["track"][rows])) + 1
    time_ms = np.insert(1e3 * before["t_s"][rows], track_starts, np.nan)
    traces = bottom.subplots(2, 1, sharex=True)
    for axes, name in zip(traces, (hold, "power_w"), strict=True):
        for result, label, color in ((before, "before", "#d55e00"), (after, "after", "#0072b2")):
            axes.plot(time_ms, np.insert(result[name][rows], track_starts, np.nan), color, label=label, linewidth=1.2)
        axes.set_ylabel(QUANTITIES[name].title)
    traces[0].legend(ncols=2)
    traces[1].set_xlabel("Time in the nominal scan (ms), around its largest deviation")
    return figure
