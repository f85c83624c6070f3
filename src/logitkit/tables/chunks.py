"""Data as parts (files, partitions) that each yield chunks on demand.

Each part is folded by itself and the parts are then folded in order, so the result is the same
wherever and whenever each of them ran.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

from logitkit.errors import naming
from logitkit.threads import in_order

# No more parts than this are read at once, because each holds a chunk in memory.
PARTS_AT_ONCE = 4

# The key in a frame's `attrs` of the columns that its file gives as percentages.
PERCENTAGES = "logitkit percentages"

Step = Callable[[Any], Any]
Merge = Callable[[Any, Any], Any]
Report = Callable[[str], None] | None


class Chunk(NamedTuple):
    """One chunk, and where it is from."""

    value: Any
    origin: str  # where the chunk came from, as messages describe it
    part: int
    number: int  # the chunk's place within its part, counted from 0


Part = Iterable[Chunk]


@dataclass(frozen=True)
class Chunks:
    """Parts that this process reads afresh for every fold."""

    parts: Sequence[Any]
    steps: tuple[Step, ...] = ()

    @property
    def kept(self) -> Any:
        """The one chunk, if the data is in memory."""
        return None

    @property
    def may_change(self) -> bool:
        """Whether the rows could change unnoticed. A scan checks its files at every read."""
        return False

    def map(self, step: Step) -> Self:
        """Apply `step` to each chunk as it is read. It returns None to leave a chunk out."""
        return replace(self, steps=(*self.steps, step))

    def held(self, count_bytes: Callable[[Any], int]) -> Self:
        """Keep the chunks, after the steps so far, in a cluster's memory if there is a cluster."""
        return self

    def fold(self, function: Step, merge: Merge, size: int = 0) -> Any:
        """Apply `function` to each chunk and merge the results. With no chunks, return None.

        `size` is about how many numbers one result holds.
        """
        return self.fold_chunks(lambda chunk: function(chunk.value), merge, size)

    def fold_chunks(
        self, function: Step, merge: Merge, size: int = 0, report: Report = None
    ) -> Any:
        def results() -> Iterator[Chunk]:
            job = partial(_fold_part, self.steps, function, merge)
            for done, result in enumerate(self._run(job, size), 1):
                if report:
                    report(f"part {done:,} of {len(self.parts):,}")
                if result is not None:
                    yield result

        total = _merged(merge, results())
        return None if total is None else total.value

    def _run(self, job: Callable[[Part], Any], size: int) -> Iterator[Any]:
        for first in range(0, len(self.parts), PARTS_AT_ONCE):
            yield from in_order(job, self.parts[first : first + PARTS_AT_ONCE], size)


class KeptChunk(Chunks):
    """Data in memory, which is the one item of `parts`."""

    @property
    def kept(self) -> Any:
        return self.parts[0]

    def fold_chunks(
        self, function: Step, merge: Merge, size: int = 0, report: Report = None
    ) -> Any:
        return function(Chunk(self.kept, "", 0, 0))


def after_steps(steps: Iterable[Step], part: Part) -> Iterator[Chunk]:
    for chunk in part:
        value = chunk.value
        with naming(chunk.origin):
            for step in steps:
                value = None if value is None else step(value)
        if value is not None:
            yield chunk._replace(value=value)


def _fold_part(steps: Iterable[Step], function: Step, merge: Merge, part: Part) -> Chunk | None:
    def result(chunk: Chunk) -> Chunk:
        with naming(chunk.origin):
            return chunk._replace(value=function(chunk))

    return _merged(merge, map(result, after_steps(steps, part)))


def _merged(merge: Merge, results: Iterator[Chunk]) -> Chunk | None:
    if (first := next(results, None)) is None:
        return None
    total = first.value
    for later in results:
        with naming(later.origin):
            total = merge(total, later.value)
    return first._replace(value=total)
