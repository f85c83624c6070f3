"""A spreadsheet's user lists its columns, fits by their headers, and gets a spreadsheet back."""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.app import app
from logitkit.tables import sheet_writer

ROWS = 120
# A title and a blank row come before the header, so the first row of data is the fourth.
FIRST_ROW = 4
OUTCOME = ["--outcome", "Readmitted?"]


def patients():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Readmitted?": rng.choice(["Yes", "No"], ROWS),
            "Age (years)": rng.normal(60, 9, ROWS).round(1),
            "Smoker's\nstatus": rng.choice(["Never", "Former", 'Now, "daily"'], ROWS),
            "Ward #": rng.integers(1, 4, ROWS),
            "Band=": rng.choice([">=65", "<65"], ROWS),
        }
    )


def save(table):
    with pd.ExcelWriter("s.xlsx", engine="openpyxl") as book:
        table.to_excel(book, index=False, startrow=FIRST_ROW - 2)
        book.sheets["Sheet1"]["A1"] = "Discharges in 2026"


@pytest.fixture(autouse=True)
def sheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(patients())


def run(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def test_describe_lists_kinds_levels_gaps_and_every_fault():
    table = patients().assign(BMI=[25.5, "see note", *range(ROWS - 2)], Blank=None)
    table.loc[:6, "Age (years)"] = None
    save(table.assign(Dose=[*range(ROWS - 1), "twice"]))
    printed = run("describe", "s.xlsx").stdout
    lines = {line.split()[0]: " ".join(line.split()) for line in printed.splitlines() if line}

    ages, yes = table["Age (years)"], (table["Readmitted?"] == "Yes").sum()
    assert lines["Age"] == f"Age (years) number {ages.min():g} to {ages.max():g} 7"
    assert lines["Readmitted?"] == f"Readmitted? category No ({ROWS - yes}); Yes ({yes}) 0"
    assert lines["Blank"] == f"Blank empty {ROWS}"
    assert lines["BMI"].startswith("BMI unclear")
    assert f"'see note' in row {FIRST_ROW + 1}" in printed
    assert f"'twice' in row {FIRST_ROW + ROWS - 1}" in printed


@pytest.mark.parametrize("named", [True, False])
def test_headers_and_baselines_make_the_formula_that_is_printed(named):
    headers = ["Age (years)", "Smoker's status", "ward #", "Band="] if named else []
    baselines = ['Smoker\'s status=Now, "daily"', "Ward #=2", "Readmitted?=Yes"]
    flags = [word for header in headers for word in ("--predictor", header)]
    flags += [word for baseline in baselines for word in ("--baseline", baseline)]
    flags += ["--baseline", "Band==>=65"] * named
    result = run("fit", "s.xlsx", *OUTCOME, *flags, "--json")

    shown = json.loads(result.stdout)
    formula = result.stderr.removeprefix("Formula: ").strip()
    again = json.loads(run("fit", "s.xlsx", formula, "--event", "No", "--json").stdout)
    plain = patients().set_axis(list("yasvb"), axis=1)
    assert shown["coef"] == again["coef"]
    assert shown["event"] == "No"
    assert shown["loglik"] == pytest.approx(lk.fit("y ~ a + s + C(v) + b", plain).loglik)
    levels = {name.rpartition("[T.")[2][:-1] for name in shown["coef"] if "[T." in name}
    assert levels == {"Former", "Never", "1", "3", "<65" if named else ">=65"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--predictor", "Band="], "needs --outcome"),
        (["y ~ x", *OUTCOME], "either a formula or --outcome"),
        ([*OUTCOME, "--predictor", "readmitted?"], "cannot be a --predictor too"),
        ([*OUTCOME, "--predictor", "Age (yrs)"], r"Did you mean 'Age \(years\)'"),
        ([*OUTCOME, "--baseline", "Ward #"], "NAME=LEVEL"),
        ([*OUTCOME, "--baseline", "Ward #=7"], "Choose one of 1, 2, 3"),
        ([*OUTCOME, "--predictor", "Band=", "--baseline", "Ward #=1"], "no --predictor"),
        ([], "--outcome and --predictor"),
    ],
)
def test_mistakes_are_named(flags, words):
    with pytest.raises(lk.DataError, match=words):
        run("fit", "s.xlsx", *flags)


@pytest.mark.parametrize(
    ("flag", "name"),
    [("-o", "results.xlsx"), ("-o", "."), ("--report", "r.pdf"), ("--odds-ratios", "table.pdf")],
)
def test_a_bad_output_name_is_refused_before_the_data_is_read(flag, name):
    with pytest.raises(lk.DataError, match=repr(name)):
        run("fit", "absent.xlsx", *OUTCOME, flag, name)


def test_rows_are_numbered_as_the_sheet_shows_them():
    table = patients().assign(w=[1] * 9 + [-1] + [1] * (ROWS - 10))
    save(table)
    with pytest.raises(lk.DataError, match=f"first in row {FIRST_ROW + 9} "):
        run("fit", "s.xlsx", *OUTCOME, "--weights", "w")
    with pytest.raises(lk.DataError, match="first at position 9 "):
        lk.fit("`Readmitted?` ~ `Ward #`", table, weights="w")


