"""Get a pandas frame from any table: one in memory, a whole file, or a file in chunks."""

import os
from collections.abc import Sequence
from typing import Any

import pandas as pd

from logitkit.errors import DataError
from logitkit.tables.memory import memory_to_frame
from logitkit.tables.options import ColumnRequest, ReadOptions


def as_frame(data: Any, wanted: ColumnRequest, options: ReadOptions | None = None) -> pd.DataFrame:
    """Return the wanted columns of a table in memory or of a file (``-`` is standard input).

    A pandas frame that has those columns is returned as it is. Only files are cleaned.
    """
    if not isinstance(data, str | os.PathLike):
        return memory_to_frame(data, wanted)
    from logitkit.tables.files import describe, read_chunks

    try:
        (chunk,) = read_chunks(data, wanted, options or ReadOptions(), size=None)
    except DataError as error:
        if options is None and "(--" in str(error):  # the caller has no such keyword
            columns = "" if wanted.others else f", columns={list(wanted.columns)!r}"
            if "(--names" in str(error):
                columns = ""
            call = f"lk.read_table({os.fspath(data)!r}{columns})"
            raise DataError(f"{error} In Python, add that to {call}, and use its result.") from None
        raise
    if not len(chunk.frame):
        raise DataError(f"In {describe(data)}: There are column names, but no rows of data.")
    return chunk.frame


def read_table(
    path: str | os.PathLike[str], columns: Sequence[str] | None = None, **options: Any
) -> pd.DataFrame:
    """Read a text, xlsx, Parquet, SPSS, Stata or SAS file, or say what is ambiguous in it.

    The delimiter, encoding, header row, sheet, decimal mark and date format are worked out from
    the file. Where it leaves one open, a `DataError` names the option that settles it:
    `delimiter`, `decimal`, `encoding`, `sheet`, `header_row`, `na` (more spellings of a
    missing value), `levels` (spellings such as ``NA`` that are real values), `text` (columns to
    keep as text), `skip_footer`, `date_format` or `names` (for a file without a header). With
    `columns`, only those are read and checked.
    """
    settings = ReadOptions.from_keywords(options)
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"read_table needs the path of a file, not {type(path).__name__}.")
    names = (columns,) if isinstance(columns, str) else tuple(columns or ())
    return as_frame(path, ColumnRequest(names, others=not names, row_names=True), settings)
