"""Random effects: races against GPBoost and the R packages, and one very large fit."""

import subprocess
import sys
import tempfile
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import scaled, size_in_bytes
from benchmarks.rows import GROWTH, MEMORY, TIME, Row, Rows, row, time_ratio
from benchmarks.trials import Measurement, best_run, measure
from benchmarks.worker import RSCRIPT, Worker

FASTER = "Random effects by Laplace, with standard errors: a peer's time / logitkit's"
# Each workload's rows, groups, and whether it has a random slope.
WORKLOADS = {
    "one intercept": (200_000, (10_000,), False),
    "a correlated slope": (100_000, (2_000,), True),
    "crossed groups": (100_000, (3_000, 500), False),
}
LARGE_ROWS, LARGE_GROUPS = 10_000_000, 500_000
# A peer's answer is the same if its log-likelihood is within this of logitkit's.
SAME_LOGLIK = 0.1
R_PEERS = ("glmer0", "glmmTMB")  # the first is glmer with nAGQ = 0, which is less exact


def _workload(rows: int, groups: tuple[int, ...], slope: bool, scale: float) -> tuple[Any, str]:
    from benchmarks.workloads import grouped

    counts = tuple(max(round(count * scale), 10) for count in groups)
    return grouped(scaled(rows, scale), counts, slope=slope)


def _fit(formula: str, table: Any, quadrature: int | None) -> Any:
    import logitkit as lk

    model = lk.fit(formula, table, quadrature=quadrature)
    _ = model.se
    return model


def against_gpboost(scale: float) -> Rows:
    """GPBoost has no correlation between effects, so it also meets logitkit on its own model."""
    for title, workload in WORKLOADS.items():
        table, formula = _workload(*workload, scale)
        with Worker("gpboost") as worker:
            seconds, loglik, version = worker.call(_gpboost, *workload, scale)
        formulas = {title: formula}
        if workload[2]:
            formulas["an independent slope"] = formula.replace("|", "||")
        for name, text in formulas.items():
            ours = measure(partial(_fit, text, table, 1))
            yield _race_row(f"{name}, GPBoost {version}", seconds, loglik, ours)


def against_r(scale: float) -> Rows:
    script = Path(__file__).with_name("grouped.R")
    for title, workload in WORKLOADS.items():
        table, formula = _workload(*workload, scale)
        ours = measure(partial(_fit, formula, table, 1))
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(path := Path(folder) / "rows.csv", index=False)
            for peer in R_PEERS:
                try:
                    answer = subprocess.check_output([RSCRIPT, script, path, formula, peer])
                except (FileNotFoundError, subprocess.CalledProcessError):
                    print(f"  {peer} is not installed, or failed", file=sys.stderr)
                    continue
                yield _race_row(f"{title}, R {peer}", *map(float, answer.split()), ours)


def _race_row(title: str, seconds: float, loglik: float, ours: Measurement) -> Row:
    gap = loglik - ours.result.loglik
    note = f"the peer's log-likelihood differs by {gap:+.2f}" if abs(gap) > SAME_LOGLIK else ""
    return time_ratio(FASTER, title, seconds, ours.seconds, note)


def _gpboost(
    rows: int, groups: tuple[int, ...], slope: bool, scale: float
) -> tuple[float, float, str]:
    """Return its best time, its log-likelihood and its version."""
    import gpboost

    table, _ = _workload(rows, groups, slope, scale)
    X = np.column_stack([np.ones(len(table)), table.filter(regex="^x")])
    labels, y = table.filter(regex="^g").to_numpy(), table["y"].to_numpy(float)
    slopes = {"group_rand_coef_data": X[:, 1], "ind_effect_group_rand_coef": [1]} if slope else {}

    def fit() -> Any:
        model = gpboost.GPModel(group_data=labels, likelihood="bernoulli_logit", **slopes)
        model.fit(y, X)
        model.get_coef(std_err=True)
        return model

    model, seconds = best_run(fit)
    return seconds, -float(model.get_current_neg_log_likelihood()), metadata.version("gpboost")


def large(scale: float) -> Rows:
    """One intercept with the default settings, and so by adaptive quadrature."""
    fits = []
    for share in (0.1, 1):
        table, formula = _workload(LARGE_ROWS, (LARGE_GROUPS,), False, share * scale)
        fits.append(measure(partial(_fit, formula, table, None), 0)._replace(result=None))
    title = f"random effects, {len(table):,} rows in {table['g0'].nunique():,} groups"
    yield row(TIME, title, fits[1].seconds, " s")
    yield time_ratio(GROWTH, "random effects", fits[1].seconds, fits[0].seconds)
    if (extra := fits[1].extra_bytes) is not None:
        yield row(MEMORY, title, 100 * extra / size_in_bytes(table), "%", f"{extra / 1e6:.0f} MB")
