"""What the data does not determine, or was chosen from the same rows, has no interval or test."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from support import quiet_fit

import logitkit as lk

LIMITS = ["lower", "upper"]


@pytest.fixture
def data(rng):
    table = pd.DataFrame(rng.normal(size=(600, 2)), columns=["x", "z"])
    table["g"] = rng.choice(list("abcdefgh"), 600)
    table["gappy"] = table.x.mask(rng.random(600) < 0.2)
    return table.assign(y=rng.random(600) < expit(table.x + table.z))


TAKEN_AS_GIVEN = {
    "woe": (lambda data: lk.fit("y ~ woe(x) + z", data), "learned from the outcome"),
    "levels": (lambda data: lk.fit("y ~ woe(g) + z", data), "learned from the outcome"),
    "bin": (lambda data: lk.fit("y ~ bin(x) + z", data), "learned from the outcome"),
    "Firth": (lambda data: lk.fit("y ~ bin(x) + z", data, penalty=lk.Firth()), "learned from"),
    "median": (lambda data: lk.fit("y ~ gappy + z", data, missing="impute"), "filled in once"),
    "lasso": (lambda data: lk.fit("y ~ x + z", data, penalty=lk.Lasso(0.01)).refit(), "selected"),
}


@pytest.mark.parametrize("name", TAKEN_AS_GIVEN)
def test_what_came_from_the_rows_is_not_tested_on_them(name, data):
    make, reason = TAKEN_AS_GIVEN[name]
    model = make(data)

    for one in model, pickle.loads(pickle.dumps(model)):
        for ask in (
            lambda m: m.se,
            lambda m: m.cov,
            lambda m: m.conf_int(),
            lambda m: m.wald_test("z"),
        ):
            with pytest.raises(lk.UnavailableError, match=reason):
                ask(one)
        assert reason in " ".join(one.summary().split())
        assert "std err" not in one.summary()
    for ask in (model.anova, lambda: model.conf_int(method="profile")):
        with pytest.raises(lk.UnavailableError, match=reason):
            ask()
    crude = model.odds_ratios(crude=True)
    assert crude.filter(regex="(^|_)(p|lower|upper)$").isna().all(axis=None)
    tables = [
        model.odds_ratios(),
        model.contrast("z"),
        model.marginal_effects(),
        model.effect("z"),
        model.predict_interval(data),
    ]
    for table in tables:
        assert table.filter(["se", "p", *LIMITS]).isna().all(axis=None)
        assert table.filter(["odds_ratio", "estimate", "probability"]).notna().all(axis=None)
        assert reason in " ".join(table.attrs["notes"])
    assert model.vif()["gvif"].notna().all()


def test_learned_bins_have_diagnostics_but_no_test_against_another_model(data):
    model = lk.fit("y ~ bin(x) + z", data)

    table = lk.compare(lk.fit("y ~ z", data), model)
    assert table["p"].isna().all()
    assert "learned from the outcome" in table.attrs["notes"][0]
    with pytest.raises(lk.UnavailableError, match="learned from the outcome"):
        model.goodness_of_fit()
    assert model.influence()["hat"].sum() == pytest.approx(len(model.coef))


def test_stated_edges_a_stated_covariance_and_a_few_gaps_are_tested(data):
    few = data.assign(x=data.x.mask(data.index < 3))
    models = [
        lk.fit("y ~ cut(gappy, [-1, 1]) + z", data, missing="impute"),
        lk.fit("y ~ woe(x) + z", data, cov="model"),
        lk.fit("y ~ x + z", few, missing="impute"),
    ]

    for model in models:
        assert model.anova()["p"].notna().all()
        assert model.conf_int().notna().all(axis=None)


@pytest.mark.parametrize("scale", ["difference", "ratio"])
@pytest.mark.parametrize("outcome", [0, 1])
def test_a_level_with_one_outcome_has_an_effect_but_no_error(outcome, scale):
    sites = pd.DataFrame({"site": np.repeat(["a", "b", "c"], [400, 4, 100])})
    sites["y"] = np.where(sites.site == "b", outcome, sites.index % 4 == 0)

    table = quiet_fit("y ~ site", sites).marginal_effects(scale=scale)

    expected = outcome - 0.25 if scale == "difference" else outcome / 0.25
    assert table.loc["site[T.b]", "estimate"] == pytest.approx(expected)
    assert table.loc["site[T.b]", ["se", "p", *LIMITS]].isna().all()
    assert "exactly 0 or 1 for known" in " ".join(table.attrs["notes"])
    without = lk.fit("y ~ site", sites[sites.site != "b"]).marginal_effects(scale=scale)
    assert_allclose(table.loc[["site[T.c]"]], without, atol=1e-6)


@pytest.mark.parametrize(("controls", "is_given"), [(300, False), (2, True)])
def test_a_small_cell_without_events_must_not_speak_for_many_rows(controls, is_given):
    cells = pd.DataFrame(
        {
            "arm": list("ctct"),
            "site": list("aabb"),
            "n": [300, 300, controls, 2],
            "y": [90, 100, controls // 2, 0],
        }
    )
    model = quiet_fit("y ~ arm * site", cells, trials="n")

    assert np.isfinite(model.marginal_effects().loc["arm[T.t]", "se"]) == is_given
    assert list(model.effect("arm")["upper"].notna()) == [True, is_given]


def test_a_coefficient_at_its_bound_is_not_taken_for_known(data):
    model = lk.fit("y ~ x + z", data, bounds={"x": (None, 0.2)})
    fixed = lk.fit("y ~ x + z", data, bounds={"x": (0.2, 0.2)})
    both = [{"x": 1, "z": 1}, "z"]

    assert list(model.contrast(both)["se"].isna()) == [True, False]
    assert_allclose(fixed.contrast(both)["se"], fixed.se["z"])
    for table in model.effect("x"), model.predict_interval(data):
        assert table[LIMITS].isna().all(axis=None)
        assert "held at a bound" in " ".join(table.attrs["notes"])
    assert fixed.predict_interval(data).notna().all(axis=None)


def test_what_rests_on_one_cluster_has_no_error(data):
    data = data.assign(site=data.index // 15, treated=data.index < 15)
    model = quiet_fit("y ~ treated + z", data, cluster="site")

    with pytest.warns(lk.DataWarning, match="rests on one cluster"):
        assert list(model.se.isna()) == [False, True, False]
    for table in model.contrast(["treated", "z"]), model.marginal_effects():
        assert list(table["se"].isna()) == list(table["p"].isna()) == [True, False]
    assert list(model.anova()["p"].isna()) == [True, False]
    assert list(model.predict_interval(data.iloc[[0, 20]])["upper"].isna()) == [True, False]


def test_a_robust_test_does_not_hold_an_aliased_column_at_zero(data):
    data = data.assign(site=data.index // 5, twice=2 * data.x)

    table = quiet_fit("y ~ x + twice + z", data, cluster="site").anova()

    assert list(table["p"].isna()) == [True, True, False]


@pytest.mark.parametrize("options", [{}, {"penalty": lk.Firth()}])
def test_an_odds_ratio_that_aliasing_ties_to_other_terms_has_no_test(options, rng):
    data = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "free"])
    data = data.assign(total=data.a + data.b, y=rng.random(200) < expit(data.a))
    with pytest.warns(lk.DataWarning, match="aliased"):
        model = lk.fit("y ~ a + b + total + free", data, **options)

    for table in model.odds_ratios(), model.odds_ratios(per={"a": 2}):
        assert table["odds_ratio"].notna().tolist() == [True, True, False, True]
        for column in ("lower", "upper", "p"):
            assert table[column].notna().tolist() == [False, False, False, True]
        assert "which aliased column was dropped" in " ".join(table.attrs["notes"])


def test_whole_weights_of_a_survey_have_no_criteria_beside_clusters(rng):
    data = pd.DataFrame({"x": rng.normal(size=300), "y": rng.random(300) < 0.4})
    data = data.assign(w=rng.integers(200, 9000, 300), site=np.arange(300) % 20)

    model = lk.fit("y ~ x", data, weights="w", cluster="site")

    assert "AIC" not in str(model.summary())
    assert_allclose(model.se, lk.fit("y ~ x", data, weights=data.w / 7, cluster="site").se)
    assert "AIC" in str(lk.fit("y ~ x", data, weights="w", cluster="site", cov="CR2").summary())
