"""`Evaluation`: the measures of a classifier on some rows, each computed when first asked for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, as_numbers
from logitkit.errors import DataError, UnavailableError, warn
from logitkit.evaluation.decisions import cost_matrix, predicted_classes
from logitkit.evaluation.losses import brier, log_loss, mean
from logitkit.evaluation.ranking import (
    ROUNDING,
    Line,
    Ranking,
    auc_influence,
    rank_classes,
    ratio,
)
from logitkit.evaluation.sampling import LEVEL, NO_SPREAD, Sampling, Spread
from logitkit.evaluation.scored import Scored
from logitkit.evaluation.smoothing import Smoother, histogram
from logitkit.families.family import Label
from logitkit.fitted.predictor import Predictor
from logitkit.lazy import cached_property
from logitkit.text import option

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
        """`no_probabilities` says why, if `rows` holds scores in the place of probabilities."""
        family = self._family = predictor.family
        self._rows, self._truth, self._no_probabilities = rows, rows.truth, no_probabilities
        self._chosen = predicted_classes(predictor, rows.probabilities, threshold, costs)
        self._costs = predictor.costs if costs is None else cost_matrix(costs, family)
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
        return self._cells(self._truth.weights)

    @cached_property
    def _shown_counts(self) -> Floats:
        """A reader of a survey's results is shown how many were observed, without weights."""
        return self._counts if self._truth.counts is None else self._cells(self._truth.counts)

    def _cells(self, weights: Floats) -> Floats:
        size = len(self.classes)
        cells = np.bincount(self._truth.classes * size + self._chosen, weights, size * size)
        return np.asarray(cells, np.float64).reshape(size, size)

    @property
    def confusion(self) -> pd.DataFrame:
        """The weight of each observed class (rows) and predicted class (columns).

        For a survey it is the unweighted count.
        """
        counts = self._shown_counts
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

    @property
    def sensitivity(self) -> float:
        """The share of events that are predicted, which is `recall`."""
        return self.recall

    @property
    def specificity(self) -> float:
        """The share of non-events that are not predicted to be events."""
        counts = self._counts
        others = counts.sum() - counts.sum(axis=1)
        shares = 1 - ratio(counts.sum(axis=0) - counts.diagonal(), others)
        return float(np.nanmean(shares) if self._event is None else shares[self._event])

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
        return None if self._costs is None else float((self._counts * self._costs).sum())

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
        return rank_classes(
            truth.classes, self._rows.probabilities, truth.weights, self._event, truth.counts
        )

    @property
    def _informative(self) -> list[Ranking]:
        return [ranking for ranking in self._rankings.values() if ranking.has_both]

    def _table(self, make: Callable[[Ranking], pd.DataFrame]) -> pd.DataFrame:
        if self._event is not None:
            return make(self._rankings[self._event])
        tables = {self.classes[index]: make(one) for index, one in self._rankings.items()}
        return pd.concat(tables, names=["class"]).reset_index("class").reset_index(drop=True)

    @cached_property
    def auc(self) -> float:
        """The area under the ROC curve: the chance that an event outranks a non-event."""
        return mean([ranking.auc for ranking in self._informative])

    @property
    def gini(self) -> float:
        """The Gini coefficient, which is Somers' D: twice `auc`, less 1."""
        return 2 * self.auc - 1

    @property
    def auc_se(self) -> float:
        """The standard error of `auc`: DeLong's, or with clusters Obuchowski's."""
        sampling = self._asked_auc_sampling("auc_se")
        return math.nan if self._is_perfect else self._auc_spread(sampling).error

    @property
    def auc_ci(self) -> tuple[float, float]:
        """The 95% interval for `auc` from `auc_se`, kept within 0 and 1."""
        return self._auc_interval(self._asked_auc_sampling("auc_ci"))

    def _asked_auc_sampling(self, name: str) -> Sampling:
        if not self._rows.wants_delong:
            self._require_intervals(name)
            return self._rows.sampling
        warn(
            "`auc_se` and `auc_ci` are DeLong's, as in R, since the fit named "
            f"{option('cov', 'cluster')}. They treat the rows as independent. To allow for the "
            f"clusters, fit without {option('cov')}, or evaluate with {option('cluster')}."
        )
        return Sampling()

    @cached_property
    def _auc_influence(self) -> Floats:
        return auc_influence(self._informative, self._truth.classes, self._truth.weights)

    def _auc_spread(self, sampling: Sampling) -> Spread:
        if not self._informative:
            return NO_SPREAD
        return sampling.auc_spread(self._auc_influence, self._truth.weights, self._truth.classes)

    @property
    def _is_perfect(self) -> bool:
        """Whether the classes do not overlap, which makes the estimated variance zero."""
        return abs(self.auc - 0.5) > 0.5 - ROUNDING

    def _auc_interval(self, sampling: Sampling) -> tuple[float, float]:
        if math.isnan(reach := self._auc_spread(sampling).reach):
            return math.nan, math.nan
        if not self._is_perfect:
            return max(self.auc - reach, 0.0), min(self.auc + reach, 1.0)
        # Each of n independent pairs of an event and a non-event was in the same order, which has
        # the chance auc**n. So this limit holds whatever the scores' distribution.
        classes, weights = self._truth.classes, self._truth.weights
        count = sampling.count_units
        pairs = min(count(weights * (classes == label)) for label in np.unique(classes))
        limit = float(((1 - LEVEL) / 2) ** (1 / pairs))
        return (limit, 1.0) if self.auc > 0.5 else (0.0, 1 - limit)

    @cached_property
    def average_precision(self) -> float:
        """The mean, over the events, of the precision at a threshold that just includes each."""
        return mean([ranking.average_precision() for ranking in self._informative])

    @cached_property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov statistic: the most that recall and false positive rate differ."""
        return mean([ranking.ks() for ranking in self._informative])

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

    @cached_property
    def bands(self) -> pd.DataFrame:
        """Up to ten score bands, the likeliest events first.

        Each has its `lower` and `upper` probability, its `count` and `events`, and the `observed`
        and `predicted` rates. `share`, `recall` and `false_positive_rate` are cumulative.
        """
        return self._table(Ranking.bands)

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
        return mean([line.value for line in self._slopes])

    @cached_property
    def _slopes(self) -> list[Line]:
        self._probabilities("calibration_slope")
        return [one.calibration_slope(self._rows.is_separated) for one in self._informative]

    @cached_property
    def calibration_intercept(self) -> float:
        """Ideally 0. With the slope held at 1, how much too low the log-odds are."""
        return mean([line.value for line in self._intercepts])

    @cached_property
    def _intercepts(self) -> list[Line]:
        self._probabilities("calibration_intercept")
        return [one.calibration_intercept() for one in self._informative]

    @cached_property
    def observed_expected(self) -> float:
        """Ideally 1. The number of events over the sum of their probabilities."""
        event = self._require_event("observed_expected")
        expected = self._truth.weights @ self._probabilities("observed_expected")[:, event]
        return float(ratio(self._counts[event].sum(), expected))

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
        """The share `observed` at each `predicted` probability by lowess, `lower` and `upper`."""
        self._probabilities("calibration_curve")
        labels = {ranking: label for label, ranking in self._rankings.items()}
        return self._table(lambda ranking: Smoother(ranking).curve(self._rows, labels[ranking]))

    @property
    def _histogram(self) -> pd.DataFrame | None:
        return None if self._event is None else histogram(self._rankings[self._event])

    def net_benefit(self, thresholds: Any = None) -> pd.DataFrame:
        """The net benefit of acting on the `model`, on `all` rows and on `none`, by `threshold`.

        That is true positives less false positives times the odds of the threshold, over the
        number of rows. By default the thresholds are 0.01, 0.02, ..., 0.99.
        """
        event = self._require_event("net_benefit")
        self._probabilities("net_benefit")
        given = np.arange(1, 100) / 100 if thresholds is None else np.ravel(thresholds)
        values = as_numbers(option("thresholds"), given)
        if not (values.size and ((values >= 0) & (values < 1)).all()):
            raise DataError(f"{option('thresholds')} must be probabilities below 1.")
        return self._rankings[event].net_benefit(values)

    # Intervals

    def _require_event(self, measure: str) -> int:
        if self._event is None:
            raise UnavailableError(
                f"`{measure}` needs two classes, and this model has {len(self.classes):,}."
            )
        return self._event

    def _require_intervals(self, name: str) -> None:
        if question := self._rows.sampling.why_no_intervals:
            raise UnavailableError(f"`{name}` depends on how the rows were sampled. {question}")

    def _asked_interval(self, measure: str) -> tuple[float, float]:
        self._require_intervals(f"{measure}_ci")
        return self._interval_of(measure)

    def _interval_of(self, measure: str) -> tuple[float, float]:
        """NaN where there is none."""
        if measure == "auc":
            return self._auc_interval(self._rows.sampling)
        event, rows = self._require_event(f"{measure}_ci"), self._rows
        if not math.isfinite(value := getattr(self, measure)):
            return math.nan, math.nan
        if measure in ("sensitivity", "specificity"):
            return self._wilson(value, event if measure == "sensitivity" else 1 - event)
        is_event, predicted = self._truth.classes == event, rows.probabilities[:, event]
        if measure == "observed_expected":
            if not (events := self._counts[event].sum()):
                return math.nan, math.nan
            binomial = max(1 / events - 1 / self._counts.sum(), 0.0)
            spread = rows.spread(lambda: (is_event - value * predicted) / events, binomial)
            with np.errstate(over="ignore"):
                lower, upper = value * np.exp([-spread.reach, spread.reach])
            return float(lower), float(upper)
        (line,) = self._slopes if measure == "calibration_slope" else self._intercepts

        def influence() -> Floats:
            values = line.influence(predicted, is_event)
            if rows.is_separated and measure == "calibration_slope":
                values[(predicted == 0) | (predicted == 1)] = 0
            return values

        reach = rows.spread(influence, line.variance).reach
        return value - reach, value + reach

    def _wilson(self, share: float, label: int) -> tuple[float, float]:
        """The interval for the `share` of the class numbered `label` that is predicted rightly."""
        rows, total = self._rows, float(self._counts[label].sum())
        is_own, binomial = self._truth.classes == label, share * (1 - share)
        spread = rows.spread(
            lambda: is_own * ((self._chosen == label) - share) / total, binomial / total
        )
        if math.isnan(spread.variance):
            return math.nan, math.nan
        if spread.variance > ROUNDING**2:
            size = binomial / spread.variance
        else:  # nothing shows how alike the rows of a unit are, so each unit counts once
            size = rows.sampling.count_units(is_own * self._truth.weights)
        # The limits are the values p with (share - p)**2 == k * p * (1 - p).
        k = spread.quantile**2 / size
        reach = math.sqrt(k * binomial + k**2 / 4)
        lower, upper = np.clip((share + k / 2 + np.array([-reach, reach])) / (1 + k), 0, 1)
        return float(lower), float(upper)
