"""Files give the same frame however they were saved, or say what is wrong with them."""

import gzip
import io
import random
import zipfile
from datetime import date

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from logitkit.errors import DataError
from logitkit.tables import sheets
from logitkit.tables.read import as_frame, read_table
from logitkit.tables.request import ColumnRequest, ReadOptions

CLEAN = "y,dose,city\n1,2.5,Zürich\n0,1200.25,Bern\n1,-3,Genève\n0,4,Bern\n"
EXPECTED = pd.DataFrame(
    {"y": [1, 0, 1, 0], "dose": [2.5, 1200.25, -3, 4], "city": ["Zürich", "Bern", "Genève", "Bern"]}
)
WANTED = ColumnRequest(("y", "dose", "city"))
ROWS = [list(EXPECTED), *EXPECTED.to_numpy().tolist()]
SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "space before a quote": CLEAN.replace(",", ", ").replace("1200.25", '"1,200.25"'),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Trial results\n\n" + CLEAN,
    "padded title": "Trial results,,\nExported,2024-01-05,\n,,\n" + CLEAN,
    "title like a name": "dose\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("Bern\n", "Bern\n\n,,\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "trailing separator on data": CLEAN.replace("\n", ",\n").replace("city,", "city"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_clean_frame(form, save):
    path = save(SAVED[form])
    assert_frame_equal(as_frame(path, WANTED), EXPECTED)
    assert_frame_equal(read_table(path), EXPECTED)


@pytest.mark.parametrize(("word", "encoding"), [("€", "utf-8"), ("✅", "utf-8"), ("½", "cp1252")])
def test_a_lone_symbol_is_not_garbled(word, encoding, save):
    assert read_table(save(f'id,x\nr,"{word}"', encoding=encoding))["x"][0] == word


def test_other_columns_are_searched_for_a_decimal_mark_only_if_needed(save, monkeypatch):
    searches, search = [], sheets.decimal_marks
    monkeypatch.setattr(sheets, "decimal_marks", lambda cells: searches.append(1) or search(cells))
    assert read_table(save("a;b\n1.5;2\n1.234;3\n"))["a"].tolist() == [1.5, 1.234]
    assert not searches
    assert read_table(save("a;b\n1.500;2,5\n1.234;3\n"))["a"].tolist() == [1500, 1234]
    assert searches == [1]


def test_standard_input_is_read(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    assert_frame_equal(read_table("-"), EXPECTED)


def test_names_come_back_in_the_wanted_spelling(save):
    assert_frame_equal(as_frame(save(CLEAN.replace("y,dose", " Y ,DOSE")), WANTED), EXPECTED)


def test_an_exact_name_wins_over_one_in_another_case(save):
    path = save("Age,age\n1,2\n")
    assert as_frame(path, ColumnRequest(("age",)))["age"].tolist() == [2]
    with pytest.raises(DataError, match="More than one column could be 'AGE'"):
        as_frame(path, ColumnRequest(("AGE",)))


def test_unused_columns_are_not_checked(save):
    path = save('x,junk,junk,w\n1,01/02/2024,"1,234",5\n2,3,oops,6\n')
    frame = as_frame(path, ColumnRequest(("x",), optional=("w", "absent")))
    assert frame.to_dict("list") == {"x": [1, 2], "w": [5, 6]}


def test_a_row_that_is_empty_only_in_wanted_columns_is_kept(save):
    assert len(as_frame(save("id,x\na,1\nb,\nc,3\n"), ColumnRequest(("x",)))) == 3


def test_an_empty_line_inside_a_single_column_is_a_missing_value(save):
    assert read_table(save("x\n1\n\n3\n\n\n"))["x"].isna().tolist() == [False, True, False]


def test_row_labels_without_a_name_do_not_hide_the_header(save):
    frame = read_table(save(",a,b\nr1,u,v\nr2,w,x\n"))
    assert frame.columns.tolist() == ["column_1", "a", "b"]


def test_quoted_line_breaks_and_quotes_are_kept(save):
    frame = read_table(save('x,note\n1,"two\nlines"\n2,"say ""hi"""\n3,5" pipe\n'))
    assert frame["note"].tolist() == ["two\nlines", 'say "hi"', '5" pipe']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no table"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n1,2\n", "Row 3 has 3 fields"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "Row 4 has 2 fields"),
        ('a,b\n1,x\n2,"y\n3,z\n', "Row 3 has a quote that is never closed"),
        ('a,b\n1,x\n2,"y', "Row 3 has a quote that is never closed"),
        ('a,b\n1,"x\n2,y\n3,"z"\n', "Row 2 has a quote that is never closed"),
        ("1,2.5\n0,3.5\n", "--header-row 1"),
        ("a,a\n1,2\n", "More than one column"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged"),
        (b"PK\x03\x04 not a workbook", "damaged"),
        (b"PAR1 cut short", "damaged"),
    ],
)
def test_a_broken_file_is_named_with_its_fault(content, message, save):
    with pytest.raises(DataError, match=rf"data\.csv.*{message}"):
        read_table(save(content))


