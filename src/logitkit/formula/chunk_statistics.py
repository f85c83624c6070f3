"""Statistics of chunked data: summaries that merge, and a scheduler that shares reads among them.

A learner is a generator. It yields a function that summarises one chunk, and is sent the merged
summary of all the chunks. Each read of the data serves the next request of every learner.
"""

from collections.abc import Callable, Generator, Hashable, Mapping
from functools import partial, reduce
from math import hypot
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.errors import DataError
from logitkit.formula.evaluator import Evaluator, WeightedValues

# On points scaled to [-1, 1], a recurrence coefficient below this is rounding error.
_LANCZOS_BREAKDOWN = 1e-11
# Sums of weights that differ by less than this share are equal but for rounding.
_ROUNDING = 1e-12

# A quantile sketch keeps at most about this many distinct values.
SKETCH_SIZE = 100_000


class Mergeable(Protocol):
    def merge(self, later: Self) -> Self: ...


Result = TypeVar("Result")
Key = TypeVar("Key", bound=Hashable)
Summariser: TypeAlias = Callable[[Evaluator], Mergeable]
Read: TypeAlias = Callable[[Evaluator], WeightedValues]
Learner: TypeAlias = Generator[Summariser, Any, Result]
Gather: TypeAlias = Callable[[Callable[..., Any], Callable[[Any, Any], Any]], Any]
_Open: TypeAlias = Callable[[pd.DataFrame, Floats | None], Evaluator]


class Total(NamedTuple):
    value: Any

    def merge(self, later: "Total") -> "Total":
        return Total(self.value + later.value)


def learn_together(
    learners: Mapping[Key, Learner[Any]], gather: Gather, open_rows: _Open
) -> dict[Key, Any]:
    """Run every learner to its result, in as many reads as the longest of them needs."""
    results = {}
    answers: dict[Key, Any] = dict.fromkeys(learners)
    while True:
        requests = {}
        for key, answer in answers.items():
            try:
                with np.errstate(all="ignore"):
                    requests[key] = learners[key].send(answer)
            except StopIteration as finished:
                results[key] = finished.value
        if not requests:
            return results
        runs = gather(partial(_summarise, open_rows, list(requests.values())), _merge)
        if not runs:
            raise DataError("The data has no rows to learn from. Check that it is not empty.")
        answers = dict(zip(requests, reduce(_Run.merge, runs).summaries, strict=True))


class _Run(NamedTuple):
    """The summaries of some consecutive chunks."""

    chunks: int
    summaries: list[Mergeable]

    def merge(self, later: "_Run") -> "_Run":
        pairs = zip(self.summaries, later.summaries, strict=True)
        with np.errstate(all="ignore"):
            return _Run(self.chunks + later.chunks, [first.merge(then) for first, then in pairs])


def _summarise(
    open_rows: _Open,
    requests: list[Summariser],
    frame: pd.DataFrame,
    weights: Floats | None = None,
) -> list[_Run]:
    if not len(frame):
        return []  # The dtypes of an empty chunk are guesses, and must not count.
    rows = open_rows(frame, weights)
    with np.errstate(all="ignore"):
        return [_Run(1, [summarise(rows) for summarise in requests])]


def _merge(earlier: list[_Run] | None, later: list[_Run] | None) -> list[_Run]:
    """Join two lists of runs, merging only runs of similar length, as merge sort does.

    A summary is then copied, and a sketch thinned, about log(chunks) times and not once per chunk.
    """
    stack = list(earlier or ())
    for run in later or ():
        while stack and stack[-1].chunks < 2 * run.chunks:
            run = stack.pop().merge(run)
        stack.append(run)
    return stack


class SampleSize(NamedTuple):
    """The sum and the Euclidean norm of some rows' weights."""

    total: float
    norm: float

    @classmethod
    def of(cls, sample: WeightedValues) -> "SampleSize":
        values, weights = sample
        if weights is None or not weights.size:
            return cls(values.size, values.size**0.5)
        # Dividing by the largest weight keeps the squares from underflowing.
        largest = float(weights.max())
        return cls(float(weights.sum()), largest * float(np.linalg.norm(weights / largest)))

    def merge(self, later: "SampleSize") -> "SampleSize":
        return SampleSize(self.total + later.total, hypot(self.norm, later.norm))

    @property
    def n(self) -> float:
        """The larger of sum(w) and Kish's sum(w)**2 / sum(w**2). For whole weights, sum(w).

        Transforms rescale the weights to sum to this, so equal weights below 1 change nothing.
        """
        kish = (self.total / self.norm) ** 2
        return kish if kish > self.total * (1 + _ROUNDING) else self.total


class Recurrence(NamedTuple):
    """Orthonormal polynomials in ``t = (x - origin) / unit``, with ``p[0] = 1`` and

    ``steps[k] * p[k + 1] = (t - shifts[k]) * p[k] - steps[k - 1] * p[k - 1]``.
    """

    origin: float
    unit: float
    shifts: Floats
    steps: Floats

    def coefficients(self) -> Floats:
        """Return the polynomials after the constant, shaped (polynomial, power)."""
        size = self.shifts.size
        rows = np.eye(size)
        for k, step in enumerate(self.steps):
            earlier = self.steps[k - 1] * rows[k - 1] if k else 0.0
            rows[k + 1] = (np.roll(rows[k], 1) - self.shifts[k] * rows[k] - earlier) / step
        return rows[1:]


