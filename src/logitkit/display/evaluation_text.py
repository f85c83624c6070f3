"""An `Evaluation` and a `Validation` as text."""

import math
import os
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd

from logitkit.display.canvas import Axes
from logitkit.display.frames import ResultFrame
from logitkit.display.paper import PaperTable
from logitkit.display.prediction_plots import draw_validation
from logitkit.display.writers.files import save_tables
from logitkit.display.writers.terminal import as_text
from logitkit.evaluation.agreement import OF_SHARES, WITHIN_STRATA
from logitkit.evaluation.calibration_line import SMALLEST_PROBABILITY
from logitkit.evaluation.measures import further_measures, intervals, measures
from logitkit.evaluation.metrics import IN_SAMPLE, Evaluation, workings
from logitkit.evaluation.ranking import Ranking
from logitkit.evaluation.scored import describe_dropped
from logitkit.evaluation.validation import Validation, details
from logitkit.text import advised, for_reader, paragraph, penalty_option, plural, prefaced, preview

TITLES = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auc": "AUC",
    "gini": "Gini",
    "average_precision": "Average precision",
    "ks": "KS",
    "log_loss": "Log-loss",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "observed_expected": "Observed / expected",
    "total_cost": "Total cost",
    **{name: measure.title for name, measure in (OF_SHARES | WITHIN_STRATA).items()},
}
RESAMPLE = {"bootstrap": "bootstrap sample", "cv": "fold"}
MOST_CLASSES = 12  # with more, the confusion matrix is too wide to print


