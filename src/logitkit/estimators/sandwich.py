"""Robust and cluster-robust covariance, from one pass over any source.

The independent *unit* is one occurrence of a row: a row of weight 3 is three units, while a row of
grouped counts is one. A row with a sampling weight or a class weight is one unit too. In a
conditional model the unit is the stratum.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers, group_sums
from logitkit.design.block import Block
from logitkit.design.design import Matrix, as_dense, scale_rows
from logitkit.design.sources import Source
from logitkit.errors import UnavailableError
from logitkit.estimators.deletion import deletions
from logitkit.estimators.estimator import Estimate
from logitkit.families.likelihood import Likelihood
from logitkit.lazy import sp
from logitkit.solve.objective import Objective
from logitkit.text import option


class Totals(NamedTuple):
    """The summed gradients of each group of rows, one row for each of the ascending `keys`."""

    keys: Integers
    gradients: Matrix


def _is_reweighted(estimate: Estimate) -> bool:
    problem = estimate.mapping.problem
    options = problem.options
    if problem.weight_kind == "sampling":
        return True
    if options.class_weight is not None and options.weights is not None:
        raise UnavailableError(
            f"{option('cov', options.cov)} cannot tell {option('weights')}, which repeat "
            f"rows, from {option('class_weight')}, which does not, so using both is not "
            "implemented. Leave one of them out."
        )
    return options.class_weight is not None


def row_meat(estimate: Estimate, root: Floats, is_reweighted: bool) -> Floats:
    """Return ``R' (sum of g g') R`` over the units. A reweighted row is a single unit."""
    fit = estimate.objective.likelihood, estimate.solution.parameters, is_reweighted
    squares = estimate.objective.source.reduce(partial(_row_squares, *fit), size=len(root) ** 2)
    return np.asarray(root.T @ squares @ root)


def unit_meat(estimate: Estimate, root: Floats) -> tuple[Floats, float]:
    """As `row_meat`, for rows or strata. Also return the number of units."""
    objective, problem = estimate.objective, estimate.mapping.problem
    if is_stratified := problem.family.is_stratified:
        function = partial(_stratum_squares, objective.likelihood, estimate.solution.parameters)
        squares, units = objective.source.reduce(function, size=len(root) ** 2)
        meat: Floats = root.T @ squares @ root
    else:
        meat = row_meat(estimate, root, _is_reweighted(estimate))
        units = problem.rows if problem.weight_kind == "sampling" else problem.sum_weights
    if units <= estimate.rank:
        raise UnavailableError(
            f"Robust errors need more independent {'strata' if is_stratified else 'rows'} "
            f"({units:,.10g}) than coefficients ({estimate.rank:,}). Use {option('cov', 'model')}."
        )
    return meat, units


def jackknife_meat(estimate: Estimate, root: Floats) -> Floats:
    """Sum the squares of the Newton steps that leaving out each unit would cause.

    For two classes, that divides each residual by 1 - h, for its leverage h.
    """
    if estimate.mapping.problem.family.is_stratified:
        raise UnavailableError(
            f"{option('cov', 'HC3')} needs each row's leverage, which is undefined in a "
            f"conditional model. Use {option('cov', 'HC1')}."
        )
    fit = estimate.objective.likelihood, estimate.solution.parameters, root
    squares = partial(_step_squares, *fit, _is_reweighted(estimate))
    if np.isnan(meat := estimate.objective.source.reduce(squares, size=root.size)).any():
        raise UnavailableError(
            f"{option('cov', 'HC3')} is undefined here, since one row determines a coefficient "
            "all alone (its leverage is 1). Merge rare levels, or use 'HC1'."
        )
    return meat


def effective_rows(estimate: Estimate, directions: Floats) -> Floats:
    """For each direction, the number of equal rows that would share its information as evenly."""
    fit = estimate.objective.likelihood, estimate.solution.parameters
    lengths = np.linalg.norm(directions, axis=0)
    units = directions / np.where(lengths > 0, lengths, 1.0)
    total, squares = estimate.objective.source.reduce(partial(_information_shares, *fit, units))
    return np.asarray(np.divide(total**2, squares, np.full(len(total), np.inf), where=squares > 0))


def _information_shares(
    likelihood: Likelihood, parameters: Floats, directions: Floats, block: Block
) -> Floats:
    sums = np.zeros((2, directions.shape[1]))
    for rows, _ in block.design.tiles(directions.shape[1]):
        tile = block.take(rows)
        factors = likelihood.hessian_factors(tile, parameters, directions)
        shares = tile.weighted(np.square(factors).sum(axis=1))
        sums += shares.sum(axis=0), np.square(shares).sum(axis=0)
    return sums


def cluster_totals(objective: Objective, parameters: Floats) -> Totals:
    function = partial(_cluster_sums, objective.likelihood, parameters)
    return over_clusters(objective.source, function)


def over_clusters(source: Source, function: Callable[[Block], list[Totals]]) -> Totals:
    """Add up what `function` gives for the clusters of each block."""
    return combined_totals(source.reduce(function, merge_totals))


def cluster_meat(estimate: Estimate, root: Floats) -> tuple[Floats, int]:
    keys, gradients = cluster_totals(estimate.objective, estimate.solution.parameters)
    if len(keys) < 2:
        raise UnavailableError(
            "Cluster-robust errors need several clusters, but every row has the same "
            f"{option('cluster')}."
        )
    return root.T @ _squares(gradients) @ root * len(keys) / (len(keys) - 1), len(keys)


def _squares(matrix: Matrix) -> Floats:
    return as_dense(matrix.T @ matrix)


def _units(block: Block, is_reweighted: bool) -> tuple[Floats, Floats]:
    """Split each row's weight into the weight of one unit, and the number of units."""
    weights, ones = block.row_weights(), np.ones(block.design.rows)
    if is_reweighted:
        return weights, ones
    return (ones, weights) if block.trials is None else (block.trials, weights / block.trials)


