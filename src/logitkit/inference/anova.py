"""Likelihood-ratio tests of each term, by refitting without it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from logitkit.arrays import Floats, Integers
from logitkit.errors import UnavailableError
from logitkit.estimators.estimator import Estimate, Parameterisation
from logitkit.estimators.firth import FirthObjective
from logitkit.estimators.maximum_likelihood import maximum_likelihood
from logitkit.families.likelihood import HessianRequest
from logitkit.fitted.fitted import Fitted
from logitkit.formula.layout import Term
from logitkit.inference.conditions import require_likelihood
from logitkit.inference.contrasts import robust_test
from logitkit.inference.noted import NotedFrame
from logitkit.inference.terms import in_every_class, is_estimated, model_terms, stack_fits
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.solve.loop import Solution, Stopping
from logitkit.solve.objective import Objective, Point
from logitkit.solve.plan import solve
from logitkit.threads import parallel


def likelihood_ratio_tests(fitted: Fitted) -> pd.DataFrame:
    training = require_likelihood(fitted, "`anova`", or_firth=True)
    if len(fitted.shown) > DENSE_COEFFICIENTS:
        raise UnavailableError(
            f"`anova` needs the exact number of estimable coefficients, which is not found for "
            f"more than {DENSE_COEFFICIENTS:,}. Refit with fewer columns, or merge rare levels."
        )
    terms = model_terms(fitted)
    # A term within an interaction has no test of its own that is free of how the other is coded.
    crossed = [term.factors for term in terms if len(term.factors) > 1]
    tested = [term for term in terms if not any(term.factors < other for other in crossed)]
    with parallel(training.options.threads):
        table = stack_fits(fitted, [_table(part, tested) for part in training.estimates])
    if not fitted.cov_type.is_robust:
        return table
    estimated = is_estimated(fitted)
    tests: list[tuple[float, str | None]] = []
    for scores in np.split(fitted.family.estimated_scores, len(training.estimates)):
        for term in tested:
            places = in_every_class(fitted, term.positions[estimated[term.positions]], scores)
            weights = 1.0 * (places[:, None] == fitted.shown)
            tests.append(robust_test(fitted, weights, table["df"].iloc[len(tests)]))
    return with_robust_tests(table, tests, [fitted.covariance_caution()])


def with_robust_tests(
    table: pd.DataFrame, tests: list[tuple[float, str | None]], notes: list[str | None]
) -> pd.DataFrame:
    """Add to a table of likelihood-ratio tests a result of `robust_test` for each row."""
    wald = np.array([statistic for statistic, _ in tests])
    table = table.assign(wald=wald, wald_p=chi_squared_p(wald, table["df"].to_numpy(float)))
    which = "`lr` and `p` ignore the robust covariance. `wald` and `wald_p` use it."
    return NotedFrame.of(table, [which, *(reason for _, reason in tests), *notes])


def chi_squared_p(statistics: Floats, df: Floats) -> Floats:
    """NaN where there are no degrees of freedom, and so nothing was tested."""
    return np.where(df > 0, chdtrc(np.maximum(df, 1), statistics), np.nan)


def _table(estimate: Estimate, terms: list[Term]) -> pd.DataFrame:
    refit = _firth_without if isinstance(estimate.objective, FirthObjective) else _without
    best = estimate.optimum.value
    df, lr = np.zeros(len(terms), int), np.zeros(len(terms))
    for place, term in enumerate(terms):
        solution, rank = refit(estimate, term.positions)
        if not solution.converged:
            raise UnavailableError(
                f"The model without {term.name!r} could not be fitted. Use `wald_test`."
            )
        df[place] = estimate.rank - rank
        lr[place] = 2 * max(solution.value - best, 0.0) if df[place] else 0.0
    index = pd.Index([term.name for term in terms], name="term")
    return pd.DataFrame({"df": df, "lr": lr, "p": chi_squared_p(lr, 1.0 * df)}, index)


def _without(estimate: Estimate, dropped: Integers) -> tuple[Solution, int]:
    problem = estimate.mapping.problem
    mapping = Parameterisation.of(problem)
    columns = np.delete(problem.layout.positions, dropped)
    if not len((objective := mapping.objective(columns)).free):
        point = objective.evaluate(np.zeros(mapping.likelihood.size))
        return Solution(point.parameters, point.value, point.loss, True, 0.0), 0
    reduced = maximum_likelihood(mapping, columns, Stopping(1e-3))
    return reduced.solution, reduced.rank


@dataclass(frozen=True, kw_only=True)
class _Restricted(Objective):
    """The `whole` objective, Firth's penalty included, with fewer parameters free to move."""

    whole: Objective

    @property
    def has_exact_hessian(self) -> bool:
        return False

    def evaluate(self, parameters: Floats, request: HessianRequest | None = None) -> Point:
        point = self.whole.evaluate(parameters, request)
        gradient = point.gradient * self.is_free
        # A new point, since the old one keeps a factorisation for all the parameters.
        return Point(parameters, point.value, point.loss, gradient, point.hessian, point.request)


def _firth_without(estimate: Estimate, dropped: Integers) -> tuple[Solution, int]:
    mapping, whole = estimate.mapping, estimate.objective
    if estimate.aliased or mapping.layout.extras is not None:
        raise UnavailableError(
            "`anova` of a Firth fit needs columns that are far from collinear. Remove the aliased "
            "ones, centre the others, and use poly() for powers."
        )
    free = mapping.objective(np.delete(mapping.layout.positions, dropped)).free
    objective = _Restricted(whole.source, whole.likelihood, free, whole=whole)
    return solve(objective, mapping.layout, mapping.start(), Stopping(1e-3)), len(free)