class PrintedEvaluation(Evaluation):
    def _table(self, make: Callable[[Ranking], pd.DataFrame]) -> pd.DataFrame:
        return ResultFrame.of(super()._table(make), estimate="")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the measures for a paper, in any format of `OddsRatios.save`."""
        found, limits = measures(self) | further_measures(self), interval_texts(self)
        rows = [
            [title, _number(found[name]), limits.get(name) or ""]
            for name, title in TITLES.items()
            if name in found
        ]
        title = f"Evaluation on {plural(self.nobs, 'training row' if self.in_sample else 'row')}"
        said = [*filter(None, [_rule(self)]), *map(for_reader, notes(self))]
        save_tables([PaperTable(title, ["Measure", "Value", "Interval"], rows, said)], path)

    def __repr__(self) -> str:
        heading = f"Evaluation on {plural(self.nobs, 'training row' if self.in_sample else 'row')}"
        if not math.isclose(total := float(workings(self).shown_counts.sum()), self.nobs):
            heading += f", standing for {total:,.10g}"
        if self.dropped:
            heading += f" ({describe_dropped(self.dropped)})"
        found = measures(self) | further_measures(self)
        limits = {name: f"({text})" for name, text in interval_texts(self).items() if text}
        # The last column is aligned to the right, so equal widths line up the opening brackets.
        width = max(map(len, limits.values()), default=0)
        rows = [
            [title, _number(found[name]), limits.get(name, "").ljust(width)]
            for name, title in TITLES.items()
            if name in found
        ]
        table = [as_text(PaperTable("", ["", "", ""], rows))]
        if len(labels := list(map(str, self.classes))) <= MOST_CLASSES:
            counts = zip(labels, workings(self).shown_counts, strict=True)
            cells = [[label, *(f"{count:,.10g}" for count in row)] for label, row in counts]
            table += ["", as_text(PaperTable("", ["observed \\ predicted", *labels], cells))]
        return _page([heading, _rule(self)], table, notes(self))


class PrintedValidation(Validation):
    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the calibration curve before and after its correction, with a band."""
        return draw_validation(self, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the scores for a paper, in any format of `OddsRatios.save`."""
        headings = ["Measure", *map(str.capitalize, self.scores.columns)]
        said = list(map(for_reader, validation_notes(self)))
        save_tables([PaperTable(self._title(), headings, self._cells(), said)], path)

    def _title(self) -> str:
        repeats = details(self).repeats
        title = f"Validation by {plural(self.resamples // repeats, RESAMPLE[self.method])}"
        return title if repeats == 1 else f"{title}, repeated {repeats:,} times"

    def _cells(self) -> list[list[str]]:
        return [[TITLES[str(name)], *map(_number, row)] for name, row in self.scores.iterrows()]

    def __repr__(self) -> str:
        table = PaperTable("", ["", *self.scores.columns], self._cells())
        return _page([self._title()], [as_text(table)], validation_notes(self))


def validation_notes(result: Validation) -> list[str]:
    noun, commonest = RESAMPLE[result.method], Counter(result.failed).most_common(3)
    notes: list[str] = [
        prefaced(f"Left out {plural(count, noun)}:", why) for why, count in commonest
    ]
    if new_groups := details(result).new_groups:
        notes.append(
            f"Whole groups of {' and '.join(new_groups)} were resampled, and every measure "
            "is for new ones: none uses those groups' own effects."
        )
    notes += result.notes
    if result.unconverged:
        notes.append(f"The fit did not converge in {plural(result.unconverged, noun)}.")
    if result.separated:
        caution = (
            f"The classes were separated in {plural(result.separated, noun)}. Such a fit is "
            "certain about some rows. The calibration slope leaves those rows out, since their "
            "log-odds are infinite, so it does not show that overfitting. The other measures "
            "include them."
        )
        if pd.notna(result.scores["validated"].get("log_loss")):
            caution += " Each wrong certainty costs 36 in log-loss, an arbitrary limit."
        notes.append(advised(caution, f"A penalty such as {penalty_option('Firth')} avoids this."))
    if result.undefined:
        counts = ", ".join(f"{TITLES[name]} {n:,}" for name, n in result.undefined.items())
        notes.append(f"Samples left out of a measure that they leave undefined: {counts}.")
    return notes


def _page(headings: list[str], table: list[str], notes: list[str]) -> str:
    parts = map(paragraph, headings), table, map(paragraph, notes)
    return "\n\n".join(filter(None, map("\n".join, parts)))


def _number(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{round(value, 4) + 0.0:,.4f}"


def auc_interval(evaluation: Evaluation, digits: int = 4) -> str:
    """Name and give the AUC's interval; empty if there is none."""
    inner = workings(evaluation)
    (lower, upper), kind = inner.interval("auc"), inner.rows.sampling.interval_name
    return "" if math.isnan(lower) else f"{kind} {lower:.{digits}f} to {upper:.{digits}f}"


def interval_texts(
    evaluation: Evaluation, digits: int = 4, percent: bool = False
) -> dict[str, str]:
    """By measure. Only the AUC's says what kind of interval they all are."""
    texts = {}
    for name, (lower, upper) in intervals(evaluation).items():
        is_share = percent and name in ("sensitivity", "specificity")
        form = f".{digits - 2}%" if is_share else f".{digits}f"
        texts[name] = "" if math.isnan(lower) else f"{lower:{form}} to {upper:{form}}"
    return texts | {"auc": auc_interval(evaluation, digits)}


def _rule(evaluation: Evaluation) -> str:
    inner = workings(evaluation)
    name = inner.family.response
    if inner.event is None:
        count = f"{len(evaluation.classes):,} classes of {name}"
        return f"{count}; measures of one class against the rest are averaged"
    rule = f"Event: {name} = {evaluation.classes[inner.event]}"
    if evaluation.threshold is None:
        return f"{rule}, predicted where that has the least expected cost"
    scale = "score" if inner.no_probabilities else "probability"
    return f"{rule}, predicted from a {scale} of {evaluation.threshold:.4g}"


def notes(evaluation: Evaluation) -> list[str]:
    """What a reader must know, including why any measure is undefined or absent."""
    inner = workings(evaluation)
    found, counts = [], inner.counts
    if inner.rows.were_fitted:
        found.append(IN_SAMPLE)
    observed, predicted = counts.sum(axis=1) > 0, counts.sum(axis=0) > 0
    if absent := [c for c, seen in zip(evaluation.classes, observed, strict=True) if not seen]:
        effect = "leave those classes out" if observed.sum() > 1 else "are undefined"
        found.append(f"No row is {preview(absent)}, so measures of ranking {effect}.")
        if inner.event is None and predicted[~observed].any():
            found.append("A class that is predicted but never observed counts with a recall of 0.")
    if observed.sum() > 1:
        found += interval_notes(evaluation)
    ignored = [evaluation.classes[k] for k in inner.rankings if not predicted[k]]
    if ignored:
        effect = "counts as 0 there" if inner.event is None else "is undefined"
        found.append(f"The model never predicts {preview(ignored)}, so precision {effect}.")
    if inner.no_probabilities:
        found.append(f"Log-loss, Brier score and calibration are absent. {inner.no_probabilities}")
        return found
    if observed.sum() > 1 and math.isnan(evaluation.calibration_slope):
        found.append(
            "The calibration slope is undefined: a class's probabilities are all equal, or do not "
            "overlap with those of the other rows."
        )
    return found + certainty_notes(evaluation)


def interval_notes(evaluation: Evaluation) -> list[str]:
    """What the intervals allow for, or why there are none."""
    inner = workings(evaluation)
    sampling = inner.rows.sampling
    found = sampling.notes()
    if math.isnan(inner.interval("auc")[0]):
        if not sampling.why_no_intervals:
            found.append(
                "The AUC has no interval: that needs two independent rows or clusters with each "
                "class."
            )
    elif inner.is_perfect:
        found.append(
            "The classes do not overlap in these rows, so the AUC has no standard error. Its "
            "interval is an exact bound from the size of the smaller class."
        )
    return found


def certainty_notes(evaluation: Evaluation) -> list[str]:
    """Which measures depend on the floor under a probability."""
    inner = workings(evaluation)
    truth, rows = inner.truth, inner.rows
    own = rows.probabilities[np.arange(len(truth.classes)), truth.classes]
    counts = truth.weights if truth.counts is None else truth.counts
    if not (wrong := float(counts[own < SMALLEST_PROBABILITY].sum())):
        return []
    slope = "leaves out all certain rows" if rows.is_separated else "uses the same limit"
    return [
        f"The model rules out the observed class in {wrong:,.10g} of these cases. Each costs 36 in "
        f"log-loss, which is an arbitrary limit, and the calibration slope {slope}."
    ]
