"""Survey designs give the answers of R's survey package, however the design is written."""

import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import stats

import logitkit as lk

CASES = Path(__file__).parent.parent / "cases" / "survey"
NAMES = sorted(path.stem for path in (CASES / "cases").glob("*.json"))
R = json.loads((CASES / "more.json").read_text())
NATIONAL = {"weights": "WTMEC2YR", "strata": "SDMVSTRA", "psu": "SDMVPSU"}
LONELY = NATIONAL | {"psu": "psu_lonely"}
STRATIFIED = {"weights": "pw", "strata": "stype"}
JACKKNIFE = {"weights": "pw", "replicates": "rep*", "scale": 14 / 15}
CHOLESTEROL, SCHOOLS = "HI_CHOL ~ agecat + RIAGENDR", "sch_wide ~ ell + meals"


@cache
def table(name):
    return pd.read_csv(CASES / "data" / f"{name}.csv")


@pytest.mark.parametrize("name", NAMES)
def test_reference_case(name):
    case = json.loads((CASES / "cases" / f"{name}.json").read_text())
    expected, options = case["expected"], case["options"]
    survey = lk.Survey(**options.pop("survey"))

    model = lk.fit(case["formula"], table(case["data"]), survey=survey, **options)

    assert model.nobs == expected["nobs"]
    for key in ("coef", "se"):
        got = getattr(model, key)[list(expected[key])]
        assert_allclose(got, list(expected[key].values()), **case["tolerance"][key])
    assert f", {expected['df_design']} df" in " ".join(model.summary().split())
    test, wald = model.anova().loc[expected["wald"]["term"]], expected["wald"]
    assert test["df_denominator"] == expected["df_resid"]
    assert_allclose(test, [wald[key] for key in test.index], **case["tolerance"]["wald"])


def fit(formula, data, design, **options):
    data = table(data) if isinstance(data, str) else data
    return lk.fit(formula, data, survey=lk.Survey(**design), **options)


def text(shown):
    return " ".join(str(shown).split())


def assert_same(model, other):
    assert_allclose(model.coef, other.coef, rtol=1e-8, atol=1e-10)
    assert_allclose(model.se, other.se, rtol=1e-8)
    assert_allclose(model.conf_int(), other.conf_int(), rtol=1e-7)


BY_TYPE = "stype ~ I(ell / 10) + I(meals / 10)"
# R's ordinal and multinomial fits stop early, and svyolr's Hessian is from differences.
MORE = {
    "average": (CHOLESTEROL, "nhanes", LONELY | {"lonely_psu": "average"}, {}, 1e-7),
    "certainty": (CHOLESTEROL, "nhanes", LONELY | {"lonely_psu": "certainty"}, {}, 1e-7),
    "condition": (
        CHOLESTEROL,
        "nhanes",
        NATIONAL | {"subset": "race == 4 and agecat != '0-19'"},
        {},
        1e-7,
    ),
    "clusters_fpc": (SCHOOLS, "apiclus1", {"weights": "pw", "psu": "dnum", "fpc": 757}, {}, 1e-7),
    "replicates_subset": (SCHOOLS, "apiclus1", JACKKNIFE | {"subset": "stype != 'E'"}, {}, 1e-7),
    "replicate_scales": (SCHOOLS, "apiclus1", JACKKNIFE | {"scale": np.r_[1:16] / 15}, {}, 1e-7),
    "spline": ("sch_wide ~ bs(meals, df=4)", "apistrat", STRATIFIED, {}, 1e-7),
    "ordinal": (
        "agecat ~ HI_CHOL + C(race)",
        "nhanes",
        NATIONAL,
        {"family": "ordinal", "order": ["0-19", "20-39", "40-59", "60+"]},
        1e-5,
    ),
    "ordinal_replicates": (
        BY_TYPE,
        "apiclus1",
        JACKKNIFE,
        {"family": "ordinal", "order": ["E", "M", "H"]},
        1e-5,
    ),
    "multinomial": ("agecat ~ RIAGENDR + domain", "nhanes", NATIONAL, {}, 1e-5),
    "multinomial_replicates": (BY_TYPE, "apiclus1", JACKKNIFE, {}, 1e-5),
}


