"""With few groups, intervals and tests count the groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import logitkit as lk

# With this many trials the groups' log-odds are as good as observed, so a linear model is exact.
TRIALS = 200_000


def counts(groups, arms, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), 2)
    table = pd.DataFrame({"g": g, "arm": g % arms, "x": np.tile([-1, 1], groups), "n": TRIALS})
    log_odds = rng.normal(0, 0.4, groups)[g] + 0.3 * table.arm + 0.1 * table.x
    table["y"] = rng.binomial(TRIALS, 1 / (1 + np.exp(-log_odds)))
    observed = np.log(table.y / (TRIALS - table.y)).groupby(g).mean()
    return table, [observed[arm::arms].to_numpy() for arm in range(arms)]


def test_a_balanced_design_gets_the_intervals_of_a_t_test():
    table, (first, second) = counts(8, 2)
    model = lk.fit("y ~ arm + x + (1 | g)", table, trials="n")
    exact = stats.ttest_ind(second, first).confidence_interval()
    squares = 4 * (first.var() + second.var())
    normal = stats.norm.interval(0.95, model.coef["x"], model.se["x"])

    for method in ("wald", "profile"):
        assert_allclose(model.conf_int(method=method).loc["arm"], exact, atol=2e-3)
        assert_allclose(model.conf_int(method=method).loc["x"], normal, atol=2e-6)
    limits = model.random.conf_int()[["lower", "upper"]].iloc[0]
    assert_allclose(limits, np.sqrt(squares / stats.chi2.ppf([0.975, 0.025], 6)), rtol=5e-3)


def test_joint_tests_reject_where_an_analysis_of_variance_does():
    table, arms = counts(12, 3)
    # An offset scales the arms' differences, to put the exact test at its critical value.
    means = np.array([one.mean() for one in arms])
    share = 1 - np.sqrt(stats.f.ppf(0.95, 2, 9) / stats.f_oneway(*arms).statistic)
    options = {"trials": "n", "offset": share * means[table.arm]}
    model = lk.fit("y ~ C(arm) + x + (1 | g)", table, **options)
    without = lk.fit("y ~ x + (1 | g)", table, **options)

    wald = model.wald_test(["C(arm)[T.1]", "C(arm)[T.2]"])["p"]
    found = wald, model.anova().loc["C(arm)", "p"], lk.compare(without, model)["p"].iloc[1]
    assert_allclose(found, 0.05, atol=1e-3)


def test_a_random_slope_counts_the_groups_too():
    table, _ = counts(7, 1)
    slopes = np.random.default_rng(2).normal(0.2, 0.3, 7)
    log_odds = np.log(table.y / (TRIALS - table.y)) + slopes[table.g] * table.x
    table["y"] = np.round(TRIALS / (1 + np.exp(-log_odds)))
    exact = stats.ttest_1samp((log_odds * table.x).groupby(table.g).mean(), 0)

    model = lk.fit("y ~ x + (x | g)", table, trials="n")

    assert_allclose(model.conf_int().loc["x"], exact.confidence_interval(), atol=2e-3)


@pytest.mark.parametrize("options", [{"cov": "model"}, {"quadrature": 1}])
def test_normal_theory_can_be_asked_for(options):
    table, _ = counts(8, 2)
    default, model = (
        lk.fit("y ~ arm + x + (1 | g)", table, trials="n", **o) for o in ({}, options)
    )

    assert_allclose(model.se, default.se, rtol=1e-4)
    assert_allclose(model.conf_int().T, stats.norm.interval(0.95, model.coef, model.se))


def test_overdispersion_within_groups_does_not_widen_a_contrast_between_them():
    table, (first, second) = counts(8, 2)
    model = lk.fit("y ~ arm + (1 | g)", table, trials="n")  # without x, the rows differ greatly
    exact = stats.ttest_ind(second, first).confidence_interval()

    assert model.dispersion > 1000
    assert 1 < np.ptp(model.conf_int().loc["arm"]) / np.ptp(exact) < 1.3


def test_what_uses_up_the_groups_has_no_error():
    with pytest.warns(lk.DataWarning, match="arm"):
        limits = lk.fit("y ~ arm + x + (1 | g)", counts(2, 2)[0], trials="n").conf_int()

    assert limits.loc["arm"].isna().all()
    assert limits.loc["x"].notna().all()


def test_the_degrees_of_freedom_survive_a_file(tmp_path):
    table, _ = counts(8, 2)
    model = lk.fit("y ~ arm + x + (1 | g)", table, trials="n")
    model.with_random("average").save(tmp_path / "model.json")
    loaded = lk.load(tmp_path / "model.json")

    assert_allclose(loaded.conf_int(), model.conf_int())
    assert_allclose(loaded.wald_test(["arm", "x"]), model.wald_test(["arm", "x"]))
    assert_allclose(loaded.predict_interval(table), model.predict_interval(table, random="average"))
    assert_allclose(loaded.random.conf_int(0.9), model.random.conf_int(0.9), rtol=5e-3)


def test_chance_in_its_correlations_does_not_show_a_slope_to_vary():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": rng.integers(0, 40, 1500), "c": rng.choice(list("abcdef"), 1500)})
    table["y"] = 0.7 * rng.normal(size=40)[table.g] + rng.logistic(size=1500) > 0
    default, plain = (lk.fit("y ~ c + (c | g)", table, cov=cov) for cov in (None, "model"))

    assert plain.random.conf_int().lower.iloc[1:].any()
    assert not default.random.conf_int().lower.iloc[1:].any()
