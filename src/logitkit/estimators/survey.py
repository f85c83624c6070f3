"""The design-based covariance of a survey's estimates: linearised, or from replicate weights.

The conventions are those of svyglm, svyolr and regTermTest in R's survey package.

Matrices are in the coordinates of `root`, in which the weighted information is the identity.
"""

from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.sources import MemorySource
from logitkit.estimators.clustered import ALONE
from logitkit.estimators.estimator import Estimate
from logitkit.estimators.sandwich import cluster_totals, row_meat
from logitkit.families.likelihood import EXACT
from logitkit.solve.existence import exact_step, proves_maximum
from logitkit.solve.loop import Stopping, minimise
from logitkit.solve.newton import Newton
from logitkit.solve.objective import NotFinite, Objective

# A fit with replicate weights starts near its optimum, so one that takes more steps than this is
# taken to be separated. The default precision is enough, since the Newton step that proves that a
# maximum exists also doubles the number of correct digits.
REPLICATE_STOP = Stopping(max_iter=25)


def residual_df(estimate: Estimate, df: int) -> int:
    """The design's `df` less the coefficients beyond the first, as in R's survey package.

    As in its svyolr, an ordinal model's cutpoints count as one. If the subtraction would leave
    none, it is not made, which is Stata's convention: each estimate's variance does have `df`.
    """
    count = estimate.rank - max(estimate.mapping.likelihood.extra - 1, 0)
    return df + 1 - count if count <= df else df


def unit_variance(estimate: Estimate, root: Floats) -> Floats:
    """Return Binder's (1983) linearised covariance."""
    survey, objective = estimate.mapping.problem.survey, estimate.objective
    assert survey is not None
    # With weights but no strata or clusters, each row is its own sampling unit and the scores sum
    # to zero, so no totals by unit are needed.
    if survey.is_only_weighted:
        sampled = int(survey.sizes[0])
        return row_meat(estimate, root, is_reweighted=True) * sampled / (sampled - 1)
    source = objective.source.map(lambda block: replace(block, cluster=survey.units))
    totals = cluster_totals(replace(objective, source=source), estimate.solution.parameters)
    return root.T @ survey.unit_variance(*totals) @ root


def replicate_covariance(estimate: Estimate, root: Floats) -> tuple[Floats, Floats]:
    """Return the variance among refits with each replicate's weights, and what that misses.

    A replicate has no finite estimate if a level, or its events, lie in the units that it leaves
    out. It then takes one step with the full sample's Hessian, which agrees with a refit to first
    order. The second result has a column for each direction in which some replicate has no data.
    """
    survey, objective = estimate.mapping.problem.survey, estimate.objective
    block, parameters = objective.source.in_memory, estimate.solution.parameters
    assert survey is not None
    assert survey.replicates is not None
    assert block is not None
    per_weight, free_root = block.row_weights() / survey.weights, root[objective.free]
    to_root, shifts = np.linalg.pinv(free_root, rcond=0.0), []
    unseen = np.zeros((root.shape[1], root.shape[1]))
    for weights in survey.replicates.T:
        source = MemorySource(replace(block, weights=per_weight * weights))
        replicate = replace(objective, source=source)
        if (found := _optimum(replicate, parameters)) is not None:
            shifts.append(to_root @ (found - parameters)[objective.free])
            continue
        point = replicate.evaluate(parameters, EXACT)
        shifts.append(-point.gradient @ root)
        kept, axes = np.linalg.eigh(free_root.T @ replicate.hessian(point, exact=True) @ free_root)
        unseen += axes[:, kept < ALONE] @ axes[:, kept < ALONE].T
    counts, axes = np.linalg.eigh(unseen)
    return survey.replicate_variance(np.array(shifts)), axes[:, counts > ALONE]


def _optimum(objective: Objective, start: Floats) -> Floats | None:
    """None unless the optimum is shown to exist."""
    try:
        solution = minimise(objective, start, Newton(objective), REPLICATE_STOP)
        _, step, is_reliable = exact_step(objective, objective.evaluate(solution.parameters, EXACT))
    except NotFinite:
        return None
    exists = solution.converged and is_reliable and proves_maximum(objective, step)
    return solution.parameters + step if exists else None
