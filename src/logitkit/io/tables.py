"""Get a pandas frame from any table: one in memory, a whole file, or a file in chunks."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from logitkit.errors import DataError
from logitkit.io.memory import memory_to_frame
from logitkit.io.options import ReadOptions, Wanted

__all__ = ["ReadOptions", "Wanted", "as_frame", "iter_frames", "read_table"]

CHUNK_ROWS = 131_072


def as_frame(data: Any, wanted: Wanted, options: ReadOptions | None = None) -> pd.DataFrame:
    """Return the wanted columns of a table in memory or of a file (``-`` is standard input).

    A pandas frame that has those columns is returned as it is. Only files are cleaned.
    """
    if not isinstance(data, str | os.PathLike):
        return memory_to_frame(data, wanted)
    from logitkit.io.files import describe, read_chunks

    try:
        (chunk,) = read_chunks(data, wanted, options or ReadOptions(), size=None)
    except DataError as error:
        if options is None and "(--" in str(error):  # the caller has no such keyword
            where = (
                "In Python, give that to lk.read_table(path, columns=[...]), and use its result."
            )
            raise DataError(f"{error} {where}") from None
        raise
    if not len(chunk.frame):
        raise DataError(f"In {describe(data)}: There are column names, but no rows of data.")
    return chunk.frame


def read_table(
    path: str | os.PathLike[str], columns: Sequence[str] | None = None, **options: Any
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx or Parquet file as people save it, or say what is ambiguous in it.

    The delimiter, encoding, header row, sheet, decimal mark and date format are worked out from
    the file. Where it leaves one open, a `DataError` names the option that settles it:
    `delimiter`, `decimal`, `encoding`, `sheet`, `header_row`, `na` (more spellings of a
    missing value), `levels` (spellings such as ``NA`` that are real values), `text` (columns to
    keep as text), `skip_footer` or `date_format`. With `columns`, only those are read and checked.
    """
    settings = ReadOptions.from_keywords(options)
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"read_table needs the path of a file, not {type(path).__name__}.")
    names = (columns,) if isinstance(columns, str) else tuple(columns or ())
    return as_frame(path, Wanted(names, others=not names), settings)


def iter_frames(
    path: str | os.PathLike[str],
    wanted: Wanted,
    options: ReadOptions | None = None,
    rows: int = CHUNK_ROWS,
) -> Iterator[pd.DataFrame]:
    """Yield a file's wanted columns in frames of up to `rows` rows, in bounded memory.

    The first chunk in which a column has values settles what it holds, and a later value that
    contradicts this is an error. Until then the column is all NaN. A column of numbers is int64
    in chunks where all are whole, and float64 in others. A workbook comes as one frame.
    """
    from logitkit.io.files import read_chunks

    if rows < 1:
        raise DataError(f"A chunk must have at least one row, not {rows}.")
    for chunk in read_chunks(path, wanted, options or ReadOptions(), rows):
        if len(chunk.frame):
            yield chunk.frame
