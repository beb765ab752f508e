"""The figures of a result, and its display in a notebook."""

import numpy as np
import pytest

import meltpool_fast as mp
from meltpool_fast import patterns
from support.scan_paths import make_path
from support.synthetic_results import copy_to_layer, make_defective_path, make_synthetic_result


@pytest.fixture(scope="module")
def result():
    """Layers 0 to 2, whose depth in um is 50 + layer * x_mm."""
    path = make_defective_path(part_names={0: "<script>"}, assumptions=("<script>",))
    layers = (make_synthetic_result(path, depth_um=lambda points, n=n: 50 + n * points.x_mm) for n in range(3))
    return mp.Result.join(copy_to_layer(layer, number) for number, layer in enumerate(layers))


def test_layer_maps_show_the_values_with_their_units(result):
    depth_axes, risk_axes, *_ = mp.plot_layer(result, 2, ["depth_um", "lack_of_fusion_risk"]).axes
    assert (depth_axes.get_title(), risk_axes.get_title()) == ("Pool depth (µm)", "Risk of lack of fusion (1 = limit)")
    assert depth_axes.images[0].get_array().max() == pytest.approx(66, abs=0.1)
    assert depth_axes.images[0].get_extent()[:2] == pytest.approx((0, 8))
    assert risk_axes.images[0].get_clim() == (0, 2)


def test_map_of_a_small_layer_shows_every_point():
    result = make_synthetic_result(make_path(patterns.serpentine(2, 4)), depth_um=lambda points: np.arange(len(points)))
    image = mp.plot_layer(result, quantities="depth_um").axes[0].images[0].get_array()
    assert set(image.compressed()) == set(result["depth_um"])


def test_trace_spans_the_range_of_the_layer(result):
    (axes,) = mp.plot_trace(result, 1, "depth_um").axes
    assert (axes.dataLim.y0, axes.dataLim.y1) == pytest.approx((50, 58), abs=0.1)


def test_trends_show_the_layer_means_and_flagged_percentages(result):
    depth_axes, flagged_axes = mp.plot_trends(result, "depth_um").axes
    means_um = [result["depth_um"][result["layer"] == number].mean() for number in range(3)]
    np.testing.assert_allclose(depth_axes.lines[0].get_data(), [(0.04, 0.08, 0.12), means_um], rtol=1e-5)
    np.testing.assert_allclose(flagged_axes.lines[0].get_ydata(), 100 * 320 / (len(result) / 3))


@pytest.mark.parametrize(
    "arguments",
    [
        {"layer": 9},
        {"layer": 1.5},
        {"layer": "top"},
        {"quantities": "color"},
        {"quantities": "cooling_rate_k_s"},
        {"quantities": 3},
    ],
)
def test_missing_layer_or_quantity_is_rejected(result, arguments):
    with pytest.raises(mp.InputError):
        mp.plot_layer(result, **arguments)


def test_notebook_shows_the_status_and_escapes_names(result):
    html = result._repr_html_()
    assert "Risk of lack of fusion" in html
    assert "data:image/png" in html
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


def test_notebook_falls_back_to_the_repr_of_an_empty_or_shuffled_result(result):
    for rows in (slice(0), result["x_mm"].argsort()):
        assert result.select(rows)._repr_html_().startswith("<p>&lt;Result")


def test_risks_of_a_layer_with_two_alloys_are_not_plotted_with_one_of_them():
    result = mp.Result.join(make_synthetic_result(make_defective_path(), material=name) for name in ("316L", "IN625"))
    assert mp.plot_layer(result, quantities="depth_um").axes
    with pytest.raises(mp.InputError, match="several alloys"):
        mp.plot_layer(result, quantities="lack_of_fusion_risk")


def test_power_plan_labels_are_inside_the_figure():
    path = mp.ScanPath.from_vectors(mp.patterns.triangle(4, 3), 195, 800)
    figure = mp.plan_power(path, "IN625", spot_um=80).plot()
    figure.draw_without_rendering()
    assert min(axes.yaxis.label.get_window_extent().x0 for axes in figure.axes) >= 0
    assert len({(axes.get_xlim(), axes.get_ylim()) for axes in figure.axes[:3]}) == 1
