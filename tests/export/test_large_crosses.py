"""A cell that no training row had is treated alike in small and large crosses, by every engine."""

import pickle
import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from export_support import ENGINES, assert_scores_alike
from numpy.testing import assert_allclose, assert_array_equal
from support import quiet_fit

import logitkit as lk
from logitkit.formula import column_coding

CELLS = pd.DataFrame(product("abcd", "tuvw"), columns=["g", "h"])
# One of these has both baselines, one has one of them, and two have neither.
IS_EMPTY = (CELLS.g + CELLS.h).isin(["at", "dt", "bv", "cw"]).to_numpy()
NEW = pd.concat([CELLS.assign(x=x) for x in (0.7, 0.0, np.nan)], ignore_index=True)


@pytest.fixture
def table(rng):
    table = CELLS[~IS_EMPTY].sample(1500, replace=True, random_state=rng)
    x, latent = rng.normal(size=1500), rng.logistic(size=1500)
    return table.assign(x=x, y=latent < x, grade=np.digitize(latent + x, [-1, 1]))


@pytest.fixture
def fit_as_large(monkeypatch):
    def fit(*arguments, **options):
        monkeypatch.setattr(column_coding, "MAX_FULL_CROSS", 10)
        return quiet_fit(*arguments, **options)

    return fit


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g * h", {}),
        ("y ~ g:h - 1", {}),
        ("y ~ g + x:g:h", {}),
        ("y ~ x + g * h", {"penalty": lk.Firth()}),
        ("y ~ x + g * h", {"penalty": lk.Ridge(0.01)}),
        ("grade ~ x + g * h", {"family": "ordinal"}),
        ("grade ~ g * h", {"family": "multinomial"}),
    ],
)
def test_a_large_cross_predicts_as_a_small_one_does(formula, options, table, fit_as_large):
    expected = quiet_fit(formula, table, **options).predict_proba(NEW, unseen="missing")
    large = fit_as_large(formula, table, **options)

    is_shrunk = isinstance(options.get("penalty"), lk.Ridge)
    assert_array_equal(np.isnan(expected[: len(CELLS), 0]), IS_EMPTY & (not is_shrunk))
    for model in large, pickle.loads(pickle.dumps(large)):
        assert_allclose(model.predict_proba(NEW, unseen="missing"), expected, atol=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("unseen", ["missing", "baseline", "average"])
@pytest.mark.parametrize("formula", ["y ~ g:h - 1", "y ~ g + x:g:h"])
def test_exports_leave_out_the_same_rows(formula, unseen, engine, table, fit_as_large, tmp_path):
    rows = pd.concat([NEW, NEW[:4].assign(g="new")], ignore_index=True)
    with warnings.catch_warnings(action="ignore", category=lk.DataWarning):
        got = assert_scores_alike(fit_as_large(formula, table), rows, engine, tmp_path, unseen)
    assert_array_equal(np.isnan(got[: len(CELLS), 0]), IS_EMPTY & (unseen != "baseline"))


def test_an_unseen_cell_past_the_real_limit_gets_nan_and_a_warning():
    levels = np.arange(101)
    table = pd.DataFrame({"g": levels, "h": levels, "events": 1 + levels % 3, "trials": 5})
    model = lk.fit("events ~ C(g):C(h) - 1", table, trials="trials")
    rows = pd.DataFrame({"g": [7, 7], "h": [7, 8]})

    with pytest.warns(lk.DataWarning, match="NaN for 1 row, first at position 1"):
        assert_allclose(model.predict_proba(rows)[:, 1], [0.4, np.nan])
    assert model.predict_proba(rows, unseen="baseline")[1, 1] == 0.5
