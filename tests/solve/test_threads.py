"""A fit leaves its process as it found it, and works from any thread."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from logitkit import threads
from logitkit.lazy import cached_property
from logitkit.threads import in_order, limit_blas_threads, parallel


def blas_counts():
    return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}


def overlap_two_jobs(first, second):
    """The job that starts first ends first, so another thread has to restore the count."""
    jobs = [(pool, pool.submit(parallel).result()) for pool in (first, second)]
    for pool, job in jobs:
        pool.submit(job.__enter__).result()
        pool.submit(limit_blas_threads).result()
    for pool, job in jobs:
        pool.submit(job.__exit__, None, None, None).result()


@pytest.fixture
def two_blas_threads():
    threads.linalg()
    if not (before := blas_counts()):
        pytest.skip("threadpoolctl cannot control this BLAS.")

    def set_counts(count):  # in a thread that ends, and so keeps no right over OpenBLAS
        with ThreadPoolExecutor(1) as passing:
            passing.submit(threadpool_limits, count, "blas").result()

    set_counts(2)
    yield
    set_counts(max(before))


@pytest.mark.usefixtures("two_blas_threads")
def test_overlapping_jobs_restore_blas_and_leave_it_to_others():
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        overlap_two_jobs(first, second)

        assert blas_counts() == {2}
        with threadpool_limits(1):
            assert blas_counts() == {1}


def test_a_blas_with_a_count_for_each_thread_is_restored_in_each(monkeypatch):
    class Mkl(threading.local):
        internal_api, filepath, num_threads = "mkl", "mkl", 4

        def set_num_threads(self, count):
            self.num_threads = count

    mkl = Mkl()
    blas = SimpleNamespace(lib_controllers=[mkl], select=ThreadpoolController().select)
    monkeypatch.setattr(threads, "_blas", lambda has_scipy: blas)
    meeting = threading.Barrier(2)

    def count(_=None):
        return mkl.num_threads

    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        overlap_two_jobs(first, second)
        assert [pool.submit(count).result() for pool in (first, second)] == [4, 4]
    with parallel(2):
        assert list(in_order(lambda _: count(meeting.wait(60)), range(2))) == [1, 1]


def test_an_error_in_a_helper_thread_reaches_the_caller():
    meeting, caller = threading.Barrier(2), threading.current_thread()

    def fail_in_helper(_):
        meeting.wait(60)
        if threading.current_thread() is not caller:
            raise ZeroDivisionError

    with parallel(2), pytest.raises(ZeroDivisionError):
        list(in_order(fail_in_helper, range(2)))


def test_work_goes_on_when_no_thread_can_be_started(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)

    with parallel(3):
        assert list(in_order(abs, [-1, -2, -3])) == [1, 2, 3]


def test_a_thread_can_read_and_fit_after_the_main_one_ends():
    code = """
import threading, numpy as np, logitkit as lk
def job():
    threading.main_thread().join()
    X = np.random.default_rng(0).normal(size=(60_000, 20))
    print(lk.fit(X, np.arange(len(X)) % 3 == 0, threads=2).converged)
    print(lk.fit("sex ~ species + body_mass_g", lk.datasets.penguins()).converged)
threading.Thread(target=job).start()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert done.stdout.split() == ["True", "True"], done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.usefixtures("two_blas_threads")
def test_a_child_forked_during_a_job_inherits_no_lock_and_no_limit():
    started, forked = threading.Event(), threading.Event()

    class Job:
        def __init__(self, waits):
            self.waits = waits

        @cached_property
        def counts(self):
            before = blas_counts()
            with parallel(2):
                limit_blas_threads()
                if self.waits:
                    started.set()
                    forked.wait(60)
            return before

    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: Job(waits=True).counts)
        started.wait(60)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(Job(waits=False).counts != {2})
        )
        child.start()
        forked.set()
        child.join(60)
        child.kill()

    assert child.exitcode == 0
