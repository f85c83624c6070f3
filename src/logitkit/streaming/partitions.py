"""Cut Dask collections into partitions that hold the same rows."""

from collections.abc import Mapping
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from logitkit.errors import DataError
from logitkit.fitting.features import per_row
from logitkit.io.header import select_columns
from logitkit.io.lazy import is_dask
from logitkit.io.options import Wanted
from logitkit.sources.on_dask import literal, task
from logitkit.text import plural


def is_frame(collection: Any) -> bool:
    return hasattr(type(collection), "columns") and collection.ndim == 2


def narrowed(frame: Any, wanted: Wanted) -> tuple[Any, list[str]]:
    """Select the wanted columns, which lets Dask skip reading the others. Also name them."""
    labels = frame.columns.tolist()
    chosen = select_columns(labels, wanted)
    return frame[[labels[at] for at in chosen.values()] or labels[:1]], list(chosen)


def row_counts(collection: Any) -> tuple[float, ...] | None:
    """The rows of each partition, if Dask knows them."""
    counts = tuple(collection.chunks[0]) if _is_array(collection) else (np.nan,)
    return None if np.isnan(counts).any() else counts


def partitions(rows: Any, others: Mapping[str, Any]) -> list[Any]:
    """Return, delayed, a tuple for each partition of `rows`: it, and the same rows of `others`."""
    if rows.ndim not in (1, 2):
        raise DataError(f"X must have rows and columns, but its shape is {rows.shape}.")
    if others and all(is_dask(one) and not _is_array(one) for one in (rows, *others.values())):
        for name, values in others.items():
            _require_partitions(name, values.npartitions, rows.npartitions)
        # In one graph they share any shuffle, whose order of rows differs from run to run.
        together = import_module("dask.dataframe").map_partitions(
            _pack,
            rows,
            *others.values(),
            meta=(None, object),
            align_dataframes=False,
            enforce_metadata=False,
        )
        return list(together.to_delayed())
    own = _delayed(rows)
    matched = [_matched(name, values, rows, len(own)) for name, values in others.items()]
    return [task(_pack, *parts) for parts in zip(own, *matched, strict=True)]


def _pack(*parts: Any) -> tuple[Any, ...]:
    return parts


def _is_array(collection: Any) -> bool:
    return hasattr(type(collection), "chunks")


def _matched(name: str, values: Any, rows: Any, count: int) -> list[Any]:
    counts = row_counts(rows)
    if not is_dask(values):
        if counts is None:
            raise DataError(
                f"{name} must be the name of a column, or a Dask collection with the same "
                "partitions as the data."
            )
        checked = per_row(name, values, int(sum(counts)))
        whole = values.iloc if isinstance(values, pd.Series) else checked
        edges = np.cumsum([0, *counts]).tolist()
        return [literal(whole[start:stop]) for start, stop in pairwise(edges)]
    if (shuffles := _shuffles(values)) and shuffles != _shuffles(rows):
        raise DataError(
            f"{name} and the data come from separate runs of a Dask shuffle, which may order "
            "their rows differently. Pass both as parts of one Dask data frame, not as arrays."
        )
    if counts is not None and (own := row_counts(values)) is not None:
        if sum(own) != sum(counts):
            raise DataError(
                f"{name} has {plural(int(sum(own)), 'value')}, but the data has "
                f"{plural(int(sum(counts)), 'row')}."
            )
        values = values.rechunk({0: counts})
    parts = _delayed(values)
    _require_partitions(name, len(parts), count)
    return parts


def _require_partitions(name: str, found: int, expected: int) -> None:
    if found != expected:
        raise DataError(
            f"{name} has {plural(found, 'partition')}, but the data has {expected:,}, so "
            "their rows cannot be matched. Pass both as parts of one Dask data frame."
        )


def _shuffles(collection: Any) -> set[str]:
    """Name the shuffles whose order depends on which task ends first. Each has a barrier task."""
    graph = (collection if _is_array(collection) else collection.optimize()).__dask_graph__()
    names = (key if isinstance(key, str) else key[0] for key in graph)
    return {name for name in names if name.startswith(("barrier-", "shuffle-barrier-"))}


def _delayed(collection: Any) -> list[Any]:
    if not _is_array(collection):
        return list(collection.to_delayed())
    whole_rows = dict.fromkeys(range(1, collection.ndim), -1)
    return list(collection.rechunk(whole_rows).to_delayed().ravel())
