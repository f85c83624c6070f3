"""Find the sheet of a workbook that holds the table, and take its cells."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from logitkit.errors import DataError
from logitkit.tables.header import count_filled, find_header, settle_header
from logitkit.tables.request import ColumnRequest, ReadOptionError, ReadOptions
from logitkit.tables.sheets import SAMPLE_ROWS, STORED, Sheet, make_chunk, transpose
from logitkit.text import fold, option, preview

SHEET_CELLS = 100_000_000
_LAST_CELL = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
# A formula that yields empty text has t="str". Any other without a value was never calculated.
_UNCOMPUTED = re.compile(
    rb'<c (?![^>]*t="str")[^>]*?\br="([A-Z]+)(\d+)"[^>]*>'
    rb"<f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>"
)


def read_workbook(path: Path, wanted: ColumnRequest, options: ReadOptions) -> Sheet:
    """Read the sheet named in `options`, or else the one sheet that has the wanted columns."""
    try:
        if is_archive := zipfile.is_zipfile(path):
            _check_size(path)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        name = _choose_sheet(book, wanted, options)
        values: list[list[Any]] = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile, RuntimeError) as error:
        raise DataError(f"It is damaged, protected, or not a workbook ({error}).") from error

    rows = _as_text(values)
    head = rows[: (options.header_row or 0) + SAMPLE_ROWS]
    header, first = settle_header(head, wanted, options)
    width = len(header)
    chunk = make_chunk(transpose(rows[first:], width), first + 1, None)
    # A cell stored as a number is exact, whatever decimal mark the typed ones use.
    data = values[first:]
    cells = ([float(r[at]) if _is_number(r[at]) else None for r in data] for at in range(width))
    numbers = [pa.array(column, pa.float64()) for column in cells]
    names = [*chunk.column_names, *map(STORED.format, range(width))]
    chunk = pa.table([*chunk.columns, *numbers], names)
    typed = [[cell if isinstance(cell, str) else "" for cell in row] for row in data[:SAMPLE_ROWS]]
    return Sheet(header, typed, iter([chunk]), None, _uncomputed(path, name) if is_archive else ())


def _check_size(path: Path) -> None:
    """Refuse a small file that would fill the memory: a sheet is loaded as a full rectangle."""
    with zipfile.ZipFile(path) as archive:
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
    """List the position and row of each xlsx formula without a value: it would read as empty."""
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        own = next(one.attrib for one in sheets if one.get("name") == sheet)
        key = next(value for name, value in own.items() if name.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        part = "xl/" + target.removeprefix("/").removeprefix("xl/")
        cells = archive.read(part) if part in archive.namelist() else b""
    found = _UNCOMPUTED.findall(cells) if b"</f>" in cells else []
    return [(_column_number(letters) - 1, int(row)) for letters, row in found]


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
        rows = _as_text(book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=most))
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
    return [[str(v).removesuffix(".0") if _is_number(v) else str(v) for v in row] for row in values]
