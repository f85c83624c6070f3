"""Clusters, sampling weights and overdispersion reach every test and every average."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, ndtr, stdtrit
from scipy.stats import chi2
from support import quiet_fit

import logitkit as lk

CUTS = {"binary": [0], "multinomial": [-1, 1], "ordinal": [-1, 1]}


def clustered(rng, family="binary", clusters=60, size=10):
    """Outcomes that are correlated within clusters, and exactly logistic in `x` on their own."""
    site = np.repeat(np.arange(clusters), size)
    shared = 0.7 * rng.normal(size=clusters)[site] + np.sqrt(0.51) * rng.normal(size=len(site))
    data = pd.DataFrame({"site": site, "x": rng.normal(size=clusters)[site]})
    data["t"] = rng.choice(["c", "t"], clusters)[site]
    return data.assign(y=np.digitize(data.x + logit(ndtr(shared)), CUTS[family]))


@pytest.mark.parametrize("family", CUTS)
def test_anova_and_compare_are_the_robust_wald_test(family, rng):
    data = clustered(rng, family)
    small, large = (
        lk.fit(formula, data, cluster="site", family=family) for formula in ("y ~ x", "y ~ x + t")
    )

    columns = ["df", "f", "df_denominator", "p"]
    expected = large.wald_test("t")[columns]
    assert_allclose(large.anova().loc["t"], expected)
    assert_allclose(lk.compare(small, large)[columns].iloc[1], expected, rtol=1e-6)
    unclustered = lk.compare(small, lk.fit("y ~ x + t", data, family=family))
    assert unclustered["p"].isna().all()
    assert "fit both with the same" in unclustered.attrs["notes"][-1]
    for ask in (large.conf_int, large.odds_ratios):
        with pytest.raises(lk.UnavailableError, match="method='wald'"):
            ask(method="profile")


def test_overdispersion_reaches_the_tests_but_leaves_the_evidence_for_it(rng):
    data = pd.DataFrame({"x": rng.normal(size=80), "z": rng.normal(size=80), "n": 50})
    data["y"] = rng.binomial(50, rng.beta(4 * expit(data.x), 4 * expit(-data.x)))
    model = quiet_fit("y ~ x + z", data, trials="n")
    binomial = quiet_fit("y ~ x + z", data, trials="n", cov="model")

    scaled = binomial.wald_test("z")["chi2"] / model.dispersion
    assert_allclose(model.anova().loc["z", ["f", "df_denominator"]], [scaled, 77])
    robust, plain = model.goodness_of_fit(), binomial.goodness_of_fit()
    assert_allclose(robust[1:], plain[1:])
    assert plain["p"].iloc[0] < 0.01 < robust["p"].iloc[0]


def test_the_robust_test_of_fit_is_the_score_test_of_the_groups(rng):
    data = clustered(rng, clusters=100)
    model = lk.fit("y ~ x", data, cluster="site")
    p = model.predict_proba(data)[:, 1]
    columns = np.column_stack([np.ones(len(p)), data.x])
    added = np.eye(4)[pd.qcut(p, 4, labels=False)][:, 1:]
    weighted = columns.T * p * (1 - p)
    added -= columns @ np.linalg.solve(weighted @ columns, weighted @ added)
    by_site = pd.DataFrame(added * (data.y - p).to_numpy()[:, None]).groupby(data.site).sum()
    expected = by_site.sum() @ np.linalg.solve(by_site.T @ by_site, by_site.sum())

    assert_allclose(model.goodness_of_fit(4), [[3, expected, chi2.sf(expected, 3)]], rtol=1e-4)


def test_tests_of_fit_keep_their_size_where_those_for_independent_rows_do_not(rng):
    rejected = []
    for _ in range(40):
        data = clustered(rng, "ordinal", size=30)
        models = (lk.fit("y ~ x", data, family="ordinal", cluster=c) for c in ("site", None))
        tests = [(m.goodness_of_fit(4), m.proportional_odds_test()) for m in models]
        rejected.append([[table["p"].iloc[0] < 0.05 for table in pair] for pair in tests])

    robust, independent = np.mean(rejected, axis=0)
    assert (robust <= 0.15).all()
    assert (independent >= 0.25).all()


def test_robust_tests_of_fit_find_a_wrong_model_unless_clusters_are_too_few(rng):
    data = clustered(rng, clusters=200)
    curved = data.assign(y=rng.random(len(data)) < expit(data.x + data.x**2 - 1))
    uneven = data.assign(y=data.y * (1 + (rng.random(len(data)) < expit(-2 * data.x))))

    assert lk.fit("y ~ x", curved, cluster="site").goodness_of_fit()["p"].iloc[0] < 1e-3
    ordinal = lk.fit("y ~ x", uneven, cluster="site", family="ordinal")
    assert ordinal.proportional_odds_test()["p"].iloc[0] < 1e-3
    few = lk.fit("y ~ x", curved, cluster=data.site % 8).goodness_of_fit()
    assert few["p"].isna().all()
    assert "at least 2 clusters" in few.attrs["notes"][-1]


def sampled(rng, family, clusters, size):
    data = clustered(rng, family, clusters, size)
    rows = len(data)
    return data.assign(t=rng.choice(["c", "t"], rows), w=rng.uniform(1, 3, rows))


def errors_of_averages(model):
    """Those of both marginal effects, and of one mean's log-odds, in the last class."""
    curve = model.effect("t", "t").iloc[-1]
    reach = logit(curve["upper"]) - logit(curve["probability"])
    df = model.wald_test("t").get("df_denominator", np.inf)
    return [*model.marginal_effects()["se"].iloc[-2:], reach / stdtrit(df, 0.975)]


