"""The selection of the kernels' instruction set. It happens at import, so each case needs a process of its own."""

import os
import subprocess
import sys

import pytest

from meltpool_fast import _core

SUPPORTED_SETS = _core.runtime.list_instruction_sets()
PRINT_SELECTION = """
import meltpool_fast as mp
try:
    mp.patterns.serpentine(1, 2)
except mp.InputError as error:
    print(error)
else:
    from meltpool_fast import _core
    print(_core.runtime.get_instruction_set())
"""


def run_python(instruction_set, *arguments, cwd=None):
    environment = os.environ | {"MELTPOOL_ISA": instruction_set}
    process = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return process.stdout.strip()


@pytest.mark.parametrize("name", SUPPORTED_SETS[1:])
def test_marked_tests_pass_with_the_other_instruction_sets(name, pytestconfig):
    run_python(name, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "instruction_set", cwd=pytestconfig.rootpath)


@pytest.mark.instruction_set
def test_the_requested_or_else_the_widest_instruction_set_is_selected():
    assert _core.runtime.get_instruction_set() == (os.environ.get("MELTPOOL_ISA", "").lower() or SUPPORTED_SETS[0])


@pytest.mark.parametrize(("name", "expected"), [("BaseLine", "baseline"), ("", SUPPORTED_SETS[0])])
def test_the_name_is_case_insensitive_and_may_be_empty(name, expected):
    assert run_python(name, "-c", PRINT_SELECTION) == expected


def test_an_unknown_instruction_set_raises_an_input_error_that_lists_the_supported_ones():
    message = run_python("foo", "-c", PRINT_SELECTION)
    assert message == f"MELTPOOL_ISA is 'foo', but this processor supports only {', '.join(SUPPORTED_SETS)}"
