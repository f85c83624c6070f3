"""Rows in order of their score for one class: all that depends on a threshold, from one sort."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from logitkit.arrays import Array, Floats, Integers, Mask
from logitkit.errors import DataWarning
from logitkit.fitted.assemble import fit_data
from logitkit.lazy import cached_property
from logitkit.problem.data import open_data
from logitkit.problem.options import Options

GROUPS = 10  # of the lift and calibration tables
# BLAS rounds identical rows differently, by their place in the table. They must still tie.
ROUNDING = 1e-13
# The log-loss takes a smaller probability to be this one, as scikit-learn does, to stay finite.
SMALLEST_PROBABILITY = float(np.finfo(np.float64).eps)
# With more distinct probabilities, the calibration line is fitted to the means of this many bands.
# Its error is then about the square of a band's width, which is under 1e-7.
BANDS = 200_000


def ratio(top: Array, bottom: Array | float) -> Floats:
    """Divide, with NaN for a share of nothing."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(top / bottom)


class Ranking:
    """The distinct `scores`, highest first, with the weight of `events` and `others` at each."""

    def __init__(
        self, scores: Floats, is_event: Mask, weights: Floats, counts: Floats | None = None
    ) -> None:
        """`counts` are what `bands` shows in place of sampling `weights`."""
        self.is_event, self._counts = is_event, counts
        self._order = np.argsort(scores)[::-1]
        ordered = scores[self._order]
        drops = ordered[:-1] - ordered[1:] > ROUNDING * np.abs(ordered[1:])
        self._starts = np.flatnonzero(np.append(True, drops))
        self.scores: Floats = ordered[np.append(drops, True)]  # the lowest of each tie
        weights = weights[self._order]
        of_events = weights * is_event[self._order]
        self.events: Floats = np.add.reduceat(of_events, self._starts)
        self.others: Floats = np.add.reduceat(weights - of_events, self._starts)
        # What a threshold at each score would call an event, rightly and wrongly.
        self.hits: Floats = np.cumsum(self.events)
        self.false_alarms: Floats = np.cumsum(self.others)
        self.all_events, self.all_others = float(self.hits[-1]), float(self.false_alarms[-1])
        self.has_both = self.all_events > 0 and self.all_others > 0

    def _others_below(self) -> Floats:
        return 1 - (self.false_alarms - self.others / 2) / self.all_others  # a tie counts half

    @cached_property
    def auc(self) -> float:
        return float(self.events @ self._others_below() / self.all_events)

    def average_precision(self) -> float:
        return float(self.events @ (self.hits / (self.hits + self.false_alarms)) / self.all_events)

    def ks(self) -> float:
        gaps = self.hits / self.all_events - self.false_alarms / self.all_others
        return float(np.abs(gaps).max())

    def influence(self) -> Floats:
        """How far one more of each row would move the AUC, in the rows' own order."""
        events_above = (self.hits - self.events / 2) / self.all_events
        sizes = np.diff(self._starts, append=len(self._order))
        influence = np.empty(len(self._order))
        influence[self._order] = np.where(
            self.is_event[self._order],
            np.repeat((self._others_below() - self.auc) / self.all_events, sizes),
            np.repeat((events_above - self.auc) / self.all_others, sizes),
        )
        return influence

    def curve(self) -> pd.DataFrame:
        """One row per distinct score, after one for a threshold that nothing reaches."""
        hits, false_alarms = np.append(0.0, self.hits), np.append(0.0, self.false_alarms)
        total = self.all_events + self.all_others
        columns = {
            "threshold": np.append(np.inf, self.scores),
            "recall": ratio(hits, self.all_events),
            "false_positive_rate": ratio(false_alarms, self.all_others),
            "precision": ratio(hits, hits + false_alarms),
            "f1": ratio(2 * hits, hits + false_alarms + self.all_events),
            "accuracy": (hits + self.all_others - false_alarms) / total,
        }
        return pd.DataFrame(columns, copy=False)

    def lift(self) -> pd.DataFrame:
        """The top tenth of the rows, the top two tenths, ...; tied rows are shared out evenly."""
        share = np.arange(1, GROUPS + 1) / GROUPS
        taken = np.append(0.0, self.hits + self.false_alarms)
        found = np.interp(share * taken[-1], taken, np.append(0.0, self.hits))
        recall = ratio(found, self.all_events)
        return pd.DataFrame({"share": share, "recall": recall, "lift": recall / share})

    def bands(self) -> pd.DataFrame:
        """Groups of about equal weight, highest score first; tied rows stay together."""
        sizes, taken = self.events + self.others, self.hits + self.false_alarms
        edges = np.searchsorted(taken - sizes / 2, np.arange(GROUPS) / GROUPS * taken[-1])
        starts = np.unique(edges[edges < len(sizes)])
        ends = np.append(starts[1:], len(sizes)) - 1
        predicted, events, count = (
            np.add.reduceat(values, starts) for values in (sizes * self.scores, self.events, sizes)
        )
        shown = count, events
        if self._counts is not None:
            rows, first = self._counts[self._order], self._starts[starts]
            of_events = rows * self.is_event[self._order]
            shown = np.add.reduceat(rows, first), np.add.reduceat(of_events, first)
        columns = {
            "lower": self.scores[ends],
            "upper": self.scores[starts],
            "count": shown[0],
            "events": shown[1],
            "observed": events / count,
            "predicted": predicted / count,
            "share": taken[ends] / taken[-1],
            "recall": ratio(self.hits[ends], self.all_events),
            "false_positive_rate": ratio(self.false_alarms[ends], self.all_others),
        }
        return pd.DataFrame(columns, pd.RangeIndex(1, len(starts) + 1, name="band"))

    def calibration(self) -> pd.DataFrame:
        return self.bands()[["predicted", "observed", "count"]][::-1].reset_index(drop=True)

    def net_benefit(self, thresholds: Floats) -> pd.DataFrame:
        """Events found, less false alarms times the odds of the threshold, for each individual."""
        reached = len(self.scores) - np.searchsorted(self.scores[::-1], thresholds)
        hits, false_alarms = (
            np.where(reached > 0, sums[reached - 1], 0.0) for sums in (self.hits, self.false_alarms)
        )
        odds, total = thresholds / (1 - thresholds), self.all_events + self.all_others
        columns = {
            "threshold": thresholds,
            "model": (hits - odds * false_alarms) / total,
            "all": (self.all_events - odds * self.all_others) / total,
            "none": 0.0,
        }
        return pd.DataFrame(columns)

    def calibration_slope(self, is_separated: bool) -> "Line":
        """Regress the outcome on the log-odds of the scores. NaN if there is no finite slope.

        The certainties of a separated model are left out. Their log-odds are infinite, and with one
        wrong certainty the slope would depend on whatever finite number stood in for them.
        """
        is_used = ~(is_separated & ((self.scores == 0) | (self.scores == 1)))
        events, others = (np.flatnonzero(part * is_used) for part in (self.events, self.others))
        # Some event must be strictly above a non-event, and some strictly below one.
        if not (len(events) and len(others) and events[0] < others[-1] and others[0] < events[-1]):
            return NO_LINE
        return _line(*self._banded(is_used), has_slope=True)

    def calibration_intercept(self) -> "Line":
        """What, added to every log-odds, makes the mean probability the share of events."""
        return _line(*self._banded(True), has_slope=False)

    def _banded(self, is_used: Mask | bool) -> tuple[Floats, Integers, Floats]:
        """Log-odds, outcome and weight for each distinct score or, of very many, each band."""
        log_odds = finite_log_odds(self.scores)
        starts = np.arange(len(log_odds))
        if len(log_odds) > BANDS:
            edges = np.linspace(log_odds[0], log_odds[-1], BANDS, endpoint=False)
            starts = np.unique(np.searchsorted(-log_odds, -edges))
        by_outcome = self.others * is_used, self.events * is_used
        weights = np.concatenate([np.add.reduceat(part, starts) for part in by_outcome])
        sums = np.concatenate([np.add.reduceat(part * log_odds, starts) for part in by_outcome])
        counted = np.flatnonzero(weights)
        return sums[counted] / weights[counted], counted // len(starts), weights[counted]


