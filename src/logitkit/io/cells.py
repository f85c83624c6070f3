"""The cells of a text file or sheet before they have types, and which rows of them are data."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitkit.errors import DataError, plural
from logitkit.io.header import Rows
from logitkit.io.options import option

RowNumbers = NDArray[np.int64]

# A chunk of cells is an Arrow table with one text column per column of the file, named by
# position, and after them these two. Rows count from 1, as a spreadsheet shows them.
ROW = "row"
FIELDS = "fields"

SAMPLE_ROWS = 1_000
_FOOTER_ROWS = 3
_TOTALS_LABEL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal|somme|suma|average|mean)"
    r"\s*(\(.*\))?\s*:?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Sheet:
    """A header, a sample of the rows below it, and all those rows in chunks.

    `delimiter` is None for a workbook. Its chunks have a further column, named by
    `stored_numbers`, for each column in which cells were stored as numbers.
    """

    header: Sequence[str]
    sample: Rows
    chunks: Iterator[pa.Table]
    delimiter: str | None


def stored_numbers(position: int) -> str:
    """Name the column of a chunk that holds a workbook's own numbers for a column of cells."""
    return f"number {position}"


def make_chunk(columns: Sequence[Any], first_row: int, fields: Sequence[int] | None) -> pa.Table:
    """Build a chunk from columns of text and, if rows differ in that, each row's field count."""
    count = len(columns[0])
    counts = np.full(count, len(columns)) if fields is None else np.array(fields)
    return pa.table(
        [*columns, np.arange(first_row, first_row + count), counts.astype(np.int32)],
        names=[*map(str, range(len(columns))), ROW, FIELDS],
    )


def transpose(rows: Rows, width: int) -> list[pa.Array]:
    """Turn rows into `width` columns of text, padding short rows and cutting long ones."""
    columns = zip_longest([""] * width, *(row[:width] for row in rows), fillvalue="")
    return [pa.array(column[1:], pa.string()) for column in columns]


def data_rows(
    sheet: Sheet, skip_footer: int | None, size: int | None, keep: Sequence[str] | None = None
) -> Iterator[tuple[pa.Table, bool]]:
    """Yield the data in chunks of `size` rows, each with whether it is the last.

    Empty rows and the footer are left out. A sheet without data gives one empty chunk. With
    `keep`, only those columns of the chunks are held, so that the others cost no memory.
    """
    width = len(sheet.header)
    held_back = (skip_footer or 0) + _FOOTER_ROWS
    recent = tail = make_chunk(transpose([], width), 1, None)
    ready: list[pa.Table] = []

    def release(chunk: pa.Table, last: bool) -> None:
        _check_fields(chunk, sheet, last)
        ready.append(chunk.select([n for n in keep if n in chunk.column_names]) if keep else chunk)

    for chunk in _without_empty_rows(sheet.chunks, width):
        recent = pa.concat_tables([tail, chunk]) if len(tail) else chunk
        cut = max(len(recent) - held_back, 0)
        tail = recent.slice(cut)
        release(recent.slice(0, cut), last=False)
        while size and sum(map(len, ready)) > size:
            joined = pa.concat_tables(ready)
            ready[:] = [joined.slice(size)]
            yield joined.slice(0, size), False

    if skip_footer is None and len(tail):
        _check_for_totals(recent, sheet.header)
    release(tail.slice(0, max(len(tail) - (skip_footer or 0), 0)), last=True)
    rest = pa.concat_tables(ready)
    while size and len(rest) > size:
        yield rest.slice(0, size), False
        rest = rest.slice(size)
    yield rest, True


def totals_error(row: int, evidence: str, footer_rows: int = 1) -> DataError:
    """Build the error for a row that seems to sum up the others."""
    return DataError(
        f"Row {row} looks like a row of totals: {evidence}. Pass "
        f"{option('skip_footer', footer_rows)} to leave it out, or {option('skip_footer', 0)} "
        "if it is data."
    )


def _without_empty_rows(chunks: Iterable[pa.Table], width: int) -> Iterator[pa.Table]:
    for chunk in chunks:
        empty = np.flatnonzero(_is_blank(chunk.column(0)))
        for position in range(1, width):
            if len(empty):
                empty = empty[_is_blank(chunk.column(position).take(empty))]
        if len(empty):
            keep = np.ones(len(chunk), dtype=bool)
            keep[empty] = chunk[FIELDS].to_numpy()[empty] > width
            chunk = chunk.filter(keep)
        yield chunk


def _is_blank(cells: pa.ChunkedArray) -> NDArray[np.bool_]:
    return np.asarray(pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)), dtype=bool)


def _check_fields(chunk: pa.Table, sheet: Sheet, last: bool) -> None:
    """Refuse a row with too few or too many fields, since its values may have shifted."""
    named = max(at for at, name in enumerate(sheet.header, 1) if name.strip())
    fields = chunk[FIELDS].to_numpy()
    wrong = np.flatnonzero((fields < named) | (fields > len(sheet.header)))
    if not len(wrong):
        return
    at = int(wrong[0])
    remedy = (
        f"Put quotes around values that contain {sheet.delimiter!r}."
        if fields[at] > named
        else "Write a separator for each empty value, and check that the file is complete."
    )
    if last:
        remedy += (
            f" If it is a note below the table, pass {option('skip_footer', len(chunk) - at)}."
        )
    raise DataError(
        f"Row {chunk[ROW][at].as_py()} has {plural(int(fields[at]), 'field')}, but the header has "
        f"{named}. It starts with {chunk.column(0)[at].as_py()[:40]!r}. {remedy}"
    )


def _check_for_totals(chunk: pa.Table, header: Sequence[str]) -> None:
    """Refuse a row near the end whose first word is one like Total that no earlier row has."""
    start = max(len(chunk) - _FOOTER_ROWS, 1)
    for at in range(start, len(chunk)):
        for name, column in zip(header, chunk.columns, strict=False):
            if not (cell := column[at].as_py()).strip():
                continue
            if _TOTALS_LABEL.fullmatch(cell.strip()) and pc.index(column, cell).as_py() == at:
                evidence = f"column {name.strip()!r} says {cell!r}"
                raise totals_error(chunk[ROW][at].as_py(), evidence, len(chunk) - at)
            if any(character.isalpha() for character in cell):
                break
