"""The table for a paper: crude ratios, labels, units, counts and tests, and where they show."""

import pickle
from pathlib import Path

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.app import app
from logitkit.display.formatting import term_name

PATH = Path(__file__).parents[2] / "docs/data/pbc.csv"
PBC = pd.read_csv(PATH).assign(dead=lambda table: 1 * (table.status == 2), w=lambda t: 1 + t.id % 3)
PBC["g"] = (PBC.age // 2).astype(int)
TRIAL = PBC.dropna(subset="trt")
FORMULA = "dead ~ age + rcs(bili, 3) + hepato + C(trt) + C(edema)"
LABELS = {"dead": "Death", "age": "Age", "trt": "Treatment", "trt[2]": "Placebo"}
LIMITS = ["odds_ratio", "lower", "upper"]


@pytest.fixture(scope="module")
def model():
    return lk.fit(FORMULA, PBC)


def word_rows(path):
    return [[cell.text for cell in row.cells] for row in docx.Document(path).tables[0].rows]


@pytest.mark.parametrize(
    ("response", "random", "options"),
    [
        ("dead", "", {}),
        ("dead", "", {"weights": "w", "offset": "albumin", "cov": "HC3"}),
        ("dead", "", {"cluster": "g", "cov": "CR2"}),
        ("dead", "", {"cluster": "g", "correlation": "exchangeable"}),
        ("dead", "", {"survey": lk.Survey("w", psu="g")}),
        ("dead", "", {"penalty": lk.Firth()}),
        ("dead", "", {"strata": "w"}),
        ("dead", " + (1 | g)", {}),
        ("status", "", {}),
        ("stage", "", {"family": "ordinal"}),
    ],
)
@pytest.mark.filterwarnings("ignore::logitkit.errors.DataWarning")
def test_crude_ratios_are_fits_of_one_variable_to_the_same_rows(response, random, options):
    full = lk.fit(f"{response} ~ protime + hepato + sex{random}", PBC, **options)
    table = full.odds_ratios(crude=True, per={"protime": 2})

    same = PBC.assign(protime=PBC.protime.where(PBC.hepato.notna()))
    alone = lk.fit(f"{response} ~ I(protime / 2){random}", same, **options).odds_ratios()
    crude = table[table["term"] == "protime"][[f"crude_{name}" for name in [*LIMITS, "p"]]]
    assert_allclose(crude, alone[[*LIMITS, "p"]], rtol=1e-4)
    adjusted = full.odds_ratios().query("term == 'protime'")[LIMITS]
    assert_allclose(table.query("term == 'protime'")[LIMITS], adjusted**2)


def test_a_pooled_table_pools_crude_fits_and_averages_counts(rng):
    sets = [PBC.fillna({"hepato": pd.Series(rng.integers(0, 2, len(PBC)))}) for _ in range(3)]
    pooled = lk.pool([lk.fit("dead ~ hepato + C(edema)", one) for one in sets])
    table = pooled.odds_ratios(crude=True)

    alone = lk.pool([lk.fit("dead ~ hepato", one) for one in sets]).odds_ratios()
    assert_allclose(table["crude_upper"]["hepato"], alone["upper"]["hepato"])
    assert_allclose(table["n_at_0"]["hepato"], np.mean([(one.hepato == 0).sum() for one in sets]))
    assert_allclose(table["term_p"].iloc[-1], pooled.anova()["p"]["C(edema)"])


def test_a_call_without_keywords_has_a_row_for_each_coefficient(model):
    table = model.odds_ratios()

    assert list(table.index[~table["is_baseline"]]) == list(model.coef.index[1:])
    assert list(table) == [*LIMITS, "p", "term", "level", "is_baseline", "n", "events"]
    assert "mean nothing singly" in repr(table)


def test_terms_are_tested_as_anova_does_or_else_by_wald(model, tmp_path):
    tests = model.odds_ratios(at={}).groupby("term")["term_p"].first()
    expected = model.anova()["p"][["rcs(bili, 3)", "C(edema)"]]
    assert_allclose(tests[["bili", "C(edema)"]], expected, rtol=1e-6)

    model.save(tmp_path / "model.json")
    loaded = lk.load(tmp_path / "model.json")
    assert_allclose(loaded.odds_ratios(at={})["term_p"].iloc[-1], model.wald_test("C(edema)")["p"])
    with pytest.raises(lk.UnavailableError, match="training data"):
        loaded.odds_ratios(crude=True)


@pytest.mark.parametrize("source", ["table", "array", "stream", "weighted classes"])
def test_each_side_of_a_binary_column_is_counted(source):
    data = {"array": None, "stream": lk.scan(PATH)}.get(source, PBC)
    options = {"class_weight": "balanced"} if source == "weighted classes" else {}
    if data is None:
        fit = lk.fit(TRIAL[["hepato", "edema"]].to_numpy(), TRIAL.dead.to_numpy())
    else:
        fit = lk.fit("I(status == 2) ~ hepato + edema", data, **options)
    table = fit.odds_ratios(at={})

    without = TRIAL[TRIAL.hepato == 0]
    assert_allclose(
        table[["n_at_0", "events_at_0"]], [[len(without), without.dead.sum()], [np.nan] * 2]
    )


def test_word_has_the_layout_of_a_journal(model, tmp_path):
    table = model.odds_ratios(crude=True, labels=LABELS, per={"age": "10 years"})
    table.save(tmp_path / "t.docx")
    rows = word_rows(tmp_path / "t.docx")

    assert [row[0] for row in rows[1:11]] == [
        *("Variable", "Age, per 10 years", "bili", "3.42 vs 0.8", "hepato", "0", "1"),
        *("Treatment", "1", "Placebo"),
    ]
    assert rows[6][1:4] == ["152", "37 (24.3)", "1 (reference)"]
    assert rows[7][1:5] == ["160", "88 (55.0)", "3.80 (2.34 to 6.16)", "<0.001"]
    assert rows[11][6] == f"{model.anova()['p']['C(edema)']:.3f}"
    title = docx.Document(tmp_path / "t.docx").paragraphs[0].text
    assert title == "Crude and adjusted odds ratios for Death"


def test_a_plain_table_is_made_readable_after_slicing_editing_and_pickling(model, tmp_path):
    table = model.odds_ratios().iloc[::-1].query("term != 'C(edema)'").rename({"age": "Years"})
    table.loc["Years", "odds_ratio"] = 7.0
    pickle.loads(pickle.dumps(table)).save(tmp_path / "t.docx")
    rows = word_rows(tmp_path / "t.docx")

    names = ["trt", "2", "1", "hepato", "0", "1", "bili", "3.42 vs 0.8", "Years"]
    assert [row[0] for row in rows[1:]] == names
    assert rows[-1][3].startswith("7.00")


def test_several_classes_have_a_second_sheet_of_tests(tmp_path):
    fit = lk.fit("status ~ age + sex", PBC)
    fit.odds_ratios(labels={"age": "=1+1", "status[2]": "died"}).save(tmp_path / "t.xlsx")
    ratios, tests = openpyxl.load_workbook(tmp_path / "t.xlsx")

    assert {"status = died", "=1+1"} <= {cell.value for cell in ratios["A"]}
    assert {cell.data_type for cell in ratios["A"]} <= {"s", "n"}
    assert [cell.value for cell in tests[4]] == ["sex", f"{fit.anova()['p']['sex']:.3f}"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"per": {"agee": 10}}, "Did you mean 'age'"),
        ({"per": {"age": 0}}, "other than 0"),
        ({"per": {"bili": 2}}, "depends on where it starts"),
        ({"per": {"trt": 2}}, "no units"),
        ({"per": 10}, "takes a dict"),
        ({"at": {"bili": 4}}, "different values"),
        ({"at": {"bili": (1, 1)}}, "different values"),
        ({"at": {"bili": (1, np.nan)}}, "finite numbers"),
        ({"at": {"trt": (1, 3)}}, "no level 3"),
        ({"at": {"age": (1, 2)}, "per": {"age": 5}}, "Keep one"),
        ({"labels": {"nothing": "x"}}, "but the model has"),
        ({"labels": {"age": 1}}, "dict of text"),
        ({"crude": "no"}, "True or False"),
    ],
)
def test_mistakes_are_named(model, keywords, message):
    with pytest.raises(lk.DataError, match=message):
        model.odds_ratios(**keywords)


