"""One random intercept: adaptive Gauss-Hermite quadrature, which with one point is Laplace's."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.core.grouped import integrate_intercepts
from logitkit.design.block import Block
from logitkit.mixed.integral import Integral, Posterior


@cache
def hermite_rule(points: int) -> tuple[Floats, Floats]:
    """Nodes, and weights for an integrand that still holds its normal density's exponential."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return nodes, weights / weights.sum() * np.exp(nodes**2 / 2)


class Quadrature:
    """The rows of `block` are sorted by `codes`, which start at 0."""

    def __init__(self, block: Block, codes: Integers) -> None:
        self._shares, self._weights = block.response, block.row_weights()
        self._starts = np.append(0, np.bincount(codes).cumsum())

    def integrate(
        self, scores: Floats, factors: Sequence[Floats], points: int, earlier: Floats | None
    ) -> Integral:
        """`earlier` has a line of modes and a line of curvatures, as the result's `state` does."""
        state = np.zeros((2, len(self._starts) - 1)) if earlier is None else earlier.copy()
        rows = scores, self._shares, self._weights
        loss, slopes, by_sd = integrate_intercepts(
            self._starts, rows, factors[0].item(), hermite_rule(points), state
        )
        return Integral(loss, slopes, [np.array([[by_sd]])], state)

    def posteriors(self, state: Floats) -> list[Posterior]:
        return [Posterior(state[:1], 1 / state[None, 1:])]
