"""Files from other programs are read as those mean them, or their format is named."""

import gzip
import io
import lzma
import pickle
import re
import shlex
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import xlsxwriter
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import logitkit as lk
from logitkit.errors import DataError, DataWarning
from logitkit.tables import delimited
from logitkit.tables.read import as_frame, read_table
from logitkit.tables.request import ColumnRequest
from logitkit.text import option

TABLE = pd.DataFrame({"y": [1, 0, 1], "dose": [2.5, np.nan, -3], "city": ["New York", "a", "a"]})
DOT = ColumnRequest(("y",), others=True)


def zipped(**files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


WRITTEN = {
    "write.csv": '"","y","dose","city"\n"1",1,2.5,"New York"\n"2",0,NA,"a"\n"3",1,-3,"a"\n',
    "write.csv2": '"";"y";"dose";"city"\n"1";1;2,5;"New York"\n"2";0;NA;"a"\n"3";1;-3;"a"\n',
    "write.table": '"y" "dose" "city"\n"1" 1 2.5 "New York"\n"2" 0 NA "a"\n"3" 1 -3 "a"\n',
    "with tabs": '"y"\t"dose"\t"city"\n"p"\t1\t2.5\t"New York"\n"q"\t0\tNA\t"a"\n"r"\t1\t-3\t"a"\n',
    "aligned": ' y  dose city  \n 1   2.5 "New York"\n 0\t  . a   \n\n 1    -3 a\n',
    "zip": zipped(**{"d/t.csv": TABLE.to_csv(index=False), "__MACOSX/._t.csv": "x"}),
}


@pytest.mark.parametrize("form", WRITTEN)
def test_what_other_programs_write_gives_the_table(form, save):
    path = save(WRITTEN[form])
    assert_frame_equal(as_frame(path, DOT), TABLE)
    assert_frame_equal(read_table(path)[list(TABLE)], TABLE)


def test_unquoted_row_names_are_taken_only_where_no_comma_could_be_a_decimal_mark(save):
    assert as_frame(save("y\tx\n1\t1\t5\n2\t0\t6\n"), DOT)["x"].tolist() == [5, 6]
    for text in ("y\tx\np\t1\t5\nq\t0\t6\n", "id\tx\n1\t1\t5\n2\t0\t6\n"):
        with pytest.raises(DataError, match=r"one name fewer.*--row-names\."):
            read_table(save(text))
        assert read_table(save(text), row_names=True)["x"].tolist() == [5, 6]
    with pytest.raises(DataError, match="Row 2 has 3 fields"):
        read_table(save("id,x\n1,2,5\n2,3,5\n"))


@pytest.mark.parametrize(
    "text", ["full name\nAnn Lee\nBo Chan\n", "ward\nWard 1\nWard 2\nWard 3\n"]
)
def test_spaces_in_a_single_column_do_not_split_it(text, save):
    assert read_table(save(text)).shape[1] == 1


def test_an_empty_cell_among_aligned_columns_does_not_shift_the_row(save):
    with pytest.raises(DataError, match="Row 3 has 2 fields"):
        as_frame(save("y a b\n1 2 3\n0   3 \n1 2 3\n"), DOT)


def test_the_search_stops_at_the_first_delimiter_that_fits(save, monkeypatch):
    tried, sample = set(), delimited._sample
    monkeypatch.setattr(delimited, "_sample", lambda *a: tried.add(a[1]) or sample(*a))
    as_frame(save("y,x,note\n1,2,a;b|c\n"), ColumnRequest(("y", "x")))
    assert tried == {","}


@pytest.mark.parametrize("mark", [",", ", ", "  ", "\t"])
def test_a_file_without_a_header_is_named_and_the_advice_works(mark, save):
    rows = "39,State,M,low\n50,Private,F,high\n38,State,M,low\n"
    path = save("|a comment\n" + rows.replace(",", mark))
    for wanted in (DOT, ColumnRequest(others=True)):
        with pytest.raises(DataError, match=r"Row 2 holds data.*--names.*--header-row 0"):
            as_frame(path, wanted)
    assert read_table(path, names="age,work,sex,y")["age"].tolist() == [39, 50, 38]
    assert read_table(path, header_row=0)["column_4"].tolist() == ["low", "high", "low"]
    with pytest.raises(DataError, match="lists 2 columns, but the file has 4"):
        read_table(path, names=["age", "y"])


def test_names_replace_a_header_or_stand_in_for_one(save, workbook):
    expected = {"a": [1, 3], "b": [2, 4]}
    for path, row in (
        (save("p,q\n1,2\n3,4\n", "other.csv"), 1),
        (save("a,b\n1,2\n3,4\n"), None),
        (workbook(Data=[[1, 2], [3, 4]]), None),
    ):
        assert read_table(path, names=["a", "b"], header_row=row).to_dict("list") == expected


@pytest.mark.parametrize("units", [",kg,cm", "label,(kg),", ",kg,-", ",-,-", "---,----,--"])
def test_a_row_of_units_is_not_data(units, save):
    with pytest.warns(DataWarning, match="Row 2 was taken for a row of units"):
        frame = read_table(save(f"who,mass,height\n{units}\na,70,180\nb,60,165\n"))
    assert frame["mass"].tolist() == [70, 60]


@pytest.mark.parametrize("first", ["c,inf,-inf", "a,unknown,refused", "c,<5,>90"])
def test_an_odd_first_row_is_not_taken_for_units(first, save):
    path = save(f"who,mass,height\n{first}\na,70,180\nb,60,165\n")
    assert len(read_table(path, ["who"])) == 3


def test_a_formula_without_a_value_blocks_only_its_own_column(workbook):
    path = workbook(Notes=[["=1"]], Data=[["y", "x", "twice"], [1, 2, "=B2*2"], [0, 3, "=B3*2"]])
    assert len(as_frame(path, ColumnRequest(("y", "x")))) == 2
    with pytest.raises(DataError, match="'twice' has a formula in row 2"):
        as_frame(path, DOT)


def test_the_advice_for_stray_words_works_when_pasted(save):
    strays = ["#" * 255, "don't know $x"]
    path = save("\n".join(["x", "1", "2", *strays, "3"]))
    with pytest.raises(DataError, match=re.escape(option("na", strays))):
        read_table(path)
    flags = option("na", strays)
    assert shlex.split(flags) == ["--na", strays[0], "--na", strays[1]]
    assert read_table(path, na=strays)["x"].count() == 3


def written(write):
    write(content := io.BytesIO())
    return content.getvalue()


OTHER_FORMATS = {
    "rds": gzip.compress(b"X\n\0\0\0\3"),
    "arff": b"% notes\n\n@RELATION r\n@attribute y real\n@data\n1\n",
    "json": TABLE.to_json().encode(),
    "json records": TABLE.to_json(orient="records").encode(),
    "json lines": TABLE.to_json(orient="records", lines=True).encode(),
    "html": TABLE.to_html().encode(),
    "feather": written(TABLE.to_feather),
    "npy": written(lambda file: np.save(file, [1])),
    "pickle": pickle.dumps(TABLE),
    "xz": lzma.compress(b"y\n1\n"),
    "sqlite": b"SQLite format 3\0\x10",
    "pdf": b"%PDF-1.7",
}


@pytest.mark.parametrize("form", OTHER_FORMATS)
def test_another_format_is_refused(form, save):
    with pytest.raises(DataError, match="not a table in a format that logitkit reads"):
        read_table(save(OTHER_FORMATS[form]))


def test_an_archive_of_several_files_is_refused(save):
    with pytest.raises(DataError, match="zip archive of 'train', 'test'"):
        read_table(save(zipped(train="y\n1\n", test="y\n0\n")))


@pytest.mark.parametrize("codec", ["gzip", "bz2", "zstd"])
def test_compressed_text_is_read_unless_it_is_cut_short(codec, tmp_path, save):
    with pa.output_stream(path := tmp_path / "table", compression=codec) as file:
        file.write(TABLE.to_csv(index=False).encode())
    assert_frame_equal(read_table(path), TABLE)
    with pytest.raises(DataError, match="damaged or incomplete"):
        read_table(save(path.read_bytes()[:-9]))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("gbk", ["是", "否"]),
        ("big5", ["男", "女"]),
        ("euc-kr", ["남자", "여자"]),
        ("cp1251", ["да", "нет"]),
        ("cp1250", ["mały", "duży"]),
    ],
)
def test_garbled_text_is_refused_where_it_is_used(encoding, words, save):
    path = save(f"y,x\n1,{words[0]}\n0,{words[1]}\n", encoding=encoding)
    with pytest.raises(DataError, match=r"looks garbled.*--encoding"):
        read_table(path)
    with pytest.raises(DataError, match=r"no column.*read as windows-1252.*--encoding"):
        read_table(path, words[0])
    assert read_table(path, "y")["y"].tolist() == [1, 0]
    assert read_table(path, encoding=encoding)["x"].tolist() == words


