"""Find the sheet of a workbook that holds the table, and take its cells."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from logitkit.errors import DataError
from logitkit.tables.header import count_filled, find_header, settle_header
from logitkit.tables.request import ColumnRequest, ReadOptionError, ReadOptions
from logitkit.tables.sheets import SAMPLE_ROWS, STORED, Sheet, make_chunk, transpose
from logitkit.tables.stored_times import clock_text
from logitkit.text import fold, option, preview

# A sheet whose declared range has more cells than this is refused.
SHEET_CELLS = 100_000_000
# The column letters and row number of the last cell in the range that an xlsx sheet declares.
_LAST_CELL = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
# An xlsx cell with a formula: its attributes, and the result that is stored with it.
_FORMULA = re.compile(
    rb"<c ([^>]*[^/>])><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v[^>]*>([^<]*)</v>)?</c>"
)
# The column letters and row number among an xlsx cell's attributes.
_REFERENCE = re.compile(rb'\br="([A-Z]+)(\d+)"')
# This text marks a workbook that logitkit wrote. Such a workbook stores the true result of every
# formula, so a result of 0 is not a placeholder.
_OWN_WORKBOOK = b"<dc:creator>logitkit</dc:creator>"


def read_workbook(path: Path, wanted: ColumnRequest, options: ReadOptions) -> Sheet:
    """Read the sheet named in `options`, or else the one sheet that has the wanted columns."""
    try:
        is_ods = False
        if is_archive := zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(archive)
                is_ods = "content.xml" in archive.namelist()
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        name = _choose_sheet(book, wanted, options)
        sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
        values: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile, RuntimeError) as error:
        raise DataError(f"It is not a workbook, or is damaged or protected ({error}).") from error

    rows = _as_text(values)
    head = rows[: (options.header_row or 0) + SAMPLE_ROWS]
    header, first = settle_header(head, wanted, options)
    width = len(header)
    for table in () if is_ods else (rows, values):
        _fill_merged(table, sheet.merged_cell_ranges, first)
    chunk = make_chunk(transpose(rows[first:], width), first + 1, None)
    # A cell stored as a number is read exactly, whatever decimal mark the cells stored as text use.
    data = values[first:]
    numbers = [_stored([row[at] for row in data]) for at in range(width)]
    names = [*chunk.column_names, *map(STORED.format, range(width))]
    chunk = pa.table([*chunk.columns, *numbers], names)
    typed = [[cell if isinstance(cell, str) else "" for cell in row] for row in data[:SAMPLE_ROWS]]
    return Sheet(header, typed, iter([chunk]), None, _uncomputed(path, name) if is_archive else ())


def _fill_merged(rows: list[list[Any]], ranges: Sequence[Any], first: int) -> None:
    """Repeat a value that is merged down a column, from row `first` on. Only its top is stored."""
    for (top, left), (bottom, right) in ranges:
        if top >= first and left == right and top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]


def _stored(cells: list[Any]) -> pa.Array:
    """Return the cells that are stored as numbers or, if all that are filled are, as durations."""
    if {type(cell) for cell in cells if cell != ""} == {timedelta}:
        return pa.array([None if cell == "" else cell for cell in cells], pa.duration("us"))
    return pa.array([float(cell) if _is_number(cell) else None for cell in cells], pa.float64())


def _check_size(archive: zipfile.ZipFile) -> None:
    """Refuse a small file that would fill the memory: a sheet is loaded as a full rectangle."""
    for name in archive.namelist():
        with archive.open(name) as part:
            corner = _LAST_CELL.search(part.read(4096))
        if corner and _column_number(corner[1]) * int(corner[2]) > SHEET_CELLS:
            raise DataError(
                f"A sheet reaches cell {(corner[1] + corner[2]).decode()}, past the limit of "
                f"{SHEET_CELLS:,} cells. Delete unused rows and columns, or save it as CSV."
            )


def _column_number(letters: bytes) -> int:
    return int(sum((letter - 64) * 26**at for at, letter in enumerate(letters[::-1])))


def _uncomputed(path: Path, sheet: str) -> list[tuple[int, int]]:
    """List the position and row of each xlsx formula that was never calculated.

    openpyxl stores no result. XlsxWriter stores 0, and asks for all to be calculated on opening.
    """
    with zipfile.ZipFile(path) as archive:

        def read(part: str) -> bytes:
            return archive.read(part) if part in archive.namelist() else b""

        if not (book := read("xl/workbook.xml")) or _OWN_WORKBOOK in read("docProps/core.xml"):
            return []
        sheets = ElementTree.fromstring(book).iterfind(".//{*}sheet")
        own = next(one.attrib for one in sheets if one.get("name") == sheet)
        key = next(value for name, value in own.items() if name.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        cells = read("xl/" + target.removeprefix("/").removeprefix("xl/"))
    results: dict[int, dict[int, bytes]] = defaultdict(dict)
    for attributes, result in _FORMULA.findall(cells) if b"</f>" in cells else ():
        if place := _REFERENCE.search(attributes):
            # Text is a real result even if it is empty.
            stored = b"text" if b't="str"' in attributes else result
            results[_column_number(place[1]) - 1][int(place[2])] = stored
    awaits_calculation = re.search(rb'fullCalcOnLoad="(1|true)"', book)
    found = []
    for position, column in results.items():
        has_placeholders = awaits_calculation and set(column.values()) == {b"0"}
        found += [(position, row) for row, one in column.items() if has_placeholders or not one]
    return found


def _choose_sheet(book: CalamineWorkbook, wanted: ColumnRequest, options: ReadOptions) -> str:
    if options.sheet is not None:
        asked, listed = options.sheet, book.sheet_names
        by_name = {fold(name): name for name in listed}
        by_number = {str(number): name for number, name in enumerate(listed, 1)}
        known = by_name | by_number if isinstance(asked, int) else by_number | by_name
        if fold(asked) not in known:
            raise DataError(f"It has no sheet {asked!r}. Its sheets are {preview(listed, 12)}.")
        return known[fold(asked)]
    shown = (one for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible)
    if not (names := [one.name for one in shown if one.typ == SheetTypeEnum.WorkSheet]):
        raise DataError("It has no visible sheet of cells.")
    if len(names) == 1:
        return names[0]

    merits: dict[str, tuple[int, bool, bool]] = {}
    for name in names:
        most = (options.header_row or 0) + SAMPLE_ROWS
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = _as_text(sheet.to_python(skip_empty_area=False, nrows=most))
        if header := find_header(rows, wanted, options.header_row):
            has_data = any(map(count_filled, rows[header.position + 1 :]))
            merits[name] = (header.matches, has_data, count_filled(rows[header.position]) > 1)
    best = [name for name, merit in merits.items() if merit == max(merits.values())] or names[:1]
    if len(best) > 1 and merits[best[0]][0] == len(set(map(fold, wanted.columns))):
        raise ReadOptionError(
            f"The table could be on any of the sheets {preview(best)}. Choose one, as in "
            f"{option('sheet', best[0])}."
        )
    return best[0]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _as_text(values: Sequence[Sequence[Any]]) -> list[list[str]]:
    return [[_cell_text(value) for value in row] for row in values]


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return clock_text(value) if isinstance(value, timedelta) else str(value)
