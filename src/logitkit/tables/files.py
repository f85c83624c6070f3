"""Open a table file, tell its format, and name the file in whatever goes wrong."""

import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from logitkit.errors import DataError
from logitkit.tables.file_chunk import FileChunk, Section
from logitkit.tables.formats import format_of, zipped_table
from logitkit.tables.options import ColumnRequest, ReadOptions
from logitkit.tables.sheets import sheet_chunks

_DAMAGE = (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, pa.ArrowException)


def describe(path: str | os.PathLike[str]) -> str:
    """Name a source for a message."""
    return "standard input" if os.fspath(path) == "-" else repr(os.fspath(path))


def read_chunks(
    path: str | os.PathLike[str],
    wanted: ColumnRequest,
    options: ReadOptions,
    size: int | None,
    originals: bool = False,
    section: Section | None = None,
) -> Iterator[FileChunk]:
    """Yield at least one chunk, of up to `size` rows or else of all. Errors name the file.

    The first chunk in which a column has values settles what it holds, and a later value that
    contradicts this is an error. Until then the column is all NaN. A column of numbers is int64
    in chunks where all are whole, and float64 in others. A workbook comes as one chunk.
    """
    try:
        with _seekable(path) as given, _unzipped(given) as file:
            kind = format_of(file, bool(options.delimiter or options.header_row))
            if kind == "parquet":
                from logitkit.tables.parquet import parquet_chunks

                yield from parquet_chunks(file, wanted, options, size, originals, section)
            elif kind == "workbook":
                from logitkit.tables.workbook import read_workbook

                sheet = read_workbook(file, wanted, options)
                yield from sheet_chunks(sheet, wanted, options, None, originals)
            elif kind != "text":
                from logitkit.tables.labelled import labelled_chunks

                yield from labelled_chunks(file, kind, wanted, options, size, originals)
            else:
                from logitkit.tables.delimited import open_delimited

                with open_delimited(file, wanted, options) as sheet:
                    yield from sheet_chunks(sheet, wanted, options, size, originals)
    except DataError as error:
        raise DataError(f"In {describe(path)}: {error}") from error.__cause__
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or incomplete ({error})"
        raise DataError(f"Cannot read {describe(path)}: {reason}.") from error


@contextmanager
def _seekable(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a regular file with the content of `path`: a pipe can be read only once."""
    file = Path(os.path.expanduser(path))
    from_stdin = os.fspath(path) == "-"
    if not from_stdin and not file.is_fifo():
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "table")
        with copy.open("wb") as target:
            if from_stdin:
                shutil.copyfileobj(sys.stdin.buffer, target)
            else:
                with file.open("rb") as pipe:
                    shutil.copyfileobj(pipe, target)
        yield copy


@contextmanager
def _unzipped(path: Path) -> Iterator[Path]:
    """Yield `path`, or a copy of the table in it if it is a zip archive."""
    if (member := zipped_table(path)) is None:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path) as archive:
        try:
            table = archive.extract(member, folder)
        except NotImplementedError as error:
            raise DataError(f"This zip archive must be unpacked first: {error}.") from error
        yield Path(table)
