"""Tables that are not in memory: files to be streamed, and Dask collections."""

from dataclasses import dataclass
from typing import Any

from logitkit.errors import DataError
from logitkit.tables.request import ReadOptions
from logitkit.text import preview


@dataclass(frozen=True, repr=False)
class Scan:
    """Files to be read in chunks, as one table. `logitkit.scan` makes one."""

    _paths: tuple[str, ...]
    _options: ReadOptions
    _client: Any = None

    def __repr__(self) -> str:
        return f"<logitkit scan of {preview(self._paths, 3)}>"


def is_dask(data: object) -> bool:
    return hasattr(type(data), "__dask_graph__")


def is_lazy(data: object) -> bool:
    return isinstance(data, Scan) or is_dask(data)


def require_in_memory(what: str, *given: object) -> None:
    for data in filter(is_lazy, given):
        remedy = (
            "Read a sample of them with lk.read_table. To score a file, run `logitkit predict`."
            if isinstance(data, Scan)
            else "Call .compute() on the Dask collection, or on a sample of it."
        )
        raise DataError(f"{what} needs the rows in memory, and cannot stream them. {remedy}")
