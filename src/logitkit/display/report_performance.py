"""The report's sections on how well the model predicts, and on whether new rows have drifted."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import pdtr

from logitkit.display import prediction_plots
from logitkit.display.agreement import Agreement, report_section
from logitkit.display.approvals import Approvals
from logitkit.display.evaluation_text import (
    TITLES,
    certainty_notes,
    interval_notes,
    interval_texts,
    validation_notes,
)
from logitkit.display.formatting import brief
from logitkit.display.names import Names
from logitkit.display.paper import PaperTable
from logitkit.display.prediction_plots import draw_drift, draw_validation
from logitkit.display.report_parts import (
    FIRST_ROWS,
    MOST_PICTURES,
    attempt,
    fixed,
    frame_table,
    picture,
)
from logitkit.errors import LogitkitWarning, UnavailableError, warn
from logitkit.evaluation import in_points
from logitkit.evaluation.metrics import Evaluation, workings
from logitkit.evaluation.monitoring import MODERATE, SCORE, stability
from logitkit.evaluation.rows import SAME_LOSS, Reader, Request
from logitkit.evaluation.scorecard import Card
from logitkit.evaluation.scored import Scored, describe_dropped
from logitkit.evaluation.validation import Validation, details
from logitkit.fitted.fitted import Fitted
from logitkit.text import for_reader, preview

# Supplied rows count as copies of training rows if new ones would match their outcomes so well
# with a probability below this.
BY_CHANCE = 1e-4
# The measures of a validation that depend on the threshold.
BY_THRESHOLD = ["accuracy", "precision", "recall", "f1"]
# The keywords of `evaluate` that a report hands on.
ROW_OPTIONS = ("weights", "trials", "offset", "unseen", "cluster", "independent")

# The heading and the writer of each column that bands and segments share.
RATES = {
    "events": ("events", fixed(",.0f")),
    "observed": ("observed", fixed(".1%")),
    "predicted": ("predicted", fixed(".1%")),
}
SEGMENT_COLUMNS = {
    "nobs": ("rows", fixed(",.0f")),
    **RATES,
    "auc": ("AUC", fixed(".3f")),
    "gini": ("Gini", fixed(".3f")),
    "brier": ("Brier score", fixed(".3f")),
    "calibration_slope": ("slope", fixed(".2f")),
    "total_cost": ("total cost", fixed(",.6g")),
}
DRIFT_COLUMNS = {
    "psi": ("PSI", fixed(".3f")),
    "shift": ("shift", lambda size: size if pd.notna(size) else ""),
    "missing": ("missing", fixed(".1%")),
    "unseen": ("new levels", fixed(".1%")),
    "points": ("change in points", fixed("+z.1f")),
}


def performance(
    fitted: Fitted, evaluate: Callable[..., Any], rows: Request, names: Names, card: Card | None
) -> dict[str, Any]:
    """With a `card`, the bands are in its points, and the decisions are those of any cutoff."""
    data, y, by = rows.data, rows.y, rows.by
    measure = partial(evaluate, data, y, **{name: getattr(rows, name) for name in ROW_OPTIONS})
    cutoff = None if card is None else card.cutoff
    if card and cutoff is not None:
        measure = partial(measure, threshold=card.threshold)
    if data is None and y is None and not fitted.has_rows:
        raise UnavailableError(
            "The model does not hold the rows it was fitted to, and no others were supplied to "
            "test it on."
        )
    # Groups have approval rates at a cutoff even if the rows have no outcomes.
    if data is not None and y is None and (by is None or cutoff is not None):
        sources = Reader.of(fitted, Request()).sources
        if not isinstance(data, pd.DataFrame):
            raise UnavailableError("The rows supplied came without their outcomes.")
        if absent := [name for name in sources if name not in data or data[name].isna().all()]:
            raise UnavailableError(f"The rows supplied have no outcomes in {preview(absent)}.")
    with warnings.catch_warnings(record=True, action="always") as caught:
        evaluation: Evaluation | Agreement = measure()
    for found in caught:
        warn(str(found.message), found.category)
    if isinstance(evaluation, Agreement):
        return report_section(fitted, evaluation, None if by is None else measure(by=by))
    # The training rows must not be called held out just because they were passed again.
    own = evaluate() if fitted.has_rows and not evaluation.in_sample else None
    evaluation.in_sample = workings(evaluation).rows.were_fitted
    if own and evaluation.nobs == own.nobs:  # a mixed model's likelihood is not its rows' loss
        evaluation.in_sample |= math.isclose(evaluation.log_loss, own.log_loss, rel_tol=SAME_LOSS)
    reused = 0
    if own and not evaluation.in_sample:
        reused = _reused_rows(workings(own).rows, workings(evaluation).rows)
    observed = workings(evaluation).counts.sum(axis=1)
    plots = ["confusion", "roc", "calibration", "precision_recall"]
    plots += ["thresholds", "decision_curve"] if fitted.family.has_threshold else []
    draws = {name: getattr(prediction_plots, f"draw_{name}") for name in plots}
    about_auc = [] if math.isnan(evaluation.auc) else interval_notes(evaluation)
    bands = _bands(evaluation.bands) if fitted.family.has_threshold else None
    bands = _bands_in_points(card, rows) if card else bands
    return {
        "evaluation": evaluation,
        "reused": reused,
        "commonest_share": observed.max() / observed.sum(),
        "warnings": [one.message for one in caught if issubclass(one.category, LogitkitWarning)],
        "intervals": interval_texts(evaluation, 3, percent=True),
        "bands": bands,
        "in_points": card is not None,
        "cutoff": cutoff,
        "segments": None if by is None else _segments(measure(by=by), names),
        "notes": [*about_auc, *certainty_notes(evaluation)],
        "dropped": evaluation.dropped and describe_dropped(evaluation.dropped),
        "pictures": {name: attempt(picture, draws[name], evaluation) for name in plots},
    }


def _reused_rows(training: Scored, supplied: Scored) -> int:
    """How many of the supplied rows are evidently copies of training rows.

    A copy has a probability that just one training row has. New rows can too, if the variables take
    few values, but then many of their outcomes differ from that row's.
    """
    own, keys = (rows.probabilities[:, 0].round(12) for rows in (training, supplied))
    is_single = ~pd.Index(own).duplicated(keep=False)
    places = pd.Index(own[is_single]).get_indexer(pd.Index(keys))
    matched = np.flatnonzero(places >= 0)
    classes = training.truth.classes[is_single][places[matched]]
    differing = int((supplied.truth.classes[matched] != classes).sum())
    expected = (1 - supplied.probabilities[matched, classes]).sum()  # to differ, if all were new
    return len(matched) - differing if pdtr(differing, expected) < BY_CHANCE else 0


def _bands(bands: pd.DataFrame) -> PaperTable:
    def span(limits: tuple[float, float]) -> str:
        return " to ".join(f"{brief(100 * limit)}%" for limit in limits)

    columns = {"count": ("rows", fixed(",.0f")), **RATES, "recall": ("events so far", fixed(".0%"))}
    return frame_table(bands.set_index(["lower", "upper"]), "predicted chance", span, columns)


def _bands_in_points(card: Card, rows: Request) -> PaperTable:
    columns = {
        "count": ("rows", fixed(",.0f")),
        **RATES,
        "approval_rate": ("approved from here", fixed(".1%")),
        "approved_event_rate": ("their event rate", fixed(".1%")),
    }
    bands = in_points.bands(card, replace(rows, by=None), None, rounded=False)
    return frame_table(bands, "score", str, columns, notes=bands.attrs["notes"][:1])


def approvals(card: Card | None, rows: Request, names: Names) -> PaperTable | None:
    """The approval rates of the groups of `by`, if there is a `card` with a cutoff."""
    if card is None or card.cutoff is None or rows.by is None:
        return None
    frame = in_points.approvals_at_cutoff(card, rows, reference=None, rounded=False)
    table = Approvals.of_model(frame, card.fitted).with_format(labels=names.labels)._printed_table()
    return replace(table, notes=list(map(for_reader, table.notes))).head(FIRST_ROWS)


def _segments(segments: pd.DataFrame, names: Names) -> PaperTable:
    variables = list(map(str, segments.index.names))

    def name(key: Any) -> str:
        pairs = zip(variables, key if isinstance(key, tuple) else (key,), strict=True)
        return ", ".join("(missing)" if pd.isna(x) else names.level(by, x) for by, x in pairs)

    table = frame_table(segments, "segment", name, SEGMENT_COLUMNS)
    return replace(table, title=f"By {' and '.join(map(names.term, variables))}")


def validated(fitted: Fitted, validation: Validation, card: Card | None) -> dict[str, Any]:
    threshold = card.threshold if card else fitted.predictor.threshold
    scores, notes = validation.scores, [*validation_notes(validation)]
    if validation.threshold not in (None, threshold):
        scores = scores.drop(BY_THRESHOLD, errors="ignore")
        notes.append(
            "Measures of its decisions are left out: it was validated at another threshold."
        )
    columns = {name: (name, fixed("z.3f")) for name in scores.columns}
    return {
        "result": validation,
        "has_edits": details(validation).has_edits,
        "table": frame_table(scores.rename(index=TITLES), "measure", str, columns, notes=notes),
        "picture": attempt(picture, draw_validation, validation),
    }


def drift(fitted: Fitted, rows: Request, names: Names, card: Card | None) -> dict[str, Any]:
    """The drift of the score, and then of the variables that moved most."""
    unseen = "missing" if rows.unseen == "error" else rows.unseen  # new levels are part of drift
    request = Request(rows.data, None, rows.weights, rows.trials, rows.offset, unseen)
    table, shares = (
        in_points.stability(card, request, None) if card else stability(fitted, request, None)
    )
    notes = table.attrs["notes"]
    table = pd.concat([table[:1], table[1:].sort_values("psi", ascending=False, kind="stable")])
    moved = table["psi"] >= MODERATE
    drawn = table.index[(moved | (np.arange(len(table)) < 2)) & table["psi"].notna()]
    shown = {name: names.term(name) for name in table.index[1:]} | {SCORE: "The model's score"}
    pictures = {
        shown[name]: picture(draw_drift, shown[name], shares.loc[name])
        for name in drawn[:MOST_PICTURES]
    }
    table = table.rename(index=shown)
    shifts = {"moved": int(moved.sum()), "large": table.index[table["shift"] == "large"].tolist()}
    laid_out = frame_table(table, "", str, DRIFT_COLUMNS, notes=notes)
    return {"table": laid_out, "compared": len(table), "pictures": pictures, **shifts}
