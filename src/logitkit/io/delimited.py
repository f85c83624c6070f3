"""Split a CSV or TSV file, gzipped or not, into cells."""

import csv
import gzip
import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast

import pyarrow as pa
import pyarrow.csv
from charset_normalizer import from_bytes

from logitkit.errors import DataError
from logitkit.io.cells import SAMPLE_ROWS, Sheet, make_chunk, transpose
from logitkit.io.header import HEADER_SEARCH_ROWS, Rows, check_header, count_filled, find_header
from logitkit.io.options import ReadOptions, Wanted, option

LINE_CHARACTERS = 16_000_000
_BLOCK_CHARACTERS = 4_000_000
_SAMPLE_CHARACTERS = 250_000
_ENCODING_SAMPLE_BYTES = 16_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = (",", "\t", ";", "|")


@contextmanager
def open_delimited(path: Path, wanted: Wanted, options: ReadOptions) -> Iterator[Sheet]:
    """Open a text table, having found its encoding, delimiter and header."""
    encoding = options.encoding or _encoding(path)
    with io.TextIOWrapper(_open_bytes(path), encoding, newline="") as stream:
        try:
            yield _read_sheet(stream, wanted, options)
        except UnicodeError as error:
            raise DataError(
                f"It is not {encoding} text throughout. Name its encoding, as in "
                f"{option('encoding', 'cp1252')}."
            ) from error


def _open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def _encoding(path: Path) -> str:
    with _open_bytes(path) as file:
        sample = file.read(_ENCODING_SAMPLE_BYTES)
    if len(sample) == _ENCODING_SAMPLE_BYTES:  # do not end in the middle of a character
        sample = sample[: next((n for n in range(len(sample), 0, -2) if sample[n - 1] < 128), 0)]
    # The library's own ranking can put cp1252 above valid UTF-8 that has a lone € or ½ in it.
    fits = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf)
    possible = [name for fit in fits for name in fit.could_be_from_charset]
    if not possible:
        raise DataError(
            "It is not text in UTF-8, UTF-16 or Windows-1252, nor a workbook or a Parquet file. "
            f"If it is text, name its encoding, as in {option('encoding', 'cp1251')}."
        )
    return min(possible, key=_ENCODINGS.index)


def _read_sheet(stream: IO[str], wanted: Wanted, options: ReadOptions) -> Sheet:
    lines = [_read_line(stream).removeprefix("\ufeff")]
    if lines[0].count("\0") > len(lines[0]) / 4:
        raise DataError(
            "It is not plain text. If it is UTF-16 without a byte-order mark, pass "
            f"{option('encoding', 'utf-16-le')}."
        )
    least = (options.header_row or 0) + HEADER_SEARCH_ROWS
    size = 0
    while (len(lines) < least or size < _SAMPLE_CHARACTERS) and (line := _read_line(stream)):
        lines.append(line)
        size += len(line)
        if size > LINE_CHARACTERS:
            break

    delimiters = (options.delimiter,) if options.delimiter else _DELIMITERS
    samples = {mark: _sample(lines, mark, least + SAMPLE_ROWS) for mark in delimiters}
    headers = {mark: find_header(samples[mark], wanted, options.header_row) for mark in delimiters}

    def merit(mark: str) -> tuple[int, int, int]:
        header = headers[mark]
        return (header.matches if header else -1, *_regularity(samples[mark]))

    delimiter = max(delimiters, key=merit)
    rows = samples[delimiter]
    position = check_header(rows, headers[delimiter], options.header_row).position

    unread = iter(lines)
    for _ in islice(_reader(unread, delimiter), position + 1):
        pass
    chunks = _chunks("".join(unread), stream, delimiter, len(rows[position]), position + 2)
    return Sheet(rows[position], rows[position + 1 :], chunks, delimiter)


def _read_line(stream: IO[str]) -> str:
    line = stream.readline(LINE_CHARACTERS)
    if len(line) == LINE_CHARACTERS:
        raise DataError(f"It has a line longer than the limit of {LINE_CHARACTERS:,} characters.")
    return line


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _sample(lines: list[str], delimiter: str, most: int) -> Rows:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # either the delimiter is wrong, or the full read will report it
        rows.extend(islice(_reader(lines, delimiter), most))
    return rows


def _regularity(rows: Rows) -> tuple[int, int]:
    """Return how many rows have the commonest number of fields, and that number."""
    lengths = Counter(len(row) for row in rows if count_filled(row))
    length = max(lengths, key=lambda length: (lengths[length], length), default=0)
    return (lengths[length], length) if length > 1 else (0, 0)


def _chunks(
    start: str, stream: IO[str], delimiter: str, width: int, row: int
) -> Iterator[pa.Table]:
    while block := start + stream.read(_BLOCK_CHARACTERS) + _read_line(stream):
        start = ""
        chunk = _split_regular(block, delimiter, width, row)
        if chunk is None:
            chunk = _split_irregular(block, stream, delimiter, width, row)
        row += len(chunk)
        yield chunk


def _is_padded(block: str, delimiter: str) -> bool:
    """Say whether spaces after a delimiter must be skipped to find where values start."""
    return delimiter == " " or ('"' in block and f'{delimiter} "' in block)


def _split_regular(block: str, delimiter: str, width: int, row: int) -> pa.Table | None:
    """Split `block` at Arrow's speed, if each of its lines is one whole row."""
    if _is_padded(block, delimiter):
        return None
    # The added empty line is swallowed if the block ends inside quotes, so the count then differs.
    data = block.encode() + (b"\r\n" if block[-1] in "\r\n" else b"\r\n\r\n")
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data), use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    if '"' in block and len(table) != data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n"):
        return None
    return make_chunk(table.slice(0, len(table) - 1).columns, row, None)


def _split_irregular(block: str, stream: IO[str], delimiter: str, width: int, row: int) -> pa.Table:
    """Split `block` row by row, reading on in `stream` if its last row continues there."""
    lines = list(io.StringIO(block, newline=""))
    line_count = len(lines)

    def continuation() -> Iterator[str]:
        for line in chain(iter(lambda: _read_line(stream), ""), ["\n"]):
            lines.append(line)
            yield line

    padded = _is_padded(block, delimiter)
    source = chain(lines.copy(), continuation())
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=padded)
    records: list[list[str]] = []
    fields: list[int] = []
    try:
        while (first := reader.line_num) < line_count:
            record = next(reader)
            if reader.line_num > first + 1:
                # A stray quote would otherwise swallow the rows up to the next one.
                next(_reader(lines[first : reader.line_num], delimiter, strict=True))
            records.append(record)
            has_extra = len(record) > width and count_filled(record[width:])
            fields.append(len(record) if has_extra else min(len(record), width))
    except csv.Error as error:
        raise DataError(
            f"Row {row + len(records)} has a quote that is never closed, or a value longer than "
            f'{csv.field_size_limit():,} characters. Inside quotes, write a quote as "".'
        ) from error
    return make_chunk(transpose(records, width), row, fields)
