"""Estimates against R, on the stored cases, down both the small-data and the large-data path."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import (
    CASES,
    HARD,
    REFERENCE,
    as_table,
    assert_matches,
    cases_with,
    fit_case,
    quiet_fit,
)

import logitkit as lk


@pytest.fixture(params=["small", "large"])
def either_path(request):
    if request.param == "large":
        request.getfixturevalue("large_path")


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("name", REFERENCE)
def test_estimates_match_r(name):
    expected = REFERENCE[name]["expected"]
    model, data = fit_case(name)

    assert model.converged
    assert model.nobs == expected["nobs"]
    assert_matches(name, model.coef.replace([np.inf, -np.inf], np.nan), expected["coef"])
    for key in ("loglik", "deviance", "null_deviance", "aic", "bic"):
        if key in expected:
            assert_matches(name, getattr(model, key), expected[key])
    if "se" in expected and "se_model" not in expected:
        assert_matches(name, model.se, expected["se"])
    if "aliased" in expected:
        assert model.aliased == expected["aliased"]
    if "classes" in expected:
        assert model.classes == expected["classes"]
    if "thresholds" in expected:
        assert_matches(name, model.cutpoints, expected["thresholds"])
    if "n_nonzero" in expected:
        assert np.count_nonzero(model.coef.iloc[1:]) == expected["n_nonzero"]
        assert_matches(name, model.history["cost"].iloc[-1], expected["objective"])
    if "fitted" in expected:
        probabilities = model.predict_proba(data.iloc[expected["rows"]])
        fitted = probabilities[:, 1] if model.family == "binary" else probabilities
        assert_matches(name, fitted, expected["fitted"])
    if "link" in expected:
        assert_matches(name, model.decision_function(data.iloc[expected["rows"]]), expected["link"])


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("name", cases_with("separation"))
def test_separation_matches_r(name):
    expected = REFERENCE[name]["expected"]["separation"]
    model, _ = fit_case(name)

    if expected["kind"] == "none":
        assert model.separation is None
        return
    status = model.separation.status
    assert (model.separation.kind, model.separation.rows) == (
        expected["kind"],
        expected["n_perfectly_predicted"],
    )
    assert status.to_numpy().tolist() == as_table(expected["status"], status).to_numpy().tolist()
    assert ((model.coef == np.inf) == (status == "+inf")).to_numpy().all()
    assert ((model.coef == -np.inf) == (status == "-inf")).to_numpy().all()


@pytest.mark.parametrize("name", cases_with("profile_ci"))
@pytest.mark.filterwarnings("ignore::logitkit.errors.DataWarning")
def test_profile_intervals_match_r(name):
    expected = REFERENCE[name]["expected"]["profile_ci"]
    intervals = fit_case(name)[0].conf_int(method="profile").dropna()

    assert list(intervals.index) == list(expected)
    assert_matches(name, intervals, list(expected.values()), rtol=1e-6)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("name", HARD)
def test_hard_input(name):
    case, data = HARD[name], pd.read_csv(CASES / "hard-inputs" / f"{name}.csv")
    expected = case["expected"]

    if expected["outcome"] == "error":
        with pytest.raises(lk.DataError, match=expected["mentions"][0]):
            lk.fit(case["formula"], data, **case["options"])
    elif expected["outcome"] == "separation":
        with pytest.warns(lk.SeparationWarning) as caught:
            model = lk.fit(case["formula"], data, **case["options"])
        assert len(caught) == 1
        for column, sign in expected["infinite"].items():
            assert model.coef[column] == sign * np.inf
    else:
        # These cases take every weight for a frequency.
        model = quiet_fit(case["formula"], data, **case["options"], cov="model")
        assert model.separation is None
        assert model.converged
        assert model.aliased == expected["aliased"]
        for key in ("coef", "se"):
            got = getattr(model, key).drop(model.aliased)
            assert_allclose(got, as_table(expected[key], got), expected["rtol"])
        assert_allclose(model.loglik, expected["loglik"], expected["rtol"])
