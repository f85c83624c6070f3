"""Partial proportional odds, against a likelihood that is written out here."""

import numpy as np
import pandas as pd
import pytest
from export.export_support import ENGINES, assert_scores_alike
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import logitkit as lk

FORMULA = "y ~ a + x + g"


def ratings(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"a": rng.normal(5, 1, rows), "x": rng.uniform(-1, 1, rows)})
    data["g"], data["w"] = rng.choice(["p", "q"], rows), rng.integers(1, 4, rows)
    data["shift"], data["site"] = rng.normal(0, 0.3, rows), np.arange(rows) % 40
    edges = np.array([1.0, 2.5, 4.0]) - np.outer(data.x, [0.0, 0.6, 1.2])
    data["y"] = ((data.a / 2 + rng.logistic(size=rows)).to_numpy()[:, None] > edges).sum(axis=1)
    return data


def fit(data, formula=FORMULA, nonproportional=("x",), **options):
    return lk.fit(formula, data, family="ordinal", nonproportional=nonproportional, **options)


def probabilities(numbers, data, offset=0.0):
    """`numbers` are the coefficients of a, of x at each cutpoint and of g, and the cutpoints."""
    shared = numbers[0] * data.a + numbers[4] * (data.g == "q") + offset
    below = expit(numbers[5:] - np.outer(data.x, numbers[1:4]) - shared.to_numpy()[:, None])
    return np.diff(below, prepend=0, append=1)


def row_logliks(numbers, data, offset=0.0):
    return np.log(probabilities(numbers, data, offset)[np.arange(len(data)), data.y])


def test_the_fit_is_the_maximum_with_its_observed_information():
    data = ratings()
    model = fit(data, weights="w", offset="shift")
    numbers = np.append(model.coef, model.cutpoints)

    def loglik(at):
        return data.w @ row_logliks(at, data, data["shift"])

    assert list(model.coef.index) == ["a", "x[0|1]", "x[1|2]", "x[2|3]", "g[T.q]"]
    assert model.loglik == pytest.approx(loglik(numbers), rel=1e-12)
    assert model.aic == pytest.approx(16 - 2 * model.loglik)
    assert_allclose(approx_fprime(numbers, loglik, centered=True), 0, atol=1e-4)
    assert_allclose(model.cov, np.linalg.inv(-approx_hess(numbers, loglik)), rtol=1e-3, atol=1e-6)
    assert_allclose(model.predict_proba(data), probabilities(numbers, data, data["shift"]))


def test_robust_errors_are_the_sandwich_of_the_rows_scores():
    data = ratings()
    plain, robust = fit(data), fit(data, cov="HC0")
    numbers = np.append(plain.coef, plain.cutpoints)
    scores = approx_fprime(numbers, row_logliks, args=(data,), centered=True) @ plain.cov.to_numpy()

    assert_allclose(robust.cov, scores.T @ scores, rtol=1e-5, atol=1e-9)
    # One-step deletions and clusters of single rows both add only a little to that.
    for options in ({"cov": "HC3"}, {"cluster": np.arange(len(data))}):
        assert (fit(data, **options).se / robust.se).between(1, 1.02).all()


def test_margins_effects_and_intervals_follow_the_delta_method():
    data = ratings()
    model = fit(data)
    numbers, covariance = np.append(model.coef, model.cutpoints), model.cov.to_numpy()

    def slope(at):
        up, down = (probabilities(at, data.assign(x=data.x + h)) for h in (1e-4, -1e-4))
        return (up - down).mean(axis=0) / 2e-4

    for table, function in [
        (model.margins({"x": [0.5]}), lambda at: probabilities(at, data.assign(x=0.5)).mean(0)),
        (model.marginal_effects(variables="x"), slope),
    ]:
        jacobian = approx_fprime(numbers, function, 1e-4, centered=True)
        assert_allclose(table["estimate"], function(numbers), rtol=1e-6)
        assert_allclose(table["se"], np.sqrt(np.diag(jacobian @ covariance @ jacobian.T)), 1e-4)

    def log_odds(at):
        chances = probabilities(at, data[:1])[0]
        return np.log(chances / (1 - chances))

    jacobian = approx_fprime(numbers, log_odds, centered=True)
    errors = np.sqrt(np.diag(jacobian @ covariance @ jacobian.T))
    lower = model.predict_interval(data[:1])["lower"]
    assert_allclose(lower, expit(log_odds(numbers) - 1.959964 * errors), rtol=1e-5)


def test_tests_count_a_shared_coefficient_once():
    data = ratings()
    model = fit(data)
    assert model.anova()["df"].tolist() == [1, 3, 1]
    assert model.anova().loc["a", "lr"] == pytest.approx(
        2 * (model.loglik - fit(data, "y ~ x + g").loglik), rel=1e-6
    )
    assert model.wald_test("g")["chi2"] == pytest.approx((model.coef / model.se)["g[T.q]"] ** 2)
    ratios = model.odds_ratios(per={"x": 2}).xs("x", level="column")["odds_ratio"]
    assert_allclose(ratios, np.exp(2 * model.coef.iloc[1:4]))


