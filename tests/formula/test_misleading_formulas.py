"""Formulas that fit, but do not mean what they appear to."""

import numpy as np
import pandas as pd
import pytest
from formula_support import learn, sample_table

from logitkit.errors import DataError, DataWarning
from logitkit.text import Spelling

TABLE = sample_table().assign(day=pd.date_range("2020-09-01", periods=80), j=np.arange(80) % 3)


@pytest.mark.parametrize(
    ("right", "remedy"),
    [
        ("x + x*x", "I(x**2)"),
        ("x:z:x", "I(x**2)"),
        ("x*(x + z)", "I(x**2)"),
        (". + `my col`:`my col`", "I(`my col`**2)"),
        ("log(z)*log(z)", "I(log(z)**2)"),
        ("x + (x-1)^2", "I((x - 1)**2)"),
        ("(x + 1)**3", "I((x + 1)**3)"),
        ("(x - z)^2", "I((x - z)**2)"),
        ("x/z", "I(x / z)"),
        ("1/z", "I(1 / z)"),
        ("(x + n)/log(z)", "I((x + n) / log(z))"),
        ("x - z", "'- z' does nothing"),
        ("C(k) + x - k", "'- k' does nothing"),
        (". - x:z", "'- x:z' does nothing"),
        ("g*(x - 1)", "I(x - 1)"),
        (".**2 - n", "(. - n)"),
        (". + C(k)", ". - k + C(k)"),
        ("x + I(y*x)", "from itself"),
        ("I((g == 'A') | (x > 0))", "No row has 'A'"),
        ("I(k == 1 or 2)", "in full"),
        ("I(~x > 3)", "I(~(x > 3))"),
        ("I(day > 2020-10-15)", "in quotes"),
        ("I(n == 1234567890123456789)", "in quotes"),
        ("C(g, levels=['none', 'a', 'b', 'C'])", "such as 'a'"),
        ("C(j, contr.treatment(base=2))", "position"),
    ],
)
def test_misleading_formulas_get_a_caution(right, remedy):
    assert remedy in " ".join(learn(f"y ~ {right}", TABLE).cautions)


@pytest.mark.parametrize(
    "right",
    [
        *("(x + z + g)^2", "x*z - x:z", "x*z - x", "(x + z)*(x + z)", "(x + z + n)^3 - x:z:n"),
        *("x - 1", "0 + x - 1", "1 + x", "(1 + x):g", "g/x", "flag/x", "C(k)/(x + z)", "x %in% z"),
        *(
            ". - n - y - j",
            "x * .",
            "x*(. - x)",
            "(. - n)^2",
            ". - x + g:x",
            ". - k + C(k)",
            ". - x*z",
        ),
        *("x + I(x**2) + I(x*x*x)", "x*I(x**2)", "k + C(k)", "I(0 < x < 1)", "I(g != 'a')"),
        *("I(day > '2020-10-15')", "C(k, contr.treatment(base=2))", "C(k, levels=[3, 2, 1, 0])"),
    ],
)
def test_ordinary_formulas_get_none(right):
    assert learn(f"y ~ {right}", TABLE, exclude=["j"]).cautions == []


def test_a_response_may_share_some_of_its_columns():
    assert not learn("I(x > z) ~ z", TABLE).cautions
    assert learn("I(x > 0) ~ x + z", TABLE).cautions


@pytest.mark.parametrize("term", ["C(id % 10)", "I(id // 10)", "I(id - 1e18)"])
def test_arithmetic_on_long_whole_numbers_warns_of_lost_digits(term):
    table = sample_table()
    learn(f"y ~ {term}", table.assign(id=10**15 + table.n)).encode(
        table.assign(id=10**15 + table.n)
    )
    table = table.assign(id=10**18 + table.n)
    with pytest.warns(DataWarning, match="'id' has whole numbers too long"):
        learn(f"y ~ {term}", table).encode(table)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("y ~ x + offset(z)", "--offset column"),
        ("y ~ isna(x)", "--missing impute"),
        ("y ~ x + strata(g)", "--strata column"),
        ("y ~ my col", "single quotes around the formula"),
    ],
)
def test_advice_on_the_command_line_names_flags(text, advice, monkeypatch):
    monkeypatch.setattr(Spelling, "as_flags", True)
    with pytest.raises(DataError, match=advice):
        learn(text, sample_table())
