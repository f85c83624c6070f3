"""Hypothesis tests, comparisons and profile limits. Literal numbers are from R."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2
from support import fit_case, quiet_fit, reference_data, simulate

import logitkit as lk

BIRTHS = reference_data("birthwt")


@pytest.mark.parametrize("family", ["binary", "multinomial", "ordinal", "conditional"])
def test_anova_and_compare_are_the_refit_without_the_term(family, rng):
    X, y, options = simulate(family, 150, 2, rng)
    large, small = lk.fit(X, y, **options), lk.fit(X[:, :1], y, **options)
    df, lr = large.coef.size - small.coef.size, 2 * (large.loglik - small.loglik)

    expected = [df, lr, chi2.sf(lr, df)]
    assert_allclose(large.anova().loc["x1"], expected, rtol=1e-7)
    assert_allclose(lk.compare(large, small)[["df", "lr", "p"]].iloc[1], expected)
    assert_allclose(small.anova()["lr"], small.null_deviance - small.deviance, rtol=1e-7)


def test_one_vs_rest_is_tested_class_by_class(rng):
    X, y, options = simulate("one-vs-rest", 150, 2, rng)
    model, alone = lk.fit(X, y, **options), lk.fit(X, y == 2)

    assert_allclose(model.anova().loc[2], alone.anova())
    assert_allclose(model.vif().loc[2], alone.vif())
    assert_allclose(model.contrast((2, "x0")), alone.contrast("x0"))
    with pytest.raises(lk.UnavailableError, match="separately"):
        model.wald_test("x0")


def test_a_contrast_between_levels_is_the_coefficient_under_another_baseline():
    model = lk.fit("low ~ C(race) + age", BIRTHS, cov="HC1")
    moved = lk.fit("low ~ C(race, baseline=2) + age", BIRTHS, cov="HC1")
    difference = {"C(race)[T.3]": 1, "C(race)[T.2]": -1}

    table = model.contrast(difference)
    assert list(table.index) == ["C(race)[T.3] - C(race)[T.2]"]
    assert_allclose(table[["lower", "upper"]].iloc[0], moved.conf_int().iloc[2])
    coef, cov = model.coef.iloc[1:3], model.cov.iloc[1:3, 1:3]
    statistic = coef @ np.linalg.solve(cov, coef)
    expected = [2, statistic, chi2.sf(statistic, 2)]
    assert_allclose(model.wald_test("C(race)"), expected)
    assert_allclose(model.wald_test(["C(race)", difference]), expected)


def test_contrasts_across_classes():
    model = fit_case("womenlf_multinomial")[0]
    moved = lk.fit("partic ~ hincome + children + region", reference_data("womenlf"))

    table = model.contrast({("parttime", "hincome"): 1, ("fulltime", "hincome"): -1})
    assert_allclose(table["se"], moved.se.loc["hincome", "parttime"])
    assert_allclose(model.wald_test("region"), moved.wald_test("region"))


@pytest.mark.parametrize("contrast", ["agee", {"age": "1"}, {"age": 0}, [], [0, 1], 3])
def test_bad_contrasts(contrast):
    with pytest.raises(lk.DataError):
        lk.fit("low ~ age", BIRTHS).contrast(contrast)


@pytest.mark.filterwarnings("ignore:With only .* clusters", "ignore:The cluster-robust errors")
def test_a_joint_test_needs_more_clusters_than_contrasts():
    with pytest.raises(lk.UnavailableError, match=r"[Tt]oo few"):
        lk.fit("low ~ age + lwt + smoke", BIRTHS, cluster="race").wald_test(["age", "lwt", "smoke"])


@pytest.mark.parametrize(
    ("small", "large", "options", "df"),
    [
        ("1", "age + C(race)", {}, 3),
        ("age", "ns(age, df=3)", {}, 2),
        ("race", "0 + C(race)", {}, 1),
        ("lwt", "lwt + smoke", {"offset": "smoke"}, 1),
        ("lwt", "lwt + age", {"offset": "smoke"}, np.nan),
        ("age", "lwt + smoke", {}, np.nan),
        ("log(age)", "poly(age, 2)", {}, np.nan),
    ],
)
def test_nesting_is_judged_by_the_columns_and_not_their_names(small, large, options, df):
    table = lk.compare(
        lk.fit(f"low ~ {small}", BIRTHS, **options), lk.fit(f"low ~ {large}", BIRTHS)
    )

    assert_allclose(table["df"], [np.nan, df])


def test_ordinal_and_multinomial_models_are_compared_without_a_test(rng):
    X, y, _ = simulate("ordinal", 150, 2, rng)
    models = [lk.fit(X, y, family=family) for family in ("ordinal", "multinomial")]

    table = lk.compare(*models)
    assert list(table["aic"]) == [model.aic for model in models]
    assert table["p"].isna().all()


def test_compare_refuses_different_rows():
    def refused(first, second, message, **options):
        with pytest.raises(lk.DataError, match=message):
            lk.compare(lk.fit("low ~ age", first), lk.fit("low ~ lwt", second, **options))

    refused(BIRTHS, BIRTHS.iloc[1:], "189 rows and the other 188")
    refused(BIRTHS.iloc[:-1], BIRTHS.iloc[1:], "different responses")
    refused(BIRTHS, BIRTHS, "`weights` differ", weights="race")
    # The table is sorted by the response, so these have the same count and the same responses.
    gaps = BIRTHS.assign(age=BIRTHS.age.drop(0), lwt=BIRTHS.lwt.drop(5))
    refused(gaps, gaps, "different values")
    refused(*(BIRTHS.drop(row).reset_index() for row in (0, 5)), "different values")
    refused(gaps[["low", "age"]], gaps[["low", "lwt"]], "not the same ones")
    same = lk.fit("low ~ age", gaps), lk.fit("low ~ age + ht", BIRTHS.iloc[1:].reset_index())
    assert lk.compare(*same)["df"].iloc[1] == 1


def test_goodness_of_fit_matches_r():
    grouped = lk.fit("ncases ~ alcgp + agegp", reference_data("esoph"), trials="n")
    single = lk.fit("low ~ age + lwt + C(race) + smoke", BIRTHS)

    table = grouped.goodness_of_fit().loc[["Pearson", "deviance"], ["df", "chi2"]]
    assert_allclose(table, [[79, 117.501272], [79, 105.881185]], rtol=1e-6)
    assert_allclose(single.goodness_of_fit(), [[8, 10.8422003, chi2.sf(10.8422003, 8)]], rtol=1e-6)
    with pytest.raises(lk.UnavailableError, match="3 different"):
        lk.fit("low ~ smoke", BIRTHS).goodness_of_fit()


@pytest.mark.parametrize(("family", "df"), [("binary", 8), ("multinomial", 16), ("ordinal", 26)])
def test_goodness_of_fit_counts_weights_as_repeats(family, df, rng):
    X, y, options = simulate(family, 200, 2, rng)
    counts = rng.integers(1, 4, 200)

    table = lk.fit(X, y, weights=counts, **options).goodness_of_fit()
    assert_allclose(
        table, lk.fit(X.repeat(counts, 0), y.repeat(counts), **options).goodness_of_fit()
    )
    assert list(table["df"]) == [df]


def test_proportional_odds_score_test_matches_vgam():
    table = fit_case("housing_ordinal_weights")[0].proportional_odds_test()

    assert list(table["df"]) == [6, 2, 3, 1]
    assert_allclose(table["chi2"], [8.72930187, 1.09972509, 5.90750522, 2.43522191], rtol=1e-6)
    with pytest.raises(lk.UnavailableError, match="ordinal"):
        lk.fit("low ~ age", BIRTHS).proportional_odds_test()


def test_an_infinite_coefficient_has_one_finite_profile_limit():
    model = fit_case("endometrial_quasi_separated")[0]

    assert_allclose(model.conf_int(method="profile").loc["NV"], [1.28411179, np.inf], rtol=1e-6)
    assert_allclose(model.odds_ratios(method="profile")["p"], model.anova()["p"], rtol=1e-6)
    with pytest.raises(lk.UnavailableError, match="'NV' is aliased or infinite"):
        model.contrast("NV")


@pytest.mark.parametrize("family", ["binary", "ordinal", "conditional"])
def test_a_finite_limit_holds_while_other_columns_still_separate(family, rng):
    X, y, options = simulate(family, 100, 1, rng)
    rare = np.arange(100) % 3 == 0
    data = pd.DataFrame({"x": X[:, 0], "y": y, "a": rare & (y == 0), "b": rare & (y == y.max())})
    model = quiet_fit("y ~ x + a + b", data, **options)

    lower, upper = model.conf_int(method="profile").loc["a"]
    held = quiet_fit("y ~ x + b", data, offset=upper * data.a, **options)
    assert lower == -np.inf
    assert_allclose(2 * (model.loglik - held.loglik), chi2.ppf(0.95, 1), rtol=1e-6)


@pytest.mark.parametrize("name", ["mtcars_separated_by_combination", "iris_separated"])
def test_profile_limits_follow_the_status_of_each_coefficient(name):
    model = fit_case(name)[0]
    limits, status = model.conf_int(method="profile"), model.separation.status.to_numpy().T.ravel()

    assert limits.notna().to_numpy().all()
    assert list(np.isinf(limits["lower"])) == list(np.isin(status, ["-inf", "either"]))
    assert list(np.isinf(limits["upper"])) == list(np.isin(status, ["+inf", "either"]))


def test_limits_are_found_when_several_classes_are_separated_in_different_ways():
    penguins = lk.datasets.penguins()
    model = quiet_fit("species ~ island + bill_depth_mm", penguins)

    limits = model.conf_int(method="profile")
    assert limits.notna().to_numpy().all()
    lower = limits.loc[("Chinstrap", "island[T.Dream]"), "lower"]
    # An offset of 40 stands for the infinite coefficient that keeps Gentoo off this island.
    offset = np.outer(penguins.island == "Dream", [0, lower, -40])
    held = quiet_fit("species ~ I(island == 'Torgersen') + bill_depth_mm", penguins, offset=offset)
    assert_allclose(2 * (model.loglik - held.loglik), chi2.ppf(0.95, 1), rtol=1e-6)


@pytest.mark.parametrize("penalty", [None, lk.Firth()])
def test_every_small_table_without_an_empty_cell_has_a_profile_interval(penalty):
    arms = np.repeat([[0.0], [1.0]], 10, axis=0)
    for events in product(range(1, 10), repeat=2):
        model = lk.fit(arms, np.ravel(np.arange(10) < np.c_[list(events)]), penalty=penalty)
        limits = model.conf_int(method="profile")

        assert (limits["lower"] < model.coef).all()
        assert (model.coef < limits["upper"]).all()
