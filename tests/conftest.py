import os
from pathlib import Path

import pytest
from hypothesis import settings

import meltpool_fast as mp

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Third-party data files, which are not in the repository: $MELTPOOL_DATA, or shared/data beside the checkout."""
    directory = Path(os.environ.get("MELTPOOL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip(f"the third-party data is not at {directory}")
    return directory


@pytest.fixture
def write_file(tmp_path):
    """Writes text or bytes to a file in a temporary directory."""

    def write_file(name, content):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return write_file


@pytest.fixture
def read_layers(write_file):
    """Reads every layer of a file that has this name and content."""
    return lambda name, content, **options: list(mp.read(write_file(name, content), **options))
