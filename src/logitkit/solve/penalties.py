"""Penalties as functions of the solver's parameters, on the scale of the summed loss."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from logitkit.arrays import Floats, Integers


class Penalty(Protocol):
    @property
    def lasso(self) -> Floats | None:
        """The weights of the absolute values, which `gradient` and the curvature leave out."""

    @property
    def ridge(self) -> Floats | None:
        """A curvature that the penalty has everywhere, if it is convex."""

    def value(self, parameters: Floats) -> float: ...

    def gradient(self, parameters: Floats) -> Floats: ...

    def diagonal(self, parameters: Floats) -> Floats:
        """A positive curvature for each parameter, good enough to choose a step."""

    def add_hessian(self, parameters: Floats, chosen: Integers, out: Floats) -> None:
        """Add the exact second derivatives among the `chosen` parameters to `out`."""


@dataclass(frozen=True)
class Shrinkage:
    """``sum(ridge * b**2 / 2 + lasso * |b|)``."""

    ridge: Floats
    lasso: Floats | None = None

    def value(self, parameters: Floats) -> float:
        absolute = 0.0 if self.lasso is None else self.lasso @ np.abs(parameters)
        return float((self.ridge * parameters) @ parameters / 2 + absolute)

    def gradient(self, parameters: Floats) -> Floats:
        return self.ridge * parameters

    def diagonal(self, parameters: Floats) -> Floats:
        return self.ridge

    def add_hessian(self, parameters: Floats, chosen: Integers, out: Floats) -> None:
        out[np.diag_indices_from(out)] += self.ridge[chosen]


@dataclass(frozen=True)
class Prior:
    """Minus the log density of independent Student t variables; normal if `df` is infinite.

    The variables are the parameters times `rates`, except that each score's intercept is
    replaced by that score at the column `means`.
    """

    df: float
    rates: Floats  # one over each prior's scale; 0 for a flat prior
    means: Floats
    scores: int
    lasso = None
    ridge = None

    @property
    def _intercepts(self) -> Integers:
        return np.arange(self.scores) * len(self.means)

    def _variables(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the standardised variables, and the weight that the tails give to each."""
        values = parameters.copy()
        coef = parameters[: self.scores * len(self.means)].reshape(self.scores, -1)
        values[self._intercepts] = coef @ self.means
        values *= self.rates
        return values, (1 + 1 / self.df) / (1 + values**2 / self.df)

    def value(self, parameters: Floats) -> float:
        values, _ = self._variables(parameters)
        if np.isinf(self.df):
            return float(values @ values / 2)
        return float((self.df + 1) / 2 * np.log1p(values**2 / self.df).sum())

    def gradient(self, parameters: Floats) -> Floats:
        values, weights = self._variables(parameters)
        gradient = values * weights * self.rates
        for first in self._intercepts:
            gradient[first + 1 : first + len(self.means)] += gradient[first] * self.means[1:]
        return gradient

    def diagonal(self, parameters: Floats) -> Floats:
        # The true curvature is negative in the tails. This is that of a parabola above them.
        return self._variables(parameters)[1] * self.rates**2

    def add_hessian(self, parameters: Floats, chosen: Integers, out: Floats) -> None:
        values, weights = self._variables(parameters)
        ratio = values**2 / self.df
        curvature = weights * (1 - ratio) / (1 + ratio) * self.rates**2
        for first in self._intercepts:
            row = np.zeros(len(parameters))
            row[first : first + len(self.means)] = self.means
            out += curvature[first] * np.outer(row[chosen], row[chosen])
            curvature[first] = 0.0
        out[np.diag_indices_from(out)] += curvature[chosen]
