"""Closely spaced exposures are one track."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import meltpool_fast as mp
from meltpool_fast import patterns
from meltpool_fast.validation.trust import make_pulsed_path
from support.scan_paths import make_path, make_spot_path

FAST_JUMPS = mp.JumpTiming(1e4, 1e-5)


@given(st.integers(0, 2**32 - 1), st.booleans())
def test_each_line_of_a_pulsed_hatch_is_one_track_with_a_point_per_exposure(seed, has_spots):
    rng = np.random.default_rng(seed)
    xy_mm = patterns.place(patterns.serpentine(1.2, 5, rng.uniform(0.09, 0.15)), *rng.uniform(-200, 200, 3))
    pitch_mm, duty_cycle = rng.uniform(0.01, 0.1), rng.uniform(0.3, 0.9)
    path = make_pulsed_path(make_path(xy_mm, jumps=FAST_JUMPS), pitch_mm, duty_cycle, has_spots)
    points = path.sample(0.1)
    np.testing.assert_array_equal(points.track, np.arange(5).repeat(len(path) // 5))
    np.testing.assert_allclose(np.c_[points.x_mm, points.y_mm], (path.xy_mm[:, :2] + path.xy_mm[:, 2:]) / 2, atol=1e-9)
    np.testing.assert_allclose(points.t_s, path.start_s + path.duration_s / 2)


@pytest.mark.parametrize(
    ("path", "track_count"),
    [
        (make_path(patterns.serpentine(1, 6, 0.05), jumps=mp.JumpTiming(1e6, 2e-6)), 6),
        (make_path(patterns.triangle(3, 0.6, 0.05), jumps=FAST_JUMPS), 12),
        (make_path(patterns.one_way(0.05, 6, 0.05), jumps=FAST_JUMPS), 6),
        (make_spot_path(np.c_[0.06 * np.arange(9), np.zeros(9)], 8e-5, 5e-4), 9),
        (make_spot_path(np.c_[0.3 * np.arange(9), np.zeros(9)], 8e-5, 1e-5), 9),
        (make_spot_path(patterns.polygon(1, 50)[:, :2], 8e-5, 1e-5), 1),
        (make_path(patterns.one_way(0.001, 9, 0.06), 200, 12.5, jumps=FAST_JUMPS), 1),
        (make_path([[0, 0, 1, 0], [1, 0, 2, 0]], start_s=[0, 1.3e-3]), 1),
    ],
    ids=["turnarounds", "taper", "sideways", "long waits", "wide gaps", "circle", "1 um moves", "pause"],
)
def test_only_short_gaps_along_the_direction_of_travel_are_bridged(path, track_count):
    assert path.sample().track[-1] + 1 == track_count


@pytest.mark.parametrize("has_spots", [True, False])
def test_prescan_rise_tends_to_that_of_the_continuous_scan_with_the_mean_power(has_spots):
    xy_mm = patterns.serpentine(2, 5)
    continuous, pulsed = make_path(xy_mm, 160), make_pulsed_path(make_path(xy_mm, 200), 0.01, 0.8, has_spots)
    expected_k, actual_k = (mp.prescan_rise(path, path.sample(0.01), spot_um=70) for path in (continuous, pulsed))
    assert not actual_k[:200].any()
    assert np.abs(actual_k - expected_k).mean() < 0.01 * expected_k.mean()


def test_solver_tends_to_the_continuous_scan_as_the_gaps_close():
    continuous = make_path(patterns.serpentine(1.2, 2), 200)
    expected, actual = (
        mp.simulate(path, "316L", spot_um=70, spacing_mm=0.02, refinement=0.7)
        for path in (continuous, make_pulsed_path(continuous, 0.02, 0.98))
    )
    for name in ("prescan_temp_k", "width_um", "depth_um", "length_um"):
        assert np.median(actual[name]) == pytest.approx(np.median(expected[name]), rel=0.04), name
