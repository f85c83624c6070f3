"""An evaluation as text, or as plain values."""

import math
from typing import TYPE_CHECKING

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
    if not math.isnan(evaluation.auc_se):
        lower, upper = map(number, evaluation.auc_ci)
        table[list(values).index("auc")] += f"  (95% interval {lower} to {upper})"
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
    if observed.sum() > 1 and math.isnan(evaluation.auc_se):
        found.append("The AUC has no interval: that needs a weight above 1 in each class.")
    ignored = [evaluation.classes[k] for k in evaluation._rankings if not predicted[k]]
    if ignored:
        effect = "counts as 0 there" if evaluation._event is None else "is undefined"
        found.append(f"The model never predicts {preview(ignored)}, so precision {effect}.")
    if evaluation._no_probabilities:
        found.append(
            f"Log-loss, Brier score and calibration are absent. {evaluation._no_probabilities}"
        )
    elif observed.sum() > 1 and math.isnan(evaluation.calibration_slope):
        found.append(
            "The calibration slope is undefined: a class's probabilities are all equal, or do not "
            "overlap with those of the other rows."
        )
    return found
