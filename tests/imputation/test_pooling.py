"""Rubin's rules, against mice and mitml, through every kind of model and result."""

import json
import pickle
import sqlite3

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.special import logit
from support import CASES, quiet_fit

import logitkit as lk
from logitkit.estimators.pooling import barnard_rubin, d1_denominator

FOLDER = CASES / "imputation"
CASE = json.loads((FOLDER / "cases" / "pbc_pooled.json").read_text())
MORE = json.loads((FOLDER / "more.json").read_text())
SITE = np.arange(418) % 22
SETS = [
    rows.reset_index(drop=True).assign(
        site=SITE, decade=lambda d: d.age // 5, late=lambda d: d.stage.clip(2)
    )
    for _, rows in pd.read_csv(FOLDER / "data" / "pbc_completed.csv").groupby("imputation")
]
FORMULA = "dead ~ age + log_copper + hepato + C(stage)"
SURVEY = lk.Survey(1 + SITE % 3, strata=SITE % 2, psu="site")
# For each: its formula and options, the terms of its D1 test, and the accuracy of R's fit.
KINDS = {
    "multinomial": ("late ~ log_copper + hepato", {"family": "multinomial"}, "hepato", 1e-4),
    "ordinal": ("stage ~ log_copper + hepato", {"family": "ordinal"}, None, 1e-4),
    "cluster": (FORMULA, {"cluster": "site", "cov": "cluster"}, "C(stage)", 1e-6),
    "survey": (FORMULA, {"survey": SURVEY}, "C(stage)", 1e-6),
    "mixed": ("dead ~ log_copper + hepato + (1 | decade)", {"quadrature": 1}, None, 2e-3),
}
pytestmark = pytest.mark.filterwarnings("ignore:With only 22 clusters")


def pooled(formula=FORMULA, sets=SETS, **options):
    return lk.pool(lk.fit(formula, rows, **options) for rows in sets)


@pytest.fixture(scope="module")
def model():
    return pooled()


def test_agrees_with_mice():
    model, expected = pooled(CASE["formula"]), CASE["expected"]
    got = model.pooling.assign(coef=model.coef, se=model.se)
    for key in got:
        assert_allclose(got[key], pd.Series(expected[key])[got.index], **CASE["tolerance"][key])
    test = model.anova().loc[expected["d1"]["term"]]
    assert list(test.index) == ["df", "f", "df_denominator", "p"]
    assert_allclose(test, [expected["d1"][key] for key in test.index], **CASE["tolerance"]["d1"])
    large = d1_denominator(5, 3, expected["d1"]["riv"], np.inf)
    assert_allclose(large, expected["d1"]["df_denominator_large_sample"])
    assert model.nobs == expected["nobs"]
    reach = stats.t.ppf(0.975, got["df"]) * got["se"]
    assert_allclose(model.conf_int()["upper"], got["coef"] + reach)


@pytest.mark.parametrize("kind", KINDS)
def test_other_models_agree_with_mitml(kind):
    formula, options, terms, rtol = KINDS[kind]
    model, expected = pooled(formula, **options), MORE[kind]
    coef = np.append(np.ravel(model.coef.T), [] if model.cutpoints is None else model.cutpoints)
    assert_allclose(coef, expected["coef"], rtol)
    assert_allclose(np.sqrt(np.diag(model.cov)), expected["se"], rtol)
    assert_allclose(model.pooling["df"], expected["df"], 10 * rtol)
    test = model.wald_test(terms or ["log_copper", "hepato"])
    assert_allclose(test[["f", "df", "df_denominator"]], expected["d1"][:3], 10 * rtol)


def test_effects_contrasts_and_predictions_agree_with_mice(model):
    def check(name, estimate, se, upper, scale=lambda x: x):
        expected = MORE["scalars"][name]
        assert_allclose([estimate, se], [expected["estimate"], expected["se"]], 1e-6)
        assert_allclose(scale(upper), estimate + stats.t.ppf(0.975, expected["df"]) * se, 1e-6)

    check("difference", *model.marginal_effects().loc["hepato[T.yes]", ["estimate", "se", "upper"]])
    row = model.contrast({"C(stage)[T.4]": 1, "C(stage)[T.2]": -1}).iloc[0]
    check("contrast", *row[["estimate", "se", "upper"]])
    patient = pd.DataFrame({"age": [50], "log_copper": [4], "hepato": ["yes"], "stage": [3]})
    check("log_odds", *model.predict_interval(patient).iloc[0][["log_odds", "se", "upper"]], logit)
    risk, (p, upper) = (
        MORE["scalars"]["risk"],
        model.effect("hepato").iloc[1][["probability", "upper"]],
    )
    reach = stats.t.ppf(0.975, risk["df"]) * risk["se"] / (p * (1 - p))
    assert_allclose([p, logit(upper)], [risk["estimate"], logit(p) + reach], 1e-6)


