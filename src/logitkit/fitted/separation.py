"""Put together the separation of a whole model from that of its fits, or of its imputations."""

from dataclasses import replace

import numpy as np

from logitkit.errors import SeparationWarning
from logitkit.estimators.estimator import Estimate
from logitkit.fitted.facts import Facts
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.problem.problem import Problem
from logitkit.solve.separation import EITHER, FINITE, Separated
from logitkit.text import penalty_option, preview


def at_limit(
    predictor: Predictor, problem: Problem, estimates: list[Estimate]
) -> tuple[Predictor, Separated | None]:
    """If any of the `estimates` is a limit, give the predictor the direction in which it lies."""
    limits = [part.limit for part in estimates]
    if not any(limits):
        return predictor, None
    coef = predictor.coef
    size = (coef.size + predictor.cutpoints.size) // len(estimates)
    direction = np.concatenate([limit.direction if limit else np.zeros(size) for limit in limits])
    of_coef, of_cutpoints = np.split(direction, [coef.size])
    status = [str(one) for limit in limits for one in (limit.status if limit else [FINITE] * size)]
    is_complete = all(limit and limit.rows == problem.source.rows for limit in limits)
    rows = max(limit.rows for limit in limits if limit)
    return (
        replace(predictor, direction=of_coef.reshape(coef.shape), cutpoint_direction=of_cutpoints),
        Separated("complete" if is_complete else "quasi-complete", rows, status),
    )


def add_pooled_separation(pooled: Fitted, facts: list[Facts]) -> None:
    """Record, with a warning, that a mean is infinite if any of its terms is."""
    if not (found := [one.separation for one in facts if one.separation]):
        return
    limits = [set(each) - {FINITE} for each in zip(*(one.status for one in found), strict=True)]
    status = [EITHER if len(each) > 1 else next(iter(each), FINITE) for each in limits]
    is_complete = any(one.kind == "complete" for one in found)
    rows = max(one.rows for one in found)
    separation = Separated("complete" if is_complete else "quasi-complete", rows, status)
    is_infinite = np.array(status)[pooled.shown] != FINITE
    note = (
        f"The classes are separated in {len(found):,} of {len(facts):,} imputations: some rows "
        "are predicted perfectly. A mean is infinite if one of its terms is, so "
        f"{preview(pooled.shown_index()[is_infinite].tolist())} has no finite pooled estimate, "
        "and some probabilities are 0 or 1. Merge rare levels, or pass "
        f"{penalty_option('Firth')} for finite estimates."
    )
    pooled.facts = replace(pooled.facts, separation=separation, notes=[note, *pooled.facts.notes])
    pooled.notices.insert(0, (SeparationWarning, note))
