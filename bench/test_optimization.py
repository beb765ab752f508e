"""The run time of power optimization, relative to a prediction of the same layer."""

from copy import replace

import numpy as np
import pytest

import meltpool_fast as mp
from measurement import make_stripes, make_timed_path, measure_best_s, measure_peak_bytes
from meltpool_fast import patterns, plan_power

# Each has about a million points.
LAYERS = {
    "stripes": lambda: make_stripes(71),
    "islands": lambda: make_timed_path(patterns.islands(71, 71)),
    "lattice": lambda: make_timed_path(
        np.vstack([patterns.place(patterns.disc(0.6), 2 * i, 2 * j) for i in range(129) for j in range(129)])
    ),
}


def make_timed_call(function, path, **settings):
    """The call works on a copy of `path`, so that it cannot use the path's cached properties."""
    return lambda: function(replace(path), "IN625", spot_um=80, **settings)


@pytest.mark.parametrize(("resolution", "threads"), [("ramps", 1), ("ramps", 2), ("steps", 1), ("vector", 1)])
@pytest.mark.parametrize("name", LAYERS)
def test_a_million_points_cost_at_most_15_predictions(time_best_s, report, name, resolution, threads):
    path = LAYERS[name]()
    optimize = make_timed_call(plan_power, path, resolution=resolution, threads=threads)
    plan = optimize()
    predict_s = measure_best_s(make_timed_call(mp.predict, path, threads=threads), 3)
    optimize_s = time_best_s(optimize, 1)
    report(f"{optimize_s:.2f} s, {optimize_s / predict_s:.1f} predictions, {plan.layers[0].iteration_count} iterations")
    assert len(plan.example.after) > 990_000
    assert plan.failure is None
    assert optimize_s <= 15 * predict_s


def test_a_build_of_small_layers_costs_at_most_15_predictions(report):
    """An inverted cone, in which every layer overhangs."""
    discs = (patterns.place(patterns.disc(2 + 0.04 * n), angle_deg=67 * n) for n in range(100))
    paths = [mp.ScanPath.from_vectors(xy, 195, 800, z_mm=0.04 * n, layer_um=40) for n, xy in enumerate(discs, 1)]
    build = mp.Build.from_paths(paths)
    predict_s, optimize_s = (
        measure_best_s(make_timed_call(function, build, threads=1), 2) for function in (mp.predict, plan_power)
    )
    report(f"{optimize_s:.2f} s, {optimize_s / predict_s:.1f} predictions")
    assert optimize_s <= 15 * predict_s


@pytest.mark.parametrize(("side_mm", "rounds"), [(22.45, 3), (71, 1)], ids=["to-1e6", "to-1e7"])
def test_ten_times_the_layer_costs_at_most_12_times_as_much(report, side_mm, rounds):
    small_s, large_s = (
        measure_best_s(make_timed_call(plan_power, make_stripes(size_mm), threads=1), rounds)
        for size_mm in (side_mm, 10**0.5 * side_mm)
    )
    report(f"{small_s:.2f} s and {large_s:.2f} s, {large_s / small_s:.1f} times")
    assert large_s <= 12 * small_s


def test_ten_times_the_layer_takes_at_most_12_times_the_memory(report):
    small, large = (
        measure_peak_bytes(f"path = make_stripes({side_mm})", "mp.optimize_power(path, 'IN625', spot_um=80)")
        for side_mm in (22.45, 71)
    )
    report(f"{large / 1e6:.0f} bytes per point, and {large / small:.1f} times that of a tenth of the layer")
    assert large <= 12 * small
