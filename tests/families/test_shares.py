"""The fractional family: a response that is a share, with robust errors."""

import io
import json
import sqlite3

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from support import CASES
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.app import app


@pytest.fixture
def data(rng):
    """Shares that vary far less than binomial ones, with a few at exactly 0 and 1."""
    data = pd.DataFrame({"x": rng.normal(size=1200), "g": rng.choice(["a", "b", "c"], 1200)})
    means = expit(0.5 + 0.7 * data.x)
    data["y"] = rng.beta(40 * means, 40 * (1 - means))
    data.loc[:1, "y"] = [0.0, 1.0]
    return data.assign(site=np.arange(1200) // 12, w=rng.uniform(1, 3, 1200))


def fit(data, formula="y ~ x", **options):
    return lk.fit(formula, data, family="fractional", **options)


def run(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def sandwich(model, data, weights=1.0, units=None):
    X = np.c_[np.ones(len(data)), data.x]
    means = expit(X @ model.coef.to_numpy())
    scores = pd.DataFrame(X * np.asarray(weights * (data.y - means))[:, None])
    assert_allclose(scores.sum(), 0, atol=1e-5 * np.mean(weights))
    scores = (scores if units is None else scores.groupby(units).sum()).to_numpy()
    bread = np.linalg.inv(X.T @ (X * np.asarray(weights * means * (1 - means))[:, None]))
    return np.sqrt(np.diag(bread @ scores.T @ scores @ bread))


def test_reference_answer():
    case = json.loads((CASES / "models" / "cases" / "k401k_fractional.json").read_text())
    names = {"lk": lk, "data": pd.read_csv(CASES / "models" / "data" / "k401k.csv")}
    exec(case["python"], names)
    assert (np.abs(np.subtract(names["got"], case["expected"])) <= case["atol"]).all()


def test_errors_follow_the_clusters_and_the_design(data):
    clustered = fit(data, cluster="site", cov="cluster")
    expected = sandwich(clustered, data, units=data.site) * np.sqrt(100 / 99)
    assert_allclose(clustered.se, expected, rtol=1e-6)
    assert_allclose(fit(data, cluster="site").se, expected, rtol=0.05)
    surveyed = fit(data, survey=lk.Survey("w", psu="site"))
    expected = sandwich(surveyed, data, data.w, data.site) * np.sqrt(100 / 99)
    assert_allclose(surveyed.se, expected, rtol=1e-6)
    quasi = fit(data, cov="quasi")
    assert_allclose(quasi.se, fit(data, cov="model").se * np.sqrt(fit(data).dispersion))


@pytest.mark.parametrize("most", [8, 400])
def test_weights_that_are_the_sizes_of_groups_do_not_multiply_the_rows(most, data, rng):
    sizes = rng.integers(2, most, len(data))
    data["y"] = (rng.binomial(sizes, data.y) / sizes).round(2)
    model = fit(data, weights=sizes)
    assert_allclose(model.se, sandwich(model, data, sizes) * np.sqrt(1200 / 1199), rtol=1e-6)


def test_small_whole_weights_do_not_multiply_the_rows_either(data, rng):
    sizes = rng.integers(1, 4, len(data))
    assert_allclose(fit(data, weights=sizes).se, fit(data, weights=100 * sizes).se, rtol=1e-6)


@pytest.mark.parametrize("weights", [None, "size"])
def test_a_coefficient_of_a_few_rows_has_no_default_error(weights, data):
    data = data.assign(rare=data.index < 2, common=data.index % 20 == 5, size=1 + data.index % 3)
    with pytest.warns(lk.DataWarning, match="No standard error.*'rare"):
        errors = fit(data, "y ~ x + common + rare", weights=weights).se
    assert errors.isna().tolist() == [False, False, False, True]
    assert fit(data, "y ~ x + rare", weights=weights, cov="HC0").se.notna().all()


def test_a_stream_and_an_array_give_the_same_fit(data, tmp_path):
    for part, rows in enumerate(np.array_split(np.arange(len(data)), 3)):
        data.iloc[rows].to_csv(tmp_path / f"{part}.csv", index=False)
    whole, streamed = fit(data), fit(lk.scan(tmp_path))
    for other in (streamed, lk.fit(data[["x"]].to_numpy(), data.y, family="fractional")):
        assert_allclose([other.coef, other.se], [whole.coef, whole.se], rtol=1e-6)
    assert_allclose(streamed.marginal_effects().se, whole.marginal_effects().se, rtol=1e-6)


def test_a_share_between_the_ends_is_never_separated(data):
    data["flag"] = data.index >= 1190
    data.loc[data.flag, "y"] = 1.0
    with pytest.warns(lk.SeparationWarning, match="flag"):
        assert np.isinf(fit(data, "y ~ x + flag").coef.iloc[-1])
    data.loc[1199, "y"] = 0.999999
    assert np.isfinite(fit(data, "y ~ x + flag").coef).all()


def test_penalties_and_their_tuning(data):
    X = np.c_[np.ones(len(data)), data.x]
    for penalty, pull in ((lk.Ridge, lambda b: b), (lk.Lasso, np.sign)):
        model = fit(data, penalty=penalty(0.02, standardize=False))
        gradient = X.T @ (data.y - model.predict(data)) / len(data)
        assert_allclose(gradient, [0, 0.02 * pull(model.coef["x"])], atol=1e-6)
    with pytest.raises(lk.UnavailableError, match="Shares need robust errors"):
        fit(data, penalty=lk.Firth()).conf_int()

    folds = (data.site % 2).to_numpy()
    tuned = lk.cross_validate("y ~ x", data, family="fractional", alphas=[0.02], folds=folds)
    held_out = [
        fit(data[folds != k], penalty=lk.Lasso(0.02)).evaluate(data[folds == k]).log_loss
        for k in (0, 1)
    ]
    assert tuned.scores.iloc[0]["mean"] == pytest.approx(np.mean(held_out))


def test_a_split_has_low_and_high_shares_in_both_parts(data):
    train, test = lk.split(data, "y")
    assert len(test) == 300
    assert test.y.mean() == pytest.approx(train.y.mean(), abs=0.01)


def test_imputation_uses_the_share(data, rng):
    gappy = data.assign(x=data.x.mask(rng.random(len(data)) < 0.2))
    pooled = fit(gappy, missing=lk.MultipleImputation(3))
    assert pooled.coef["x"] == pytest.approx(fit(data).coef["x"], abs=0.03)
    assert pooled.evaluate().nobs == len(data)


def test_the_mean_is_predicted_everywhere(data, tmp_path):
    model, saved = fit(data, "y ~ x + g"), str(tmp_path / "m.json")
    means = expit(model.decision_function(data))
    assert_allclose(model.predict(data), means)
    assert_allclose(model.margins().estimate, data.y.mean())

    data.to_csv(rows := str(tmp_path / "rows.csv"), index=False)
    assert (
        "Mean share" in run("fit", rows, "y ~ x + g", "--family", "fractional", "-o", saved).stdout
    )
    assert_allclose(lk.load(saved).se, model.se)
    assert_allclose(pd.read_csv(io.StringIO(run("predict", saved, rows).stdout)).prediction, means)
    assert json.loads(run("evaluate", saved, rows, "--json").stdout)["r2"] == pytest.approx(
        model.evaluate().r2
    )

    with sqlite3.connect(":memory:") as database:
        data.to_sql("rows", database)
        assert_allclose(pd.read_sql(model.to_sql("rows", "sqlite"), database).prediction, means)
    database.close()
    model.to_onnx(tmp_path / "m.onnx")
    inputs = {"x": data.x.to_numpy(), "g": data.g.to_numpy(object)}
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_allclose(session.run(["probabilities"], inputs)[0][:, 1], means)


def test_evaluation_measures_the_errors_of_shares(data, tmp_path):
    model, test = fit(data[:600]), data[600:]
    errors, found = test.y - model.predict(test), model.evaluate(test)
    expected = (
        np.sqrt(np.mean(errors**2)),
        errors.abs().mean(),
        1 - np.mean(errors**2) / np.var(test.y),
    )
    assert_allclose([found.rmse, found.mae, found.r2], expected)
    reach = 1.959964 * errors.abs().std(ddof=0) / np.sqrt(600)
    assert_allclose(found.mae_ci, found.mae + np.array([-reach, reach]), rtol=1e-6)
    assert model.evaluate(test, by="g").loc["b", "mae"] == pytest.approx(
        errors[test.g == "b"].abs().mean()
    )

    validation = model.validate(resamples=5)
    assert validation.scores.loc["log_loss", "validated"] > model.evaluate().log_loss
    model.report(tmp_path / "r.html", test, by="g", validation=validation)
    page = (tmp_path / "r.html").read_text()
    assert "Root mean squared error" in page
    assert "Held out" in page
    assert "AUC" not in page


@pytest.mark.parametrize(
    ("ask", "reason"),
    [
        (lambda model, data: model.aic, "quasi-likelihood"),
        (lambda model, data: model.conf_int(method="profile"), "quasi-likelihood"),
        (lambda model, data: model.goodness_of_fit(), "quasi-likelihood"),
        (lambda model, data: model.evaluate().auc, "not a class"),
        (lambda model, data: model.plot.roc(), "not a class"),
        (lambda model, data: model.decide(data, [[0, 1], [1, 0]]), "not a class"),
        (lambda model, data: model.predict(data, 0.5), "fractional"),
        (lambda model, data: lk.select("y ~ x", data, family="fractional"), "quasi-likelihood"),
        (lambda model, data: fit(data, "y ~ x + (1 | site)"), "no likelihood"),
        (lambda model, data: fit(data, absorb="site"), "bias correction"),
        (lambda model, data: fit(data, trials="site"), "share already"),
        (lambda model, data: fit(data, class_weight="balanced"), "no classes"),
        (lambda model, data: fit(data.assign(y=100 * data.y)), r"I\(y / 100\)"),
        (lambda model, data: fit(data.assign(y=data.y - 1)), "from 0 to 1"),
        (lambda model, data: fit(data, "g ~ x"), "must hold numbers"),
        (lambda model, data: lk.fit("y ~ x", data), "fractional"),
        (lambda model, data: lk.fit("I(100 * y) ~ x", data), "percentage"),
    ],
)
def test_refusals_give_their_reason(ask, reason, data):
    with pytest.raises(lk.LogitkitError, match=reason):
        ask(fit(data), data)


def test_a_gee_of_shares_may_name_its_own_clusters_to_validate():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=200), "g": np.arange(200) // 4})
    data["y"] = rng.beta(2 + (data["x"] > 0), 2)
    model = lk.fit("y ~ x", data, family="fractional", cluster="g", correlation="exchangeable")

    named = model.validate(resamples=20, groups="g")

    assert named.scores.equals(model.validate(resamples=20).scores)
    assert repr(named).startswith("Validation by 10 folds, repeated 2 times")
