"""Ridge, lasso and elastic net, at one strength or along a path."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.choices import ElasticNet, Factors, Shrinking
from logitkit.design.block import Block
from logitkit.errors import DataError
from logitkit.estimators.estimator import Estimate, Estimator, Parameterisation, scaling_words
from logitkit.estimators.maximum_likelihood import maximum_likelihood
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem
from logitkit.solve.loop import Solution, Stopping
from logitkit.solve.objective import NotFinite, Objective, Shrinkage
from logitkit.solve.plan import solve
from logitkit.solve.regularisation_path import follow_path
from logitkit.text import preview

# A variance below this share of the mean square is the rounding error of a constant column.
CONSTANT_COLUMN = 1e-13
# Ridge never reaches zero, so its path starts as if this share of it were lasso, as in glmnet.
LEAST_L1_RATIO = 1e-3


class RidgeEstimator(Estimator):
    name, penalty_noun = "ridge", "a ridge penalty"
    interval_remark = (
        "Ridge estimates are biased towards zero, so tests of them are not valid. Standard "
        "errors and intervals read the penalty as a normal prior (Laplace approximation)."
    )

    def accepts(self, options: Options) -> bool:
        return options.shrinks

    def describe(self, options: Options) -> str:
        penalty, kind = _penalty(options), self.name
        if isinstance(penalty, ElasticNet):
            kind = f"elastic net, l1_ratio {penalty.l1_ratio:g}"
        factors = "" if penalty.factors is None else " with factors"
        return f"{kind}, alpha {penalty.alpha:.4g}{factors}{scaling_words(penalty.standardize)}"

    def fit(self, problem: Problem, stop: Stopping, guess: Floats | None = None) -> Estimate:
        penalised = PenalisedProblem(problem, stop)
        objective = penalised.objective(_penalty(problem.options).alpha)
        start = penalised.mapping.start(guess) * objective.is_free
        return penalised.estimate(objective, solve(objective, problem.layout, start, stop))


class LassoEstimator(RidgeEstimator):
    name, penalty_noun, is_sparse = "lasso", "a lasso or elastic-net penalty", True
    why_no_errors = (
        "A lasso or elastic-net fit has no valid standard errors or p-values, since the same "
        "data chose its columns."
    )

    def accepts(self, options: Options) -> bool:
        return options.shrinks and _penalty(options).l1_ratio > 0


def _penalty(options: Options) -> Shrinking:
    assert isinstance(options.penalty, Shrinking)
    return options.penalty


class PenalisedProblem:
    """A problem with the part of its elastic-net penalty that does not depend on the strength."""

    def __init__(self, problem: Problem, stop: Stopping) -> None:
        penalty, layout, columns = (
            _penalty(problem.options),
            problem.layout,
            problem.layout.positions,
        )
        self.mapping, self._stop, self._l1_ratio = (
            Parameterisation.of(problem),
            stop,
            penalty.l1_ratio,
        )
        self._sizes = np.sqrt(moments(problem)[1]) if penalty.standardize else np.ones(layout.width)
        self._weights = np.zeros(layout.width)
        self._weights[columns] = _column_factors(problem, penalty.factors) * problem.totals.sum()
        self._weights[0] = 0.0
        self._weights *= self._sizes
        if layout.intercept:  # a constant column has no standard deviation, and adds nothing
            columns = columns[(self._sizes[columns] > 0) | (columns == 0)]
        is_free = self._weights[columns] == 0
        self._unpenalised_fit: Estimate | None = None
        if columns[is_free].any():  # the penalty is no protection for these columns
            self._unpenalised_fit = _fit_alone(problem, columns[is_free], stop)
            kept = ~np.isin(columns, layout.positions[list(self._unpenalised_fit.aliased)])
            columns, is_free = columns[kept], is_free[kept]
        self._columns, self._unpenalised = columns, columns[is_free]

    def objective(self, alpha: float) -> Objective:
        spread, strength = self.mapping.likelihood.for_every_score, alpha * self._weights
        ridge = spread((1 - self._l1_ratio) * strength * self._sizes)
        lasso = spread(self._l1_ratio * strength) if self._l1_ratio else None
        return self.mapping.objective(self._columns, Shrinkage(ridge, lasso))

    def estimate(self, objective: Objective, solution: Solution) -> Estimate:
        rank = len(objective.free) - objective.symmetric * len(self._unpenalised)
        if self._l1_ratio:
            rank -= int((solution.parameters[objective.free] == 0).sum())
        found = Estimate(self.mapping, objective, solution, max(rank, 0))
        if (alone := self._unpenalised_fit) is None:
            return found
        return replace(found, aliased=alone.aliased, null_direction=alone.null_direction)

    def null_solution(self) -> tuple[Floats, float]:
        """Return the fit with no penalised coefficients, and the least alpha that gives it."""
        mapping, weights = self.mapping, self.mapping.likelihood.for_every_score(self._weights)
        null = mapping.objective(self._unpenalised)
        start = solve(null, mapping.layout, mapping.start(), self._stop).parameters
        gradient = mapping.objective(self._columns).evaluate(start).gradient
        largest = (np.abs(gradient[weights > 0]) / weights[weights > 0]).max(initial=0.0)
        return start, float(largest * (1 + 1e-9) / max(self._l1_ratio, LEAST_L1_RATIO))

    def path(self, start: Floats, alphas: Sequence[float]) -> Iterator[Estimate]:
        """Fit at each of the decreasing `alphas`."""
        fits = follow_path(self.objective, alphas, self.mapping.layout, start, self._stop)
        return (self.estimate(*fit) for fit in fits)


def _fit_alone(problem: Problem, columns: Integers, stop: Stopping) -> Estimate:
    family = problem.family
    if family.is_symmetric:
        problem = replace(problem, family=replace(family, reference=0))
    alone = maximum_likelihood(Parameterisation.of(problem), columns, stop)
    if alone.limit:
        names = np.array(problem.names())[np.isin(problem.layout.positions, columns)]
        raise DataError(
            f"The unpenalised columns ({preview(names)}) separate the classes, so the fit has no "
            "optimum. Give them penalty factors above 0."
        )
    return alone


def moments(problem: Problem) -> tuple[Floats, Floats]:
    """Return the weighted mean and variance of each design column."""
    sums, squares = problem.source.reduce(_power_sums, size=problem.layout.width)
    if not np.isfinite(squares).all():
        raise NotFinite
    total = problem.source.rows if problem.family.is_stratified else problem.totals.sum()
    means, squares = sums / total, squares / total
    variances = squares - means**2
    return means, np.where(variances > CONSTANT_COLUMN * squares, variances, 0.0)


def _power_sums(block: Block) -> tuple[Floats, Floats]:
    weights = block.row_weights()
    return block.design.transpose_times(weights), block.design.squares(weights)


def _column_factors(problem: Problem, factors: Factors) -> Floats:
    result, first = np.ones(len(problem.layout.positions)), int(problem.layout.intercept)
    if factors is None:
        return result
    try:
        if isinstance(factors, Mapping) or hasattr(factors, "items"):
            names = problem.names()
            places = {name: [place] for place, name in enumerate(names)}
            if problem.encoder:
                skipped = len(problem.encoder.names) - len(names)
                places |= {
                    term.name: [p - skipped for p in term.positions]
                    for term in problem.encoder.terms
                }
            for name, factor in dict(factors.items()).items():
                if name not in places:
                    raise DataError(
                        f"`factors` names {name!r}, but the model has {preview(names, 12)}."
                    )
                result[places[name]] = factor
        elif len(factors) == len(result) - first:
            result[first:] = factors
        else:
            raise DataError(
                f"`factors` has {len(factors)} values, but the model has {len(result) - first} "
                "columns besides the intercept."
            )
    except DataError:
        raise
    except (TypeError, ValueError):
        result[:] = np.nan
    if not (np.isfinite(result) & (result >= 0)).all():
        raise DataError("`factors` must be numbers of at least 0.")
    return result
