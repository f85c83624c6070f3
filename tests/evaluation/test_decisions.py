"""Thresholds, costs, explanations and splits."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import fit_case, simulate

import logitkit as lk
from logitkit.evaluation.resampling import split

COSTS = {"false_positive": 1, "false_negative": 4}


@pytest.mark.parametrize("event", [0, 1])
@pytest.mark.parametrize(
    ("aim", "merit"),
    [
        ({}, lambda tp, fp, fn, tn: tp / (tp + fn) - fp / (fp + tn)),
        ({"by": "f1"}, lambda tp, fp, fn, tn: 2 * tp / (2 * tp + fp + fn)),
        ({"costs": COSTS}, lambda tp, fp, fn, tn: -fp - 4 * fn),
        ({"recall": 0.9}, lambda tp, fp, fn, tn: -tp - fp if tp >= 9 * fn else -np.inf),
        ({"precision": 0.75}, lambda tp, fp, fn, tn: tp if tp >= 3 * fp else -np.inf),
    ],
)
def test_no_threshold_beats_the_chosen_one(aim, merit, event, rng):
    X, y, _ = simulate("binary", 150, 2, rng)
    X, weights = (2 * X).round(), rng.integers(1, 4, 150)
    model = lk.fit(X, y, event=event, weights=weights)

    def merit_at(threshold):
        said, was = model.predict(X, threshold) == event, y == event
        cells = said & was, said & ~was, ~said & was, ~said & ~was
        return merit(*(weights[cell].sum() for cell in cells))

    best = max(map(merit_at, np.append(np.unique(model.predict_proba(X)[:, event]), 1)))
    assert merit_at(model.choose_threshold(**aim)) == pytest.approx(best)
    assert model.threshold == 0.5


def test_a_copy_carries_and_saves_the_threshold(rng, tmp_path):
    X, y, _ = simulate("binary", 100, 2, rng)
    model = lk.fit(X, y)
    model.with_threshold(0.2).save(tmp_path / "model.json")
    loaded = lk.load(tmp_path / "model.json")

    assert (model.threshold, loaded.threshold, loaded.evaluate(X, y).threshold) == (0.5, 0.2, 0.2)
    assert_array_equal(loaded.predict(X), model.predict(X, 0.2))


def test_aims_that_cannot_be_met_are_refused(rng):
    model = lk.fit([1, 2, 3, 4, 5, 6], [0, 0, 1, 1, 1, 0])
    with pytest.raises(lk.DataError, match=r"The most that any gives is 0\.75"):
        model.choose_threshold(precision=0.9)
    with pytest.raises(lk.DataError, match="not both `by` and `recall`"):
        model.choose_threshold(by="f1", recall=0.5)
    with pytest.raises(lk.DataError, match="both classes"):
        model.choose_threshold([1, 2], [0, 0])
    for costs in ((1, 5), {"fp": 1, "fn": 5}, [[0, 1], [1]]):
        with pytest.raises(lk.DataError, match="false_positive"):
            model.decide([1], costs)
    with pytest.raises(lk.UnavailableError, match="decide"):
        lk.fit(*simulate("multinomial", 90, 1, rng)[:2]).with_threshold(0.3)


@pytest.mark.parametrize("event", [0, 1])
def test_two_costs_amount_to_a_threshold(event, rng):
    X, y, _ = simulate("binary", 100, 2, rng)
    model = lk.fit(X, y, event=event)
    assert_array_equal(model.decide(X, COSTS), model.predict(X, 1 / (1 + 4)))


def test_a_cost_matrix_is_matched_by_its_labels():
    penguins = lk.datasets.penguins()
    model = lk.fit("species ~ bill_length_mm", penguins)
    costs = pd.DataFrame(1 - np.eye(3), model.classes, model.classes)
    plain = pd.Series(model.predict(penguins))
    assert pd.Series(model.decide(penguins, costs)).equals(plain)

    costs.loc["Chinstrap"] *= 5  # the cost of missing one
    wary = model.evaluate(costs=costs.iloc[[1, 2, 0], [2, 1, 0]]).confusion
    assert wary.equals(model.evaluate(costs=costs.to_numpy()).confusion)
    assert wary["Chinstrap"].sum() > (plain == "Chinstrap").sum()
    assert (wary * costs).sum().sum() < (model.evaluate().confusion * costs).sum().sum()


@pytest.mark.parametrize(
    "name",
    [
        "birthwt_interactions",
        "bacteria_aliased",
        "pima_missing",
        "mroz_offset_hc0",
        "endometrial_quasi_separated",
        "iris_separated",
        "womenlf_multinomial",
        "wine_ordinal",
        "infert_conditional",
        "esoph_grouped",
    ],
)
@pytest.mark.filterwarnings("ignore:Aliased columns tie")
def test_contributions_add_up_to_the_score(name):
    model, data = fit_case(name)
    parts, scores = model.explain(data), model.decision_function(data)
    totals = parts.to_numpy().reshape(*scores.shape, -1).sum(axis=-1)
    assert_allclose(totals, scores, rtol=1e-13, atol=1e-13)
    assert model.reasons(data, 1)["contribution"].notna().sum() == len(parts.dropna())


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_contribution_is_the_coefficient_times_the_distance_from_the_mean(store, intercept, rng):
    X, y, _ = simulate("binary", 80, 3, rng)
    weights = rng.integers(1, 4, 80)
    model = lk.fit(store(X), y, intercept=intercept, weights=weights)
    slopes, parts = model.coef.to_numpy()[-3:], model.explain(store(X))

    assert_allclose(parts[["x0", "x1", "x2"]], (X - np.average(X, 0, weights)) * slopes)
    assert_allclose(parts.sum(axis=1), model.decision_function(X))
    assert_allclose(model.explain(X, against=X[:1]).iloc[:, 1:], (X - X[0]) * slopes, atol=1e-15)


def test_explanations_are_by_variable_and_survive_saving():
    penguins = lk.datasets.penguins().set_axis(range(100, 444))
    formula = "sex ~ bill_depth_mm + I(bill_depth_mm**2) + species * body_mass_g"
    model = lk.fit(formula, penguins)
    parts, reasons = model.explain(penguins), model.reasons(penguins, 2)

    names = ["(baseline)", "bill_depth_mm", "species", "body_mass_g", "species:body_mass_g"]
    assert sorted(parts.columns) == sorted(names)
    assert copy.deepcopy(pickle.loads(pickle.dumps(model))).explain(penguins).equals(parts)
    largest = parts.loc[100].iloc[1:].sort_values(key=abs, ascending=False)[:2]
    assert reasons.loc[100].set_index("variable")["contribution"].to_dict() == largest.to_dict()
    assert 103 not in reasons.index  # it has no measurements


def test_the_reference_class_has_reasons_too():
    model, data = fit_case("womenlf_multinomial")
    other = lk.fit(model._fitted.facts.formula, data, reference=model.classes[-1])
    pd.testing.assert_frame_equal(model.reasons(data), other.reasons(data))
    assert_array_equal(model.reasons(data, 1)["class"], model.predict(data))


def test_a_split_is_seeded_and_stratified():
    penguins = lk.datasets.penguins()
    train, test = split(penguins, "species", test_size=0.3, seed=1)

    assert sorted([*train.index, *test.index]) == list(penguins.index)
    assert len(test) == round(0.3 * 344)
    assert (test.species.value_counts() - 0.3 * penguins.species.value_counts()).abs().max() < 1
    assert split(penguins, "species", test_size=0.3, seed=1)[1].equals(test)
    assert not split(penguins, "species", test_size=0.3, seed=2)[1].equals(test)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda frame: frame.to_dict("list")])
def test_every_kind_of_table_is_split_alike(convert):
    table = pd.DataFrame({"row": range(20), "y": ["a", "b", None, "a"] * 5})
    expected = split(table, "y")[1]["row"]
    assert_array_equal(np.asarray(split(convert(table), "y")[1]["row"]), expected)


def test_a_split_keeps_x_beside_y_and_a_rare_class_in_both_parts():
    y = np.array([0] * 98 + [1] * 2)
    X_train, X_test, y_train, y_test = split(sp.coo_array(y[:, None] * 7), y, test_size=0.1)
    assert (y_train.sum(), y_test.sum()) == (1, 1)
    assert_array_equal(sp.vstack([X_train, X_test]).toarray()[:, 0], np.r_[y_train, y_test] * 7)
    with pytest.raises(lk.DataError, match="must hold classes"):
        split(y, np.arange(100.0))


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
def test_reasons_keep_to_one_direction(direction, sign):
    penguins = lk.datasets.penguins().dropna()
    model = lk.fit("sex ~ species + bill_depth_mm + body_mass_g", penguins)
    reasons = model.reasons(penguins, 2, direction=direction)
    for label, parts in model.explain(penguins).iloc[:, 1:].iterrows():
        expected = (sign * parts)[sign * parts > 0].nlargest(2)
        assert reasons["variable"][reasons.index == label].tolist() == expected.index.tolist()
