"""Each example runs, draws its picture, and shows what its lesson says."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import logitkit as lk

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name):
        found = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        assert (tmp_path / f"{name}.png").is_file()
        assert (ROOT / "docs" / "lessons" / f"{name}.png").is_file()
        return SimpleNamespace(**found)

    matplotlib.use("agg")
    monkeypatch.setattr("logitkit.display.boundary.GRID", 60)  # a coarse picture is quicker
    monkeypatch.chdir(tmp_path)
    yield run
    pyplot.close("all")


def test_equal_steps_multiply_the_odds(run):
    lesson = run("sigmoid")
    ratios = lesson.odds[1:] / lesson.odds[:-1]
    assert_allclose(ratios, np.exp(100 * lesson.model.coef["body_mass_g"]))
    assert round(ratios[0], 2) == 1.89
    predicted = lesson.model.predict_proba({"body_mass_g": lesson.mass})
    assert_allclose(lesson.probability, predicted[:, 1])


def test_descent_finds_the_boundary_long_before_the_coefficients(run):
    lesson = run("gradient_descent")
    descent, newton = lesson.descent, lesson.newton
    assert_allclose(lesson.coef, descent.coef)
    assert_allclose(lesson.costs, descent.history["cost"])
    assert lesson.bolder.history["cost"].iloc[-1] < lesson.costs[-1]
    assert (np.diff(descent.history["cost"]) < 0).all()
    assert len(newton.history) < 20
    assert [round(model.evaluate().log_loss, 2) for model in (descent, newton)] == [0.05, 0.03]
    assert np.mean(descent.predict(lesson.X) == newton.predict(lesson.X)) > 0.99
    assert 0.4 < np.linalg.norm(descent.coef) / np.linalg.norm(newton.coef) < 0.6


def test_a_far_row_and_renumbering_harm_only_least_squares(run):
    lesson = run("least_squares")
    X, y = lesson.X, lesson.y
    before, after, logistic = lesson.two_classes.values()
    assert [round(one.evaluate(X, y).accuracy, 2) for one in (before, after)] == [0.93, 0.77]
    assert_allclose(logistic.coef, lk.fit(X, y).coef)

    before, after, logistic = (model for model, _ in lesson.three_classes.values())
    assert [round(one.evaluate().accuracy, 2) for one in (before, after)] == [0.87, 0.30]
    assert_allclose(
        logistic.predict_proba(lesson.points)[:, [0, 2, 1]],
        lk.fit(lesson.points, lesson.numbers).predict_proba(lesson.points),
    )


def test_the_perceptron_settles_only_if_there_is_a_gap(run):
    lesson = run("perceptron")
    assert lesson.settled.history["mistakes"].iloc[-1] == 0
    assert min(one.history["mistakes"].min() for one in lesson.restless) > 30
    accuracies = [one.evaluate().accuracy for one in lesson.restless]
    assert len(set(accuracies)) == 5
    assert max(accuracies) < lesson.logistic.evaluate().accuracy
    assert_allclose(lk.fit(lesson.mixed[::-1], lesson.y[::-1]).coef, lesson.logistic.coef)


def test_one_vs_rest_never_rules_out_the_middle_class(run):
    lesson = run("one_vs_rest")
    separate, softmax = lesson.models.values()
    assert [round(model.evaluate().log_loss, 2) for model in (separate, softmax)] == [0.43, 0.29]
    assert_allclose(separate.predict_proba(lesson.across)[[0, -1], 1], 0.25, atol=0.02)
    assert_allclose(softmax.predict_proba(lesson.across)[:, 1], lesson.truth, atol=0.1)


def test_a_separated_slope_grows_until_it_is_penalised(run):
    lesson = run("separation")
    assert lesson.limit.coef["x0"] == np.inf
    # Tripling the iterations adds about as much each time: there is no levelling off.
    assert np.diff(lesson.slopes).min() > 0.5
    assert np.diff(lesson.slopes)[-2:].min() > 2
    for model in lesson.remedies.values():
        assert model.converged
        assert 1 < model.coef["x0"] < 2


def test_noise_helps_on_the_training_rows_and_harms_on_the_test_rows(run):
    lesson = run("train_and_test")
    train, test = ([results[2], results[-1]] for results in (lesson.train, lesson.test))
    assert (len(lesson.y_train), len(lesson.y_test)) == (150, 850)
    assert [round(one.accuracy, 2) for one in train + test] == [0.73, 0.87, 0.72, 0.68]
    assert [round(one.log_loss, 2) for one in [*test, lesson.rescued]] == [0.55, 1.26, 0.57]
    assert round(lesson.threshold, 2) == 0.21
    rates = [[one.recall, one.precision] for one in (lesson.usual, lesson.cautious)]
    assert_allclose(rates, [[0.74, 0.72], [0.93, 0.62]], atol=0.005)
