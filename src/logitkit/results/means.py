"""The average of each of a model's columns, against which a row's score is explained."""

from logitkit.arrays import Floats
from logitkit.design.device import DeviceMatrix
from logitkit.fitting.features import Features
from logitkit.results.fitted import Fitted
from logitkit.results.predictor import Predictor


def column_means(predictor: Predictor, features: Features, weights: Floats) -> Floats:
    columns = predictor.columns(features, "baseline")[0]
    layout = columns.plain_layout()
    return columns.design(layout).transpose_times(weights / weights.sum())[layout.positions]


def training_means(fitted: Fitted) -> Floats | None:
    """None if the rows were never in memory."""
    if fitted.column_means is None and fitted.has_rows:
        rows = fitted.require_rows("The average training row")
        if not isinstance(rows.features, DeviceMatrix):
            fitted.column_means = column_means(fitted.predictor, rows.features, rows.counts())
    return fitted.column_means
