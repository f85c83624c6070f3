"""An encoder's columns as steps: inputs, imputation, transforms, levels and their products."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from math import nan, prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.errors import UnavailableError
from logitkit.export.functions import Arithmetic
from logitkit.export.steps import (
    Input,
    Lookup,
    Reading,
    Step,
    Value,
    choose,
    is_nan,
    look_up,
    total,
)
from logitkit.formula import Encoder
from logitkit.formula.expression import (
    Call,
    Column,
    Constant,
    Expression,
    Factor,
    IsLevel,
    Level,
    Transform,
)
from logitkit.formula.layout import Block
from logitkit.formula.learning import numeric_variables
from logitkit.formula.levels import (
    MISSING_LEVEL,
    TRUTH,
    as_level,
    days_of_text,
    number_of_text,
    widened,
)

_EXACT_INTEGERS = 2**53
_POLYNOMIAL_DIGITS = 250  # of a power, which leaves room for its coefficient


class Group(NamedTuple):
    """Model columns that share a `value`, which is ``positions[i]``'s in the cell ``cells[i]``."""

    value: Value
    positions: Integers
    cell: Value | None = None
    cells: Sequence[float] = ()


class EncoderSteps:
    def __init__(self, encoder: Encoder, arithmetic: Arithmetic, unseen: str) -> None:
        self._encoder = encoder
        self._state = encoder.state
        self._arithmetic = arithmetic
        self._if_unseen = -1.0 if unseen == "baseline" else nan
        self._evaluated: dict[Expression, list[Value]] = {}
        numeric = set(numeric_variables(encoder.structure, list(self._state.categories)))
        self.inputs = {
            name: Step("input", (), Input(name, self._reading(name, name in numeric)))
            for name in encoder.variables
        }

    def groups(self) -> Iterator[Group]:
        require = self._arithmetic.require
        codes: dict[str, Value] = {}
        columns: dict[str, list[Value]] = {}
        for name, factor in self._encoder.structure.factors.items():
            if name in self._state.categories:
                codes[name] = require(self._code(factor))
            else:
                columns[name] = [require(column) for column in self._columns(factor.expression)]
        for block in self._encoder.blocks:
            if not block.positions.size:
                continue
            cell, cells = self._cells(block, codes) if block.categories else (None, [])
            for picks, positions in zip(block.products, block.positions, strict=True):
                parts = [columns[name][i] for name, i in zip(block.numeric, picks, strict=True)]
                value = require(reduce(self._arithmetic.times, parts)) if parts else 1.0
                yield Group(value, positions, cell, cells)

    def _reading(self, name: str, in_arithmetic: bool) -> Reading:
        kind = self._state.kinds[name]
        levels = [level for level in self._encoder.levels.get(name, ()) if level != MISSING_LEVEL]
        if kind != "category":
            is_exact = all(_key(level, kind) is not None for level in levels)
            return kind if in_arithmetic or is_exact else "text"
        if levels and all(isinstance(level, bool) for level in levels):
            return "boolean"
        are_numbers = all(
            not isinstance(level, str) and abs(level) <= _EXACT_INTEGERS for level in levels
        )
        return "number" if in_arithmetic or (levels and are_numbers) else "text"

    def _columns(self, node: Expression) -> list[Value]:
        if node not in self._evaluated:
            is_learned = isinstance(node, Transform)
            self._evaluated[node] = self._piecewise(node) if is_learned else [self._number(node)]
        return self._evaluated[node]

    def _number(self, node: Expression) -> Value:
        medians, require = self._state.medians, self._arithmetic.require
        match node:
            case Constant():
                return node.value
            case Column():
                given = self.inputs[node.name]
                return require(
                    choose(is_nan(given), medians[node.name], given) if medians else given
                )
            case IsLevel():
                if_missing = nan if medians is None else 0.0
                return require(self._match(node.column.name, {node.level: 1.0}, 0.0, if_missing))
        assert isinstance(node, Call)
        arguments = [self._columns(argument)[0] for argument in node.arguments]
        return self._arithmetic.call(node.function, *arguments)

    def _piecewise(self, node: Expression) -> list[Value]:
        assert isinstance(node, Transform)
        basis, x = self._state.bases[node], self._columns(node.argument)[0]
        piece = total(choose(x < edge, 0.0, 1.0) for edge in basis.breaks.tolist())

        def of_piece(values: Floats) -> Value:
            return look_up(piece, dict(enumerate(values.tolist())))

        t = self._arithmetic.divide(x - of_piece(basis.origins), float(basis.unit))
        t = self._arithmetic.limited(
            t, _POLYNOMIAL_DIGITS / max(basis.coefficients.shape[1] - 1, 1)
        )
        if not basis.coefficients[:, 1:].any():  # no column would show that `x` is undefined
            self._arithmetic.require(t)
        return [
            reduce(lambda value, next_: value * t + next_, map(of_piece, _highest_first(powers)))
            for powers in basis.coefficients
        ]

    def _code(self, factor: Factor) -> Value:
        """Give each row the index of its level, or -1 if it is to have no effect, or NaN."""
        category, node = self._state.categories[factor.name], factor.expression
        codes = {level: float(index) for index, level in enumerate(category.levels)}
        if isinstance(node, Column):
            if_missing = nan if category.if_missing is None else float(category.if_missing)
            return self._match(node.name, codes, self._if_unseen, if_missing)
        value = self._arithmetic.require(self._columns(node)[0])
        return look_up(value, _by_key(codes, "number"), self._if_unseen)

    def _match(
        self, name: str, values: dict[Level, float], default: float, if_missing: float
    ) -> Value:
        given = self.inputs[name]
        keyed = _by_key(values, given.detail.reading)
        if given.detail.reading == "text":
            return Step("lookup", (given,), Lookup(keyed, default, if_missing))
        found = look_up(given, keyed, default)
        return choose(is_nan(given), if_missing, abs(given) < np.inf, found, nan)

    def _cells(self, block: Block, codes: dict[str, Value]) -> tuple[Value, list[float]]:
        if len(block.categories) == 1:
            return codes[block.categories[0]], block.cells[:, 0].astype(float).tolist()
        # Each level is a digit. One value of a digit is spare, so that -1 matches no cell.
        sizes = [len(self._state.categories[name].levels) + 1 for name in block.categories]
        if prod(sizes) > _EXACT_INTEGERS:
            raise UnavailableError(
                f"The term {block.term} crosses too many levels to be exported. "
                "Combine its categories into one column, and fit again."
            )
        places = [float(prod(sizes[:axis])) for axis in range(len(sizes))]
        digits = zip(block.categories, places, strict=True)
        return total(codes[name] * place for name, place in digits), (block.cells @ places).tolist()


