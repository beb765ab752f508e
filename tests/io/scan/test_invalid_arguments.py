"""Invalid and unusual arguments for reading, writing, paths and patterns."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import meltpool_fast as mp
from meltpool_fast import patterns
from support import scan_samples as samples

ROWS = patterns.serpentine(2, 3)
PATH = mp.ScanPath.from_vectors(ROWS, 200, 800)
INVALID_VALUES = [None, "a\0", [], [[]], [1], [[1, 2], [3]], {}, 0, -1, 2.5, 1e300, np.nan, np.inf, np.ones((3, 4, 2))]
OPTIONAL = dict.fromkeys(["end_power_w", "exposure_s", "spot_um", "z_mm", "laser", "part", "kind", "layer"], 0)
CALLS = [
    (mp.ScanPath.from_vectors, {"xy_mm": ROWS, "power_w": 1, "speed_mm_s": 1, "start_s": None, **OPTIONAL}),
    (partial(mp.ScanPath.from_vectors, ROWS, 1, 1), {"jumps": None, "layer_um": 0}),
    (PATH.with_power, {"power_w": 1, "end_power_w": 1}),
    (PATH.select, {"rows": slice(2)}),
    (PATH.sample, {"spacing_mm": 1, "threads": 1}),
    (mp.Build.from_paths, {"paths": [PATH]}),
    (mp.Build.from_paths([PATH]).between, {"first": 0, "stop": 1}),
    (mp.JumpTiming, {"speed_mm_s": 1, "delay_s": 1}),
    (mp.Hatching, {"spacing_mm": 1, "angle_deg": 0, "rotation_deg": 0, "stripe_mm": 2}),
    (mp.Hatching(0.5, island_mm=1).fill_outlines, {"edges_mm": patterns.polygon(4, 5), "layer": 0}),
    (patterns.serpentine, {"length_mm": 1, "tracks": 2, "hatch_mm": 0.1}),
    (patterns.stripes, {"width_mm": 1, "height_mm": 1, "stripe_mm": 1, "hatch_mm": 0.1}),
    (patterns.islands, {"width_mm": 1, "height_mm": 1, "island_mm": 1, "hatch_mm": 0.1, "seed": 0}),
    (patterns.triangle, {"base_mm": 1, "height_mm": 1, "hatch_mm": 0.1}),
    (patterns.disc, {"diameter_mm": 1, "hatch_mm": 0.1}),
    (patterns.spiral, {"diameter_mm": 1, "hatch_mm": 0.1, "edge_mm": 0.1, "inner_diameter_mm": 0}),
    (patterns.polygon, {"diameter_mm": 1, "sides": 3}),
    (patterns.polyline, {"corners_mm": ROWS[:, :2]}),
    (patterns.reverse, {"xy_mm": ROWS}),
    (patterns.place, {"xy_mm": ROWS, "x_mm": 0, "y_mm": 0, "angle_deg": 0}),
]


def assert_valid_or_rejected(function, arguments, names):
    for name in names:
        for value in INVALID_VALUES:
            with suppress(mp.MeltpoolError):
                result = function(**arguments | {name: value})
                for item in result if isinstance(result, mp.Build) else [result]:
                    if isinstance(item, mp.ScanPath):
                        assert np.isfinite(item.sample(1).t_s).all(), (name, value)
                    elif isinstance(item, np.ndarray):
                        assert (item.shape[1:], np.isfinite(item).all()) == ((4,), True), (name, value)


@pytest.mark.parametrize(("function", "arguments"), CALLS)
def test_invalid_argument_gives_a_finite_result_or_a_package_error(function, arguments):
    function(**arguments)
    assert_valid_or_rejected(function, arguments, arguments)


def test_invalid_read_or_write_argument_gives_a_finite_result_or_a_package_error(write_file, tmp_path):
    names = ["file", "power_w", "speed_mm_s", "exposure_s", "jumps", "layer_um", "settings", "hatching", "format"]
    names += ["contours_only", "units", "power_column", "short_coordinates"]
    assert_valid_or_rejected(mp.read, {"file": write_file("a.cli", samples.CLI)}, names)
    assert_valid_or_rejected(
        mp.write, {"scan": PATH, "file": tmp_path / "a.ovf"}, ["scan", "file", "format", "keep_timing"]
    )
    for file in (tmp_path / f"{'a' * 300}.cli", tmp_path / "absent" / "a.cli"):
        for call in (mp.read, lambda file: mp.write(PATH, file)):
            with pytest.raises(mp.FileError, match="cannot be"):
                call(file)


def test_arrays_may_be_read_only_strided_or_of_another_type():
    rows, power_w = np.asfortranarray(ROWS.repeat(2, axis=0), ">f8")[::2], np.arange(100, 106, dtype=np.int16)[::-2]
    rows.flags.writeable = power_w.flags.writeable = False
    samples.assert_paths_close(
        [mp.ScanPath.from_vectors(rows, power_w, 800)], [mp.ScanPath.from_vectors(ROWS, [105, 103, 101], 800)]
    )
    assert patterns.place(rows, 1).tolist() == (ROWS + np.array([1, 0, 1, 0])).tolist()


def test_rows_cannot_be_selected_out_of_scan_order():
    with pytest.raises(mp.InputError, match="scan order"):
        PATH.select(slice(None, None, -1))


@pytest.mark.parametrize("suffix", ["cli", "ilt", "ovf", "3mf", "scn", "txt", "lsr", "csv"])
def test_single_vector_layers_round_trip_concurrently(tmp_path, suffix):
    paths = [mp.ScanPath.from_vectors([0, 0, 1 + layer, 0], 200, 800, z_mm=1 + layer) for layer in range(12)]
    mp.write(mp.Build.from_paths(paths), tmp_path / f"a.{suffix}")
    build = mp.read(tmp_path / f"a.{suffix}")

    def copy_layer(index):
        mp.write(build[index % 12], tmp_path / f"{index}.{suffix}")
        return mp.read(tmp_path / f"{index}.{suffix}")[0]

    with ThreadPoolExecutor(6) as pool:
        samples.assert_paths_close(list(pool.map(copy_layer, range(24))), paths * 2, ("xy_mm", "z_mm", "power_w"))
