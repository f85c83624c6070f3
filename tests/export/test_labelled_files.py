"""A model of an SPSS file scores a table of its raw codes as it scores the file itself."""

import warnings

import numpy as np
import pandas as pd
import pytest
from export_support import ENGINES, assert_scores_alike
from numpy.testing import assert_allclose
from support import quiet_fit

import logitkit as lk

pyreadstat = pytest.importorskip("pyreadstat")

REGIONS = {1.0: "North", 2.0: "True", 3.0: "West", 9.0: "Refused"}


@pytest.fixture
def codes(rng):
    region = rng.choice([1.0, 2.0, 3.0, 9.0], 400, p=[0.3, 0.3, 0.3, 0.1])
    age = np.where(
        rng.random(400) < 0.15, rng.choice([997.0, 999.0], 400), rng.uniform(20, 80, 400)
    )
    log_odds = (region == 2) - 2.5 + np.where(age > 900, 50, age) / 20
    return pd.DataFrame(
        {"y": 1.0 * (rng.logistic(size=400) < log_odds), "region": region, "age": age}
    )


def written(codes, folder, labels=REGIONS):
    missing = {"age": [{"lo": 990, "hi": 999}], "region": [9]}
    path = folder / "survey.sav"
    pyreadstat.write_sav(
        codes, path, variable_value_labels={"region": labels}, missing_ranges=missing
    )
    return path


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ region + age", {}),
        ("y ~ region + log(age)", {"missing": "impute"}),
        ("y ~ woe(region) + cut(age, [50])", {}),
        ("y ~ I(region == 'West') + bin(age / 10)", {}),
        ("y ~ I(region == 3) + age", {}),
        ("y ~ 1 + (age | region)", {}),
    ],
)
def test_codes_and_labels_score_as_the_file_does(formula, options, engine, codes, tmp_path):
    path = written(codes, tmp_path)
    model = quiet_fit(formula, path, **options)
    model = model.with_random("group") if model.random else model
    rows = codes[:60].drop(columns="y")
    tables = [rows, rows.astype({"region": int})]
    if "== 3" not in formula:  # which reads the column as numbers
        tables.append(rows.assign(region=rows.region.replace(9, np.nan).map(REGIONS)))

    with warnings.catch_warnings(action="ignore", category=lk.DataWarning):
        expected = model.predict_proba(path)[:60]
        for table in tables:
            assert_allclose(assert_scores_alike(model, table, engine, tmp_path), expected)
    assert (rows.age > 900).any()
    assert (rows.region == 9).any()


def test_a_label_that_is_another_code_is_refused(codes, tmp_path):
    model = quiet_fit("y ~ region", written(codes, tmp_path, {1.0: "0", 2.0: "1", 3.0: "more"}))
    with pytest.raises(lk.UnavailableError, match="could not tell its codes from its labels"):
        model.to_sql("rows")
