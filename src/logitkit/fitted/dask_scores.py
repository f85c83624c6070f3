"""Score a Dask collection partition by partition, without computing anything yet."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from logitkit.arrays import Array, Floats
from logitkit.choices import UNSEEN
from logitkit.errors import require_one_of
from logitkit.fitted.predictor import Predictor
from logitkit.tables.on_dask import has_columns, narrowed, partitions, row_counts, task

# A function that turns the result of `Predictor.linear_predictors` into the predictions asked for.
Finish = Callable[[Floats, Floats | None], Array]


def predict_lazily(
    predictor: Predictor, finish: Finish, data: Any, offset: Any, unseen: str
) -> Any:
    """Return a Dask array with a chunk for each partition of `data`."""
    da = import_module("dask.array")
    require_one_of("unseen", unseen, UNSEEN)
    # A row that cannot be scored may need a wider type than other rows do, so a trial with such a
    # row gives the type for every chunk.
    nothing = finish(np.full((1, len(predictor.coef)), np.nan), None)[:0]
    if hasattr(type(data), "to_frame"):
        data = data.to_frame()
    if has_columns(data):
        data, _ = narrowed(data, predictor.column_request(offset))
    is_per_row = bool(getattr(offset, "ndim", 0)) or isinstance(offset, list)
    score = partial(_score, predictor, finish, nothing, unseen, offset if not is_per_row else None)
    aligned = partitions(data, {"`offset`": offset} if is_per_row else {})
    chunks = [
        da.from_delayed(task(score, inputs), (rows, *nothing.shape[1:]), meta=nothing)
        for inputs, rows in zip(aligned, row_counts(data) or [np.nan] * len(aligned), strict=True)
    ]
    return da.concatenate(chunks)


def _score(
    predictor: Predictor, finish: Finish, nothing: Array, unseen: str, offset: Any, inputs: Any
) -> Array:
    rows, offset = (*inputs, offset)[:2]
    if not rows.shape[0]:
        return nothing
    # A 1-D array in memory could be a single row, but a 1-D Dask chunk is always part of a column.
    if rows.ndim == 1:
        rows = rows[:, None]
    return finish(*predictor.linear_predictors(rows, offset, unseen)).astype(
        nothing.dtype, copy=False
    )
