"""Where blocks of rows come from. A source's one job is to reduce a function over its blocks."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.design.design import scattered
from logitkit.lazy import cached_property
from logitkit.tables.chunks import Chunks, Step
from logitkit.threads import in_order, limit_blas_threads

Result = TypeVar("Result")


def add(total: Any, part: Any) -> Any:
    """Add numbers, arrays (in place), lists, or tuples of these."""
    if isinstance(total, tuple):
        return tuple(map(add, total, part))
    total += part
    return total


def larger(first: Floats, second: Floats) -> Floats:
    return np.maximum(first, second)


class Source(ABC):
    rows: int
    entries: int
    # Whether fetching the rows costs more than any arithmetic on them, so passes must be few.
    is_remote = False
    # Whether the rows are recomputed for each pass, and so could change without any warning.
    may_change = False
    in_memory: Block | None = None  # all the rows, if they are one block that this process holds
    # For rows that are not in memory: the functions that turn a chunk, as read, into its block.
    steps: tuple[Step, ...] = ()

    @abstractmethod
    def reduce(
        self,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result] = add,
        size: int = 0,
    ) -> Result:
        """Fold `function` of every block, in row order.

        `function` returns fresh arrays, since `merge` may write to them. `size` is about how
        many numbers it returns: a large result is worth fewer, larger blocks.
        """

    @abstractmethod
    def map(self, function: Callable[[Block], Block]) -> "Source":
        """Return the source of `function` of each block, which must treat rows independently."""

    @abstractmethod
    def sample(self, rows: int) -> "Source":
        """Return about `rows` rows, reweighted so that sums over them estimate the full sums."""

    def spooled(self) -> AbstractContextManager[None]:
        """Expect many passes within this context, which makes rows on disk worth keeping."""
        return nullcontext()


# For a pass over fewer numbers than this, BLAS's thread count is left alone, since limiting it
# would take longer than the pass.
TINY = 20_000
# Large data is cut into blocks of about this many numbers, which threads share out.
BLOCK_ENTRIES = 4_000_000
# A block has about this many rows or more, since shorter runs of a column are slow to read.
FEWEST_ROWS = 2_000
# A sample too large to copy is gathered about this many numbers at a time.
GATHERED_ENTRIES = 500_000


class MemorySource(Source):
    def __init__(self, whole: Block) -> None:
        self.whole = self.in_memory = whole
        self.rows = whole.design.rows
        self.entries = whole.design.entries
        self._partitions: dict[int, list[Block]] = {}

    def reduce(
        self,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result] = add,
        size: int = 0,
    ) -> Result:
        if self.entries + size > TINY:
            limit_blas_threads()
        if not self.whole.design.is_divisible:
            return function(self.whole)
        blocks = self._partition(_block_count(self.rows, self.entries, size))
        return functools.reduce(merge, in_order(function, blocks, size))

    def map(self, function: Callable[[Block], Block]) -> Source:
        return MemorySource(function(self.whole))

    def sample(self, rows: int) -> Source:
        if rows >= self.rows or self.whole.groups is not None:
            return self
        chosen, inflation = _balanced_sample(self._class_rows, rows)
        weights = (
            inflation if self.whole.weights is None else inflation * self.whole.weights[chosen]
        )
        is_small = len(chosen) / self.rows * self.entries <= max(
            self.entries / 25, GATHERED_ENTRIES
        )
        if is_small or not self.whole.design.is_divisible:
            return MemorySource(replace(self.whole.take(chosen), weights=weights))
        return _Gathered(self.whole, chosen, weights)

    @cached_property
    def _class_rows(self) -> list[Integers]:
        labels = self.whole.response
        if labels.dtype.kind == "f":
            return [np.flatnonzero(labels == 0), np.flatnonzero(labels != 0)]
        order = np.argsort(labels.astype(np.int16), kind="stable")
        return np.split(order, np.cumsum(np.bincount(labels))[:-1])

    def _partition(self, count: int) -> list[Block]:
        if count not in self._partitions:
            edges = np.arange(count + 1) * self.rows // count
            if (groups := self.whole.groups) is not None:
                edges[:-1] = np.searchsorted(groups, groups[edges[:-1]])
            runs = pairwise(np.unique(edges).tolist())
            self._partitions[count] = [self.whole.take(slice(*run)) for run in runs]
        return self._partitions[count]


class _Gathered(Source):
    """A sample too large to copy. Its rows are gathered a few at a time, on every pass."""

    def __init__(self, whole: Block, chosen: Integers, weights: Floats) -> None:
        self._whole, self._chosen, self._weights = whole, chosen, weights
        self.rows = len(chosen)
        self.entries = whole.design.entries * self.rows // whole.design.rows

    def reduce(
        self,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result] = add,
        size: int = 0,
    ) -> Result:
        step = max(GATHERED_ENTRIES, size) * self.rows // self.entries + 1
        runs = [slice(start, start + step) for start in range(0, self.rows, step)]
        return functools.reduce(merge, in_order(lambda run: function(self._block(run)), runs, size))

    def map(self, function: Callable[[Block], Block]) -> Source:
        return MemorySource(function(self._block(slice(None))))

    def sample(self, rows: int) -> Source:
        return MemorySource(self._block(slice(None))).sample(rows)

    def _block(self, run: slice) -> Block:
        return replace(self._whole.take(self._chosen[run]), weights=self._weights[run])


def _block_count(rows: int, entries: int, size: int) -> int:
    """Choose how many blocks to cut: a power of two, which divides evenly among most cores."""
    wanted = max(entries / BLOCK_ENTRIES, min(8, entries / 500_000))
    affordable = min(entries / (16 * max(size, 1)), rows / FEWEST_ROWS)
    return int(2 ** max(1, round(np.log2(max(1, min(wanted, affordable))))))


def _balanced_sample(class_rows: list[Integers], rows: int) -> tuple[Integers, Floats]:
    """Sample about `rows` rows, and say how many rows of the data each one stands for.

    Each class gets an equal share, or all its rows, since a rare class's are the most informative.
    """
    chosen, inflation = [], []
    present = sorted(filter(len, class_rows), key=len)
    for done, members in enumerate(present):
        count = min(len(members), max(1, rows // (len(present) - done)))
        rows -= count
        chosen.append(members[scattered(len(members), count)])
        inflation.append(np.full(count, len(members) / count))
    order = np.argsort(np.concatenate(chosen), kind="stable")
    return np.concatenate(chosen)[order], np.concatenate(inflation)[order]


class RemoteSource(Source):
    is_remote = True

    def __init__(
        self, blocks: Chunks, rows: int, sample: Source, steps: tuple[Step, ...] = ()
    ) -> None:
        self._blocks, self._sample, self.steps = blocks, sample, steps
        self.rows, self.may_change = rows, blocks.may_change
        self.entries = sample.entries * rows // sample.rows

    def reduce(
        self,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result] = add,
        size: int = 0,
    ) -> Result:
        return cast(Result, self._blocks.fold(function, merge, size))

    def map(self, function: Callable[[Block], Block]) -> Source:
        blocks, sample = self._blocks.map(function), self._sample.map(function)
        return RemoteSource(blocks, self.rows, sample, (*self.steps, function))

    @contextmanager
    def spooled(self) -> Iterator[None]:
        from logitkit.design.spool import spooled

        blocks = self._blocks
        try:
            # Only plain `Chunks` are cached on disk. Dask caches or recomputes its own partitions,
            # perhaps in other processes.
            with spooled(blocks) if type(blocks) is Chunks else nullcontext(blocks) as self._blocks:
                yield
        finally:
            self._blocks = blocks

    def sample(self, rows: int) -> Source:
        # The stored sample was chosen to include the rare levels, which a subsample could lose. So
        # it is subsampled only if less than a third of its rows are wanted.
        return self._sample if 3 * rows >= self._sample.rows else self._sample.sample(rows)
