"""Share the blocks or the columns of a large table among threads."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from logitkit.threads import in_order, parallel

Item = TypeVar("Item")
Result = TypeVar("Result")

# For fewer cells than this, starting a thread takes longer than it saves.
_FEWEST_SHARED_CELLS = 100_000


def in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], cells: int
) -> list[Result]:
    """Return `function` of each item, in order. The items hold about this many `cells` in all."""
    if cells < _FEWEST_SHARED_CELLS or len(items) < 2:
        return list(map(function, items))
    with parallel():
        return list(in_order(function, items))
