"""The average of each of a model's columns, against which a row's score is explained."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from logitkit.arrays import Floats
from logitkit.fitting.features import Features
from logitkit.results.fitted import Fitted
from logitkit.results.predictor import Predictor

MEANS = "column means"  # their key in `Fitted.cache`


def column_means(predictor: Predictor, features: Features, weights: Floats) -> Floats:
    columns = predictor.columns(features, "baseline")[0]
    layout = columns.plain_layout()
    return columns.design(layout).transpose_times(weights / weights.sum())[layout.positions]


def training_means(fitted: Fitted) -> Floats | None:
    """None if the rows were never in memory."""
    rows = fitted.training.problem.observations if fitted.training else None
    if MEANS not in fitted.cache and rows is not None:
        if not (isinstance(rows.features, pd.DataFrame | np.ndarray) or sp.issparse(rows.features)):
            return None
        weights = np.ones(rows.rows) if rows.weights is None else rows.weights
        weights = weights if rows.trials is None else weights * rows.trials
        fitted.cache[MEANS] = column_means(fitted.predictor, rows.features, weights)
    return fitted.cache.get(MEANS)
