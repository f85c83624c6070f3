"""Coordinate descent on a quadratic model with absolute values."""

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.kernels.compiler import kernel

# The model is only an approximation, so it is solved until a sweep adds this share of the gain.
LAST_SWEEP_SHARE = 1e-3
SWEEPS_PER_CALL = 50  # short calls let Ctrl-C through
MOST_CALLS = 40


@kernel
def _sweeps(
    hessian: Floats,
    ridge: Floats,
    gradient: Floats,
    start: Floats,
    lasso: Floats,
    target: Floats,
    bend: Floats,
    total: float,
    negligible: float,
) -> tuple[float, bool]:
    for _ in range(SWEEPS_PER_CALL):
        gained = 0.0
        for j in range(len(target)):
            curvature = hessian[j, j] + ridge[j]
            if curvature <= 0:
                continue
            slope = gradient[j] + bend[j] + ridge[j] * (target[j] - start[j])
            pull = curvature * target[j] - slope
            new = np.sign(pull) * max(abs(pull) - lasso[j], 0.0) / curvature
            if new != target[j]:
                gained += curvature * (new - target[j]) ** 2
                row, change = hessian[j], hessian.dtype.type(new - target[j])
                for k in range(len(bend)):
                    bend[k] += change * row[k]
                target[j] = new
        total += gained
        if gained <= max(LAST_SWEEP_SHARE * total, min(negligible, total / 20)):
            return total, True
    return total, False


def solve_by_coordinates(
    hessian: Floats,
    ridge: Floats,
    gradient: Floats,
    start: Floats,
    lasso: Floats,
    negligible: float,
) -> Floats:
    """As `solve_by_active_set`, for the leading block of `hessian` plus a `ridge` diagonal."""
    target, bend, total = start.copy(), np.zeros(len(start), hessian.dtype), 0.0
    for _ in range(MOST_CALLS):
        total, done = _sweeps(
            hessian, ridge, gradient, start, lasso, target, bend, total, negligible
        )
        if done:
            break
    return target
