"""What users pass to `fit`, and what they do with the model."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.model_selection import train_test_split
from support import quiet_fit, reference_data, simulate

import logitkit as lk

FORMULA = "sex ~ species + bill_depth_mm + body_mass_g"


@pytest.fixture(scope="module")
def penguins():
    return lk.datasets.penguins()


@pytest.fixture(scope="module")
def model(penguins):
    return lk.fit(FORMULA, penguins)


def test_every_kind_of_table_gives_one_model(penguins, model, tmp_path):
    penguins.to_csv(tmp_path / "table.csv", index=False)
    penguins.to_parquet(tmp_path / "table.parquet")
    tables = [
        pl.from_pandas(penguins),
        pa.table(penguins),
        penguins.to_dict("list"),
        penguins.convert_dtypes(),
    ]

    for table in [*tables, tmp_path / "table.csv", str(tmp_path / "table.parquet")]:
        pd.testing.assert_series_equal(lk.fit(FORMULA, table).coef, model.coef)
        assert_allclose(model.predict_proba(table), model.predict_proba(penguins))


def test_frame_is_coded_against_a_baseline_unless_shrunk(penguins, model):
    X, y = penguins[["species", "bill_depth_mm", "body_mass_g"]], penguins["sex"]

    pd.testing.assert_series_equal(lk.fit(X, y).coef, model.coef)
    assert "species[Adelie]" in lk.fit(X, y, penalty=lk.Ridge(0.1)).coef


@pytest.mark.parametrize(
    ("labels", "event"),
    [
        (np.array([-1, 1]), 1),
        (np.array([0.5, 2.5]), 2.5),
        (np.array([False, True]), True),
        (np.array(["Yes", "no"]), "no"),
        (pd.array([3, 10], "Int64"), 10),
        (pd.Categorical(["a", "b"], ["b", "a", "unused"]), "b"),
        (pd.Categorical(["low", "high"], ["low", "high"], ordered=True), "high"),
    ],
)
def test_labels_of_any_type(labels, event, rng):
    X, y, _ = simulate("binary", 100, 2, rng)
    plain, model = lk.fit(X, y), lk.fit(X, labels[y])

    assert model.event == event
    assert_allclose(model.coef, plain.coef)
    assert model.predict(X).tolist() == list(labels[plain.predict(X)])


def test_event_flips_the_signs_but_not_the_columns(penguins, model):
    flipped = lk.fit(FORMULA, penguins, event="female")

    assert_allclose(flipped.coef, -model.coef)
    assert_allclose(flipped.predict_proba(penguins), model.predict_proba(penguins))
    assert "sex = female" in flipped.summary()


def test_class_weights_and_no_intercept(rng):
    X, y, _ = simulate("binary", 100, 2, rng)
    balance = np.where(y, 50 / y.sum(), 50 / (100 - y.sum()))
    ones = np.column_stack([np.ones(100), X])

    weighted = quiet_fit(X, y, weights=balance)
    assert_allclose(lk.fit(X, y, class_weight="balanced").coef, weighted.coef)
    assert_allclose(
        lk.fit(X, y, class_weight={1: 3}, event=0).coef, -lk.fit(X, y, weights=1 + 2 * y).coef
    )
    assert_allclose(lk.fit(ones, y, intercept=False).se, lk.fit(X, y).se)


def test_summary_states_event_dropped_rows_and_penalty(model):
    text = model.summary()

    for part in (
        "sex = male",
        "333 used",
        "dropped 11 for missing",
        "Penalty: none",
        "AIC",
        "odds ratio",
    ):
        assert " ".join(part.split()) in " ".join(text.split())


def test_names_stay_text_in_the_summary(penguins):
    data = penguins.rename(columns={"body_mass_g": "<b>\x1b[31m"})
    summary = lk.fit(data[["<b>\x1b[31m"]], data["sex"]).summary()

    assert "\x1b" not in summary
    assert "&lt;b&gt;" in summary._repr_html_()


def test_aliased_columns_are_named_with_their_cause(penguins):
    data = penguins.assign(kilograms=penguins["body_mass_g"] / 1000)

    with pytest.warns(lk.DataWarning, match="'kilograms' follows from 'body_mass_g'"):
        model = lk.fit(FORMULA + " + kilograms", data)

    assert np.isnan(model.coef["kilograms"])


def test_prediction_matches_by_name_and_keeps_every_row(penguins, model):
    probabilities = model.predict_proba(penguins[penguins.columns[::-1]])
    incomplete = penguins["body_mass_g"].isna()

    assert_array_equal(np.isnan(probabilities[:, 1]), incomplete)
    assert_array_equal(pd.isna(model.predict(penguins)), incomplete)
    assert_array_equal(model.predict(penguins, threshold=0.9) == "male", probabilities[:, 1] >= 0.9)
    assert_allclose(model.predict_proba(penguins.iloc[200].to_dict()), probabilities[200:201])


def test_unseen_level(penguins, model):
    rows = penguins.head(2).assign(species=["Emperor", "Adelie"])

    with pytest.raises(lk.DataError, match=r"'species'.*'Emperor'"):
        model.predict(rows)
    assert np.isnan(model.predict_proba(rows, unseen="missing")[:, 0]).tolist() == [True, False]
    assert_allclose(
        model.predict_proba(rows, unseen="baseline"), model.predict_proba(penguins.head(2))
    )


@pytest.mark.parametrize("family", ["binary", "multinomial", "one-vs-rest", "ordinal"])
def test_extreme_scores_do_not_overflow(family, rng):
    X, y, options = simulate(family, 200, 2, rng)

    assert_allclose(lk.fit(X, y, **options).predict_proba(X * 1e100).sum(axis=1), 1)


def test_offset_given_as_an_array_is_not_silently_forgotten(rng):
    X, y, _ = simulate("binary", 100, 2, rng)
    model = lk.fit(X, y, offset=X[:, 0])

    assert_allclose(model.predict_proba(X, offset=X[:, 0]), lk.fit(X, y).predict_proba(X))
    with pytest.raises(lk.DataError, match="offset"):
        model.predict(X)


def test_inputs_are_not_modified(penguins):
    data = penguins.assign(w=2.0, o=0.1)
    before = data.copy(deep=True)

    lk.fit(
        FORMULA, data, weights="w", offset="o", missing="impute", class_weight="balanced"
    ).predict(data)

    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize("name", ["aic", "bic", "dispersion"])
@pytest.mark.parametrize("how", [{"max_iter": 1}, {"solver": lk.GradientDescent(0.01, 3)}])
def test_what_is_defined_at_the_optimum_is_withheld_short_of_it(name, how, rng, tmp_path):
    X, y, _ = simulate("binary", rows=200, columns=3, rng=rng)
    optimum = lk.fit(X, y)
    with pytest.warns(lk.ConvergenceWarning):
        stopped = lk.fit(X, y, **how)
    stopped.save(tmp_path / "model.json")

    for model in stopped, lk.load(tmp_path / "model.json"):
        assert model.loglik < optimum.loglik
        with pytest.raises(lk.UnavailableError, match="did not reach the optimum"):
            getattr(model, name)
    assert getattr(optimum, name) > 0


def test_stopping_early_is_reported(penguins):
    with pytest.warns(lk.ConvergenceWarning, match="after 1 iteration"):
        model = lk.fit(FORMULA, penguins, max_iter=1)

    assert not model.converged
    assert "did not converge" in model.summary()


X4, Y4 = np.array([[0.0], [1], [2], [3]]), np.array([0, 1, 0, 1])


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((X4, [1, 1, 1, 1]), {}, "only one class"),
        ((X4, Y4), {"weights": Y4}, "only one class"),
        ((X4 + np.array([[0], [np.inf], [0], [0]]), Y4), {}, "'x0' is infinite"),
        ((X4, Y4), {"weights": [1, -1, 1, 1]}, "`weights` is negative"),
        ((X4, Y4), {"weights": [1, np.inf, 1, 1]}, "`weights` is infinite"),
        ((X4, Y4), {"weights": [1, 1]}, "2 values.*4 rows"),
        ((X4, Y4[:3]), {}, "3 values.*4 rows"),
        ((X4, [0.1, 0.7, 2.2, 0.3]), {}, "continuous"),
        ((X4, [0, "a", 0, "a"]), {}, "only numbers, only text"),
        ((X4[:0], Y4[:0]), {}, "empty"),
        ((X4 * np.nan, Y4), {}, "No rows are left"),
        ((X4 * 1e-200, Y4), {}, "'x0'"),
        ((X4.astype(str), Y4), {}, "real numbers"),
        ((X4, [0, 1, np.nan, 1]), {"missing": "error"}, "missing in 'y'"),
        ((X4, Y4), {"trials": [1, 0.5, 1, 1]}, "1 of 0.5"),
        ((X4, Y4), {"event": 2}, "`event` names 2"),
        ((X4, Y4), {"penalty": "l2"}, "lk.Ridge"),
        ((X4, Y4), {"family": "poisson"}, "`family` must be one of"),
        ((X4, ["lo", "hi", "mid", "lo"]), {"family": "ordinal"}, "`order`"),
        (("y ~ agee", {"y": Y4, "age": Y4}), {}, "'agee'.*'age'"),
        (("y ~ age", {"y": Y4, "age": Y4}), {"weights": "w"}, "'w'"),
        (("y ~ age", pd.DataFrame({"y": [], "age": []})), {}, "empty"),
        (("lwt ~ age", reference_data("birthwt")), {}, "continuous"),
        (("y ~ age",), {}, "formula and a table"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, cause):
    with pytest.raises(lk.DataError, match=cause) as caught:
        lk.fit(*arguments, **options)

    assert isinstance(caught.value, ValueError)


def test_gradient_descent_reproduces_the_textbook_run():
    X, y = lk.datasets.blobs()
    X_train, X_test, y_train, y_test = train_test_split(
        (X - X.mean(0)) / X.std(0), y, test_size=0.2, random_state=20
    )

    with pytest.warns((lk.ConvergenceWarning, lk.SeparationWarning), match="stopped short"):
        model = lk.fit(X_train, y_train, solver=lk.GradientDescent(1e-4, 4_500))

    assert_allclose(model.coef, [-0.00313215929, -0.14523948, -0.18649513], rtol=5e-8)
    assert (model.predict(X_train) == y_train).mean() == 0.981875
    assert (model.predict(X_test) == y_test).mean() == 0.9825
    assert len(model.history) == 4_500
    assert model.history["cost"].is_monotonic_decreasing
    assert not model.converged


def test_softmax_descent_is_the_plain_update_and_can_converge(rng):
    X, y, _ = simulate("multinomial", 100, 2, rng)
    ones, weights = np.column_stack([np.ones(100), X]), np.zeros((3, 3))
    for _ in range(5):
        weights -= 0.5 * ones.T @ (softmax(ones @ weights, axis=1) - np.eye(3)[y]) / 100

    with pytest.warns(lk.ConvergenceWarning):
        early = lk.fit(X, y, solver=lk.GradientDescent(0.5, 5))
    late = lk.fit(X, y, solver=lk.GradientDescent(0.5, 1_000))

    assert_allclose(early.predict_proba(X), softmax(ones @ weights, axis=1))
    assert late.converged
    assert_allclose(late.se, lk.fit(X, y).se, rtol=1e-6)


def test_descent_does_not_overflow_on_huge_columns(rng):
    X, y, _ = simulate("binary", 100, 2, rng)

    with pytest.warns(lk.ConvergenceWarning):
        model = lk.fit(X * 1e6, y, solver=lk.GradientDescent(10, 20))

    assert np.isfinite(model.history["cost"]).all()


def test_series_in_another_order_than_the_table_is_refused(penguins):
    shuffled = penguins.sample(frac=1, random_state=0)

    with pytest.raises(lk.DataError, match="different order"):
        lk.fit(penguins[["body_mass_g"]], shuffled["sex"])
    with pytest.raises(lk.DataError, match="different order"):
        lk.fit(FORMULA, penguins, weights=shuffled["year"])


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_a_sum_rounded_to_single_precision_is_aliased(wrap, rng):
    X, y, _ = simulate("binary", 300, 2, rng)

    with pytest.warns(lk.DataWarning):
        model = lk.fit(wrap(np.column_stack([X, X.sum(axis=1)]).astype(np.float32)), y)

    assert np.isnan(model.coef).tolist() == [False, False, False, True]


def test_a_raw_quartic_in_the_year_fits_as_the_centred_one(rng):
    year, y = rng.integers(1990, 2021, 300) * 1.0, rng.integers(0, 2, 300)

    raw, centred = (lk.fit(np.vander(x, 5, increasing=True)[:, 1:], y) for x in (year, year - 2005))

    assert_allclose(
        [raw.loglik, raw.coef["x3"], raw.se["x3"]],
        [centred.loglik, centred.coef["x3"], centred.se["x3"]],
        rtol=1e-5,
    )


@pytest.mark.parametrize("labels", [["Yes", "No", "Unknown"], [0, 1, -99], ["a", "b", "N/A"]])
def test_a_class_that_means_no_answer_is_pointed_out(labels, rng):
    X, y = rng.normal(size=(90, 1)), np.resize(labels, 90)
    with pytest.raises(lk.DataError, match="family='multinomial'"):
        lk.fit(X, y)
    assert len(lk.fit(X, y, family="multinomial").classes) == 3


def test_labels_that_differ_only_in_case_are_pointed_out(rng):
    with pytest.raises(lk.DataError, match="'Yes', 'yes'"):
        lk.fit(rng.normal(size=(90, 1)), np.resize(["Yes", "no", "yes"], 90))


def test_a_model_of_a_frame_scores_a_sparse_matrix(rng):
    X, y = rng.normal(size=(60, 3)).clip(0), np.resize([0, 1], 60)
    model = lk.fit(pd.DataFrame(X, columns=list("abc")), y)
    assert_allclose(model.predict_proba(sp.csr_array(X)), model.predict_proba(X))


@pytest.mark.parametrize("labels", [["Case", "Control"], ["default", "no default"]])
def test_the_summary_says_when_sorting_made_the_absence_the_event(labels, rng):
    X, y = rng.normal(size=(90, 1)), np.resize(labels, 90)
    assert f"To model {labels[0]!r} instead" in " ".join(lk.fit(X, y).summary().split())
    assert "instead" not in lk.fit(X, y, event=labels[1]).summary()
