"""Odds ratios between two values of a variable, whatever columns it takes in the model.

The log of such a ratio is the difference between the model's columns at the two values, times the
coefficients. For an interaction it is the difference of such differences.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.design.design import as_dense
from logitkit.errors import DataError, UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.percentiles import SHARES, is_linear, percentiles
from logitkit.formula.column_coding import Term
from logitkit.formula.evaluator import Evaluator
from logitkit.formula.expression import (
    Call,
    Column,
    Constant,
    Expression,
    Transform,
    is_boolean,
    walk,
)
from logitkit.formula.frame_reader import FrameReader
from logitkit.inference.conditions import training_features
from logitkit.inference.contrasts import linear_estimates
from logitkit.inference.probabilities import part_matrix
from logitkit.inference.scenarios import as_kind
from logitkit.inference.terms import among_shown, in_every_class, model_terms
from logitkit.text import advised, case_hint, level_name, option, preview

# A difference of columns below this share of their sizes is rounding error, and is set to zero.
CANCELLED = 1e-13
# The most numbers in a table of the model's columns at chosen values: 400 MB.
MOST_ENTRIES = 50_000_000


@dataclass(frozen=True)
class Step:
    """A variable's move from one value to another. Dates are in days, as the model reads them."""

    variable: str
    start: Any
    end: Any
    key: str  # its row's name in the table
    words: str = ""  # for a reader; none for a level against the baseline
    is_shift: bool = False  # whether it is a move of `end` from any value


