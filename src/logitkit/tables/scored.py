"""Copy table files with new columns added, in bounded memory."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence

import pandas as pd
import pyarrow as pa

from logitkit.errors import DataError, naming, warn
from logitkit.tables.file_chunk import CHUNK_ROWS
from logitkit.tables.files import describe, read_chunks
from logitkit.tables.options import ColumnRequest, ReadOptions, supplied_elsewhere
from logitkit.tables.writers import Part, as_arrow, write_parts
from logitkit.text import fold, preview


def write_scored(
    sources: Sequence[str | os.PathLike[str]],
    destination: str | os.PathLike[str] | None,
    wanted: ColumnRequest,
    score: Callable[[pd.DataFrame], pd.DataFrame],
    options: ReadOptions | None = None,
    constants: Sequence[Mapping[str, tuple[str | None, object]]] = (),
) -> None:
    """Write the columns of `sources`, one file after another, and those that `score` returns.

    `score` gets the wanted columns of one chunk at a time. `destination` is Parquet if its name
    says so and otherwise CSV; None is standard output. Nothing is written unless all succeeds.
    `constants` has, for each source, the text and the value of columns that it may lack.
    """

    def parts() -> Iterator[Part]:
        own: list[str] | None = None
        names: list[str] | None = None
        for source, known in zip(sources, constants or [{}] * len(sources), strict=True):
            asked = supplied_elsewhere(known, wanted, options or ReadOptions())
            for chunk in read_chunks(source, *asked, CHUNK_ROWS, True):
                table = chunk.original
                assert table is not None
                verbatim = table.num_columns if chunk.from_csv else 0
                for name, (text, value) in known.items():
                    if fold(name) not in map(fold, table.column_names):
                        cells = pa.repeat(pa.scalar(text, pa.string()), len(table))
                        table = table.append_column(name, cells)
                        if name in wanted.columns:
                            chunk.frame[name] = value  # type: ignore[call-overload]
                own = own or table.column_names
                with naming(describe(source)):
                    table, new = _arranged(table, own), score(chunk.frame)
                names = names or _free_names([str(name) for name in new.columns], own)
                for position, name in enumerate(names):
                    table = table.append_column(name, as_arrow(new.iloc[:, position]))
                yield Part(table, verbatim)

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
            warn(message)
        names.append(free)
    return names