@pytest.mark.parametrize(
    ("source", "settings"),
    [("n.csv", {}), ("n.csv", {"sep": ";", "decimal": ","}), ("n.parquet", None)],
)
def test_predict_writes_a_workbook_of_numbers_dates_and_inert_text(source, settings):
    run("fit", "s.xlsx", *OUTCOME, "--predictor", "Age (years)", "-o", "m.json")
    new = pd.DataFrame(
        {
            "Age (years)": [61.5, None],
            "Postcode": ["01234", "=1+1"],
            "Card": [1234567890123456789, 7],
            "Seen": pd.to_datetime(["2026-03-01", "1850-01-01"]),
        }
    )
    new.to_parquet(source) if settings is None else new.to_csv(source, index=False, **settings)
    run("predict", "m.json", source, "-o", "scored.xlsx")

    sheet = openpyxl.load_workbook("scored.xlsx").active
    header, first, second = sheet.values
    assert header == (*new.columns, "probability", "prediction")
    assert first[:4] == (61.5, "01234", "1234567890123456789", datetime(2026, 3, 1))
    assert_allclose(first[4], lk.load("m.json").predict_proba(new[:1])[0, 1], rtol=1e-14)
    assert (second[:3], second[3][:10], second[4:]) == (
        (None, "=1+1", 7),
        "1850-01-01",
        (None,) * 2,
    )
    assert sheet["B3"].data_type == "s"


def test_too_many_rows_for_a_sheet_leave_no_file(monkeypatch):
    run("fit", "s.xlsx", *OUTCOME, "-o", "m.json")
    monkeypatch.setattr(sheet_writer, "SHEET_ROWS", ROWS)
    with pytest.raises(lk.DataError, match="A sheet holds"):
        run("predict", "m.json", "s.xlsx", "-o", "scored.xlsx")
    assert not Path("scored.xlsx").exists()


def test_predict_says_what_it_wrote():
    run("fit", "s.xlsx", *OUTCOME, "-o", "m.json")

    result = run("predict", "m.json", "s.xlsx", "-o", "scored.xlsx")

    assert result.stderr.splitlines() == [
        f"Wrote {ROWS} rows to scored.xlsx.",
        "The probability is that of Readmitted? = Yes.",
    ]


def test_evaluate_recognises_the_file_that_was_fitted():
    run("fit", "s.xlsx", *OUTCOME, "-o", "m.json")
    patients().assign(**{"Age (years)": 60}).to_csv("other.csv", index=False)

    assert "used for fitting" in run("evaluate", "m.json", "s.xlsx").stdout
    assert "used for fitting" in run("evaluate", "m.json", "s.xlsx", "--by", "Ward #").stdout
    assert "used for fitting" not in run("evaluate", "m.json", "other.csv").stdout


def test_a_level_in_the_wrong_case_is_pointed_out():
    run("fit", "s.xlsx", *OUTCOME, "-o", "m.json")
    patients().replace("Never", "NEVER").to_csv("new.csv", index=False)

    with pytest.raises(lk.DataError, match="'NEVER' differs from 'Never' only in case"):
        run("predict", "m.json", "new.csv")
    with pytest.raises(lk.DataError, match="'never' differs from 'Never' only in case"):
        run("fit", "s.xlsx", *OUTCOME, "--baseline", "Smoker's status=never")


def test_rows_are_named_in_words_for_a_user_who_wrote_no_formula():
    save(patients().assign(**{"Ward #": [None, *[1, 2, 3] * ROWS][:ROWS]}))
    flags = ["--predictor", "Ward #", "--baseline", "Ward #=2", "--label", "Ward #[2]=Surgery"]

    lines = run("fit", "s.xlsx", *OUTCOME, *flags).stdout.splitlines()

    assert [line.split("  ")[0] for line in lines if line.startswith("Ward")] == [
        "Ward #: 1",
        "Ward #: 3",
    ]
    assert "Levels are compared with Ward # = Surgery." in lines


def test_no_baseline_is_claimed_where_every_level_has_a_coefficient():
    result = run("fit", "s.xlsx", "`Readmitted?` ~ 0 + C(`Ward #`)", "--label", "Ward #=Ward")

    assert "Ward: 1" in result.stdout
    assert "compared with" not in result.stdout


def test_predict_does_not_call_a_count_of_events_a_class():
    pd.DataFrame({"dead": [1, 4, 9], "n": 10, "dose": [1, 2, 3]}).to_csv("c.csv", index=False)
    run("fit", "c.csv", "dead ~ dose", "--trials", "n", "-o", "m.json")

    result = run("predict", "m.json", "c.csv", "-o", "scored.csv")

    assert result.stderr.splitlines()[-1] == "The probability is that of dead."
