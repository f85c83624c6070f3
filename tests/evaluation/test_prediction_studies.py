"""Calibration, intervals, net benefit and segments, against rms and hand formulas."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit

import logitkit as lk

CASES = Path(__file__).parents[1] / "cases"
R = json.loads((CASES / "prediction/expected.json").read_text())
INTERVALS = [
    f"{name}_ci"
    for name in (
        *("sensitivity", "specificity", "observed_expected"),
        *("calibration_slope", "calibration_intercept"),
    )
]
Z = 1.959963984540054


@pytest.fixture(scope="module")
def study():
    pima = pd.read_csv(CASES / "reference/data/pima.csv")
    pima["y"] = (pima["type"] == "Yes") * 1
    return lk.fit("y ~ glu + ped + age", pima[:120]), pima[120:].reset_index(drop=True)


def test_measures_and_intervals_match_r(study):
    model, test = study
    result = model.evaluate(test, threshold=0.3)

    found = result.gini, result.calibration_slope, result.brier
    assert_allclose(found, [R["val_prob"][name] for name in ("Dxy", "Slope", "Brier")], rtol=1e-5)
    for name in set(INTERVALS) & R.keys():
        assert_allclose(getattr(result, name), R[name], rtol=1e-6)
    for name, expected in R["clustered"].items():
        # R's is the plain sandwich with the normal, which is too narrow for so few uneven clusters.
        lower, upper = getattr(model.evaluate(test, cluster="npreg"), name)
        assert lower + upper == pytest.approx(sum(expected), rel=1e-6)
        assert 1 < (upper - lower) / (expected[1] - expected[0]) < 1.5
    curve = result.calibration_curve
    smooth = np.interp(curve["predicted"], R["lowess"]["x"], R["lowess"]["y"])
    assert_allclose(curve["observed"], smooth.clip(0, 1), atol=1e-7)


def test_corrected_curve_matches_rms_calibrate():
    data = pd.read_csv(CASES / "reference/data/birthwt.csv")
    model = lk.fit("low ~ age + lwt + C(race) + smoke + ht + ui + ptl + ftv", data)
    curve, expected = model.validate(resamples=150).calibration, R["calibrate"]

    # rms's lowess skips nearby points, and its bootstrap samples are other ones.
    for name, tolerance in (("apparent", 0.002), ("validated", 0.02)):
        values = np.interp(curve["predicted"], expected["predicted"], expected[name])
        assert_allclose(curve[name], values, atol=tolerance)
    assert (curve["apparent"] - curve["validated"]).iloc[-1] > 0.08


def test_counts_follow_hand_formulas(study):
    model, test = study
    p, y = model.predict_proba(test)[:, 1], test["y"].to_numpy() == 1
    result = model.with_costs({"false_positive": 3, "false_negative": 7}).evaluate(test)

    assert result.sensitivity == pytest.approx((p[y] >= 0.3).mean())
    assert result.specificity == pytest.approx((p[~y] < 0.3).mean())
    assert result.total_cost == 3 * (p[~y] >= 0.3).sum() + 7 * (p[y] < 0.3).sum()
    assert model.evaluate(test).total_cost is None
    reach = Z * np.sqrt((1 - y.mean()) / y.sum())
    assert_allclose(result.observed_expected_ci, y.sum() / p.sum() * np.exp([-reach, reach]))
    for row in result.net_benefit([0, 0.2, p[0], 0.999]).itertuples():
        gains = np.where(y, 1, -row.threshold / (1 - row.threshold))
        assert_allclose([row.model, row.all], [(gains * (p >= row.threshold)).mean(), gains.mean()])
    tenths = y[np.argsort(-p)].reshape(10, -1)
    assert_allclose(result.bands[["count", "events"]], [[18, events] for events in tenths.sum(1)])
    assert_allclose(result.bands["lower"], np.sort(p)[::18][::-1])


def test_weights_and_trials_equal_repeated_rows(study, rng):
    model, test = study
    counts = rng.integers(0, 4, (2, len(test)))
    both = pd.concat([test.assign(y=label, w=counts[label]) for label in (0, 1)], ignore_index=True)
    repeated = model.evaluate(both.loc[both.index.repeat(both["w"])])
    grouped = test.assign(y=counts[1], n=counts.sum(axis=0))

    for result in (model.evaluate(both, weights="w"), model.evaluate(grouped, trials="n")):
        for name in (*INTERVALS, "calibration_curve", "bands"):
            assert_allclose(getattr(result, name), getattr(repeated, name), atol=1e-7)
        assert_allclose(result.net_benefit(), repeated.net_benefit(), atol=1e-12)


def test_copies_of_a_row_in_one_cluster_add_nothing(study):
    model, test = study
    once = model.evaluate(test, cluster=test.index)
    copies = test.loc[test.index.repeat(3)]
    thrice = model.evaluate(copies, cluster=copies.index)

    for name in INTERVALS:
        assert_allclose(getattr(thrice, name), getattr(once, name), atol=1e-7)
    plain = model.evaluate(test)  # with clusters of one row, only t and the jackknife differ
    assert np.ptp(once.sensitivity_ci) == pytest.approx(np.ptp(plain.sensitivity_ci), rel=0.04)
    assert_allclose(once.calibration_curve, plain.calibration_curve, atol=0.03)


def test_band_covers_the_true_curve(rng):
    x = rng.normal(size=(3_000, 1))  # more distinct probabilities than the smoother keeps
    model = lk.fit(x, rng.random(len(x)) < expit(x[:, 0] - 1))
    p = model.predict_proba(x)[:, 1]
    curves = [model.evaluate(x, rng.random(len(x)) < p).calibration_curve for _ in range(100)]

    covered = [one["predicted"].between(one["lower"], one["upper"]).mean() for one in curves]
    assert 0.92 < np.mean(covered) < 0.98


def test_segments_equal_separate_evaluations(study, tmp_path):
    model, test = study
    test = test.assign(group=np.where(test["age"] > 30, "older", "younger"), w=test.index % 3)
    test.loc[:19, "group"], test.loc[20:29, "glu"] = None, np.nan
    table = model.evaluate(test, by="group", weights="w", cluster="npreg")

    assert len(table) == 3
    for (_, part), (_, row) in zip(
        test.groupby("group", dropna=False), table.iterrows(), strict=True
    ):
        alone = model.evaluate(part, weights="w", cluster="npreg")
        for name in ("nobs", "gini", "brier", "specificity", "calibration_slope"):
            assert row[name] == pytest.approx(getattr(alone, name))
        assert_allclose(row[["auc_lower", "auc_upper"]], alone.auc_ci)
    test.to_csv(path := tmp_path / "test.csv", index=False)
    for data, by in ((path, "group"), (test, test["group"])):
        assert_frame_equal(model.evaluate(data, by=by, weights="w", cluster="npreg"), table)
    crossed = model.evaluate(test, by=["group", "y"])
    assert crossed.index.names == ["group", "y"]
    assert crossed["auc"].isna().all()
    assert model.evaluate(by=np.arange(120) % 2)["nobs"].tolist() == [60, 60]


def test_several_classes_get_a_curve_each_and_no_net_benefit():
    model = lk.fit("species ~ body_mass_g", lk.datasets.penguins())
    result = model.evaluate()

    assert result.calibration_curve["class"].unique().tolist() == model.classes
    assert model.validate("cv", resamples=3).plot().get_legend_handles_labels()[1] == model.classes
    assert model.evaluate(by="island")["nobs"].sum() == model.nobs
    for ask in (model.plot.decision_curve, lambda: result.sensitivity_ci):
        with pytest.raises(lk.UnavailableError, match="two classes"):
            ask()


def test_decision_curve_draws_the_net_benefit(study):
    model, test = study
    ax = model.plot.decision_curve(test, thresholds=[0.1, 0.2, 0.5])

    expected = model.evaluate(test).net_benefit([0.1, 0.2, 0.5])[["model", "all", "none"]]
    assert_allclose([line.get_ydata() for line in ax.get_lines()], expected.T)
    with pytest.raises(lk.DataError, match="below 1"):
        model.plot.decision_curve(test, thresholds=[10, 20])