def test_western_text_goes_through(save):
    words = ["Größe", "à", "päätös", "ação", "€€€€", "5 µg/m³", "«À»", "N°", "¿Sí?", "±½", "créée"]
    assert read_table(save("\n".join(["x", *words]), encoding="cp1252"))["x"].tolist() == words


def test_a_placeholder_for_a_formula_is_not_zero(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["lazy", "known"])
        sheet.write_column(1, 0, [24, "=80/1.8^2"])
        sheet.write_formula(1, 1, "=1-1", value=0)
        sheet.write_formula(2, 1, "=1+1", value=2)
    with pytest.raises(DataError, match="'lazy' has a formula in row 3 that was never calculated"):
        read_table(path)
    assert read_table(path, "known")["known"].tolist() == [0, 2]


def test_merged_cells_and_durations_mean_what_they_show(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["ward", "beds", "stay"])
        sheet.merge_range(1, 0, 2, 0, "East")
        sheet.merge_range(1, 1, 2, 1, 12)
        sheet.write_column(1, 2, [1 / 24, 49 / 24], book.add_format({"num_format": "[h]:mm"}))
    stays = [pd.Timedelta(hours=1), pd.Timedelta(hours=49)]
    expected = {"ward": ["East"] * 2, "beds": [12] * 2, "stay": stays}
    assert read_table(path).to_dict("list") == expected


