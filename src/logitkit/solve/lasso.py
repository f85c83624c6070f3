"""Steps for an objective with absolute values, which leave coefficients at exactly zero."""

import math
from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.core.iterations import QuadraticModel
from logitkit.design.in_memory import Explicit, Stacked
from logitkit.families.likelihood import EXACT, HessianRequest
from logitkit.lazy import sp
from logitkit.solve.loop import DEFAULT_PRECISION, Step, Stopping
from logitkit.solve.newton import CHEAP_HESSIAN, ProjectedNewton, hessian_work
from logitkit.solve.objective import Objective, Point, stiffen_symmetry
from logitkit.solve.quadratic import Box, linear_gain, solve_by_active_set, solve_by_coordinates

# With up to this many parameters, the last steps solve their quadratic model exactly.
EXACTLY_SOLVED = 300
# A step counts as one of the last if it gains less than this share of the objective.
EXACT_GAIN = 1e-6
# The multiplications after which an exact solution may be left for the next step.
MOST_EXACT_WORK = 3e8
# With more parameters than this in the working set, coordinate descent replaces the Hessian.
LARGEST_WORKING_SET = 4_000
# The limit is raised to this once coordinate descent has proved slow.
LAST_WORKING_SET = 8_000
# A sparse problem goes back to its columns at the next penalty, if its Hessian is larger than this.
KEPT_ALONG_PATH = 1_000
# A working set takes in this many columns beyond twice the non-zero ones.
FIRST_WORKING_SET = 50
# A zero whose gradient is this share of its penalty may well have to move in the next step.
NEARLY_ACTIVE = 0.9
# Curvature falls with the loss, so an old Hessian is multiplied by the ratio of the new loss to the
# old, raised to this power. A little under 1 did best in trials.
STALENESS = 0.8
# Far from the optimum, sweeps stop once they add less than this share of a step's gain.
LOOSE_SHARE = 0.1
# Near the optimum, where the quadratic model is accurate, they go on down to this share.
TIGHT_SHARE = 0.01
# Coordinate descent is allowed at least this many sweeps before a Hessian takes over.
FEWEST_SWEEPS = 20
# No single step takes more sweeps than this.
MOST_SWEEPS = 2_000
# Exact steps for k parameters take about as long as sweeps over k**3 entries, divided by this.
CHOLESKY_SPEED = 10
# Coordinate descent starts with this damping, and returns to it after a step that fails.
MOST_DAMPING = 0.3
# A fit has converged once the duality gap is below this share of the objective. The gap shrinks
# with the coefficients' error, but the objective's excess with its square, so that is far smaller.
CERTIFIED_GAP = 1e-4
# Once the gap is within this factor of its target, sweeps may stop at a negligible gain.
NEARLY_CERTIFIED = 10
# A rough step that leaves more than this share of the gap is followed by exact ones.
STALLED_GAP = 0.7
# The relative rounding error of a gradient, which the duality gap must allow for.
GRADIENT_ROUNDING = 1e-14
BY_ROW = HessianRequest(by_row=True)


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
        self._chosen: Integers = np.empty(0, np.intp)  # parameters, in the Hessian's order
        self._hessian: Floats = np.empty((0, 0))
        self._largest = LARGEST_WORKING_SET
        self._anchor: Point | None = None  # where the Hessian was computed
        self._due, self._age, self._needs_exact = True, 0, False
        self._distance = self._gap = math.inf  # at the last step

    def retarget(self, objective: Objective) -> None:
        self.objective, self._needs_exact = objective, False
        self._distance = self._gap = math.inf
        if self._fallback or len(self._chosen) > KEPT_ALONG_PATH:
            self._fallback = self._columnwise or self._fallback
        if isinstance(self._fallback, ColumnLasso):
            self._fallback.retarget(objective)
        elif self._fallback:
            self._fallback = ProjectedNewton(objective)

    def forecast(self, earlier: Point, later: Point, reach: float) -> Floats | None:
        """Guess the optimum from two points on the path, whose gradients are the loss's alone.

        Extending the line through them predicts a gradient as well as a point, which gives one
        step for free. A second costs a pass over the working set only.
        """
        objective = self.objective
        if self._always or self._fallback or objective.source.is_remote:
            return None
        assert objective.penalty is not None
        guess = later.parameters + reach * (later.parameters - earlier.parameters)
        gradient = later.gradient + reach * (later.gradient - earlier.gradient)
        point = replace(
            later, parameters=guess, gradient=gradient + objective.penalty.gradient(guess)
        )
        guess = guess + self.step(point, is_guess=True).direction
        if self._fallback:
            return None
        self._due, self._distance = False, math.inf
        point = replace(objective, focus=np.sort(self._columns)).evaluate(guess)
        step = self.step(point, is_guess=True)
        return guess + step.direction if step.gain < 0.01 * later.loss else guess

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
            # As the loss falls the rows' curvatures do too, so an older Hessian is too large.
            stale = min(max(self._anchor.loss / point.loss, 1.0), 2.0) ** STALENESS
            gradient, lasso, ridge = gradient * stale, lasso * stale, ridge * stale
        model = QuadraticModel.of_hessian((gradient, start, ridge, lasso), self._hessian)
        allowed = self._stop.target(point.value)
        # Sweeps find the signs. By this many, they have cost as much as a few factorisations.
        is_solved = solve_by_coordinates(
            model, LOOSE_SHARE, (allowed / 5) ** 2, 20 + len(chosen) // 4
        )
        target = point.parameters.copy()
        target[chosen] = model.target
        target = _centred(objective, target)[chosen]
        is_near = model.gain < EXACT_GAIN * point.value
        is_exact = (len(chosen) <= EXACTLY_SOLVED and is_near) or self._needs_exact or not is_solved
        if is_exact := is_exact and not is_guess:
            hessian = self._hessian[: len(chosen), : len(chosen)]
            # Rounding must not make the model concave, and so unbounded.
            hessian = hessian + np.diag(
                ridge + 32 * np.finfo(hessian.dtype).eps * hessian.diagonal()
            )
            if objective.symmetric:
                unheld = (lasso == 0) & (ridge == 0)
                stiffen_symmetry(hessian, np.where(unheld, chosen % objective.likelihood.width, -1))
            target, is_exact = solve_by_active_set(
                hessian, gradient, start, lasso, Box.unbounded(len(start)), target, MOST_EXACT_WORK
            )
        direction = np.zeros(len(point.parameters))
        direction[chosen] = target - start
        gain = linear_gain(point.gradient, point.parameters, direction, objective.lasso)
        distance = math.sqrt(abs(gain))
        self._due = self._age > 1 and distance > 0.3 * self._distance
        self._distance = distance
        # Sweeps can stall far from the minimum, which the duality gap would show.
        if distance <= allowed and not (is_exact or is_guess):
            gap = duality_gap(objective, point)
            if gap > CERTIFIED_GAP * point.value:
                self._needs_exact, self._gap = gap > STALLED_GAP * self._gap, gap
                distance = 2 * allowed
        return Step(direction, gain, distance)

    def _prepare(self, point: Point) -> bool:
        """Make the Hessian cover every parameter that may move, if one of that size is allowed."""
        likelihood = self.objective.likelihood
        self._age += 1
        if point.request == EXACT:
            self._chosen, self._hessian = np.arange(likelihood.size), point.hessian
            self._age = 0
            return True
        violations = likelihood.coefficients(_violations(self.objective, point)).max(axis=0)
        active, needed = int(np.isinf(violations).sum()), int((violations > 1).sum())
        most = (
            self._largest // likelihood.equations
            if likelihood.is_canonical
            else 2 * len(violations)
        )
        if active > 0.8 * most:  # too little room would be left for columns to enter
            return False
        # Take in the likely next entrants too, since every widening costs a pass.
        required = min(needed, 2 * active + FIRST_WORKING_SET, most)
        wanted = min(int(1.15 * required) + 20, most, int(np.count_nonzero(violations)))
        ranked = np.argpartition(-violations, wanted - 1)[:wanted]
        is_absent = np.ones(len(violations), bool)
        is_absent[self._columns] = False
        absent = ranked[is_absent[ranked]]
        if self._due or self._anchor is None or len(absent) + len(self._columns) > most:
            self._anchor, self._age, self._due = point, 0, False
            self._columns, self._chosen = self._columns[:0], self._chosen[:0]
            self._widen(np.sort(ranked))
        elif (violations[absent] > 1).any():
            self._widen(np.sort(absent))
        return True

    def _widen(self, new: Integers) -> None:
        assert self._anchor is not None
        likelihood, known = self.objective.likelihood, len(self._chosen)
        columns = np.concatenate([self._columns, new])
        rough = len(columns) * likelihood.equations > EXACTLY_SOLVED and not self._needs_exact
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


