"""A `Predictor` as steps, from its inputs to its probabilities and its chosen class."""

import warnings
from itertools import accumulate
from math import inf, nan
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats
from logitkit.choices import require_number, require_one_of
from logitkit.errors import DataError, DataWarning, UnavailableError
from logitkit.export.columns import EncoderSteps, Group
from logitkit.export.functions import LARGEST, Arithmetic
from logitkit.export.steps import (
    Input,
    Step,
    Target,
    Value,
    apply,
    choose,
    equal,
    is_nan,
    largest,
    look_up,
    steps_behind,
    total,
)
from logitkit.fitting.features import matrix_names
from logitkit.fitting.problem import shaped_offset
from logitkit.results.predictor import Predictor
from logitkit.separation.cone import TIE

_SMALLEST_TERM = 1e-300  # of a score, where underflow is an error


class Program(NamedTuple):
    """How to score a row. Where it cannot be scored, every result is NaN."""

    inputs: list[Step]
    matrix_width: int  # how many of the first inputs were the columns of an array
    results: list[Value]  # a probability per class, or a conditional model's log-odds
    chosen: Value | None  # the index of the predicted class


def translate(
    predictor: Predictor,
    target: Target,
    *,
    unseen: str,
    offset: str | None,
    threshold: float | None = None,
) -> Program:
    require_one_of("unseen", unseen, ("missing", "baseline"))
    arithmetic, encoder = Arithmetic(target.traps), predictor.encoder
    if encoder is None:
        names = predictor.names[predictor.intercept :]
        inputs = {name: Step("input", (), Input(name, "number")) for name in names}
    else:
        steps = EncoderSteps(encoder, arithmetic, target)
        inputs = steps.inputs
    variables = list(inputs.values())

    def products(weights: Floats, unseen: str) -> list[Value]:
        """Multiply the model's columns by each row of `weights`."""
        constants = weights[:, : predictor.intercept].sum(axis=1).tolist()
        if encoder is None:
            weights = weights[:, predictor.intercept :]
            used = np.flatnonzero(weights.any(axis=0))
            groups = [Group(arithmetic.require(variables[k]), np.array([k])) for k in used]
        else:
            # Positions count an intercept that cutpoints or strata have absorbed.
            weights = np.pad(weights, ((0, 0), (encoder.intercept - predictor.intercept, 0)))
            groups = list(steps.groups(weights.any(axis=0), unseen))
        return _weighted_sums(weights, constants, groups, arithmetic)

    is_matrix = (
        predictor.positional
        and list(inputs) == matrix_names(len(inputs))
        and all(step.detail.reading == "number" for step in inputs.values())
    )
    matrix_width = len(inputs) * is_matrix

    rows = [predictor.coef, *([] if predictor.direction is None else [predictor.direction])]
    scores = products(np.vstack(rows), unseen)
    finite, along = scores[: len(predictor.coef)], scores[len(predictor.coef) :]
    for name, weights in _offsets(predictor, offset).items():
        given = inputs.setdefault(name, Step("input", (), Input(name, "number")))
        if given.detail.reading not in ("number", "boolean"):
            raise DataError(f"The offset {name!r} must be a column of numbers.")
        shift = arithmetic.limited(arithmetic.require(given), 0.0, LARGEST / 8)
        finite = [score + shift if on else score for score, on in zip(finite, weights, strict=True)]

    results = _results(predictor, finite, along, arithmetic)
    chosen = _chosen(predictor, results, threshold)
    required, checks = list(arithmetic.required), [*finite, *along]
    if unseen == "missing" and (null := predictor.null_direction) is not None:
        size = products(null[None, :-1], "baseline")[0] + float(null[-1])
        is_known = _all_finite(list(arithmetic.required)[len(required) :])
        check = choose(is_known, choose(is_nan(size), 0.0, abs(size) <= 1.0, 0.0, nan), 0.0)
        needs = {step.reading or step.operation for step in steps_behind([check])}
        if needs.isdisjoint(target.lacks):
            checks.append(check)
        else:
            message = (
                f"{target.title} cannot compute the model's aliased columns, so it will also score "
                "rows that the data does not determine. Remove those columns, and fit again."
            )
            warnings.warn(message, DataWarning, stacklevel=4)
    is_scored = _all_finite(required, checks)
    return Program(
        list(inputs.values()),
        matrix_width,
        [choose(is_scored, result, nan) for result in results],
        None if chosen is None else choose(is_scored, chosen, nan),
    )


def _all_finite(*lists: list[Value]) -> Value:
    # A list at a time, so that the columns need not be kept until the scores are known.
    result: Value = 1.0
    for values in lists:
        if not all(abs(value) < inf for value in values if not isinstance(value, Step)):
            return 0.0
        if steps := tuple(value for value in values if isinstance(value, Step)):
            check = Step("all_finite", steps)
            result = Step("and", (result, check)) if isinstance(result, Step) else check
    return result


