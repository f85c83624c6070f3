"""Averages for a variable that shares no term with another, which need no new model matrix.

Setting such a variable to a value gives every row the same numbers in that variable's columns. So
only the values are encoded, once, and each row's linear predictor is shifted.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander

from logitkit.arrays import Floats, Integers
from logitkit.design.design import Matrix, as_dense
from logitkit.inference.averages import Added, Average, Means, Slope, Sums
from logitkit.inference.rows import Rows
from logitkit.inference.scenarios import Scenarios

# Interpolated means are right to about this share of the largest of them.
INTERPOLATED = 1e-14
# The number of Chebyshev nodes is this many more than the predicted rate of convergence requires.
FEWEST_NODES = 4


def means_at(scenarios: Scenarios, variable: str, values: list[Any]) -> Average:
    """The mean probabilities with `variable` at each of `values`, by the cheapest method."""
    columns = scenarios.additive_columns(variable)
    if columns is None or (settings := scenarios.columns_at(variable, values)) is None:
        return Means(scenarios, variable, values)
    if len(columns) == 1 and not scenarios.averaged:
        numbers = as_dense(settings).ravel()
        # The logistic function has poles at a distance of pi from the real line. With `reach`, half
        # the range of the log-odds, that fixes the factor by which each further node cuts the
        # interpolation error (Bernstein's ellipse).
        reach = np.ptp(numbers) / 2 * np.abs(scenarios.predictor.coef[:, columns]).max()
        rate = math.asinh(math.pi / (reach + 1))
        count = FEWEST_NODES + math.ceil(-math.log(INTERPOLATED) / rate)
        # The interpolation error is small only relative to the largest mean. That is enough for the
        # many levels of a category, but not for the far tail of a curve.
        if scenarios.kind(variable) == "category" and reach > 0 and count < len(values):
            return InterpolatedMeans(scenarios, variable, columns, numbers, count)
    return AdditiveMeans(scenarios, variable, columns, settings)


def means_after(scenarios: Scenarios, variable: str, steps: list[float]) -> Average:
    """The mean probabilities with each of `steps` added to every row's own `variable`."""
    columns = scenarios.additive_columns(variable)
    if columns is None or scenarios.plain_column(variable) is None:
        return Means(scenarios, variable, steps, are_steps=True)
    settings = np.array(steps, np.float64)[:, None]
    return AdditiveMeans(scenarios, variable, columns, settings, are_steps=True)


def mean_slope(scenarios: Scenarios, variable: str, spread: float) -> Average:
    """The mean derivative of the probabilities by `variable`. See `Slope` for the `spread`."""
    column = scenarios.plain_column(variable)
    if column is None or scenarios.additive_columns(variable) is None:
        return Slope(scenarios, variable, column, spread)
    return ColumnSlope(scenarios, variable, column)


class AdditiveMeans(Average):
    """The mean probabilities with some `columns` set to each row of `settings`.

    With `are_steps`, the settings are added to each row's own.
    """

    def __init__(
        self,
        scenarios: Scenarios,
        variable: str,
        columns: Integers,
        settings: Matrix,
        are_steps: bool = False,
    ) -> None:
        super().__init__(scenarios, variable, settings.shape[0])
        self._columns, self._settings, self._are_steps = columns, settings, are_steps

    def _add(self, sums: Sums, rows: Rows) -> Iterator[Added]:
        predictor, columns, start = rows.predictor, self._columns, rows.finite
        if not self._are_steps:
            own = np.zeros_like(predictor.coef)
            own[:, columns] = predictor.coef[:, columns]
            start = start - rows.matrix @ own.T
        for place, shift in enumerate(self._settings @ predictor.coef[:, columns].T):
            moved = replace(rows, finite=start + shift)
            sums.probabilities[place] = rows.shares @ moved.predictions
            if not sums.gradients.size:
                continue
            sums.gradients[place] = moved.gradient(moved.slopes)
            by_coefficient = rows.coefficients_of(sums.gradients[place])
            if not self._are_steps:
                by_coefficient[..., columns] = 0.0
            setting = as_dense(self._settings[place : place + 1])
            by_coefficient[..., columns] += moved.total_slopes[..., None] * setting
            yield Added(place, None, rows.shares[:, None] * moved.predictions[:, self._shown])


class InterpolatedMeans(AdditiveMeans):
    """`AdditiveMeans` at many `numbers` of one column, such as a category's weights of evidence.

    A mean is a smooth function of that number, so it is found at `count` Chebyshev nodes and
    interpolated. The cost then does not grow as rows times levels.
    """

    def __init__(
        self, scenarios: Scenarios, variable: str, columns: Integers, numbers: Floats, count: int
    ) -> None:
        centre, reach = (numbers.max() + numbers.min()) / 2, np.ptp(numbers) / 2
        nodes = chebpts2(count)
        super().__init__(scenarios, variable, columns, centre + reach * nodes[:, None])
        wanted, known = (chebvander(one, count - 1) for one in ((numbers - centre) / reach, nodes))
        self._interpolation = wanted @ np.linalg.inv(known)

    def finished(self, array: Floats) -> Floats:
        return np.tensordot(self._interpolation, array, 1)


class ColumnSlope(Average):
    """The mean derivative of the probabilities by one of the model's columns."""

    is_slope = True

    def __init__(self, scenarios: Scenarios, variable: str, column: int) -> None:
        super().__init__(scenarios, variable, 1)
        self._column = column

    def _add(self, sums: Sums, rows: Rows) -> Iterator[Added]:
        coef = rows.predictor.coef[:, self._column]
        sums.probabilities[0, self._shown] = rows.total_slopes @ coef
        if not sums.gradients.size:
            return
        rates = rows.predictor.family.log_odds(coef[None], 0.0)
        # With one equation, the gradients for the different columns are multiples of one vector,
        # which is computed once.
        if len(coef) == 1:
            sums.gradients[0] = coef[0] * rows.unit_curvature_gradient
        else:
            sums.gradients[0] = rows.gradient(rows.curvatures(rates))
        rows.coefficients_of(sums.gradients[0])[..., self._column] += rows.total_slopes
        yield Added(0, None, (rates[..., None] * rows.slopes).sum(axis=1))
