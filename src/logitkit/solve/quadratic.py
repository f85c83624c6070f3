"""Minimise the lasso's quadratic model, ``g @ d + d @ H @ d / 2 + lasso @ |start + d|``."""

from bisect import bisect_right

import numpy as np

from logitkit.arrays import Floats
from logitkit.core.iterations import QuadraticModel
from logitkit.solve.curvature import Cholesky

# The sweeps between two tests of progress. Short calls let Ctrl-C through.
FEWEST_SWEEPS, MOST_SWEEPS_PER_CALL = 3, 64
# The active-set method may stop after so many rounds, once it has used so many operations.
FEWEST_ROUNDS, MOST_WORK = 10, 3e8


def solve_by_coordinates(model: QuadraticModel, share: float, negligible: float, most: int) -> bool:
    """Sweep until the last third of the sweeps adds only `share` of the gain, or a negligible gain.

    Return whether that took fewer than `most` sweeps.
    """
    counts, gains = [0], [0.0]
    while (done := counts[-1]) < most:
        sweeps = min(max(FEWEST_SWEEPS, done // 8), MOST_SWEEPS_PER_CALL)
        counts.append(done := done + sweeps)
        gains.append(gain := model.descend(sweeps))
        earlier = gains[bisect_right(counts, 2 * done / 3) - 1]
        if abs(gain - earlier) <= max(share * gain, min(negligible, gain / 5)):
            return True
        if gain <= 0 and done > 8 * FEWEST_SWEEPS:  # only rounding error is left
            return True
    return False


def absolute_growth(start: Floats, step: Floats, lasso: Floats) -> float:
    """Return ``lasso @ (|start + step| - |start|)``, without cancellation for a small step."""
    end = start + step
    growth = np.where(start * end > 0, np.sign(start) * step, np.abs(end) - np.abs(start))
    return float(lasso[growth != 0] @ growth[growth != 0])


def solve_by_active_set(
    hessian: Floats, gradient: Floats, start: Floats, lasso: Floats, guess: Floats
) -> tuple[Floats, bool]:
    """Improve a `guess` of ``start + d``, and say whether that has reached the exact minimum.

    Each round is a Newton step with the signs held, cut short where a coefficient reaches zero.
    Unlike coordinate descent, it is not slowed by correlated columns.
    """
    target, at_minimum, least, work = guess.copy(), False, np.inf, 0.0
    for done in range(10 * len(start) + 10):
        if done > FEWEST_ROUNDS and work > MOST_WORK:
            break
        slope = gradient + hessian @ (target - start)
        entering = (target == 0) & (np.abs(slope) > lasso * (1 + 1e-12)) & (lasso > 0) & at_minimum
        if at_minimum:
            step = target - start
            value = float((gradient + slope) @ step) / 2 + absolute_growth(start, step, lasso)
            if not (entering.any() and value < least):  # rounding error can make the set cycle
                return target, True
            least = value
        signs = np.where(entering, -np.sign(slope), np.sign(target))
        while True:
            moving = np.flatnonzero((signs != 0) | (lasso == 0))
            factor = Cholesky(hessian.take(moving, 0).take(moving, 1))
            work += len(moving) ** 3 / 3
            move = factor.solve(-slope[moving] - lasso[moving] * signs[moving])
            wrong = moving[entering[moving] & (move * signs[moving] <= 0)]
            if not len(wrong):
                break
            signs[wrong], entering[wrong] = 0.0, False
        if at_minimum and not entering.any():
            return target, True
        crossing = (lasso[moving] > 0) & ((target[moving] + move) * signs[moving] < 0)
        at_minimum = not crossing.any()
        reach = -target[moving][crossing] / move[crossing]
        length = reach.min(initial=1.0)
        target[moving] += length * move
        target[moving[crossing][reach <= length]] = 0.0
    return target, False