def test_the_scores_in_a_saved_scorecard_can_be_read(tmp_path):
    loans = lk.datasets.loans()
    formula = "Status ~ woe(Seniority) + woe(Records) + woe(Job)"
    card = lk.fit(formula, loans, event="bad").scorecard()
    card.save(path := tmp_path / "card.xlsx", loans.head(20))
    scored = read_table(path, sheet="Applicants")
    assert_allclose(scored["score"], card.score(loans.head(20)))


@pytest.fixture
def survey():
    rng = np.random.default_rng(0)
    age = rng.integers(20, 80, 200)
    died = (age - 50) / 10 + rng.logistic(size=200) > 0
    return pd.DataFrame({"died": died * 1, "age": age, "edu": rng.integers(1, 4, 200)})


LABELS = {"died": {0: "Survived", 1: "Died"}, "edu": {1: "Primary", 2: "High", 3: "College"}}


@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_value_labels_are_levels_in_the_order_of_their_codes(kind, survey, tmp_path):
    path = tmp_path / f"survey.{kind}"
    titles = {"age": "Age in years"}
    write = getattr(pyreadstat, f"write_{kind}")
    write(survey, path, column_labels=titles, variable_value_labels=LABELS)
    expected = lk.fit("died ~ age + C(edu)", survey)
    for data in (path, lk.scan(path)):
        model = lk.fit("died ~ age + edu", data)
        assert model.event == "Died"
        assert_allclose(model.coef, expected.coef, rtol=1e-5)
    assert read_table(path).attrs["labels"] == titles
    assert_allclose(model.predict_proba(path), expected.predict_proba(path), rtol=1e-5)


