"""`validate`, against the same work done step by step."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from support import fit_case, simulate

import logitkit as lk

FORMULA = "y ~ bs(a, df=4) + scale(b)"
OPTIONS = {"missing": "impute", "penalty": lk.Ridge(0.02)}


@pytest.fixture
def table(rng):
    X, y, _ = simulate("binary", 120, 2, rng)
    X[::7, 1] = np.nan
    return pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "ward": np.arange(120) % 3})


def test_the_bootstrap_repeats_the_whole_fit(table):
    result = lk.fit(FORMULA, table, **OPTIONS).validate(resamples=4, seed=5)

    rng, gaps = np.random.default_rng(5), []
    for _ in range(4):
        sample = table.iloc[rng.integers(120, size=120)]
        refit = lk.fit(FORMULA, sample, **OPTIONS)
        own, whole = (
            roc_auc_score(rows.y, refit.predict_proba(rows)[:, 1]) for rows in (sample, table)
        )
        gaps.append(own - whole)
    assert result.scores.loc["auc", "optimism"] == pytest.approx(np.mean(gaps))


def test_cross_validation_holds_out_whole_groups(table):
    model = lk.fit(FORMULA, table, **OPTIONS)
    held_out = np.empty((120, 2))
    for ward in range(3):
        refit = lk.fit(FORMULA, table[table.ward != ward], **OPTIONS)
        held_out[table.ward == ward] = refit.predict_proba(table[table.ward == ward])

    for groups in ("ward", table.ward):
        scores = model.validate("cv", resamples=3, groups=groups).scores["validated"]
        assert scores["log_loss"] == pytest.approx(log_loss(table.y, held_out))
        assert scores["auc"] == pytest.approx(roc_auc_score(table.y, held_out[:, 1]))


@pytest.mark.parametrize("method", ["bootstrap", "cv"])
def test_a_model_of_noise_is_found_out(method, rng):
    model = lk.fit(rng.standard_normal((200, 20)), np.arange(200) % 2)
    scores = model.validate(method, resamples=10).scores
    assert scores.loc["auc", "apparent"] > 0.65
    assert scores.loc["auc", "optimism"] > 0.1
    assert scores.loc["calibration_slope", "validated"] < 0.6


@pytest.mark.parametrize("method", ["bootstrap", "cv"])
@pytest.mark.parametrize("name", ["ucb_weights", "esoph_grouped", "housing_ordinal_weights"])
def test_counts_are_resampled_as_individuals(name, method):
    # Thousands of individuals leave little optimism; a few dozen rows would leave much.
    result = fit_case(name)[0].validate(method, resamples=4)
    assert abs(result.scores.loc["auc", "optimism"]) < 0.025
    assert not result.failed


def test_the_seed_decides_the_result(capsys):
    model = fit_case("womenlf_multinomial")[0]
    first = model.validate(resamples=2, seed=1, progress=True)
    assert "Validating: 1 of 2" in capsys.readouterr().err
    assert first.scores.equals(model.validate(resamples=2, seed=1).scores)
    assert not first.scores.equals(model.validate(resamples=2, seed=2).scores)


def test_separated_and_failed_resamples_are_counted_without_warnings():
    x, y = np.arange(8.0), np.array([0, 0, 0, 0, 0, 1, 0, 1])
    result = lk.fit(x, y).validate(resamples=15, seed=0)

    rng = np.random.default_rng(0)
    samples = [set(rng.integers(8, size=8)) for _ in range(15)]
    failed = sum(not rows & {5, 7} for rows in samples)
    overlapping = sum({5, 6} <= rows and bool(rows & {0, 1, 2, 3, 4, 7}) for rows in samples)
    assert result.failed == {"There was no row of 1 to fit to.": failed}
    assert result.separated == 15 - failed - overlapping
    assert f"separated in {result.separated} bootstrap samples" in str(result)
