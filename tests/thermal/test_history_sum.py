"""The hierarchical sum meets its tolerance, and is safe with threads, signals and forks."""

import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import meltpool_fast as mp
from meltpool_fast import patterns
from support import analytical_reference
from support.scan_paths import STRESS_PATHS, make_path

TOLERANCES_K = (1, 0.3, 0.1, 0.03, 0.01)


def assert_tolerances_hold(path, conductivity, diffusivity, spot_um):
    """Compare all points with the all-pairs sum, and the worst and some random points with the float64 reference."""
    points = path.sample(0.04)
    settings = {"conductivity_w_mk": conductivity, "diffusivity_mm2_s": diffusivity, "spot_um": spot_um}
    all_pairs_k = mp.prescan_rise(path, points, tolerance_k=0, **settings)
    rises_k = {
        tolerance: mp.prescan_rise(path, points, tolerance_k=tolerance, **settings) for tolerance in TOLERANCES_K
    }
    worst_indices = [np.argsort(np.abs(rise_k - all_pairs_k) - 1e-5 * all_pairs_k)[-4:] for rise_k in rises_k.values()]
    indices = np.unique(np.append(worst_indices, np.random.default_rng(0).integers(len(points), size=10)))
    expected_k = analytical_reference.compute_prescan_rise_k(
        path, points, indices, conductivity, diffusivity, spot_um=spot_um
    )
    for tolerance_k, rise_k in rises_k.items():
        np.testing.assert_allclose(rise_k[indices], expected_k, atol=tolerance_k, rtol=1e-5)
        np.testing.assert_allclose(rise_k, all_pairs_k, atol=tolerance_k + 0.01, rtol=2e-5)


@pytest.mark.parametrize(("conductivity", "diffusivity", "spot_um"), [(8, 2, 60), (20, 4.3, 0), (150, 70, 0)])
@pytest.mark.parametrize("name", STRESS_PATHS)
@pytest.mark.instruction_set
def test_tolerances_hold_against_the_float64_sum(name, conductivity, diffusivity, spot_um):
    assert_tolerances_hold(STRESS_PATHS[name](), conductivity, diffusivity, spot_um)


@pytest.mark.parametrize(
    "file", ["cli/frustrum_ascii.cli", "ornl/myna_peregrine_P5", "cli/short_minicooper_support.cli"]
)
def test_tolerances_hold_on_real_files(shared_data, file):
    path = mp.read(shared_data / "scanfiles" / file, power_w=250, speed_mm_s=800, contours_only="short" in file)[0]
    assert_tolerances_hold(path.select(path.duration_s > 0), 20, 4.3, 0)


@given(st.integers(0, 2**32 - 1))
def test_tolerance_holds_for_random_paths_and_probes_below_the_surface(seed):
    rng = np.random.default_rng(seed)
    size_mm, count = 10 ** rng.uniform(-0.3, 2), 150
    starts = rng.uniform(0, size_mm, (count, 2))
    xy_mm = np.hstack([starts, starts + rng.normal(0, 10 ** rng.uniform(-1.5, 0.7), (count, 2))])
    start_w, end_w = rng.uniform(0, 400, (2, count))
    path = make_path(
        xy_mm, start_w, 10 ** rng.uniform(2, 3.5, count), end_power_w=end_w, spot_um=rng.uniform(40, 200, count)
    )
    x_mm, y_mm = rng.uniform(0, size_mm, (2, 4000))
    probes = (x_mm, y_mm, rng.uniform(0, 2 * path.end_s[-1], 4000), rng.exponential(0.2, 4000))
    expected_k = mp.temperature_rise(path, *probes, tolerance_k=0)
    np.testing.assert_allclose(mp.temperature_rise(path, *probes, tolerance_k=0.05), expected_k, atol=0.05, rtol=1e-4)


@pytest.mark.parametrize("tolerance_k", [0, 0.1])
def test_results_do_not_depend_on_the_thread_count(tolerance_k):
    path = STRESS_PATHS["islands"]()
    serial_k, *parallel_rises_k = (
        mp.prescan_rise(path, path.sample(0.02), tolerance_k=tolerance_k, threads=n) for n in (1, 2, 5)
    )
    for rise_k in parallel_rises_k:
        np.testing.assert_array_equal(rise_k, serial_k)


def test_paths_without_heat_have_no_points_and_no_rise():
    for path in (make_path(np.empty((0, 4))), make_path([0, 0, 1, 0], 0), make_path([1, 1, 1, 1])):
        assert mp.prescan_rise(path, path.sample()).shape == (0,)
        assert mp.temperature_rise(path, 0, 0, 1) == 0


@pytest.mark.parametrize(
    "job",
    [
        lambda path, points: mp.prescan_rise(path, points, tolerance_k=0),
        lambda path, points: mp.simulate(path, "IN625", spot_um=80, max_minutes=np.inf),
    ],
    ids=["sum", "solver"],
)
def test_a_long_job_releases_the_gil_and_is_interrupted_by_sigint(job):
    """Either job takes a minute or more. The timer can only fire if the GIL is released; bench/ times the delay."""
    path = make_path(patterns.stripes(100, 100))
    points, start_s = path.sample(), time.perf_counter()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background process ignores SIGINT by default.
    threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        job(path, points)
    assert time.perf_counter() - start_s < 15


def compute_total_rise_k():
    path = STRESS_PATHS["stripes"]()
    return mp.prescan_rise(path, path.sample(), threads=2).sum()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_threads_after_its_parent():
    expected_k = compute_total_rise_k()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compute_total_rise_k).get(timeout=60) == expected_k


def test_a_call_restores_subnormal_arithmetic():
    compute_total_rise_k()
    mp.temperature_rise(make_path([0, 0, 1, 0]), 0, 0, 1)
    assert np.float64(1e-300) * np.float64(1e-10) > 0
