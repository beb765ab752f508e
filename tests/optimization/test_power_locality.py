"""A part's optimized powers depend neither on distant parts nor on which later layers are selected."""

from copy import replace

import numpy as np
import pytest
from scipy import ndimage

import meltpool_fast as mp
from meltpool_fast import patterns, plan_power
from meltpool_fast.optimization.power.footprint import Footprint, compute_cells
from support.random_builds import PART_KINDS, make_plate, make_random_part
from support.scan_paths import make_path

OPTIONS = {"material": "IN718", "spot_um": 80, "threads": 1}


def make_unnumbered_plate(*parts):
    return mp.Build.from_paths(replace(path, part=0 * path.part) for path in make_plate(*parts))


def sample_power_w(scan):
    """Return the power at each sample point of the part near the origin."""
    return np.concatenate([points.power_w[points.x_mm < 20] for points in (path.sample() for path in scan)])


def assert_powers_match(actual, expected):
    """Compare the part near the origin. Rounding can move a breakpoint, which changes the points beside it."""
    actual_w, expected_w = sample_power_w(actual), sample_power_w(expected)
    assert np.isclose(actual_w, expected_w, rtol=0.01).mean() >= 0.95
    track_ends = np.cumsum([*np.bincount(path.sample().track) for path in expected])[:-1]
    track_sums_w = (np.add.reduceat(power_w, np.append(0, track_ends)) for power_w in (actual_w, expected_w))
    np.testing.assert_allclose(*track_sums_w, rtol=0.015)


def make_bracket(rng):
    """Return a wall with a flat overhang, whose hatch is so wide that the ends of some tracks barely fuse."""
    shapes = [patterns.serpentine(1.5, 12, 0.115)] * 4 + [patterns.serpentine(3, 12, 0.115)] * 6
    paths = [
        make_path(patterns.place(xy_mm, angle_deg=rng.uniform(-3, 3)), 285, 960, z_mm=0.04 * number, layer_um=40)
        for number, xy_mm in enumerate(shapes, 1)
    ]
    return mp.Build.from_paths(paths)


@pytest.mark.parametrize("seed", range(5))
def test_footprint_components_match_image_labeling(seed):
    rng = np.random.default_rng(seed)
    is_covered = rng.random((15, 15)) < 0.3
    xy_mm = 2 * np.argwhere(is_covered) - 14 + rng.uniform(0, 2, (is_covered.sum(), 2))
    actual = Footprint.from_vectors(np.hstack([xy_mm, xy_mm])).find_components(compute_cells(xy_mm))
    expected = ndimage.label(is_covered, np.ones((3, 3)))[0][is_covered]
    np.testing.assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)


@pytest.mark.parametrize("is_numbered", [False, True], ids=["distant", "adjacent but numbered"])
def test_each_part_is_held_at_its_own_median(is_numbered):
    hatches = patterns.serpentine(6, 10), patterns.place(patterns.serpentine(1.5, 30), 7.5 if is_numbered else 40)
    path = make_path(np.vstack(hatches), part=np.repeat([0, int(is_numbered)], [10, 30]))
    plan, nominal = plan_power(path, **OPTIONS), mp.predict(path, **OPTIONS)
    expected_um = [np.nanmedian(nominal["depth_um"][rows]) for rows in (nominal["x_mm"] < 7, nominal["x_mm"] > 7)]
    assert expected_um[1] > 1.05 * expected_um[0]
    assert [group.size for group in plan.set_points] == pytest.approx(expected_um, rel=1e-3)
    assert "near x = " in plan.summary()
    assert len(plan_power(path, set_point=150, **OPTIONS).set_points) == 1


@pytest.mark.parametrize("seed", range(9))
def test_distant_part_does_not_change_the_powers_of_a_layer(seed):
    rng = np.random.default_rng(seed)
    near, far = (make_random_part(rng, "block", height_mm=0.04, layer_um=40) for _ in range(2))
    if seed % 2:  # Settings that would otherwise share a set point.
        far = replace(far, power_w=1.015 * near.power_w, speed_mm_s=near.speed_mm_s)
    options = {"resolution": ("ramps", "steps", "vector")[seed % 3], "hold": ("depth", "width", "volume")[seed // 3]}
    alone, together = (
        [plan_power(make_unnumbered_plate(*parts)[0], **options, **OPTIONS).scan]
        for parts in ([near], [near, far.move(60)])
    )
    assert_powers_match(together, alone)


@pytest.mark.parametrize("seed", range(6))
def test_distant_part_of_another_layer_thickness_does_not_change_the_powers_of_a_build(seed):
    rng = np.random.default_rng(seed)
    near = make_random_part(rng, PART_KINDS[seed], height_mm=0.6, layer_um=(60, 40)[seed % 2])
    far = make_random_part(rng, height_mm=0.6, layer_um=int(rng.choice([20, 30]))).move(60)
    plans = [plan_power(make_unnumbered_plate(*parts), **OPTIONS) for parts in ([near], [near, far])]
    alone, together = (plan.scan for plan in plans)
    assert_powers_match(together, alone)


@pytest.mark.parametrize("seed", range(6))
def test_powers_do_not_depend_on_which_later_layers_are_selected(seed):
    rng = np.random.default_rng(seed)
    build, first = make_bracket(rng), int(rng.integers(2, 5))
    stop = int(rng.integers(first + 1, 8))
    options = OPTIONS | {"set_point": (None, 180)[seed % 2], "chamber": mp.Chamber(recoat_s=rng.uniform(0.05, 1))}
    short, long = plan_power(build[first:stop], **options), plan_power(build[first:], **options)
    np.testing.assert_array_equal(sample_power_w(short.scan), sample_power_w(long.scan[: stop - first]))
    assert short.layers == long.layers[: stop - first]
    assert long.after.rms < 0.5 * long.before.rms
