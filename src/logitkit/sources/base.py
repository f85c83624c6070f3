"""What every source offers to the solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.block import Block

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
    # Whether rows that are not in memory could differ from one pass to the next, unnoticed.
    may_change = False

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
