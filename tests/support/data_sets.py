"""Shared helpers for the tests of data sets and clusters."""

import subprocess
import time
from pathlib import Path

import numpy as np

import meltpool_fast as mp
from meltpool_fast.execution.data_set import DataSet
from support.cli import COMMAND

SETTINGS = {"material": "IN625", "spot_um": 80}


def make_tower(layer_count=6, side_mm=1.0, powers_w=None):
    """Return a leaning cylinder with rotating hatches, so that no two layers are equal."""
    powers_w = [195] * layer_count if powers_w is None else powers_w

    def make_layer(number):
        vectors = mp.patterns.place(mp.patterns.disc(side_mm), 0.03 * number, 0, angle_deg=67 * number)
        return mp.ScanPath.from_vectors(vectors, powers_w[number], 800, z_mm=0.04 * (number + 1), layer_um=40)

    return mp.Build.from_paths([make_layer(number) for number in range(len(powers_w))])


def read_files(directory):
    return {
        str(file.relative_to(directory)): file.read_bytes()
        for file in Path(directory).rglob("*")
        if file.is_file() and file.name != ".meltpool-lock"
    }


def assert_results_equal(result, expected):
    assert result.columns == expected.columns
    for name in expected.columns:
        np.testing.assert_array_equal(result[name], expected[name], name)
    assert result.conditions == expected.conditions
    assert set(result.assumptions) == set(expected.assumptions)


def read_points(directory):
    return mp.Result.join(DataSet(directory).results())


def start_command(arguments, directory):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *arguments.split()], cwd=directory, text=True, **streams)


def wait_until(condition, process=None):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return value
