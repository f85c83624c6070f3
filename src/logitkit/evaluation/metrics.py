"""`Evaluation`: the measures of a classifier on some rows, each computed when first asked for."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from logitkit.arrays import Floats, Integers
from logitkit.errors import UnavailableError, warn
from logitkit.evaluation.decisions import predicted_classes
from logitkit.evaluation.ranking import (
    SMALLEST_PROBABILITY,
    Ranking,
    auc_standard_error,
    rank_classes,
    ratio,
)
from logitkit.evaluation.rows import Scored
from logitkit.families.family import Label
from logitkit.fitted.predictor import Predictor

_FROM_SCORES = ("accuracy", "precision", "recall", "f1", "auc", "average_precision", "ks")
_FROM_PROBABILITIES = ("log_loss", "brier", "calibration_slope", "calibration_intercept")


class Evaluation:
    """How well predictions agree with the observed classes. `Model.evaluate` makes one.

    With more than two classes, each measure of one class against the rest is averaged over the
    classes, and each table gains a `class` column. A measure that these rows leave undefined is
    NaN, and printing the evaluation says why.
    """

    def __init__(
        self,
        predictor: Predictor,
        rows: Scored,
        threshold: float | None = None,
        costs: Any = None,
        no_probabilities: str | None = None,
    ) -> None:
        """`no_probabilities` says why, if `rows` holds scores in the place of probabilities."""
        family = self._family = predictor.family
        self._rows, self._truth, self._no_probabilities = rows, rows.truth, no_probabilities
        self._chosen = predicted_classes(predictor, rows.probabilities, threshold, costs)
        self._event = 1 if family.event is None and len(family.classes) == 2 else family.event
        if threshold is None and costs is None and family.has_threshold:
            threshold = predictor.threshold
        self.classes: list[Label] = list(family.classes)
        self.threshold = threshold
        """The probability from which the event is predicted; None if no threshold decides."""
        self.nobs = rows.nobs
        """The number of rows that were scored."""
        self.dropped = dict(rows.dropped)
        """The number of rows that were not, by reason."""
        self.in_sample = rows.in_sample
        """Whether no data was given, so that these are the training rows."""

    # The decisions

    @cached_property
    def _counts(self) -> Floats:
        size, truth = len(self.classes), self._truth
        cells = np.bincount(truth.classes * size + self._chosen, truth.weights, size * size)
        return np.asarray(cells, np.float64).reshape(size, size)

    @property
    def confusion(self) -> pd.DataFrame:
        """The weight of each observed class (rows) and predicted class (columns)."""
        counts = self._counts
        is_whole = not (counts % 1).any() and counts.max() < 2**53
        return pd.DataFrame(
            counts.astype(np.int64 if is_whole else np.float64),
            pd.Index(self.classes, name="observed"),
            pd.Index(self.classes, name="predicted"),
        )

    @property
    def accuracy(self) -> float:
        """The share of rows whose class is predicted correctly."""
        return float(self._counts.trace() / self._counts.sum())

    @property
    def precision(self) -> float:
        """The share of predicted events that are events."""
        return self._hits_among(self._counts.sum(axis=0))

    @property
    def recall(self) -> float:
        """The share of events that are predicted."""
        return self._hits_among(self._counts.sum(axis=1))

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return self._hits_among((self._counts.sum(axis=0) + self._counts.sum(axis=1)) / 2)

    def _hits_among(self, totals: Floats) -> float:
        shares = ratio(self._counts.diagonal(), totals)
        if self._event is not None:
            return float(shares[self._event])
        # Leaving out a class that is never predicted would reward the model for ignoring it.
        occurs = self._counts.any(axis=0) | self._counts.any(axis=1)
        return float(np.nan_to_num(shares[occurs]).mean())

    # The ranking

    @cached_property
    def _rankings(self) -> dict[int, Ranking]:
        truth = self._truth
        return rank_classes(truth.classes, self._rows.probabilities, truth.weights, self._event)

    @property
    def _informative(self) -> list[Ranking]:
        return [ranking for ranking in self._rankings.values() if ranking.has_both]

    def _mean(self, measure: Callable[[Ranking], float]) -> float:
        values = [measure(ranking) for ranking in self._informative]
        return sum(values) / len(values) if values else math.nan

    def _table(self, make: Callable[[Ranking], pd.DataFrame]) -> pd.DataFrame:
        if self._event is not None:
            return make(self._rankings[self._event])
        tables = {self.classes[index]: make(one) for index, one in self._rankings.items()}
        return pd.concat(tables, names=["class"]).reset_index("class").reset_index(drop=True)

    @cached_property
    def auc(self) -> float:
        """The area under the ROC curve: the chance that an event outranks a non-event."""
        return self._mean(lambda ranking: ranking.auc)

    @property
    def auc_se(self) -> float:
        """DeLong's standard error of `auc`, or Obuchowski's if `evaluate` was given `cluster`."""
        if self._weight_caution:
            warn(self._weight_caution)
        if self._rows.clusters is None or self._rows.clusters_given:
            return self._error
        lower, upper = self._interval(self._error)
        warn(
            "`auc_se` and `auc_ci` are DeLong's, which treat the rows as independent, but the "
            "model was fitted with clusters. Allowing for them, the standard error is "
            f"{self._error:.4g} and the interval {lower:.4f} to {upper:.4f}. To get those, pass "
            "the same `cluster` to `Model.evaluate`."
        )
        return auc_standard_error(self._informative, self._truth, None)

    @property
    def auc_ci(self) -> tuple[float, float]:
        """The 95% interval for `auc` from `auc_se`, kept within 0 and 1."""
        return self._interval(self.auc_se)

    @cached_property
    def _error(self) -> float:
        """The standard error of `auc`, allowing for any clusters."""
        return auc_standard_error(self._informative, self._truth, self._rows.clusters)

    @cached_property
    def _weight_caution(self) -> str | None:
        weights = self._truth.weights
        if self._rows.clusters is not None or not (weights % 1).any():
            return None
        return (
            f"Weights are frequencies, so the AUC's interval counts these {self.nobs:,} rows as "
            f"{weights.sum():,.6g} observations. If they are sampling weights, the AUC is right "
            "but its interval is not. For a design-based one, pass `cluster` to `Model.evaluate`: "
            "the primary sampling unit, or a different label for each row."
        )

    def _interval(self, error: float) -> tuple[float, float]:
        lower, upper = np.clip(self.auc + ndtri([0.025, 0.975]) * error, 0, 1)
        return float(lower), float(upper)

    @cached_property
    def average_precision(self) -> float:
        """The mean, over the events, of the precision at a threshold that just includes each."""
        return self._mean(Ranking.average_precision)

    @cached_property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov statistic: the most that recall and false positive rate differ."""
        return self._mean(Ranking.ks)

    @cached_property
    def curve(self) -> pd.DataFrame:
        """`recall`, `false_positive_rate`, `precision`, `f1` and `accuracy` by `threshold`.

        Thresholds fall from infinity, where nothing is called an event, through every score.
        """
        return self._table(Ranking.curve)

    @cached_property
    def lift(self) -> pd.DataFrame:
        """For the top `share` of the rows, by tenths: its `recall`, and `lift` over chance."""
        return self._table(Ranking.lift)

    # The probabilities

    def _probabilities(self, measure: str) -> Floats:
        if self._no_probabilities:
            raise UnavailableError(f"`{measure}` needs probabilities. {self._no_probabilities}")
        return self._rows.probabilities

    @cached_property
    def log_loss(self) -> float:
        """The mean of minus the log of the observed class's probability."""
        truth = self._truth
        return log_loss(truth.classes, self._probabilities("log_loss"), truth.weights)

    @cached_property
    def brier(self) -> float:
        """The mean squared error of the event's probability; for more classes, summed over them."""
        truth = self._truth
        return brier(truth.classes, self._probabilities("brier"), truth.weights)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """Up to ten groups by probability: the mean `predicted`, the share `observed`, `count`."""
        self._probabilities("calibration")
        return self._table(Ranking.calibration)

    @cached_property
    def calibration_slope(self) -> float:
        """Ideally 1. Below that, the probabilities are too extreme; above it, too moderate."""
        self._probabilities("calibration_slope")
        return self._mean(lambda ranking: ranking.calibration_slope(self._rows.is_separated))

    @cached_property
    def calibration_intercept(self) -> float:
        """Ideally 0. With the slope held at 1, how much too low the log-odds are."""
        self._probabilities("calibration_intercept")
        return self._mean(Ranking.calibration_intercept)


