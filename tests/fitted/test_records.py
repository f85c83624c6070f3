"""One row from a dict is scored without a table, and just as a table of that row would be."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import quiet_fit

import logitkit as lk
from logitkit.formula import Encoder, column_coding

MODELS = [
    ("y ~ x + g + flag + day", {}),
    ("y ~ 0 + g + g:x + C(k)", {}),
    ("y ~ ns(x, df=3) * g + poly(z, 2):k + bs(z, df=4)", {}),
    ("y ~ log(z) * g + I(x > 0) + I(g == 'b'):x + scale(x + k) + C(k % 2)", {}),
    ("y ~ cut(x, [0.1, 1]) + cut(z, [1], right=False) + woe(g) + woe(k) + bin(day)", {}),
    ("y ~ C(rare, min_count=30) + x", {"missing": "impute"}),
    ("y ~ x + z + k + g", {"penalty": lk.Lasso(0.05)}),
    ("y ~ x + certain", {}),
    ("y ~ x + z + total", {}),
    ("y ~ g:C(k) + x", {"penalty": lk.Ridge(0.1)}),
    ("grade ~ x * g", {"family": "ordinal"}),
    ("grade ~ rcs(x, 3) + g", {"family": "multinomial"}),
]
ODD_VALUES = [None, np.nan, np.inf, -1, 0.1, 1, True, 2**60, 10**400, "1", "new", "", [1.0]]


@pytest.fixture
def data(rng):
    x, z = rng.normal(size=400), rng.lognormal(size=400)
    y = rng.logistic(size=400) < x
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, 400) + 20 * y, "D")
    return pd.DataFrame({"x": x, "z": z, "total": x + z, "y": y}).assign(
        g=rng.choice(list("abc"), 400),
        k=rng.integers(1, 4, 400),
        flag=rng.random(400) < 0.5,
        day=days.strftime("%Y-%m-%d"),
        rare=rng.choice(list("pqrs"), 400, p=[0.5, 0.44, 0.03, 0.03]),
        certain=np.where(y & (z > 1), "yes", "no"),
        grade=np.digitize(x + rng.logistic(size=400), [-1, 1]),
    )


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_ordinary_rows_need_no_table(formula, options, data, monkeypatch):
    monkeypatch.setattr(column_coding, "MAX_FULL_CROSS", 4)
    model = quiet_fit(formula, data, **options)
    rows = data[:40].assign(g=[*data.g[:39], "new"])
    expected = model.predict_proba(rows, unseen="baseline")

    monkeypatch.delattr(Encoder, "encode")
    found = [model.predict_proba(row, unseen="baseline") for row in rows.to_dict("records")]

    assert_allclose(np.vstack(found), expected, rtol=1e-12)


@pytest.mark.parametrize("unseen", ["error", "baseline"])
@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_odd_values_give_the_results_and_errors_of_a_table(formula, options, unseen, data):
    model, row = quiet_fit(formula, data, **options), data[:1].to_dict("records")[0]

    def outcome(given):
        with warnings.catch_warnings(action="error"):
            try:
                return model.predict_proba(given, unseen=unseen)
            except (lk.DataError, lk.DataWarning) as error:
                return str(error)

    class General(dict):
        """Only a plain dict takes the short path."""

    for name in row.keys() & re.findall(r"\w+", formula.split("~")[1]):
        absent = {key: value for key, value in row.items() if key != name}
        for changed in (absent, *(row | {name: value} for value in ODD_VALUES)):
            found, expected = outcome(changed), outcome(General(changed))
            if isinstance(expected, str):
                assert found == expected
            else:
                assert_allclose(found, expected, rtol=1e-12)
