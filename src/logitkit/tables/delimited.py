"""Split a text table, compressed or not, into cells."""

import codecs
import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from logitkit.errors import DataError
from logitkit.tables.decoding import WESTERN, find_encoding
from logitkit.tables.formats import open_bytes
from logitkit.tables.header import (
    COMPARED_ROWS,
    HEADER_SEARCH_ROWS,
    NUMBER,
    Rows,
    count_filled,
    find_header,
    settle_header,
)
from logitkit.tables.request import ColumnRequest, ReadOptionError, ReadOptions
from logitkit.tables.sharing import in_threads
from logitkit.tables.sheets import SAMPLE_ROWS, Sheet, make_chunk, transpose
from logitkit.text import fold, option

# A line longer than this many bytes is refused, since the file is probably not a delimited table.
_LINE_BYTES = 16_000_000
# Text is split into cells this much at a time.
_BLOCK_BYTES = 4_000_000
# This many blocks are read at once, so that threads can split them side by side.
_BLOCKS_AT_ONCE = 4
# The delimiter and the header are found from at least this much text.
_SAMPLE_CHARACTERS = 250_000
# Names of a column that numbers the rows. If the header is one name short but starts with such a
# name, the row numbers are already named, so the missing name belongs to another column.
_IDENTIFIER = re.compile(r"(?i)(.*[_. ])?(id|no|nr|n|row|index|case|subject|patient|obs)\.?")
# The delimiter of aligned columns, which stands for any run of spaces and tabs.
_ALIGNED = "  "
# The delimiters that are tried. In a tie the earlier one wins.
_DELIMITERS = (",", "\t", ";", "|", _ALIGNED)


@contextmanager
def open_delimited(path: Path, wanted: ColumnRequest, options: ReadOptions) -> Iterator[Sheet]:
    """Open a text table, having found its encoding, delimiter and header."""
    encoding = options.encoding or find_encoding(path)
    is_assumed = options.encoding is None and encoding == WESTERN
    with open_bytes(path) as file:
        try:
            sheet = _read_sheet(_blocks(file, encoding), wanted, options)
            yield sheet._replace(is_encoding_assumed=is_assumed)
        except UnicodeError as error:
            raise ReadOptionError(
                f"It is not {encoding} text throughout. Name its encoding, as in "
                f"{option('encoding', 'cp1252')}."
            ) from error


def _blocks(file: IO[bytes], encoding: str) -> Iterator[bytes]:
    """Yield the text of `file` as blocks of whole lines in UTF-8, which is what Arrow reads.

    A file that claims to be UTF-8 is checked only when its blocks are split.
    """
    pieces: Iterator[bytes] = iter(partial(file.read, _BLOCK_BYTES), b"")
    if codecs.lookup(encoding).name != "utf-8":
        pieces = map(str.encode, codecs.iterdecode(pieces, encoding))
    rest = b""
    for piece in pieces:
        end = piece.rfind(b"\n") + 1
        # A CR at the very end is not a place to cut, since it may be the start of CR LF.
        end = max(end, piece.rfind(b"\r", end, -1) + 1)
        if end:
            yield b"".join([rest, memoryview(piece)[:end]])
            rest = b""
        if len(rest := rest + piece[end:]) >= _LINE_BYTES:
            raise DataError(f"It has a line longer than the limit of {_LINE_BYTES:,} bytes.")
    if rest:
        yield rest


def _read_sheet(blocks: Iterator[bytes], wanted: ColumnRequest, options: ReadOptions) -> Sheet:
    waiting: deque[bytes] = deque()

    def read_line() -> str:
        if not waiting:
            waiting.extend(next(blocks, b"").splitlines(keepends=True))
        return waiting.popleft().decode() if waiting else ""

    lines = [read_line().removeprefix("\ufeff")]
    least = (options.header_row or 0) + HEADER_SEARCH_ROWS
    size = 0
    while (len(lines) < least or size < _SAMPLE_CHARACTERS) and (line := read_line()):
        lines.append(line)
        size += len(line)
        if size > _LINE_BYTES:
            break

    delimiter = options.delimiter or _find_delimiter(lines, least, wanted, options)
    rows = _sample(lines, delimiter, least + SAMPLE_ROWS)
    header, first = settle_header(rows, wanted, options)
    unread = iter(lines)
    list(islice(_reader(unread, delimiter), first))  # passes over the header and what is above it
    rest = "".join(unread)
    below = rows[first : first + COMPARED_ROWS]
    # numpy.savetxt starts the header with "# ", but so does a name such as "# of children".
    if header[0] == "#" and delimiter[0] == " " and all(len(row) < len(header) for row in below):
        header = header[1:]
    elif header[0] not in wanted.named and header[0].removeprefix("# ") in wanted.named:
        header[0] = header[0].removeprefix("# ")
    if options.row_names or _has_row_names(header, below, rest, delimiter):
        header = ["", *header]
    start = b"".join([rest.encode(), *waiting])
    chunks = _chunks(filter(None, chain([start], blocks)), delimiter, len(header), first + 1)
    return Sheet(header, rows[first:], chunks, delimiter[0])


