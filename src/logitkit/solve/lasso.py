"""Steps for an objective with absolute values, which leave coefficients at exactly zero."""

import math
from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.families.likelihood import HessianRequest
from logitkit.solve.curvature import Cholesky
from logitkit.solve.kernels import solve_by_coordinates
from logitkit.solve.loop import Step, Stopping
from logitkit.solve.newton import CHEAP_HESSIAN, Newton, hessian_work
from logitkit.solve.objective import Objective, Point, Shrinkage, stiffen_symmetry

# Up to this many candidates, solving the quadratic model exactly beats coordinate descent.
EXACTLY_SOLVED = 300
LARGEST_WORKING_SET = 4_000
STALENESS = 0.8


class Lasso:
    """Proximal Newton steps on a working set of columns, whose Hessian is kept between steps.

    Set `objective` anew to move along a path: the Hessian of the loss stays valid. When the
    working set outgrows a dense Hessian, steps come from L-BFGS within one orthant instead.
    """

    patience = 10

    def __init__(self, objective: Objective, fallback: Newton, stop: Stopping) -> None:
        self.objective, self._stop = objective, stop
        self._fallback, self._is_too_wide = fallback, False
        self._always = hessian_work(objective) <= CHEAP_HESSIAN or (
            objective.source.is_remote and objective.likelihood.size <= EXACTLY_SOLVED
        )
        self._columns: Integers = np.empty(0, np.intp)
        self._chosen: Integers = np.empty(0, np.intp)  # parameters, in the Hessian's order
        self._hessian: Floats = np.empty((0, 0))
        self._anchor: Point | None = None  # where the Hessian was computed
        self._due, self._age, self._distance = True, 0, math.inf

    def retarget(self, objective: Objective, fallback: Newton) -> None:
        self.objective, self._fallback, self._distance = objective, fallback, math.inf

    def forecast(self, earlier: Point, later: Point, reach: float) -> Floats | None:
        """Guess the optimum from two points on the path, whose gradients are the loss's alone.

        Extending the line through them predicts a gradient as well as a point, which gives one
        step for free. A second costs a pass over the working set only.
        """
        objective = self.objective
        if self._always or self._is_too_wide or objective.source.is_remote:
            return None
        assert objective.penalty is not None
        guess = later.parameters + reach * (later.parameters - earlier.parameters)
        gradient = later.gradient + reach * (later.gradient - earlier.gradient)
        point = replace(
            later, parameters=guess, gradient=gradient + objective.penalty.gradient(guess)
        )
        guess = guess + self.step(point).direction
        if self._is_too_wide:
            return None
        self._due, self._distance = False, math.inf
        step = self.step(replace(objective, focus=np.sort(self._columns)).evaluate(guess))
        return guess + step.direction if step.gain < 0.01 * later.loss else guess

    def hessian_request(self) -> HessianRequest | None:
        if self._is_too_wide:
            return self._fallback.hessian_request()
        return HessianRequest() if self._always else None

    def reject_curvature(self) -> bool:
        if self._is_too_wide:
            return self._fallback.reject_curvature()
        self._due = True
        return self._age > 0

    def step(self, point: Point) -> Step:
        penalty = self.objective.penalty
        assert isinstance(penalty, Shrinkage)
        assert penalty.lasso is not None
        if self._is_too_wide or not self._prepare(point, penalty.lasso):
            self._is_too_wide = True
            return self._orthant_step(point, penalty.lasso)
        chosen, free = self._chosen, self.objective.is_free[self._chosen] > 0
        start, gradient = point.parameters[chosen], point.gradient[chosen]
        lasso, ridge = np.where(free, penalty.lasso[chosen], np.inf), penalty.ridge[chosen]
        if self._anchor and self._age:
            # As the loss falls the rows' curvatures do too, so an older Hessian is too large.
            stale = min(max(self._anchor.loss / point.loss, 1.0), 2.0) ** STALENESS
            gradient, lasso, ridge = gradient * stale, lasso * stale, ridge * stale
        if len(chosen) <= EXACTLY_SOLVED:
            hessian = self._hessian[: len(chosen), : len(chosen)] + np.diag(ridge)
            if self.objective.symmetric:
                unheld = (lasso == 0) & (ridge == 0)
                stiffen_symmetry(
                    hessian, np.where(unheld, chosen % self.objective.likelihood.width, -1)
                )
            target = solve_by_active_set(hessian, gradient, start, lasso)
        else:
            negligible = (self._stop.target(point.value) / 5) ** 2
            target = solve_by_coordinates(self._hessian, ridge, gradient, start, lasso, negligible)
        direction = np.zeros(len(point.parameters))
        direction[chosen] = target - start
        gain = _gain(point, direction, penalty.lasso)
        distance = math.sqrt(max(gain, 0.0))
        self._due = self._age > 1 and distance > 0.3 * self._distance
        self._distance = distance
        return Step(direction, gain, distance)

    def _prepare(self, point: Point, lasso: Floats) -> bool:
        """Make the Hessian cover every parameter that may move, if one of that size is allowed."""
        likelihood = self.objective.likelihood
        self._age += 1
        if point.request is not None:
            self._chosen, self._hessian = np.arange(likelihood.size), point.hessian
            self._age = 0
            return True
        with np.errstate(divide="ignore", invalid="ignore"):
            pull = np.where(
                (point.parameters != 0) | (lasso == 0), np.inf, abs(point.gradient) / lasso
            )
        pull = likelihood.coefficients(np.where(self.objective.is_free, pull, 0.0)).max(axis=0)
        active, needed = int(np.isinf(pull).sum()), int((pull > 1).sum())
        most = LARGEST_WORKING_SET // likelihood.scores
        if active > 0.8 * most:
            return False
        # Take in the likely next entrants too, since every widening costs a pass.
        ranked = np.argsort(-pull, kind="stable")[: np.count_nonzero(pull)]
        required = min(needed, 2 * active + 50, most)
        ranked = ranked[: min(int(1.15 * required) + 20, most)]
        absent = ranked[~np.isin(ranked, self._columns)]
        if self._due or self._anchor is None or len(absent) + len(self._columns) > most:
            self._anchor, self._age, self._due = point, 0, False
            self._columns, self._chosen = self._columns[:0], self._chosen[:0]
            self._widen(np.sort(ranked))
        elif np.isin(absent, ranked[:required]).any():
            self._widen(np.sort(absent))
        return True

    def _widen(self, new: Integers) -> None:
        assert self._anchor is not None
        likelihood, known = self.objective.likelihood, len(self._chosen)
        columns = np.concatenate([self._columns, new])
        rough = len(columns) * likelihood.scores > EXACTLY_SOLVED
        request = HessianRequest(columns, new if known else None, rough=rough)
        block = (
            replace(self.objective, focus=new[:0])
            .evaluate(self._anchor.parameters, request)
            .hessian
        )
        rows, added = likelihood.parameters_of(columns), likelihood.parameters_of(new)
        if known:
            fresh = ~np.isin(added, self._chosen)
            block, added = block[:, fresh], added[fresh]
        self._columns, self._chosen = columns, np.concatenate([self._chosen, added])
        size, dtype = len(self._chosen), np.float32 if rough else np.float64
        if size > len(self._hessian) or dtype != self._hessian.dtype:
            kept, room = self._hessian[:known, :known], min(2 * size, LARGEST_WORKING_SET + 1024)
            self._hessian = np.empty((room, room), dtype)
            self._hessian[:known, :known] = kept
        if known:
            order = np.argsort(rows)
            block = block[order[np.searchsorted(rows, self._chosen, sorter=order)]]
            self._hessian[known:size, :size] = block.T
        self._hessian[:size, known:size] = block

    def _orthant_step(self, point: Point, lasso: Floats) -> Step:
        rule, parameters = self._fallback, point.parameters
        if point.request is None and (request := rule.hessian_request()):
            point = self.objective.evaluate(parameters, request)
        rule.learn(point)
        entering = (parameters == 0) & (np.abs(point.gradient) > lasso)
        signs = np.where(entering, -np.sign(point.gradient), np.sign(parameters))
        moving = ((signs != 0) | (lasso == 0)) * self.objective.is_free
        slope = (point.gradient + lasso * signs) * moving
        whole = rule.direction(slope, moving)
        distance = rule.convergence_distance(point, slope, float(-slope @ whole))
        for halvings in range(40):
            target = parameters + whole / 2**halvings
            direction = np.where((target * signs < 0) & (lasso > 0), 0.0, target) - parameters
            if (gain := _gain(point, direction, lasso)) > 0:
                break
        return Step(direction, gain, distance)


