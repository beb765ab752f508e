"""Predicting a written file gives the original's sizes within 1%, or writing has named the cause."""

import re
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import meltpool_fast as mp
from meltpool_fast.io.scan.raw_layer import GeometryType, RawLayer, concatenate_layers
from meltpool_fast.io.scan.registry import FORMATS
from meltpool_fast.scan.layer_timing import LayerTimer
from meltpool_fast.scan.path import Kind
from support.raw_builds import load_raw_layers

WRITABLE = [
    name for name, scan_format in FORMATS.items() if scan_format.is_writable and name != "xml"
]  # It equals scn.
SCANNER_SETTINGS = (
    {},
    {"jump_speed_mm_s": 3000, "jump_delay_s": 2e-4, "mark_delay_s": 1e-4, "polygon_delay_s": 5e-5},
    {"jump_speed_mm_s": 4000, "jump_delay_s": 3e-4, "laser_on_delay_s": 2e-4, "laser_off_delay_s": 5e-5},
    {"mark_delay_s": 2e-4, "laser_on_delay_s": 5e-5, "laser_off_delay_s": 1.5e-4, "polygon_delay_s": 3e-5},
    {"skywriting_mode": 3, "skywriting_limit_deg": 45, "run_in_s": 4e-4, "run_out_s": 3e-4, "polygon_delay_s": 3e-5},
    {"focus_mm": 2.0},
    {"point_distance_mm": 0.06, "point_exposure_s": 5e-5},
)


def make_random_part(rng, part, features):
    """Return a contour, hatches and spots, side by side with those of the other parts."""
    x_mm = 4.0 * part + rng.uniform(0, 0.1)
    contour = mp.patterns.polyline([[x_mm, 0], [x_mm + 2.03, 0], [x_mm + 2.03, 1.01], [x_mm, 1.01], [x_mm, 0]])
    hatches = mp.patterns.serpentine(1.83, 5) + [x_mm + 0.1, 0.2] * 2
    spots = np.tile([[x_mm + 0.2 * index, 1.5] for index in range(1, 4)], 2)
    power_w = rng.choice([180.0, 200, 220], len(hatches))
    shared = {
        "part": part,
        "laser": features["lasers"][part],
        "spot_um": rng.choice(features["spots_um"]),
        "speed_mm_s": rng.uniform(800, 950),
        **features["scanner"],
    }
    end_power_w = power_w * 1.2 if features["ramps"] else np.nan
    records = [
        RawLayer(contour, power_w=150.0, kind=Kind.CONTOUR, geometry=GeometryType.OPEN, **shared),
        RawLayer(
            hatches, power_w=power_w, end_power_w=end_power_w, pause_s=features["dwell_s"] * np.eye(5)[2], **shared
        ),
    ]
    if features["spots"]:
        records.append(RawLayer(spots, power_w=200.0, exposure_s=1e-4, geometry=GeometryType.SPOTS, **shared))
    return records


@cache
def make_random_build(seed):
    rng = np.random.default_rng(seed)
    features = {name: rng.random() < 0.5 for name in ("ramps", "spots")}
    features["lasers"] = [(0, 0), (0, 1), (2, 1), (1, 1)][rng.integers(4)]
    features |= {"dwell_s": rng.choice([0, 2e-3]), "scanner": SCANNER_SETTINGS[seed % len(SCANNER_SETTINGS)]}
    features["spots_um"] = [70.0, 80.0, 95.0] if seed % 4 == 1 else [80.0]
    numbers = np.cumsum(rng.choice([1, 1, 3], 3)) - 1
    layers = {
        int(number): concatenate_layers([*make_random_part(rng, part, features) for part in range(2)])
        for number in numbers
    }
    waits_s = {number: rng.choice([0.5, 3, 60]) for number in layers} if rng.random() < 0.6 else {}
    build = load_raw_layers(layers, waits_s)
    return build, mp.predict(build, "IN718", threads=1)


def list_waits_s(build):
    timer, waits_s = LayerTimer(), []
    for path in build:
        waits_s.append(timer.compute_wait(path).duration_s)
        timer.finish_layer(path)
    return waits_s[1:]


def list_beams_um(build):
    """Return the distinct spot sizes of each layer, widened by any focus offset."""
    spots_um = []
    for path in build:
        focus_mm = 0 if path.focus_mm is None else path.focus_mm
        rayleigh_mm = np.pi * (path.spot_um.clip(1) / 2e3) ** 2 / 1.177e-3
        spots_um += [*np.unique((path.spot_um * np.hypot(1, focus_mm / rayleigh_mm))[path.power_w > 0].round(1))]
    return spots_um


# Each quantity that changes a prediction, by the words with which a warning names its loss.
CAUSES = {
    "spot size": list_beams_um,
    "thickness": lambda build: [path.layer_um for path in build],
    "time between layers": list_waits_s,
    "laser numbers": lambda build: [*np.unique(path.laser[path.power_w > 0]) for path in build],
}


def write_build(build, directory, name):
    """Return the file and the warnings. Without a suffix, a format can write one file per layer or per laser."""
    is_directory = name in ("ornl", "3dthesis")
    file = directory / ("out" if is_directory else f"out{(*FORMATS[name].suffixes, '.ovf')[0]}")
    return file, mp.write(build, file, format=name)


@pytest.mark.parametrize("name", WRITABLE)
@pytest.mark.parametrize("seed", range(len(SCANNER_SETTINGS)))
def test_written_build_gives_the_same_prediction_or_names_the_cause(tmp_path, seed, name):
    build, expected = make_random_build(seed)
    file, warnings = write_build(build, tmp_path, name)
    actual_build, losses = mp.read(file), [text for text in warnings if "cannot hold" in text]
    if any("cannot hold the spot size" in text for text in losses):
        assert not actual_build[0].spot_um.any()
        actual_build = mp.read(file, spot_um=80)
        if list_beams_um(actual_build) == list_beams_um(build):
            losses = [text for text in losses if "spot size" not in text]
    for words, measure in CAUSES.items():
        actual, original = measure(actual_build), measure(build)
        is_lost = len(actual) != len(original) or not np.allclose(actual, original, rtol=1e-3, atol=1e-3)
        assert is_lost == any(re.search(f"cannot hold [^:]*{words}", text) for text in losses), (words, losses)
        if is_lost:
            return
    actual = mp.predict(actual_build, "IN718", threads=1)
    assert len(actual) == len(expected)
    actual_rows, expected_rows = (np.lexsort((r["t_s"], r["laser"], r["z_mm"].round(4))) for r in (actual, expected))
    for column in ("x_mm", "y_mm"):
        assert_allclose(actual[column][actual_rows], expected[column][expected_rows], atol=2e-3)
    is_compared = actual["in_range"][actual_rows] & expected["in_range"][expected_rows]
    assert is_compared.sum() >= 0.95 * expected["in_range"].sum()
    # Steps differ from their ramp by up to 0.5% in power, which moves the point at which two pools merge.
    summarize, limit = (np.median, 0.02) if any("ramps" in text for text in losses) else (np.max, 0.01)
    for column in ("width_um", "depth_um", "length_um", "volume_mm3"):
        sizes, expected_sizes = actual[column][actual_rows][is_compared], expected[column][expected_rows][is_compared]
        assert summarize(abs(sizes - expected_sizes) / expected_sizes.clip(1e-9)) < limit, column
