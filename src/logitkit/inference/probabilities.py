"""How a model's probabilities depend on its reported numbers, for the delta method.

A row has a few *links*, which are linear in those numbers: its log-odds, each class's score, or
for an ordinal model the log-odds of being at or below each cutpoint.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.linalg import norm
from scipy.special import expit

from logitkit.arrays import Floats, Mask
from logitkit.choices import UNSEEN
from logitkit.design.design import Matrix
from logitkit.design.layout import Columns
from logitkit.errors import require_one_of, warn
from logitkit.estimators.covariance import quantiles
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.formula import Encoder
from logitkit.inference.conditions import (
    probability_cautions,
    refuse,
    require_probabilities,
    why_no_probability_intervals,
    with_notes,
)
from logitkit.inference.random_effects import RowLinks
from logitkit.inference.recession import recession
from logitkit.text import penalty_option, plural

CHUNK_ENTRIES = 2_000_000  # keeps each temporary array to 16 MB
LACKS_ROWS = (
    " This copy of the model has no training rows, and some limits can be found only from those. "
    "The fitted model may give them."
)


def chunks(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows, each small enough to hold `width` numbers a row."""
    step = max(16, CHUNK_ENTRIES // max(width, 1))
    return (slice(start, start + step) for start in range(0, rows, step))


def some_rows(features: Any, rows: slice) -> Any:
    return features.iloc[rows] if isinstance(features, pd.DataFrame) else features[rows]


def model_matrix(predictor: Predictor, features: Any, unseen: str = "error") -> Matrix:
    """Return the model's columns for a few rows."""
    return _explicit(predictor.columns(features, unseen)[0])


def part_matrix(predictor: Predictor, part: Encoder, frame: pd.DataFrame) -> tuple[Matrix, Mask]:
    """As `model_matrix`, with zeros outside `part`. Also mark the rows that leave it undefined."""
    columns, unscorable = predictor.columns_by(part, frame, "error")
    matrix = _explicit(replace(columns, factors=()))  # so that the columns of zeros stay sparse
    return matrix, np.zeros(len(frame), bool) if unscorable is None else unscorable


def _explicit(columns: Columns) -> Matrix:
    with np.errstate(invalid="ignore"):
        return columns.design(columns.plain_layout()).explicit()[:, columns.positions]


def probability_columns(
    fitted: Fitted, values: Floats, centre: Floats, reach: Floats
) -> dict[str, Any]:
    """Tabulate the shown classes' probabilities, with limits made on the scale of log-odds."""
    family = fitted.family
    table = {} if family.is_two_class else {"class": family.classes * len(values)}
    with np.errstate(invalid="ignore"):
        limits = {"lower": expit(centre - reach).ravel(), "upper": expit(centre + reach).ravel()}
    return {**table, "probability": values[:, family.shown_classes].ravel(), **limits}


def log_odds(predictor: Predictor, probabilities: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Move the shown classes' probabilities and their `errors` to the scale of log-odds."""
    # Adding up the other classes keeps the digits that subtracting from 1 would lose.
    rest = probabilities @ (1 - np.eye(probabilities.shape[1]))
    own, others = (part[:, predictor.family.shown_classes] for part in (probabilities, rest))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(own) - np.log(others), errors / np.where(own * others, own * others, np.nan)


def probability_intervals(
    fitted: Fitted, data: Any, level: float, offset: Any, unseen: str, random: str | None
) -> pd.DataFrame:
    """Each row's probabilities, with delta-method intervals."""
    require_one_of("unseen", unseen, UNSEEN)
    require_probabilities(fitted, "`predict_interval`")
    refuse(why_no_probability_intervals(fitted))
    predictor, covariance = fitted.predictor.using(random), fitted.covariance()
    root = covariance.require_root()
    features, offset = predictor.features(data, offset)
    scores = predictor.products(features, predictor.coef, unseen)
    if offset is not None:
        scores += offset.reshape(scores.shape)
    along, grouped = None, None
    if predictor.random:
        grouped = RowLinks.of(predictor.random, scores[:, 0], features, unseen)
        scores = grouped.log_odds[:, None]
    if predictor.direction is not None:
        along = predictor.products(features, predictor.direction, unseen)
    shown, cone, notes = predictor.family.shown_classes, recession(fitted), []
    if (is_unseen := predictor.undetermined(features)) is not None:
        scores[is_unseen] = np.nan
        notes.append(
            "The training data does not determine the probability of "
            f"{plural(int(is_unseen.sum()), 'row')}, shown as NaN: it had no such combination of "
            "levels or values. See `aliased_with`."
        )
    errors: Floats = np.empty((len(scores), len(shown)))
    links = predictor.family.limit(*predictor.links(scores, along))
    is_known = np.ones(len(scores), bool)
    df = np.full(errors.shape, covariance.df) if covariance.has_varying_df else covariance.df
    for rows in chunks(len(scores), len(shown) * max(*root.shape, len(shown))):
        some = some_rows(features, rows)
        spreads = _chained(predictor, some, links[rows], root, unseen)
        errors[rows] = grouped.errors(rows, spreads, root) if grouped else norm(spreads, axis=-1)
        if isinstance(df, np.ndarray):
            gradients = _chained(predictor, some, links[rows], np.eye(len(root)), unseen)
            df[rows] = covariance.df_of(gradients)
        if cone:
            scorable = np.flatnonzero(~np.isnan(scores[rows, 0]))
            matrix = model_matrix(predictor, some, unseen)[scorable]
            is_known[rows][scorable] = cone.determines(predictor, matrix)
    if not is_known.all():
        scores[~is_known] = links[~is_known] = np.nan
        notes.append(
            "The classes are separated, and the probability of "
            f"{plural(int((~is_known).sum()), 'row')} was not found to have a limit, so it is "
            f"shown as NaN. {penalty_option('Firth')} gives finite estimates."
            + (LACKS_ROWS if cone and cone.lacks_rows else "")
        )
    for note in notes if unseen != "missing" else ():  # which asks for NaN
        warn(note)
    probabilities, centre = predictor.probabilities(scores, along), links
    probabilities[np.isnan(scores[:, 0])] = np.nan
    if not predictor.family.has_threshold:
        centre, errors = log_odds(predictor, probabilities, errors)
    errors[~np.isfinite(centre)] = np.nan
    reach = quantiles(level, df) * errors
    table = probability_columns(fitted, probabilities, centre, reach)
    table |= {"log_odds": centre.ravel(), "se": errors.ravel()}
    labels = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(scores))
    frame = pd.DataFrame(table, labels.repeat(len(shown)))
    notes += grouped.notes() if grouped else ()
    return with_notes(frame, [*notes, *probability_cautions(fitted, level)])


def _chained(
    predictor: Predictor, features: Any, links: Floats, root: Floats, unseen: str
) -> Floats:
    """Return ``J @ root``, for the Jacobian of each row's log-odds or else of its probabilities."""
    scores, width = predictor.coef.shape
    coef = root[: scores * width].reshape(scores, width, root.shape[1]).transpose(0, 2, 1)
    products = predictor.products(features, coef.reshape(scores * root.shape[1], width), unseen)
    spreads = predictor.family.links(products.reshape(len(products), scores, root.shape[1]), 0.0)
    if len(predictor.cutpoints):
        spreads = spreads + root[scores * width :]
    if not predictor.family.has_threshold:
        spreads = predictor.family.slopes(links).transpose(0, 2, 1) @ spreads
    return np.asarray(spreads)