def finite_log_odds(probabilities: Floats) -> Floats:
    return np.asarray(logit(probabilities.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)))


class Line(NamedTuple):
    """A logistic regression of the outcome on the predicted log-odds, for one of its numbers."""

    value: float
    variance: float  # for independent rows
    coef: tuple[float, float]  # the intercept and the slope
    covariances: tuple[float, float]  # of `value` with each of those

    def influence(self, probabilities: Floats, is_event: Mask) -> Floats:
        """How far one more of each row would move `value`."""
        x = finite_log_odds(probabilities)
        residuals = is_event - expit(self.coef[0] + self.coef[1] * x)
        return np.asarray(residuals * (self.covariances[0] + self.covariances[1] * x))


NO_LINE = Line(math.nan, math.nan, (math.nan, math.nan), (math.nan, math.nan))


def _line(x: Floats, is_event: Integers, weights: Floats, has_slope: bool) -> Line:
    """Estimate the slope or, without `has_slope`, the intercept when the slope is 1."""
    # The solver's tolerance is in standard errors, which tiny weights would make huge.
    options = Options(
        weights=weights / min(weights.mean(), 1.0), offset=None if has_slope else x, cov="model"
    )
    fitted = fit_data(open_data(x[:, None][:, : int(has_slope)], is_event, options))
    # A warning about the data is no failure of this fit.
    if any(kind is not DataWarning for kind, _ in fitted.notices):
        return NO_LINE
    intercept, slope = float(fitted.estimates[0]), float(fitted.estimates[1]) if has_slope else 1.0
    log_odds = intercept + slope * x
    information = weights * expit(log_odds) * expit(-log_odds)
    if not has_slope:
        variance = float(ratio(np.array(1.0), information.sum()))
        return Line(intercept, variance, (intercept, slope), (variance, 0.0))
    centre = float(information @ x / information.sum())
    variance = float(ratio(np.array(1.0), information @ (x - centre) ** 2))
    return Line(slope, variance, (intercept, slope), (-centre * variance, variance))


def rank_classes(
    classes: Integers,
    scores: Floats,
    weights: Floats,
    event: int | None,
    counts: Floats | None = None,
) -> dict[int, Ranking]:
    """Rank the rows for each class against the rest; for the `event` alone, if there is one."""
    judged = range(scores.shape[1]) if event is None else [event]
    return {k: Ranking(scores[:, k], classes == k, weights, counts) for k in judged}


def auc_influence(rankings: list[Ranking], classes: Integers, weights: Floats) -> Floats:
    """How far one more of each row would move the mean of the AUCs, centred within each class.

    The AUCs of several classes come from the same rows, so their influences are averaged before
    they are squared.
    """
    influence: Floats = np.asarray(sum(ranking.influence() for ranking in rankings)) / len(rankings)
    means = ratio(np.bincount(classes, weights * influence), np.bincount(classes, weights))
    return influence - means[classes]
