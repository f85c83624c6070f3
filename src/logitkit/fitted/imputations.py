"""What a pooled model keeps: the facts of its imputation and, until it is saved, its tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.problem.sample import concatenate
from logitkit.text import advised, plural

if TYPE_CHECKING:
    from logitkit.imputation.tables import Completed

Fit = TypeVar("Fit")
NO_LIKELIHOOD = advised(
    "A pooled model averages the fits to several completed tables, and so has none.",
    "Use `anova` or `wald_test`, which give D1 tests.",
)


@dataclass(frozen=True)
class ImputationFacts:
    """Only `m` is known of data that was imputed elsewhere, and then there is no `seed`."""

    m: int
    # For each imputed variable, the number of missing values and the method that filled them.
    variables: dict[str, tuple[int, str]] = field(default_factory=dict)
    auxiliary: list[str] = field(default_factory=list)
    complete_rows: int = 0
    iterations: int = 0
    seed: int | None = None
    is_stacked: bool = False  # whether one model was fitted to all the tables together

    def describe(self) -> list[tuple[str, str]]:
        """The lines of a summary."""
        if self.seed is None:
            return [("Imputation", f"{self.m:,} completed data sets, pooled by Rubin's rules")]
        if not self.variables:
            return [("Imputation", "no value of a predictor was missing")]
        combined = "stacked for one fit" if self.is_stacked else "pooled by Rubin's rules"
        how = (
            f"{self.m:,} by chained equations ({plural(self.iterations, 'iteration')}, seed "
            f"{self.seed}), {combined}; {plural(self.complete_rows, 'complete row')}"
        )
        by_method: dict[str, list[str]] = {}
        for name, (_, method) in self.variables.items():
            by_method.setdefault(method, []).append(name)
        each = (f"{', '.join(names)} ({method})" for method, names in by_method.items())
        lines = [("Imputations", how), ("Imputed", "; ".join(each))]
        if self.auxiliary:
            lines.append(("Auxiliary", ", ".join(self.auxiliary)))
        return lines


@dataclass(frozen=True)
class Imputations(Generic[Fit]):
    """The completed tables and their fits, by number. A large one is made anew each time."""

    m: int
    table: Callable[[int], Observations]
    options: Options  # for the fit of one table
    fit: Callable[[int], Fit] | None = None  # None until the tables are fitted
    completed: Completed | None = None  # None if the tables were imputed by other software

    def tables(self) -> Iterator[Observations]:
        return map(self.table, range(self.m))

    def fits(self) -> Iterator[Fit]:
        assert self.fit is not None
        return map(self.fit, range(self.m))

    def stacked(self) -> Observations:
        """All the tables as one, each with its share of the weight. For averages, not for tests."""
        tables = list(self.tables())
        first, arrays = tables[0], [table.arrays() for table in tables]
        joined = {name: concatenate([own[name] for own in arrays]) for name in arrays[0]}
        joined["weights"] = joined.get("weights", np.ones(first.rows * self.m)) / self.m
        copies = np.tile(np.arange(first.rows), self.m)
        joined["repeated"] = first.repeated + first.rows * (self.m - 1)
        return replace(replace(first, features=np.empty((first.rows, 0))).take(copies), **joined)
