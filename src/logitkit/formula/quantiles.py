"""Exact quantiles in at most two reads, without holding the data.

The first read keeps a thinned tally whose ranks are off by a known amount at most. That brackets
each quantile, and the second read keeps only the values inside the brackets.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats
from logitkit.formula.moments import Sample, SampleSize
from logitkit.formula.reading import Learner
from logitkit.formula.rows import Rows

TALLY_SIZE = 100_000


class Tally(NamedTuple):
    """Sorted distinct values. Cumulative `weights` are short of the truth by at most `slack`."""

    values: Floats
    weights: Floats
    rows: SampleSize
    slack: float = 0.0

    @classmethod
    def of(cls, sample: Sample) -> "Tally":
        if sample.weights is None:
            values, counts = np.unique(sample.values, return_counts=True)
            return cls(values, counts.astype(np.float64), SampleSize.of(sample))
        values, where = np.unique(sample.values, return_inverse=True)
        return cls(values, np.bincount(where, sample.weights).astype(float), SampleSize.of(sample))

    def joined(self, later: "Tally") -> "Tally":
        both = Tally.of(
            Sample(np.r_[self.values, later.values], np.r_[self.weights, later.weights])
        )
        return both._replace(rows=self.rows.merge(later.rows), slack=self.slack + later.slack)

    def merge(self, later: "Tally") -> "Tally":
        return self.joined(later).thinned()

    def thinned(self) -> "Tally":
        """Keep the extremes and evenly spaced ranks; the rest count towards the next one kept."""
        if self.values.size <= TALLY_SIZE:
            return self
        ranks = np.cumsum(self.weights)
        kept = np.searchsorted(ranks, np.linspace(0, ranks[-1], TALLY_SIZE)[:-1])
        kept = np.union1d(kept, ranks.size - 1)
        weights = np.diff(ranks[kept], prepend=0)
        slack = self.slack + float(np.max(weights - self.weights[kept]))
        return Tally(self.values[kept], weights, self.rows, slack)

    def at(self, ranks: Floats) -> Floats:
        """Return the values where the cumulative weight passes `ranks`, or the nearest extreme."""
        found = np.searchsorted(np.cumsum(self.weights), ranks, side="right")
        return self.values[np.minimum(found, self.values.size - 1)]

    def mean_between(self, start: float, width: float) -> float:
        """Average `at` over the ranks from `start` to ``start + width``."""
        ranks = np.cumsum(self.weights)[:-1]
        first, last = np.searchsorted(ranks, [start, start + width], side="right")
        shares = (start - (ranks[first:last] - width)) / width
        return float(self.values[first] + np.diff(self.values[first : last + 1]) @ shares)


class _Brackets(NamedTuple):
    below: Floats
    inside: list[Tally]

    def merge(self, later: "_Brackets") -> "_Brackets":
        return _Brackets(self.below + later.below, [*map(Tally.joined, self.inside, later.inside)])


def tally_of(read: Callable[[Rows], Sample], rows: Rows) -> Tally:
    return Tally.of(read(rows)).thinned()


def learn_quantiles(
    read: Callable[[Rows], Sample], tally: Tally, shares: Floats
) -> Learner[Floats]:
    """Find R's type-7 quantiles, reading again only if `tally` was thinned.

    The quantile at p is the mean of the sorted values over the ranks from (n - 1) p to
    (n - 1) p + 1. That is the usual interpolation for whole weights, and is continuous in them.
    """
    width = tally.rows.total / tally.rows.n
    starts = (tally.rows.total - width) * shares
    below, inside = np.zeros(shares.size), [tally] * shares.size
    if tally.slack and shares.size:
        lows, highs = tally.at(starts - tally.slack), tally.at(starts + width)
        below, inside = yield partial(_bracket, read, lows, highs)
    pairs = zip(inside, starts - below, strict=True)
    return np.array([part.mean_between(start, width) for part, start in pairs])


def _bracket(read: Callable[[Rows], Sample], lows: Floats, highs: Floats, rows: Rows) -> _Brackets:
    values, weights, *_ = Tally.of(read(rows))
    starts, stops = np.searchsorted(values, lows), np.searchsorted(values, highs, side="right")
    inside = [Tally.of(Sample(values[at], weights[at])) for at in map(slice, starts, stops)]
    return _Brackets(np.r_[0, np.cumsum(weights)][starts], inside)
