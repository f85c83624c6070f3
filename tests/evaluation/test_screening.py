"""`screen`, and the plot of a variable's bins."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.app import app

LOANS = lk.datasets.loans()


def test_information_value_and_gini_are_the_textbook_ones():
    table = lk.screen("Status ~ .", LOANS, event="bad")
    shares = pd.crosstab(LOANS.Home.fillna("?"), LOANS.Status, normalize="columns")
    expected = ((shares.bad - shares.good) * np.log(shares.bad / shares.good)).sum()

    assert table.loc["Home", "information_value"] == pytest.approx(expected)
    assert table.index[0] == "Seniority"
    assert table.information_value.is_monotonic_decreasing
    assert_allclose(table.missing, LOANS.isna().mean()[table.index])
    auc = lk.fit("Status ~ bin(Income)", LOANS).evaluate().auc
    assert table.loc["Income", "gini"] == pytest.approx(2 * auc - 1)


def test_weights_count_as_rows_and_detail_adds_up():
    counts = np.arange(len(LOANS)) % 3
    formula = "Status ~ Job + bin(Income, monotone=True) + cut(Income, [99]) + log(Price) + C(Time)"
    detail = lk.screen(formula, LOANS, weights=counts, detail=True)
    repeated = lk.screen(formula, LOANS.loc[LOANS.index.repeat(counts)])

    sums = detail.groupby("variable", sort=False).sum()
    assert_allclose(sums.information_value, repeated.information_value)
    assert (sums.n == counts.sum()).all()


def test_the_held_out_value_of_noise_is_near_zero_and_that_of_a_real_variable_is_not(rng):
    rows = pd.DataFrame({"x": rng.normal(size=3000), "zip": rng.integers(150, size=3000)})
    rows["y"] = 0.45 * rows.x + rng.logistic(size=3000) > 1

    table = lk.screen("y ~ x + C(zip)", rows)

    assert table.information_value.min() > 0.12
    assert table.held_out["x"] == pytest.approx(0.45**2, abs=0.08)
    assert abs(table.held_out.drop("x").item()) < 0.06


def test_a_variable_of_clusters_is_judged_on_other_clusters(rng):
    ward = np.repeat(np.arange(40), 50)
    rows = pd.DataFrame({"ward": ward, "x": rng.normal(size=40)[ward]})
    rows["y"] = rng.normal(0, 1.5, 40)[ward] + rng.logistic(size=2000) > 0

    singly, together = (
        lk.screen("y ~ x", rows, cluster=one).held_out["x"] for one in (None, "ward")
    )

    assert together < singly / 2


@pytest.mark.parametrize("digits", [0, 3])
def test_the_scale_of_sampling_weights_buys_no_bins(digits, rng):
    rows = pd.DataFrame({"x": rng.normal(size=500), "y": rng.random(500) < 0.4})
    weights = rng.lognormal(7, 0.3, 500).round(digits)

    large, small = (
        lk.screen("y ~ x", rows, weights=w) for w in (weights, weights / weights.mean())
    )

    assert_allclose(large, small, atol=1e-6)


def test_what_cannot_be_screened_is_named():
    with pytest.warns(lk.DataWarning, match=r"Not ranked: 'id', 'empty'.*identifier"):
        table = lk.screen(
            "Status ~ .", LOANS.assign(id="n" + LOANS.index.astype(str), empty=np.nan)
        )
    assert table.information_value.isna().tolist() == [False] * 13 + [True] * 2
    with pytest.raises(lk.DataError, match="two classes"):
        lk.screen("Home ~ Age", LOANS)
    with pytest.raises(lk.DataError, match="no use for Age:Time"):
        lk.screen("Status ~ Age * Time", LOANS)


def test_command_prints_the_same_table(tmp_path):
    LOANS.to_csv(path := tmp_path / "loans.csv", index=False)
    result = CliRunner().invoke(
        app, ["screen", str(path), "Status ~ bin(.) - Age", "--event", "bad"]
    )
    printed = pd.read_csv(io.StringIO(result.stdout), index_col="variable")
    assert_allclose(printed, lk.screen("Status ~ bin(.) - Age", LOANS, event="bad"))


def test_plot_of_a_loaded_model_shows_each_bins_event_rate(tmp_path):
    formula = "Status ~ woe(Income, monotone=True) + bin(Home) + Age"
    lk.fit(formula, LOANS, event="bad").save(tmp_path / "model.json")
    model = lk.load(tmp_path / "model.json")
    ax = model.plot.bins("Income", ax=Figure().add_subplot())

    expected = lk.screen(formula, LOANS, event="bad", detail=True).loc["Income"]
    assert_allclose([bar.get_width() for bar in ax.patches], expected.event_rate)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(expected.index)
    with pytest.raises(lk.DataError, match=r"'Age' has no bins\. Choose one of 'Income', 'Home'"):
        model.plot.bins("Age")
    model.report(tmp_path / "report.html")
    assert 'alt="Bins of Home"' in (tmp_path / "report.html").read_text()
