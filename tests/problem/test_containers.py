"""The same values give the same model, whatever holds them."""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import logitkit as lk

ROWS = 480
DOSES, RISKS = ["none", "low", "high"], ["low", "high"]


def make_table(seed, gaps, first_id):
    """Numbers, whole numbers, booleans, text, ordered levels and IDs that floats would merge."""
    rng = np.random.default_rng(seed)
    x, count, flag = rng.normal(size=ROWS), rng.poisson(3, ROWS), rng.random(ROWS) < 0.4
    dose, ward, site = rng.integers(0, 3, ROWS), rng.integers(0, 3, ROWS), np.arange(ROWS) % 60
    latent = x + dose / 2 - flag + rng.normal(size=60)[site] + rng.logistic(size=ROWS)

    def column(values, kind=None):
        return pa.array(values, kind, mask=rng.random(ROWS) < gaps)

    def ordered(codes, levels):
        return pa.DictionaryArray.from_arrays(column(codes, pa.int8()), levels, ordered=True)

    return pa.table(
        {
            "risk": ordered((latent > 0).astype(int), RISKS),
            "x": column(x),
            "count": column(count),
            "flag": column(flag),
            "town": column(rng.choice(["Ely", "Ayr", "Diss"], ROWS)),
            "dose": ordered(dose, DOSES),
            "ward": column(first_id + ward),
            "site": column(first_id + site),
        }
    )


def containers(table, folder):
    """Yield a name, the table in that container, and whether it can keep an order of levels."""
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    nullable |= {pa.float64(): pd.Float64Dtype(), pa.string(): pd.StringDtype()}
    masked = table.to_pandas(types_mapper=nullable.get)
    enums = {"risk": pl.Enum(RISKS), "dose": pl.Enum(DOSES)}
    plain = table.cast(
        pa.schema((f.name, pa.string() if f.name in enums else f.type) for f in table.schema)
    )
    pq.write_table(table, folder / "whole.parquet")
    pyarrow.csv.write_csv(plain, folder / "whole.csv")
    for part in range(3):
        pq.write_table(table.slice(part * 160, 160), folder / f"part{part}.parquet")
        pyarrow.csv.write_csv(plain.slice(part * 160, 160), folder / f"part{part}.csv")

    yield "pandas with NumPy types", table.to_pandas(integer_object_nulls=True), True
    yield "pandas with nullable types", masked, True
    yield "pandas with Arrow types", table.to_pandas(types_mapper=pd.ArrowDtype), True
    yield "polars", pl.from_arrow(plain).cast(enums), True
    yield "Arrow", table, True
    yield "Parquet", folder / "whole.parquet", True
    yield "a stream of Parquet", lk.scan(folder / "part*.parquet"), True
    yield "Dask", dd.from_pandas(masked, npartitions=3), True
    yield "CSV", folder / "whole.csv", False
    yield "a stream of CSV", lk.scan(folder / "part*.csv"), False
    yield "a dict of lists", plain.to_pydict(), False
    yield "a list of dicts", plain.to_pylist(), False


@settings(max_examples=5)
@given(
    seed=st.integers(0, 1_000),
    gaps=st.sampled_from([0.02, 0.003, 0.0]),
    first_id=st.sampled_from([1_234_567_890_123_456_789, 2**53, 1]),
)
def test_every_container_gives_one_model(seed, gaps, first_id):
    table = make_table(seed, gaps, first_id)
    # The right answer, from complete rows with short codes for everything but the names.
    clean = table.drop_null().to_pandas()
    clean = clean.assign(site=clean["site"] - first_id, ward=clean["ward"] - first_id)
    formula = "risk ~ x + count + flag + town + {} + C(ward)"
    expected = lk.fit(formula.format("dose"), clean, cluster="site")
    names = [*expected.coef.index[:-2], *(f"C(ward)[T.{first_id + k}]" for k in (1, 2))]
    complete = np.logical_and.reduce([column.is_valid() for column in table.columns])

    with tempfile.TemporaryDirectory() as folder:
        for name, data, keeps_order in containers(table, Path(folder)):
            dose = "dose" if keeps_order else f"C(dose, levels={DOSES})"
            order = None if keeps_order else RISKS
            model = lk.fit(formula.format(dose), data, cluster="site", order=order)

            assert (model.event, model.nobs) == ("high", len(clean)), name
            # Short whole numbers with a gap are floats in pandas, and so in some containers.
            own = [own.replace(dose, "dose").replace(".0]", "]") for own in model.coef.index]
            assert own == names, name
            assert_allclose(model.coef, expected.coef, atol=1e-5, err_msg=name)
            assert_allclose(model.se, expected.se, rtol=1e-5, err_msg=name)
            if "stream" not in name:
                scores = np.asarray(model.decision_function(data))[complete]
                assert_allclose(scores, expected.decision_function(clean), atol=1e-4, err_msg=name)


@pytest.mark.parametrize("option", ["strata", "cluster"])
@pytest.mark.parametrize("hold", [pa.chunked_array, pl.Series, pa.ChunkedArray.to_pylist])
def test_long_ids_given_by_value_keep_their_digits(option, hold):
    table = make_table(0, 0.02, 1_234_567_890_123_456_789)
    by_name = lk.fit("risk ~ x", table, **{option: "site"})
    by_value = lk.fit("risk ~ x", table, **{option: hold(table["site"])})
    assert_allclose(by_value.se, by_name.se, rtol=1e-10)


def test_a_named_index_is_no_predictor_until_it_is_reset(rng):
    index = pd.Index(rng.standard_normal(60), name="dose")
    table = pd.DataFrame({"x": rng.standard_normal(60), "y": rng.integers(2, size=60)}, index)

    assert list(lk.fit("y ~ .", table).coef.index) == ["Intercept", "x"]
    assert list(lk.fit("y ~ .", table.reset_index()).coef.index) == ["Intercept", "dose", "x"]
