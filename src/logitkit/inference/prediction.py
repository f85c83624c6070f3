"""Confidence intervals for the probabilities of new rows."""

from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.choices import require_one_of
from logitkit.formula.encoding import UNSEEN
from logitkit.inference.conditions import (
    refuse,
    require_probabilities,
    why_no_probability_intervals,
)
from logitkit.inference.covariance import covariance_root
from logitkit.inference.probabilities import (
    chunks,
    class_column,
    link_changes,
    log_odds,
    probability_limits,
    shown_classes,
    slopes,
    some_rows,
)
from logitkit.results.fitted import Fitted
from logitkit.results.predictor import Predictor


def probability_intervals(
    fitted: Fitted, data: Any, level: float, offset: Any, unseen: str
) -> pd.DataFrame:
    require_one_of("unseen", unseen, UNSEEN)
    require_probabilities(fitted, "`predict_interval`")
    refuse(why_no_probability_intervals(fitted))
    predictor, root = fitted.predictor, covariance_root(fitted)
    features, offset = predictor.features(data, offset)
    scores = predictor.products(features, predictor.coef, unseen)
    if offset is not None:
        scores += offset.reshape(scores.shape)
    probabilities, shown = predictor.probabilities(scores, None), shown_classes(predictor)
    errors: Floats = np.empty((len(scores), len(shown)))
    for rows in chunks(len(scores), len(shown) * max(root.shape[1], len(shown)) // 4):
        spreads = _link_roots(predictor, some_rows(features, rows), root, unseen)
        if predictor.outcome.family != "binary":
            spreads = slopes(predictor, scores[rows]).transpose(0, 2, 1) @ spreads
        errors[rows] = np.linalg.norm(spreads, axis=-1)
    centre = scores
    if predictor.outcome.family != "binary":
        centre, errors = log_odds(predictor, probabilities, errors)
    table = {
        **class_column(predictor, len(scores)),
        "probability": probabilities[:, shown].ravel(),
        **probability_limits(centre, errors, level),
        "log_odds": centre.ravel(),
        "se": errors.ravel(),
    }
    labels = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(scores))
    return pd.DataFrame(table, labels.repeat(len(shown)))


def _link_roots(predictor: Predictor, features: Any, root: Floats, unseen: str) -> Floats:
    """Return, for each row, a root of the covariance of its links."""
    scores, width = predictor.coef.shape
    coef = root[: scores * width].reshape(scores, width, root.shape[1]).transpose(0, 2, 1)
    products = predictor.products(features, coef.reshape(scores * root.shape[1], width), unseen)
    spreads = link_changes(predictor, products.reshape(len(products), scores, -1))
    return spreads + root[scores * width :] if len(predictor.cutpoints) else spreads
