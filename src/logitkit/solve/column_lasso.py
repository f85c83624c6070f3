"""Steps for a lasso with too many columns for a Hessian, by coordinate descent on the columns."""

import math
from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.core.iterations import QuadraticModel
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
from logitkit.solve.quadratic import linear_gain, solve_by_coordinates

# A zero whose gradient is this share of its penalty may well have to move in the next step.
NEARLY_ACTIVE = 0.9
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
# Once the gap is within this factor of its target, sweeps may stop at a negligible gain.
NEARLY_CERTIFIED = 10
BY_ROW = HessianRequest(by_row=True)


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
        violations = violations_of(objective, point)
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
        direction = median_centred(objective, moved) - point.parameters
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
