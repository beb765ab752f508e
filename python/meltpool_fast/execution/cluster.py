"""Independent jobs on a Dask cluster. Workers are sent all that they need, so they read none of the client's files."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import lru_cache
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any
lazy from compression import zstd

lazy import cloudpickle
lazy import dask
lazy import distributed

from meltpool_fast._utils.hashing import hash_source_code
from meltpool_fast.exceptions import InputError, MeltpoolError

# A client, a scheduler's address, or the file that `dask scheduler --scheduler-file` wrote.
type Client = distributed.Client | str | Path

# Outputs are consumed in order, so a slow job stalls the cluster unless each worker thread has a few more queued.
_JOBS_PER_THREAD = 3
_THREAD_COUNT_REFRESH_S = 1.0
_INSTALL_HINT = "install the same release of meltpool-fast for the scheduler and every worker"


class ClusterError(MeltpoolError):
    """A Dask cluster cannot be reached, or cannot run the job."""


@contextmanager
def connect_client(client: Client) -> Iterator[distributed.Client]:
    """Yield a connected client. One that is created here is also closed here."""
    try:
        is_valid = str(client).strip() and isinstance(client, str | Path | distributed.Client)
    except ImportError:
        raise ClusterError('a cluster needs Dask: pip install "meltpool-fast[cluster]"') from None
    if not is_valid:
        raise InputError(f"`client` must be a Dask client or a scheduler's address, not {client!r}")
    if isinstance(client, distributed.Client):
        yield client
        return
    is_file = str(client).lower().endswith(".json")
    if is_file and not Path(client).is_file():  # Dask would wait for it without a timeout.
        raise ClusterError(f"{client}: there is no such scheduler file: start the scheduler first")
    location = {"scheduler_file" if is_file else "address": str(client)}
    try:
        connection = distributed.Client(set_as_default=False, **location)
    except (OSError, ValueError, LookupError) as error:
        raise ClusterError(f"{client}: no Dask scheduler answers there: {_format_error(error)}") from None
    with connection:
        yield connection


def map_on_cluster[Job, Output](
    function: Callable[[Job], Output], jobs: Iterable[Job], client: Client
) -> Iterator[Output]:
    """Yield `function(job)` in order. Dask reassigns a lost worker's jobs, and workers may join at any time."""
    with connect_client(client) as connection:
        # The function is sent as bytes, so that a worker can compare source hashes before it unpickles anything.
        shared_arguments = hash_source_code(), cloudpickle.dumps(function)
        pending: deque[distributed.Future] = deque()
        max_pending, refreshed_s = 0, -inf
        try:
            for job in jobs:
                # A layer's substrate compresses well, and Dask copies a job several times in transit.
                payload = zstd.compress(pickle.dumps(job), level=1)
                # Dask advises scattering a large job, but scattered data is lost with its worker.
                with _translate_errors(), dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
                    if monotonic() - refreshed_s > _THREAD_COUNT_REFRESH_S:
                        max_pending = _JOBS_PER_THREAD * (sum(connection.nthreads().values()) or 1)
                        refreshed_s = monotonic()
                    pending.append(connection.submit(predict_batch, *shared_arguments, payload, pure=False))
                while pending and (len(pending) >= max_pending or pending[0].done()):
                    yield _wait_for_output(pending.popleft())
            while pending:
                yield _wait_for_output(pending.popleft())
        finally:
            for future in pending:
                future.release()


def predict_batch(source_hash: str, function: bytes, job: bytes) -> Any:
    """The task that a worker runs. Dask's dashboard shows this name."""
    if source_hash != hash_source_code():
        raise ClusterError(f"a worker's code differs from the client's: {_INSTALL_HINT}")
    return _load_function(function)(pickle.loads(zstd.decompress(job)))


_load_function = lru_cache(maxsize=2)(pickle.loads)


def _wait_for_output(future: distributed.Future) -> Any:
    with _translate_errors():
        return future.result()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise ClusterError("the same layers killed several workers: give each more memory, or fewer threads") from None
    except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
        raise ClusterError(f"the Dask scheduler was lost: {_format_error(error)}") from None
    except (ImportError, RuntimeError) as error:
        # An import that fails on the scheduler arrives as a RuntimeError.
        if isinstance(error, ImportError) or "deserialization" in str(error):
            raise ClusterError(f"the cluster cannot load the job: {_INSTALL_HINT}: {_format_error(error)}") from None
        raise


def _format_error(error: BaseException) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
