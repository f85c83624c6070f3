"""`PaperTable`, the one kind of table that is shown, and its writers for screens and for files."""

import html
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from logitkit.display.formatting import render
from logitkit.errors import DataError, missing_extra
from logitkit.tables.atomic import replacing
from logitkit.tables.writers import write_frame
from logitkit.text import paragraph, printable

if TYPE_CHECKING:
    from rich.table import Table

Cell = str | int | float

FONT = "Times New Roman"
# Lengths in Word are in points.
PAGE = (595, 842)  # A4, upright
MARGIN = 57  # 2 cm
PADDING = 12  # of a cell, on both sides together
TEXT_WIDTH = 130  # a name that is wider than this may wrap
INDENT = 10  # of a level under its variable
WORD_ROWS = 5_000  # Word opens longer tables too slowly to use
SHEET_ROWS = 1_048_576  # Excel's limit for a sheet
CELL_CHARACTERS = 32_767  # Excel's limit for a cell

# How to write each character that LaTeX would interpret, or that its default fonts lack.
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "∞": r"$\infty$"}
    | {"×": r"$\times$", "≤": r"$\leq$", "≥": r"$\geq$", "−": "$-$"}
    # At the start of a row, these would be read as options of the line break before them.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)
# How each text format keeps a cell from being read as markup.
ESCAPES: dict[str, Callable[[str], str]] = {
    "html": str,  # the template escapes it
    "md": lambda text: re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", html.escape(text, quote=False)),
    "tex": lambda text: text.translate(LATEX),
}


