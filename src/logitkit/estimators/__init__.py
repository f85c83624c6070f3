"""From a `Problem` to estimates: maximum likelihood, and each estimator in its place."""

from logitkit.arrays import Floats
from logitkit.estimators.bounded import BoundedLikelihood
from logitkit.estimators.descent import estimate_by_descent
from logitkit.estimators.estimator import Estimate, Estimator, stopping
from logitkit.estimators.firth import FirthEstimator
from logitkit.estimators.gee import EstimatingEquations
from logitkit.estimators.group_lasso import GroupLassoEstimator
from logitkit.estimators.maximum_likelihood import MaximumLikelihood
from logitkit.estimators.priors import PosteriorMode
from logitkit.estimators.random_effects import MixedLikelihood, MixedPosteriorMode
from logitkit.estimators.shrinkage import LassoEstimator, PenalisedProblem, RidgeEstimator
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem
from logitkit.problem.trends import keeping_trends
from logitkit.progress import progress_line
from logitkit.solve.objective import NotFinite

# The first that accepts the options is used.
ESTIMATORS: dict[str, Estimator] = {
    kind.name: kind()
    for kind in (
        MaximumLikelihood,
        MixedLikelihood,
        MixedPosteriorMode,
        EstimatingEquations,
        FirthEstimator,
        PosteriorMode,
        GroupLassoEstimator,
        LassoEstimator,
        RidgeEstimator,
        BoundedLikelihood,
    )
}


def estimator_for(options: Options) -> Estimator:
    return next(one for one in ESTIMATORS.values() if one.accepts(options))


def penalised_problem(problem: Problem) -> PenalisedProblem:
    """Prepare a problem whose penalty shrinks, to be fitted at any strength."""
    estimator = estimator_for(problem.options)
    assert isinstance(estimator, RidgeEstimator)
    return estimator.penalised(problem, stopping(problem.options))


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