@pytest.mark.parametrize("name", MORE)
def test_other_designs_and_families_match_r(name):
    formula, data, design, options, tolerance = MORE[name]

    model = fit(formula, data, design, **options)

    estimates = np.append(model.coef.T, [] if model.cutpoints is None else model.cutpoints)
    assert_allclose(estimates, R[name]["estimate"], rtol=tolerance, atol=tolerance / 10)
    assert_allclose(np.sqrt(np.diag(model.cov)), R[name]["se"], rtol=tolerance)
    assert (model.anova()["df_denominator"] == R[name]["df"]).all()


def test_effects_and_predictions_match_r():
    model = fit("HI_CHOL ~ C(race) + agecat", "nhanes", NATIONAL)
    rows = pd.DataFrame({"agecat": ["20-39", "60+"], "RIAGENDR": [1, 2]})

    effects = model.marginal_effects().filter(like="race", axis=0)
    predicted = fit(CHOLESTEROL, "nhanes", NATIONAL).predict_interval(rows)

    assert_allclose(effects["estimate"], R["effects"]["estimate"], rtol=1e-7)
    # R's errors hold the predictors fixed, so ours are tested in test_dependent_rows.py instead.
    assert_allclose(effects["upper"] - effects["estimate"], stats.t.ppf(0.975, 10) * effects["se"])
    assert_allclose(model.effect("race")["probability"], R["effects"]["means"], rtol=1e-7)
    link, error, df = (np.ravel(R["prediction"][key]) for key in ("estimate", "se", "df"))
    upper = stats.logistic.cdf(link + stats.t.ppf(0.975, df) * error)
    assert_allclose(predicted["upper"], upper, rtol=1e-7)


@pytest.mark.parametrize("factor", [1e-200, 1e-9, 1e9, 1e200])
@pytest.mark.parametrize("design", [JACKKNIFE, {"weights": "pw", "psu": "dnum"}])
def test_the_scale_of_the_weights_changes_nothing(design, factor):
    data, formula = table("apiclus1"), "sch_wide ~ poly(ell, 2) + stype"
    scaled = data.assign(**data.filter(regex="pw|rep") * factor)

    assert_same(fit(formula, scaled, design), fit(formula, data, design))


@pytest.mark.parametrize("factor", [1e-12, 1e12])
@pytest.mark.parametrize("design", [JACKKNIFE, {"weights": "pw", "psu": "dnum"}])
def test_separation_leaves_the_design_of_the_other_rows(design, factor):
    data = table("apiclus1").assign(pw=lambda d: d["pw"] * factor)
    data["sure"] = (data["sch_wide"] == "Yes") & (data["dnum"] == 637)

    with pytest.warns(lk.SeparationWarning):
        model = fit(SCHOOLS + " + sure", data, design)

    assert model.coef.iloc[-1] == np.inf
    assert_allclose(model.se[:3], fit(SCHOOLS, data, design | {"subset": "not sure"}).se, rtol=1e-7)


def test_a_design_may_be_written_in_many_ways():
    data = table("apistrat").assign(poor=lambda d: d["meals"] > 20)
    design = STRATIFIED | {"fpc": "fpc", "subset": "poor"}
    plain = fit(SCHOOLS, data, design)
    fractions = data.groupby("stype")["fpc"].transform("size") / data["fpc"]
    values = {name: data[column].to_numpy() for name, column in design.items()}
    X, y = data[["ell", "meals"]], data["sch_wide"]

    for change in (
        values,
        {"fpc": fractions},
        {"subset": "meals > 20"},
        {"subset": "~(meals <= 20) & (stype != 'E' or ell >= 0)"},
        {"subset": data["poor"].astype(float).replace(0, np.nan)},
        {"psu": data.groupby("stype").cumcount()},
        {"weights": data["pw"].where(data["poor"]), "subset": None},
        {"weights": data["pw"] * data["poor"], "subset": None},
        {"weights": data["pw"].where(data["poor"], 5.4e-79), "subset": None},
    ):
        assert_same(model := fit(SCHOOLS, data, design | change), plain)
        assert model.nobs == plain.nobs
    assert_same(fit(SCHOOLS, data.sample(frac=1, random_state=0), design), plain)
    assert_same(fit(SCHOOLS, pl.from_pandas(data), design), plain)
    assert_same(
        fit(SCHOOLS, data.assign(ell=data["ell"].where(data["poor"])), design, missing="error"),
        plain,
    )
    assert_same(fit("sch_wide ~ . - mobility", data, design), plain)
    for matrix in (X, X.to_numpy(), sp.csr_array(X.to_numpy())):
        assert_same(lk.fit(matrix, y, survey=lk.Survey(**values)), plain)
    narrow = data.drop(columns=["mobility", "poor"])
    assert_same(
        lk.fit(narrow, "sch_wide", survey=lk.Survey(**design | {"subset": "meals > 20"})), plain
    )


