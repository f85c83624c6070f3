"""A fit that may not be what the user meant says so, and an ordinary one says nothing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import logitkit as lk


@pytest.fixture
def table(rng):
    table = pd.DataFrame({"x": rng.normal(size=300), "z": rng.normal(size=300)})
    return table.assign(y=(rng.random(300) < expit(table["x"])).astype(int))


def notes(model):
    return " ".join(str(model.summary()).split())


@pytest.mark.parametrize(
    ("adverse", "event"), [("bad", "good"), ("Case", "Control"), ("Charged Off", "Fully Paid")]
)
def test_a_favourable_event_is_noted_and_kept(table, adverse, event):
    model = lk.fit("y ~ x", table.assign(y=np.where(table["y"], adverse, event)))
    assert model.event == event
    assert f"To model {adverse!r} instead" in notes(model)


def test_the_order_of_an_unordered_categorical_is_noted_and_not_used(table):
    def fit(categories, **options):
        codes = table["y"] + (table["z"] > 1) * (len(categories) - 2)
        labels = pd.Categorical.from_codes(codes, categories)
        return lk.fit("y ~ x", table.assign(y=labels), **options)

    assert fit(["stay", "leave"]).event == "stay"
    assert "For its last category, 'leave'" in notes(fit(["stay", "leave"]))
    assert "categorical" not in notes(fit(["stay", "leave"], event="stay"))
    assert "categorical" not in notes(fit(["leave", "stay"]))
    assert "For its first category, 'low'" in notes(fit(["low", "mid", "high"]))


@pytest.mark.parametrize("formula", ["y ~ gappy", "y ~ ns(x, df=3)", "y ~ scale(x) + poly(z, 2)"])
@pytest.mark.parametrize("streamed", [False, True])
def test_what_is_learned_from_weighted_rows_is_that_of_their_copies(
    table, rng, tmp_path, formula, streamed
):
    table = table.assign(w=np.where(table["x"] > 0.5, 9, 1))
    table["gappy"] = table["x"].mask(rng.random(len(table)) < 0.2)
    table.to_parquet(tmp_path / "table.parquet")
    data = lk.scan(tmp_path / "table.parquet") if streamed else table

    weighted = lk.fit(formula, data, weights="w", missing="impute")
    copies = lk.fit(formula, table.loc[table.index.repeat(table["w"])], missing="impute")
    assert_allclose(weighted.coef, copies.coef, atol=1e-5)
    assert ("too narrow" in notes(weighted)) == ("gappy" in formula)


@pytest.mark.parametrize("name", ["PassengerId", "Unnamed: 0", "entry"])
def test_row_numbers_among_the_predictors_are_named(table, rng, name):
    numbers = np.arange(1, 301) if name == "entry" else rng.permutation(300)
    table = table.assign(**{name: numbers}, z=table["z"].mask(table.index == 7))
    with pytest.warns(lk.DataWarning, match=f"{name!r} looks like row numbers"):
        lk.fit("y ~ .", table)
    with pytest.warns(lk.DataWarning, match="drop it"):
        lk.fit(table, "y")
    assert list(lk.fit(f"y ~ . - `{name}`", table).coef.index) == ["Intercept", "x", "z"]
    assert len(lk.fit(f"y ~ . + `{name}`", table).coef) == 4


def test_a_proportion_is_named_and_the_advice_works():
    doses = pd.DataFrame({"p": [0, 0.25, 0.5, 0.5, 0.75, 1], "dose": range(6), "n": 4})
    with pytest.raises(lk.DataError, match=r"proportion.*I\(round\(p \* n\)\)"):
        lk.fit("p ~ dose", doses, weights="n")
    advised = lk.fit("I(round(p * n)) ~ dose", doses, trials="n")
    assert_allclose(
        advised.coef, lk.fit("s ~ dose", doses.assign(s=doses["p"] * 4), trials="n").coef
    )


def test_a_matching_variable_is_named_as_constant_within_strata(table):
    table = table.assign(matched=table.index // 4, age=30 + table.index // 4 % 17)
    with pytest.warns(lk.DataWarning, match="'age'.*never varies within"):
        lk.fit("y ~ x + age", table, strata="matched")


def test_indexes_that_disagree_are_refused_or_named(table):
    X, y = table[["x"]], table["y"]
    repeated = table.set_axis(table.index // 2)
    with pytest.raises(lk.DataError, match="different order"):
        lk.fit(repeated[["x"]], repeated["y"][::-1])
    with pytest.raises(lk.DataError, match="different order"):
        lk.fit(X.to_numpy(), y, weights=pd.Series(1.0, y.index[::-1]))
    with pytest.warns(lk.DataWarning, match="paired by position"):
        lk.fit(X[1:-1], y[2:])
    assert lk.fit(X[100:].reset_index(drop=True), y[100:]).coef.equals(
        lk.fit(X[100:], y[100:]).coef
    )


def test_indexes_of_different_depths_are_paired_by_position(table):
    X = table.assign(a=table.index // 3, b=table.index % 3).set_index(["a", "b"])[["x"]]
    assert lk.fit(X, table["y"]).coef.equals(lk.fit(table[["x"]], table["y"]).coef)


def test_a_consecutive_year_is_not_taken_for_row_numbers(table):
    assert "row numbers" not in notes(lk.fit("y ~ .", table.assign(year=1700 + table.index)))


def test_a_coefficient_that_rests_on_one_cluster_is_named(table, tmp_path):
    table = table.assign(site=table.index % 30, treated=table.index % 30 == 4)
    model = lk.fit("y ~ x + treated", table, cluster="site")
    with pytest.warns(lk.DataWarning, match=r"errors of 'treated[^,]*' are far below"):
        model.save(tmp_path / "model.json")
    assert "rests on one cluster" in notes(lk.load(tmp_path / "model.json"))
    assert "rests on one cluster" not in notes(lk.fit("y ~ x", table, cluster="site"))
