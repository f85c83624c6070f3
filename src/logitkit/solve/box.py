"""Steps for parameters that must stay within bounds, with or without ridge and lasso penalties."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.design import Matrix
from logitkit.design.layout import Layout
from logitkit.families.likelihood import EXACT, TIE, HessianRequest
from logitkit.solve.curvature import Cholesky
from logitkit.solve.loop import Solution, Step, Stopping, minimise
from logitkit.solve.newton import Newton
from logitkit.solve.objective import Objective, Point
from logitkit.solve.plan import refined
from logitkit.solve.quadratic import absolute_growth
from logitkit.solve.separation import Comparisons, stack

# Up to this many parameters, every pass computes the whole Hessian.
WHOLE_HESSIAN = 300
# With more moving parameters than this, L-BFGS costs less than factorising their Hessian.
LARGEST_FACTORISED = 1_500
# A working set takes in this many parameters beyond twice those that move already.
FIRST_WORKING_SET = 50
# This share of the diagonal is added, so that rounding cannot steer along dependent columns.
DAMPING = 1e-13
MOST_HALVINGS = 30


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


def solve_in_box(
    objective: Objective, box: Box, layout: Layout, start: Floats, stop: Stopping
) -> Solution:
    rule = BoxNewton(objective, box)
    solution = minimise(objective, box.clip(start), rule, refined(stop, objective, layout))
    return replace(solution, parameters=box.clip(solution.parameters))


def loss_hessian(objective: Objective, point: Point, chosen: Integers) -> Floats:
    """The Hessian among the ascending `chosen` parameters, which may take a pass."""
    likelihood, hessian, places = objective.likelihood, point.hessian, chosen
    if point.request != EXACT:
        columns = np.unique(chosen[chosen < likelihood.size - likelihood.extra] % likelihood.width)
        columns = np.union1d(columns, [0])
        request = HessianRequest(columns)
        hessian = replace(objective, focus=columns[:0]).evaluate(point.parameters, request).hessian
        places = np.searchsorted(likelihood.parameters_of(columns), chosen)
    return np.asarray(hessian.take(places, 0).take(places, 1))


class BoxNewton:
    """Newton steps whose quadratic model is minimised exactly within the bounds.

    Of many parameters, only a working set is moved. If that too is large, steps come from
    L-BFGS on the face of the current point.
    """

    patience = 10

    def __init__(self, objective: Objective, box: Box) -> None:
        penalty, zeros = objective.penalty, np.zeros(objective.likelihood.size)
        self._objective, self._box = objective, box
        self._lasso = penalty.lasso if penalty and penalty.lasso is not None else zeros
        self._ridge = penalty.ridge if penalty and penalty.ridge is not None else zeros
        self._is_small = objective.likelihood.size <= WHOLE_HESSIAN
        self._fallback: Newton | None = None

    def hessian_request(self) -> HessianRequest | None:
        if self._fallback:
            return self._fallback.hessian_request()
        return EXACT if self._is_small else None

    def reject_curvature(self) -> bool:
        return bool(self._fallback and self._fallback.reject_curvature())

    def step(self, point: Point) -> Step:
        objective = self._objective
        start = self._box.clip(point.parameters)  # a step to a bound may pass it by rounding
        face = self._box.face(start, point.gradient, self._lasso)
        chosen, is_whole = self._working_set(face)
        is_large = len(chosen) > LARGEST_FACTORISED and objective.likelihood.is_canonical
        if is_large and objective.penalty and not self._fallback:
            self._fallback = Newton(objective, np.zeros(1, np.intp))
            self.patience = self._fallback.patience
            point = objective.evaluate(start, self._fallback.hessian_request())
        if self._fallback:
            return self._projected_step(self._fallback, point, start, face)
        hessian = loss_hessian(objective, point, chosen)
        hessian[np.diag_indices_from(hessian)] += self._ridge[chosen] + DAMPING * hessian.diagonal()
        target = start.copy()
        target[chosen] = solve_quadratic(
            hessian,
            point.gradient[chosen],
            start[chosen],
            self._lasso[chosen],
            self._box.take(chosen),
        )
        gain = self._gain(point, start, target)
        return Step(target - point.parameters, gain, math.sqrt(abs(gain)) if is_whole else math.inf)

    def _working_set(self, face: Face) -> tuple[Integers, bool]:
        """Return the parameters to move, and whether they include all that should."""
        free = self._objective.free
        if self._is_small:
            return np.sort(free), True
        is_smooth = self._lasso[free] == 0
        is_taken = face.is_inside[free] | (is_smooth & (face.slope[free] != 0))
        waiting = free[~is_taken & (face.slope[free] != 0)]
        most = int(is_taken.sum()) + FIRST_WORKING_SET
        entering = waiting[np.argsort(-np.abs(face.slope[waiting]) / self._lasso[waiting])[:most]]
        return np.union1d(free[is_taken], entering), len(waiting) <= most

    def _gain(self, point: Point, start: Floats, target: Floats) -> float:
        step = target - start
        return -float(point.gradient @ step) - absolute_growth(start, step, self._lasso)

    def _projected_step(self, rule: Newton, point: Point, start: Floats, face: Face) -> Step:
        rule.learn(point)
        moving = (face.is_inside | (face.slope != 0)) * self._objective.is_free
        slope = face.slope * moving
        whole = rule.direction(slope, moving)
        whole[~face.is_inside & (whole * slope > 0)] = 0.0
        distance = rule.convergence_distance(point, slope, float(-slope @ whole))
        for halvings in range(MOST_HALVINGS):
            target = np.clip(start + whole / 2**halvings, face.lower, face.upper)
            if (gain := self._gain(point, start, target)) > 0:
                break
        return Step(target - point.parameters, gain, distance)


def solve_quadratic(
    hessian: Floats, gradient: Floats, start: Floats, lasso: Floats, box: Box
) -> Floats:
    """Return ``start + d`` in `box`, with least ``g @ d + d @ H @ d / 2 + lasso @ |start + d|``.

    This is an active-set method. Each round is a Newton step on one face, projected on to it.
    """
    target, is_face_solved, least = start.copy(), False, math.inf
    for done in range(10 * len(start) + 10):
        step = target - start
        smooth = gradient + hessian @ step
        face = box.face(target, smooth, lasso)
        entering = ~face.is_inside & (face.slope != 0) & (is_face_solved or not done)
        if is_face_solved:
            value = float((gradient + smooth) @ step) / 2 + absolute_growth(start, step, lasso)
            if not (entering.any() and value < least):  # rounding error can make the set cycle
                break
            least = value
        while True:
            moving = np.flatnonzero(face.is_inside | entering)
            curvature, slope = hessian.take(moving, 0).take(moving, 1), face.slope[moving]
            move = Cholesky(curvature.copy()).solve(-slope) if len(moving) else slope
            if not (is_outward := entering[moving] & (move * slope >= 0)).any():
                break
            entering[moving[is_outward]] = False
        limits = Box(face.lower[moving], face.upper[moving])
        target[moving], is_face_solved = _project(target[moving], move, slope, curvature, limits)
    return target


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


@dataclass(frozen=True)
class BoundedComparisons(Comparisons):
    """A bound is one more comparison: no separating direction may move against it."""

    constraints: Floats  # one row for each finite bound, over the free parameters

    @classmethod
    def within(cls, objective: Objective, box: Box) -> "BoundedComparisons":
        box, units = box.take(objective.free), np.eye(len(objective.free))
        constraints = np.vstack([units[np.isfinite(box.lower)], -units[np.isfinite(box.upper)]])
        return cls(objective, Comparisons.of(objective).despite_outliers().scales, constraints)

    def sample(self, count: int) -> Matrix:
        return stack([super().sample(count), self.constraints])

    def against(self, direction: Floats, probe: Floats | None, most: int) -> Matrix:
        crossed = self.constraints[self.constraints @ direction < -TIE]
        return stack([super().against(direction, probe, most), crossed])
