"""The response as numbers: what a block holds for each row, and the weight of each class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers
from logitkit.choices import require_number
from logitkit.design.build import SMALL_ENTRIES
from logitkit.errors import DataError
from logitkit.fitting.observations import Observations
from logitkit.fitting.options import Options
from logitkit.fitting.response import (
    Label,
    Outcome,
    distinct_labels,
    event_counts,
    find_label,
    interpret,
)
from logitkit.formula.categories import count_codes


def read_response(observations: Observations, options: Options) -> tuple[Outcome, Array, Floats]:
    name, values, weights = observations.response_name, observations.response, observations.weights
    if observations.trials is not None:
        outcome, totals = grouped_outcome(name, grouped_totals(observations), options)
        return outcome, coded_response(observations, outcome), totals
    codes, labels = distinct_labels(name, values)
    counts = count_codes(codes, len(labels))[:-1]
    sums = counts if weights is None else np.bincount(codes, weights)
    outcome, totals = labelled_outcome(name, values, labels, counts, sums, options)
    return outcome, _in_roles(observations, outcome, codes, labels), totals


def coded_response(observations: Observations, outcome: Outcome) -> Array:
    """The response as a block holds it. These rows need not have every class."""
    name, values, trials = observations.response_name, observations.response, observations.trials
    if trials is not None:
        events = event_counts(name, values, trials)
        return (events if outcome.special else trials - events) / trials
    return _in_roles(observations, outcome, *distinct_labels(name, values))


def _in_roles(
    observations: Observations, outcome: Outcome, codes: Array, labels: list[Label]
) -> Array:
    roles, values = class_roles(outcome, labels), observations.response
    if not outcome.is_two_class:
        return np.asarray(roles[codes])
    is_coded = labels == roles.tolist() and values.dtype == np.float64
    if is_coded and isinstance(values, np.ndarray) and observations.features.size > SMALL_ENTRIES:
        return values
    return np.asarray(codes == 0 if roles[0] else codes != 0, np.float64)


def _is_ordered(values: Any) -> bool:
    return isinstance(values, pd.Categorical) and bool(values.ordered)


def labelled_outcome(
    name: str, values: Any, labels: list[Label], counts: Integers, sums: Array, options: Options
) -> tuple[Outcome, Floats]:
    """From each label's rows and weight: the outcome, and the weight of each of its roles."""
    outcome = interpret(name, labels, counts, _is_ordered(values), options)
    totals = np.empty(len(labels))
    totals[class_roles(outcome, labels)] = sums
    return outcome, totals


def grouped_totals(observations: Observations) -> Floats:
    """The weight of the trials that the response does not count, and of those that it does."""
    trials, weights = observations.trials, observations.weights
    assert trials is not None
    events = event_counts(observations.response_name, observations.response, trials)
    counts = np.array([trials - events, events])
    totals: Floats = counts.sum(axis=1) if weights is None else counts @ weights
    return totals


def grouped_outcome(name: str, totals: Floats, options: Options) -> tuple[Outcome, Floats]:
    """From `grouped_totals`: the outcome, and the weight of its non-event and its event."""
    if options.family not in (None, "binary", "conditional"):
        raise DataError(
            f"`trials` is for two classes. For a {options.family} model, give each class its own "
            "row and pass the counts as `weights`."
        )
    present: list[Label] = [label for label in (0, 1) if totals[label] > 0]
    outcome = interpret(name, present, np.ones(2, int), False, options)
    return outcome, totals[:: 1 if outcome.special else -1]


def class_roles(outcome: Outcome, labels: list[Label]) -> Array:
    """The number that stands for each label in a block: its class, or whether it is the event."""
    places = np.array([outcome.classes.index(label) for label in labels], np.int32)
    return (places == outcome.special).astype(np.int32) if outcome.is_two_class else places


def class_weights(options: Options, outcome: Outcome, totals: Floats) -> Floats:
    if outcome.family == "conditional":
        raise DataError("`class_weight` has no meaning in a conditional model.")
    in_block_order = np.argsort(class_roles(outcome, outcome.classes))
    return _multipliers(options.class_weight, [outcome.classes[k] for k in in_block_order], totals)


def _multipliers(class_weight: Any, classes: Sequence[Label], totals: Floats) -> Floats:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return np.asarray(totals.sum() / (len(totals) * totals))
    if not isinstance(class_weight, Mapping):
        raise DataError(
            f"`class_weight` must be 'balanced' or a weight per class, not {class_weight!r}."
        )
    multipliers = np.ones(len(classes))
    for label, weight in class_weight.items():
        require_number(f"class_weight[{label!r}]", weight, 0, above=True)
        multipliers[find_label("class_weight", label, classes)] = weight
    return multipliers
