"""Parts that Dask computes. On a cluster they stay on the workers, and only results travel."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from logitkit.errors import DataError, missing_extra
from logitkit.sources.chunks import Chunks, Part, Piece, Step, after_steps

# The results of one round of tasks are in this process together, before they are added up.
WAITING_NUMBERS = 30_000_000
FEWEST_TASKS = 16


def import_dask() -> Any:
    try:
        import dask
    except ImportError:
        raise missing_extra("Fitting on Dask", "dask") from None
    return dask


def literal(value: Any) -> Any:
    """Put `value` in a graph, without Dask searching or hashing it."""
    return import_dask().delayed(value, pure=False, traverse=False)


def task(function: Callable[..., Any], *inputs: Any) -> Any:
    return literal(function)(*inputs)


def current_client() -> Any:
    """Return the client that Dask would compute with, or None if it would use this process."""
    scheduler = getattr(import_dask().base.get_scheduler(), "__self__", None)
    return scheduler if hasattr(scheduler, "submit") else None


@dataclass(frozen=True)
class DaskChunks(Chunks):
    """Each of `parts` is delayed. Without a `client`, every fold computes them afresh."""

    client: Any = None

    @property
    def may_change(self) -> bool:
        return self.client is None

    def held(self, count_bytes: Callable[[Any], int]) -> Self:
        if self.client is None:
            return self
        # Computed rather than scattered, so that what a lost worker held can be made again.
        hold = partial(_Held, self.steps, count_bytes)
        parts = self._open_client().persist([task(hold, part) for part in self.parts])
        return replace(self, parts=parts, steps=())

    def _run(self, job: Callable[[Part], Any], size: int) -> Iterator[Any]:
        count = max(FEWEST_TASKS, WAITING_NUMBERS // max(size, 1))
        for first in range(0, len(self.parts), count):
            tasks = [task(job, part) for part in self.parts[first : first + count]]
            if self.client is None:
                yield from import_dask().compute(*tasks)
            else:
                yield from self._open_client().compute(tasks, sync=True, optimize_graph=False)

    def _open_client(self) -> Any:
        if self.client.status != "running":
            raise DataError(
                "The Dask client is closed, and the training rows went with it. Keep it open until "
                "you have called `summary` or `save`, since standard errors need the rows."
            )
        return self.client


class _Held:
    """A part in a worker's memory. Dask goes by its size to spill it, and to leave it in place."""

    def __init__(
        self, steps: tuple[Step, ...], count_bytes: Callable[[Any], int], part: Part
    ) -> None:
        self._pieces = list(after_steps(steps, part))
        self._bytes = sum(count_bytes(piece.value) for piece in self._pieces)

    def __iter__(self) -> Iterator[Piece]:
        return iter(self._pieces)

    def __sizeof__(self) -> int:
        return self._bytes
