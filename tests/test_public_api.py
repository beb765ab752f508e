"""The package's public names: their documentation, and what importing them costs."""

import inspect
import os
import re
import subprocess
import sys
from importlib.metadata import version

import pytest

import meltpool_fast as mp


def list_public_functions():
    modules = [mp, mp.monitoring]
    members = [getattr(module, name) for module in modules for name in module.__all__]
    members += [member for member in vars(mp.patterns).values() if inspect.getmodule(member) is mp.patterns]
    return [member for member in members if inspect.isfunction(member) and not member.__name__.startswith("_")]


@pytest.mark.parametrize("function", list_public_functions(), ids=lambda function: function.__name__)
def test_every_argument_is_documented(function):
    """Each has a line under `Args:`, or is named in backticks in a docstring without that section."""
    docstring = inspect.getdoc(function)
    pattern = r"(?m)^ {4}([*\w, ]+):" if "Args:" in docstring else r"`(\w+)`"
    documented = re.findall(r"\w+", " ".join(re.findall(pattern, docstring)))
    assert inspect.signature(function).parameters.keys() - documented == set()


def test_the_version_is_the_distributions():
    assert mp.__version__ == version("meltpool-fast")


def test_a_prediction_imports_no_heavy_library():
    script = (
        "import sys, meltpool_fast as mp;"
        "mp.predict(mp.ScanPath.from_vectors([0, 0, 1, 0], 200, 800), 'IN625', spot_um=80).to_arrow();"
        "print(*{'sklearn', 'scipy', 'matplotlib', 'pandas'} & set(sys.modules), end='')"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == ""


@pytest.mark.parametrize("user_variables", [{}, {"GOMP_SPINCOUNT": "7"}])
def test_loading_the_core_leaves_the_environment_unchanged(user_variables):
    script = "import os; before = dict(os.environ); import meltpool_fast._core; assert dict(os.environ) == before"
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    assert subprocess.run([sys.executable, "-c", script], env=environment | user_variables).returncode == 0
