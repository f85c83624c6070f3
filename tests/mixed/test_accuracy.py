"""By default the marginal likelihood is integrated accurately, or the fit is refused."""

import numpy as np
import pandas as pd
import pytest
from mixed_support import simulated
from numpy.testing import assert_allclose
from support import quiet_fit

import logitkit as lk


def visits(people, each, sd=2.0, level=0.0, seed=1):
    rng, rows = np.random.default_rng(seed), people * each
    person, x, rater = np.arange(rows) // each, rng.normal(size=rows), rng.integers(0, 12, rows)
    effects = rng.normal(0, sd, people)[person] + rng.normal(0, 0.4, 12)[rater]
    y = level + x + effects + rng.normal(0, 0.4, 20)[person % 20] + rng.logistic(size=rows) > 0
    table = pd.DataFrame({"y": y, "x": x, "person": person, "rater": rater})
    return table.assign(site=person % 20, region=person % 5)


def points(model):
    return model._fitted.predictor.random.points


def test_a_slope_in_small_groups_is_that_of_many_points():
    table, formula = visits(400, 3, sd=2.5, level=-4), "y ~ x + (1 + x | person)"
    model, exact, rough = (lk.fit(formula, table, quadrature=count) for count in (None, 61, 1))

    assert_allclose(model.coef, exact.coef, atol=0.02 * exact.se.min())
    assert_allclose(model.random.sd["person"], exact.random.sd["person"], atol=0.02)
    assert rough.random.sd["person"].iloc[0] > 2 * exact.random.sd["person"].iloc[0]


@pytest.mark.parametrize("terms", ["(x | person)", "(1 | site/person)"])
def test_large_groups_keep_the_laplace_fit(terms):
    table = visits(40, 300, sd=1.0)
    model, rough = (lk.fit(f"y ~ x + {terms}", table, quadrature=count) for count in (None, 1))

    assert points(model) == 1
    assert_allclose(model.coef, rough.coef, atol=1e-6)


def test_nested_groups_get_the_modes_of_their_own_integrals():
    """In large groups these are close to the joint modes of Laplace's method."""
    table = visits(60, 200, sd=0.5)
    exact, rough = (lk.fit("y ~ x + (1 | site/person)", table, quadrature=k) for k in (9, 1))

    for name, effects in rough.random.effects.items():
        assert_allclose(exact.random.effects[name], effects, atol=5e-3)
    pairs = zip(*(one._fitted.predictor.random.components for one in (exact, rough)), strict=True)
    errors = lk.fit("y ~ x + (1 | site/person)", table, quadrature=9, cov="model").random.effect_se
    for ours, theirs in pairs:
        assert_allclose(errors[ours.name], theirs.effect_errors(theirs.known), rtol=0.02)


@pytest.mark.parametrize(
    ("terms", "remedy"),
    [
        ("(1 | person) + (1 | rater)", "C(rater) + (1 | person)"),
        ("(1 | person) + (1 | site) + (1 | region)", "C(region) + (1 | person) + (1 | site)"),
    ],
)
def test_small_groups_beyond_quadrature_are_refused(terms, remedy):
    table = visits(600, 2)
    with pytest.raises(lk.DataError, match="'person' are too small for the Laplace") as refusal:
        lk.fit(f"y ~ x + {terms}", table)
    advised, rough = (
        lk.fit(f"y ~ x + {remedy}", table),
        lk.fit(f"y ~ x + {terms}", table, quadrature=1),
    )

    assert f"+ {remedy.split()[0]}." in str(refusal.value)
    assert rough.random.sd["person"].iloc[0] < 0.8 * advised.random.sd["person"].iloc[0]


def test_many_effects_in_small_groups_are_refused():
    table = visits(500, 6, sd=3, level=-5).assign(visit=lambda t: t.index % 6)
    with pytest.raises(lk.DataError, match="Keep fewer slopes"):
        lk.fit("y ~ x + (C(visit) || person)", table)


@pytest.mark.parametrize(
    ("terms", "count", "message"),
    [
        ("(1 | g) + (1 | h)", 9, "or for two nested intercepts"),
        ("(1 | g/arm)", 3, "at least quadrature=5"),
        ("(x + arm | g)", 100, "1,000,000 nodes"),
    ],
)
def test_points_that_cannot_be_used_are_refused(terms, count, message):
    with pytest.raises(lk.DataError, match=message):
        lk.fit(f"y ~ x + {terms}", simulated(), quadrature=count)


@pytest.mark.parametrize(("origin", "unit"), [(20240115, 5), (1.7e9, 600), (1e9, 1)])
def test_nothing_depends_on_the_origin_of_a_slope(origin, unit, tmp_path):
    table = simulated()
    moved = table.assign(x=origin + unit * table.x)
    plain, far = (quiet_fit("y ~ x + arm + (x | g)", one) for one in (table, moved))
    far.with_random("group").save(tmp_path / "model.json")

    for model in (far, lk.load(tmp_path / "model.json")):
        for mode in ("group", "average"):
            ours = model.predict_interval(moved[:9], random=mode)
            assert_allclose(ours, plain.predict_interval(table[:9], random=mode), atol=1e-4)
        assert_allclose(model.random.icc["g"], plain.random.icc["g"], rtol=1e-5)
    effects = (one.marginal_effects().loc["arm[T.b]", ["estimate", "se"]] for one in (far, plain))
    assert_allclose(*(np.array(one, float) for one in effects), rtol=1e-4)


def test_pooling_does_not_depend_on_how_each_fit_was_whitened():
    tables = [simulated(), simulated().assign(x=lambda t: 0.3 + 1.2 * t.x)]
    fits = [lk.fit("y ~ x + (x | g)", table, quadrature=1) for table in tables]
    forward, backward = lk.pool(fits), lk.pool(fits[::-1])

    for mode in ("group", "average"):
        found = (one.predict_interval(tables[0][:9], random=mode) for one in (forward, backward))
        assert_allclose(*found, rtol=1e-6)


def test_small_groups_are_not_refitted_roughly_to_be_compared_with_other_groups():
    table = visits(600, 2)
    formulas = "y ~ x + (1 | person)", "y ~ x + (1 | site) + (1 | rater)"
    models = [lk.fit(formula, table) for formula in formulas]

    assert points(models[1]) == 1
    assert_allclose(lk.compare(*models).loglik, [one.loglik for one in models])
