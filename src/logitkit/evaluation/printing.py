"""An evaluation as text, or as plain values."""

import math
from typing import TYPE_CHECKING

import numpy as np

from logitkit.evaluation.outcomes import SMALLEST_PROBABILITY
from logitkit.evaluation.ranking import ROUNDING
from logitkit.evaluation.rows import describe_dropped
from logitkit.text import aligned, paragraph, plural, preview

if TYPE_CHECKING:
    from logitkit.evaluation.metrics import Evaluation

TITLES = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "auc": "AUC",
    "average_precision": "Average precision",
    "ks": "KS",
    "log_loss": "Log-loss",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
}
NEED_PROBABILITIES = ("log_loss", "brier", "calibration_slope", "calibration_intercept")
MOST_CLASSES = 12  # in a printed confusion matrix
FEW_CLUSTERS = 30  # with fewer, a normal interval is noticeably too narrow


def measures(evaluation: "Evaluation") -> dict[str, float]:
    """Every single-number measure that this classifier has."""
    absent = NEED_PROBABILITIES if evaluation._no_probabilities else ()
    return {name: getattr(evaluation, name) for name in TITLES if name not in absent}


def number(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{round(value, 4) + 0.0:.4f}"


def evaluation_text(evaluation: "Evaluation") -> str:
    rows = plural(evaluation.nobs, "training row" if evaluation.in_sample else "row")
    total = float(evaluation._counts.sum())
    heading = f"Evaluation on {rows}"
    if total != evaluation.nobs:
        heading += f", standing for {total:,.10g}"
    if evaluation.dropped:
        heading += f" ({describe_dropped(evaluation.dropped)})"
    lines = [paragraph(heading), paragraph(_rule(evaluation)), ""]

    values = measures(evaluation)
    table = aligned([(TITLES[name], number(value)) for name, value in values.items()])
    if interval := auc_interval(evaluation):
        table[list(values).index("auc")] += f"  ({interval})"
    lines += table
    if len(evaluation.classes) <= MOST_CLASSES:
        labels = list(map(str, evaluation.classes))
        cells = [
            [label, *(f"{count:,.10g}" for count in counts)]
            for label, counts in zip(labels, evaluation._counts, strict=True)
        ]
        lines += ["", *aligned([["observed \\ predicted", *labels], *cells])]
    if found := notes(evaluation):
        lines += ["", *map(paragraph, found)]
    return "\n".join(lines)


def auc_interval(evaluation: "Evaluation", digits: int = 4) -> str:
    """Label and give the interval that allows for any clusters; empty if there is none."""
    lower, upper = evaluation._interval(evaluation._error)
    kind = "95% interval" if evaluation._clusters is None else "clustered 95% interval"
    return "" if math.isnan(lower) else f"{kind} {lower:.{digits}f} to {upper:.{digits}f}"


def _rule(evaluation: "Evaluation") -> str:
    if evaluation._event is None:
        return (
            f"{len(evaluation.classes):,} classes of {evaluation._name}; measures of one class "
            "against the rest are averaged"
        )
    rule = f"Event: {evaluation._name} = {evaluation.classes[evaluation._event]}"
    if evaluation.threshold is None:
        return f"{rule}, predicted where that has the least expected cost"
    scale = "score" if evaluation._no_probabilities else "probability"
    return f"{rule}, predicted from a {scale} of {evaluation.threshold:.4g}"


def notes(evaluation: "Evaluation") -> list[str]:
    """What a reader must know, including why any measure is undefined or absent."""
    found, counts = [], evaluation._counts
    if evaluation.in_sample:
        found.append("These rows were used for fitting, so new rows will tend to score worse.")
    observed, predicted = counts.sum(axis=1) > 0, counts.sum(axis=0) > 0
    if absent := [c for c, seen in zip(evaluation.classes, observed, strict=True) if not seen]:
        effect = "leave those classes out" if observed.sum() > 1 else "are undefined"
        found.append(f"No row is {preview(absent)}, so measures of ranking {effect}.")
        if evaluation._event is None and predicted[~observed].any():
            found.append("A class that is predicted but never observed counts with a recall of 0.")
    if observed.sum() > 1:
        found += interval_notes(evaluation)
    ignored = [evaluation.classes[k] for k in evaluation._rankings if not predicted[k]]
    if ignored:
        effect = "counts as 0 there" if evaluation._event is None else "is undefined"
        found.append(f"The model never predicts {preview(ignored)}, so precision {effect}.")
    if evaluation._no_probabilities:
        found.append(
            f"Log-loss, Brier score and calibration are absent. {evaluation._no_probabilities}"
        )
        return found
    if observed.sum() > 1 and math.isnan(evaluation.calibration_slope):
        found.append(
            "The calibration slope is undefined: a class's probabilities are all equal, or do not "
            "overlap with those of the other rows."
        )
    return found + certainty_notes(evaluation)


def interval_notes(evaluation: "Evaluation") -> list[str]:
    """What the AUC's interval assumes, or why there is none."""
    clusters = evaluation._clusters
    if math.isnan(evaluation._error):
        needs = "a weight above 1 in" if clusters is None else "two clusters with"
        return [f"The AUC has no interval: that needs {needs} each class."]
    if evaluation._error < ROUNDING and abs(evaluation.auc - 0.5) > 0.5 - ROUNDING:
        return [
            "The classes do not overlap in these rows, so the AUC's interval has no width. That "
            "does not make the AUC certain."
        ]
    if evaluation._lacks_clusters:
        return [
            "The model was fitted with clusters, but none were given for these rows, so the AUC's "
            "interval treats them as independent. Pass `cluster`."
        ]
    if clusters is None:
        return []
    count = int(clusters.max()) + 1
    doubt = " With so few, it tends to be too narrow." * (count < FEW_CLUSTERS)
    return [
        f"The AUC's {auc_interval(evaluation)} allows for {plural(count, 'cluster')}, by "
        f"Obuchowski's method.{doubt}"
    ]


def certainty_notes(evaluation: "Evaluation") -> list[str]:
    """Which measures depend on the floor under a probability."""
    truth = evaluation._truth
    own = evaluation._scores[np.arange(len(truth.classes)), truth.classes]
    if not (wrong := float(truth.weights[own < SMALLEST_PROBABILITY].sum())):
        return []
    slope = "leaves out all certain rows" if evaluation._is_separated else "uses the same limit"
    return [
        f"The model rules out the observed class in {wrong:,.10g} of these cases. Each costs 36 in "
        f"log-loss, which is an arbitrary limit, and the calibration slope {slope}."
    ]
