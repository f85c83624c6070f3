"""Cut Dask collections into partitions that hold the same rows."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from logitkit.errors import DataError
from logitkit.fitting.features import per_row
from logitkit.io.header import select_columns
from logitkit.io.lazy import is_dask
from logitkit.io.options import Wanted
from logitkit.sources.on_dask import literal
from logitkit.text import plural


def is_frame(collection: Any) -> bool:
    return hasattr(type(collection), "columns") and collection.ndim == 2


def narrowed(frame: Any, wanted: Wanted) -> tuple[Any, list[str]]:
    """Select the wanted columns, which lets Dask skip reading the others. Also name them."""
    labels = frame.columns.tolist()
    chosen = select_columns(labels, wanted)
    return frame[[labels[at] for at in chosen.values()] or labels[:1]], list(chosen)


def row_counts(collection: Any) -> tuple[float, ...]:
    """The rows of each partition; NaN where Dask does not know."""
    is_array = hasattr(type(collection), "chunks")
    return tuple(collection.chunks[0]) if is_array else (np.nan,) * collection.npartitions


def partitions(rows: Any, others: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """Return each delayed partition of `rows`, and with it the same rows of each of `others`."""
    if rows.ndim not in (1, 2):
        raise DataError(f"X must have rows and columns, but its shape is {rows.shape}.")
    counts = row_counts(rows)
    matched = [_matched(name, values, counts) for name, values in others.items()]
    return list(zip(_delayed(rows), *matched, strict=True))


def _matched(name: str, values: Any, counts: tuple[float, ...]) -> list[Any]:
    is_known = not np.isnan(counts).any()
    if not is_dask(values):
        if not is_known:
            raise DataError(
                f"{name} must be the name of a column, or a Dask collection with the same "
                "partitions as the data."
            )
        checked = per_row(name, values, int(sum(counts)))
        rows = values.iloc if isinstance(values, pd.Series) else checked
        edges = np.cumsum([0, *counts]).tolist()
        return [literal(rows[start:stop]) for start, stop in pairwise(edges)]
    own = row_counts(values)
    if is_known and not np.isnan(own).any():
        if sum(own) != sum(counts):
            raise DataError(
                f"{name} has {plural(int(sum(own)), 'value')}, but the data has "
                f"{plural(int(sum(counts)), 'row')}."
            )
        return _delayed(values.rechunk({0: counts}))
    if len(own) != len(counts):
        raise DataError(
            f"{name} has {plural(len(own), 'partition')}, but the data has {len(counts):,}, so "
            "their rows cannot be matched. Take both from one Dask data frame."
        )
    return _delayed(values)


def _delayed(collection: Any) -> list[Any]:
    if not hasattr(type(collection), "chunks"):
        return list(collection.to_delayed())
    whole_rows = dict.fromkeys(range(1, collection.ndim), -1)
    return list(collection.rechunk(whole_rows).to_delayed().ravel())
