"""`Evaluation`: the measures of a classifier on some rows, each computed when first asked for."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from logitkit.arrays import Floats, Integers
from logitkit.errors import UnavailableError, warn
from logitkit.evaluation import calibration, outcomes
from logitkit.evaluation.printing import evaluation_text
from logitkit.evaluation.ranking import Ranking, auc_standard_error, judged_classes, ratio
from logitkit.evaluation.rows import Scored
from logitkit.families.family import Family, Label


class Evaluation:
    """How well predictions agree with the observed classes. `Model.evaluate` makes one.

    With more than two classes, each measure of one class against the rest is averaged over the
    classes, and each table gains a `class` column. A measure that these rows leave undefined is
    NaN, and printing the evaluation says why.
    """

    def __init__(
        self,
        family: Family,
        rows: Scored,
        scores: Floats,
        chosen: Integers,
        threshold: float | None,
        no_probabilities: str | None = None,
    ) -> None:
        """`scores` are each class's probabilities, unless `no_probabilities` says why not."""
        self._name, self._truth = family.response, rows.truth
        self._scores, self._chosen, self._no_probabilities = scores, chosen, no_probabilities
        self._clusters, self._lacks_clusters = rows.clusters, rows.lacks_clusters
        self._clusters_given = rows.clusters_given
        self._is_separated = rows.along is not None
        self._event = None
        if len(family.classes) == 2:
            self._event = 1 if family.event is None else family.event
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
        return {
            index: Ranking(self._scores[:, index], truth.classes == index, truth.weights)
            for index in judged_classes(len(self.classes), self._event)
        }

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
        if self._clusters is None or self._clusters_given:
            return self._error
        lower, upper = self._interval(self._error)
        warn(
            "`auc_se` and `auc_ci` are DeLong's, which treat the rows as independent, but the "
            "model was fitted with clusters. Allowing for them, the standard error is "
            f"{self._error:.4g} and the interval {lower:.4f} to {upper:.4f}. To get those, pass "
            "the same `cluster` to `Model.evaluate`."
        )
        return auc_standard_error(self._informative, self._truth.classes, self._truth.weights, None)

    @property
    def auc_ci(self) -> tuple[float, float]:
        """The 95% interval for `auc` from `auc_se`, kept within 0 and 1."""
        return self._interval(self.auc_se)

    @cached_property
    def _error(self) -> float:
        """The standard error of `auc`, allowing for any clusters."""
        truth = self._truth
        return auc_standard_error(self._informative, truth.classes, truth.weights, self._clusters)

    def _interval(self, error: float) -> tuple[float, float]:
        lower, upper = np.clip(self.auc + ndtri([0.025, 0.975]) * error, 0, 1)
        return float(lower), float(upper)

    @cached_property
    def average_precision(self) -> float:
        """The mean, over the events, of the precision at a threshold that just includes each."""
        return self._mean(Ranking.average_precision)

    @cached_property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov statistic: the widest gap between recall and false alarms."""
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
        return self._scores

    @cached_property
    def log_loss(self) -> float:
        """The mean of minus the log of the observed class's probability."""
        truth = self._truth
        return outcomes.log_loss(truth.classes, self._probabilities("log_loss"), truth.weights)

    @cached_property
    def brier(self) -> float:
        """The mean squared error of the event's probability; for more classes, summed over them."""
        truth = self._truth
        return outcomes.brier(truth.classes, self._probabilities("brier"), truth.weights)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """Up to ten groups by probability: the mean `predicted`, the share `observed`, `count`."""
        self._probabilities("calibration")
        return self._table(Ranking.calibration)

    @cached_property
    def calibration_slope(self) -> float:
        """Ideally 1. Below that, the probabilities are too extreme; above it, too timid."""
        self._probabilities("calibration_slope")
        return self._mean(lambda ranking: calibration.slope(ranking, self._is_separated))

    @cached_property
    def calibration_intercept(self) -> float:
        """Ideally 0. With the slope held at 1, how much too low the log-odds are."""
        self._probabilities("calibration_intercept")
        return self._mean(calibration.intercept)

    def __repr__(self) -> str:
        return evaluation_text(self)
