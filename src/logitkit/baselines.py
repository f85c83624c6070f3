"""Two older linear classifiers, to compare with logistic regression and to learn from."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers
from logitkit.design.design import as_dense
from logitkit.display.evaluation_text import PrintedEvaluation
from logitkit.errors import DataError, require_count, require_number
from logitkit.evaluation.metrics import Evaluation
from logitkit.evaluation.rows import Reader, Request, own_rows
from logitkit.evaluation.scored import truth_of
from logitkit.families.family import Label
from logitkit.fitted.predictor import Predictor
from logitkit.inference.probabilities import model_matrix
from logitkit.problem.data import Data
from logitkit.problem.observations import gather
from logitkit.problem.options import Options
from logitkit.problem.problem import build_problem
from logitkit.text import plural

if TYPE_CHECKING:
    from logitkit.display.plots import Plots

__all__ = ["Classifier", "least_squares", "perceptron"]

_MOST_NUMBERS = 100_000_000  # both methods work on a dense copy of the columns
_LOOK_AHEAD = 64  # rows that the perceptron scores at once, in search of its next mistake
# From the model matrix, each row's class and the number of classes, to coefficients and a history.
_Trainer = Callable[[Floats, Integers, int], tuple[Floats, pd.DataFrame]]


class _Scorer(Predictor):
    """Gives each class a score in the place of its probability. The largest wins."""

    def probabilities(self, finite: Floats, along: Floats | None) -> Floats:
        count = len(self.family.classes)
        if count == 2:
            return np.hstack([-finite, finite])
        return finite if finite.shape[1] == count else -np.abs(finite - np.arange(count))


class Classifier:
    """A linear classifier without probabilities. `perceptron` and `least_squares` make one."""

    history: pd.DataFrame
    """A perceptron's `mistakes` in each epoch; the one `cost` of least squares."""

    def __init__(self, kind: str, formula: Any, data: Any, train: _Trainer) -> None:
        rows = gather(formula, data, Options())
        if rows.formula and rows.formula.random:
            raise DataError("A baseline classifier has no random effects. Drop the terms with a |.")
        problem = build_problem(Data.of(rows, Options()))
        family, width = problem.family, len(problem.layout.positions)
        if rows.rows * width > _MOST_NUMBERS:
            raise DataError(
                f"The baselines are for small data, and this has {plural(rows.rows, 'row')} "
                f"by {plural(width, 'column')}. Take a sample, or use lk.fit."
            )
        self._kind, self._formula = kind, problem.formula
        self._rows = rows.copy() if rows.is_borrowed else rows  # `evaluate` reads them later
        zeros = np.zeros((1, width)), np.empty(0)  # coefficients, and no cutpoints
        blank = _Scorer(family, problem.encoder, problem.layout.intercept, *zeros)
        blank = replace(blank, positional=problem.formula is None, threshold=0.0)
        matrix = as_dense(model_matrix(blank, rows.features))
        coef, self.history = train(matrix, truth_of(rows, family).classes, len(family.classes))
        self._predictor = replace(blank, coef=coef)

    @property
    def classes(self) -> list[Label]:
        """The labels of the response, sorted. Of two, the last is the event."""
        return list(self._predictor.family.classes)

    @property
    def variables(self) -> list[str]:
        """The names of the predictors."""
        return list(self._predictor.variables)

    @property
    def coef(self) -> Any:
        """Weights by column name; with a score per class, a frame with a column per class."""
        coef, names = self._predictor.coef.copy(), self._predictor.names
        is_single = len(coef) == 1
        return pd.Series(coef[0], names) if is_single else pd.DataFrame(coef.T, names, self.classes)

    def decision_function(self, data: Any) -> Floats:
        """Return each row's score, or scores. With two classes, 0 is the boundary."""
        scores = self._predictor.linear_predictors(data)[0]
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, data: Any) -> Array:
        """Return each row's class; NaN for a row with a missing value."""
        predictor = self._predictor
        return predictor.labels(predictor.probabilities(*predictor.linear_predictors(data)), None)

    def evaluate(
        self, data: Any = None, y: Any = None, *, weights: Any = None, threshold: Any = None
    ) -> Evaluation:
        """Measure the predictions, as `Model.evaluate` does. `threshold` is a score here."""
        predictor, request = self._predictor, Request(data, y, weights)
        if data is None:
            rows = own_rows(predictor, self._rows, request)
        else:
            rows = Reader(predictor, self._formula, {}, request).scored()
        if threshold is not None:
            if (count := len(self.classes)) > 2:
                raise DataError(f"`threshold` is for two classes, and there are {count}.")
            require_number("threshold", threshold, -np.inf)
            predictor = replace(predictor, threshold=threshold)
        why = f"A {self._kind} gives only scores; lk.fit gives probabilities."
        return PrintedEvaluation(predictor, rows, no_probabilities=why)

    @property
    def plot(self) -> "Plots":
        """The plots `boundary`, `confusion`, `roc` and `cost`."""
        from logitkit.display.boundary import baseline_scene
        from logitkit.display.plots import Plots

        scene = partial(baseline_scene, self._predictor, self.predict, self._rows, self._formula)
        return Plots(self, scene)

    def __repr__(self) -> str:
        return f"<logitkit {self._kind}: {len(self.classes):,} classes, {self._rows.rows:,} rows>"


