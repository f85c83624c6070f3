"""A prior on the coefficients goes with random effects."""

import numpy as np
from mixed_support import simulated
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import log_expit, logsumexp
from support import quiet_fit

import logitkit as lk

DATA = simulated(groups=15, size=12, slope_spread=0)
SEPARATED = DATA.assign(flag=1.0 * ((DATA.y == 1) & (DATA.x > 1)))
FORMULA = "y ~ x + flag + (1 | g)"


def test_the_fit_is_the_mode_of_the_integrated_posterior():
    prior = lk.NormalPrior(scale=2, intercept_scale=1e6, standardize=False)
    model, grid = lk.fit(FORMULA, SEPARATED, penalty=prior), np.linspace(-6, 6, 121)
    X, signs = (
        np.column_stack([np.ones(len(DATA)), DATA.x, SEPARATED.flag]),
        2 * DATA.y.to_numpy() - 1,
    )

    def loglik(point):
        rows = log_expit(signs[:, None] * ((X @ point[:3])[:, None] + point[3] * grid))
        by_group = np.eye(15)[DATA.g].T @ rows
        return (logsumexp(by_group - grid**2 / 2, axis=1) - logsumexp(-(grid**2) / 2)).sum()

    best = optimize.minimize(lambda b: b[1:3] @ b[1:3] / 8 - loglik(b), np.ones(4)).x

    assert_allclose([*model.coef, model.random.sd["g"].iloc[0]], best, atol=1e-3)
    assert_allclose(model.loglik, loglik(best), atol=1e-3)


def test_a_vague_prior_changes_nothing():
    vague = lk.NormalPrior(scale=1e4, intercept_scale=1e4)
    model, plain = (lk.fit("y ~ x + arm + (1 | g)", DATA, penalty=one) for one in (vague, None))

    assert_allclose(model.conf_int(), plain.conf_int(), atol=1e-3)
    assert_allclose(model.random.conf_int(), plain.random.conf_int(), atol=1e-3)


def test_it_is_the_remedy_for_separation_and_survives_a_file(tmp_path):
    assert "StudentTPrior" in " ".join(quiet_fit(FORMULA, SEPARATED).summary().split())
    model = lk.fit(FORMULA, SEPARATED, penalty=lk.StudentTPrior())
    model.with_random("group").save(tmp_path / "model.json")

    assert np.isfinite(model.conf_int()).all(axis=None)
    assert lk.load(tmp_path / "model.json").summary() == model.summary()