def measures(evaluation: Evaluation) -> dict[str, float]:
    """Every single-number measure that this classifier has."""
    names = _FROM_SCORES + (() if evaluation._no_probabilities else _FROM_PROBABILITIES)
    return {name: getattr(evaluation, name) for name in names}


def log_loss(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    own = probabilities[np.arange(len(classes)), classes]
    return float(-np.average(np.log(np.maximum(own, SMALLEST_PROBABILITY)), weights=weights))


def brier(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    """The mean squared error of the event's probability; for more classes, summed over them."""
    own = probabilities[np.arange(len(classes)), classes]
    if probabilities.shape[1] == 2:
        return float(np.average((1 - own) ** 2, weights=weights))
    squares = np.einsum("ik,ik->i", probabilities, probabilities) - 2 * own + 1
    return float(np.average(squares, weights=weights))


def accuracy(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    return float(np.average(probabilities.argmax(axis=1) == classes, weights=weights))


def auc(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    """The area under the ROC curve; for more classes, the mean of each against the rest."""
    event = 1 if probabilities.shape[1] == 2 else None
    rankings = rank_classes(classes, probabilities, weights, event).values()
    areas = [ranking.auc for ranking in rankings if ranking.has_both]
    return float(np.mean(areas)) if areas else np.nan
