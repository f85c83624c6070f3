"""The mean probability as one variable is set to each of several values in every row."""

from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.errors import DataError, UnavailableError
from logitkit.fitting.features import as_numbers
from logitkit.inference.conditions import why_no_probability_intervals
from logitkit.inference.covariance import covariance_root
from logitkit.inference.noted import NotedFrame
from logitkit.inference.probabilities import (
    class_column,
    log_odds,
    probability_limits,
    shown_classes,
)
from logitkit.inference.scenarios import Scenarios, as_kind
from logitkit.inference.wald import normal_quantile
from logitkit.results.fitted import Fitted
from logitkit.text import preview

GRID = 25
SEPARATED = "Between the separated classes, other probabilities would fit the data just as well."
NOT_ESTIMABLE = (
    "Aliased columns tie {} to other terms, so the data cannot say what changing it alone does. "
    "See `aliased_with`."
)
REWEIGHTED = (
    "Class weights were applied, so these probabilities are not those of the observed data."
)


def effect_table(fitted: Fitted, variable: str, values: Any, level: float) -> pd.DataFrame:
    normal_quantile(level)
    scenarios, predictor = Scenarios(fitted, "`effect`"), fitted.predictor
    scenarios.require(variable)
    values = _default_values(scenarios, variable) if values is None else _listed(variable, values)
    if predictor.encoder is None:
        values = as_numbers("`values`", np.array(values)).tolist()
    reason = why_no_probability_intervals(fitted)
    means, gradients = mean_probabilities(scenarios, variable, values, not reason)
    is_unknown = np.isnan(means[:, 0])
    if is_unknown.all():
        raise UnavailableError(NOT_ESTIMABLE.format(repr(variable)))
    errors = np.full(gradients.shape[:2], np.nan)
    if not reason:
        errors = np.linalg.norm(gradients @ covariance_root(fitted), axis=-1)
    shown = shown_classes(predictor)
    table = {
        "value": [value for value in values for _ in shown],
        **class_column(predictor, len(values)),
        "probability": means[:, shown].ravel(),
        **probability_limits(*log_odds(predictor, means, errors), level),
    }
    notes = [
        reason,
        NOT_ESTIMABLE.format(repr(variable)) if is_unknown.any() else None,
        SEPARATED if fitted.facts.separation else None,
        REWEIGHTED if fitted.facts.class_weighted else None,
    ]
    return NotedFrame.of(pd.DataFrame(table), notes)


def mean_probabilities(
    scenarios: Scenarios, variable: str, values: list[Any], with_gradient: bool
) -> tuple[Floats, Floats]:
    """Return values x classes, and its gradients. NaN for a value that is not estimable."""
    means, gradients = scenarios.blank(len(values), with_gradient)
    for chunk in scenarios.chunks():
        for place, value in enumerate(values):
            matrix = scenarios.changed(chunk, variable, value)
            if matrix is None:
                raise DataError(
                    f"A term of the model is undefined where {variable!r} is {preview([value])}. "
                    "Leave that out of `values`."
                )
            mean, gradient = scenarios.average(chunk, matrix, with_gradient)
            is_estimable = scenarios.is_estimable(matrix - chunk.matrix)
            means[place] += mean if is_estimable else np.nan
            gradients[place] += gradient if is_estimable else np.nan
    return means, gradients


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