@pytest.mark.parametrize(
    "condition",
    [
        "meals > 20 & stype != 'H' | `new pupils` > 30",
        "!(meals <= 20) && stype in ['E', 'M'] || `new pupils` > 30",
        "(20 < meals <= 100 and stype not in ('H', 'a & b')) or not `new pupils` <= 30",
    ],
)
def test_a_condition_is_read_as_r_reads_it(condition):
    data = table("apistrat").assign(
        **{"new pupils": lambda d: d["mobility"].where(d.index % 2 > 0)}
    )
    chosen = (data["meals"] > 20) & (data["stype"] != "H") | (data["new pupils"] > 30)

    model = fit(SCHOOLS, data, STRATIFIED | {"subset": condition})

    assert_same(model, fit(SCHOOLS, data, STRATIFIED | {"subset": chosen}))


def test_replicates_may_be_listed_matched_or_given():
    data = table("apiclus1").drop(columns=["stype", "dnum"])
    plain, columns = fit(SCHOOLS, data, JACKKNIFE), data.filter(like="rep")

    for given in ("rep[0-9]+", r"^rep\d", list(columns), columns.columns, columns, columns.values):
        assert_same(fit(SCHOOLS, data, JACKKNIFE | {"replicates": given}), plain)
    assert_same(fit("sch_wide ~ .", data, JACKKNIFE), plain)
    assert_same(fit(SCHOOLS, CASES / "data" / "apiclus1.csv", JACKKNIFE), plain)
    renamed = data.rename(columns={"pw": "rep"})
    assert_same(fit(SCHOOLS, renamed, JACKKNIFE | {"weights": "rep"}), plain)


def test_grouped_counts_equal_their_rows():
    data = table("nhanes").dropna().assign(WTMEC2YR=lambda d: d["race"])
    keys = ["agecat", "RIAGENDR", *NATIONAL.values()]
    counts = data.groupby(keys)["HI_CHOL"].agg(HI_CHOL="sum", n="size").reset_index()

    assert_same(fit(CHOLESTEROL, counts, NATIONAL, trials="n"), fit(CHOLESTEROL, data, NATIONAL))


def test_a_stratum_sampled_whole_or_not_used_is_not_lonely():
    data = table("nhanes")
    is_lonely = data["SDMVSTRA"].isin([80, 89])

    whole = fit(CHOLESTEROL, data, LONELY | {"fpc": 1.0 * is_lonely})
    unused = fit(CHOLESTEROL, data, LONELY | {"subset": ~is_lonely})

    assert_allclose(whole.se, R["certainty"]["se"], rtol=1e-7)
    assert_same(unused, fit(CHOLESTEROL, data[~is_lonely], LONELY))


def test_a_replicate_without_an_estimate_is_linearised():
    data = table("apiclus1")
    events = data.index[data["sch_wide"] == "Yes"][::12]
    data = data.assign(rare=data.index.isin([*events, (data["sch_wide"] == "No").idxmax()]))
    formula = SCHOOLS + " + rare"

    errors = fit(formula, data, JACKKNIFE).se

    assert_allclose(errors, fit(formula, data, {"weights": "pw", "psu": "dnum"}).se, rtol=0.3)


def test_a_level_within_one_unit_has_no_error():
    data = table("nhanes").assign(town=lambda d: (d["SDMVSTRA"] == 80) & (d["SDMVPSU"] == 1))

    model = fit("HI_CHOL ~ town + RIAGENDR", data, NATIONAL)

    with pytest.warns(
        lk.DataWarning, match="No standard error, interval or test is given for 'town"
    ):
        assert model.se.isna().tolist() == [False, True, False]
    assert pickle.loads(pickle.dumps(model)).se.isna().tolist() == [False, True, False]


