"""A model with random effects predicts, tests, validates, draws and saves like any other."""

import json
import pickle
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from mixed_support import simulated
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import chdtrc, expit, log_expit, logsumexp
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.app import app
from logitkit.evaluation.by_group import HeldOutGroups
from logitkit.evaluation.resampling import bootstrap_samples
from logitkit.families.averaged import averaged_log_odds

DATA = simulated()
NEW = DATA.head(6).assign(g=[0, 1, 2, 97, 98, 99])
GRID = np.linspace(-40, 40, 16001)
LOG_WEIGHTS = -(GRID**2) / 2 - logsumexp(-(GRID**2) / 2)


@cache
def fitted(random="(x | g)", **options):
    return lk.fit(f"y ~ x + arm + {random}", DATA, **options)


def integrated(scores, variances):
    points = np.asarray(scores)[:, None] + np.sqrt(np.asarray(variances))[:, None] * GRID
    return np.subtract(*(logsumexp(log_expit(s * points) + LOG_WEIGHTS, axis=1) for s in (1, -1)))


@pytest.mark.parametrize("variance", [0, 1e-9, 0.5, 16, 900])
def test_averaged_log_odds_are_accurate_in_both_tails(variance):
    scores, variances = np.array([-60, -15, -2, 0, 0.1, 7, 30.0]), np.full(7, 1.0 * variance)

    assert_allclose(averaged_log_odds(scores, variances), integrated(scores, variances), atol=1e-7)


def test_predictions_for_known_and_new_groups():
    model = fitted()
    random, columns = model.random, np.column_stack([np.ones(6), NEW.x])
    fixed = columns @ model.coef[["Intercept", "x"]] + (NEW.arm == "b") * model.coef["arm[T.b]"]
    covariance = random.corr["g"].to_numpy() * np.outer(random.sd["g"], random.sd["g"])
    averaged = integrated(fixed, (columns @ covariance * columns).sum(axis=1))
    own = fixed[:3] + (columns[:3] * random.effects["g"].loc[[0, 1, 2]].to_numpy()).sum(axis=1)

    for mode, expected in {
        "group": [*own, *averaged[3:]],
        "average": averaged,
        "zero": fixed,
    }.items():
        rows = NEW if mode == "group" else NEW.drop(columns="g")
        assert_allclose(model.decision_function(rows, random=mode), expected, atol=1e-7)
        assert_allclose(model.predict_proba(rows, random=mode)[:, 1], expit(expected), atol=1e-7)
        assert_array_equal(model.predict(rows, random=mode), np.greater(expected, 0))
        assert_allclose(model.predict_interval(rows, random=mode).log_odds, expected, atol=1e-7)
        assert_allclose(model.with_random(mode).explain(rows).sum(axis=1), expected, atol=1e-7)
    with pytest.raises(lk.DataError, match=r"no column 'g'.*random='average'"):
        model.predict_proba(NEW.drop(columns="g"))


def test_a_new_inner_group_keeps_the_effect_of_its_outer_one():
    table = DATA.assign(school=DATA.g // 3, room=DATA.g % 3)
    table["y"] = np.where((table.school < 4) & (table.h < 4), 1, table.y)
    model, new = lk.fit("y ~ x + (1 | school/room)", table), table.head(4).assign(room=9)
    known = model.random.effects["school"].loc[new.school, "Intercept"].to_numpy()
    variances = np.full(4, model.random.sd["room:school"].iloc[0] ** 2)
    expected = integrated(model.decision_function(new, random="zero") + known, variances)

    assert known.all()
    assert variances.all()
    assert_allclose(model.decision_function(new), expected, atol=1e-7)


def test_a_dask_frame_is_scored():
    frame = pytest.importorskip("dask.dataframe").from_pandas(NEW, npartitions=2)
    lazy = fitted().predict_proba(frame).compute(scheduler="synchronous")

    assert_allclose(lazy, fitted().predict_proba(NEW))


def test_effects_are_averaged_over_the_groups():
    model = fitted()

    def mean(**columns):
        return model.predict_proba(DATA.assign(**columns), random="average")[:, 1].mean()

    slope = (mean(x=DATA.x + 1e-4) - mean(x=DATA.x - 1e-4)) / 2e-4
    assert_allclose(model.marginal_effects().estimate, [slope, mean(arm="b") - mean(arm="a")], 1e-5)
    assert_allclose(model.effect("x", [-1, 2]).probability, [mean(x=-1), mean(x=2)], 1e-7)


def test_errors_of_averages_allow_for_the_variances():
    """The delta method by differences, in the coefficients and the covariance's three entries."""
    model = fitted()
    fit = model._fitted.require_training("").estimates[0].random.fit
    block = model._fitted.require_training("").problem.source.in_memory
    (matrix,), (component,) = fit.whitened_covariances, model._fitted.predictor.random.components
    free = model._fitted.require_training("").estimates[0].objective.free
    X, x = block.design.explicit()[:, free], DATA.x.to_numpy()
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)

    def quantities(point):
        def chances(move):
            a, b = component.whitening.T @ [np.ones(len(x)), x + move]
            variances = point[3] * a**2 + 2 * point[4] * a * b + point[5] * b**2
            scores = X @ point[:3] + point[1] * move
            return (
                expit(scores[:, None] + np.sqrt(variances)[:, None] * nodes)
                @ weights
                / weights.sum()
            )

        first = chances(0)[0]
        return np.array(
            [np.log(first / (1 - first)), (chances(1e-3) - chances(-1e-3)).mean() / 2e-3]
        )

    point = np.append(fit.parameters[free], matrix[np.tril_indices(2)])
    slopes = np.array([quantities(point + h) - quantities(point - h) for h in 1e-4 * np.eye(6)])
    errors = np.sqrt(np.diag(slopes.T @ fit.joint_covariance @ slopes)) / 2e-4
    got = model.predict_interval(DATA[:1], random="average").se[0], model.marginal_effects().se["x"]

    assert_allclose(got, errors, rtol=1e-4)


