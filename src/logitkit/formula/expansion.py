"""Multiply out a formula's operators into a list of terms, in formulaic's order."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import comb
from typing import NamedTuple, TypeAlias

from logitkit.errors import DataError
from logitkit.formula import limits
from logitkit.formula.expression import Column, Factor, Transform, walk
from logitkit.formula.syntax import Chain, Node, Power

# a:b and b:a are one term, spelled as it first appears. The intercept is the term of no factors.
_Terms: TypeAlias = dict[frozenset[str], tuple[str, ...]]


class Structure(NamedTuple):
    """What is known of a model before its data is seen. A term is a tuple of factor names."""

    intercept: bool
    terms: tuple[tuple[str, ...], ...]
    factors: dict[str, Factor]
    variables: tuple[str, ...]
    transforms: tuple[Transform, ...]

    @classmethod
    def of_columns(cls, columns: Sequence[str], intercept: bool) -> "Structure":
        factors = {name: Factor.of_column(name) for name in columns}
        return cls(intercept, tuple((name,) for name in columns), factors, tuple(columns), ())

    @classmethod
    def of_terms(
        cls, terms: Sequence[tuple[str, ...]], known: Mapping[str, Factor], intercept: bool
    ) -> "Structure":
        factors = {name: known[name] for name in chain.from_iterable(terms)}
        nodes = [node for factor in factors.values() for node in walk(factor.expression)]
        variables = dict.fromkeys(node.name for node in nodes if isinstance(node, Column))
        transforms = dict.fromkeys(node for node in nodes if isinstance(node, Transform))
        return cls(intercept, tuple(terms), factors, tuple(variables), tuple(transforms))


def expand(tree: Node, dot: Sequence[str]) -> Structure:
    """List the terms of `tree`, where ``.`` stands for the columns in `dot`."""
    expander = _Expander(dot)
    expanded = expander.terms(tree)
    terms = sorted(filter(None, expanded.values()), key=len)
    structure = Structure.of_terms(terms, expander.factors, frozenset() in expanded)
    if len(structure.transforms) > limits.MAX_TRANSFORMS:
        raise DataError(
            f"The formula has {len(structure.transforms):,} learned transforms, and the limit is "
            f"{limits.MAX_TRANSFORMS:,}. Use fewer; columns need no scaling to be fitted."
        )
    return structure


def too_many_terms() -> DataError:
    return DataError(
        f"The formula expands to too many terms (the limit is {limits.MAX_TERMS:,}, of at most "
        f"{limits.MAX_INTERACTION_ORDER} factors each). Lower the power, or list the interactions "
        "that you need."
    )


class _Expander:
    def __init__(self, dot: Sequence[str]) -> None:
        self.factors: dict[str, Factor] = {}
        self._dot = dot
        self._steps = 0

    def terms(self, node: Node) -> _Terms:
        match node:
            case Factor():
                return self._main_effects([node])
            case Power():
                return self._power(self.terms(node.base), node.exponent)
            case Chain():
                terms = self.terms(node.first)
                for symbol, operand in node.rest:
                    terms = self._apply(symbol, terms, self.terms(operand))
                    _check_count(len(terms))
                return terms
            case ".":
                _check_count(len(self._dot))
                self._spend(len(self._dot))
                return self._main_effects(map(Factor.of_column, self._dot))
        return {frozenset(): ()} if node == "1" else {}

    def _main_effects(self, factors: Iterable[Factor]) -> _Terms:
        terms: _Terms = {}
        for factor in factors:
            if self.factors.setdefault(factor.name, factor) != factor:
                raise DataError(
                    f"{factor.name!r} is both a column and an expression. Rename the column."
                )
            terms[frozenset([factor.name])] = (factor.name,)
        return terms

    def _apply(self, symbol: str, left: _Terms, right: _Terms) -> _Terms:
        """Apply an operator. The operands are used up, so that a long sum takes linear time."""
        match symbol:
            case "+":
                return _extend(left, right)
            case "-":
                for key in right:
                    left.pop(key, None)
                return left
            case ":":
                return self._cross(left, right)
            case "*":
                crossed = self._cross(left, right)
                return _extend(_extend(left, right), crossed)
        outer, inner = (left, right) if symbol == "/" else (right, left)
        self._spend(len(outer))
        common = tuple(dict.fromkeys(chain.from_iterable(outer.values())))
        return _extend(outer, self._cross({frozenset(common): common}, inner))

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right))
        crossed: _Terms = {}
        for left_key, left_term in left.items():
            for right_key, right_term in right.items():
                if (key := left_key | right_key) not in crossed:
                    if len(key) > limits.MAX_INTERACTION_ORDER:
                        raise too_many_terms()
                    crossed[key] = tuple(dict.fromkeys(left_term + right_term))
            _check_count(len(crossed))
        return crossed

    def _power(self, base: _Terms, exponent: int) -> _Terms:
        exponent = min(exponent, len(base))
        count = 0
        for order in range(1, exponent + 1):
            count += comb(len(base), order)
            _check_count(count)
        terms = base
        for _ in range(exponent - 1):
            terms = self._cross(terms, base)
        return terms

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > limits.MAX_EXPANSION_STEPS:
            raise too_many_terms()


def _extend(terms: _Terms, more: _Terms) -> _Terms:
    for key, term in more.items():
        terms.setdefault(key, term)
    return terms


def _check_count(count: int) -> None:
    if count > limits.MAX_TERMS:
        raise too_many_terms()
