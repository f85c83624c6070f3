"""Rows sorted by one class's probability, which gives every measure that varies a threshold."""

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers, Mask
from logitkit.evaluation.calibration_line import Line, Outcomes, finite_log_odds
from logitkit.lazy import cached_property

# The lift and calibration tables divide the rows into this many groups.
GROUPS = 10
# Probabilities that differ by less than this share are tied, since BLAS rounds the products of
# identical rows differently, depending on their place in the table.
ROUNDING = 1e-13
# With more distinct probabilities than this, the calibration line is fitted to the means of this
# many bands. Its error is then about the square of a band's width, which is under 1e-7.
BANDS = 200_000


def ratio(top: Array, bottom: Array | float) -> Floats:
    """Divide, with NaN for a share of nothing."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(top / bottom)


class Ranking:
    """Distinct `probabilities`, highest first, with the weight of `events` and `others` at each.

    A model that has no probabilities gives its linear predictors in their place.
    """

    def __init__(
        self, probabilities: Floats, is_event: Mask, weights: Floats, counts: Floats | None = None
    ) -> None:
        """`counts` are what `bands` shows in place of sampling `weights`."""
        self.is_event, self._counts = is_event, counts
        probabilities = np.ascontiguousarray(probabilities)
        self._order = np.argsort(probabilities)[::-1].copy()
        ordered = probabilities.take(self._order)
        drops = ordered[:-1] - ordered[1:] > ROUNDING * np.abs(ordered[1:])
        # Each group of tied probabilities is represented by its lowest.
        self.probabilities: Floats = ordered[np.append(drops, True)]
        # Each row, in sorted order, gets a cell number: twice the place of its probability among
        # the distinct probabilities, plus 1 if the row is an event.
        self._cells = np.zeros(len(ordered), np.intp)
        np.cumsum(drops, out=self._cells[1:])
        self._cells *= 2
        self._cells += is_event.take(self._order)
        self.others, self.events = self._totals(weights)
        # For a threshold at each probability, `hits` is the weight of the events that are predicted
        # as events, and `false_alarms` is the weight of the non-events that are.
        self.hits: Floats = np.cumsum(self.events)
        self.false_alarms: Floats = np.cumsum(self.others)
        self.all_events, self.all_others = float(self.hits[-1]), float(self.false_alarms[-1])
        self.has_both = self.all_events > 0 and self.all_others > 0

    def _totals(self, values: Floats) -> tuple[Floats, Floats]:
        """Add up the rows' `values` at each probability: those of non-events, and of events."""
        ordered = None if (values == 1).all() else values.take(self._order)
        totals = np.bincount(self._cells, ordered, 2 * len(self.probabilities))
        return totals[::2].astype(np.float64), totals[1::2].astype(np.float64)

    @cached_property
    def _others_below(self) -> Floats:
        return 1 - (self.false_alarms - self.others / 2) / self.all_others  # a tie counts half

    @cached_property
    def auc(self) -> float:
        return float(self.events @ self._others_below / self.all_events)

    def average_precision(self) -> float:
        return float(self.events @ (self.hits / (self.hits + self.false_alarms)) / self.all_events)

    def ks(self) -> float:
        gaps = self.hits / self.all_events - self.false_alarms / self.all_others
        return float(np.abs(gaps).max())

    def influence(self) -> Floats:
        """How far one more of each row would move the AUC, in the rows' own order."""
        events_above = (self.hits - self.events / 2) / self.all_events
        by_cell = np.empty((len(events_above), 2))
        np.divide(events_above - self.auc, self.all_others, out=by_cell[:, 0])
        np.divide(self._others_below - self.auc, self.all_events, out=by_cell[:, 1])
        influence = np.empty(len(self._order))
        influence[self._order] = by_cell.take(self._cells)
        return influence

    def curve(self) -> pd.DataFrame:
        """One row per distinct probability, after one for a threshold that nothing reaches."""
        hits, false_alarms = np.append(0.0, self.hits), np.append(0.0, self.false_alarms)
        total = self.all_events + self.all_others
        columns = {
            "threshold": np.append(np.inf, self.probabilities),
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
        """Groups of about equal weight, highest probability first; tied rows stay together."""
        sizes, taken = self.events + self.others, self.hits + self.false_alarms
        edges = np.searchsorted(taken - sizes / 2, np.arange(GROUPS) / GROUPS * taken[-1])
        starts = np.unique(edges[edges < len(sizes)])
        ends = np.append(starts[1:], len(sizes)) - 1
        predicted, events, count = (
            np.add.reduceat(values, starts)
            for values in (sizes * self.probabilities, self.events, sizes)
        )
        shown = count, events
        if self._counts is not None:
            others, of_events = self._totals(self._counts)
            shown = np.add.reduceat(others + of_events, starts), np.add.reduceat(of_events, starts)
        columns = {
            "lower": self.probabilities[ends],
            "upper": self.probabilities[starts],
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
        reached = len(self.probabilities) - np.searchsorted(self.probabilities[::-1], thresholds)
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

    def calibration_slope(self, is_separated: bool) -> Line:
        """Regress the outcome on the predicted log-odds. NaN if there is no finite slope.

        The certainties of a separated model are left out. Their log-odds are infinite, and with one
        wrong certainty the slope would depend on whatever finite number stood in for them.
        For a model of death in R's ``survival::pbc``, of which 42% of the bootstrap samples are
        separated, the validated slope is 0.93. With log-odds of 8, 20 or 36 in place of infinity,
        it would be 0.89, 0.83 or 0.76.
        """
        if not is_separated:
            return self._outcomes.slope()
        highest, lowest = self.probabilities[[0, -1]]
        return self._banded(slice(1 if highest == 1 else 0, -1 if lowest == 0 else None)).slope()

    def calibration_intercept(self) -> Line:
        """What, added to every log-odds, makes the mean probability the share of events."""
        return self._outcomes.intercept()

    @cached_property
    def _outcomes(self) -> Outcomes:
        return self._banded(slice(None))

    def _banded(self, used: slice) -> Outcomes:
        """A row for each distinct probability or, if they are very many, two for each band."""
        log_odds = finite_log_odds(self.probabilities[used])
        others, events = self.others[used], self.events[used]
        if len(log_odds) <= BANDS:
            sizes = others + events
            counted = slice(None) if sizes.all() else sizes > 0
            return Outcomes(log_odds[counted], events[counted] / sizes[counted], sizes[counted])
        edges = np.linspace(log_odds[0], log_odds[-1], BANDS, endpoint=False)
        starts = np.searchsorted(-log_odds, -edges)
        starts = starts[np.diff(starts, prepend=-1) > 0]
        weights = np.concatenate([np.add.reduceat(part, starts) for part in (others, events)])
        sums = np.concatenate([np.add.reduceat(one * log_odds, starts) for one in (others, events)])
        filled = np.flatnonzero(weights)
        shares = (filled >= len(starts)).astype(np.float64)
        return Outcomes(sums[filled] / weights[filled], shares, weights[filled])


def rank_classes(
    classes: Integers,
    probabilities: Floats,
    weights: Floats,
    event: int | None,
    counts: Floats | None = None,
) -> dict[int, Ranking]:
    """Rank the rows for each class against the rest; for the `event` alone, if there is one."""
    judged = range(probabilities.shape[1]) if event is None else [event]
    return {k: Ranking(probabilities[:, k], classes == k, weights, counts) for k in judged}


def auc_influence(rankings: list[Ranking], classes: Integers, weights: Floats) -> Floats:
    """How far one more of each row would move the mean of the AUCs, centred within each class.

    The AUCs of several classes come from the same rows, so their influences are averaged before
    they are squared.
    """
    influence = rankings[0].influence()
    for ranking in rankings[1:]:
        influence += ranking.influence()
    influence /= len(rankings)
    means = ratio(np.bincount(classes, weights * influence), np.bincount(classes, weights))
    influence -= means.take(classes)
    return influence
