"""The group lasso meets its optimality conditions, and chosen terms can be refitted."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import quiet_fit, simulate

import logitkit as lk

FORMULA = "y ~ a + b + c + x + poly(z, 3, raw=True)"


def table(rows, seed, classes=2):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "a": rng.choice(list("pqr"), rows),
            "b": rng.choice(list("stuvw"), rows, p=[0.05, 0.1, 0.15, 0.3, 0.4]),
            "c": rng.choice(list("mn"), rows),
            "x": 1e4 * rng.standard_normal(rows),
            "z": rng.uniform(2, 5, rows),
            "w": rng.integers(1, 4, rows),
        }
    )
    score = 1.5 * data["a"].eq("q") + data["x"] / 1e4 - 0.5 + rng.logistic(size=rows)
    return data.assign(y=np.digitize(score, [0] if classes == 2 else [-0.7, 0.7]))


def term_columns(data):
    terms = {name: pd.get_dummies(data[name], drop_first=True).to_numpy(float) for name in "abc"}
    return terms | {"x": data[["x"]].to_numpy(), "poly": data[["z"]].to_numpy() ** [1, 2, 3]}


def assert_optimal(model, data, terms, penalty, weights=None, tolerance=1e-6):
    shares = np.ones(len(data)) / len(data) if weights is None else weights / weights.sum()
    residuals = model.predict_proba(data) - np.eye(len(model.classes))[data["y"]]
    if model.family == "ordinal":  # the slope of a row's loss in its score
        below = np.pad(model.predict_proba(data).cumsum(axis=1), ((0, 0), (1, 0)))
        rows, y = np.arange(len(data)), data["y"].to_numpy()
        residuals = (1 - below[rows, y] - below[rows, y + 1])[:, None]
    residuals = shares[:, None] * (residuals[:, 1:] if model.family == "binary" else residuals)
    assert model.converged
    assert_allclose(residuals.sum(axis=0), 0, atol=1e-9)
    for name, X in terms.items():
        coef = pd.DataFrame(model.coef).filter(regex=rf"^{name}\b", axis=0).to_numpy()
        X, root = X - shares @ X, np.eye(X.shape[1])
        if penalty.standardize:
            root = np.linalg.qr(X * np.sqrt(shares)[:, None], mode="r")
        slope = np.linalg.solve(root.T, X.T @ residuals) / (penalty.alpha * np.sqrt(len(root)))
        if coef.any():
            assert_allclose(slope, -root @ coef / np.linalg.norm(root @ coef), atol=tolerance)
        else:
            assert np.linalg.norm(slope) <= 1 + tolerance


@pytest.mark.parametrize("family", ["binary", "multinomial", "ordinal"])
@pytest.mark.parametrize("standardize", [True, False])
def test_optimality(family, standardize):
    for seed, alpha in enumerate([0.3, 0.08, 0.03, 0.01, 1e-3, 1e-4]):
        data, penalty = (
            table(200, seed, 2 if family == "binary" else 3),
            lk.GroupLasso(alpha, standardize),
        )
        weights = data["w"].to_numpy() if seed % 2 else None

        model = quiet_fit(FORMULA, data, penalty=penalty, family=family, weights=weights)

        assert_optimal(model, data, term_columns(data), penalty, weights, 1e-5)


@pytest.mark.parametrize("alpha", [0.05, 1e-3, 1e-7])
@pytest.mark.parametrize("seed", [0, 1, 19])
def test_any_penalty_converges_with_more_columns_than_rows(alpha, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.choice(list("abcde"), (50, 90))).add_prefix("v")
    terms = {name: pd.get_dummies(data[name], drop_first=True).to_numpy(float) for name in data}
    data["y"] = rng.integers(0, 2, 50)

    model = quiet_fit("y ~ .", data, penalty=lk.GroupLasso(alpha))

    assert_optimal(model, data, terms, lk.GroupLasso(alpha), tolerance=1e-5)


@pytest.mark.parametrize("options", [{}, {"strata": "w"}, {"family": "one-vs-rest"}])
def test_the_coding_of_a_category_does_not_matter(options):
    data, penalty = table(90, 0, 3 if "family" in options else 2), lk.GroupLasso(0.01)
    X = data[["a", "b", "x"]]
    given = options | {"strata": data["w"]} if "strata" in options else options
    models = [
        lk.fit("y ~ a + b + x", data, penalty=penalty, **options),
        lk.fit("y ~ C(a, baseline='r') + C(b, baseline='w') + x", data, penalty=penalty, **options),
        lk.fit(X, data["y"], penalty=penalty, **given),
    ]

    first, *others = (np.diff(model.decision_function(X), axis=0) for model in models)

    assert np.count_nonzero(models[0].coef) > 4
    assert_allclose(others, [first, first], atol=1e-7)


def test_single_columns_give_the_lasso(rng):
    X, y, _ = simulate("binary", 200, 6, rng)
    grouped, plain = (lk.fit(X, y, penalty=kind(0.03)) for kind in (lk.GroupLasso, lk.Lasso))
    assert grouped.coef.equals(plain.coef)


def test_a_path_starts_where_the_first_term_enters():
    data = table(300, 1)
    path = lk.fit_path(FORMULA, data, grouped=True, alphas=15)

    assert path.nonzero[0] == 0
    assert lk.fit(FORMULA, data, penalty=lk.GroupLasso(0.999 * path.alphas[0])).coef[1:].any()
    for alpha, model in zip(path.alphas, path, strict=True):
        assert_optimal(model, data, term_columns(data), lk.GroupLasso(alpha), tolerance=1e-5)


def test_cross_validation_then_a_refit_is_the_plain_fit_of_the_chosen_terms():
    data = table(600, 0)
    data.loc[:9, "z"] = np.nan
    tuned = lk.cross_validate(FORMULA, data, grouped=True, alphas=12, choose="1se")

    model, plain = tuned.model.refit(), lk.fit("y ~ a + x", data.dropna())

    assert_allclose(model.coef, plain.coef)
    assert "selected on these same rows" in pickle.loads(pickle.dumps(model)).summary()


@pytest.mark.parametrize("family", ["binary", "multinomial", "ordinal", "conditional"])
def test_the_refit_of_a_matrix_keeps_its_width(family, rng):
    X, y, options = simulate(family, 300, 3, rng)
    X = np.column_stack([X, rng.standard_normal((300, 4))])
    lasso = lk.fit(X, y, penalty=lk.Lasso(0.05), cov="model", **options)
    chosen = pd.DataFrame(lasso.coef).filter(like="x", axis=0).any(axis=1).to_numpy()

    model, plain = lasso.refit(), lk.fit(X[:, chosen], y, **options)

    assert 0 < chosen.sum() < 7
    assert_allclose(model.decision_function(X), plain.decision_function(X[:, chosen]), atol=1e-8)
    assert_allclose(model.se.dropna(), plain.se, rtol=1e-6)
    assert_allclose(model.aic, plain.aic)


def test_a_stream_can_be_fitted_and_refitted_within_bounds(tmp_path):
    data = table(300, 0)
    data.to_csv(tmp_path / "rows.csv", index=False)
    sources = data, lk.scan(tmp_path / "rows.csv")
    for options in (
        {"penalty": lk.GroupLasso(0.05)},
        {"penalty": lk.Lasso(0.06), "bounds": {"a": (0, 1)}},
    ):
        kept, streamed = (lk.fit(FORMULA, source, **options) for source in sources)

        assert_allclose(streamed.coef, kept.coef, atol=1e-5)
        assert_allclose(*(m.refit().predict_proba(data) for m in (streamed, kept)), atol=1e-5)
    assert kept.refit().active_bounds["a[T.q]"] == "upper"


def test_a_factor_of_zero_keeps_a_term_in():
    model = lk.fit(FORMULA, table(200, 0), penalty=lk.GroupLasso(5, factors={"b": 0}))
    assert_allclose(model.coef[model.coef != 0], lk.fit("y ~ b", table(200, 0)).coef, rtol=1e-7)


def test_refusals():
    data = table(100, 0)
    with pytest.raises(lk.DataError, match="one factor"):
        lk.fit(FORMULA, data, penalty=lk.GroupLasso(0.1, factors={"a[T.q]": 0}))
    with pytest.raises(lk.DataError, match="no ridge part"):
        lk.fit_path(FORMULA, data, grouped=True, l1_ratio=0.5)
    with pytest.raises(lk.UnavailableError, match="choose terms"):
        lk.fit("y ~ x", data).refit()
    with pytest.raises(lk.UnavailableError, match="training data"):
        pickle.loads(pickle.dumps(lk.fit("y ~ x", data, penalty=lk.Lasso(0.1)))).refit()
