"""Clocks and memory gauges, read in the process that does the work."""

import ctypes
import gc
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

LONGEST_REPEATED = 5.0  # Seconds. Noise matters little to a longer run.


class Measurement(NamedTuple):
    result: Any
    seconds: float
    extra_bytes: int | None  # None where the system cannot tell.
    first_seconds: float


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def best_time(work: Callable[[], Any], seconds: float) -> float:
    """Return the best of `seconds`, which one run took, and of repeats if they are cheap."""
    if seconds > LONGEST_REPEATED:
        return seconds
    repeats = int(np.clip(0.5 / seconds, 2, 1000))
    return min(seconds, *(timed(work)[1] for _ in range(repeats)))


def measure(work: Callable[[], Any]) -> Measurement:
    """Warm up, then measure time and the peak of resident memory above its starting level.

    The warm-up is a whole run, because logitkit loads no kernels for a small slice.
    """
    first_seconds = timed(work)[1]
    before = _reset_peak()
    result, seconds = timed(work)
    extra_bytes = None if before is None else max(peak_bytes() - before, 0)
    return Measurement(result, best_time(work, seconds), extra_bytes, first_seconds)


def read_seconds(X: np.ndarray) -> float:
    """Return the time that two threads need to read `X` once."""
    from threadpoolctl import threadpool_limits

    halves = np.array_split(X.ravel(order="K"), 2)
    with threadpool_limits(1), ThreadPoolExecutor(2) as pool:
        return min(timed(lambda: list(pool.map(np.dot, halves, halves)))[1] for _ in range(5))


def _reset_peak() -> int | None:
    gc.collect()
    try:
        # Memory that the warm-up freed but the allocator kept would otherwise be reused unseen.
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return peak_bytes()


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
