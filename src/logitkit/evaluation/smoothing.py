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
# Where the nearby probabilities spread over less than this share of the range, the line is level.
LEAST_SPREAD = 1e-3
# The histogram under a calibration plot has this many bars.
HISTOGRAM_BINS = 50


class Smoother:
    """One class's rows in groups, by rising probability `x`."""

    def __init__(self, ranking: Ranking) -> None:
        scores, events = ranking.scores[::-1], ranking.events[::-1]
        sizes, self._is_event = events + ranking.others[::-1], ranking.is_event
        starts = np.arange(len(scores))
        if len(scores) > MOST_GROUPS:  # narrow both where rows are dense and where they are sparse
            by_value = np.searchsorted(scores, np.linspace(scores[0], scores[-1], MOST_GROUPS // 2))
            starts = np.union1d(by_value, starts[:: 2 * len(scores) // MOST_GROUPS])
        self._lowest = scores[starts]
        self.sizes, self.events = (np.add.reduceat(one, starts) for one in (sizes, events))
        self.x = np.add.reduceat(sizes * scores, starts) / self.sizes

    def grid(self) -> Floats:
        """Up to `POINTS` of the probabilities, about evenly spaced."""
        below, row = np.cumsum(self.sizes), min(float(self.sizes.mean()), 1.0)
        end = min((END_ROWS - 0.5) * row, below[-1] / 10)
        first, last = np.searchsorted(below, [end, below[-1] - end])
        return self._nearest(np.linspace(self.x[first], self.x[last], POINTS))

    def _nearest(self, points: Floats) -> Floats:
        return self.x[np.unique(np.searchsorted((self.x[:-1] + self.x[1:]) / 2, points))]

    def _kernel(self, points: Floats) -> Floats:
        """Points x groups: the curve is the sum over the rows of this times the outcome."""
        away = self.x - points[:, None]
        distance, total = np.abs(away), float(self.sizes.sum())
        wanted = SPAN * total if total % 1 else max(np.floor(SPAN * total + 1e-7), 2)
        order = np.argsort(distance, axis=1, kind="stable")
        last = (np.cumsum(self.sizes[order], axis=1) < wanted).sum(axis=1).clip(max=len(self.x) - 1)
        rows = np.arange(len(points))
        reach = distance[rows, order[rows, last]][:, None]
        near = np.minimum(distance / np.maximum(reach, 1e-300), 1)
        near = 1 - near * near * near
        kernel = near * near * near
        kernel /= (kernel @ self.sizes)[:, None]
        centre = ((kernel * away) @ self.sizes)[:, None]
        variance = ((kernel * (away - centre) ** 2) @ self.sizes)[:, None]
        is_sloped = variance > (LEAST_SPREAD * (self.x[-1] - self.x[0])) ** 2
        tilt = np.divide(centre, variance, out=np.zeros_like(centre), where=is_sloped)
        return np.asarray(kernel * (1 - tilt * (away - centre)))

    def at(self, points: Floats) -> Floats:
        """The curve, joined by straight lines; NaN beyond the range of the probabilities."""
        own = self._nearest(points)
        if len(own) > 1:  # a point may lie just past its nearest probability
            first, last = np.searchsorted(self.x, own[[0, -1]])
            own = np.union1d(own, self.x[[max(first - 1, 0), min(last + 1, len(self.x) - 1)]])
        values = np.interp(points, own, self._kernel(own) @ self.events)
        is_inside = (points >= self.x[0] * (1 - 1e-9)) & (points <= self.x[-1] * (1 + 1e-9))
        return np.where(is_inside, values, np.nan)

    def curve(self, rows: Scored, label: int) -> pd.DataFrame:
        """The curve of the class numbered `label`, with pointwise 95% limits by the sandwich."""
        kernel = self._kernel(points := self.grid())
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
    edges = np.linspace(0, float(ranking.scores[0]) or 1.0, HISTOGRAM_BINS + 1)
    events, others = (
        np.histogram(ranking.scores, HISTOGRAM_BINS, (0, edges[-1]), weights=weights)[0]
        for weights in (ranking.events, ranking.others)
    )
    columns = {"lower": edges[:-1], "upper": edges[1:], "events": events, "others": others}
    return pd.DataFrame(columns)
