"""How a model's decisions fall on groups: approval rates, their ratio, and error rates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Integers, Mask
from logitkit.errors import DataError, UnavailableError
from logitkit.evaluation.decisions import predicted_classes
from logitkit.evaluation.metrics import IN_SAMPLE
from logitkit.evaluation.monitoring import GAPS, split_segments
from logitkit.evaluation.rows import Reader, Request, model_rows, read_once
from logitkit.evaluation.scored import Scored, describe_dropped
from logitkit.evaluation.shares import Share, correlation_of, ratio_of, share_of
from logitkit.fitted.fitted import Fitted
from logitkit.inference.conditions import with_notes
from logitkit.inference.sampling.independent import Sampling
from logitkit.problem.labels import find_label
from logitkit.text import level_name, option, preview

# The estimates of the table. Each is followed by its limits, as in `ratio_lower`.
RATES = ("approval_rate", "ratio", "false_positive_rate", "false_negative_rate")
# Each group's ratio may read all the rows of the reference group, so their number is limited.
MOST_GROUPS = 500

# A function that takes rows and their data, and marks the rows that are predicted to be events.
Decide = Callable[[Scored, Any], Mask]


def by_prediction(
    fitted: Fitted, request: Request, approve: Any, reference: Any, threshold: Any, costs: Any
) -> pd.DataFrame:
    """The table of `Model.evaluate`, where a row is approved if it is predicted `approve`."""
    family = fitted.family
    if not family.has_threshold:
        raise UnavailableError(
            f"Approval rates need a binary model's decisions, and this one is {family.name}."
        )
    if approve is None:
        raise DataError(
            f"{option('reference')} is for approval rates. Name the class whose prediction means "
            f"approval too, as in {option('approve', family.classes[1 - (family.event or 0)])}."
        )
    approved = find_label("approve", approve, family.classes)

    def decide(rows: Scored, _: Any) -> Mask:
        chosen = predicted_classes(fitted.predictor, rows.probabilities, threshold, costs)
        return np.asarray(chosen == family.event)

    rule = f"A row is approved if it is predicted to be {level_name(family.classes[approved])!r}."
    return approvals(fitted, request, decide, approved == family.event, rule, reference)


def approvals(
    fitted: Fitted,
    request: Request,
    decide: Decide,
    approves_events: bool,
    rule: str,
    reference: Any,
) -> pd.DataFrame:
    """The `RATES` of each group of `request.by`. `rule` says in a sentence who is approved."""
    if request.by is None:
        raise DataError(f"Approval rates compare groups. Name their column as {option('by')}.")
    if request.data is not None:
        request = replace(request, data=read_once(fitted, request, outcomes=True))
    everyone, judged = _with_and_without_outcomes(fitted, request)
    index, groups = split_segments(everyone)
    if len(groups) > MOST_GROUPS:
        raise DataError(
            f"{option('by')} makes {len(groups):,} groups, and approval rates compare at most "
            f"{MOST_GROUPS:,}. Group its values first, such as ages into bands."
        )
    is_approved = decide(everyone, request.data) == approves_events
    sizes = [everyone.truth.weights[entries].sum() for entries in groups]
    base = int(np.argmax(sizes)) if reference is None else _find_group(index, reference)

    parts = [everyone.take(entries) for entries in groups]
    rates = [
        share_of(part, is_approved[entries], np.ones(len(entries), bool), is_domain=True)
        for part, entries in zip(parts, groups, strict=True)
    ]
    ratios = [
        ratio_of(rate, rates[base], _correlation(everyone, is_approved, entries, groups[base]))
        for rate, entries in zip(rates, groups, strict=True)
    ]
    ratios[base] = Share(ratios[base].value)
    table = pd.DataFrame({"nobs": [part.nobs for part in parts]}, index)
    table = table.assign(**_columns(RATES[0], rates), **_columns(RATES[1], ratios))
    if judged is not None:
        errors = _error_rates(judged, decide(judged, request.data), fitted.family.event or 0)
        table = pd.concat([table, errors.reindex(index)], axis=1)
    notes = _notes(fitted, table, everyone, judged, approves_events)
    compared = f"Each ratio is against {_group_name(index[base])!r}"
    compared += ", the largest group." if reference is None else "."
    return with_notes(table, [rule, compared, *notes])


def _with_and_without_outcomes(fitted: Fitted, request: Request) -> tuple[Scored, Scored | None]:
    """Return all the rows that have a score, and those of them that have an outcome, if any do.

    Declined applicants have no outcome, and approval rates without them would mean little.
    """
    what, table = "Finding approval rates", request.data
    if table is None:
        rows = model_rows(fitted, request, what)
        return rows, rows
    sources = Reader.of(fitted, request).sources
    if request.y is not None and not sources:
        has_outcomes = not pd.isna(np.asarray(request.y)).all()
    else:
        is_named = isinstance(table, pd.DataFrame) and set(sources) <= set(table.columns)
        has_outcomes = is_named and not table[list(sources)].isna().all(axis=None)
    judged = model_rows(fitted, request, what) if has_outcomes else None
    if judged is not None and not judged.dropped:
        return judged, judged
    # Any one class can stand in for the outcomes, since approval does not depend on them.
    size = table.shape[0] if hasattr(table, "shape") else len(table)
    stand_in = np.full(size, fitted.family.classes[0])
    return model_rows(fitted, replace(request, y=stand_in), what), judged


def _group_name(key: Any) -> str:
    labels = key if isinstance(key, tuple) else (key,)
    return ", ".join(GAPS if pd.isna(label) else level_name(label) for label in labels)


def _find_group(index: "pd.Index[Any]", reference: Any) -> int:
    names = [_group_name(key) for key in index]
    wanted = _group_name(tuple(reference) if isinstance(reference, list) else reference)
    if wanted not in names:
        raise DataError(
            f"{option('reference')} is {reference!r}, but the groups are {preview(names, 12)}."
        )
    return names.index(wanted)


def _correlation(rows: Scored, is_approved: Mask, first: Integers, second: Integers) -> float:
    if type(rows.sampling) is Sampling or first is second:
        return 0.0  # groups of independent rows are independent
    entries = np.concatenate([first, second])
    is_first = np.arange(len(entries)) < len(first)
    return correlation_of(rows.take(entries), is_approved[entries], is_first, ~is_first)


def _columns(name: str, shares: list[Share]) -> dict[str, Any]:
    return dict(zip((name, f"{name}_lower", f"{name}_upper"), np.transpose(shares), strict=True))


def _error_rates(rows: Scored, is_flagged: Mask, event: int) -> pd.DataFrame:
    index, groups = split_segments(rows)
    false_positives, false_negatives = [], []
    for entries in groups:
        part, flagged = rows.take(entries), is_flagged[entries]
        is_event = part.truth.classes == event
        false_positives.append(share_of(part, flagged, ~is_event, is_domain=True))
        false_negatives.append(share_of(part, ~flagged, is_event, is_domain=True))
    columns = _columns(RATES[2], false_positives) | _columns(RATES[3], false_negatives)
    return pd.DataFrame(columns, index)


def _notes(
    fitted: Fitted,
    table: pd.DataFrame,
    everyone: Scored,
    judged: Scored | None,
    approves_events: bool,
) -> list[str | None]:
    notes: list[str | None] = []
    if judged is None:
        notes.append("The rows have no outcomes, so there are no error rates.")
    else:
        flagged, passed = ("approved", "declined") if approves_events else ("declined", "approved")
        notes.append(
            f"The false positive rate is the share of non-events that are {flagged}, and the false "
            f"negative rate the share of events that are {passed}. The event is "
            f"{fitted.family.describe_odds()}."
        )
        if unknown := everyone.nobs - judged.nobs:
            notes.append(
                f"{unknown:,} of the rows have no outcome. They count in the approval rates, and "
                "not in the error rates."
            )
    if everyone.dropped:
        notes.append(f"Of all the rows, {describe_dropped(everyone.dropped)}.")
    sampling = everyone.sampling
    if not sampling.why_no_intervals and table["approval_rate_lower"].isna().any():
        notes.append("A group that lies within one cluster has no intervals.")
    return [*notes, IN_SAMPLE if everyone.were_fitted else None, *sampling.notes()]
