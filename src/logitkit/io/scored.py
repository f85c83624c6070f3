"""Copy table files with new columns added, in bounded memory."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence

import pandas as pd
import pyarrow as pa

from logitkit.errors import DataError, DataWarning, naming
from logitkit.io.chunks import CHUNK_ROWS
from logitkit.io.files import describe, read_chunks
from logitkit.io.header import fold
from logitkit.io.options import ReadOptions, Wanted
from logitkit.io.writers import Part, as_arrow, write_parts
from logitkit.text import preview


def write_scored(
    sources: Sequence[str | os.PathLike[str]],
    destination: str | os.PathLike[str] | None,
    wanted: Wanted,
    score: Callable[[pd.DataFrame], pd.DataFrame],
    options: ReadOptions | None = None,
) -> None:
    """Write the columns of `sources`, one file after another, and those that `score` returns.

    `score` gets the wanted columns of one chunk at a time. `destination` is Parquet if its name
    says so and otherwise CSV; None is standard output. Nothing is written unless all succeeds.
    """

    def parts() -> Iterator[Part]:
        own: list[str] | None = None
        names: list[str] | None = None
        for source in sources:
            for chunk in read_chunks(source, wanted, options or ReadOptions(), CHUNK_ROWS, True):
                assert chunk.original is not None
                own = own or chunk.original.column_names
                with naming(describe(source)):
                    table, new = _arranged(chunk.original, own), score(chunk.frame)
                names = names or _free_names([str(name) for name in new.columns], own)
                for position, name in enumerate(names):
                    table = table.append_column(name, as_arrow(new.iloc[:, position]))
                yield Part(table, len(own) if chunk.from_csv else 0)

    write_parts(parts(), destination)


def _arranged(table: pa.Table, names: list[str]) -> pa.Table:
    if table.column_names == names:
        return table
    if sorted(table.column_names) != sorted(set(names)):
        raise DataError(
            f"Its columns are {preview(table.column_names, 12)}, but the first file's are "
            f"{preview(names, 12)}. Score them separately."
        )
    return table.select(names)


def _free_names(new: list[str], existing: list[str]) -> list[str]:
    """Number each new name that is taken. Case is ignored, as it is when a file is read."""
    taken = set(map(fold, existing))
    names = []
    for name in new:
        free, number = name, 1
        while fold(free) in taken or free in names:
            number += 1
            free = f"{name}_{number}"
        if free != name:
            message = f"The data already has a column {name!r}, so the new one is named {free!r}."
            warnings.warn(message, DataWarning, stacklevel=2)
        names.append(free)
    return names
