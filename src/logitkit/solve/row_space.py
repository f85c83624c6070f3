"""Dense ridge regression with few rows, by Newton's method on one unknown for each row.

With ``Z = X / sqrt(ridge)`` the optimum is ``Z.T @ a`` for some ``a``, so the log-odds are ``K a``
and the penalty is ``a' K a / 2``, where ``K = Z Z'``. For an intercept, the columns of ``Z`` are
centred and a constant is added to ``K``. The mean of ``a`` then acts as the intercept alone, and is
left out of the penalty. Other unpenalised columns are projected out of ``Z`` and fitted beside it.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from logitkit.arrays import Floats
from logitkit.core.iterations import PADDING, row_space_step
from logitkit.design.block import Block
from logitkit.design.design import as_dense
from logitkit.design.in_memory import Stacked
from logitkit.design.layout import Layout
from logitkit.design.sources import MemorySource
from logitkit.design.storage import Dense
from logitkit.families.likelihood import HessianRequest
from logitkit.families.passes import row_pass
from logitkit.solve.loop import Solution, Step, Stopping, minimise
from logitkit.solve.objective import NotFinite, Objective, Point, Shrinkage
from logitkit.solve.ridge import exempt_columns
from logitkit.threads import linalg

# Conjugate gradients stop when the last iteration's gain, times the number of iterations, is below
# this share of their whole gain.
TRUNCATION = 0.2
# If Newton's method needs more steps than this, the kernel matrix X @ X.T is too ill-conditioned
# for this solver.
MOST_STEPS = 18
# If one Newton step needs more iterations of conjugate gradients than this, the kernel matrix X @
# X.T is too ill-conditioned for this solver.
MOST_ITERATIONS = 150
# This share of its trace is added to the diagonal of the kernel matrix X @ X.T, so that it can be
# factorised even if rows are repeated.
JITTER = 1e-13

Solver = Callable[[Objective, Layout, Floats, Stopping], Solution]


@dataclass(frozen=True, kw_only=True)
class _InRowSpace(Objective):
    """The parameters are a line of ``a`` for each equation. `kernel` is padded for the core."""

    block: Block
    kernel: Floats
    has_intercept: bool

    def penalised(self, values: Floats) -> Floats:
        return values - values.mean(axis=1, keepdims=True) if self.has_intercept else values

    def evaluate(self, parameters: Floats, request: HessianRequest | None = None) -> Point:
        block, a = self.block, parameters.reshape(self.likelihood.equations, -1)
        kernel = self.kernel[:, : a.shape[1]]
        log_odds, penalised = a @ kernel, self.penalised(a)
        rows = row_pass(block, log_odds[0] if len(a) == 1 else log_odds.T, block.weights)
        slopes = rows.residuals.T + penalised
        value = rows.loss + float(np.vdot(penalised, log_odds)) / 2
        return Point(
            parameters, value, rows.loss, (slopes @ kernel).ravel(), (slopes, rows.per_row.T)
        )


class _TruncatedNewton:
    patience = 8

    def __init__(self, objective: _InRowSpace) -> None:
        self._objective, self._is_slow = objective, False

    def is_slow(self, point: Point) -> bool:
        return self._is_slow

    def hessian_request(self) -> None:
        return None

    def reject_curvature(self) -> bool:
        return False

    def step(self, point: Point) -> Step:
        objective, (slopes, per_row) = self._objective, point.hessian
        is_binary = len(slopes) == 1
        weights = per_row[None] if is_binary else per_row * objective.block.row_weights()
        shares = np.zeros_like(weights) if is_binary else per_row
        given = objective.kernel, objective.has_intercept, weights, shares, -slopes
        direction, is_solved = row_space_step(*given, TRUNCATION, MOST_ITERATIONS)
        self._is_slow, direction = not is_solved, direction.ravel()
        # The ridge penalty makes the objective strongly convex, so the size of the gradient bounds
        # the distance to the optimum.
        bound = math.sqrt(abs(float(slopes.ravel() @ point.gradient)))
        return Step(direction, -float(point.gradient @ direction), bound)


def solve_in_row_space(
    objective: Objective,
    block: Block,
    inverse: Floats,
    start: Floats,
    stop: Stopping,
    solve: Solver,
) -> Solution:
    """`inverse` is 1 over each column's ridge, and `solve` is for a problem of any other kind."""
    rows, likelihood = block.design.rows, objective.likelihood
    has_intercept, roots = bool(objective.is_free[0]), np.sqrt(inverse)
    scaled = as_dense(block.design.explicit())
    # `scaled` is changed in place below. Only a `Stacked` design returns a fresh matrix, so any
    # other must be copied.
    if not isinstance(block.design, Stacked):
        scaled = scaled.copy()
    scaled -= (means := scaled.mean(axis=0) * has_intercept)
    basis = np.empty((rows, 0))
    if len(exempt := exempt_columns(objective, inverse)):
        basis, triangle = np.linalg.qr(scaled[:, exempt])
        scaled -= basis @ (projections := basis.T @ scaled)
    scaled *= roots
    gram = scaled @ scaled.T
    if not math.isfinite(size := gram.trace()):
        raise NotFinite

    def confirmed(found: Solution, by_row: Floats, unpenalised: Floats) -> Solution:
        """``K`` holds only half the digits of ``X``, so the rows must give the same value."""
        coef = (by_row @ scaled) * roots
        if len(exempt):
            along_basis = unpenalised[:, 1:] - coef @ projections.T
            coef[:, exempt] = np.linalg.solve(triangle, along_basis.T).T
        coef[:, 0] = unpenalised[:, 0] - coef @ means
        point = objective.evaluate(coef.ravel())
        distance = math.sqrt(2 * abs(point.value - found.value) + found.distance**2)
        converged = found.converged and distance <= stop.target(point.value)
        return Solution(
            point.parameters, point.value, point.loss, converged, distance, found.history, point
        )

    def factorised() -> Solution:
        gram.flat[:: rows + 1] += JITTER * size + 1e-300
        return confirmed(*_solve_factorised(objective, block, gram, basis, intercepts, stop, solve))

    intercepts = likelihood.coefficients(start)[:, 0]
    if len(exempt):
        return factorised()
    # The intercept adds a constant to every entry of the kernel matrix. It is sized so that its
    # eigenvalue is near the mean of the others, which keeps the matrix well conditioned.
    constant = has_intercept * max(size / rows, 1.0) / rows
    kernel = np.zeros((rows, -(-rows // PADDING) * PADDING))
    np.add(gram, constant, out=kernel[:, :rows])
    reduced = _InRowSpace(
        objective.source,
        likelihood,
        objective.free,
        block=block,
        kernel=kernel,
        has_intercept=has_intercept,
    )
    rule = _TruncatedNewton(reduced)
    first = np.repeat(intercepts / (rows * constant or np.inf), rows)
    brief = replace(stop, enough=rule.is_slow, max_iter=min(stop.max_iter, MOST_STEPS))
    found = minimise(reduced, first, rule, brief)
    a = found.parameters.reshape(-1, rows)
    found = confirmed(found, reduced.penalised(a), constant * a.sum(axis=1, keepdims=True))
    return found if found.converged or rows + 1 >= likelihood.width else factorised()


def _solve_factorised(
    objective: Objective,
    block: Block,
    gram: Floats,
    basis: Floats,
    intercepts: Floats,
    stop: Stopping,
    solve: Solver,
) -> tuple[Solution, Floats, Floats]:
    """With ``K = L L'``, fit the columns ``L`` beside the unpenalised ones, `basis`.

    Also return ``a``, and the coefficients of the intercept and `basis`.
    """
    lower, first_row = np.linalg.cholesky(gram), 1 + basis.shape[1]
    values = np.hstack([basis, lower])
    ones = np.ones(values.shape[1])
    likelihood = copy(objective.likelihood)
    likelihood.width, has_intercept = 1 + len(ones), bool(objective.is_free[0])
    columns = np.arange(not has_intercept, likelihood.width)
    design = Stacked(len(gram), Dense(values, 0 * ones, ones), None, False)
    ridge = np.append(np.zeros(first_row), np.ones(len(gram)))
    small = replace(
        objective,
        source=MemorySource(replace(block, design=design)),
        likelihood=likelihood,
        free=likelihood.parameters_of(columns),
        penalty=Shrinkage(likelihood.for_every_equation(ridge)),
    )
    first = np.zeros(likelihood.size)
    likelihood.coefficients(first)[:, 0] = intercepts
    found = solve(
        small, Layout(likelihood.width, columns, has_intercept, 0 * ones, ones), first, stop
    )
    coef = likelihood.coefficients(found.parameters)
    by_row = linalg().solve_triangular(lower.T, coef[:, first_row:].T, check_finite=False)
    return found, by_row.T, coef[:, :first_row]
