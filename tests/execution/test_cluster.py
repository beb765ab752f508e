"""A real Dask cluster of two worker processes, on loopback."""

import os
import random
import signal
import socket
import sys
from importlib.util import find_spec

import pytest
lazy import dask
lazy from distributed import Client, LocalCluster

import meltpool_fast as mp
from meltpool_fast.execution.cluster import ClusterError, map_on_cluster
from meltpool_fast.execution.data_set_job import predict_data_set
from support.data_sets import SETTINGS, assert_results_equal, make_tower, read_files, start_command, wait_until

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
needs_dask = pytest.mark.skipif(not find_spec("distributed"), reason="the cluster extra is not installed")


@pytest.fixture(scope="module")
def client():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_missing_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(mp.MeltpoolError, match=r"meltpool-fast\[cluster\]"):
        mp.predict(make_tower(), client="tcp://127.0.0.1:0", **SETTINGS)


@needs_dask
def test_cluster_results_equal_local_results(client):
    assert_results_equal(
        mp.predict(make_tower()[2:], client=client, **SETTINGS), mp.predict(make_tower()[2:], **SETTINGS)
    )
    build, settings = make_tower(2, 0.3), SETTINGS | {"absorptivity": 0.4, "refinement": 0.5}
    assert_results_equal(mp.simulate(build, client=client, progress=print, **settings), mp.simulate(build, **settings))


@needs_dask
def test_worker_error_keeps_its_type_and_message(client):
    with pytest.raises(mp.MissingSettingError, match="`spot_um`"):
        mp.predict(make_tower()[0], "IN625", client=client)


@needs_dask
def test_worker_with_different_source_is_rejected(client, monkeypatch, tmp_path):
    monkeypatch.setattr("meltpool_fast.execution.cluster.hash_source_code", lambda: "another release")
    with pytest.raises(ClusterError, match="same release"):
        predict_data_set(make_tower(), tmp_path / "out", client=client, **SETTINGS)
    assert not list(tmp_path.iterdir())


@needs_dask
def test_pending_jobs_are_bounded(client):
    jobs = iter(range(1000))
    outputs = map_on_cluster(str, jobs, client)
    assert [next(outputs), next(outputs)] == ["0", "1"]
    outputs.close()
    assert next(jobs) <= 8


@needs_dask
def test_large_job_is_sent_without_a_warning(client):
    assert list(map_on_cluster(len, [random.Random(0).randbytes(12_000_000)], client)) == [12_000_000]


@needs_dask
def test_lost_scheduler_raises_cluster_error():
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):

        def iterate_jobs():
            yield 1
            cluster.sync(cluster.scheduler.close)

        with pytest.raises(ClusterError, match="scheduler was lost"):
            list(map_on_cluster(str, iterate_jobs(), client))


@needs_dask
def test_unreachable_scheduler_is_named(tmp_path):
    with socket.socket() as unused_socket, dask.config.set({"distributed.comm.timeouts.connect": "100ms"}):
        unused_socket.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}", str(tmp_path / "absent.json")):
            with pytest.raises(ClusterError, match=address):
                mp.predict(make_tower(), client=address, **SETTINGS)
    with pytest.raises(mp.InputError, match="Dask client"):
        mp.predict(make_tower(), client=2, **SETTINGS)


@needs_dask
def test_command_survives_a_killed_worker(client, long_job, tmp_path):
    job, expected = long_job
    pids = client.run(os.getpid)
    client.write_scheduler_file(tmp_path / "scheduler.json")
    command = start_command(f"{job} -o out --scheduler scheduler.json", tmp_path)
    wait_until((tmp_path / "out/maps/0000000.parquet").exists, command)
    busy = wait_until(lambda: [worker for worker, tasks in client.processing().items() if tasks], command)
    os.kill(pids[busy[0]], signal.SIGKILL)
    stdout, stderr = command.communicate()
    assert "Wrote out" in stdout, stderr
    assert busy[0] not in client.nthreads()
    assert read_files(tmp_path / "out") == read_files(expected)


@needs_dask
def test_job_that_kills_every_worker_raises_cluster_error(client):
    with pytest.raises(ClusterError, match="more memory"):
        list(map_on_cluster(os._exit, [1], client))
