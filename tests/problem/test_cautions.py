"""Data that would be misread is refused, and ordinary data passes without a word."""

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


def identifiers(table):
    rows, order = len(table), np.argsort(np.argsort(table["y"].to_numpy(), kind="stable"))
    return {
        "PassengerId": np.random.default_rng(0).permutation(rows),
        "Unnamed: 0": np.arange(rows),
        "X": np.arange(1, rows + 1),
        "patient_id": 1000.0 + np.arange(rows) // 4,
        "entry": order + 1,  # row numbers, once the table is sorted by them
        "who": [f"Person {row}" for row in range(rows)],
        "Last Name": [f"Family {row // 3}" for row in range(rows)],
    }


@pytest.mark.parametrize(
    "name", ["PassengerId", "Unnamed: 0", "X", "patient_id", "entry", "who", "Last Name"]
)
def test_an_identifier_enters_only_by_name(table, name, tmp_path):
    table = table[:150].assign(**{name: identifiers(table[:150])[name]})
    table = table.sort_values(name) if name == "entry" else table
    table.to_parquet(tmp_path / "table.parquet", index=False)

    for first, second in (
        ("y ~ .", table),
        ("y ~ woe(.)", table),
        ("y ~ .", lk.scan(tmp_path / "table.parquet")),
        (table, "y"),
    ):
        with pytest.raises(lk.DataError, match=f"Column {name!r} .*To keep it"):
            lk.fit(first, second, penalty=lk.Lasso(0.1))
    assert list(lk.fit(f"y ~ . - `{name}`", table).coef.index) == ["Intercept", "x", "z"]
    assert len(lk.fit(f"y ~ . + `{name}`", table, penalty=lk.Ridge(0.1)).coef) > 3


@pytest.mark.parametrize("name", ["t", "year", "week_id", "timeIndex", "entry"])
def test_a_time_index_is_a_predictor_like_any_other(table, name):
    table = table.assign(**{name: table.index + 1})
    assert lk.fit("y ~ .", table).coef.equals(lk.fit(f"y ~ x + z + {name}", table).coef)


def test_a_table_of_counts_may_have_a_row_for_each_level(rng):
    towns = pd.DataFrame({"town": list("abcdefghijklmno"), "y": rng.integers(5, 15, 15), "n": 20})
    assert len(lk.fit("y ~ .", towns, trials="n").coef) == 15


def test_spellings_of_one_label_are_refused_and_the_advice_works(table, rng):
    data = table.assign(y=np.where(table["y"], rng.choice(["Yes", "yes "], len(table)), "No"))
    with pytest.raises(lk.DataError, match="differ only in capitals or spaces"):
        lk.fit("y ~ x", data)
    assert len(lk.fit("y ~ x", data, family="multinomial").classes) == 3
    data["y"] = data["y"].str.split().str.join(" ").str.lower()
    assert_allclose(lk.fit("y ~ x", data).coef, lk.fit("y ~ x", table).coef)


@pytest.mark.parametrize("labels", [["no", "yes", "Unknown"], [0, 1, 9], [1, 2, -99]])
def test_no_answer_is_no_third_class_unless_asked_for(table, labels):
    is_stray = table.index % 10 == 0
    data = table.assign(y=np.array(labels)[np.where(is_stray, 2, table["y"])])
    with pytest.raises(lk.DataError, match="seems to mean no answer"):
        lk.fit("y ~ x", data)
    assert len(lk.fit("y ~ x", data, family="multinomial").classes) == 3
    data["y"] = data["y"].mask(data["y"].isin(labels[2:]))
    assert_allclose(lk.fit("y ~ x", data).coef, lk.fit("y ~ x", table[~is_stray]).coef)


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


def test_indexes_that_disagree_are_refused(table):
    X, y = table[["x"]], table["y"]
    repeated = table.set_axis(table.index // 2)
    with pytest.raises(lk.DataError, match="different order"):
        lk.fit(repeated[["x"]], repeated["y"][::-1])
    with pytest.raises(lk.DataError, match="different order"):
        lk.fit(X.to_numpy(), y, weights=pd.Series(1.0, y.index[::-1]))
    assert lk.fit(X[100:].reset_index(drop=True), y[100:]).coef.equals(
        lk.fit(X[100:], y[100:]).coef
    )


def test_indexes_of_different_depths_are_paired_by_position(table):
    X = table.assign(a=table.index // 3, b=table.index % 3).set_index(["a", "b"])[["x"]]
    assert lk.fit(X, table["y"]).coef.equals(lk.fit(table[["x"]], table["y"]).coef)


def test_inputs_that_lost_different_rows_are_refused_and_the_advice_works(table):
    a, b = table.drop(index=3), table.drop(index=290)
    model = lk.fit("y ~ x", a, offset="z")
    for call in (
        lambda: lk.fit(a[["x"]], b["y"]),
        lambda: lk.fit("y ~ x", a, weights=b["y"] + 1),
        lambda: lk.fit("y ~ x", a, offset=b["z"]),
        lambda: lk.fit("y ~ x", a, cluster=b["z"].round(1)),
        lambda: model.predict_proba(a, offset=b["z"]),
        lambda: model.evaluate(a, b["y"]),
        lambda: model.evaluate(by=b["z"] > 0),
    ):
        with pytest.raises(lk.DataError, match="different indexes"):
            call()
    X, y = a[["x"]].align(b["y"], join="inner", axis=0)
    assert_allclose(lk.fit(X, y).coef, lk.fit("y ~ x", table.drop(index=[3, 290])).coef)
    assert lk.fit(a[["x"]], b["y"].to_numpy()).nobs == len(a)


@pytest.mark.parametrize("slip", ["male.", "male,", "\uff4d\uff41\uff4c\uff45"])
def test_a_slip_in_one_outcome_cell_makes_no_third_class(slip):
    data = lk.datasets.penguins().astype({"sex": object})
    data.loc[0, "sex"] = slip

    with pytest.raises(lk.DataError, match="differ only in a final full stop"):
        lk.fit("sex ~ body_mass_g", data)
