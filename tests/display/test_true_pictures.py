"""What a plot or a table shows is what the model says, and it tells what it leaves out."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support import quiet_fit

import logitkit as lk

DOSES = pd.DataFrame({"dose": [0.1, 1, 10, 100, 1000], "dead": [1, 2, 12, 33, 39], "n": 40})


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture
def trial(rng):
    data = pd.DataFrame({"age": rng.uniform(40, 80, 400), "arm": rng.choice(["a", "b"], 400)})
    return data.assign(
        y=(data.age - 60) / 10 > rng.logistic(size=400), weight=np.arange(400) % 2 + 1
    )


def written_on(ax):
    texts = [*ax.texts, *ax.get_yticklabels()]
    return " ".join(" ".join(text.get_text() for text in texts).split())


@pytest.mark.parametrize("values", [None, [0.1, 10, 1000]])
@pytest.mark.parametrize(
    "terms", ["log10(dose)", "dose", "log(dose + 1)", "poly(log(dose), 2)", "cut(dose, [5, 50])"]
)
def test_the_line_of_an_effect_is_the_fitted_curve(terms, values, ax):
    model = quiet_fit(f"dead ~ {terms}", DOSES, trials="n")
    (line,) = model.plot.effect("dose", values=values, ax=ax).lines
    x, y = np.asarray(line.get_data(), float)
    doses = np.union1d(np.geomspace(0.1, 1000, 200), np.linspace(0.1, 1000, 200))
    along = np.log if ax.get_xscale() == "log" else np.asarray

    fitted = model.predict_proba(pd.DataFrame({"dose": doses}))[:, 1]
    assert_allclose(np.interp(along(doses), along(x), y), fitted, atol=0.01)


def test_each_class_has_a_true_curve(ax, rng):
    data = pd.DataFrame({"x": rng.choice([0.0, 1.0, 9.0], 300)})
    data["y"] = np.digitize(data.x + rng.logistic(size=300), [0.5, 7])
    model, x = lk.fit("y ~ x", data, family="ordinal"), np.linspace(0, 9, 100)
    drawn = [np.interp(x, *line.get_data()) for line in model.plot.effect("x", ax=ax).lines]

    assert_allclose(np.transpose(drawn), model.predict_proba(pd.DataFrame({"x": x})), atol=0.01)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ arm * age", "arm: b (at age = 0)"),
        ("y ~ arm * age", "age (at arm = a)"),
        ("y ~ arm * center(age)", "arm: b (at age (centred) = 0)"),
        ("y ~ arm * rcs(age, 3)", "holds with the others at these values: arm: a; age: "),
    ],
)
def test_a_forest_says_where_a_ratio_of_an_interaction_holds(formula, words, trial, ax):
    assert words in written_on(lk.fit(formula, trial).plot.odds_ratios(ax=ax))


def test_a_forest_compares_the_bins_of_a_weight_of_evidence(trial, ax):
    model = lk.fit("y ~ woe(age)", trial)
    log_odds = np.unique(model.decision_function(trial))
    points = [line for line in model.plot.odds_ratios(ax=ax).lines if line.get_marker() == "s"]
    ratios = np.sort([1.0, *(point.get_xdata()[0] for point in points)])

    assert len(ratios) > 2
    assert_allclose(np.log(ratios / ratios[0]), log_odds - log_odds[0], atol=1e-9)
    assert "weight of evidence" in model.odds_ratios(at={})["comparison"].iloc[0]


@pytest.mark.parametrize("plot", ["odds_ratios", "effect", "curve"])
def test_a_plot_without_intervals_gives_the_reason(plot, trial, ax):
    model = lk.fit("y ~ age", trial, class_weight="balanced")
    getattr(model.plot, plot)(*([] if plot == "odds_ratios" else ["age"]), ax=ax)

    assert "Class weights count rows that were never observed" in written_on(ax)


@pytest.mark.parametrize("keywords", [{}, {"at": {}}])
@pytest.mark.parametrize(
    ("scale", "options", "words"),
    [
        (1, {}, "Counts are weighted"),
        (0.7, {"cov": "model"}, "Counts are weighted"),
        (0.7, {}, "Counts are unweighted"),
    ],
)
def test_a_table_says_if_its_counts_are_weighted(scale, options, words, keywords, trial, tmp_path):
    model = lk.fit("y ~ arm", trial, weights=scale * trial.weight, **options)
    (table := model.odds_ratios(**keywords)).save(tmp_path / "table.md")

    assert words in (tmp_path / "table.md").read_text()
    assert_allclose(table["n"].sum(), 400 if "unweighted" in words else 600 * scale)
