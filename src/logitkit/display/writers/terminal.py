"""Tables as plain text, and for Rich to draw."""

import textwrap
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING

from logitkit.display.paper import PaperTable
from logitkit.text import paragraph, printable

if TYPE_CHECKING:
    from rich.table import Table

# What separates the columns, and indents a level under its variable.
GAP = "  "
# No line of a page is longer than this many characters.
PAGE_WIDTH = 100
# A column of text is not wrapped to fewer characters than this.
NARROWEST_TEXT = 20
# A name of up to this many characters, such as "Intercept", always stays beside its numbers.
NARROWEST_NAMES = 9


def as_text(*tables: PaperTable, fit_names: bool = False) -> str:
    """Write tables that have the same columns one under another, with the columns in line.

    With `fit_names`, a row's name that would push its numbers off the page goes on the line above
    them. It stays whole, so that it can be copied.
    """
    widths, blocks = _column_widths(tables), []
    if fit_names and _span(widths) > PAGE_WIDTH:
        room = max(PAGE_WIDTH - _span([0, *widths[1:]]), NARROWEST_NAMES)
        lengths = [len(row[0]) for table in tables for row in _grid(table)]
        widths[0] = max((length for length in lengths if length <= room), default=0)
    for table in tables:
        headings, *rows = _grid(table)
        lines = [printable(table.title)] if table.title else []
        for row in [headings, *rows] if any(headings) else rows:
            if len(row[0]) > widths[0]:
                lines.append(row[0])
                row[0] = ""
            cells = (
                cell.ljust(width) if column < table.text_columns else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            lines.append(GAP.join(cells).rstrip())
        blocks.append("\n".join([*lines, *map(paragraph, table.notes)]))
    return "\n\n".join(blocks)


def as_page(table: PaperTable) -> str:
    """Write a table within `PAGE_WIDTH`, with nothing left out.

    Headings are wrapped first, and then long text. If the table is still too wide, its columns
    continue in further blocks, each of which names the rows again.
    """
    grid, named = _grid(table), table.text_columns
    if table.groups:
        grid[0] = list(map(printable, table.headings))
    widths = _page_widths(grid, table)
    blocks = []
    for block in _blocks(widths, named):
        lines = _group_lines(table, block, widths)
        for number, row in enumerate(grid):
            cells = [_wrapped(row[column], widths[column]) for column in block]
            if number == 0:  # a heading sits on the line above its column's first cell
                height = max(map(len, cells))
                cells = [[""] * (height - len(cell)) + cell for cell in cells]
            for pieces in zip_longest(*cells, fillvalue=""):
                padded = (
                    piece.ljust(widths[column]) if column < named else piece.rjust(widths[column])
                    for column, piece in zip(block, pieces, strict=True)
                )
                lines.append(GAP.join(padded).rstrip())
        blocks.append("\n".join(lines))
    title = _wrapped(printable(table.title), PAGE_WIDTH) if table.title else []
    notes = (line for note in table.notes for line in paragraph(note).split("\n"))
    below = (piece for line in notes for piece in _wrapped(line, PAGE_WIDTH))
    return "\n".join([*title, "\n\n".join(blocks), *below])


def _wrapped(text: str, width: int) -> list[str]:
    if len(text) <= width:
        return [text]
    indent = GAP if text.startswith(GAP) else ""
    return textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False) or [""]


def _span(widths: list[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)


def _page_widths(grid: list[list[str]], table: PaperTable) -> list[int]:
    columns, named = list(zip(*grid, strict=True)), table.text_columns
    widths = [max(map(len, column)) for column in columns]
    if _span(widths) > PAGE_WIDTH:
        widths = [max(map(len, [*heading.split(), *cells, " "])) for heading, *cells in columns]
    # Text gives way to the numbers, or else to half a page if the numbers need blocks anyway.
    room = PAGE_WIDTH - _span([0, *widths[named:]])
    least = _span([min(width, NARROWEST_TEXT) for width in widths[:named]])
    room = room if least <= room else PAGE_WIDTH // 2
    while named and _span(widths[:named]) > room and max(widths[:named]) > 1:
        widest = widths.index(max(widths[:named]))
        widths[widest] = min(widths[widest] - 1, room)
    widest_cell = PAGE_WIDTH - _span([*widths[:named], 0])
    return [*widths[:named], *(min(width, widest_cell) for width in widths[named:])]


def _blocks(widths: list[int], named: int) -> list[list[int]]:
    """The columns of each block, which all start with the `named` columns of text."""
    blocks = [list(range(named))]
    for column in range(named, len(widths)):
        if _span([widths[one] for one in (*blocks[-1], column)]) > PAGE_WIDTH:
            blocks.append(list(range(named)))
        blocks[-1].append(column)
    return blocks


def _group_lines(table: PaperTable, block: list[int], widths: list[int]) -> list[str]:
    """The names of the groups of columns, each above a rule as wide as its columns."""
    if not table.groups:
        return []
    runs = groupby(block, key=lambda column: printable(table.groups[column]))
    spans = [(name, _span([widths[column] for column in run])) for name, run in runs]
    cells = [[*_wrapped(name, span), "-" * span][::-1] if name else [] for name, span in spans]
    lines = (
        GAP.join(piece.center(span) for piece, (_, span) in zip(pieces, spans, strict=True))
        for pieces in zip_longest(*cells, fillvalue="")
    )
    return [line.rstrip() for line in lines][::-1]


def text_width(*tables: PaperTable) -> int:
    """How many characters wide `as_text` makes the rows of these tables."""
    return max(_span(_column_widths(tables)), 0)


def as_rich(table: PaperTable) -> "Table":
    """The table, without its notes, for Rich to draw."""
    from rich import box
    from rich.table import Table
    from rich.text import Text  # which, unlike a string, is never parsed as markup

    title = Text(printable(table.title)) if table.title else None
    drawn = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    headings, *rows = _grid(table)
    for column, heading in enumerate(headings):
        drawn.add_column(Text(heading), justify="left" if column < table.text_columns else "right")
    for row in rows:
        drawn.add_row(*map(Text, row))
    return drawn


def _grid(table: PaperTable) -> list[list[str]]:
    """The headings and then the rows, with spaces for any indent."""
    rows = [
        [GAP + name if number in table.indented else name, *cells]
        for number, (name, *cells) in enumerate(table.text_rows())
    ]
    return [list(map(printable, table.full_headings())), *rows]


def _column_widths(tables: tuple[PaperTable, ...]) -> list[int]:
    columns = zip(*(row for table in tables for row in _grid(table)), strict=True)
    return [max(map(len, column)) for column in columns]
