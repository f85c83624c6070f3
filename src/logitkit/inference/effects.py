"""Effects on the mean probability of the training rows, with delta-method errors."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from logitkit.arrays import Floats, Integers, as_numbers
from logitkit.design.design import Matrix, as_dense, scale_rows
from logitkit.errors import DataError, UnavailableError
from logitkit.estimators.covariance import quantile
from logitkit.fitted.fitted import Fitted
from logitkit.formula import Encoder
from logitkit.formula.evaluator import FrameReader as Table
from logitkit.formula.evaluator import Kind
from logitkit.formula.expression import Call, Column, Level, is_boolean, variables_of, walk
from logitkit.inference.conditions import (
    cautions,
    refuse,
    require_probabilities,
    rows_of,
    why_no_probability_intervals,
    with_notes,
)
from logitkit.inference.intervals import wald_columns
from logitkit.inference.probabilities import (
    chunks,
    class_column,
    links_of,
    log_odds,
    model_matrix,
    part_matrix,
    probability_limits,
    scores_of,
    some_rows,
    summed_gradient,
)
from logitkit.inference.recession import recession
from logitkit.inference.terms import alias_relations, model_terms
from logitkit.text import closest, preview

NOT_ESTIMABLE = (
    "Aliased columns tie {} to other terms, so the data cannot say what changing it alone does. "
    "See `aliased_with`."
)
NO_LIMIT = (
    "The classes are separated, and the data does not determine what changing {} does to some "
    "rows. lk.Firth() gives finite estimates."
)
GRID = 25
# Columns are differenced over this share of the variable's spread, which leaves 8 digits.
STEP = 1e-4
JUMPING = {"sign", "floor", "ceil", "trunc", "round", "//", "%"}
STEEP_NEAR_ZERO = {"log", "log2", "log10", "sqrt", "cbrt", "power", "/"}
NO_SLOPE = "A term jumps or has no slope at some values of {}, so use `effect` for it."
NO_FINITE_SLOPE = (
    "The classes are separated, and the slope in {} has no finite limit. Use `effect` for it or, "
    "if it is 0 or 1, discrete=True."
)


class Chunk(NamedTuple):
    rows: slice
    features: Any
    matrix: Matrix
    scores: Floats  # their finite part, with the offset
    along: Floats | None  # their part along the direction of separation
    shares: Floats  # of all individuals


class Scenarios:
    def __init__(self, fitted: Fitted, what: str) -> None:
        require_probabilities(fitted, what)
        training = fitted.require_training(what)
        observations = rows_of(fitted, training, what)
        self.predictor = predictor = fitted.predictor
        self._encoder = predictor.encoder
        self._features: Any = observations.features
        self.variables = predictor.variables
        if self._encoder:
            self._features = self._features.rename(columns=str)[self.variables]
        counts = observations.counts()
        self._shares = counts / counts.sum()
        offset = observations.offset
        self._offset = None if offset is None else predictor.family.shape_offset(offset)
        self._relations = alias_relations(fitted, training.problem)
        self.why_no_errors = why_no_probability_intervals(fitted)
        self.cone = None if self.why_no_errors else recession(fitted)
        source, classes = training.problem.source, len(predictor.family.classes)
        directions = self.cone.directions.shape[1] if self.cone else 0
        self._width = max(source.entries // source.rows, classes * max(classes, directions))
        self._columns: dict[str, list[Integers]] = {variable: [] for variable in self.variables}
        for term in self._encoder.terms if self._encoder else ():
            for variable in term.variables:
                self._columns[variable].append(term.positions)
        self._parts: dict[str, Encoder] = {}

    def part(self, variable: str) -> Encoder:
        """An encoder of just the terms that involve `variable`."""
        assert self._encoder is not None
        if variable not in self._parts:
            columns = np.zeros(len(self._encoder.names), bool)
            for positions in self._columns[variable]:
                columns[positions] = True
            self._parts[variable] = self._encoder.only(columns)
        return self._parts[variable]

    def require(self, variable: str) -> None:
        if variable not in self.variables:
            close = closest(str(variable), self.variables)
            hint = f"Did you mean {close!r}?" if close else f"Use {preview(self.variables, 12)}."
            raise DataError(f"The model has no variable {variable!r}. {hint}")

    def kind(self, variable: str) -> Kind:
        if self._encoder is None:
            return "number"
        if variable in self._encoder.levels:
            return "category"
        return Table(self._features[[variable]]).kind(variable)

    def levels(self, variable: str) -> list[Level]:
        assert self._encoder is not None
        if variable in self._encoder.levels:
            return self._encoder.levels[variable]
        return sorted(Table(self._features[[variable]]).distinct(variable).values)

    def numbers(self, variable: str) -> Floats:
        """A variable's values as the model reads them: gaps imputed, and time in days."""
        if self._encoder:
            return self.part(variable).state.open(self._features[[variable]]).numbers(variable)
        column = self._features[:, [self.variables.index(variable)]]
        return as_dense(column).ravel().astype(np.float64)

    def chunks(self) -> Iterator[Chunk]:
        for rows in chunks(len(self._shares), self._width):
            features = some_rows(self._features, rows)
            offset = None if self._offset is None else self._offset[rows]
            matrix = model_matrix(self.predictor, features)[0]
            scores, direction = (
                scores_of(matrix, self.predictor.coef, offset),
                self.predictor.direction,
            )
            along = None if direction is None else scores_of(matrix, direction)
            yield Chunk(rows, features, matrix, scores, along, self._shares[rows])

    def terms(self, chunk: Chunk, variable: str, values: Any = None) -> Matrix | None:
        """The chunk's columns in the terms that involve `variable`, set to any `values`.

        Other columns do not depend on the data. Return None if a term is undefined.
        """
        if self._encoder:
            part = self.part(variable)
            features = chunk.features[part.variables].copy(deep=False)
            if values is not None:
                features[variable] = values
            return part_matrix(self.predictor, part, features)
        place = self.predictor.names.index(variable)
        if values is None:
            values = as_dense(chunk.matrix[:, [place]]).ravel()
        return one_column(values + np.zeros(len(chunk.shares)), place, chunk.matrix.shape[1])

    def is_estimable(self, change: Matrix) -> bool:
        """Whether a `change` of columns has the same effect whichever aliased one was dropped."""
        if not self._relations.size:
            return True
        broken = np.abs(change @ self._relations).max(axis=0)
        return bool((broken <= 1e-5 * (abs(change) @ np.abs(self._relations)).max(axis=0)).all())

    def blank(self, count: int, with_gradient: bool = True) -> tuple[Floats, Floats]:
        """Zeros in which to add up `count` mean probabilities and their gradients."""
        predictor = self.predictor
        size = predictor.coef.size + len(predictor.cutpoints) if with_gradient else 0
        means = np.zeros((count, len(predictor.family.classes)))
        return means, np.zeros((count, len(predictor.family.shown_classes), size))


