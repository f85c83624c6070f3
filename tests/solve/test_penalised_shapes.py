"""Each penalised solver, over a seeded grid of shapes, against a bound on the true minimum."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import xlogy

import logitkit as lk
from logitkit.core.iterations import ColumnModel, DualAscent
from logitkit.problem.data import open_data
from logitkit.problem.options import Options
from logitkit.problem.problem import build_problem
from logitkit.solve import plan

SHAPES = {
    "tall": (3_000, 40, 1.0),
    "square": (200, 200, 1.0),
    "wide": (60, 700, 1.0),
    "mostly zeros": (2_000, 150, 0.05),
    "words": (400, 3_000, 0.01),
}


def problem(shape, classes, seed):
    """Correlated columns or skewed counts, and classes that a weak penalty lets one separate."""
    rows, columns, density = SHAPES[shape]
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) + 2 * rng.standard_normal((rows, 1))
    if density < 1:
        rates = density * np.log(columns) * 20 / (20 + np.arange(columns)) * columns / 400
        X = rng.poisson(rates * rng.lognormal(0, 0.7, (rows, 1))).astype(float)
    scores = X[:, :10] @ rng.standard_normal((10, classes)) + rng.gumbel(size=(rows, classes))
    y = (scores - scores.mean(axis=0)).argmax(axis=1)
    return sp.csr_array(X) if shape == "words" else X, y


def relative_gap(model, X, y, alpha, l1_ratio):
    """The duality gap of the lasso or ridge, over the objective, by plain NumPy."""
    chances, truth = model.predict_proba(X), np.eye(len(model.classes))[y]
    coef = model.coef.to_numpy().reshape(1 + X.shape[1], -1)
    residuals = (chances - truth)[:, -coef.shape[1] :] / len(y)
    slopes, loss = X.T @ residuals, -np.log(chances[truth > 0]).mean()
    assert np.abs(residuals.sum(axis=0)).max() < 1e-3 * loss
    if not l1_ratio:
        value = loss + alpha * (coef[1:] ** 2).sum() / 2
        return ((slopes + alpha * coef[1:]) ** 2).sum() / (2 * alpha) / value
    value, scale = loss + alpha * np.abs(coef[1:]).sum(), min(1, alpha / np.abs(slopes).max())
    shares = truth + scale * (chances - truth)
    dual = -xlogy(shares, shares).sum() / len(y) + scale * residuals.sum(axis=0) @ coef[0]
    return (value - dual) / value


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("strength", [1.0, 1e-3, 1e-6])
def test_a_cold_start_reaches_the_minimum(shape, classes, l1_ratio, strength, monkeypatch):
    monkeypatch.setattr("logitkit.solve.plan.PRECISE", 0)  # stop as for large data
    X, y = problem(shape, classes, seed=classes)
    penalty = (lk.Lasso if l1_ratio else lk.Ridge)(strength / len(y), standardize=False)

    model = lk.fit(X, y, penalty=penalty)

    assert model.converged
    if len(y) > 4 * X.shape[1]:
        # The gap is of first order in the error, so it bounds a tall fit only very near its end.
        with warnings.catch_warnings(action="ignore"):  # that rounding error stopped it
            rough, model = model, lk.fit(X, y, penalty=penalty, tol=1e-9)
        assert_allclose(rough.history["cost"].iloc[-1], model.history["cost"].iloc[-1], rtol=1e-7)
    assert relative_gap(model, X, y, penalty.alpha, l1_ratio) < 1e-3


@pytest.mark.parametrize("shape", ["square", "wide", "words"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("count", "l1_ratio"), [(4, 1), (30, 1), (8, 0)])
def test_a_path_reaches_each_minimum(shape, classes, count, l1_ratio):
    X, y = problem(shape, classes, seed=count)
    alphas = np.geomspace(10, 1e-3, count) / len(y)

    path = lk.fit_path(X, y, alphas=alphas, l1_ratio=l1_ratio, standardize=False)

    gaps = [relative_gap(path[k], X, y, alpha, l1_ratio) for k, alpha in enumerate(alphas)]
    assert max(gaps) < 1e-3


@pytest.mark.parametrize("shape", ["square", "wide"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("last", [40, 8_000])
def test_a_lasso_that_outgrows_its_hessian_reaches_the_minimum(shape, classes, last, monkeypatch):
    monkeypatch.setattr("logitkit.solve.lasso.LAST_WORKING_SET", last)
    monkeypatch.setattr("logitkit.solve.plan.PRECISE", 0)
    monkeypatch.setattr("logitkit.solve.lasso.CHEAP_HESSIAN", 0)
    monkeypatch.setattr("logitkit.solve.lasso.LARGEST_WORKING_SET", 30)
    X, y = problem(shape, classes, seed=0)
    penalty = lk.Lasso(0.01 / len(y), standardize=False)

    model = lk.fit(X, y, penalty=penalty)

    assert model.converged
    assert relative_gap(model, X, y, penalty.alpha, 1) < 1e-3


@pytest.mark.parametrize("classes", [2, 3])
def test_a_strong_lasso_without_an_intercept_leaves_nothing(classes):
    X, y = problem("words", classes, seed=0)

    model = lk.fit(X, y, penalty=lk.Lasso(1.0, standardize=False), intercept=False)

    assert model.converged
    assert not model.coef.to_numpy().any()
    assert_allclose(model.loglik, -len(y) * np.log(classes))


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_path_on_few_entries_in_very_many_columns(l1_ratio, rng):
    X = sp.random_array((200, 6_000), density=0.003, random_state=rng, format="csr")
    y, alphas = rng.integers(0, 2, 200), [1e-2, 1e-3]

    path = lk.fit_path(X, y, alphas=alphas, l1_ratio=l1_ratio, standardize=False)

    gaps = [relative_gap(path[k], X, y, alpha, l1_ratio) for k, alpha in enumerate(alphas)]
    assert max(gaps) < 1e-4


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.usefixtures("each_variant")
def test_ridge_in_row_space_equals_ridge_in_columns(intercept, classes, store, rng, monkeypatch):
    monkeypatch.setattr("logitkit.solve.plan.PRECISE", 0)
    X, y = problem("wide", classes, seed=1)
    offset = rng.normal(size=(len(y), classes) if classes > 2 else len(y))
    options = {"weights": rng.integers(1, 4, len(y)), "offset": offset, "intercept": intercept}

    by_rows = lk.fit(store(X), y, penalty=lk.Ridge(0.1), **options)

    monkeypatch.setattr("logitkit.solve.plan._solve_in_rows", lambda *_: None)
    by_columns = lk.fit(X, y, penalty=lk.Ridge(0.1), tol=1e-7, **options)
    assert_allclose(by_rows.coef, by_columns.coef, atol=1e-4)


@pytest.mark.parametrize("penalty", [None, lk.Ridge(0.001), lk.Lasso(0.001), lk.Firth()])
def test_a_dense_array_of_mostly_zeros_gives_the_same_fit_when_stored_sparsely(
    penalty, rng, monkeypatch
):
    X = rng.poisson(0.03, (9_000, 120)) + rng.integers(0, 3, 120).astype(float)
    y = rng.random(9_000) < 0.3 + 0.4 * (X[:, 0] > X[:, 0].min())
    sparsely = lk.fit(X, y, penalty=penalty, tol=1e-6)
    assert build_problem(open_data(X, y, Options())).source.in_memory.design.dense is None
    monkeypatch.setattr("logitkit.design.in_memory.Stacked.compressed", lambda self: self)

    assert_allclose(sparsely.coef, lk.fit(X, y, penalty=penalty, tol=1e-6).coef, atol=1e-5)


def test_the_default_grid_is_extended_while_its_last_alpha_is_the_best(rng):
    X = rng.standard_normal((30, 40))
    y = np.arange(30) % 2
    X[:, 0] += 8 * y

    default, fixed = (lk.cross_validate(X, y, alphas=n, folds=2) for n in (None, 100))

    assert fixed.alpha_min == fixed.alphas[-1] == default.alphas[99]
    assert default.alpha_min < fixed.alpha_min
    assert default.scores["mean"].min() < fixed.scores["mean"].min() / 2
    assert_allclose(
        default.model.coef, lk.fit(X, y, penalty=lk.Lasso(default.alpha)).coef, atol=1e-5
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("intercept", [False, True])
def test_wide_ridge_with_unpenalised_columns_reaches_the_minimum(classes, intercept, rng):
    """Columns far from zero and of unlike scales, for which steps on the columns are too slow."""
    X, y = problem("wide", classes, seed=classes)
    X = (X + rng.uniform(0, 100, X.shape[1])) * rng.lognormal(0, 2, X.shape[1])
    if not intercept:
        X[:, 30] = 1.0
    factors, weights = np.ones(X.shape[1]), rng.integers(0, 4, len(y))
    factors[[30, 31, 500]] = 0.0
    penalty = lk.Ridge(0.1, standardize=False, factors=factors)

    model = lk.fit(X, y, penalty=penalty, intercept=intercept, weights=weights, max_iter=100)

    assert model.converged
    coef = model.coef.to_numpy().reshape(intercept + X.shape[1], -1)[int(intercept) :]
    residuals = (model.predict_proba(X) - np.eye(classes)[y])[:, -coef.shape[1] :]
    residuals *= weights[:, None] / weights.sum()
    assert_allclose(residuals.sum(axis=0), 0, atol=1e-9)
    assert_allclose(-X.T @ residuals, 0.1 * factors[:, None] * coef, atol=1e-6)


def documents(rng, rows=1_500, words=6_000):
    """Raw counts in long texts: common words are in every row, and some phrases occur together."""
    rates = 25 / (3 + np.arange(words))
    X = rng.poisson(rates * rng.lognormal(0, 0.6, (rows, 1))).astype(float)
    X[:, -500:] = X[:, 1_000:1_500]
    signal = X[:, 20:400] @ rng.normal(0, 0.3, 380)
    return sp.csr_array(X), 1 * (signal - signal.mean() + rng.logistic(size=rows) > 0)


def count_sweeps(monkeypatch, kind, method):
    sweeps, sweep = [], getattr(kind, method)

    def counted(self, argument):
        sweeps.append(argument if isinstance(argument, int) else len(argument) / len(self.gaps))
        return sweep(self, argument)

    monkeypatch.setattr(kind, method, counted)
    return sweeps


@pytest.mark.parametrize("is_flags", [False, True])
def test_common_words_do_not_slow_a_ridge(is_flags, rng, monkeypatch):
    X, y = documents(rng)
    X, alpha = X.sign() if is_flags else X, 1 / len(y)
    sweeps = count_sweeps(monkeypatch, DualAscent, "sweep")

    model = lk.fit(X, y, penalty=lk.Ridge(alpha, standardize=False))

    assert 0 < sum(sweeps) < 40
    exact = lk.fit(X.toarray(), y, penalty=lk.Ridge(alpha, standardize=False), tol=1e-6)
    assert_allclose(model.history["cost"].iloc[-1], exact.history["cost"].iloc[-1], rtol=1e-7)


def test_a_ridge_starts_afresh_if_dual_ascent_ends_worse_than_it_began(rng, monkeypatch):
    X, y = documents(rng)
    penalty, solve_dual = lk.Ridge(1 / len(y), standardize=False), plan.solve_dual

    def astray(objective, *arguments):
        found = solve_dual(objective, *arguments)
        point = objective.evaluate(-1e4 * found.parameters)
        return replace(found, parameters=point.parameters, value=point.value, converged=False)

    usual = lk.fit(X, y, penalty=penalty).history["cost"]
    monkeypatch.setattr(plan, "solve_dual", astray)
    costs = lk.fit(X, y, penalty=penalty).history["cost"]

    assert costs.max() <= np.log(2)
    assert_allclose(costs.iloc[-1], usual.iloc[-1], rtol=1e-7)


@pytest.mark.parametrize("is_flags", [False, True])
def test_rare_and_equal_words_do_not_stall_a_lasso(is_flags, rng, monkeypatch):
    X, y = documents(rng)
    X, alpha = X.sign() if is_flags else X, 0.1 / len(y)
    sweeps = count_sweeps(monkeypatch, ColumnModel, "descend")

    model = lk.fit(X, y, penalty=lk.Lasso(alpha, standardize=False))

    assert 0 < sum(sweeps) < 600
    assert relative_gap(model, X, y, alpha, l1_ratio=1) < 1e-4
    slopes = model.coef.to_numpy()[1:]
    assert not (slopes[-500:] * slopes[1_000:1_500]).any()