def suits_columns(objective: Objective) -> bool:
    """Whether `ColumnLasso` can be used."""
    block = objective.source.in_memory
    return bool(block and objective.likelihood.is_canonical and isinstance(block.design, Stacked))


class ColumnLasso:
    """Proximal Newton steps by coordinate descent on the columns themselves, as in newGLMNET.

    No Hessian is formed, so a sweep costs only the non-zeros of the working set. That solves the
    model roughly, so the duality gap must confirm the answer.
    """

    is_slow = False  # whether the steps for this penalty cost more than the Hessian's factor would
    _sweeps = 0

    def __init__(self, objective: Objective, stop: Stopping, may_hand_over: bool) -> None:
        """Sweeps are rationed only if it `may_hand_over` to steps with a Hessian."""
        self.objective, self._stop, self._damping = objective, stop, MOST_DAMPING
        self._may_hand_over = may_hand_over
        assert objective.source.in_memory is not None
        self._block = objective.source.in_memory
        design = self._block.design
        self._ones = isinstance(design, Stacked) and design.dense is None
        if isinstance(design, Stacked) and design.sparse and self._ones:
            self._matrix = design.sparse.csc()
        else:
            self._matrix = sp.csc_array(design.explicit())
        self._columns = Explicit(self._matrix.T)

    def retarget(self, objective: Objective) -> None:
        self.objective, self.is_slow, self._sweeps = objective, False, 0

    def hessian_request(self) -> HessianRequest | None:
        return BY_ROW

    def reject_curvature(self) -> bool:
        was_lower, self._damping = self._damping < MOST_DAMPING, MOST_DAMPING
        return was_lower

    def step(self, point: Point) -> Step:
        objective = self.objective
        violations = _violations(objective, point)
        active, needed = np.count_nonzero(violations == np.inf), np.count_nonzero(violations > 1)
        floor = NEARLY_ACTIVE
        if (most := 2 * active + FIRST_WORKING_SET) < needed:
            floor = np.partition(violations, -most - 1)[-most - 1]
        places = np.flatnonzero(violations > floor)
        if not len(places):  # there is no intercept, and the penalty holds the rest at zero
            return Step(np.zeros(len(violations)), 0.0, 0.0)
        weights, probabilities = self._curvature(np.concatenate(point.hessian, axis=1))
        variances = weights if probabilities is None else weights * (1 - probabilities + 1e-16)
        terms = [
            one[places]
            for one in (point.gradient, point.parameters, objective.ridge, objective.lasso)
        ]
        model = QuadraticModel.of_columns(
            [*terms, self._diagonal(places, variances)],
            self._columns.core,
            self._ones,
            places,
            weights,
            probabilities,
        )
        target = self._stop.target(point.value)
        gap = duality_gap(objective, point) / (CERTIFIED_GAP * point.value)
        share = min(LOOSE_SHARE, max(TIGHT_SHARE, 3 * self._damping))
        budget = MOST_SWEEPS
        if self._may_hand_over:
            budget = self._sweeps_per_factorisation(places) - self._sweeps
        is_solved = solve_by_coordinates(
            model,
            share,
            (gap <= NEARLY_CERTIFIED) * target**2 / 4,
            min(max(budget, 1), MOST_SWEEPS),
        )
        self.is_slow = not is_solved and budget < MOST_SWEEPS
        self._sweeps += model.sweeps
        moved = point.parameters.copy()
        moved[places] = model.target
        direction = _centred(objective, moved) - point.parameters
        gain = linear_gain(point.gradient, point.parameters, direction, objective.lasso)
        distance = math.sqrt(abs(gain))
        self._damping = min(distance / math.sqrt(point.value), MOST_DAMPING)
        enough = replace(self._stop, precision=DEFAULT_PRECISION).target(point.value)
        if distance <= enough and not (is_solved or self.is_slow):
            distance = min(distance, target)  # more digits would take too long
        return Step(direction, gain, distance if gap <= 1 else max(distance, 2 * target))

    def _sweeps_per_factorisation(self, places: Integers) -> int:
        likelihood = self.objective.likelihood
        columns = np.maximum(places % likelihood.width - self._ones, 0)
        entries = float(np.diff(self._matrix.indptr)[columns].sum() + len(places))
        size = np.count_nonzero(np.bincount(columns)) * likelihood.equations
        gram = entries**2 / self._block.design.rows + self._matrix.nnz
        return FEWEST_SWEEPS + int((gram + float(size) ** 3 / CHOLESKY_SPEED) / max(entries, 1))

    def _curvature(self, by_row: Floats) -> tuple[Floats, Floats | None]:
        """Add a share of each row's squared residual to its curvature, for the quadratic model.

        A row far on the wrong side has a slope but no curvature, and would ask for a vast step.
        """
        block, share = self._block, self._damping
        if self.objective.likelihood.equations == 1:
            return (by_row[0] + share * by_row[1] ** 2 / block.row_weights())[None], None
        by_row[block.response, np.arange(block.design.rows)] += share
        return by_row * block.row_weights(), by_row / (1 + share)

    def _diagonal(self, places: Integers, variances: Floats) -> Floats:
        equations, columns = np.divmod(places, self.objective.likelihood.width)
        distinct, at = np.unique(columns - self._ones, return_inverse=True)
        chosen = self._matrix[:, distinct[distinct >= 0]].T
        chosen.data **= 2
        sums = chosen @ variances.T
        if distinct[0] < 0:
            sums = np.vstack([variances.sum(axis=1), sums])
        return np.asarray(sums[at, equations])