class Means:
    """The mean probabilities with `variable` at each of `values`, added up chunk by chunk.

    `means` is values x classes, and NaN where `notes` says why. `gradients` are the shown classes'.
    """

    def __init__(self, scenarios: Scenarios, variable: str, values: list[Any]) -> None:
        self._scenarios, self._variable, self._values = scenarios, variable, values
        self.means, self.gradients = scenarios.blank(len(values), not scenarios.why_no_errors)
        self.notes: dict[int, str] = {}

    def add(self, chunk: Chunk) -> None:
        scenarios, variable = self._scenarios, self._variable
        predictor, cone = scenarios.predictor, scenarios.cone
        observed = scenarios.terms(chunk, variable)
        for place, value in enumerate(self._values):
            if (terms := scenarios.terms(chunk, variable, value)) is None:
                raise DataError(
                    f"A term of the model is undefined where {variable!r} is {preview([value])}. "
                    "Leave that out of `values`."
                )
            change = terms - observed
            if not scenarios.is_estimable(change):
                self._give_up(place, NOT_ESTIMABLE)
            elif cone and not cone.determines(predictor, chunk.matrix + change).all():
                self._give_up(place, NO_LIMIT)
            else:
                self._add(place, chunk, change)

    def _give_up(self, place: int, why: str) -> None:
        self.means[place] = self.gradients[place] = np.nan
        self.notes[place] = why.format(repr(self._variable))

    def _add(self, place: int, chunk: Chunk, change: Matrix) -> None:
        predictor, along = self._scenarios.predictor, chunk.along
        scores = chunk.scores + scores_of(change, predictor.coef)
        if along is not None and predictor.direction is not None:
            along = along + scores_of(change, predictor.direction)
        self.means[place] += chunk.shares @ predictor.probabilities(scores, along)
        if self.gradients.size:
            by_link = predictor.family.slopes(links_of(predictor, scores, along))
            by_link *= chunk.shares[:, None, None]
            gradient, size = self.gradients[place], predictor.coef.size
            gradient += summed_gradient(predictor, chunk.matrix, by_link)
            gradient[:, :size] += summed_gradient(predictor, change, by_link)[:, :size]


