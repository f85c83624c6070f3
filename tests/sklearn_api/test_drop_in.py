"""The scikit-learn estimators, against scikit-learn's own."""

import gc
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import simulate

import logitkit as lk
from logitkit.estimators.estimator import stopping
from logitkit.sklearn import LogisticRegression, LogisticRegressionCV

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*penalty.*:UserWarning")


@parametrize_with_checks([LogisticRegression(), LogisticRegressionCV()])
def test_estimator_checks(estimator, check):
    check(estimator)


as_of_1_9 = pytest.mark.skipif(
    linear_model.LogisticRegressionCV().scoring is None,
    reason="the arguments compared are those of scikit-learn 1.9",
)


@as_of_1_9
def test_same_arguments_and_defaults():
    for ours in (LogisticRegression, LogisticRegressionCV):
        theirs = getattr(linear_model, ours.__name__)().get_params()
        assert {name: ours().get_params()[name] for name in theirs} == theirs


@as_of_1_9
@pytest.mark.parametrize("family", ["binary", "multinomial"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": np.inf},
        {"C": 0.05, "fit_intercept": False},
        {"class_weight": "balanced"},
        {"class_weight": {1: 3.0}, "warm_start": True},
        {"C": 0.1, "l1_ratio": 0.5, "solver": "saga"},
        {"C": 0.1, "penalty": "l1", "l1_ratio": 1, "solver": "saga"},
    ],
)
def test_same_optimum_and_attributes(family, options, rng):
    X, y, _ = simulate(family, 200, 4, rng)
    weights, options = rng.uniform(0.5, 2, 200), {"solver": "newton-cholesky"} | options

    ours = LogisticRegression(**options).fit(X, y).fit(X, y, weights)
    theirs = linear_model.LogisticRegression(tol=1e-12, max_iter=10**5, **options).fit(
        X, y, weights
    )

    for name in ("coef_", "intercept_", "classes_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-7, strict=True)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-6)
    assert_allclose(ours.model_.predict_proba(X), ours.predict_proba(X))


@as_of_1_9
@pytest.mark.parametrize("family", ["binary", "multinomial"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"Cs": [1.0, np.inf, 0.1], "scoring": "neg_log_loss"},
        {"Cs": [np.inf], "class_weight": "balanced", "fit_intercept": False},
        {"refit": False, "scoring": "neg_log_loss"},
        # With every slope at zero, saga stops before its intercept has converged.
        {"Cs": [0.5, 5.0], "l1_ratios": [0.2, 0.8], "solver": "saga", "scoring": "neg_log_loss"},
        {"l1_ratios": [0.0], "use_legacy_attributes": False, "scoring": "neg_log_loss"},
    ],
)
def test_cross_validated_estimator_agrees(family, options, rng):
    X, y, _ = simulate(family, 150, 3, rng)
    options = {"Cs": [0.1, 1.0, 10.0], "cv": 3, "solver": "newton-cholesky"} | options

    ours = LogisticRegressionCV(**options).fit(X, y)
    theirs = linear_model.LogisticRegressionCV(tol=1e-11, max_iter=10**5, **options).fit(X, y)

    for name in ("coef_", "intercept_", "C_", "Cs_", "scores_", "coefs_paths_"):
        got, expected = getattr(ours, name), getattr(theirs, name)
        if isinstance(expected, dict):
            assert list(got) == list(expected)
            got, expected = np.array(list(got.values())), np.array(list(expected.values()))
        assert_allclose(got, expected, atol=1e-6, strict=True)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert_array_equal(ours.l1_ratio_, theirs.l1_ratio_)
    assert_allclose(ours.score(X, y), theirs.score(X, y), atol=1e-6)


@as_of_1_9
@pytest.mark.parametrize(
    ("labels", "scoring"),
    [
        *(([1, 2], name) for name in ("f1", "recall", "neg_brier_score", "average_precision")),
        *((["no", "yes"], name) for name in ("precision", "jaccard", "roc_auc", "neg_log_loss")),
        (np.array(["2020", "2021"], "datetime64[D]"), "accuracy"),
    ],
)
def test_folds_score_the_same_class(labels, scoring, rng):
    X, y, _ = simulate("binary", 120, 2, rng)
    given = X.astype(np.float32), np.array(labels)[y.astype(int)], rng.uniform(0.5, 2, 120)
    options = {"Cs": [1.0], "cv": 2, "scoring": scoring, "tol": 1e-10}
    ours, theirs = (
        kind(use_legacy_attributes=False, **options).fit(*given)
        for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
    )
    assert_allclose(ours.scores_, theirs.scores_, atol=1e-6)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5, strict=True)


