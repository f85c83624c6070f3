"""Imputation keeps what the formula asks about, as judged by the fit before values were lost."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import logitkit as lk
from logitkit.imputation import compatible

FEW = lk.MultipleImputation(3)


@pytest.fixture
def people(rng):
    z, own, noise = rng.standard_normal((3, 6000))
    table = pd.DataFrame({"x": 0.5 * z + 0.87 * own, "z": z, "t": rng.integers(2, size=6000)})
    return table.assign(noise=noise, level=rng.choice(list("abc"), 6000))


def lose(table, rng, *names):
    """Events lack more values, so dropping their rows would be no remedy."""
    chance = np.where(table.y > 0, 0.5, 0.3)
    return table.assign(**{n: table[n].mask(rng.random(len(table)) < chance) for n in names})


def assert_kept(formula, full, gappy, missing=FEW, **options):
    """Imputing from main effects misses the largest of these coefficients by a quarter or more."""
    truth = np.ravel(lk.fit(formula, full, **options).coef)
    model = lk.fit(formula, gappy, missing=missing, **options)
    assert_allclose(np.ravel(model.coef), truth, atol=0.12 * np.abs(truth).max())
    return model


@pytest.mark.parametrize(
    ("terms", "log_odds", "gaps"),
    [
        ("x * t + z", "x * t", ["x"]),
        ("x * z", "x * z", ["x", "z"]),
        ("I(x * z)", "x * z", ["x"]),
        ("x + I(x ** 2) + z", "x ** 2 - 1", ["x"]),
        ("ns(x, knots=[0], lower_bound=-2, upper_bound=2)", "x ** 2 - 1", ["x"]),
        ("cut(x, [-0.5, 0.5]) + z", "2 * (abs(x) < 0.5) - 1", ["x"]),
    ],
)
def test_interactions_and_curves_are_kept(terms, log_odds, gaps, people, rng):
    full = people.assign(y=1 * (rng.random(6000) < expit(people.eval(log_odds))))
    assert_kept(f"y ~ {terms}", full, lose(full, rng, *gaps))


def test_categories_keep_their_interaction(people, rng):
    # The model is saturated, so but for the intercept the complete rows give the exact estimates.
    log_odds = (people.level == "a") * (3 * people.t - 1.5)
    gappy = lose(people.assign(y=1 * (rng.random(6000) < expit(log_odds))), rng, "level")
    exact, model = (lk.fit("y ~ level * C(t)", gappy, missing=how) for how in ("drop", FEW))
    assert_allclose(model.coef.iloc[-2:], exact.coef.iloc[-2:], rtol=0.07)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_other_families_keep_interactions(family, people, rng):
    effect = (people.x * people.t).to_numpy()
    if family == "ordinal":
        y = np.digitize(effect + rng.logistic(size=6000), [-1, 0, 1])
    else:
        y = (np.outer(effect, [0, 1, -1]) + rng.gumbel(size=(6000, 3))).argmax(axis=1)
    full = people.assign(y=y)
    assert_kept("y ~ x * t", full, lose(full, rng, "x"), family=family)


@pytest.mark.parametrize("kind", ["auxiliary", "weights"])
def test_what_reveals_the_outcome_does_not_hide_an_interaction(kind, people, rng):
    full = people.assign(y=1 * (rng.random(6000) < expit(people.x * people.t)))
    full = full.assign(marker=3 * full.y + 0.3 * full.noise, w=7.5 - 6 * full.y)
    gappy = lose(full, rng, "x")
    if kind == "weights":
        assert_kept("y ~ x * t", full, gappy, survey=lk.Survey("w"))
    else:
        assert_kept("y ~ x * t", full, gappy, lk.MultipleImputation(3, auxiliary=["marker"]))


def test_overdispersed_counts_keep_an_interaction(people, rng):
    full = people[:1000].assign(n=40)
    full["y"] = rng.binomial(40, expit(full.x * full.t + 0.5 * full.noise))
    assert_kept("y ~ x * t", full, lose(full, rng, "x"), trials="n")


def test_a_table_of_counts_keeps_an_interaction(people, rng):
    full = people.assign(x=people.x.round().clip(-2, 2))
    full["y"] = 1 * (rng.random(6000) < expit(full.x * full.t))
    whole, gappy = (
        one[["y", "x", "t"]].value_counts(dropna=False).reset_index()
        for one in (full, lose(full, rng, "x"))
    )
    assert_kept("y ~ x * t", whole, gappy, weights="count")


@pytest.mark.parametrize("terms", ["x * z", "x + I(x ** 2)"])
def test_a_variable_of_clusters_keeps_its_terms(terms, people, rng):
    ward = np.arange(6000) // 6
    x, level, is_lost = rng.standard_normal((3, 1000))[:, ward]
    log_odds = level + (x * people.z if terms == "x * z" else x**2 - 1)
    full = people.assign(x=x, ward=ward, y=1 * (rng.random(6000) < expit(log_odds)))
    gappy = full.assign(x=full.x.mask(is_lost > 0.2))
    model = assert_kept(f"y ~ {terms}", full, gappy, cluster="ward")
    assert (model._fitted.imputations.table(0).features.x.groupby(ward).nunique() == 1).all()


def test_the_members_of_a_pair_stay_alike(rng):
    pair = np.arange(4000) // 2
    x = rng.standard_normal(2000)[pair] + 0.7 * rng.standard_normal(4000)
    is_lost = (rng.random(2000) < 0.3)[pair]
    table = pd.DataFrame({"x": np.where(is_lost, np.nan, x), "y": np.arange(4000) % 2, "g": pair})
    model = lk.fit("y ~ x", table, strata="g", missing=FEW)
    imputed = model._fitted.imputations.table(0).features.x[is_lost].to_numpy()
    assert np.corrcoef(imputed[::2], imputed[1::2])[0, 1] == pytest.approx(1 / 1.49, abs=0.08)


def test_a_random_slope_keeps_its_spread(rng):
    g, x = np.repeat(np.arange(50), 60), rng.standard_normal(3000)
    log_odds = rng.normal(0, 0.5, 50)[g] + rng.normal(0.5, 1, 50)[g] * x
    full = pd.DataFrame({"g": g, "x": x, "y": 1 * (rng.random(3000) < expit(log_odds))})
    formula = "y ~ x + (1 + x | g)"
    truth = lk.fit(formula, full, quadrature=1).random.sd["g"]["x"]
    model = lk.fit(formula, lose(full, rng, "x"), missing=FEW, quadrature=1)
    assert model.random.sd["g"]["x"] == pytest.approx(truth, rel=0.15)


def test_an_ordered_category_keeps_a_u_shape(people, rng):
    full = people.assign(level=pd.Categorical(people.level, ordered=True))
    full["y"] = 1 * (rng.random(6000) < expit(1.5 * (full.level == "b") - 0.5))
    assert (
        "level (multinomial)" in assert_kept("y ~ level", full, lose(full, rng, "level")).summary()
    )


def test_a_confounder_of_a_complete_interaction_is_imputed_from_it(people, rng):
    full = people.assign(x=people.z * (2 * people.t - 1) + 0.5 * people.noise)
    full["y"] = 1 * (rng.random(6000) < expit(1.5 * full.x))
    assert_kept("y ~ x + z * t", full, lose(full, rng, "x"))


def test_origin_units_and_threads_change_nothing(people, rng):
    full = people[:400].assign(y=1 * (rng.random(400) < expit(people.x[:400] ** 2 - 1)))
    gappy, formula = lose(full, rng, "x"), "y ~ x * t + I(x ** 2)"
    model = lk.fit(formula, gappy, missing=FEW, threads=1)
    assert_array_equal(lk.fit(formula, gappy, missing=FEW, threads=3).coef, model.coef)
    moved = lk.fit(formula, gappy.assign(x=2000 + 10 * gappy.x), missing=FEW)
    assert abs(100 * moved.coef["I(x ** 2)"] - model.coef["I(x ** 2)"]) < model.se["I(x ** 2)"]


def test_only_interactions_and_curves_take_the_slower_way(people, rng, monkeypatch):
    monkeypatch.delattr(compatible, "_Chain")
    gappy = lose(people[:300].assign(y=np.arange(300) % 2), rng, "x", "level")
    assert lk.fit("y ~ exp(x) + level + z * t", gappy, missing=FEW).nobs == 300
    with pytest.raises(NameError):
        lk.fit("y ~ x * t", gappy, missing=FEW)


@pytest.mark.parametrize("is_in_model", [False, True])
def test_subgroups_keep_an_interaction_that_the_model_lacks(is_in_model, people, rng):
    full = people.assign(sex=np.where(people.z > 0, "f", "m"))
    full["y"] = 1 * (rng.random(6000) < expit((2 * full.t - 1) * np.sign(full.z) / 2))
    formula, gappy = "y ~ t + sex" if is_in_model else "y ~ t", lose(full, rng, "t")[["y", "t"]]
    gappy = gappy.assign(sex=full.sex) if is_in_model else gappy
    truth, found = (
        np.log(model.subgroups("t", by=["sex"], data=full).loc["sex", "odds_ratio"])
        for model in (lk.fit(formula, full), lk.fit(formula, gappy, missing=FEW))
    )
    assert_allclose(found, truth, atol=0.2)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_data_is_matched_by_its_observed_values_alone(elsewhere, people, rng):
    full = people.assign(sex=np.where(people.z > 0, "f", "m"), y=rng.integers(2, size=6000))
    gappy = lose(full, rng, "x")
    tables = [gappy.fillna({"x": gappy.noise * k}) for k in (1, -1, 0.5)]
    if elsewhere:
        model = lk.pool(lk.fit("y ~ t + x", table) for table in tables)
    else:
        model = lk.fit("y ~ t + x", gappy, missing=FEW)
    expected = model.margins(by="sex", data=gappy)
    pd.testing.assert_frame_equal(model.margins(by="sex", data=tables[1]), expected)
    with pytest.raises(lk.DataError, match="in the same order"):
        model.margins(by="sex", data=gappy.sort_values("z", ignore_index=True))
