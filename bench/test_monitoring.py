"""Speed of pool features and mutual information against scikit-image and scikit-learn, and their accuracy."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from sklearn.feature_selection import mutual_info_regression

from measurement import measure_best_s, measure_peak_bytes
from meltpool_fast import monitoring
from support import monitoring_cases as cases
from support.cli import COMMAND
from support.monitoring_cases import COLUMN, ROW, sample_autoregressive

CAMERA_FRAME_RATE_HZ = 5000
INPUTS, OUTPUTS = list("abcde"), list("xyz")


def make_frames(count):
    """Return `count` frames of 128 x 128 pixels, with noisy pools of varying size and spatter."""
    rng = np.random.default_rng(0)
    length, width = rng.uniform((20, 10), (55, 30), (200, 2)).T[..., None, None]
    levels = 400 / (1 + (COLUMN / length) ** 2 + (ROW / width) ** 2) + rng.normal(0, 5, (200, 128, 128))
    levels[rng.random(levels.shape) < 1e-3] = 255
    return np.resize(levels.clip(0, 255).astype(np.uint8), (count, 128, 128))


def test_pool_features_outperform_scikit_image(time_best_s, report):
    measure = pytest.importorskip("skimage.measure")
    frames = make_frames(5000)

    def run_reference():
        for frame in frames[:200]:
            pool = max(measure.regionprops(measure.label(frame > 200)), key=lambda region: region.area)
            _ = pool.axis_major_length, pool.axis_minor_length, pool.perimeter, pool.solidity, pool.centroid

    rate, reference_rate = (
        len(frames) / time_best_s(lambda: monitoring.pool_features(frames, threads=1)),
        200 / measure_best_s(run_reference, 2),
    )
    report(f"{rate:,.0f} frames per second on one thread, {rate / reference_rate:.0f} times scikit-image")
    assert rate > max(CAMERA_FRAME_RATE_HZ, 10 * reference_rate)


@pytest.mark.parametrize("source_name", ["stack.npy", "stack.tif", "png", "bmp", "tif"])
def test_file_reading_exceeds_camera_frame_rate(source_name, tmp_path, time_best_s, report):
    frames, source = make_frames(3000), tmp_path / source_name
    if "." in source_name:
        (np.save if source_name.endswith("npy") else tifffile.imwrite)(source, frames)
    else:
        source.mkdir()
        for index, frame in enumerate(frames):
            Image.fromarray(frame).save(source / f"{index}.{source_name}")
    rate = len(frames) / time_best_s(lambda: monitoring.pool_features(source), 3)
    serial_rate = len(frames) / measure_best_s(lambda: monitoring.pool_features(source, threads=1), 3)
    report(f"{rate:,.0f} frames per second, and {serial_rate:,.0f} on one thread")
    assert rate > CAMERA_FRAME_RATE_HZ


def test_long_stack_is_streamed(tmp_path, report):
    np.save(file := tmp_path / "long.npy", make_frames(50_000))
    peak = measure_peak_bytes("from meltpool_fast import monitoring", f"monitoring.pool_features({str(file)!r})")
    command = [*COMMAND, "monitor", "frames", file, "--pixel", "5", "-o", tmp_path / "pools.csv"]
    rate = 50_000 / measure_best_s(lambda: subprocess.run(command, check=True, capture_output=True), 2)
    report(f"{peak / 1e6:.0f} MB for {file.stat().st_size / 1e6:.0f} MB; {rate:,.0f} frames per second by the command")
    assert peak < file.stat().st_size / 10
    assert rate > CAMERA_FRAME_RATE_HZ


def make_dependent_series(sample_count):
    rng = np.random.default_rng(0)
    inputs = sample_autoregressive(0.8, (5, sample_count), rng)
    outputs = np.roll(inputs[:3], 2, axis=1) ** [[1], [2], [3]] + sample_autoregressive(0.5, (3, sample_count), rng)
    return dict(zip(INPUTS + OUTPUTS, [*inputs, *outputs], strict=True))


@pytest.mark.parametrize(("sample_count", "threads"), [(2000, 1), (100_000, 1), (100_000, 2)])
def test_information_outperforms_scikit_learn(sample_count, threads, time_best_s, report):
    table = make_dependent_series(sample_count)
    inputs = np.column_stack([table[name] for name in INPUTS])

    def run_reference():
        for name in OUTPUTS:
            for lag in (2, 7):
                mutual_info_regression(inputs[: sample_count - lag], table[name][lag:], n_jobs=threads)

    untested_s = time_best_s(
        lambda: monitoring.lagged_information(table, INPUTS, OUTPUTS, surrogates=0, threads=threads), 2
    )
    tested_s = measure_best_s(lambda: monitoring.lagged_information(table, INPUTS, OUTPUTS, threads=threads), 1)
    reference_s = 5 * measure_best_s(
        run_reference, 1
    )  # Its cost is the same for every lag, so two of the ten are timed.
    report(
        f"{untested_s:.3f} s, {reference_s / untested_s:.0f} times scikit-learn's {reference_s:.2f} s; "
        f"with the surrogates {tested_s:.2f} s, {reference_s / tested_s:.1f} times"
    )
    assert reference_s > 2 * tested_s


def test_information_scales_linearly(report):
    def measure_time_s(sample_count):
        table = make_dependent_series(sample_count)
        return measure_best_s(lambda: monitoring.lagged_information(table, "a", "x", threads=1), 2)

    time_ratio = measure_time_s(1_000_000) / measure_time_s(100_000)
    setup = "import sys; sys.path.append('../tests')\n"
    setup += "from test_monitoring import *; table = make_dependent_series(1_000_000)"
    peak = measure_peak_bytes(setup, "monitoring.lagged_information(table, INPUTS, OUTPUTS, [1], threads=2)")
    report(f"{time_ratio:.1f} times the time; {peak / 1e6:.0f} bytes per sample for eight series")
    assert time_ratio < 15
    assert peak < 300e6


def test_track_model_exceeds_camera_frame_rate(time_best_s, report):
    model = monitoring.load_track_model(Path(cases.__file__).parents[1] / "stored" / "track-v1.npz")
    table = cases.make_synthetic_table()
    rate = len(table["frame"]) / time_best_s(lambda: model.predict(table, threads=1), 3)
    report(f"{rate:,.0f} slices per second on one thread")
    assert rate > 10_000


@pytest.mark.parametrize("min_half_width", [20, 10])
@pytest.mark.parametrize("shape", cases.SHAPES)
def test_feature_accuracy(shape, min_half_width, report):
    errors = cases.compute_feature_errors(shape, 1000, np.random.default_rng(2025), min_half_width)
    accurate_fraction = (errors.max(axis=0) < 0.02).mean()
    report(f"maximum error {(100 * errors.max(axis=1)).round(1)}%; all within 2% in {accurate_fraction:.1%} of frames")
    assert errors.mean(axis=1).max() < 0.02


def test_information_accuracy(report):
    rng = np.random.default_rng(2025)
    max_error_nat = max(cases.compute_gaussian_errors_nat(*case, rng)[0].max() for case in 3 * cases.GAUSSIAN_CASES)
    rates = [cases.measure_false_positive_rate(*case, 100, rng) for case in cases.INDEPENDENT_CASES]
    report(f"maximum error {max_error_nat:.3f} nat; false positive rates {np.round(rates, 3)}")
    assert max_error_nat < 0.02
    assert max(rates) <= 0.05
