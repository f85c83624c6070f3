"""Evaluate the expressions of a formula on one row, given as a dict, without building a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from logitkit.formula.evaluator import Evaluator
from logitkit.formula.expression import Expression, IsLevel, Level, Piecewise, Transform
from logitkit.formula.frame_reader import Kind, as_number
from logitkit.formula.levels import EXACT_INTEGERS, match_levels

# Numbers of these types are read as they are. Other types, such as float32, need the conversions
# that the encoder of tables applies.
NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.int64})


class Unusual(Exception):
    """A row needs the general encoder, which knows every conversion and words every error."""


def _is_exact(number: Any) -> bool:
    """False for NaN, for infinity, and for a number so long that a float may have rounded it."""
    return bool(abs(number) < EXACT_INTEGERS)


class Record(Evaluator):
    """One row, whose values must be text or finite numbers. Expressions give single numbers."""

    def __init__(
        self,
        values: Mapping[str, Any],
        kinds: Mapping[str, Kind],
        bases: Mapping[Transform, Piecewise],
        unseen: str,
    ) -> None:
        self._values, self._kinds, self._bases = values, kinds, bases
        self._unseen = unseen

    def unseen_level(self) -> int:
        """The code of a level that has no column, if such a level is to count as the baseline."""
        if self._unseen != "baseline":
            raise Unusual
        return -1

    def level(self, name: str) -> Level:
        value: Level = self._values.get(name, np.nan)
        if type(value) is str or (type(value) in NUMBER_TYPES and _is_exact(value)):
            return value
        raise Unusual

    def numbers(self, name: str) -> Any:
        if (number := as_number(self.level(name), self._kinds[name])) is None:
            raise Unusual
        return float(number)

    def number(self, node: Expression) -> float:
        """Evaluate an expression that must have a finite value."""
        if not _is_exact(value := float(self.evaluate(node))):
            raise Unusual
        return value

    def columns(self, node: Expression) -> list[Any]:
        if isinstance(node, Transform):
            return self._bases[node].at(self.number(node.argument))
        return [self.number(node)]

    def _refuse_if_rounded(self, name: str) -> None:
        """`level` has turned away any number that is too long."""

    def _is_level(self, node: IsLevel) -> Any:
        name = node.column.name
        return float(match_levels([self.level(name)], [node.level], name)[0] == 0)