def test_a_known_group_adds_the_error_of_its_effect():
    model = fitted("(1 | g)", cov="model")
    own, fixed = (model.predict_interval(NEW[:3], random=mode).se for mode in ("group", "zero"))

    assert_allclose(own**2 - fixed**2, model.random.effect_se["g"]["Intercept"][:3] ** 2, 1e-6)


def test_anova_refits_the_variances():
    model, without = fitted(quadrature=1), lk.fit("y ~ x + (x | g)", DATA, quadrature=1)
    lr = 2 * (model.loglik - without.loglik)

    assert_allclose(model.anova().loc["arm"], [1, lr, chdtrc(1, lr)], rtol=1e-5)
    assert_allclose(
        lk.compare(without, model).iloc[1][["df", "lr", "p"]].tolist(), [1, lr, chdtrc(1, lr)]
    )
    assert lk.fit("y ~ 0 + x + (1 | g)", DATA).anova().loc["x", "p"] < 1e-4


@pytest.mark.parametrize(
    ("small", "large", "mixture"),
    [
        ("1", "(1 | g)", (0, 1)),
        ("(1 | g)", "(x || g)", (0, 1)),
        ("(1 | g)", "(x | g)", (1, 2)),
        ("(x || g)", "(x | g)", (1, 1)),
        ("1", "(x | g)", (2, 3)),
    ],
)
def test_compare_allows_for_the_boundary(small, large, mixture):
    row = lk.compare(fitted(large), fitted(small)).iloc[1]
    lr = 2 * (fitted(large).loglik - fitted(small).loglik)
    p = np.mean([chdtrc(df, lr) if df else 0 for df in mixture])

    assert_allclose([row.df, row.lr, row.p], [mixture[1], lr, p], rtol=1e-5)


def test_compare_approximates_every_likelihood_alike():
    rough = [fitted(term, quadrature=1) for term in ("(1 | g)", "(x | g)")]

    assert_allclose(lk.compare(fitted("(1 | g)"), rough[1]).loglik, [one.loglik for one in rough])


def test_crude_ratios_keep_the_groups_and_a_variable_its_own_slope():
    crude = fitted().odds_ratios(crude=True).crude_odds_ratio
    for name, formula in {"x": "y ~ x + (x | g)", "arm[T.b]": "y ~ arm + (1 | g)"}.items():
        assert_allclose(np.log(crude[name]), lk.fit(formula, DATA).coef[name], atol=1e-4)


def test_models_of_other_groups_are_not_nested():
    assert np.isnan(lk.compare(fitted("(1 | h)"), fitted()).p.iloc[1])
    assert np.isnan(lk.compare(fitted("(1 | g)"), lk.fit("y ~ x * arm + h", DATA)).p.iloc[1])


@pytest.mark.parametrize("method", ["influence", "dfbetas", "goodness_of_fit"])
def test_row_diagnostics_are_refused(method):
    with pytest.raises(lk.UnavailableError, match="needs independent rows"):
        getattr(fitted(), method)()


def test_validation_is_for_new_groups_unless_rows_are_held_out():
    model = lk.fit("y ~ x + (1 | g)", table := simulated(spread=2.5, slope_spread=0))
    blind = model.with_random("average").evaluate().auc
    by_group = [model.validate(how, resamples=4).scores.loc["auc"] for how in ("cv", "bootstrap")]
    by_row = model.validate("cv", resamples=4, groups=table.index).scores.loc["auc"]

    assert "Whole groups of g" in str(model.validate(resamples=2))
    assert_allclose([one.apparent for one in by_group], blind)
    assert max(one.validated for one in by_group) < blind + 0.05 < by_row.validated - 0.1
    assert (
        str(model.evaluate()).count("clustered")
        == str(model.evaluate(table)).count("clustered")
        > 0
    )


def test_a_group_drawn_twice_is_two_groups():
    model = fitted("(1 | g/arm)")._fitted
    new, rows = HeldOutGroups.of(model, model.require_rows(""))
    sample = new.told_apart(next(bootstrap_samples(rows, model.family, 1, seed=0)))

    assert sample.features.g.value_counts().tolist() == [20] * 30
    assert len(sample.features.groupby(["g", "arm"])) == 60


