"""Effects on the mean probability of the training rows, with delta-method errors."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, as_numbers
from logitkit.design.design import Matrix, scale_rows
from logitkit.errors import DataError, UnavailableError, require_one_of
from logitkit.estimators.covariance import quantile, quantiles
from logitkit.estimators.pooling import pool_scalars
from logitkit.fitted.fitted import Fitted
from logitkit.formula.expression import Binned, Call, Column, is_boolean, variables_of, walk
from logitkit.inference.averaged import AveragedModel
from logitkit.inference.conditions import probability_cautions, refuse, with_notes
from logitkit.inference.crossing import Step
from logitkit.inference.intervals import wald_frame
from logitkit.inference.probabilities import log_odds, probability_columns
from logitkit.inference.scenarios import Rows, Scenarios, as_kind, one_column
from logitkit.inference.terms import model_terms, require_variable
from logitkit.text import preview

NOT_ESTIMABLE = (
    "Aliased columns tie {} to other terms, so the data cannot say what changing it alone does. "
    "See `aliased_with`."
)
NO_LIMIT = (
    "The classes are separated, and the data does not determine what changing {} does to some "
    "rows. lk.Firth() gives finite estimates."
)
OVER_GROUPS = "Probabilities are averaged over the distribution of the groups' effects."
NO_STEP = "A term is undefined one unit above some values of {}, so use `effect` for it."
RATIOS = (
    "Ratios of mean probabilities: against the baseline for a level, 1 against 0 for a variable of "
    "zeros and ones, and otherwise for one unit more. Intervals and tests are on the log scale."
)
GRID = 25  # values of a numeric variable: enough for a smooth curve
# Columns are differenced over this share of the variable's spread, which leaves 8 digits.
STEP = 1e-4
JUMPING = {"sign", "floor", "ceil", "trunc", "round", "//", "%"}
STEEP_NEAR_ZERO = {"log", "log2", "log10", "sqrt", "cbrt", "power", "/"}
NO_SLOPE = "A term jumps or has no slope at some values of {}, so use `effect` for it."
NO_FINITE_SLOPE = (
    "The classes are separated, and the slope in {} has no finite limit. Use `effect` for it or, "
    "if it is 0 or 1, discrete=True."
)


class Estimates(NamedTuple):
    """Functions of a fit's coefficients, with their delta-method errors."""

    values: Floats
    errors: Floats
    df: Floats | float
    notes: list[str | None]

    @classmethod
    def of(cls, fitted: Fitted, values: Floats, gradients: Floats, notes: list[Any]) -> "Estimates":
        root = fitted.covariance().require_root()
        if averaged := AveragedModel.of(fitted):
            root = averaged.root(root)
        errors = np.linalg.norm(gradients @ root, axis=-1)
        return cls(values, errors, fitted.covariance().df_of(gradients), notes)


def pooled(fitted: Fitted, each: list[Estimates]) -> Estimates:
    """Combine the estimates of a model's `members`: by Rubin's rules, if there are several."""
    if len(each) == 1:
        return each[0]
    values, errors, df, notes = zip(*each, strict=True)
    complete = np.minimum(sum(df) / len(df), fitted.covariance().df)
    return Estimates(*pool_scalars(np.array(values), np.array(errors), complete), [*chain(*notes)])


def _plain_columns(fitted: Fitted) -> dict[str, int]:
    """The variables that enter the model only as a column of their own, and where that is."""
    terms, encoder = model_terms(fitted), fitted.predictor.encoder

    def is_column(name: str) -> bool:
        return encoder is None or isinstance(encoder.structure.factors[name].expression, Column)

    simple = [len(t.factors) == len(t.positions) == 1 and is_column(*t.factors) for t in terms]
    places = {t.variables[0]: int(t.positions[0]) for t, s in zip(terms, simple, strict=True) if s}
    tangled = {v for t, s in zip(terms, simple, strict=True) if not s for v in t.variables}
    tangled.update(averaged.variables if (averaged := AveragedModel.of(fitted)) else ())
    return {variable: place for variable, place in places.items() if variable not in tangled}


