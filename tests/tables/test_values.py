"""Numbers, dates and levels are read as they were meant, or not at all."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from logitkit.errors import DataError, DataWarning
from logitkit.tables.read import as_frame
from logitkit.tables.request import ColumnRequest, ReadOptions


@pytest.fixture
def read(save):
    """Read `cells` as the column x of a file."""

    def read_column(cells, known=None, separator=",", **options):
        lines = [f"id{separator}x", *(f'r{separator}"{cell}"' for cell in cells)]
        wanted = ColumnRequest(("x",), **(known or {}))
        return as_frame(save("\n".join(lines)), wanted, ReadOptions(**options))["x"]

    return read_column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\u00a0234,5", "1'000"], [1234.5, 1000]),
        (["1,234,567", "12,34,567"], [1234567, 1234567]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["−3", "(4.5)", "6-", "+7", "\uff11\uff12"], [-3, -4.5, -6, 7, 12]),
        (["$1,200.50", "-$3", "4"], [1200.5, -3, 4]),
        (["12%", "0", "7.5 %"], [0.12, 0, 0.075]),
        (["1e-3", "-inf", "0.30000000000000004"], [0.001, -np.inf, 0.1 + 0.2]),
        (["1", "NA", "", "n/a", "None", "-", "#DIV/0!", "."], [1] + [np.nan] * 7),
        (["9007199254740993", "1"], [9007199254740993, 1]),
    ],
)
def test_numbers_have_their_value(cells, expected, read):
    assert_array_equal(read(cells), expected)


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_a_mark_that_could_be_either_needs_a_decision(cell, separator, read):
    with pytest.raises(DataError, match=rf"'x' has '{cell}' in row 3.*--decimal"):
        read(["7", cell], separator=separator)
    other = "." if cell[1] == "," else ","
    assert read(["7", cell], separator=separator, decimal=cell[1]).tolist() == [7, 1.234]
    assert read(["7", cell], separator=separator, decimal=other).tolist() == [7, 1234]


def test_another_column_can_show_the_decimal_mark(save):
    frame = as_frame(save("x;rate\n1.234;0,5\n2.000;1,25\n"), ColumnRequest(("x",)))
    assert frame["x"].tolist() == [1234, 2000]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2.5", "3,5"], "'3,5' in row 4.*--decimal"),
        (["1", "2", "unknown", "4"], "'unknown' in row 4.*--na unknown.*--text x"),
        (["kg", "70.5", "80"], "'kg' in row 2"),
        (["10", "20", "10²"], "'10²' in row 4"),
        (["1", "2", "0x10"], "'0x10' in row 4"),
        (["5%", "0.2"], "mixes units"),
        (["$5", "€6"], "mixes units"),
        ([f"{n} kg" for n in range(50)], "numbers with units"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024' in row 2.*--date-format"),
        (["31/01/2024", "30/01/2024", "01/31/2024"], "'01/31/2024' in row 4"),
        (["31/01/24", "30/01/24"], "--date-format"),
        (["2024-01-05", "2024-02-30"], "'2024-02-30' in row 3"),
        (["2024-01-05", "2024-01-06", "soon"], "holds dates.*'soon' in row 4"),
    ],
)
def test_a_doubtful_value_is_named_with_its_row(cells, message, read):
    with pytest.raises(DataError, match=f"Column 'x'.*{message}"):
        read(cells)


def test_options_settle_stray_words(read):
    assert_array_equal(read(["1", "?!", "-999.0"], na=["?!", "-999"]), [1, np.nan, np.nan])
    assert read(["1", "2", "3+"], text="X").tolist() == ["1", "2", "3+"]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-03"],
        ["31/01/2024", "03/02/2024"],
        ["1/31/2024", "2/3/2024"],
        ["31.01.2024", "3.2.2024"],
        ["2024/01/31", "2024/2/3"],
        ["31 Jan 2024", "3rd February 2024"],
        ["January 31, 2024", "Sat, Feb 3, 2024"],
        ["31JAN2024", "03-Feb-2024"],
        ["2024-01-31T01:00:00+01:00", "2024-02-03 00:00"],
        ["1/31/2024 01:00 +01:00", "2/3/2024 00:00"],
        ["1/31/2024 12:00 AM", "2/3/2024"],
    ],
)
def test_dates_have_their_value(cells, read):
    dates = read([*cells, "NA"])
    assert dates.tolist() == [pd.Timestamp(2024, 1, 31), pd.Timestamp(2024, 2, 3), pd.NaT]


def test_times_of_day_are_kept(read):
    assert read(["1/31/2024 1:05 pm"])[0] == pd.Timestamp(2024, 1, 31, 13, 5)


@pytest.mark.parametrize(("cell", "layout"), [("01/02/24", "%d/%m/%y"), ("20240201", "%Y%m%d")])
def test_a_date_format_settles_dates_and_leaves_numbers(cell, layout, read):
    assert read([cell], date_format=layout)[0] == pd.Timestamp(2024, 2, 1)
    assert read(["202411"], date_format=layout)[0] == 202411


@pytest.mark.parametrize(
    "cells", [["007", "120"], ["None", "Mild"], ["None"], ["+", "-"], ["1" * 25, "1" * 24 + "2"]]
)
def test_codes_and_words_stay_as_typed(cells, read):
    assert read(cells).tolist() == cells


def test_true_and_false_are_truth_values(read):
    assert read(["TRUE", "false", ""]).tolist() == [True, False, None]


def test_na_is_missing_among_words_unless_it_is_a_level(read):
    assert read(["red", "NA"]).isna().tolist() == [False, True]
    assert read(["EU", "NA"], levels=["NA"]).tolist() == ["EU", "NA"]
    assert read(["EU", "NA"], na=["NA"]).isna().tolist() == [False, True]


def test_a_no_break_space_makes_no_second_level(read):
    assert read(["New York", "New\xa0York"]).tolist() == ["New York"] * 2


@pytest.mark.parametrize("others", [["EU"], ["EMEA", "APAC"], ["Europe", "Asia"], ["ZA", "BW"]])
def test_na_among_places_is_refused(others, read):
    with pytest.raises(DataError, match=r"'NA' in row 2.*--levels NA.*--na NA"):
        read(["NA", *others])


@pytest.mark.parametrize(
    "others", [["CA", "NY"], ["AA", "AG"], ["A", "AB"], ["YES", "NO"], ["Europe", "Americas"]]
)
def test_na_among_other_codes_is_missing(others, read):
    assert read(["NA", *others]).count() == 2


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Yes", "yes", "YES", "No", "Yes"], ["Yes", "Yes", "Yes", "No", "Yes"]),
        # Kept as typed, 'Yes' would sort before 'no', and 'no' would become the event.
        (["Yes", "Yes", "YES", "no"], ["Yes", "Yes", "Yes", "No"]),
        (["DEAD", "alive"], ["DEAD", "alive"]),
    ],
)
def test_response_labels_that_differ_in_case_are_one(cells, expected, read):
    assert read(cells, {"response": "x"}).tolist() == expected


@pytest.mark.parametrize(
    ("cells", "known", "expected"),
    [
        (["1", "120"], {"levels": {"x": ["007", "1", "120"]}}, ["1", "120"]),
        (["NA", "None", "new"], {"levels": {"x": ["NA", "None"]}}, ["NA", "None", "new"]),
        (["007", "1.0"], {"levels": {"x": [1, 7]}}, [7, 1]),
        (["1", "a"], {"levels": {"x": [1, "a"]}}, [1, "a"]),
        (["YES", "no"], {"levels": {"x": ["No", "Yes"]}, "response": "x"}, ["Yes", "No"]),
        (["007", "08"], {"numeric": ("x",)}, [7, 8]),
        (["2024-01-31"], {"numeric": ("x",)}, [pd.Timestamp(2024, 1, 31)]),
    ],
)
def test_new_rows_are_read_as_at_fitting(cells, known, expected, read):
    assert read(cells, known).tolist() == expected


def test_a_known_numeric_column_never_becomes_text(read):
    with pytest.raises(DataError, match="'abc' in row 2"):
        read(["abc"], {"numeric": ("x",)})


def test_a_code_that_lost_its_zeros_is_found_unless_it_could_be_another(save):
    wanted = ColumnRequest(("code",), levels={"code": ["007", "012", "0012", "0"]})
    codes = as_frame(save("code\n7\n007\n12\n0\n07\n"), wanted)["code"]
    assert codes.tolist() == ["007", "007", "12", "0", "07"]


@pytest.mark.parametrize("gap", ["", "NA"])
@pytest.mark.parametrize("value", ["1.5", "2024-01-31"])
def test_a_note_in_a_row_without_a_response_is_missing(gap, value, save):
    wanted = ColumnRequest(("x", "y"), response="y")
    rows = f"x,y\n{value},a\n see note ,{gap}\n{value},{gap}\n{value},b\n"
    with pytest.warns(DataWarning, match="'x' has stray text in 1 row .* at row 3"):
        assert as_frame(save(rows), wanted)["x"].isna().tolist() == [False, True, False, False]
    with pytest.raises(DataError, match="'see note' in row 6"):
        as_frame(save(f"{rows}see note,a\n"), wanted)


def test_a_note_in_a_workbook_is_missing_too(workbook):
    path = workbook(data=[["x", "y"], [1.5, 0], [2, 1], ["Source: a survey", None]])
    with pytest.warns(DataWarning, match="at row 4"):
        frame = as_frame(path, ColumnRequest(("x", "y"), response="y"))
    assert_array_equal(frame["x"], [1.5, 2, np.nan])