def _find_delimiter(
    lines: list[str], least: int, wanted: ColumnRequest, options: ReadOptions
) -> str:
    """Choose the delimiter that reveals most of the wanted names, or else splits most evenly."""
    asked = 0 if options.header_row == 0 or options.names else len(set(map(fold, wanted.columns)))
    text = "".join(lines)
    merits: dict[str, tuple[int, int, int]] = {}
    for mark in _DELIMITERS:
        if merits and mark[0] not in text and (mark != _ALIGNED or "\t" not in text):
            continue
        rows = _sample(lines, mark, least + HEADER_SEARCH_ROWS)
        header = find_header(rows, wanted, options.header_row)
        matches = -1 if header is None else header.matches if asked else 0
        if asked > 1 and matches == asked:
            return mark
        merit = (matches, *_regularity(rows))
        # Values hold spaces too, so spaces are chosen as the delimiter only if they reveal more of
        # the wanted column names.
        if mark != _ALIGNED or matches > max(merits.values())[0]:
            merits[mark] = merit
        elif max(merits.values())[0] < 1 and _is_aligned(rows, merit, merits, options):
            return mark
    return max(merits, key=merits.__getitem__)


def _is_aligned(
    rows: Rows, merit: tuple[int, ...], others: dict[str, Any], options: ReadOptions
) -> bool:
    """Say whether spaces alone split `rows` evenly, into columns of which one is numbers."""
    _, count, width = merit
    filled = [row for row in rows if row]
    if any(2 * other[1] > count for other in others.values()) or 2 * count <= len(filled):
        return False
    if options.names:
        return len(options.names) > 1
    columns = zip(*[row for row in filled if len(row) == width][1:], strict=True)
    has_numbers = any(2 * sum(map(bool, map(NUMBER.fullmatch, one))) > count for one in columns)
    # If the first line is a single word, it is the header of a single column whose values hold
    # spaces, such as dates or addresses.
    return has_numbers and (options.header_row == 0 or len(filled[0]) > 1)


def _has_row_names(header: list[str], rows: Rows, text: str, delimiter: str) -> bool:
    """Say whether the header lacks a cell above distinct row names, as from R's write.table."""
    rows = [row for row in rows if row]
    if not rows or any(len(row) != len(header) + 1 for row in rows[:-1] or rows):
        return False
    if len({row[0] for row in rows}) < len(rows) or not any(row[-1].strip() for row in rows):
        return False
    if text.startswith(f'"{rows[0][0]}"'):
        return True
    if not delimiter.isspace():  # the extra field may come from a decimal comma
        return False
    is_counted = [row[0] for row in rows[:-1]] == [str(number) for number in range(1, len(rows))]
    if is_counted and not _IDENTIFIER.fullmatch(header[0].strip()):
        return True
    raise ReadOptionError(
        "The header has one name fewer than the rows have values. If the first value of each row, "
        f"such as {rows[0][0][:40]!r}, is its name, pass {option('row_names', True)}. If not, add "
        "the name that is lacking."
    )


def _reader(lines: Iterable[str], delimiter: str, padded: bool = True, strict: bool = False) -> Any:
    if delimiter == _ALIGNED:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter[0], skipinitialspace=padded, strict=strict)


def _sample(lines: list[str], delimiter: str, most: int) -> Rows:
    rows: list[list[str]] = []
    # An error here means either that the delimiter is wrong, or that the file has a fault which the
    # full read will report.
    with suppress(csv.Error):
        rows.extend(islice(_reader(lines, delimiter), most))
    return rows


def _regularity(rows: Rows) -> tuple[int, int]:
    """Return how many rows have the commonest number of fields, and that number."""
    lengths = Counter(len(row) for row in rows if count_filled(row))
    length = max(lengths, key=lambda length: (lengths[length], length), default=0)
    return (lengths[length], length) if length > 1 else (0, 0)


