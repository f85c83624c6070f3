"""Observed classes beside predicted probabilities, and the plainest measures of their agreement."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.fitting.observations import Observations
from logitkit.fitting.response import Outcome, event_counts

# A certain prediction that turns out wrong costs this much at most, as in scikit-learn.
SMALLEST_PROBABILITY = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Truth:
    """A row of grouped counts appears twice, once for each class."""

    rows: Integers  # of the observations
    classes: Integers  # -1 for a label that the model does not know
    weights: Floats


def truth_of(observations: Observations, outcome: Outcome) -> Truth:
    rows = np.arange(observations.rows)
    weights = np.ones(len(rows)) if observations.weights is None else observations.weights
    if (trials := observations.trials) is not None:
        events = event_counts(observations.response_name, observations.response, trials)
        weights = np.concatenate([weights * (trials - events), weights * events])
        counted = weights > 0
        return Truth(
            np.tile(rows, 2)[counted], np.repeat([0, 1], len(rows))[counted], weights[counted]
        )
    codes, labels = pd.factorize(observations.response)
    place = {label: index for index, label in enumerate(outcome.classes)}
    return Truth(rows, np.array([place.get(label, -1) for label in labels])[codes], weights)


def log_loss(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    own = probabilities[np.arange(len(classes)), classes]
    return float(-np.average(np.log(np.maximum(own, SMALLEST_PROBABILITY)), weights=weights))


def brier(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    """The mean squared error of the event's probability; for more classes, summed over them."""
    own = probabilities[np.arange(len(classes)), classes]
    if probabilities.shape[1] == 2:
        return float(np.average((1 - own) ** 2, weights=weights))
    squares = np.einsum("ik,ik->i", probabilities, probabilities) - 2 * own + 1
    return float(np.average(squares, weights=weights))


def accuracy(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    return float(np.average(probabilities.argmax(axis=1) == classes, weights=weights))


def auc(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    """The area under the ROC curve; for more classes, the mean of each against the rest."""
    areas = []
    for index in range(int(probabilities.shape[1] == 2), probabilities.shape[1]):
        ranks = np.unique(probabilities[:, index], return_inverse=True)[1]
        events, others = (
            np.bincount(ranks, weights * (is_event == (classes == index))) for is_event in (1, 0)
        )
        if events.any() and others.any():
            areas.append(events @ (np.cumsum(others) - others / 2) / (events.sum() * others.sum()))
    return float(np.mean(areas)) if areas else np.nan
