"""Find the row of column names in a text file or a sheet."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from logitkit.errors import DataError
from logitkit.tables.request import ColumnRequest, ReadOptionError, ReadOptions
from logitkit.text import fold, option, plural, preview

# The header is looked for among this many rows.
HEADER_SEARCH_ROWS = 100
# How many rows below the first are compared with it, to tell names or units from data.
COMPARED_ROWS = 200
# A message's example of the `names` option lists no more columns than this.
_MOST_NAMED = 30
# Text that looks like a number, with either decimal mark.
NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*([eE][-+]?\d+)?")

Rows = Sequence[Sequence[str]]


class Header(NamedTuple):
    """The place of a header, counted from 0, and how many of the wanted names it holds."""

    position: int
    matches: int


def find_header(rows: Rows, wanted: ColumnRequest, header_row: int | None) -> Header | None:
    """Pick the header among the first `rows` of a file, or return None if there is none."""
    asked = {fold(name) for name in wanted.columns}

    def matches(position: int) -> int:
        return len(asked.intersection(map(fold, rows[position]))) if asked else 0

    if header_row:
        is_filled = header_row <= len(rows) and count_filled(rows[header_row - 1])
        return Header(header_row - 1, matches(header_row - 1)) if is_filled else None
    filled = [count_filled(row) for row in rows[: 2 * HEADER_SEARCH_ROWS]]
    candidates = [position for position, count in enumerate(filled[:HEADER_SEARCH_ROWS]) if count]
    if not candidates:
        return None
    counts = sorted(count for count in filled if count)
    width = counts[len(counts) * 3 // 4]

    # A title may repeat a column's name. So of rows with equally many wanted names, the first that
    # fills the table's width is chosen.
    def merit(at: int) -> tuple[int, bool]:
        return matches(at), filled[at] >= width - 1 and filled[at] > 1

    best = next((at for at in candidates if merit(at) == (len(asked), True)), None)
    best = max(candidates, key=merit) if best is None else best
    if matches(best):
        return Header(best, matches(best))

    full = next((at for at in candidates if filled[at] >= width), candidates[0])
    above = max((at for at in candidates if at < full), default=None)
    if above is not None and not _count_numbers(rows[above]):
        # A header can leave a column unnamed, as pandas and R do with row labels.
        lacks_first = filled[above] == width - 1 and not rows[above][0].strip()
        if lacks_first or (_count_numbers(rows[full]) and 2 * filled[above] > width):
            return Header(above, 0)
    return Header(full, 0)


def settle_header(rows: Rows, wanted: ColumnRequest, options: ReadOptions) -> tuple[list[str], int]:
    """Return the names of the columns, and how many of `rows` come before the data."""
    if options.header_row == 0 or (options.names and not options.header_row):
        # A line with at most half as many cells as most others is a title or a comment.
        lengths = sorted(len(row) for row in rows[:COMPARED_ROWS] if row) or [0]
        width = lengths[len(lengths) // 2] // 2 + 1
        filled = (at for at, row in enumerate(rows) if len(row) >= width and count_filled(row))
        if (first := next(filled, None)) is None:
            raise DataError("There is no table in it.")
        cells = rows[first]
        if not options.names:
            return [f"column_{at}" for at in range(1, len(cells) + 1)], first
        first += list(map(fold, cells)) == list(map(fold, options.names))
    else:
        header = find_header(rows, wanted, options.header_row)
        if header is None:
            if (row := options.header_row) is None:
                raise DataError("There is no table in it.")
            raise DataError(f"Row {row} is empty, so {option('header_row', row)} fails.")
        cells, first = rows[header.position], header.position + 1
        below = rows[first : first + COMPARED_ROWS]
        if not options.header_row and not header.matches and _is_data(cells, below, wanted):
            example = ",".join(f"x{at + 1}" for at in range(min(len(cells), _MOST_NAMED)))
            raise ReadOptionError(
                f"Row {first} holds data where column names are expected: {preview(cells)}. If "
                f"there is no header, name all {len(cells)} columns, as in "
                f"{option('names', example)}, "
                f"or pass {option('header_row', 0)} to call them column_1, column_2 and so on. "
                f"If these are the names, pass {option('header_row', first)}.",
                "names",
            )
        if not options.names:
            return list(cells), first
    if len(options.names) > len(cells) or count_filled(cells[len(options.names) :]):
        raise DataError(
            f"{option('names')} lists {plural(len(options.names), 'column')}, but the file has "
            f"{len(cells)}: {preview(cells)}. Give one name for each."
        )
    return [*options.names, *[""] * (len(cells) - len(options.names))], first


def _is_data(cells: Sequence[str], below: Rows, wanted: ColumnRequest) -> bool:
    """Say whether a row that has none of the wanted names is like the rows below it."""
    if 2 * _count_numbers(cells) > count_filled(cells):
        return True
    others = (row for row in below if len(row) == len(cells) and row != cells)
    numeric = repeated = 0
    for cell, column in zip(cells, zip(*others, strict=True), strict=False):
        if NUMBER.fullmatch(cell.strip()):
            numeric += 1
        elif any(map(str.isalpha, cell)):
            if cell in column:
                repeated += 1
            elif 2 * _count_numbers(column) > len(column):
                return False  # A word above a column of numbers is that column's name.
    if numeric:
        return bool(repeated or wanted.columns)
    return repeated > 1 and 2 * repeated > len(cells)


def count_filled(row: Sequence[str]) -> int:
    """Count the cells that hold more than spaces."""
    return len([*filter(None, map(str.strip, row))])


def _count_numbers(row: Sequence[str]) -> int:
    return len([*filter(NUMBER.fullmatch, map(str.strip, row))])
