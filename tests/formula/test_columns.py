"""Real columns: dtypes, levels, dates, gaps, and rows that differ from those fitted."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from formula_support import dense, from_plain, learn, learn_frame, sample_table
from numpy.testing import assert_allclose, assert_array_equal

from logitkit.errors import DataError
from logitkit.formula.encoder_json import to_plain

TABLE = sample_table()
DICTIONARY = pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))


def column(values, dtype=None):
    return pd.DataFrame({"v": pd.Series(values, dtype=dtype)})


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow", "object"])
def test_dtype_backends_and_repeated_index_give_the_same_matrix(backend):
    text = "y ~ g*x + C(k) + flag + poly(n, 2)"
    plain = TABLE.astype({"flag": object})
    plain.loc[:2, ["g", "x", "flag"]] = None
    other = (
        plain.astype(object) if backend == "object" else plain.convert_dtypes(dtype_backend=backend)
    )
    other.index = np.zeros(len(other), dtype=int)
    before = other.copy()
    encoder = learn(text, other.iloc[3:])

    assert encoder.names == learn(text, TABLE).names
    assert_array_equal(dense(encoder, other), dense(learn(text, plain.iloc[3:]), plain))
    assert np.flatnonzero(encoder.encode(other).unscorable).tolist() == [0, 1, 2]
    assert encoder.encode(other.iloc[3:]).unscorable is None
    pd.testing.assert_frame_equal(other, before)


def test_floats_and_category_codes_are_not_copied():
    encoder = learn("y ~ x + h", TABLE)
    new = TABLE.assign(h=TABLE.h.cat.set_categories(["unused", "high", "low"]))
    encoded = encoder.encode(new)

    assert np.shares_memory(encoded.numeric[0], new["x"].to_numpy())
    assert np.shares_memory(encoded.coded[0].codes, new["h"].array.codes)
    assert_array_equal(dense(encoder, new), dense(encoder, TABLE))


def test_integers_do_not_overflow():
    frame = column([2**40, 3])
    assert dense(learn("y ~ I(v * v)", frame), frame)[0, 1] == 2.0**80


@pytest.mark.parametrize(
    ("frame", "levels"),
    [
        (column(["b", "B", "a", "10", "9"]), ["10", "9", "B", "a", "b"]),
        (column([10, 9, -1]), [-1, 9, 10]),
        (column(pd.Categorical(["a", "z"], ["z", "unused", "a"])), ["z", "a"]),
        (column(["z", "a"], DICTIONARY), ["a", "z"]),
        (column(pd.cut([1, 15], [0, 10, 20])), ["(0, 10]", "(10, 20]"]),
    ],
)
def test_order_of_levels(frame, levels):
    assert learn("y ~ C(v)", frame).levels == {"v": levels}


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (["007", "010"], [7, 10]),
        (["1", "2"], [1.0, 2.0]),
        ([1, 2], ["1", "2.0"]),
        ([1.0, 2.0], [1, 2]),
        ([False, True], ["false", "TRUE"]),
        (["False", "True"], [False, True]),
        ([0.1, 0.2], np.float32([0.1, 0.2])),
        ([2**60, 2**60 + 1], [str(2**60), str(2**60 + 1)]),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), ["2024-01-01", "2024-01-02"]),
    ],
)
def test_level_means_the_same_in_any_type(fitted, new):
    assert dense(learn("y ~ C(v)", column(fitted)), column(new))[:, 1].tolist() == [0, 1]


def test_ambiguous_level_is_an_error():
    encoder = learn("y ~ v", column(["007", "7"]))
    with pytest.raises(DataError, match="'007', '7'"):
        encoder.encode(column([7]))
    with pytest.raises(DataError, match="level '07'"):
        encoder.encode(column(["07"]))


def test_unseen_levels():
    encoder = learn("y ~ g*h + g:x", TABLE)
    new = TABLE.head(3).assign(g=["new", "new", "a"])

    with pytest.raises(DataError, match=r"'g' has the level 'new' in 2 rows.*unseen='missing'"):
        encoder.encode(new)
    assert encoder.encode(new, unseen="missing").unscorable.tolist() == [True, True, False]
    scored = dense(encoder, new, unseen="baseline")
    uses_g = np.array(["g[" in name for name in encoder.names])
    assert not scored[:2, uses_g].any()
    assert_array_equal(scored[:, ~uses_g], dense(encoder, TABLE.head(3))[:, ~uses_g])


def test_empty_and_all_missing_tables_can_be_encoded():
    encoder = learn("y ~ g*h + bs(x, df=4)", TABLE)

    assert dense(encoder, TABLE.head(0)).shape == (0, len(encoder.names))
    assert encoder.encode(TABLE.assign(g=np.nan, x=None)).unscorable.all()


@pytest.mark.parametrize("term", ["log(v)", "center(log(v))", "I(1 / v)", "C(log(v))"])
def test_undefined_transform_is_unscorable_or_an_error(term):
    frame = column([0, 1, 2, np.nan])
    encoder = learn(f"y ~ {term}", frame)

    assert encoder.encode(frame).unscorable.tolist() == [True, False, False, True]
    with pytest.raises(DataError, match=r"in 1 row, .* column 'v'"):
        encoder.encode(frame, strict=True)


@pytest.mark.parametrize("term", ["v", "C(v)", "scale(v)", "I(v > 0)"])
def test_infinite_value_names_its_column(term):
    frame = column([1, 2, np.inf])
    with pytest.raises(DataError, match="'v' is infinite in 1 row"):
        learn(f"y ~ {term}", frame).encode(frame)


def test_text_in_a_numeric_column_is_an_error():
    with pytest.raises(DataError, match=r"'v' held numbers.*'oops'"):
        learn("y ~ v", column([1.0, 2.0])).encode(column(["1.5", "oops"]))


def test_decimals_are_numbers():
    frame = column([Decimal("1.5"), Decimal(2)])
    assert dense(learn("y ~ v", frame), frame)[:, 1].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    "frame",
    [
        column(["1970-01-02", "1970-01-11", None]),
        column(pd.to_datetime(["1970-01-02", "1970-01-11", None])),
        column(pd.to_datetime(["1970-01-02T01:00+01:00", "1970-01-11T01:00+01:00", None])),
        column(pd.PeriodIndex(["1970-01-02", "1970-01-11", None], freq="D")),
        column([datetime.date(1970, 1, 2), datetime.date(1970, 1, 11), None]),
        column([datetime.date(1970, 1, 2), datetime.date(1970, 1, 11), None], "date32[pyarrow]"),
    ],
)
def test_dates_are_days_since_1970(frame):
    encoder = from_plain(to_plain(learn("y ~ v + I(v > '1970-01-05')", frame.head(2))))

    assert_array_equal(dense(encoder, frame)[:, 1:], [[1, 0], [10, 1], [np.nan, np.nan]])
    assert dense(encoder, column(["1970-01-03T12:00"]))[0, 1] == 2.5
    with pytest.raises(DataError, match="held dates"):
        encoder.encode(column([20240131]))


def test_durations_are_days():
    frame = column(pd.to_timedelta([12, 48], unit="h"))
    encoder = learn("y ~ v", frame)

    assert dense(encoder, frame)[:, 1].tolist() == [0.5, 2]
    assert dense(encoder, column(["P3DT12H"]))[0, 1] == 3.5


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*map(str, range(40)), "n/a", "?"], r"'v' is mostly numbers.*'n/a', '\?' in 2 rows"),
        ([1.5, 2.5, 3.5, 4.5, "oops"], "'oops'"),
        (["01/02/2024", "02/02/2024"], "looks like dates"),
        (["Fri Jan 10 00:00:00 2020", "Wed Jan  1 09:30:00 2020"], "looks like dates"),
        (["2020.01.10.", "2020.01.11."], "looks like dates"),
        ([f"{day:02}-Jan" for day in range(1, 20)], "looks like dates"),
        ([f"01/{day:02}" for day in range(1, 20)], "looks like dates"),
        (["2024-01-01", "2024-01-02", "soon"], "'soon'"),
    ],
)
def test_numbers_and_dates_in_disguise_are_not_categories(values, message):
    with pytest.raises(DataError, match=message):
        learn("y ~ v", column(values))
    assert len(learn("y ~ C(v)", column(values)).names) == len(values)


def test_numbered_answers_are_a_category():
    assert learn("y ~ v", column(["0", "1", "2", "3+"])).levels["v"] == ["0", "1", "2", "3+"]


def test_imputation_equals_filling_first():
    text = "y ~ bs(x, df=4) + scale(x):h + g + z + C(x > 0)"
    gappy = TABLE.copy()
    gappy.loc[:9, ["x", "g"]] = None
    encoder = learn(text, gappy, impute=True)
    filled = gappy.fillna(encoder.imputed)
    filled["g"] = pd.Categorical(filled.g, encoder.levels["g"])

    assert encoder.imputed == {
        "x": pytest.approx(gappy.x.median()),
        "z": pytest.approx(gappy.z.median()),
        "g": "(missing)",
        "h": "low",
    }
    assert encoder.encode(gappy).unscorable is None
    assert_allclose(dense(encoder, gappy), dense(learn(text, filled), filled))


def test_text_has_no_median():
    with pytest.raises(DataError, match="'g' is used in arithmetic"):
        learn("y ~ log(g)", TABLE, impute=True)


def test_integer_beyond_double_precision_is_infinite():
    with pytest.raises(DataError, match="'v' is infinite"):
        learn("y ~ C(v)", column([10**400, 1], object))


def test_frame_columns_are_taken_as_they_are():
    frame = pd.DataFrame({0: [1, 2], "a + b": ["u", "v"], "ok": [True, False]})
    reduced = learn_frame(frame, all_levels=False)
    full = from_plain(to_plain(learn_frame(frame, all_levels=True)))

    assert reduced.names == ["Intercept", "0", "a + b[T.v]", "ok"]
    assert full.names == ["Intercept", "0", "a + b[u]", "a + b[v]", "ok"]
    assert dense(full, frame.iloc[:, ::-1]).tolist() == [[1, 1, 1, 0, 1], [1, 2, 0, 1, 0]]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "several columns named 'a'"),
        (pd.DataFrame({"Intercept": [1]}), "named 'Intercept'"),
        (column([[1], [2]]), "lists"),
        (column([1j]), "complex"),
        (column([]), "no rows"),
    ],
)
def test_unusable_frames_are_refused(frame, message):
    with pytest.raises(DataError, match=message):
        learn_frame(frame, all_levels=False)


def test_large_cross_has_columns_only_for_cells_seen():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": np.arange(600) % 150, "b": np.arange(600) % 120, "x": rng.random(600)}
    )
    encoder = from_plain(to_plain(learn("y ~ 0 + C(a):x:C(b)", frame)))
    names = [f"C(a)[{a}]:x:C(b)[{b}]" for a, b in zip(frame.a, frame.b, strict=True)]
    matrix = dense(encoder, frame)

    assert sorted(encoder.names) == sorted(names)
    assert [encoder.names[position] for position in matrix.argmax(axis=1)] == names
    assert_array_equal(matrix.sum(axis=1), frame.x)
    assert not dense(encoder, pd.DataFrame({"a": [0], "b": [1], "x": [1.0]})).any()
