"""Model files of format 2 open, and give the numbers that they gave when they were saved."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import logitkit as lk
from logitkit.fitted.facts import Facts
from logitkit.fitted.schema import SavedFacts

FOLDER = Path(__file__).parents[1] / "fixtures" / "format-2"
EXPECTED = {
    name: numbers
    for file in ("expected.json", "expected-small-samples.json")
    for name, numbers in json.loads((FOLDER / file).read_text()).items()
}


@pytest.mark.parametrize("name", EXPECTED)
def test_files_still_open_and_predict_the_same(name):
    model, rows = lk.load(FOLDER / f"{name}.json"), pd.read_csv(FOLDER / "rows.csv")
    expected = dict(EXPECTED[name])
    contrasts = [{"x": 1, "arm[T.b]": -1}, {"x": 1, model.coef.index[-1]: 1}]
    got = {
        "coef": lambda: model.coef,
        "se": lambda: model.se,
        "scores": lambda: model.decision_function(rows),
        "probabilities": lambda: model.predict_proba(rows),
        "limits": model.conf_int,
        "intervals": lambda: model.predict_interval(rows),
        "sd": lambda: model.random and model.random.conf_int(),
        "contrasts": lambda: model.contrast(contrasts)[["estimate", "se", "p", "lower", "upper"]],
        "test": lambda: model.wald_test(["x", "arm"])[["df", "f", "df_denominator", "p"]],
        "dispersion": lambda: model.dispersion,
    }
    # These intervals did not cover, so they are now withheld.
    if name == "binned":
        del expected["limits"]
        with pytest.raises(lk.UnavailableError, match="learned from the outcome"):
            model.conf_int()
    if name in ("binned", "bounded"):
        expected["intervals"] = np.array(expected["intervals"], float) * [
            1,
            np.nan,
            np.nan,
            1,
            np.nan,
        ]

    assert list(map(str, model.predict(rows))) == expected.pop("labels")
    assert list(model.coef.index) == expected.pop("names")
    assert model.coef.index[-1] in model.summary()
    for part, values in expected.items():
        # An averaged probability's error comes from differences, which lose digits.
        tolerance = 1e-7 if part == "intervals" else 1e-11
        assert_allclose(got[part](), np.array(values, float), tolerance, 1e-14, err_msg=part)


def test_every_fact_has_a_place_in_the_file():
    assert {one.name for one in fields(Facts)} == set(SavedFacts.__struct_fields__)
