"""Measures, their intervals and resampling follow a survey's design."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import logitkit as lk
from logitkit.evaluation.resampling import bootstrap_samples, make_folds

CASES = Path(__file__).parent.parent / "cases" / "survey"
R = json.loads((CASES / "more.json").read_text())
DATA, SCHOOLS = (pd.read_csv(CASES / "data" / name) for name in ("nhanes.csv", "apiclus1.csv"))
FORMULA, UNIT = "HI_CHOL ~ agecat + RIAGENDR", ["SDMVSTRA", "SDMVPSU"]
T = stats.t.ppf(0.975, 16)


def national(data=DATA, weights="WTMEC2YR", **more):
    return lk.fit(
        FORMULA, data, survey=lk.Survey(weights, strata="SDMVSTRA", psu="SDMVPSU", **more)
    )


def schools(**design):
    return lk.fit("sch_wide ~ ell + meals", SCHOOLS, survey=lk.Survey("pw", **design))


@pytest.mark.parametrize("data", [None, DATA, CASES / "data" / "nhanes.csv"])
def test_measures_and_intervals_match_r(data):
    model = national() if data is None else pickle.loads(pickle.dumps(national()))

    result = model.evaluate(data, threshold=0.15)

    auc, error = R["auc"]["estimate"], R["auc"]["se"]
    assert_allclose(result.auc_se, error, rtol=1e-6)
    assert_allclose(result.auc_ci, [auc - T * error, auc + T * error], rtol=1e-7)
    slope, error = R["slope"]["estimate"][1], R["slope"]["se"][1]
    assert_allclose(result.calibration_slope_ci, [slope - T * error, slope + T * error], rtol=1e-6)
    factor = np.exp(T * R["observed_expected"]["se"])
    assert_allclose(result.observed_expected_ci, [1 / factor, factor], rtol=1e-6)
    share, error = R["sensitivity"]["estimate"], R["sensitivity"]["se"]
    assert_allclose(result.sensitivity, share)
    # Wilson's limits are where the score test, at the effective sample size, just rejects.
    for limit in result.sensitivity_ci:
        spread = error * np.sqrt(limit * (1 - limit) / (share * (1 - share)))
        assert_allclose(abs(limit - share), T * spread, rtol=1e-6)


def test_counts_are_unweighted():
    result, used = national().evaluate(), DATA.dropna()

    assert (
        result.confusion.sum(axis=1).tolist() == np.bincount(used["HI_CHOL"].astype(int)).tolist()
    )
    assert result.bands[["count", "events"]].sum().tolist() == [len(used), used["HI_CHOL"].sum()]
    assert "standing for" not in str(result)
    assert "design-based 95% interval" in str(result)


def test_a_segment_is_a_subpopulation():
    model = national()

    segment = model.evaluate(DATA, by="race").loc[3]
    domain = model.evaluate(DATA, weights=DATA["WTMEC2YR"] * DATA["domain"])

    assert_allclose(segment[["auc_lower", "auc_upper"]], domain.auc_ci)
    assert segment["events"] == DATA["HI_CHOL"][DATA["race"] == 3].sum()


def test_new_rows_get_the_subset_or_are_refused():
    model = national(subset="race == 3 | RIAGENDR == 2")
    bare = DATA.drop(columns=["WTMEC2YR", *UNIT, "race"])

    assert model.evaluate(DATA).auc_ci == pytest.approx(model.evaluate().auc_ci)
    assert model.stability(DATA.dropna())["psi"].max() < 1e-12
    for judge in (model.evaluate, model.stability):
        with pytest.raises(lk.DataError, match=r"weights 'WTMEC2YR'.* weights=1"):
            judge(bare)
        with pytest.raises(lk.DataError, match="subset 'race == 3"):
            judge(DATA.drop(columns="race"))
    assert model.evaluate(bare, weights=1).auc != model.evaluate().auc


def test_new_rows_without_their_units_have_measures_but_no_intervals():
    model, rows = national(), DATA.drop(columns=UNIT)

    result = model.evaluate(rows)

    assert result.auc == pytest.approx(model.evaluate().auc)
    with pytest.raises(lk.UnavailableError, match=r"'SDMVPSU'.*independent='rows'"):
        _ = result.auc_ci
    singly = lk.fit(FORMULA, DATA, survey=lk.Survey("WTMEC2YR")).evaluate()
    assert_allclose(model.evaluate(rows, independent="rows").auc_se, singly.auc_se, rtol=0.02)


def test_jackknife_replicates_give_the_linearised_interval():
    replicated = schools(replicates="rep*", scale=14 / 15)

    expected = schools(psu="dnum").evaluate().auc_ci

    assert_allclose(replicated.evaluate().auc_ci, expected, rtol=1e-6)
    assert_allclose(replicated.evaluate(SCHOOLS).auc_ci, expected, rtol=1e-6)
    with pytest.raises(lk.UnavailableError, match="Pass the units as `groups`"):
        replicated.validate()
    assert replicated.validate("cv", resamples=3, groups=SCHOOLS["dnum"]).resamples == 3


def test_the_bootstrap_has_the_variance_of_the_design():
    fitted = national()._fitted
    rows = fitted.require_rows("")
    events = np.asarray(rows.response, float)
    influence = rows.weights * (events - np.average(events, weights=rows.weights)) / rows.rows

    samples = bootstrap_samples(rows, fitted.family, 400, 0)
    shares = [np.average(one.response, weights=one.weights) for one in samples]

    assert_allclose(np.var(shares), rows.survey.variance(influence[:, None]).item(), rtol=0.2)


def test_folds_keep_units_whole_and_spread_each_stratum():
    fitted = national()._fitted

    for train, test in make_folds(fitted.require_rows(""), fitted.family, 5, None, 0)[1]:
        fitted_to, held_out = (DATA.iloc[part.positions][UNIT] for part in (train, test))
        assert held_out.merge(fitted_to.drop_duplicates()).empty
        assert fitted_to["SDMVSTRA"].nunique() == 15


@pytest.mark.parametrize("method", ["bootstrap", "cv"])
def test_validation_ignores_the_scale_of_the_weights(method):
    whole = DATA["WTMEC2YR"].round()

    one, other = (national(weights=w).validate(method, resamples=3) for w in (whole, whole / 7e9))

    assert_allclose(one.scores, other.scores, atol=1e-7)
