"""Plain full-batch gradient descent, as in the textbooks."""

from collections.abc import Callable

import numpy as np

from logitkit.errors import DataError
from logitkit.solve.objective import Objective, Point

# Scores stay far from overflow below this, whatever the columns hold.
LARGEST_COEFFICIENT = 1e150


def descend(
    objective: Objective, rate: float, iterations: int, report: Callable[[str], None] | None
) -> tuple[Point, list[float]]:
    """Start from zero. Return the last point, and the objective before each step."""
    point, history = objective.evaluate(np.zeros(objective.likelihood.size)), []
    for iteration in range(1, iterations + 1):
        history.append(point.value)
        parameters = point.parameters - rate * point.gradient
        if not np.abs(parameters).max() < LARGEST_COEFFICIENT:
            raise DataError(
                f"Gradient descent diverged at iteration {iteration}. Lower the learning rate, "
                "or leave out `solver`."
            )
        point = objective.evaluate(parameters)
        if report:
            report(f"iteration {iteration:,} of {iterations:,}")
    return point, history
