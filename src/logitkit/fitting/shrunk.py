"""Fits under ridge, lasso or elastic net, singly or along a path."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats
from logitkit.choices import Shrinking
from logitkit.errors import DataError
from logitkit.fitting.estimate import Estimate, maximum_likelihood
from logitkit.fitting.parameters import Parameterisation
from logitkit.fitting.penalise import ShrinkageScale
from logitkit.fitting.problem import Problem
from logitkit.separation.limit import Maximum
from logitkit.solve.loop import Solution, Stopping
from logitkit.solve.objective import Objective
from logitkit.solve.path import follow_path
from logitkit.solve.plan import solve
from logitkit.text import preview


class Shrunk:
    """A problem under ridge, lasso or elastic net, at any strength."""

    def __init__(self, problem: Problem, penalty: Shrinking, stop: Stopping) -> None:
        self._mapping = Parameterisation(problem, problem.layout)
        self._scale = ShrinkageScale(problem, penalty.standardize, penalty.factors)
        self._l1_ratio, self._stop = penalty.l1_ratio, stop
        self._columns, self._unpenalised = self._scale.columns, self._scale.unpenalised
        self._aliased: dict[int, list[int]] = {}
        self._null_direction: Floats | None = None
        if self._unpenalised.any():  # the penalty is no protection for these columns
            outcome = problem.outcome
            plain = replace(problem, outcome=replace(outcome, special=outcome.special or 0))
            alone = maximum_likelihood(
                Parameterisation(plain, problem.layout), self._unpenalised, stop
            )
            if alone.maximum.limit:
                names = np.array(problem.names())[
                    np.isin(problem.layout.positions, self._unpenalised)
                ]
                raise DataError(
                    f"The unpenalised columns ({preview(names)}) separate the classes, so the fit "
                    "has no optimum. Give them penalty factors above 0."
                )
            self._aliased, self._null_direction = alone.aliased, alone.null_direction
            dropped = problem.layout.positions[list(alone.aliased)]
            self._columns = self._columns[~np.isin(self._columns, dropped)]
            self._unpenalised = self._unpenalised[~np.isin(self._unpenalised, dropped)]

    def objective(self, alpha: float) -> Objective:
        penalty = self._scale.penalty(self._mapping.likelihood, alpha, self._l1_ratio)
        return self._mapping.objective(self._columns, penalty)

    def wrap(self, objective: Objective, solution: Solution) -> Estimate:
        rank = len(objective.free) - objective.symmetric * len(self._unpenalised)
        if self._l1_ratio:
            rank -= int((solution.parameters[objective.free] == 0).sum())
        estimate = Estimate(self._mapping, Maximum(objective, solution), max(rank, 0))
        return replace(estimate, aliased=self._aliased, null_direction=self._null_direction)

    def null_solution(self) -> tuple[Floats, float]:
        """Return the fit with no penalised coefficients, and the least alpha that gives it."""
        mapping = self._mapping
        start = solve(
            mapping.objective(self._unpenalised), mapping.layout, mapping.start(), self._stop
        ).parameters
        gradient = mapping.objective(self._columns).evaluate(start).gradient
        weights = self._scale.penalty(mapping.likelihood, 1.0, 1.0).lasso
        assert weights is not None
        largest = (np.abs(gradient[weights > 0]) / weights[weights > 0]).max(initial=0.0)
        # Ridge never reaches zero; start where it is close, as glmnet does.
        return start, float(largest * (1 + 1e-9) / max(self._l1_ratio, 1e-3))

    def path(self, start: Floats, alphas: Sequence[float]) -> Iterator[Estimate]:
        """Fit at each of the decreasing `alphas`."""
        stop = replace(self._stop, report=None)
        for objective, solution in follow_path(
            self.objective, alphas, self._mapping.layout, start, stop
        ):
            yield self.wrap(objective, solution)
