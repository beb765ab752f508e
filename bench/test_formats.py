"""The speed and memory use of reading and writing scan files through the API."""

import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest

import meltpool_fast as mp
from measurement import measure_best_s

LAYER_COUNT, VECTOR_COUNT = 50, 20_000
EDGE_COUNTS = {"hatches": 0, "polylines": 4}  # Edges per polyline.
SETTINGS = {"power_w": 200, "speed_mm_s": 1000}
# The minimum rate, as a multiple of that of numpy.loadtxt or numpy.savetxt on the coordinates alone.
READ_TARGETS = {"binary.cli": 1, "binary.ilt": 0.5, "a.ovf": 1, "a.cli": 0.5, "a.3mf": 0.15, "a.scn": 0.03}
READ_TARGETS |= dict.fromkeys(["a.txt", "a.lsr", "a.csv"], 0.08)
WRITE_TARGETS = {"a.ovf": 2, "a.ilt": 0.6, "a.3mf": 0.4, "a.scn": 0.2}
WRITE_TARGETS |= dict.fromkeys(["a.cli", "a.txt", "a.lsr", "a.csv"], 1.5)


def make_points(layer, edge_count):
    """Make one block of hatches if `edge_count` is 0, and otherwise many open polylines."""
    shape = (VECTOR_COUNT // edge_count, edge_count + 1, 2) if edge_count else (VECTOR_COUNT, 2, 2)
    return np.random.default_rng(layer).uniform(0, 250, shape).round(3)


def iterate_binary_cli(edge_count, layers=LAYER_COUNT):
    yield b"$$HEADERSTART\n$$BINARY\n$$UNITS/1\n$$HEADEREND"
    for layer in range(layers):
        points = make_points(layer, edge_count)
        groups = points.reshape(len(points) if edge_count else 1, -1)
        fields = [1, 2, edge_count + 1] if edge_count else [1, VECTOR_COUNT]
        records = np.zeros(len(groups), [("id", "<u2"), ("fields", "<i4", len(fields)), ("xy", "<f4", groups.shape[1])])
        records["id"], records["fields"], records["xy"] = 130 if edge_count else 132, fields, groups
        yield np.uint16(127).tobytes() + np.float32(0.04 * (layer + 1)).tobytes() + records.tobytes()


def make_file(directory, name, edge_count):
    source = directory / "binary.cli"
    source.write_bytes(b"".join(iterate_binary_cli(edge_count)))
    if name == "binary.ilt":
        with zipfile.ZipFile(directory / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.write(source, "part.cli")
    elif name != "binary.cli":
        mp.write(mp.read(source, **SETTINGS), directory / name)
    return directory / name


def read_all_layers(file):
    file.touch()  # Invalidates the cache of extracted zip members.
    assert sum(map(len, mp.read(file, **SETTINGS))) == LAYER_COUNT * VECTOR_COUNT


def measure_numpy_rates(directory):
    """Return the rates of numpy.loadtxt and numpy.savetxt in vectors per second."""
    file, xy_mm = directory / "baseline.txt", make_points(0, 0).reshape(-1, 4)
    write_s = measure_best_s(lambda: np.savetxt(file, xy_mm, "%.3f"))
    return VECTOR_COUNT / measure_best_s(lambda: np.loadtxt(file)), VECTOR_COUNT / write_s


@pytest.mark.parametrize("shape", EDGE_COUNTS)
@pytest.mark.parametrize("name", READ_TARGETS)
def test_read_rate(time_best_s, report, tmp_path, name, shape):
    file = make_file(tmp_path, name, EDGE_COUNTS[shape])
    rate = (
        LAYER_COUNT
        * VECTOR_COUNT
        / time_best_s(lambda: read_all_layers(file), rounds=7 if READ_TARGETS[name] >= 0.5 else 1)
    )
    report(f"{rate / 1e6:.2f} million vectors per second")
    assert rate >= READ_TARGETS[name] * measure_numpy_rates(tmp_path)[0]


@pytest.mark.parametrize("name", WRITE_TARGETS)
def test_write_rate_with_per_vector_power(time_best_s, report, tmp_path, name):
    power_w = np.random.default_rng(0).uniform(100, 300, VECTOR_COUNT)
    source = mp.read(make_file(tmp_path, "binary.cli", 0), **SETTINGS)
    build = mp.Build.from_paths([path.with_power(power_w) for path in source])
    rate = LAYER_COUNT * VECTOR_COUNT / time_best_s(lambda: mp.write(build, tmp_path / name), rounds=1)
    report(f"{rate / 1e6:.2f} million vectors per second")
    np.testing.assert_allclose(mp.read(tmp_path / name)[-1].power_w, power_w, rtol=1e-6)
    assert rate >= WRITE_TARGETS[name] * measure_numpy_rates(tmp_path)[1]


@pytest.mark.parametrize("name", ["binary.cli", *WRITE_TARGETS])
def test_a_small_layer_is_read_in_half_the_time_of_its_prediction(report, tmp_path, name):
    rows, layers = mp.patterns.stripes(5, 10), 200
    source = tmp_path / "binary.cli"
    hatches = np.uint16(132).tobytes() + np.int32([1, len(rows)]).tobytes() + rows.astype("<f4").tobytes()
    heights = (np.uint16(127).tobytes() + np.float32(0.04 * (layer + 1)).tobytes() for layer in range(layers))
    source.write_bytes(next(iterate_binary_cli(0)) + b"".join(height + hatches for height in heights))
    build, file = mp.Build.from_paths(mp.read(source, **SETTINGS)), tmp_path / name
    write_s = measure_best_s(lambda: mp.write(build, file), 3) / layers if file != source else np.nan
    read_s = measure_best_s(lambda: (file.touch(), list(mp.read(file, **SETTINGS))), 3) / layers
    predict_s = measure_best_s(lambda: mp.predict(build[0], "IN625", spot_um=80, threads=1))
    report(f"read {read_s * 1e6:.0f} us, write {write_s * 1e6:.0f} us, predict {predict_s * 1e6:.0f} us")
    assert read_s < predict_s / 2


def read_in_subprocess(file):
    """Return the peak memory in MB, the time in s, and the lines of any error message."""
    script = (
        "import sys, meltpool_fast as mp\n"
        "try: sum(map(len, mp.read(sys.argv[1], 200, 1000)))\n"
        "except mp.MeltpoolError as error: print(error)\n"
        "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"
    )
    start_s = time.perf_counter()
    *error, peak_kb = subprocess.check_output([sys.executable, "-c", script, file], text=True).splitlines()
    return int(peak_kb) / 1e3, time.perf_counter() - start_s, error


requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@requires_linux
def test_memory_is_constant_and_time_linear_in_layer_count(report, tmp_path):
    measurements = []
    for layers in (LAYER_COUNT, 10 * LAYER_COUNT):
        with (tmp_path / "a.cli").open("wb") as stream:
            stream.writelines(iterate_binary_cli(4, layers))
        measurements.append(read_in_subprocess(tmp_path / "a.cli"))
        report(f"{layers} layers in {measurements[-1][0]:.0f} MB and {measurements[-1][1]:.2f} s")
    (small_mb, small_s, _), (large_mb, large_s, error) = measurements
    assert not error
    assert large_mb < small_mb + 15
    assert large_s < 10 * small_s


def write_zip_bomb(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("scan_1.xml", "w") as member:
        member.writelines([b" " * 2**20] * 600)


def write_entity_bomb(file):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    file.write_text(f'<!DOCTYPE Layer [<!ENTITY e0 "e">{entities}]><Layer>&e12;</Layer>')


CORRUPT_FILE_WRITERS = {
    "bomb.scn": write_zip_bomb,
    "bomb.xml": write_entity_bomb,
    "elements.xml": lambda file: file.write_bytes(b"<Layer>" + b"<a/>" * 8_000_000 + b"</Layer>"),
    "truncated.cli": lambda file: file.write_bytes(b"".join(iterate_binary_cli(4, 200))[:-7]),
    "layers.cli": lambda file: file.write_bytes(next(iterate_binary_cli(0)) + b"\x80\0\0\0" * 5_000_000),
    "line.csv": lambda file: file.write_bytes(b"x0_mm,y0_mm,x1_mm,y1_mm\n" + b"1" * 100_000_000),
}


@requires_linux
@pytest.mark.parametrize("name", CORRUPT_FILE_WRITERS)
def test_corrupt_file_is_rejected_within_2_s_and_500_mb(report, tmp_path, name):
    CORRUPT_FILE_WRITERS[name](tmp_path / name)
    peak_mb, time_s, error = read_in_subprocess(tmp_path / name)
    report(f"{peak_mb:.0f} MB and {time_s:.2f} s")
    assert (len(error), peak_mb < 500, time_s < 2) == (1, True, True), (error, peak_mb, time_s)
