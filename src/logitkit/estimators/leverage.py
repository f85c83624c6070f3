"""How much of the information about the estimates each cluster holds, in any family.

Parameters are *whitened*: `root` maps them to the solver's, and in them the information is the
identity. A cluster's own information ``H`` is then its leverage, with eigenvalues from 0 to 1, and
the clusters' ``H`` sum to the identity.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.design.design import as_dense
from logitkit.estimators.estimator import Estimate
from logitkit.estimators.gee import GeeEstimate
from logitkit.estimators.sandwich import Totals, cluster_totals, over_clusters, summed
from logitkit.families.likelihood import Likelihood
from logitkit.solve.objective import Objective

# A trace is estimated from this many random vectors, which gives a relative error of about a third.
PROBES = 16
# Directions are taken this many at a time, so that memory does not grow with their number.
BATCH = 128
# The step, in standard errors, at which a forward difference of gradients is most accurate.
DIFFERENCE_STEP = 1e-7


@dataclass(frozen=True)
class Leverages:
    """For a likelihood that is a sum over rows. Clusters are in the order of their keys."""

    objective: Objective
    parameters: Floats

    @classmethod
    def of(cls, estimate: Estimate) -> "Leverages":
        fit = estimate.objective, estimate.solution.parameters
        if isinstance(estimate, GeeEstimate):
            return _GeeLeverages(*fit, estimate)
        return (
            _StratumLeverages(*fit) if estimate.mapping.problem.family.is_stratified else cls(*fit)
        )

    def with_clusters(self, keys: Integers) -> "Leverages":
        """Use other clusters, such as a survey's primary units. The rows must be in memory."""
        source = self.objective.source.map(lambda block: replace(block, cluster=keys))
        return replace(self, objective=replace(self.objective, source=source))

    def scores(self) -> Totals:
        """Each cluster's key, and its term in the equations that the estimates solve."""
        return cluster_totals(self.objective, self.parameters)

    def diagonals(self, directions: Floats) -> Totals:
        """Return ``d' H d`` for each cluster, and each column ``d`` of `directions`."""
        return self._over_clusters(_block_diagonals, directions)

    def matrices(self, root: Floats, keys: Integers) -> Floats:
        """Return ``H`` for the clusters with these ascending keys."""
        flat = self._over_clusters(partial(_block_matrices, keys), root).gradients
        return as_dense(flat).reshape(len(keys), root.shape[1], root.shape[1])

    def traces(self, root: Floats) -> Totals:
        """Each cluster's total leverage: exact for a small model, and otherwise an estimate."""
        width = root.shape[1]
        if width > PROBES:
            probes = np.linalg.qr(np.random.default_rng(0).standard_normal((width, PROBES)))[0]
            root = root @ probes * np.sqrt(width / PROBES)
        keys, diagonals = self.diagonals(root)
        return Totals(keys, diagonals.sum(axis=1))

    def effective_clusters(self, directions: Floats) -> Floats:
        """For each direction, the number of equal clusters that would share it as evenly.

        See Carter, Schnepel and Steigerwald (2017). A direction of zeros gets infinity.
        """
        counts = []
        for start in range(0, directions.shape[1], BATCH):
            shares = self.diagonals(directions[:, start : start + BATCH]).gradients
            total, squares = shares.sum(axis=0), np.square(shares).sum(axis=0)
            counts.append(
                np.divide(total**2, squares, np.full(len(total), np.inf), where=total > 0)
            )
        return np.concatenate(counts)

    def _over_clusters(self, function: Callable[..., list[Totals]], directions: Floats) -> Totals:
        fit = self.objective.likelihood, self.parameters, directions
        return over_clusters(self.objective.source, partial(function, *fit))


def _factors(likelihood: Likelihood, parameters: Floats, directions: Floats, tile: Block) -> Floats:
    factors = likelihood.hessian_factors(tile, parameters, directions)
    return factors if tile.weights is None else factors * np.sqrt(tile.weights)[:, None, None]


