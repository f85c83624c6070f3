"""Simulated tables, and comparisons of a streamed fit with the fit in memory."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.special import expit

FORMULA = "y ~ a + b + g"


def make_table(rows=1_200, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "a": rng.normal(size=rows),
            "b": 2_000 + 10 * rng.normal(size=rows),
            "g": rng.choice(["north", "south", "west"], rows),
            "w": rng.integers(0, 4, rows),
            "o": rng.normal(size=rows) / 4,
            "site": rng.integers(0, 40, rows),
            "n": rng.integers(1, 6, rows),
        }
    )
    score = table["a"] - (table["b"] - 2_000) / 20 + 0.5 * (table["g"] == "west")
    grades = np.digitize(score + rng.logistic(size=rows), [-1, 1])
    return table.assign(
        y=rng.binomial(1, expit(score)),
        events=rng.binomial(table["n"], expit(score)),
        grade=np.array(["low", "mid", "high"])[grades],
    )


def write_parts(table, folder, count=3, kind="parquet"):
    for number, rows in enumerate(np.array_split(np.arange(len(table)), count)):
        getattr(table.iloc[rows], f"to_{kind}")(folder / f"part-{number}.{kind}", index=False)
    return folder


def assert_same_fit(streamed, in_memory, errors=True):
    assert streamed.converged
    assert streamed.classes == in_memory.classes
    assert streamed.nobs == in_memory.nobs
    assert list(streamed.coef.index) == list(in_memory.coef.index)
    assert_allclose(streamed.coef, in_memory.coef, rtol=1e-4, atol=1e-5)
    for name in ("loglik", "deviance", "null_deviance", "bic"):
        assert_allclose(getattr(streamed, name), getattr(in_memory, name), rtol=1e-6, err_msg=name)
    if errors:
        assert_allclose(streamed.se, in_memory.se, rtol=1e-5)