def test_a_level_that_a_replicate_lacks_has_no_error():
    data = table("apiclus1")
    data = data.assign(own=data["dnum"] == data["dnum"].mode()[0])

    with pytest.warns(
        lk.DataWarning, match="No standard error, interval or test is given for 'own"
    ):
        assert fit("sch_wide ~ own", data, JACKKNIFE).se.isna().tolist() == [False, True]


def test_a_model_larger_than_the_design_gets_hotellings_tests():
    model = fit("HI_CHOL ~ C(race) * agecat + RIAGENDR", "nhanes", NATIONAL)

    table = model.anova()
    assert table.loc["RIAGENDR", "df_denominator"] == 16
    assert table.loc["C(race):agecat", "df_denominator"] == 16 - 9 + 1
    with pytest.raises(lk.UnavailableError, match="singular"):
        model.wald_test(list(model.coef.index))


@pytest.mark.parametrize(
    ("design", "reason"),
    [({"fpc": 1}, "whole population"), ({"psu": "stype", "subset": "stype == 'E'"}, "no degrees")],
)
def test_a_design_without_a_variance_says_why(design, reason):
    assert reason in text(fit(SCHOOLS, "apistrat", design).summary())


def test_methods_that_need_a_likelihood_say_why_not():
    model, small = (fit(formula, "apistrat", STRATIFIED) for formula in (SCHOOLS, "sch_wide ~ ell"))
    ordinal = fit("stype ~ ell", "apistrat", {"weights": "pw"}, family="ordinal", order=list("EMH"))

    for use in (
        lambda: model.aic,
        lambda: model.deviance,
        lambda: model.conf_int(method="profile"),
        lambda: lk.compare(small, model),
        model.goodness_of_fit,
        model.influence,
        ordinal.proportional_odds_test,
    ):
        with pytest.raises(lk.UnavailableError, match="pseudo-likelihood"):
            use()


@pytest.mark.parametrize("penalty", [lk.Ridge(0.1), lk.Firth()])
def test_a_penalised_fit_ignores_the_scale_and_has_no_errors(penalty):
    data = table("apistrat")
    model = fit(SCHOOLS, data, STRATIFIED, penalty=penalty)

    plain = lk.fit(
        SCHOOLS, data, weights=data["pw"] / data["pw"].mean(), cluster=data.index, penalty=penalty
    )
    assert_allclose(model.coef, plain.coef, rtol=1e-8)
    assert "errors are implemented only for unpenalised fits" in text(model.summary())
    assert model.odds_ratios()["lower"].isna().all()


@pytest.mark.parametrize(
    ("data", "design"), [("apistrat", STRATIFIED | {"fpc": "fpc"}), ("apiclus1", JACKKNIFE)]
)
def test_a_saved_model_keeps_its_design(data, design, tmp_path):
    model = fit(SCHOOLS, data, design | {"subset": "meals > 5"})
    model.save(path := tmp_path / "model.json")

    for copy in (lk.load(path), pickle.loads(pickle.dumps(model))):
        assert copy.summary() == model.summary()
        pd.testing.assert_frame_equal(copy.anova(), model.anova())
    content = json.loads(path.read_text())
    content["facts"]["survey"]["scale"].append(1.0)
    path.write_text(json.dumps(content))
    with pytest.raises(lk.DataError, match="damaged"):
        lk.load(path)


def test_counts_are_unweighted():
    counts = table("nhanes").groupby("agecat")["HI_CHOL"].agg(["count", "sum"])

    ratios = fit(CHOLESTEROL, "nhanes", NATIONAL).odds_ratios()

    assert_allclose(ratios[ratios["term"] == "agecat"][["n", "events"]], counts)


@pytest.mark.parametrize("design", [JACKKNIFE, {"weights": "pw", "psu": "dnum"}])
def test_crude_ratios_keep_the_design_of_the_rows_dropped(design):
    data = table("apiclus1").assign(meals=lambda d: d["meals"].where(d["dnum"] != 637))

    crude = fit(SCHOOLS, data, design).odds_ratios(crude=True).loc["ell"]

    alone = fit("sch_wide ~ ell", data, design | {"subset": "dnum != 637"}).odds_ratios().loc["ell"]
    for column in ("odds_ratio", "lower", "upper"):
        assert_allclose(crude[f"crude_{column}"], alone[column], rtol=1e-8)