def _highest_first(powers: Floats) -> Floats:
    used = np.flatnonzero(powers.any(axis=1))
    return powers[used[-1] if used.size else 0 :: -1]


def _by_key(values: dict[Level, float], reading: Reading) -> dict[str | float, float]:
    """Key `values` as the input will spell each level, leaving out those it cannot tell apart."""
    keys = {level: _key(level, reading) for level in values}
    counts = Counter(keys.values())
    keyed = {
        key: values[level] for level, key in keys.items() if key is not None and counts[key] == 1
    }
    if reading != "number":
        return keyed
    # A column of single precision holds 0.1 as 0.10000000149.
    fractions = [key for key in keyed if isinstance(key, float) and key % 1]
    for key in fractions:
        if as_level(np.float32(key)) == key:
            keyed.setdefault(widened(key), keyed[key])
    return keyed


def _key(level: Level, reading: Reading) -> str | float | None:
    if reading == "text":
        return str(level)
    if reading == "date":
        return days_of_text(str(level))
    if reading == "duration":
        try:
            return pd.Timedelta(str(level)) / pd.Timedelta(days=1)
        except (ValueError, OverflowError):
            return None
    number: float | None = (
        TRUTH.get(level.strip().lower(), number_of_text(level)) if isinstance(level, str) else level
    )
    if number is None or (isinstance(number, int) and abs(number) > _EXACT_INTEGERS):
        return None
    return float(number)