def as_kind(numbers: Floats, kind: Kind) -> Any:
    """Undo the reading of dates and durations as days."""
    if kind not in ("date", "duration"):
        return numbers
    durations = np.round(numbers * 86_400e6).astype("timedelta64[us]")
    return durations if kind == "duration" else np.datetime64(0, "us") + durations


def one_column(values: Floats, place: int, width: int) -> Matrix:
    rows = len(values)
    return sp.csr_array((values, np.full(rows, place), np.arange(rows + 1)), (rows, width))


def effect_table(fitted: Fitted, variable: str, values: Any, level: float) -> pd.DataFrame:
    quantile(level)
    scenarios, predictor = Scenarios(fitted, "`effect`"), fitted.predictor
    scenarios.require(variable)
    values = _default_values(scenarios, variable) if values is None else _listed(variable, values)
    if predictor.encoder is None:
        values = as_numbers("`values`", np.array(values)).tolist()
    curve, reason = Means(scenarios, variable, values), scenarios.why_no_errors
    for chunk in scenarios.chunks():
        curve.add(chunk)
    means, gradients = curve.means, curve.gradients
    not_estimable = NOT_ESTIMABLE.format(repr(variable))
    if list(curve.notes.values()).count(not_estimable) == len(values):
        raise UnavailableError(not_estimable)
    errors = np.full(gradients.shape[:2], np.nan)
    if not reason:
        errors = np.linalg.norm(gradients @ fitted.covariance().require_root(), axis=-1)
    shown = predictor.family.shown_classes
    table = {
        "value": [value for value in values for _ in shown],
        **class_column(predictor, len(values)),
        "probability": means[:, shown].ravel(),
        **probability_limits(*log_odds(predictor, means, errors), level),
    }
    notes = [reason, *curve.notes.values(), *cautions(fitted, level)]
    return with_notes(pd.DataFrame(table), notes)


def _default_values(scenarios: Scenarios, variable: str) -> list[Any]:
    kind = scenarios.kind(variable)
    if kind == "category":
        return scenarios.levels(variable)
    if kind == "boolean":
        return [False, True]
    numbers = np.unique(scenarios.numbers(variable))
    grid = numbers if len(numbers) <= GRID else np.linspace(numbers[0], numbers[-1], GRID)
    return list(pd.Series(as_kind(grid, kind)))


def _listed(variable: str, values: Any) -> list[Any]:
    listed = list(values) if pd.api.types.is_list_like(values) else [values]
    if not listed or not all(pd.api.types.is_scalar(v) and pd.notna(v) for v in listed):
        raise DataError(f"`values` must list one or more values of {variable!r}, none missing.")
    return listed