def _chunks(blocks: Iterator[bytes], delimiter: str, width: int, row: int) -> Iterator[pa.Table]:
    split, unfinished = partial(_split_regular, delimiter=delimiter, width=width), b""
    while batch := list(islice(blocks, _BLOCKS_AT_ONCE)):
        splits = in_threads(split, batch, cells=sum(map(len, batch)))
        for block, columns in zip(batch, splits, strict=True):
            if columns is None or unfinished:
                chunk, unfinished = _split_irregular(unfinished + block, delimiter, width, row)
            else:
                chunk = make_chunk(columns, row, None)
            row += len(chunk)
            if len(chunk):
                yield chunk
    if unfinished:
        raise _unclosed_quote(row)


def _is_padded(block: bytes, delimiter: str) -> bool:
    """Say whether spaces after a delimiter must be skipped to find where values start."""
    if delimiter[0] == " ":
        return True
    if b'"' not in block or (f'{delimiter} "'.encode() not in block and b'  "' not in block):
        return False
    # A delimiter, a space and a quote can also occur inside a quoted value, so quoted values are
    # skipped.
    mark = re.escape(delimiter)
    quoted = rf'(?<![^{mark}\r\n])"[^"]*+(?:""[^"]*+)*+"?'
    unpadded = rf'(?:[^"{mark}]++|{mark}(?! +")|{quoted}|")*+'
    return re.fullmatch(unpadded.encode(), block) is None


def _split_regular(block: bytes, delimiter: str, width: int) -> list[pa.ChunkedArray] | None:
    """Split `block` into columns at Arrow's speed, if each of its lines is one whole row."""
    if _is_padded(block, delimiter):
        return None
    if has_quotes := b'"' in block:
        # An empty line is added to detect a block that ends inside quotes. Arrow then reads that
        # line as part of the value, and finds fewer rows than there are lines.
        block += b"\r\n" if block[-1] in b"\r\n" else b"\r\n\r\n"
    names = [str(position) for position in range(width)]
    reading = arrow_csv.ReadOptions(column_names=names, block_size=len(block), use_threads=False)
    parsing = arrow_csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False
    )
    types = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(names, "string"), check_utf8=not block.isascii()
    )
    try:
        table = arrow_csv.read_csv(pa.BufferReader(block), reading, parsing, types)
    except pa.ArrowInvalid:
        return None
    if has_quotes and len(table) != _count_lines(block):
        return None
    return list(table.slice(0, len(table) - has_quotes).columns)


def _count_lines(data: bytes) -> int:
    """Count the ends of lines, which are LF, CR or the two together."""
    codes = np.frombuffer(data, np.uint8)
    feeds, returns = codes == ord("\n"), codes == ord("\r")
    return int(np.count_nonzero(feeds | returns) - np.count_nonzero(returns[:-1] & feeds[1:]))


def _split_irregular(block: bytes, delimiter: str, width: int, row: int) -> tuple[pa.Table, bytes]:
    """Split a block that Arrow cannot, such as one with uneven rows or spaces before quotes.

    If the last row has a quoted value that runs past the block, its text is returned unsplit.
    """
    lines = list(io.StringIO(block.decode(), newline=""))
    # The reader reaches the added line only if the block ends inside quotes.
    reader = _reader(chain(lines, ["\n"]), delimiter, _is_padded(block, delimiter))
    records: list[list[str]] = []
    fields: list[int] = []
    try:
        while (first := reader.line_num) < len(lines):
            record = next(reader)
            if reader.line_num > len(lines):
                break
            if reader.line_num > first + 1:
                # A row that spans lines is parsed again strictly, because a stray quote would
                # otherwise swallow all the rows up to the next quote.
                next(_reader(lines[first : reader.line_num], delimiter, strict=True))
            records.append(record)
            has_extra = len(record) > width and count_filled(record[width:])
            fields.append(len(record) if has_extra else min(len(record), width))
    except csv.Error as error:
        raise _unclosed_quote(row + len(records)) from error
    return make_chunk(transpose(records, width), row, fields), "".join(lines[first:]).encode()


def _unclosed_quote(row: int) -> DataError:
    return DataError(
        f"Row {row} has a quote that is never closed, or a value longer than "
        f'{csv.field_size_limit():,} characters. Inside quotes, write a quote as "".'
    )
