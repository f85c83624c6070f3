"""Effects of streamed and Dask fits equal those in memory, and need no more room for more rows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from streaming_support import make_table, write_parts
from support import quiet_fit

import logitkit as lk
from logitkit.inference import probabilities

FRACTIONAL = {"weights": "f"}
MODELS = {
    "plain": ("y ~ a + b + g + flag", {}),
    "curved": ("y ~ poly(a, 2) * g + log(b) + cut(n, [1, 3])", {"offset": "o", "weights": "w"}),
    "text in a function": ("y ~ a + I(g == 'west')", {}),
    "counts": ("events ~ a + g", {"trials": "n", "cluster": "site"}),
    "sampling weights": ("y ~ a * flag + g", FRACTIONAL),
    "sampled clusters": ("y ~ a + g", FRACTIONAL | {"cluster": "site"}),
    "multinomial": ("grade ~ a + g", FRACTIONAL | {"family": "multinomial"}),
    "ordinal": ("grade ~ a + g", {"family": "ordinal", "order": ["low", "mid", "high"]}),
    "separated": ("y ~ a + g + rare", FRACTIONAL),
    "aliased": ("y ~ a + I(2 * a + flag) + flag + g", {}),
    "gaps": ("y ~ a + gappy", {}),
}


def example(rows=900):
    """Sorted by level, so that no part is like the whole."""
    table, rng = make_table(rows), np.random.default_rng(1)
    table = table.assign(flag=rng.integers(0, 2, rows), f=rng.lognormal(0, 0.5, rows))
    table["rare"] = ((table["y"] == 1) & (rng.random(rows) < 0.03)).astype(int)
    table = table.sort_values(["g", "a"], ignore_index=True)
    return table.assign(gappy=table["b"].mask(table.index // (rows // 3) == 1))


def assert_same(streamed, held):
    pd.testing.assert_frame_equal(pd.DataFrame(streamed), pd.DataFrame(held), rtol=2e-5, atol=1e-8)
    assert streamed.attrs["notes"] == held.attrs["notes"]


@pytest.mark.parametrize("name", MODELS)
def test_the_effects_of_files_are_those_in_memory(name, tmp_path):
    (formula, options), table = MODELS[name], example()
    files = lk.scan(write_parts(table, tmp_path))
    streamed, held = (quiet_fit(formula, data, tol=1e-8, **options) for data in (files, table))

    assert held.marginal_effects()["se"].notna().any()
    for asked in ({}, {"discrete": True}, {"scale": "ratio"}):
        assert_same(streamed.marginal_effects(**asked), held.marginal_effects(**asked))
    for variable in {"a", "g", "n"} & set(held._fitted.predictor.variables):
        if (name, variable) != ("aliased", "a"):
            assert_same(streamed.effect(variable), held.effect(variable))


def test_a_curve_of_files_has_the_values_beside_each_edge(tmp_path):
    table, formula = example(), "y ~ a + cut(a, [-1, 0.5]) + cut(b, [1995, 2004])"
    files = lk.scan(write_parts(table, tmp_path))
    streamed, held = (lk.fit(formula, data, tol=1e-8) for data in (files, table))

    for variable in "ab":
        assert_same(streamed.effect(variable), held.effect(variable))
    assert table["b"][table["b"] < 1995].max() in streamed.effect("b")["value"].to_numpy()


def test_effects_are_summed_on_dask_workers():
    distributed = pytest.importorskip("distributed")
    import dask.array as da
    import dask.dataframe as dd

    table, formula = example(), "y ~ poly(a, 2) + g"
    options = FRACTIONAL | {"cluster": "site", "tol": 1e-8}
    X, y = table[["a", "flag"]].to_numpy(), table["y"].to_numpy()
    held = lk.fit(formula, table, **options)
    local = {"host": "127.0.0.1", "dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=1, threads_per_worker=1, **local):
        spread = lk.fit(formula, dd.from_pandas(table, npartitions=3), **options)
        assert_same(spread.marginal_effects(), held.marginal_effects())
        assert_same(spread.effect("a"), held.effect("a"))

    arrays = lk.fit(da.from_array(X, (250, 2)), da.from_array(y, 250), tol=1e-8)
    assert_same(
        arrays.marginal_effects(discrete=True), lk.fit(X, y).marginal_effects(discrete=True)
    )


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_more_files_take_no_more_memory(tmp_path):
    table, peaks = example(6_000).sample(frac=1, random_state=0), []
    for count in (2, 10):
        for number in range(count):
            table.to_parquet(tmp_path / f"{number}.parquet", index=False)
        model = lk.fit("y ~ a + b + g", lk.scan(tmp_path), threads=1, **FRACTIONAL)
        model.marginal_effects()
        peaks.append(peak_bytes(model.marginal_effects))
    assert peaks[1] < 1.3 * peaks[0]


DESIGNS = {
    "weights": {},
    "strata": {"strata": "g"},
    "units": {"strata": "g", "psu": "site"},
    "replicates": {"replicates": "rep*", "scale": 0.1},
}


@pytest.mark.parametrize("design", DESIGNS)
def test_an_average_over_a_survey_holds_no_number_for_each_row_and_value(design, monkeypatch):
    table, values = example(12_000), np.linspace(-2, 2, 60)
    draws = np.random.default_rng(2).uniform(0.5, 1.5, (10, len(table)))
    table = table.assign(**{f"rep{k}": table["f"] * draw for k, draw in enumerate(draws)})
    model = lk.fit("y ~ a", table, survey=lk.Survey("f", **DESIGNS[design]))
    whole, in_runs = model.effect("a", values), []

    monkeypatch.setattr(probabilities, "CHUNK_ENTRIES", 24_000)
    peak = peak_bytes(lambda: in_runs.append(model.effect("a", values)))

    assert_allclose(in_runs[0], whole, rtol=1e-9)
    assert peak < 8 * len(table) * len(values) * 0.7
