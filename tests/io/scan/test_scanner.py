"""A scanner's delays, skywriting, point exposure and focus, against times and energies in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import meltpool_fast as mp
from meltpool_fast.io.scan import commands
from meltpool_fast.io.scan.raw_layer import GeometryType, RawLayer
from meltpool_fast.scan.path import Kind
from support.cli import invoke_command
from support.raw_builds import load_raw_layers

OPTIONS = {"material": "IN718", "spot_um": 80, "threads": 1}
HATCHES = np.array([[0, 0, 2, 0], [2, 0.1, 0, 0.1]], float)  # 2 ms each, and a jump of 20 us.
CORNERS = mp.patterns.polyline([[0, 0], [2, 0], [4, 0.1], [4, 2]])  # It turns by 3 degrees, and then by 87.
POLYLINE = {"geometry": GeometryType.OPEN, "kind": Kind.CONTOUR}


def make_path(xy_mm, **fields):
    fields = {"power_w": 200, "speed_mm_s": 1000, "jump_speed_mm_s": 5000} | fields
    return load_raw_layers({0: RawLayer(np.array(xy_mm, float), **fields)})[0]


def measure_on_time_s(path):
    return path.duration_s[path.power_w > 0].sum()


@pytest.mark.parametrize(
    ("fields", "gap_s"),
    [({}, 3e-4), ({"kind": Kind.CONTOUR}, 0), (POLYLINE, 0), (POLYLINE | {"record": np.arange(2)}, 3e-4)],
)
def test_touching_hatches_and_records_have_a_jump(fields, gap_s):
    path = make_path([[0, 0, 1, 0], [1, 0, 2, 0]], jump_delay_s=2e-4, mark_delay_s=1e-4, **fields)
    assert path.start_s[1] == pytest.approx(1e-3 + gap_s)


@pytest.mark.parametrize(("mode", "added_s"), [(1, 1e-3), (2, 5e-4), (3, 5e-4)])
def test_skywriting_adds_its_run_in_and_run_out_and_suspends_the_laser_delays(mode, added_s):
    path = make_path(HATCHES, skywriting_mode=mode, run_in_s=3e-4, run_out_s=2e-4, laser_on_delay_s=3e-4)
    assert_allclose(path.start_s, [0, 2.02e-3 + added_s])
    assert measure_on_time_s(path) == pytest.approx(4e-3)


@pytest.mark.parametrize(("mode", "skywritten_count"), [(2, 2), (3, 1)])
def test_skywriting_replaces_the_polygon_delay_at_sharp_joints(mode, skywritten_count):
    settings = {"skywriting_mode": mode, "skywriting_limit_deg": 45, "run_in_s": 3e-4, "run_out_s": 2e-4}
    path = make_path(CORNERS, polygon_delay_s=5e-5, **settings, **POLYLINE)
    on_s = path.length_mm.sum() / 1000 + (2 - skywritten_count) * 5e-5
    assert (measure_on_time_s(path), path.end_s[-1]) == pytest.approx((on_s, on_s + skywritten_count * 5e-4))


def test_skywriting_without_times_is_stated():
    assert "no run-in or run-out time" in " ".join(make_path(HATCHES, skywriting_mode=3).assumptions)


def test_laser_on_delay_shortens_each_track():
    path = make_path(HATCHES, laser_on_delay_s=4e-4, laser_off_delay_s=1e-4)
    lit = path.select(path.power_w > 0)
    assert_allclose(lit.xy_mm, [[0.3, 0, 2, 0], [1.7, 0.1, 0, 0.1]])
    assert_allclose(lit.start_s, [3e-4, 2.32e-3])
    assert measure_on_time_s(path.with_power(100)) == pytest.approx(3.4e-3)


@pytest.mark.parametrize(("mark_delay_s", "first_hold_s"), [(5e-4, 1e-4), (0, 2e-5)])
def test_laser_off_delay_prolongs_each_track_until_the_next(mark_delay_s, first_hold_s):
    path = make_path(HATCHES, laser_on_delay_s=1e-4, laser_off_delay_s=2e-4, mark_delay_s=mark_delay_s)
    assert measure_on_time_s(path) == pytest.approx(4e-3 + first_hold_s + 1e-4)
    assert path.start_s[2] == pytest.approx(2.02e-3 + mark_delay_s)


@pytest.mark.parametrize("seed", range(10))
def test_delays_of_a_polyline_conserve_its_time_and_are_reversible(seed):
    rng = np.random.default_rng(seed)
    steps_mm = rng.choice([0, 0.001, 0.05, 2], (30, 1)) * np.exp(1j * rng.normal(0, 0.3, (30, 1)).cumsum(axis=0))
    steps_mm[[0, -1]] = 1
    xy_mm = mp.patterns.polyline(np.cumulative_sum(steps_mm, axis=0, include_initial=True).view(float))
    on_s, off_s = rng.choice([0, 1e-4, 3e-4], 2)
    path = make_path(xy_mm, polygon_delay_s=3e-5, laser_on_delay_s=on_s, laser_off_delay_s=off_s, **POLYLINE)
    duration_s = abs(steps_mm.ravel()) / 1000
    assert measure_on_time_s(path) == pytest.approx(duration_s.sum() + 29 * 3e-5 + off_s - on_s)
    assert (
        len(np.unique(path.merged_segments["exposure_from_mm"])) == len(np.unique(path.merged_segments["track"])) == 1
    )
    vectors = commands.restore_commanded_vectors(path)
    assert_allclose(vectors.xy_mm, xy_mm, atol=1e-12)
    assert_allclose(vectors.start_s, (duration_s + 3e-5).cumsum() - duration_s - 3e-5, atol=1e-12)
    assert (vectors.power_w == 200).all()


def test_polygon_delay_on_short_edges_is_a_lower_speed():
    arc = mp.patterns.polygon(10, 628)[:60]  # Edges of 50 us.
    delayed = mp.predict(make_path(arc, polygon_delay_s=2.5e-5, **POLYLINE), **OPTIONS)
    slower = mp.predict(make_path(arc, speed_mm_s=1000 / 1.5, **POLYLINE), **OPTIONS)
    assert delayed["in_range"].all()
    assert_allclose(delayed["depth_um"][25:45], slower["depth_um"][25:45], rtol=0.02)


@pytest.mark.parametrize(("speed_mm_s", "period_s"), [(500, 1.2e-4), (np.nan, 9.2e-5), (2000, 9.2e-5)])
def test_point_exposure_steps_across_joints(speed_mm_s, period_s):
    xy_mm = mp.patterns.polyline([[0, 0], [0.1, 0], [0.11, 0], [0.3, 0]])
    path = make_path(xy_mm, speed_mm_s=speed_mm_s, point_distance_mm=0.06, point_exposure_s=8e-5, **POLYLINE)
    spots = path.select(path.power_w > 0)
    assert_allclose(spots.xy_mm[:, ::2].T, [0.06 * np.arange(5)] * 2, atol=1e-12)
    assert_allclose([spots.start_s, spots.duration_s], [period_s * np.arange(5), [8e-5] * 5], atol=1e-12)
    assert_allclose(commands.restore_point_series(path).xy_mm, xy_mm)


def test_too_many_spots_are_rejected():
    with pytest.raises(mp.MeltpoolError, match="spots"):
        make_path(HATCHES, point_distance_mm=1e-7, point_exposure_s=1e-12)


@pytest.mark.parametrize(("rayleigh_length_mm", "expected_mm"), [(None, np.pi * 0.04**2 / 1.177e-3), (2.5, 2.5)])
def test_defocus_widens_the_beam(rayleigh_length_mm, expected_mm):
    defocused = mp.ScanPath.from_vectors(HATCHES, 285, 960, focus_mm=-3, rayleigh_length_mm=rayleigh_length_mm)
    actual, spot_um = mp.predict(defocused, **OPTIONS), 80 * np.sqrt(1 + (3 / expected_mm) ** 2)
    expected = mp.predict(mp.ScanPath.from_vectors(HATCHES, 285, 960), **OPTIONS | {"spot_um": spot_um})
    assert_allclose(actual["depth_um"], expected["depth_um"], rtol=1e-5)
    assert f"Rayleigh length of {expected_mm:.3g} mm" in " ".join(actual.assumptions)


@pytest.mark.parametrize("arguments", [("--rayleigh-length", "2.5"), ("--settings", "beam.toml")])
def test_command_sets_the_rayleigh_length(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "beam.toml").write_text("rayleigh_length_mm = 2.5")
    mp.write(mp.ScanPath.from_vectors(HATCHES, 285, 960, focus_mm=3), "a.cli")
    invocation = invoke_command("predict", "a.cli", "--material=IN718", "--spot=80", *arguments)
    assert "Rayleigh length of 2.5 mm" in " ".join(invocation.stdout.split())
