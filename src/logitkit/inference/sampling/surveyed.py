"""Rows that were drawn by a survey's design, or that have only sampling weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.inference.sampling.clustered import Clustered, cluster_codes
from logitkit.inference.sampling.independent import (
    Linearised,
    reweighted,
)
from logitkit.inference.sampling.spread import NO_SPREAD, Spread
from logitkit.inference.sampling.totals import Contributions, Moments, Tally
from logitkit.lazy import cached_property
from logitkit.problem.observations import Observations
from logitkit.problem.survey_design import SurveyRows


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

    def tally(self, rows: Integers, contributions: Contributions) -> Tally:
        design = self.design
        if design.replicates is not None:
            multipliers = design.replicates[rows] / design.weights[rows, None]
            totals = Contributions(*((part.T @ multipliers).T for part in contributions))
            return Tally.by_group(np.arange(multipliers.shape[1]), totals, self._of_replicates)
        if design.survey.psu is not None:
            return Tally.by_group(design.units[rows], contributions, self._of_units)
        # Each row is a whole unit, so it can be squared at once and need not be kept.
        strata = design.strata[design.units[rows]]
        squares = Moments.of(contributions, design.stratum_factors[strata])
        return Tally.by_group(strata, contributions, self._about_stratum_means, squares)

    def _of_replicates(self, tally: Tally) -> Moments:
        centred = (part - part.mean(axis=0) for part in tally.groups()[1])
        return Moments.of(Contributions(*centred), self.design.scales)

    def _of_units(self, tally: Tally) -> Moments:
        units, totals = tally.groups()
        strata = self.design.strata[units]
        squares = Moments.of(totals, self.design.stratum_factors[strata])
        return Tally.by_group(strata, totals, self._about_stratum_means, squares).moments()

    def _about_stratum_means(self, tally: Tally) -> Moments:
        """As in `SurveyRows.unit_variance`, a stratum's only unit is not centred."""
        assert tally.squares is not None
        strata, totals = tally.groups()
        sizes, factors = self.design.sizes[strata], self.design.stratum_factors[strata]
        return tally.squares.plus(Moments.of(totals, np.where(sizes > 1, -factors / sizes, 0.0)))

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
            yield reweighted(rows, self.design.relative_weights() * self.design.bootstrap(rng))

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
