"""Selection, shrinkage, sample size, two AUCs, tuning under imputation, and the checks' plots."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, ndtri
from support import reference_data

import logitkit as lk
from logitkit.display.names import Names
from logitkit.display.nomogram_points import nomogram
from logitkit.display.residual_plots import binned_residuals
from logitkit.tuning.candidates import Candidates

DATA = reference_data("birthwt")
FORMULA = "low ~ age + lwt + C(race) + smoke + ht + ui"
MODEL = lk.fit(FORMULA, DATA)


def noise(rng, rows=120, columns=20):
    data = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    return data.assign(y=rng.integers(0, 2, rows))


@pytest.mark.parametrize("direction", ["backward", "forward", "both"])
@pytest.mark.parametrize("family", ["binary", "multinomial", "ordinal"])
def test_skipping_candidates_changes_no_step(direction, family, rng, monkeypatch):
    data = noise(rng, 300, 6).assign(g=rng.choice(list("abc"), 300))
    latent = data.x0 + 0.3 * data.x1 * (data.g == "b") + 0.2 * data.x2 + rng.logistic(size=300)
    data["y"] = np.digitize(latent, [0] if family == "binary" else [-1, 1])
    call = {"formula": "y ~ . + x1:g", "data": data, "direction": direction, "family": family}
    quick = lk.select(**call)

    monkeypatch.setattr(Candidates, "of", staticmethod(Candidates))

    pd.testing.assert_frame_equal(quick.steps, lk.select(**call).steps, rtol=1e-8)


def test_a_selected_model_has_no_tests_and_is_validated_by_selecting_again(rng, tmp_path):
    model = lk.select("y ~ .", noise(rng, columns=25), direction="forward")
    model.save(tmp_path / "model.json")

    for one in (model, lk.load(tmp_path / "model.json")):
        assert one.odds_ratios()["p"].isna().all()
        assert one.steps["action"].tolist() == ["start", *["added"] * (len(one.coef) - 1)]
    auc = model.validate().scores.loc["auc"]
    assert auc["apparent"] > 0.68
    assert auc["validated"] < 0.6


def test_selection_uses_the_same_rows_for_every_candidate():
    data = DATA.assign(ftv=DATA.ftv.mask(DATA.index < 20))
    model = lk.select(f"{FORMULA} + ftv", data, criterion="bic")
    assert "ftv" not in model.coef
    assert model.nobs == len(DATA) - 20


@pytest.mark.parametrize(
    "options", [{"penalty": lk.Ridge(0.1)}, {"cluster": "age"}, {"weights": DATA.lwt / 7}]
)
def test_selection_is_refused_where_aic_is_undefined(options):
    with pytest.raises(lk.UnavailableError, match="undefined"):
        lk.select(FORMULA, DATA, **options)


def test_an_auc_gives_the_r_squared_of_normal_log_odds(rng):
    y = rng.random(400_000) < 0.2
    model = lk.fit(rng.normal(np.sqrt(2) * ndtri(0.75) * y)[:, None], y)
    simulated = -np.expm1((model.deviance - model.null_deviance) / len(y))
    plan = lk.sample_size(parameters=12, event_rate=0.2, auc=0.75)
    assert plan.r2_cox_snell == pytest.approx(simulated, abs=0.002)
    assert plan.n == plan.table["n"].max()


@pytest.mark.parametrize("offset", [None, "ptl"])
def test_shrinkage_scales_the_slopes_and_keeps_the_event_rate(offset, tmp_path):
    model = lk.fit(FORMULA, DATA, offset=offset)
    factor = 1 - (len(model.coef) - 1) / (model.null_deviance - model.deviance)
    model.recalibrate(slope="heuristic").save(tmp_path / "model.json")

    shrunken = lk.load(tmp_path / "model.json")

    assert_allclose(shrunken.coef[1:], factor * model.coef[1:])
    assert_allclose(shrunken.predict_proba(DATA)[:, 1].mean(), DATA.low.mean(), 1e-6)
    with pytest.raises(lk.UnavailableError, match="rescaled"):
        shrunken.conf_int()


def test_a_pooled_model_can_be_shrunken_and_saved(tmp_path):
    data = DATA.assign(lwt=DATA.lwt.mask(DATA.index % 5 == 0))
    model = lk.fit(FORMULA, data, missing=lk.MultipleImputation(3))
    model.recalibrate(slope=0.8).save(tmp_path / "model.json")
    assert_allclose(lk.load(tmp_path / "model.json").coef[1:], 0.8 * model.coef[1:])


def test_a_new_slope_calibrates_the_new_rows():
    train, test = lk.split(DATA, "low", test_size=0.4)
    found = lk.fit(FORMULA, train).recalibrate(test, slope=True).evaluate(test)
    assert_allclose([found.calibration_slope, found.calibration_intercept], [1, 0], atol=1e-6)


def test_shrinkage_takes_a_validation_of_the_same_model_only():
    validation = MODEL.validate("bootstrap", resamples=20)
    slope = validation.scores["validated"]["calibration_slope"]
    assert_allclose(MODEL.recalibrate(slope=validation).coef[1:], slope * MODEL.coef[1:])
    with pytest.raises(lk.DataError, match="another model"):
        lk.fit("low ~ age", DATA).recalibrate(slope=validation)


def test_two_aucs_are_compared_on_the_rows_that_both_score():
    small, data = lk.fit("low ~ age", DATA), DATA.assign(lwt=DATA.lwt.mask(DATA.index % 5 == 0))
    found, complete = (lk.compare_auc(small, MODEL, rows) for rows in (data, data.dropna()))
    assert_allclose(found, complete)
    assert found["auc_a"] == pytest.approx(small.evaluate(data.dropna()).auc)


def test_a_lead_that_overfitting_explains_is_not_tested(rng):
    data = noise(rng, columns=30)
    found = lk.compare_auc(lk.fit("y ~ x0", data), lk.fit("y ~ .", data), data)
    assert found["difference"] > 0.2
    assert np.isnan(found["p"])


def test_tuning_under_imputation_leaks_no_outcome(rng, tmp_path):
    data = noise(rng, 150, 4)
    gappy = data.mask((rng.random(data.shape) < 0.4) & (data.columns != "y"))

    tuned = lk.cross_validate("y ~ .", gappy, alphas=[1, 1e-4], missing=lk.MultipleImputation(4))

    assert tuned.alpha == 1
    assert tuned.model.nobs == len(data)
    tuned.path[1].save(tmp_path / "model.json")
    assert "stacked" in str(lk.load(tmp_path / "model.json").summary())
    assert tuned.path[1].margins(at={"x0": [0, 1]})["estimate"].notna().all()


def test_tuning_under_imputation_of_complete_rows_is_plain_tuning():
    plain = lk.cross_validate(FORMULA, DATA, alphas=10)
    imputed = lk.cross_validate(FORMULA, DATA, alphas=10, missing=lk.MultipleImputation(3))
    assert_allclose(imputed.scores, plain.scores, 1e-4)
    assert_allclose(imputed.model.coef, plain.model.coef, atol=1e-4)


def test_a_nomograms_points_add_up_to_the_prediction():
    model = lk.fit("low ~ rcs(age, 3) * smoke + log(lwt) + C(race)", DATA)
    found = nomogram(model._fitted, Names(model._fitted), None)
    case = {"age": 27, "smoke": 1, "lwt": 131, "race": 2}

    axes = [axis for axis in found.axes if axis.condition in ("", "smoke = 1")]
    total = sum(axis.points([case[axis.scale.variable]]) for axis in axes)

    assert len(axes) == 3
    assert_allclose(found.outcomes[0][1](total), logit(model.predict_proba(case)[..., 1]))
    assert model.plot.nomogram(ax=plt.Figure().add_subplot()).get_yticklabels()


def test_binned_residuals_show_a_missing_curve(rng):
    data = noise(rng, 4_000, 1)
    data["y"] = rng.random(4_000) < expit(data.x0 - 0.5 * data.x0**2)
    outside = {}
    for formula in ("y ~ x0", "y ~ x0 + I(x0**2)"):
        bins = binned_residuals(lk.fit(formula, data)._fitted, "x0", None)
        outside[formula] = (bins["residual"].abs() > bins["limit"]).mean()
    assert outside["y ~ x0"] > 0.2
    assert outside["y ~ x0 + I(x0**2)"] <= 0.1


def test_a_failed_check_comes_first_in_the_report(rng, tmp_path):
    data = noise(rng, 800, 1)
    data["y"] = np.digitize(rng.logistic(size=800) * np.exp(data.x0), [-1, 1])

    lk.fit("y ~ x0", data, family="ordinal").report(tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text()
    places = [page.index(text) for text in ("Read this first", "not proportional", "What was fit")]
    assert all(earlier < later for earlier, later in combinations(places, 2))
