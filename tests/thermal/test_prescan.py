"""The three rules that define the pre-scan temperature on any path."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import meltpool_fast as mp
from meltpool_fast import patterns
from support import analytical_reference
from support.scan_paths import make_path, make_spot_path

pytestmark = pytest.mark.instruction_set

STEEL = {"conductivity_w_mk": 20, "diffusivity_mm2_s": 4.3}
ALUMINUM = {"conductivity_w_mk": 150, "diffusivity_mm2_s": 70}
media = st.sampled_from([STEEL, ALUMINUM])
spots_um = st.sampled_from([0, 80])
seeds = st.integers(0, 2**32 - 1)


def compute_rise_k(path, spacing_mm=0.05, **settings):
    return mp.prescan_rise(path, path.sample(spacing_mm), **{"tolerance_k": 0} | settings)


def split_vectors(xy_mm, rng):
    """Split each vector at random; return the pieces and the fractions at which they start and end."""
    fractions = np.sort(np.c_[np.zeros(len(xy_mm)), rng.random((len(xy_mm), 6)), np.ones(len(xy_mm))])
    corners = xy_mm[:, None, :2] + fractions[..., None] * (xy_mm[:, None, 2:] - xy_mm[:, None, :2])
    return np.concatenate([corners[:, :-1], corners[:, 1:]], axis=2).reshape(-1, 4), fractions


def make_bent_path(angle_deg):
    angle = np.radians(angle_deg)
    return make_path(patterns.polyline([[0, 0], [1, 0], [1 + np.cos(angle), np.sin(angle)]]))


@given(seeds, media, spots_um)
def test_rise_is_invariant_to_splitting_vectors_into_collinear_pieces(seed, medium, spot_um):
    rng = np.random.default_rng(seed)
    hatch = patterns.place(patterns.serpentine(rng.uniform(0.3, 3), 4), angle_deg=rng.uniform(0, 360))
    xy_mm = np.vstack([hatch, patterns.polyline(rng.normal(0, 0.5, (5, 2)))])
    start_w, end_w = rng.uniform(50, 300, (2, len(xy_mm), 1))
    pieces, fractions = split_vectors(xy_mm, rng)
    power_w = start_w + fractions * (end_w - start_w)
    unsplit_path = make_path(xy_mm, start_w[:, 0], end_power_w=end_w[:, 0])
    split_path = make_path(pieces, power_w[:, :-1].ravel(), end_power_w=power_w[:, 1:].ravel())
    np.testing.assert_allclose(split_path.sample().t_s, unsplit_path.sample().t_s, atol=1e-12)
    settings = {"spot_um": spot_um, **medium}
    np.testing.assert_allclose(
        compute_rise_k(split_path, **settings), compute_rise_k(unsplit_path, **settings), rtol=1e-4, atol=0.02
    )


@given(seeds, st.floats(1, 3000), media, spots_um, st.sampled_from([0, 0.1]))
def test_a_straight_track_excludes_its_own_heat(seed, speed_mm_s, medium, spot_um, tolerance_k):
    rng = np.random.default_rng(seed)
    pieces, _ = split_vectors(patterns.place(np.array([0, 0, 6, 0]), 150, -90, rng.uniform(0, 360)), rng)
    path = make_path(pieces, rng.uniform(50, 400, len(pieces)), speed_mm_s * rng.uniform(0.5, 1, len(pieces)))
    assert compute_rise_k(path, spot_um=spot_um, tolerance_k=tolerance_k, **medium).max() < 0.01


def test_float32_rounding_of_a_straight_track_adds_negligible_rise():
    corners = np.linspace([100, 100], [103, 102.1], 200).astype(np.float32)
    assert compute_rise_k(make_path(patterns.polyline(corners), 200, 50), tolerance_k=0.1, **ALUMINUM).max() < 0.1


@given(st.floats(0, 179), media, spots_um)
def test_rise_is_continuous_and_monotonic_in_the_turn_angle(angle_deg, medium, spot_um):
    rise_k, perturbed_rise_k = (
        compute_rise_k(make_bent_path(angle), spot_um=spot_um, **medium) for angle in (angle_deg, angle_deg + 0.01)
    )
    assert np.isfinite(rise_k).all()
    assert rise_k.max() < 6000
    assert np.abs(perturbed_rise_k - rise_k).max() < 1.5
    assert (perturbed_rise_k > rise_k - 0.01).all()


@pytest.mark.parametrize("medium", [STEEL, ALUMINUM])
def test_peak_rise_vanishes_at_small_turn_angles(medium):
    peaks_k = [compute_rise_k(make_bent_path(angle), **medium).max() for angle in (0.1, 1, 10, 90, 180)]
    assert peaks_k[1] < 0.1
    assert peaks_k[3] > 50
    assert peaks_k[1:] == sorted(peaks_k[1:])


@pytest.mark.parametrize(
    "xy_mm",
    [
        patterns.polygon(0.5, 24),
        patterns.polygon(1, 4),
        patterns.spiral(1.2),
        patterns.polyline(patterns.serpentine(1, 5).reshape(-1, 2)),
    ],
    ids=["small contour", "square", "spiral", "meander"],
)
@pytest.mark.parametrize("spot_um", [0, 80])
def test_a_curved_track_receives_its_own_heat_as_defined(xy_mm, spot_um):
    path = make_path(xy_mm)
    assert not path.sample().track.any()
    expected_k = analytical_reference.compute_prescan_rise_k(path, path.sample(), spot_um=spot_um)
    assert expected_k.max() > 100
    np.testing.assert_allclose(compute_rise_k(path, spot_um=spot_um), expected_k, rtol=1e-5, atol=0.02)


def test_rise_at_the_removable_singularity_matches_the_reference():
    """R is 0 for collinear vectors whose jumps keep the scan speed, and for a repeated spot."""
    dashes = make_path([[0.3 * i, 0, 0.3 * i + 0.25, 0] for i in range(6)], 250, 100, start_s=0.003 * np.arange(6))
    for path in (dashes, make_spot_path(np.zeros((6, 2)), 1e-4, 1e-4)):
        expected_k = analytical_reference.compute_prescan_rise_k(path, path.sample())
        assert expected_k.max() > 50
        np.testing.assert_allclose(compute_rise_k(path), expected_k, rtol=1e-5, atol=0.01)


def test_simultaneous_lasers_heat_each_other():
    path = make_path([[0, 0, 3, 0], [3, 0.15, 0, 0.15]], laser=[0, 1])
    rise_k = compute_rise_k(path).reshape(2, -1)
    assert rise_k[0, :20].max() < 0.01 < 100 < rise_k[0, 35]
    np.testing.assert_allclose(rise_k[0], rise_k[1], atol=0.01)
    np.testing.assert_allclose(
        rise_k.ravel(), analytical_reference.compute_prescan_rise_k(path, path.sample()), atol=0.01
    )


def test_points_are_accepted_only_for_a_path_with_the_same_geometry():
    path = make_path(patterns.serpentine(2, 4))
    np.testing.assert_allclose(mp.prescan_rise(path.with_power(125), path.sample()), compute_rise_k(path) / 2, atol=0.1)
    with pytest.raises(mp.InputError, match="another path"):
        mp.prescan_rise(make_path(patterns.one_way(2, 4)), path.sample())


def test_numeric_text_is_converted():
    path = make_path(patterns.serpentine(2, 4))
    settings = STEEL | {"absorptivity": 0.3, "spot_um": 80, "tolerance_k": 0.1, "threads": 1}
    as_text = {name: str(value) for name, value in settings.items()}
    np.testing.assert_array_equal(compute_rise_k(path, "0.05", **as_text), compute_rise_k(path, **settings))