def _weighted_sums(
    coef: Floats, constants: list[float], groups: list[Group], arithmetic: Arithmetic
) -> list[Value]:
    terms: list[list[Value]] = [[constant] for constant in constants]
    # Up to this size, a score with its offset, and the difference of two scores, cannot overflow.
    high = LARGEST / 8 / max(float(np.abs(coef).sum(axis=1).max()), 1.0)
    plain: dict[int, Value] = {}
    for value, positions, cell, cells in groups:
        weights = coef[:, positions]
        if not weights.any():
            continue
        lightest = float(np.abs(weights[weights != 0]).min(initial=1.0))
        value = arithmetic.limited(value, _SMALLEST_TERM / lightest, high)
        if cell is None and isinstance(value, Step):
            plain[int(positions[0])] = value
            continue
        for parts, row in zip(terms, weights.tolist(), strict=True):
            weight = row[0] if cell is None else look_up(cell, dict(zip(cells, row, strict=True)))
            parts.append(0.0 if weight == 0 else weight * value)
    columns = tuple(plain.values())
    for parts, row in zip(terms, coef[:, list(plain)], strict=True):
        if row.any():
            parts.append(Step("weighted", columns, row))
    return [total(parts) for parts in terms]


def _offsets(predictor: Predictor, offset: str | None) -> dict[str, Floats]:
    """For each column of the offset, mark the scores that it is added to."""
    if offset is not None and not isinstance(offset, str):
        raise DataError("`offset` must be the name of the column that will hold the offset.")
    names = predictor.offset if offset is None else (offset,)
    if names is None:
        return {}
    if not names:
        raise UnavailableError(
            "The model's offset was given as an array, so it has no column to be read from. "
            "Name one with `offset`."
        )
    marks = shaped_offset(np.eye(len(names)) if len(names) > 1 else np.ones(1), predictor.outcome)
    return {
        name: marks.reshape(len(names), -1)[[other == name for other in names]].sum(axis=0)
        for name in names
    }


def _results(
    predictor: Predictor, finite: list[Value], along: list[Value], arithmetic: Arithmetic
) -> list[Value]:
    """Follow `Predictor.probabilities`."""
    family = predictor.outcome.family

    def logistic(x: Value) -> Value:
        return 1.0 / (arithmetic.exp(-x) + 1.0)

    if family == "ordinal":
        below = [cutpoint - finite[0] for cutpoint in predictor.cutpoints.tolist()]
        if along and predictor.cutpoint_direction is not None:
            pushes = [push - along[0] for push in predictor.cutpoint_direction.tolist()]
            below = list(accumulate(map(_pushed, below, pushes), lambda *pair: largest(pair)))
        under, over = [0.0, *map(logistic, below), 1.0], [1.0, *(logistic(-x) for x in below), 0.0]
        # This is under[k + 1] - under[k], in a form that keeps its digits in both tails.
        inner = [
            arithmetic.times(under[k + 1], over[k]) - arithmetic.times(under[k], over[k + 1])
            for k in range(1, len(below))
        ]
        return [under[1], *inner, over[-2]]
    if family == "multinomial":
        if along:
            tied = largest(along) - TIE
            finite = [choose(a < tied, -inf, x) for x, a in zip(finite, along, strict=True)]
        return _softmax(finite, arithmetic)
    scores = list(map(_pushed, finite, along)) if along else finite
    if family == "conditional":
        return scores
    if family == "binary":
        pair = [logistic(-scores[0]), logistic(scores[0])]
        return pair if predictor.outcome.special else pair[::-1]
    logs = [choose(x < 0.0, x, 0.0) - apply("log", arithmetic.exp(-abs(x)) + 1.0) for x in scores]
    if along:
        none_left = equal(largest(logs), -inf)
        top = largest(along)
        slowest = [arithmetic.times(a - top, 1e9) for a in along]
        logs = [choose(none_left, a, x) for x, a in zip(logs, slowest, strict=True)]
    return _softmax(logs, arithmetic)


def _pushed(finite: Value, along: Value) -> Value:
    return choose(along > TIE, inf, along < -TIE, -inf, finite)


def _softmax(scores: list[Value], arithmetic: Arithmetic) -> list[Value]:
    top = largest(scores)
    powers = [arithmetic.exp(score - top) for score in scores]
    # A database skips NULL when it takes the largest, but the sum is then NULL, and never zero.
    whole = total(powers)
    return [apply("/", power, whole) for power in powers]


def _chosen(predictor: Predictor, results: list[Value], threshold: float | None) -> Value | None:
    family, event = predictor.outcome.family, predictor.outcome.special or 0
    if family == "binary":
        threshold = predictor.threshold if threshold is None else threshold
        require_number("threshold", threshold, 0, 1)
        return choose(results[event] < float(threshold), 1.0 - event, float(event))
    if threshold is not None:
        raise DataError(f"`threshold` is for binary models, and this one is {family}.")
    if family == "conditional":
        return None
    top = largest(results)
    cases = [part for k, p in enumerate(results[:-1]) for part in (equal(p, top), float(k))]
    return choose(*cases, len(results) - 1.0)
