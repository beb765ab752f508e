"""The solver's results depend on the local conditions: not on distant parts, nor on the position on the plate."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import meltpool_fast as mp
from meltpool_fast import patterns
from meltpool_fast.thermal.finite_volume import FiniteVolumeSolver
from meltpool_fast.thermal.heat_source import ConductionSourceModel
from meltpool_fast.thermal.layer_problem import LayerProblem
from meltpool_fast.thermal.settings import ProcessSettings
from meltpool_fast.thermal.solver_partition import partition_layer
from support.parts import COLD_CHAMBER, IN625, make_build, make_layer, make_top_problem
from support.random_builds import compute_track_medians, find_top_layer, make_plate, make_random_part

SIZE_COLUMNS = ("width_um", "depth_um", "length_um", "volume_mm3")
# A coarse grid is faster, and depends more on its alignment.
OPTIONS = {"material": "IN718", "refinement": 0.7, "threads": 1}


def draw_placement(rng, min_distance_mm=0):
    distance_mm, direction = rng.uniform(min_distance_mm, 100), rng.uniform(0, 2 * np.pi)
    return distance_mm * np.cos(direction), distance_mm * np.sin(direction), rng.uniform(0, 360)


def draw_vectors(rng):
    """Return a hatch, vectors under 50 um, or a hatch beside a second island."""
    hatch = patterns.serpentine(rng.uniform(0.5, 1.2), 3, rng.uniform(0.08, 0.14))
    island = patterns.place(hatch, 0, rng.uniform(0.8, 3), rng.uniform(0, 90))
    return [hatch, patterns.serpentine(rng.uniform(0.02, 0.05), 5), np.vstack([hatch, island])][rng.integers(3)]


def simulate_top_layer(*parts, **options):
    return mp.simulate(find_top_layer(make_plate(*parts)), **OPTIONS | options)


def get_sizes(result, part=0):
    return np.array([result[name][result["part"] == part] for name in SIZE_COLUMNS])


@pytest.mark.parametrize("seed", range(6))
def test_moving_a_path_changes_no_track(seed):
    rng = np.random.default_rng(seed)
    xy_mm, power_w = draw_vectors(rng), rng.uniform(100, 300)
    expected, actual = (
        compute_track_medians(mp.simulate(make_layer(patterns.place(xy_mm, *placement), power_w), **OPTIONS))
        for placement in ((), draw_placement(rng))
    )
    np.testing.assert_allclose(actual[:, 0], expected[:, 0], rtol=0.005, atol=0.01)
    np.testing.assert_allclose(actual[:, 1:], expected[:, 1:], rtol=0.005)


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["wall", "pin", "slope", "overhang"])))
def test_moving_a_part_changes_no_track(seed, kind):
    rng = np.random.default_rng(seed)
    part = make_random_part(rng, kind, height_mm=0.8)
    expected, actual = (
        compute_track_medians(simulate_top_layer(each)) for each in (part, part.move(*draw_placement(rng)))
    )
    np.testing.assert_allclose(actual[:, 0], expected[:, 0], rtol=0.02, atol=0.1)
    np.testing.assert_allclose(actual[:, 1:], expected[:, 1:], rtol=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_distant_vectors_change_no_melt_pool_of_a_path(seed):
    rng = np.random.default_rng(seed)
    xy_mm, distant_mm = draw_vectors(rng), patterns.place(patterns.serpentine(0.6, 2), *draw_placement(rng, 20))
    part = np.repeat([1, 0], [len(distant_mm), len(xy_mm)])
    power_w, spot_um = np.where(part, rng.uniform(20, 700), 200), np.where(part, rng.uniform(40, 200), 80)
    both = make_layer(np.vstack([distant_mm, xy_mm]), power_w, spot_um=spot_um, part=part)
    expected, actual = (get_sizes(mp.simulate(path, **OPTIONS)) for path in (make_layer(xy_mm, 200), both))
    np.testing.assert_allclose(actual, expected, rtol=0.01)


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["wall", "pin", "slope", "overhang"])))
def test_distant_part_changes_no_track_of_a_build(seed, kind):
    rng = np.random.default_rng(seed)
    part = make_random_part(rng, kind, height_mm=0.6, layer_um=60)
    distant = make_random_part(rng, "pin", height_mm=0.6, layer_um=int(rng.choice([20, 30])))
    distant = replace(distant, power_w=rng.uniform(80, 500)).move(*draw_placement(rng, 30))
    expected, actual = (simulate_top_layer(*parts, loose_powder=seed == 0) for parts in ([part], [part, distant]))
    np.testing.assert_allclose(compute_track_medians(actual)[:, 1:], compute_track_medians(expected)[:, 1:], rtol=0.01)
    # A size jumps at a point where the pool merges with the previous track's one time step earlier or later.
    assert np.isclose(get_sizes(actual), get_sizes(expected), rtol=0.01, atol=0).mean() > 0.995


@pytest.mark.parametrize(
    ("gap_mm", "wait_s", "part_count", "group_count"), [(0.5, 0, 1, 1), (2, 0, 2, 2), (2, 1, 2, 1), (30, 100, 2, 2)]
)
def test_parts_share_a_grid_only_if_heat_reaches_one_from_the_other(gap_mm, wait_s, part_count, group_count):
    path = make_layer([[0, 0, 1, 0], [0, gap_mm, 1, gap_mm]], start_s=[0, 0.002 + wait_s])
    part, group = partition_layer(LayerProblem(path, ProcessSettings(IN625, ConductionSourceModel(0.4))))
    assert (len(set(part)), len(set(group))) == (part_count, group_count)


def test_probes_and_progress_cover_every_part():
    lines, fractions = [[0, 0, 1, 0], [50, 0, 50, 1]], []
    options = {"material": "IN625", "refinement": 0.7}
    probes = [0.5, 50], [0.1, 0.5], [0.001, 0.003]
    both = make_layer(lines, start_s=[0, 0.002])
    actual_k = mp.simulate_temperature(both, *probes, progress=fractions.append, **options)
    expected_k = np.max([mp.simulate_temperature(both.select([i]), *probes, **options) for i in range(2)], axis=0)
    np.testing.assert_allclose(actual_k, expected_k, rtol=1e-6)
    assert actual_k.min() > 400
    assert fractions == sorted(fractions)


@dataclass(frozen=True, eq=False)
class HalfHeatedProblem(LayerProblem):
    """The interlayer temperature is 900 K beyond x = 2.1 mm, and 400 K elsewhere."""

    def compute_interlayer_temp(self, points):
        potential_w_mm = self.material.compute_potential_w_mm(np.where(points.x_mm > 2.1, 900, 400))
        return potential_w_mm / self.material.solidus_potential_w_mm


def test_each_end_of_a_part_matches_a_plate_at_its_own_start_temperature():
    # Layers of 1 um leave the plate almost flat.
    tracks = patterns.place(patterns.one_way(3, 2), 1, 1)
    top = make_top_problem(make_build([patterns.serpentine(5, 22), tracks], layer_um=1), IN625)
    problem = HalfHeatedProblem(top.path, top.settings, top.substrate)
    actual = FiniteVolumeSolver(problem, cell_um=12).solve_pools()
    for x_mm, preheat_k in ((1.825, 400), (3.725, 900)):
        plate = LayerProblem(top.path, replace(top.settings, preheat_k=preheat_k))
        expected, rows = FiniteVolumeSolver(plate, cell_um=12).solve_pools(), np.isclose(plate.points.x_mm, x_mm)
        assert rows.sum() == 2
        for name in ("normalized_prescan_temp", *SIZE_COLUMNS):
            np.testing.assert_allclose(getattr(actual, name)[rows], getattr(expected, name)[rows], rtol=0.015)


def test_width_on_a_thin_wall_does_not_depend_on_where_the_grid_cuts_its_sides():
    wall = make_build([[0, 0, 1.5, 0]] * 20, power_w=285)[-1:]
    results = [mp.simulate(wall, "IN718", cell_um=cell_um, chamber=COLD_CHAMBER) for cell_um in (10, 14, 15, 16)]
    fine_um, *coarse_um = (np.median(result["width_um"]) for result in results)
    np.testing.assert_allclose(coarse_um, fine_um, rtol=0.03)
