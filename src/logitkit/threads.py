"""A pool of threads for the length of one job, with BLAS held to one thread meanwhile.

Work is cut into pieces by the size of the data alone and added up in order, so the number of
threads cannot change a result.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from queue import SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# To bound memory, tasks run in batches whose results hold about this many numbers in all.
WAITING_NUMBERS = 1_000_000


@lru_cache(maxsize=1)
def _blas(has_scipy: bool) -> Any:
    """Find the loaded BLAS libraries. `has_scipy` renews the cache once SciPy loads its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _is_per_thread(library: Any) -> bool:
    """Whether threadpoolctl limits this BLAS for the calling thread alone."""
    is_on_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return bool(is_on_openmp or library.internal_api == "mkl")


class _BlasLimit:
    """Holds BLAS to one thread from the start of the first job until the end of the last."""

    def __init__(self, per_thread: bool) -> None:
        self._per_thread, self._jobs = per_thread, 0
        self.counts: dict[
            str, tuple[Any, int]
        ] = {}  # the thread counts to restore, by library path

    def acquire(self) -> None:
        with _changing_blas() as libraries:
            for library in libraries:
                is_new = library.filepath not in self.counts
                if is_new and _is_per_thread(library) == self._per_thread:
                    self.counts[library.filepath] = library, library.num_threads
                    library.set_num_threads(1)
            self._jobs += 1

    def release(self) -> None:
        with _changing_blas():
            self._jobs = max(self._jobs - 1, 0)
            while self.counts and not self._jobs:
                library, count = self.counts.popitem()[1]
                library.set_num_threads(count)

    def release_all(self) -> None:
        if self._jobs:
            self._jobs = 1
            self.release()


@contextmanager
def _changing_blas() -> Iterator[list[Any]]:
    """Yield the BLAS libraries, whose thread counts the calling thread may then set.

    threadpoolctl reserves OpenBLAS's count for the thread that last set it, until that thread
    leaves a `limit` block. Leaving this block, which limits nothing, ends the reservation.
    """
    blas = _blas("scipy.linalg" in sys.modules)
    with _lock, blas.select(filepath=[]).limit():
        yield blas.lib_controllers


@cache
def linalg() -> Any:
    """Import `scipy.linalg`, and hold its BLAS to one thread too if a job is under way."""
    import scipy.linalg

    for limit in (_shared_limit, _job.own_limit):
        limit.acquire()
        limit.release()
    return scipy.linalg


class _Pool:
    """Threads that run tasks for one job.

    `concurrent.futures` would refuse all work once the program's main thread has finished.
    """

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._size = 0

    def _grow(self, size: int) -> None:
        # If the system refuses to start a thread, those already running take over its work.
        with suppress(RuntimeError):
            while self._size < size:
                threading.Thread(target=self._serve, name=f"logitkit_{self._size}").start()
                self._size += 1

    def _serve(self) -> None:
        _job.active = True
        _job.own_limit.acquire()  # never released, since this limit ends with the thread
        while task := self._tasks.get():
            task()
            del task  # or an idle thread would keep the task's data alive
        self._tasks.put(None)  # passes the signal to stop on to the next thread

    def run(self, work: Callable[[], None], helpers: int) -> None:
        """Call `work` here and in up to `helpers` threads, and wait for them all."""
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

        def task() -> None:
            try:
                work()
            except BaseException as error:
                outcomes.put(error)
            else:
                outcomes.put(None)

        self._grow(helpers)
        for _ in range(helpers := min(helpers, self._size)):
            self._tasks.put(task)
        work()
        for _ in range(helpers):
            if (error := outcomes.get()) is not None:
                raise error

    def close(self) -> None:
        """Let each thread end after its task. Nothing waits, so that Ctrl-C returns at once."""
        self._tasks.put(None)


class _Job(threading.local):
    """The job that the current thread is running.

    A pool's threads have no pool of their own, so nested work runs serially and cannot deadlock.
    """

    active = False
    has_limited_blas = True
    threads = 1
    pool: _Pool | None = None

    def __init__(self) -> None:
        self.own_limit = _BlasLimit(per_thread=True)


def _after_fork() -> None:
    """Undo other threads' limits in a forked child, where those threads no longer exist."""
    _lock.release()
    _job.pool = None
    _shared_limit.release_all()


_lock, _shared_limit, _job = threading.Lock(), _BlasLimit(per_thread=False), _Job()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork
    )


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
            pool.close()
        if _job.has_limited_blas:
            _shared_limit.release()
            _job.own_limit.release()
        _job.has_limited_blas = True


def limit_blas_threads() -> None:
    """Hold BLAS to one thread for the rest of this job. Tiny jobs skip this, as it takes time."""
    if not _job.has_limited_blas:
        _shared_limit.acquire()
        _job.own_limit.acquire()
        # By default the job gets as many threads as the user, or joblib, had allowed BLAS.
        counts = (_shared_limit.counts | _job.own_limit.counts).values()
        allowed = min((count for _, count in counts), default=os.cpu_count() or 1)
        _job.has_limited_blas, _job.threads = True, _job.threads or allowed


def in_order(
    function: Callable[[Item], Result], items: Sequence[Item], size: int = 0
) -> Iterator[Result]:
    """Yield `function` of each item, in order. `size` is about how many numbers a result holds."""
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
    """Share `items` among the pool and the calling thread.

    Waking a thread is slow, so each is woken once and then takes items until none is left.
    """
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
        _job.pool = _job.pool or _Pool()
        _job.pool.run(work, min(threads, len(items)) - 1)
    finally:
        _job.threads = threads
    return [results.pop(place) for place in range(len(items))]
