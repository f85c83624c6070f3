"""Formulas that do not mean what they appear to are refused, with advice that works."""

import re

import numpy as np
import pandas as pd
import pytest
from formula_support import Chunks, dense, from_plain, learn, sample_table
from numpy.testing import assert_array_equal

import logitkit as lk
from logitkit.errors import DataError
from logitkit.formula.encoder_json import to_plain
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
        ("C(g, levels=['none', 'a', 'b', 'C'])", "baseline='a'"),
        ("I(k == (1 or 2))", "in full"),
        ("I((day > 2020-10-15) & (g == 'a'))", "in quotes"),
        ("I(n > '2020-10-15')", "holds numbers"),
        ("cut(day, [2020, 2021])", "dates in quotes"),
        ("C(j, contr.treatment(base=2))", "position"),
    ],
)
def test_misleading_formulas_are_refused_but_a_saved_one_still_opens(right, remedy):
    with pytest.raises(DataError, match=re.escape(remedy)):
        learn(f"y ~ {right}", TABLE)
    with pytest.raises(DataError, match=re.escape(remedy)):
        Chunks([TABLE[:30], TABLE[30:]]).learn(f"y ~ {right}")

    earlier = learn(f"y ~ {right}", TABLE, is_refit=True)
    assert_array_equal(dense(from_plain(to_plain(earlier)), TABLE), dense(earlier, TABLE))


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
        *(
            "x + x:z",
            "(g)**2",
            ". + k + C(k)",
            ". - n - n",
            "(. - n)**2 + n:(. - n)",
            "I(day > '2020-10-15' + 7)",
        ),
        *("C(g, levels=['none', 'a', 'b', 'C'], baseline='a')", "C(k, baseline=2)"),
    ],
)
def test_ordinary_formulas_pass(right):
    assert learn(f"y ~ {right}", TABLE, exclude=["j"]).cautions == []


def test_a_response_may_share_some_of_its_columns():
    assert learn("I(x > z) ~ z", TABLE).names == ["Intercept", "z"]
    with pytest.raises(DataError, match="from itself"):
        learn("I(x > 0) ~ x + z", TABLE)


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [
        ("I((k == 1 or 2) & (x > 0)) ~ z", "in full"),
        ("I((day > 2020-10-15) & (x > 0)) ~ z", "in quotes"),
        ("I((g == 'a') | (g == 'B')) ~ z", "No row has 'B'"),
        ("y ~ x + (1 + x*x | n)", "I(x**2)"),
        ("y ~ woe(x, monotone=True) * g", "cannot be kept in the interaction"),
    ],
)
def test_every_part_of_a_formula_is_checked(formula, remedy):
    with pytest.raises(DataError, match=re.escape(remedy)):
        lk.fit(formula, TABLE)


def test_a_resample_may_lack_a_level_that_the_formula_names():
    table = TABLE.assign(g=TABLE["g"].mask(TABLE.index == 0, "rare"))
    model = lk.fit("y ~ x + I((g == 'rare') | (g == 'a'))", table)
    assert not model.validate(resamples=10).failed


@pytest.mark.parametrize("term", ["C(id % 10)", "I(id // 10)", "I(id - 1e18)"])
def test_arithmetic_that_would_lose_digits_is_refused(term):
    table = sample_table()
    short, long = (table.assign(id=start + table.n) for start in (10**15, 10**18))
    learn(f"y ~ {term}", short).encode(short)
    with pytest.raises(DataError, match=r"'id' has whole numbers too long.*\(1.0 \* id\)"):
        learn(f"y ~ {term}", long).encode(long)
    learn(f"y ~ {term.replace('id', '(1.0 * id)')}", long).encode(long)


def test_the_advice_on_an_option_that_cut_lacks_works():
    table = TABLE.assign(y=TABLE["x"] + TABLE["my col"] > 0)
    with pytest.raises(DataError, match=r"Remove it or, .* write x in place of cut\(x, \[0\]\)"):
        lk.fit("y ~ woe(cut(x, [0]), monotone=True)", table)
    for advised in ("woe(cut(x, [0]))", "woe(x, monotone=True)"):
        assert lk.fit(f"y ~ {advised}", table).coef.iloc[1] > 0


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


@pytest.mark.parametrize("twin", ["A", "a ", "a.", "\uff41"])
@pytest.mark.parametrize("term", ["g", "woe(g)"])
def test_one_level_in_two_spellings_is_refused_unless_declared(twin, term):
    table = TABLE.assign(g=TABLE["g"].mask(TABLE.index < 10, twin))
    with pytest.raises(DataError, match=r"look like one level.*C\(g\)"):
        lk.fit(f"y ~ {term}", table)
    assert lk.fit(f"y ~ {term.replace('g', 'C(g)')}", table).nobs == len(table)


@pytest.mark.parametrize("dot", [".", "woe(.)"])
def test_the_advice_on_declaring_a_category_works_after_a_dot(dot):
    table = TABLE[["y", "g"]].assign(g=TABLE["g"].mask(TABLE.index < 10, "A"))
    with pytest.raises(DataError, match=re.escape("- g + C(g)")):
        lk.fit(f"y ~ {dot}", table)
    assert len(lk.fit(f"y ~ {dot} - g + C(g)", table).coef) == 4


def test_the_capitals_of_a_genotype_tell_its_levels_apart():
    assert len(learn("y ~ g", TABLE.assign(g=np.resize(["AA", "Aa", "aa"], 80))).names) == 3


def test_a_level_needs_no_quotes():
    bare = learn("y ~ C(g, levels=[a, b, C], baseline=b)", TABLE)
    assert (bare.levels["g"], bare.baselines["g"]) == (["a", "b", "C"], "b")
