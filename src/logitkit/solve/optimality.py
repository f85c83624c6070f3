"""The optimality conditions of a lasso, which all of its solvers share."""

import numpy as np

from logitkit.arrays import Floats
from logitkit.solve.objective import Objective, Point

# The working set is limited to twice the number of non-zero columns, plus this many.
FIRST_WORKING_SET = 50
# Far from the optimum, coordinate descent stops once a sweep adds less than this share to the
# step's decrease in the objective.
LOOSE_SHARE = 0.1
# A fit has converged once the duality gap is below this share of the objective. The gap is
# proportional to the coefficients' error and the objective's error to its square, so the objective
# is far more accurate than this: usually within about 1e-8 of its minimum.
CERTIFIED_GAP = 1e-4
# The relative rounding error of a gradient, which the duality gap must allow for.
GRADIENT_ROUNDING = 1e-14


def violations_of(objective: Objective, point: Point) -> Floats:
    """Each gradient over its penalty, above 1 where a zero should move; infinite if not zero."""
    lasso = objective.lasso
    with np.errstate(divide="ignore", invalid="ignore"):
        violations = np.abs(point.gradient) / lasso
    violations[(point.parameters != 0) | (lasso == 0)] = np.inf
    violations[objective.is_free == 0] = 0.0
    return np.asarray(violations)


def median_centred(objective: Objective, parameters: Floats) -> Floats:
    """Make zero a median of each column's coefficients over the classes, in place.

    That changes no probability and gives the least lasso penalty, which sweeps find only slowly.
    """
    likelihood = objective.likelihood
    if objective.symmetric:
        coef, middle = likelihood.coefficients(parameters), likelihood.equations // 2
        columns = np.flatnonzero(np.count_nonzero(coef, axis=0) > middle)
        columns = columns[(objective.ridge[columns] == 0) & (objective.lasso[columns] > 0)]
        ranked = np.sort(coef[:, columns], axis=0)
        coef[:, columns] -= np.clip(0.0, ranked[-middle - 1], ranked[middle])
    return parameters


def duality_gap(objective: Objective, point: Point) -> float:
    """Bound the objective's excess over its minimum, from the gradient ``g`` of its smooth part.

    That part ``F`` is convex and positive. So if ``s |g| <= lasso`` for some ``s`` up to 1, the
    minimum is at least ``s (F - g @ b)``. This holds the unpenalised parameters where
    they are, so it is used together with the length of the Newton step.
    """
    lasso, gradient, parameters = objective.lasso, point.gradient, point.parameters
    is_penalised = lasso > 0
    slopes, weights = gradient[is_penalised], lasso[is_penalised]
    rounding = GRADIENT_ROUNDING * (np.abs(slopes).max(initial=0.0) + point.loss)
    scale = 1 / max(((np.abs(slopes) - rounding) / weights).max(initial=0.0), 1.0)
    smooth = point.value - lasso @ np.abs(parameters)
    return float(point.value - scale * (smooth - slopes @ parameters[is_penalised]))