def _gain(point: Point, direction: Floats, lasso: Floats) -> float:
    # Term by term, since near the optimum the two parts cancel in each.
    start = point.parameters
    same_side = start * (start + direction) > 0
    growth = np.where(same_side, np.sign(start) * direction, abs(start + direction) - abs(start))
    return float(-(point.gradient * direction + lasso * growth).sum())


def solve_by_active_set(hessian: Floats, gradient: Floats, start: Floats, lasso: Floats) -> Floats:
    """Minimise ``g @ d + d @ H @ d / 2 + lasso @ |start + d|``, and return ``start + d``.

    Each round is a Newton step with the signs held, cut short where a coefficient reaches zero.
    Unlike coordinate descent, it is not slowed by correlated columns.
    """
    target, at_minimum = start.copy(), False
    for _ in range(10 * len(start) + 10):
        slope = gradient + hessian @ (target - start)
        entering = (target == 0) & (np.abs(slope) > lasso * (1 + 1e-12)) & (lasso > 0) & at_minimum
        if at_minimum and not entering.any():
            break
        signs = np.where(entering, -np.sign(slope), np.sign(target))
        while True:
            moving = np.flatnonzero((signs != 0) | (lasso == 0))
            factor = Cholesky(hessian.take(moving, 0).take(moving, 1))
            move = factor.solve(-slope[moving] - lasso[moving] * signs[moving])
            wrong = moving[entering[moving] & (move * signs[moving] <= 0)]
            if not len(wrong):
                break
            signs[wrong], entering[wrong] = 0.0, False
        if at_minimum and not entering.any():
            break
        crossing = (lasso[moving] > 0) & ((target[moving] + move) * signs[moving] < 0)
        at_minimum = not crossing.any()
        reach = -target[moving][crossing] / move[crossing]
        length = reach.min(initial=1.0)
        target[moving] += length * move
        target[moving[crossing][reach <= length]] = 0.0
    return target