class Effect(NamedTuple):
    name: str
    estimate: Floats  # one for each shown class
    gradient: Floats
    note: str | None = None


def marginal_effects_table(fitted: Fitted, level: float, discrete: bool) -> pd.DataFrame:
    quantile(level)
    scenarios, family = Scenarios(fitted, "`marginal_effects`"), fitted.family
    refuse(scenarios.why_no_errors)
    root, plain = fitted.covariance().require_root(), _plain_columns(fitted)
    parts: list[_Changes | _Slope] = []
    for variable in scenarios.variables:
        kind = scenarios.kind(variable)
        if kind == "category":
            parts.append(_level_changes(scenarios, variable))
        elif kind == "boolean" or (
            discrete and set(np.unique(scenarios.numbers(variable))) <= {0, 1}
        ):
            parts.append(_Changes(scenarios, variable, [0, 1], [variable]))
        else:
            parts.append(_Slope(scenarios, variable, plain.get(variable)))
    for chunk in scenarios.chunks():
        links = links_of(fitted.predictor, chunk.scores, chunk.along)
        by_link = fitted.predictor.family.slopes(links) * chunk.shares[:, None, None]
        for part in parts:
            if isinstance(part, _Slope):
                part.add(chunk, links, by_link)
            else:
                part.add(chunk)

    effects = [effect for part in parts for effect in part.effects()]
    estimates = np.array([effect.estimate for effect in effects]).T.ravel()
    errors = np.array([np.linalg.norm(effect.gradient @ root, axis=1) for effect in effects])
    if scenarios.cone:  # a change between two probabilities of exactly 0 or 1 is not known exactly
        errors[errors == 0] = np.nan
    index: pd.Index[Any] = pd.Index([effect.name for effect in effects])
    if not family.is_two_class:
        index = pd.MultiIndex.from_product([family.classes, index], names=["class", "variable"])
    columns = wald_columns(estimates, errors.T.ravel(), level, fitted.estimator.has_tests)
    notes = [effect.note for effect in effects] + cautions(fitted, level)
    return with_notes(pd.DataFrame(columns, index), notes)


def _plain_columns(fitted: Fitted) -> dict[str, int]:
    """The variables that enter the model only as a column of their own, and where that is."""
    terms, encoder = model_terms(fitted), fitted.predictor.encoder

    def is_column(name: str) -> bool:
        return encoder is None or isinstance(encoder.structure.factors[name].expression, Column)

    simple = [len(t.factors) == len(t.positions) == 1 and is_column(*t.factors) for t in terms]
    places = {t.variables[0]: int(t.positions[0]) for t, s in zip(terms, simple, strict=True) if s}
    tangled = {v for t, s in zip(terms, simple, strict=True) if not s for v in t.variables}
    return {variable: place for variable, place in places.items() if variable not in tangled}


class _Changes(Means):
    """The change in mean probability from the first of `values` to each of the others."""

    def __init__(
        self, scenarios: Scenarios, variable: str, values: list[Any], names: list[str]
    ) -> None:
        super().__init__(scenarios, variable, values)
        self._names = names

    def effects(self) -> list[Effect]:
        means, gradients = (
            self.means[:, self._scenarios.predictor.family.shown_classes],
            self.gradients,
        )
        return [
            Effect(
                name,
                means[j] - means[0],
                gradients[j] - gradients[0],
                self.notes.get(j, self.notes.get(0)),
            )
            for j, name in enumerate(self._names, 1)
        ]


def _level_changes(scenarios: Scenarios, variable: str) -> _Changes:
    encoder, levels = scenarios.part(variable), scenarios.levels(variable)
    factors = encoder.structure.factors
    named = (
        name for name in encoder.state.categories if factors[name].expression == Column(variable)
    )
    factor, baseline = next(named, variable), encoder.baselines.get(variable, levels[0])
    others = [level for level in levels if level != baseline]
    names = [f"{factor}[T.{level}]" for level in others]
    return _Changes(scenarios, variable, [baseline, *others], names)


