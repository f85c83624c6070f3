"""A prior goes with bounds: the fit is the mode of the prior's posterior, cut off at the bounds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from support import simulate

import logitkit as lk


@pytest.mark.parametrize("is_separated", [False, True])
@pytest.mark.parametrize("kind", [lk.NormalPrior, lk.StudentTPrior])
@pytest.mark.parametrize("intercept", [(None, None), (0.5, None)])
def test_the_mode_is_that_of_a_general_optimiser(kind, is_separated, intercept, rng):
    X = rng.normal(1, 1, size=(80, 3))
    y = X @ [1.5, -1.0, 0.3] + (0 if is_separated else rng.logistic(size=80)) > 0.8
    prior, limits = kind(standardize=False), [intercept, (None, None), (-0.5, None), (None, 9)]
    bounds = {"x1": limits[2], "x2": limits[3]} | ({"Intercept": intercept} if intercept[0] else {})

    def objective(coef):
        log_odds = coef[0] + X @ coef[1:]
        at_means = stats.t.logpdf(log_odds.mean(), prior.df, scale=prior.intercept_scale)
        slopes = stats.t.logpdf(coef[1:], prior.df, scale=prior.scale).sum()
        return (np.logaddexp(0, log_odds) - y * log_odds).sum() - at_means - slopes

    model = lk.fit(X, y, penalty=prior, bounds=bounds)

    best = optimize.minimize(objective, np.zeros(4), bounds=limits, jac="3-point", tol=1e-14)
    assert model.converged
    assert_allclose(model.coef, best.x, atol=1e-4)
    assert model.active_bounds["x1"] == "lower"
    assert np.isnan(model.se["x1"])
    assert model.se["x0"] > 0


@pytest.mark.parametrize("family", ["binary", "multinomial", "ordinal"])
def test_bounds_that_do_not_bind_change_nothing(family, rng):
    X, y, options = simulate(family, 200, 3, rng)

    plain, model = (
        lk.fit(X, y, penalty=lk.StudentTPrior(), bounds=bounds, **options)
        for bounds in (None, (-50, 50))
    )

    assert_allclose(model.conf_int(), plain.conf_int(), atol=1e-6)
