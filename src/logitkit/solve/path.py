"""Solve at a sequence of falling penalties, each from a guess made of those before."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.build import Layout
from logitkit.solve.lasso import Lasso
from logitkit.solve.loop import Solution, Stopping, minimise
from logitkit.solve.objective import Objective
from logitkit.solve.plan import orthant_rule, refined, smooth_rule


def follow_path(
    objective_at: Callable[[float], Objective],
    alphas: Sequence[float],
    layout: Layout,
    start: Floats,
    stop: Stopping,
) -> Iterator[tuple[Objective, Solution]]:
    lasso: Lasso | None = None
    previous = start
    for index, alpha in enumerate(alphas):
        objective = objective_at(alpha)
        assert objective.penalty is not None
        guess = start
        if index >= 2 and alphas[index - 2] > alphas[index - 1]:
            # Coefficients are nearly linear in log(alpha), until one reaches zero.
            reach = np.log(alphas[index - 1] / alpha) / np.log(
                alphas[index - 2] / alphas[index - 1]
            )
            guess = start + min(reach, 1.0) * (start - previous)
            if objective.penalty.lasso is not None:
                guess[(guess * start <= 0) & (objective.penalty.lasso > 0)] = 0.0
        if objective.penalty.lasso is not None:
            lasso = lasso or Lasso(objective, orthant_rule(objective))
            lasso.retarget(objective, orthant_rule(objective))
        rule = lasso or smooth_rule(objective, layout)
        solution = minimise(objective, guess, rule, refined(stop, objective, layout))
        previous, start = start, solution.parameters
        yield objective, replace(solution, point=None, direction=None)
