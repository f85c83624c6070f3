"""`Sampling`, which is of independent individuals unless a subclass says otherwise."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers
from logitkit.errors import DataError
from logitkit.inference.sampling.spread import NO_SPREAD, Spread
from logitkit.inference.sampling.totals import Contributions, Moments, Tally, as_one_stratum
from logitkit.problem.observations import Observations
from logitkit.text import plural, prefaced

# The rows to fit to, and the rows to judge by.
Fold = tuple[Observations, Observations]
# Up to this many individuals are drawn one by one, exactly as repeated rows would be. More are
# drawn as counts, so that the cost follows the rows and not their weights.
MOST_INDIVIDUALS = 100_000


@dataclass(frozen=True)
class Sampling:
    """Independent individuals, of whom a row stands for as many as its weight."""

    def take(self, rows: Integers) -> "Sampling":
        """The sampling of some of the rows."""
        return self

    def spread(
        self, influence: Callable[[], Floats], weights: Floats, if_independent: float | None = None
    ) -> Spread:
        """The spread of a statistic. It may have a textbook variance for independent rows."""
        if if_independent is None:
            return Spread(float(weights @ influence() ** 2))
        return Spread(if_independent)

    def auc_spread(self, influence: Floats, weights: Floats, classes: Integers) -> Spread:
        """DeLong's variance: each class's sum of squares is multiplied by n / (n - 1)."""
        squares = np.bincount(classes, weights * influence**2)
        return Spread(corrected_sum(squares, np.bincount(classes, weights)))

    def tally(self, rows: Integers, contributions: Contributions) -> Tally:
        """What the covariances of some totals need to know of these `rows`' `contributions`.

        Each row is one unit here, since its weight is already part of what it contributes.
        """
        squares = Moments.of(contributions, np.ones(len(rows)))
        return Tally.by_group(np.zeros_like(rows), contributions, _of_rows, squares)

    def count_units(self, weights: Floats) -> float:
        """Count the independent units among the rows whose `weights` are not zero."""
        return float(weights.sum())

    @property
    def why_no_intervals(self) -> str | None:
        """Ask what must be known of the rows before any interval can be given."""
        return None

    @property
    def interval_name(self) -> str:
        return "95% interval"

    def notes(self) -> list[str]:
        """What a reader must know of the intervals and the counts."""
        return []

    def bootstraps(self, rows: Observations, rng: np.random.Generator) -> Iterator[Observations]:
        """Draw samples without end: of individuals if the weights are whole, else of rows."""
        frequencies = _frequencies(rows)
        size = rows.rows if frequencies is None else int(frequencies.sum())
        while True:
            if frequencies is None:
                yield rows.take(np.repeat(np.arange(size), draws(size, rng)))
            elif size > MOST_INDIVIDUALS:
                yield reweighted(rows, rng.multinomial(size, frequencies / size))
            else:
                starts = frequencies.cumsum() - frequencies
                yield reweighted(rows, np.add.reduceat(draws(size, rng), starts))

    def fold_labels(self, rows: Observations, count: int, rng: np.random.Generator) -> Integers:
        """Give each whole row one of `count` folds."""
        return _stratified(rows.response, count, rng)

    def shared_folds(
        self, rows: Observations, count: int, rng: np.random.Generator
    ) -> Iterator[Fold] | None:
        """Share each row's individuals among the folds; None if rows must stay whole."""
        if (frequencies := _frequencies(rows)) is None:
            return None
        return (
            (reweighted(rows, frequencies - held_out), reweighted(rows, held_out))
            for held_out in _held_out_counts(rows, frequencies, count, rng)
        )


@dataclass(frozen=True)
class Linearised(Sampling):
    """A kind of sample that has no formula of its own for the AUC."""

    def auc_spread(self, influence: Floats, weights: Floats, classes: Integers) -> Spread:
        return self.spread(lambda: influence, weights)


@dataclass(frozen=True)
class Unknown(Linearised):
    """Rows whose measures are right, but of which too little is known for any interval."""

    question: str

    def spread(
        self, influence: Callable[[], Floats], weights: Floats, if_independent: float | None = None
    ) -> Spread:
        return NO_SPREAD

    @property
    def why_no_intervals(self) -> str:
        return self.question

    def notes(self) -> list[str]:
        return [prefaced("There are no intervals.", self.question)]


def _of_rows(tally: Tally) -> Moments:
    assert tally.squares is not None
    return as_one_stratum(tally.squares, tally.groups()[1], tally.rows)


def corrected_sum(squares: Array, units: Array) -> float:
    """Add up each class's squares times n / (n - 1), for its n units. NaN if one has no two."""
    squares, units = squares[units > 0], units[units > 0]
    return math.nan if (units <= 1).any() else float(squares @ (units / (units - 1)))


def draws(size: int, rng: np.random.Generator) -> Integers:
    """How often each of `size` units is drawn in as many draws."""
    return np.bincount(rng.integers(size, size=size), minlength=size)


def _frequencies(rows: Observations) -> Integers | None:
    """The weights, if they are whole numbers and some row stands for several individuals."""
    weights = rows.weights
    if weights is None or (weights % 1).any():
        return None
    return weights.astype(np.int64) if rows.rows < weights.sum() < 2**53 else None


def reweighted(rows: Observations, counts: Array) -> Observations:
    """The rows with `counts` for their weights, and without those whose count is zero."""
    counted = np.flatnonzero(counts)
    return replace(rows.take(counted), weights=counts[counted].astype(np.float64))


def _held_out_counts(
    rows: Observations, frequencies: Integers, folds: int, rng: np.random.Generator
) -> Iterator[Integers]:
    if frequencies.sum() <= MOST_INDIVIDUALS:
        owners = np.repeat(np.arange(rows.rows), frequencies)
        labels = _stratified(rows.response[owners], folds, rng)
        for fold in range(folds):
            yield np.bincount(owners[labels == fold], minlength=rows.rows)
        return
    remaining = frequencies
    for folds_left in range(folds, 0, -1):
        held_out = rng.binomial(remaining, 1 / folds_left)
        remaining = remaining - held_out
        yield held_out


def _stratified(response: Any, folds: int, rng: np.random.Generator) -> Integers:
    if folds > len(response):
        raise DataError(f"There are {folds} folds but only {plural(len(response), 'row')}.")
    classes = pd.factorize(response, sort=True)[0]
    # Dealing the shuffled rows of one class after another gives each fold its share of each.
    order = np.lexsort([rng.random(len(classes)), classes])
    labels = np.empty(len(classes), np.intp)
    labels[order] = np.arange(len(classes)) % folds
    return labels
