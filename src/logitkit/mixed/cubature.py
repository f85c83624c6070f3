"""Adaptive quadrature over the several effects that each group has in one term.

The nodes are ``mode + R x``, where ``R R'`` is the inverse of the curvature at the group's mode and
``x`` runs through a rule for standard normal variables.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.families.row_likelihood import IntegrableRows
from logitkit.mixed.integral import Posterior, hermite_rule
from logitkit.mixed.terms import MOST_INTEGRATED_EFFECTS

# This many random nodes, used in antithetic pairs, estimate the error of Laplace's approximation to
# within about a seventh of its size.
RANDOM_NODES = 128


class Averages(NamedTuple):
    """Means over the nodes, weighted by their shares of the integral. Rows are on the last axis."""

    log_ratio: float  # the log of the ratio of the integral to Laplace's approximation of it
    residuals: Floats
    gradient: Floats  # the derivative of the integrand's negative log by each random effect
    by_loading: Floats  # each row's residual times the node's distance from the mode
    # Each row's loadings, times twice the derivative of the loss by its group's curvature matrix.
    solved: Floats


@lru_cache(maxsize=16)
def _rule(points: int, width: int) -> tuple[Floats, Floats]:
    """The features of the nodes (1, the coordinates, their products), and the nodes' weights.

    A grid in many dimensions would be too large, so there the nodes are random, with exact means
    and covariances. Such a rule only serves to check Laplace's method.
    """
    if width <= MOST_INTEGRATED_EFFECTS:
        places = np.indices((points,) * width).reshape(width, -1)
        nodes, weights = (one[places] for one in hermite_rule(points))
        weights = weights.prod(axis=0)
    else:
        draws = np.linalg.qr(np.random.default_rng(0).normal(size=(RANDOM_NODES, width)))[0]
        nodes = np.vstack([draws, -draws]).T * np.sqrt(RANDOM_NODES)
        weights = np.exp((nodes**2).sum(axis=0) / 2) / nodes.shape[1]
    i, j = np.tril_indices(width)
    return np.vstack([np.ones(len(weights)), nodes, nodes[i] * nodes[j]]), weights


def average_over_nodes(
    likelihood: IntegrableRows,
    codes: Integers,
    rows: tuple[Floats, Floats, Floats],
    loadings: Floats,
    posterior: Posterior,
    points: int,
) -> Averages:
    """`rows` are the linear predictors at the modes, the shares of events and the weights.

    They are sorted by their groups' `codes`. `loadings` has a line for each standardised effect.
    """
    width, starts = len(loadings), np.append(0, np.bincount(codes).cumsum())
    modes, roots = posterior.modes.T, np.linalg.cholesky(posterior.covariances.T)
    i, j = np.tril_indices(width)
    row_roots = roots[codes]
    by_node = np.einsum("iab,ai->ib", row_roots, loadings)
    # Write the exponent of the effects' normal density as a quadratic in a node's coordinates.
    linear, quadratic = np.einsum("gab,ga->gb", roots, modes), roots.transpose(0, 2, 1) @ roots
    halved = quadratic[:, i, j] * np.where(i == j, 0.5, 1.0)
    priors = np.column_stack([np.zeros(len(modes)), linear, halved])
    sums, moments = likelihood.integrate_effects(
        starts, rows, by_node, priors, _rule(points, width)
    )

    masses = sums[:, :1]
    means, moments = sums / masses, moments / masses[codes]
    centres, products = means[:, 1 : width + 1], np.empty_like(roots)
    products[:, i, j] = products[:, j, i] = means[:, width + 1 :]
    residuals, spread = moments[:, 0], moments[:, 1:]
    gradient = (modes + np.einsum("gab,gb->ga", roots, centres)).T
    gradient += np.add.reduceat(loadings * residuals, starts[:-1], axis=1)
    # `by_root` is the transpose of `roots` times the derivative of the loss by `roots`. Only its
    # lower triangle is meaningful, since `roots` is lower triangular.
    by_root = linear[:, :, None] * centres[:, None] + quadratic @ products
    by_root += np.add.reduceat(by_node[:, :, None] * spread[:, None], starts[:-1])
    by_root[:, j, i] = by_root[:, i, j]
    by_curvature = roots @ (np.eye(width) - by_root)
    return Averages(
        float(np.log(masses).sum()),
        residuals,
        gradient.ravel(),
        np.einsum("iab,ib->ai", row_roots, spread),
        np.einsum("iab,ib->ai", by_curvature[codes], by_node),
    )
