"""Find which rows of a text file or a workbook are data, and turn their cells into frames."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, takewhile, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitkit.errors import DataError, warn
from logitkit.tables.columns import MISSING_AMONG_NUMBERS, ColumnReader, decimal_marks
from logitkit.tables.header import COMPARED_ROWS, NUMBER, Rows
from logitkit.tables.request import (
    ColumnRequest,
    FileChunk,
    ReadOptions,
    bounded_rows,
    make_frame,
    option,
    select_columns,
)
from logitkit.tables.values import NumberReader, Spellings
from logitkit.text import fold, plural, preview, tidy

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


def sheet_chunks(
    sheet: Sheet, wanted: ColumnRequest, options: ReadOptions, size: int | None, originals: bool
) -> Iterator[FileChunk]:
    """Yield the data rows of `sheet`, leaving out columns that have neither name nor values."""
    width = len(sheet.header)
    names = [tidy(name) or f"column_{at}" for at, name in enumerate(sheet.header, 1)]
    # R and pandas write row names first, in columns that they leave unnamed.
    row_names = names[: len(list(takewhile(lambda name: not name.strip(), sheet.header)))]
    chosen = select_columns(names, wanted, row_names)
    select_columns(
        names, ColumnRequest(tuple(options.text))
    )  # a misspelt name must not pass unnoticed
    marks = set() if options.decimal else decimal_marks(transpose(sheet.sample, width))
    numbers = {name: NumberReader(options.decimal, sheet.delimiter, marks) for name in chosen}
    readers = {name: ColumnReader(name, wanted, options, numbers[name]) for name in chosen}
    held = range(width) if originals else sorted(set(chosen.values()))
    levels = {level for known in wanted.levels.values() for level in known}
    sums, ignored = RunningSums(), list(filter(wanted.ignores, chosen))
    head = [_without_units(chunk, names, options) for chunk in islice(sheet.chunks, 1)]
    sheet = replace(sheet, chunks=chain(head, sheet.chunks))
    labelled = None
    if options.skip_footer is None and head:
        labelled = first_labelled_row(head[0], width, ROW)
    used = {at: name for name, at in chosen.items() if not wanted.ignores(name)}
    unused: set[int] | None = None

    def read(cells: pa.Table, rows: Any, last: bool, name: str) -> Any:
        stored = cells[stored_numbers(chosen[name])] if sheet.is_workbook else None
        return readers[name].read(cells[str(chosen[name])], rows, last, stored)

    size = bounded_rows(size, len(held))
    for cells, last in data_rows(sheet, held, size, options.skip_footer, levels):
        rows = cells[ROW].to_numpy()
        if unused is None:
            unnamed = (at for at in held if not sheet.header[at].strip())
            unused = {at for at in unnamed if is_blank(cells[str(at)]).all()}
        _check_still_empty(cells, unused & set(held if originals else used))
        for at, row in sheet.uncomputed:
            if at in used and row <= rows.max(initial=0) and row >= rows.min():
                raise DataError(
                    f"Column {used[at]!r} has a formula in row {row} whose value is not stored. "
                    "Open the workbook in a spreadsheet and save it, so that it is calculated."
                )
        present = [name for name, at in chosen.items() if at not in unused]
        frame = make_frame(present, partial(read, cells, rows, last), len(cells), wanted, row_names)
        if options.skip_footer is None:
            if labelled is not None and labelled in rows:
                check_subtotal(frame, int(np.searchsorted(rows, labelled)), labelled)
            sums.add(frame)
            if last and len(frame):
                sums.check(frame.tail(1).drop(columns=ignored), rows[-1])
        original = None
        if originals:
            shown = [at for at in held if at not in unused]
            original = pa.table(
                [cells[str(at)] for at in shown], [sheet.header[at] for at in shown]
            )
        percentages = tuple(name for name in chosen if numbers[name].has_percentages)
        yield FileChunk(frame, original, not sheet.is_workbook, percentages)


def _without_units(chunk: pa.Table, names: list[str], options: ReadOptions) -> pa.Table:
    """Leave out a first row that has words such as kg and cm above every column of numbers."""
    missing = MISSING_AMONG_NUMBERS | {word.lower() for word in options.na}
    first = [
        cell.strip() for column in chunk.columns[: len(names)] for cell in column[:1].to_pylist()
    ]
    units, others = set(), False
    # Among words a dash can be a level, but here it stands for "no unit" or underlines the header.
    if len(first) > 1 and any(first) and not "".join(first).strip("-–"):
        missing = missing - {"-", "--", "–"}
    for at, cell in sorted(enumerate(first), key=lambda pair: not NUMBER.fullmatch(pair[1])):
        if cell.lower() in missing:
            continue
        below = [one.strip() for one in chunk.column(at)[1:COMPARED_ROWS].to_pylist()]
        filled = [one for one in below if one.lower() not in missing]
        is_text = fold(names[at]) in map(fold, options.text)
        if is_text or len(filled) < 2 or not all(map(NUMBER.fullmatch, filled)):
            if cell in below:  # a level, so the row is data
                return chunk
            others = others or bool(cell.strip("-–"))
        elif NUMBER.match(cell.lstrip("<>= ")) or Spellings(pa.array([cell])).numeric[0]:
            return chunk
        else:
            units.add(cell)
    # A lone word in a row that has other values may be a stray, which is reported as one.
    if len(units) < 1 + (others or len(first) < 2) and not any(unit[0] in "([" for unit in units):
        return chunk
    warn(
        f"Row {chunk[ROW][0].as_py()} was taken for a row of units and left out: it has "
        f"{preview(sorted(units))} above columns of numbers, and no number."
    )
    return chunk.slice(1)


def _check_still_empty(cells: pa.Table, positions: set[int]) -> None:
    for at in positions:
        filled = np.flatnonzero(~is_blank(cells[str(at)]))
        if len(filled):
            row = cells[ROW][int(filled[0])].as_py()
            raise DataError(f"Column {at + 1} has a value in row {row}, but no name. Give it one.")


FOOTER_ROWS = 3
_TOTAL = re.compile(
    r"(?i)((grand|sub|overall)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal|somme|suma|合计|合計)"
    r"\s*(\(.*\))?\s*:?"
)
SUBTOTAL_ROWS = 10_000
_MENTIONS_TOTAL = r"(?i)\b(sub|zwischen)?(total[es]?|sum(me|a)?|gesamt|totaal|somme)\b|[合小][计計]"
# These are common levels too, so they count only in a row that has gaps.
_AVERAGE = re.compile(r"(?i)(average|mean|median):?")


def check_labels(
    columns: Sequence[pa.ChunkedArray],
    header: Sequence[str],
    rows: pa.ChunkedArray,
    levels: Collection[object],
) -> None:
    """Refuse a row near the end whose first word is like Total, unless that is a level."""
    for at in range(max(len(rows) - FOOTER_ROWS, 1), len(rows)):
        cells: list[str] = [column[at].as_py() for column in columns]
        position = next((i for i, cell in enumerate(cells) if any(map(str.isalpha, cell))), None)
        if position is None:
            continue
        label = cells[position].strip()
        has_gaps = any(
            name.strip() and not cell.strip() for name, cell in zip(header, cells, strict=True)
        )
        sums_up = _TOTAL.fullmatch(label) or (has_gaps and _AVERAGE.fullmatch(label))
        is_level = label in levels or pc.index(columns[position], cells[position]).as_py() < at
        if sums_up and not is_level:
            evidence = f"column {header[position].strip()!r} says {label!r}"
            raise _totals_error(rows[at].as_py(), evidence, len(rows) - at)


def first_labelled_row(chunk: pa.Table, width: int, rows: str) -> int | None:
    """Return the number of the first row near the top that has a word like Total at its left."""
    head = chunk.slice(0, SUBTOTAL_ROWS)
    marks = (pc.match_substring_regex(cells, _MENTIONS_TOTAL) for cells in head.columns[:width][:5])
    found = [at for mark in marks if (at := pc.index(mark, True).as_py()) >= 0]
    return head[rows][min(found)].as_py() if found else None


def check_subtotal(frame: pd.DataFrame, at: int, row: int) -> None:
    """Refuse a labelled row that mostly sums the rows above it or, if it is first, those below."""
    numbers = frame.select_dtypes("number").astype(float)
    own, others = numbers.iloc[at].fillna(0), numbers.iloc[:at] if at else numbers.iloc[1:]
    with np.errstate(over="ignore", invalid="ignore"):
        is_sum = np.isclose(others.sum(), own, rtol=1e-6, atol=0) & (own != 0)
    is_sum &= others.fillna(0).ne(0).sum() > 1
    if is_sum.any() and 2 * is_sum.sum() >= (own != 0).sum():
        name = own.index[int(is_sum.argmax())]
        raise DataError(
            f"Row {row} looks like a row of totals: it is labelled so, and in column "
            f"{name!r} it is the sum of the rows {'above' if at else 'below'}. Delete "
            f"all such rows, or pass {option('skip_footer', 0)} if it is data."
        )


class RunningSums:
    """Notices a last row that has no label but is the sum of the rows above it."""

    def __init__(self) -> None:
        self._sums: dict[object, float] = {}
        self._terms: dict[object, int] = {}

    def add(self, frame: pd.DataFrame) -> None:
        """Add the numeric columns of one chunk."""
        for name, column in frame.items():
            if column.dtype.kind in "iuf":
                values = column.to_numpy(np.float64, na_value=np.nan)
                values = values[np.isfinite(values)]
                with np.errstate(over="ignore", invalid="ignore"):
                    total = float(values.sum(dtype=np.float64))
                self._sums[name] = self._sums.get(name, 0.0) + total
                self._terms[name] = self._terms.get(name, 0) + int(np.count_nonzero(values))

    def check(self, last: pd.DataFrame, row: int) -> None:
        """Refuse `last`, the final row added, if each of its numbers is half its column's sum."""
        ends = last.select_dtypes("number").iloc[0].dropna().to_dict()
        names = [name for name, end in ends.items() if end]
        if not all(abs(self._sums[name] / float(ends[name]) - 2) < 1e-6 for name in names):
            return
        # Among a few small numbers, one can be the sum of the others by chance.
        terms = sum(self._terms[name] - 1 for name in names)
        if terms >= (4 if last.isna().to_numpy().any() else 8):
            raise _totals_error(row, f"in column {names[0]!r} it is the sum of the rest", 1)


def _totals_error(row: int, evidence: str, footer_rows: int) -> DataError:
    return DataError(
        f"Row {row} looks like a row of totals: {evidence}. Pass "
        f"{option('skip_footer', footer_rows)} to leave it out, or {option('skip_footer', 0)} "
        "if it is data."
    )
