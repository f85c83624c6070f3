"""Check the columns that a penalty exempts, which it cannot save from aliasing or separation."""

from dataclasses import replace
from functools import partial

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.design.in_memory import Explicit
from logitkit.errors import DataError
from logitkit.estimators.parts import Constraints
from logitkit.problem.problem import Problem
from logitkit.solve.loop import Stopping
from logitkit.solve.separation import stack
from logitkit.text import preview


def check_unpenalised(
    problem: Problem, constraints: Constraints, columns: Integers, stop: Stopping
) -> tuple[dict[int, list[int]], Floats | None]:
    """Fit these design columns alone, and return the `aliased` and `null_direction` they give."""
    count = len(problem.layout.positions)
    places = np.flatnonzero(np.isin(problem.layout.positions, columns))
    alone = constraints.maximise(_narrowed(problem, places), stop)
    if alone.limit:
        raise DataError(
            f"The unpenalised columns ({preview(np.array(problem.names())[places])}) separate the "
            "classes, so the fit has no optimum. Give them penalty factors above 0."
        )
    aliased = {int(places[at]): places[parts].tolist() for at, parts in alone.aliased.items()}
    if alone.null_direction is None:
        return aliased, None
    direction = np.zeros(count + 1)
    direction[np.append(places, count)] = alone.null_direction
    return aliased, direction


def _narrowed(problem: Problem, places: Integers) -> Problem:
    """Keep some of the model's columns, since a Hessian of them all may not fit in memory."""
    layout, family, options = problem.layout, problem.family, problem.options
    kept = np.union1d([0], layout.positions[places])
    dense = kept[(kept > 0) & (kept <= len(layout.centre))] - 1
    runs = (range(*np.searchsorted(kept, [one.start, one.stop])) for one in layout.factors)
    layout = replace(
        layout,
        width=len(kept),
        positions=np.searchsorted(kept, layout.positions[places]),
        centre=layout.centre[dense],
        spread=layout.spread[dense],
        factors=tuple(filter(None, runs)),
        precision=None if layout.precision is None else layout.precision[kept],
    )
    family = replace(family, reference=0) if family.is_symmetric else family
    source = problem.source.map(partial(_columns, kept))
    narrow = replace(problem, source=source, layout=layout, family=family, encoder=None)
    if options.bounds is None:
        return narrow
    limits = np.transpose(problem.bounds())[places]
    bounds = dict(zip(narrow.names(), limits.tolist(), strict=True))
    return replace(narrow, options=replace(options, bounds=bounds))


def _columns(kept: Integers, block: Block) -> Block:
    parts = [tile.explicit()[:, kept] for _, tile in block.design.tiles()]
    return replace(block, design=Explicit(stack(parts)))
