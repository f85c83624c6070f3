"""How rows were sampled, and what follows from it: variances, folds and bootstrap samples.

Each kind of sample is a subclass of `Sampling`, so no caller asks which kind it has. A statistic is
described by its *influence*: how far one more unit of each row's weight would move it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers
from logitkit.errors import DataError
from logitkit.estimators.covariance import quantile
from logitkit.lazy import cached_property
from logitkit.problem.observations import Observations
from logitkit.problem.survey_design import SurveyRows
from logitkit.text import plural

# The rows to fit to, and the rows to judge by.
Fold = tuple[Observations, Observations]
# Up to this many individuals are drawn one by one, exactly as repeated rows would be. More are
# drawn as counts, so that the cost follows the rows and not their weights.
MOST_INDIVIDUALS = 100_000
# The confidence level of every interval of an evaluation.
LEVEL = 0.95


class Spread(NamedTuple):
    """The estimated variance of a statistic, and the degrees of freedom of that estimate."""

    variance: float
    df: float = math.inf

    @property
    def error(self) -> float:
        return math.sqrt(self.variance)

    @property
    def quantile(self) -> float:
        """How many standard errors an interval reaches to each side."""
        return quantile(LEVEL, self.df)

    @property
    def reach(self) -> float:
        return self.quantile * self.error

    def plus(self, other: "Spread") -> "Spread":
        """Add an independent part, with Satterthwaite's degrees of freedom for the sum."""
        total = self.variance + other.variance
        instability = self.variance**2 / self.df + other.variance**2 / other.df
        return Spread(total, total**2 / instability if instability > 0 else math.inf)


NO_SPREAD = Spread(math.nan)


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
        return Spread(_corrected_sum(squares, np.bincount(classes, weights)))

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
                yield rows.take(np.repeat(np.arange(size), _draws(size, rng)))
            elif size > MOST_INDIVIDUALS:
                yield _reweighted(rows, rng.multinomial(size, frequencies / size))
            else:
                starts = frequencies.cumsum() - frequencies
                yield _reweighted(rows, np.add.reduceat(_draws(size, rng), starts))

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
            (_reweighted(rows, frequencies - held_out), _reweighted(rows, held_out))
            for held_out in _held_out_counts(rows, frequencies, count, rng)
        )


