"""Average marginal effects, with delta-method errors."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.design.design import Matrix
from logitkit.design.explicit import scale_rows
from logitkit.estimators.covariance import quantile
from logitkit.fitted.fitted import Fitted
from logitkit.formula.expression import Call, Column, is_boolean, variables_of, walk
from logitkit.inference.conditions import refuse
from logitkit.inference.effect import cautions
from logitkit.inference.noted import NotedFrame
from logitkit.inference.probabilities import (
    links_of,
    scores_of,
    summed_gradient,
)
from logitkit.inference.scenarios import NOT_ESTIMABLE, Chunk, Means, Scenarios, as_kind, one_column
from logitkit.inference.terms import model_terms
from logitkit.inference.wald import wald_columns

# Columns are differenced over this share of the variable's spread, which leaves 8 digits.
STEP = 1e-4
JUMPING = {"sign", "floor", "ceil", "trunc", "round", "//", "%"}
STEEP_NEAR_ZERO = {"log", "log2", "log10", "sqrt", "cbrt", "power", "/"}
NO_SLOPE = "A term jumps or has no slope at some values of {}, so use `effect` for it."
NO_FINITE_SLOPE = (
    "The classes are separated, and the slope in {} has no finite limit. Use `effect` for it or, "
    "if it is 0 or 1, discrete=True."
)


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
    return NotedFrame.of(pd.DataFrame(columns, index), notes)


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
