"""Penalised fits against their optimality conditions, and paths and cross-validation."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from support import REFERENCE, fit_case, reference_data, simulate

import logitkit as lk


def violation(model, X, y, penalty, weights=None, offset=None):
    """The largest breach of the optimality conditions, per unit of each column's spread."""
    X = X.toarray() if sp.issparse(X) else X
    weights = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    residuals = model.predict_proba(X, offset=offset) - np.eye(len(model.classes))[y]
    residuals = (residuals[:, 1:] if model.family == "binary" else residuals) * weights[:, None]
    spread = np.sqrt(weights @ (X - weights @ X) ** 2)[:, None]
    sizes = spread if penalty.standardize else 1.0
    factors = 1.0 if penalty.factors is None else np.array(penalty.factors)[:, None]
    strength, coef = (
        penalty.alpha * factors * sizes,
        model.coef.to_numpy()[1:].reshape(X.shape[1], -1),
    )
    slope = X.T @ residuals + strength * (1 - penalty.l1_ratio) * sizes * coef
    lasso = strength * penalty.l1_ratio
    excess = np.where(coef == 0, np.maximum(abs(slope) - lasso, 0), slope + lasso * np.sign(coef))
    return max(
        np.abs(excess / np.where(spread > 0, spread, 1)).max(), np.abs(residuals.sum(0)).max()
    )


@pytest.mark.parametrize("family", ["binary", "multinomial"])
@pytest.mark.parametrize("l1_ratio", [0, 0.4, 1])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("shape", [(150, 6), (40, 90)])
def test_weights_offsets_and_factors(family, l1_ratio, standardize, shape, rng):
    X, y, _ = simulate(family, *shape, rng)
    X = X * rng.uniform(0.1, 10, shape[1]) + 5
    weights, offset = (
        rng.random(len(y)),
        rng.standard_normal((len(y), 3) if family != "binary" else len(y)),
    )
    factors = [0, *rng.uniform(0.5, 2, shape[1] - 1)]
    penalty = lk.ElasticNet(0.04, l1_ratio, standardize, factors=factors)

    model = lk.fit(X, y, penalty=penalty, weights=weights, offset=offset)

    assert violation(model, X, y, penalty, weights, offset) < 1e-8


@pytest.mark.parametrize("family", ["binary", "multinomial"])
@pytest.mark.parametrize("penalty", [lk.Ridge(0.01), lk.Lasso(0.004), lk.ElasticNet(0.005)])
@pytest.mark.parametrize("storage", ["dense", "sparse", "wider than the working set"])
def test_many_columns(family, penalty, storage, rng, monkeypatch):
    X, y, _ = simulate(family, 1_500, 800, rng)
    if storage != "dense":
        X = sp.csr_array(X * (rng.random(X.shape) < 0.05))
    if storage == "wider than the working set":
        monkeypatch.setattr("logitkit.solve.lasso.LARGEST_WORKING_SET", 100)

    model = lk.fit(X, y, penalty=penalty)

    assert violation(model, X, y, penalty) < 2e-5
    assert (model.coef == 0).to_numpy().any() == (penalty.l1_ratio > 0)


def test_unpenalised_columns_that_separate_are_refused():
    with pytest.raises(lk.DataError, match=r"'NV'.*separate"):
        lk.fit(
            "HG ~ NV + PI", reference_data("endometrial"), penalty=lk.Ridge(1, factors={"NV": 0})
        )


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("bounds", [None, (-5, 5)])
def test_unpenalised_columns_among_very_many(store, bounds, rng):
    X = rng.standard_normal((60, 60_000)) * (rng.random((60, 60_000)) < 0.3)
    y, free = rng.integers(0, 2, 60), [7, 50_000]
    penalty = lk.Lasso(5, factors={f"x{j}": 0 for j in free})

    model = lk.fit(store(X), y, penalty=penalty, bounds=bounds)

    assert_allclose(model.coef[model.coef != 0], lk.fit(X[:, free], y).coef, atol=1e-4)


def test_an_aliased_unpenalised_column_is_named(rng):
    X, y = rng.standard_normal((80, 9)), rng.integers(0, 2, 80)
    X[:, 7] = X[:, 2] - X[:, 5]
    with pytest.warns(lk.DataWarning, match="x7"):
        model = lk.fit(X, y, penalty=lk.Ridge(0.1, factors={"x2": 0, "x5": 0, "x7": 0}))
    assert model.aliased_with == {"x7": ["x2", "x5"]}


