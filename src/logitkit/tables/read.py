"""Get a pandas frame from any table: one in memory, a whole file, or a file in chunks."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from logitkit.errors import DataError, missing_extra
from logitkit.lazy import LazyModule
from logitkit.limits import COEFFICIENTS
from logitkit.tables.atomic import protect
from logitkit.tables.codebooks import decode_columns
from logitkit.tables.formats import format_of, regular_file
from logitkit.tables.memory import may_be_rounded, memory_to_frame
from logitkit.tables.request import (
    ColumnRequest,
    FileChunk,
    FileRequest,
    ReadOptionError,
    ReadOptions,
)

# Each reader, with the libraries that it needs, is imported when a file of its format is first
# read.
delimited, readstat, sheets, typed, workbook = (
    LazyModule(f"logitkit.tables.{name}")
    for name in ("delimited", "readstat", "sheets", "typed", "workbook")
)
# The text and the value of each column that is the same in every row of a file.
Constants = Mapping[str, tuple[str | None, Any]]

# The errors that libraries raise for a damaged or unreadable file.
_DAMAGE = (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, pa.ArrowException)


def as_frame(data: Any, wanted: ColumnRequest, options: ReadOptions | None = None) -> pd.DataFrame:
    """Return the wanted columns of a table in memory or of a file (``-`` is standard input).

    A pandas frame that has those columns is returned as it is. Only files are cleaned. A caller
    that gives no `options` has no such keywords, so advice about them points to `read_table`.
    """
    if not isinstance(data, str | os.PathLike):
        frame = memory_to_frame(data, wanted)
        return decode_columns(frame, wanted.used_codebooks) if wanted.codebooks else frame
    return read_whole(data, wanted, options).frame


def read_whole(
    data: str | os.PathLike[str], wanted: ColumnRequest, options: ReadOptions | None
) -> FileChunk:
    """Read a file as one chunk, whose `rows` are numbered from 1 if the format has no numbers."""
    try:
        (chunk,) = read_chunks(data, wanted, options or ReadOptions(), size=None)
    except ReadOptionError as error:
        if options is not None:
            raise
        needs_all = wanted.others or error.option == "names"
        columns = "" if needs_all else f", columns={list(wanted.columns)!r}"
        call = f"lk.read_table({os.fspath(data)!r}{columns})"
        raise DataError(f"{error} Add that to {call}, and use its result.") from None
    if not len(chunk.frame):
        raise DataError(f"In {describe(data)}: There are column names, but no rows of data.")
    return chunk._replace(rows=range(1, len(chunk.frame) + 1)) if chunk.rows is None else chunk


def read_table(
    path: str | os.PathLike[str], columns: Sequence[str] | None = None, **options: Any
) -> pd.DataFrame:
    """Read a text, xlsx, Parquet, SPSS, Stata or SAS file, or say what is ambiguous in it.

    The delimiter, encoding, header row, sheet, decimal mark and date format are worked out from
    the file. Where it leaves one open, a `DataError` names the option that settles it:
    `delimiter`, `decimal`, `encoding`, `sheet`, `header_row`, `na` (more spellings of a
    missing value), `na_in` (the same, by column), `levels` (spellings such as ``NA`` that are real
    values), `text` (columns to keep as text), `skip_footer`, `date_format`, `names` (for a file
    without a header), `row_names` or `unweighted`. With `columns`, only those are read and checked.

    Text may be split by commas, tabs, semicolons or pipes, or be aligned with spaces. Columns with
    neither name nor values are skipped. A workbook's column in the format ``[h]:mm`` is a duration.
    """
    settings = ReadOptions.from_keywords(options)
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"read_table needs the path of a file, not {type(path).__name__}.")
    names = (columns,) if isinstance(columns, str) else tuple(columns or ())
    return as_frame(path, ColumnRequest(names, others=not names, row_names=True), settings)


def describe(path: str | os.PathLike[str]) -> str:
    """Name a source for a message."""
    return "standard input" if os.fspath(path) == "-" else repr(os.fspath(path))


def read_chunks(
    path: str | os.PathLike[str],
    wanted: ColumnRequest,
    options: ReadOptions,
    size: int | None,
    originals: bool = False,
    groups: range | None = None,
    constants: Constants | None = None,
) -> Iterator[FileChunk]:
    """Yield at least one chunk, of up to `size` rows or else of all. Errors name the file.

    The first chunk in which a column has values settles what it holds, and a later value that
    contradicts this is an error. Until then the column is all NaN. A column of numbers is int64
    in chunks where all are whole, and float64 in others. A workbook comes as one chunk.
    `groups` are the row groups to read of a Parquet file. `constants` fill columns that it lacks.
    """
    constants = constants or {}

    def own(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in constants)

    supplied = [name for name in constants if name in wanted.named]
    wanted = replace(wanted, columns=own(wanted.columns), excluded=own(wanted.excluded))
    wanted = replace(wanted, optional=(*wanted.optional, *supplied))
    options = replace(options, text=own(options.text))
    codebooks = wanted.used_codebooks
    untyped = [name for name in codebooks if not options.keeps_as_text(name)]
    protect(path)
    try:
        with ExitStack() as stack:
            file = regular_file(path, stack)
            kind = format_of(file, bool(options.delimiter or options.header_row))
            request = FileRequest(wanted, options, None if kind == "workbook" else size, originals)
            if kind == "parquet":
                chunks = typed.parquet_chunks(file, request, groups)
            elif kind == "workbook":
                chunks = sheets.sheet_chunks(workbook.read_workbook(file, wanted, options), request)
            elif kind == "text":
                sheet = stack.enter_context(delimited.open_delimited(file, wanted, options))
                chunks = sheets.sheet_chunks(sheet, request)
            else:
                chunks = readstat.readstat_chunks(file, kind, request)
            for chunk in stack.enter_context(closing(chunks)):
                for name in supplied:
                    if name not in chunk.frame:
                        chunk.frame[name] = constants[name][1]
                yield chunk._replace(frame=decode_columns(chunk.frame, codebooks, untyped))
    except DataError as error:
        error.args = (f"In {describe(path)}: {error}",)
        raise
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or incomplete ({error})"
        raise DataError(f"Cannot read {describe(path)}: {reason}.") from error


def is_libsvm(path: str | os.PathLike[str]) -> bool:
    """Say whether the name of `path` marks it as LIBSVM text, compressed or not."""
    return bool(re.search(r"(?i)\.(libsvm|svm|svmlight)(\.gz|\.bz2)?$", os.fspath(path)))


def read_libsvm(path: str | os.PathLike[str], columns: int | None = None) -> tuple[Any, Any]:
    """Return a file's features as a CSR matrix, and its labels.

    Index ``j`` is always column ``j``, so a file that counts from 1 has an empty column 0.
    Guessing the base from each file would shift the columns of one that happens to lack index 0.
    At prediction, `columns` is the fitted width. Any past it were zero in every fitted row,
    so they have no coefficient and are dropped.
    """
    try:
        from sklearn.datasets import load_svmlight_file
    except ImportError as error:
        raise missing_extra("Reading LIBSVM files", "sklearn") from error

    protect(name := os.fspath(path))
    try:
        features, labels = load_svmlight_file(os.path.expanduser(name), zero_based=True)
    except (OSError, EOFError, ValueError, OverflowError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {name!r} as LIBSVM text: {reason}.") from error
    if not len(labels):
        raise DataError(f"In {name!r}: There are no rows of data.")
    if columns is not None:
        features.resize(len(labels), columns)
    elif features.shape[1] > COEFFICIENTS:
        raise DataError(
            f"In {name!r}: Feature index {features.shape[1] - 1:,} is past the limit of "
            f"{COEFFICIENTS:,} columns. Number the features consecutively."
        )
    whole = not may_be_rounded(labels) and (labels == np.rint(labels)).all()
    return features, labels.astype(np.int64) if whole else labels
