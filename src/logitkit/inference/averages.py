"""Means over the training rows of probabilities, or of their slopes, built as estimands."""

import math
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander

from logitkit.arrays import Floats
from logitkit.design.design import Matrix, as_dense, scale_rows
from logitkit.errors import DataError
from logitkit.formula.expression import Binned, Call, is_boolean, variables_of, walk
from logitkit.inference.aliasing import is_estimable_change
from logitkit.inference.conditions import firth_advice
from logitkit.inference.estimands import Estimand
from logitkit.inference.scenarios import Rows, Scenarios, as_kind, one_column
from logitkit.text import preview

# Columns are differenced over this share of the variable's spread, which leaves 8 digits.
STEP = 1e-4
# Interpolated means are right to about this share of the largest of them.
INTERPOLATED = 1e-14
# Interpolation takes this many nodes beyond those that its rate of convergence asks for.
FEWEST_NODES = 4
# These functions have jumps, so a variable inside one has no slope.
JUMPING = {"sign", "floor", "ceil", "trunc", "round", "//", "%"}
# These bend sharply near zero, so there the step must be small beside the value itself.
STEEP_NEAR_ZERO = {"log", "log2", "log10", "sqrt", "cbrt", "power", "/"}

NOT_ESTIMABLE = (
    "Aliased columns tie {} to other terms, so the data cannot say what changing it alone does. "
    "See `aliased_with`."
)
NO_LIMIT = (
    "The classes are separated, and the data does not determine what changing {} does to some rows."
)
NO_STEP = "A term is undefined one unit above some values of {}, so use `effect` for it."
NO_SLOPE = "A term jumps or has no slope at some values of {}, so use `effect` for it."
NO_FINITE_SLOPE = (
    "The classes are separated, and the slope in {} has no finite limit. Use `effect` for it or, "
    "if it is 0 or 1, discrete=True."
)


class Average:
    """Several means over the rows, each with a number for every class, summed a run at a time."""

    def __init__(self, scenarios: Scenarios, variable: str, count: int) -> None:
        self._scenarios, self._variable = scenarios, variable
        fitted, units = scenarios.fitted, scenarios.units
        self._shown, coef = fitted.family.shown_classes, fitted.predictor.coef
        # Means x all the classes. The other arrays are for the shown classes alone.
        self.means = np.zeros((count, len(fitted.family.classes)))
        self._gradients = np.zeros((count, *scenarios.gradient_shape))
        self._by_unit = np.zeros((count, len(self._shown), units.count if units else 0))
        self._largest_bias = np.zeros((count, len(self._shown)))
        is_held = (fitted.active[: coef.size] != "").reshape(coef.shape)
        self._held_columns = np.flatnonzero(is_held.any(axis=0))
        self._on_bounds = np.zeros((count, len(self._held_columns)))
        self.reasons: dict[int, str] = {}  # why a mean is NaN, by its place

    def add(self, rows: Rows) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Do whatever must wait until every row is added."""

    def _add_values(self, place: int, rows: Rows, weighted: Floats, change: Matrix) -> None:
        """Add rows x shown classes, already times the rows' shares, that a `change` gave."""
        if units := self._scenarios.units:
            for totals, column in zip(self._by_unit[place], weighted.T, strict=True):
                np.add.at(totals, units.codes[rows.places], column)
        if len(self._held_columns):
            self._on_bounds[place] += rows.shares @ change[:, self._held_columns]

    def _give_up(self, place: int, reason: str) -> None:
        self.means[place] = self._gradients[place] = np.nan
        self.reasons[place] = reason.format(repr(self._variable))

    def estimand(self) -> Estimand:
        """The shown classes of one mean after another."""
        scenarios, values = self._scenarios, self.means[:, self._shown].ravel()
        notes = tuple(self.reasons.values())
        if scenarios.why_no_errors:
            return Estimand(values, None, (scenarios.why_no_errors, *notes))
        by_unit = None
        if units := scenarios.units:
            # More weight for one unit leaves a smaller share for all the others.
            unit_shares = np.bincount(units.codes, scenarios.shares, units.count)
            by_unit = np.outer(-values, unit_shares)
            by_unit += self._by_unit.reshape(by_unit.shape)
        return Estimand(
            values,
            scenarios.by_parameter(self._gradients.reshape(len(values), -1)),
            notes,
            by_unit,
            on_bounds=self._on_bounds.repeat(len(self._shown), axis=0),
            largest_bias=self._largest_bias.ravel() if scenarios.cone else None,
        )


