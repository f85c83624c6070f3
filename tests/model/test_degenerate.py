"""Models with nothing to say about a variable, or about any, still answer every question."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import logitkit as lk

pytestmark = pytest.mark.filterwarnings("ignore::logitkit.errors.DataWarning")

# Every value of x has the same outcomes, so it gets one bin.
DATA = pd.DataFrame(
    {
        "x": np.repeat(np.arange(-5.0, 5), 6),
        "z": np.tile([0, 0, 0, 1, 1, 1], 10),
        "y": np.tile([0, 0, 1, 0, 1, 1], 10),
    }
)


@pytest.mark.parametrize("term", ["bin(x)", "woe(x)"])
def test_a_variable_with_one_bin_has_a_flat_effect(term):
    model = lk.fit(f"y ~ {term} + z", DATA)
    assert_allclose(model.effect("x")["probability"], 0.5)
    assert model.plot.curve("x", ax=Figure().add_subplot()).get_xscale() == "linear"
    crude = model.odds_ratios(crude=True).set_index("term")
    assert_allclose(crude.loc["z", "crude_odds_ratio"], 4)


@pytest.mark.parametrize("as_matrix", [False, True])
def test_a_model_whose_every_coefficient_is_fixed_has_exact_predictions(as_matrix):
    rows = DATA[["z"]].to_numpy() if as_matrix else DATA
    given = (rows, DATA["y"]) if as_matrix else ("y ~ z", rows)
    model = lk.fit(*given, intercept=False, bounds=(0, 0))
    assert_allclose(model.predict_interval(rows)[["lower", "upper"]], 0.5)


def test_no_rows_are_explained_with_an_offset():
    parts = lk.fit("y ~ z", DATA, offset="x").explain(DATA[:0])
    assert parts.empty
    assert list(parts) == ["(baseline)", "z", "(offset)"]


def test_a_summary_says_when_it_falls_back_to_wald_intervals(monkeypatch):
    monkeypatch.setattr("logitkit.inference.profile.MOST_TRIALS", 0)
    summary = lk.fit("y ~ z", DATA, penalty=lk.Firth()).summary()
    assert "Wald intervals and p-values: the profile likelihood could not" in summary
