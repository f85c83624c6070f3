"""Every Wald interval and test takes its distribution from the covariance."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import logitkit as lk

pytestmark = pytest.mark.filterwarnings("ignore:The `p` of")
PENGUINS = lk.datasets.penguins().dropna()
DF = 7
T = stats.t.ppf(0.975, DF)


@pytest.fixture(scope="module")
def model():
    model = lk.fit("sex ~ island + bill_length_mm", PENGUINS, cov="HC0")
    model._fitted.known_covariance = replace(model._fitted.covariance(), df=DF)
    return model


def two_sided(statistics):
    return 2 * stats.t.sf(np.abs(statistics), DF)


def test_coefficients_and_odds_ratios_use_t(model):
    upper, p = model.coef + T * model.se, two_sided(model.coef / model.se)
    odds, account = model.odds_ratios().query("not is_baseline"), model.summary().account
    (table,) = account.tables
    rows = table.rows

    assert_allclose(model.conf_int()["upper"], upper)
    assert_allclose(odds["upper"], np.exp(upper)[1:])
    assert_allclose(odds["p"], p[1:])
    assert table.headings[3:7] == ["t", "p", "95% lower", "upper"]
    assert_allclose([float(row[4]) for row in rows], p, atol=5e-5)
    assert_allclose([float(row[6]) for row in rows], upper, atol=5e-5)


def test_contrasts_and_marginal_effects_use_t(model):
    for table in (model.contrast("island"), model.marginal_effects()):
        assert_allclose(table["upper"], table["estimate"] + T * table["se"])
        assert_allclose(table["p"], two_sided(table["t"]))


def test_intervals_of_probabilities_use_t(model):
    rows = model.predict_interval(PENGUINS.head())
    normal = lk.fit("sex ~ island + bill_length_mm", PENGUINS, cov="HC0")
    ours, theirs = (
        special.logit(table["upper"]) - special.logit(table["probability"])
        for table in (model.effect("island"), normal.effect("island"))
    )

    assert_allclose(special.logit(rows["upper"]), rows["log_odds"] + T * rows["se"])
    assert_allclose(ours / theirs, T / stats.norm.ppf(0.975))


def test_joint_tests_use_f(model):
    test = model.wald_test("island")
    expected = stats.f.sf(test["chi2"] / 2, 2, DF)
    smaller = lk.fit("sex ~ bill_length_mm", PENGUINS, cov="HC0")

    assert_allclose(test["p"], expected)
    assert_allclose(model.anova().loc["island", "wald_p"], expected)
    assert_allclose(lk.compare(smaller, model).loc[2, "wald_p"], expected)


def test_a_saved_model_keeps_its_degrees_of_freedom(model, tmp_path):
    model.save(tmp_path / "model.json")

    assert_allclose(lk.load(tmp_path / "model.json").conf_int()["upper"], model.coef + T * model.se)
