"""Steps for the group lasso, which leave whole groups of parameters at exactly zero.

The penalty is the length of each group, not its square. A length has a corner at zero, so a group
stays there until the length of its gradient exceeds its weight in the penalty.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.design import Matrix
from logitkit.design.layout import Layout
from logitkit.errors import DataError
from logitkit.families.likelihood import EXACT, HessianRequest
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.solve.box import DAMPING, WHOLE_HESSIAN, loss_hessian
from logitkit.solve.curvature import Cholesky
from logitkit.solve.loop import (
    MOST_HALVINGS,
    ROUNDING,
    SUFFICIENT_DECREASE,
    Solution,
    Step,
    Stopping,
    minimise,
)
from logitkit.solve.objective import Objective, Point, stiffen_symmetry
from logitkit.solve.plan import refined

# The working set is limited to twice the number of non-zero groups, plus this many.
FIRST_GROUPS = 10
# The quadratic approximation counts as minimised once a round lowers it by less than this share of
# the total decrease so far.
NEGLIGIBLE_SHARE = 1e-6
# Minimising one quadratic approximation may take this many rounds, plus ten for each group.
FEWEST_ROUNDS = 50


@dataclass(frozen=True)
class Norms:
    """``sum(weights[g] * |z[groups == g]|)``, with Euclidean lengths."""

    groups: Integers
    weights: Floats

    def sums(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.groups, values, len(self.weights)), np.float64)

    def lengths(self, z: Floats) -> Floats:
        return np.sqrt(self.sums(z * z))

    def growth(self, z: Floats, step: Floats) -> float:
        """The change from `z` to ``z + step``, without cancellation for a small step."""
        both = self.lengths(z) + self.lengths(z + step)
        return float(self.weights @ (self.sums(step * (2 * z + step)) / np.where(both, both, 1.0)))


@dataclass(frozen=True)
class GroupPenalty:
    """`norms` of the whitened parameters ``z = whiten @ parameters``, which `restore` maps back.

    As with the lasso's absolute values, the gradient and the curvature leave it out.
    """

    norms: Norms
    whiten: Matrix
    restore: Matrix
    lasso = ridge = None

    def value(self, parameters: Floats) -> float:
        return float(self.norms.weights @ self.norms.lengths(self.whiten @ parameters))

    def gradient(self, parameters: Floats) -> Floats:
        return np.zeros(len(parameters))

    diagonal = gradient

    def add_hessian(self, parameters: Floats, chosen: Integers, out: Floats) -> None:
        raise NotImplementedError("A group lasso has no standard errors.")


def solve_groups(objective: Objective, layout: Layout, start: Floats, stop: Stopping) -> Solution:
    stop = refined(stop, replace(objective, penalty=None), layout)
    return minimise(objective, start, GroupNewton(objective), stop)


class GroupNewton:
    """Proximal Newton steps on the nonzero groups, and the worst violators of optimality."""

    patience = 10

    def __init__(self, objective: Objective) -> None:
        assert isinstance(objective.penalty, GroupPenalty)
        self._objective, self._penalty = objective, objective.penalty

    def hessian_request(self) -> HessianRequest | None:
        return EXACT if self._objective.likelihood.size <= WHOLE_HESSIAN else None

    def reject_curvature(self) -> bool:
        return False

    def step(self, point: Point) -> Step:
        penalty, norms = self._penalty, self._penalty.norms
        z, gradient = penalty.whiten @ point.parameters, point.gradient @ penalty.restore
        groups, is_whole = self._working_set(z, gradient)
        chosen = np.flatnonzero(np.isin(norms.groups, groups))
        norms = Norms(np.searchsorted(groups, norms.groups[chosen]), norms.weights[groups])
        restore = penalty.restore[:, chosen]
        hessian = self._hessian(point, restore, norms)
        z, gradient = z[chosen], gradient[chosen]
        target, is_solved = solve_quadratic(hessian, gradient, z, norms)
        gain = -float(gradient @ (target - z)) - norms.growth(z, target - z)
        distance = math.sqrt(abs(gain)) if is_whole and is_solved else math.inf
        return Step(restore @ target - point.parameters, gain, distance)

    def _working_set(self, z: Floats, gradient: Floats) -> tuple[Integers, bool]:
        """Return the groups to move, and whether they include all that should."""
        norms = self._penalty.norms
        is_taken = (norms.lengths(z) > 0) | (norms.weights == 0)
        violation = norms.lengths(gradient) / np.where(is_taken, np.inf, norms.weights)
        most = int(is_taken.sum()) + FIRST_GROUPS
        waiting = np.flatnonzero(violation > 1)
        entering = waiting[np.argsort(-violation[waiting])[:most]]
        return np.union1d(np.flatnonzero(is_taken), entering), len(waiting) <= most

    def _hessian(self, point: Point, restore: Matrix, norms: Norms) -> Floats:
        """The Hessian of the loss in the whitened parameters that `restore` has columns for."""
        objective, used = self._objective, np.unique(restore.indices).astype(np.intp)
        if len(used) > DENSE_COEFFICIENTS:
            raise DataError(
                f"At this strength the group lasso needs more than {DENSE_COEFFICIENTS:,} "
                "coefficients that are not zero, which is its limit. Raise alpha, or use the lasso."
            )
        hessian = loss_hessian(objective, point, used)
        if objective.symmetric:
            is_unpenalised = abs(restore) @ (1.0 * (norms.weights[norms.groups] == 0)) > 0
            columns = used % objective.likelihood.width
            stiffen_symmetry(hessian, np.where(is_unpenalised[used], columns, -1))
        restore = restore.tocsr()[used]
        hessian = np.ascontiguousarray(restore.T @ (hessian @ restore))
        hessian[np.diag_indices_from(hessian)] *= 1 + DAMPING
        return hessian


def solve_quadratic(
    hessian: Floats, gradient: Floats, start: Floats, norms: Norms
) -> tuple[Floats, bool]:
    """Return the ``start + d`` with the least ``g @ d + d @ H @ d / 2 + norms(start + d)``.

    Also say whether that was reached. The penalty is smooth in the groups that are not zero, so
    they take Newton steps. The others are let in whenever such a step has met no zero.
    """
    z, total, is_smooth = start.copy(), 0.0, True
    # If `start` is already optimal, every round's gain is rounding error and never becomes a small
    # share of the total gain. So gains below this absolute level also end the loop.
    noise = ROUNDING**2 * float(norms.weights @ norms.lengths(start))
    for _ in range(FEWEST_ROUNDS + 10 * len(norms.weights)):
        gain, was_smooth = 0.0, is_smooth
        if is_smooth:
            z, gain = _admit(hessian, gradient + hessian @ (z - start), z, norms)
        z, more, is_smooth = _newton_round(hessian, gradient + hessian @ (z - start), z, norms)
        total += gain + more
        if was_smooth and is_smooth and gain + more <= NEGLIGIBLE_SHARE * total + noise:
            return z, True
    return z, False


def _admit(hessian: Floats, slope: Floats, z: Floats, norms: Norms) -> tuple[Floats, float]:
    """Move the zero groups whose slope exceeds their weight downhill. Also return the gain."""
    slope_lengths = norms.lengths(slope)
    is_entering = (norms.lengths(z) == 0) & (slope_lengths > norms.weights) & (norms.weights > 0)
    if not is_entering.any():
        return z, 0.0
    shares = np.where(
        is_entering, 1 - norms.weights / np.where(is_entering, slope_lengths, 1.0), 0.0
    )
    stiffness = norms.sums(hessian.diagonal()) / np.maximum(norms.sums(np.ones(len(z))), 1.0)
    rates = shares / np.where(is_entering, stiffness, 1.0)
    move = -slope * rates[norms.groups]
    promised = float((rates * slope_lengths) @ (slope_lengths - norms.weights))
    # Along `move` the penalised quadratic is a parabola, and this step length minimises it.
    length = promised / float(move @ hessian @ move)
    return z + length * move, length * promised / 2


def _newton_round(
    hessian: Floats, slope: Floats, z: Floats, norms: Norms
) -> tuple[Floats, float, bool]:
    """Return the next point, the gain, and whether no group reached zero on the way."""
    lengths, weights = norms.lengths(z)[norms.groups], norms.weights[norms.groups]
    moving = np.flatnonzero((lengths > 0) | (weights == 0))
    if not len(moving):
        return z, 0.0, True
    lengths = np.where(lengths > 0, lengths, 1.0)
    units, norm_curvature = z / lengths, (weights / lengths)[moving]
    is_same_group = norms.groups[moving, None] == norms.groups[moving]
    across = np.eye(len(moving)) - is_same_group * np.outer(units[moving], units[moving])
    curvature = hessian.take(moving, 0).take(moving, 1) + norm_curvature[:, None] * across
    whole_slope, move = slope + weights * units, np.zeros(len(z))
    move[moving] = Cholesky(curvature).solve(-whole_slope[moving])
    promised = -float(whole_slope @ move)

    # A group is set to zero if the step would carry it past the origin. `reach` is the step length
    # at which that happens.
    inward = np.where(weights > 0, -norms.sums(units * move)[norms.groups], 0.0)
    reach = np.divide(lengths, inward, np.full(len(z), np.inf), where=inward > 0)

    def trial(length: float) -> tuple[Floats, float]:
        target = np.where(reach <= length, 0.0, z + length * move)
        step = target - z
        return target, -float(step @ (slope + hessian @ step / 2)) - norms.growth(z, step)

    if (first := float(reach.min())) <= 1:
        target, gain = max(map(trial, first ** np.linspace(0, 1, 6)), key=lambda one: one[1])
        if gain > 0:
            return target, gain, False
    for halvings in range(int(first <= 1), MOST_HALVINGS):
        target, gain = trial(length := min(first, 1.0) / 2**halvings)
        if gain >= SUFFICIENT_DECREASE * length * promised > 0:
            return target, gain, first > 1
    return z, 0.0, True
