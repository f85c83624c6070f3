"""Firth's penalised likelihood: the loss less half the log-determinant of the information."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.block import Block
from logitkit.likelihoods.base import EXACT, Likelihood, Want, logistic
from logitkit.likelihoods.binary import Binary
from logitkit.likelihoods.multinomial import Multinomial, softmax
from logitkit.solve.curvature import Cholesky
from logitkit.solve.objective import Objective, Point


@dataclass(frozen=True)
class FirthObjective(Objective):
    @property
    def has_exact_hessian(self) -> bool:
        return False

    def evaluate(self, parameters: Floats, want: Want | None = None) -> Point:
        point = super().evaluate(parameters, EXACT)
        factor = self.factor(point)
        if factor.damped:
            return replace(point, value=np.inf)
        function = partial(_penalty_gradient, self.likelihood, parameters, self._root(factor))
        gradient = point.gradient - self.source.reduce(function) * self.is_free
        return replace(point, value=point.loss - factor.log_determinant() / 2, gradient=gradient)

    def augmented_information(self, point: Point) -> Floats:
        """``X' W (1 + h) X`` for two classes, whose inverse is logistf's covariance."""
        likelihood, root = self.likelihood, self._root(self.factor(point))
        assert isinstance(likelihood, Binary)
        gram = self.source.reduce(partial(_augmented_gram, likelihood, point.parameters, root))
        return np.asarray(gram[np.ix_(self.free, self.free)])

    def _root(self, factor: Cholesky) -> Floats:
        root = np.zeros((self.likelihood.size, len(self.free)))
        root[self.free] = factor.inverse_root()
        return root


def score_variances(block: Block, root: Floats) -> Floats:
    """Return ``x' V x`` for each row, where ``V = root @ root.T``."""
    tiles = (tile.scores(root) for _, tile in block.design.tiles(root.shape[1]))
    return np.concatenate([np.einsum("ij,ij->i", tile, tile) for tile in tiles])


def _augmented_gram(likelihood: Binary, parameters: Floats, root: Floats, block: Block) -> Floats:
    event, absence = logistic(likelihood.link(block, parameters))
    variance = event * absence
    return block.design.gram(
        block.weighted(variance * (1 + variance * score_variances(block, root)))
    )


def _penalty_gradient(
    likelihood: Likelihood, parameters: Floats, root: Floats, block: Block
) -> Floats:
    if isinstance(likelihood, Binary):
        event, absence = logistic(likelihood.link(block, parameters))
        pulls = event * absence * score_variances(block, root) * (absence - event)
        return block.design.transpose_times(block.weighted(pulls)) / 2
    assert isinstance(likelihood, Multinomial)
    probabilities = softmax(likelihood.link(block, parameters))
    roots = root.reshape(likelihood.scores, likelihood.width, -1)
    pulls = np.empty_like(probabilities)
    for rows, tile in block.design.tiles(likelihood.scores * root.shape[1]):
        shares = probabilities[rows]
        spreads = np.stack([tile.scores(part) for part in roots], axis=1)
        spreads -= np.einsum("ik,ikr->ir", shares, spreads)[:, None]
        variances = np.einsum("ikr,ikr->ik", spreads, spreads)
        pulls[rows] = shares * (variances - (shares * variances).sum(axis=1, keepdims=True))
    return block.design.transpose_times(block.weighted(pulls)).T.ravel() / 2
