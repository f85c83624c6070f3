"""The section on how well the model predicts."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from logitkit.display.evaluation_text import certainty_notes, interval_notes
from logitkit.display.plots import performance as plots
from logitkit.display.plots.naming import describe_event
from logitkit.display.report.parts import Measure, Measures, Section, plainly
from logitkit.errors import LogitkitWarning, UnavailableError
from logitkit.evaluation.metrics import Evaluation
from logitkit.evaluation.rows import describe_dropped
from logitkit.text import plural

if TYPE_CHECKING:
    from logitkit.model import Model

FEW_FOUND = 0.2


@dataclass(frozen=True)
class Verdict:
    """An evaluation, or the reason why there is none."""

    evaluation: Evaluation | None = None
    reason: str = ""
    warnings: list[str] = field(default_factory=list)


def judge(model: Model, data: Any, y: Any, unseen: str) -> Verdict:
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            evaluation = model.evaluate(data, y, unseen=unseen)
    except UnavailableError as reason:
        if data is None and model._fitted.family.has_probabilities and not model._fitted.has_rows:
            return Verdict(
                reason="The model does not hold the rows it was fitted to, and no others were "
                "supplied to test it on."
            )
        return Verdict(reason=str(reason))
    for warning in caught:
        warnings.warn(warning.message, stacklevel=5)
    if not evaluation.in_sample and _is_training_data(model, evaluation):
        evaluation.in_sample = True
    ours = [str(found.message) for found in caught if issubclass(found.category, LogitkitWarning)]
    return Verdict(evaluation, warnings=[f"In measuring performance: {text}" for text in ours])


def _is_training_data(model: Model, evaluation: Evaluation) -> bool:
    """The training rows must not be called held out just because they were passed again."""
    fitted = model._fitted
    if evaluation.nobs != model.nobs:
        return False
    own = model.evaluate().log_loss if fitted.has_rows else -model.loglik / fitted.facts.sum_weights
    return math.isclose(evaluation.log_loss, own, rel_tol=1e-6, abs_tol=1e-12)


def performance_section(model: Model, verdict: Verdict) -> Section:
    section = Section("How well it predicts")
    if (evaluation := verdict.evaluation) is None:
        section.omit("all measures of performance", verdict.reason)
        return section
    rows = plural(evaluation.nobs, "row")
    if evaluation.in_sample:
        section.badge = "In-sample"
        section.say(
            f"Measured on the {rows} that the model was fitted to. This flatters it: expect "
            "somewhat worse results on new rows."
        )
    else:
        section.badge = "Held out"
        section.say(
            f"Measured on {rows} supplied for testing. If none of them was used in fitting, this "
            "is a fair guide to results on new rows like them."
        )
    event = describe_event(model._fitted) if model._fitted.family.has_threshold else None
    section.parts.append(Measures(_measures(evaluation, event)))
    about_auc = [] if math.isnan(evaluation.auc) else interval_notes(evaluation)
    for note in (*about_auc, *certainty_notes(evaluation)):
        section.say(plainly(note), "small")
    if event:
        section.say(
            f"The event is “{event}”. The model flags a row when its chance of the event is at "
            f"least the threshold, {100 * (evaluation.threshold or 0):.3g}%.",
            "small",
        )
    if event and evaluation.recall < FEW_FOUND:
        section.say(
            "Few events reach that threshold, as is usual when they are rare. A lower one would "
            "find more of them, with more false alarms."
        )
    if evaluation.dropped and not evaluation.in_sample:
        section.say(f"Of the rows supplied: {describe_dropped(evaluation.dropped)}.", "small")
    _show_pictures(section, evaluation, is_binary=event is not None)
    return section


def _measures(evaluation: Evaluation, event: str | None) -> list[Measure]:
    observed = evaluation.confusion.sum(axis=1)
    guess = f"guessing the commonest class: {observed.max() / observed.sum():.1%}"
    interval = ""
    if math.isfinite(sum(evaluation.auc_ci)):
        interval = "95% interval: {:.3f} to {:.3f}".format(*evaluation.auc_ci)
    pair = "an event above a non-event" if event else "a row of a class above one outside it"
    found, flagged = "events that it flags", "flagged rows that are events"
    if not event:
        found = "a class's rows that it finds, averaged over classes"
        flagged = "its calls for a class that are right, averaged over classes"

    def measure(name: str, value: float, form: str, meaning: str, detail: str = "") -> Measure:
        if not math.isfinite(value):
            return Measure(name, "–", "not defined for these rows", meaning)
        return Measure(name, format(value, form), detail, meaning)

    right = f"The share of rows put in the right class ({guess})."
    ranks = f"How often it ranks {pair}. Chance gives 0.5, and 1 is perfect."
    squared = "The mean squared error of its probabilities. Lower is better."
    punishing = "An error that punishes confident mistakes most. Lower is better."
    return [
        measure("Accuracy", evaluation.accuracy, ".1%", right),
        measure("AUC", evaluation.auc, ".3f", ranks, interval),
        measure("Recall", evaluation.recall, ".1%", f"The share of {found}."),
        measure("Precision", evaluation.precision, ".1%", f"The share of {flagged}."),
        measure("Brier score", evaluation.brier, ".3f", squared),
        measure("Log-loss", evaluation.log_loss, ".3f", punishing),
    ]


def _show_pictures(section: Section, evaluation: Evaluation, is_binary: bool) -> None:
    pictures = [
        (
            "Confusion matrix",
            plots.draw_confusion,
            "Rows by their observed and their predicted class. The diagonal from the top left "
            "holds the right answers.",
        ),
        (
            "ROC curve",
            plots.draw_roc,
            "Catching more cases (up) costs more false alarms (right). A good model reaches "
            "towards the top left; the dotted line is chance.",
        ),
        (
            "Calibration",
            plots.draw_calibration,
            "Each point is a group of rows with similar predictions. Near the dotted line, a "
            "predicted chance can be taken at face value.",
        ),
        (
            "Precision and recall",
            plots.draw_precision_recall,
            "The more cases it must find (right), the fewer of its calls are correct (down).",
        ),
    ]
    if is_binary:
        caption = "What another threshold would do. The dotted line marks the one in use."
        pictures.append(("Choice of threshold", plots.draw_thresholds, caption))
    reasons = []
    for name, draw, caption in pictures:
        try:
            section.show(name, caption, partial(draw, evaluation))
        except UnavailableError as reason:
            reasons.append(reason)
    if reasons:
        section.omit(plural(len(reasons), "picture"), reasons[0])
