"""The errors that are chosen when `cov` is not given: for weights, clusters and counts."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats
from scipy.special import expit
from support import CASES, reference_data, simulate

import logitkit as lk
from logitkit.estimators import clustered

FAMILIES = ["binary", "multinomial", "ordinal", "conditional"]
WITHHELD = "No standard error, interval or test is given for"


def words(model):
    return " ".join(model.summary().split())


def copy_of(model):
    return pickle.loads(pickle.dumps(model))


def streamed(table, folder):
    for number, part in table.groupby(np.arange(len(table)) % 3):
        part.to_parquet(folder / f"{number}.parquet")
    return lk.scan(str(folder / "*.parquet"))


def sites(rng, count, size=30, treated=None):
    site = np.repeat(np.arange(count), size)
    x = rng.normal(size=len(site))
    y = x + rng.normal(0, 0.7, count)[site] + rng.logistic(size=len(site)) > 0
    return pd.DataFrame({"site": site, "t": 1.0 * (site < (treated or count / 2)), "x": x, "y": y})


def survey(rng, rows=600):
    table = pd.DataFrame({"x": rng.normal(size=rows), "g": rng.choice(list("abc"), rows)})
    return table.assign(y=rng.random(rows) < expit(table.x - 1), w=rng.lognormal(7, 0.6, rows))


@pytest.mark.parametrize("family", ["binary", "multinomial", "ordinal"])
def test_fractional_weights_are_a_surveys(family, rng):
    X, y, options = simulate(family, 300, 3, rng)
    weights = rng.lognormal(size=300)
    X[:7, 0], weights[9] = np.nan, 0.0

    implied = lk.fit(X, y, weights=weights, **options)
    stated = lk.fit(X, y, survey=lk.Survey(weights), **options)
    by_unit = lk.fit(X, y, survey=lk.Survey(weights, psu=np.arange(300)), **options)

    assert_allclose(implied.conf_int(), stated.conf_int(), rtol=1e-12)
    assert_allclose(implied.conf_int(), by_unit.conf_int(), rtol=1e-5)
    assert "Standard errors: design-based" in words(implied)


def test_a_streams_fractional_weights_are_a_surveys(rng, tmp_path):
    table = survey(rng)
    model = lk.fit("y ~ x + g", streamed(table, tmp_path), weights="w", tol=1e-8)

    expected = lk.fit("y ~ x + g", table, survey=lk.Survey("w"), tol=1e-8)
    assert_allclose(model.conf_int(), expected.conf_int(), rtol=1e-6)
    with pytest.raises(lk.UnavailableError, match="pseudo-likelihood"):
        _ = copy_of(model).aic


def test_stated_covariances_of_fractional_weights_are_the_textbooks(rng):
    table = survey(rng)
    model = lk.fit("y ~ x", table, weights="w", cov="model", tol=1e-8)
    X, p = np.column_stack([np.ones(len(table)), table.x]), model.predict_proba(table)[:, 1]
    bread = np.linalg.inv(X.T @ (X * (table.w * p * (1 - p)).to_numpy()[:, None]))
    scores = X * (table.w * (table.y - p)).to_numpy()[:, None]

    assert_allclose(model.cov, bread, rtol=1e-7)
    robust = lk.fit("y ~ x", table, weights="w", cov="HC0", tol=1e-8)
    assert_allclose(robust.cov, bread @ scores.T @ scores @ bread, rtol=1e-6)


def test_random_effects_refuse_sampling_weights(rng):
    table, weights = sites(rng, 20), rng.lognormal(6, size=600)
    for given in (weights, weights.round()):
        with pytest.raises(lk.DataError, match="sampling weights are not implemented"):
            lk.fit("y ~ x + (1 | site)", table, weights=given)


def test_a_random_slope_on_learned_bins_is_refused(rng):
    with pytest.raises(lk.DataError, match=r"random slope on 'woe\(x\)'"):
        lk.fit("y ~ t + (woe(x) | site)", sites(rng, 20))


def test_separate_fits_share_the_degrees_of_freedom_of_sampling_weights(rng):
    table = survey(rng)
    model = lk.fit("g ~ x", table, weights="w", family="one-vs-rest")

    alone = lk.fit("I(g == 'b') ~ x", table, weights="w")
    assert_allclose(model.conf_int().loc["b"], alone.conf_int(), rtol=1e-6)


def test_a_small_sample_with_large_whole_weights_is_no_table_of_counts(rng):
    model = lk.fit("y ~ x", survey(rng, 40).assign(w=lambda d: d.w.round()), weights="w")
    assert "Say which they are" in words(model)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ g", "g ~ x"])
def test_whole_weights_of_a_survey_ask_which_kind_they_are(formula, rng):
    table = survey(rng).assign(w=lambda d: d.w.round())
    model = lk.fit(formula, table, weights="w")
    counted = lk.fit(formula, table, weights="w", cov="model")

    assert_allclose(model.predict_proba(table), counted.predict_proba(table))
    assert np.isfinite(counted.se).all(axis=None)
    for one in (model, copy_of(model)):
        assert "Say which they are" in words(one)
        for name in ("se", "aic"):
            with pytest.raises(lk.UnavailableError, match=r"lk\.Survey.*cov='model'"):
                getattr(one, name)


@pytest.mark.parametrize("formula", ["y ~ age + region + sex", "y ~ sex"])
@pytest.mark.parametrize("level", [0.0, -7.0])
def test_a_large_table_of_counts_is_taken_for_one(formula, level, rng):
    cells = itertools.product(range(20, 80), "abcd", "fm")
    table = pd.DataFrame(cells, columns=["age", "region", "sex"])
    people = rng.lognormal(6, 1, len(table)).astype(int) + 1
    events = rng.binomial(people, expit(level + (table.age - 50) / 15))
    table = pd.concat([table.assign(y=1, n=events), table.assign(y=0, n=people - events)])

    model = lk.fit(formula, table[table.n > 0], weights="n")

    assert_array_equal(model.se, lk.fit(formula, table[table.n > 0], weights="n", cov="model").se)


def test_few_clusters_get_cr2_of_the_pearson_residuals(rng):
    table = sites(rng, 12).sample(250, random_state=0)
    model = lk.fit("y ~ t + x", table, cluster="site", tol=1e-9)

    p = model.predict_proba(table)[:, 1]
    X = np.column_stack([np.ones(250), table.t, table.x]) * np.sqrt(p * (1 - p))[:, None]
    residuals, bread = (table.y.to_numpy() - p) / np.sqrt(p * (1 - p)), np.linalg.inv(X.T @ X)
    rest, terms, weights = np.eye(250) - X @ bread @ X.T, [], []
    for rows in table.groupby("site").indices.values():
        adjusted = linalg.fractional_matrix_power(rest[np.ix_(rows, rows)], -0.5) @ X[rows] @ bread
        terms.append(adjusted.T @ residuals[rows])
        weights.append(rest[:, rows] @ adjusted[:, 1])
    sizes = np.linalg.eigvalsh(np.array(weights) @ np.array(weights).T)
    reach = stats.t.ppf(0.975, sizes.sum() ** 2 / (sizes**2).sum()) * model.se["t"]

    assert_allclose(model.cov, np.array(terms).T @ np.array(terms), rtol=1e-6)
    for one in (model, copy_of(model)):
        assert_allclose(one.conf_int().loc["t", "upper"], model.coef["t"] + reach, rtol=1e-6)
        assert "CR2 of the Pearson residuals (12 clusters)" in words(one)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_correction_is_for_few_clusters_in_every_family(family, rng):
    X, y, options = simulate(family, 5000, 2, rng)

    def ratio(size):
        cluster = np.arange(5000) // size
        plain = lk.fit(X, y, cluster=cluster, cov="cluster", **options)
        model = lk.fit(X, y, cluster=cluster, **options)
        with pytest.warns(lk.DataWarning) if size > 200 else np.errstate():
            widths = [one.conf_int().eval("upper - lower") for one in (model, plain)]
        return (widths[0] / widths[1]).to_numpy()

    assert_array_equal(ratio(10), 1.0)
    # Among equal clusters, the correction is t with one degree of freedom fewer than them.
    assert_allclose(ratio(1000), stats.t.ppf(0.975, 4) / stats.norm.ppf(0.975), rtol=0.03)


def test_a_gee_of_few_clusters_is_near_cr2(rng):
    table, options = sites(rng, 10), {"cluster": "site", "correlation": "exchangeable"}
    expected = lk.fit("y ~ t + x", table, cov="CR2", **options).conf_int()

    assert_allclose(lk.fit("y ~ t + x", table, **options).conf_int(), expected, atol=0.03)


@pytest.mark.parametrize(
    ("name", "formula"),
    [("ohio", "resp ~ age * smoke"), ("toenail", "outcome ~ treatment * month")],
)
def test_a_gee_of_many_even_clusters_keeps_the_plain_sandwich(name, formula):
    table = pd.read_csv(CASES / "clustered" / "data" / f"{name}.csv").rename(columns={"ID": "id"})
    fits = [
        lk.fit(formula, table, cluster="id", correlation="ar1", cov=cov)
        for cov in (None, "cluster")
    ]

    assert_array_equal(fits[0].conf_int(), fits[1].conf_int())


def test_few_treated_among_many_clusters_have_few_degrees_of_freedom(rng, tmp_path):
    table = sites(rng, 600, size=10, treated=4)
    model = lk.fit("y ~ t + x", table, cluster="site", tol=1e-8)

    reach = (model.conf_int()["upper"] - model.coef) / model.se
    assert reach["t"] == pytest.approx(stats.t.ppf(0.975, 3), rel=0.05)
    assert reach["x"] == pytest.approx(1.96, rel=0.01)
    stream = lk.fit("y ~ t + x", streamed(table, tmp_path), cluster="site", tol=1e-8)
    assert_allclose(stream.conf_int(), model.conf_int(), rtol=1e-6)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("options", [{}, {"correlation": "exchangeable"}])
def test_what_rests_on_one_cluster_is_withheld(options, is_large, rng, monkeypatch):
    if is_large:
        monkeypatch.setattr(clustered, "MOST_WORK", 0)
    model = lk.fit("y ~ t + x", sites(rng, 40, treated=1), cluster="site", **options)

    with pytest.warns(lk.DataWarning, match=f"{WITHHELD} 't'"):
        model.summary()
    for one in (model, copy_of(model)):
        assert one.se.isna().tolist() == [False, True, False]
        assert one.conf_int().isna().any(axis=1).tolist() == [False, True, False]
        assert WITHHELD in words(one)
        assert one.wald_test(["x"])["p"] < 0.001
        with pytest.raises(lk.UnavailableError, match="single cluster"):
            one.wald_test(["t", "x"])


def test_a_slope_within_clusters_keeps_its_error_beside_their_own_levels(rng):
    model = lk.fit("y ~ x + C(site)", sites(rng, 12, size=60), cluster="site")

    with pytest.warns(lk.DataWarning, match=WITHHELD):
        assert model.se.dropna().index.tolist() == ["x"]


def test_a_joint_test_of_many_coefficients_allows_for_the_clusters(rng):
    X, y, _ = simulate("binary", 6000, 20, rng)
    model = lk.fit(X, y, cluster=np.arange(6000) // 50)

    for one in (model, copy_of(model)):
        assert one.wald_test([f"x{k}" for k in range(20)])["df_denominator"] == 119 - 20 + 1


def test_cr2_past_its_limit_is_refused_before_the_fit(rng, monkeypatch):
    monkeypatch.setattr("logitkit.problem.compatibility.CR2_NUMBERS", 100)
    with pytest.raises(lk.DataError, match="12 clusters and 3 coefficients"):
        lk.fit("y ~ t + x", sites(rng, 12), cluster="site", cov="CR2")


def test_an_active_bound_withholds_the_intervals_that_lean_on_it(rng):
    X = rng.normal(size=(500, 3))
    X[:, 1] = 0.9 * X[:, 0] + np.sqrt(1 - 0.9**2) * X[:, 1]
    y = X @ [-1.0, 1.0, 1.0] + rng.logistic(size=500) > 0
    model = lk.fit(X, y, bounds={"x0": (0, None)})
    stated = lk.fit(X, y, bounds={"x0": (0, None)}, cov="model")

    assert "strongly correlated with one at a bound" in words(model)
    for one in (model, copy_of(model)):
        assert one.conf_int()["lower"].isna().tolist() == [False, True, True, False]
        assert_array_equal(one.se, stated.se)
    assert stated.conf_int()["lower"].isna().tolist() == [False, True, False, False]


def litters(rng, chances):
    return pd.DataFrame({"x": rng.normal(size=80), "n": 30, "dead": rng.binomial(30, chances, 80)})


def test_overdispersed_counts_get_scaled_errors(rng, tmp_path):
    table = litters(rng, rng.beta(2, 2, 80))
    model = lk.fit("dead ~ x", table, trials="n")
    binomial = lk.fit("dead ~ x", table, trials="n", cov="model")

    p = model.predict_proba(table)[:, 1]
    dispersion = ((table.dead - 30 * p) ** 2 / (30 * p * (1 - p))).sum() / 78
    reach = stats.t.ppf(0.975, 78) * np.sqrt(dispersion) * binomial.se
    for one in (model, copy_of(model), lk.fit("dead ~ x", streamed(table, tmp_path), trials="n")):
        assert one.dispersion == pytest.approx(dispersion, rel=1e-4)
        assert_allclose(one.conf_int()["upper"], model.coef + reach, rtol=1e-3)
        assert f"scaled by the dispersion of {dispersion:.3g}" in words(one)


def test_overdispersed_counts_of_very_uneven_size_get_robust_errors(rng):
    table = litters(rng, 0.5).assign(n=np.geomspace(5, 2000, 80).astype(int))
    table["dead"] = rng.binomial(table.n, rng.beta(4, 4, 80))
    model = lk.fit("dead ~ x", table, trials="n")

    assert_allclose(copy_of(model).se, lk.fit("dead ~ x", table, trials="n", cov="HC3").se)
    assert (model.se > 1.2 * lk.fit("dead ~ x", table, trials="n", cov="quasi").se).all()


@pytest.mark.parametrize("most", [30, 2000])
def test_a_random_effect_does_not_hide_overdispersion_within_its_groups(most, rng):
    table = litters(rng, 0.5).assign(n=np.geomspace(30, most, 80).astype(int), g=np.arange(80) % 10)
    table = table.assign(dead=rng.binomial(table.n, rng.beta(4, 4, 80)), litter=range(80))

    model = lk.fit("dead ~ x + (1 | g)", table, trials="n")
    by_litter = lk.fit("dead ~ x + (1 | litter)", table, trials="n")

    assert 0.7 < copy_of(model).se["x"] / by_litter.se["x"] < 2
    assert "scaled by the dispersion" in words(model)
    assert "dispersion" not in words(by_litter)


def test_binomial_counts_are_seldom_taken_for_overdispersed(rng):
    # A rare event makes Pearson's statistic vary far more than a chi-squared does.
    fits = [lk.fit("dead ~ x", litters(rng, 0.008), trials="n") for _ in range(150)]
    assert sum("dispersion" in one.summary() for one in fits) <= 5

    esoph = lk.fit("ncases ~ agegp + alcgp + tobgp", reference_data("esoph"), trials="n")
    assert "Standard errors: model-based" in words(esoph)


def test_a_conditional_model_counts_the_rows_that_inform_it():
    table = pd.DataFrame({"set": np.repeat(range(4), 2), "y": [0, 1, 1, 0, 1, 1, 0, 1]})
    model = lk.fit("y ~ x", table.assign(x=[0, 1, 0, 2, 3, 1, 1, 3]), strata="set")

    assert "6 observations are in strata with both outcomes" in words(model)
