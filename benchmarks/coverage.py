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
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import logitkit as lk
from benchmarks.coverage_designs import DESIGNS, Check
from logitkit.errors import LogitkitWarning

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
    with warnings.catch_warnings(action="ignore", category=LogitkitWarning), threadpool_limits(1):
        for _ in range(repeats):
            try:
                checks: dict[str, Check] = design(rng)
            except lk.DataError:  # the fit was refused, so no number was given
                checks = {}
            trials.append({name: outcome(check) for name, check in checks.items()})
    if (table := pd.DataFrame(trials)).empty:
        raise RuntimeError(f"Every fit of the design {title!r} was refused.")
    return pd.DataFrame({"rate": table.mean(), "given": table.count()})


def cell(name: str, rate: float, given: int, repeats: int) -> str:
    if not given:
        return f"{name.removeprefix('test ')} withheld"
    shown = 1 - rate if name.startswith("test") else rate
    share = f" (given in {given / repeats:.0%})" if given < 0.995 * repeats else ""
    return f"{name.removeprefix('test ')} {shown:.1%}{share}"


def table_row(title: str, result: pd.DataFrame, repeats: int) -> str:
    cells = {name: cell(name, rate, given, repeats) for name, rate, given in result.itertuples()}
    intervals = [text for name, text in cells.items() if not name.startswith("test")]
    tests = [text for name, text in cells.items() if name.startswith("test")]
    return f"| {title} | {', '.join(intervals)} | {', '.join(tests)} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("--repeats", type=int, default=500, help="data sets for each design")
    parser.add_argument("words", nargs="*", help="run only the designs whose titles have these")
    arguments = parser.parse_args()
    if (repeats := arguments.repeats) < 1:
        parser.error("--repeats must be positive")
    titles = [title for title in DESIGNS if all(word in title for word in arguments.words)]

    print("| Design | Intervals that cover | Tests that reject |\n| --- | --- | --- |")
    failures = []
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = pool.imap(partial(simulate, repeats=repeats), titles)
        for title, result in zip(titles, results, strict=True):
            print(table_row(title, result, repeats), flush=True)
            errors = np.sqrt(LEAST_RATE * (1 - LEAST_RATE) / result["given"].clip(lower=1))
            low = result["rate"][result["rate"] < LEAST_RATE - ERRORS_ALLOWED * errors]
            failures += [f"{title}: {name} holds in only {rate:.1%}" for name, rate in low.items()]
    print(*failures, sep="\n", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
