"""Write a stream of Arrow tables as one CSV or Parquet file, whole or not at all."""

import gzip
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logitkit.errors import DataError
from logitkit.tables.atomic import replacing

_FORMULA_START = r"^(?:\s*[-=+@]|[\t\r])"
_SIGNED_NUMBER = r"^[-+](?:(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?)?$"


class Part(NamedTuple):
    """Rows to write. The first `verbatim` columns came from a CSV file, and go back as typed."""

    table: pa.Table
    verbatim: int


def as_arrow(column: "pd.Series[Any]") -> pa.Array:
    """Convert a column of numbers or labels. Labels of mixed or unknown type become text."""
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        values = pa.array([None if pd.isna(label) else str(label) for label in column])
    return values.cast(pa.string()) if pa.types.is_null(values.type) else values


def write_parts(parts: Iterator[Part], destination: str | os.PathLike[str] | None) -> None:
    """Write `parts` in the format that the name implies."""
    if destination is None or os.fspath(destination) == "-":
        return _write_stdout(parts)
    name = Path(destination).name.lower()
    if name.endswith((".xlsx", ".xls")):
        raise DataError(f"Cannot write the workbook {name!r}. Use a .csv or .parquet name.")
    delimiter = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    with replacing(destination) as scratch:
        if name.endswith(".parquet"):
            return _write_parquet(parts, scratch)
        with gzip.open(scratch, "wb", 6) if name.endswith(".gz") else scratch.open("wb") as file:
            return _write_csv(parts, file.write, delimiter)


def write_frame(frame: pd.DataFrame, destination: str | os.PathLike[str] | None = None) -> None:
    """Write the columns of `frame` to a file, or to standard output."""
    table = pa.table(
        [as_arrow(column) for _, column in frame.items()], list(map(str, frame.columns))
    )
    write_parts(iter([Part(table, 0)]), destination)


def _write_stdout(parts: Iterator[Part]) -> None:
    # The next program in a pipe could not tell half a table from a whole one.
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as held:
        try:
            _write_csv(parts, held.buffer.write, ",")
            held.seek(0)
        except OSError as error:
            raise DataError(f"Cannot hold the output in a temporary file: {error}.") from error
        sys.stdout.flush()
        if hasattr(sys.stdout, "buffer"):
            while block := held.buffer.read(1 << 20):
                sys.stdout.buffer.write(block)
        else:
            shutil.copyfileobj(held, sys.stdout)
        sys.stdout.flush()


def _write_parquet(parts: Iterator[Part], path: Path) -> None:
    import pyarrow.parquet

    first = next(parts)
    schema = first.table.schema.remove_metadata()
    if len(set(schema.names)) < len(schema):
        repeated = Counter(schema.names).most_common(1)[0][0]
        raise DataError(f"Parquet cannot hold two columns named {repeated!r}. Write CSV instead.")
    rows = 0
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for table, _ in chain([first], parts):
            try:
                writer.write_table(table.cast(schema))
            except pa.ArrowException as error:
                raise DataError(f"Cannot write row {rows + 1} on as Parquet: {error}") from error
            rows += len(table)


def _write_csv(parts: Iterator[Part], write: Callable[[bytes], object], delimiter: str) -> None:
    for index, (table, verbatim) in enumerate(parts):
        if index == 0:
            names = [pa.chunked_array([[name]]) for name in table.column_names]
            write(_lines(names, verbatim, delimiter))
        write(_lines(table.columns, verbatim, delimiter))


def _lines(columns: list[pa.ChunkedArray], verbatim: int, delimiter: str) -> bytes:
    fields = [_field(column, at >= verbatim, delimiter) for at, column in enumerate(columns)]
    lines = _join(_join(*fields, between=delimiter), _text(""), between="\n").combine_chunks()
    everything = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return bytes(pc.binary_join(everything, _text(""))[0].as_buffer())


def _field(column: pa.ChunkedArray, guard: bool, delimiter: str) -> pa.ChunkedArray:
    try:
        text = column.cast(pa.large_string()).fill_null("")
    except pa.ArrowException:  # lists, structs and raw bytes have no cast to text
        shown = ["" if value is None else str(value) for value in column.to_pylist()]
        text = pa.chunked_array([shown], pa.large_string())
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return text
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(text, r"\.0+($|[-+Z])", r"\1")
    if guard:
        # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
        risky = pc.and_not(
            pc.match_substring_regex(text, _FORMULA_START),
            pc.match_substring_regex(text, _SIGNED_NUMBER),
        )
        text = pc.if_else(risky, _join(_text("'"), text), text)
    # Semicolons and tabs are quoted too, since a spreadsheet may split on them.
    special = pc.match_substring_regex(text, f'["\r\n;\t{delimiter}]')
    if not pc.any(special).as_py():
        return text
    quoted = _join(_text('"'), pc.replace_substring(text, '"', '""'), _text('"'))
    return pc.if_else(special, quoted, text)


def _join(*pieces: Any, between: str = "") -> Any:
    return pc.binary_join_element_wise(*pieces, _text(between))


def _text(value: str) -> pa.Scalar:
    return pa.scalar(value, pa.large_string())
