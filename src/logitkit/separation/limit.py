"""Maximise a likelihood, or find the limit that it tends to."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitkit.arrays import Array, Floats
from logitkit.design.block import Block
from logitkit.design.build import Layout
from logitkit.design.explicit import as_dense
from logitkit.likelihoods.base import Likelihood
from logitkit.separation.cone import TIE, Cone
from logitkit.separation.proof import exact_step, proves_maximum
from logitkit.separation.search import Comparisons, normalised, search
from logitkit.separation.signs import FINITE, statuses
from logitkit.solve.loop import Solution, Stopping, minimise
from logitkit.solve.newton import CHEAP_HESSIAN, Newton, hessian_work
from logitkit.solve.objective import Objective, Point
from logitkit.solve.plan import FULL_PRECISION, Pilot, fit_pilot, resume, solve
from logitkit.sources.base import Source

# A linear map from the solver's parameters (along the last axis) to the numbers a user sees.
Reporter = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Limit:
    """The fit is its finite part plus an infinite multiple of `direction`."""

    direction: Floats  # as reported; scaled so that a score within `TIE` of zero is a tie
    status: Array  # of each reported number
    rows: int  # predicted perfectly
    is_exhaustive: bool = True  # whether these are known to be all such rows


@dataclass(frozen=True)
class Maximum:
    objective: Objective  # with any infinite comparisons settled
    solution: Solution
    limit: Limit | None = None
    # Whether the maximum of `objective` was shown to exist.
    is_proven: bool = True
    # Reported numbers that the data do not pin down, where that was not known beforehand.
    unidentified: Array | None = None


def maximise(
    objective: Objective,
    layout: Layout,
    start: Floats,
    stop: Stopping,
    sample: Source,
    reporter: Reporter,
    opening: Point | None = None,
) -> Maximum:
    """`objective` has no penalty and columns of full rank; `sample` is from `pilot_sample`.

    `opening` is `start`, if it has been evaluated already.
    """
    pilot, first, asked = None, None, stop
    if sample is not objective.source:
        pilot = fit_pilot(objective, sample, start)
        exists = _pilot_proves(pilot, objective.source.rows / sample.rows)
    else:
        # Separated data would go on for dozens of iterations, so pause early for the proof.
        pause = 12 if hessian_work(objective) <= CHEAP_HESSIAN else 20
        first = solve(
            objective, layout, opening or start, replace(stop, max_iter=min(stop.max_iter, pause))
        )
        assert first.point is not None
        point, step, reliable = exact_step(objective, first.point)
        first = replace(first, point=point)
        exists = reliable and proves_maximum(objective, step)
    if not exists:
        if stop.report:
            stop.report("checking for separation")
        comparisons = Comparisons.of(objective).despite_outliers()
        cone = search(comparisons)
        if cone and cone.inside.any():
            return _limit(comparisons, cone, layout, start, stop, reporter)
        exists = cone is not None
        # Whatever defeated the proof may also make the optimum look nearer than it is.
        stop = replace(stop, precision=FULL_PRECISION) if first else stop
    if first is None:
        return Maximum(objective, solve(objective, layout, start, stop, pilot), is_proven=exists)
    if (pause < len(first.history) or stop is not asked) and len(first.history) <= stop.max_iter:
        first = resume(first, objective, layout, stop)
    return Maximum(objective, first, is_proven=exists)


def _pilot_proves(pilot: Pilot, inflation: float) -> bool:
    objective, parameters = pilot.objective, pilot.solution.parameters
    rule = Newton(objective)
    if pilot.factor and pilot.solution.converged:
        rule.inherit(pilot.factor, pilot.solution.value)
    stop = Stopping(tolerance=0.1 * math.sqrt(inflation), precision=0.01, max_iter=8)
    closer = minimise(objective, parameters, rule, stop)
    _, step, reliable = exact_step(objective, objective.evaluate(closer.parameters))
    return reliable and proves_maximum(objective, step)


def _limit(
    comparisons: Comparisons,
    cone: Cone,
    layout: Layout,
    start: Floats,
    stop: Stopping,
    reporter: Reporter,
) -> Maximum:
    objective = comparisons.objective
    slopes = reporter(comparisons.parameters(as_dense(cone.basis).T))
    # A slope counts as zero beside that of a typical direction.
    typical = np.random.default_rng(0).standard_normal((8, len(objective.free)))
    sizes = np.abs(reporter(comparisons.parameters(typical))).mean(axis=0)
    slopes = np.where(np.abs(slopes) > TIE * sizes, slopes, 0.0)
    status = statuses(comparisons, cone, slopes.T)

    direction = comparisons.parameters(normalised(cone.basis @ cone.inside))
    settled, rows = settle(objective, direction)
    settled = replace(settled, free=np.delete(objective.free, cone.pivots))
    solution = solve(settled, layout, start * objective.is_free, stop)
    return Maximum(settled, solution, Limit(reporter(direction) * (status != FINITE), status, rows))


def settle(objective: Objective, direction: Floats) -> tuple[Objective, int]:
    """Return the objective infinitely far along `direction`, and its count of perfect rows."""
    likelihood, source = objective.likelihood, objective.source
    rows = source.reduce(partial(_perfect_rows, likelihood, direction))
    return replace(objective, source=source.map(partial(_settled, likelihood, direction))), rows


def _settled(likelihood: Likelihood, direction: Floats, block: Block) -> Block:
    return likelihood.settle(block, likelihood.margins(block, direction) > TIE)[0]


def _perfect_rows(likelihood: Likelihood, direction: Floats, block: Block) -> int:
    return int(likelihood.settle(block, likelihood.margins(block, direction) > TIE)[1].sum())
