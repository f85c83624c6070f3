"""Scores of probabilities against classes, from arrays alone, as tuning needs for each fold."""

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.evaluation.ranking import SMALLEST_PROBABILITY, rank_classes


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
    event = 1 if probabilities.shape[1] == 2 else None
    rankings = rank_classes(classes, probabilities, weights, event).values()
    return mean([ranking.auc for ranking in rankings if ranking.has_both])


def mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else np.nan
