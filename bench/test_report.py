"""The report of a 1,000-layer build: its time overhead, file size, load time and memory use."""

import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest

import meltpool_fast as mp
from measurement import make_stripes, make_timed_path, measure_best_s, measure_peak_bytes
from meltpool_fast import patterns
from meltpool_fast.defects.digest import compute_layer_digest
from support.browser import open_page, start_chromium
from support.cli import COMMAND
from support.scan_paths import tile_pattern

LAYER_COUNT = 1000
PATTERNS = {
    "3 mm square": patterns.stripes(3, 3),
    "10 mm square": patterns.stripes(10, 10),
    "lattice": tile_pattern(patterns.disc(0.8), 2, 8),
}
TIME_LAYER_CHANGE = "async () => { const t = performance.now(); await showLayer(500); return performance.now() - t; }"


def time_command_s(command, directory):
    start_s = time.perf_counter()
    subprocess.run([*COMMAND, *command.split()], cwd=directory, check=True, capture_output=True)
    return time.perf_counter() - start_s


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("model", ["part-aware", "half-space"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_report_adds_at_most_30_percent_to_predict(report, tmp_path, pattern, model, threads):
    """No table is written, so the baseline is the shortest run that a report can be added to."""
    path = make_timed_path(PATTERNS[pattern])
    layers = [replace(path, z_mm=path.z_mm + 0.04 * (n + 1)) for n in range(LAYER_COUNT)]
    mp.write(mp.Build.from_paths(layers), tmp_path / "part.cli")
    command = f"predict part.cli --material IN625 --spot 80 --threads {threads}"
    command += " --half-space" if model == "half-space" else ""
    rounds = [[time_command_s(command + option, tmp_path) for option in ("", " --report a.html")] for _ in range(3)]
    baseline_s, with_report_s = np.min(rounds, axis=0)
    point_count = LAYER_COUNT * len(path.sample())
    report(f"{point_count:,} points in {baseline_s:.2f} s; the report adds {with_report_s / baseline_s - 1:.0%}")
    assert with_report_s <= 1.3 * baseline_s


@pytest.mark.parametrize("layer_count", [LAYER_COUNT, 10 * LAYER_COUNT])
@pytest.mark.parametrize("values", ["predicted", "noise"])
def test_report_is_under_30_mb_and_loads_in_3_s(report, tmp_path, values, layer_count):
    """Noise is incompressible, so it is the worst case."""
    result = mp.predict(make_stripes(60), "IN625", spot_um=80)
    if values == "noise":
        for name in ("prescan_temp_k", "width_um", "depth_um", "length_um", "volume_mm3"):
            result[name][:] *= np.random.default_rng(len(name)).lognormal(0, 0.3, len(result)).astype(np.float32)
    digest, file = compute_layer_digest(result, max_pixels=4_000_000 // layer_count), tmp_path / "report.html"
    mp.write_report((replace(digest, layer=n, z_mm=0.04 * n) for n in range(layer_count)), file)
    with start_chromium() as browser:
        start_s = time.perf_counter()
        with open_page(browser, file) as page:
            load_s = time.perf_counter() - start_s
            change_ms = min(page.evaluate(TIME_LAYER_CHANGE) for _ in range(3))
    report(f"{file.stat().st_size / 1e6:.1f} MB, loads in {load_s:.2f} s, and changes layer in {change_ms:.0f} ms")
    assert file.stat().st_size < 30e6
    assert load_s < 3


@pytest.mark.parametrize("side_mm", [10, 100])
def test_postprocessing_costs_a_fraction_of_the_prediction(report, tmp_path, side_mm):
    path = make_stripes(side_mm)
    result = mp.predict(path, "IN625", spot_um=80)
    stages = {
        "predict": lambda: mp.predict(replace(path), "IN625", spot_um=80, threads=1),
        "defect_risks": lambda: mp.defect_risks(result, threads=1),
        "digest": lambda: compute_layer_digest(result, threads=1),
        "VTK output": lambda: mp.write_results(result, tmp_path / "out.vtp"),
    }
    times_ns = {name: 1e9 * measure_best_s(function) / len(result) for name, function in stages.items()}
    report("ns per point: " + ", ".join(f"{name} {time_ns:.0f}" for name, time_ns in times_ns.items()))
    assert max(times_ns["defect_risks"], times_ns["digest"]) < 0.25 * times_ns["predict"]
    assert times_ns["VTK output"] < times_ns["predict"]


def test_memory_does_not_grow_with_the_point_count(report, tmp_path):
    setup = """
import sys; sys.path.append("../tests")
from support.synthetic_results import copy_to_layer
layer = mp.predict(make_stripes(20), "IN625", spot_um=80)"""
    statement = "mp.write_report((copy_to_layer(layer, n) for n in range({})), {!r})"
    small, large = (
        measure_peak_bytes(setup, statement.format(count, str(tmp_path / "a.html"))) for count in (1000, 4000)
    )
    report(f"{small / 1e6:.0f} MB for 80 million points, {large / 1e6:.0f} MB for 320 million")
    assert large < 1.5 * small


def test_process_map_costs_about_one_prediction_per_setting(report):
    path = mp.ScanPath.from_vectors(patterns.serpentine(5, 30), 195, 800, layer_um=40)
    setting_s = measure_best_s(lambda: mp.predict(replace(path), "IN625", spot_um=80, threads=1))
    map_s = measure_best_s(lambda: mp.process_map("IN625", spot_um=80, threads=1), 3)
    report(f"625 settings in {map_s:.2f} s on one thread, {map_s / setting_s / 625:.2f} predictions per setting")
    assert map_s < 1.5 * 625 * setting_s