def test_d1_has_degrees_of_freedom_where_reiter_gives_none():
    assert_allclose(d1_denominator(5, 1, 0.3, 50), barnard_rubin(5, 0.3, 50))
    for m, k, riv, df in [(2, 2, 0.5, 100), (20, 3, 0.5, 5), (20, 3, 0.0, 1), (20, 3, 9.0, 30)]:
        assert 0 < d1_denominator(m, k, riv, df) < df
    assert d1_denominator(5, 3, 0.0, np.inf) == np.inf


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster": "site"},
        {"cluster": "site", "cov": "CR2"},
        {"cluster": "site", "correlation": "exchangeable"},
        {"survey": SURVEY},
        {"penalty": lk.Firth()},
        {"formula": KINDS["mixed"][0]},
        {"formula": KINDS["ordinal"][0], "family": "ordinal"},
    ],
)
def test_saving_keeps_the_pooled_inference(options, tmp_path):
    model, rows = pooled(sets=SETS[:3], **options), SETS[0][:5]
    model = model.with_random("group") if "|" in options.get("formula", "") else model
    model.save(tmp_path / "model.json")
    for copy in (lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy.summary() == model.summary()
        assert_frame_equal(copy.pooling, model.pooling)
        assert_frame_equal(copy.anova(), model.anova())
        assert_frame_equal(copy.predict_interval(rows), model.predict_interval(rows))


def test_a_damaged_pooling_is_refused(model, tmp_path):
    model.save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    for damage in (
        None,
        {"within": 99, "riv": content["pooling"]["riv"]},
        {"within": 1, "riv": []},
    ):
        path.write_text(json.dumps(content | {"pooling": damage}))
        with pytest.raises(lk.DataError, match="pooling"):
            lk.load(path)


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "site"},
        {"cluster": "site", "correlation": "exchangeable"},
        {"survey": SURVEY},
        {"formula": "dead ~ log_copper + I(stage % 2) + (1 | stage)"},
    ],
)
def test_no_coefficient_has_more_df_than_with_complete_data(options):
    options = {"formula": FORMULA} | options
    fits = [quiet_fit(data=rows, **options) for rows in SETS[:3]]
    complete = np.max([one._fitted.covariance().coefficient_df() for one in fits], axis=0)
    assert complete.min() < 22
    assert (lk.pool(fits).pooling["df"] < complete).all()


def test_an_error_that_one_table_withholds_is_withheld():
    sets = [rows.assign(flag=1 * (rows.index % 5 == 0)) for rows in SETS[:3]]
    sets[2]["flag"] = 1 * (SITE == 0)
    fits = [quiet_fit("dead ~ age + flag", rows, cluster="site") for rows in sets]
    assert np.isfinite(fits[0].se["flag"])
    with pytest.warns(lk.DataWarning, match="In 1 of 3 imputations: No standard error"):
        assert np.isnan(
            lk.pool([*fits[:2], lk.fit("dead ~ age + flag", sets[2], cluster="site")]).se["flag"]
        )


def test_cr2_limits_the_degrees_of_freedom():
    options = {"cluster": "site", "cov": "CR2"}
    model, single = pooled(**options), lk.fit(FORMULA, SETS[0], **options)
    complete = single.contrast(list(single.coef.index))["df"]
    assert_allclose(model.pooling["df"], barnard_rubin(5, model.pooling["riv"], complete))


def test_variances_and_correlations_are_averaged():
    fits = [lk.fit(KINDS["mixed"][0], rows) for rows in SETS]
    random, each = lk.pool(fits).random, [one.random for one in fits]
    assert_allclose(random.sd["decade"] ** 2, np.mean([one.sd["decade"] ** 2 for one in each]))
    assert_allclose(random.effects["decade"], sum(one.effects["decade"] for one in each) / 5)
    fits = [lk.fit(FORMULA, rows, cluster="site", correlation="exchangeable") for rows in SETS]
    assert_allclose(lk.pool(fits).correlation, np.mean([one.correlation for one in fits]))


def test_different_knots_are_reconciled_or_refused():
    fits = [lk.fit("dead ~ ns(log_copper, df=3)", rows) for rows in SETS]
    low, first, second, high = SETS[0]["log_copper"].quantile([0, 1 / 3, 2 / 3, 1])
    fixed = (
        f"dead ~ ns(log_copper, knots=[{first}, {second}], lower_bound={low}, upper_bound={high})"
    )
    assert_allclose((model := lk.pool(fits)).coef, pooled(fixed).coef, 1e-7)
    assert "fitted again" in model.summary()
    with pytest.raises(lk.DataError, match="different knots"):
        lk.pool(pickle.loads(pickle.dumps(fits)))


