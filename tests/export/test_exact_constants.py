"""A row that lies on an edge, a level or a constant of the formula is read as in Python."""

import numpy as np
import pandas as pd
import pytest
from export_support import ENGINES, assert_scores_alike, run_sql
from numpy.testing import assert_allclose
from support import quiet_fit

# Decimals that SQLite 3.40 on x86 reads as a neighbour of the nearest double.
MISREAD = [
    0.111061,
    0.105441,
    -12.34568873,
    0.736129807990967,
    1.411135826779444e-10,
]
HUGE = 2.75668821063898e23  # likewise, but too long to be a level or to be tested for equality


def around(value):
    return [value / 2, np.nextafter(value, 0), value, np.nextafter(value, 2 * value), 2 * value]


def fitted(term, value):
    x = np.repeat([value / 2, value, 2 * value], 20)
    y = np.concatenate([np.arange(20) < events for events in (3, 10, 16)])
    return quiet_fit("y ~ " + term.format(c=repr(value)), pd.DataFrame({"x": x, "y": y}))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "term", ["cut(x, [{c}])", "cut(x, [{c}], right=False)", "C(x)", "I(x == {c})", "sign(x - {c})"]
)
def test_a_value_and_its_neighbours_fall_on_the_same_sides(engine, term, tmp_path):
    for value in [*MISREAD, HUGE] if term.startswith(("cut", "sign")) else MISREAD:
        rows = pd.DataFrame({"x": around(value)})
        assert_scores_alike(fitted(term, value), rows, engine, tmp_path)


@pytest.mark.parametrize("value", MISREAD[:3])
def test_sqlite_reads_a_decimal_that_is_stored_as_text(value):
    model, numbers = fitted("I(x == {c})", value), [value, -value, 2 * value, 0.5, 3.0]
    scored = run_sql(model, pd.DataFrame({"x": [*map(repr, numbers)]}), "sqlite")

    expected = model.predict_proba(pd.DataFrame({"x": numbers}))[:, 1]
    assert_allclose(scored["probability"].astype(float), expected)
