"""The completed tables of a multiple imputation, as one sample."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.inference.sampling.independent import (
    Linearised,
    Sampling,
)
from logitkit.inference.sampling.spread import Spread
from logitkit.lazy import cached_property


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