def _row_squares(
    likelihood: Likelihood, parameters: Floats, is_reweighted: bool, block: Block
) -> Floats:
    each, counts = _units(block, is_reweighted)
    factors, total = each * np.sqrt(counts), np.zeros((likelihood.size, likelihood.size))
    for rows in _runs(likelihood, block):
        gradients = likelihood.row_gradients(block.take(rows), parameters)
        total += _squares(scale_rows(gradients, factors[rows]))
    return total


def _step_squares(
    likelihood: Likelihood, parameters: Floats, root: Floats, is_reweighted: bool, block: Block
) -> Floats:
    each, counts = _units(block, is_reweighted)
    total = np.zeros((root.shape[1], root.shape[1]))
    # A row that separation predicts perfectly has a count of zero, so deleting it removes no
    # weight.
    for rows, _, steps in deletions(likelihood, parameters, root, block, each * (counts > 0)):
        total += _squares(steps * np.sqrt(counts[rows, None]))
    return total


def _stratum_squares(
    likelihood: Likelihood, parameters: Floats, block: Block
) -> tuple[Floats, float]:
    assert block.groups is not None
    keys, gradients = summed(block.groups, likelihood.row_gradients(block, parameters))
    return _squares(gradients), float(len(keys))


def _runs(likelihood: Likelihood, block: Block) -> list[slice]:
    """Runs of rows whose gradients are small enough to hold. Strata are never split."""
    design = block.design
    if block.groups is not None:
        return [slice(0, design.rows)]
    stored = likelihood.equations * design.entries // max(design.rows, 1) + likelihood.extra
    return [rows for rows, _ in design.tiles(stored)]


def summed(keys: Integers, gradients: Matrix) -> Totals:
    distinct, groups = np.unique(keys, return_inverse=True)
    return Totals(distinct, group_sums(gradients, groups, len(distinct)))


def combined_totals(parts: list[Totals]) -> Totals:
    matrices = [part.gradients for part in parts]
    is_dense = all(isinstance(matrix, np.ndarray) for matrix in matrices)
    stacked = np.vstack(matrices) if is_dense else sp.vstack(list(map(sp.csr_array, matrices)))
    return summed(np.concatenate([part.keys for part in parts]), stacked)


def merge_totals(earlier: list[Totals], later: list[Totals]) -> list[Totals]:
    parts = earlier + later
    # Combining only when the new sums outnumber the old keeps the total work linear in the rows.
    if len(parts) > 1 and sum(len(part.keys) for part in parts[1:]) >= len(parts[0].keys):
        return [combined_totals(parts)]
    return parts


def _cluster_sums(likelihood: Likelihood, parameters: Floats, block: Block) -> list[Totals]:
    keys, strata = block.cluster, block.groups
    assert keys is not None
    if strata is not None and ((np.diff(strata) == 0) & (np.diff(keys) != 0)).any():
        raise UnavailableError(
            "The rows of a stratum are not independent, so each stratum must lie within one "
            f"cluster. Pass the strata, or groups of them, as {option('cluster')}."
        )
    parts: list[Totals] = []
    for rows in _runs(likelihood, block):
        tile = block.take(rows)
        gradients = scale_rows(likelihood.row_gradients(tile, parameters), tile.row_weights())
        parts = merge_totals(parts, [summed(keys[rows], gradients)])
    return parts
