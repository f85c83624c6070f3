"""Where each coefficient goes along the separating directions."""

import numpy as np

from logitkit.arrays import Array, Floats
from logitkit.design.explicit import as_dense
from logitkit.separation.cone import TIE, Cone, compact, unit_rows
from logitkit.separation.search import Comparisons, normalised, stack

FINITE, RISES, FALLS, EITHER, UNDETERMINED = "finite", "+inf", "-inf", "either", "undetermined"

# Linear programmes may use this much work in all: a few seconds. Work is counted, not timed,
# so that the same data always gets the same answer.
BUDGET = 4e8
PROGRAMME_OVERHEAD = 3e5
REMOTE_PASS = BUDGET / 4


def statuses(comparisons: Comparisons, cone: Cone, slopes: Floats) -> Array:
    """Classify coefficients, given how each changes along the cone's basis, one per row."""
    from scipy.optimize import linprog

    status = np.full(len(slopes), FINITE, object)
    slopes, moving = unit_rows(slopes)
    along = slopes @ normalised(cone.inside)
    # The inside direction has room all round it, so a coefficient that it leaves at zero can go
    # either way. Any other goes its way for certain unless some direction takes it the other.
    verdicts = np.where(np.abs(along) > TIE, UNDETERMINED, EITHER).astype(object)
    slopes *= np.sign(along)[:, None]
    certain = np.where(along > 0, RISES, FALLS)
    verdicts = np.where(_is_wall(slopes, cone) & (verdicts == UNDETERMINED), certain, verdicts)

    source, width = comparisons.objective.source, len(cone.pivots)
    pass_work = source.entries * comparisons.objective.likelihood.scores / 20
    walls = cone.walls[np.argsort(cone.walls @ cone.inside)[: 4 * width + 50]]
    budget = BUDGET
    while len(waiting := np.flatnonzero(verdicts == UNDETERMINED)):
        budget -= walls.size * width + PROGRAMME_OVERHEAD
        if budget < 0:
            break
        first = waiting[0]
        result = linprog(
            slopes[first],
            A_ub=-walls,
            b_ub=np.zeros(walls.shape[0]),
            bounds=(-1, 1),
            options={"presolve": False, "primal_feasibility_tolerance": TIE / 10},
        )
        if result.x is None:
            break
        if result.fun > -100 * TIE:
            verdicts[first] = certain[first]
            continue
        budget -= REMOTE_PASS if source.is_remote else pass_work
        contrary = comparisons.against(
            normalised(cone.basis @ result.x) / 100, None, 2 * width + 50
        )
        if contrary.shape[0]:
            walls = compact(stack([walls, unit_rows(compact(contrary @ cone.basis))[0]]))
        else:
            verdicts[waiting[slopes[waiting] @ result.x <= -100 * TIE]] = EITHER
    status[moving] = verdicts
    return status


def _is_wall(slopes: Floats, cone: Cone) -> Array:
    """Find the coefficients that are themselves comparisons, as for a level without events."""
    mix = np.random.default_rng(0).standard_normal(slopes.shape[1])
    wall_keys = cone.walls @ mix
    order = np.argsort(wall_keys)
    nearest = np.searchsorted(wall_keys[order], slopes @ mix - TIE).clip(max=len(order) - 1)
    return np.asarray(np.abs(as_dense(cone.walls[order[nearest]]) - slopes).max(axis=1) < TIE)
