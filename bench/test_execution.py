"""Whole builds through the command: a billion points, real files, and the sequential fraction of the work."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pytest
lazy from distributed import Client

import meltpool_fast as mp
from support.cli import COMMAND

# A short run of the billion points takes this fraction of its layers, and of its time limit.
FRACTION = float(os.environ.get("MELTPOOL_BILLION_SHARE", 1))
SCAN_FILES = Path(os.environ.get("MELTPOOL_DATA", Path(__file__).parents[2] / "shared" / "data"), "scanfiles")
REAL_FILES = {"torus": "3mf/adsk_torus.3mf", "supports": "ilt/box_blocksupport.ilt --power 195 --speed 800"}
POINT_BYTES = 47


def write_cylinders(directory, layer_count, diameter_mm=26.6):
    """Write nine cylinders in rotating 5 mm stripes with contours: a million points per layer by default."""
    outline = mp.patterns.polygon(diameter_mm, 120)
    edges = np.vstack([mp.patterns.place(outline, 32 * x, 32 * y) for x in range(3) for y in range(3)])

    def load_layer(number):
        vectors = np.vstack([mp.Hatching(0.1, stripe_mm=5).fill_outlines(edges, number), edges])
        return mp.ScanPath.from_vectors(vectors, 195, 800, z_mm=0.04 * (number + 1), layer=number, layer_um=40)

    mp.write(mp.Build(range(layer_count), load_layer), file := directory / f"cylinders-{layer_count}.ovf")
    return str(file)


def get_scan_file(name, directory):
    if name == "cylinders":
        return write_cylinders(directory, 24)
    if not SCAN_FILES.is_dir():
        pytest.skip(f"the external data is not at {SCAN_FILES}")
    return f"{SCAN_FILES}/{REAL_FILES[name]}"


class Measurement(NamedTuple):
    point_count: int
    wall_s: float
    cpu_s: float
    peak_bytes: int


def measure_command(arguments, output):
    """Measure the whole process of `meltpool predict`, and remove its output."""
    command = [*COMMAND, "predict", *arguments.split(), "--material", "IN625", "--spot", "80", "-o", output]
    start_s, before, peak_bytes = time.perf_counter(), os.times(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            # The peak that wait4 gives would count this process's memory, which the child has until it starts.
            with suppress(OSError, TypeError):
                peak_bytes = 1024 * int(
                    re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
                )
            time.sleep(0.02)
        wall_s, stdout, after = time.perf_counter() - start_s, process.stdout.read(), os.times()
    assert process.returncode == 0
    shutil.rmtree(output) if output.is_dir() else output.unlink()
    cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
    return Measurement(int(stdout.split()[0].replace(",", "")), wall_s, cpu_s, peak_bytes)


@pytest.mark.parametrize("options", ["", "--summaries-only"], ids=["points", "summaries"])
def test_billion_points_fit_the_time_and_memory_targets(report, tmp_path, options):
    if not options and shutil.disk_usage(tmp_path).free < 1.1e9 * FRACTION * POINT_BYTES:
        pytest.skip(f"the points need {FRACTION * POINT_BYTES:g} GB of disk")
    layer_count = round(1000 * FRACTION)
    small, large = (
        measure_command(f"{write_cylinders(tmp_path, count)} --threads 2 --pixels 16384 {options}", tmp_path / "out")
        for count in (max(layer_count // 20, 12), layer_count)
    )
    report(
        f"{large.point_count:,} points in {large.wall_s:.1f} s ({large.cpu_s:.1f} core-s) and "
        f"{large.peak_bytes / 1e6:.0f} MB; {small.point_count:,} in {small.peak_bytes / 1e6:.0f} MB"
    )
    assert large.point_count >= 1e9 * FRACTION
    assert large.peak_bytes < 2e9
    # The peak depends a little on which stages of the layers in flight coincide.
    assert large.peak_bytes < 1.25 * small.peak_bytes
    assert large.wall_s < 600 * FRACTION


def test_memory_is_independent_of_the_layer_count(report, tmp_path):
    small, large = (
        measure_command(f"{write_cylinders(tmp_path, count, 2)} --threads 1", tmp_path / "out") for count in (300, 3000)
    )
    report(f"300 layers in {small.peak_bytes / 1e6:.0f} MB, and 3,000 in {large.peak_bytes / 1e6:.0f} MB")
    assert large.peak_bytes < 1.1 * small.peak_bytes


@pytest.mark.parametrize("output", ["out", "out.parquet"])
@pytest.mark.parametrize("name", ["cylinders", *REAL_FILES])
def test_second_thread_speeds_up_the_command(report, tmp_path, name, output):
    file = get_scan_file(name, tmp_path)
    serial, parallel = (measure_command(f"{file} --threads {threads}", tmp_path / output) for threads in (1, 2))
    # Even with --threads 1 the output is written on another core, so the time on one core is the core-seconds.
    report(
        f"{serial.point_count:,} points: one thread {serial.wall_s:.2f} s ({serial.cpu_s:.2f} core-s), "
        f"two {parallel.wall_s:.2f} s ({parallel.cpu_s:.2f} core-s, {parallel.peak_bytes / 1e6:.0f} MB)"
    )
    assert serial.cpu_s / parallel.wall_s > (1.6 if name == "cylinders" else 1)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The scheduler's file, and the processes of the scheduler and of two workers."""
    pytest.importorskip("distributed")
    file, dask = tmp_path_factory.mktemp("dask") / "scheduler.json", Path(sys.executable).with_name("dask")
    shared = f"--scheduler-file {file} --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    processes = []
    with ExitStack() as stack:
        for role in ("scheduler --port 0", *["worker --nthreads 1 --no-nanny"] * 2):
            process = stack.enter_context(
                subprocess.Popen([dask, *f"{role} {shared}".split()], stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            processes.append(psutil.Process(process.pid))
        with Client(scheduler_file=file) as client:
            client.wait_for_workers(2, 120)
            client.run(exec, "import meltpool_fast.execution.data_set_job")
        yield json.loads(file.read_text())["address"], processes


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cylinders", ""),
        ("cylinders", "--summaries-only --half-space"),
        *((name, "--summaries-only") for name in ("cylinders", *REAL_FILES)),
    ],
)
def test_client_fraction_of_cluster_work_is_small(report, tmp_path, monkeypatch, cluster, name, options):
    """All of the client's work counts as sequential, except its start-up, which a job of one layer measures."""
    monkeypatch.setenv("DASK_DISTRIBUTED__CLIENT__DIRECT_TO_WORKERS", "True")
    address, processes = cluster
    job = f"{get_scan_file(name, tmp_path)} --scheduler {address} --pixels 16384 {options}"
    first = mp.read(job.split()[0], 195, 800).layer_numbers[0]
    start = measure_command(f"{job} --layers {first}", tmp_path / "out")
    before = np.array([sum(process.cpu_times()[:2]) for process in processes])
    whole = measure_command(job, tmp_path / "out")
    scheduler_s, *workers_s = np.array([sum(process.cpu_times()[:2]) for process in processes]) - before
    client_s = whole.cpu_s - start.cpu_s
    fraction = client_s / (client_s + sum(workers_s))
    report(
        f"core-seconds: client {client_s:.2f}, scheduler {scheduler_s:.2f}, workers {sum(workers_s):.2f}; the client's "
        f"{fraction:.1%} feeds {1 / fraction - 1:.1f} worker cores"
    )
    assert min(workers_s) > 0.25 * sum(workers_s)
    assert name != "cylinders" or fraction < (0.1 if options else 0.25)
