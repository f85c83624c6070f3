"""`Evaluation`: the measures of a classifier on some rows, each computed when first asked for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import as_numbers
from logitkit.errors import DataError, UnavailableError, warn
from logitkit.evaluation.decisions import cost_matrix, predicted_classes
from logitkit.evaluation.losses import brier, log_loss, mean
from logitkit.evaluation.ranking import (
    Ranking,
)
from logitkit.evaluation.scored import Scored
from logitkit.evaluation.smoothing import Smoother
from logitkit.evaluation.workings import Workings
from logitkit.families.family import Label
from logitkit.fitted.predictor import Predictor
from logitkit.inference.sampling.independent import Sampling
from logitkit.lazy import cached_property
from logitkit.text import option, prefaced

# The caution under measures of the training rows.
IN_SAMPLE = "These rows were used for fitting, so new rows will tend to score worse."


class Evaluation:
    """How well predictions agree with the observed classes. `Model.evaluate` makes one.

    With more than two classes, each measure of one class against the rest is averaged over the
    classes, and each table gains a `class` column. A measure that these rows leave undefined is
    NaN, and printing the evaluation says why. Intervals are 95% ones that allow for how the rows
    were sampled, and all but the AUC's need two classes.
    """

    def __init__(
        self,
        predictor: Predictor,
        rows: Scored,
        threshold: float | None = None,
        costs: Any = None,
        no_probabilities: str | None = None,
    ) -> None:
        """`no_probabilities` says why `rows` holds linear predictors instead, if it does."""
        family = predictor.family
        self._workings = Workings(
            family,
            rows,
            predicted_classes(predictor, rows.probabilities, threshold, costs),
            predictor.costs if costs is None else cost_matrix(costs, family),
            no_probabilities,
        )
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

    # Measures of the predicted classes

    @property
    def confusion(self) -> pd.DataFrame:
        """The weight of each observed class (rows) and predicted class (columns).

        For a survey it is the unweighted count.
        """
        counts = self._workings.shown_counts
        is_whole = not (counts % 1).any() and counts.max() < 2**53
        return pd.DataFrame(
            counts.astype(np.int64 if is_whole else np.float64),
            pd.Index(self.classes, name="observed"),
            pd.Index(self.classes, name="predicted"),
        )

    @property
    def accuracy(self) -> float:
        """The share of rows whose class is predicted correctly."""
        return float(self._workings.counts.trace() / self._workings.counts.sum())

    @property
    def precision(self) -> float:
        """The share of predicted events that are events."""
        return self._workings.hits_among(self._workings.counts.sum(axis=0))

    @property
    def recall(self) -> float:
        """The share of events that are predicted."""
        return self._workings.sensitivity

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        counts = self._workings.counts
        return self._workings.hits_among((counts.sum(axis=0) + counts.sum(axis=1)) / 2)

    @property
    def sensitivity(self) -> float:
        """The share of events that are predicted, which is `recall`."""
        return self.recall

    @property
    def specificity(self) -> float:
        """The share of non-events that are not predicted to be events."""
        return self._workings.specificity

    @property
    def sensitivity_ci(self) -> tuple[float, float]:
        """Wilson's interval for `sensitivity`; with clusters, for their effective sample size."""
        return self._asked_interval("sensitivity")

    @property
    def specificity_ci(self) -> tuple[float, float]:
        """The same for `specificity`."""
        return self._asked_interval("specificity")

    @property
    def total_cost(self) -> float | None:
        """The cost of all the predictions, by the `costs` given or the model's; else None."""
        costs = self._workings.costs
        return None if costs is None else float((self._workings.counts * costs).sum())

    # Measures of how the rows are ranked

    def _table(self, make: Callable[[Ranking], pd.DataFrame]) -> pd.DataFrame:
        if self._workings.event is not None:
            return make(self._workings.rankings[self._workings.event])
        tables = {self.classes[index]: make(one) for index, one in self._workings.rankings.items()}
        return pd.concat(tables, names=["class"]).reset_index("class").reset_index(drop=True)

    @property
    def auc(self) -> float:
        """The area under the ROC curve: the chance that an event outranks a non-event."""
        return self._workings.auc

    @property
    def gini(self) -> float:
        """The Gini coefficient, which is Somers' D: twice `auc`, less 1."""
        return 2 * self.auc - 1

    @property
    def auc_se(self) -> float:
        """The standard error of `auc`: DeLong's, or with clusters Obuchowski's."""
        sampling = self._asked_auc_sampling("auc_se")
        return math.nan if self._workings.is_perfect else self._workings.auc_spread(sampling).error

    @property
    def auc_ci(self) -> tuple[float, float]:
        """The 95% interval for `auc` from `auc_se`: symmetric, but kept within 0 and 1.

        If the classes do not overlap, there is no standard error. The lower limit is then
        ``0.025 ** (1 / n)``, where `n` counts the rows or clusters with the smaller class.
        """
        return self._workings.auc_interval(self._asked_auc_sampling("auc_ci"))

    def _asked_auc_sampling(self, name: str) -> Sampling:
        if not self._workings.rows.wants_delong:
            self._require_intervals(name)
            return self._workings.rows.sampling
        warn(
            "`auc_se` and `auc_ci` are DeLong's, as in R, since the fit named "
            f"{option('cov', 'cluster')}. They treat the rows as independent. To allow for the "
            f"clusters, fit without {option('cov')}, or evaluate with {option('cluster')}."
        )
        return Sampling()

    @cached_property
    def average_precision(self) -> float:
        """The mean, over the events, of the precision at a threshold that just includes each."""
        return mean([ranking.average_precision() for ranking in self._workings.informative])

    @cached_property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov statistic: the most that recall and false positive rate differ."""
        return mean([ranking.ks() for ranking in self._workings.informative])

    @cached_property
    def curve(self) -> pd.DataFrame:
        """`recall`, `false_positive_rate`, `precision`, `f1` and `accuracy` by `threshold`.

        Thresholds fall from infinity, where nothing is called an event, through every value.
        """
        return self._table(Ranking.curve)

    @cached_property
    def lift(self) -> pd.DataFrame:
        """For the top `share` of the rows, by tenths: its `recall`, and `lift` over chance."""
        return self._table(Ranking.lift)

    @cached_property
    def bands(self) -> pd.DataFrame:
        """Up to ten bands of probability, the likeliest events first.

        Each has its `lower` and `upper` probability, its `count` and `events`, and the `observed`
        and `predicted` rates. `share`, `recall` and `false_positive_rate` are cumulative.
        """
        return self._table(Ranking.bands)

    # Measures of the predicted probabilities

    @cached_property
    def log_loss(self) -> float:
        """The mean of minus the log of the observed class's probability."""
        truth = self._workings.truth
        return log_loss(truth.classes, self._workings.probabilities("log_loss"), truth.weights)

    @cached_property
    def brier(self) -> float:
        """The mean squared error of the event's probability; for more classes, summed over them."""
        truth = self._workings.truth
        return brier(truth.classes, self._workings.probabilities("brier"), truth.weights)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """Up to ten groups by probability: the mean `predicted`, the share `observed`, `count`."""
        self._workings.probabilities("calibration")
        return self._table(Ranking.calibration)

    @cached_property
    def calibration_slope(self) -> float:
        """Ideally 1. Below that, the probabilities are too extreme; above it, too moderate."""
        return mean([line.value for line in self._workings.slopes])

    @cached_property
    def calibration_intercept(self) -> float:
        """Ideally 0. With the slope held at 1, how much too low the log-odds are."""
        return mean([line.value for line in self._workings.intercepts])

    @cached_property
    def observed_expected(self) -> float:
        """Ideally 1. The number of events over the sum of their probabilities."""
        return self._workings.observed_expected

    @property
    def calibration_slope_ci(self) -> tuple[float, float]:
        """The Wald interval for `calibration_slope`; with clusters, by the sandwich."""
        return self._asked_interval("calibration_slope")

    @property
    def calibration_intercept_ci(self) -> tuple[float, float]:
        """The same for `calibration_intercept`."""
        return self._asked_interval("calibration_intercept")

    @property
    def observed_expected_ci(self) -> tuple[float, float]:
        """The interval for `observed_expected`, made on the scale of its logarithm."""
        return self._asked_interval("observed_expected")

    @cached_property
    def calibration_curve(self) -> pd.DataFrame:
        """The share `observed` at each `predicted` probability by lowess, `lower` and `upper`.

        The limits are pointwise, and do not allow for the bias of smoothing.
        """
        self._workings.probabilities("calibration_curve")
        labels = {ranking: label for label, ranking in self._workings.rankings.items()}
        return self._table(
            lambda ranking: Smoother(ranking).curve(self._workings.rows, labels[ranking])
        )

    def net_benefit(self, thresholds: Any = None) -> pd.DataFrame:
        """The net benefit of acting on the `model`, on `all` rows and on `none`, by `threshold`.

        That is true positives less false positives times the odds of the threshold, over the
        number of rows. By default the thresholds are 0.01, 0.02, ..., 0.99.
        """
        event = self._workings.require_event("net_benefit")
        self._workings.probabilities("net_benefit")
        given = np.arange(1, 100) / 100 if thresholds is None else np.ravel(thresholds)
        values = as_numbers(option("thresholds"), given)
        if not (values.size and ((values >= 0) & (values < 1)).all()):
            raise DataError(f"{option('thresholds')} must be probabilities below 1.")
        return self._workings.rankings[event].net_benefit(values)

    # Intervals

    def _require_intervals(self, name: str) -> None:
        if question := self._workings.rows.sampling.why_no_intervals:
            raise UnavailableError(
                prefaced("depends on how the rows were sampled.", question, subject=f"`{name}`")
            )

    def _asked_interval(self, measure: str) -> tuple[float, float]:
        self._require_intervals(f"{measure}_ci")
        return self._workings.interval(measure)


def workings(evaluation: Evaluation) -> Workings:
    """For the code that prints, plots or compares evaluations. Users are not shown it."""
    return evaluation._workings
