"""What a plot of a decision boundary needs from a classifier and its rows."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from logitkit.arrays import Floats
from logitkit.choices import require_number
from logitkit.errors import DataError, DataWarning, UnavailableError, preview
from logitkit.evaluation.outcomes import truth_of
from logitkit.evaluation.rows import training_rows
from logitkit.fitting.features import is_table
from logitkit.fitting.observations import Observations, gather
from logitkit.fitting.options import Options
from logitkit.fitting.response import Outcome
from logitkit.io.tables import Wanted, as_frame
from logitkit.plots.boundary import Scene
from logitkit.plots.naming import is_categorical, variables_of
from logitkit.results.fitted import Fitted


def checked_thresholds(classifier: Any, fitted: Fitted | None, thresholds: Any) -> list[float]:
    """The probabilities at which to draw lines; none for a classifier that has no threshold."""
    if fitted is None or fitted.predictor.outcome.family != "binary":
        if thresholds is not None:
            raise DataError(
                "`thresholds` is for a logistic model of two classes. Leave it out to see where "
                "the predicted class changes."
            )
        return []
    if thresholds is None:
        return [float(np.clip(classifier.threshold, 1e-12, 1 - 1e-12))]
    listed = list(thresholds) if np.ndim(thresholds) else [thresholds]
    for threshold in listed:
        require_number("thresholds", threshold, 0, 1, above=True)
    if not listed or 1 in listed:
        raise DataError(f"`thresholds` must be probabilities between 0 and 1, not {thresholds!r}.")
    return [float(threshold) for threshold in listed]


def set_scene(classifier: Any, fitted: Fitted | None, data: Any, y: Any) -> Scene:
    names = list(variables_of(fitted) if fitted else classifier.variables)
    if len(names) != 2:
        raise UnavailableError(
            f"A boundary can be drawn for two predictors, but this model has {len(names):,}"
            + (
                f": {preview(names)}. `plot.effect` shows one at a time."
                if fitted and names
                else "."
            )
        )
    if fitted and (categories := [name for name in names if is_categorical(fitted, name)]):
        raise UnavailableError(
            f"A boundary needs two numeric predictors, but {categories[0]!r} is a category. "
            "`plot.effect` shows its levels."
        )
    outcome = fitted.predictor.outcome if fitted else Outcome("y", "", classifier.classes, None)
    if data is not None:
        rows = _given_rows(fitted, names, data, y)
    elif y is not None or fitted is None:
        raise DataError("Pass the rows to draw and their labels, as in plot.boundary(X, y).")
    else:
        rows = training_rows(fitted, "`plot.boundary`", "Pass the data, or X and y.")
    truth = truth_of(rows, outcome)
    if (unknown := truth.classes < 0).any():
        raise DataError(
            f"The labels include {preview(pd.unique(rows.response[unknown]))}, but the classes are "
            f"{preview(outcome.classes, 12)}. Recode or remove those rows."
        )
    return Scene(
        names,
        outcome.classes,
        _coordinates(rows.features, names)[truth.rows],
        truth.classes,
        partial(_model_scores, fitted, names) if fitted else partial(_votes, classifier, names),
        event=outcome.special if outcome.family == "binary" else None,
        is_smooth=fitted is not None and fitted.facts.separation is None,
    )


def _given_rows(fitted: Fitted | None, names: Sequence[str], data: Any, y: Any) -> Observations:
    if fitted and y is None and is_table(data):
        if fitted.facts.formula:
            reserved = tuple(name for name in fitted.facts.columns.values() if name)
            options = Options(trials=fitted.facts.columns.get("trials") or None, reserved=reserved)
            return gather(fitted.facts.formula, data, options)
        y = fitted.predictor.outcome.name
    if y is None:
        raise DataError("Pass the labels too, or the name of their column, as the second argument.")
    if is_table(data):
        label = (y,) if isinstance(y, str) else ()
        is_matrix_model = list(names) == ["x0", "x1"]
        data = as_frame(
            data, Wanted((*([] if is_matrix_model else names), *label), is_matrix_model)
        )
        if set(names) <= set(data.columns):  # a gap in another column must not hide a row
            data = data[[*names, *label]]
    return gather(data, y, Options())


def _coordinates(features: Any, names: Sequence[str]) -> Floats:
    if isinstance(features, pd.DataFrame) and set(names) <= set(features.columns):
        features = features[list(names)]
    if features.shape[1] != 2:
        raise DataError(f"X must have the model's 2 columns, but it has {features.shape[1]:,}.")
    if not isinstance(features, pd.DataFrame):
        return np.asarray(features.toarray() if sp.issparse(features) else features, float)
    for name, column in features.items():
        if not pd.api.types.is_numeric_dtype(column):
            raise DataError(f"A boundary needs numbers, but {name!r} has the type {column.dtype}.")
    return features.to_numpy(float, na_value=np.nan)


def _model_scores(fitted: Fitted, names: Sequence[str], points: Floats) -> Floats:
    predictor = fitted.predictor
    with warnings.catch_warnings():
        # The picture's margin lies outside the data, where a spline or a logarithm may complain.
        warnings.simplefilter("ignore", DataWarning)
        scores = predictor.scores(
            pd.DataFrame(points, columns=list(names)), _no_offset(fitted, points)
        )
    if predictor.outcome.family == "binary":
        return predictor.link(*scores)
    return predictor.probabilities(*scores)


def _no_offset(fitted: Fitted, points: Floats) -> Floats | None:
    if fitted.predictor.offset is None:
        return None
    scores = len(fitted.predictor.coef)
    return np.zeros(len(points) if scores == 1 else (len(points), scores))


def _votes(classifier: Any, names: Sequence[str], points: Floats) -> Floats:
    predicted = np.asarray(classifier.predict(pd.DataFrame(points, columns=list(names))))
    return np.column_stack([predicted == label for label in classifier.classes]).astype(float)
