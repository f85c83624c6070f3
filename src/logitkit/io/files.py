"""Open a table file, tell its format, and name the file in whatever goes wrong."""

import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from logitkit.errors import DataError
from logitkit.io.chunks import Chunk, Section
from logitkit.io.options import ReadOptions, Wanted
from logitkit.io.sheets import sheet_chunks

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def describe(path: str | os.PathLike[str]) -> str:
    """Name a source for a message."""
    return "standard input" if os.fspath(path) == "-" else repr(os.fspath(path))


def read_chunks(
    path: str | os.PathLike[str],
    wanted: Wanted,
    options: ReadOptions,
    size: int | None,
    originals: bool = False,
    section: Section | None = None,
) -> Iterator[Chunk]:
    """Yield at least one chunk, of up to `size` rows or else of all. Errors name the file.

    The first chunk in which a column has values settles what it holds, and a later value that
    contradicts this is an error. Until then the column is all NaN. A column of numbers is int64
    in chunks where all are whole, and float64 in others. A workbook comes as one chunk.
    """
    try:
        with _seekable(path) as file:
            with file.open("rb") as stream:
                signature = stream.read(4)
            if signature == b"PAR1" or file.suffix.lower() == ".parquet":
                from logitkit.io.parquet import parquet_chunks

                yield from parquet_chunks(file, wanted, options, size, originals, section)
            elif signature in _WORKBOOK_SIGNATURES:
                from logitkit.io.workbook import read_workbook

                sheet = read_workbook(file, wanted, options)
                yield from sheet_chunks(sheet, wanted, options, None, originals)
            else:
                from logitkit.io.delimited import open_delimited

                with open_delimited(file, wanted, options) as sheet:
                    yield from sheet_chunks(sheet, wanted, options, size, originals)
    except DataError as error:
        raise DataError(f"In {describe(path)}: {error}") from error.__cause__
    except (OSError, EOFError, ValueError, zlib.error, pa.ArrowException) as error:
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
