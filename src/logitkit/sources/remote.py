"""Blocks that are read from files or held on a cluster, with a sample of them in memory."""

from collections.abc import Callable
from typing import cast

from logitkit.design.block import Block
from logitkit.sources.base import Result, Source, add
from logitkit.sources.chunks import Chunks


class RemoteSource(Source):
    is_remote = True

    def __init__(self, blocks: Chunks, rows: int, sample: Source) -> None:
        self._blocks, self._sample = blocks, sample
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
        return RemoteSource(self._blocks.map(function), self.rows, self._sample.map(function))

    def sample(self, rows: int) -> Source:
        # Sampling again would lose the rare levels, which is not worth a small saving.
        return self._sample if 3 * rows >= self._sample.rows else self._sample.sample(rows)
