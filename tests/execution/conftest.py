import pytest

import meltpool_fast as mp
from meltpool_fast.execution.data_set_job import predict_data_set
from support.data_sets import SETTINGS, make_tower


@pytest.fixture
def small_batches(monkeypatch):
    """Put two layers of the tower in each batch."""
    monkeypatch.setattr("meltpool_fast.execution.data_set_job.BATCH_POINT_COUNT", 4000)


@pytest.fixture(scope="session")
def long_job(tmp_path_factory):
    """The command's arguments for a scan file of eight batches, and the directory of an uninterrupted run."""
    directory = tmp_path_factory.mktemp("long")
    mp.write(make_tower(36, 18), directory / "tower.ovf")
    predict_data_set(mp.read(directory / "tower.ovf"), directory / "expected", **SETTINGS)
    return f"predict {directory / 'tower.ovf'} --material IN625 --spot 80", directory / "expected"