@dataclass(frozen=True)
class PaperTable:
    """A table for a reader. Text is never interpreted, and a number stays a number in Excel."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    text_columns: int = 1  # the first columns, which are aligned to the left
    indented: Collection[int] = ()  # rows that belong to the one above, as levels do
    bold: Collection[int] = ()  # rows that head a part of the table
    groups: Sequence[str] = ()  # a heading above each column's; equal neighbours are joined
    sheet: str = ""  # its name in a workbook, which is never a user's text

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, write: Callable[[Any], str]) -> "PaperTable":
        """Every column of `frame`, without its index, and its notes. `write` makes each cell."""
        rows = [list(map(write, row)) for row in frame.astype(object).itertuples(index=False)]
        return cls("", list(map(str, frame)), rows, frame.attrs.get("notes", ()))

    def text_rows(self) -> list[list[str]]:
        return [[_as_text(cell) for cell in row] for row in self.rows]

    def as_text(self) -> str:
        """The table for a terminal."""
        return as_text([self])

    def as_rich(self) -> "Table":
        """The table, without its notes, for Rich to draw."""
        from rich import box
        from rich.table import Table
        from rich.text import Text  # which, unlike a string, is never parsed as markup

        title = Text(printable(self.title)) if self.title else None
        table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
        headings, *rows = self.terminal_rows()
        for column, heading in enumerate(headings):
            table.add_column(
                Text(heading), justify="left" if column < self.text_columns else "right"
            )
        for row in rows:
            table.add_row(*map(Text, row))
        return table

    def terminal_rows(self) -> list[list[str]]:
        """The headings and then the rows, with spaces for any indent."""
        rows = [
            [f"  {name}" if number in self.indented else name, *cells]
            for number, (name, *cells) in enumerate(self.text_rows())
        ]
        return [list(map(printable, self.full_headings())), *rows]

    def spans(self) -> list[tuple[str, int, int]]:
        """Each of the `groups`, with its first and last column."""
        runs = groupby(enumerate(self.groups), key=lambda pair: pair[1])
        found = [(printable(name), [column for column, _ in run]) for name, run in runs if name]
        return [(name, columns[0], columns[-1]) for name, columns in found]

    def full_headings(self) -> list[str]:
        """The headings with their groups, for formats that have one row of them."""
        groups = self.groups or [""] * len(self.headings)
        return [f"{a}: {b}" if a else b for a, b in zip(groups, self.headings, strict=True)]


def as_text(tables: Sequence[PaperTable]) -> str:
    """Write tables that have the same columns one under another, with the columns in line."""
    grids = [table.terminal_rows() for table in tables]
    columns = zip(*(row for grid in grids for row in grid), strict=True)
    widths = [max(map(len, column)) for column in columns]
    blocks = []
    for table, grid in zip(tables, grids, strict=True):
        lines = [printable(table.title)] if table.title else []
        for row in grid:
            cells = (
                cell.ljust(width) if column < table.text_columns else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            lines.append("  ".join(cells).rstrip())
        blocks.append("\n".join([*lines, *map(paragraph, table.notes)]))
    return "\n\n".join(blocks)


def table_format(path: str | os.PathLike[str]) -> str:
    """The format that the name of a file asks for."""
    suffix = re.sub("^htm$", "html", Path(path).suffix.lower()[1:])
    if suffix not in ("docx", "xlsx", "csv", *ESCAPES):
        raise DataError(
            f"Cannot tell the format of {str(path)!r}. End the name with .docx, .xlsx, .md, .tex, "
            ".html or .csv."
        )
    return suffix


def save_tables(tables: Sequence[PaperTable], path: str | os.PathLike[str]) -> None:
    """Write `tables` one after another, or on a sheet each. A CSV file takes only the first."""
    suffix = table_format(path)
    if suffix == "csv":
        first = tables[0]
        cells = pd.DataFrame(first.text_rows(), columns=first.full_headings())
        # In a column, since lines below the table would keep programs from reading it.
        cells["Notes"] = [" ".join(first.notes), *[""] * len(cells)][: len(cells)]
        return write_frame(cells, path)
    with replacing(path) as scratch:
        if suffix == "docx":
            _write_word(tables, scratch)
        elif suffix == "xlsx":
            with new_workbook(scratch) as book:
                for number, table in enumerate(tables, 1):
                    fill_sheet(book, book.add_worksheet(table.sheet or f"Table {number}"), table)
        else:
            text = "\n".join(as_markup(table, suffix) for table in tables)
            # A fragment of HTML cannot declare its encoding, so it keeps to ASCII.
            scratch.write_text(text, "ascii" if suffix == "html" else "utf-8", "xmlcharrefreplace")


def as_markup(table: PaperTable, suffix: str) -> str:
    """Write a table as ``"html"``, ``"md"`` or ``"tex"``."""
    return render(
        f"table.{suffix}",
        lambda cell: ESCAPES[suffix](printable(cell)),
        table=table,
        headings=table.full_headings(),
        rows=table.text_rows(),
    )


def _as_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return printable(cell)
    return "" if math.isnan(cell) else f"{cell:,.12g}"


def _write_word(tables: Sequence[PaperTable], path: Path) -> None:
    try:
        import docx
        from docx.enum.section import WD_ORIENT
        from docx.shared import Pt
    except ImportError as error:
        raise missing_extra("Writing a Word file", "office") from error
    if (most := max(len(table.rows) for table in tables)) > WORD_ROWS:
        raise DataError(
            f"The table has {most:,} rows, and the limit for Word is {WORD_ROWS:,}. Save some of "
            "its rows, or save it as .xlsx or .csv."
        )
    document = docx.Document()
    properties = document.core_properties
    properties.author = properties.comments = properties.last_modified_by = ""
    # The largest type in which no number is broken, on an upright page if that will do.
    for is_turned, size in ((False, 10), (False, 9), (True, 10), (True, 9), (True, 8)):
        room = PAGE[is_turned] - 2 * MARGIN
        if all(sum(_word_widths(table, size, 0)) <= room for table in tables):
            break
    page = document.sections[0]
    page.orientation = WD_ORIENT.LANDSCAPE if is_turned else WD_ORIENT.PORTRAIT
    page.page_width, page.page_height = Pt(PAGE[is_turned]), Pt(PAGE[not is_turned])
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Pt(MARGIN)
    normal = document.styles["Normal"]
    normal.font.name = FONT
    normal.font.size = Pt(size)
    normal.paragraph_format.space_before = normal.paragraph_format.space_after = Pt(1.5)
    normal.paragraph_format.line_spacing = 1
    for number, table in enumerate(tables):
        title = document.add_paragraph()
        title.add_run(printable(table.title)).bold = True
        title.paragraph_format.keep_with_next = True
        title.paragraph_format.space_before = Pt(24 if number else 0)
        title.paragraph_format.space_after = Pt(6)
        _add_word_table(document, table, _word_widths(table, size, room))
        for note in table.notes:
            document.add_paragraph().add_run(printable(note)).font.size = Pt(8.5)
    document.save(str(path))


def _word_widths(table: PaperTable, size: int, room: float) -> list[float]:
    """The least width of each column in points or, given `room`, its share of that."""

    def points(text: str) -> float:
        # Wide enough for the broader font that stands in where this one is not installed.
        ems = (0.36 if c in " .,():ijlt" else 0.95 if c in "<=%MWmw" else 0.64 for c in text[:200])
        return size * sum(ems) + PADDING

    least, most = [], []
    for column, cells in enumerate(zip(table.headings, *table.text_rows(), strict=True)):
        heading, body = cells[0], max(map(points, cells[1:]), default=0.0)
        word = 1.1 * max(map(points, heading.split()), default=PADDING)  # it is bold
        body += INDENT * (column == 0)
        least.append(max(word, min(body, TEXT_WIDTH) if column < table.text_columns else body))
        most.append(max(body, 1.1 * points(heading), least[-1]))
    if not room:
        return least
    wanted = sum(most) - sum(least)
    share = min(max((room - sum(least)) / wanted, 0), 1) if wanted else 0
    widths = [low + share * (high - low) for low, high in zip(least, most, strict=True)]
    return [room * width / sum(widths) for width in widths]


def _add_word_table(document: Any, table: PaperTable, widths: list[float]) -> None:
    """Rules above and below the headings and below the last row, and no others."""
    from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn
    from docx.shared import Pt

    grid = document.add_table(rows=0, cols=len(widths))
    grid.autofit = False
    for column, width in zip(grid.columns, widths, strict=True):
        column.width = Pt(width)
    above = [[""] * len(widths)] if table.groups else []
    head = [*above, [printable(heading) for heading in table.headings]]
    lines = [*head, *table.text_rows()]
    for number, texts in enumerate(lines):
        row, position = grid.add_row(), number - len(head)
        # python-docx has no properties for rules, or for headings that repeat on each page.
        for name in ["cantSplit", "tblHeader"] if position < 0 else ["cantSplit"]:
            row._tr.get_or_add_trPr().append(OxmlElement(f"w:{name}"))
        cells = list(zip(range(len(texts)), row.cells, texts, strict=True))
        if is_groups := number < len(above):
            for name, first, last in reversed(table.spans()):
                cells[first : last + 1] = [(first, cells[first][1].merge(cells[last][1]), name)]
        for column, cell, text in cells:
            paragraph = cell.paragraphs[0]
            paragraph.add_run(text).bold = position < 0 or position in table.bold or None
            if is_groups:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
            elif column >= table.text_columns:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
            elif column == 0 and position in table.indented:
                paragraph.paragraph_format.left_indent = Pt(INDENT)
            is_ruled = position in (-1, len(table.rows) - 1) or (is_groups and bool(text))
            if sides := [side for side, on in (("top", number == 0), ("bottom", is_ruled)) if on]:
                rules = OxmlElement("w:tcBorders")
                for side in sides:
                    rules.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
                cell._tc.get_or_add_tcPr().append(rules)
            if position < 0:
                cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM


@contextmanager
def new_workbook(path: Path) -> Iterator[Any]:
    try:
        from xlsxwriter import Workbook
    except ImportError as error:
        raise missing_extra("Writing an Excel file", "office") from error
    with path.open("wb") as file, Workbook(file, {"in_memory": True}) as book:
        # This tells the reader of tables that each formula's stored result is a real one.
        book.set_properties({"author": "logitkit"})
        yield book


def fill_sheet(book: Any, sheet: Any, table: PaperTable) -> None:
    styles: dict[str, Any] = {}

    def write(row: int, column: int, cell: Cell, **style: Any) -> Any:
        is_number = not isinstance(cell, str) and math.isfinite(cell)
        # The format for text keeps a cell from becoming a formula or a date when it is edited.
        style["num_format"] = "General" if is_number else "@"
        if (key := repr(style)) not in styles:
            styles[key] = book.add_format(style)
        put = sheet.write_number if is_number else sheet.write_string
        put = put if is_number or _as_text(cell) else sheet.write_blank
        if put(row, column, cell if is_number else _as_text(cell), styles[key]):
            raise DataError(
                f"A sheet holds {SHEET_ROWS:,} rows and {CELL_CHARACTERS:,} characters in a cell. "
                "Save the table as .csv."
            )

    columns = zip(table.headings, *table.text_rows(), strict=True)
    widths = [min(max(map(len, column)), 60) + 4 for column in columns]
    sides = ["left" if column < table.text_columns else "right" for column in range(len(widths))]
    top = 1 if table.title else 0
    if table.title:
        write(0, 0, table.title, bold=True)
    if table.groups:
        for column in range(len(widths)):
            write(top, column, "", top=1)
        for name, first, last in table.spans():
            for column in range(first, last + 1):  # centred across them, with no cells merged
                text = name if column == first else ""
                write(top, column, text, bold=True, top=1, bottom=1, align="center_across")
        top += 1
    for column, (heading, side) in enumerate(zip(table.headings, sides, strict=True)):
        write(top, column, heading, bold=True, top=int(not table.groups), bottom=1, align=side)
        sheet.set_column(column, column, widths[column])
    for number, row in enumerate(table.rows):
        rule, is_bold = int(number == len(table.rows) - 1), number in table.bold
        for column, (cell, side) in enumerate(zip(row, sides, strict=True)):
            indent = int(column == 0 and number in table.indented)
            style = {"align": side, "indent": indent, "bold": is_bold, "bottom": rule}
            write(top + 1 + number, column, cell, **style)
    for row_number, note in enumerate(table.notes, top + len(table.rows) + 2):
        if len(widths) > 1:
            sheet.merge_range(row_number, 0, row_number, len(widths) - 1, "")
        write(row_number, 0, note, text_wrap=True, valign="top", font_size=9)
        # Excel does not fit the height of merged cells to their text.
        sheet.set_row(row_number, 13 * math.ceil((len(note) + 1) / sum(widths)))
    sheet.freeze_panes(top + 1, 0)
    sheet.hide_gridlines(2)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
