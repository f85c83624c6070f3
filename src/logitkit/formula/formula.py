"""A parsed formula, and the terms that its operators expand to, in formulaic's order."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from math import comb
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from logitkit.errors import DataError, unknown_column
from logitkit.formula.evaluator import Evaluator
from logitkit.formula.expression import (
    Binned,
    Column,
    Factor,
    Transform,
    is_boolean,
    transform_depth,
    walk,
)
from logitkit.formula.factors import for_column
from logitkit.formula.levels import match_levels
from logitkit.formula.syntax import Chain, Node, Power, Syntax, read_syntax
from logitkit.text import Spelling, in_formula, option, preview

MAX_TRANSFORMS = 5_000
MAX_TERMS = 50_000
MAX_INTERACTION_ORDER = 20
MAX_EXPANSION_STEPS = 500_000

# a:b and b:a are one term, spelled as it first appears. The intercept is the term of no factors.
_Terms: TypeAlias = dict[frozenset[str], tuple[str, ...]]


class Caution(NamedTuple):
    """A warning about a formula, which applies only if the factors in `if_numeric` are numbers."""

    text: str
    if_numeric: tuple[str, ...] = ()


class Structure(NamedTuple):
    """What is known of a model before its data is seen. A term is a tuple of factor names."""

    intercept: bool
    terms: tuple[tuple[str, ...], ...]
    factors: dict[str, Factor]
    variables: tuple[str, ...]
    transforms: tuple[Transform, ...]
    cautions: tuple[Caution, ...] = ()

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

    @property
    def binned(self) -> dict[str, Binned]:
        """The factors that are `cut`, `bin` or `woe`, by name."""
        nodes = ((name, factor.expression) for name, factor in self.factors.items())
        return {name: node for name, node in nodes if isinstance(node, Binned)}

    @property
    def complete_variables(self) -> list[str]:
        """The variables that a row must have. Bins have room for a missing value."""
        factors = (f for f in self.factors.values() if not isinstance(f.expression, Binned))
        return list(dict.fromkeys(name for factor in factors for name in factor.variables))


class RandomSpec(NamedTuple):
    """The random terms of one grouping, which is by the labels of `variables` together."""

    name: str
    variables: tuple[str, ...]
    # Each term's columns as a formula of their own, and whether their effects are correlated.
    parts: list[tuple["Formula", bool]]


def too_many_terms() -> DataError:
    return DataError(
        f"The formula expands to too many terms (the limit is {MAX_TERMS:,}, of at most "
        f"{MAX_INTERACTION_ORDER} factors each). Lower the power, or list the interactions "
        "that you need."
    )


class _Expander:
    def __init__(self, dot: Sequence[str], has_dot: bool) -> None:
        self.factors: dict[str, Factor] = {}
        self.cautions: list[Caution] = []
        self.removed: list[str] = []  # The main effects that a minus sign took out.
        self._dot = dict.fromkeys(dot)
        self._has_dot = has_dot
        self._binned_dots: list[Factor] = []  # such as woe(.)
        self._steps = 0

    def terms(self, node: Node) -> _Terms:
        match node:
            case Factor(variables=()):
                self._binned_dots.append(node)
                self._count_steps(len(self._dot))
                return self._main_effects(for_column(node, name) for name in self._dot)
            case Factor():
                return self._main_effects([node])
            case Power():
                base = self.terms(node.base)
                terms = self._power(base, node.exponent)
                if len(terms) == len(base) and node.exponent > 1 and "." not in _added(node):
                    text = (
                        f"In {_written(node)} the power does nothing: in a formula it crosses "
                        "different terms, and is not arithmetic. For arithmetic, write "
                        f"I({_written(node)})."
                    )
                    self.cautions.append(Caution(text))
                return terms
            case Chain():
                self.cautions += _arithmetic_cautions(node)
                terms = self.terms(node.first)
                for symbol, operand in node.rest:
                    right = self.terms(operand)
                    if symbol == "-":
                        right |= self._binned_forms(right)
                        self._check_removal(node, operand, terms, right)
                    terms = self._apply(symbol, terms, right)
                    _check_count(len(terms))
                return terms
            case ".":
                _check_count(len(self._dot))
                self._count_steps(len(self._dot))
                return self._main_effects(map(Factor.of_column, self._dot))
        return {frozenset(): ()} if node == "1" else {}

    def _binned_forms(self, terms: _Terms) -> _Terms:
        """Let ``woe(.) - id`` remove ``woe(id)``."""
        columns = [term[0] for term in terms.values() if len(term) == 1 and term[0] in self._dot]
        self._count_steps(len(columns) * len(self._binned_dots))
        return self._main_effects(
            for_column(f, name) for f in self._binned_dots for name in columns
        )

    def _check_removal(self, node: Chain, operand: Node, left: _Terms, right: _Terms) -> None:
        column = isinstance(operand, Factor) and operand.is_column and operand.name
        if found := [term for key, term in right.items() if key in left]:
            self.removed += [term[0] for term in found if len(term) == 1]
        elif operand == "1":
            if node.first == "0":
                text = (
                    "Inside brackets, '- 1' and '+ 0' do nothing. To drop the intercept, move them "
                    "outside. To subtract, use I(), as in I(x - 1)."
                )
                self.cautions.append(Caution(text))
        # The dot already leaves out the response and columns such as the weights.
        elif not (self._has_dot and column and column not in self._dot):
            shown = _written(operand)
            text = (
                f"'- {shown}' does nothing: a minus sign removes a term, and there is no such term "
                f"before it. For a difference, use I(), as in I(a - b). For a range of "
                "columns, list them with +."
            )
            self.cautions.append(Caution(text))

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
        self._count_steps(len(outer))
        common = tuple(dict.fromkeys(chain.from_iterable(outer.values())))
        return _extend(outer, self._cross({frozenset(common): common}, inner))

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        self._count_steps(len(left) * len(right))
        crossed: _Terms = {}
        for left_key, left_term in left.items():
            for right_key, right_term in right.items():
                if (key := left_key | right_key) not in crossed:
                    if len(key) > MAX_INTERACTION_ORDER:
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

    def _count_steps(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_EXPANSION_STEPS:
            raise too_many_terms()


def _added(node: Node) -> Iterator[str]:
    """Yield the names of the factors, and any dot, other than those after a minus sign."""
    match node:
        case Factor():
            yield node.name if node.variables else "."
        case Power():
            yield from _added(node.base)
        case Chain():
            for symbol, operand in (("+", node.first), *node.rest):
                yield from () if symbol == "-" else _added(operand)
        case ".":
            yield node


def _written(node: Node) -> str:
    """Write a part of a formula as it could be typed."""
    match node:
        case Factor():
            return node.written
        case Power():
            return f"{_written(node.base)}**{node.exponent}"
        case Chain():
            rest = "".join(f" {symbol} {_written(operand)}" for symbol, operand in node.rest)
            if node.first == "0":
                return f"({rest.removeprefix(' +').strip()})"
            return _written(node.first) + rest.replace(" : ", ":")
    return node


def _arithmetic_cautions(node: Chain) -> Iterator[Caution]:
    """Find products and quotients that look like arithmetic on numbers."""
    symbols = {symbol for symbol, _ in node.rest}
    if symbols <= {"+", "-", "%in%"}:
        return
    operands = [node.first, *(operand for _, operand in node.rest)]
    counts = Counter(name for operand in operands for name in set(_added(operand)))
    if "/" in symbols and counts:
        text = (
            f"{_written(node)} is not a ratio: in a formula, a / b means a + a:b. For the ratio, "
            f"write I({_written(node)}). If you meant the terms, write them out with + and :."
        )
        yield Caution(text, tuple(counts))
    for factor in dict.fromkeys(part for part in operands if isinstance(part, Factor)):
        if counts[factor.name] > 1:
            shown = _written(factor)
            text = (
                f"{shown} is crossed with itself, which in a formula gives just {shown}. "
                f"For its square, write I({shown}**2)."
            )
            yield Caution(text, (factor.name,))


def _dot_cautions(tree: Node, structure: Structure, removed: list[str]) -> Iterator[Caution]:
    """Find columns that the dot keeps in the model, though the formula seems to replace them."""
    named = set(_added(tree))
    for name in removed:
        if name in structure.factors and name not in named:
            shown = _written(structure.factors[name])
            yield Caution(
                f"'- {shown}' removes only the main effect, and {shown} is still in interactions. "
                f"To leave it out altogether, write (. - {shown}) in place of the dot."
            )
    main_effects = [structure.factors[term[0]] for term in structure.terms if len(term) == 1]
    from_dot = {factor.name for factor in main_effects} - named
    for factor in main_effects:
        node = factor.expression
        if factor.declared_category and isinstance(node, Column) and node.name in from_dot:
            shown = in_formula(node.name)
            yield Caution(
                f"The dot includes {shown}, so it is in the model a second time beside "
                f"{factor.name}. Write . - {shown} + {factor.name}."
            )


def _extend(terms: _Terms, more: _Terms) -> _Terms:
    for key, term in more.items():
        terms.setdefault(key, term)
    return terms


def _check_count(count: int) -> None:
    if count > MAX_TERMS:
        raise too_many_terms()


@dataclass(frozen=True)
class Formula:
    """A formula, as `parse` returns it. Two are equal when their text is.

    `variables` holds every column that the text names, those of the response first.
    """

    text: str
    variables: tuple[str, ...] = field(compare=False, repr=False)
    has_dot: bool = field(compare=False, repr=False)
    _syntax: Syntax = field(compare=False, repr=False)
    random: tuple[RandomSpec, ...] = field(default=(), compare=False, repr=False)

    @property
    def group_variables(self) -> tuple[str, ...]:
        """The columns whose labels define the groups of random terms."""
        return tuple(dict.fromkeys(name for spec in self.random for name in spec.variables))

    def random_terms_for(self, terms: Sequence[str]) -> list[str]:
        """Write the random terms to go with other fixed `terms`.

        A term keeps just its intercept if a fixed variable of its slopes is not among those.
        """
        start, written = f"{self._syntax.response_text} ~ ", []
        kept = _parse(start + " + ".join(["1", *terms])).variables
        gone = set(self.structure(self.dot_columns(self.variables, ())).variables) - set(kept)
        for spec in self.random:
            for part, is_correlated in spec.parts:
                is_cut = part.structure(()).intercept and not gone.isdisjoint(part.variables)
                slopes = "1" if is_cut else part.text.removeprefix(start)
                groups = ":".join(map(in_formula, spec.variables))
                written.append(f"({slopes} {'|' if is_correlated else '||'} {groups})")
        return written

    @property
    def response_name(self) -> str:
        return self._syntax.response_text.replace("`", "")

    @property
    def response_written(self) -> str:
        return self._syntax.response_text

    @property
    def response_variables(self) -> tuple[str, ...]:
        return self._syntax.response.variables

    @property
    def removed_variables(self) -> tuple[str, ...]:
        """The columns that are named only to be taken out, as in ``y ~ . - ticket``."""
        used = {name for factor in self._used_factors() for name in factor.variables}
        return tuple(name for name in self.variables if name not in used)

    @property
    def label_variables(self) -> tuple[str, ...]:
        """The columns that are used only as the argument of ``C()``."""
        labels, others = set[str](), set[str]()
        for factor in self._used_factors():
            is_label = factor.declared_category and isinstance(factor.expression, Column)
            is_label |= isinstance(factor.expression, Binned) and factor.expression.of_levels
            (labels if is_label else others).update(factor.variables)
        return tuple(name for name in self.variables if name in labels and name not in others)

    def _used_factors(self) -> list[Factor]:
        # Two unnamed columns stand for the rest of the table, so that .**3 keeps its interactions.
        dot = self.dot_columns((*self.variables, "\0", "\1"), ())
        parts = self.structure(dot), *self._slopes()
        groups = (Factor(name, Column(name), (name,), True) for name in self.group_variables)
        return [self._syntax.response, *(f for one in parts for f in one.factors.values()), *groups]

    def _slopes(self) -> list[Structure]:
        return [part.structure(()) for spec in self.random for part, _ in spec.parts]

    def response(self, frame: pd.DataFrame) -> "pd.Series[Any]":
        """Return the response for each row of `frame`. Missing values stay missing."""
        factor = self._syntax.response
        rows = Evaluator(frame)
        if isinstance(factor.expression, Column):
            labels = rows.table.series(factor.expression.name)
        else:
            with np.errstate(all="ignore"):
                values = rows.evaluate(factor.expression)
            if (missing := rows.missing_in(factor.variables)) is not None:
                values = np.where(missing, np.nan, values)
            labels = pd.Series(values, index=frame.index, name=self.response_name)
            if is_boolean(factor.expression):
                labels = labels.astype("boolean" if labels.hasnans else "bool")
        if factor.levels is not None:
            return _in_declared_order(labels, factor, rows)
        return labels.astype("category") if factor.declared_category else labels

    def predictor_variables(
        self, columns: Iterable[object], exclude: Collection[str] = ()
    ) -> list[str]:
        """List the columns that a row must have. ``.`` leaves out the response and `exclude`."""
        names = dict.fromkeys(map(str, columns))
        # A misspelt name after a minus sign would otherwise leave its column in the model.
        for factor in self._syntax.factors:
            for variable in factor.variables:
                if variable not in names:
                    raise unknown_column(variable, names)
        parts = [self.structure(self.dot_columns(names, exclude)), *self._slopes()]
        needed = (name for one in parts for name in one.complete_variables)
        return list(dict.fromkeys((*needed, *self.group_variables)))

    def dot_columns(self, columns: Iterable[object], exclude: Collection[str]) -> tuple[str, ...]:
        """List the columns that ``.`` stands for: none, if the formula has no dot."""
        if not self.has_dot:
            return ()
        taken = {*self.response_variables, *self.group_variables, *exclude}
        return tuple(name for name in map(str, columns) if name not in taken)

    def structure(self, dot_columns: tuple[str, ...]) -> Structure:
        return _structure(self, dot_columns)


def parse(text: str) -> Formula:
    """Read a formula such as ``"y ~ a + C(b)"``. Nothing in the text is ever run as code."""
    if not isinstance(text, str):
        raise DataError(f"A formula is text such as 'y ~ a + b', not {type(text).__name__}.")
    try:
        return _parse(text)
    except DataError as error:
        if Spelling.as_flags and "back-quotes" in str(error).lower():  # a shell would remove them
            raise DataError(f"{error} Put single quotes around the formula.") from None
        raise


@lru_cache(maxsize=128)
def _parse(text: str) -> Formula:
    syntax = read_syntax(text)
    response = syntax.response
    if isinstance(response.expression, Binned) or response.min_count:
        raise DataError(
            f"The response {response.name!r} cannot be binned or pooled in the formula. For two "
            "classes write I(x > 3), and for more compute it as a column of the table."
        )
    if transform_depth(response.expression):
        raise DataError(
            f"The response {response.name!r} depends on the rest of the data. "
            "Compute it as a column of the table instead."
        )
    if response.baseline is not None:
        raise DataError(
            f"Remove the baseline from the response {response.name!r}, and pass "
            f"{option('reference', response.baseline)} to the fit (or {option('event')}, with two "
            "classes)."
        )
    mentioned = (name for factor in [response, *syntax.factors] for name in factor.variables)
    variables = tuple(dict.fromkeys(mentioned))
    formula = Formula(text, variables, syntax.has_dot, syntax, _random_specs(syntax))
    formula.structure(())  # A formula that is too large is refused before any data is read.
    return formula


def _random_specs(syntax: Syntax) -> tuple[RandomSpec, ...]:
    """Gather the random terms by grouping, so that (1 | g) + (0 + x | g) is one."""
    specs: dict[frozenset[str], RandomSpec] = {}
    for bar in syntax.bars:
        slopes = _parse(f"{syntax.response_text} ~ {bar.slopes}")
        if slopes.has_dot or not (slopes.structure(()).terms or slopes.structure(()).intercept):
            raise DataError(
                f"A random term cannot have {bar.slopes!r} before its |. Name what varies by "
                "group, as in (1 | g) or (1 + x | g)."
            )
        for names in bar.groups:
            if shared := [name for name in names if name in syntax.response.variables]:
                raise DataError(f"The response {shared[0]!r} cannot also define the groups.")
            spec = specs.setdefault(frozenset(names), RandomSpec(":".join(names), names, []))
            if (slopes, bar.is_correlated) not in spec.parts:
                spec.parts.append((slopes, bar.is_correlated))
    if len({spec.name for spec in specs.values()}) < len(specs):
        raise DataError("Two groupings would have the same name. Rename the column with a colon.")
    return tuple(specs.values())


@lru_cache(maxsize=32)
def _structure(formula: Formula, dot_columns: tuple[str, ...]) -> Structure:
    """List the terms of `formula`, where ``.`` stands for `dot_columns`."""
    tree = formula._syntax.predictors
    expander = _Expander(dot_columns, has_dot="." in _added(tree))
    expanded = expander.terms(tree)
    terms = sorted(filter(None, expanded.values()), key=len)
    structure = Structure.of_terms(terms, expander.factors, frozenset() in expanded)
    if (learned := len(structure.transforms) + len(structure.binned)) > MAX_TRANSFORMS:
        raise DataError(
            f"The formula has {learned:,} learned transforms, and the limit is "
            f"{MAX_TRANSFORMS:,}. Use fewer; columns need no scaling to be fitted."
        )
    cautions = [*expander.cautions, *_dot_cautions(tree, structure, expander.removed)]
    response = formula._syntax.response.expression
    if any(factor.expression == response for factor in structure.factors.values()):
        raise DataError(
            f"The response {formula.response_name!r} is also a predictor. "
            "Remove it from the right of the ~."
        )
    if set(sources := formula.response_variables) <= set(structure.variables):
        text = (
            f"The response is computed from {preview(sources)}, which the predictors also use, so "
            "the model predicts the response from itself. Remove that from the right of the ~."
        )
        cautions.append(Caution(text))
    return structure._replace(cautions=tuple(cautions))


def _in_declared_order(
    labels: "pd.Series[Any]", factor: Factor, rows: Evaluator
) -> "pd.Series[Any]":
    levels: list[Any] = list(factor.levels or ())
    codes, values = rows.distinct(factor)
    lookup = match_levels(values, levels, factor.name)
    if unlisted := [values[code] for code in np.unique(codes[codes >= 0]) if lookup[code] < 0]:
        raise DataError(
            f"The response {factor.name!r} also has the values {preview(unlisted)}. "
            "Add them to levels=, or remove those rows."
        )
    ordered = pd.Categorical.from_codes(
        np.append(lookup, -1)[codes], pd.Index(levels), ordered=True
    )
    return pd.Series(ordered, index=labels.index, name=labels.name)
