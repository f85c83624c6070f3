"""Steps for an objective with absolute values, which leave coefficients at exactly zero."""

import math
from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.core.iterations import QuadraticModel
from logitkit.families.likelihood import EXACT, HessianRequest
from logitkit.solve.column_lasso import ColumnLasso, suits_columns
from logitkit.solve.loop import Step, Stopping
from logitkit.solve.newton import CHEAP_HESSIAN, GRAM_SPEED, ProjectedNewton, hessian_work
from logitkit.solve.objective import Objective, Point, stiffen_symmetry
from logitkit.solve.optimality import (
    CERTIFIED_GAP,
    FIRST_WORKING_SET,
    LOOSE_SHARE,
    duality_gap,
    median_centred,
    violations_of,
)
from logitkit.solve.quadratic import (
    Box,
    linear_gain,
    solve_by_active_set,
    solve_by_coordinates,
)

# With up to this many parameters in the working set, the final steps minimise their quadratic
# approximation exactly, and not only by coordinate descent.
EXACTLY_SOLVED = 300
# A step counts as near the optimum, and so may be solved exactly, if it lowers the objective by
# less than this share.
EXACT_GAIN = 1e-6
# After this many multiplications, the exact solver may return an unfinished solution, which the
# next step continues.
MOST_EXACT_WORK = 3e8
# With more parameters than this in the working set, coordinate descent replaces the Hessian.
LARGEST_WORKING_SET = 4_000
# Once coordinate descent has proved slow, a Hessian is formed for a working set of up to this many
# parameters, in place of `LARGEST_WORKING_SET`.
LAST_WORKING_SET = 8_000
# If the working set of a sparse problem has more parameters than this, the next penalty of a path
# drops its Hessian and returns to coordinate descent on the columns.
KEPT_ALONG_PATH = 1_000
# Curvature falls with the loss, so an old Hessian is multiplied by the ratio of the new loss to the
# old, raised to this power. A little under 1 did best in trials.
STALENESS = 0.8
# If an inexact step leaves more than this share of the duality gap, the following steps are solved
# exactly.
STALLED_GAP = 0.7
# A pass over only the working set's columns saves enough time to be used if they are at most this
# share of all the columns.
FOCUSED_SHARE = 0.5
# With fewer entries than this, a pass is so quick that steps taken to save passes do not pay.
FORECAST_ENTRIES = 300_000
# With a fresh Hessian, each penalty of a path takes about this many steps, counting those that
# improve the extrapolated starting point.
USUAL_STEPS = 3
# An extrapolated starting point on a path is improved by at most this many steps that read only the
# working set's columns.
MOST_FOCUSED_STEPS = 4
# A step from an extrapolated starting point has no line search, so it is taken only if its
# predicted decrease is less than this share of the loss.
TRUSTED_GAIN = 0.01
# The Hessian is recomputed if a step leaves more than this share of the estimated distance to the
# optimum.
SLOW_PROGRESS = 0.3
# In the time that a pass reads one entry, a factorisation does about this many multiplications.
FACTORISING_SPEED = 6


