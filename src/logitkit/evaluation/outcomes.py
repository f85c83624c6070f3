"""Observed classes beside predicted probabilities, and the plainest measures of their agreement."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.evaluation.ranking import Ranking, judged_classes
from logitkit.families.family import Family
from logitkit.formula.levels import as_level, match_levels
from logitkit.limits import CLASSES
from logitkit.problem.labels import event_counts
from logitkit.problem.observations import Observations

# A certain prediction that turns out wrong costs this much at most, as in scikit-learn.
SMALLEST_PROBABILITY = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Truth:
    """A row of grouped counts appears twice, once for each class."""

    rows: Integers  # of the observations
    classes: Integers  # -1 for a label that the model does not know
    weights: Floats


def truth_of(observations: Observations, family: Family) -> Truth:
    rows = np.arange(observations.rows)
    # A copy, since measures are computed later and the weights may be the user's own array.
    weights = np.ones(len(rows)) if observations.weights is None else observations.weights.copy()
    if (trials := observations.trials) is not None:
        events = event_counts(observations.response_name, observations.response, trials)
        weights = np.concatenate([weights * (trials - events), weights * events])
        counted = weights > 0
        return Truth(
            np.tile(rows, 2)[counted], np.repeat([0, 1], len(rows))[counted], weights[counted]
        )
    codes, labels = pd.factorize(observations.response)
    # A continuous column has millions of labels, and a few of them show that it is the wrong one.
    places = np.full(len(labels), -1)
    some = [as_level(label) for label in labels[: 2 * CLASSES]]
    places[: len(some)] = match_levels(some, family.classes, observations.response_name)
    return Truth(rows, places[codes], weights)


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
    count = probabilities.shape[1]
    rankings = (
        Ranking(probabilities[:, index], classes == index, weights)
        for index in judged_classes(count, 1 if count == 2 else None)
    )
    areas = [ranking.auc for ranking in rankings if ranking.has_both]
    return float(np.mean(areas)) if areas else np.nan
