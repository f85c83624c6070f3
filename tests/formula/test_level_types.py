"""The same values give the same levels, whichever type holds them."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from formula_support import dense, from_plain, learn
from numpy.testing import assert_array_equal

from logitkit.errors import DataError
from logitkit.formula.encoder_json import to_plain

ID = 2**60


def arrow(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def frames(values, dtypes, arrow_types):
    columns = [pd.Series(values, dtype=dtype) for dtype in (object, *dtypes)]
    columns += [column.astype("category") for column in columns[1:]]
    for array in (pa.array(values, kind) for kind in arrow_types):
        halves = [array[:2].dictionary_encode(), array[2:].dictionary_encode()]
        columns += [arrow(array), arrow(pa.chunked_array(halves))]
        columns.append(arrow(array.dictionary_encode(null_encoding="encode")))
    return [column.to_frame("v") for column in columns]


@pytest.mark.parametrize("impute", [False, True])
@pytest.mark.parametrize(
    ("ordered", "dtypes", "arrow_types"),
    [
        ([ID, ID + 1, ID + 2], ["Int64", "UInt64"], [pa.int64(), pa.decimal128(20)]),
        ([3, 2**64 - 2, 2**64 - 1], ["UInt64"], [pa.uint64()]),
        ([0.1, 0.2, 0.3], ["float64", "float32", "Float32"], [pa.float32()]),
        ([Decimal("0.10"), Decimal("0.20"), Decimal("10")], [], [pa.decimal128(5, 2)]),
        ([False, True], ["boolean"], [pa.bool_()]),
        (["C", "a", "b"], ["string"], [pa.string(), pa.large_string()]),
        (
            list(pd.date_range("2020-01-01", periods=3, tz="Europe/Paris")),
            ["datetime64[ns, Europe/Paris]"],
            [pa.timestamp("us", "Europe/Paris")],
        ),
    ],
)
def test_levels_agree_across_types_and_survive_saving(ordered, dtypes, arrow_types, impute):
    tables = frames([ordered[-1], None, *ordered], dtypes, arrow_types)
    plain = learn("y ~ C(v)", tables[0], impute=impute)
    assert_array_equal(dense(plain, tables[0])[2:, 1 : len(ordered)], np.eye(len(ordered))[:, 1:])
    for table in tables:
        saved = json.dumps(to_plain(learn("y ~ C(v)", table, impute=impute)))
        assert from_plain(json.loads(saved)).names == plain.names
        assert_array_equal(dense(plain, table), dense(plain, tables[0]))


def test_arrow_string_views_are_text():
    frame = arrow(pa.array(["b", None, "a"], pa.string_view())).to_frame("v")
    assert learn("y ~ v", frame, impute=True).levels == {"v": ["a", "b", "(missing)"]}


def test_long_ids_match_text_but_not_floats_that_confuse_them():
    ids = pd.DataFrame({"v": [ID, ID + 1]})
    encoder = learn("y ~ C(v)", ids)

    assert dense(encoder, ids.astype(str))[:, 1].tolist() == [0, 1]
    assert encoder.encode(ids + 2, unseen="missing").unscorable.all()
    with pytest.raises(DataError, match="too few digits"):
        encoder.encode(ids.astype(float))


def test_long_ids_find_levels_that_were_fitted_as_floats():
    ids = pd.DataFrame({"v": [ID + 1, 2 * ID + 1]})
    assert dense(learn("y ~ C(v)", ids.astype(float)), ids)[:, 1].tolist() == [0, 1]