def test_the_failed_test_names_the_term_and_compare_confirms_it():
    data = ratings(3000)
    proportional = lk.fit(FORMULA, data, family="ordinal")
    assert "nonproportional=['x'" in proportional.proportional_odds_test().attrs["notes"][-1]

    table = lk.compare(proportional, fit(data), fit(data, nonproportional=["g", "a"]))
    assert table.loc[2, "df"] == 2
    assert table.loc[2, "p"] < 1e-6
    assert np.isnan(table.loc[3, "p"])  # neither of the last two is nested in the other


def test_nearly_aliased_columns_leave_the_model_as_it_is():
    data = ratings()
    close = data.assign(x=data.x + 1e4 * data.a, z=data.a)
    model = fit(close, "y ~ z + x + g", ["x", "z"])
    assert model.loglik == pytest.approx(fit(data, nonproportional=["x", "a"]).loglik, rel=1e-9)


def test_a_stream_and_a_saved_copy_give_the_same_model(tmp_path):
    data = ratings()
    data.to_parquet(tmp_path / "rows.parquet")
    model = fit(data, cluster="site")
    model.save(tmp_path / "m.json")

    assert lk.load(tmp_path / "m.json").summary() == model.summary()
    assert_allclose(fit(lk.scan(tmp_path / "rows.parquet")).coef, model.coef, atol=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_crossed_rows_are_withheld_everywhere(engine, tmp_path):
    model, new = fit(ratings()), ratings()[:3].assign(x=[0.5, 9.0, -0.5])
    with pytest.warns(lk.DataWarning, match="cumulative probabilities cross"):
        scored = assert_scores_alike(model, new[["a", "x", "g"]], engine, tmp_path)
    assert np.isnan(scored).all(axis=1).tolist() == [False, True, False]


def test_crossing_among_the_training_rows_is_counted():
    data = ratings()
    data.loc[0, ["x", "y"]] = 9.0, 3
    with pytest.warns(lk.DataWarning, match="cross in 1 row of the data"):
        model = fit(data)

    assert "1 left out for cumulative probabilities that cross" in str(model.evaluate())
    margins = model.margins({"a": [5]})["estimate"]
    numbers = np.append(model.coef, model.cutpoints)
    assert_allclose(margins, probabilities(numbers, data.assign(a=5)).mean(axis=0))
    far = model.margins({"x": [0, 20]})
    assert far["estimate"].isna().tolist() == [False] * 4 + [True] * 4
    assert "would make it negative" in " ".join(far.attrs["notes"])


def test_a_freed_model_tests_its_freed_terms_under_sampling_weights():
    data = ratings()
    model = fit(data, nonproportional=["x", "g"], weights=data.w + 0.5)
    steps = [{"x[0|1]": 1, "x[1|2]": -1}, {"x[0|1]": 1, "x[2|3]": -1}]
    table = model.proportional_odds_test()

    assert table["df"].to_dict() == {"(all nonproportional terms)": 4, "x": 2, "g": 2}
    assert table.loc["x", "p"] == pytest.approx(model.wald_test(steps)["p"])


def test_a_proportional_term_has_its_crude_ratio_at_every_cutpoint():
    data = ratings()
    crude = fit(data).odds_ratios(crude=True).xs("a", level="column")["crude_odds_ratio"]
    assert_allclose(crude, np.exp(lk.fit("y ~ a", data, family="ordinal").coef["a"]))


@pytest.mark.parametrize("typed", ["g:x", "x : g", "poly(x,1)"])
def test_a_term_may_be_spelled_as_any_formula_would(typed):
    formula = "y ~ a + poly(x, 1)" if "poly" in typed else "y ~ a + x * g"
    assert fit(ratings(), formula, [typed]).coef.index[-1].endswith("[2|3]")


@pytest.mark.parametrize("absent", [0, 1, 3])
def test_a_level_that_lacks_a_class_is_refused(absent):
    data = ratings().query(f"not (g == 'q' and y == {absent})")
    with pytest.raises(lk.DataError, match=r"cannot give 'g\[T.q\]' a coefficient for each"):
        fit(data, nonproportional=["g"])


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        (FORMULA, {"nonproportional": ["z"]}, "'z', which is no term"),
        (FORMULA, {"penalty": lk.Lasso(0.01)}, "not implemented with this penalty"),
        (FORMULA + " + (1 | site)", {}, "cannot go with random effects"),
    ],
)
def test_refusals_name_their_cause(formula, options, words):
    with pytest.raises(lk.DataError, match=words):
        fit(ratings(), formula, **options)


def test_a_ridge_penalty_shrinks_every_coefficient():
    data = ratings()
    plain, slight = fit(data), fit(data, penalty=lk.Ridge(1e-9))
    assert_allclose(slight.coef, plain.coef, atol=1e-5)
    assert fit(data, penalty=lk.Ridge(100.0)).coef.abs().max() < 0.01


def test_the_advice_for_a_smooth_is_not_to_free_it():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 3000)
    latent = rng.logistic(size=len(x))
    data = pd.DataFrame({"x": x, "y": 1 * (latent > -2 - x) + 1 * (latent > 2 + x)})

    notes = lk.fit("y ~ s(x)", data, family="ordinal").proportional_odds_test().attrs["notes"]

    assert "A smooth cannot differ between cutpoints" in notes[-1]
