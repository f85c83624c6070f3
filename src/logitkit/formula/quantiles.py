"""Exact quantiles in at most two reads, without holding the data.

The first read keeps a thinned tally whose ranks are off by a known amount at most. That brackets
each quantile, and the second read keeps only the values inside the brackets.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.formula.reading import Learner
from logitkit.formula.rows import Rows

TALLY_SIZE = 100_000


class Tally(NamedTuple):
    """Sorted distinct values. Cumulative `counts` are short of the truth by at most `slack`."""

    values: Floats
    counts: Integers
    slack: int = 0

    @classmethod
    def of(cls, values: Floats) -> "Tally":
        return cls(*np.unique(values, return_counts=True))

    @classmethod
    def combining(cls, tallies: Sequence["Tally"]) -> "Tally":
        if len(tallies) == 1:
            return tallies[0]
        values, where = np.unique(np.concatenate([t.values for t in tallies]), return_inverse=True)
        counts = np.bincount(where, np.concatenate([t.counts for t in tallies]))
        return cls(values, counts.astype(np.int64), sum(t.slack for t in tallies))

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def is_complete(self) -> bool:
        """Whether every value is here. This does not depend on how the data was chunked."""
        return self.slack == 0 and self.values.size <= TALLY_SIZE

    def thinned(self) -> "Tally":
        """Keep the extremes and evenly spaced ranks; the rest count towards the next one kept."""
        if self.values.size <= TALLY_SIZE:
            return self
        ranks = np.cumsum(self.counts)
        kept = np.unique(np.searchsorted(ranks, np.linspace(0, ranks[-1], TALLY_SIZE)))
        counts = np.diff(ranks[kept], prepend=0)
        return Tally(self.values[kept], counts, self.slack + int(max(counts - self.counts[kept])))

    def at(self, ranks: Integers) -> Floats:
        """Return the values at 0-based `ranks`, or the nearest extreme."""
        found = np.searchsorted(np.cumsum(self.counts), ranks, side="right")
        return self.values[np.minimum(found, self.values.size - 1)]


class Sketch(NamedTuple):
    """Tallies of shrinking weight. Only like sizes are merged, so slack grows as log(chunks)."""

    tallies: tuple[Tally, ...]

    @classmethod
    def of(cls, values: Floats) -> "Sketch":
        return cls((Tally.of(values).thinned(),))

    def merge(self, later: "Sketch") -> "Sketch":
        stack = list(self.tallies)
        for tally in later.tallies:
            while stack and stack[-1].total <= 2 * tally.total:
                tally = Tally.combining([stack.pop(), tally]).thinned()
            stack.append(tally)
        return Sketch(tuple(stack))


class _Brackets(NamedTuple):
    below: Integers
    inside: list[Tally]

    def merge(self, later: "_Brackets") -> "_Brackets":
        inside = [Tally.combining(pair) for pair in zip(self.inside, later.inside, strict=True)]
        return _Brackets(self.below + later.below, inside)


def learn_tally(read: Callable[[Rows], Floats]) -> Learner[Tally]:
    sketch = yield partial(_sketch, read)
    return Tally.combining(sketch.tallies)


def learn_quantiles(
    read: Callable[[Rows], Floats], tally: Tally, shares: Floats
) -> Learner[Floats]:
    """Find what `numpy.quantile` would, reading again only if `tally` was thinned."""
    positions = (tally.total - 1) * shares
    ranks = np.stack([np.floor(positions), np.ceil(positions)], axis=1).astype(np.int64)
    if tally.slack == 0 or not shares.size:
        neighbours = tally.at(ranks)
    else:
        lows, highs = tally.at(ranks[:, 0] - tally.slack), tally.at(ranks[:, 1])
        below, inside = yield partial(_bracket, read, lows, highs)
        neighbours = np.array([inside[i].at(ranks[i] - below[i]) for i in range(shares.size)])
    lower, upper = neighbours.T
    quantiles: Floats = lower + (upper - lower) * (positions - ranks[:, 0])
    return quantiles


def _sketch(read: Callable[[Rows], Floats], rows: Rows) -> Sketch:
    return Sketch.of(read(rows))


def _bracket(read: Callable[[Rows], Floats], lows: Floats, highs: Floats, rows: Rows) -> _Brackets:
    values = np.sort(read(rows))
    starts, stops = np.searchsorted(values, lows), np.searchsorted(values, highs, side="right")
    return _Brackets(starts, [Tally.of(values[a:b]) for a, b in zip(starts, stops, strict=True)])