def perceptron(formula: Any, data: Any = None, *, epochs: int = 100, seed: int = 0) -> Classifier:
    """Fit a perceptron to a formula and a table, or to `X` and `y`.

    The weights start at zero. Each epoch visits the rows in a new order, drawn from `seed`. A row
    that is classified wrongly is added to the weights of its own class and subtracted from those
    of the class that won. Training ends after an epoch without mistakes, or after `epochs`.
    """
    require_count("epochs", epochs)
    require_count("seed", seed, 0)

    def train(matrix: Floats, classes: Integers, count: int) -> tuple[Floats, pd.DataFrame]:
        coef, rng = np.zeros((count, matrix.shape[1])), np.random.default_rng(seed)
        mistakes: list[int] = []
        while len(mistakes) < epochs and mistakes[-1:] != [0]:
            order = rng.permutation(len(classes))
            mistakes.append(_epoch(coef, matrix[order], classes[order]))
        index = pd.RangeIndex(1, len(mistakes) + 1, name="epoch")
        # Of two classes, each one's weights are minus the other's.
        return coef[1:] if count == 2 else coef, pd.DataFrame({"mistakes": mistakes}, index)

    return Classifier("perceptron", formula, data, train)


def _epoch(coef: Floats, matrix: Floats, classes: Integers) -> int:
    """Correct `coef` in place, row after row, and return the number of mistakes."""
    mistakes = row = 0
    while row < len(classes):
        own = classes[row : row + _LOOK_AHEAD]
        scores, places = matrix[row : row + _LOOK_AHEAD] @ coef.T, np.arange(len(own))
        own_scores = scores[places, own]
        scores[places, own] = -np.inf
        is_wrong = own_scores <= scores.max(axis=1)
        if not is_wrong.any():
            row += len(own)
            continue
        first = int(is_wrong.argmax())
        coef[own[first]] += matrix[row + first]
        coef[scores[first].argmax()] -= matrix[row + first]
        mistakes, row = mistakes + 1, row + first + 1
    return mistakes


def least_squares(formula: Any, data: Any = None) -> Classifier:
    """Fit a linear regression to the classes' numbers, and predict the nearest number.

    Two classes are numbered -1 and 1. More are numbered 0, 1, 2, ... in sorted order, so that
    renaming them changes the classifier.
    """

    def train(matrix: Floats, classes: Integers, count: int) -> tuple[Floats, pd.DataFrame]:
        targets = 2.0 * classes - 1 if count == 2 else classes
        # Without scaling, a column in small units would be mistaken for rounding error.
        sizes = np.abs(matrix).max(axis=0)
        sizes[sizes == 0] = 1
        coef = np.linalg.lstsq(matrix / sizes, targets)[0] / sizes
        cost = np.mean((matrix @ coef - targets) ** 2)
        return coef[None], pd.DataFrame({"cost": [cost]}).rename_axis("iteration")

    return Classifier("least-squares classifier", formula, data, train)