def test_imputation_keeps_the_design_of_the_rows_outside_the_subset():
    data, design = table("nhanes").dropna(), NATIONAL | {"subset": "domain"}
    gap = (data["domain"] == 1).idxmax()
    with_gap = data.assign(RIAGENDR=data["RIAGENDR"].drop(gap))

    pooled = fit(CHOLESTEROL, with_gap, design, missing=lk.MultipleImputation(3, seed=0))

    whole = fit(CHOLESTEROL, data, design)
    assert pooled.nobs == whole.nobs
    assert_allclose(pooled.se, whole.se, rtol=0.01)
    assert_allclose(pooled.pooling["df"], 11 * 12 / 14, rtol=0.01)


def test_the_summary_describes_the_design():
    summary = text(fit(CHOLESTEROL, "nhanes", NATIONAL | {"subset": "domain"}).summary())

    outside = (table("nhanes")["domain"] == 0).sum()
    assert f"1,406 used, dropped {outside:,} for being outside the subset" in summary
    assert "30 primary units (SDMVPSU) in 15 strata (SDMVSTRA), 15 df" in summary
    assert "AIC" not in summary


SCHOOL = table("apiclus1")
BAD = [
    ({"psu": "dnum", "strata": SCHOOL["dnum"] == 637}, "only one primary unit in stratum True"),
    ({"weights": -SCHOOL["pw"]}, "negative in 183 rows"),
    ({"weights": "stype"}, "must hold numbers"),
    ({"weights": "pww"}, "Did you mean 'pw'"),
    ({"weights": SCHOOL["pw"][::-1]}, "index"),
    ({"psu": SCHOOL["dnum"].where(SCHOOL.index != 3)}, "missing in 1 row with a weight"),
    ({"psu": ["dnum", "stype"]}, "takes one column"),
    ({"fpc": "meals"}, "varies within the sample"),
    ({"fpc": 100}, "too small in the sample: 100, where 183"),
    ({"strata": "stype", "fpc": np.where(SCHOOL["stype"] == "H", np.nan, 0.1)}, "stratum 'H'"),
    ({"subset": "stype"}, "must be true or false"),
    ({"subset": "meals & ell > 2"}, "must be true or false"),
    ({"subset": "meals >"}, "Cannot read subset"),
    ({"subset": "age > 3"}, "no column 'age'"),
    ({"subset": "meals > 300"}, "No rows are left"),
    ({"lonely_psu": "drop"}, "must be one of"),
    ({"scale": 1}, "is for `replicates`"),
    (JACKKNIFE | {"scale": None}, "for a jackknife"),
    (JACKKNIFE | {"scale": [1, 1]}, "2 values, but there are 15"),
    (JACKKNIFE | {"psu": "dnum"}, "would be ignored"),
    (JACKKNIFE | {"replicates": "w*"}, "gives 0 columns"),
    (JACKKNIFE | {"replicates": "rep("}, "is no pattern"),
    (JACKKNIFE | {"replicates": ["rep1", "rep2", "dnum"]}, "includes 'dnum'"),
    (JACKKNIFE | {"weights": SCHOOL["meals"] + 1}, "multipliers"),
]


@pytest.mark.parametrize(("design", "message"), BAD)
def test_a_bad_design_is_refused(design, message):
    with pytest.raises(lk.DataError, match=message):
        fit(SCHOOLS, SCHOOL, design)


@pytest.mark.parametrize(
    "options",
    [{"weights": "pw"}, {"cluster": "dnum"}, {"cov": "HC1"}, {"class_weight": "balanced"}],
)
def test_options_that_a_design_would_override_are_refused(options):
    with pytest.raises(lk.DataError, match="cannot be used with a survey design"):
        fit(SCHOOLS, SCHOOL, {"weights": "pw"}, **options)


def test_a_stream_is_refused():
    with pytest.raises(lk.DataError, match="cannot be streamed"):
        fit(SCHOOLS, lk.scan(CASES / "data" / "apiclus1.csv"), {"weights": "pw"})
