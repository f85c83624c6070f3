"""A lasso path is optimal at every strength, in few passes over the rows."""

from collections import Counter

import numpy as np
import pytest
from scipy.special import expit

import logitkit as lk
from logitkit.solve.objective import Objective


def correlated(rows, columns, rng):
    X = np.asfortranarray(rng.normal(size=(rows, columns)) + 0.7 * rng.normal(size=(rows, 1)))
    return X, X[:, :40] @ rng.normal(0, 0.16, 40) + rng.logistic(size=rows) > 0.5


@pytest.fixture
def passes(monkeypatch):
    counts, evaluate = Counter(), Objective.evaluate

    def counted(objective, parameters, request=None):
        counts["hessian" if request else "whole" if objective.focus is None else "focused"] += 1
        return evaluate(objective, parameters, request)

    monkeypatch.setattr(Objective, "evaluate", counted)
    return counts


def assert_optimal(path, X, y):
    coef = path.coef.to_numpy()
    residuals = y[:, None] - expit(coef[:, 0] + X @ coef[:, 1:].T)
    slopes, limits = (X.T @ residuals).T / len(y), path.alphas[:, None]
    misses = np.where(
        coef[:, 1:] == 0, np.abs(slopes) - limits, np.abs(slopes - limits * np.sign(coef[:, 1:]))
    )
    # A gradient's standard error is about 0.5 / sqrt(rows), and a fit is within 0.01 of one.
    assert misses.max() < 0.005 / np.sqrt(len(y))


def test_a_wide_path_is_optimal_at_every_strength(rng):
    X, y = correlated(600, 1_500, rng)
    assert_optimal(lk.fit_path(X, y, standardize=False), X, y)


def test_each_strength_of_a_tall_path_takes_little_more_than_one_whole_pass(rng, passes):
    X, y = correlated(8_000, 100, rng)
    path = lk.fit_path(X, y, standardize=False)
    assert_optimal(path, X, y)
    assert passes["whole"] < 150
    assert passes["hessian"] < 40


def test_uneven_and_repeated_strengths_are_all_optimal(rng):
    X, y = correlated(8_000, 100, rng)
    alphas = [0.03, 0.03, 0.02, 0.0199999, 0.011, 0.011, 0.011, 0.01, 0.002, 0.0015, 0.001, 0.0009]
    assert_optimal(lk.fit_path(X, y, alphas=alphas, standardize=False), X, y)


def test_folds_fitted_side_by_side_give_the_same_scores(rng):
    X, y = correlated(8_000, 100, rng)
    one, two = (lk.cross_validate(X, y, alphas=8, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.scores, two.scores)