@pytest.mark.parametrize(
    ("what", "formula", "rows", "options"),
    [
        ("columns", "dead ~ age", SETS[1], {}),
        ("columns", FORMULA, SETS[1].assign(stage=SETS[1]["stage"].clip(2)), {}),
        ("events", FORMULA, SETS[1], {"event": 0}),
        ("numbers of rows", FORMULA, SETS[1][1:], {}),
        ("kinds of standard error", FORMULA, SETS[1], {"cov": "HC0"}),
        ("penalties", FORMULA, SETS[1], {"penalty": lk.Firth()}),
    ],
)
def test_models_that_differ_are_refused(what, formula, rows, options):
    with pytest.raises(lk.DataError, match=f"Models 1 and 2 .* different {what}"):
        lk.pool([lk.fit(FORMULA, SETS[0]), lk.fit(formula, rows, **options)])


def test_what_cannot_be_pooled(model):
    single = lk.fit(FORMULA, SETS[0])
    assert single.pooling is None
    for given in (single, [single], [single, "model"], None):
        with pytest.raises(lk.DataError, match="two or more"):
            lk.pool(given)
    with pytest.raises(lk.DataError, match="pooled already"):
        lk.pool([model, model])
    with pytest.raises(lk.DataError, match="needs standard errors"):
        pooled(penalty=lk.Lasso(0.01))
    with pytest.warns(lk.DataWarning, match="same estimates"):
        assert_allclose(lk.pool([single, single]).se, single.se)


def test_separation_in_one_imputation_is_reported():
    sets = [rows.assign(flag=1 * (rows.index < 10)) for rows in SETS]
    sets[2]["flag"] *= sets[2]["dead"]
    fits = [quiet_fit("dead ~ log_copper + flag", rows) for rows in sets]
    with pytest.warns(lk.SeparationWarning, match="in 1 of 5 imputations.*'flag'"):
        model = lk.pool(fits)
    assert model.coef["flag"] == np.inf
    assert model.pooling.loc["flag"].isna().all()
    assert_allclose(model.coef["log_copper"], np.mean([one.coef["log_copper"] for one in fits]))
    assert model.anova()["p"].notna().tolist() == [True, False]
    assert "1 of 5 imputations" in " ".join(model.summary().split())


def test_methods_of_one_likelihood_say_why_not(model):
    calls = [model.influence, model.goodness_of_fit, lambda: model.aic]
    for call in [
        *calls,
        lambda: model.conf_int(method="profile"),
        lambda: lk.compare(model, model),
    ]:
        with pytest.raises(lk.UnavailableError, match="pooled model"):
            call()


def test_evaluation_pools_the_completed_tables(model):
    own, each = model.evaluate(), [model.evaluate(rows) for rows in SETS]
    assert own.nobs == 418
    assert_allclose(own.brier, np.mean([one.brier for one in each]))
    assert_allclose(own.confusion, sum(one.confusion for one in each) / 5)
    aucs, errors = np.array([(one.auc, one.auc_se) for one in each]).T
    assert_allclose(own.auc, aucs.mean(), 1e-3)
    assert_allclose(own.auc_se**2, np.mean(errors**2) + 1.2 * aucs.var(ddof=1), 0.02)
    assert model.evaluate(by=SITE % 2)["nobs"].tolist() == [209, 209]
    scores = model.validate(resamples=3).scores
    assert scores.loc["auc", "apparent"] == own.auc
    assert 0 < scores.loc["auc", "optimism"] < 0.06


def test_crude_ratios_are_pooled(model):
    crude = model.odds_ratios(crude=True).loc["hepato[T.yes]"]
    alone = pooled("dead ~ hepato").odds_ratios().loc["hepato[T.yes]"]
    for key in ("odds_ratio", "lower", "upper"):
        assert_allclose(crude[f"crude_{key}"], alone[key])
    assert_allclose(crude["n"], np.mean([(rows.hepato == "yes").sum() for rows in SETS]))


def test_exports_use_the_pooled_coefficients(model):
    SETS[0].to_sql("patients", connection := sqlite3.connect(":memory:"))
    scored = pd.read_sql(model.to_sql("patients", "sqlite"), connection)
    connection.close()
    assert_allclose(scored["probability"], model.predict_proba(SETS[0])[:, 1])
