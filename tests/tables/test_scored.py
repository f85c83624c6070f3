"""Scored files keep the input, add safe columns, and appear whole or not at all."""

import csv
from functools import partial

import pandas as pd
import pytest

from logitkit.errors import DataError, DataWarning
from logitkit.tables import sharing, writers
from logitkit.tables.request import ColumnRequest, ReadOptions

WANTED = ColumnRequest(("x",))
write_scored = partial(writers.write_scored, options=ReadOptions())


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(writers, "CHUNK_ROWS", 2)


def thirds(frame):
    return pd.DataFrame({"p": frame["x"] / 3})


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_input_text_and_full_precision_are_kept(save, tmp_path):
    source = save('id;X;note\n007;1,50;"a, ""b""\nc"\n+41 22;NA; é \n009;-2;\n', encoding="cp1252")
    write_scored([source], tmp_path / "out.csv", WANTED, thirds)
    assert rows_of(tmp_path / "out.csv") == [
        ["id", "X", "note", "p"],
        ["007", "1,50", 'a, "b"\nc', "0.5"],
        ["+41 22", "NA", " é ", ""],
        ["009", "-2", "", repr(-2 / 3)],
    ]


def test_added_names_and_labels_cannot_be_formulas(save, tmp_path):
    labels = {1: "=1+1", 2: "@cmd", 3: "-1", 4: "-1+A1", 5: None}

    def label(frame):
        return pd.DataFrame({"=name": [labels[x] for x in frame["x"]]})

    write_scored([save("x\n1\n2\n3\n4\n5\n")], tmp_path / "out.csv", WANTED, label)
    written = [row[1] for row in rows_of(tmp_path / "out.csv")]
    assert written == ["'=name", "'=1+1", "'@cmd", "-1", "'-1+A1", ""]


def test_text_from_a_typed_file_stays_text(tmp_path):
    columns = {"x": [-3], "note": ["=A1"], "tags": [[1, 2]], "at": [pd.Timestamp(2024, 1, 31, 9)]}
    pd.DataFrame(columns).to_parquet(tmp_path / "in.parquet")
    write_scored([tmp_path / "in.parquet"], tmp_path / "out.csv", WANTED, thirds)
    assert rows_of(tmp_path / "out.csv")[1] == ["-3", "'=A1", "[1, 2]", "2024-01-31 09:00:00", "-1"]


def test_a_workbook_is_scored_to_standard_output(workbook, capsys):
    write_scored([workbook(Data=[["Title"], ["id", "x"], ["007", 3]])], None, WANTED, thirds)
    assert capsys.readouterr().out == "id,x,p\n007,3,1\n"


def test_a_new_column_never_overwrites_an_old_one(save, tmp_path):
    with pytest.warns(DataWarning, match="'p_2'"):
        write_scored([save("x,P\n3,old\n")], tmp_path / "out.csv", WANTED, thirds)
    assert rows_of(tmp_path / "out.csv") == [["x", "P", "p_2"], ["3", "old", "1"]]


def test_parquet_output_takes_labels_that_start_missing(save, tmp_path):
    def label(frame):
        return pd.DataFrame({"label": [None if x < 3 else "=yes" for x in frame["x"]]})

    write_scored([save("id,x\n01,1\n02,2\n03,3\n")], tmp_path / "out.parquet", WANTED, label)
    frame = pd.read_parquet(tmp_path / "out.parquet")
    assert frame["id"].tolist() == ["01", "02", "03"]
    assert frame["label"].fillna("").tolist() == ["", "", "=yes"]


@pytest.mark.parametrize(("name", "separator"), [("out.csv.gz", ","), ("out.tsv", "\t")])
def test_the_name_picks_compression_and_delimiter(name, separator, save, tmp_path):
    write_scored([save("x\n3\n")], tmp_path / name, WANTED, thirds)
    assert pd.read_csv(tmp_path / name, sep=separator).to_dict("list") == {"x": [3], "p": [1]}


def test_a_file_is_not_scored_in_place(save):
    path = save("A title\nx\n3\n6\n12\n")
    with pytest.raises(DataError, match="would replace the input"):
        write_scored([path], path, WANTED, thirds)
    assert path.read_text() == "A title\nx\n3\n6\n12\n"


def test_no_rows_in_gives_a_header_out(save, capsys):
    write_scored([save("id,x\n")], None, WANTED, thirds)
    assert capsys.readouterr().out == "id,x,p\n"


def test_a_late_failure_writes_nothing(save, tmp_path, capsys):
    source, old = save("x\n" + "1\n" * 8 + "oops\n"), save("old", "out.csv")
    for destination in (old, tmp_path / "out.parquet", None):
        with pytest.raises(DataError, match="row 10"):
            write_scored([source], destination, WANTED, thirds)
    assert old.read_text() == "old"
    assert set(tmp_path.iterdir()) == {source, old}
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("cell", ["a;=A1", "a\t=A1", "a\r=A1"])
def test_a_cell_that_a_spreadsheet_could_split_stays_quoted(cell, save, capsys):
    write_scored([save(f'x,note\n3,"{cell}"\n6,b\n')], None, WANTED, thirds)
    assert capsys.readouterr().out == f'x,note,p\n"3","{cell}","1"\n6,b,2\n'


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.tsv", "\t")])
def test_cells_come_back_whole_and_in_order_from_many_pieces(
    name, delimiter, tmp_path, monkeypatch
):
    monkeypatch.setattr(writers, "CHUNK_ROWS", 7)
    monkeypatch.setattr(writers, "_ROWS_AT_ONCE", 3)
    monkeypatch.setattr(sharing, "_FEWEST_SHARED_CELLS", 0)
    notes = ["plain", "a,b", 'say "so"', "two\nlines", "", "é;", "a\tb", "plain", "plain"]
    rows = [["x", "note"], *([str(3 * n), note] for n, note in enumerate(notes * 5))]
    with open(source := tmp_path / "in.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)

    write_scored([source], tmp_path / name, WANTED, thirds)

    with open(tmp_path / name, encoding="utf-8", newline="") as file:
        written = list(csv.reader(file, delimiter=delimiter))
    assert written == [[*row, str(p)] for row, p in zip(rows, ["p", *range(45)], strict=True)]


def test_a_gap_in_a_table_of_one_column_is_not_written_as_an_empty_line(capsys):
    writers.write_frame(pd.DataFrame({"p": [0.5, None]}))
    assert capsys.readouterr().out == 'p\n0.5\n""\n'


@pytest.mark.parametrize("last", ["plain", "two\nlines"])
def test_a_comma_before_a_quote_in_one_cell_leaves_the_spaces_of_others(save, tmp_path, last):
    source = save(f'x,note\n3,  indented\n3,"he said, ""no"""\n3,"and, "\n3,5" wide\n3,"{last}"\n')
    write_scored([source], tmp_path / "out.csv", WANTED, thirds)
    notes = [row[1] for row in rows_of(tmp_path / "out.csv")[1:]]
    assert notes == ["  indented", 'he said, "no"', "and, ", '5" wide', last]


@pytest.mark.parametrize("spaces", [" ", "   "])
def test_quotes_after_padding_are_not_part_of_the_cell(save, tmp_path, spaces):
    source = save(f'x,note\n3,5" wide\n3,{spaces}"red"\n')
    write_scored([source], tmp_path / "out.csv", WANTED, thirds)
    assert [row[1] for row in rows_of(tmp_path / "out.csv")[1:]] == ['5" wide', "red"]