@pytest.mark.parametrize("kind", ["xport", "por"])
def test_portable_files_are_read(kind, survey, tmp_path):
    getattr(pyreadstat, f"write_{kind}")(survey, tmp_path / "survey")
    assert_frame_equal(read_table(tmp_path / "survey", list(survey)), survey)


@pytest.mark.parametrize("cut", [80, 970])
@pytest.mark.parametrize("kind", ["sav", "dta", "xport"])
def test_a_file_that_is_cut_short_is_called_incomplete(kind, cut, survey, tmp_path, save):
    getattr(pyreadstat, f"write_{kind}")(survey, tmp_path / "whole")
    with pytest.raises(DataError, match="damaged or incomplete"):
        read_table(save((tmp_path / "whole").read_bytes()[: -cut - 240]))


def test_text_in_another_encoding_is_not_called_damage(tmp_path, save):
    pyreadstat.write_sav(pd.DataFrame({"x": ["cafe"]}), tmp_path / "a.sav")
    path = save((tmp_path / "a.sav").read_bytes().replace(b"cafe", b"d\xe9ja"))
    with pytest.raises(DataError, match="--encoding cp1252"):
        read_table(path)
    assert read_table(path, encoding="cp1252")["x"][0] == "d\xe9ja"


def test_categories_that_parquet_loses_are_named_and_the_advice_works(tmp_path):
    frame = pd.DataFrame({"k": pd.Categorical([1, 2, 3], [3, 2, 1], ordered=True)})
    frame.to_parquet(path := tmp_path / "a.parquet")
    with pytest.warns(DataWarning, match="'k' was an ordered categorical.*rename_categories"):
        read_table(path)
    frame.assign(k=frame["k"].cat.rename_categories(str)).to_parquet(path)
    assert read_table(path)["k"].dtype == pd.CategoricalDtype(["3", "2", "1"], ordered=True)


@pytest.mark.filterwarnings("error::logitkit.DataWarning")
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_parquet_category_of_integers_is_fitted_as_in_memory(has_gaps, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    codes = np.repeat([2, 0, -1 if has_gaps else 0, 1], 50)  # so that chunks differ in levels
    frame = pd.DataFrame({"y": rng.integers(0, 2, 200), "x": rng.normal(size=200)})
    frame["k"] = pd.Categorical.from_codes(codes, [2, 10, 30])
    frame.to_parquet(path := tmp_path / "a.parquet")
    monkeypatch.setattr("logitkit.tables.scan.CHUNK_ROWS", 50)

    expected = lk.fit("y ~ k + x", frame)
    for data in (path, lk.scan(path)):
        model = lk.fit("y ~ k + x", data)
        assert list(model.coef.index) == list(expected.coef.index)
        assert_allclose(model.coef, expected.coef, atol=1e-4)
        assert_allclose(model.predict_proba(path), expected.predict_proba(frame), atol=1e-4)


@pytest.mark.parametrize("mark", [" ", ",", "\t"])
def test_a_header_from_savetxt_loses_its_comment_mark(mark, tmp_path, save):
    np.savetxt(path := tmp_path / "a.txt", [[1, 2], [0, 3]], delimiter=mark, header=f"y{mark}x")
    assert as_frame(path, DOT).to_dict("list") == {"y": [1, 0], "x": [2, 3]}
    assert list(as_frame(save("# of pets,y\n1,0\n"), DOT)) == ["# of pets", "y"]


def test_the_extra_is_named_if_it_is_missing(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ImportError, match=r"Stata.*logitkit\[readstat\]"):
        read_table(save("<stata_dta>"))


@pytest.mark.parametrize(("name", "flag"), [("tol", "--tol"), ("max_iter", "--max-iter")])
def test_a_bad_number_is_named_by_its_flag(name, flag, survey):
    with pytest.raises(DataError, match=f"^{flag} must be"):
        lk.fit("died ~ age", survey, **{name: -1})
