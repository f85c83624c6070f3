"""Rows that are related within clusters, or through crossed groupings."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.errors import DataError
from logitkit.inference.sampling.independent import (
    Linearised,
    Sampling,
    corrected_sum,
    draws,
)
from logitkit.inference.sampling.spread import NO_SPREAD, Spread
from logitkit.inference.sampling.totals import Contributions, Moments, Tally, as_one_stratum
from logitkit.lazy import cached_property
from logitkit.problem.observations import Observations
from logitkit.text import plural


@dataclass(frozen=True)
class Clustered(Sampling):
    """Independent clusters, within which rows may be related in any way.

    The variance is the linearised jackknife that leaves out one cluster at a time, and its degrees
    of freedom are Bell and McCaffrey's. For G even clusters they are the plain sandwich and G - 1.
    """

    clusters: Integers  # numbered from 0, except that `tally` takes any whole numbers
    # For each row, how many identical clusters its own stands for; None for one.
    copies: Floats | None = None

    def take(self, rows: Integers) -> "Clustered":
        copies = None if self.copies is None else self.copies[rows]
        return replace(self, clusters=pd.factorize(self.clusters[rows])[0], copies=copies)

    @cached_property
    def _copies(self) -> Floats:
        """How many identical clusters each one stands for."""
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
        within = corrected_sum(squares, np.bincount(cell_classes, cell_copies))
        if math.isnan(within) or not contributions.any():
            return Spread(within)
        totals, count = self._totals(contributions), float(copies.sum())
        plain = float(copies @ totals**2) * count / (count - 1)
        variance = max(within + plain - float(squares.sum()) * count / (count - 1), 0.0)
        unevenness = self._jackknife(totals, self._shares(weights)) / plain if plain else 1.0
        return Spread(variance * unevenness, self._df(self._leverages(contributions)))

    def tally(self, rows: Integers, contributions: Contributions) -> Tally:
        return Tally.by_group(self.clusters[rows], contributions, _of_clusters)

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
            places = np.repeat(np.arange(rows.rows), draws(size, rng)[self.clusters])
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


def _of_clusters(tally: Tally) -> Moments:
    keys, totals = tally.groups()
    return as_one_stratum(Moments.of(totals, np.ones(len(keys))), totals, len(keys))


def cluster_codes(*labels: Any) -> Integers:
    """Number the combinations of some labels. A row that lacks one is a cluster of its own."""
    joint = np.zeros(len(labels[0]), np.intp)
    for column in labels:
        codes, found = pd.factorize(column)
        codes = np.where(codes < 0, len(found) - 1 + np.cumsum(codes < 0), codes)
        joint = pd.factorize(joint * (len(codes) + 1) + codes)[0]
    return joint
