"""Fit a problem by whichever method was asked for."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from logitkit.arrays import Floats
from logitkit.choices import AnyPrior, Firth, GradientDescent, Shrinking
from logitkit.design.block import Block
from logitkit.errors import DataError
from logitkit.fitting.estimate import (
    Estimate,
    conditioned_basis,
    maximum_likelihood,
    with_aliasing,
)
from logitkit.fitting.options import Options
from logitkit.fitting.parameters import Parameterisation
from logitkit.fitting.penalise import prior_penalty
from logitkit.fitting.problem import Problem
from logitkit.fitting.shrunk import Shrunk
from logitkit.separation.limit import Limit, Maximum
from logitkit.separation.signs import EITHER, FINITE
from logitkit.separation.wide import widest_gap
from logitkit.solve.descent import descend
from logitkit.solve.firth import FirthObjective
from logitkit.solve.loop import MOST_ITERATIONS, PROMISE, Solution, Stopping
from logitkit.solve.plan import solve

# Each Firth step computes the whole Hessian and every row's leverage.
FIRTH_COEFFICIENTS = 2_000


def stopping(options: Options, report: Callable[[str], None] | None) -> Stopping:
    return Stopping(
        options.tol or PROMISE, max_iter=options.max_iter or MOST_ITERATIONS, report=report
    )


def subproblems(problem: Problem) -> Iterator[Problem]:
    """Yield the problem itself or, for one-vs-rest, a binary problem per class."""
    outcome = problem.outcome
    if outcome.family != "one-vs-rest":
        yield problem
        return
    for index, label in enumerate(outcome.classes):
        total, offset = problem.totals[index], problem.mean_offset
        yield replace(
            problem,
            source=problem.source.map(partial(_against_the_rest, index)),
            outcome=replace(
                outcome, family="binary", classes=["any other class", label], special=1
            ),
            totals=np.array([problem.totals.sum() - total, total]),
            mean_offset=None if offset is None else offset[index],
        )


def _against_the_rest(index: int, block: Block) -> Block:
    offset = None if block.offset is None else block.offset[:, index].copy()
    return replace(block, response=(block.response == index).astype(np.float64), offset=offset)


def estimate(
    problem: Problem, options: Options, stop: Stopping, guess: Floats | None = None
) -> Estimate:
    mapping, penalty = Parameterisation(problem, problem.layout), options.penalty
    if options.solver:
        return _by_descent(mapping, options, options.solver, stop)
    if isinstance(penalty, Firth):
        return _firth(mapping, penalty, stop)
    if isinstance(penalty, AnyPrior):
        objective = mapping.objective(
            problem.layout.positions, prior_penalty(problem, mapping.likelihood, penalty)
        )
        solution = solve(objective, problem.layout, mapping.start(), stop)
        return Estimate(mapping, Maximum(objective, solution), len(objective.free))
    if isinstance(penalty, Shrinking) and options.shrinks:
        shrunk = Shrunk(problem, penalty, stop)
        objective = shrunk.objective(penalty.alpha)
        start = mapping.start(guess) * objective.is_free
        return shrunk.wrap(objective, solve(objective, problem.layout, start, stop))
    found = maximum_likelihood(mapping, problem.layout.positions, stop)
    limit, rows = found.maximum.limit, problem.source.rows
    if limit and limit.rows == rows < len(problem.layout.positions):
        return _wider_than_tall(found, limit, mapping)
    return found


def _wider_than_tall(found: Estimate, limit: Limit, mapping: Parameterisation) -> Estimate:
    """Which of these columns were dropped as aliased is an accident of their order: undo it."""
    layout, likelihood = mapping.layout, mapping.likelihood
    status, direction = limit.status.copy(), limit.direction
    involved = [*found.aliased, *(part for parts in found.aliased.values() for part in parts)]
    by_score = status[: len(status) - likelihood.extra].reshape(likelihood.scores, -1)
    by_score[:, involved] = EITHER
    if mapping.reference is not None:
        by_score[mapping.reference] = FINITE
    if mapping.problem.outcome.family in ("binary", "multinomial"):
        widest = widest_gap(mapping.objective(layout.positions), layout)
        direction = direction if widest is None else mapping.report(mapping.rebased(widest))
    maximum = replace(found.maximum, limit=replace(limit, status=status, direction=direction))
    return replace(found, maximum=maximum, aliased={}, null_direction=None)


def _firth(mapping: Parameterisation, penalty: Firth, stop: Stopping) -> Estimate:
    problem = mapping.problem
    if problem.outcome.family not in ("binary", "multinomial"):
        raise DataError(
            f"lk.Firth() is not available for a {problem.outcome.family} model. "
            "lk.StudentTPrior() and lk.Ridge(alpha) also give finite estimates."
        )
    if penalty.correct_intercept and not (
        problem.outcome.family == "binary" and problem.layout.intercept
    ):
        raise DataError("`correct_intercept` needs two classes and a model with an intercept.")
    if (count := len(mapping.objective(problem.layout.positions).free)) > FIRTH_COEFFICIENTS:
        raise DataError(
            f"lk.Firth() is limited to {FIRTH_COEFFICIENTS:,} coefficients, and this model has "
            f"{count:,}. Use lk.Ridge(alpha), or merge rare levels."
        )
    basis = conditioned_basis(mapping, problem.layout.positions, problem.source)
    mapping = mapping.with_layout(basis.layout)
    plain = mapping.objective(basis.columns, source=basis.source)
    objective = FirthObjective(basis.source, mapping.likelihood, plain.free)
    solution, uncorrected = solve(objective, basis.layout, mapping.start(), stop), None
    if penalty.correct_intercept:
        refit = solve(replace(plain, free=plain.free[:1]), basis.layout, solution.parameters, stop)
        uncorrected = solution
        solution = replace(solution, parameters=refit.parameters, loss=refit.loss, point=None)
    maximum = Maximum(objective, solution)
    return with_aliasing(
        Estimate(mapping, maximum, len(plain.free), uncorrected=uncorrected), basis
    )


def _by_descent(
    mapping: Parameterisation, options: Options, solver: GradientDescent, stop: Stopping
) -> Estimate:
    problem, penalty = mapping.problem, options.penalty
    is_smooth = penalty is None or (isinstance(penalty, Shrinking) and not penalty.l1_ratio)
    if problem.outcome.family not in ("binary", "multinomial") or not is_smooth:
        raise DataError(
            "lk.GradientDescent fits binary, multinomial and one-vs-rest models, plain or with "
            "lk.Ridge. Leave out `solver` for anything else."
        )
    best = estimate(problem, replace(options, solver=None), Stopping())
    objective = best.objective if options.shrinks else mapping.objective(problem.layout.positions)
    every_class = replace(
        objective, free=mapping.likelihood.parameters_of(problem.layout.positions)
    )
    point, history = descend(
        every_class, solver.learning_rate / problem.totals.sum(), solver.iterations, stop.report
    )
    parameters = mapping.rebased(point.parameters)
    # Near the optimum, the objective's excess is half the squared distance in standard errors.
    distance = float(np.sqrt(2 * max(point.value - best.solution.value, 0.0)))
    endless = best.maximum.limit is not None
    solution = Solution(
        parameters,
        point.value,
        point.loss,
        distance <= stop.tolerance and not endless,
        distance,
        history,
    )
    return Estimate(mapping, Maximum(objective, solution), best.rank, is_endless=endless)
