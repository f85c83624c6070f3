"""Solve at a sequence of falling penalties, each from a guess made of those before."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.layout import Layout
from logitkit.solve.loop import Solution, Stopping, minimise
from logitkit.solve.objective import Objective, Point
from logitkit.solve.plan import approach, lasso_rule, refined, smooth_rule, solve, suits_row_space

# The path is extrapolated by a parabola through its last three points only if the earlier step in
# log(alpha) is at least this share of the later. Otherwise the parabola would magnify the errors of
# those points.
EVEN_STEPS = 0.5


def follow_path(
    objective_at: Callable[[float], Objective],
    alphas: Sequence[float],
    layout: Layout,
    start: Floats,
    stop: Stopping,
) -> Iterator[tuple[Objective, Solution]]:
    first = objective_at(alphas[0])
    asked, stop = stop, refined(stop, first, layout)
    lasso = lasso_rule(first, stop) if first.has_lasso else None
    previous = start
    points: list[Point] = []
    for index, alpha in enumerate(alphas):
        objective, guess = objective_at(alpha), start
        penalty = objective.penalty
        assert penalty is not None
        if lasso:
            lasso.retarget(objective)
        is_far = not index or alphas[index - 1] > 2 * alpha
        if index >= 2 and alphas[index - 2] > alphas[index - 1] and not (lasso and is_far):
            # Coefficients are nearly linear in log(alpha), until one reaches zero.
            steps = np.diff(np.log(alphas[index - 2 : index + 1]))
            reach = min(steps[1] / steps[0], 1.0)
            guess = start + reach * (start - previous)
            if lasso:
                guess[(guess * start <= 0) & (objective.lasso > 0)] = 0.0
                forecast = lasso.forecast(_extrapolated(points, alphas[:index], reach))
                guess = guess if forecast is None else forecast
        if lasso:
            first_point = (
                approach(objective, start, lasso)
                if is_far
                else objective.evaluate(guess, lasso.hessian_request())
            )
            # If the extrapolated point is much worse than the last solution, start from that
            # solution instead.
            if not is_far and not first_point.value <= 2 * points[-1].value:
                first_point = objective.evaluate(start, lasso.hessian_request())
            solution = minimise(objective, first_point, lasso, stop)
        elif suits_row_space(objective):
            solution = solve(objective, layout, guess, asked)
        else:
            solution = minimise(objective, guess, smooth_rule(objective, layout), stop)
        last = solution.point
        assert last is not None
        of_loss = last.gradient - penalty.gradient(last.parameters)
        points = [*points[-2:], Point(last.parameters, last.value, last.loss, of_loss)]
        previous, start = start, solution.parameters
        yield (
            objective,
            replace(solution, point=replace(last, hessian=None, request=None, factor=None)),
        )


def _extrapolated(points: list[Point], alphas: Sequence[float], reach: float) -> Point:
    """Extend a polynomial in log(alpha) through `points`, by `reach` times their last step.

    The points are at the last two or three of `alphas`.
    """
    logs = np.log(alphas[-len(points) :])
    # Rescale log(alpha) so that the latest point is at 0 and the one before it is at -1.
    places = ((logs - logs[-1]) / (logs[-1] - logs[-2])).tolist()
    if places[0] > -1 - EVEN_STEPS:
        points, places = points[-2:], places[-2:]
    lagrange = [math.prod((reach - b) / (a - b) for b in places if b != a) for a in places]
    return replace(
        points[-1],
        parameters=np.dot(lagrange, [point.parameters for point in points]),
        gradient=np.dot(lagrange, [point.gradient for point in points]),
    )