@pytest.mark.parametrize(
    ("family", "size"), [("binary", 1), ("binary", 8), ("multinomial", 8), ("ordinal", 8)]
)
def test_a_population_average_has_the_error_of_its_derivative_by_the_weights(family, size, rng):
    count = 40 if size == 1 else 12
    data = sampled(rng, family, count, size)
    design = {"weights": "w"} if size == 1 else {"survey": lk.Survey("w", psu="site")}

    def averages(weights):
        model = quiet_fit("y ~ x + t", data, family=family, weights=weights, cov="model", tol=1e-9)

        def mean(**changes):
            return np.average(model.predict_proba(data.assign(**changes))[:, -1], 0, weights)

        slope = (mean(x=data.x + 1e-3) - mean(x=data.x - 1e-3)) / 2e-3
        return np.array([slope, mean(t="t") - mean(t="c"), logit(mean(t="t"))])

    moved = [averages(data.w * (1 + 1e-5 * (data.site == unit))) for unit in range(count)]
    expected = np.sqrt(count * np.var(moved, axis=0, ddof=1)) / 1e-5

    model = quiet_fit("y ~ x + t", data, family=family, tol=1e-9, **design)
    assert_allclose(errors_of_averages(model), expected, rtol=1e-3)


def test_replicates_and_weighted_clusters_give_the_averages_of_the_same_design(rng):
    data = sampled(rng, "binary", 150, 8)
    data["y"] = rng.random(len(data)) < expit(3 * data.x)
    jackknife = (data[["site"]].to_numpy() != np.arange(150)) * data[["w"]].to_numpy()
    linearised, replicated, weighted, fixed = (
        errors_of_averages(lk.fit("y ~ x + t", data, **options))
        for options in (
            {"survey": lk.Survey("w", psu="site")},
            {"survey": lk.Survey("w", replicates=jackknife, scale=149 / 150)},
            {"weights": "w", "cluster": "site"},
            {"weights": "w", "cluster": "site", "cov": "cluster"},
        )
    )

    assert_allclose([replicated, weighted], [linearised, linearised], rtol=0.05)
    assert fixed[2] < linearised[2] / 2  # a stated sandwich holds the predictors fixed, as in R