class _Means:
    """The mean probabilities (values x classes) with `variable` at each of `values`.

    With `are_steps`, the values are added to each row's own. The means are NaN where `notes` say
    why. `gradients` are those of the shown classes.
    """

    def __init__(
        self, scenarios: Scenarios, variable: str, values: list[Any], are_steps: bool = False
    ) -> None:
        self._scenarios, self._variable, self._values = scenarios, variable, values
        self._own = scenarios.numbers(variable) if are_steps else None
        self.means = np.zeros((len(values), len(scenarios.predictor.family.classes)))
        self.gradients = np.zeros((len(values), *scenarios.gradient_shape))
        self.notes: dict[int, str] = {}

    def add(self, rows: Rows) -> None:
        scenarios, variable, predictor = self._scenarios, self._variable, rows.predictor
        observed, cone = scenarios.terms(rows, variable), scenarios.cone
        for place, value in enumerate(self._values):
            if self._own is not None:
                value = as_kind(self._own[rows.places] + value, scenarios.kind(variable))
            if (terms := scenarios.terms(rows, variable, value)) is None:
                if self._own is not None:
                    self.means[place] = self.gradients[place] = np.nan
                    self.notes[place] = NO_STEP.format(repr(variable))
                    continue
                raise DataError(
                    f"A term of the model is undefined where {variable!r} is {preview([value])}. "
                    "Leave that out of `values`."
                )
            is_estimable = scenarios.is_estimable(change := terms - observed)
            if is_estimable and (
                not cone or cone.determines(predictor, rows.matrix + change).all()
            ):
                moved = rows.changed(change)
                self.means[place] += rows.shares @ predictor.probabilities(
                    moved.scores, moved.along
                )
                if self.gradients.size:
                    self.gradients[place] += moved.gradient(moved.slopes, change)
            else:
                self.means[place] = self.gradients[place] = np.nan
                why = NO_LIMIT if is_estimable else NOT_ESTIMABLE
                self.notes[place] = why.format(repr(variable))

    def effects(self) -> tuple[Floats, Floats]:
        """The change from the first of the values to each of the others, and its gradient."""
        means = self.means[:, self._scenarios.predictor.family.shown_classes]
        return means[1:] - means[0], self.gradients[1:] - self.gradients[0]

    def log_ratios(self) -> tuple[Floats, Floats]:
        """As `effects`, for the logarithms of the means. Separation can make a mean exactly 0."""
        means = self.means[:, self._scenarios.predictor.family.shown_classes]
        with np.errstate(divide="ignore", invalid="ignore"):
            logs, gradients = np.log(means), self.gradients / means[..., None]
            return logs[1:] - logs[0], gradients[1:] - gradients[0]


class _Slope:
    """The mean derivative of the probabilities by a numeric variable, which may be one `column`."""

    def __init__(self, scenarios: Scenarios, variable: str, column: int | None) -> None:
        self._scenarios, self._variable, self._column = scenarios, variable, column
        self._gradient = np.zeros(scenarios.gradient_shape)
        self._estimate = np.zeros(len(self._gradient))
        self.notes: dict[int, str] = {}
        if column is not None:
            return
        encoders = [
            scenarios.part(variable),
            *(scenarios.averaged.encoders if scenarios.averaged else ()),
        ]
        factors = [
            f for one in encoders for f in one.structure.factors.values() if variable in f.variables
        ]
        nodes = (node for factor in factors for node in walk(factor.expression))
        calls = [
            node for node in nodes if isinstance(node, Call) and variable in variables_of(node)
        ]
        functions = {call.function for call in calls}
        is_binned = any(f.name in one.state.categories for f in factors for one in encoders)
        is_binned |= any(isinstance(factor.expression, Binned) for factor in factors)
        if is_binned or functions & JUMPING or any(map(is_boolean, calls)):
            self._give_up(NO_SLOPE)
            return
        self._kind, self._numbers = scenarios.kind(variable), scenarios.numbers(variable)
        spreads = [self._numbers.std(), np.ptp(np.quantile(self._numbers, [0.25, 0.75]))]
        self._spread = min(filter(None, spreads), default=1.0)
        self._is_steep = bool(functions & STEEP_NEAR_ZERO)

    def _give_up(self, why: str) -> None:
        self._estimate[:] = self._gradient[:] = np.nan
        self.notes[0] = why.format(repr(self._variable))

    def add(self, rows: Rows) -> None:
        predictor, family, cone = rows.predictor, rows.predictor.family, self._scenarios.cone
        if self.notes:
            return
        if (rates := self._column_rates(rows)) is None:
            return self._give_up(NO_SLOPE)
        if not self._scenarios.is_estimable(rates):
            return self._give_up(NOT_ESTIMABLE)
        if cone and not cone.has_finite_slopes(predictor, rates, rows.links):
            return self._give_up(NO_FINITE_SLOPE)
        link_rates = family.links(rates @ predictor.coef.T, 0.0)
        self._estimate += (link_rates[..., None] * rows.slopes).sum(axis=(0, 1))
        curvatures = family.slopes(rows.links, link_rates) * rows.shares[:, None, None]
        self._gradient += rows.gradient(curvatures, rates)

    def _column_rates(self, rows: Rows) -> Matrix | None:
        """The derivative of each of the model's columns by the variable."""
        if self._column is not None:
            return one_column(np.ones(len(rows.shares)), self._column, rows.matrix.shape[1])
        numbers = self._numbers[rows.places]
        scale = np.full(len(numbers), self._spread)
        if self._is_steep:
            scale = np.where(numbers == 0, scale, np.minimum(scale, np.abs(numbers)))
        steps = np.exp2(np.round(np.log2(STEP * scale)))  # a power of two is added exactly
        values = (as_kind(numbers + move, self._kind) for move in (steps, -steps))
        up, down = (self._scenarios.terms(rows, self._variable, moved) for moved in values)
        return None if up is None or down is None else scale_rows(up - down, 0.5 / steps)

    def effects(self) -> tuple[Floats, Floats]:
        return self._estimate[None], self._gradient[None]


