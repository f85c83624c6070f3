"""Scoring reads only what can move a score, and says when the data does not determine one."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import quiet_fit

import logitkit as lk
from logitkit.formula import levels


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
    accepted = model.predict_proba(table, unseen="baseline")
    assert np.isfinite(accepted).all()
    for unseen in ("error", "average"):
        with pytest.warns(lk.DataWarning, match=f"NaN for {is_empty.sum()} rows"):
            withheld = model.predict_proba(table, unseen=unseen)
        assert_array_equal(withheld, np.where(is_empty[:, None], np.nan, accepted))
    assert_allclose(model.predict_proba(table[~is_empty]), accepted[~is_empty], rtol=1e-12)


@pytest.mark.parametrize("terms", ["work + z", "woe(work) + z", "work + bin(z)"])
def test_a_level_of_rows_that_cannot_be_scored_anyway_is_no_error(table, terms):
    is_incomplete = np.arange(len(table)) < 3
    table = table.assign(work=np.where(is_incomplete, "never", table["g"].astype(str)))
    gappy = table.assign(z=table["z"].mask(is_incomplete))
    model = lk.fit(f"y ~ {terms}", table[~is_incomplete])

    assert_array_equal(np.isnan(model.predict_proba(gappy)[:, 1]), is_incomplete)
    assert model.evaluate(gappy).nobs == len(table) - 3
    with pytest.raises(lk.DataError, match="'never' in 1 row,"):
        model.predict_proba(gappy.fillna({"z": table["z"][:1]}))


@pytest.mark.parametrize(("terms", "offset"), [("work", "z"), ("work + (1 | z)", None)])
def test_a_level_of_rows_without_an_offset_or_a_group_is_no_error(table, terms, offset):
    is_incomplete = np.arange(len(table)) < 3
    table = table.assign(work=np.where(is_incomplete, "never", table["g"].astype(str)))
    table["z"] = table["x"].round(1).mask(is_incomplete)
    model = quiet_fit(f"y ~ {terms}", table, offset=offset)
    assert_array_equal(np.isnan(model.predict_proba(table)[:, 1]), is_incomplete)


def test_an_offset_that_was_needed_at_fitting_is_needed_later(table):
    for model, rows in (
        (lk.fit("y ~ x", table, offset=table["z"].to_numpy()), table),
        (lk.fit(table[["x", "z", "y"]], "y", offset="z"), table[["x"]].to_numpy()),
    ):
        with pytest.raises(lk.DataError, match="offset=0"):
            model.predict_proba(rows)
        with pytest.raises(lk.DataError, match="offset=0"):
            model.evaluate(rows, table["y"])
        expected = model.coef.iloc[0] + model.coef.iloc[1] * table["x"]
        assert_allclose(model.decision_function(rows, offset=0), expected)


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


@pytest.mark.parametrize("term", ["g", "woe(g)"])
def test_scoring_does_not_go_through_the_levels_again(table, term, monkeypatch):
    model = lk.fit(f"y ~ {term}", table)
    expected = model.predict_proba({"g": "stranger"}, unseen="baseline")
    read, meaning = [], levels._meaning
    monkeypatch.setattr(levels, "_meaning", lambda one: read.append(one) or meaning(one))
    monkeypatch.setattr(levels.LevelIndex, "__init__", None)

    assert_array_equal(model.predict_proba({"g": "stranger"}, unseen="baseline"), expected)
    assert set(read) == {"stranger"}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + many * z + h", {}),
        ("y ~ 0 + many", {}),
        ("grade ~ x + many", {"family": "ordinal"}),
    ],
)
def test_one_row_of_many_levels_scores_as_it_does_among_others(table, formula, options):
    table = pd.concat([table] * (3_300 // len(table) + 1), ignore_index=True)
    table["many"] = (table.index % 1_100).astype(str) + "th"
    model = lk.fit(formula, table, penalty=lk.Ridge(0.01), **options)
    new = table[:5].assign(many=["0th", "1th", "999th", "stranger", None])

    among = model.predict_proba(pd.concat([new, table]), unseen="baseline")
    for row in range(5):
        alone = model.predict_proba(new[row : row + 1], unseen="baseline")
        assert_allclose(alone[0], among[row], rtol=1e-12)