def test_a_lasso_that_leaves_nothing_is_still_described(rng, tmp_path):
    model = lk.fit(rng.standard_normal((60, 40)), np.arange(60) % 2, penalty=lk.Lasso(1))
    model.report(tmp_path / "report.html")
    for text in model.summary(), model.summary()._repr_html_():
        assert "41 coefficients of exactly zero" in text
    assert "Logistic regression" in (tmp_path / "report.html").read_text()


def test_a_path_needs_no_hessian_of_empty_columns(rng):
    X, y = rng.standard_normal((40, 5)), np.arange(40) % 2
    padded = sp.hstack([sp.csr_array(X), sp.csr_array((40, 200_000))])
    wide, narrow = (lk.fit_path(one, y, alphas=[0.05, 0.01])[1] for one in (padded, X))
    assert_allclose(wide.coef[:6], narrow.coef, atol=1e-4)


def test_summary_of_a_shrunken_fit_has_no_p_values():
    data = reference_data("mroz")
    lasso, ridge = (lk.fit("lfp ~ age + k5", data, penalty=p(0.01)) for p in (lk.Lasso, lk.Ridge))

    assert (
        "p"
        not in lasso.summary().account.tables[0].headings
        + ridge.summary().account.tables[0].headings
    )
    assert "lasso, alpha 0.01" in lasso.summary()
    with pytest.raises(lk.UnavailableError, match="lasso"):
        _ = lasso.se


@pytest.mark.parametrize(("prior", "df"), [(lk.StudentTPrior(), 1), (lk.NormalPrior(2.5), 1e12)])
def test_prior_gives_the_posterior_mode_and_its_curvature(prior, df):
    data = reference_data("endometrial")
    X, y = data[["NV", "PI", "EH"]].to_numpy(), data["HG"].to_numpy()
    scales = 2.5 / np.array([1, *(2 * X[:, 1:].std(axis=0, ddof=1))])

    def loss(coef):
        scores = coef[0] + X @ coef[1:]
        variables = np.append(scores.mean() / 10, coef[1:] / scales)
        return (
            np.logaddexp(0, scores).sum()
            - y @ scores
            + (df + 1) / 2 * np.log1p(variables**2 / df).sum()
        )

    model = lk.fit("HG ~ NV + PI + EH", data, penalty=prior)

    steps = 1e-3 * np.diag(model.se)
    at = model.coef.to_numpy()
    bends = [
        [loss(at + a + b) - loss(at + a - b) - loss(at - a + b) + loss(at - a - b) for a in steps]
        for b in steps
    ]
    assert_allclose(
        at, optimize.minimize(loss, np.zeros(4), method="SLSQP", tol=1e-15).x, rtol=1e-4
    )
    assert_allclose(model.cov, 4 * steps @ np.linalg.inv(bends) @ steps, rtol=1e-3)
    assert "Laplace" in model.summary()


@pytest.mark.parametrize("name", ["endometrial_firth", "sex2_firth"])
def test_firth_summary_shows_profile_p_values(name):
    rows = fit_case(name)[0].summary().account.tables[0].rows
    expected = REFERENCE[name]["expected"]["p"].values()

    assert [row[3] for row in rows] == [f"{p:.4f}" if p >= 1e-4 else "<0.0001" for p in expected]


def test_corrected_intercept_restores_the_event_rate():
    data = reference_data("sex2")
    plain, corrected = (
        lk.fit("case ~ .", data, penalty=lk.Firth(correct_intercept=c)) for c in (False, True)
    )

    assert_allclose(corrected.predict_proba(data)[:, 1].mean(), data["case"].mean())
    assert_allclose(corrected.coef[1:], plain.coef[1:])
    assert_allclose(corrected.se, plain.se, rtol=0.05)
    assert_allclose(corrected.conf_int(method="profile")[1:], plain.conf_int(method="profile")[1:])


