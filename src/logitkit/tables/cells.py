"""The cells of a text file or sheet before they have types, and which rows of them are data."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitkit.errors import DataError
from logitkit.tables.header import Rows
from logitkit.tables.options import option
from logitkit.tables.totals import FOOTER_ROWS, check_labels
from logitkit.text import plural

# A chunk of cells is an Arrow table with one text column per column of the file, named by
# position, and after them these two. Rows count from 1, as a spreadsheet shows them.
ROW = "row"
FIELDS = "fields"

SAMPLE_ROWS = 1_000


@dataclass(frozen=True)
class Sheet:
    """A header, a sample of the rows below it, and all those rows in chunks.

    `delimiter` is None for a workbook. Its chunks have a further column, named by
    `stored_numbers`, for each column of cells. `uncomputed` has the position and row of each
    formula whose value is not stored.
    """

    header: Sequence[str]
    sample: Rows
    chunks: Iterator[pa.Table]
    delimiter: str | None
    uncomputed: Sequence[tuple[int, int]] = ()

    @property
    def is_workbook(self) -> bool:
        return self.delimiter is None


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
    sheet: Sheet,
    positions: Sequence[int],
    size: int | None,
    skip_footer: int | None,
    levels: Collection[object],
) -> Iterator[tuple[pa.Table, bool]]:
    """Yield the columns at `positions` in chunks of `size` rows, each with whether it is the last.

    Empty rows and the footer are left out. A sheet without data gives one empty chunk. A last
    row that is labelled as totals is an error, unless the label is among the known `levels`.
    """
    width = len(sheet.header)
    kept = [
        ROW,
        *map(str, positions),
        *(map(stored_numbers, positions) if sheet.is_workbook else ()),
    ]
    recent = tail = make_chunk(transpose([], width), 1, None)
    ready: list[pa.Table] = []

    def release(chunk: pa.Table, last: bool) -> Iterator[tuple[pa.Table, bool]]:
        _check_fields(chunk, sheet, last)
        ready.append(chunk.select(kept))
        while size and sum(map(len, ready)) > size:
            joined = pa.concat_tables(ready)
            ready[:] = [joined.slice(size)]
            yield joined.slice(0, size), False

    for chunk in _without_empty_rows(sheet.chunks, width):
        # The last rows are held back until it is known whether they end the file.
        recent = pa.concat_tables([tail, chunk]) if len(tail) else chunk
        cut = max(len(recent) - (skip_footer or 0) - FOOTER_ROWS, 0)
        tail = recent.slice(cut)
        yield from release(recent.slice(0, cut), last=False)

    if skip_footer is None:
        check_labels(recent.columns[:width], sheet.header, recent[ROW], levels)
    yield from release(tail.slice(0, max(len(tail) - (skip_footer or 0), 0)), last=True)
    yield pa.concat_tables(ready), True


def is_blank(cells: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Mark the cells that hold nothing but spaces."""
    return np.asarray(pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)), dtype=bool)


def _without_empty_rows(chunks: Iterable[pa.Table], width: int) -> Iterator[pa.Table]:
    if width == 1:
        yield from _without_empty_end(chunks)
        return
    for chunk in chunks:
        empty = np.flatnonzero(is_blank(chunk.column(0)))
        for position in range(1, width):
            if len(empty):
                empty = empty[is_blank(chunk.column(position).take(empty))]
        if len(empty):
            keep = np.ones(len(chunk), dtype=bool)
            keep[empty] = chunk[FIELDS].to_numpy()[empty] > width
            chunk = chunk.filter(keep)
        yield chunk


def _without_empty_end(chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """In a table of one column, an empty row is a missing value unless no value follows it."""
    gap: list[pa.Table] = []
    for chunk in chunks:
        filled = np.flatnonzero(~is_blank(chunk.column(0)) | (chunk[FIELDS].to_numpy() > 1))
        end = int(filled[-1]) + 1 if len(filled) else 0
        if end:
            yield from gap
            gap.clear()
        yield chunk.slice(0, end)
        gap.append(chunk.slice(end))


def _check_fields(chunk: pa.Table, sheet: Sheet, last: bool) -> None:
    """Refuse a row with too few or too many fields, since its values may have shifted."""
    named = max(at for at, name in enumerate(sheet.header, 1) if name.strip())
    fields = chunk[FIELDS].to_numpy()
    wrong = np.flatnonzero(((fields < named) & (named > 1)) | (fields > len(sheet.header)))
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
