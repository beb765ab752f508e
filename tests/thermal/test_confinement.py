"""The confinement of a layer's heat by the part, compared with the finite-volume solver and with closed forms."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import meltpool_fast as mp
from meltpool_fast import patterns
from meltpool_fast.thermal.finite_volume import FiniteVolumeSolver
from support.parts import COLD_CHAMBER, LINEAR_DIFFUSIVITY_MM2_S, get_rise_k, make_build, make_layer, make_top_problem

# Two squares with 0.3 mm of powder between them.
FIRST_SQUARE, SECOND_SQUARE = patterns.serpentine(2, 15), patterns.place(patterns.serpentine(2, 15), 0, 1.8)
BOTH_SQUARES = np.vstack([FIRST_SQUARE, SECOND_SQUARE])


def test_solver_and_confined_rise_in_a_wall_match_the_method_of_images():
    problem = make_top_problem(make_build([patterns.serpentine(3, 4)] * 50, power_w=40), absorptivity=0.2)
    points, half_width_mm = problem.points, problem.substrate.cross_sections[0].beads["half_width_mm"][0]
    min_y_mm, max_y_mm = -half_width_mm, 0.3 + half_width_mm
    is_central = (np.abs(points.x_mm - 1.5) < 0.5) & (points.track > 0)
    compute_rise_k = partial(mp.temperature_rise, absorptivity=0.2, diffusivity_mm2_s=LINEAR_DIFFUSIVITY_MM2_S)
    expected_k = np.zeros(len(points))
    for track in range(1, 4):
        mask, earlier_tracks = is_central & (points.track == track), problem.path.select(slice(0, track))
        for period in range(-3, 4):
            for y_mm in (points.y_mm[mask], 2 * min_y_mm - points.y_mm[mask]):
                image_y_mm = y_mm + 2 * period * (max_y_mm - min_y_mm)
                expected_k[mask] += compute_rise_k(earlier_tracks, points.x_mm[mask], image_y_mm, points.t_s[mask])

    solution = FiniteVolumeSolver(problem, cell_um=12).solve_pools()
    solver_k = problem.to_temperature_k(solution.normalized_prescan_temp) - problem.start_k
    np.testing.assert_allclose(solver_k[is_central], expected_k[is_central], rtol=0.04)
    assert problem.compute_total_rise_k()[is_central].mean() == pytest.approx(expected_k[is_central].mean(), rel=0.06)


def test_late_rise_in_a_thin_overhang_matches_its_heat_capacity():
    """At late times the heat is uniform over the thickness, plus 1% of the depth that it has reached in the powder."""
    overhang = patterns.stripes(8, 8, 8)
    # The last track is scanned 0.3 s after the others.
    path = make_layer(np.vstack([overhang, [3, 4, 5, 4]]))
    path = replace(path, start_s=np.append(path.start_s[:-1], path.start_s[-1] + 0.3))
    problem = make_top_problem(mp.Build.from_paths([make_layer([0, 0, 0.2, 0])] * 100 + [path]))
    substrate, is_last_track = problem.substrate, problem.points.track == len(overhang)
    energy_j = 0.4 * 195 * path.duration_s[:-1].sum()
    age_s = path.start_s[-1] - path.start_s[:-1].mean()
    melt_depth_mm = substrate.cross_sections[0].beads["depth_mm"][0]
    thickness_mm = melt_depth_mm + 0.01 * np.sqrt(np.pi * LINEAR_DIFFUSIVITY_MM2_S * age_s)
    expected_k = energy_j / (substrate.interlayer.cells["area_mm2"].sum() * thickness_mm * 8440e-9 * 550)
    assert problem.compute_total_rise_k()[is_last_track].mean() == pytest.approx(expected_k, rel=0.08)
    assert problem.prescan_sum.compute_rise_k()[is_last_track].mean() < 0.1 * expected_k


def test_parts_separated_by_powder_do_not_heat_each_other():
    both, single = make_build([BOTH_SQUARES] * 80)[-1:], make_build([SECOND_SQUARE] * 80)[-1:]
    for evaluate, tolerance_k in ((mp.predict, 0.5), (partial(mp.simulate, refinement=0.5), 5)):
        both_k, single_k = (get_rise_k(evaluate(build, "IN625", chamber=COLD_CHAMBER)) for build in (both, single))
        assert np.abs(both_k[-len(single_k) :] - single_k)[:40].max() < tolerance_k
    assert get_rise_k(mp.predict(both[0], "IN625"))[-len(single_k) :][:40].max() > 50


def test_low_parts_heat_each_other_through_the_plate():
    top = make_build([BOTH_SQUARES] * 2)[1:]
    actual, half_space = mp.predict(top, "IN625", chamber=COLD_CHAMBER), mp.predict(top, "IN625", part_aware=False)
    mask = actual["track"] == len(FIRST_SQUARE)
    assert get_rise_k(actual)[mask].mean() == pytest.approx(get_rise_k(half_space)[mask].mean(), rel=0.25)


def test_center_of_a_large_block_matches_a_half_space():
    top = make_build([patterns.stripes(20, 20)] * 40)[-1:]
    actual, half_space = mp.predict(top, "IN625", chamber=COLD_CHAMBER), mp.predict(top[0], "IN625")
    is_central = np.hypot(actual["x_mm"] - 12.5, actual["y_mm"] - 10) < 2
    np.testing.assert_allclose(get_rise_k(actual)[is_central], get_rise_k(half_space)[is_central], rtol=0.01)
    np.testing.assert_allclose(actual["depth_um"][is_central], half_space["depth_um"][is_central], rtol=0.01)


def test_lasers_interact_only_within_one_part():
    def compute_second_laser_rise_k(gap_mm, first_power_w):
        second_xy_mm = patterns.place(patterns.serpentine(2, 4)[::-1], 0, 0.4 + gap_mm)
        path = make_layer(np.vstack([patterns.serpentine(2, 4), second_xy_mm]), laser=np.repeat([0, 1], 4))
        top = path.with_power(np.repeat([first_power_w, 195], 4))
        result = mp.predict(mp.Build.from_paths([path] * 40 + [top])[-1:], "IN625", chamber=COLD_CHAMBER)
        return get_rise_k(result)[(result["laser"] == 1) & (result["track"] == 7)].mean()

    assert compute_second_laser_rise_k(0, 195) > compute_second_laser_rise_k(0, 1e-3) + 100
    assert compute_second_laser_rise_k(0.3, 195) == pytest.approx(compute_second_laser_rise_k(0.3, 1e-3), rel=0.03)


def test_two_lasers_in_a_wall_match_the_solver():
    xy_mm = np.vstack([patterns.serpentine(3, 3), patterns.place(patterns.serpentine(3, 3)[::-1], 0, 0.3)])
    top = make_build([xy_mm] * 40, laser=np.repeat([0, 1], 3), start_s=[0, 0.005, 0.01, 0.0025, 0.0075, 0.0125])[-1:]
    actual, expected = mp.predict(top, "IN625"), mp.simulate(top, "IN625", refinement=0.8)
    assert get_rise_k(actual).mean() == pytest.approx(get_rise_k(expected).mean(), rel=0.1)
    assert actual["depth_um"].mean() == pytest.approx(expected["depth_um"].mean(), rel=0.05)
