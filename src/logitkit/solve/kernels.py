"""Coordinate descent on a quadratic model with absolute values."""

from logitkit.arrays import Floats
from logitkit.core.kernels import CoordinateDescent

# The model is only an approximation, so it is solved until a sweep adds this share of the gain.
LAST_SWEEP_SHARE = 1e-3
MOST_SWEEPS = 2_000


def solve_by_coordinates(
    hessian: Floats,
    ridge: Floats,
    gradient: Floats,
    start: Floats,
    lasso: Floats,
    negligible: float,
) -> Floats:
    """As `solve_by_active_set`, for the leading block of `hessian` plus a `ridge` diagonal."""
    descent, total = CoordinateDescent(hessian, ridge, gradient, start, lasso), 0.0
    for _ in range(MOST_SWEEPS):
        total += (gained := descent.sweep())
        if gained <= max(LAST_SWEEP_SHARE * total, min(negligible, total / 20)):
            break
    return descent.target
