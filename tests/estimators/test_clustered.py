"""GEE and CR2, against geepack and clubSandwich and against their definitions."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from support import CASES, quiet_fit, read_cases

import logitkit as lk

pytestmark = pytest.mark.filterwarnings("ignore:(With only|The cluster-robust)")
FOLDER = CASES / "clustered"
ALL = read_cases(FOLDER / "cases")
VISITS, SITES = (pd.read_csv(FOLDER / "data" / f"{name}.csv") for name in ("visits", "sites"))
FORMULA = "y ~ kind + arm + x"
AR1 = {"cluster": "id", "correlation": "ar1", "time": "t"}
EXCHANGEABLE = {"cluster": "id", "correlation": "exchangeable"}
CR2 = {"cluster": "id", "cov": "CR2"}


def fit_case(name, **more):
    case = ALL[name]
    options = {"time" if key == "order" else key: value for key, value in case["options"].items()}
    data = pd.read_csv(FOLDER / "data" / f"{case['data']}.csv")
    return lk.fit(case["formula"], data, **options, **more), case["expected"]


def assert_values(got, expected, rtol=1e-7):
    assert_allclose(got[list(expected)].astype(float), list(expected.values()), rtol, 1e-12)


@pytest.mark.parametrize("name", [name for name in ALL if ALL[name]["kind"] == "gee"])
def test_gee_matches_geepack(name):
    model, expected = fit_case(name, cov="cluster")

    assert model.converged
    assert model.nobs == expected["nobs"]
    assert_values(model.coef, expected["coef"])
    assert_values(model.se, expected["se"])
    assert_values(fit_case(name, cov="model")[0].se, expected["se_model"])
    assert model.correlation == pytest.approx(expected["correlation"], rel=1e-7)
    assert f"scale {expected['scale']:.4g}" in model.summary()
    assert f"({expected['n_clusters']} clusters)" in model.summary()


@pytest.mark.parametrize("name", [name for name in ALL if "cr2" in ALL[name]["expected"]])
def test_cr2_matches_club_sandwich_before_and_after_saving(name):
    fresh, expected = fit_case(name, cov="CR2")
    expected = expected["cr2"]
    # A cluster's own level has no variance to estimate, and R's values for it are rounding error.
    names = [name for name in expected["se"] if not name.startswith(("id[", "Intercept", "solo"))]
    names += ["Intercept"] * ("own_levels" not in name)

    for model in (fresh, pickle.loads(pickle.dumps(fresh))):
        table = model.contrast(names)
        for column in ("se", "df", "p"):
            wanted = {name: expected[column][name] for name in names}
            assert_values(table[column], wanted, 1e-5 if column == "p" else 1e-7)
        if "kind" in expected:
            assert_values(model.anova().loc["kind"], expected["kind"], 1e-6)
            contrast = model.contrast({"kind[T.b]": 1, "kind[T.c]": -1, "x": 2})
            assert_values(contrast.iloc[0], expected["contrast"], 1e-5)


def test_every_interval_has_the_df_of_its_own_contrast():
    model = lk.fit(FORMULA, SITES, **CR2)
    table = model.contrast(list(model.coef.index))
    upper = model.coef + stats.t.ppf(0.975, table["df"]) * model.se
    row = pd.DataFrame({"kind": ["b"], "arm": [1], "x": [0.5]})
    same = model.contrast({"Intercept": 1, "kind[T.b]": 1, "arm": 1, "x": 0.5})

    assert np.ptp(table["df"]) > 0.5
    assert_allclose(model.conf_int()["upper"], upper)
    assert_allclose(model.odds_ratios().loc["arm", "upper"], np.exp(upper["arm"]))
    assert_allclose(model.predict_interval(row)["upper"], expit(same["upper"]))
    assert_allclose(model.wald_test("arm")["df_denominator"], table.loc["arm", "df"])
    assert model.summary().account.tables[0].headings[3:5] == ["t", "df"]


def test_effects_have_the_df_of_their_gradient():
    model = lk.fit("y ~ arm", SITES, **CR2)
    low, high = expit(model.coef.cumsum())
    gradient = {"Intercept": high * (1 - high) - low * (1 - low), "arm": high * (1 - high)}
    both = model.contrast([gradient, {"Intercept": 1, "arm": 1}])

    assert_allclose(model.marginal_effects(discrete=True)["df"], both["df"].iloc[0])
    assert_allclose(model.effect("arm", [1])["lower"], expit(both["lower"].iloc[1]))


def test_cr2_ignores_aliased_columns_and_perfectly_predicted_rows():
    data = SITES.assign(twice=2 * SITES.x, flag=(SITES.y == 1) & (SITES.t % 9 == 0))
    expected = lk.fit(FORMULA, data[~data.flag], **CR2).contrast(["arm", "x"])
    model = quiet_fit(FORMULA + " + flag + twice", data, **CR2)

    assert_allclose(model.contrast("arm"), expected.iloc[:1], rtol=1e-6)
    assert_allclose(model.anova().loc["arm", "p"], expected.loc["arm", "p"], rtol=1e-6)


def test_cr2_of_single_rows_is_hc2_even_with_an_outlier():
    data = VISITS.assign(row=np.arange(len(VISITS)))
    data.loc[0, ["off", "y"]] = -25, 1
    model = lk.fit("y ~ x + arm", data, offset="off", cluster="row", cov="CR2")
    X, p = np.column_stack([np.ones(len(data)), data.x, data.arm]), model.predict_proba(data)[:, 1]
    bread = np.linalg.inv(X.T * p * (1 - p) @ X)
    steps = (
        X
        @ bread
        * ((data.y - p) / np.sqrt(1 - (X @ bread * X).sum(1) * p * (1 - p))).values[:, None]
    )

    assert_allclose(model.se, np.linalg.norm(steps, axis=0), rtol=1e-7)


def test_a_test_of_more_contrasts_than_the_clusters_bear_is_refused():
    model = lk.fit(FORMULA, SITES[SITES.id.isin(["c10", "c11", "c12"])], **CR2)

    with pytest.raises(lk.UnavailableError, match="Test fewer at once"):
        model.wald_test(["kind", "arm", "x"])


def test_the_plain_sandwich_of_few_clusters_points_to_the_default():
    assert "Fit without `cov`" in lk.fit(FORMULA, SITES, cluster="id", cov="cluster").summary()
    assert "too narrow" not in lk.fit(FORMULA, SITES, cluster="id").summary()


def test_a_large_saved_model_keeps_the_df_of_its_coefficients(monkeypatch):
    monkeypatch.setattr("logitkit.estimators.bias_reduction.COMPACT_PARAMETERS", 3)
    model = lk.fit(FORMULA, SITES, **CR2)
    copy = pickle.loads(pickle.dumps(model))

    assert_allclose(copy.conf_int(), model.conf_int())
    fewest = min(model.contrast({name: 1})["df"].item() for name in ("Intercept", "x"))
    assert copy.contrast({"Intercept": 1, "x": 1})["df"].item() == pytest.approx(fewest)
    with pytest.raises(lk.UnavailableError, match="not those of joint tests"):
        copy.wald_test(["kind", "x"])


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [("satterthwaite", "form", [1.0]), ("satterthwaite", "df", []), ("facts", "correlation", None)],
)
def test_damaged_files_are_refused(tmp_path, part, key, value):
    lk.fit(FORMULA, VISITS, **AR1, cov="CR2").save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    content[part][key] = value
    path.write_text(json.dumps(content))

    with pytest.raises(lk.DataError, match=part):
        lk.load(path)


@pytest.mark.parametrize("options", [CR2, AR1 | CR2, EXCHANGEABLE | CR2])
def test_memory_is_linear_in_the_size_of_a_cluster(rng, options):
    rows = 30_000
    data = pd.DataFrame(
        {"id": np.arange(rows) % 3, "t": np.arange(rows), "x": rng.normal(size=rows)}
    )
    data["y"] = rng.random(rows) < expit(data.x + data.id / 4)
    tracemalloc.start()
    errors = lk.fit("y ~ x", data, **options).se
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert errors.between(0, 1, "neither").all()
    assert peak < 8 * 10_000**2 / 10


@pytest.mark.parametrize("options", [AR1, EXCHANGEABLE])
def test_gee_of_sparse_columns_is_that_of_dense_ones(options):
    options = {key: VISITS.get(value, value) for key, value in options.items()}
    X = VISITS[["arm", "x"]].to_numpy()
    dense, sparse = (lk.fit(one, VISITS.y, **options) for one in (X, sp.csr_array(X)))

    assert_allclose(sparse.conf_int(), dense.conf_int(), rtol=1e-8)


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (VISITS.t / 7, 1 / 7),
        (VISITS.t * 86_400 + 1.7e9, 86_400),
        (pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(VISITS.t * 30, "D"), 30),
        (pd.to_timedelta(VISITS.t * 12, "h"), 0.5),
    ],
)
def test_the_unit_of_time_changes_only_the_correlation(times, unit):
    plain, model = (lk.fit(FORMULA, VISITS.assign(t=one), **AR1) for one in (VISITS.t, times))

    assert_allclose(model.conf_int(), plain.conf_int(), rtol=1e-7)
    assert model.correlation**unit == pytest.approx(plain.correlation)


def test_a_row_without_a_time_or_a_value_leaves_a_gap():
    data = VISITS.assign(t=VISITS.t.mask(VISITS.index < 9), x=VISITS.x.mask(VISITS.index > 200))

    assert (
        lk.fit(FORMULA, data, **AR1).correlation
        == lk.fit(FORMULA, data.dropna(), **AR1).correlation
    )


@pytest.mark.parametrize("options", [AR1, EXCHANGEABLE])
def test_gee_names_separation_and_fits_the_other_rows(options):
    data = VISITS.assign(flag=1 * ((VISITS.y == 1) & (VISITS.t == 3)))
    with pytest.warns(lk.SeparationWarning, match="rows with flag = 1 have y = 1"):
        model = lk.fit(FORMULA + " + flag", data, **options)
    rest = lk.fit(FORMULA, data[data.flag == 0], **options)

    assert model.coef["flag"] == np.inf
    assert_allclose(model.conf_int().iloc[:-1], rest.conf_int(), rtol=1e-6)


@pytest.mark.parametrize("cov", [None, "model", "CR2"])
def test_a_completely_separated_gee_has_no_correlation(cov):
    model = quiet_fit("y ~ x", VISITS.assign(y=VISITS.x > 0), **AR1, cov=cov)

    for one in (model, pickle.loads(pickle.dumps(model))):
        assert np.isnan(one.correlation)
        assert "not estimated" in one.summary()


def test_gee_has_no_likelihood():
    model = lk.fit(FORMULA, VISITS, **EXCHANGEABLE)
    calls = [model.goodness_of_fit, model.influence, lambda: model.conf_int(method="profile")]
    calls += [lambda: model.loglik, lambda: model.aic, lambda: lk.compare(model, model)]

    for call in calls:
        with pytest.raises(lk.UnavailableError, match=r"needs a likelihood\. A GEE"):
            call()
    assert "population-averaged" in model.summary()
    assert "AIC" not in model.summary()
    assert list(model.anova()) == ["df", "f", "df_denominator", "p"]
    assert lk.fit(FORMULA, VISITS).correlation is None


@pytest.mark.parametrize("method", ["bootstrap", "cv"])
def test_gee_is_validated_by_whole_clusters(method):
    model = lk.fit("k ~ x", VISITS, trials="m", **AR1)

    assert not model.validate(method=method, resamples=3).failed
    with pytest.raises(lk.DataError, match="its own clusters"):
        model.validate(groups=VISITS.arm)


def test_equations_that_lead_away_give_a_warning_and_no_wild_estimates():
    data = pd.read_csv(FOLDER / "data" / "runaway.csv")
    with pytest.warns(lk.ConvergenceWarning, match="may have no solution"):
        model = lk.fit("y ~ x + arm", data, cluster="id", correlation="ar1")

    assert not model.converged
    assert model.coef.abs().max() < 10


def test_gee_says_when_it_stops_short():
    with pytest.warns(lk.ConvergenceWarning, match="were not solved in 8 steps"):
        model = lk.fit(FORMULA, SITES, **EXCHANGEABLE, max_iter=8, tol=1e-12)

    assert not model.converged


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"t": VISITS.t // 3}, AR1, r"cluster 'c\d+' has the time \d more than once"),
        ({"t": "week " + VISITS.t.astype(str)}, AR1, "must hold numbers.*Number the occasions"),
        ({"id": 1}, EXCHANGEABLE, "needs several clusters"),
        ({"id": VISITS.index}, AR1, "has one row"),
        ({"y": VISITS.kind}, AR1, "for a binary response"),
        ({"y": VISITS.kind}, CR2, "for a binary response"),
        ({"y": VISITS.arm}, AR1, "estimated as 1, which is not valid"),
        (
            {"id": np.maximum(VISITS.index // 2, 4), "y": VISITS.index % 2},
            EXCHANGEABLE,
            "in a cluster of 10 rows it must be above -0.111",
        ),
        ({}, {"correlation": "ar1"}, "needs `cluster`"),
        ({}, EXCHANGEABLE | {"time": "t"}, "used only by"),
        ({}, AR1 | {"correlation": "unstructured"}, "exchangeable"),
        ({}, AR1 | {"penalty": lk.Ridge(0.1)}, "GEE cannot be fitted with `penalty`"),
        ({}, AR1 | {"cov": "HC0"}, "go together"),
        ({}, {"cov": "CR2"}, "go together"),
        ({}, CR2 | {"class_weight": "balanced"}, "as observed"),
    ],
)
def test_bad_input_is_explained(change, options, message):
    with pytest.raises(lk.DataError, match=message):
        lk.fit("y ~ 1", VISITS.assign(**change), **options)


@pytest.mark.parametrize("options", [AR1, CR2])
def test_streams_are_refused(options):
    with pytest.raises(lk.DataError, match="rows of a cluster together"):
        lk.fit(FORMULA, lk.scan(FOLDER / "data" / "visits.csv"), **options)


def test_cr2_covers_where_the_plain_sandwich_does_not(rng):
    """Eight sites of unequal size, three of them treated, and no effect."""
    site = np.repeat(np.arange(8), [10, 15, 20, 20, 25, 30, 35, 45])
    X, missed = 1.0 * (site[:, None] % 3 == 0), np.zeros(2)
    for _ in range(150):
        y = rng.random(len(site)) < expit(rng.normal(0, 0.7, 8)[site])
        for place, cov in enumerate(("CR2", "cluster")):
            missed[place] += lk.fit(X, y, cluster=site, cov=cov).conf_int().iloc[1].prod() > 0

    assert missed[0] / 150 < 0.09
    assert missed[1] / 150 > 0.12


def test_gee_covers_the_population_averaged_effect(rng):
    """Thresholding a Gaussian AR(1) series keeps the logistic margins exactly."""
    subject, time = np.divmod(np.arange(500), 5)
    factor = np.linalg.cholesky(0.7 ** np.abs(np.subtract.outer(range(5), range(5))))
    X, covered = np.column_stack([subject % 2, time / 4]), []
    for _ in range(100):
        uniform = stats.norm.cdf(rng.normal(size=(100, 5)) @ factor.T).ravel()
        y = uniform < expit(X @ [0.7, -0.5])
        limits = lk.fit(X, y, cluster=subject, correlation="ar1", time=time).conf_int().iloc[1:]
        covered.append((limits["lower"] < [0.7, -0.5]) & (limits["upper"] > [0.7, -0.5]))

    assert 0.9 < np.mean(covered) < 0.985
