"""The figures of the monitoring report."""

from collections.abc import Sequence

import numpy as np
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import FuncFormatter, MaxNLocator

from meltpool_fast._utils.array_types import BoolArray, Float64Array
from meltpool_fast.visualization.figures import create_subplots

_MAX_OUTPUT_COUNT = 8
_MAX_SLICE_COUNT = 150


def plot_lag_maps(
    inputs: Sequence[str],
    outputs: Sequence[str],
    lags: Sequence[int],
    information_nat: Float64Array,
    sensitivity_nat: Float64Array,
    is_significant: BoolArray,
) -> Figure:
    """Draw a column of two heat maps for each output, from matrices of [input][output][lag]."""
    count = min(len(outputs), _MAX_OUTPUT_COUNT)
    figure, axes = create_subplots(2, count, 4.4 + 1.5 / count, 1.4 + min(0.3 * len(inputs), 12), sharey=True)
    maps = (information_nat, "Information (nat)", "viridis", 0), (sensitivity_nat, "Sensitivity (nat)", "RdBu_r", -1)
    for row, (values, label, colormap, lower_factor) in zip(axes, maps, strict=True):
        limit = np.nan_to_num(abs(values)).max() + 1e-9
        style = {"cmap": colormap, "vmin": lower_factor * limit, "vmax": limit}
        for index, panel in enumerate(row):
            image = panel.imshow(values[:, index], aspect="auto", interpolation="nearest", **style)
            panel.set_yticks(range(len(inputs)), inputs, parse_math=False)
            panel.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
            panel.xaxis.set_major_formatter(FuncFormatter(lambda x, _: str(lags[int(x)]) if 0 <= x < len(lags) else ""))
        figure.colorbar(image, ax=row, label=label)
    for index, (upper, lower) in enumerate(axes.T):
        upper.set_title(outputs[index], parse_math=False)
        upper.plot(*np.nonzero(is_significant[:, index])[::-1], "w.", markersize=4)
        lower.set_xlabel("Lag (samples)")
    return figure


def plot_track_shapes(
    names: Sequence[str], measured_um: Float64Array, title: str, mean_um: Float64Array, half_width_um: Float64Array
) -> Figure:
    """Draw the first slices' measured sizes and the prediction of the model `title`, from matrices of [slice][name]."""
    figure, axes = create_subplots(len(names), 1, 10, 1.9, sharex=True)
    for index, panel in enumerate(axes.flat):
        mean, half_width = mean_um[:_MAX_SLICE_COUNT, index], half_width_um[:_MAX_SLICE_COUNT, index]
        panel.fill_between(range(len(mean)), mean - half_width, mean + half_width, alpha=0.3, label="95% interval")
        panel.plot(mean, label=title)
        panel.plot(measured_um[:_MAX_SLICE_COUNT, index], "k.", markersize=3, label="Input data")
        panel.set_ylabel(names[index])
    axes[-1, 0].set_xlabel("Held-out slice")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
