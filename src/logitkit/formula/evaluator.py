"""Evaluate the expressions of a formula on the rows of a table."""

from collections.abc import Iterable, Mapping
from copy import copy
from functools import reduce
from math import inf, isfinite
from typing import NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers, Mask, code_type
from logitkit.errors import DataError
from logitkit.formula.bins import Bins, exact_cells, number_cells
from logitkit.formula.expression import (
    CALLABLE,
    Binned,
    Call,
    Column,
    Constant,
    Expression,
    Factor,
    IsLevel,
    Piecewise,
    Transform,
    is_boolean,
    variables_of,
)
from logitkit.formula.frame_reader import Distinct, FrameReader, Kind, factorize
from logitkit.formula.levels import EXACT_INTEGERS, LevelIndex, match_levels
from logitkit.tables.value_labels import label_for
from logitkit.text import in_formula, plural, quoting_note


class WeightedValues(NamedTuple):
    """Values with their positive weights, which are None if every row counts once."""

    values: Floats
    weights: Floats | None = None

    def take(self, rows: Mask) -> "WeightedValues":
        return WeightedValues(
            self.values[rows], None if self.weights is None else self.weights[rows]
        )


def any_of(masks: Iterable[Mask | None]) -> Mask | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, present) if present else None


def not_finite(values: Floats) -> Mask | None:
    # A sum needs no temporary array, and is finite only if every value is.
    if isfinite(np.add.reduce(values)):
        return None
    mask: Mask = ~np.isfinite(values)
    return mask if mask.any() else None


