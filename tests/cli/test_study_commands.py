"""Margins, selection and a study's tables on the command line give what the library does."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference_data
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.app import app

DATA = reference_data("birthwt")
FORMULA = "low ~ age + lwt + C(race) + smoke"
FIT, MODEL = f"fit births.csv '{FORMULA}'", lk.fit(FORMULA, DATA)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("births.csv", index=False, sep=";")
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).stdout


def test_margins_and_their_pairs(run):
    flags = "--margins race --margins age=20,30 --within ui --pairwise tukey"
    expected = MODEL.margins({"race": None, "age": [20, 30]}, "ui", data=DATA)

    printed = run(f"{FIT} {flags} --margins-table pairs.md --margins-plot margins.svg")
    content = json.loads(run(f"{FIT} {flags} --json"))

    assert repr(expected) in printed
    assert_allclose(pd.DataFrame(content["pairwise"])["p"], expected.pairwise("tukey")["p"])
    assert "Tukey" in Path("pairs.md").read_text()
    assert Path("margins.svg").stat().st_size


def test_a_level_may_hold_a_comma(run):
    DATA.assign(band=pd.cut(DATA.age, [0, 19, 99]).astype(str)).to_csv("bands.csv", index=False)
    content = json.loads(run("fit bands.csv 'low ~ band' --margins 'band=(19, 99],(0, 19]' --json"))
    assert [row["band"] for row in content["margins"]] == ["(19, 99]", "(0, 19]"]


def test_effects_and_risk_differences(run):
    flags = "--effects smoke --within race --treatment age --per age=5 --by race --risk-differences"
    content = json.loads(run(f"{FIT} {flags} --json"))

    effects = MODEL.marginal_effects(variables="smoke", by="race")
    subgroups = MODEL.subgroups("age", "race", per=5, differences=True)
    assert_allclose(pd.DataFrame(content["effects"])["se"], effects["se"])
    assert_allclose(pd.DataFrame(content["subgroups"])["difference"], subgroups["difference"])


def test_selection_shrinkage_and_a_calculator(run):
    run(f"{FIT} --select both --criterion bic --keep smoke -o chosen.json")
    run(f"{FIT} --shrink heuristic -o shrunken.json")
    run("export shrunken.json --to calculator --label 'lwt=Weight (lb)'")

    expected = lk.select(FORMULA, DATA, "bic", "both", "smoke")
    assert_allclose(lk.load("chosen.json").coef, expected.coef)
    assert_allclose(lk.load("shrunken.json").coef, MODEL.recalibrate(slope="heuristic").coef)
    assert "Weight (lb)" in Path("shrunken.html").read_text()


def test_tables_of_the_sample_and_of_models(run):
    run(f"{FIT} -o full.json")
    run("fit births.csv 'low ~ ht' -o small.json")
    models = {name: lk.load(f"{name}.json") for name in ("small", "full")}
    expected = {
        "describe births.csv age ht --by smoke": lk.describe(DATA, ["age", "ht"], "smoke"),
        "table small.json full.json": lk.table(models),
        "compare-auc small.json full.json births.csv": lk.compare_auc(*models.values(), DATA),
        "sample-size --parameters 9 --event-rate 0.3 --auc 0.7": lk.sample_size(
            parameters=9, event_rate=0.3, auc=0.7
        ),
    }
    for line, table in expected.items():
        assert run(f"{line} -o table.docx") == f"{table!r}\n"
        Path("table.docx").unlink()