class Means(Average):
    """The mean probabilities with `variable` set to each of `values`.

    With `are_steps`, the values are added to each row's own.
    """

    def __init__(
        self, scenarios: Scenarios, variable: str, values: list[Any], are_steps: bool = False
    ) -> None:
        super().__init__(scenarios, variable, len(values))
        self._values = values
        self.is_aliased = np.zeros(len(values), bool)  # marks the means that are not estimable
        self._own = scenarios.numbers(variable) if are_steps else None

    def add(self, rows: Rows) -> None:
        scenarios, variable = self._scenarios, self._variable
        observed = scenarios.terms(rows, variable)
        for place, value in enumerate(self._values):
            if self._own is not None:
                value = as_kind(self._own[rows.places] + value, scenarios.kind(variable))
            if (terms := scenarios.terms(rows, variable, value)) is not None:
                self._add_change(place, rows, terms - observed)
            elif self._own is not None:
                self._give_up(place, NO_STEP)
            else:
                raise DataError(
                    f"A term of the model is undefined where {variable!r} is {preview([value])}. "
                    "Leave that out of `values`."
                )

    def _add_change(self, place: int, rows: Rows, change: Matrix) -> None:
        predictor, cone = rows.predictor, self._scenarios.cone
        if not is_estimable_change(self._scenarios.fitted, change):
            self.is_aliased[place] = True
            return self._give_up(place, NOT_ESTIMABLE)
        if cone and not cone.determines(predictor, rows.matrix + change).all():
            return self._give_up(place, NO_LIMIT + firth_advice(self._scenarios.fitted))
        moved = rows.changed(change)
        probabilities = predictor.probabilities(moved.scores, moved.along)
        self.means[place] += rows.shares @ probabilities
        if not self._gradients.size:
            return None
        shown = probabilities[:, self._shown]
        self._gradients[place] += moved.gradient(moved.slopes, change)
        self._add_values(place, rows, rows.shares[:, None] * shown, change)
        if cone:
            # A row that stays where it was is certain only as far as its own outcome was. One that
            # is moved along the cone takes its certainty from other rows, perhaps very few.
            is_moved = cone.moves_rows(predictor, change, moved.links)
            self._largest_bias[place] += (rows.shares * is_moved) @ ((shown == 0) | (shown == 1))
        return None


class InterpolatedMeans(Means):
    """`Means` of a variable that is one `column` of the model, at many `numbers` of that column.

    A mean is a smooth function of that number, so it is found at `count` Chebyshev nodes and
    interpolated. The cost then does not grow as rows times levels.
    """

    def __init__(
        self, scenarios: Scenarios, variable: str, column: int, numbers: Floats, count: int
    ) -> None:
        centre, reach = (numbers.max() + numbers.min()) / 2, np.ptp(numbers) / 2
        nodes = chebpts2(count)
        super().__init__(scenarios, variable, list(centre + reach * nodes))
        self._column = column
        wanted, known = (chebvander(one, count - 1) for one in ((numbers - centre) / reach, nodes))
        self._interpolation = wanted @ np.linalg.inv(known)

    def add(self, rows: Rows) -> None:
        observed = as_dense(rows.matrix[:, [self._column]]).ravel()
        for place, node in enumerate(self._values):
            change = one_column(node - observed, self._column, rows.matrix.shape[1])
            self._add_change(place, rows, change)

    def finish(self) -> None:
        sums = self.means, self._gradients, self._by_unit, self._largest_bias, self._on_bounds
        self.means, self._gradients, self._by_unit, self._largest_bias, self._on_bounds = (
            np.tensordot(self._interpolation, one, 1) for one in sums
        )


def means_at(scenarios: Scenarios, variable: str, values: list[Any]) -> Means:
    """The mean probabilities with `variable` at each of `values`, by the cheaper method."""
    if len(values) > FEWEST_NODES and (found := scenarios.evidence(variable, values)):
        column, numbers = found
        # The logistic function has poles at a distance of pi from the real line. Each further node
        # cuts the error by a factor that follows from that and the reach (Bernstein's ellipse).
        reach = np.ptp(numbers) / 2 * np.abs(scenarios.predictor.coef[:, column]).max()
        rate = math.asinh(math.pi / (reach + 1))
        count = FEWEST_NODES + math.ceil(-math.log(INTERPOLATED) / rate)
        if reach > 0 and count < len(values):
            return InterpolatedMeans(scenarios, variable, column, numbers, count)
    return Means(scenarios, variable, values)


class Slope(Average):
    """The mean derivative of the probabilities by a numeric variable, which may be one `column`."""

    def __init__(self, scenarios: Scenarios, variable: str, column: int | None) -> None:
        super().__init__(scenarios, variable, 1)
        self._column = column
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
            self._give_up(0, NO_SLOPE)
            return
        self._kind, self._numbers = scenarios.kind(variable), scenarios.numbers(variable)
        self._spread = _spread(self._numbers)
        self._is_steep = bool(functions & STEEP_NEAR_ZERO)

    def add(self, rows: Rows) -> None:
        predictor, family, cone = rows.predictor, rows.predictor.family, self._scenarios.cone
        if self.reasons:
            return None
        if (rates := self._column_rates(rows)) is None:
            return self._give_up(0, NO_SLOPE)
        if not is_estimable_change(self._scenarios.fitted, rates):
            return self._give_up(0, NOT_ESTIMABLE)
        if cone and not cone.has_finite_slopes(predictor, rates, rows.links):
            return self._give_up(0, NO_FINITE_SLOPE)
        link_rates = family.links(rates @ predictor.coef.T, 0.0)
        weighted = (link_rates[..., None] * rows.slopes).sum(axis=1)
        self.means[0, self._shown] += weighted.sum(axis=0)
        if not self._gradients.size:
            return None
        curvatures = family.slopes(rows.links, link_rates) * rows.shares[:, None, None]
        self._gradients[0] += rows.gradient(curvatures, rates)
        self._add_values(0, rows, weighted, rates)
        if cone and (is_moved := cone.moves_rows(predictor, rates, rows.links)).any():
            # These rows get a slope of 0, but their probability could change by up to 1 over the
            # variable's spread.
            spread = _spread(self._scenarios.numbers(self._variable))
            self._largest_bias[0] += rows.shares @ is_moved / spread
        return None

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


def _spread(numbers: Floats) -> float:
    """The smaller of the standard deviation and the interquartile range, but not zero."""
    spreads = [numbers.std(), np.ptp(np.quantile(numbers, [0.25, 0.75]))]
    return float(min(filter(None, spreads), default=1.0))
