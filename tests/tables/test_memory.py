"""Tables in memory become pandas frames, with their values untouched."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from logitkit.errors import DataError
from logitkit.tables.read import as_frame
from logitkit.tables.request import ColumnRequest

COLUMNS = {"x": [1.5, 2.5], "g": ["NA", " b"]}
WANTED = ColumnRequest(("x", "g"))


def test_a_pandas_frame_is_returned_as_it_is():
    frame = pd.DataFrame([[1, "a", 0, 0]], columns=["x", "g", "junk", "junk"])
    assert as_frame(frame, WANTED) is frame


@pytest.mark.parametrize(
    "data",
    [
        COLUMNS | {"junk": [1]},
        {"x": pd.Series(COLUMNS["x"], index=[9, 3]), "g": pl.Series(COLUMNS["g"])},
        [{"x": 1.5, "g": "NA"}, {"g": " b", "x": 2.5}],
        pd.DataFrame(COLUMNS).rename(columns=str.upper),
        pl.DataFrame(COLUMNS | {"junk": [[1], [2]]}),
        pl.LazyFrame(COLUMNS),
        pa.table(COLUMNS),
        pa.record_batch(COLUMNS),
        np.array([(1.5, "NA"), (2.5, " b")], dtype=[("x", "f8"), ("g", "U2")]),
    ],
)
def test_every_kind_of_table_gives_the_same_columns(data):
    assert as_frame(data, WANTED).to_dict("list") == COLUMNS


@pytest.mark.parametrize("row", [{"x": 1.5, "g": "a"}, pd.Series({"x": 1.5, "g": "a"})])
def test_scalars_are_one_row(row):
    frame = as_frame(row, WANTED)
    assert frame.to_dict("list") == {"x": [1.5], "g": ["a"]}
    assert frame["x"].dtype == float


def test_polars_enums_keep_their_order_and_nan_is_missing():
    grade = pl.Series(["high", None, "low"], dtype=pl.Enum(["low", "mid", "high"]))
    frame = as_frame(pl.DataFrame({"x": [1.0, float("nan"), None], "g": grade}), WANTED)
    assert frame["g"].cat.categories.tolist() == ["low", "mid", "high"]
    assert frame["g"].cat.codes.tolist() == [2, -1, 0]
    assert frame["x"].isna().tolist() == [False, True, True]


def test_arrow_decimals_and_dates_get_numpy_types():
    frame = as_frame(pa.table({"x": [Decimal("0.30")], "g": [date(2024, 1, 31)]}), WANTED)
    assert frame["x"].tolist() == [0.3]
    assert frame["g"].dtype.kind == "M"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"x": [1]}), "no column 'g'"),
        (pd.DataFrame([[1, 2, 3]], columns=["x", "x", "g"]), "More than one column"),
        ({"x": [1, 2], "g": ["a"]}, "equally long"),
        ({"x": np.ones((2, 2)), "g": "a"}, "flat sequence"),
        (pa.table({"x": [[1]], "g": ["a"]}), "single value"),
        (pl.LazyFrame(COLUMNS).select("absent"), "polars query failed"),
        (np.ones((2, 2)), "named columns"),
    ],
)
def test_an_unusable_table_is_refused(data, message):
    with pytest.raises(DataError, match=message):
        as_frame(data, WANTED)
