"""Find the row of column names, and match those names to the ones a caller wants."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from logitkit.errors import DataError, unknown_column
from logitkit.io.options import Wanted, option
from logitkit.text import preview

HEADER_SEARCH_ROWS = 100
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*([eE][-+]?\d+)?")

Rows = Sequence[Sequence[str]]


class Header(NamedTuple):
    """The place of a header, counted from 0, and how many of the wanted names it holds."""

    position: int
    matches: int


def tidy(text: str) -> str:
    """Remove differences that a reader cannot see: outer spaces and the form of accents."""
    return unicodedata.normalize("NFC", text.strip())


def fold(name: object) -> str:
    """Reduce a name to what is left when case and spacing are ignored."""
    return " ".join(tidy(str(name)).casefold().split())


def select_columns(
    names: Sequence[object], wanted: Wanted, row_names: Collection[object] = ()
) -> dict[str, int]:
    """Map the name of each column to return onto its position in `names`, in that order."""
    exact: dict[str, list[int]] = defaultdict(list)
    loose: dict[str, list[int]] = defaultdict(list)
    asked = dict.fromkeys((*wanted.columns, *wanted.optional, *wanted.excluded))
    for position, name in enumerate(names):
        exact[str(name)].append(position)
        if name not in asked:
            loose[fold(name)].append(position)

    chosen: dict[str, int] = {}
    taken: set[int] = set()
    for name in asked:
        found = exact.get(name) or loose.get(fold(name)) or []
        if len(found) > 1 and not wanted.ignores(name):
            raise _repeated(name, found, names)
        if found:
            chosen[name] = found[0]
            taken.update(found)
        elif name in wanted.columns or wanted.ignores(name):
            raise unknown_column(name, names, asked)
    if wanted.others:
        for name, found in exact.items():
            if found[0] in taken or (name in row_names and not wanted.row_names):
                continue
            if len(found) > 1:
                raise _repeated(name, found, names)
            chosen[name] = found[0]
    return dict(sorted(chosen.items(), key=lambda item: item[1]))


def _repeated(name: str, positions: list[int], names: Sequence[object]) -> DataError:
    return DataError(
        f"More than one column could be {name!r}: {preview([names[i] for i in positions])} "
        f"(columns {preview([i + 1 for i in positions])}). Give each a name of its own."
    )


def find_header(rows: Rows, wanted: Wanted, header_row: int | None) -> Header | None:
    """Pick the header among the first `rows` of a file, or return None if there is none."""
    asked = {fold(name) for name in wanted.columns}

    def matches(position: int) -> int:
        return len(asked.intersection(map(fold, rows[position]))) if asked else 0

    filled = [count_filled(row) for row in rows]
    if header_row is not None:
        if header_row > len(rows) or not filled[header_row - 1]:
            return None
        return Header(header_row - 1, matches(header_row - 1))

    candidates = [position for position, count in enumerate(filled[:HEADER_SEARCH_ROWS]) if count]
    if not candidates:
        return None
    counts = sorted(count for count in filled if count)
    width = counts[len(counts) * 3 // 4]
    # A title may repeat a column's name, so among equals the first full row wins.
    best = max(candidates, key=lambda at: (matches(at), filled[at] >= width - 1 and filled[at] > 1))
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


def check_header(rows: Rows, header: Header | None, header_row: int | None) -> Header:
    """Refuse a file that is empty, or whose first row is data."""
    if header is None:
        if header_row is None:
            raise DataError("There is no table in it.")
        raise DataError(f"Row {header_row} is empty, so {option('header_row', header_row)} fails.")
    cells = rows[header.position]
    if (
        header_row is None
        and not header.matches
        and 2 * _count_numbers(cells) > count_filled(cells)
    ):
        row = header.position + 1
        raise DataError(
            f"Row {row} holds numbers where column names are expected: {preview(cells)}. "
            f"Add a row of names, or pass {option('header_row', row)} if these are the names."
        )
    return header


def count_filled(row: Sequence[str]) -> int:
    """Count the cells that hold more than spaces."""
    return sum(1 for cell in row if cell and not cell.isspace())


def _count_numbers(row: Sequence[str]) -> int:
    return sum(1 for cell in row if _NUMBER.fullmatch(cell.strip()))
