"""The smooth calibration curve: Cleveland's lowess of the outcome on the probability.

It has no robustness steps, as in rms. The curve at a point is the value there of a straight line,
fitted with tricube weights to the two thirds of the rows whose probabilities are nearest.
"""

from functools import cache, partial

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.evaluation.ranking import Ranking
from logitkit.evaluation.scored import Scored

# Each point of the curve is fitted to this share of the rows, as by default in R's lowess.
SPAN = 2 / 3
# The curve has at most this many points.
POINTS = 50
# Beyond this many distinct probabilities, neighbours are put together at their mean.
MOST_GROUPS = 1_000
# The curve stops at the fifth row from either end, since too few rows lie beyond it.
END_ROWS = 5
# A local line is given no slope if the nearby probabilities spread over less than this share of the
# whole range.
LEAST_SPREAD = 1e-3
# The histogram under a calibration plot has this many bars.
HISTOGRAM_BINS = 50


class Smoother:
    """One class's rows in groups, by rising probability `x`."""

    def __init__(self, ranking: Ranking) -> None:
        rising, events = ranking.probabilities[::-1], ranking.events[::-1]
        sizes, self._is_event = events + ranking.others[::-1], ranking.is_event
        starts = np.arange(len(rising))
        # Groups start both at evenly spaced probabilities and at evenly spaced ranks, so that they
        # are narrow where rows are dense and also where rows are sparse.
        if len(rising) > MOST_GROUPS:
            by_value = np.searchsorted(rising, np.linspace(rising[0], rising[-1], MOST_GROUPS // 2))
            is_start = np.zeros(len(rising), bool)
            is_start[by_value] = is_start[:: 2 * len(rising) // MOST_GROUPS] = True
            starts = np.flatnonzero(is_start)
        self._lowest = rising[starts]
        self.sizes, self.events = (np.add.reduceat(one, starts) for one in (sizes, events))
        self.x = np.add.reduceat(sizes * rising, starts) / self.sizes
        # Moments are taken about the middle of the range, so that they keep their digits.
        self._middle = (self.x[0] + self.x[-1]) / 2
        self._centred = self.x - self._middle

    def grid(self) -> Floats:
        """Up to `POINTS` of the probabilities, about evenly spaced."""
        below, row = np.cumsum(self.sizes), min(float(self.sizes.mean()), 1.0)
        end = min((END_ROWS - 0.5) * row, below[-1] / 10)
        first, last = np.searchsorted(below, [end, below[-1] - end])
        return self._nearest(np.linspace(self.x[first], self.x[last], POINTS))

    def _nearest(self, points: Floats) -> Floats:
        return self.x[np.unique(np.searchsorted((self.x[:-1] + self.x[1:]) / 2, points))]

    def _reach(self, points: Floats) -> Floats:
        """How far from each point one must go, both ways, to take in `SPAN` of the rows."""
        below = np.append(0.0, np.cumsum(self.sizes))
        total = float(self.sizes.sum())
        wanted = SPAN * total if total % 1 else max(np.floor(SPAN * total + 1e-7), 2)
        # Starting from each group, find the shortest run of groups that holds `wanted` rows, if
        # there is such a run.
        lasts = np.searchsorted(below[1:], below[:-1] + min(wanted, below[-1]))
        highs = self.x[lasts[lasts < len(self.x)]]
        lows = self.x[: len(highs)]
        # The best run for a point is one of the two whose middles are next to it.
        after = np.searchsorted(lows + highs, 2 * points)
        runs = np.minimum(np.maximum([after - 1, after], 0), len(highs) - 1)
        return np.asarray(np.maximum(points - lows[runs], highs[runs] - points).min(axis=0))

    def _local_lines(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the tricube weights (points x groups), and two factors for each point.

        The curve at a point is its first factor times the weighted sum of the outcomes, plus its
        second times the weighted sum of the outcomes multiplied by `_centred`.
        """
        near = np.subtract.outer(points, self.x)
        np.abs(near, out=near)
        near /= np.maximum(self._reach(points), 1e-300)[:, None]
        np.minimum(near, 1.0, out=near)
        tricube = np.square(near)
        near *= tricube
        np.subtract(1.0, near, out=near)
        np.square(near, out=tricube)
        tricube *= near
        x = self._centred
        total, first, second = np.array([self.sizes, self.sizes * x, self.sizes * x**2]) @ tricube.T
        mean = first / total
        variance = second / total - mean**2
        is_sloped = variance > (LEAST_SPREAD * (self.x[-1] - self.x[0])) ** 2
        away = points - self._middle - mean
        tilt = np.divide(away, variance, out=np.zeros(len(points)), where=is_sloped)
        return tricube, np.array([1 - tilt * mean, tilt]) / total

    def at(self, points: Floats) -> Floats:
        """The curve, joined by straight lines; NaN beyond the range of the probabilities."""
        own = self._nearest(points)
        # A point may lie just past its nearest probability, so one more probability is added at
        # each end to interpolate from.
        if len(own) > 1:
            first, last = np.searchsorted(self.x, own[[0, -1]])
            own = np.union1d(own, self.x[[max(first - 1, 0), min(last + 1, len(self.x) - 1)]])
        tricube, factors = self._local_lines(own)
        sums = np.array([self.events, self.events * self._centred]) @ tricube.T
        values = np.interp(points, own, (factors * sums).sum(axis=0))
        is_inside = (points >= self.x[0] * (1 - 1e-9)) & (points <= self.x[-1] * (1 + 1e-9))
        return np.where(is_inside, values, np.nan)

    def curve(self, rows: Scored, label: int) -> pd.DataFrame:
        """The curve of the class numbered `label`, with pointwise 95% limits by the sandwich."""
        tricube, (level, tilt) = self._local_lines(points := self.grid())
        # The kernel has a row for each point and a column for each group. The curve at a point is
        # the sum, over the groups, of the kernel times the group's events.
        kernel = tricube * (level[:, None] + np.outer(tilt, self._centred))
        curve = kernel @ self.events
        expected = np.interp(self.x, points, curve)
        squares = self.events * (1 - expected) ** 2 + (self.sizes - self.events) * expected**2

        @cache
        def groups_and_residuals() -> tuple[Integers, Floats]:
            groups = np.searchsorted(self._lowest, rows.probabilities[:, label], "right") - 1
            return groups, self._is_event - expected[groups]

        def influence(of_groups: Floats) -> Floats:
            groups, residuals = groups_and_residuals()
            return of_groups[groups] * residuals

        reach = np.array(
            [rows.spread(partial(influence, one), one**2 @ squares).reach for one in kernel]
        )
        limits = {"observed": curve, "lower": curve - reach, "upper": curve + reach}
        return pd.DataFrame({"predicted": points, **limits}).clip(0, 1)


def histogram(ranking: Ranking) -> pd.DataFrame:
    """The weight of the `events` and `others` with a probability from `lower` to `upper`."""
    edges = np.linspace(0, float(ranking.probabilities[0]) or 1.0, HISTOGRAM_BINS + 1)
    events, others = (
        np.histogram(ranking.probabilities, HISTOGRAM_BINS, (0, edges[-1]), weights=weights)[0]
        for weights in (ranking.events, ranking.others)
    )
    columns = {"lower": edges[:-1], "upper": edges[1:], "events": events, "others": others}
    return pd.DataFrame(columns)