class ReferenceGrid:
    """Chosen values of a variable, and of all those that share a term with it, as model columns.

    Variables are linked directly or through others. No other variable bears on their odds ratios.
    """

    def __init__(self, fitted: Fitted, variable: str) -> None:
        self.fitted, self.kind = fitted, fitted.predictor.kind
        terms, linked, size = model_terms(fitted), {variable}, 0
        while size < len(linked):
            size = len(linked)
            self.terms = [term for term in terms if linked.intersection(term.variables)]
            linked.update(name for term in self.terms for name in term.variables)
        self.variables = [name for name in fitted.predictor.variables if name in linked]
        self.positions = np.concatenate([term.positions for term in self.terms])
        self.encoder = fitted.predictor.part(self.positions)

    def levels(self, variable: str) -> list[Any]:
        """The levels of a category, its baseline first."""
        if self.encoder is None or variable not in self.encoder.baselines:
            raise UnavailableError(
                advised(
                    f"The text of {variable!r} enters the model only through a function, so there "
                    "are no values to hold it at.",
                    "Use it as a category, or compute that function of it as a column of the "
                    "table.",
                )
            )
        baseline = self.encoder.baselines[variable]
        return [baseline, *(level for level in self.encoder.levels[variable] if level != baseline)]

    def expressions(self, variable: str) -> list[Expression]:
        if self.encoder is None:
            return [Column(variable)]
        factors = self.encoder.structure.factors.values()
        return [factor.expression for factor in factors if variable in factor.variables]

    def is_plain(self, variable: str) -> bool:
        """Whether the variable enters the model only as it is."""
        nodes = self.expressions(variable)
        return self.kind(variable) == "boolean" or all(type(node) is Column for node in nodes)

    def is_logged(self, variable: str) -> bool:
        """Whether the variable enters the model only through its logarithm."""
        logs = [Call(name, (Column(variable),)) for name in ("log", "log2", "log10")]
        nodes = self.expressions(variable)
        inner = [one.argument if isinstance(one, Transform) else one for one in nodes]
        return bool(inner) and all(one in logs for one in inner)

    def is_linear(self, variable: str) -> bool:
        """Whether each unit more has the same effect, wherever it starts."""
        if self.encoder is None:
            return True
        factors, categories = self.encoder.structure.factors, self.encoder.state.categories
        for term in self.terms:
            own = [factors[name] for name in term.factors if variable in factors[name].variables]
            if len(own) > 1 or any(
                factor.name in categories or not is_linear(factor.expression, variable)
                for factor in own
            ):
                return False
        return True

    def percentiles(self, variable: str) -> Floats:
        """The variable's values at `SHARES` or, failing that, values among a spline's knots."""
        if (found := percentiles(self.fitted, [variable]).get(variable)) is not None:
            return found
        if self.encoder is None and self.fitted.has_rows:
            rows = self.fitted.require_rows("This")
            place = self.fitted.predictor.variables.index(variable)
            values = as_dense(training_features(self.fitted, "This")[:, [place]]).ravel()
            return np.asarray(
                np.quantile(values, SHARES, method="inverted_cdf", weights=rows.counts())
            )
        if len(knots := self.knots(variable)) > 1:
            return np.asarray(np.interp(SHARES, np.linspace(0, 1, len(knots)), knots))
        raise UnavailableError(
            f"This copy of the model does not know the range of {variable!r}. Give the values to "
            "compare, or fit the model again."
        )

    def knots(self, variable: str) -> Floats:
        bases = self.encoder.state.bases.items() if self.encoder else ()
        own = [basis.breaks for node, basis in bases if node.argument == Column(variable)]
        return np.unique(np.concatenate([np.empty(0), *own]))

    def condition(self, variable: str) -> Step | None:
        """The step from false to true, if a number enters only as in ``I(age > 30)``."""
        if self.encoder is None or self.kind(variable) in ("category", "boolean"):
            return None
        state, factors = self.encoder.state, self.encoder.structure.factors.values()
        factor, *others = (one for one in factors if variable in one.variables)
        if others or len(factor.variables) > 1 or not is_boolean(node := factor.expression):
            return None
        limits = [one.value for one in walk(node) if isinstance(one, Constant)]
        values = np.append(self.percentiles(variable), np.add.outer(limits, [0, -1, 1]))
        frame = pd.DataFrame({variable: as_kind(values, self.kind(variable))})
        with np.errstate(all="ignore"):
            truths = Evaluator(frame, state.kinds, bases=state.bases).evaluate(node)
        false, true = values[truths == 0], values[truths == 1]
        return Step(variable, false[0], true[0], factor.name) if len(false) and len(true) else None

    def held_value(self, variable: str) -> Any:
        """Where a variable is held while another moves: as coefficients hold it, if they can."""
        if self.kind(variable) == "category":
            return self.levels(variable)[0]
        if step := self.condition(variable):
            return step.start
        return 0.0 if self.is_plain(variable) else float(self.percentiles(variable)[2])

    def usual_steps(self, variable: str) -> list[Step]:
        """Each level against the baseline, one unit more, or else from quartile to quartile."""
        if self.kind(variable) == "category":
            baseline, *others = self.levels(variable)
            assert self.encoder is not None
            factors = self.encoder.structure.factors.values()
            name = next(one.name for one in factors if one.expression == Column(variable))
            return [Step(variable, baseline, level, f"{name}[T.{level}]") for level in others]
        if self.is_plain(variable):
            return [Step(variable, 0.0, 1.0, variable)]
        if step := self.condition(variable):
            return [step]
        least, lower, _, upper, most = self.percentiles(variable)
        start, end = (lower, upper) if lower < upper else (least, most)
        words = " vs ".join(self.in_words(variable, value, end - start) for value in (end, start))
        return [Step(variable, start, end, variable, words)]

    def read(self, variable: str, values: Sequence[Any]) -> list[Any]:
        """Check a user's values of a variable, and turn dates into days."""
        if (kind := self.kind(variable)) == "category":
            levels = self.levels(variable)
            known: dict[Any, Any] = {str(one).removesuffix(".0"): one for one in levels}
            known |= {level: level for level in levels}
            if unknown := [one for one in values if not np.isscalar(one) or one not in known]:
                raise DataError(
                    f"{variable!r} has no level {preview(unknown)}. It has {preview(levels, 12)}."
                    + case_hint(unknown, levels)
                )
            return [known[value] for value in values]
        with suppress(ValueError, TypeError):  # the command line gives numbers as text
            column = list(values if kind in ("date", "duration") else map(float, values))
            numbers = FrameReader(pd.DataFrame({variable: column})).numbers(variable, kind)
            if np.isfinite(numbers).all():
                return list(numbers.tolist())
        noun = f"{kind}s" if kind in ("date", "duration") else "finite numbers"
        raise DataError(f"The values of {variable!r} must be {noun}, not {preview(values)}.")

    def in_words(self, variable: str, value: Any, span: float = 0.0) -> str:
        """Write a value. One that was computed gets three digits, and two of a `span` around it."""
        if (kind := self.kind(variable)) == "category":
            return level_name(value)
        if kind == "date":
            return str(as_kind(np.array([value]), kind).astype("datetime64[D]")[0])
        if span:
            size = min(abs(value) or math.inf, 10 * abs(span))
            value = round(value, max(2 - math.floor(math.log10(max(size, abs(span) / 10))), 0))
        return f"{value + 0:,.10g}" if abs(value) >= 1e4 else f"{value + 0:.10g}"

    def frame(self, points: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        """A row for each point. A variable that a point leaves out is `held_value`."""
        if len(points) * len(self.positions) > MOST_ENTRIES:
            raise UnavailableError(
                f"The interactions of {preview(self.variables)} have too many combinations to "
                "compare. Merge rare levels, or use `contrast`."
            )
        columns: dict[str, Any] = {}
        for name in self.variables:
            held_value = None if all(name in point for point in points) else self.held_value(name)
            values = [point.get(name, held_value) for point in points]
            if (kind := self.kind(name)) == "category":
                columns[name] = pd.Series(values, dtype=object).infer_objects()
            else:
                columns[name] = as_kind(np.array(values, float), kind)
        return pd.DataFrame(columns)

    def columns(self, points: Sequence[Mapping[str, Any]]) -> Floats:
        """Return points x `positions`: the model's columns for these variables."""
        frame, encoder = self.frame(points), self.encoder
        if encoder is None:
            return frame.to_numpy(float)
        matrix, is_undefined = part_matrix(self.fitted.predictor, encoder, frame)
        if is_undefined.any():
            first = frame.iloc[int(is_undefined.argmax())]
            where = " and ".join(f"{name!r} is {value}" for name, value in first.items())
            raise DataError(f"A term of the model is undefined where {where}. Use other values.")
        return as_dense(matrix[:, self.positions])

    def differences(self, moves: Sequence[Sequence[Step]], held: Mapping[str, Any] = {}) -> Floats:
        """Return moves x `positions`. Several steps in a move give a difference of differences."""
        points, signs, firsts = list[dict[str, Any]](), [], []
        for steps in moves:
            firsts.append(len(points))
            for ends in product((False, True), repeat=len(steps)):
                pairs = zip(steps, ends, strict=True)
                points.append({**held} | {s.variable: s.end if e else s.start for s, e in pairs})
                signs.append((-1.0) ** ends.count(False))
        terms = self.columns(points) * np.array(signs)[:, None]
        sums, sizes = (np.add.reduceat(one, firsts) for one in (terms, np.abs(terms)))
        return np.where(np.abs(sums) > CANCELLED * sizes, sums, 0.0)

    def subsets(self) -> Iterator[tuple[str, ...]]:
        """The variables of each term, and every part of those, from main effects upwards."""
        found: dict[frozenset[str], tuple[str, ...]] = {}
        for size in range(1, max(len(term.variables) for term in self.terms) + 1):
            for term in self.terms:
                for subset in combinations(term.variables, size):
                    if found.setdefault(frozenset(subset), subset) is subset:
                        yield subset

    def term_of(self, variables: Sequence[str]) -> Term | None:
        """The terms of just these variables as one, if dropping them tests what their row shows.

        It does not if they lie within an interaction, or stand in for a missing main effect.
        """
        within = [term for term in self.terms if set(variables) <= set(term.variables)]
        known = {frozenset(term.variables) for term in self.terms} | {frozenset[str]()}
        is_nested = all(frozenset(variables) - {name} in known for name in variables)
        if not is_nested or any(len(term.variables) > len(variables) for term in within):
            return None
        positions = np.concatenate([term.positions for term in within])
        return Term(":".join(variables), positions, tuple(variables), frozenset(variables))

    def on_shown(self, weights: Floats, equation: int) -> Floats:
        """Restate weights of the `positions` as weights of the shown numbers, in one class."""
        places = in_every_class(self.fitted, self.positions, np.array([equation]))
        spread = np.zeros((len(weights), len(self.fitted.shown)))
        spread[:, among_shown(self.fitted, places)] = weights
        return spread

    def ratios(self, weights: Floats, equation: int, level: float) -> Floats:
        """Return a row of the odds ratio, its Wald limits and its p-value for each of `weights`."""
        found = linear_estimates(self.fitted, self.on_shown(weights, equation))
        table = found.exponentiated_table(level)[["estimate", "lower", "upper", "p"]]
        result = table.to_numpy(copy=True)
        result[~weights.any(axis=1)] = 1.0, 1.0, 1.0, np.nan
        return result


def per_steps(grid: ReferenceGrid, variable: str, given: Any) -> list[Step]:
    amount, unit = given, ""
    if isinstance(given, str):
        number, _, unit = given.strip().partition(" ")
        with suppress(ValueError):
            amount = float(number)
    is_number = isinstance(amount, Real) and not isinstance(amount, bool)
    if not (is_number and math.isfinite(amount) and amount):
        raise DataError(
            f"{option('per')} takes a number other than 0 for {variable!r}, or text such as "
            f"'10 years', not {given!r}."
        )
    if grid.kind(variable) in ("category", "boolean"):
        raise DataError(f"{variable!r} has levels and no units. Leave it out of {option('per')}.")
    if not grid.is_linear(variable):
        raise DataError(
            f"The effect of {amount:g} more of {variable!r} depends on where it starts, since it "
            f"does not enter the model as a line. Give two values of it in {option('at')}."
        )
    words = f"per {amount:,.10g} {unit.strip()}".strip()
    return [Step(variable, 0.0, float(amount), variable, words, is_shift=True)]


def at_steps(grid: ReferenceGrid, variable: str, given: Any) -> list[Step]:
    is_list = isinstance(given, list | tuple | range | pd.Series | pd.Index)
    is_list |= isinstance(given, np.ndarray) and given.ndim == 1
    values = grid.read(variable, list(given)) if is_list else []
    if len(values) < 2 or len(set(values)) < len(values):
        raise DataError(
            f"{option('at')} takes different values of {variable!r}, the reference and then one or "
            f"more to compare with it, not {given!r}."
        )
    start, *names = (grid.in_words(variable, value) for value in values)
    keys = [f"{variable}[{name}]" for name in names] if len(names) > 1 else [variable]
    return [
        Step(variable, values[0], end, key, f"{name} vs {start}")
        for end, name, key in zip(values[1:], names, keys, strict=True)
    ]
