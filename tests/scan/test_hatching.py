"""Filling outlines with hatch lines."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon
from numpy.testing import assert_allclose

import meltpool_fast as mp
from support import scan_samples

OUTER = np.array([(0, 0), (10, 0), (10, 10), (0, 10), (0, 0)], float)
HOLE = OUTER * 0.4 + 3
SETTINGS = {"power_w": 200, "speed_mm_s": 1000}


def make_edges(*loops):
    return np.vstack([np.hstack([loop[:-1], loop[1:]]) for loop in loops])


def make_outline_file(*extra_layers):
    layers = [
        scan_samples.encode_cli_layer(z)
        + scan_samples.encode_cli_polyline(OUTER)
        + scan_samples.encode_cli_polyline(HOLE, 0)
        for z in (1, 2)
    ]
    return scan_samples.make_binary_cli(*layers, *extra_layers)


def test_a_square_is_filled_in_a_serpentine():
    lines = mp.Hatching(2.5).fill_outlines(make_edges(OUTER))
    assert_allclose(lines, [(0, 1.25, 10, 1.25), (10, 3.75, 0, 3.75), (0, 6.25, 10, 6.25), (10, 8.75, 0, 8.75)])


@given(
    seed=st.integers(0, 1000),
    angle_deg=st.sampled_from([0, 45, 90]) | st.floats(-180, 180),
    options=st.sampled_from([{}, {"stripe_mm": 3}, {"island_mm": 2.5}]),
)
def test_lines_cover_the_area_once_and_exclude_holes(seed, angle_deg, options):
    rng = np.random.default_rng(seed)
    angle = np.append(np.linspace(0, 2 * np.pi, 12, endpoint=False), 0)
    radius = np.resize(rng.uniform(7, 12, 12), 13)
    star = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]) + 5
    lines = mp.Hatching(0.05, angle_deg, **options).fill_outlines(make_edges(star, HOLE[:: rng.choice([-1, 1])]))
    length_mm = np.hypot(*(lines[:, 2:] - lines[:, :2]).T)
    area_mm2 = np.sum(star[:-1, 0] * star[1:, 1] - star[1:, 0] * star[:-1, 1]) / 2 - 16
    assert length_mm.sum() * 0.05 == pytest.approx(area_mm2, rel=2e-3)
    assert length_mm.max() <= min(options.values(), default=99) + 1e-9
    fraction = rng.uniform(0.01, 0.99, (len(lines), 1))
    points = lines[:, :2] * fraction + lines[:, 2:] * (1 - fraction)
    assert Polygon(star).contains_points(points).all()
    assert not Polygon(HOLE).contains_points(points).any()


def test_islands_alternate_in_direction_and_are_scanned_one_at_a_time():
    lines = mp.Hatching(0.5, island_mm=5).fill_outlines(make_edges(OUTER))
    square = ((lines[:, :2] + lines[:, 2:]) / 2 // 5).astype(int)
    assert np.array_equal(np.isclose(lines[:, 0], lines[:, 2]), square.sum(axis=1) % 2 == 1)
    assert np.diff(square, axis=0).any(axis=1).sum() == 3


def test_a_file_of_outlines_is_hatched_with_rotation_between_layers(read_layers):
    for path, angle_deg in zip(
        read_layers("a.cli", make_outline_file(), hatching=mp.Hatching(0.1, 10, 67), **SETTINGS), (10, 77), strict=True
    ):
        path.require_whole_scan()
        hatch = path.select(path.kind == mp.Kind.HATCH)
        assert (path.kind[:8] == mp.Kind.CONTOUR).all()
        assert hatch.length_mm.sum() * 0.1 == pytest.approx(84, rel=0.01)
        dx, dy = (hatch.xy_mm[:, 2:] - hatch.xy_mm[:, :2]).T
        assert_allclose(np.degrees(np.arctan2(dy, dx)) % 180, angle_deg)


def test_bare_outlines_are_rejected_unless_contours_only_is_set_or_the_file_has_hatches(read_layers):
    with pytest.raises(mp.MissingSettingError, match=r"a\.cli: layer 0 .*`hatching`, or `contours_only`"):
        mp.predict(read_layers("a.cli", make_outline_file(), **SETTINGS)[0], material="IN625", spot_um=80)
    assert not read_layers("a.cli", make_outline_file(), contours_only=True, **SETTINGS)[0].bare_outline
    assert not read_layers(
        "a.cli", make_outline_file(scan_samples.encode_cli_hatches(scan_samples.HATCHES)), **SETTINGS
    )[0].bare_outline


def test_a_layer_with_hatches_is_not_hatched_again(read_layers):
    assert len(read_layers("a.cli", scan_samples.BINARY_CLI, hatching=mp.Hatching(0.1), **SETTINGS)[0]) == 6


def test_too_many_lines_are_rejected():
    with pytest.raises(mp.TooLargeError):
        mp.Hatching(0.001).fill_outlines(make_edges(OUTER * 5000))
