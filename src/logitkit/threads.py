"""A pool of threads for the length of one job, with BLAS held to one thread meanwhile.

Work is cut into pieces by the size of the data alone and added up in order, so the number of
threads cannot change a result.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, lru_cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Results that wait to be added up hold about this many numbers in all.
WAITING_NUMBERS = 1_000_000


@lru_cache(maxsize=1)
def _blas_libraries(has_scipy: bool) -> list[Any]:
    """SciPy has a BLAS of its own, which is loaded with its linear algebra."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _BlasLimit:
    """The BLAS thread count is global, so the first job lowers it and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._jobs = threading.Lock(), 0
        self._counts: dict[str, tuple[Any, int]] = {}  # each library's own count, by its path

    def acquire(self) -> int:
        """Return the number of threads that the user, or joblib, allows."""
        with self._lock:
            for library in _blas_libraries("scipy.linalg" in sys.modules):
                if library.filepath not in self._counts:
                    self._counts[library.filepath] = library, library.num_threads
                    library.set_num_threads(1)
            self._jobs += 1
            return min((count for _, count in self._counts.values()), default=os.cpu_count() or 1)

    def release(self) -> None:
        with self._lock:
            self._jobs = max(self._jobs - 1, 0)
            while self._counts and not self._jobs:
                library, count = self._counts.popitem()[1]
                library.set_num_threads(count)

    def after_fork(self) -> None:
        self._lock, self._jobs, _job.pool = threading.Lock(), 0, None
        self.release()


@cache
def linalg() -> Any:
    """Import `scipy.linalg`, and hold its BLAS to one thread too if a job is under way."""
    import scipy.linalg

    _hold.acquire()
    _hold.release()
    return scipy.linalg


class _Job(threading.local):
    """A pool's own threads see no pool, so nested work runs in line and cannot deadlock."""

    active = False
    has_limited_blas = True
    threads = 1
    pool: ThreadPoolExecutor | None = None


def _mark_worker() -> None:
    _job.active = True


_hold, _job = _BlasLimit(), _Job()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.after_fork)


def parallel(threads: int | None = None) -> AbstractContextManager[None]:
    """Let `in_order` use `threads` threads: by default as many as BLAS is allowed."""
    return nullcontext() if _job.active else _new_job(threads)


@contextmanager
def _new_job(threads: int | None) -> Iterator[None]:
    _job.active, _job.threads, _job.has_limited_blas = True, threads or 0, False
    try:
        yield
    finally:
        pool, _job.pool, _job.active, _job.threads = _job.pool, None, False, 1
        if pool:
            pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C returns at once
        if _job.has_limited_blas:
            _hold.release()
        _job.has_limited_blas = True


def limit_blas_threads() -> None:
    """Take over from BLAS's threads. A tiny job never does, and so never pays for it."""
    if not _job.has_limited_blas:
        allowed = _hold.acquire()
        _job.has_limited_blas, _job.threads = True, _job.threads or allowed


def in_order(
    function: Callable[[Item], Result], items: Sequence[Item], size: int = 0
) -> Iterator[Result]:
    """Yield `function` of each item. Results of `size` numbers are made a few at a time."""
    limit_blas_threads()
    if _job.threads == 1 or len(items) < 2:
        yield from map(function, items)
        return
    wave = _job.threads * max(1, WAITING_NUMBERS // (_job.threads * max(size, 1)))
    for first in range(0, len(items), wave):
        results = deque(_together(function, items[first : first + wave]))
        while results:
            yield results.popleft()


def _together(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The caller works too, and each thread takes its own next item: waking a thread is slow."""
    waiting, results = deque(enumerate(items)), {}

    def work() -> None:
        try:
            while True:
                try:
                    place, item = waiting.popleft()
                except IndexError:
                    return
                results[place] = function(item)
        finally:
            waiting.clear()  # after an error or Ctrl-C, the other threads stop too

    threads, _job.threads = _job.threads, 1
    try:
        _job.pool = _job.pool or ThreadPoolExecutor(threads - 1, "logitkit", _mark_worker)
        others = [_job.pool.submit(work) for _ in range(min(threads, len(items)) - 1)]
        work()
        for other in others:
            other.result()
    finally:
        _job.threads = threads
    return [results.pop(place) for place in range(len(items))]
