"""How often default 95% intervals cover the truth, and 5% tests reject it, in seeded simulations.

Run it as ``python -m benchmarks.coverage``. No design passes `cov` or `quadrature`. It prints the
manual's table, and fails if an interval covers under 92% or a test rejects over 8%, by more than
the simulation's error.
"""

import argparse
import math
import multiprocessing
import sys
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import logitkit as lk
from benchmarks.coverage_designs import DESIGNS, Check

# The least share of intervals that must cover, and of tests that must accept a true null.
LEAST_RATE = 0.92
# A rate fails only if it is below that by this many of its simulation errors.
ERRORS_ALLOWED = 2


def outcome(check: Callable[[], float]) -> float:
    """1 if the truth survived the check, 0 if not, and NaN if the number was withheld."""
    try:
        return check()
    except lk.UnavailableError:
        return math.nan


def simulate(title: str, repeats: int) -> pd.DataFrame:
    """For each check of a design: how often it held, and in how many data sets it was given."""
    design, rng = DESIGNS[title], np.random.default_rng(list(title.encode()))
    trials = []
    with warnings.catch_warnings(action="ignore", category=lk.DataWarning), threadpool_limits(1):
        for _ in range(repeats):
            checks: dict[str, Check] = design(rng)
            trials.append({name: outcome(check) for name, check in checks.items()})
    table = pd.DataFrame(trials)
    return pd.DataFrame({"rate": table.mean(), "given": table.count()})


def cell(name: str, rate: float, given: int, repeats: int) -> str:
    if not given:
        return f"{name} withheld"
    shown = 1 - rate if name.startswith("test") else rate
    share = f" (given in {given / repeats:.0%})" if given < 0.995 * repeats else ""
    return f"{name.removeprefix('test ')} {shown:.1%}{share}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000, help="data sets for each design")
    parser.add_argument("words", nargs="*", help="run only the designs whose titles have these")
    arguments = parser.parse_args()
    if (repeats := arguments.repeats) < 1:
        parser.error("--repeats must be positive")
    titles = [title for title in DESIGNS if all(word in title for word in arguments.words)]
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = pool.starmap(simulate, [(title, repeats) for title in titles], chunksize=1)

    print("| Design | Intervals that cover | Tests that reject |\n| --- | --- | --- |")
    failures = []
    for title, result in zip(titles, results, strict=True):
        intervals, tests = [], []
        for name, rate, given in result.itertuples():
            (tests if name.startswith("test") else intervals).append(
                cell(name, rate, given, repeats)
            )
            error = math.sqrt(LEAST_RATE * (1 - LEAST_RATE) / max(given, 1))
            if rate < LEAST_RATE - ERRORS_ALLOWED * error:
                failures.append(f"{title}: {name} holds in only {rate:.1%}")
        print(f"| {title} | {', '.join(intervals)} | {', '.join(tests)} |")
    print(*failures, sep="\n", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
