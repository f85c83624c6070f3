"""`validate`, against the same work done step by step."""

import pickle
import warnings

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
    result = lk.fit(FORMULA, table, **OPTIONS).validate("bootstrap", resamples=4, seed=5)

    rng, gaps = np.random.default_rng(5), []
    for _ in range(4):
        sample = table.iloc[rng.integers(120, size=120)]
        refit = lk.fit(FORMULA, sample, **OPTIONS)
        own, whole = (
            roc_auc_score(rows.y, refit.predict_proba(rows)[:, 1]) for rows in (sample, table)
        )
        gaps.append(own - whole)
    assert result.scores.loc["auc", "optimism"] == pytest.approx(np.mean(gaps))


@pytest.mark.parametrize("penalty", [None, lk.Ridge(0.05)])
def test_encoding_once_equals_learning_the_levels_in_each_resample(table, penalty):
    """Some resamples lack the baseline level, and so must choose another."""
    table = table.dropna().reset_index(drop=True)
    table["site"] = np.where(table.index < 2, "a", np.where(table.ward == 0, "b", "c"))
    table.loc[:1, "y"] = [0, 1]
    formula, size = "y ~ a + b + site + C(ward):a", len(table)
    result = lk.fit(formula, table, penalty=penalty).validate("bootstrap", resamples=12, seed=1)

    rng, gaps, lacking = np.random.default_rng(1), [], 0
    for _ in range(12):
        sample = table.iloc[rng.integers(size, size=size)]
        lacking += "a" not in set(sample.site)
        with warnings.catch_warnings(action="ignore", category=lk.SeparationWarning):
            refit = lk.fit(formula, sample, penalty=penalty)
        own, whole = (
            np.mean((refit.predict_proba(rows, unseen="baseline")[:, 1] - rows.y) ** 2)
            for rows in (sample, table)
        )
        gaps.append(own - whole)
    assert 0 < lacking < 12
    assert result.scores.loc["brier", "optimism"] == pytest.approx(np.mean(gaps))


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
    result = lk.fit(x, y).validate("bootstrap", resamples=15, seed=0)

    rng = np.random.default_rng(0)
    samples = [set(rng.integers(8, size=8)) for _ in range(15)]
    failed = sum(not rows & {5, 7} for rows in samples)
    overlapping = sum({5, 6} <= rows and bool(rows & {0, 1, 2, 3, 4, 7}) for rows in samples)
    assert result.failed == {"There was no row of 1 to fit to.": failed}
    assert result.separated == 15 - failed - overlapping
    assert f"separated in {result.separated} bootstrap samples" in str(result)


def noise(rng, rows, columns):
    table = pd.DataFrame(rng.standard_normal((rows, columns))).add_prefix("x")
    return table.assign(y=np.arange(rows) % 2)


def validated_auc(result):
    return result.scores.loc["auc", "validated"]


@pytest.mark.parametrize(
    ("reason", "formula", "shape", "options"),
    [
        ("200 coefficients for 50", "y ~ .", (100, 200), {"penalty": lk.Ridge(0.5)}),
        ("overfitting", "y ~ .", (400, 30), {}),
        ("bins were learned", "y ~ woe(x0) + woe(x1) + woe(x2)", (400, 3), {}),
    ],
)
def test_by_default_noise_is_not_flattered(reason, formula, shape, options, rng):
    models = [lk.fit(formula, noise(rng, *shape), **options) for _ in range(5)]
    results = [model.validate(resamples=10) for model in models]
    assert all(one.method == "cv" and reason in one.notes[0] for one in results)
    assert np.mean([*map(validated_auc, results)]) < 0.55
    assert models[0].validate("bootstrap", resamples=2).method == "bootstrap"


@pytest.mark.parametrize("is_matrix", [False, True])
def test_a_selection_of_terms_is_repeated(is_matrix, rng):
    aucs = []
    for table in (noise(rng, 200, 100) for _ in range(3)):
        given = (table.drop(columns="y").to_numpy(), table.y) if is_matrix else ("y ~ .", table)
        result = lk.fit(*given, penalty=lk.Lasso(0.05)).refit().validate(resamples=5)
        aucs.append(result.scores.loc["auc", ["apparent", "validated"]])
    apparent, validated = np.mean(aucs, axis=0)
    assert apparent > 0.7
    assert validated < 0.57


