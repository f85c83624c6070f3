"""Write tables as one CSV or Parquet file, in bounded memory, and whole or not at all."""

import gzip
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logitkit.errors import DataError, naming, warn
from logitkit.tables.atomic import replacing
from logitkit.tables.memory import as_arrow
from logitkit.tables.read import describe, read_chunks
from logitkit.tables.request import CHUNK_ROWS, ColumnRequest, ReadOptions, supplied_elsewhere
from logitkit.text import fold, preview

_FORMULA_START = r"^(?:\s*[-=+@]|[\t\r])"
_SIGNED_NUMBER = r"^[-+](?:(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?)?$"


class Part(NamedTuple):
    """Rows to write. The first `verbatim` columns came from a CSV file, and go back as typed."""

    table: pa.Table
    verbatim: int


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


def write_scored(
    sources: Sequence[str | os.PathLike[str]],
    destination: str | os.PathLike[str] | None,
    wanted: ColumnRequest,
    score: Callable[[pd.DataFrame], pd.DataFrame],
    options: ReadOptions | None = None,
    constants: Sequence[Mapping[str, tuple[str | None, object]]] = (),
) -> None:
    """Write the columns of `sources`, one file after another, and those that `score` returns.

    `score` gets the wanted columns of one chunk at a time. `destination` is Parquet if its name
    says so and otherwise CSV; None is standard output. Nothing is written unless all succeeds.
    `constants` has, for each source, the text and the value of columns that it may lack.
    """

    def parts() -> Iterator[Part]:
        own: list[str] | None = None
        names: list[str] | None = None
        for source, known in zip(sources, constants or [{}] * len(sources), strict=True):
            asked = supplied_elsewhere(known, wanted, options or ReadOptions())
            for chunk in read_chunks(source, *asked, CHUNK_ROWS, True):
                table = chunk.original
                assert table is not None
                verbatim = table.num_columns if chunk.from_csv else 0
                for name, (text, value) in known.items():
                    if fold(name) not in map(fold, table.column_names):
                        cells = pa.repeat(pa.scalar(text, pa.string()), len(table))
                        table = table.append_column(name, cells)
                        if name in wanted.columns:
                            chunk.frame[name] = value  # type: ignore[call-overload]
                own = own or table.column_names
                with naming(describe(source)):
                    table, new = _arranged(table, own), score(chunk.frame)
                names = names or _free_names([str(name) for name in new.columns], own)
                for position, name in enumerate(names):
                    table = table.append_column(name, as_arrow(new.iloc[:, position]))
                yield Part(table, verbatim)

    write_parts(parts(), destination)


def _arranged(table: pa.Table, names: list[str]) -> pa.Table:
    if table.column_names == names:
        return table
    if sorted(table.column_names) != sorted(set(names)):
        raise DataError(
            f"Its columns are {preview(table.column_names, 12)}, but the first file's are "
            f"{preview(names, 12)}. Score them separately."
        )
    return table.select(names)


def _free_names(new: list[str], existing: list[str]) -> list[str]:
    """Number each new name that is taken. Case is ignored, as it is when a file is read."""
    taken = set(map(fold, existing))
    names = []
    for name in new:
        free, number = name, 1
        while fold(free) in taken or free in names:
            number += 1
            free = f"{name}_{number}"
        if free != name:
            message = f"The data already has a column {name!r}, so the new one is named {free!r}."
            warn(message)
        names.append(free)
    return names
