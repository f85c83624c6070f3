"""Bounds, the group lasso and scorecards on the command line."""

import io
import json
import sqlite3
from contextlib import closing

import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference_data
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.app import app

FORMULA = "low ~ cut(age, [20, 30]) + lwt + C(race) + smoke"


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reference_data("birthwt").to_csv("data.csv", index=False)
    return reference_data("birthwt")


def run(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_bounds(data):
    flags = "--bounds", "lwt=0:", "--bounds", "C(race)=-1:0.5"
    got = json.loads(run("fit", "data.csv", FORMULA, *flags, "--json"))
    model = lk.fit(FORMULA, data, bounds={"lwt": (0, None), "C(race)": (-1, 0.5)})

    assert got["active_bounds"] == model.active_bounds != {}
    assert_allclose(list(got["coef"].values()), model.coef)
    path = run("path", "data.csv", FORMULA, "--bounds", "0:", "--alphas", "4")
    assert pd.read_csv(io.StringIO(path)).iloc[:, 2:].min(axis=None) == 0
    with pytest.raises(lk.DataError, match="NAME=LOW:HIGH"):
        run("fit", "data.csv", FORMULA, "--bounds", "lwt>0")


def test_the_group_lasso_is_tuned_and_refitted(data):
    got = json.loads(
        run("fit", "data.csv", FORMULA, "--penalty", "group-lasso", "--refit", "--json")
    )
    model = lk.cross_validate(FORMULA, data, grouped=True).model.refit()

    assert_allclose(list(got["coef"].values()), model.coef)
    assert set(got["se"].values()) == {None}
    assert "selected on these same rows" in got["notes"][-1]


def test_the_scorecard_is_the_same_printed_scored_and_in_sql(data):
    (model := lk.fit(FORMULA, data)).save("model.json")
    card, flags = model.scorecard(700, 10, 40), ["--points", "700", "--odds", "10", "--pdo", "40"]
    expected = card.reasons(data, 2, rounded=True).fillna("")
    how = [*flags, "--rounded", "--reasons", "2"]

    scored = pd.read_csv(io.StringIO(run("scorecard", "model.json", "data.csv", *how)))
    run("scorecard", "model.json", "data.csv", *how, "-o", "card.xlsx")
    sheet = pd.read_excel("card.xlsx", "Applicants", header=1, engine="openpyxl")
    with closing(sqlite3.connect(":memory:")) as connection:
        data.to_sql("data", connection)
        queried = pd.read_sql(run("scorecard", "model.json", *how, "--sql", "sqlite"), connection)

    for got in scored, sheet, queried:
        assert got[expected.columns].fillna("").values.tolist() == expected.values.tolist()
    assert f"{card.table['points'][0]:.2f}" in run("scorecard", "model.json", *flags)


def test_a_workbook_keeps_the_columns_that_the_model_does_not_read(data):
    lk.fit(FORMULA, data).save("model.json")
    others = {"loan": ["007", "1" * 18], "note": ["=1+1", None], "low": [1, 0]}
    data.head(2)[["age", "lwt", "race", "smoke"]].assign(**others).to_csv("new.csv", index=False)

    run("scorecard", "model.json", "new.csv", "-o", "card.xlsx")
    sheet = openpyxl.load_workbook("card.xlsx")["Applicants"]
    columns = {heading.value: cells for _, heading, *cells in sheet.columns}

    assert {name: [cell.value for cell in columns[name]] for name in others} == others
    assert columns["note"][0].data_type == "s"
    assert len(columns) == sheet.max_column  # no input is there twice
    summed = columns["lwt points"][0].column_letter, columns["smoke points"][0].column_letter
    assert f":${max(summed)}3)" in columns["score"][0].value


def test_the_report_shows_the_scorecard(data, tmp_path):
    (model := lk.fit(FORMULA, data)).save("model.json")

    run("report", "model.json", "-o", "report.html", "--points", "700")

    assert "At 700 points the odds" in (tmp_path / "report.html").read_text()
    with pytest.raises(lk.DataError, match="of this model"):
        model.report("other.html", scorecard=lk.fit("low ~ lwt", data).scorecard())
