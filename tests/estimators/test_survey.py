"""Survey designs give the answers of R's survey package, however the design is written."""

import json
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import logitkit as lk

CASES = Path(__file__).parent.parent / "cases" / "survey"
NAMES = sorted(path.stem for path in (CASES / "cases").glob("*.json"))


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
