"""Turn the cells of a text file or a workbook into frames."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from logitkit.errors import DataError, warn
from logitkit.tables.cells import ROW, Sheet, data_rows, is_blank, stored_numbers, transpose
from logitkit.tables.columns import MISSING_AMONG_NUMBERS, ColumnReader, decimal_marks
from logitkit.tables.file_chunk import FileChunk, bounded_rows, make_frame
from logitkit.tables.header import COMPARED_ROWS, NUMBER, select_columns
from logitkit.tables.numbers import NumberReader, Spellings
from logitkit.tables.options import ColumnRequest, ReadOptions
from logitkit.tables.totals import RunningSums, check_subtotal, first_labelled_row
from logitkit.text import fold, preview, tidy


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
