"""Temperatures, `predict` and result files with empty, single, NaN, huge and non-contiguous arrays, and in threads."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import meltpool_fast as mp
from meltpool_fast import patterns

LINES = patterns.serpentine(2, 4)
PATH = mp.ScanPath.from_vectors(LINES, 200, 900, spot_um=80)
SUFFIXES = (".parquet", ".csv", ".vtp")


def make_layer(xy_mm, power_w=200, speed_mm_s=900, **columns):
    return mp.ScanPath.from_vectors(xy_mm, power_w, speed_mm_s, **{"spot_um": 80, "layer_um": 40} | columns)


EDGE_CASE_PATHS = {
    "empty": lambda: make_layer(np.empty((0, 4))),
    "one vector": lambda: make_layer([0, 0, 1, 0]),
    "a nanometer": lambda: make_layer([0, 0, 1e-6, 0]),
    "one spot": lambda: make_layer([1, 1, 1, 1], exposure_s=1e-4),
    "no power": lambda: make_layer(LINES, 0),
    "a milliwatt": lambda: make_layer(LINES, 1e-3),
    "ten kilowatts at 0.1 mm/s": lambda: make_layer(LINES, 1e4, 0.1),
    "a kilometer per second": lambda: make_layer(LINES, speed_mm_s=1e6),
    "far from the origin": lambda: make_layer(LINES + 9e4),
    "far apart": lambda: make_layer(np.vstack([LINES - 9e4, LINES + 9e4])),
    "a day between tracks": lambda: make_layer(LINES, start_s=86400 * np.arange(4)),
    "one vector repeated": lambda: make_layer(np.tile([0, 0, 0.2, 0], (200, 1))),
    "one laser per vector": lambda: make_layer(patterns.serpentine(1, 60), laser=np.arange(60)),
    "a spot of 10 mm": lambda: make_layer(LINES, spot_um=1e4),
    "thick layers": lambda: make_layer(LINES, layer_um=1e4),
}
ORDINARY_PROCESS_PATHS = ("one vector", "far from the origin", "far apart", "a day between tracks")


def assert_physical(result, start_k=293.15):
    """Sizes are all present or all NaN at each point, and NaN only out of range."""
    temperature_k = result["prescan_temp_k"]
    assert ((temperature_k >= np.float32(start_k)) & (temperature_k <= mp.load_material("IN625").boiling_k)).all()
    has_size = ~np.isnan(result["depth_um"])
    assert has_size[result["in_range"]].all()
    for name in ("width_um", "depth_um", "length_um", "volume_mm3"):
        np.testing.assert_array_equal(np.isfinite(result[name]) & (result[name] >= 0), has_size)


def assert_melts(result):
    """For 200 W at 900 mm/s, at which published IN625 tracks are 100 to 200 um wide."""
    assert not np.isnan(result["width_um"]).any()
    assert 100 < np.median(result["width_um"]) < 200


@pytest.mark.parametrize("name", EDGE_CASE_PATHS)
def test_edge_case_paths_standalone_and_in_a_build(name, tmp_path):
    path = EDGE_CASE_PATHS[name]()
    rise_k = mp.prescan_rise(path, points := path.sample())
    np.testing.assert_allclose(rise_k, mp.prescan_rise(path, points, tolerance_k=0), rtol=1e-4, atol=0.1)
    assert_physical(standalone := mp.predict(path, "IN625"))
    assert len(standalone) == len(points)
    assert_physical(in_build := mp.predict(mp.Build.from_paths([path, make_layer(LINES), path, path]), "IN625"))
    assert len(in_build) == 3 * len(points) + len(PATH.sample())
    if name in ORDINARY_PROCESS_PATHS:
        assert_melts(standalone)
        assert_melts(in_build.select(in_build["layer"] == 0))
    assert (in_build["width_um"][in_build["layer"] == 1] > 0).mean() > 0.5
    for suffix in SUFFIXES:
        mp.write_results(standalone, tmp_path / f"out{suffix}")
    if len(standalone):
        for suffix in SUFFIXES[:2]:
            loaded = mp.read_results(tmp_path / f"out{suffix}")
            for column in standalone:
                np.testing.assert_array_equal(loaded[column], standalone[column], column)


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 2**32 - 1))
def test_random_builds_give_physical_values(seed):
    rng = np.random.default_rng(seed)

    def make_random_layer(z_mm):
        starts = rng.uniform(-1, 1, (rng.integers(1, 12), 2)) * 10 ** rng.uniform(-1, 2)
        xy_mm = np.hstack([starts, starts + rng.normal(size=starts.shape) * 10 ** rng.uniform(-2, 0.5)])
        power_w, laser = rng.choice([0, 30, 200, 900], len(xy_mm)), rng.integers(0, 3, len(xy_mm))
        return make_layer(xy_mm, power_w, 10 ** rng.uniform(1, 4), laser=laser, z_mm=z_mm)

    heights_mm = rng.choice([0, 0.001, 0.04, 5, -0.04], 5).cumsum()
    chamber = mp.Chamber(recoat_s=10 ** rng.uniform(-2, 6), plate_mm=10 ** rng.uniform(-3, 2.6))
    # Far from the others, so that at least this layer has sizes.
    paths = [*map(make_random_layer, heights_mm), make_layer(LINES + 1000, z_mm=heights_mm[-1] + 0.04)]
    result = mp.predict(mp.Build.from_paths(paths), "IN625", chamber=chamber)
    assert_physical(result)
    assert (result["width_um"][result["layer"] == 5] > 0).mean() > 0.5


def test_probes_in_any_layout_give_the_same_rise():
    probes = np.random.default_rng(0).uniform([0, -0.2, 0, 0], [2, 0.5, 0.02, 0.2], (50, 4)).astype(np.float32)
    expected_k = mp.temperature_rise(PATH, *np.ascontiguousarray(probes.T, np.float64))
    probes.flags.writeable = False
    for columns in (probes.T, probes.T.astype(">f8"), probes.T.tolist()):
        np.testing.assert_array_equal(mp.temperature_rise(PATH, *columns), expected_k)
    np.testing.assert_allclose(mp.temperature_rise(PATH, *probes[::-1].T)[::-1], expected_k, atol=0.2)
    assert mp.temperature_rise(PATH, *probes[0]) == pytest.approx(expected_k[0], abs=0.2)
    assert mp.temperature_rise(PATH, np.empty((0, 3)), 0, 0).shape == (0, 3)
    assert not mp.temperature_rise(EDGE_CASE_PATHS["empty"](), *probes.T).any()


INVALID_CALLS = {
    "`x_mm` is nan in row 1": lambda: mp.temperature_rise(PATH, [0, np.nan], 0, 0),
    "`t_s` is inf": lambda: mp.temperature_rise(PATH, 0, 0, np.inf),
    "`y_mm` is 1e": lambda: mp.temperature_rise(PATH, 0, 1e300, 0),
    "`y_mm` must be numeric": lambda: mp.temperature_rise(PATH, 0, 10**400, 0),
    "`x_mm` must be real": lambda: mp.temperature_rise(PATH, np.array([1j]), 0, 0),
    "`depth_mm` is -1": lambda: mp.temperature_rise(PATH, 0, 0, 0, -1),
    "broadcast together": lambda: mp.temperature_rise(PATH, [0, 1], [0, 1, 2], 0),
    "10,000,000,000 probes": lambda: mp.temperature_rise(PATH, np.zeros(10**5), np.zeros((10**5, 1)), 0),
    "expected a ScanPath, such": lambda: mp.temperature_rise(mp.Build.from_paths([PATH]), 0, 0, 0),
    "must come from path.sample": lambda: mp.prescan_rise(PATH, np.zeros((3, 3))),
    "another path": lambda: mp.prescan_rise(PATH, make_layer(LINES + 1).sample()),
    "`tolerance_k` is nan": lambda: mp.prescan_rise(PATH, PATH.sample(), tolerance_k=np.nan),
    "expected a ScanPath or a Build": lambda: mp.predict(LINES, "IN625"),
    "no layer with vectors": lambda: mp.predict(mp.Build.from_paths([]), "IN625"),
    "`spot_um` is nan": lambda: mp.predict(PATH, "IN625", spot_um=np.nan),
    "`spot_um` must be one number": lambda: mp.predict(PATH, "IN625", spot_um=[80, 90]),
    "`spacing_mm` is 0": lambda: mp.predict(PATH, "IN625", spacing_mm=0),
    "larger `spacing_mm`": lambda: mp.predict(make_layer([0, 0, 900, 0]), "IN625", spacing_mm=1e-6),
    "`threads` is 0": lambda: mp.predict(PATH, "IN625", threads=0),
    "whole number": lambda: mp.predict(PATH, "IN625", threads=1.5),
    "must be a Chamber": lambda: mp.predict(PATH, "IN625", chamber=10),
    "`recoat_s` is nan": lambda: mp.Chamber(np.nan),
    "there are no results": lambda: mp.Result.join([]),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_arguments_are_named(message):
    with pytest.raises(mp.MeltpoolError, match=message):
        INVALID_CALLS[message]()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_invalid_result_keeps_the_old_file(suffix, tmp_path):
    (file := tmp_path / f"out{suffix}").write_text("old")
    mismatched = [mp.predict(PATH, "IN625", intervals=each) for each in (False, True)]
    for invalid, message in (
        (mismatched, "same columns"),
        ([], "no results"),
        (PATH, "not ScanPath"),
        ("out", "not str"),
    ):
        with pytest.raises(mp.InputError, match=message):
            mp.write_results(invalid, file)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_several_threads_share_one_build(tmp_path):
    build = mp.Build.from_paths([make_layer(patterns.place(patterns.disc(3), angle_deg=67 * n)) for n in range(4)])

    def run_job(number):
        result = mp.predict(build, "IN625", threads=1 + number % 2)
        mp.write_results(result.select(slice(None, None, -1)), file := tmp_path / f"{number}{SUFFIXES[number % 2]}")
        stored = mp.Result.join(mp.predict_data_set(build, tmp_path / str(number), "IN625").results())
        return (
            pickle.loads(pickle.dumps(result))["depth_um"],
            mp.read_results(file)["depth_um"][::-1],
            stored["depth_um"],
            mp.prescan_rise(build[0], build[0].sample()),
            mp.temperature_rise(build[1], np.linspace(0, 3, 500), 1, 0.05),
        )

    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(run_job, range(6)))
    expected = run_job(6)
    np.testing.assert_equal(expected[1:3], (expected[0], expected[0]))
    np.testing.assert_equal(outputs, [expected] * 6)
