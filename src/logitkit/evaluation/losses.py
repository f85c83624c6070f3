"""Measures of probabilities against observed classes, from arrays alone."""

import numpy as np

from logitkit.arrays import Array, Floats, Integers
from logitkit.evaluation.calibration_line import SMALLEST_PROBABILITY
from logitkit.evaluation.ranking import rank_classes


def of_own_class(classes: Integers, probabilities: Floats) -> Floats:
    """The probability that each row was given of its observed class."""
    return probabilities.take(np.arange(0, probabilities.size, probabilities.shape[1]) + classes)


def _weighted_mean(values: Array, weights: Floats) -> float:
    return float(weights @ values / weights.sum())


def log_loss(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    own = np.maximum(of_own_class(classes, probabilities), SMALLEST_PROBABILITY)
    return -_weighted_mean(np.log(own, out=own), weights)


def brier(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    """The mean squared error of the event's probability; for more classes, summed over them."""
    own = of_own_class(classes, probabilities)
    if probabilities.shape[1] == 2:
        return _weighted_mean((1 - own) ** 2, weights)
    squares = np.einsum("ik,ik->i", probabilities, probabilities) - 2 * own + 1
    return _weighted_mean(squares, weights)


def accuracy(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    return _weighted_mean(probabilities.argmax(axis=1) == classes, weights)


def auc(classes: Integers, probabilities: Floats, weights: Floats) -> float:
    """The area under the ROC curve; for more classes, the mean of each against the rest."""
    event = 1 if probabilities.shape[1] == 2 else None
    rankings = rank_classes(classes, probabilities, weights, event).values()
    return mean([ranking.auc for ranking in rankings if ranking.has_both])


def mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else np.nan