def test_overfitting_to_clusters_is_found_although_rows_are_many(rng):
    wards = noise(rng, 60, 10).assign(ward=np.arange(60))
    model = lk.fit("y ~ .", wards.loc[wards.index.repeat(20)], cluster="ward")
    result = model.validate()
    assert (result.method, result.resamples) == ("cv", 50)
    assert validated_auc(result) < model.evaluate().auc - 0.1


def test_an_ordinary_model_keeps_the_bootstrap(rng):
    X, y, _ = simulate("binary", 400, 4, rng)
    model = lk.fit(X, y)
    result = model.validate(resamples=25)
    assert (result.method, result.notes) == ("bootstrap", ())
    assert result.scores.equals(model.validate("bootstrap", resamples=25).scores)


@pytest.mark.parametrize("is_imputed_elsewhere", [False, True])
def test_held_out_outcomes_do_not_fill_their_own_gaps(is_imputed_elsewhere, rng):
    # With most of a predictor missing, filling it from the outcome makes up the held-out AUC.
    x, y = rng.standard_normal(1000), np.arange(1000) % 2
    is_gap = rng.random(1000) < 0.7
    table = pd.DataFrame({"x": np.where(is_gap, np.nan, x + 1.5 * y), "y": y})
    model = lk.fit("y ~ x", table, missing=lk.MultipleImputation(5))
    if is_imputed_elsewhere:
        completed = [rows.features for rows in model._fitted.imputations.tables()]
        model = lk.pool(lk.fit("y ~ x", one) for one in completed)
    new = model.predict_proba(table.fillna({"x": table.x.mean()}))[:, 1]
    result = model.validate(resamples=3)
    assert result.scores.loc["auc", "apparent"] > 0.8
    assert validated_auc(result) == pytest.approx(roc_auc_score(y, new), abs=0.04)
    assert validated_auc(model.validate("bootstrap", resamples=3)) < 0.73


def test_tables_whose_gaps_cannot_be_found_are_refused(rng):
    table = noise(rng, 100, 1)
    shuffled = [table.assign(x0=rng.permutation(table.x0)) for _ in range(5)]
    for tables in (shuffled, shuffled[:2]):
        with pytest.raises(lk.UnavailableError, match="MultipleImputation"):
            lk.pool(lk.fit("y ~ x0", one) for one in tables).validate()


def test_a_validation_knows_its_model(table):
    model = lk.fit("y ~ a", table)
    result = pickle.loads(pickle.dumps(model.validate(resamples=2)))
    for same in (model, model.with_threshold(0.3), pickle.loads(pickle.dumps(model))):
        assert result.belongs_to(same._fitted)
    for other in (lk.fit("y ~ a", table[1:]), model.recalibrate(event_rate=0.1)):
        assert not result.belongs_to(other._fitted)


@pytest.mark.parametrize("method", ["bootstrap", "cv"])
def test_a_log_loss_that_rests_on_its_floor_is_withheld(method, rng):
    # Of the rare level's six rows one is an event, so a refit without it is sure that none is.
    table = noise(rng, 200, 1).assign(rare=np.isin(np.arange(200), [0, 1, 2, 4, 6, 8]))
    result = lk.fit("y ~ x0 + rare", table).validate(method, resamples=10)
    assert (
        result.scores["validated"].isna().tolist() == (result.scores.index == "log_loss").tolist()
    )
    assert "No validated log-loss" in result.notes[-1]
    firth = lk.fit("y ~ x0 + rare", table, penalty=lk.Firth()).validate(method, resamples=10)
    assert firth.scores["validated"].notna().all()


def test_the_tuning_of_a_penalty_is_repeated(rng):
    table, alphas = noise(rng, 90, 30), [0.3, 0.1, 0.03]
    table["y"] = 1 * (table.x0 + rng.logistic(size=90) > 0)
    tuned = lk.cross_validate("y ~ .", table, alphas=alphas).model
    held_out = np.empty(90)
    fitted, chosen = tuned._fitted, []

    def relearn(rows, options):
        chosen.append(refit := fitted.relearn(rows, options))
        others = np.setdiff1d(np.arange(90), rows.positions)
        held_out[others] = lk.Model(refit).predict_proba(table.iloc[others])[:, 1]
        return refit

    result = tuned._with(relearn=relearn).validate(resamples=3)
    assert (result.method, len(chosen)) == ("cv", 3)
    assert result.scores.loc["log_loss", "validated"] == pytest.approx(log_loss(table.y, held_out))
