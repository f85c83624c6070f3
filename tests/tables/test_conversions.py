"""The same values give the same columns in every container, with all their digits and order."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from logitkit.errors import DataError
from logitkit.tables.memory import as_column
from logitkit.tables.read import as_frame, read_table
from logitkit.tables.request import ColumnRequest, ReadOptions

ID = ColumnRequest(("id",))
EVERYTHING = ColumnRequest(("y",), others=True)


def plain(column):
    return [None if pd.isna(value) else value for value in pd.Series(column).tolist()]


def parquet(table, folder, **options):
    pq.write_table(table, folder / "t.parquet", **options)
    return folder / "t.parquet"


@pytest.mark.parametrize("first", [2**53 + 1, -(2**62) - 1, 2**63 + 1])
def test_long_ids_with_a_gap_keep_every_digit(first, save, workbook, tmp_path):
    ids = [first, None, first + 2]
    table = pa.table({"id": pa.array(ids, pa.int64() if first < 2**63 else pa.uint64())})
    decimals = [None if one is None else Decimal(one) for one in ids]
    for data in (
        table,
        parquet(table, tmp_path),
        pl.from_arrow(table),
        pl.DataFrame({"id": pl.Series(ids, dtype=pl.Int128)}),
        table.to_pandas(types_mapper=pd.ArrowDtype),
        {"id": ids},
        {"id": [first, np.nan, first + 2]},
        {"id": decimals},
        [{"id": one} for one in ids],
        pa.table({"id": pa.array(decimals, pa.decimal128(38, 2))}),
        save(f"id,x\n{first},1\n,1\n{first + 2},1\n"),
        save(f"x, id\n1, {first}\n1, None\n1, {first + 2}\n", "spaced.csv"),
        workbook(Data=[["id", "x"], [str(first), 1], [None, 1], [str(first + 2), 1]]),
    ):
        assert plain(as_frame(data, ID)["id"]) == ids
    for column in (table["id"], pl.from_arrow(table)["id"], ids):
        assert plain(as_column("id", column)) == ids


def test_a_missing_code_leaves_long_ids_exact(save, tmp_path):
    ids = [2**60 + 1, -9]
    for path in (parquet(pa.table({"id": ids}), tmp_path), save(f"id\n{ids[0]}\n-9\n")):
        assert plain(as_frame(path, ID, ReadOptions(na=[-9]))["id"]) == [ids[0], None]


def test_labels_that_a_spreadsheet_rounded_are_refused(workbook):
    path, wanted = workbook(Data=[["id"], [2**60 + 1]]), ColumnRequest(("id",), text=("id",))
    with pytest.raises(DataError, match=r"saved rounded.*--text id"):
        as_frame(path, wanted)
    assert len(as_frame(path, wanted, ReadOptions(text="id"))) == 1


def test_ordered_levels_keep_their_order(tmp_path):
    levels = ["low", "mid", "high"]
    frame = pd.DataFrame({"id": pd.Categorical(["high", None, "low", "mid"], levels, ordered=True)})
    table = pa.table(frame)
    enum = pl.DataFrame({"id": pl.Series(plain(frame["id"]), dtype=pl.Enum(levels))})
    enum.write_parquet(tmp_path / "enum.parquet")
    backed = table.to_pandas(types_mapper=pd.ArrowDtype)
    for data in (table, backed, parquet(table, tmp_path), enum, tmp_path / "enum.parquet"):
        pd.testing.assert_frame_equal(as_frame(data, ID), frame)
    assert isinstance(backed["id"].dtype, pd.ArrowDtype)
    assert as_column("id", backed["id"]).categories.tolist() == levels


def test_a_polars_categorical_declares_no_order(tmp_path):
    frame = pl.DataFrame({"id": pl.Series(["z", "a"], dtype=pl.Categorical)})
    frame.write_parquet(tmp_path / "t.parquet")
    for data in (frame, frame.to_arrow(), tmp_path / "t.parquet"):
        pd.testing.assert_frame_equal(as_frame(data, ID), pd.DataFrame({"id": ["z", "a"]}))


def test_a_far_date_from_spark_is_kept(tmp_path):
    table = pa.table({"id": [datetime(9999, 12, 31)]})
    path = parquet(table, tmp_path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert as_frame(path, ID)["id"][0].year == 9999


@pytest.mark.parametrize("name", ["patient", None])
def test_a_stored_index_is_used_only_by_name(name, save, tmp_path):
    frame = pd.DataFrame({"y": [0, 1, 1], "x": [5, 6, 8]}, pd.Index([7, 3, 4], name=name))
    table, stored = pa.table(frame), name or "__index_level_0__"
    sources = [(table, stored), (parquet(table, tmp_path), stored)]
    if name is None:
        sources.append((save(frame.to_csv()), "column_1"))
    for data, column in sources:
        assert list(as_frame(data, EVERYTHING)) == ["y", "x"]
        assert as_frame(data, ColumnRequest((column,)))[column].tolist() == [7, 3, 4]
    whole = read_table(data)
    assert column in whole
    assert list(as_frame(whole, EVERYTHING)) == ["y", "x"]


def test_an_excluded_column_must_exist_but_is_not_checked(save, tmp_path):
    wanted = ColumnRequest(("y",), others=True, excluded=("junk",))
    nested = pa.table({"y": [0, 1, 0], "junk": [[1], [2], []]})
    text = save("y,junk,junk\n0,1,\n1,PC 2,\n0,3,\n")
    for data in (text, nested, parquet(nested, tmp_path), pl.from_arrow(nested)):
        assert list(as_frame(data, wanted)) == ["y", "junk"]
        with pytest.raises(DataError, match="no column 'junks'"):
            as_frame(data, ColumnRequest(("y",), others=True, excluded=("junks",)))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["0", "1", "3+"], None), (["01/02/2024", "02/03/2024"], None), (["0", "10"], [0, 10])],
)
def test_labels_are_text_unless_all_are_numbers(cells, expected, save):
    frame = as_frame(save("\n".join(["id", *cells])), ColumnRequest(("id",), text=("id",)))
    assert frame["id"].tolist() == (expected or cells)


def test_series_in_another_order_are_not_paired():
    y = pd.Series([0, 1, 1])
    with pytest.raises(DataError, match="index"):
        as_frame({"y": y, "x": y[::-1]}, EVERYTHING)
