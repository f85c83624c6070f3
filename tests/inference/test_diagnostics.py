"""Influence and collinearity, and the reasons given where a method is not defined."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import fit_case, quiet_fit, reference_data, simulate

import logitkit as lk


@pytest.mark.parametrize("family", ["binary", "multinomial", "ordinal"])
def test_influence_is_close_to_refitting_without_the_row(family, rng):
    X, y, options = simulate(family, 400, 2, rng)
    model, without = lk.fit(X, y, **options), lk.fit(X[1:], y[1:], **options)
    change = (model._fitted.estimates - without._fitted.estimates)[model._fitted.shown]
    table, steps = model.influence(), model.dfbetas()
    errors = np.sqrt(np.diag(model.cov))

    # One Newton step is off by the square of the change.
    assert_allclose(steps.iloc[0], change / errors, atol=0.01 * np.abs(change / errors).max())
    cooks = change @ np.linalg.solve(model.cov, change) / len(change)
    assert_allclose(table["cooks"].iloc[0], cooks, rtol=0.02)
    assert_allclose(table["hat"].sum(), len(change))
    assert_allclose((table["deviance"] ** 2).sum(), model.deviance)
    assert_allclose(lk.fit(X, y, cov="HC3", **options).cov, (steps * errors).T @ (steps * errors))


def test_residuals_of_grouped_counts_match_r():
    model = lk.fit("ncases ~ alcgp + agegp", reference_data("esoph"), trials="n")
    table = model.influence().iloc[10:13]

    assert_allclose(table["pearson"], [-0.178446417, -0.291245278, 3.43353206], rtol=1e-6)
    assert_allclose(table["deviance"], [-0.251365418, -0.403528409, 2.25769642], rtol=1e-6)


def test_influence_is_indexed_like_the_rows_used(rng):
    X, y, _ = simulate("binary", 50, 2, rng)
    X[3, 0] = np.nan
    data = reference_data("pima").rename(index="row {}".format)

    assert list(lk.fit(X, y).influence().index) == [row for row in range(50) if row != 3]
    assert lk.fit("type ~ bp", data).influence().index.equals(data.dropna(subset="bp").index)


def test_aliased_terms_have_infinite_inflation():
    model = fit_case("bacteria_aliased")[0]

    assert list(model.aliased_with) == model.aliased
    assert model.aliased_with["trt[T.placebo]"] == ["ap[T.p]"]
    assert list(np.isinf(model.vif()["gvif"])) == [True, True, False, False]


def test_inflation_of_several_classes_does_not_depend_on_the_reference():
    data, formula = reference_data("womenlf"), "partic ~ hincome + children + region"

    table = lk.fit(formula, data).vif()
    assert_allclose(table, lk.fit(formula, data, reference="parttime").vif())
    assert list(table["df"]) == [2, 2, 8]


@pytest.mark.parametrize(
    ("options", "reason", "methods"),
    [
        ({"penalty": lk.Lasso(0.01)}, "lasso", "anova vif influence dfbetas goodness_of_fit"),
        ({"penalty": lk.Ridge(0.01)}, "ridge", "anova vif influence goodness_of_fit"),
        ({"class_weight": "balanced"}, "lass weights", "anova influence goodness_of_fit"),
        ({"strata": np.arange(80) // 4}, "conditional", "influence marginal_effects"),
        ({"max_iter": 1}, "optimum", "anova vif influence marginal_effects"),
    ],
)
@pytest.mark.filterwarnings("ignore::logitkit.errors.ConvergenceWarning")
def test_undefined_methods_say_why(options, reason, methods, rng):
    X, y, _ = simulate("binary", 80, 2, rng)
    model = lk.fit(X, y, **options)

    for method in methods.split():
        with pytest.raises(lk.UnavailableError, match=reason):
            getattr(model, method)()


@pytest.mark.parametrize("method", ["vif", "influence", "marginal_effects", "goodness_of_fit"])
def test_complete_separation_is_given_as_the_reason(method):
    model = quiet_fit("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]})

    with pytest.raises(lk.UnavailableError, match="separated"):
        getattr(model, method)()


def test_a_saved_model_keeps_what_needs_no_rows(rng):
    X, y, _ = simulate("binary", 80, 2, rng)
    model = lk.fit(X, y)
    loaded = pickle.loads(pickle.dumps(model))

    assert_allclose(loaded.vif(), model.vif())
    assert_allclose(loaded.wald_test(["x0", "x1"]), model.wald_test(["x0", "x1"]))
    for ask in (loaded.anova, loaded.influence, loaded.marginal_effects, loaded.goodness_of_fit):
        with pytest.raises(lk.UnavailableError, match="training data"):
            ask()
    with pytest.raises(lk.UnavailableError, match="training data"):
        lk.compare(model, loaded)
