"""Effects on the mean probability of the training rows, with delta-method errors."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, as_numbers
from logitkit.errors import DataError, UnavailableError, require_one_of
from logitkit.estimators.covariance import quantile
from logitkit.fitted.fitted import Fitted
from logitkit.formula.expression import Column
from logitkit.inference.averaged import AveragedModel
from logitkit.inference.averages import NOT_ESTIMABLE, Average, Means, Slope, means_at
from logitkit.inference.conditions import (
    probability_cautions,
    refuse,
    why_no_probability_errors,
    with_notes,
)
from logitkit.inference.estimands import Estimand, Estimates, infer, pool
from logitkit.inference.probabilities import as_log_odds, probability_columns
from logitkit.inference.reference_grid import Step
from logitkit.inference.scenarios import Scenarios, as_kind
from logitkit.inference.terms import model_terms, require_variable

GRID = 25  # values of a numeric variable: enough for a smooth curve
OVER_GROUPS = "Probabilities are averaged over the distribution of the groups' effects."
RATIOS = (
    "Ratios of mean probabilities: against the baseline for a level, 1 against 0 for a variable of "
    "zeros and ones, and otherwise for one unit more. Intervals and tests are on the log scale."
)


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
    found = as_log_odds(pool(fitted, [found for _, found in curves]), means)
    repeated = [value for value in values for _ in fitted.family.shown_classes]
    table = pd.DataFrame({"value": repeated, **probability_columns(found, means, level)})
    return with_notes(table, [*found.notes, *_cautions(fitted, level)])


def _curve(scenarios: Scenarios, variable: str, values: list[Any]) -> tuple[Floats, Estimates]:
    """The mean probabilities of all the classes, and those of the shown ones with their errors."""
    scenarios.average([curve := means_at(scenarios, variable, values)])
    if curve.is_aliased.all():
        raise UnavailableError(NOT_ESTIMABLE.format(repr(variable)))
    return curve.means, infer(scenarios.fitted, curve.estimand())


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
    as_ratios = scale == "ratio"
    each = [_marginal_effects(member, discrete, as_ratios, steps) for member in fitted.members()]
    names, found = each[0][0], pool(fitted, [effects for _, effects in each])
    table = found.exponentiated_table(level) if as_ratios else found.table(level)
    if fitted.family.is_two_class:
        table.index = pd.Index(names)
    else:
        classes = fitted.family.classes
        table = table.iloc[np.arange(len(table)).reshape(-1, len(classes)).T.ravel()]
        table.index = pd.MultiIndex.from_product([classes, names], names=["class", "variable"])
    notes = [RATIOS if as_ratios else None, *found.notes, *_cautions(fitted, level)]
    return with_notes(table, notes)


def _cautions(fitted: Fitted, level: float) -> list[str | None]:
    return [*probability_cautions(fitted, level), OVER_GROUPS if fitted.predictor.random else None]


def _marginal_effects(
    fitted: Fitted, discrete: bool, as_ratios: bool, steps: Mapping[str, list[Step]]
) -> tuple[list[str], Estimates]:
    """The names of the effects, and their estimates for the shown classes of one after another."""
    scenarios = Scenarios(fitted, "`marginal_effects`")
    refuse(why_no_probability_errors(fitted))
    plain = _plain_columns(fitted)
    names: list[str] = []
    averages: list[Average] = []
    for variable in scenarios.variables:
        if changes := _changes(scenarios, variable, steps.get(variable)):
            names += changes[0]
            averages.append(changes[1])
            continue
        names.append(variable)
        if scenarios.kind(variable) == "boolean" or (
            (discrete or as_ratios) and np.isin(scenarios.numbers(variable), (0, 1)).all()
        ):
            averages.append(Means(scenarios, variable, [0, 1]))
        elif as_ratios:
            averages.append(Means(scenarios, variable, [0, 1], are_steps=True))
        else:
            averages.append(Slope(scenarios, variable, plain.get(variable)))
    if not averages:
        return names, infer(fitted, Estimand(np.empty(0), None))
    scenarios.average(averages)

    def effects(average: Average) -> Estimand:
        estimand, classes = average.estimand(), len(fitted.family.shown_classes)
        if isinstance(average, Slope):
            return estimand
        later = np.arange(classes, len(estimand.values))
        scaled = estimand.logarithms() if as_ratios else estimand
        return scaled.differences(later, later % classes)

    return names, infer(fitted, Estimand.stacked([effects(one) for one in averages]))


def _changes(
    scenarios: Scenarios, variable: str, steps: list[Step] | None
) -> tuple[list[str], Means] | None:
    """For a variable with `steps`, levels or bins: a name for each change from the first mean."""
    kind = scenarios.kind(variable)
    if steps:
        values = [steps[0].start, *(step.end for step in steps)]
        if kind in ("date", "duration") and not steps[0].is_shift:
            values = list(pd.Series(as_kind(np.array(values), kind)))
        return [step.key for step in steps], Means(scenarios, variable, values, steps[0].is_shift)
    if kind == "category":
        encoder, levels = scenarios.part(variable), scenarios.levels(variable)
        factors, categories = encoder.structure.factors, encoder.state.categories
        named = (name for name in categories if factors[name].expression == Column(variable))
        factor, baseline = next(named, variable), encoder.baselines.get(variable, levels[0])
        others = [other for other in levels if other != baseline]
        names = [f"{factor}[T.{other}]" for other in others]
        return names, means_at(scenarios, variable, [baseline, *others])
    if by_bin := scenarios.bin_values(variable):
        return [*by_bin][1:], Means(scenarios, variable, [*by_bin.values()])
    return None
