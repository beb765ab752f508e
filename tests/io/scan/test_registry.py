import subprocess
import sys

import pytest

from meltpool_fast.io.byte_source import ByteSource
from meltpool_fast.io.scan.registry import FileSample, detect_format
from support import scan_samples as samples

FORMAT_MODULES = {"cli", "ilt", "lsr", "oasis", "ornl", "ovf", "threemf", "vector_table", "xypt"}


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "a.cli": "cli",
        "a.ovf": "ovf",
        "ornl.txt": "ornl",
        "a.lsr": "lsr",
        "xypt.csv": "xypt",
        "table.csv": "table",
    }.items(),
)
def test_format_is_detected_from_content(write_file, name, expected):
    assert detect_format(FileSample(ByteSource.from_file(write_file("unnamed", samples.FILES[name])))) == expected


@pytest.mark.parametrize(("name", "expected"), [("a.ovf", "ovf"), ("xypt.csv", "xypt")])
def test_reading_imports_only_the_modules_of_that_format(write_file, name, expected):
    script = "import sys, meltpool_fast as mp; mp.read(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", script, write_file(name, samples.FILES[name])], text=True
    ).split()
    assert {module.removeprefix("meltpool_fast.io.scan.") for module in modules} & FORMAT_MODULES == {expected}
