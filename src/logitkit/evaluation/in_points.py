"""Bands, drift and approvals on the scale of a scorecard's points."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Mask, as_numbers
from logitkit.errors import DataError
from logitkit.evaluation import monitoring
from logitkit.evaluation.approvals import approvals
from logitkit.evaluation.metrics import IN_SAMPLE
from logitkit.evaluation.ranking import GROUPS, ratio
from logitkit.evaluation.rows import Request, model_rows, read_once, unlabelled_rows
from logitkit.evaluation.scorecard import Card
from logitkit.evaluation.scored import Scored, describe_dropped
from logitkit.inference.conditions import with_notes
from logitkit.limits import SEGMENTS
from logitkit.text import option


def _scores(card: Card, rows: Scored, data: Any, rounded: bool, unseen: str) -> Floats:
    """The score of each entry of `rows`, exactly as `Scorecard.score` gives it for `data`."""
    if data is None:
        features = card.fitted.require_rows("A scorecard").features
        return card.scores(features, rounded, unseen)[rows.truth.rows]
    # A new level in a row that counts has been refused already, if it was to be.
    return card.scores(data, rounded, "missing" if unseen == "error" else unseen)[rows.places]


def bands(card: Card, request: Request, edges: Any, rounded: bool) -> pd.DataFrame:
    """See `Scorecard.bands`."""
    fitted = card.fitted
    if request.data is not None:
        request = replace(request, data=read_once(fitted, request, outcomes=True))
    rows = model_rows(fitted, request, "`bands`")
    scores, truth = _scores(card, rows, request.data, rounded, request.unseen), rows.truth
    edges = _whole_deciles(scores, truth.weights) if edges is None else _read_edges(edges)
    band, event = np.searchsorted(edges, scores, side="right"), fitted.family.event or 0

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(band, values, len(edges) + 1), np.float64)

    def from_here_up(values: Floats) -> Floats:
        return values[::-1].cumsum()[::-1]

    is_event = truth.classes == event
    shown = truth.weights if truth.counts is None else truth.counts
    sizes, events = total(truth.weights), total(truth.weights * is_event)
    columns = {
        "from_score": [-math.inf, *edges],
        "count": total(shown),
        "events": total(shown * is_event),
        "observed": ratio(events, sizes),
        "predicted": ratio(total(truth.weights * rows.probabilities[:, event]), sizes),
        "approval_rate": from_here_up(sizes) / sizes.sum(),
        "approved_event_rate": ratio(from_here_up(events), from_here_up(sizes)),
    }
    labels = monitoring.ranges([f"{edge:.15g}" for edge in edges])
    notes = [
        "A band includes its lower end. The last two columns are for a cutoff there: the share of "
        "the rows that reach it, and how often the event happened in those.",
        "Scores are sums of whole points." if rounded else None,
        f"Of all the rows, {describe_dropped(rows.dropped)}." if rows.dropped else None,
        None if truth.counts is None else "Rates are weighted, and counts are not.",
        IN_SAMPLE if rows.were_fitted else None,
    ]
    return with_notes(pd.DataFrame(columns, pd.Index(labels, name="score")), notes)


def _whole_deciles(scores: Floats, weights: Floats) -> Floats:
    """Edges in whole points, between which there are about a tenth of the rows, and never none."""
    shares = np.arange(1, GROUPS) / GROUPS
    deciles = np.quantile(scores, shares, weights=weights, method="inverted_cdf")
    edges = np.unique(np.floor(deciles))
    return np.asarray(edges[edges > scores.min()])


def _read_edges(given: Any) -> Floats:
    edges = as_numbers(option("edges"), np.ravel(given)).astype(np.float64)
    if not (0 < len(edges) < SEGMENTS and np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
        raise DataError(
            f"{option('edges')} must be fewer than {SEGMENTS:,} scores in rising order, such as "
            "520, 560 and 600."
        )
    return edges


def stability(card: Card, request: Request, against: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tables of `Model.stability`, with the score in points, and how far the points moved."""
    fitted = card.fitted
    request = replace(request, data=read_once(fitted, request))
    if against is not None:
        against = read_once(fitted, replace(request, data=against))

    def name_bins(log_odds: list[float]) -> list[str]:
        # A bin includes its lowest log-odds, which are its highest score.
        ends = monitoring.short(card.score_of(np.array(log_odds)).tolist(), digits=4)
        inner = [f"{low} to {high}" for high, low in pairwise(ends)]
        return [f"above {ends[0]}", *inner, f"{ends[-1]} or less"] if ends else ["all"]

    table, bins = monitoring.stability(fitted, request, against, name_bins)
    if against is None:
        before = card.mean_points()
    else:
        before = _mean_points(card, replace(request, data=against))
    moved = _mean_points(card, request) - before
    names = [monitoring.SCORE, *map(monitoring.row_name, card.variables)]
    changes = pd.Series([moved.sum(), *moved], names)
    notes = [
        *table.attrs["notes"],
        "Points are the change in the mean, among rows with a score. Those of the variables add up "
        "to that of the score.",
    ]
    # A term of several variables has a row of its own, and a variable without points has none.
    table = table.reindex(table.index.union(changes.index, sort=False).rename(table.index.name))
    table["points"] = changes.reindex(table.index, fill_value=0.0)
    count = len(bins.loc[[monitoring.SCORE]])
    lowest_score_first = [*reversed(range(count)), *range(count, len(bins))]
    return with_notes(table, notes), bins.iloc[lowest_score_first]


def _mean_points(card: Card, request: Request) -> Floats:
    """Each variable's mean points in the rows that have a score."""
    rows = unlabelled_rows(card.fitted, request)
    scores, points = card.term_points(rows.features, False, request.unseen)
    weights = np.ones(len(scores)) if rows.weights is None else rows.weights
    is_used = ~np.isnan(scores) & (weights > 0)
    return card.by_variable(ratio(weights[is_used] @ points[is_used], weights[is_used].sum()))


def approvals_at_cutoff(
    card: Card, request: Request, reference: Any, rounded: bool
) -> pd.DataFrame:
    """See `Scorecard.approvals`."""
    if (cutoff := card.cutoff) is None:
        raise DataError(
            "Approval rates need the least score that is approved. Give the scorecard one, as in "
            f"{option('cutoff', 540)}."
        )

    def is_declined(rows: Scored, data: Any) -> Mask:
        return _scores(card, rows, data, rounded, request.unseen) < cutoff

    score = "score in whole points" if rounded else "score"
    rule = f"A row is approved if its {score} is at least {cutoff:.15g}."
    return approvals(card.fitted, request, is_declined, False, rule, reference)
