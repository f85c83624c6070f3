"""Choose, from the shape of a problem, how to solve it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.layout import Layout
from logitkit.design.sources import Source
from logitkit.families.likelihood import EXACT
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.solve.curvature import Cholesky
from logitkit.solve.lasso import Lasso
from logitkit.solve.loop import Solution, Stopping, minimise
from logitkit.solve.newton import CHEAP_HESSIAN, ROUGH_EIGENVALUE, Newton, hessian_work
from logitkit.solve.objective import Objective, Point

FULL_PRECISION = 1e-11
# An exact Newton step doubles the digits, so the last one can start from further away.
NEWTON_PRECISION = 5e-10
PILOT_ROWS_PER_PARAMETER = 80
# The Hessian of a tall problem is taken from one row in this many.
HESSIAN_SAMPLING = 7
# Curvature of a column that is this many times its spread comes from a few rows.
FAR_OUTLIER = 20
# With more rows than this for each in the sample, a rough first step would cost another pass.
MOST_INFLATION = 100
# A pilot whose loss on all rows is this many times that of its own start has missed an outlier.
MAX_PILOT_LOSS_RATIO = 1.2


def core_columns(objective: Objective, layout: Layout) -> Integers | None:
    """Return the columns whose curvature is worth having in full; None for the whole Hessian."""
    likelihood = objective.likelihood
    size, dense = likelihood.size, 1 + len(layout.centre)
    if not likelihood.is_canonical or size <= 400:
        return None
    if size <= DENSE_COEFFICIENTS and (objective.penalty is None or hessian_work(objective) < 2e9):
        return None
    if dense == layout.width <= min(2_000, 2 * objective.source.rows):
        return None if likelihood.scores == 1 else np.arange(dense)
    room = min(300, max(700_000, objective.source.entries // 40) // size)
    core = list(range(dense if dense <= room else 1))
    for factor in sorted(layout.factors, key=len)[:-1]:
        if len(core) + len(factor) <= room:
            core.extend(factor)
    return np.sort(core)


def smooth_rule(objective: Objective, layout: Layout) -> Newton:
    return Newton(objective, core_columns(objective, layout), layout.factors)


def refined(stop: Stopping, objective: Objective, layout: Layout) -> Stopping:
    """Aim for full precision if the extra steps are cheap."""
    source, penalty = objective.source, objective.penalty
    is_quick = core_columns(objective, layout) is None and not (
        penalty and penalty.lasso is not None
    )
    affordable = 20_000_000 if is_quick else 1_000_000
    if source.is_remote or source.entries * objective.likelihood.scores > affordable:
        return stop
    is_newton = (
        is_quick and objective.has_exact_hessian and hessian_work(objective) <= CHEAP_HESSIAN
    )
    return replace(stop, precision=NEWTON_PRECISION if is_newton else FULL_PRECISION)


def pilot_sample(source: Source, parameters: int) -> Source:
    """Return a few rows of a tall source, enough for a first estimate; otherwise the source."""
    rows = max(4_000, PILOT_ROWS_PER_PARAMETER * parameters)
    if source.is_remote:
        return source.sample(25 * rows)
    return source.sample(rows) if source.rows > 8 * rows and source.entries > 2_000_000 else source


@dataclass(frozen=True)
class Pilot:
    """A fit to a sample, stopped as soon as it is within its own sampling error."""

    objective: Objective
    solution: Solution
    factor: Cholesky | None


def fit_pilot(objective: Objective, sample: Source, start: Floats) -> Pilot:
    inflation = objective.source.rows / sample.rows
    objective = replace(objective, source=sample)
    rule = Newton(objective)
    stop = Stopping(tolerance=2 * math.sqrt(inflation), precision=0.05, max_iter=25)
    return Pilot(objective, minimise(objective, start, rule, stop), rule.factor)


def solve(
    objective: Objective,
    layout: Layout,
    start: Floats | Point,
    stop: Stopping,
    pilot: Pilot | None = None,
) -> Solution:
    rule, stop = smooth_rule(objective, layout), refined(stop, objective, layout)
    if objective.penalty and objective.penalty.lasso is not None:
        if objective.source.is_remote:
            sample = pilot_sample(objective.source, len(objective.free))
            start = solve(
                replace(objective, source=sample), layout, start, Stopping(1.0)
            ).parameters
        return minimise(objective, start, Lasso(objective, orthant_rule(objective), stop), stop)
    # Firth's penalty depends on the rows, so a sample would have another optimum.
    can_sample = type(objective) is Objective and core_columns(objective, layout) is None
    if can_sample and pilot is None and isinstance(start, np.ndarray):
        sample = pilot_sample(objective.source, len(objective.free))
        pilot = None if sample is objective.source else fit_pilot(objective, sample, start)
    if pilot and pilot.solution.converged:
        guess = pilot.solution.parameters
        if objective.source.is_remote:
            _lend_first_hessian(pilot, objective.source.rows, rule)
        elif pilot.factor:
            guess = _borrow_curvature(objective, guess, pilot.factor, rule)
        opening = objective.evaluate(guess, rule.hessian_request())
        if opening.value <= MAX_PILOT_LOSS_RATIO * pilot.solution.history[0]:
            start = opening
        else:
            rule = smooth_rule(objective, layout)
    solution = minimise(objective, start, rule, stop)
    is_rough = solution.converged and stop.precision > NEWTON_PRECISION
    if (
        is_rough
        and rule.factor
        and _is_ruled_by_outliers(objective, layout, rule.factor, solution.value)
    ):
        return resume(solution, objective, layout, replace(stop, precision=FULL_PRECISION))
    return solution


def resume(first: Solution, objective: Objective, layout: Layout, stop: Stopping) -> Solution:
    """Carry on from `first`, within what is left of the iterations allowed."""
    done = first.history[:-1]
    rule, stop = smooth_rule(objective, layout), refined(stop, objective, layout)
    rest = minimise(
        objective, first.parameters, rule, replace(stop, max_iter=stop.max_iter - len(done))
    )
    return replace(rest, history=done + rest.history)


def _is_ruled_by_outliers(
    objective: Objective, layout: Layout, factor: Cholesky, value: float
) -> bool:
    """Until a far outlier is fitted, its curvature hides the others' and the optimum looks near.

    The loss stands in for the rows' total curvature, which it exceeds a few times over.
    """
    sizes = np.full(layout.width, np.inf)
    sizes[1 : 1 + len(layout.spread)] = layout.spread
    likelihood, free = objective.likelihood, objective.free
    columns = np.where(free < likelihood.size - likelihood.extra, free % layout.width, 0)
    return bool((factor.scale * sizes[columns] * FAR_OUTLIER * math.sqrt(abs(value)) < 1).any())


def orthant_rule(objective: Objective) -> Newton:
    return Newton(objective, np.zeros(1, np.intp))


def _lend_first_hessian(pilot: Pilot, rows: int, rule: Newton) -> None:
    """The first step is spoilt about as much by the way it has to go as by a sample's Hessian."""
    objective = pilot.objective
    if not 1 < (inflation := rows / objective.source.rows) <= MOST_INFLATION:
        return
    factor = objective.factor(objective.evaluate(pilot.solution.parameters, EXACT))
    if factor.smallest_eigenvalue > ROUGH_EIGENVALUE:
        rule.inherit(factor, math.nan, math.sqrt(inflation * max(2, objective.likelihood.scores)))


def _borrow_curvature(
    objective: Objective, start: Floats, factor: Cholesky, rule: Newton
) -> Floats:
    """Improve `start` on a larger sample, and hand that sample's Hessian to `rule`."""
    source, free = objective.source, objective.free
    objective = replace(objective, source=source.sample(source.rows // HESSIAN_SAMPLING))
    point = objective.evaluate(start)
    parameters = start.copy()
    if factor.smallest_eigenvalue > ROUGH_EIGENVALUE:
        parameters[free] -= factor.solve(point.gradient[free])
    better = objective.evaluate(parameters, rule.hessian_request())
    if not better.value <= point.value:
        return start
    factor = objective.factor(better)
    step = factor.solve(better.gradient[free])
    if factor.smallest_eigenvalue < ROUGH_EIGENVALUE:
        return parameters
    # No row counts for more than twice the sampling rate, so no curvature is overstated by more.
    rule.inherit(
        factor, math.nan, math.sqrt(HESSIAN_SAMPLING * max(2, objective.likelihood.scores))
    )
    if step @ better.gradient[free] < 0.01 * better.value:
        parameters[free] -= step
    return parameters
