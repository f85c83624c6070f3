"""The marginal loss as a function of one vector, for the search."""

import math
from dataclasses import dataclass

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.mixed.marginal import MarginalLikelihood
from logitkit.mixed.search import Iterate, Search
from logitkit.mixed.terms import VarianceParameters
from logitkit.solve.curvature import Cholesky
from logitkit.solve.objective import Penalty
from logitkit.threads import in_order, linalg

# The largest standard deviation of random effects that is tried. Beyond it, nearly every group has
# a probability of almost 0 or 1.
LARGEST_SD = 50.0


@dataclass(frozen=True)
class MarginalObjective:
    """The loss as a function of the free coefficients and then the variance parameters."""

    likelihood: MarginalLikelihood
    columns: Integers
    variances: VarianceParameters
    points: tuple[int, ...]  # for each term, the number of quadrature points per effect
    # For each block, the second derivative of each row's loss at the starting values.
    curvatures: list[Floats]
    prior: Penalty | None = None  # a penalty on the fixed coefficients
    largest_sd: float = LARGEST_SD

    def coefficients(self, x: Floats) -> Floats:
        coef = np.zeros(self.likelihood.blocks[0].design.width)
        coef[self.columns] = x[: len(self.columns)]
        return coef

    def factors(self, x: Floats) -> list[Floats]:
        return self.variances.factors(x[len(self.columns) :])

    def __call__(self, x: Floats, near: Iterate | None) -> Iterate:
        states = near.state if near else None
        coef = self.coefficients(x)
        found = self.likelihood.evaluate(coef, self.factors(x), self.points, states)
        value, by_coefficient = found.loss, found.by_coefficient
        if self.prior:
            value += self.prior.value(coef)
            by_coefficient = by_coefficient + self.prior.gradient(coef)
        slopes = by_coefficient[self.columns], self.variances.gradient(found.by_factor)
        return Iterate(x, value, np.concatenate(slopes), found.states)

    def reach(self, direction: Floats) -> float:
        """How far a unit step along `direction` goes, in log-odds or in a variance parameter.

        The rows' changes of log-odds are averaged with the weights ``curvature * change**2``.
        """
        coef, blocks = self.coefficients(direction), self.likelihood.blocks

        def moments(index: int) -> tuple[float, float]:
            change = np.abs(blocks[index].design.times(coef))
            weighted = self.curvatures[index] * change
            return float(weighted @ change), float((weighted * change) @ change)

        squares, cubes = np.sum(list(in_order(moments, range(len(blocks)))), 0)
        by_variance = np.abs(direction[len(self.columns) :]).max()
        return float(max(cubes / (squares or 1.0), by_variance, 1e-300))

    def has_diverged(self, x: Floats) -> bool:
        return bool(np.abs(x[len(self.columns) :]).max() > self.largest_sd)

    def ordinary_root(self, curvatures: list[Floats]) -> Floats:
        """A root of the coefficients' covariance in a model without random effects."""
        pairs = list(zip(self.likelihood.blocks, curvatures, strict=True))
        size = len(self.columns) ** 2
        grams = in_order(lambda pair: pair[0].design.gram(pair[1], self.columns), pairs, size)
        information = np.asarray(sum(grams))
        # Take the prior's curvature at zero, where it is positive even for a Student t prior.
        if self.prior:
            self.prior.add_hessian(
                self.coefficients(np.zeros(len(information))), self.columns, information
            )
        return Cholesky(information).inverse_root()

    def first_search(self, x: Floats, fixed_root: Floats) -> Search:
        """Guess the errors of the variance parameters from the groups' number and size."""
        information, errors = sum(float(one.sum()) for one in self.curvatures), []
        for term in self.variances.terms:
            error = (1 + term.count / information) / math.sqrt(2 * term.count)
            errors.append(np.full(term.pattern.shape, min(error, 1.0)))
        root = linalg().block_diag(fixed_root, np.diag(self.variances.pack(errors)))
        point = self(x, None)
        return Search(point, root[-len(x) :], (point.value,))


def row_curvatures(likelihood: MarginalLikelihood, coef: Floats) -> list[Floats]:
    def of(block: Block) -> Floats:
        rows = block.with_offset(block.design.times(coef)), block.response, block.weights
        return likelihood.row_likelihood.terms(*rows).curvatures

    return list(in_order(of, likelihood.blocks))
