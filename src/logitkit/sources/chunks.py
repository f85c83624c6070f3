"""Data too large to hold, as parts (files, partitions) that each yield chunks on demand.

Each part is folded by itself and the parts are then folded in order, so the result is the same
wherever and whenever each of them ran.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

from logitkit.errors import naming
from logitkit.sources.threads import in_order

# Each part that is being read has a chunk in memory, however many cores there are.
PARTS_AT_ONCE = 4

Step = Callable[[Any], Any]
Merge = Callable[[Any, Any], Any]


class Piece(NamedTuple):
    """One chunk, and where it is from."""

    value: Any
    origin: str  # for messages
    part: int
    number: int  # within the part, from 0


Part = Iterable[Piece]


@dataclass(frozen=True)
class Chunks:
    """Parts that this process reads afresh for every fold."""

    parts: Sequence[Any]
    steps: tuple[Step, ...] = ()

    @property
    def may_change(self) -> bool:
        """A file of a scan checks its own size and time at every read."""
        return False

    def map(self, step: Step) -> Self:
        """Apply `step` to each chunk as it is read. It returns None to leave a chunk out."""
        return replace(self, steps=(*self.steps, step))

    def held(self, count_bytes: Callable[[Any], int]) -> Self:
        """Keep the chunks as they now are, if there is somewhere to keep them."""
        return self

    def fold(self, function: Step, merge: Merge, size: int = 0) -> Any:
        """Fold `function` of every chunk, whose result has about `size` numbers; None if none."""
        return self.fold_pieces(partial(_of_value, function), merge, size)

    def fold_pieces(
        self,
        function: Callable[[Piece], Any],
        merge: Merge,
        size: int = 0,
        report: Callable[[str], None] | None = None,
    ) -> Any:
        def results() -> Iterator[Piece]:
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


def after_steps(steps: Iterable[Step], part: Part) -> Iterator[Piece]:
    for piece in part:
        value = piece.value
        with naming(piece.origin):
            for step in steps:
                value = None if value is None else step(value)
        if value is not None:
            yield piece._replace(value=value)


def _of_value(function: Step, piece: Piece) -> Any:
    return function(piece.value)


def _fold_part(
    steps: tuple[Step, ...], function: Callable[[Piece], Any], merge: Merge, part: Part
) -> Piece | None:
    def result(piece: Piece) -> Piece:
        with naming(piece.origin):
            return piece._replace(value=function(piece))

    return _merged(merge, map(result, after_steps(steps, part)))


def _merged(merge: Merge, results: Iterator[Piece]) -> Piece | None:
    if (first := next(results, None)) is None:
        return None
    total = first.value
    for later in results:
        with naming(later.origin):
            total = merge(total, later.value)
    return first._replace(value=total)
