"""A nearly free proof that the maximum exists.

By Stiemke's lemma no direction separates the comparisons if some weighted sum of them, with
every weight positive, is zero. The residuals, corrected to first order for a Newton step, give
a zero sum; they stay positive if that step moves no comparison by as much as 1. A proof for some
of the rows holds for all of them, provided that those rows alone have full rank.
"""

from functools import partial

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.block import Block
from logitkit.families.likelihood import EXACT, Likelihood
from logitkit.solve.objective import Objective, Point

# The likelihood has a finite maximum if a Newton step changes every row's log-odds by less than 1.
# The test uses this smaller limit, to allow for rounding.
LARGEST_MOVE = 0.5
# If the scaled Hessian has an eigenvalue below this, its Newton step is too inaccurate to prove
# that the likelihood has a finite maximum.
SMALLEST_EIGENVALUE = 1e-11


def exact_step(objective: Objective, point: Point) -> tuple[Point, Floats, bool]:
    """Return the point with its exact Hessian, the Newton step, and whether that is reliable."""
    if point.request != EXACT:
        point = objective.evaluate(point.parameters, EXACT)
    factor = objective.factor(point)
    step = np.zeros(len(point.parameters))
    step[objective.free] = -factor.solve(point.gradient[objective.free])
    return point, step, factor.smallest_eigenvalue > SMALLEST_EIGENVALUE


def proves_maximum(objective: Objective, step: Floats) -> bool:
    largest = objective.source.reduce(partial(_largest_move, objective.likelihood, step), max)
    return bool(largest < LARGEST_MOVE)


def _largest_move(likelihood: Likelihood, step: Floats, block: Block) -> float:
    return float(np.abs(likelihood.margins(block, step)).max(initial=0.0))
