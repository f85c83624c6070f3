"""Bounded fits agree with R, and meet the Karush-Kuhn-Tucker conditions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import expit
from support import CASES, quiet_fit, read_cases, reference_data, simulate

import logitkit as lk

BOUNDED = read_cases(CASES / "bounded" / "cases")
LIMITS = [(0, None), (None, 0), (-0.1, 0.1), (0.3, 2), (None, -0.2), (0.5, 0.5), (None, None)]
PENALTIES = [None, lk.Ridge(0.01), lk.Lasso(0.01), lk.ElasticNet(0.02, 0.5, standardize=False)]


def random_bounds(rng, sizes, intercept=False):
    bounds = {"Intercept": LIMITS[rng.integers(6)]} if intercept else {}
    for place, size in enumerate(sizes):
        limits = LIMITS[rng.integers(len(LIMITS))]
        bounds[f"x{place}"] = tuple(None if one is None else one / size for one in limits)
    return bounds


def assert_optimal(model, X, y, bounds, penalty=None, weights=None, tolerance=1e-7):
    X = np.column_stack([np.ones(len(y)), X.toarray() if sp.issparse(X) else X])
    shares = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    coef, sizes = model.coef.fillna(0).to_numpy(), np.sqrt(shares @ (X - shares @ X) ** 2)
    gradient, lasso = X.T @ (shares * (expit(X @ coef) - y)), 0.0
    if penalty:
        scale = np.append(0, sizes[1:] if penalty.standardize else np.ones(len(coef) - 1))
        gradient += penalty.alpha * (1 - penalty.l1_ratio) * scale**2 * coef
        lasso = penalty.alpha * penalty.l1_ratio * scale
    if not isinstance(bounds, dict):
        bounds = dict.fromkeys(model.coef.index[1:], bounds)
    limits = np.array([bounds.get(name, (None, None)) for name in model.coef.index], float)
    lower, upper = np.nan_to_num(limits[:, 0], nan=-np.inf), np.nan_to_num(limits[:, 1], nan=np.inf)
    allowed = tolerance * np.sqrt(shares @ X**2) + 1e-300
    assert model.converged
    assert ((lower <= coef) & (coef <= upper)).all()
    assert (gradient + np.where(coef >= 0, lasso, -lasso) > -allowed)[coef < upper].all()
    assert (gradient + np.where(coef > 0, lasso, -lasso) < allowed)[coef > lower].all()


@pytest.fixture(scope="module")
def birthwt():
    case, data = BOUNDED["birthwt_bounded"], reference_data("birthwt")
    return lk.fit(case["formula"], data, **case["options"]), data


@pytest.mark.parametrize("name", BOUNDED)
def test_agrees_with_r(name):
    case = BOUNDED[name]
    options, data, expected = dict(case["options"]), reference_data(case["data"]), case["expected"]
    if "penalty" in options:
        options["penalty"] = lk.ElasticNet(**options["penalty"])

    model = lk.fit(case["formula"], data, **options)

    assert (model.nobs, model.active_bounds) == (expected["nobs"], expected["active"])
    got = {"coef": model.coef, "se": model.se, "loglik": model.loglik}
    got |= {"fitted": model.predict_proba(data)[expected["rows"], 1]}
    got |= {"objective": model.history["cost"].iloc[-1]}
    for key in got.keys() & expected.keys():
        wanted = expected[key]
        wanted = [wanted[at] for at in model.coef.index] if isinstance(wanted, dict) else wanted
        assert_allclose(got[key], np.array(wanted, float), **case["tolerance"][key])


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("kind", ["dense", "sparse", "scaled", "weighted", "correlated"])
def test_optimality(kind, penalty):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y, _ = simulate("binary", 200, 9, rng)
        sizes, weights = np.ones(9), rng.exponential(size=200) if kind == "weighted" else None
        if kind == "sparse":
            X = sp.csr_array(X * (rng.random(X.shape) < 0.3))
        elif kind == "scaled":
            sizes = 10.0 ** rng.integers(-6, 7, 9)
            X = (X + 30 * rng.random(9)) * sizes
        elif kind == "correlated":
            X = X[:, :1] + 1e-3 * X
        bounds = random_bounds(rng, sizes, intercept=seed % 2)

        model = quiet_fit(X, y, bounds=bounds, penalty=penalty, weights=weights)

        assert_optimal(model, X, y, bounds, penalty, weights)


@pytest.mark.parametrize("penalty", [lk.Lasso(0.02), lk.Lasso(1e-6), lk.Ridge(0.01)])
def test_more_columns_than_rows(penalty, rng):
    X, y, _ = simulate("binary", 60, 400, rng)
    model = lk.fit(X, y, bounds=(0, 1), penalty=penalty)
    assert_optimal(model, X, y, (0, 1), penalty)


@pytest.mark.parametrize("penalty", [lk.Ridge(1e-3, False), lk.Lasso(1e-4, False)])
def test_too_many_columns_to_factorise(penalty, rng, monkeypatch):
    monkeypatch.setattr("logitkit.solve.box.LARGEST_FACTORISED", 20)
    X = sp.random_array((400, 600), density=0.02, format="csr", rng=rng)
    y = (X @ rng.standard_normal(600) + rng.logistic(size=400) > 0).astype(int)
    model = lk.fit(X, y, bounds=(0, 3), penalty=penalty)
    assert_optimal(model, X, y, (0, 3), penalty, tolerance=1e-6)


@pytest.mark.parametrize("family", ["multinomial", "one-vs-rest", "ordinal", "conditional"])
def test_other_families_are_at_a_constrained_maximum(family, rng):
    X, y, options = simulate(family, 300, 4, rng)
    bounds = {"x0": (-0.05, 0.05), "x1": (0.9, None), "x2": (None, 5)}

    model = lk.fit(X, y, bounds=bounds, **options)

    assert model.converged
    assert np.array_equal(np.isnan(model.se), np.isin(model.coef, [-0.05, 0.05, 0.9]))
    # Holding the active coefficients by an offset must give the same estimates and errors.
    coef = pd.DataFrame(model.coef).loc[["x0", "x1"]]
    assert coef.isin([-0.05, 0.05, 0.9]).all(axis=None)
    offset = X[:, :2] @ coef.to_numpy()
    offset = np.pad(offset, ((0, 0), (family == "multinomial", 0))).squeeze()
    held = lk.fit(X[:, 2:], y, offset=offset, **options)
    assert_allclose(model.coef.drop(["x0", "x1"]), held.coef, rtol=1e-7)
    assert_allclose(model.se.drop(["x0", "x1"]), held.se, rtol=1e-6)
    for tighter in ({"x0": (-0.04, 0.04)}, {"x1": (0.91, None)}):
        assert lk.fit(X, y, bounds=bounds | tighter, **options).loglik < model.loglik


@pytest.mark.parametrize("penalty", PENALTIES[:3])
def test_a_stream_gives_the_fit_in_memory(birthwt, penalty, tmp_path):
    case, data = BOUNDED["birthwt_bounded"], birthwt[1]
    data.to_csv(tmp_path / "rows.csv", index=False)
    sources = data, lk.scan(tmp_path / "rows.csv")

    kept, streamed = (
        lk.fit(case["formula"], one, penalty=penalty, **case["options"]) for one in sources
    )

    assert_allclose(streamed.coef, kept.coef, atol=1e-5)
    assert streamed.active_bounds == kept.active_bounds


@pytest.mark.parametrize("cov", ["model", "HC1", "HC3"])
def test_inference_holds_active_coefficients_fixed(birthwt, cov):
    data = birthwt[1]
    model = lk.fit("low ~ lwt + smoke + ht", data, bounds={"ht": (0, 0.5)}, cov=cov)
    held = lk.fit("low ~ lwt + smoke", data, offset=0.5 * data["ht"], cov=cov)

    assert_allclose(model.cov.iloc[:3, :3], held.cov, rtol=1e-7)
    assert_allclose([model.aic, *model.wald_test("smoke")], [held.aic, *held.wald_test("smoke")])
    assert_allclose(model.influence(), held.influence(), rtol=1e-6)
    for refused in (
        model.anova,
        lambda: model.contrast("ht"),
        lambda: model.conf_int(method="profile"),
    ):
        with pytest.raises(lk.UnavailableError, match="bound"):
            refused()


def test_bounds_that_do_not_bind_change_nothing(birthwt):
    plain, model = (lk.fit("low ~ lwt + C(race)", birthwt[1], bounds=b) for b in (None, (-9, 9)))

    assert not model.active_bounds
    assert model.coef.equals(plain.coef)
    assert model.anova().equals(plain.anova())


def test_active_bounds_are_marked_everywhere(birthwt, tmp_path):
    model = birthwt[0]
    model.save(tmp_path / "model.json")
    for one in model, lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert one.active_bounds == model.active_bounds
        assert one.se.equals(model.se)
        assert "age (at lower bound)" in one.summary()
        assert "Held at the lower bound: 'age'" in repr(one.odds_ratios())
        assert one.odds_ratios().loc["ht", ["lower", "upper", "p"]].isna().all()
    assert one.odds_ratios().loc[["age", "lwt"], "bound"].tolist() == ["lower", ""]
    one.odds_ratios().save(tmp_path / "odds.md")
    assert (tmp_path / "odds.md").read_text().count("at a bound") == 4
    assert set(model.marginal_effects().query("se.isna()").index) == set(model.active_bounds)
    one.report(tmp_path / "report.html")
    assert "ht (at upper bound)" in (tmp_path / "report.html").read_text()


def test_a_term_bounds_each_column_unless_that_has_its_own(birthwt):
    bounds = {"C(race)[T.3]": (None, 0.2), "C(race)": (None, 0.1)}
    assert lk.fit("low ~ C(race)", birthwt[1], bounds=bounds).coef[1:].tolist() == [0.1, 0.2]


def test_separation_is_found_only_where_the_bounds_allow_it():
    verdicts = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.integers(-1, 2, (9, 3)).astype(float)
        y = np.append([0, 1], X[2:] @ rng.standard_normal(3) > 0)
        bounds = random_bounds(rng, np.ones(3), intercept=seed % 3 == 0)
        rows = np.column_stack([np.ones(9), X]) * (2 * y - 1)[:, None]
        limits = [bounds.get(name, (None, None)) for name in ("Intercept", "x0", "x1", "x2")]
        ways = [(-1 if low is None else 0, 1 if high is None else 0) for low, high in limits]
        is_separated = linprog(-rows.sum(axis=0), -rows, np.zeros(9), bounds=ways).fun < -1e-9

        model = quiet_fit(X, y, bounds=bounds)

        assert (model.separation is not None) == is_separated
        if is_separated:  # its supremum is the limit of ever weaker penalties
            faint = quiet_fit(X, y, bounds=bounds, penalty=lk.Ridge(1e-10, False))
            assert_allclose(model.loglik, faint.loglik, atol=1e-5)
            assert model.converged
            assert model.summary()
        else:
            assert_optimal(model, X, y, bounds)
        verdicts.append(is_separated)
    assert 10 < sum(verdicts) < 50


def test_a_level_without_events_stops_at_its_bound():
    data = {"y": [0, 1, 0, 1, 0, 0, 1, 1], "g": list("aaaabbcc")}

    with pytest.warns(lk.SeparationWarning, match="Going to \\+inf: 'g\\[T.c\\]'"):
        model = lk.fit("y ~ g", data, bounds={"g": (-2, None)})

    assert model.coef[1:].tolist() == [-2, np.inf]
    assert model.active_bounds == {"g[T.b]": "lower"}
    assert np.isfinite(model.se["Intercept"])
    assert model.predict_interval({"g": ["a"]})["probability"].between(0, 1, "neither").all()


@pytest.mark.parametrize("seed", range(40))
def test_aliased_columns_never_cost_any_fit(seed):
    rng = np.random.default_rng(seed)
    X, y, _ = simulate("binary", 120, 3, rng)
    X = np.column_stack([X, X[:, 0], X[:, 1] - X[:, 2], np.ones(120)])
    bounds = random_bounds(rng, np.ones(6)) if seed else (-5, 5)

    model = quiet_fit(X, y, bounds=bounds)

    assert_optimal(model, X, y, bounds)
    assert model.se.count() == model.coef.count() - len(model.active_bounds) <= 4


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_a_path_is_optimal_throughout(l1_ratio, rng):
    X, y, _ = simulate("binary", 150, 8, rng)
    bounds = random_bounds(rng, np.ones(8))

    path = lk.fit_path(X, y, bounds=bounds, l1_ratio=l1_ratio, alphas=12)

    for alpha, model in zip(path.alphas, path, strict=True):
        assert_optimal(model, X, y, bounds, lk.ElasticNet(alpha, l1_ratio))
    if l1_ratio:  # it starts just where the first coefficient leaves the value nearest to zero
        below = lk.fit(X, y, bounds=bounds, penalty=lk.ElasticNet(0.99 * path.alphas[0], l1_ratio))
        above = lk.fit(X, y, bounds=bounds, penalty=lk.ElasticNet(9 * path.alphas[0], l1_ratio))
        assert path[0].coef[1:].equals(above.coef[1:])
        assert not path[0].coef[1:].equals(below.coef[1:])


def test_resamples_keep_the_bounds_even_without_a_named_level(birthwt):
    data, formula = birthwt[1], "low ~ lwt + C(ftv)"
    bounds = {"lwt": (0, 0), "C(ftv)": (0, 0), "C(ftv)[T.6]": (0, 0)}

    tuned = lk.cross_validate(formula, data, bounds=bounds, alphas=[0.1, 1e-4], metric="auc")
    validated = lk.fit(formula, data, bounds=bounds).validate(resamples=10)

    assert (tuned.scores["mean"] == 0.5).all()
    assert not validated.failed
    assert validated.scores.loc["auc", "validated"] == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"lwtt": (0, None)}}, "Did you mean 'lwt'"),
        ({"bounds": {"race": (0, None)}}, "Did you mean 'C\\(race\\)'"),
        ({"bounds": {"lwt": (1, 0)}}, "lower one first"),
        ({"bounds": {"lwt": 0}}, "pair"),
        ({"bounds": {"lwt": (np.nan, 1)}}, "pair"),
        ({"bounds": "positive"}, "must be a dict"),
        ({"bounds": (0, 1), "penalty": lk.Firth()}, "Firth"),
        ({"bounds": (0, 1), "solver": lk.GradientDescent()}, "automatic solver"),
        ({"bounds": (0, 1), "penalty": lk.GroupLasso(0.1)}, "one coefficient"),
    ],
)
def test_refusals(birthwt, options, message):
    with pytest.raises(lk.DataError, match=message):
        lk.fit("low ~ lwt + C(race)", birthwt[1], **options)


def test_models_that_cannot_be_bounded_say_so(birthwt):
    for formula, options in (
        ("race ~ lwt", {"penalty": lk.Ridge(0.1)}),
        ("low ~ lwt + (1 | race)", {}),
        ("low ~ lwt", {"cluster": "age", "correlation": "exchangeable"}),
    ):
        with pytest.raises(lk.DataError, match="bound"):
            lk.fit(formula, birthwt[1], bounds=(0, None), **options)


def test_a_term_can_be_named_as_the_formula_spells_it():
    term = "cut(Income,[100,150])"
    model = lk.fit(f"Status ~ {term}", lk.datasets.loans(), event="bad", bounds={term: (-0.1, 0)})
    assert_allclose(model.coef[1:3], -0.1)
