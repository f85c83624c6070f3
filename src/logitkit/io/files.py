"""Read a table file of any supported format in chunks, each as it was written and as a frame."""

import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logitkit.errors import DataError
from logitkit.io import cells
from logitkit.io.arrow import is_text, to_column
from logitkit.io.columns import ColumnReader, decimal_marks
from logitkit.io.header import fold, select_columns, tidy
from logitkit.io.numbers import NumberReader
from logitkit.io.options import ReadOptions, Wanted

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Chunk:
    """Some rows of a file: the wanted columns, converted, and if asked for, all as written.

    `from_csv` says that the text in `original` was in a CSV or TSV file already.
    """

    frame: pd.DataFrame
    original: pa.Table | None
    from_csv: bool = False


def describe(path: str | os.PathLike[str]) -> str:
    """Name a source for a message."""
    return "standard input" if os.fspath(path) == "-" else repr(os.fspath(path))


def read_chunks(
    path: str | os.PathLike[str],
    wanted: Wanted,
    options: ReadOptions,
    size: int | None,
    originals: bool = False,
) -> Iterator[Chunk]:
    """Yield at least one chunk, of up to `size` rows or else of all. Errors name the file."""
    try:
        with _seekable(path) as file:
            with file.open("rb") as stream:
                signature = stream.read(4)
            if signature == b"PAR1" or file.suffix.lower() == ".parquet":
                yield from _parquet_chunks(file, wanted, options, size, originals)
            elif signature in _WORKBOOK_SIGNATURES:
                from logitkit.io.workbook import read_workbook

                sheet = read_workbook(file, wanted, options)
                yield from _sheet_chunks(sheet, wanted, options, None, originals)
            else:
                from logitkit.io.delimited import open_delimited

                with open_delimited(file, wanted, options) as sheet:
                    yield from _sheet_chunks(sheet, wanted, options, size, originals)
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


def _sheet_chunks(
    sheet: cells.Sheet, wanted: Wanted, options: ReadOptions, size: int | None, originals: bool
) -> Iterator[Chunk]:
    width = len(sheet.header)
    names = [tidy(name) or f"column_{at}" for at, name in enumerate(sheet.header, 1)]
    unnamed = {at for at, name in enumerate(sheet.header) if not name.strip()}
    chosen = select_columns(names, wanted)
    select_columns(names, Wanted(tuple(options.text)))  # a misspelt name must not pass unnoticed
    marks = decimal_marks(cells.transpose(sheet.sample, width)) if not options.decimal else set()
    readers = {
        name: ColumnReader(
            name, wanted, options, NumberReader(options.decimal, sheet.delimiter, marks), False
        )
        for name in chosen
    }
    needed = [cells.ROW, *map(str, chosen.values()), *map(cells.stored_numbers, chosen.values())]
    keep = None if originals else list(dict.fromkeys(needed))
    totals = _RunningTotals()
    empty: set[int] | None = None

    for chunk, last in cells.data_rows(sheet, options.skip_footer, size, keep):
        rows = chunk[cells.ROW].to_numpy()
        present = set(chunk.column_names)
        if empty is None:
            empty = {at for at in unnamed if str(at) in present and not _filled(chunk, at).any()}
        for at in empty:
            if (filled := _filled(chunk, at)).any():
                raise DataError(
                    f"Column {at + 1} has no name, and no value before row {rows[filled][0]}. "
                    "Give it a name."
                )
        columns = {}
        for name, at in chosen.items():
            if at not in empty:
                key = cells.stored_numbers(at)
                stored = chunk[key].combine_chunks() if key in present else None
                columns[name] = readers[name].read(_as_text(chunk[str(at)]), rows, stored)
        frame = pd.DataFrame(columns, index=pd.RangeIndex(len(chunk)), copy=False)
        if options.skip_footer is None:
            totals.add(frame, rows, last)
        original = None
        if originals:
            shown = [at for at in range(width) if at not in empty]
            original = chunk.select(shown).rename_columns([sheet.header[at] for at in shown])
        yield Chunk(frame, original, from_csv=sheet.delimiter is not None)


def _filled(chunk: pa.Table, position: int) -> Any:
    return np.asarray(pc.not_equal(pc.utf8_trim_whitespace(chunk[str(position)]), ""), dtype=bool)


def _as_text(column: pa.ChunkedArray) -> pa.Array:
    return column.cast(pa.large_string()).combine_chunks()


class _RunningTotals:
    """Notices a last row that has no label but is the sum of the rows above it."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = {}
        self._terms: dict[str, int] = {}

    def add(self, frame: pd.DataFrame, rows: Any, last: bool) -> None:
        ends: dict[str, float] = {}
        for name, column in frame.items():
            if column.dtype.kind not in "if" or not len(column):
                continue
            key, values = str(name), column.to_numpy()
            finite = np.isfinite(values)
            with np.errstate(over="ignore", invalid="ignore"):
                total = float(np.sum(values, where=finite, dtype=np.float64))
            self._sums[key] = self._sums.get(key, 0.0) + total
            self._terms[key] = self._terms.get(key, 0) + int(np.count_nonzero(values[finite]))
            if last and finite[-1] and values[-1]:
                ends[key] = float(values[-1])
        sums = [name for name, end in ends.items() if abs(self._sums[name] / end - 2) < 1e-6]
        # Among a few small numbers, one can be the sum of the others by chance.
        terms = sum(self._terms[name] - 1 for name in sums)
        if sums and len(sums) == len(ends) and terms >= (4 if frame.iloc[-1].isna().any() else 8):
            raise cells.totals_error(rows[-1], f"in column {sums[0]!r} it is the sum of the rest")


def _parquet_chunks(
    path: Path, wanted: Wanted, options: ReadOptions, size: int | None, originals: bool
) -> Iterator[Chunk]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(
        path, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
    ) as file:
        schema = file.schema_arrow
        # pandas stores an unnamed index as a column, which is no variable.
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        chosen = {name: names[at] for name, at in select_columns(names, wanted).items()}
        needed = names if originals else list(dict.fromkeys(chosen.values()))
        readers = {
            name: ColumnReader(
                name, wanted, options, NumberReader(options.decimal, ",", set()), True
            )
            for name in chosen
        }
        whole = size is None or not file.metadata.num_rows
        tables = [file.read(needed)] if whole else file.iter_batches(size, columns=needed)
        start = 1
        for batch in tables:
            table = batch if whole else pa.Table.from_batches([batch])
            rows = np.arange(start, start + len(table))
            start += len(table)
            columns = {
                name: readers[name].read(_as_text(table[stored]), rows, None)
                if _needs_reading(name, table[stored], wanted)
                else to_column(name, table[stored])
                for name, stored in chosen.items()
            }
            frame = pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)
            yield Chunk(frame, table if originals else None)


def _needs_reading(name: str, column: pa.ChunkedArray, wanted: Wanted) -> bool:
    """Say whether a Parquet column goes through the rules for text, or is taken as it is."""
    kind = column.type
    if pa.types.is_integer(kind):
        return any(isinstance(level, str) for level in wanted.levels.get(name, ()))
    if pa.types.is_dictionary(kind) and is_text(kind.value_type) and name == wanted.response:
        labels = {label for part in column.chunks for label in part.dictionary.to_pylist()}
        return name in wanted.levels or len(set(map(fold, labels))) < len(labels)
    return is_text(kind)
