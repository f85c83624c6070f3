"""Which of an evaluation's numbers are printed, validated and monitored, by name."""

import math
from typing import Any

from logitkit.evaluation.metrics import Evaluation, workings

# These measures lie between 0 and 1, and need only a ranking or a decision.
SHARES = ("accuracy", "precision", "recall", "f1", "auc", "average_precision", "ks")
# These measures need probabilities, which a conditional model does not give.
_FROM_PROBABILITIES = ("log_loss", "brier", "calibration_slope", "calibration_intercept")


def further_measures(evaluation: Evaluation) -> dict[str, float]:
    """The single numbers that a validation does not correct, where this evaluation has them."""
    names, worked = ["gini", "sensitivity", "specificity"], workings(evaluation)
    if worked.event is not None and not worked.no_probabilities:
        names.append("observed_expected")
    if worked.costs is not None:
        names.append("total_cost")
    return {name: getattr(evaluation, name) for name in names}


def intervals(evaluation: Evaluation) -> dict[str, tuple[float, float]]:
    """Every interval but the AUC's. On the training rows, calibration is right by construction."""
    names, worked = ["sensitivity", "specificity"], workings(evaluation)
    if not (worked.no_probabilities or evaluation.in_sample):
        names += ["calibration_slope", "calibration_intercept", "observed_expected"]
    return {name: worked.interval(name) for name in names if worked.event is not None}


def sampling_errors(evaluation: Evaluation) -> dict[str, Any]:
    """`auc_se` and every interval, by their attributes' names; NaN where they are withheld."""
    limits = {"auc": (math.nan, math.nan)} | intervals(evaluation)
    error = math.nan
    if not workings(evaluation).rows.sampling.why_no_intervals:
        error, limits["auc"] = evaluation.auc_se, evaluation.auc_ci
    return {"auc_se": error} | {f"{name}_ci": pair for name, pair in limits.items()}


def measures(evaluation: Evaluation) -> dict[str, float]:
    """Every single-number measure that this classifier has."""
    names = SHARES + (() if workings(evaluation).no_probabilities else _FROM_PROBABILITIES)
    return {name: getattr(evaluation, name) for name in names}
