"""Steps for parameters that must stay within bounds, with or without a penalty or a prior."""

import math
from dataclasses import dataclass, replace

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.design import Matrix
from logitkit.design.layout import Layout
from logitkit.families.likelihood import EXACT, TIE, HessianRequest
from logitkit.solve.loop import Solution, Step, Stopping, minimise
from logitkit.solve.newton import ProjectedNewton
from logitkit.solve.objective import Objective, Point
from logitkit.solve.plan import refined
from logitkit.solve.quadratic import Box, Face, linear_gain, solve_by_active_set
from logitkit.solve.separation import Comparisons, stack

# Up to this many parameters, every pass computes the whole Hessian.
WHOLE_HESSIAN = 300
# With more moving parameters than this, L-BFGS costs less than factorising their Hessian.
LARGEST_FACTORISED = 1_500
# The working set is limited to twice the number of parameters that already move, plus this many.
FIRST_WORKING_SET = 50
# The Hessian's diagonal is enlarged by this share, so that rounding error cannot send a step far
# along a direction in which the columns are linearly dependent.
DAMPING = 1e-13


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
        self._objective, self._box = objective, box
        self._lasso = objective.lasso
        self._is_small = objective.likelihood.size <= WHOLE_HESSIAN
        self._fallback: ProjectedNewton | None = None

    def hessian_request(self) -> HessianRequest | None:
        if self._fallback:
            return self._fallback.hessian_request()
        return EXACT if self._is_small else None

    def reject_curvature(self) -> bool:
        return bool(self._fallback and self._fallback.reject_curvature())

    def step(self, point: Point) -> Step:
        objective = self._objective
        # Clip the parameters, since rounding can carry a step to a bound slightly past it.
        start = self._box.clip(point.parameters)
        face = self._box.face(start, point.gradient, self._lasso)
        chosen, is_whole = self._working_set(face)
        is_large = len(chosen) > LARGEST_FACTORISED and objective.likelihood.is_canonical
        if is_large and objective.penalty and not self._fallback:
            self._fallback = ProjectedNewton(objective, self._box)
            self.patience = self._fallback.patience
            point = objective.evaluate(start, self._fallback.hessian_request())
        if self._fallback:
            return self._fallback.step(point)
        hessian = loss_hessian(objective, point, chosen)
        added = objective.penalty.diagonal(start)[chosen] if objective.penalty else 0.0
        hessian[np.diag_indices_from(hessian)] += added + DAMPING * hessian.diagonal()
        target = start.copy()
        model = hessian, point.gradient[chosen], start[chosen], self._lasso[chosen]
        target[chosen], _ = solve_by_active_set(*model, self._box.take(chosen), start[chosen])
        gain = linear_gain(point.gradient, start, target - start, self._lasso)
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
