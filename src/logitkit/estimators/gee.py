"""Generalised estimating equations (Liang and Zeger, 1986), by the conventions of R's geepack.

They are ``sum(D' inv(V) (y - p)) = 0`` over clusters, where ``D`` is the derivative of the
probabilities ``p``, and ``V`` their variances joined by a working correlation. The fit starts from
maximum likelihood, which also finds aliased columns and separation.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.design.design import TILE_ENTRIES, Matrix, as_dense, scale_rows
from logitkit.errors import ConvergenceWarning, DataError
from logitkit.estimators.correlation import (
    NEAR_SINGULAR,
    Autoregressive,
    Exchangeable,
    WorkingCorrelation,
    by_cluster,
)
from logitkit.estimators.estimator import Estimate
from logitkit.estimators.parts import Criterion, Estimator, InnerFit
from logitkit.families.likelihood import Likelihood
from logitkit.lazy import sp
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.problem.problem import Problem
from logitkit.solve.curvature import Cholesky
from logitkit.solve.loop import Solution, Stopping
from logitkit.text import advised, option, plural, preview

# The GEE iteration stops once a step is shorter than this many standard errors. It converges only
# linearly, but each step is cheap.
CLOSE_ENOUGH = 1e-10
# Rounding may prevent full convergence. So once steps are shorter than this many standard errors,
# the iteration ends at the first that is no shorter than the one before.
NEAR_ROUNDING = 1e-6
# Equations that are not solved in this many steps probably have no solution.
MOST_STEPS = 200
# The information matrix is reused after a step shorter than this many standard errors, which hardly
# changes it.
SHORT_STEP = 0.05
# No step changes a row's log-odds by more than this, since the estimating equations are nearly
# linear only over short distances.
LONGEST_STEP = 3.0
# If the mean squared residual grows by this factor, the steps are leading away from any solution.
RUNAWAY = 1e3

Working = Exchangeable | Autoregressive


class Equations(NamedTuple):
    """The estimating equations at some parameters, with the correlation fitted there."""

    block: Block  # the rows, sorted into the order that `working` expects
    working: Working
    # The expected derivative of each row's Pearson residual by its linear predictor, up to sign.
    slopes: Floats
    pearson: Floats

    @classmethod
    def at(
        cls, likelihood: Likelihood, block: Block, working: Working, parameters: Floats
    ) -> "Equations":
        errors, variances, mean_slopes = likelihood.moments(block, parameters)
        deviations = np.sqrt(variances)
        weights, pearson = block.row_weights(), errors / deviations
        if working.sizes[-1] > 1 and (squares := block.total(pearson**2)):
            # As in R's geepack, each pair of rows enters the estimate of the correlation with the
            # product of their weights.
            working = working.refitted(pearson * math.sqrt(weights.sum() / squares), weights)
        roots = np.sqrt(weights)
        return cls(block, working, roots * (mean_slopes / deviations), roots * pearson)

    @property
    def scale(self) -> float:
        return float(np.mean(self.pearson**2))

    def multipliers(self) -> Floats:
        """The equations are the columns' sums of products with these."""
        return self.slopes * self.working.solve(self.pearson[:, None])[:, 0]

    def _runs(self, factors: Floats) -> Iterator[tuple[Working, Matrix]]:
        """Yield runs of whole clusters, with their rows of the design times `factors`."""
        design = self.block.design
        most = max(TILE_ENTRIES * design.rows // max(design.entries, design.rows), design.width)
        for rows, part in self.working.runs(most):
            yield part, scale_rows(design.take(rows).explicit(), factors[rows])

    def information(self) -> Floats:
        return np.asarray(sum(part.cross(matrix) for part, matrix in self._runs(self.slopes)))

    def cluster_scores(self) -> Matrix:
        """Each cluster's term in the equations, as a row."""
        totals = [part.totals(matrix) for part, matrix in self._runs(self.multipliers())]
        return np.vstack(totals) if isinstance(totals[0], np.ndarray) else sp.vstack(totals).tocsr()

    def meat(self) -> Floats:
        totals = (part.totals(matrix) for part, matrix in self._runs(self.multipliers()))
        return np.asarray(sum(as_dense(sums.T @ sums) for sums in totals))


@dataclass(frozen=True, kw_only=True)
class GeeEstimate(Estimate):
    """Only small results are kept, so that a model holds no second copy of the rows."""

    order: Integers  # the permutation that sorts the rows as `working` expects
    working: Working
    scale: float
    information: Floats  # the information matrix of the free parameters
    meat: Floats  # the middle matrix of the sandwich covariance, for all the parameters

    def equations(self) -> Equations:
        block = self.objective.source.in_memory
        assert block is not None
        likelihood, parameters = self.objective.likelihood, self.solution.parameters
        return Equations.at(likelihood, block.take(self.order), self.working, parameters)

    def sandwich_meat(self, root: Floats) -> tuple[Floats, int]:
        """The scale cancels from the sandwich, and there is no correction for few clusters."""
        return root.T @ self.meat @ root / self.scale**2, len(self.working.sizes)


class EstimatingEquations(Criterion):
    name, keeps_information, allows_descent = "gee", True, False
    why_no_likelihood = advised(
        "A GEE solves estimating equations, and has none.",
        "Use `anova` or `wald_test`, whose tests are Wald's.",
    )
    interval_remark = (
        "Wald intervals and p-values. The odds ratios are population-averaged: they compare groups "
        "of rows across all clusters, not rows within one."
    )

    def refusal(self, estimator: Estimator) -> str | None:
        if not (estimator.penalty.noun or estimator.constraints.is_bounded):
            return None
        given = option("penalty" if estimator.penalty.noun else "bounds")
        return (
            f"A GEE cannot be fitted with {given}: that is not implemented. Leave out either that "
            f"or {option('correlation')}."
        )

    def notes(self, estimate: Estimate) -> list[str]:
        options, notes = estimate.mapping.problem.options, []
        if options.weights is not None:
            notes.append(
                f"In a GEE, {option('weights')} divide each row's variance. They do not repeat it."
            )
        if options.correlation == "ar1" and options.time is None:
            notes.append(
                f"Without {option('time')}, the rows of a cluster were taken to be equally spaced, "
                "in the order given."
            )
        return notes

    def working_correlation(self, estimate: Estimate) -> WorkingCorrelation:
        structure = estimate.mapping.problem.options.correlation
        assert structure is not None
        if not isinstance(estimate, GeeEstimate):
            return WorkingCorrelation(structure, None, None)
        return estimate.working.summary(structure, estimate.scale)

    def information(self, estimate: Estimate) -> Cholesky | None:
        if not isinstance(estimate, GeeEstimate):
            return None
        return Cholesky(estimate.information / estimate.scale)

    def fit(self, problem: Problem, stop: Stopping, inner: InnerFit) -> Estimate:
        times = _checked_times(problem)
        start = inner(stop)
        # For separated data, the starting fit's rows already give zero weight to those that are
        # predicted perfectly, so the estimating equations ignore them.
        whole = start.objective.source.in_memory
        assert whole is not None
        order, sizes = by_cluster(whole, times)
        if len(sizes) < 2 or not len(start.objective.free):
            return start
        working: Working = Exchangeable(sizes)
        if times is not None and sizes[-1] > 1:
            working = Autoregressive.of(sizes, times[order])
        return _solve(start, whole.take(order), order, working, stop)


def _checked_times(problem: Problem) -> Floats | None:
    """Check that the problem is one for a GEE, and return each row's time if it needs them."""
    options, rows, block = problem.options, problem.observations, problem.source.in_memory
    assert rows is not None
    assert block is not None
    if len(problem.layout.positions) > DENSE_COEFFICIENTS:
        raise DataError(
            f"A GEE can have {DENSE_COEFFICIENTS:,} coefficients, and this one would have "
            f"{len(problem.layout.positions):,}. Use fewer columns, or merge rare levels."
        )
    if rows.time is not None and rows.time.ndim > 1:
        raise DataError(f"{option('time')} must be one column.")
    order, sizes = by_cluster(block, rows.time)
    if len(sizes) < 2:
        raise DataError(
            f"A GEE needs several clusters, but every row has the same {option('cluster')}."
        )
    if sizes[-1] < 2:
        raise DataError(
            f"Every {option('cluster')} has one row, so there is no correlation to estimate. Name "
            f"the column that related rows share, or leave out {option('correlation')}."
        )
    if options.correlation != "ar1":
        return None
    is_later = np.ones(rows.rows, bool)
    is_later[np.cumsum(sizes) - sizes] = False
    if rows.time is None:
        times = np.empty(rows.rows)
        times[order] = np.arange(rows.rows)
        return times
    repeats = order[is_later & (np.diff(rows.time[order], prepend=np.nan) == 0)]
    if len(repeats):
        first = repeats.min()
        raise DataError(
            f"An AR(1) correlation needs a different {option('time')} for each row of a cluster, "
            f"but cluster {preview([rows.cluster[first]])} has the time {rows.time[first]:.15g} "
            f"more than once ({plural(len(repeats), 'repeat')} in all). Remove or combine those "
            f"rows, or use {option('correlation', 'exchangeable')}."
        )
    return rows.time


def _solve(
    start: Estimate, block: Block, order: Integers, working: Working, stop: Stopping
) -> GeeEstimate:
    """Fisher scoring, with the correlation fitted again before each step."""
    parameters, free = start.solution.parameters, start.objective.free
    among_free, distance, damping = np.ix_(free, free), math.inf, 1.0
    step, closest = np.zeros(len(parameters)), None
    for done in range(min(stop.max_iter, MOST_STEPS) + 1):
        parameters = parameters + step
        equations = Equations.at(start.objective.likelihood, block, working, parameters)
        if closest and equations.scale > RUNAWAY * closest[2].scale:
            break
        _require_valid(working := equations.working, start.limit is not None)
        if distance > SHORT_STEP:
            factor = Cholesky(equations.information()[among_free])
        sums = block.design.transpose_times(equations.multipliers())[free]
        direction, previous = factor.solve(sums), distance
        distance = math.sqrt(max(float(sums @ direction), 0.0) / (equations.scale or 1.0))
        if closest is None or distance < closest[0]:
            closest = distance, parameters, equations
        if stop.report:
            stop.report(f"estimating equations, step {done}")
        if distance < CLOSE_ENOUGH or previous <= distance < NEAR_ROUNDING:
            break
        if distance > previous / 2 and sums @ step[free] < 0:  # the last step overshot
            damping /= 2
        step[free] = damping * direction
        step /= max(1.0, np.abs(block.design.times(step)).max() / LONGEST_STEP)
    assert closest is not None
    distance, parameters, equations = closest
    point = start.objective.evaluate(parameters)
    converged, history = distance <= stop.tolerance, start.solution.history
    shortfall = (
        f"The estimating equations were not solved in {plural(done, 'step')}: the fit is about "
        f"{distance:.2g} standard errors away. They may have no solution with this working "
        f"correlation. Leave out {option('correlation')}: {option('cluster')} alone gives valid "
        "errors."
    )
    solution = Solution(parameters, point.value, point.loss, converged, distance, history, point)
    notice = None if converged else (ConvergenceWarning, shortfall)
    return GeeEstimate(
        **vars(replace(start, solution=solution, shortfall=notice)),
        order=order,
        working=equations.working,
        scale=equations.scale or 1.0,
        information=equations.information()[among_free],
        meat=equations.meat(),
    )


def _require_valid(working: Working, is_separated: bool) -> None:
    if working.eigenvalue_bounds()[0] > NEAR_SINGULAR:
        return
    value, size = working.value, int(working.sizes[-1])
    why = "the rows of a cluster (nearly) always agree, so they are hardly more than one row"
    if value < 0:
        least = -1 / (size - 1) if isinstance(working, Exchangeable) else -1
        why = f"in a cluster of {size:,} rows it must be above {least:.3g}"
    also = " The classes are also separated, and that fit will say by what." if is_separated else ""
    raise DataError(
        f"The working correlation was estimated as {value:.3g}, which is not valid: {why}. Leave "
        f"out {option('correlation')}: {option('cluster')} alone gives valid errors.{also}"
    )
