"""Minimise the quadratic model ``g @ d + d @ H @ d / 2 + lasso @ |start + d|``, within bounds."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.core.iterations import QuadraticModel
from logitkit.solve.curvature import Cholesky

# Sweeps give up if this many have gained nothing.
FUTILE_SWEEPS = 24
# One call of the core takes at most this many sweeps, so that Ctrl-C gets through.
MOST_SWEEPS_PER_CALL = 64
# The active-set method takes this many rounds, whatever they cost.
FEWEST_ROUNDS = 10


class Face(NamedTuple):
    """Where each parameter can go before it meets a bound or the lasso's corner at zero."""

    slope: Floats  # of the whole objective, downhill; zero if neither way is downhill
    is_inside: Mask  # not at a bound or a corner
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class Box:
    lower: Floats
    upper: Floats

    @classmethod
    def unbounded(cls, size: int) -> "Box":
        return cls(np.full(size, -np.inf), np.full(size, np.inf))

    @property
    def is_bounded(self) -> Mask:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    def clip(self, parameters: Floats) -> Floats:
        return np.minimum(np.maximum(parameters, self.lower), self.upper)

    def touches(self, parameters: Floats) -> Mask:
        return np.asarray((parameters == self.lower) | (parameters == self.upper))

    def take(self, chosen: Integers) -> "Box":
        return Box(self.lower[chosen], self.upper[chosen])

    def opened(self, which: Mask) -> "Box":
        """Remove the bounds of some parameters."""
        return Box(np.where(which, -np.inf, self.lower), np.where(which, np.inf, self.upper))

    def reach(self, parameters: Floats, move: Floats) -> Floats:
        """The multiple of `move` at which each parameter meets a bound."""
        room = np.where(move > 0, self.upper, self.lower) - parameters
        with np.errstate(over="ignore"):
            return np.asarray(np.divide(room, move, np.full(len(move), np.inf), where=move != 0))

    def face(self, parameters: Floats, gradient: Floats, lasso: Floats) -> Face:
        rightward = gradient + np.where(parameters >= 0, lasso, -lasso)
        leftward = gradient + np.where(parameters > 0, lasso, -lasso)
        rises = (rightward < 0) & (parameters < self.upper)
        falls = (leftward > 0) & (parameters > self.lower)
        has_corner, is_zero = lasso > 0, parameters == 0
        is_positive = (parameters > 0) | (is_zero & rises)
        return Face(
            np.where(rises, rightward, np.where(falls, leftward, 0.0)),
            ~(self.touches(parameters) | (has_corner & is_zero)),
            np.where(has_corner & is_positive, np.maximum(self.lower, 0.0), self.lower),
            np.where(has_corner & ~is_positive, np.minimum(self.upper, 0.0), self.upper),
        )


def linear_gain(gradient: Floats, start: Floats, step: Floats, lasso: Floats) -> float:
    """The fall of ``gradient @ x + lasso @ |x|`` over a step, computed without cancellation."""
    moved = np.flatnonzero(step)
    start, step = start[moved], step[moved]
    end = start + step
    growth = np.where(start * end > 0, np.sign(start) * step, np.abs(end) - np.abs(start))
    return -float(gradient[moved] @ step + lasso[moved] @ growth)


def solve_by_coordinates(
    model: QuadraticModel,
    share: float,
    negligible: float,
    most: int,
    violation: float = 0.0,
    between_sweeps: Callable[[], None] = lambda: None,
) -> bool:
    """Sweep until the last third of the sweeps adds only `share` of the gain, or a negligible gain.

    Stop too once no slope exceeds the share `violation` of its penalty. Return whether that took
    fewer than `most` sweeps.
    """
    counts, gains = [0], [0.0]
    while (done := counts[-1]) < most:
        between_sweeps()
        sweeps = min(max(model.fewest_sweeps, done // 8), MOST_SWEEPS_PER_CALL)
        counts.append(done := done + sweeps)
        gains.append(gain := model.descend(sweeps))
        earlier = gains[bisect_right(counts, 2 * done / 3) - 1]
        if model.violation < violation:
            return True
        if abs(gain - earlier) <= max(share * gain, min(negligible, gain / 5)):
            return True
        if gain <= 0 and done > FUTILE_SWEEPS:  # only rounding error is left
            return True
    return False


def solve_by_active_set(
    hessian: Floats,
    gradient: Floats,
    start: Floats,
    lasso: Floats,
    box: Box,
    guess: Floats,
    most_work: float = math.inf,
) -> tuple[Floats, bool]:
    """Improve a `guess` of ``start + d``, and say whether that has reached the exact minimum.

    Each round is a Newton step on one face, projected on to it. Unlike coordinate descent, it is
    not slowed by correlated columns. `most_work` counts the multiplications of its factorisations.
    """
    target, is_face_solved, best, work = guess.copy(), False, -math.inf, 0.0
    for done in range(10 * len(start) + 10):
        if done > FEWEST_ROUNDS and work > most_work:
            break
        smooth = gradient + hessian @ (target - start)
        face = box.face(target, smooth, lasso)
        entering = ~face.is_inside & (face.slope != 0) & (is_face_solved or not done)
        if is_face_solved:
            gain = linear_gain((gradient + smooth) / 2, start, target - start, lasso)
            if not (entering.any() and gain > best):  # rounding error can make the set cycle
                return target, True
            best = gain
        while True:
            moving = np.flatnonzero(face.is_inside | entering)
            curvature, slope = hessian.take(moving, 0).take(moving, 1), face.slope[moving]
            move = Cholesky(curvature.copy()).solve(-slope) if len(moving) else slope
            work += len(moving) ** 3 / 3
            if not (is_outward := entering[moving] & (move * slope >= 0)).any():
                break
            entering[moving[is_outward]] = False
        limits = Box(face.lower[moving], face.upper[moving])
        target[moving], is_face_solved = _project(target[moving], move, slope, curvature, limits)
    return target, False


def _project(
    start: Floats, move: Floats, slope: Floats, hessian: Floats, box: Box
) -> tuple[Floats, bool]:
    """Go along `move` at least as far as the first bound, and say whether none was in the way."""
    reach = box.reach(start, move)
    if (first := float(reach.min(initial=1.0))) >= 1:
        return box.clip(start + move), True

    def at(length: float) -> Floats:
        ends = np.where(move > 0, box.upper, box.lower)
        return np.where(reach <= length, ends, box.clip(start + length * move))

    def value(target: Floats) -> float:
        step = target - start
        return float(step @ (slope + hessian @ step / 2))

    # Going further can settle many bounds in one round.
    lengths = np.unique(np.append(first ** np.linspace(0, 1, 6)[:-1], first))
    return min(map(at, lengths), key=value), False