def effect_table(fitted: Fitted, variable: str, values: Any, level: float) -> pd.DataFrame:
    """The mean probability with `variable` set to each of `values` in every training row."""
    quantile(level)
    members = iter(fitted.members())
    scenarios = Scenarios(next(members), "`effect`")
    require_variable(fitted, variable, f"The model has no variable {variable!r}.")
    values = _default_values(scenarios, variable) if values is None else values
    values = list(values) if pd.api.types.is_list_like(values) else [values]
    if not values or not all(pd.api.types.is_scalar(value) and pd.notna(value) for value in values):
        raise DataError(f"`values` must list one or more values of {variable!r}, none missing.")
    if fitted.predictor.encoder is None:
        values = as_numbers("`values`", np.array(values)).tolist()
    each = chain([scenarios], (Scenarios(member, "`effect`") for member in members))
    curves = [_curve(one, variable, values) for one in each]
    means = np.mean([means for means, _ in curves], axis=0)
    _, errors, df, notes = pooled(fitted, [found for _, found in curves])
    reach = quantiles(level, df) * errors
    columns = probability_columns(fitted, means, *log_odds(fitted.predictor, means, reach))
    repeated = [value for value in values for _ in fitted.family.shown_classes]
    notes += _cautions(fitted, level)
    return with_notes(pd.DataFrame({"value": repeated, **columns}), notes)


def _curve(scenarios: Scenarios, variable: str, values: list[Any]) -> tuple[Floats, Estimates]:
    """The mean probabilities of all the classes, and those of the shown ones with their errors."""
    fitted = scenarios.fitted
    scenarios.average([curve := _Means(scenarios, variable, values)])
    not_estimable = NOT_ESTIMABLE.format(repr(variable))
    if list(curve.notes.values()).count(not_estimable) == len(values):
        raise UnavailableError(not_estimable)
    shown, notes = curve.means[:, fitted.family.shown_classes], [*curve.notes.values()]
    if reason := scenarios.why_no_errors:
        return curve.means, Estimates(shown, shown + np.nan, np.inf, [reason, *notes])
    return curve.means, Estimates.of(fitted, shown, curve.gradients, notes)


def _default_values(scenarios: Scenarios, variable: str) -> list[Any]:
    if (kind := scenarios.kind(variable)) in ("category", "boolean"):
        return scenarios.levels(variable) if kind == "category" else [False, True]
    numbers, factors = np.unique(scenarios.numbers(variable)), scenarios.binned(variable)
    encoder = scenarios.predictor.encoder
    learned = [encoder.state.bins[factor.name] for factor in factors] if encoder else []
    special = [code for bins in learned for code in bins.values]
    usual = numbers[np.isfinite(numbers) & ~np.isin(numbers, special)]
    grid = numbers = usual if len(usual) else numbers[np.isfinite(numbers)]
    if len(numbers) > GRID:
        grid = np.linspace(numbers[0], numbers[-1], GRID)
        if learned:  # the values on both sides of each edge show its step
            beside = np.searchsorted(numbers, np.concatenate([bins.edges for bins in learned]))
            places = np.r_[0, beside - 1, beside, beside + 1, len(numbers)]
            steps = numbers[np.unique(places.clip(0, len(numbers) - 1))]
            grid = steps if scenarios.bin_values(variable) else np.union1d(grid, steps)
    return list(pd.Series(as_kind(grid, kind)))