class _Slope:
    """The mean derivative of the probabilities by one numeric variable, added up chunk by chunk."""

    def __init__(self, scenarios: Scenarios, variable: str, column: int | None) -> None:
        self._scenarios, self._variable, self._column = scenarios, variable, column
        gradient = scenarios.blank(1)[1][0]
        self.effect = Effect(variable, np.zeros(len(gradient)), gradient)
        if column is not None:
            return
        functions, jumps = _functions_of(scenarios, variable)
        if jumps:
            self._give_up(NO_SLOPE)
        self._kind, self._numbers = scenarios.kind(variable), scenarios.numbers(variable)
        spreads = [self._numbers.std(), np.ptp(np.quantile(self._numbers, [0.25, 0.75]))]
        self._spread = min(filter(None, spreads), default=1.0)
        self._is_steep = bool(functions & STEEP_NEAR_ZERO)

    def _give_up(self, why: str) -> None:
        name, estimate, gradient, _ = self.effect
        self.effect = Effect(name, estimate + np.nan, gradient + np.nan, why.format(repr(name)))

    def effects(self) -> list[Effect]:
        return [self.effect]

    def add(self, chunk: Chunk, links: Floats, by_link: Floats) -> None:
        if self.effect.note:
            return
        if (rates := self._column_rates(chunk)) is None:
            return self._give_up(NO_SLOPE)
        if not self._scenarios.is_estimable(rates):
            return self._give_up(NOT_ESTIMABLE)
        predictor, (_, estimate, gradient, _) = self._scenarios.predictor, self.effect
        if (cone := self._scenarios.cone) and not cone.has_finite_slopes(predictor, rates, links):
            return self._give_up(NO_FINITE_SLOPE)
        along = scores_of(rates, predictor.coef)
        estimate += (predictor.family.links(along, 0.0)[..., None] * by_link).sum(axis=(0, 1))
        bends = (
            predictor.family.slopes(links, predictor.family.links(along, 0.0))
            * chunk.shares[:, None, None]
        )
        gradient += summed_gradient(predictor, chunk.matrix, bends)
        size = predictor.coef.size  # the cutpoints' own columns do not change with the variable
        gradient[:, :size] += summed_gradient(predictor, rates, by_link)[:, :size]

    def _column_rates(self, chunk: Chunk) -> Matrix | None:
        """The derivative of each of the model's columns by the variable."""
        if self._column is not None:
            return one_column(np.ones(len(chunk.shares)), self._column, chunk.matrix.shape[1])
        numbers = self._numbers[chunk.rows]
        scale = np.full(len(numbers), self._spread)
        if self._is_steep:
            scale = np.where(numbers == 0, scale, np.minimum(scale, np.abs(numbers)))
        steps = np.exp2(np.round(np.log2(STEP * scale)))  # a power of two is added exactly
        up, down = (
            self._scenarios.terms(chunk, self._variable, as_kind(numbers + move, self._kind))
            for move in (steps, -steps)
        )
        return None if up is None or down is None else scale_rows(up - down, 0.5 / steps)


def _functions_of(scenarios: Scenarios, variable: str) -> tuple[set[str], bool]:
    """The functions that the formula applies to `variable`, and whether any makes it jump."""
    encoder = scenarios.part(variable)
    factors = [f for f in encoder.structure.factors.values() if variable in f.variables]
    nodes = (node for factor in factors for node in walk(factor.expression))
    calls = [node for node in nodes if isinstance(node, Call) and variable in variables_of(node)]
    functions = {call.function for call in calls}
    is_binned = any(factor.name in encoder.state.categories for factor in factors)
    return functions, is_binned or bool(functions & JUMPING) or any(map(is_boolean, calls))
