import importlib
import os
import sys
from pathlib import Path

import pytest

FIGURES = []


@pytest.fixture(scope="session")
def yardstick():
    """An untuned history sum and three layers: $MELTPOOL_YARDSTICK, or shared/yardstick beside the checkout."""
    directory = Path(os.environ.get("MELTPOOL_YARDSTICK", Path(__file__).parents[2] / "shared" / "yardstick"))
    if not directory.is_dir():
        pytest.skip(f"the yardstick is not at {directory}")
    sys.path.append(str(directory))
    module = importlib.import_module("yardstick")
    module._library()  # Loaded now, so that threadpoolctl finds its OpenMP.
    return module


@pytest.fixture
def time_best_s(benchmark):
    """Return a function that times a callable through pytest-benchmark, and returns its best time."""

    def time_best_s(function, rounds=7):
        benchmark.pedantic(function, rounds=rounds, warmup_rounds=1 if rounds > 1 else 0)
        return benchmark.stats["min"]

    return time_best_s


@pytest.fixture
def report(request):
    """Return a function that adds a line to the figures that are printed at the end."""
    return lambda line: FIGURES.append(f"{request.node.name}: {line}")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    for line in FIGURES:
        terminalreporter.line(line)