def test_recalibration_reaches_the_rate_in_new_groups():
    table = DATA.assign(g=DATA.g + 20)
    moved = fitted().recalibrate(table, event_rate=0.2)

    assert_allclose(moved.predict_proba(table)[:, 1].mean(), 0.2, atol=1e-8)


def test_the_summary_the_plot_and_the_report(tmp_path):
    table = DATA.assign(g="<b>$" + DATA.g.astype(str))
    model = lk.fit("y ~ x + arm + (x | g)", table)
    text = " ".join(model.summary().split())
    ax = model.plot.random_effects("g", "x", ax=Figure().add_subplot())
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()

    for words in ("30 of g", "SD of x", "Correlation of Intercept, x", "within a group"):
        assert words in text
        assert words in page
    assert f"Intraclass correlation {model.random.icc['g']:.4f}" in text
    assert_allclose(ax.lines[-1].get_xdata(), np.sort(model.random.effects["g"]["x"]))
    assert page.count('alt="Effects of g') == 2
    assert "<b>$" not in page


@pytest.mark.parametrize("random", ["(1 | g)", "(x || g) + (1 | arm:g)"])
def test_a_saved_model_is_the_same(random, tmp_path):
    model = fitted(random)
    model.with_random("group").save(tmp_path / "model.json")

    for copy in (lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy.summary() == model.summary()
        assert_array_equal(copy.predict_interval(NEW), model.predict_interval(NEW))
        for name, effects in model.random.effects.items():
            pd.testing.assert_frame_equal(copy.random.effects[name], effects)
        assert "log scale" in copy.random.conf_int(0.9).attrs["interval"]


def test_the_groups_can_be_left_out_of_the_file(tmp_path):
    table = DATA.assign(g="patient " + DATA.g.astype(str))
    model = lk.fit("y ~ x + (1 | g)", table)
    model.with_random("average").save(tmp_path / "model.json")
    loaded = lk.load(tmp_path / "model.json")

    assert "patient" not in (tmp_path / "model.json").read_text()
    assert_array_equal(loaded.predict_proba(table), model.predict_proba(table, random="average"))
    with pytest.raises(lk.UnavailableError, match="does not hold the groups' own"):
        loaded.predict_proba(table, random="group")


def damaged(value):
    """Yield copies of JSON with one part made wrong; of a long list, only the first entry."""
    yield from (None, [], -1, "text", 1e300)
    if isinstance(value, dict):
        for key in value.keys() - {"encoders"}:
            yield from (value | {key: one} for one in damaged(value[key]))
    elif isinstance(value, list) and value:
        yield from (value[1:], value + value[:1], value[-1:] + value[1:])
        yield from ([one, *value[1:]] for one in damaged(value[0]))


def test_a_damaged_file_is_refused_or_still_scores(tmp_path):
    fitted("(x | arm:g)").with_random("group").save(path := tmp_path / "model.json")
    content, refused = json.loads(path.read_text()), 0
    for part in damaged(content["random"]):
        path.write_text(json.dumps(content | {"random": part}))
        refused += 1
        with suppress(lk.DataError, lk.UnavailableError), np.errstate(all="ignore"):
            assert lk.load(path).predict_interval(NEW).shape == (6, 5)
            refused -= 1

    assert refused > 100


def test_the_command_line(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout

    DATA.to_csv(rows := tmp_path / "rows.csv", index=False)
    path, model = tmp_path / "model.json", fitted("(1 | g)", quadrature=1)
    flags = "--quadrature", "1", "--json", "--random", "group", "-o", path
    printed = json.loads(run("fit", rows, "y ~ x + arm + (1 | g)", *flags))
    assert_allclose(printed["random"]["sd"]["g"]["Intercept"], model.random.sd["g"], rtol=1e-6)

    for mode in ("group", "average"):
        run("predict", path, rows, "--random", mode, "-o", tmp_path / "scored.csv")
        expected = model.predict_proba(DATA, random=mode)[:, 1]
        assert_allclose(pd.read_csv(tmp_path / "scored.csv").probability, expected, rtol=1e-6)
        measured = json.loads(run("evaluate", path, rows, "--random", mode, "--json"))
        assert_allclose(measured["auc"], model.with_random(mode).evaluate().auc)
        assert ('"g"' in run("export", path, "--to", "sql", "--random", mode)) == (mode == "group")


def test_intervals_cover_the_truth():
    covered = []
    for seed in range(50):
        table = simulated(groups=40, size=8, seed=seed, spread=1.5, slope_spread=0)
        model = lk.fit("y ~ x + arm + (1 | g)", table)
        limits = pd.concat([model.conf_int(), model.random.conf_int()[["lower", "upper"]]])
        truth = np.array([-0.5, 0.7, 1, 1.5])
        covered.append((limits.lower <= truth) & (truth <= limits.upper))

    # Three standard errors of the simulation, for each interval and for all together.
    assert np.mean(covered, axis=0).min() > 0.855
    assert 0.9 < np.mean(covered) < 0.997
