"""Scoring reads only what can move a score, and says when the data does not determine one."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import quiet_fit

import logitkit as lk


@pytest.fixture
def table(rng):
    table = pd.DataFrame(rng.normal(size=(600, 2)), columns=["x", "z"])
    table = table.assign(g=rng.choice(list("abc"), 600), h=rng.choice(list("uv"), 600))
    latent = 2 * table["x"] + rng.logistic(size=600)
    return table.assign(y=latent > 0, grade=np.digitize(latent, [-1, 1]))


def test_columns_that_a_lasso_dropped_are_not_read(table, tmp_path):
    model = lk.fit("y ~ x + log(z + 9) + g", table, penalty=lk.Lasso(0.1))
    assert np.count_nonzero(model.coef) == 2
    table.assign(z="?!", g=7).to_csv(tmp_path / "new.csv")

    for data in table.assign(z=np.nan, g="new"), table[["x"]], tmp_path / "new.csv":
        assert_allclose(model.predict_proba(data), model.predict_proba(table), rtol=1e-12)
    assert np.isnan(model.predict_proba(table.assign(x=np.nan))).all()


@pytest.mark.parametrize("store", [np.asarray, np.float32, sp.csr_array])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_dropped_column_of_a_matrix_may_hold_anything(table, store, value):
    X = table[["x", "z"]].to_numpy(copy=True)
    model = lk.fit(X, table["y"], penalty=lk.Lasso(0.1))
    expected = model.predict_proba(store(X))
    X[::3, 1], X[1, 0], expected[1] = value, np.nan, np.nan

    assert_allclose(model.predict_proba(store(X)), expected, rtol=1e-12)
    assert_allclose(model.predict_proba(store(X[:1])), expected[:1], rtol=1e-12)


@pytest.mark.parametrize("terms", ["g * h", "C(g, baseline='c') * h", "C(g, baseline='b') * h"])
@pytest.mark.parametrize(
    ("response", "options"),
    [("y", {}), ("y", {"penalty": lk.Firth()}), ("grade", {}), ("grade", {"family": "ordinal"})],
)
def test_an_empty_cell_is_not_scored_as_if_it_were_known(table, tmp_path, terms, response, options):
    is_empty = ((table["g"] == "b") & (table["h"] == "v")).to_numpy()
    quiet_fit(f"{response} ~ x + {terms}", table[~is_empty], **options).save(tmp_path / "m.json")
    model = lk.load(tmp_path / "m.json")

    assert_array_equal(np.isnan(model.predict_proba(table, unseen="missing")[:, 0]), is_empty)
    with pytest.warns(lk.DataWarning, match=f"does not determine the score of {is_empty.sum()}"):
        warned = model.predict_proba(table)
    assert_array_equal(warned, model.predict_proba(table, unseen="baseline"))
    assert_allclose(model.predict_proba(table[~is_empty]), warned[~is_empty], rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_row_that_breaks_a_dependency_of_numbers_is_undetermined(table, dtype):
    X = table[["x", "z"]].to_numpy() + np.array([2020, 0])
    X = np.column_stack([X, X @ [1, 3], np.full(len(X), 7)]).astype(dtype)
    model = quiet_fit(X, table["y"])
    assert model.aliased == ["x2", "x3"]
    X[0, 2] += 1
    X[1, 3] = 8
    X[2, 3] = np.nan

    undetermined = np.isnan(model.decision_function(X, unseen="missing"))
    assert np.flatnonzero(undetermined).tolist() == [0, 1]
