"""The calibration line: a logistic regression of the outcome on the predicted log-odds."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from logitkit.arrays import Floats, Mask
from logitkit.design.block import Block
from logitkit.design.in_memory import Explicit
from logitkit.design.sources import MemorySource
from logitkit.families.binary import BinaryLikelihood
from logitkit.families.likelihood import EXACT
from logitkit.solve.loop import Stopping, minimise
from logitkit.solve.newton import Newton, newton_in_core
from logitkit.solve.objective import Objective
from logitkit.solve.plan import NEWTON_PRECISION

# A smaller probability is taken to be this one, as in scikit-learn, so that its log is finite.
SMALLEST_PROBABILITY = float(np.finfo(np.float64).eps)


def finite_log_odds(probabilities: Floats) -> Floats:
    return np.asarray(logit(probabilities.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)))


class Line(NamedTuple):
    """A fitted line, of which either the slope or the intercept is the `value` of interest."""

    value: float
    variance: float  # the variance of `value` if the rows are independent
    coef: tuple[float, float]  # the intercept and the slope
    covariances: tuple[float, float]  # of `value` with the intercept and with the slope

    def influence(self, probabilities: Floats, is_event: Mask) -> Floats:
        """How far one more of each row would move `value`."""
        x = finite_log_odds(probabilities)
        residuals = is_event - expit(self.coef[0] + self.coef[1] * x)
        return np.asarray(residuals * (self.covariances[0] + self.covariances[1] * x))


# Stands for a line that these rows do not determine.
NO_LINE = Line(math.nan, math.nan, (math.nan, math.nan), (math.nan, math.nan))


class Outcomes(NamedTuple):
    """Rows of positive weight, to fit a line to."""

    log_odds: Floats  # the predicted log-odds
    shares: Floats  # the share of each row's weight that belongs to events
    weights: Floats

    def slope(self, offset: Floats | None = None) -> Line:
        events, others = self.log_odds[self.shares > 0], self.log_odds[self.shares < 1]
        if not (len(events) and len(others)):
            return NO_LINE
        # The slope is finite only if some event has higher log-odds than some non-event, and some
        # event has lower log-odds than some non-event.
        if events.max() <= others.min() or others.max() <= events.min():
            return NO_LINE
        columns = np.ones((len(self.weights), 2), order="F")
        centre = float(self.weights @ self.log_odds / self.weights.sum())
        np.subtract(self.log_odds, centre, out=columns[:, 1])
        # Predictions are usually nearly calibrated, so the solver starts from the perfect line.
        if (found := self._fit(columns, offset, np.array([centre, 1.0]))) is None:
            return NO_LINE
        (height, slope), ((_, covariance), (_, variance)) = found
        covariances = covariance - centre * variance, variance
        return Line(slope, variance, (height - centre * slope, slope), covariances)

    def intercept(self) -> Line:
        """Fit the line whose slope is held at 1. There must be both events and non-events."""
        ones = np.ones((len(self.weights), 1))
        if (found := self._fit(ones, self.log_odds, np.zeros(1))) is None:
            return NO_LINE
        (intercept,), ((variance,),) = found
        return Line(intercept, variance, (intercept, 1.0), (variance, 0.0))

    def _fit(
        self, columns: Floats, offset: Floats | None, start: Floats
    ) -> tuple[list[float], list[list[float]]] | None:
        """Return the coefficients and their covariance; None if the solver does not converge."""
        # The solver's tolerance is in standard errors, which tiny weights would make huge.
        unit = min(float(self.weights.mean()), 1.0)
        source = MemorySource(Block(Explicit(columns), self.shares, self.weights / unit, offset))
        objective = Objective(source, BinaryLikelihood(len(start)), np.arange(len(start)))
        stop = Stopping(precision=NEWTON_PRECISION)
        opening = newton_in_core(objective, start, stop) or start
        solution = minimise(objective, opening, Newton(objective), stop)
        if not (solution.converged and solution.point):
            return None
        point = solution.point
        if point.request != EXACT:
            point = objective.evaluate(solution.parameters, EXACT)
        root = objective.factor(point).inverse_root()
        return solution.parameters.tolist(), (root @ root.T / unit).tolist()
