"""Random effects, integrated out of the likelihood.

The ordinary fit comes first. It drops aliased columns, finds any separation, and gives the start.
A direction that separates the rows does so whatever their groups' effects are, so the limit is
again the fit of the rows that overlap.

An ordinal model is ``logit P(y <= k) = cutpoints[k] - x'b - u``, where ``u`` is the group's effect.
Its `quadrature` option corresponds to ``nAGQ`` of clmm in R's ordinal package, so one point gives
the default numbers of clmm, as it gives those of lme4 for a binary model.
"""

from dataclasses import replace

import numpy as np

from logitkit.arrays import Integers
from logitkit.errors import DataError, Notice
from logitkit.estimators.estimator import Estimate, Parameterisation
from logitkit.estimators.maximum_likelihood import maximum_likelihood
from logitkit.estimators.parts import Estimator, InnerFit, Integrator
from logitkit.estimators.random_effects_fit import RandomFit
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.problem.problem import Problem
from logitkit.solve.curvature import Cholesky
from logitkit.solve.loop import Solution, Stopping
from logitkit.text import Spelling, option, penalty_option

# The default of `max_iter` for maximising the marginal likelihood.
MOST_ITERATIONS = 200


class RandomEffectsIntegrator(Integrator):
    """A prior on the coefficients keeps them finite under separation.

    The variances have no prior, and neither have the cutpoints of an ordinal model.
    """

    name, has_random_effects = "mixed", True
    keeps_information, allows_descent = True, False

    def refusal(self, estimator: Estimator) -> str | None:
        if estimator.penalty.noun and not estimator.penalty.is_prior:
            validate = "To cross-validate this model by group, fit it and call validate('cv')."
            if Spelling.as_flags:
                validate = f"To check this model by resampling, pass {option('validate')}."
            return (
                "Random effects cannot go with a penalty other than a prior, nor with a path or "
                "the tuning of a penalty: that is not implemented. Leave out the penalty or the "
                f"random terms, or use {penalty_option('StudentTPrior')}. {validate}"
            )
        if estimator.constraints.is_bounded:
            return _not_with_random_effects("bounds")
        return _not_with_random_effects("correlation") if estimator.criterion.name else None

    def fit(self, problem: Problem, stop: Stopping, inner: InnerFit) -> Estimate:
        count = len(problem.layout.positions) + len(problem.family.cutpoint_names())
        if count > DENSE_COEFFICIENTS:
            raise DataError(
                f"The model has {count:,} fixed coefficients, and beside random effects the "
                f"limit is {DENSE_COEFFICIENTS:,}. Write a category with many levels as (1 | g)."
            )
        ordinary = inner(Stopping(report=stop.report))
        estimate = _add_groups(ordinary, problem.options.quadrature, stop)
        if estimate.random and problem.options.quadrature is None:
            estimate.random.require_accuracy()
        return estimate

    def separation_remedy(self) -> str:
        return penalty_option("StudentTPrior")

    def notices(self, estimate: Estimate) -> list[Notice]:
        return estimate.random.notices() if estimate.random else []

    def notes(self, estimate: Estimate) -> list[str]:
        return estimate.random.notes() if estimate.random else []

    def information(self, estimate: Estimate) -> Cholesky | None:
        if not (estimate.random and estimate.random.fit):
            return None
        covariance = estimate.random.fit.covariance
        scales = np.outer(*[np.sqrt(covariance.diagonal())] * 2)
        return Cholesky(np.linalg.inv(covariance / scales) / scales)


def _not_with_random_effects(name: str) -> str:
    return (
        f"{option(name)} cannot go with random effects. That is not implemented. Leave out either "
        "it or the terms with a |."
    )


def fit_with_groups(
    problem: Problem, columns: Integers, points: int | tuple[int, ...] | None, stop: Stopping
) -> Estimate:
    """Fit these design columns, and the problem's random effects, by maximum likelihood."""
    return _add_groups(_without_groups(problem, columns, stop), points, stop)


def _without_groups(problem: Problem, columns: Integers, stop: Stopping) -> Estimate:
    mapping = Parameterisation.of(problem)
    if len(columns) or mapping.likelihood.extra:
        return maximum_likelihood(mapping, columns, stop)
    nothing = Solution(np.zeros(mapping.likelihood.size), 0.0, 0.0, True, 0.0)
    return Estimate(mapping, mapping.objective(columns), nothing, 0)


def _add_groups(
    ordinary: Estimate, points: int | tuple[int, ...] | None, stop: Stopping
) -> Estimate:
    from logitkit.mixed.fit import fit_mixed

    problem, prior = ordinary.mapping.problem, ordinary.objective.penalty
    groupings = problem.groupings
    rank = ordinary.rank + sum(one.slopes.parameters for one in groupings)
    if ordinary.limit and ordinary.limit.rows == problem.rows:
        return replace(ordinary, rank=rank, random=RandomFit(problem, None))
    block, free = ordinary.objective.source.in_memory, ordinary.objective.free
    assert block is not None
    if stop.report:
        stop.report("random effects")
    terms = [one.term for one in groupings]
    most = problem.options.max_iter or MOST_ITERATIONS
    rows, start = ordinary.mapping.likelihood.integrable, ordinary.solution.parameters
    assert rows is not None
    fit = fit_mixed(rows, block, free, terms, start, points, most, problem.options.tol, prior)
    distance = 0.0 if fit.converged else np.inf
    solution = Solution(fit.parameters, fit.value, fit.loss, fit.converged, distance, fit.history)
    random = RandomFit(problem, fit)
    return replace(
        ordinary, solution=solution, rank=rank, random=random, shortfall=random.shortfall
    )
