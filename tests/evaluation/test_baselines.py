"""The perceptron and the least-squares classifier."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from support import simulate

import logitkit as lk
from logitkit.baselines import least_squares, perceptron


def test_the_perceptron_follows_the_textbook_rule(rng):
    X, y, _ = simulate("binary", 200, 2, rng)
    rows, signs = np.c_[np.ones(200), X], 2 * y - 1
    weights, mistakes, orders = np.zeros(3), [0] * 5, np.random.default_rng(3)
    for epoch in range(5):
        for row in orders.permutation(200):
            if signs[row] * (rows[row] @ weights) <= 0:
                weights += signs[row] * rows[row]
                mistakes[epoch] += 1

    fitted = perceptron(X, y, epochs=5, seed=3)
    assert_allclose(fitted.coef, weights)
    assert fitted.history["mistakes"].tolist() == mistakes


def test_the_perceptron_stops_once_it_separates_three_classes(rng):
    y = np.arange(60) % 3
    X = np.array([[0, 0], [5, 0], [0, 5]])[y] + rng.random((60, 2))
    fitted = perceptron(X, y)
    assert fitted.history["mistakes"].tolist().index(0) == len(fitted.history) - 1
    assert_array_equal(fitted.predict(X), y)
    assert fitted.coef.shape == (3, 3)


@pytest.mark.parametrize("family", ["binary", "multinomial"])
def test_least_squares_rounds_a_linear_regression(family, rng):
    X, y, _ = simulate(family, 200, 2, rng)
    expected = LinearRegression().fit(X, y).predict(X).round().clip(0, y.max())
    assert_array_equal(least_squares(X, y).predict(X), expected)
    assert least_squares(X, y).evaluate().accuracy == pytest.approx(np.mean(expected == y))


@pytest.mark.parametrize("fit", [perceptron, least_squares])
def test_baselines_are_evaluated_like_models(fit):
    penguins = lk.datasets.penguins()
    fitted, complete = fit("sex ~ scale(body_mass_g) + species", penguins), penguins.dropna()
    result = fitted.evaluate(penguins)

    assert sorted(fitted.variables) == ["body_mass_g", "species"]
    assert result.accuracy == pytest.approx(np.mean(fitted.predict(complete) == complete.sex))
    scores = fitted.decision_function(complete).round(10)
    assert result.auc == pytest.approx(roc_auc_score(complete.sex, scores))
    assert fitted.evaluate(threshold=-1e9).recall == 1
    assert "gives only scores" in str(result)
    with pytest.raises(lk.UnavailableError, match="`log_loss` needs probabilities"):
        _ = result.log_loss
