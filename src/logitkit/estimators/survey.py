"""The design-based covariance of a survey's estimates: linearised, or from replicate weights.

Matrices are in the coordinates of `root`, in which the weighted information is the identity.
"""

from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.sources import MemorySource
from logitkit.estimators.estimator import Estimate
from logitkit.estimators.sandwich import cluster_totals
from logitkit.families.likelihood import EXACT
from logitkit.solve.existence import exact_step, proves_maximum
from logitkit.solve.loop import Stopping, minimise
from logitkit.solve.newton import Newton
from logitkit.solve.objective import NotFinite, Objective
from logitkit.text import preview

# A replicate starts near its optimum, so one that takes more steps than this is separated. The
# exact step that then proves the optimum also doubles its digits.
REPLICATE_STOP = Stopping(max_iter=25)


def residual_df(estimate: Estimate, df: int) -> tuple[int, str | None]:
    """The design's `df` less the coefficients beyond the first, and any caution.

    As in R's svyolr, an ordinal model's cutpoints count as one.
    """
    count = estimate.rank - max(estimate.mapping.likelihood.extra - 1, 0)
    if count <= df:
        return df + 1 - count, None
    return df, (
        f"The model's {estimate.rank:,} coefficients leave none of the design's {df:,} degrees of "
        "freedom. Intervals and tests use them all, without that subtraction, and tend to be too "
        "confident. A smaller model is safer."
    )


def design_meat(estimate: Estimate, root: Floats) -> tuple[Floats, str | None]:
    """Return the covariance and any caution. Without replicates it is Binder's (1983)."""
    survey, objective = estimate.mapping.problem.survey, estimate.objective
    assert survey is not None
    if survey.replicates is not None:
        return _replicate_meat(estimate, root)
    source = objective.source.map(lambda block: replace(block, cluster=survey.units))
    totals = cluster_totals(replace(objective, source=source), estimate.solution.parameters)
    return root.T @ survey.unit_variance(*totals) @ root, None


def _replicate_meat(estimate: Estimate, root: Floats) -> tuple[Floats, str | None]:
    """The variance of the estimates among refits with each replicate's weights, and any caution.

    Leaving out a replicate that has no finite estimate would understate it. Such a replicate takes
    one step with the full sample's Hessian instead, which agrees with a refit to first order.
    """
    survey, objective = estimate.mapping.problem.survey, estimate.objective
    block, parameters = objective.source.in_memory, estimate.solution.parameters
    assert survey is not None
    assert survey.replicates is not None
    assert block is not None
    per_weight = block.row_weights() / survey.weights
    to_root, shifts, stepped = np.linalg.pinv(root[objective.free], rcond=0.0), [], []
    for place, weights in enumerate(survey.replicates.T):
        source = MemorySource(replace(block, weights=per_weight * weights))
        replicate = replace(objective, source=source)
        if (found := _optimum(replicate, parameters)) is not None:
            shifts.append(to_root @ (found - parameters)[objective.free])
        else:
            shifts.append(-replicate.evaluate(parameters).gradient @ root)
            stepped.append(survey.replicate_names[place] or place)
    caution = (
        f"In {len(stepped):,} of the {len(shifts):,} replicates ({preview(stepped)}) some "
        "coefficient has no finite estimate, so their estimates were linearised. That happens "
        "when a level, or its events, lie in very few primary units, and then its standard error "
        "is too small. Merge rare levels."
    )
    return survey.replicate_variance(np.array(shifts)), caution if stepped else None


def _optimum(objective: Objective, start: Floats) -> Floats | None:
    """None unless the optimum is shown to exist."""
    try:
        solution = minimise(objective, start, Newton(objective), REPLICATE_STOP)
        _, step, is_reliable = exact_step(objective, objective.evaluate(solution.parameters, EXACT))
    except NotFinite:
        return None
    exists = solution.converged and is_reliable and proves_maximum(objective, step)
    return solution.parameters + step if exists else None