def test_a_missing_file_or_column_is_named(save, tmp_path):
    with pytest.raises(DataError, match=r"absent\.csv"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="Did you mean 'dose'"):
        as_frame(save(CLEAN), ColumnRequest(("y", "doze")))


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": ";;"},
        {"decimal": "x"},
        {"encoding": "hex"},
        {"header_row": -1},
        {"header_row": 99},
        {"skip_footer": -1},
        {"date_format": "dmy"},
        {"text": ["absent"]},
        {"sep": ";"},
    ],
)
def test_a_bad_option_is_refused(options, save):
    with pytest.raises(DataError):
        read_table(save(CLEAN), **options)


def test_options_override_what_the_file_suggests(save):
    path = save("a b\nжизнь x\n1 да\n", encoding="cp1251")
    frame = read_table(path, delimiter=" ", encoding="cp1251", header_row=2)
    assert frame.to_dict("list") == {"жизнь": [1], "x": ["да"]}


@pytest.mark.parametrize("totals", ["Total,,\n", "2,1203.75,\n"])
def test_a_totals_row_needs_a_decision(totals, save):
    path = save(CLEAN + totals)
    with pytest.raises(DataError, match=r"Row 6 looks like a row of totals.*--skip-footer 1"):
        read_table(path)
    assert_frame_equal(read_table(path, skip_footer=1), EXPECTED)


@pytest.mark.parametrize(
    ("before", "between", "row"),
    [("", "Subtotal,8,50\n", 4), ("", "North total,8,50\n", 4), ("All (total),18,150\n", "", 2)],
)
def test_totals_among_the_rows_are_refused(before, between, row, save):
    path = save(f"site,events,n\n{before}a,3,20\nb,5,30\n{between}" + "c,2,20\n" * 5)
    with pytest.raises(DataError, match=f"Row {row} looks like a row of totals.*'events'"):
        read_table(path, ["events", "n"])
    assert len(read_table(path, skip_footer=0)) == 8


def test_a_label_alone_does_not_make_a_subtotal(save):
    assert len(read_table(save("surgery,age\n" + "Partial,50\nPartial,9\nTotal,61\n" * 3))) == 9


def test_a_level_that_looks_like_totals_can_be_kept(save):
    path = save("surgery,age\nPartial,50\nTotal,61\n")
    assert len(read_table(path, skip_footer=0)) == 2
    assert (
        len(as_frame(path, ColumnRequest(("surgery",), levels={"surgery": ["Partial", "Total"]})))
        == 2
    )
    assert len(read_table(save("rating,age\nGood,50\nAverage,61\n"))) == 2


def test_the_sheet_with_the_wanted_columns_is_found(workbook):
    path = workbook(Notes=[["About"], ["Made up"]], Data=[["Trial"], [], *ROWS])
    assert_frame_equal(as_frame(path, WANTED), EXPECTED)
    assert_frame_equal(read_table(path), EXPECTED)


def test_two_fitting_sheets_need_a_decision(workbook):
    path = workbook(Train=ROWS[:3], Test=ROWS)
    with pytest.raises(DataError, match=r"'Train', 'Test'.*--sheet"):
        as_frame(path, WANTED)
    for sheet in ("test", 2, "2"):
        assert_frame_equal(as_frame(path, WANTED, ReadOptions(sheet=sheet)), EXPECTED)


def test_stored_numbers_are_exact_beside_typed_ones(workbook):
    rows = [
        ["x", "day"],
        [1.234, date(2024, 2, 1)],
        ["2,5", "2024-02-03"],
        [None, date(2024, 2, 4)],
    ]
    frame = read_table(workbook(Data=rows))
    assert frame["x"].tolist()[:2] == [1.234, 2.5]
    assert frame["day"].dt.day.tolist() == [1, 3, 4]


def test_a_sheet_too_large_for_memory_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "far.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", '<dimension ref="A1:XFD1048576"/>')
    with pytest.raises(DataError, match="XFD1048576"):
        read_table(tmp_path / "far.xlsx")


@pytest.mark.filterwarnings("ignore::logitkit.errors.DataWarning")
def test_mangled_text_gives_a_frame_or_an_error_naming_the_file(save):
    rng = random.Random(0)
    pieces = [*',;"\n\r\t .-%$0\0', "NA", "1e999", "01/02/2024", "Total", "é", ""]
    outcomes = set()
    for _ in range(60):
        text = list(CLEAN)
        for _ in range(rng.randint(1, 5)):
            text[rng.randrange(len(text))] = rng.choice(pieces)
        try:
            outcomes.add(type(read_table(save("".join(text)))))
        except DataError as error:
            outcomes.add("data.csv" in str(error))
    assert outcomes == {pd.DataFrame, True}
