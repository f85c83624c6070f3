"""Evaluate expressions on the rows of one table."""

from collections.abc import Iterable, Mapping
from functools import reduce
from math import inf, isfinite

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Mask
from logitkit.errors import DataError
from logitkit.formula.expression import (
    CALLABLE,
    Call,
    Column,
    Constant,
    Expression,
    Factor,
    IsLevel,
    Transform,
    is_boolean,
    variables_of,
)
from logitkit.formula.levels import match_levels
from logitkit.formula.moments import Sample
from logitkit.formula.piecewise import Piecewise
from logitkit.formula.table import Distinct, Kind, Table, factorize
from logitkit.text import plural


def any_of(masks: Iterable[Mask | None]) -> Mask | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, present) if present else None


def not_finite(values: Floats) -> Mask | None:
    # A sum needs no temporary array, and is finite only if every value is.
    if isfinite(np.add.reduce(values)):
        return None
    mask: Mask = ~np.isfinite(values)
    return mask if mask.any() else None


class Rows:
    """A table, with what has been learned so far. Use it with NumPy's warnings turned off.

    `missing` gains an entry for each variable read as numbers that has gaps and no fill.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        kinds: Mapping[str, Kind] | None = None,
        fills: Mapping[str, float] | None = None,
        bases: Mapping[Transform, Piecewise] | None = None,
        weights: Floats | None = None,
    ) -> None:
        self.weights = weights
        self.table = Table(frame)
        self.missing: dict[str, Mask] = {}
        self._kinds = kinds or {}
        self._fills = fills
        self._bases = bases or {}
        self._numbers: dict[str, Floats] = {}

    def missing_in(self, variables: Iterable[str]) -> Mask | None:
        return any_of(map(self.missing.get, variables))

    def single(self, name: str) -> Floats | None:
        """Return a complete float32 column as it is, so that its precision stays known."""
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
                result: Array = CALLABLE[node.function].apply(*map(self.evaluate, node.arguments))
                return result
            case IsLevel():
                return self._is_level(node)
        return self.columns(node)[0]

    def columns(self, node: Expression) -> list[Floats]:
        """Evaluate a whole factor, which for a spline or a polynomial has several columns."""
        if isinstance(node, Transform):
            return self._bases[node](self.evaluate(node.argument))
        return [self.evaluate(node)]

    def sample(self, node: Expression) -> Sample:
        """Evaluate `node` on just the rows where it is defined."""
        sample = Sample(self.evaluate(node), self.weights)
        undefined = any_of([not_finite(sample.values), self.missing_in(variables_of(node))])
        return sample if undefined is None else sample.take(~undefined)

    def distinct(self, factor: Factor) -> Distinct:
        """Evaluate a factor as a category. An undefined result counts as missing."""
        node = factor.expression
        if isinstance(node, Column):
            codes, values = self.table.distinct(node.name)
            if inf in values or -inf in values:
                is_infinite = np.array([value in (inf, -inf) for value in values] + [False])
                _refuse_infinite(node.name, is_infinite[codes])
            return Distinct(codes, values)
        numbers = self.evaluate(node)
        undefined = any_of([not_finite(numbers), self.missing_in(factor.variables)])
        codes, values = factorize(
            numbers if undefined is None else np.where(undefined, np.nan, numbers)
        )
        if is_boolean(node):
            values = [bool(value) for value in values]
        return Distinct(codes, values)

    def _is_level(self, node: IsLevel) -> Floats:
        name = node.column.name
        codes, values = self.table.distinct(name)
        # Under imputation a missing value is a level of its own, and so is not this one.
        if_missing = np.nan if self._fills is None else 0.0
        if self._fills is None and (gaps := codes < 0).any():
            self.missing[name] = gaps
        matches = match_levels(values, [node.level], name) == 0
        result: Floats = np.append(matches, if_missing)[codes]
        return result


def _refuse_infinite(name: str, is_infinite: Mask) -> None:
    if count := int(np.count_nonzero(is_infinite)):
        raise DataError(
            f"Column {name!r} is infinite in {plural(count, 'row')}. "
            "Remove those rows, or replace the values with a finite number or a missing value."
        )
