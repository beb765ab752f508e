"""An ordered parallel map over threads, which run concurrently because the core releases the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
lazy from concurrent.futures import Future, ThreadPoolExecutor

from meltpool_fast import _core
from meltpool_fast._utils.validation import validate_threads


def resolve_thread_count(threads: int | None) -> int:
    """Return `threads`, or OpenMP's setting if it is None."""
    return validate_threads(threads) or _core.runtime.get_default_thread_count()


def map_in_threads[Job, Output](
    function: Callable[[Job], Output],
    jobs: Iterable[Job],
    threads: int | None,
    is_exclusive: Callable[[Job], bool] = lambda _: False,
) -> Iterator[Output]:
    """Yield `function(job)` in order. At most two jobs per thread are pending, and an error or Ctrl-C cancels them.

    An exclusive job waits for the pending ones, and then runs on the calling thread.
    """
    thread_count = resolve_thread_count(threads)
    if thread_count == 1 or (isinstance(jobs, Sized) and len(jobs) <= 1):
        yield from map(function, jobs)
        return
    pool = ThreadPoolExecutor(thread_count)
    pending: deque[Future[Output]] = deque()
    try:
        for job in jobs:
            if not (exclusive := is_exclusive(job)):
                pending.append(pool.submit(function, job))
            while pending and (exclusive or len(pending) > 2 * thread_count or pending[0].done()):
                yield pending.popleft().result()
            if exclusive:
                yield function(job)
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
