"""Steps for a lasso with too many columns for a Hessian, by coordinate descent on the columns."""

import math
from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.core.iterations import ColumnModel, WorkingColumns
from logitkit.design.in_memory import Explicit, Stacked
from logitkit.families.likelihood import HessianRequest
from logitkit.lazy import sp
from logitkit.solve.loop import DEFAULT_PRECISION, Step, Stopping
from logitkit.solve.objective import Objective, Point
from logitkit.solve.optimality import (
    CERTIFIED_GAP,
    FIRST_WORKING_SET,
    LOOSE_SHARE,
    duality_gap,
    median_centred,
    violations_of,
)
from logitkit.solve.quadratic import Box, linear_gain, solve_by_active_set, solve_by_coordinates

# A zero whose gradient is this share of its penalty may well have to move in the next step.
NEARLY_ACTIVE = 0.9
# Near the optimum, sweeps go on until they add less than this share of a step's gain.
TIGHT_SHARE = 0.01
# Coordinate descent is allowed at least this many sweeps before a Hessian takes over.
FEWEST_SWEEPS = 20
# No single step takes more sweeps than this.
MOST_SWEEPS = 2_000
# Exact steps for k parameters take about as long as sweeps over k**3 entries, divided by this.
CHOLESKY_SPEED = 10
# Coordinate descent starts with this damping, and returns to it after a step that fails.
MOST_DAMPING = 0.3
# Once the gap is within this factor of its target, sweeps may stop at a negligible gain.
NEARLY_CERTIFIED = 10
# Sweeps also stop once they have cut the worst violation of optimality to this share.
REDUCTION = 0.1
# The last step of a certified fit ends once its sweeps add less than this share of its gain.
LAST_SHARE = 0.25
# An exact step along the valleys moves at most this many coordinates.
VALLEY_COORDINATES = 128
# The Hessian of those coordinates may cost as much as this many sweeps.
VALLEY_SWEEPS = 3
# At least this many sweeps come between two exact steps along the valleys.
SWEEPS_BETWEEN_VALLEYS = 5
# Between two such steps, the sweeps also read at least this many entries, which takes about as
# long as one step's factorisations.
ENTRIES_BETWEEN_VALLEYS = 600_000
# A combination of the intercepts with less than this share of their curvature changes nothing.
NO_CURVATURE = 1e-10
# Asks a pass for each row's curvature, in place of a Hessian.
BY_ROW = HessianRequest(by_row=True)


def suits_columns(objective: Objective) -> bool:
    """Whether `ColumnLasso` can be used."""
    block = objective.source.in_memory
    return bool(block and objective.likelihood.is_canonical and isinstance(block.design, Stacked))