def _violations(objective: Objective, point: Point) -> Floats:
    """Each gradient over its penalty, above 1 where a zero should move; infinite if not zero."""
    lasso = objective.lasso
    with np.errstate(divide="ignore", invalid="ignore"):
        violations = np.abs(point.gradient) / lasso
    violations[(point.parameters != 0) | (lasso == 0)] = np.inf
    violations[objective.is_free == 0] = 0.0
    return np.asarray(violations)


def _centred(objective: Objective, parameters: Floats) -> Floats:
    """Make zero a median of each column's coefficients over the classes, in place.

    That changes no probability and gives the least lasso penalty, which sweeps find only slowly.
    """
    likelihood = objective.likelihood
    if objective.symmetric:
        coef, middle = likelihood.coefficients(parameters), likelihood.equations // 2
        columns = np.flatnonzero(np.count_nonzero(coef, axis=0) > middle)
        columns = columns[(objective.ridge[columns] == 0) & (objective.lasso[columns] > 0)]
        ranked = np.sort(coef[:, columns], axis=0)
        coef[:, columns] -= np.clip(0.0, ranked[-middle - 1], ranked[middle])
    return parameters


def duality_gap(objective: Objective, point: Point) -> float:
    """Bound the objective's excess over its minimum, from the gradient ``g`` of its smooth part.

    That part ``F`` is convex and positive. So if ``s |g| <= lasso`` for some ``s`` up to 1, the
    minimum is at least ``s (F - g @ b)``. This holds the unpenalised parameters where
    they are, so it is used together with the length of the Newton step.
    """
    lasso, gradient, parameters = objective.lasso, point.gradient, point.parameters
    is_penalised = lasso > 0
    slopes, weights = gradient[is_penalised], lasso[is_penalised]
    rounding = GRADIENT_ROUNDING * (np.abs(slopes).max(initial=0.0) + point.loss)
    scale = 1 / max(((np.abs(slopes) - rounding) / weights).max(initial=0.0), 1.0)
    smooth = point.value - lasso @ np.abs(parameters)
    return float(point.value - scale * (smooth - slopes @ parameters[is_penalised]))
