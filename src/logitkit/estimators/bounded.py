"""Bounds on the coefficients, with a penalty or without.

At the optimum, each entry of the gradient is zero, or its coefficient is at a bound and the way
downhill leads outside. Bounds also block separating directions, so they can restore a maximum to
separated data.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.block import Block
from logitkit.design.layout import Layout
from logitkit.errors import DataError
from logitkit.estimators.covariance import BlindSpots, Covariance
from logitkit.estimators.estimator import Estimate, Parameterisation
from logitkit.estimators.maximum_likelihood import maximum_likelihood
from logitkit.estimators.parts import Constraints, Region
from logitkit.estimators.start import starting_point
from logitkit.families.likelihood import EXACT, TIE, Likelihood
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.problem.bounds import FIXED, LOWER, UPPER
from logitkit.problem.problem import Problem
from logitkit.solve.box import BoundedComparisons, solve_in_box
from logitkit.solve.curvature import Cholesky
from logitkit.solve.loop import Solution, Stopping
from logitkit.solve.objective import Objective
from logitkit.solve.quadratic import Box
from logitkit.solve.rank import cholesky_skipping
from logitkit.solve.separation import Limit, find_limit, normalised, search
from logitkit.text import option, penalty_option, preview

# A column depends on earlier ones if they explain all but this share of its curvature.
DEPENDENT = 1e-10
# A column takes no part in a linear dependency if its term is below this share of the largest.
NO_PART = 1e-7


class Bounded(Constraints):
    name, is_bounded = "bounded", True

    def maximise(self, problem: Problem, stop: Stopping, guess: Floats | None = None) -> Estimate:
        mapping = Parameterisation.of(problem)
        return _bounded_likelihood(mapping, problem.layout.positions, stop, guess)

    def region(self, mapping: Parameterisation, columns: Integers) -> Region:
        return _WithinBox(_box_of(mapping, columns))


@dataclass(frozen=True)
class _WithinBox(Region):
    box: Box

    def solve(
        self, objective: Objective, layout: Layout, start: Floats, stop: Stopping
    ) -> Solution:
        return solve_in_box(objective, self.box, layout, start, stop)

    def usable_gradient(self, parameters: Floats, gradient: Floats) -> Floats:
        return self.box.face(parameters, gradient, np.zeros_like(parameters)).slope

    def holding(self, estimate: Estimate) -> Estimate:
        objective, solution = estimate.objective, estimate.solution
        is_held = is_counted = self.box.touches(solution.parameters)
        if objective.penalty and objective.penalty.lasso is not None:
            # The rank of a lasso fit already excludes its zero coefficients, so those at a bound of
            # zero must not be subtracted again.
            is_counted = is_held & (solution.parameters != 0)
            if solution.point:
                # A coefficient that the lasso would set to zero anyway does not count as held by
                # its bound.
                is_pushed = np.abs(solution.point.gradient) > objective.penalty.lasso
                is_held = is_counted | (is_held & is_pushed)
        rank = estimate.rank - int(is_counted[objective.free].sum())
        return _held_at_bounds(replace(estimate, rank=rank), self.box, is_held)


def _box_of(mapping: Parameterisation, columns: Integers) -> Box:
    """The bounds of these design columns, as bounds on the solver's parameters.

    Each is also a reported number, since a model with a bounded intercept is not centred.
    """
    likelihood, problem = mapping.likelihood, mapping.problem
    if problem.family.is_symmetric:
        raise DataError(
            "A penalised multinomial model has no reference class, so a single coefficient has no "
            f"meaning and a bound on it is undefined. Leave out the penalty or "
            f"{option('bounds')}, or pass {option('family', 'one-vs-rest')}."
        )
    limits = np.full((2, likelihood.size), [[-np.inf], [np.inf]])
    by_column = np.array(problem.bounds())[:, None]
    likelihood.coefficients(limits)[..., problem.layout.positions] = by_column
    return Box(*limits).opened(mapping.objective(columns).is_free == 0)


def _held_at_bounds(estimate: Estimate, box: Box, is_held: Mask) -> Estimate:
    """Mark parameters as being at their bounds, and hold them there in all inference."""
    mapping, objective, solution = estimate.mapping, estimate.objective, estimate.solution
    stopped = objective.free[(is_held & (box.lower < box.upper))[objective.free]]
    objective = replace(objective, free=objective.free[~is_held[objective.free]])
    if point := solution.point:
        point = replace(point, gradient=point.gradient * objective.is_free, factor=None)
    sides = np.where(solution.parameters == box.lower, LOWER, UPPER)
    sides = np.where(box.lower == box.upper, FIXED, sides)
    reported = mapping.likelihood.parameters_of(mapping.problem.layout.positions)
    active = {int(at): str(sides[reported[at]]) for at in np.flatnonzero(is_held[reported])}
    solution = replace(solution, point=point)
    return replace(
        estimate,
        objective=objective,
        solution=solution,
        active=active,
        stopped=tuple(stopped.tolist()),
    )


def without_bound_dependent(estimate: Estimate, root: Floats, covariance: Covariance) -> Covariance:
    """Withhold the intervals that would be far wider if the active bounds had been left open.

    Errors take those bounds as known, but another sample would have put other estimates at theirs.
    `root` is a root of the model-based covariance of the parameters.
    """
    stopped, objective = np.array(estimate.stopped), estimate.objective
    opened = replace(objective, free=np.append(objective.free, stopped))
    hessian = opened.hessian(opened.evaluate(estimate.solution.parameters, EXACT), exact=True)
    count, scales = len(objective.free), np.sqrt(hessian.diagonal()[len(objective.free) :])
    scales[scales == 0] = 1.0
    shared = root[objective.free].T @ hessian[:count, count:] / scales
    own = hessian[count:, count:] / np.outer(scales, scales)
    # The information on the parameters at their bounds, after adjusting for the free parameters, is
    # this Schur complement.
    left, axes = np.linalg.eigh(own - shared.T @ shared)
    plain = estimate.mapping.report(root.T).T
    added = plain @ shared @ axes / np.sqrt(np.maximum(left, DEPENDENT))
    return BlindSpots.beside_bounds(covariance, plain, added)


def active_bounds(estimates: list[Estimate], size: int) -> dict[str, list[int]]:
    """Join the active bounds of the parts, each of which has `size` reported numbers."""
    active: dict[str, list[int]] = {}
    for index, part in enumerate(estimates):
        for place, side in part.active.items():
            active.setdefault(side, []).append(index * size + place)
    return active


def bounds_note(problem: Problem, active: dict[str, list[int]]) -> str:
    family, columns, sentences = problem.family, problem.names(), []
    for side, places in sorted(active.items()):
        names = [
            f"{columns[column]} for {family.classes[equation]}"
            if family.has_equation_per_class
            else columns[column]
            for equation, column in (divmod(place, len(columns)) for place in places)
        ]
        where = "Fixed in advance" if side == FIXED else f"Held at the {side} bound"
        sentences.append(f"{where}: {preview(names, 12)}.")
    meaning = "Such a coefficient has no interval or test, nor has a result that rests on it."
    return " ".join([*sentences, meaning])


def _bounded_likelihood(
    mapping: Parameterisation, columns: Integers, stop: Stopping, guess: Floats | None
) -> Estimate:
    """Fit these design columns within their bounds, without a penalty.

    The fit without bounds comes first. It finds the aliased columns, and if its maximum exists,
    so does that within any bounds.
    """
    problem, whole = mapping.problem, _box_of(mapping, columns)
    positions, (lower, upper) = problem.layout.positions, problem.bounds()
    columns = columns[~np.isin(columns, positions[(lower == 0) & (upper == 0)])]
    if (size := len(mapping.objective(columns).free)) > DENSE_COEFFICIENTS:
        raise DataError(
            f"Without a penalty, {option('bounds')} are for up to {DENSE_COEFFICIENTS:,} "
            f"coefficients, and this model has {size:,}. Add {penalty_option('Ridge', 0.01)}."
        )
    is_left_out = (whole.lower == 0) & (whole.upper == 0)
    if not size:
        objective = mapping.objective(columns)
        solution = solve_in_box(objective, whole, mapping.layout, 0 * mapping.start(), stop)
        return _held_at_bounds(Estimate(mapping, objective, solution, 0), whole, is_left_out)
    plain = maximum_likelihood(mapping, columns, stop, guess)
    reported = plain.mapping.report(plain.solution.parameters)
    slopes = reported[: len(reported) - mapping.likelihood.extra].reshape(-1, len(positions))
    is_met = (slopes >= lower) & (slopes <= upper) & ((lower < upper) | (lower == 0))
    is_met = is_met[problem.family.estimated_equations] | ~np.isin(positions, columns)
    if is_met.all() and plain.is_proven and not plain.limit:
        padded = _box_of(plain.mapping, positions)
        return _held_at_bounds(plain, padded, (padded.lower == 0) & (padded.upper == 0))

    # An aliased column can be dropped without changing the fit only if its bounds allow zero and
    # the columns that it is a combination of have no bounds.
    is_bounded = np.isfinite(lower) | np.isfinite(upper)
    aliased = {
        place: parts
        for place, parts in plain.aliased.items()
        if lower[place] <= 0 <= upper[place] and not is_bounded[parts].any()
    }
    columns = columns[~np.isin(columns, positions[list(aliased)])]
    is_tied, source = len(aliased) < len(plain.aliased), problem.source
    is_open = np.isin(columns, positions[~is_bounded])
    if plain.mapping.layout.extras is not None and is_open.any() and not is_tied:
        mapping, basis = mapping.conditioned(columns[is_open], source)
        columns, source = np.append(basis.columns, columns[~is_open]), basis.source
    objective = mapping.objective(columns, source=source)
    box = _box_of(mapping, np.delete(positions, list(aliased)))
    rank, start = len(objective.free), box.clip(mapping.start() * objective.is_free)

    limit, is_proven = None, True
    if plain.limit or not plain.is_proven:
        objective, box, limit, is_proven = _overlap(mapping, objective, box)
    elif plain.mapping.layout.extras is None:
        starts = [start, box.clip(plain.solution.parameters)]
        if guess is not None:
            starts.append(box.clip(starting_point(mapping, objective, guess) * objective.is_free))
        start = min(starts, key=lambda one: objective.evaluate(one).value)
    solution = solve_in_box(objective, box, mapping.layout, start, stop)
    if is_tied and solution.converged:
        start, dropped = _untie(objective, box, solution.parameters)
        aliased |= _as_columns(mapping, dropped)
        objective = replace(objective, free=np.setdiff1d(objective.free, list(dropped)))
        rank -= len(dropped)
        inside = replace(objective, free=objective.free[~box.touches(start)[objective.free]])
        polished = solve_in_box(inside, box, mapping.layout, start, stop)
        solution = replace(polished, history=solution.history)
    is_held = box.touches(solution.parameters)
    rank -= int(is_held[objective.free].sum())
    null_direction = plain.null_direction if aliased else None
    found = Estimate(mapping, objective, solution, rank, limit, is_proven, aliased, null_direction)
    ties = {place: parts for place, parts in plain.aliased.items() if place not in aliased}
    return replace(_held_at_bounds(found, box, is_held), tied=ties)


def _overlap(
    mapping: Parameterisation, objective: Objective, box: Box
) -> tuple[Objective, Box, Limit | None, bool]:
    """Follow the separating directions that the bounds allow, if there are any.

    Return what is left to solve, the limit, and whether the search reached a verdict.
    """
    comparisons = BoundedComparisons.within(objective, box)
    cone = search(comparisons)
    if not (cone and cone.inside.any()):
        return objective, box, None, cone is not None
    direction = normalised(cone.basis @ cone.inside)
    margin = partial(_largest_margin, objective.likelihood, comparisons.parameters(direction))
    # A direction that changes no row's margin only shifts weight among aliased columns, and is not
    # separation.
    if objective.source.reduce(margin, max) <= TIE:
        return objective, box, None, True
    settled, limit = find_limit(comparisons, cone, mapping.report)
    # A coefficient that diverges moves away from its bound, so the bound no longer applies.
    is_leaving = comparisons.parameters(1.0 * (np.abs(direction) > TIE)) != 0
    return settled, box.opened(is_leaving), limit, True


def _largest_margin(likelihood: Likelihood, direction: Floats, block: Block) -> float:
    return float(likelihood.margins(block, direction).max(initial=0.0))


def _untie(objective: Objective, box: Box, start: Floats) -> tuple[Floats, dict[int, Integers]]:
    """Move to an equally good fit in which the parameters inside their bounds are independent.

    Each dependent one goes to zero, unless a bound is met first. Also return those that got
    there, with the parameters that they depend on.
    """
    inside = np.sort(objective.free[~box.touches(start)[objective.free]])
    hessian = objective.evaluate(start, EXACT).hessian[np.ix_(inside, inside)]
    kept = cholesky_skipping(hessian, DEPENDENT * hessian.diagonal())[1]
    dependent, sizes = np.flatnonzero(~kept), np.sqrt(hessian.diagonal())
    nulls = np.eye(len(inside))[dependent]
    if kept.any() and len(dependent):
        factor = Cholesky(hessian[np.ix_(kept, kept)])
        nulls[:, kept] = -factor.solve(hessian[np.ix_(kept, dependent)]).T
    values, box, dropped = start[inside], box.take(inside), {}
    for row, own in enumerate(dependent):
        null = nulls[row]
        null[np.abs(null) * sizes < NO_PART * (np.abs(null) * sizes).max()] = 0.0
        reach = box.reach(values, move := -values[own] * null)
        if reach[stopped := reach.argmin()] <= 1:
            values = box.clip(values + reach[stopped] * move)
            values[stopped] = (box.upper if move[stopped] > 0 else box.lower)[stopped]
        else:
            values, stopped = values + move, own
            dropped[int(inside[own])] = np.setdiff1d(inside[null != 0], inside[own])
        nulls[row + 1 :] -= np.outer(nulls[row + 1 :, stopped] / null[stopped], null)
        nulls[row + 1 :, stopped] = 0.0
    parameters = start.copy()
    parameters[inside] = values
    return parameters, dropped


def _as_columns(mapping: Parameterisation, dropped: dict[int, Integers]) -> dict[int, list[int]]:
    """Restate dependencies between parameters as those between the model's columns."""
    likelihood, positions = mapping.likelihood, mapping.problem.layout.positions

    def places(parameters: Integers) -> list[int]:
        columns = parameters[parameters < likelihood.size - likelihood.extra] % likelihood.width
        return list(map(int, np.flatnonzero(np.isin(positions, columns))))

    aliased = {
        at: places(parts) for own, parts in dropped.items() for at in places(np.array([own]))
    }
    if len(aliased) * len(mapping.problem.family.estimated_equations) != len(dropped):
        raise DataError(
            f"Some columns with {option('bounds')} depend on each other exactly, and the classes "
            "would need different ones dropped. Fit without bounds, and remove those in `aliased`."
        )
    return aliased
