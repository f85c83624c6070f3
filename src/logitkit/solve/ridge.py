"""Sparse ridge regression with more columns than rows, by coordinate ascent on its dual.

At the optimum ``coef = -X.T @ residuals / ridge``, so one unknown for each row is enough.
"""

import math

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.core.iterations import DualAscent
from logitkit.design.block import Block
from logitkit.design.in_memory import Stacked
from logitkit.solve.loop import Solution, Stopping
from logitkit.solve.objective import NotFinite, Objective, Shrinkage

# Dual ascent hands over to Newton's method if it would need more sweeps than this.
MOST_SWEEPS = 100
# The intercept's inverse ridge in the augmented Lagrangian, as a share of a row's squared length.
INTERCEPT_SHARE = 0.05


def inverse_ridge(objective: Objective) -> Floats | None:
    """Return 1 / ridge for each column (0 if not free or not penalised), if it is a ridge fit."""
    likelihood, penalty = objective.likelihood, objective.penalty
    if not (likelihood.is_canonical and isinstance(penalty, Shrinkage) and penalty.lasso is None):
        return None
    ridge, free = penalty.ridge[: likelihood.width], objective.is_free[: likelihood.width]
    if ((ridge > 0) & (ridge < free * 1e-300)).any():
        return None
    return np.divide(free, ridge, out=np.zeros(len(free)), where=ridge > 0)


def exempt_columns(objective: Objective, inverse: Floats) -> Integers:
    """Return the free columns that have no penalty, other than the intercept."""
    return 1 + np.flatnonzero((objective.is_free[1 : len(inverse)] > 0) & (inverse[1:] == 0))


def solve_dual(objective: Objective, block: Block, inverse: Floats, stop: Stopping) -> Solution:
    """Coordinate ascent on the dual, for sparse rows. It stops on the duality gap.

    The intercept requires that the residuals sum to zero, which the method of multipliers
    enforces: it has a ridge of its own, centred on its value before the sweep.
    """
    design, likelihood, weights = block.design, objective.likelihood, block.row_weights()
    assert isinstance(design, Stacked)
    response, equations = block.response[:, None], likelihood.equations
    response = response if equations == 1 else response == np.arange(equations)
    offset = None if block.offset is None else block.offset.reshape(response.shape)
    lengths = design.core.squared_lengths(inverse[1:])
    if not math.isfinite(lengths.sum()):
        raise NotFinite
    inverse[0] = objective.is_free[0] * INTERCEPT_SHARE * lengths.mean()
    dual = DualAscent(
        design.core, response, inverse, weights * (lengths + inverse[0]), weights, offset
    )
    observed, rng = weights @ response, np.random.default_rng(0)
    # The objective is not known between passes, so the history has only that of each check.
    history: list[float] = []
    value, gaps = float(weights.sum()), [math.inf]
    intercepts = [np.zeros(equations)]
    while True:
        gaps.append(dual.sweep(rng.permutation(design.rows)))
        imbalance, count = weights @ dual.probabilities - observed, len(gaps) - 1
        intercepts.append(dual.coef[0].copy())
        if stop.report:
            stop.report(f"sweep {count}, {math.sqrt(gaps[-1]):.2g} standard errors to go")
        # A sweep measures the gap as it goes, so the gap after it is smaller by its own rate.
        rate = min(gaps[-1] / max(gaps[-2], 1e-300), 1.0) if count > 3 else 1.0
        allowed = stop.target(value) ** 2
        is_slow = count > 10 and gaps[-1] * (gaps[-1] / gaps[-6]) ** (MOST_SWEEPS / 5) > allowed
        is_last = is_slow or count >= min(stop.max_iter, 2 * MOST_SWEEPS)
        if not history and gaps[-1] * rate <= allowed:  # the dual's value is by now nearly ours
            assert objective.penalty is not None
            penalty = objective.penalty.value(dual.coef.T.ravel())
            value = min(value, abs(_dual_value(dual, response, weights, offset) - penalty))
            allowed = stop.target(value) ** 2
        if is_last or gaps[-1] * rate <= allowed:
            point = objective.evaluate(dual.coef.T.flatten())
            history.append(value := point.value)
            bound = _dual_value(dual, response, weights, offset) - (point.value - point.loss)
            # The bound is for this intercept. Its last moves stand in for the way still to go.
            unbalanced = np.abs(imbalance * (intercepts[-1] - intercepts[-4:][0])).sum()
            distance = math.sqrt(2 * max(value - bound + unbalanced * objective.is_free[0], 0.0))
            if (converged := distance <= stop.target(value)) or is_last:
                return Solution(
                    point.parameters, value, point.loss, converged, distance, history, point
                )
        dual.coef[0] -= inverse[0] * imbalance


def _dual_value(
    dual: DualAscent, response: Floats, weights: Floats, offset: Floats | None
) -> float:
    """The dual objective plus the penalty: entropy, and the residuals times the fixed log-odds."""
    shares = dual.probabilities
    fixed = dual.coef[0] if offset is None else dual.coef[0] + offset
    total = weights @ ((shares - response) * fixed)
    shares = np.hstack([shares, 1 - shares]) if shares.shape[1] == 1 else shares
    return float(total.sum() - (weights @ (shares * np.log(np.maximum(shares, 1e-300)))).sum())