def marginal_effects_table(
    fitted: Fitted,
    level: float,
    discrete: bool,
    scale: str = "difference",
    steps: Mapping[str, list[Step]] = {},
) -> pd.DataFrame:
    """Average marginal effects: a slope for a number, and a change for a level or a boolean.

    A variable in `steps` has a row for each of those changes instead.
    """
    quantile(level)
    require_one_of("scale", scale, ("difference", "ratio"))
    found = [
        _marginal_effects(member, discrete, scale == "ratio", steps) for member in fitted.members()
    ]
    estimates, errors, df, notes = pooled(fitted, [effects for _, effects in found])
    table = wald_frame(fitted, estimates, errors, df, level, found[0][0])
    if scale == "ratio":
        table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
        table["se"] *= table["estimate"]
        notes.insert(0, RATIOS)
    notes += _cautions(fitted, level)
    return with_notes(table, notes)


def _cautions(fitted: Fitted, level: float) -> list[str | None]:
    return [*probability_cautions(fitted, level), OVER_GROUPS if fitted.predictor.random else None]


def _rests_on_a_bound(fitted: Fitted, names: list[str], variables: list[str]) -> list[bool]:
    """An error that takes a variable's own coefficient as known would be far too small."""
    coef, columns = fitted.predictor.coef, fitted.predictor.names
    is_held = (fitted.active[: coef.size] != "").reshape(coef.shape).any(axis=0)
    terms = [term for term in model_terms(fitted) if is_held[term.positions].any()]
    held = {variable for term in terms for variable in term.variables}
    # A level of a category rests on its own column alone, unless the category is in other terms.
    crossed = {variable for term in terms if term.levels is None for variable in term.variables}
    free = {name for name, at_bound in zip(columns, is_held, strict=True) if not at_bound}
    pairs = zip(names, variables, strict=True)
    return [own in crossed or (own in held and name not in free) for name, own in pairs]


def _marginal_effects(
    fitted: Fitted, discrete: bool, as_ratios: bool, steps: Mapping[str, list[Step]]
) -> tuple["pd.Index[Any]", Estimates]:
    scenarios, family = Scenarios(fitted, "`marginal_effects`"), fitted.family
    refuse(scenarios.why_no_errors)
    plain = _plain_columns(fitted)
    parts: list[_Means | _Slope] = []
    names: list[str] = []
    for variable in scenarios.variables:
        kind = scenarios.kind(variable)
        if own := steps.get(variable):
            values = [own[0].start, *(step.end for step in own)]
            if kind in ("date", "duration") and not own[0].is_shift:
                values = list(pd.Series(as_kind(np.array(values), kind)))
            names += [step.key for step in own]
            parts.append(_Means(scenarios, variable, values, own[0].is_shift))
            continue
        if kind == "category":
            encoder, levels = scenarios.part(variable), scenarios.levels(variable)
            factors, categories = encoder.structure.factors, encoder.state.categories
            named = (name for name in categories if factors[name].expression == Column(variable))
            factor, baseline = next(named, variable), encoder.baselines.get(variable, levels[0])
            others = [other for other in levels if other != baseline]
            names += [f"{factor}[T.{other}]" for other in others]
            parts.append(_Means(scenarios, variable, [baseline, *others]))
            continue
        if by_bin := scenarios.bin_values(variable):
            names += [*by_bin][1:]
            parts.append(_Means(scenarios, variable, [*by_bin.values()]))
            continue
        names.append(variable)
        if kind == "boolean" or (
            (discrete or as_ratios) and np.isin(scenarios.numbers(variable), (0, 1)).all()
        ):
            parts.append(_Means(scenarios, variable, [0, 1]))
        elif as_ratios:
            parts.append(_Means(scenarios, variable, [0, 1], are_steps=True))
        else:
            parts.append(_Slope(scenarios, variable, plain.get(variable)))
    scenarios.average(parts)

    changes = [
        part.log_ratios() if as_ratios and isinstance(part, _Means) else part.effects()
        for part in parts
    ]
    effects = [effect for change in changes for effect in zip(*change, strict=True)]
    estimates = np.array([estimate for estimate, _ in effects]).T.ravel()
    gradients: Floats = np.array([gradient for _, gradient in effects]).reshape(
        -1, *scenarios.gradient_shape
    )
    gradients = gradients.transpose(1, 0, 2).reshape(len(estimates), scenarios.gradient_shape[1])
    notes = [note for part in parts for note in part.notes.values()]
    found = Estimates.of(fitted, estimates, gradients, notes)
    if scenarios.cone:  # a change between two probabilities of exactly 0 or 1 is not known exactly
        found.errors[found.errors == 0] = np.nan
    if fitted.facts.active:
        owners = np.repeat(scenarios.variables, [len(change[0]) for change in changes]).tolist()
        found.errors[np.resize(_rests_on_a_bound(fitted, names, owners), len(estimates))] = np.nan
    index: pd.Index[Any] = pd.Index(names)
    if not family.is_two_class:
        index = pd.MultiIndex.from_product([family.classes, index], names=["class", "variable"])
    return index, found