def _tiles(likelihood: Likelihood, directions: Floats, block: Block) -> list[slice]:
    depth = likelihood.equations + 2 * bool(likelihood.extra)
    return [rows for rows, _ in block.design.tiles(depth * directions.shape[1])]


def _block_diagonals(
    likelihood: Likelihood, parameters: Floats, directions: Floats, block: Block
) -> list[Totals]:
    assert block.cluster is not None
    parts = []
    for rows in _tiles(likelihood, directions, block):
        factors = _factors(likelihood, parameters, directions, block.take(rows))
        parts.append(summed(block.cluster[rows], np.einsum("ikd,ikd->id", factors, factors)))
    return parts


def _block_matrices(
    keys: Integers, likelihood: Likelihood, parameters: Floats, root: Floats, block: Block
) -> list[Totals]:
    assert block.cluster is not None
    chosen, width = np.flatnonzero(np.isin(block.cluster, keys)), root.shape[1]
    chosen = chosen[np.argsort(block.cluster[chosen], kind="stable")]
    present, places = np.unique(block.cluster[chosen], return_inverse=True)
    matrices = np.zeros((len(present), width, width))
    for rows in _tiles(likelihood, root, block):
        if not len(owners := places[rows]):
            break
        factors = _factors(likelihood, parameters, root, block.take(chosen[rows]))
        edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1))
        for first, last in pairwise(edges.tolist()):
            own = factors[first:last].reshape(-1, width)
            matrices[owners[first]] += own.T @ own
    return [Totals(present, matrices.reshape(len(present), width * width))]


@dataclass(frozen=True)
class _StratumLeverages(Leverages):
    """A conditional likelihood is no sum over rows, so ``H`` comes from the change in scores."""

    def _changes(self, directions: Floats) -> tuple[Integers, Floats]:
        """Return the keys, and ``H d`` as directions x clusters x parameters."""
        keys, before = self.scores()
        changes = np.zeros((directions.shape[1], *before.shape))
        for change, direction in zip(changes, directions.T, strict=True):
            after = cluster_totals(self.objective, self.parameters + DIFFERENCE_STEP * direction)
            change[:] = as_dense(after.gradients - before) / DIFFERENCE_STEP
        return keys, changes

    def diagonals(self, directions: Floats) -> Totals:
        keys, changes = self._changes(directions)
        return Totals(keys, np.einsum("dgp,pd->gd", changes, directions))

    def matrices(self, root: Floats, keys: Integers) -> Floats:
        every, changes = self._changes(root)
        matrices = (changes[:, every.searchsorted(keys)] @ root).swapaxes(0, 1)
        return np.asarray((matrices + matrices.swapaxes(1, 2)) / 2)


@dataclass(frozen=True)
class _GeeLeverages(Leverages):
    """``H`` is ``D' inv(V) D``. A cluster's key is its place in the working correlation."""

    estimate: GeeEstimate

    def scores(self) -> Totals:
        scores = self.estimate.equations().cluster_scores() / self.estimate.scale
        return Totals(np.arange(scores.shape[0]), scores)

    def diagonals(self, directions: Floats) -> Totals:
        slopes, solved = self._slopes(directions)
        diagonals = self.estimate.working.totals(slopes * solved)
        return Totals(np.arange(len(diagonals)), diagonals)

    def matrices(self, root: Floats, keys: Integers) -> Floats:
        (slopes, solved), edges = self._slopes(root), self.estimate.working.edges
        runs = (slice(edges[key], edges[key + 1]) for key in keys)
        return np.array([slopes[rows].T @ solved[rows] for rows in runs])

    def _slopes(self, directions: Floats) -> tuple[Floats, Floats]:
        equations = self.estimate.equations()
        slopes = equations.block.design.times(directions) * equations.slopes[:, None]
        return slopes, equations.working.solve(slopes) / self.estimate.scale