@as_of_1_9
@pytest.mark.parametrize("family", ["binary", "multinomial"])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"C": np.inf}])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.filterwarnings("ignore::logitkit.SeparationWarning")
def test_a_class_of_zero_weight_stays_a_class(family, options, container, rng):
    X, y, _ = simulate(family, 150, 3, rng)
    ours, theirs = (
        kind(tol=1e-10, max_iter=1000, **options).fit(container(X), y, 1.0 * (y != 1))
        for kind in (LogisticRegression, linear_model.LogisticRegression)
    )
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


@as_of_1_9
@pytest.mark.parametrize("family", ["binary", "multinomial"])
def test_a_fold_that_lacks_a_class(family, rng):
    X, y, _ = simulate(family, 150, 3, rng)
    rows = np.arange(150)
    folds = [(rows[y != 1], rows[y != 1]), (rows[:100], rows[100:])]
    options = {"Cs": [0.1, 10.0], "cv": folds, "scoring": "neg_log_loss", "tol": 1e-10}
    ours, theirs = (
        kind(use_legacy_attributes=False, **options).fit(X, y)
        for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
    )
    assert_allclose(ours.scores_, theirs.scores_, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The fit did not converge")  # the last fit is cut short too
def test_folds_that_do_not_converge_are_reported(rng, monkeypatch):
    X, y, _ = simulate("binary", 150, 3, rng)
    monkeypatch.setattr(
        "logitkit.estimators.stopping",
        lambda options, *report: stopping(replace(options, max_iter=1), *report),
    )
    with pytest.warns(ConvergenceWarning, match="fits to the folds did not converge"):
        LogisticRegressionCV(Cs=[100.0]).fit(X, y)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LogisticRegressionCV(Cs=1, cv=2)])
@pytest.mark.parametrize("rows", [1_000, 260_000])
def test_the_training_rows_are_released(estimator, rows, rng):
    X, y, _ = simulate("binary", rows, 4, rng)
    X = X.copy()
    alive = weakref.ref(X)
    model = estimator.fit(X, y).model_
    del X
    gc.collect()

    assert alive() is None
    assert model._fitted.has_training == (rows == 1_000)
    assert "std err" in str(model.summary())


@pytest.mark.parametrize("as_table", [np.asarray, lambda X: pd.DataFrame(X, columns=[*"abcd"])])
@pytest.mark.parametrize("C", [1.0, np.inf])
def test_releasing_the_rows_takes_no_pass_to_check_them(as_table, C, rng, monkeypatch):
    X, y, _ = simulate("binary", 260_000, 4, rng)
    for check in ("_checksum", "_repeats_last_pass"):
        monkeypatch.setattr(f"logitkit.fitted.training.{check}", lambda *_: pytest.fail("a pass"))
    model = LogisticRegression(C=C).fit(as_table(X), y).model_

    assert np.isfinite(model.se).all()
    assert_allclose(model.explain(X).iloc[:, 1:].mean(), 0, atol=1e-10)


@pytest.mark.filterwarnings("ignore::logitkit.SeparationWarning")
def test_silent_where_scikit_learn_is(rng):
    X = pd.DataFrame({"a": rng.normal(size=200)}).eval("b = 2 * a")
    y = pd.Series(X.a.to_numpy() > 0, rng.permutation(200))
    weights = pd.Series(rng.uniform(100, 900, 200), rng.permutation(200))
    estimator = LogisticRegression(C=np.inf).fit(X, y, weights)
    assert_array_equal(estimator.predict(X), y)
    assert np.isfinite(estimator.predict_proba(X.assign(b=1.0))).all()


def test_pipeline_search_calibration_and_pickle(rng):
    X, y, _ = simulate("binary", 200, 3, rng)
    grid = {"logisticregression__C": [0.01, 1.0]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind(tol=1e-10)), grid, n_jobs=2).fit(X, y)
        for kind in (LogisticRegression, linear_model.LogisticRegression)
    )
    calibrated = CalibratedClassifierCV(LogisticRegression()).fit(X, y)

    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict_proba(X), ours.predict_proba(X))
    assert calibrated.score(X, y) > 0.55


def test_model_has_the_feature_names(rng):
    X, y, _ = simulate("binary", 100, 2, rng)

    model = LogisticRegression(C=np.inf).fit(pd.DataFrame(X, columns=["a", "b"]), y).model_

    assert model.se.index.tolist() == ["Intercept", "a", "b"]


def test_separated_data_warns_and_still_predicts(rng):
    X = rng.standard_normal((50, 2))

    with pytest.warns(lk.SeparationWarning):
        estimator = LogisticRegression(C=np.inf).fit(X, X[:, 0] > 0)

    assert_allclose(estimator.predict_proba(X)[:, 1], X[:, 0] > 0, atol=1e-12)
