"""Identities that every family must satisfy."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from support import quiet_fit, simulate

import logitkit as lk
from logitkit.families.likelihood import EXACT

FAMILIES = ["binary", "multinomial", "one-vs-rest", "ordinal", "conditional"]
seeds = given(seed=st.integers(0, 10_000))
few = settings(max_examples=8)


def taken(options, rows):
    return {name: value[rows] if name == "strata" else value for name, value in options.items()}


@pytest.mark.parametrize(
    ("family", "penalty"),
    [
        *((family, None) for family in FAMILIES),
        ("binary", lk.Firth()),
        ("multinomial", lk.Firth()),
        ("multinomial", lk.Ridge(0.1)),
        ("binary", lk.StudentTPrior()),
        ("multinomial", lk.NormalPrior()),
    ],
)
@few
@seeds
def test_derivatives_equal_finite_differences(family, penalty, seed):
    rng = np.random.default_rng(seed)
    X, y, options = simulate(family, 80, 3, rng)
    offset = rng.standard_normal((80, 3) if family == "multinomial" else 80)
    model = lk.fit(X, y, penalty=penalty, weights=rng.integers(1, 4, 80), offset=offset, **options)
    estimate = model._fitted.require_training("").estimates[0]
    objective, free = estimate.objective, estimate.objective.free
    at = estimate.solution.parameters + 0.05 * rng.standard_normal(objective.likelihood.size)
    point, steps = objective.evaluate(at, EXACT), 1e-5 * np.eye(len(at))[free]

    pairs = [(objective.evaluate(at + step), objective.evaluate(at - step)) for step in steps]

    slopes = [(up.value - down.value) / 2e-5 for up, down in pairs]
    assert_allclose(point.gradient[free], slopes, atol=1e-6)
    if not isinstance(penalty, lk.Firth) and not objective.symmetric:
        bends = [(up.gradient - down.gradient)[free] / 2e-5 for up, down in pairs]
        assert_allclose(objective.hessian(point, exact=True), bends, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "penalty"),
    [
        *((family, None) for family in FAMILIES),
        *(("binary", p) for p in (lk.Ridge(0.05), lk.Firth(), lk.StudentTPrior(), lk.Lasso(0.02))),
        ("multinomial", lk.ElasticNet(0.02)),
    ],
)
@few
@seeds
def test_weights_equal_repeated_rows(family, penalty, seed):
    rng = np.random.default_rng(seed)
    X, y, options = simulate(family, 200, 4, rng)
    counts = rng.integers(0, 4, 200)
    rows = np.arange(200).repeat(counts)

    weighted = lk.fit(X, y, weights=counts, penalty=penalty, **options)
    repeated = lk.fit(X[rows], y[rows], penalty=penalty, **taken(options, rows))

    assert_allclose(weighted.coef, repeated.coef, atol=1e-8)
    assert_allclose([weighted.loglik, weighted.bic], [repeated.loglik, repeated.bic])
    if not isinstance(penalty, lk.Lasso | lk.ElasticNet):
        assert_allclose(weighted.cov, repeated.cov, atol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("penalty", [None, lk.Ridge(0.05)])
@few
@seeds
def test_row_order_and_column_units_change_nothing(family, penalty, seed):
    rng = np.random.default_rng(seed)
    X, y, options = simulate(family, 200, 4, rng)
    order, units, origins = (
        rng.permutation(200),
        10.0 ** rng.integers(-60, 60, 4),
        rng.uniform(0, 1e5, 4),
    )

    plain = lk.fit(X, y, penalty=penalty, **options)
    moved = lk.fit(
        ((X + origins) * units)[order], y[order], penalty=penalty, **taken(options, order)
    )

    assert_allclose(moved.coef.iloc[-4:].mul(units, axis=0), plain.coef.iloc[-4:], atol=1e-8)
    assert_allclose(moved.se.iloc[-4:].mul(units, axis=0), plain.se.iloc[-4:], rtol=1e-7)
    assert_allclose(moved.loglik, plain.loglik, rtol=1e-9)


@few
@seeds
def test_grouped_counts_equal_individuals(seed):
    rng = np.random.default_rng(seed)
    X, trials = rng.standard_normal((30, 2)), rng.integers(1, 9, 30)
    events = rng.binomial(trials, 0.4)
    individuals = np.concatenate([np.arange(n) < k for n, k in zip(trials, events, strict=True)])

    grouped, single = (
        lk.fit(X, events, trials=trials),
        lk.fit(X.repeat(trials, axis=0), individuals),
    )

    assert_allclose(grouped.coef, single.coef, atol=1e-9)
    assert_allclose(grouped.se, single.se)


@few
@seeds
def test_conditional_likelihood_equals_enumeration(seed):
    rng = np.random.default_rng(seed)
    strata = rng.integers(0, 12, 70)
    X, y, _ = simulate("binary", 70, 2, rng)
    model = quiet_fit(X, y, strata=strata)
    scores, total = X @ model.coef.to_numpy(), 0.0

    for stratum in np.unique(strata):
        own, events = scores[strata == stratum], y[strata == stratum]
        total += own @ events - logsumexp([sum(some) for some in combinations(own, events.sum())])

    assert_allclose(model.loglik, total)


@pytest.mark.filterwarnings("ignore:`weights` are frequencies")
def test_many_classes_get_the_same_hessian_in_one_product(rng, monkeypatch):
    X, y, weights = rng.standard_normal((900, 2)), rng.integers(0, 15, 900), rng.random(900)
    at_once = lk.fit(X, y, weights=weights).cov
    monkeypatch.setattr("logitkit.families.multinomial.MANY_CLASSES", 100)

    assert_allclose(at_once, lk.fit(X, y, weights=weights).cov, atol=1e-12)


def test_one_vs_rest_is_a_binary_fit_per_class(rng):
    X, y, options = simulate("one-vs-rest", 300, 3, rng)
    model, parts = lk.fit(X, y, **options), [lk.fit(X, y == label) for label in range(3)]
    chances = np.column_stack([part.predict_proba(X)[:, 1] for part in parts])

    assert_allclose(model.coef, np.column_stack([part.coef for part in parts]))
    assert_allclose(model.se, np.column_stack([part.se for part in parts]))
    assert_allclose(model.predict_proba(X), chances / chances.sum(axis=1, keepdims=True))
