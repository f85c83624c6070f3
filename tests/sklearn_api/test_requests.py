"""What the drop-in is asked for holds: routed metadata, groups, and weights of every kind."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.metrics import get_scorer, log_loss, make_scorer
from sklearn.model_selection import GroupKFold, KFold, cross_validate
from support import simulate

import logitkit as lk
from logitkit.sklearn import LogisticRegression, LogisticRegressionCV

X, Y, _ = simulate("binary", 240, 4, np.random.default_rng(0))
WEIGHTS = np.random.default_rng(1).uniform(0.2, 30, len(Y))
GROUPS = np.arange(len(Y)) % 12
SETTINGS = {"Cs": 3, "l1_ratios": (0,), "tol": 1e-9, "use_legacy_attributes": False}


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("request_", [True, False, "exposure"])
def test_a_scorer_gets_the_weights_that_it_asks_for(request_):
    scorer = get_scorer("neg_log_loss").set_score_request(sample_weight=request_)
    given = {"sample_weight": WEIGHTS} | (
        {"exposure": 1 / WEIGHTS} if request_ == "exposure" else {}
    )

    ours, theirs = (
        kind(scoring=scorer, cv=GroupKFold(3), **SETTINGS).fit(X, Y, groups=GROUPS, **given)
        for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
    )

    assert_allclose(ours.scores_, theirs.scores_, atol=1e-6)
    weights = {True: WEIGHTS, False: None, "exposure": 1 / WEIGHTS}[request_]
    loss = log_loss(Y, ours.predict_proba(X), sample_weight=weights)
    assert ours.score(X, Y, **given) == pytest.approx(-loss)


@pytest.mark.usefixtures("routing")
def test_groups_and_weights_are_routed_through_an_outer_validation():
    inner = LogisticRegressionCV(cv=GroupKFold(3), scoring="neg_log_loss", **SETTINGS)
    inner.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
    params, rest = {"groups": GROUPS, "sample_weight": WEIGHTS}, slice(120, None)

    outer = cross_validate(inner, X, Y, cv=KFold(2), params=params, return_estimator=True)

    alone = inner.fit(X[rest], Y[rest], WEIGHTS[rest], GROUPS[rest])
    assert_allclose(outer["estimator"][0].scores_, alone.scores_)


def test_groups_stay_whole_with_a_number_of_folds():
    def groups_held_out(estimator, held_out, y):
        return len(np.unique(held_out[:, -1]))

    model = LogisticRegressionCV(cv=3, scoring=groups_held_out, **SETTINGS)

    assert model.fit(np.column_stack([X, GROUPS]), Y, groups=GROUPS).scores_[:, 0, 0].sum() == 12


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({"cv": KFold(3)}, {"groups": GROUPS}, "no account of `groups`.*`cv=3`"),
        ({}, {"exposure": WEIGHTS}, "'exposure' only with metadata routing"),
        ({"penalty": None}, {}, "no strength to choose"),
        ({"fit_intercept": "no"}, {}, "fit_intercept"),
        ({"scoring": lambda *_: np.nan}, {}, "No fold could be scored"),
    ],
)
def test_what_cannot_be_honoured_is_refused(settings, given, message):
    with pytest.raises(lk.DataError, match=message):
        LogisticRegressionCV(**settings).fit(X, Y, **given)


def test_a_fold_without_a_score_does_not_choose_the_strength():
    def loss_of_large_folds(y, chances):
        return log_loss(y, chances) if len(y) > 5 else np.nan

    scorer = make_scorer(
        loss_of_large_folds, response_method="predict_proba", greater_is_better=False
    )
    splits = list(KFold(3).split(X))
    tiny = np.arange(5, len(Y)), np.arange(5)

    plain, model = (
        LogisticRegressionCV(cv=cv, scoring=scorer, **SETTINGS).fit(X, Y)
        for cv in (splits, [tiny, *splits])
    )

    assert model.C_ == plain.C_ > model.Cs_[0]


@pytest.mark.parametrize("weights", [None, WEIGHTS, np.ceil(WEIGHTS), np.ceil(WEIGHTS * 100)])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 1, 1: 10}])
def test_every_kind_of_weight_gives_scikit_learns_coefficients(weights, class_weight):
    settings = {"C": 0.01, "class_weight": class_weight, "tol": 1e-10, "solver": "newton-cholesky"}

    ours, theirs = (
        kind(**settings).fit(X, Y, weights)
        for kind in (LogisticRegression, linear_model.LogisticRegression)
    )

    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)


@pytest.mark.parametrize(
    ("weights", "class_weight"),
    [(WEIGHTS, None), (WEIGHTS * 1000, None), (None, {0: 1, 1: 10}), (WEIGHTS, {0: 1, 1: 10})],
)
def test_weights_that_count_no_rows_give_the_sandwich(weights, class_weight):
    fitted = LogisticRegression(C=np.inf, class_weight=class_weight).fit(X, Y, weights)

    w = (1 if weights is None else weights) * (np.where(Y, 10, 1) if class_weight else 1)
    design, p = np.column_stack([np.ones(len(Y)), X]), fitted.predict_proba(X)[:, 1]
    bread = np.linalg.inv(design.T * (w * p * (1 - p)) @ design)
    meat = design.T * (w * (Y - p)) ** 2 @ design
    assert_allclose(fitted.model_.se, np.sqrt(np.diag(bread @ meat @ bread)), rtol=0.02)
