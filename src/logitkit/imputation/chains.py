"""Run the chained equations: impute each incomplete variable from all the others, in turn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.imputation.draws import Method, Target
from logitkit.lazy import cached_property
from logitkit.threads import in_order

# Chains run together in batches of about this many numbers. The batches depend only on the size of
# the data, so the number of threads cannot change a draw.
BATCH_NUMBERS = 500_000
# With fewer groups than this for each column, the means of all columns would identify the groups.
GROUPS_PER_MEAN = 5
# In a group with more rows than this, no single row has much weight in the mean of the other rows.
SMALL_GROUP = 4


@dataclass(frozen=True, eq=False)
class Clusters:
    """Related rows, such as a patient's visits. `codes` numbers them from 0 without a gap."""

    name: str
    codes: Integers
    # The design's indicator columns for these clusters. If there are none, the clusters' means are
    # used instead.
    columns: slice = field(default_factory=lambda: slice(0, 0))

    @cached_property
    def sizes(self) -> Integers:
        return np.bincount(self.codes)

    @cached_property
    def _order(self) -> Integers:
        return np.argsort(self.codes, kind="stable")

    def sums(self, columns: Floats) -> Floats:
        return np.add.reduceat(columns[..., self._order], self.sizes.cumsum() - self.sizes, axis=-1)

    def means_of_others(self, columns: Floats) -> Floats:
        """For each row, the mean of the rest of its cluster, shrunk by one average row.

        As predictors, these means approximate a multilevel imputation model with random intercepts.
        """
        return (self.sums(columns)[..., self.codes] - columns) / self.sizes[self.codes]


@dataclass(frozen=True, eq=False)
class Incomplete:
    """A variable with gaps. Each is filled from a *donor*, a row in which it was observed.

    The *units* that are imputed are rows or, for a variable that is constant in them, `clusters`.
    """

    name: str
    method: Method
    columns: slice  # this variable's columns in the design
    values: Floats  # each row's standardised number, or the code of its level
    shown: Floats  # each row's number as it was given, or its level's code, for plotting the chains
    gaps: Integers  # the rows in which the value is missing
    # For each unit (a row, or a cluster that shares one value), a row in which its value was
    # observed, or -1 if there is none.
    sources: Integers
    clusters: Clusters | None = None

    @cached_property
    def known(self) -> Integers:
        return np.flatnonzero(self.sources >= 0)

    @cached_property
    def unknown(self) -> Integers:
        return np.flatnonzero(self.sources < 0)

    @cached_property
    def known_values(self) -> Floats:
        return self.values[self.sources[self.known]]

    @cached_property
    def distinct(self) -> tuple[Floats, Integers]:
        """The sorted values that occur, and for each the place of a known unit that has it."""
        return np.unique(self.known_values, return_index=True)

    def donors(self, places: Integers) -> Integers:
        """From chains x unknown units of places among the known ones, give each gap its donor."""
        rows = self.sources[self.known[places]]
        if self.clusters is None:
            return rows
        by_cluster = np.tile(self.sources, (len(places), 1))
        by_cluster[:, self.unknown] = rows
        return by_cluster[:, self.clusters.codes[self.gaps]]

    def random_places(self, chains: int, rng: np.random.Generator) -> Integers:
        return rng.integers(len(self.known), size=(chains, len(self.unknown)))


