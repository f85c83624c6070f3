"""The mean probability as one variable is set to each of several values in every row."""

from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import as_numbers
from logitkit.errors import DataError, UnavailableError
from logitkit.estimators.covariance import quantile
from logitkit.fitted.fitted import Fitted
from logitkit.inference.conditions import why_no_probability_intervals
from logitkit.inference.noted import NotedFrame
from logitkit.inference.probabilities import (
    class_column,
    log_odds,
    probability_limits,
)
from logitkit.inference.scenarios import NOT_ESTIMABLE, Means, Scenarios, as_kind

GRID = 25
SEPARATED = "Between the separated classes, other probabilities would fit the data just as well."
CERTAIN = (
    "The classes are separated, so these are limits in which some probabilities are exactly 0 or "
    "1. Those have no Wald interval, and add nothing to a standard error although they are "
    "uncertain too. lk.Firth() allows for that."
)
REWEIGHTED = (
    "Class weights were applied, so these probabilities are not those of the observed data."
)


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
    return NotedFrame.of(pd.DataFrame(table), notes)


def cautions(fitted: Fitted, level: float) -> list[str | None]:
    """What a reader must know of any probability and its interval."""
    is_limit = not why_no_probability_intervals(fitted)
    return [
        (CERTAIN if is_limit else SEPARATED) if fitted.facts.separation else None,
        REWEIGHTED if fitted.facts.class_weighted else None,
        fitted.covariance_caution(level),
    ]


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
