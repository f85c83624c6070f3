"""From a `Problem` to estimates, by the estimator that its options compose."""

from itertools import product

from logitkit.arrays import Floats
from logitkit.choices import AnyPrior, Firth, GroupLasso, Shrinking
from logitkit.errors import DataError
from logitkit.estimators.bounded import Bounded
from logitkit.estimators.descent import estimate_by_descent
from logitkit.estimators.estimator import Estimate, stopping
from logitkit.estimators.firth import FirthPenalty
from logitkit.estimators.gee import EstimatingEquations
from logitkit.estimators.group_lasso import GroupLassoPenalty
from logitkit.estimators.maximum_likelihood import NoPenalty, Unconstrained
from logitkit.estimators.parts import Criterion, Estimator, Integrator, PenaltyPart
from logitkit.estimators.priors import PriorPenalty
from logitkit.estimators.random_effects import RandomEffectsIntegrator
from logitkit.estimators.shrinkage import (
    LassoPenalty,
    PenalisedProblem,
    RidgePenalty,
    ShrinkingPenalty,
)
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem
from logitkit.problem.trends import keeping_trends
from logitkit.progress import progress_line
from logitkit.solve.objective import NotFinite

__all__ = ["ESTIMATORS", "Estimator", "estimate", "estimator_for", "penalised_problem"]

# Every way to choose one class of each kind of part, whether or not they go together.
_COMPOSED = {
    (criterion, penalty, constraints, integrator): Estimator(
        criterion(), penalty(), constraints(), integrator()
    )
    for criterion, penalty, constraints, integrator in product(
        (Criterion, EstimatingEquations),
        (NoPenalty, RidgePenalty, LassoPenalty, GroupLassoPenalty, FirthPenalty, PriorPenalty),
        (Bounded, Unconstrained),
        (Integrator, RandomEffectsIntegrator),
    )
}
# By their names in model files. Where a name does not say whether there were bounds, it has none.
ESTIMATORS = {one.name: one for one in _COMPOSED.values() if not one.refusal()}


def estimator_for(options: Options) -> Estimator:
    """Compose the estimator that the options ask for, unless its parts cannot go together."""
    estimator = _COMPOSED[
        Criterion if options.correlation is None else EstimatingEquations,
        _penalty_part(options),
        Unconstrained if options.bounds is None else Bounded,
        RandomEffectsIntegrator if options.has_random_terms else Integrator,
    ]
    if reason := estimator.refusal():
        raise DataError(reason)
    return estimator


def _penalty_part(options: Options) -> type[PenaltyPart]:
    penalty = options.penalty
    if isinstance(penalty, Shrinking) and options.shrinks:
        if isinstance(penalty, GroupLasso):
            return GroupLassoPenalty
        return LassoPenalty if penalty.l1_ratio > 0 else RidgePenalty
    if isinstance(penalty, AnyPrior):
        return PriorPenalty
    return FirthPenalty if isinstance(penalty, Firth) else NoPenalty


def penalised_problem(problem: Problem) -> PenalisedProblem:
    """Prepare a problem whose penalty shrinks, to be fitted at any strength."""
    estimator = estimator_for(problem.options)
    assert isinstance(estimator.penalty, ShrinkingPenalty)
    return estimator.penalty.penalised(problem, estimator.constraints, stopping(problem.options))


def estimate(problem: Problem, guess: Floats | None = None) -> tuple[Problem, list[Estimate]]:
    """Return the problem as it was fitted, and an estimate of each part.

    It has lost any rows that were found to be incomplete, and may have gained constraints that
    keep the trends of monotone bins.
    """
    problem, estimates = _estimate(problem, guess)
    while stricter := keeping_trends(problem, map(_coefficients, estimates)):
        problem, estimates = _estimate(stricter, None)
    return problem, estimates


def _coefficients(found: Estimate) -> tuple[Floats, Floats | None]:
    direction = found.limit.direction if found.limit else None
    return found.mapping.report(found.solution.parameters), direction


def _estimate(problem: Problem, guess: Floats | None) -> tuple[Problem, list[Estimate]]:
    options, estimator = problem.options, estimator_for(problem.options)
    try:
        with progress_line(options.progress, "Fitting") as report:
            stop, parts = stopping(options, report), problem.parts()
            if options.solver:
                return problem, [estimate_by_descent(estimator, part, stop) for part in parts]
            return problem, [estimator.fit(part, stop, guess) for part in parts]
    except NotFinite:
        if (complete := problem.without_gaps()) is problem:
            raise
    return _estimate(complete, guess)