@dataclass(frozen=True)
class ChainedEquations:
    # The design is columns x rows, as the `draws` module describes. Missing entries hold arbitrary
    # values.
    design: Floats
    outcome: slice  # the outcome's columns in the design
    variables: list[Incomplete]
    # The clusterings that enter the imputation model through their means, the coarsest first.
    clusters: list[Clusters]
    counts: Floats | None  # frequency weights

    @property
    def is_direct(self) -> bool:
        """Whether nothing else changes, so that each iteration would draw as the first does."""
        return len(self.variables) == 1 and not self.clusters

    def run(
        self, chains: int, iterations: int, seed: int, report: Callable[[str], None] | None
    ) -> tuple[list[Integers], Floats]:
        """Return each variable's donors (chains x gaps), and the mean of its imputed values.

        The means are variables x chains x iterations.
        """
        size = self._batch_size()
        batches = [(first, min(size, chains - first)) for first in range(0, chains, size)]

        def run_batch(batch: tuple[int, int]) -> tuple[list[Integers], Floats]:
            if report:
                report(f"{batch[0] + 1:,} of {chains:,}")
            return self._run(batch[1], iterations, np.random.default_rng([seed, batch[0]]))

        donors, means = zip(*in_order(run_batch, batches), strict=True)
        return list(map(np.vstack, zip(*donors, strict=True))), np.concatenate(means, axis=1)

    def _batch_size(self) -> int:
        return max(BATCH_NUMBERS // self.design.size, 1)

    def _run(
        self, chains: int, iterations: int, rng: np.random.Generator
    ) -> tuple[list[Integers], Floats]:
        state = np.tile(self.design, (chains, 1, 1))
        means = np.empty((len(self.variables), chains, iterations))
        places, donors, targets = [], [], []
        for variable in self.variables:
            places.append(variable.random_places(chains, rng))
            donors.append(variable.donors(places[-1]))
            self._fill(state, variable, donors[-1])
            targets.append(self._target(variable, rng))
        for iteration in range(iterations):
            for place, variable in enumerate(self.variables):
                if len(variable.unknown):
                    drawn = self._draw(state, variable, targets[place])
                    places[place] = np.where(self._waits(variable, iteration), places[place], drawn)
                    donors[place] = variable.donors(places[place])
                    self._fill(state, variable, donors[place])
                means[place, :, iteration] = variable.shown[donors[place]].mean(axis=1)
        return donors, means

    def _waits(self, variable: Incomplete, iteration: int) -> Mask:
        """Mark the unknown units that keep their values in this iteration.

        If both gaps of a pair were drawn at once, each from the other's old value, they would lose
        their likeness. So those of a small group take turns.
        """
        waits = np.zeros(len(variable.unknown), bool)
        if self.clusters and iteration and not variable.clusters:
            finest = self.clusters[-1]
            codes = finest.codes[variable.gaps]
            order = np.argsort(codes, kind="stable")
            waits[order] = np.arange(len(order)) % 2 == iteration % 2
            waits &= (np.bincount(codes)[codes] > 1) & (finest.sizes[codes] <= SMALL_GROUP)
        return waits

    def _target(self, variable: Incomplete, rng: np.random.Generator) -> Target:
        counts = None if variable.clusters or self.counts is None else self.counts[variable.known]
        return Target(variable.known_values, counts, rng)

    def _draw(self, state: Floats, variable: Incomplete, target: Target) -> Integers:
        """Return chains x unknown units of places among the known ones."""
        predictors = self._predictors(state, variable)
        known, unknown = (
            predictors.take(units, axis=2) for units in (variable.known, variable.unknown)
        )
        return target.draw(variable.method, known, unknown)

    def _fill(self, state: Floats, variable: Incomplete, donors: Integers) -> None:
        own = self.design[variable.columns]
        state[:, variable.columns, variable.gaps] = own[:, donors].swapaxes(0, 1)

    def _predictors(self, state: Floats, variable: Incomplete) -> Floats:
        """Return chains x columns x units."""
        if own := variable.clusters:
            others = np.delete(state, np.r_[variable.columns, own.columns], axis=1)
            return own.sums(others) / own.sizes
        parts = [np.delete(state, variable.columns, axis=1), *self._group_means(state, variable)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _group_means(self, state: Floats, variable: Incomplete) -> Iterator[Floats]:
        everything = np.arange(len(self.design))
        for clusters in self.clusters:
            has_room = len(clusters.sizes) >= GROUPS_PER_MEAN * len(everything)
            averaged = everything[1:] if has_room else np.r_[variable.columns, self.outcome]
            yield clusters.means_of_others(state[:, averaged])