class Quadrature(NamedTuple):
    """A Gaussian quadrature rule: `size` weighted points with the data's first 2 * size moments.

    Sums of powers would lose every digit on a column such as the year. For the same reason, the
    points are kept as offsets from `origin`.
    """

    size: int
    rows: SampleSize
    origin: float
    offsets: Floats
    weights: Floats

    @classmethod
    def of(cls, sample: WeightedValues, size: int) -> "Quadrature":
        values = sample.values
        weights = np.ones(values.size) if sample.weights is None else sample.weights
        origin = float(values[0]) if values.size else 0.0
        return cls(size, SampleSize.of(sample), origin, values - origin, weights)._reduced()

    def merge(self, later: "Quadrature") -> "Quadrature":
        if not (self.rows.total and later.rows.total):
            return self if self.rows.total else later
        offsets = np.concatenate([self.offsets, later.offsets + (later.origin - self.origin)])
        weights = np.concatenate([self.weights, later.weights])
        rows = self.rows.merge(later.rows)
        return Quadrature(self.size, rows, self.origin, offsets, weights)._reduced()

    def recurrence(self) -> Recurrence:
        """Run Lanczos's iteration, which stops early if there are too few distinct points."""
        shares = self.weights / self.rows.total
        origin = self.origin + float(shares @ self.offsets)
        t = self.offsets - (origin - self.origin)
        unit = float(np.abs(t).max()) or 1.0
        t /= unit
        vectors = [np.sqrt(shares)]
        shifts: list[float] = []
        steps: list[float] = []
        while True:
            following = t * vectors[-1]
            shifts.append(following @ vectors[-1])
            if len(vectors) == self.size:
                break
            # Orthogonalising a second time removes the rounding error left by the first time.
            for vector in vectors * 2:
                following -= (following @ vector) * vector
            if not (step := float(np.linalg.norm(following))) > _LANCZOS_BREAKDOWN:
                break
            steps.append(step)
            vectors.append(following / step)
        return Recurrence(origin, unit, np.array(shifts), np.array(steps))

    def _reduced(self) -> "Quadrature":
        if not self.rows.total:
            return self
        origin, unit, shifts, steps = self.recurrence()
        nodes, vectors = np.linalg.eigh(np.diag(shifts) + np.diag(steps, -1))
        weights = self.rows.total * vectors[0] ** 2
        return Quadrature(self.size, self.rows, origin, nodes * unit, weights)


class QuantileSketch(NamedTuple):
    """Sorted distinct values. Cumulative `weights` are short of the truth by at most `slack`."""

    values: Floats
    weights: Floats
    rows: SampleSize
    slack: float = 0.0

    @classmethod
    def of(cls, sample: WeightedValues) -> "QuantileSketch":
        if sample.weights is None:
            values, counts = np.unique(sample.values, return_counts=True)
            return cls(values, counts.astype(np.float64), SampleSize.of(sample))
        values, where = np.unique(sample.values, return_inverse=True)
        return cls(values, np.bincount(where, sample.weights).astype(float), SampleSize.of(sample))

    def joined(self, later: "QuantileSketch") -> "QuantileSketch":
        both = QuantileSketch.of(
            WeightedValues(np.r_[self.values, later.values], np.r_[self.weights, later.weights])
        )
        return both._replace(rows=self.rows.merge(later.rows), slack=self.slack + later.slack)

    def merge(self, later: "QuantileSketch") -> "QuantileSketch":
        return self.joined(later).thinned()

    def thinned(self) -> "QuantileSketch":
        """Keep the extremes and evenly spaced ranks. A dropped value's weight goes to the next."""
        if self.values.size <= SKETCH_SIZE:
            return self
        ranks = np.cumsum(self.weights)
        kept = np.searchsorted(ranks, np.linspace(0, ranks[-1], SKETCH_SIZE)[:-1])
        kept = np.union1d(kept, ranks.size - 1)
        weights = np.diff(ranks[kept], prepend=0)
        slack = self.slack + float(np.max(weights - self.weights[kept]))
        return QuantileSketch(self.values[kept], weights, self.rows, slack)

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
    inside: list[QuantileSketch]

    def merge(self, later: "_Brackets") -> "_Brackets":
        return _Brackets(
            self.below + later.below, [*map(QuantileSketch.joined, self.inside, later.inside)]
        )


def sketch_of(read: Read, rows: Evaluator) -> QuantileSketch:
    return QuantileSketch.of(read(rows)).thinned()


def learn_quantiles(read: Read, sketch: QuantileSketch, shares: Floats) -> Learner[Floats]:
    """Find R's type-7 quantiles exactly. If `sketch` was thinned, it brackets each
    quantile, and a second read keeps only the values inside the brackets.

    The quantile at p is the mean of the sorted values over the ranks from (n - 1) p to
    (n - 1) p + 1. That is the usual interpolation for whole weights, and is continuous in them.
    """
    width = sketch.rows.total / sketch.rows.n
    starts = (sketch.rows.total - width) * shares
    below, inside = np.zeros(shares.size), [sketch] * shares.size
    if sketch.slack and shares.size:
        lows, highs = sketch.at(starts - sketch.slack), sketch.at(starts + width)
        below, inside = yield partial(_bracket, read, lows, highs)
    pairs = zip(inside, starts - below, strict=True)
    return np.array([part.mean_between(start, width) for part, start in pairs])


def _bracket(read: Read, lows: Floats, highs: Floats, rows: Evaluator) -> _Brackets:
    values, weights, *_ = QuantileSketch.of(read(rows))
    starts, stops = np.searchsorted(values, lows), np.searchsorted(values, highs, side="right")
    inside = [
        QuantileSketch.of(WeightedValues(values[at], weights[at]))
        for at in map(slice, starts, stops)
    ]
    return _Brackets(np.r_[0, np.cumsum(weights)][starts], inside)