def test_labels_may_serve_other_models_but_a_slip_is_warned_of(model):
    model.odds_ratios(labels=LABELS | {"copper": "Copper"})
    for key in ("Bili", "trt[3]"):
        with pytest.warns(lk.DataWarning, match="is not used"):
            model.odds_ratios(labels=LABELS | {key: "x"})


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("C(a, baseline='x:y'):C(b)", "Age × b"),
        ("rcs(log(a), 4):I(`b c` / 10)", "log(Age) × b c / 10"),
        ("I(b == 'a')", "b == 'a'"),
        ("Q1: weight (kg)", "Q1: weight (kg)"),
    ],
)
def test_terms_lose_the_formulas_wrapping(term, name):
    assert term_name(term, {"a": "Age"}) == name


def test_the_summary_counts_events_and_gaps_and_keeps_them_in_a_file(model, tmp_path):
    model.save(tmp_path / "model.json")
    for one in (model, lk.load(tmp_path / "model.json")):
        account = one.summary().account
        facts, rows = dict(account.facts), {row[0]: row for row in account.tables[0].rows}
        assert facts["Events"] == "125 of 312 (40.1%)"
        assert facts["Missing"] == "hepato 106; trt 106"
        lower, upper = model.odds_ratios().loc["C(trt)[T.2.0]", ["lower", "upper"]]
        assert rows["C(trt)[T.2.0]"][-1] == f"{lower:.2f} to {upper:.2f}"
        assert rows["rcs(bili, 3)[2]"][-2:] == ["", ""]