class GramLasso:
    """Proximal Newton steps on a working set of columns, whose Hessian is kept between steps.

    That Hessian stays valid along a path. When the working set outgrows it, steps come from
    `ColumnLasso` or, for rows that are not in memory, from L-BFGS within one orthant. With
    `by_columns` they do so from the start, for as long as that is the cheaper way.
    """

    patience = 10

    def __init__(self, objective: Objective, stop: Stopping, by_columns: bool) -> None:
        self.objective, self._stop = objective, stop
        self._columnwise = ColumnLasso(objective, stop, may_hand_over=True) if by_columns else None
        self._fallback: ColumnLasso | ProjectedNewton | None = self._columnwise
        self._always = hessian_work(objective) <= CHEAP_HESSIAN or (
            objective.source.is_remote and objective.likelihood.size <= EXACTLY_SOLVED
        )
        self._columns: Integers = np.empty(0, np.intp)
        # The parameters in the working set, in the order of the Hessian's rows.
        self._chosen: Integers = np.empty(0, np.intp)
        self._hessian: Floats = np.empty((0, 0))
        self._largest = LARGEST_WORKING_SET
        self._anchor: Point | None = None  # where the Hessian was computed
        self._due, self._age, self._needs_exact = True, 0, False
        # The distance to the optimum and the duality gap, as they were last measured.
        self._distance = self._gap = math.inf
        self._steps = 0  # the number of steps taken at the current penalty
        # The steps taken with the current Hessian in excess of `USUAL_STEPS` for each penalty.
        self._late_steps = 0

    def retarget(self, objective: Objective) -> None:
        self.objective, self._needs_exact, self._steps = objective, False, 0
        self._distance = self._gap = math.inf
        if self._fallback or len(self._chosen) > KEPT_ALONG_PATH:
            self._fallback = self._columnwise or self._fallback
        if isinstance(self._fallback, ColumnLasso):
            self._fallback.retarget(objective)
        elif self._fallback:
            self._fallback = ProjectedNewton(objective)

    def forecast(self, extrapolated: Point) -> Floats | None:
        """Guess the optimum from a point that extends the path, with the gradient of its loss.

        That gradient is extrapolated too, which gives one step for free. Further steps read the
        working set only, so they are taken if that is a small part of the columns.
        """
        objective, guess = self.objective, extrapolated.parameters
        source = objective.source
        if self._always or self._fallback or source.is_remote or source.entries < FORECAST_ENTRIES:
            return None
        assert objective.penalty is not None
        # Recompute the Hessian once the extra steps caused by keeping the old one have cost more
        # than a new one would.
        self._due = self._due or self._late_steps > self._hessian_cost()
        gradient = extrapolated.gradient + objective.penalty.gradient(guess)
        guess = guess + self.step(replace(extrapolated, gradient=gradient), is_guess=True).direction
        if self._fallback:
            return None
        self._due, self._distance = False, math.inf
        if len(self._columns) > FOCUSED_SHARE * objective.likelihood.width:
            return guess
        trusted = TRUSTED_GAIN * extrapolated.loss
        for _ in range(1 if self._is_tall(len(self._columns)) else MOST_FOCUSED_STEPS):
            point = replace(objective, focus=np.sort(self._columns)).evaluate(guess)
            step = self.step(point, is_guess=True)
            if not step.gain < trusted:
                break
            guess, trusted = guess + step.direction, step.gain
            if self._fallback or step.distance <= self._stop.target(point.value):
                break
        return guess

    def _hessian_cost(self) -> float:
        """How many passes could be made in the time that the working set's Hessian takes."""
        likelihood = self.objective.likelihood
        products_per_entry = len(self._chosen) ** 2 / 2 / (likelihood.width * likelihood.equations)
        return 1 + products_per_entry / GRAM_SPEED

    def hessian_request(self) -> HessianRequest | None:
        if self._fallback:
            return self._fallback.hessian_request()
        return HessianRequest() if self._always else None

    def reject_curvature(self) -> bool:
        if self._fallback:
            return self._fallback.reject_curvature()
        self._due = True
        return self._age > 0

    def step(self, point: Point, is_guess: bool = False) -> Step:
        objective = self.objective
        if isinstance(self._fallback, ColumnLasso) and self._fallback.is_slow:
            if self._fallback is not self._columnwise:
                self._largest = LAST_WORKING_SET
            self._fallback, self._due, self._needs_exact = None, True, True
        if not (self._fallback or self._prepare(point)):
            self._fallback = (
                ColumnLasso(objective, self._stop, may_hand_over=self._largest < LAST_WORKING_SET)
                if suits_columns(objective)
                else ProjectedNewton(objective)
            )
            self._hessian = np.empty((0, 0))
        if self._fallback:
            request = self._fallback.hessian_request()
            is_stale = request and request != point.request
            return self._fallback.step(
                objective.evaluate(point.parameters, request) if is_stale else point
            )
        chosen, free = self._chosen, self.objective.is_free[self._chosen] > 0
        start, gradient = point.parameters[chosen], point.gradient[chosen]
        lasso, ridge = np.where(free, objective.lasso[chosen], np.inf), objective.ridge[chosen]
        if self._anchor and self._age:
            # The rows' curvatures fall with the loss, so a Hessian from an earlier point is too
            # large. Scaling up the other terms has the same effect as scaling it down.
            stale = min(max(self._anchor.loss / point.loss, 1.0), 2.0) ** STALENESS
            gradient, lasso, ridge = gradient * stale, lasso * stale, ridge * stale
        model = QuadraticModel.of_hessian((gradient, start, ridge, lasso), self._hessian)
        allowed = self._stop.target(point.value)
        is_tall = self._is_tall(len(self._columns))
        # Coordinate descent finds the coefficients' signs. After `most` sweeps, it is cheaper to
        # finish with a few Cholesky factorisations than to go on sweeping.
        most = model.fewest_sweeps if is_tall else 20 + len(chosen) // 4
        is_solved = solve_by_coordinates(model, LOOSE_SHARE, (allowed / 5) ** 2, most)
        target = point.parameters.copy()
        target[chosen] = model.target
        target = median_centred(objective, target)[chosen]
        is_near = model.gain < EXACT_GAIN * point.value
        is_exact = (len(chosen) <= EXACTLY_SOLVED and is_near) or self._needs_exact
        is_exact = (is_exact or not (is_solved or is_tall)) and not is_guess
        if is_exact or is_tall:
            hessian = self._hessian[: len(chosen), : len(chosen)]
            # Enlarge the diagonal slightly. Otherwise rounding could give the Hessian a negative
            # eigenvalue, and the quadratic approximation would have no minimum.
            hessian = hessian + np.diag(
                ridge + 32 * np.finfo(hessian.dtype).eps * hessian.diagonal()
            )
            if objective.symmetric:
                unheld = (lasso == 0) & (ridge == 0)
                stiffen_symmetry(hessian, np.where(unheld, chosen % objective.likelihood.width, -1))
            target, is_minimum = solve_by_active_set(
                hessian, gradient, start, lasso, Box.unbounded(len(start)), target, MOST_EXACT_WORK
            )
            is_exact = is_exact and is_minimum
        direction = np.zeros(len(point.parameters))
        direction[chosen] = target - start
        gain = linear_gain(point.gradient, point.parameters, direction, objective.lasso)
        distance = math.sqrt(abs(gain))
        self._due = self._age > 1 and distance > max(SLOW_PROGRESS * self._distance, allowed)
        self._late_steps += self._steps >= USUAL_STEPS
        self._distance, self._steps = distance, self._steps + 1
        # Coordinate descent can take tiny steps while still far from the minimum, so convergence is
        # confirmed with the duality gap.
        if distance <= allowed and not (is_exact or is_guess):
            gap = duality_gap(objective, point)
            if gap > CERTIFIED_GAP * point.value:
                self._needs_exact, self._gap = gap > STALLED_GAP * self._gap, gap
                distance = 2 * allowed
        return Step(direction, gain, distance)

    def _is_tall(self, columns: int) -> bool:
        """Whether factorising the Hessian of so many columns costs less than a pass over them.

        Every step then solves its model exactly, since a rough solution would cost further passes.
        """
        source, likelihood = self.objective.source, self.objective.likelihood
        size = columns * likelihood.equations
        entries = source.entries * size / likelihood.width
        return not self._always and size**3 / 3 < FACTORISING_SPEED * entries

    def _prepare(self, point: Point) -> bool:
        """Make the Hessian cover every parameter that may move, if one of that size is allowed."""
        likelihood = self.objective.likelihood
        self._age += 1
        if point.request == EXACT:
            self._chosen, self._hessian = np.arange(likelihood.size), point.hessian
            self._age = 0
            return True
        violations = likelihood.coefficients(violations_of(self.objective, point)).max(axis=0)
        active, needed = int(np.isinf(violations).sum()), int((violations > 1).sum())
        most = (
            self._largest // likelihood.equations
            if likelihood.is_canonical
            else 2 * len(violations)
        )
        # The non-zero columns nearly fill the largest working set allowed, which would leave too
        # little room for others to enter.
        if active > 0.8 * most:
            return False
        # Also include the columns that are most likely to become non-zero next, since each later
        # enlargement of the working set costs a pass over the data.
        required = min(needed, 2 * active + FIRST_WORKING_SET, most)
        wanted = min(int(1.15 * required) + 20, most, int(np.count_nonzero(violations)))
        ranked = np.argpartition(-violations, wanted - 1)[:wanted]
        is_absent = np.ones(len(violations), bool)
        is_absent[self._columns] = False
        absent = ranked[is_absent[ranked]]
        if self._due or self._anchor is None or len(absent) + len(self._columns) > most:
            self._anchor, self._age, self._due, self._late_steps = point, 0, False, 0
            self._columns, self._chosen = self._columns[:0], self._chosen[:0]
            self._widen(np.sort(ranked))
        elif (violations[absent] > 1).any():
            self._widen(np.sort(absent))
        return True

    def _widen(self, new: Integers) -> None:
        assert self._anchor is not None
        likelihood, known = self.objective.likelihood, len(self._chosen)
        columns = np.concatenate([self._columns, new])
        is_large = len(columns) * likelihood.equations > EXACTLY_SOLVED
        rough = is_large and not (self._needs_exact or self._is_tall(len(columns)))
        request = HessianRequest(columns, new if known else None, rough=rough)
        block = (
            replace(self.objective, focus=new[:0])
            .evaluate(self._anchor.parameters, request)
            .hessian
        )
        rows, added = likelihood.parameters_of(columns), likelihood.parameters_of(new)
        if known:
            fresh = ~np.isin(added, self._chosen, kind="table")
            block, added = block[:, fresh], added[fresh]
        self._columns, self._chosen = columns, np.concatenate([self._chosen, added])
        size, dtype = len(self._chosen), np.float32 if rough else np.float64
        if size > len(self._hessian) or dtype != self._hessian.dtype:
            kept, room = (
                self._hessian[:known, :known],
                max(size, min(2 * size, self._largest + 1024)),
            )
            self._hessian = np.empty((room, room), dtype)
            self._hessian[:known, :known] = kept
        if known:
            order = np.argsort(rows)
            block = block[order[np.searchsorted(rows, self._chosen, sorter=order)]]
            self._hessian[known:size, :size] = block.T
        self._hessian[:size, known:size] = block
