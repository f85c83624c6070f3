"""A file read in chunks gives the values of the whole file, or an error."""

import gzip

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from logitkit.errors import DataError
from logitkit.tables import delimited, sharing
from logitkit.tables.read import as_frame, read_chunks, read_table
from logitkit.tables.request import ColumnRequest, ReadOptions

WANTED = ColumnRequest(("y", "x"), response="y")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Put the ends of blocks inside these small files."""
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 23)
    monkeypatch.setattr(delimited, "_SAMPLE_CHARACTERS", 0)
    monkeypatch.setattr(delimited, "HEADER_SEARCH_ROWS", 3)
    monkeypatch.setattr(sharing, "_FEWEST_SHARED_CELLS", 0)


def streamed(path, wanted=WANTED, rows=4, **options):
    frames = [chunk.frame for chunk in read_chunks(path, wanted, ReadOptions(**options), rows)]
    assert all(0 < len(frame) <= rows for frame in frames)
    return pd.concat(frames, ignore_index=True)


def table(cells):
    return "y;x\n" + "".join(f"a;{cell}\n" for cell in cells)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_rows_survive_the_ends_of_blocks(newline, pack, save):
    notes = [f"line{newline * (n % 3)}{'z' * n}" for n in range(1, 40)]
    lines = ["y,x", *(f'"{note}",{n}' for n, note in enumerate(notes)), "", "Total,741"]
    frame = streamed(save(pack(newline.join(lines).encode())), skip_footer=1)
    assert frame.to_dict("list") == {"y": notes, "x": list(range(39))}


@pytest.mark.parametrize(
    "cells",
    [
        ["1"] * 9 + ["1.5"],
        ["1"] * 9 + ["1,5", "1.234"],
        [""] * 9 + ["2"],
        ["None"] * 9 + ["2"],
        ["007"] + ["12"] * 9,
        ["31/01/2024"] + ["01/02/2024"] * 9,
    ],
)
def test_chunks_add_up_to_the_whole_file(cells, save):
    path = save(table(cells))
    assert_frame_equal(streamed(path), as_frame(path, WANTED))


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ("1", "oops"),
        ("1", "007"),
        ("1.5", "1,5"),
        ("1,5", "1.5"),
        ("5%", "5"),
        ("None", "Mild"),
        ("true", "maybe"),
        ("31/01/2024", "01/31/2024"),
    ],
)
def test_a_late_contradiction_names_the_file_and_row(early, late, save):
    with pytest.raises(DataError, match=rf"data\.csv.*'x'.*'{late}' in row 10"):
        streamed(save(table([early] * 8 + [late])))


def test_a_label_keeps_its_first_spelling(save):
    path = save("y,x\n" + "Yes,1\n" * 4 + "yes,2\nno,3\nNO,4\n")
    assert streamed(path)["y"].tolist() == ["Yes"] * 5 + ["No"] * 2


def test_sums_are_carried_across_chunks(save):
    with pytest.raises(DataError, match="Row 12 looks like a row of totals"):
        streamed(save(table([*range(1, 11), 55])))


def test_a_file_without_rows_gives_no_chunks(save):
    (chunk,) = read_chunks(save("y,x\n"), WANTED, ReadOptions(), 10)
    assert not len(chunk.frame)


def test_parquet_keeps_its_types_and_merges_labels(tmp_path):
    grade = pd.Categorical(["hi", "lo", "hi"], ["lo", "hi"], ordered=True)
    columns = {"Y": ["Yes", "No", "yes"], "x": ["1", "NA", "2"], "g": grade, "n": [1, -9, 3]}
    path = tmp_path / "data.parquet"
    pd.DataFrame(columns | {"day": "2024-01-31"}, index=[5, 3, 9]).to_parquet(path)

    frame = streamed(path, ColumnRequest(("y",), others=True, response="y"), rows=2, na=["-9"])
    assert frame.columns.tolist() == ["y", "x", "g", "n", "day"]
    assert frame["y"].tolist() == ["Yes", "No", "Yes"]
    assert frame["x"].tolist() == columns["x"]
    assert frame["g"].dtype == grade.dtype
    assert frame["n"].isna().tolist() == [False, True, False]
    assert frame["day"][0] == pd.Timestamp(2024, 1, 31)
    assert as_frame(path, ColumnRequest(("n",), levels={"n": ["1", "007"]}))["n"][0] == "1"
    assert len(streamed(path, ColumnRequest())) == 3


def test_damaged_parquet_is_named(tmp_path):
    path = tmp_path / "data.parquet"
    pd.DataFrame({"y": range(500), "x": range(500)}).to_parquet(path)
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 200 + content[204:])
    for read in (streamed, read_table):
        with pytest.raises(DataError, match=r"data\.parquet.*damaged"):
            read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
def test_characters_survive_the_ends_of_blocks(encoding, save):
    words = ["北京" * n for n in range(1, 20)]
    path = save(table(words).encode(encoding))
    assert streamed(path, encoding=encoding)["x"].tolist() == words


def test_a_late_byte_that_is_not_in_the_encoding_is_refused(save):
    with pytest.raises(DataError, match="not utf-8 text throughout"):
        streamed(save(table([*"b" * 40, "é"]).encode("cp1252")), encoding="utf-8")


def test_a_quote_that_stays_open_through_several_blocks_is_refused_at_its_row(save):
    with pytest.raises(DataError, match="Row 12 has a quote that is never closed"):
        streamed(save(table([*"b" * 10, '"c', *"d" * 40])))


def test_the_leftmost_fault_is_reported_whichever_thread_finds_one_first(save):
    path = save("a,b,c,d\n" + "1,2,3,4\n" * 30 + "1,oops,oops,oops\n" + "1,2,3,4\n" * 5)
    with pytest.raises(DataError, match="Column 'b' holds numbers"):
        read_table(path)
