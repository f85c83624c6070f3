"""Copy a table file with new columns added, in bounded memory."""

import os
import warnings
from collections.abc import Callable, Iterator

import pandas as pd

from logitkit.errors import DataError, DataWarning
from logitkit.io.chunks import CHUNK_ROWS
from logitkit.io.header import fold
from logitkit.io.options import ReadOptions, Wanted


def write_scored(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str] | None,
    wanted: Wanted,
    score: Callable[[pd.DataFrame], pd.DataFrame],
    options: ReadOptions | None = None,
) -> int:
    """Write the columns of `source` and those that `score` returns; return the number of rows.

    `score` gets the wanted columns of one chunk at a time. `destination` is Parquet if its name
    says so and otherwise CSV; None is standard output. Nothing is written unless all succeeds.
    """
    from logitkit.io.files import read_chunks
    from logitkit.io.writers import Part, as_arrow, write_parts

    def parts() -> Iterator[Part]:
        names: list[str] | None = None
        for chunk in read_chunks(source, wanted, options or ReadOptions(), CHUNK_ROWS, True):
            assert chunk.original is not None
            new = score(chunk.frame)
            if len(new) != len(chunk.frame):
                raise DataError(f"Got {len(new):,} scores for {len(chunk.frame):,} rows.")
            table = chunk.original
            names = names or _free_names([str(name) for name in new.columns], table.column_names)
            verbatim = table.num_columns if chunk.from_csv else 0
            for position, name in enumerate(names):
                table = table.append_column(name, as_arrow(new.iloc[:, position]))
            yield Part(table, verbatim)

    return write_parts(parts(), destination)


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