class ColumnLasso:
    """Proximal Newton steps by coordinate descent on the columns themselves, as in newGLMNET.

    No Hessian is formed, so a sweep costs only the non-zeros of the working set. That solves the
    model roughly, so the duality gap must confirm the answer.

    Columns such as those of common words are all correlated with the intercept, and would make
    sweeps crawl. So the intercepts are eliminated from the model, which centres every column.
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
        if isinstance(design, Stacked) and design.sparse and design.dense is None:
            matrix = design.sparse.csc()
        else:
            matrix = sp.csc_array(design.explicit())[:, 1:]
        self._columns, self._counts = Explicit(matrix.T), np.diff(matrix.indptr)
        self._rng = np.random.default_rng(0)

    def retarget(self, objective: Objective) -> None:
        self.objective, self.is_slow, self._sweeps = objective, False, 0

    def hessian_request(self) -> HessianRequest | None:
        return BY_ROW

    def reject_curvature(self) -> bool:
        was_lower, self._damping = self._damping < MOST_DAMPING, MOST_DAMPING
        return was_lower

    def step(self, point: Point) -> Step:
        objective, likelihood = self.objective, self.objective.likelihood
        places = self._working_set(point)
        weights, probabilities = self._curvature(np.concatenate(point.hessian, axis=1))
        lines, columns = np.divmod(places, likelihood.width)
        working = WorkingColumns(
            self._columns.core, self._counts, columns - 1, lines, weights, probabilities
        )
        intercepts = likelihood.width * np.arange(likelihood.equations)
        whitening = _intercepts_whitening(weights, probabilities, objective.is_free[intercepts])
        border, pull = working.border, point.gradient[intercepts] @ whitening
        border[:] = border @ whitening
        gradient = point.gradient[places] - border @ pull
        diagonal = working.diagonal - np.square(border).sum(axis=1)
        diagonal = np.maximum(diagonal, NO_CURVATURE * working.lengths**2)
        start, lasso = point.parameters[places], objective.lasso[places]
        terms = gradient, start, objective.ridge[places], lasso, diagonal
        model = ColumnModel(terms, working)

        target = self._stop.target(point.value)
        gap = duality_gap(objective, point) / (CERTIFIED_GAP * point.value)
        share = min(LOOSE_SHARE, max(TIGHT_SHARE, 3 * self._damping))
        budget = MOST_SWEEPS
        if self._may_hand_over:
            budget = self._sweeps_per_factorisation(places) - self._sweeps
        negligible = target**2 / 4 if gap <= NEARLY_CERTIFIED else 0.0
        violation = REDUCTION * _worst_violation(gradient, start, lasso)
        if gap > 1:
            violation = max(violation, CERTIFIED_GAP / 3)
        elif self._stop.precision >= DEFAULT_PRECISION:  # the answer is certified already
            share = LAST_SHARE
        most = min(max(budget, 1), MOST_SWEEPS)
        valleys = _Valleys(model)
        is_solved = solve_by_coordinates(model, share, negligible, most, violation, valleys.descend)
        self.is_slow = not is_solved and budget < MOST_SWEEPS
        self._sweeps += model.sweeps

        moved = point.parameters.copy()
        moved[places] = model.target
        moved[intercepts] -= whitening @ (pull + (model.target - start) @ border)
        direction = median_centred(objective, moved) - point.parameters
        gain = linear_gain(point.gradient, point.parameters, direction, objective.lasso)
        distance = math.sqrt(abs(gain))
        self._damping = min(distance / math.sqrt(point.value), MOST_DAMPING)
        enough = replace(self._stop, precision=DEFAULT_PRECISION).target(point.value)
        if distance <= enough and not (is_solved or self.is_slow):
            distance = min(distance, target)  # more digits would take too long
        if gap > 1:
            # The duality gap is still too large to certify the answer. The solver judges progress
            # by the estimated distance to the optimum, so that distance is made to fall as the
            # duality gap does. Otherwise the solver would take slow progress for a stall.
            distance = max(distance, target * (1 + math.sqrt(gap)))
        return Step(direction, gain, distance)

    def _working_set(self, point: Point) -> Integers:
        """The parameters that may move, but for the intercepts.

        They are shuffled, because neighbouring columns tend to be alike and that slows sweeps.
        """
        violations = violations_of(self.objective, point)
        violations[:: self.objective.likelihood.width] = 0.0
        places = np.flatnonzero(violations > NEARLY_ACTIVE)
        places = places[~_are_copies(self.objective, point, places)]
        violations = violations[places]
        most = 2 * np.count_nonzero(violations == np.inf) + FIRST_WORKING_SET
        if most < np.count_nonzero(violations > 1):
            places = places[np.argpartition(-violations, most)[:most]]
        return self._rng.permutation(places)

    def _sweeps_per_factorisation(self, places: Integers) -> int:
        likelihood = self.objective.likelihood
        columns = places % likelihood.width - 1
        entries = float(self._counts[columns].sum() + len(places))
        size = np.count_nonzero(np.bincount(columns)) * likelihood.equations
        gram = entries**2 / self._block.design.rows + self._columns.entries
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


class _Valleys:
    """Exact steps for the few coordinates that are still drifting after many sweeps.

    Rows that are fitted well have almost no curvature, so two rare columns that differ only in such
    rows are nearly equal. Sweeps would need thousands of turns to trade one against the other.
    """

    def __init__(self, model: ColumnModel) -> None:
        self._model, self._entries = model, max(int(model.columns.counts.sum()), 1)
        self._interval = max(SWEEPS_BETWEEN_VALLEYS, ENTRIES_BETWEEN_VALLEYS // self._entries)
        self._due = self._interval
        self._before: Floats | None = None

    def descend(self) -> None:
        """Take such a step if one is due."""
        model = self._model
        if model.sweeps < self._due:
            return
        # In the first sweeps every coordinate moves, so they show no valley.
        if self._before is not None and len(chosen := self._drifting(self._before)) > 1:
            hessian, gradient = model.restricted(chosen)
            start, lasso = model.target[chosen], model.lasso[chosen]
            box = Box.unbounded(len(chosen))
            target, _ = solve_by_active_set(hessian, gradient, start, lasso, box, start, 0.0)
            step = target - start
            if (gain := linear_gain(gradient + hessian @ step / 2, start, step, lasso)) > 0:
                model.place(chosen, target, gain)
        self._before = model.target.copy()
        self._due = model.sweeps + max(self._interval, model.sweeps // 4)

    def _drifting(self, before: Floats) -> Integers:
        """The coordinates whose penalties have changed most, as far as their Hessian is cheap."""
        model = self._model
        drift = np.abs(model.target - before) * model.lasso
        count = min(VALLEY_COORDINATES, int(np.count_nonzero(drift)))
        chosen = np.argpartition(-drift, count - 1)[:count]
        chosen = chosen[np.argsort(-drift[chosen])]
        # A sweep reads each entry twice. The Hessian reads a column once for each later column.
        reads = model.columns.counts[chosen].cumsum().cumsum()
        return chosen[reads <= 2 * VALLEY_SWEEPS * self._entries]


def _are_copies(objective: Objective, point: Point, places: Integers) -> Mask:
    """Which of `places` are zeros that have exactly the gradient and penalty of another.

    Such columns are nearly always equal, as are phrases that only occur together, and without a
    ridge one of them can do the work of all. If they differ, their gradients will after this step.
    """
    is_zero, lasso = point.parameters[places] == 0, objective.lasso[places]
    is_spare = is_zero & (lasso > 0) & (objective.ridge[places] == 0)
    gradient = point.gradient[places]
    order = np.lexsort((is_spare, gradient))
    is_repeat = np.zeros(len(places), bool)
    is_repeat[order[1:]] = (np.diff(gradient[order]) == 0) & (np.diff(lasso[order]) == 0)
    return np.asarray(is_repeat & is_spare)


def _intercepts_whitening(weights: Floats, probabilities: Floats | None, is_free: Floats) -> Floats:
    """Return ``T`` such that ``T @ T.T`` is a generalised inverse of the intercepts' Hessian."""
    if probabilities is None:
        return (is_free / math.sqrt(weights.sum()))[None]
    between = weights @ probabilities.T
    np.fill_diagonal(between, 0.0)
    own = between.sum(axis=1)
    scales = is_free / np.sqrt(own)
    sizes, axes = np.linalg.eigh((np.diag(own) - between) * np.outer(scales, scales))
    return np.asarray(
        scales[:, None] * axes / np.sqrt(np.where(sizes > NO_CURVATURE, sizes, np.inf))
    )


def _worst_violation(gradient: Floats, parameters: Floats, lasso: Floats) -> float:
    """The steepest way downhill along a penalised coordinate, as a share of its penalty."""
    slopes = np.abs(gradient + np.sign(parameters) * lasso) - np.where(parameters == 0, lasso, 0.0)
    return float((slopes[lasso > 0] / lasso[lasso > 0]).max(initial=0.0))
