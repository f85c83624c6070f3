"""From a `Problem` to estimates: maximum likelihood, and each penalty or prior in its place."""

from logitkit.arrays import Floats
from logitkit.errors import DataError
from logitkit.estimators.bounded import BoundedLikelihood
from logitkit.estimators.descent import estimate_by_descent
from logitkit.estimators.estimator import Estimate, Estimator, stopping
from logitkit.estimators.firth import FirthEstimator
from logitkit.estimators.gee import EstimatingEquations
from logitkit.estimators.group_lasso import GroupLassoEstimator
from logitkit.estimators.maximum_likelihood import MaximumLikelihood
from logitkit.estimators.priors import PosteriorMode
from logitkit.estimators.random_effects import MixedLikelihood
from logitkit.estimators.shrinkage import LassoEstimator, RidgeEstimator
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem
from logitkit.progress import progress_line
from logitkit.solve.objective import NotFinite
from logitkit.text import option

# The first that accepts the options is used.
ESTIMATORS: dict[str, Estimator] = {
    kind.name: kind()
    for kind in (
        MixedLikelihood,
        EstimatingEquations,
        FirthEstimator,
        PosteriorMode,
        GroupLassoEstimator,
        LassoEstimator,
        RidgeEstimator,
        BoundedLikelihood,
        MaximumLikelihood,
    )
}


def estimator_for(options: Options) -> Estimator:
    estimator = next(one for one in ESTIMATORS.values() if one.accepts(options))
    if options.bounds is not None and (options.solver or not estimator.takes_bounds):
        raise DataError(
            f"{option('bounds')} are for maximum likelihood, ridge, lasso and elastic net with the "
            "automatic solver. They cannot be used with Firth's penalty, priors, random effects "
            "or a working correlation."
        )
    return estimator


def estimate(problem: Problem, guess: Floats | None = None) -> tuple[Problem, list[Estimate]]:
    """Return the problem, less any rows found to be incomplete, and an estimate of each part."""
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
    return estimate(complete, guess)
