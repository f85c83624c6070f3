"""Ridge fits with many classes: pooled curvature, single precision, and memory."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import logitkit as lk
from logitkit.design.in_memory import Stacked
from logitkit.design.storage import Dense
from logitkit.solve.curvature import Pooled
from logitkit.solve.objective import Objective


def embeddings(rng, rows=3_000, width=60, classes=20):
    """Correlated columns in single precision, with a mean for each of some unequal classes."""
    shares = 1 / np.arange(2, classes + 2)
    y = rng.choice(classes, rows, p=shares / shares.sum())
    X = 0.3 * rng.normal(size=(classes, width))[y] + rng.normal(size=(rows, width))
    X = X / np.sqrt(np.arange(1, width + 1)) @ rng.normal(size=(width, width)) + 0.5
    return X.astype(np.float32), y


def relative_gap(model, X, y, ridge, weights=1.0):
    """A bound on the objective's excess over its minimum, from the gradient by plain NumPy."""
    X, truth = X.astype(float), np.eye(len(model.classes))[y]
    chances, slopes = model.predict_proba(X), model.coef.to_numpy()[-X.shape[1] :]
    residuals = (chances - truth) * np.reshape(weights, (-1, 1))
    value = -(weights * np.log(chances[truth > 0])).sum() + ridge * (slopes**2).sum() / 2
    unbalanced = 0.0
    if len(model.coef) > X.shape[1]:
        X, unbalanced = X - np.median(X, axis=0), (residuals.sum(axis=0) ** 2).sum()
    return (((X.T @ residuals + ridge * slopes) ** 2).sum() / ridge + unbalanced) / 2 / value


@pytest.fixture
def passes(monkeypatch):
    """Whether each pass was in single precision, and the curvature that it was asked for."""
    made, evaluate = [], Objective.evaluate

    def recorded(objective, parameters, request=None):
        made.append((objective.likelihood.is_rough, request))
        return evaluate(objective, parameters, request)

    monkeypatch.setattr(Objective, "evaluate", recorded)
    return made


@pytest.mark.parametrize("intercept_ridge", [0.0, 2.0, None])
def test_pooled_curvature_is_exact_if_the_classes_share_a_covariance(intercept_ridge, rng):
    classes, width = 5, 8
    root, weights = rng.normal(size=(width, width)), np.array([1.0, 4.0, 4.0, 4.0, 64.0])
    root[0] = 0.0
    means = np.column_stack([np.ones(classes), rng.normal(size=(classes, width - 1))])
    blocks = weights[:, None, None] * (means[:, :, None] * means[:, None] + root @ root.T)
    diagonal = np.tile(np.append(intercept_ridge or 0.0, rng.random(width - 1)), (classes, 1))
    is_free = np.arange(width) != 3
    is_free[0] = intercept_ridge is not None
    values = rng.normal(size=(classes, width))

    pooled = Pooled(blocks.sum(axis=0), blocks[:, 0], diagonal, np.tile(is_free, (classes, 1)))

    for block, ridge, given, found in zip(
        blocks, diagonal, values, pooled.solve(values), strict=True
    ):
        matrix = (block + np.diag(ridge))[np.ix_(is_free, is_free)]
        assert_allclose(matrix @ found[is_free], given[is_free], atol=1e-9)
        assert not found[~is_free].any()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("weight", [1e-200, 1.0, 1e200])
@pytest.mark.usefixtures("each_variant")
def test_a_pass_in_single_precision_is_near_that_in_double(order, weight, rng):
    rows, width, classes, units = 1_003, 37, 19, 10.0 ** rng.uniform(-60, 60, 37)
    X = np.array((rng.normal(size=(rows, width)) + 1e4) * units, order=order)
    core = Stacked(rows, Dense(X, 1e4 * units, units), None).core
    coef = rng.normal(size=(1 + width, classes)) / np.append(1, units)[:, None]
    given = coef, rng.integers(classes, size=rows), weight * rng.random(rows), None

    rough, exact = core.softmax(*given, rough=True), core.softmax(*given)

    assert rough.loss != exact.loss
    assert_allclose(rough.loss, exact.loss, rtol=1e-6)
    sizes = weight * np.append(1, units)[:, None]
    assert_allclose(rough.gradient / sizes, exact.gradient / sizes, atol=1e-3)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [100.0, 1.0, 0.01])
def test_many_classes_reach_the_minimum_and_confirm_it_in_double(intercept, ridge, passes, rng):
    X, y = embeddings(rng, rows=6_000, width=170)
    weights = rng.integers(1, 4, len(y))
    penalty = lk.Ridge(ridge / weights.sum(), standardize=False)

    model = lk.fit(X, y, weights=weights, penalty=penalty, intercept=intercept)

    assert model.converged
    assert relative_gap(model, X, y, ridge, weights) < 1e-8
    (was_rough, request), (is_rough, _) = passes[0], passes[-1]
    assert request.pooled
    assert was_rough
    assert not is_rough


def test_classes_get_their_own_curvature_if_their_covariances_differ(passes, rng):
    X, y = embeddings(rng, rows=5_000, classes=15)
    X = X * rng.lognormal(0, 1.5, (15, X.shape[1]))[y]

    model = lk.fit(X, y, penalty=lk.Ridge(1 / len(y), standardize=False))

    assert relative_gap(model, X, y, 1.0) < 1e-8
    assert {request.pooled for _, request in passes if request} == {True, False}


def test_nearly_aliased_columns_are_fitted_in_double_precision(passes, rng):
    X, y = embeddings(rng, rows=20_000)
    X = X + 1e5 * rng.normal(size=(len(X), 1))

    model = lk.fit(X, y, penalty=lk.Ridge(1 / len(y), standardize=False))

    assert model.converged
    assert sum(is_rough for is_rough, _ in passes) == 1


def test_a_value_beyond_single_precision_is_fitted(rng):
    X, y = embeddings(rng, rows=20_000)
    X = X.astype(float)
    X[5, 3] = 1e60

    assert lk.fit(X, y, penalty=lk.Ridge(1 / len(y), standardize=False)).converged


def test_memory_does_not_grow_with_classes_times_columns_squared(rng):
    X, y = embeddings(rng, rows=3_000, width=300, classes=200)
    penalty = lk.Ridge(0.3, standardize=False)

    tracemalloc.start()
    try:
        model = lk.fit(X, y, family="multinomial", penalty=penalty)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert model.converged
    assert peak < 8 * 200 * 300**2 / 3
