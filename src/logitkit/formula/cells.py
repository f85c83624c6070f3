"""Which combinations of levels occur, for crosses too large to give every cell a column."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Integers
from logitkit.errors import DataError
from logitkit.formula import limits
from logitkit.formula.categories import Category
from logitkit.formula.expression import Column, Factor, Level
from logitkit.formula.levels import match_levels
from logitkit.formula.rows import Rows
from logitkit.formula.table import Distinct


class SeenCells(NamedTuple):
    """For each tuple of factor names, the tuples of their values. None is a missing value."""

    cells: dict[tuple[str, ...], frozenset[tuple[Level | None, ...]]]

    @classmethod
    def of(cls, terms: Sequence[Sequence[Factor]], rows: Rows) -> "SeenCells":
        factors = {factor.name: factor for term in terms for factor in term}
        categories = {name for name, factor in factors.items() if _may_be_category(factor, rows)}
        crosses = {tuple(f.name for f in term if f.name in categories) for term in terms}
        return cls(
            {
                names: _combinations(names, [rows.distinct(factors[name]) for name in names])
                for names in crosses
                if len(names) > 1
            }
        )

    def merge(self, later: "SeenCells") -> "SeenCells":
        merged = dict(self.cells)
        for names, cells in later.cells.items():
            merged[names] = merged.get(names, frozenset()) | cells
            _check_count(names, len(merged[names]))
        return SeenCells(merged)

    def of_cross(self, names: tuple[str, ...], categories: Mapping[str, Category]) -> Integers:
        """List the distinct cells of a cross as rows of level indices."""
        found = [np.empty((0, len(names)), dtype=np.intp)]
        for recorded, cells in self.cells.items():
            if set(names) <= set(recorded):
                values = dict(zip(recorded, zip(*cells, strict=True), strict=True))
                indices = [_indices(values[name], categories[name], name) for name in names]
                found.append(np.stack(indices, axis=1))
        stacked = np.concatenate(found)
        return np.unique(stacked[(stacked >= 0).all(axis=1)], axis=0)


def _may_be_category(factor: Factor, rows: Rows) -> bool:
    if factor.declared_category or rows.table.kind(factor.name) == "category":
        return True
    # A column of text can arrive as numbers in a chunk where it is all missing.
    missing = rows.table.missing(factor.name)
    return missing is not None and bool(missing.all())


def could_be_category(factor: Factor) -> bool:
    """Whether the factor is a category, or is a bare column whose contents will decide."""
    node = factor.expression
    return factor.declared_category or (isinstance(node, Column) and node.name == factor.name)


def _combinations(
    names: tuple[str, ...], columns: list[Distinct]
) -> frozenset[tuple[Level | None, ...]]:
    # Renumbering after each factor keeps the keys small, however many levels are crossed.
    keys: Integers = np.zeros(columns[0].codes.size, dtype=np.int64)
    for codes, values in columns:
        keys, uniques = pd.factorize(keys * (len(values) + 1) + codes + 1)
    _check_count(names, uniques.size)
    examples = np.empty(uniques.size, dtype=np.intp)
    examples[keys] = np.arange(keys.size)
    labels = [np.array([*values, None], dtype=object)[codes[examples]] for codes, values in columns]
    return frozenset(zip(*labels, strict=True))


def _indices(values: Sequence[Level | None], category: Category, name: str) -> Integers:
    codes, uniques = pd.factorize(np.array(values, dtype=object))
    if_missing = -1 if category.if_missing is None else category.if_missing
    indices: Integers = np.append(match_levels(list(uniques), category.levels, name), if_missing)
    return indices[codes]


def _check_count(names: tuple[str, ...], count: int) -> None:
    if count > limits.MAX_COLUMNS:
        raise DataError(
            f"{':'.join(names)} has more than {limits.MAX_COLUMNS:,} combinations of levels. "
            "Group rare levels, or drop the interaction."
        )
