"""Names and columns equal formulaic's, whole or in chunks, before and after saving."""

import json
from itertools import pairwise

import formulaic
import numpy as np
import pytest
from formula_support import Chunks, dense, from_plain, learn, sample_table
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from logitkit.formula.encoder_json import to_plain

TABLE = sample_table()
# Random formulas include some, such as x / z, that a first fit would refuse as misread.
UNCHECKED = {"is_refit": True}
CATEGORIES = [
    "g",
    "h",
    "C(k)",
    "C(x > 0)",
    "C(n // 10)",
    "C(flag)",
    "C(np.floor(n / 10))",
    "C(g, contr.treatment(base='b'))",
    'C(g,contr.treatment("a"))',
    "C(k, Treatment(reference=2))",
    "C(g, levels=['b', 'C', 'a'])",
]
NUMBERS = [
    "x",
    "n",
    "flag",
    "`my col`",
    "log(z)",
    "np.sqrt(z+1)",
    "I(x**2)",
    "{x*z - 1}",
    "I(n > 10)",
    "I((x > 0) & (z < 5))",
    "I(g == 'a')",
    "exp(`my col`)",
    "center(x)",
    "scale(n)",
    "scale(z, center=False, ddof=0)",
    "scale(log(z))",
    "I(center(z)**2)",
    "poly(z, 3)",
    "poly(x, 1)",
    "poly(scale(n), degree=2)",
    "poly(x, 2, raw=True)",
    "bs(x, df=5)",
    "bs(n, df=4, degree=1)",
    "bs(z, knots=[3, 5], degree=2)",
    "bs(x, df=4, include_intercept=True)",
    "bs(z, df=3, degree=0)",
    "cr(n, df=4)",
    "cr(z, df=3, constraints='center')",
    "cr(x, knots=[0], lower_bound=-1, upper_bound=1)",
]

factors = st.sampled_from(CATEGORIES) | st.sampled_from(NUMBERS)
terms = st.recursive(
    factors,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from([*"++*:/", "%in%"]), inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from("+*:"), inner)
        | st.builds("({} + {} + {})**2".format, factors, factors, factors)
    ),
    max_leaves=3,
)
formulas = st.builds(
    "y ~ {}{}{}".format,
    st.sampled_from(["", "0 + ", "-1 + "]),
    terms,
    st.sampled_from(["", " - 1", " + z - x", " + g:h"]),
)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=30)


def assert_equals_formulaic(text):
    expected = formulaic.model_matrix(text, TABLE).rhs
    encoder = learn(text, TABLE, **UNCHECKED)

    assert encoder.names == list(expected.columns)
    assert_allclose(dense(encoder, TABLE), expected.to_numpy(float), rtol=1e-9, atol=1e-10)
    positions = {str(term): list(at) for term, at in expected.model_spec.term_indices.items()}
    positions.pop("1", None)
    assert {term.name: term.positions.tolist() for term in encoder.terms} == positions


@pytest.mark.parametrize(
    "right",
    [
        *CATEGORIES,
        *NUMBERS,
        *["1", ".", ". - g", "(.)**2", "g:h:C(k)", "0 + g:h + C(k)", "x:g + z:g:h", "0 + g + 1"],
        *["(x + z + g + h)^3", "g/h/x", "x + -z + z - -n", "g*h - g", "h:bs(x, df=4):g"],
    ],
)
def test_each_construct_equals_formulaic(right):
    assert_equals_formulaic(f"y ~ {right}")


@seeded
@given(formulas)
def test_any_formula_equals_formulaic(text):
    assert_equals_formulaic(text)


@seeded
@given(formulas, st.booleans())
def test_json_round_trip_is_bit_identical(text, impute):
    encoder = learn(text, TABLE, impute=impute, **UNCHECKED)
    saved = json.dumps(to_plain(encoder), allow_nan=False, sort_keys=True)
    loaded = from_plain(json.loads(saved))
    new = sample_table(seed=1)
    new.loc[:3, ["x", "g"]] = np.nan

    assert loaded.names == encoder.names
    assert loaded.imputed == encoder.imputed
    assert to_plain(loaded) == to_plain(encoder)
    assert_array_equal(dense(loaded, new), dense(encoder, new))


@seeded
@given(formulas, st.lists(st.integers(0, len(TABLE)), max_size=4), st.booleans())
def test_chunks_equal_whole(text, cuts, impute):
    table = TABLE.sort_values(["g", "k"], ignore_index=True)
    if impute and "levels" not in text:
        table.loc[5:20, ["z", "g"]] = np.nan
    edges = [0, *sorted(cuts), len(table)]
    chunks = Chunks([table.iloc[a:b] for a, b in pairwise(edges)])

    whole = learn(text, table, impute=impute, **UNCHECKED)
    chunked = chunks.learn(text, impute=impute, **UNCHECKED)

    assert chunked.names == whole.names
    assert chunked.imputed == whole.imputed
    assert_allclose(dense(chunked, table), dense(whole, table), rtol=1e-9, atol=1e-10)
