"""Confidence intervals for the probabilities of new rows."""

from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.choices import UNSEEN
from logitkit.errors import require_one_of, warn
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.inference.conditions import (
    refuse,
    require_probabilities,
    why_no_probability_intervals,
)
from logitkit.inference.effect import cautions
from logitkit.inference.noted import NotedFrame
from logitkit.inference.probabilities import (
    chunks,
    class_column,
    links_of,
    log_odds,
    model_matrix,
    probability_limits,
    some_rows,
)
from logitkit.inference.recession import recession
from logitkit.text import plural

UNSEEN_CELL = (
    "The training data does not determine the probability of {}, shown as NaN: it had no such "
    "combination of levels or values. See `aliased_with`."
)
NO_LIMIT = (
    "The classes are separated, and the probability of {} was not found to have a limit, so it is "
    "shown as NaN. lk.Firth() gives finite estimates."
)


def probability_intervals(
    fitted: Fitted, data: Any, level: float, offset: Any, unseen: str
) -> pd.DataFrame:
    require_one_of("unseen", unseen, UNSEEN)
    require_probabilities(fitted, "`predict_interval`")
    refuse(why_no_probability_intervals(fitted))
    predictor, root = fitted.predictor, fitted.covariance().require_root()
    features, offset = predictor.features(data, offset)
    scores = predictor.products(features, predictor.coef, unseen)
    if offset is not None:
        scores += offset.reshape(scores.shape)
    along = None
    if predictor.direction is not None:
        along = predictor.products(features, predictor.direction, unseen)
    shown, cone, notes = predictor.family.shown_classes, recession(fitted), []
    if (is_unseen := predictor.undetermined(features)) is not None:
        scores[is_unseen] = np.nan
        notes.append(UNSEEN_CELL.format(plural(int(is_unseen.sum()), "row")))
    errors: Floats = np.empty((len(scores), len(shown)))
    links, is_known = links_of(predictor, scores, along), np.ones(len(scores), bool)
    for rows in chunks(len(scores), len(shown) * max(*root.shape, len(shown))):
        some = some_rows(features, rows)
        spreads = _link_roots(predictor, some, root, unseen)
        if not predictor.family.has_threshold:
            spreads = predictor.family.slopes(links[rows]).transpose(0, 2, 1) @ spreads
        errors[rows] = np.linalg.norm(spreads, axis=-1)
        if cone:
            scorable = np.flatnonzero(~np.isnan(scores[rows, 0]))
            matrix = model_matrix(predictor, some, unseen)[0][scorable]
            is_known[rows][scorable] = cone.determines(predictor, matrix)
    if not is_known.all():
        scores[~is_known] = links[~is_known] = np.nan
        notes.append(NO_LIMIT.format(plural(int((~is_known).sum()), "row")))
    for note in notes if unseen != "missing" else ():  # which asks for NaN
        warn(note)
    probabilities, centre = predictor.probabilities(scores, along), links
    probabilities[np.isnan(scores[:, 0])] = np.nan
    if not predictor.family.has_threshold:
        centre, errors = log_odds(predictor, probabilities, errors)
    errors[~np.isfinite(centre)] = np.nan
    table = {
        **class_column(predictor, len(scores)),
        "probability": probabilities[:, shown].ravel(),
        **probability_limits(centre, errors, level),
        "log_odds": centre.ravel(),
        "se": errors.ravel(),
    }
    labels = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(scores))
    frame = pd.DataFrame(table, labels.repeat(len(shown)))
    return NotedFrame.of(frame, [*notes, *cautions(fitted, level)])


def _link_roots(predictor: Predictor, features: Any, root: Floats, unseen: str) -> Floats:
    """Return, for each row, a root of the covariance of its links."""
    scores, width = predictor.coef.shape
    coef = root[: scores * width].reshape(scores, width, root.shape[1]).transpose(0, 2, 1)
    products = predictor.products(features, coef.reshape(scores * root.shape[1], width), unseen)
    spreads = predictor.family.links(products.reshape(len(products), scores, -1), 0.0)
    return spreads + root[scores * width :] if len(predictor.cutpoints) else spreads
