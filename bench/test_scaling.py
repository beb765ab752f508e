"""Each common command and function, on a small part and on one with 100 times the points."""

import subprocess
from collections import deque

import numpy as np
import pytest

import meltpool_fast as mp
from measurement import measure_best_s, measure_startup_s
from meltpool_fast import patterns
from support.cli import COMMAND

SIZES = {"small": (5, 10), "large": (25, 40)}
PROCESS = {"material": "IN625", "spot_um": 80}
JOB = "--material IN625 --spot 80"


def make_funnel(diameter_mm, layers):
    """Return a round part that widens with height, with a contour around its rotating hatches."""

    def make_layer(number):
        layer_diameter_mm = diameter_mm + 0.03 * number
        hatch = patterns.disc(layer_diameter_mm - 0.1)
        hatch -= np.tile(hatch.reshape(-1, 2).mean(axis=0), 2)
        contour = patterns.polygon(layer_diameter_mm, 200)
        contour -= np.tile(contour[:, :2].mean(axis=0), 2)
        xy_mm = np.vstack([patterns.place(hatch, angle_deg=67 * number), contour])
        kind = np.arange(len(xy_mm)) >= len(hatch)
        return mp.ScanPath.from_vectors(xy_mm, 195, 800, kind=kind.astype(int), z_mm=0.04 * (number + 1), layer_um=40)

    return mp.Build.from_paths([make_layer(number) for number in range(layers)])


class Part:
    def __init__(self, directory, diameter_mm, layers):
        self.directory = directory
        mp.write(make_funnel(diameter_mm, layers), directory / "part.ovf")
        self.build = mp.read(directory / "part.ovf")
        self.result = mp.predict(self.build, **PROCESS)
        for suffix in ("parquet", "csv"):
            mp.write_results(self.result, directory / f"saved.{suffix}")
        self.data_set = mp.predict_data_set(self.build, directory / "run", **PROCESS)
        top = self.build[-1]
        self.probes = np.random.default_rng(0).uniform(
            [-diameter_mm / 2, -diameter_mm / 2, 0, 0],
            [diameter_mm / 2, diameter_mm / 2, top.end_s.max(), 0.2],
            (len(self.result) // 40, 4),
        )


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return [Part(tmp_path_factory.mktemp(name), *size) for name, size in SIZES.items()]


def make_command_job(arguments):
    return lambda part: subprocess.run(
        [*COMMAND, *arguments.split()], cwd=part.directory, check=True, capture_output=True
    )


JOBS = {
    "meltpool info": make_command_job("info part.ovf"),
    "meltpool convert": make_command_job("convert part.ovf out.3mf"),
    "meltpool predict -o .parquet": make_command_job(f"predict part.ovf {JOB} -o out.parquet"),
    "meltpool predict -o .csv": make_command_job(f"predict part.ovf {JOB} -o out.csv"),
    "meltpool predict --report": make_command_job(f"predict part.ovf {JOB} --report out.html"),
    "meltpool report": make_command_job("report saved.parquet -o out.html"),
    "meltpool optimize": make_command_job(f"optimize part.ovf {JOB} -o out.ovf"),
    "read": lambda part: deque(mp.read(part.directory / "part.ovf"), 0),
    "write": lambda part: mp.write(part.build, part.directory / "out.cli"),
    "predict": lambda part: mp.predict(part.build, **PROCESS),
    "predict with intervals": lambda part: mp.predict(part.build, intervals=True, **PROCESS),
    "temperature_rise at random": lambda part: mp.temperature_rise(part.build[-1], *part.probes.T),
    "write_results .parquet": lambda part: mp.write_results(part.result, part.directory / "out.parquet"),
    "write_results .csv": lambda part: mp.write_results(part.result, part.directory / "out.csv"),
    "write_results .vtp": lambda part: mp.write_results(part.result, part.directory / "out.vtp"),
    "read_results .parquet": lambda part: mp.read_results(part.directory / "saved.parquet"),
    "read_results .csv": lambda part: mp.read_results(part.directory / "saved.csv"),
    "DataSet.results": lambda part: deque(mp.DataSet(part.directory / "run").results(), 0),
    "to_pandas": lambda part: part.result.to_pandas(),
    "defect_risks": lambda part: mp.defect_risks(part.result),
    "find_defects": lambda part: mp.find_defects(part.result),
    "write_report": lambda part: mp.write_report(part.result, part.directory / "out.html"),
    "plot_layer": lambda part: mp.plot_layer(part.result).savefig(part.directory / "out.png"),
    "plot_trends": lambda part: mp.plot_trends(part.result).savefig(part.directory / "out.png"),
}
# The maximum time of each job on the large part, in predictions of that part. A command also gets its startup time.
MAX_PREDICTIONS = {
    "meltpool optimize": 35,
    "meltpool predict -o .csv": 6,
    "write_results .csv": 4,
    "read_results .csv": 4,
    "meltpool predict -o .parquet": 2,
    "meltpool predict --report": 2,
    "predict": 1.3,
    "predict with intervals": 1.5,
    "temperature_rise at random": 2,
    "write_results .vtp": 1.5,
    "meltpool info": 0.1,
    "meltpool convert": 0.3,
    "read": 0.1,
    "write": 0.1,
}
DEFAULT_MAX_PREDICTIONS = 1


@pytest.mark.parametrize("name", JOBS)
def test_time_is_bounded_by_the_prediction_and_linear_in_the_point_count(parts, report, name):
    small, large = parts
    small_s, large_s = (measure_best_s(lambda part=part: JOBS[name](part), 3) for part in parts)
    predict_s = measure_best_s(lambda: JOBS["predict"](large), 2)
    startup_s = 2 * measure_startup_s() if name.startswith("meltpool") else 0
    report(
        f"{len(small.result):,} points {small_s:.3f} s; {len(large.result):,} points {large_s:.2f} s, "
        f"or {large_s / predict_s:.2f} predictions"
    )
    assert large_s <= startup_s + MAX_PREDICTIONS.get(name, DEFAULT_MAX_PREDICTIONS) * predict_s
    assert large_s / len(large.result) <= 2 * small_s / len(small.result)
