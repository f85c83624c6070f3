"""Dask collections as chunks. On a cluster they stay on the workers, and only results travel."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from logitkit.errors import DataError
from logitkit.lazy import LazyModule
from logitkit.tables.chunks import Chunk, Chunks, Part, Step, after_steps
from logitkit.tables.deferred import is_dask
from logitkit.tables.request import ColumnRequest, select_columns
from logitkit.text import plural

# Dask is sure to be installed if the user has passed a Dask collection or client.
dask = LazyModule("dask")

# Tasks run in rounds, whose results are all in this process at once. A round's results hold about
# this many numbers.
WAITING_NUMBERS = 30_000_000
# A round has at least this many tasks, however large their results, so that workers stay busy.
FEWEST_TASKS = 16
# The advice given when two inputs may not have the same rows in each partition.
_ONE_FRAME = "Pass both as parts of one Dask data frame"


def literal(value: Any) -> Any:
    """Put `value` in a graph, without Dask searching or hashing it."""
    return dask.delayed(value, pure=False, traverse=False)


def task(function: Callable[..., Any], *inputs: Any) -> Any:
    return literal(function)(*inputs)


def current_client() -> Any:
    """Return the client that Dask would compute with, or None if it would use this process."""
    scheduler = getattr(dask.base.get_scheduler(), "__self__", None)
    return scheduler if hasattr(scheduler, "submit") else None


@dataclass(frozen=True)
class DaskChunks(Chunks):
    """Each of `parts` is delayed. Without a `client`, every fold computes them afresh."""

    client: Any = None

    @property
    def may_change(self) -> bool:
        return self.client is None

    def held(self, count_bytes: Callable[[Any], int]) -> Self:
        # A closed client is not reported here, because `_run` raises that error.
        if self.client is None or self.client.status != "running":
            return self
        # Persisting tasks, unlike scattering data, lets Dask recompute what a lost worker held.
        hold = partial(_Held, self.steps, count_bytes)
        parts = self.client.persist([task(hold, part) for part in self.parts])
        return replace(self, parts=parts, steps=())

    def _run(self, job: Callable[[Part], Any], size: int) -> Iterator[Any]:
        if self.client is not None and self.client.status != "running":
            raise DataError(
                "The Dask client is closed, and the training rows went with it. Keep it open until "
                "you have called `summary` or `save`, since standard errors need the rows."
            )
        count = max(FEWEST_TASKS, WAITING_NUMBERS // max(size, 1))
        for first in range(0, len(self.parts), count):
            tasks = [task(job, part) for part in self.parts[first : first + count]]
            if self.client is None:
                yield from dask.compute(*tasks)
            else:
                yield from self.client.compute(tasks, sync=True, optimize_graph=False)


class _Held:
    """A part in a worker's memory. Dask reads its size to decide whether to spill or move it."""

    def __init__(self, steps: Iterable[Step], count_bytes: Step, part: Part) -> None:
        self._chunks = list(after_steps(steps, part))
        self._bytes = sum(count_bytes(chunk.value) for chunk in self._chunks)

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self._chunks)

    def __sizeof__(self) -> int:
        return self._bytes


def has_columns(collection: Any) -> bool:
    return hasattr(type(collection), "columns") and collection.ndim == 2


def narrowed(frame: Any, wanted: ColumnRequest) -> tuple[Any, list[str]]:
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
            _require_equal(name, values.npartitions, rows.npartitions, "partition")
        # A Dask shuffle orders rows differently in each run. Putting the inputs in one graph makes
        # them share one run, so that their rows stay matched.
        as_given = {"meta": (None, object), "align_dataframes": False, "enforce_metadata": False}
        together = dask.dataframe.map_partitions(_pack, rows, *others.values(), **as_given)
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
        _require_equal(name, len(values) if np.ndim(values) else 1, sum(counts), "value", "row")
        whole = values.iloc if isinstance(values, pd.Series | pd.DataFrame) else values
        edges = np.cumsum([0, *counts]).tolist()
        return [literal(whole[start:stop]) for start, stop in pairwise(edges)]
    if (shuffles := _shuffles(values)) and shuffles != _shuffles(rows):
        raise DataError(
            f"{name} and the data come from separate runs of a Dask shuffle, which may order "
            f"their rows differently. {_ONE_FRAME}, not as arrays."
        )
    if counts is not None and (own := row_counts(values)) is not None:
        _require_equal(name, sum(own), sum(counts), "value", "row")
        values = values.rechunk({0: counts})
    parts = _delayed(values)
    _require_equal(name, len(parts), count, "partition")
    return parts


def _require_equal(
    name: str, found: float, expected: float, unit: str, data_unit: str = ""
) -> None:
    if found != expected:
        own, other = plural(int(found), unit), plural(int(expected), data_unit or unit)
        raise DataError(f"{name} has {own}, but the data has {other}. {_ONE_FRAME}.")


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
