"""Minimise a smooth function that need not be convex: BFGS, with Hessians from its gradient."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from logitkit.arrays import Floats
from logitkit.solve.loop import SUFFICIENT_DECREASE
from logitkit.threads import in_order

# Distances are Newton decrements, and so in standard errors.
TOLERANCE = 1e-6
SAME_HESSIAN = 1e-4  # one computed this near to the minimum is the minimum's
# A difference of gradients over this much log-odds keeps five digits of the Hessian.
DIFFERENCE = 1e-5
# A direction is flat if its curvature is below this share of the one that was assumed before.
FLAT = 1e-9
# The point is a saddle if a curvature is negative by more than this share of the one assumed.
SADDLE = 1e-3
ROUNDING = 1e-13  # of the function's value
# A step is short if it changes the value by less than this. The gradient of nested quadrature
# differs from that of its value by the rule's error, which can outweigh the gain of such a step.
SHORT_STEP = 1e-2
LONGEST_STEP = 2.0  # in log-odds; a quadratic model is worth little beyond it
FEWEST_UPDATES = 12  # between two Hessians
MOST_BACKTRACKS = 12  # each at least halves the step


class Iterate(NamedTuple):
    x: Floats
    value: float
    gradient: Floats
    state: Any


class Function(Protocol):
    def __call__(self, x: Floats, near: Iterate | None) -> Iterate: ...

    def reach(self, direction: Floats) -> float:
        """How far a step changes the log-odds of the rows that it bears on."""

    def has_diverged(self, x: Floats) -> bool: ...


@dataclass(frozen=True)
class Search:
    """`root` @ `root`.T stands for the inverse Hessian. Steps stay in the span of `root`."""

    point: Iterate
    root: Floats
    history: tuple[float, ...] = ()
    converged: bool = False

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.point.gradient @ self.root))


def minimise(function: Function, search: Search, max_iter: int, tolerance: float) -> Search:
    """Take BFGS steps. A Hessian is computed once they have cost as much as it does."""
    since_hessian, has_failed = 0, False
    for _ in range(max_iter):
        if search.distance <= tolerance or function.has_diverged(search.point.x):
            break
        if has_failed or since_hessian >= max(search.root.shape[1], FEWEST_UPDATES):
            search, since_hessian = _with_hessian(function, search)[0], 0
        moved = _line_search(
            function, search.point, -search.root @ (search.point.gradient @ search.root)
        )
        if has_failed and not moved:
            break
        has_failed, since_hessian = not moved, since_hessian + 1
        if moved:
            search = Search(moved, _updated(search, moved), (*search.history, moved.value))
    return replace(search, converged=search.distance <= max(tolerance, SAME_HESSIAN))


def confirm(
    function: Function, search: Search, max_iter: int, tolerance: float | None = None
) -> Search:
    """Go on to a minimum at which `root` is that of the Hessian itself.

    The Hessian needs a distance of `SAME_HESSIAN`, so `tolerance` can only ask for a smaller one.
    """
    for _ in range(max_iter):
        search = minimise(function, search, max_iter - len(search.history), SAME_HESSIAN / 3)
        if not search.converged:
            return search
        search, downhill = _with_hessian(function, search)
        moved = None if downhill is None else _line_search(function, search.point, downhill)
        if moved and moved.value < search.point.value - SAME_HESSIAN**2:
            search = replace(search, point=moved, history=(*search.history, moved.value))
        elif search.distance <= SAME_HESSIAN:
            if tolerance is None or tolerance >= SAME_HESSIAN:
                return replace(minimise(function, search, 2, TOLERANCE), root=search.root)
            left = max_iter - len(search.history)
            last = minimise(function, search, max(left, 2), min(tolerance, TOLERANCE))
            return replace(last, root=search.root, converged=last.distance <= tolerance)
    return replace(search, converged=False)


def _with_hessian(function: Function, search: Search) -> tuple[Search, Floats | None]:
    """Also return a direction of negative curvature, if there is one."""
    point, root = search.point, search.root

    def column(direction: Floats) -> Floats:
        step = DIFFERENCE / function.reach(direction)
        return (function(point.x + step * direction, point).gradient - point.gradient) @ root / step

    hessian = np.array(list(in_order(column, list(root.T))))
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    root = root @ axes / np.sqrt(np.maximum(np.abs(curvatures), FLAT))
    return replace(search, root=root), root[:, 0] if curvatures[0] < -SADDLE else None


def _line_search(function: Function, point: Iterate, step: Floats) -> Iterate | None:
    slope, noise = float(point.gradient @ step), ROUNDING * abs(point.value)
    share = min(1.0, LONGEST_STEP / function.reach(step))
    for _ in range(MOST_BACKTRACKS):
        moved = function(point.x + share * step, point)
        if (rise := moved.value - point.value) <= SUFFICIENT_DECREASE * share * slope + noise:
            return moved
        # Over a short step the slopes at its ends tell the change better than the values do.
        mean_slope = (slope + float(moved.gradient @ step)) / 2
        if max(rise, -share * slope) < SHORT_STEP and mean_slope <= SUFFICIENT_DECREASE * slope:
            return moved
        parabola = -slope * share / (2 * (rise - slope * share)) if rise < np.inf else 0.0
        share *= min(max(parabola, 0.1), 0.5)
    return None


def _updated(search: Search, moved: Iterate) -> Floats:
    """The BFGS update, in product form so that the root stays one."""
    point, root = search.point, search.root
    step, change = moved.x - point.x, moved.gradient - point.gradient
    if not (curvature := float(step @ change)) > 0:
        return root * 1.5  # the function is concave here, so longer steps are due
    along = -(point.gradient @ root) / search.distance
    update: Floats = np.outer(step, along / np.sqrt(curvature) - change @ root / curvature)
    return root + update
