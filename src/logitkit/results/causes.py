"""Find the single columns or levels that separate the classes, and say how they do."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from logitkit.arrays import Floats, Mask
from logitkit.design.block import Block
from logitkit.fitting.estimate import Estimate
from logitkit.fitting.problem import Problem
from logitkit.fitting.targets import class_roles
from logitkit.separation.signs import FINITE
from logitkit.sources.base import larger

MOST_SUSPECTS = 12


def findings_of(estimate: Estimate) -> Iterator[str]:
    """Find single columns or levels that settle the class of some rows by themselves."""
    problem, limit = estimate.mapping.problem, estimate.maximum.limit
    assert limit is not None
    outcome, layout = problem.outcome, problem.layout
    width = len(layout.positions)
    moving = limit.status[: len(limit.status) - estimate.mapping.likelihood.extra] != FINITE
    suspects = list(_suspects(problem, moving.reshape(-1, width).any(axis=0)))[:MOST_SUSPECTS]
    if outcome.family == "conditional" or not suspects:
        return
    combinations = layout.to_design(np.array([combination for *_, combination in suspects])).T
    classes = [outcome.classes[k] for k in np.argsort(class_roles(outcome, outcome.classes))]
    # Both signs of each suspect, so that only upper ends need to be looked at.
    combinations = np.hstack([combinations, -combinations])
    tops = problem.source.reduce(partial(_tops, combinations, len(classes)), larger)
    ranked = np.sort(tops, axis=0)
    slack = 1e-12 * np.abs(tops).max(axis=0)
    above, at_top = problem.source.reduce(
        partial(_counts, combinations, ranked[-2] + slack, ranked[-1] - slack)
    )
    for place, (name, level, _) in enumerate(suspects):
        for side, sign in ((place, 1), (place + len(suspects), -1)):
            is_flag = (
                above[side] == at_top[side] and abs(ranked[-1, side] - ranked[-2, side] - 1) < 1e-9
            )
            if level is not None and sign < 0:
                continue
            # Some class has the single most extreme row of any column, which is not separation.
            opposite = -tops[tops[:, side].argmax(), (side + len(suspects)) % len(slack)]
            if above[side] and opposite >= ranked[-2, side] - slack[side]:
                rows = (
                    f"{name} = {level}"
                    if level is not None
                    else (
                        f"{name} = {sign * ranked[-1, side] + 0:.10g}"
                        if is_flag
                        else f"{name} {'>' if sign > 0 else '<'} {sign * ranked[-2, side] + 0:.10g}"
                    )
                )
                count = (
                    f"all {above[side]:,} rows with {rows} have"
                    if above[side] > 1
                    else f"the one row with {rows} has"
                )
                yield f"{count} {outcome.name} = {classes[tops[:, side].argmax()]}"
            elif level is not None and (lacking := tops[:, side] < 0.5).any():
                absent = classes[lacking.argmax()]
                yield f"no row with {name} = {level} has {outcome.name} = {absent}"


def _suspects(problem: Problem, moving: Floats) -> Iterator[tuple[str, object, Floats]]:
    """Yield a variable, its level if it is a category, and its column as a sum of model columns."""
    names, intercept = problem.names(), problem.layout.intercept
    described: dict[int, tuple[str, object]] = {}

    def unit(places: object, value: float = 1.0) -> Floats:
        combination = np.zeros(len(names))
        combination[places] = value  # type: ignore[call-overload]
        return combination

    for term in problem.encoder.terms if problem.encoder else []:
        if term.levels is not None and term.level_positions is not None and problem.encoder:
            places = np.array(term.level_positions) - (len(problem.encoder.names) - len(names))
            coded = places[np.array(term.level_positions) >= 0]
            variable = term.variables[0] if len(term.variables) == 1 else term.name
            described |= {
                place: (variable, level) for place, level in zip(places, term.levels, strict=True)
            }
            if len(coded) < len(places) and moving[coded].all() and (not intercept or moving[0]):
                baseline = unit(coded, -1.0)
                if intercept:
                    baseline[0] = 1.0
                    yield variable, term.levels[list(term.level_positions).index(-1)], baseline
    for place in np.flatnonzero(moving[intercept:])[:MOST_SUSPECTS] + intercept:
        name, level = described.get(int(place), (names[place], None))
        yield name, level, unit(place)


def _members(block: Block, index: int) -> Mask:
    response = block.response
    return (
        (response > 0 if index else response < 1)
        if response.dtype.kind == "f"
        else response == index
    )


def _tops(combinations: Floats, classes: int, block: Block) -> Floats:
    values = block.design.scores(combinations)
    return np.array(
        [values[_members(block, k)].max(axis=0, initial=-np.inf) for k in range(classes)]
    )


def _counts(
    combinations: Floats, second: Floats, top: Floats, block: Block
) -> tuple[Floats, Floats]:
    values = block.design.scores(combinations)
    return (values > second).sum(axis=0), (values >= top).sum(axis=0)