@pytest.mark.parametrize(
    "family", ["binary", "multinomial", "one-vs-rest", "ordinal", "conditional"]
)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_path_equals_single_fits(family, l1_ratio, rng):
    X, y, options = simulate(family, 150, 8, rng)

    path = lk.fit_path(X, y, l1_ratio=l1_ratio, alphas=20, **options)

    assert len(path) == len(path.coef) == 20
    assert not l1_ratio or path.nonzero[0] == 0 < path.nonzero[1]
    for index in (3, 19):
        single = lk.fit(X, y, penalty=lk.ElasticNet(path.alphas[index], l1_ratio), **options)
        assert_allclose(path[index].coef, single.coef, atol=1e-7)


def test_wide_path_is_optimal_at_every_alpha(rng):
    X, y, _ = simulate("binary", 900, 1_300, rng)

    path = lk.fit_path(np.asfortranarray(X), y, alphas=25)

    assert (
        max(violation(path[i], X, y, lk.Lasso(alpha)) for i, alpha in enumerate(path.alphas)) < 3e-5
    )


def test_cross_validation_learns_everything_inside_each_fold():
    data, alphas = reference_data("pima"), [0.1, 0.02, 0.001]
    data["fold"] = np.arange(len(data)) % 3
    columns = [name for name in data if name != "fold"]

    def held_out_loss(alpha, fold):
        test = data[data["fold"] == fold]
        model = lk.fit(
            "type ~ .", data.drop(test.index)[columns], penalty=lk.Lasso(alpha), missing="impute"
        )
        return -np.log(
            model.predict_proba(test)[np.arange(len(test)), (test["type"] == "Yes") * 1]
        ).mean()

    result = lk.cross_validate(
        "type ~ .", data, alphas=alphas, folds="fold", missing="impute", choose="1se"
    )

    losses = np.array([[held_out_loss(alpha, fold) for fold in range(3)] for alpha in alphas])
    mean, error = losses.mean(axis=1), stats.sem(losses, axis=1)
    assert_allclose(result.scores[["mean", "se"]].T, [mean, error], rtol=1e-6)
    assert result.alpha_min == alphas[mean.argmin()]
    assert (
        result.alpha
        == result.alpha_1se
        == alphas[np.argmax(mean <= mean.min() + error[mean.argmin()])]
    )
    refit = lk.fit("type ~ .", data[columns], penalty=lk.Lasso(result.alpha), missing="impute")
    assert_allclose(result.model.coef, refit.coef, atol=1e-8)


@pytest.mark.parametrize("metric", ["log_loss", "brier", "accuracy", "auc"])
def test_class_and_level_missing_from_a_fold(metric, rng):
    X, y, _ = simulate("multinomial", 120, 2, rng)
    data = pd.DataFrame(
        {"x": X[:, 0], "g": ["rare", *rng.choice(["a", "b"], 119)], "y": [*y[:-1], 3]}
    )

    with pytest.warns(lk.DataWarning, match="leave out 1 held-out row"):
        result = lk.cross_validate("y ~ x + g", data, alphas=4, metric=metric)

    assert np.isfinite(result.scores).all(axis=None)
    assert result.model.classes == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore:The scores leave out")
def test_class_weights_named_as_text_apply_in_a_fold_that_lacks_a_class(rng):
    X, y, _ = simulate("multinomial", 120, 2, rng)
    y = np.append(y[:-1], 3)

    typed, exact = (
        lk.cross_validate(X, y, alphas=[0.1, 0.01], class_weight=weights).scores
        for weights in ({"1": 5, "3": 2}, {1: 5, 3: 2})
    )

    assert_array_equal(typed, exact)


def test_folds_are_stratified_grouped_or_as_given(rng):
    from logitkit.evaluation.resampling import make_splits
    from logitkit.problem.observations import gather
    from logitkit.problem.options import Options

    X, y, groups = rng.standard_normal((101, 2)), np.arange(101) < 11, np.arange(101) // 7
    X[0, 0] = np.nan
    rows = gather(X, y, Options())

    assert [y[1:][test].sum() for _, test in make_splits(rows, 5, None, 0)] == [2] * 5
    for train, test in make_splits(rows, 5, groups, 0):
        assert not set(groups[1:][train]) & set(groups[1:][test])
    assert_array_equal(make_splits(rows, [([0, 1, 2], [3, 4])], None, 0)[0][0], [0, 1])