def test_no_coded_name_reaches_a_plot_or_the_report(model, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    ax = model.plot.odds_ratios(labels=LABELS, per={"age": 10}, ax=Figure().add_subplot())
    names = {label.get_text() for label in ax.get_yticklabels()}
    assert {"Age, per 10", "bili, 3.42 vs 0.8", "Treatment: Placebo"} <= names

    validation = model.validate(resamples=3)
    model.report(path := tmp_path / "r.html", title="<PBC>", labels=LABELS, validation=validation)
    page = path.read_text(encoding="utf-8").replace(FORMULA, "")
    for shown in ("<h1>&lt;PBC&gt;", "Treatment: Placebo", "Odds ratio by bili", "3 bootstrap"):
        assert shown in page
    assert not [code for code in ("[T.", "C(", "rcs(") if code in page]


def test_a_pooled_report_names_its_columns_too(tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    formula = "dead ~ rcs(bili, 3) + C(stage)"
    pooled = lk.fit(formula, PBC, missing=lk.MultipleImputation(2, seed=0))
    pooled.report(tmp_path / "r.html", labels={"bili": "Bilirubin"})
    page = (tmp_path / "r.html").read_text(encoding="utf-8").replace(formula, "")
    assert not [code for code in ("[T.", "C(", "bili<", "rcs(") if code in page]


def test_the_command_line_writes_the_same_table(tmp_path):
    formula, ours, theirs = (
        FORMULA.replace("dead", "I(status == 2)"),
        *map(tmp_path.joinpath, ("a.md", "b.md")),
    )
    flags = ["--crude", "--label", "trt[2]=Placebo", "--per", "age=10 years", "--at", "bili=1,4"]
    result = CliRunner().invoke(
        app, ["fit", str(PATH), formula, "--odds-ratios", str(ours), *flags]
    )
    assert result.exit_code == 0

    keywords = {"labels": {"trt[2]": "Placebo"}, "per": {"age": "10 years"}, "at": {"bili": (1, 4)}}
    lk.fit(formula, PBC).odds_ratios(crude=True, **keywords).save(theirs)
    assert ours.read_text(encoding="utf-8") == theirs.read_text(encoding="utf-8")
    lk.fit(formula, PBC).save(saved := tmp_path / "model.json")
    flags = ["-o", str(tmp_path / "r.html"), "--odds-ratios", str(ours), "--title", "Table 2"]
    CliRunner().invoke(app, ["report", str(saved), *flags, "--label", "I(status == 2)=Death"])
    assert "Odds of Death." in ours.read_text(encoding="utf-8")
    assert "<h1>Table 2" in (tmp_path / "r.html").read_text(encoding="utf-8")
    refused = CliRunner().invoke(app, ["fit", str(PATH), formula, "--crude"])
    assert "--crude needs --odds-ratios" in str(refused.exception)
