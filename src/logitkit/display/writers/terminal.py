"""Tables as plain text, and for Rich to draw."""

from typing import TYPE_CHECKING

from logitkit.display.paper import PaperTable
from logitkit.text import paragraph, printable

if TYPE_CHECKING:
    from rich.table import Table

# What separates the columns, and indents a level under its variable.
GAP = "  "


def as_text(*tables: PaperTable) -> str:
    """Write tables that have the same columns one under another, with the columns in line."""
    widths, blocks = _column_widths(tables), []
    for table in tables:
        headings, *rows = _grid(table)
        lines = [printable(table.title)] if table.title else []
        for row in [headings, *rows] if any(headings) else rows:
            cells = (
                cell.ljust(width) if column < table.text_columns else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            lines.append(GAP.join(cells).rstrip())
        blocks.append("\n".join([*lines, *map(paragraph, table.notes)]))
    return "\n\n".join(blocks)


def text_width(*tables: PaperTable) -> int:
    """How many characters wide `as_text` makes the rows of these tables."""
    widths = _column_widths(tables)
    return sum(widths) + len(GAP) * max(len(widths) - 1, 0)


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