class Evaluator:
    """Evaluates expressions on a table. Use it with NumPy's warnings turned off.

    As variables are read as numbers, `missing` records the rows of each that stay missing.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        kinds: Mapping[str, Kind] | None = None,
        fills: Mapping[str, float] | None = None,
        bases: Mapping[Transform, Piecewise] | None = None,
        weights: Floats | None = None,
        bins: Mapping[str, Bins] | None = None,
    ) -> None:
        self._bins = bins or {}
        self.weights = weights
        self.table = FrameReader(frame)
        self.missing: dict[str, Mask] = {}
        self._kinds = kinds or {}
        self._fills = fills
        self._bases = bases or {}
        self._numbers: dict[str, Floats] = {}

    def missing_in(self, variables: Iterable[str]) -> Mask | None:
        return any_of(map(self.missing.get, variables))

    def as_float32(self, name: str) -> Floats | None:
        """Return a float32 column that has no gaps, unconverted, or else None.

        The test for aliased columns must know that its values have only single precision.
        """
        series = self.table.series(name)
        if series.dtype != np.float32 or self._kinds.get(name, "number") != "number":
            return None
        values = np.asarray(series)
        return values if np.isfinite(values).all() else None

    def numbers(self, name: str) -> Floats:
        if name not in self._numbers:
            values = self.table.numbers(name, self._kinds.get(name))
            if (gaps := not_finite(values)) is not None:
                _refuse_infinite(name, np.isinf(values))
                if self._fills and name in self._fills:
                    values = np.where(gaps, self._fills[name], values)
                else:
                    self.missing[name] = gaps
            self._numbers[name] = values
        return self._numbers[name]

    def evaluate(self, node: Expression) -> Array:
        match node:
            case Column():
                return self.numbers(node.name)
            case Constant():
                return np.array(node.value)
            case Call():
                # These operators can pick out the last digits of a long number, such as an ID.
                if node.function in ("%", "//", "+", "-"):
                    for name in (part.name for part in node.arguments if type(part) is Column):
                        self._refuse_if_rounded(name)
                result: Array = CALLABLE[node.function].apply(*map(self.evaluate, node.arguments))
                return result
            case IsLevel():
                return self._is_level(node)
        return self.columns(node)[0]

    def _refuse_if_rounded(self, name: str) -> None:
        is_exact = self.table.series(name).dtype.kind != "f"
        if is_exact and (np.abs(self.numbers(name)) >= EXACT_INTEGERS).any():
            raise DataError(
                f"Column {name!r} has whole numbers too long for arithmetic in a formula, which "
                "would lose their last digits. Compute the result as a column of the table or, if "
                f"those digits do not matter, write (1.0 * {in_formula(name)}).{quoting_note(name)}"
            )

    def columns(self, node: Expression) -> list[Floats]:
        """Evaluate a whole factor, which for a spline or a polynomial has several columns."""
        if isinstance(node, Transform):
            return self._bases[node](self.evaluate(node.argument))
        return [self.evaluate(node)]

    def _where_defined(self, node: Expression) -> Floats:
        """Evaluate `node`, with NaN where it is infinite or reads a missing value."""
        values = self.evaluate(node)
        undefined = any_of([not_finite(values), self.missing_in(variables_of(node))])
        return values if undefined is None else np.where(undefined, np.nan, values)

    def sample(self, node: Expression) -> WeightedValues:
        """Evaluate `node` on just the rows where it is defined."""
        sample = WeightedValues(self._where_defined(node), self.weights)
        return sample if (gaps := not_finite(sample.values)) is None else sample.take(~gaps)

    def distinct(self, factor: Factor) -> Distinct:
        """Evaluate a factor as a category. An undefined result counts as missing."""
        node = factor.expression
        if isinstance(node, Column):
            codes, values = self.table.distinct(node.name)
            if inf in values or -inf in values:
                is_infinite = np.array([value in (inf, -inf) for value in values] + [False])
                _refuse_infinite(node.name, is_infinite[codes])
            return Distinct(codes, values)
        codes, values = factorize(self._where_defined(node))
        if is_boolean(node):
            values = [bool(value) for value in values]
        return Distinct(codes, values)

    def binned_numbers(self, node: Binned) -> Floats:
        """The numbers to be binned, never imputed. An expression is NaN where it is undefined."""
        if isinstance(column := node.argument, Column):
            return self.table.numbers(column.name, self._kinds.get(column.name))
        raw = copy(self)
        raw._fills, raw._numbers, raw.missing = None, {}, {}
        return raw._where_defined(node.argument)

    def bin_codes(self, factor: Factor, index: LevelIndex | None = None) -> Integers:
        """Each row's bin. After the bins come a code for other values, and one for missing.

        `index` is that of a binned category's levels, if the caller keeps one.
        """
        node, bins = factor.expression, self._bins[factor.name]
        assert isinstance(node, Binned)
        size = len(bins.labels)
        places = np.where(bins.places < 0, size, bins.places).astype(code_type(size + 1))
        places[-1] += bins.places[-1] < 0
        if not bins.is_category:
            exact = exact_cells(node, bins.edges)
            return number_cells(node, bins.edges, self.binned_numbers(node), exact, places)
        codes, values = self.distinct(Factor.of_column(name := factor.variables[0]))
        cells = np.append((index or LevelIndex(bins.values)).find(values, name) + 1, -1)
        return np.asarray(places[cells].take(codes))

    def _is_level(self, node: IsLevel) -> Floats:
        name = node.column.name
        codes, values = self.table.distinct(name)
        # Under imputation a missing value is a level of its own, so the comparison is false.
        if_missing = np.nan if self._fills is None else 0.0
        if self._fills is None and (gaps := codes < 0).any():
            self.missing[name] = gaps
        level = label_for(node.level, self.table.series(name).dtype)
        matches = match_levels(values, [level], name) == 0
        result: Floats = np.append(matches, if_missing)[codes]
        return result


def _refuse_infinite(name: str, is_infinite: Mask) -> None:
    if count := int(np.count_nonzero(is_infinite)):
        raise DataError(
            f"Column {name!r} is infinite in {plural(count, 'row')}. "
            "Remove those rows, or replace the values with a finite number or a missing value."
        )
