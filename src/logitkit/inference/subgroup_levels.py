"""The ways to divide rows into subgroups or arms: by their levels, or by intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Integers
from logitkit.errors import DataError
from logitkit.formula import parse
from logitkit.formula.bins import cell_labels, exact_cells, number_cells
from logitkit.formula.expression import Binned, Column, Factor
from logitkit.formula.frame_reader import FrameReader
from logitkit.formula.levels import as_level
from logitkit.text import preview


@dataclass(frozen=True)
class Division:
    """A way to divide rows."""

    variable: str
    levels: list[Any]
    # Each value's place among the `levels`, or -1 if it is missing.
    locate: Callable[["pd.Series[Any]"], Integers]
    is_cut: bool = False
    note: str | None = None

    @classmethod
    def of_levels(cls, values: "pd.Series[Any]", order: Sequence[Any] = ()) -> "Division":
        """The levels that occur: in any `order`, or a categorical's, or else sorted."""
        present = {as_level(value) for value in values.dropna().unique()}
        order = order or FrameReader(values.to_frame()).declared_order(str(values.name)) or ()
        levels = [level for level in order if level in present]
        levels += sorted(present.difference(levels), key=lambda one: (isinstance(one, str), one))
        places = {level: place for place, level in enumerate(levels)}

        def locate(column: "pd.Series[Any]") -> Integers:
            codes, found = pd.factorize(column)
            return np.array([*(places.get(as_level(one), -1) for one in found), -1])[codes]

        return cls(str(values.name), levels, locate)

    @classmethod
    def of_factor(
        cls, factor: Factor, values: "pd.Series[Any]", order: Sequence[Any] = ()
    ) -> "Division":
        """The intervals of a `factor` that is cut, and otherwise the levels that occur."""
        if isinstance(factor.expression, Binned):
            return cls.of_intervals(values, factor.expression)
        return cls.of_levels(values, factor.levels or order)

    @classmethod
    def of_intervals(cls, values: "pd.Series[Any]", node: Binned) -> "Division":
        name, edges = str(values.name), np.array(node.edges)

        def locate(column: "pd.Series[Any]") -> Integers:
            numbers = FrameReader(column.to_frame()).numbers(name)
            cells = number_cells(node, edges, numbers, exact_cells(node, edges))
            return np.where(np.isnan(numbers), -1, cells)

        kind = FrameReader(values.to_frame()).kind(name)
        return cls(name, cell_labels(node, edges, kind), locate, is_cut=True)


def subgroup_factors(by: str | Sequence[str]) -> list[Factor]:
    """Read all of `by`, which must name each column only once."""
    entries: Any = by if pd.api.types.is_list_like(by) else [by]
    if not (factors := list(map(subgroup_factor, entries))):
        raise DataError("`by` must name at least one column.")
    names = [factor.variables[0] for factor in factors]
    if len(set(names)) < len(names):
        raise DataError(f"`by` names a column more than once: {preview(names)}.")
    return factors


def subgroup_factor(text: str) -> Factor:
    """Read an entry of `by`: a column's name, ``C(name)`` or ``cut(name, [...])``."""
    if not isinstance(text, str):
        raise DataError(f"`by` takes the names of columns, not {type(text).__name__}.")
    if not text.startswith(("C(", "cut(")):
        return Factor.of_column(text)
    factors = list(parse(f"`the response` ~ {text}").structure(()).factors.values())
    node = factors[0].expression
    if len(factors) > 1 or not isinstance(getattr(node, "argument", node), Column):
        raise DataError(f"Write one column in {text!r}, as in C(site) or cut(age, [50, 65]).")
    return factors[0]
