"""Imputing and pooling on the command line."""

import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import CASES
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.app import app

FOLDER = CASES / "imputation"
CASE = json.loads((FOLDER / "cases" / "pbc_pooled.json").read_text())
PBC, LONG = FOLDER / "data" / "pbc.csv", FOLDER / "data" / "pbc_completed.csv"


def run(*arguments):
    printed = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(printed.stdout)


def test_imputing():
    flags = "--imputations", 3, "--auxiliary", "hepato, stage", "--seed", 4, "--iterations", 2
    result = run("fit", PBC, "dead ~ .", *flags)
    missing = lk.MultipleImputation(3, auxiliary=["hepato", "stage"], seed=4, iterations=2)
    model = lk.fit("dead ~ .", PBC, missing=missing)
    assert result["coef"] == model.coef.to_dict()
    assert result["pooling"] == model.pooling.to_dict()


def test_pooling_a_long_file(tmp_path):
    long = pd.read_csv(LONG)
    pd.concat([pd.read_csv(PBC).assign(imputation=0), long]).to_csv(tmp_path / "0.csv", index=False)
    with pytest.warns(lk.DataWarning, match="taken for the original"):
        results = [run("fit", tmp_path / "0.csv", CASE["formula"], "--pool", "imputation")]
    results.append(run("fit", LONG, CASE["formula"], "--pool", "imputation"))
    for result in results:
        assert_allclose(list(result["se"].values()), list(CASE["expected"]["se"].values()), 1e-7)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--auxiliary", "stage"], "needs --imputations"),
        (["--imputations", 5, "--missing", "drop"], "Give only one"),
        (["--pool", "log_bili", "--stream"], "not implemented for .*streams"),
        (["--pool", "age"], "must number two or more"),
        (["--pool", "stage"], "every row"),
    ],
)
def test_flags_that_do_not_agree(flags, message):
    with pytest.raises(lk.DataError, match=message):
        run("fit", PBC, "dead ~ sex", *flags)
