"""Each plot shows the numbers that the model reports."""

import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import logitkit as lk
from logitkit.display.canvas import thinned
from logitkit.display.forest import Scale, in_words

PENGUINS = lk.datasets.penguins().dropna()
TWO = ["bill_depth_mm", "body_mass_g"]


@pytest.fixture(scope="module")
def model():
    return lk.fit("sex ~ bill_depth_mm + body_mass_g", PENGUINS)


@pytest.fixture
def ax():
    return Figure(dpi=30).add_subplot()


def lines(ax):
    return {line.get_label(): line for line in ax.get_lines()}


def traced(ax):
    """The points of each boundary line."""
    contours = [one for one in ax.collections if isinstance(one, ContourSet) and not one.filled]
    return [contour.get_paths()[0].vertices for contour in contours]


def test_matplotlib_is_imported_only_to_draw():
    code = (
        "import sys, logitkit as lk, logitkit.display.report; lk.Model, lk.fit_path;"
        "sys.exit('matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_without_axes_a_pyplot_figure_is_made_and_no_style_changes(model):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    before = dict(matplotlib.rcParams)
    figure = model.plot.cost().figure
    assert figure is pyplot.gcf()
    assert dict(matplotlib.rcParams) == before
    pyplot.close(figure)


def test_roc_curves_have_their_areas_and_share_axes(model, ax):
    other = lk.fit("sex ~ bill_length_mm", PENGUINS)
    assert model.plot.roc(ax=ax) is ax
    other.plot.roc(PENGUINS, ax=ax)
    curves = [lines(ax)[f"AUC {one.evaluate().auc:.3f}"] for one in (model, other)]
    for curve, one in zip(curves, (model, other), strict=True):
        assert np.trapezoid(*curve.get_data()[::-1]) == pytest.approx(one.evaluate().auc)
    assert curves[0].get_color() != curves[1].get_color()


def test_precision_recall_steps_enclose_the_average_precision(model, ax):
    recall, precision = model.plot.precision_recall(ax=ax).get_lines()[0].get_data()
    assert np.diff(recall) @ precision[1:] == pytest.approx(model.evaluate().average_precision)


def test_threshold_steps_give_the_recall_between_scores(model, ax):
    steps = lines(model.plot.thresholds(ax=ax))["Recall"].get_path().vertices[::-1]
    assert np.interp(0.3, *steps.T) == pytest.approx(model.evaluate(threshold=0.3).recall)


def test_confusion_and_calibration_show_the_evaluation(model, ax):
    evaluation = model.evaluate(threshold=0.8)
    model.plot.confusion(threshold=0.8, ax=ax)
    cells = {text.get_position(): int(text.get_text().split()[0]) for text in ax.texts}
    assert cells[0, 1] == evaluation.confusion.loc["male", "female"] != cells[1, 0]
    points = model.plot.calibration(ax=Figure().add_subplot()).get_lines()[1].get_xydata()
    assert_allclose(points, evaluation.calibration[["predicted", "observed"]])


def test_boundary_lines_lie_at_their_probabilities(model, ax):
    model.plot.boundary(lk.datasets.penguins(), thresholds=[0.9, 0.2, 0.5], ax=ax)
    for points, threshold in zip(traced(ax), [0.2, 0.5, 0.9], strict=True):
        assert_allclose(model.predict_proba(pd.DataFrame(points, columns=TWO))[:, 1], threshold)


def test_boundaries_of_several_classes_lie_where_the_best_two_tie(ax):
    X = PENGUINS[["bill_length_mm", "flipper_length_mm"]].to_numpy()
    model = lk.fit(X, PENGUINS["species"])
    points = np.vstack(traced(model.plot.boundary(ax=ax)))
    ranked = np.sort(model.predict_proba(points))
    assert np.quantile(ranked[:, -1] - ranked[:, -2], 0.99) < 0.01


@pytest.mark.parametrize("fit", [lk.baselines.perceptron, lk.baselines.least_squares])
def test_baselines_plot_what_needs_no_probabilities(fit, ax):
    X, y = lk.datasets.blobs()
    baseline = fit(X[::10], y[::10])
    (points,) = traced(baseline.plot.boundary(X, y, ax=ax))
    distances = baseline.decision_function(points) / np.linalg.norm(baseline.coef.iloc[1:])
    assert np.abs(distances).max() < 0.05
    cost = baseline.plot.cost(ax=Figure().add_subplot()).get_lines()[0]
    assert_allclose(cost.get_ydata(), baseline.history.iloc[:, 0])
    with pytest.raises(lk.UnavailableError, match="no probabilities"):
        baseline.plot.calibration()


def test_forest_marks_ratios_baselines_and_infinite_limits(ax):
    with pytest.warns(lk.SeparationWarning):
        model = lk.fit("I(species == 'Gentoo') ~ bill_length_mm + island", PENGUINS)
    model.plot.odds_ratios(ax=ax)
    names = [label.get_text() for label in ax.get_yticklabels()]
    marks = {names[int(line.get_ydata()[0])]: line for line in ax.get_lines()[1:]}
    assert_allclose(marks["bill_length_mm"].get_xdata(), np.exp(model.coef["bill_length_mm"]))
    assert marks["island: Biscoe"].get_xdata() == [1]
    assert marks["island: Dream"].get_marker() == "<"


def test_a_crowded_forest_keeps_the_strongest(rng, ax):
    X = rng.normal(size=(300, 150))
    lk.fit(X, X[:, 149] > 0, penalty=lk.Ridge(0.1)).plot.odds_ratios(ax=ax)
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert (len(names), names[-1]) == (120, "x149")
    assert "120 strongest of 150" in ax.get_title("left")


@pytest.mark.parametrize("limits", [(0.9999, 1.0003), (0.8, 1.3), (0.3, 9), (1e-6, 1e6), (2, 3)])
def test_ticks_are_few_and_include_one(limits):
    scale = Scale.around(
        pd.DataFrame([(limits[0], *limits)], columns=["odds_ratio", "lower", "upper"])
    )
    assert 1 in scale.ticks()
    assert 2 <= len(scale.ticks()) <= 6


def test_a_ratio_near_one_keeps_its_digits():
    row = pd.Series({"odds_ratio": 1.000032, "lower": 1.000021, "upper": 1.000043})
    assert in_words(row) == ("1.00003", "1.00002 to 1.00004")


def test_effect_and_influence_show_their_tables(model, ax):
    curve = model.plot.effect("body_mass_g", ax=ax).get_lines()[0]
    table = model.effect("body_mass_g", curve.get_xdata())
    assert_allclose(curve.get_xydata(), table[["value", "probability"]])
    named = {text.get_text() for text in model.plot.influence(ax=Figure().add_subplot()).texts}
    assert named == set(map(str, model.influence()["cooks"].nlargest(3).index))


def test_paths_and_cross_validation_plot_themselves(ax):
    result = lk.cross_validate("sex ~ species + bill_depth_mm", PENGUINS, alphas=6, folds=3)
    drawn = lines(result.path.plot(ax))
    assert "Intercept" not in drawn
    assert_allclose(drawn["bill_depth_mm"].get_ydata(), result.path.coef["bill_depth_mm"][::-1])
    mean, best, simplest = result.plot(Figure().add_subplot()).get_lines()
    assert_allclose(mean.get_ydata(), result.scores["mean"][::-1])
    assert (best.get_xdata()[0], simplest.get_xdata()[0]) == (result.alpha_min, result.alpha_1se)


def test_names_stay_text(rng):
    names, labels = ["$a^$", "_b"], np.array([r"$\oops{$", "_hidden", "<c>"])
    X, y = pd.DataFrame(rng.normal(size=(60, 2)), columns=names), labels[np.arange(60) % 3]
    plot = lk.fit(X, y).plot
    for draw in (plot.boundary, plot.roc, plot.confusion, plot.odds_ratios):
        figure = Figure(dpi=30)
        draw(ax=figure.add_subplot())
        figure.draw_without_rendering()  # would fail on the broken mathematics
        assert any("_hidden" in text.get_text() for text in figure.findobj(Text))


def test_thinning_keeps_the_shape_of_a_long_curve():
    x = np.linspace(0, 1, 200_000)
    few_x, few_y = thinned(x, np.sqrt(x))
    assert len(few_x) < 4_100
    assert_allclose(np.interp(x, few_x, few_y), np.sqrt(x), atol=1e-3)


@pytest.mark.parametrize(
    ("formula", "plot", "arguments", "message"),
    [
        ("sex ~ year", "boundary", {}, "two predictors, but this model has 1"),
        ("sex ~ year + island", "boundary", {}, "'island' is a category"),
        ("sex ~ year + body_mass_g", "boundary", {"thresholds": [0.5, 1]}, "between 0 and 1"),
        ("sex ~ year + body_mass_g", "boundary", {"data": PENGUINS, "y": "island"}, "'Dream'"),
        ("island ~ year + body_mass_g", "boundary", {"thresholds": 0.5}, "two classes"),
        ("island ~ year", "thresholds", {}, "only a binary model"),
        ("sex ~ 1", "odds_ratios", {}, "no odds ratios"),
        ("sex ~ year", "roc", {"ax": [1, 2]}, "one Matplotlib Axes"),
    ],
)
def test_what_cannot_be_drawn_says_why(formula, plot, arguments, message):
    with pytest.raises(lk.LogitkitError, match=message):
        getattr(lk.fit(formula, PENGUINS).plot, plot)(**arguments)


def test_overlaid_cost_curves_are_named_in_the_legend(model, ax):
    last = f"{model.history['cost'].iloc[-1]:,.4g}"
    for label in ("rate 0.1", "_$slow$", None):
        model.plot.cost(label=label, ax=ax)

    texts = [text.get_text().strip() for text in ax.get_legend().get_texts()]
    assert texts == [f"rate 0.1 (last: {last})", rf"_\$slow\$ (last: {last})", f"Last: {last}"]
    assert len({line.get_color() for line in ax.lines}) == 3
