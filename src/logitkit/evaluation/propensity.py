"""Weights that balance the groups of a treatment, from a model of who receives it."""

from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.errors import DataError, UnavailableError, require_one_of
from logitkit.evaluation.rows import Request, model_rows
from logitkit.fitted.fitted import Fitted
from logitkit.text import option, plural

# The populations that the weighted groups can be made to resemble.
TARGETS = ("all", "treated", "overlap")


def propensity_weights(fitted: Fitted, data: Any, target: str) -> "pd.Series[float]":
    """See `Model.propensity_weights`."""
    require_one_of("target", target, TARGETS)
    family, facts = fitted.family, fitted.facts
    if data is None or "trials" in facts.columns:
        raise DataError("Propensity weights need the table, with one treatment in each row.")
    if facts.class_weighted:
        raise UnavailableError(
            "Class weights shift the probabilities, so weights made from them would not balance "
            f"the groups. Refit without {option('class_weight')}."
        )
    if target == "treated" and not family.is_two_class:
        raise DataError("With more than two treatments, `target` must be 'all' or 'overlap'.")
    rows = model_rows(fitted, Request(data), "`propensity_weights`")
    probabilities, places = rows.probabilities, rows.places
    with np.errstate(divide="ignore", invalid="ignore"):
        tilt: Floats = np.ones(len(probabilities))
        if target == "treated":
            tilt = probabilities[:, family.event or 0]
        elif target == "overlap":
            tilt = 1 / (1 / probabilities).sum(axis=1)
    if lacking := int(((probabilities == 0).any(axis=1) & (tilt > 0)).sum()):
        raise UnavailableError(
            f"{plural(lacking, 'row')} could have had only some of the treatments, so no "
            "weights can balance the groups. Leave out such rows, or use target='overlap'."
        )
    own = probabilities[np.arange(len(probabilities)), rows.truth.classes]
    weights = np.full(rows.nobs + sum(rows.dropped.values()), np.nan)
    # Any weights of the treatment's model, such as a survey's, carry over.
    weights[places] = rows.truth.weights * tilt / np.where(tilt > 0, own, 1.0)
    return pd.Series(weights, data.index if isinstance(data, pd.DataFrame) else None, name="weight")
