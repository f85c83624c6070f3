"""The methods of `Model` for judging predictions and acting on them."""

from dataclasses import replace
from typing import Any, Self

from logitkit.arrays import Array
from logitkit.choices import require_number
from logitkit.evaluation import decisions
from logitkit.evaluation.metrics import Evaluation
from logitkit.evaluation.rows import Request, model_rows
from logitkit.results.fitted import Fitted


class EvaluationMethods:
    _fitted: Fitted

    def evaluate(
        self,
        data: Any = None,
        y: Any = None,
        *,
        weights: Any = None,
        threshold: float | None = None,
        costs: Any = None,
        trials: Any = None,
        offset: Any = None,
        unseen: str = "error",
    ) -> Evaluation:
        """Measure the predictions for a table that holds the response, or for `X` and `y`.

        With no data, the training rows are used. Rows that cannot be scored are left out and
        counted. A label that is not one of `classes` is an error.

        Args:
            data: A table or `X`.
            y: The labels or the name of their column, if not as at fitting.
            weights: How many times each row occurred: a column name, an array or a number. By
                default, the column used at fitting. `trials` works in the same way.
            threshold: As for `predict`.
            costs: Predict the class of least expected cost instead, as `decide` does.
            offset: As for `predict_proba`, and so is `unseen`.
        """
        request = Request(data, y, weights, trials, offset, unseen)
        rows = model_rows(self._fitted, request, "`evaluate`")
        return decisions.evaluate(self._fitted.predictor, rows, threshold, costs)

    @property
    def threshold(self) -> float | None:
        """The probability from which a binary model predicts the event; 0.5 unless changed."""
        predictor = self._fitted.predictor
        return predictor.threshold if predictor.outcome.family == "binary" else None

    def choose_threshold(
        self,
        data: Any = None,
        y: Any = None,
        *,
        by: str | None = None,
        costs: Any = None,
        recall: float | None = None,
        precision: float | None = None,
        weights: Any = None,
        trials: Any = None,
        offset: Any = None,
        unseen: str = "error",
    ) -> float:
        """Return the threshold that best meets one aim on some rows, given as to `evaluate`.

        The model does not change; `with_threshold` gives one that uses the result.

        Args:
            by: ``"youden"`` (the default) for the most recall minus false positive rate, or
                ``"f1"``.
            costs: The least total cost, for ``{"false_positive": 1, "false_negative": 5}``.
            recall: The highest threshold with at least this recall.
            precision: The most recall with at least this precision.
        """
        predictor = self._fitted.predictor
        decisions.require_binary(predictor.outcome)
        request = Request(data, y, weights, trials, offset, unseen)
        rows = model_rows(self._fitted, request, "`choose_threshold`")
        return decisions.best_threshold(predictor, rows, by, costs, recall, precision)

    def with_threshold(self, threshold: float) -> Self:
        """Return a copy of this binary model that predicts with `threshold`, and saves it."""
        fitted, other = self._fitted, object.__new__(type(self))
        decisions.require_binary(fitted.predictor.outcome)
        require_number("threshold", threshold, 0, 1)
        predictor = replace(fitted.predictor, threshold=float(threshold))
        other._fitted = replace(fitted, predictor=predictor, cache=dict(fitted.cache))
        return other

    def decide(self, data: Any, costs: Any, *, offset: Any = None, unseen: str = "error") -> Array:
        """Return each row's class of least expected cost.

        `costs` has a row per observed class and a column per predicted one: a DataFrame labelled
        with the classes, or an array in the order of `classes`. For two classes it may also be
        ``{"false_positive": 1, "false_negative": 5}``.
        """
        predictor = self._fitted.predictor
        probabilities = predictor.probabilities(*predictor.scores(data, offset, unseen))
        return decisions.least_cost_labels(predictor, probabilities, costs)
