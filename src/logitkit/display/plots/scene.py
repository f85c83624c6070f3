"""What a plot of a decision boundary needs from a classifier and its rows."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from logitkit.arrays import Array, Floats, Integers
from logitkit.display.plots.boundary import Scene
from logitkit.display.plots.naming import is_categorical
from logitkit.errors import DataError, DataWarning, UnavailableError, require_number
from logitkit.evaluation.rows import training_rows, truth_of
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.formula import parse
from logitkit.problem.inputs import is_table
from logitkit.problem.observations import Observations, gather
from logitkit.problem.options import Options
from logitkit.tables.read import as_frame
from logitkit.tables.request import ColumnRequest
from logitkit.text import preview


def model_scene(fitted: Fitted, data: Any, y: Any, thresholds: Any) -> Scene:
    predictor, facts = fitted.predictor, fitted.facts
    names, family = _two_numbers(predictor), predictor.family
    if data is None and y is None:
        rows = training_rows(fitted, "`plot.boundary`", "Pass the data, or X and y.")
        rows = replace(rows, features=_drawn(predictor, rows.features))
    else:
        rows = _given_rows(predictor, facts.formula, data, y, facts.columns.get("trials") or None)
    is_binary = family.has_threshold
    return Scene(
        names,
        family.classes,
        *_labelled_points(predictor, rows),
        partial(_model_scores, predictor, names),
        is_smooth=facts.separation is None,
        event=family.event if is_binary else None,
        thresholds=_checked(thresholds, predictor.threshold if is_binary else None),
    )


def baseline_scene(
    predictor: Predictor,
    predict: Callable[[pd.DataFrame], Array],
    rows: Observations,
    formula: str | None,
    data: Any,
    y: Any,
    thresholds: Any,
) -> Scene:
    names, classes = _two_numbers(predictor), predictor.family.classes
    if data is not None or y is not None:
        rows = _given_rows(predictor, formula, data, y, None)
    else:
        rows = replace(rows, features=_drawn(predictor, rows.features))

    def votes(points: Floats) -> Floats:
        predicted = predict(_as_table(predictor, names, points))
        return np.column_stack([predicted == label for label in classes]).astype(float)

    points, truth = _labelled_points(predictor, rows)
    return Scene(names, classes, points, truth, votes, False, None, _checked(thresholds, None))


def _two_numbers(predictor: Predictor) -> list[str]:
    """The two predictors or, of more, the two whose coefficients are not all zero."""
    names = predictor.variables
    if len(names) > 2 and predictor.encoder:
        names = list(predictor.column_request(offset=0).columns)
    elif len(names) > 2:
        names = list(compress(names, predictor.is_needed[predictor.intercept :]))
    if len(names) != 2:
        raise UnavailableError(
            f"A boundary can be drawn for two predictors, but this model has {len(names):,}"
            + (f": {preview(names)}. `plot.effect` shows one at a time." if names else ".")
        )
    if categories := [name for name in names if is_categorical(predictor, name)]:
        raise UnavailableError(
            f"A boundary needs two numeric predictors, but {categories[0]!r} is a category. "
            "`plot.effect` shows its levels."
        )
    return names


def _checked(thresholds: Any, own: float | None) -> list[float]:
    """`own` is the classifier's threshold, if it has one."""
    if thresholds is None:
        return [] if own is None else [float(np.clip(own, 1e-12, 1 - 1e-12))]
    if own is None:
        raise DataError(
            "`thresholds` is for a logistic model of two classes. Leave it out to see where the "
            "predicted class changes."
        )
    listed = list(thresholds) if np.ndim(thresholds) else [thresholds]
    for threshold in listed:
        require_number("thresholds", threshold, 0, 1, above=True)
    if not listed or 1 in listed:
        raise DataError(f"`thresholds` must be probabilities between 0 and 1, not {thresholds!r}.")
    return [float(threshold) for threshold in listed]


def _given_rows(
    predictor: Predictor, formula: str | None, data: Any, y: Any, trials: str | None
) -> Observations:
    if data is None or (y is None and not is_table(data)):
        raise DataError("Pass both the rows and their labels, as in plot.boundary(X, y).")
    # Only the columns that are drawn, since a gap in another must not hide a row.
    options, names = Options(trials=trials), _two_numbers(predictor)
    if y is None and formula:
        sources = parse(formula).response_variables
    else:
        y = predictor.family.response if y is None else y
        sources = (y,) if isinstance(y, str) else ()
    if not is_table(data):
        return gather(_drawn(predictor, data), y, options)
    named = (*sources, *options.named_columns())
    if predictor.encoder is None:  # such a model takes the columns by their order
        frame = as_frame(data, ColumnRequest(named, others=True))
        points = _drawn(predictor, frame.drop(columns=list(named)))
    else:
        frame = as_frame(data, ColumnRequest(tuple(dict.fromkeys((*names, *named))))).rename(
            columns=str
        )
        points = _drawn(predictor, frame)
    if y is None and formula:
        y = parse(formula).response(frame)
    y = frame[y] if isinstance(y, str) else y
    options = Options(trials=frame[trials] if trials else None)
    return gather(pd.DataFrame(points, frame.index, names), y, options)


def _drawn(predictor: Predictor, data: Any) -> Floats:
    """Return the two predictors as rows x 2."""
    names = _two_numbers(predictor)
    features = replace(predictor, offset=None).features(data, needed_only=True)[0]
    if not isinstance(features, pd.DataFrame):
        points = features[:, [predictor.variables.index(name) for name in names]]
        return np.asarray(points.toarray() if sp.issparse(points) else points, float)
    features = features.rename(columns=str)[names]
    for name, column in features.items():
        if not pd.api.types.is_numeric_dtype(column):
            raise DataError(f"A boundary needs numbers, but {name!r} holds {column.dtype}.")
    return features.to_numpy(float, na_value=np.nan)


def _labelled_points(predictor: Predictor, rows: Observations) -> tuple[Floats, Integers]:
    truth = truth_of(rows, predictor.family)
    if (unknown := truth.classes < 0).any():
        raise DataError(
            f"The labels include {preview(pd.unique(rows.response[unknown]))}, but the classes are "
            f"{preview(predictor.family.classes, 12)}. Recode or remove those rows."
        )
    return np.asarray(rows.features, float)[truth.rows], truth.classes


def _as_table(predictor: Predictor, names: list[str], points: Floats) -> Any:
    if predictor.encoder:
        return pd.DataFrame(points, columns=names)
    places = [predictor.variables.index(name) for name in names]
    return sp.csr_array(points) @ sp.eye_array(len(predictor.variables), format="csr")[places]


def _model_scores(predictor: Predictor, names: list[str], points: Floats) -> Floats:
    frame = _as_table(predictor, names, points)
    with warnings.catch_warnings():
        # The picture's margin lies outside the data, where a spline or a logarithm may complain.
        warnings.simplefilter("ignore", DataWarning)
        scores = predictor.scores(frame, _no_offset(predictor, len(points)))
    if predictor.family.has_threshold:
        return predictor.family.limit(*scores)
    return predictor.probabilities(*scores)


def _no_offset(predictor: Predictor, rows: int) -> Floats | None:
    if predictor.offset is None:
        return None
    return np.zeros(rows if len(predictor.coef) == 1 else (rows, len(predictor.coef)))
