"""Tables written to Word, Excel and HTML."""

import sys
from dataclasses import replace
from xml.etree import ElementTree

import docx
import openpyxl
import pytest

import logitkit as lk
from logitkit.display.formatting import format_estimate, format_p_value, format_ratio
from logitkit.display.paper import PaperTable
from logitkit.display.writers.files import save_tables
from logitkit.display.writers.word import WORD_ROWS

AWKWARD = ["=1+1", "{=SUM(A1)}", "http://example.org", "<w:p/>&amp;", "007", "a\x00b"]
TABLE = PaperTable(
    "=Title",
    ["Name", "Count", "Share"],
    [[text, 1200, 0.25] for text in AWKWARD],
    notes=["=note"],
    indented={1},
    groups=["", "Rows", "Rows"],
    sheet="Odds",
)
WRITTEN = [*AWKWARD[:-1], r"a\x00b"]


def test_word_keeps_text_as_it_is(tmp_path):
    save_tables([TABLE, TABLE], tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    assert len(document.tables) == 2
    rows = [[cell.text for cell in row.cells] for row in document.tables[0].rows]
    assert rows[:2] == [["", "Rows", "Rows"], ["Name", "Count", "Share"]]
    assert rows[2:] == [[text, "1,200", "0.25"] for text in WRITTEN]
    assert [paragraph.text for paragraph in document.paragraphs] == ["=Title", "=note"] * 2


def test_excel_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    save_tables([TABLE, replace(TABLE, sheet="")], tmp_path / "t.xlsx")
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    assert book.sheetnames == ["Odds", "Table 2"]
    rows = list(book.active.iter_rows())
    assert [[cell.value for cell in row] for row in rows[3:9]] == [[t, 1200, 0.25] for t in WRITTEN]
    assert not [cell for row in rows for cell in row if cell.data_type == "f" or cell.hyperlink]


@pytest.mark.parametrize(
    ("name", "rows"), [("t.docx", [["a"]] * (WORD_ROWS + 1)), ("t.xlsx", [["a" * 40_000]])]
)
def test_a_table_past_a_limit_leaves_the_old_file(tmp_path, name, rows):
    (tmp_path / name).write_text("old")
    with pytest.raises(lk.DataError, match=r"\.csv"):
        save_tables([PaperTable("", ["x"], rows)], tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "module"), [("t.docx", "docx"), ("t.xlsx", "xlsxwriter")])
def test_a_missing_library_names_the_extra(tmp_path, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(lk.UnavailableError, match=r"logitkit\[office\]"):
        save_tables([TABLE], tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_rounding():
    values = [0.0456, 0.5, 0.99951, 1.004, 1.04, 12.345, 2511.3, float("inf")]
    shown = ["0.046", "0.50", "0.99951", "1.004", "1.04", "12.35", "2,511", "∞"]
    assert [format_ratio(value) for value in values] == shown
    assert format_estimate(1, 0.990003, 1.0099) == "1.00 (0.99 to 1.01)"
    assert format_estimate(1, 0.5, 2) == "1.00 (0.50 to 2.00)"
    assert [format_p_value(p) for p in (0.0004, 0.0496, 0.05)] == ["<0.001", "0.0496", "0.050"]


def test_the_notes_of_subgroups_label_the_control():
    model = lk.fit("sex ~ C(island, baseline='Torgersen') + body_mass_g", lk.datasets.penguins())
    labels = {"island": "Island", "island[Torgersen]": "Home"}
    notes = model.subgroups("island", by=["body_mass_g"], labels=labels).attrs["notes"]
    assert notes[0].endswith("the control, Island = Home.")


def test_a_report_has_no_negative_zero(tmp_path):
    model = lk.fit("sex ~ body_mass_g", lk.datasets.penguins())
    validation = model.validate(resamples=3)
    validation.scores.loc["calibration_intercept", "apparent"] = -1e-9
    model.report(tmp_path / "r.html", validation=validation)
    assert ">-0.000<" not in (tmp_path / "r.html").read_text()


def test_html_holds_each_cell_as_text(tmp_path):
    save_tables([replace(TABLE, title="a\x00<b>", bold={0})], tmp_path / "t.html")
    page = ElementTree.fromstring(f"<div>{(tmp_path / 't.html').read_text()}</div>")
    rows = page.findall("table/tbody/tr")

    assert page.findtext("table/caption") == r"a\x00<b>"
    assert [[cell.text for cell in row] for row in rows] == [[t, "1,200", "0.25"] for t in WRITTEN]
    assert "font-weight:bold" in rows[0][1].get("style")
    assert "padding-left" in rows[1][0].get("style")
    assert page.findtext("p") == "=note"


def test_a_shortened_table_says_so():
    assert TABLE.head(6) is TABLE
    assert TABLE.head(2).rows == TABLE.rows[:2]
    assert TABLE.head(2).notes == ["=note", "These are the first 2 of 6 rows."]