@dataclass(frozen=True)
class Clustered(Sampling):
    """Independent clusters, within which rows may be related in any way.

    The variance is the linearised jackknife that leaves out one cluster at a time, and its degrees
    of freedom are Bell and McCaffrey's. For G even clusters they are the plain sandwich and G - 1.
    """

    clusters: Integers  # numbered from 0
    # For each row, how many identical clusters its own stands for; None for one.
    copies: Floats | None = None

    def take(self, rows: Integers) -> "Clustered":
        copies = None if self.copies is None else self.copies[rows]
        return replace(self, clusters=pd.factorize(self.clusters[rows])[0], copies=copies)

    @cached_property
    def _copies(self) -> Floats:
        """By cluster."""
        copies = np.ones(int(self.clusters.max()) + 1)
        if self.copies is not None:
            copies[self.clusters] = self.copies
        return copies

    def _totals(self, values: Floats) -> Floats:
        """Sum the values of one copy of each cluster."""
        return np.asarray(np.bincount(self.clusters, values) / self._copies)

    def _shares(self, sizes: Floats) -> Floats:
        return np.asarray(self._totals(sizes) / sizes.sum())

    def _jackknife(self, totals: Floats, leverages: Floats) -> float:
        count = float(self._copies[leverages > 0].sum())
        return float(self._copies @ (totals / (1 - leverages)) ** 2) * (count - 1) / count

    def _df(self, leverages: Floats) -> float:
        overlaps, copies = leverages**2 / (1 - leverages), self._copies
        return float(1 / (copies @ leverages**2 + (copies @ overlaps) ** 2 - copies @ overlaps**2))

    def spread(
        self, influence: Callable[[], Floats], weights: Floats, if_independent: float | None = None
    ) -> Spread:
        contributions = weights * influence()
        if not contributions.any():
            return Spread(0.0) if self.count_units(weights) >= 2 else NO_SPREAD
        if self.count_units(contributions) < 2:
            return NO_SPREAD
        leverages = self._leverages(contributions)
        return Spread(self._jackknife(self._totals(contributions), leverages), self._df(leverages))

    def _leverages(self, contributions: Floats) -> Floats:
        """Each cluster's share of what the statistic rests on."""
        return np.minimum(self._shares(np.abs(contributions)), np.nextafter(1.0, 0.0))

    def auc_spread(self, influence: Floats, weights: Floats, classes: Integers) -> Spread:
        """Obuchowski's (1997) variance, raised as the jackknife's is if clusters are uneven."""
        contributions, copies = weights * influence, self._copies
        size = int(classes.max()) + 1
        cell_of, cells = pd.factorize(self.clusters * size + classes)  # a class within a cluster
        cell_copies, cell_classes = copies[cells // size], cells % size
        squares = np.bincount(cell_classes, np.bincount(cell_of, contributions) ** 2 / cell_copies)
        within = _corrected_sum(squares, np.bincount(cell_classes, cell_copies))
        if math.isnan(within) or not contributions.any():
            return Spread(within)
        totals, count = self._totals(contributions), float(copies.sum())
        plain = float(copies @ totals**2) * count / (count - 1)
        variance = max(within + plain - float(squares.sum()) * count / (count - 1), 0.0)
        unevenness = self._jackknife(totals, self._shares(weights)) / plain if plain else 1.0
        return Spread(variance * unevenness, self._df(self._leverages(contributions)))

    def count_units(self, weights: Floats) -> float:
        return float(self._copies[self._totals(np.abs(weights)) > 0].sum())

    @property
    def interval_name(self) -> str:
        return "clustered 95% interval"

    def notes(self) -> list[str]:
        count = plural(round(self._copies.sum()), "cluster")
        return [f"Intervals allow for {count}, by the jackknife and t."]

    def bootstraps(self, rows: Observations, rng: np.random.Generator) -> Iterator[Observations]:
        size = len(self._copies)
        while True:
            places = np.repeat(np.arange(rows.rows), _draws(size, rng)[self.clusters])
            # Each draw of a cluster is a cluster of its own.
            draw = np.arange(len(places)) - np.searchsorted(places, places)
            yield replace(rows.take(places), cluster=self.clusters[places] + size * draw)

    def fold_labels(self, rows: Observations, count: int, rng: np.random.Generator) -> Integers:
        sizes = np.bincount(self.clusters, rows.counts())
        if count > len(sizes):
            raise DataError(f"There are {count} folds but only {plural(len(sizes), 'group')}.")
        # Dealing clusters from the largest down, back and forth, keeps the folds close in size.
        turns = np.arange(len(sizes)) % (2 * count)
        fold_of = np.empty(len(sizes), np.intp)
        order = np.lexsort([rng.random(len(sizes)), -sizes])
        fold_of[order] = np.minimum(turns, 2 * count - 1 - turns)
        return np.asarray(fold_of[self.clusters])

    def shared_folds(self, rows: Observations, count: int, rng: np.random.Generator) -> None:
        return None


@dataclass(frozen=True)
class WholeRows(Clustered):
    """Each row is one unit: its weight is a sampling weight, or its trials are related."""

    @property
    def interval_name(self) -> str:
        return "robust 95% interval"

    def notes(self) -> list[str]:
        return [
            f"Intervals rest on {plural(round(self._copies.sum()), 'independent row')}, and not "
            "on the individuals that they stand for. Measures and counts are weighted."
        ]


@dataclass(frozen=True)
class Linearised(Sampling):
    """A kind of sample that has no formula of its own for the AUC."""

    def auc_spread(self, influence: Floats, weights: Floats, classes: Integers) -> Spread:
        return self.spread(lambda: influence, weights)


@dataclass(frozen=True)
class Crossed(Linearised):
    """Rows that are related through any of several groupings, as by crossed random effects."""

    groupings: tuple[Clustered, ...]

    def take(self, rows: Integers) -> "Crossed":
        return Crossed(tuple(one.take(rows) for one in self.groupings))

    def spread(
        self, influence: Callable[[], Floats], weights: Floats, if_independent: float | None = None
    ) -> Spread:
        """Each further grouping adds what its variance has beyond that within the first."""
        values, (first, *others) = influence(), self.groupings
        total = first.spread(lambda: values, weights)
        for other in others:
            cells = Clustered(cluster_codes(first.clusters, other.clusters))
            own, shared = (one.spread(lambda: values, weights) for one in (other, cells))
            total = total.plus(Spread(max(own.variance - shared.variance, 0.0), own.df))
        return total

    def count_units(self, weights: Floats) -> float:
        return min(one.count_units(weights) for one in self.groupings)

    @property
    def interval_name(self) -> str:
        return self.groupings[0].interval_name

    def notes(self) -> list[str]:
        return [f"Intervals allow for {len(self.groupings)} crossed groupings."]


@dataclass(frozen=True)
class Surveyed(Linearised):
    """A survey's design, whose weights count nobody."""

    design: SurveyRows

    def take(self, rows: Integers) -> "Surveyed":
        return replace(self, design=self.design.take(rows))

    def spread(
        self, influence: Callable[[], Floats], weights: Floats, if_independent: float | None = None
    ) -> Spread:
        if self.design.why_no_variance():
            return NO_SPREAD
        variance = self.design.variance((weights * influence())[:, None]).item()
        return Spread(max(variance, 0.0), self.design.facts.df)

    def count_units(self, weights: Floats) -> float:
        return len(pd.unique(self.design.units[weights != 0]))

    @property
    def interval_name(self) -> str:
        return "design-based 95% interval"

    def notes(self) -> list[str]:
        return [
            "The measures use the sampling weights, and counts of rows do not.",
            self.design.why_no_variance()
            or f"Intervals follow the design, with {self.design.facts.df:,} degrees of freedom.",
        ]

    def bootstraps(self, rows: Observations, rng: np.random.Generator) -> Iterator[Observations]:
        while True:
            yield _reweighted(rows, self.design.relative_weights() * self.design.bootstrap(rng))

    def fold_labels(self, rows: Observations, count: int, rng: np.random.Generator) -> Integers:
        return self.design.folds(count, rng)

    def shared_folds(self, rows: Observations, count: int, rng: np.random.Generator) -> None:
        return None


@dataclass(frozen=True)
class Weighted(Surveyed):
    """Sampling weights and no other design.

    A few heavy rows may carry much of a statistic, so the variance is the jackknife's, with the
    degrees of freedom that those rows leave.
    """

    @cached_property
    def _rows(self) -> Clustered:
        return Clustered(cluster_codes(self.design.units))

    def spread(
        self, influence: Callable[[], Floats], weights: Floats, if_independent: float | None = None
    ) -> Spread:
        return self._rows.spread(influence, weights)

    def notes(self) -> list[str]:
        return ["The measures and intervals use the sampling weights, and counts of rows do not."]


@dataclass(frozen=True)
class Imputed(Linearised):
    """The `m` completed tables of one sample, stacked, each with its share of the weight."""

    each: Sampling  # of the stacked rows
    tables: Integers  # which table each row is from
    m: int

    def take(self, rows: Integers) -> "Imputed":
        return Imputed(self.each.take(rows), self.tables[rows], self.m)

    @cached_property
    def _parts(self) -> list[tuple[Integers, Sampling]]:
        ends = np.bincount(self.tables).cumsum()
        parts = np.split(np.argsort(self.tables, kind="stable"), ends[:-1])
        return [(part, self.each.take(part)) for part in parts if len(part)]

    def spread(
        self, influence: Callable[[], Floats], weights: Floats, if_independent: float | None = None
    ) -> Spread:
        """Rubin's rules, with each table's statistic linearised."""
        values, m = influence(), self.m
        variances, dfs = zip(
            *(one.spread(values[part].copy, weights[part] * m) for part, one in self._parts),
            strict=True,
        )
        between = float(np.var(np.bincount(self.tables, weights * values, m) * m, ddof=1))
        return Spread(sum(variances) / m, min(dfs)).plus(Spread((1 + 1 / m) * between, m - 1))

    def count_units(self, weights: Floats) -> float:
        counts = (one.count_units(weights[part] * self.m) for part, one in self._parts)
        return sum(counts) / self.m

    @property
    def why_no_intervals(self) -> str | None:
        return self.each.why_no_intervals

    @property
    def interval_name(self) -> str:
        return self.each.interval_name

    def notes(self) -> list[str]:
        pooled = (
            f"The measures are of all {self.m:,} completed tables together, so counts are "
            "averages. Intervals allow for the imputation, by Rubin's rules."
        )
        return [pooled, *self._parts[0][1].notes()]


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
        return [f"There are no intervals. {self.question}"]


def sampling_of(rows: Observations) -> Sampling:
    """The sampling that the rows themselves declare. Clusters overrule a survey's units."""
    if rows.cluster is not None:
        return Clustered(cluster_codes(rows.cluster))
    if rows.strata is not None:  # the rows of a matched set mean nothing apart
        return Clustered(cluster_codes(rows.strata))
    if rows.survey is None:
        return Sampling()
    given = rows.survey.survey
    is_single = all(one is None for one in (given.psu, given.strata, given.fpc, given.replicates))
    return Weighted(rows.survey) if is_single else Surveyed(rows.survey)


def weights_count_individuals(rows: Observations) -> bool:
    """False for sampling weights, in whose place a reader is shown how many were observed."""
    return rows.survey is None


def cluster_codes(*labels: Any) -> Integers:
    """Number the combinations of some labels. A row that lacks one is a cluster of its own."""
    joint = np.zeros(len(labels[0]), np.intp)
    for column in labels:
        codes, found = pd.factorize(column)
        codes = np.where(codes < 0, len(found) - 1 + np.cumsum(codes < 0), codes)
        joint = pd.factorize(joint * (len(codes) + 1) + codes)[0]
    return joint


def _corrected_sum(squares: Array, units: Array) -> float:
    """Add up each class's squares times n / (n - 1), for its n units. NaN if one has no two."""
    squares, units = squares[units > 0], units[units > 0]
    return math.nan if (units <= 1).any() else float(squares @ (units / (units - 1)))


def _draws(size: int, rng: np.random.Generator) -> Integers:
    """How often each of `size` units is drawn in as many draws."""
    return np.bincount(rng.integers(size, size=size), minlength=size)


def _frequencies(rows: Observations) -> Integers | None:
    """The weights, if they are whole numbers and some row stands for several individuals."""
    weights = rows.weights
    if weights is None or (weights % 1).any():
        return None
    return weights.astype(np.int64) if rows.rows < weights.sum() < 2**53 else None


def _reweighted(rows: Observations, counts: Array) -> Observations:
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
