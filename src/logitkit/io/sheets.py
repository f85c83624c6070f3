"""Turn the cells of a text file or a workbook into frames."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from logitkit.errors import DataError
from logitkit.io.cells import ROW, Sheet, data_rows, is_blank, stored_numbers, transpose
from logitkit.io.chunks import Chunk, bounded_rows, make_frame
from logitkit.io.columns import ColumnReader, decimal_marks
from logitkit.io.header import select_columns, tidy
from logitkit.io.numbers import NumberReader
from logitkit.io.options import ReadOptions, Wanted
from logitkit.io.totals import RunningSums, check_subtotal, first_labelled_row


def sheet_chunks(
    sheet: Sheet, wanted: Wanted, options: ReadOptions, size: int | None, originals: bool
) -> Iterator[Chunk]:
    """Yield the data rows of `sheet`, leaving out columns that have neither name nor values."""
    width = len(sheet.header)
    names = [tidy(name) or f"column_{at}" for at, name in enumerate(sheet.header, 1)]
    # R and pandas write row names first, in columns that they leave unnamed.
    row_names = names[: len(list(takewhile(lambda name: not name.strip(), sheet.header)))]
    chosen = select_columns(names, wanted, row_names)
    select_columns(names, Wanted(tuple(options.text)))  # a misspelt name must not pass unnoticed
    marks = set() if options.decimal else decimal_marks(transpose(sheet.sample, width))
    numbers = {name: NumberReader(options.decimal, sheet.delimiter, marks) for name in chosen}
    readers = {name: ColumnReader(name, wanted, options, numbers[name]) for name in chosen}
    held = range(width) if originals else sorted(set(chosen.values()))
    levels = {level for known in wanted.levels.values() for level in known}
    sums, ignored = RunningSums(), list(filter(wanted.ignores, chosen))
    labelled = None
    if options.skip_footer is None and (head := list(islice(sheet.chunks, 1))):
        labelled = first_labelled_row(head[0], width, ROW)
        sheet = replace(sheet, chunks=chain(head, sheet.chunks))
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
        _check_still_empty(cells, unused)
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
        yield Chunk(frame, original, not sheet.is_workbook, percentages)


def _check_still_empty(cells: pa.Table, positions: set[int]) -> None:
    for at in positions:
        filled = np.flatnonzero(~is_blank(cells[str(at)]))
        if len(filled):
            row = cells[ROW][int(filled[0])].as_py()
            raise DataError(f"Column {at + 1} has a value in row {row}, but no name. Give it one.")
