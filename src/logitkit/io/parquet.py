"""Turn a Parquet file into frames. Its types are trusted, so little is cleaned."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from logitkit.io.arrow import is_text, to_column
from logitkit.io.chunks import Chunk, Section, bounded_rows
from logitkit.io.columns import ColumnReader
from logitkit.io.header import fold, select_columns
from logitkit.io.numbers import NumberReader, sentinels
from logitkit.io.options import ReadOptions, Wanted


def parquet_chunks(
    path: Path,
    wanted: Wanted,
    options: ReadOptions,
    size: int | None,
    originals: bool,
    section: Section | None = None,
) -> Iterator[Chunk]:
    """Yield the rows of the file or of a section, reading only the columns that are needed."""
    with pyarrow.parquet.ParquetFile(
        path, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
    ) as file:
        # pandas stores an unnamed index as a column, which is no variable.
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        chosen = {name: names[at] for name, at in select_columns(names, wanted).items()}
        select_columns(names, Wanted(tuple(options.text)))
        needed = names if originals else list(dict.fromkeys(chosen.values())) or names[:1]
        readers = {
            name: ColumnReader(
                name, wanted, options, NumberReader(options.decimal, ",", set()), typed=True
            )
            for name in chosen
        }
        done, groups = section or (0, None)
        for table in _tables(file, needed, bounded_rows(size, len(needed)), groups):
            rows = np.arange(done, done + len(table)) + 1
            done += len(table)
            columns = {
                name: readers[name].read(table[stored], rows, done == file.metadata.num_rows)
                if _is_read_as_text(name, table[stored], wanted, options)
                else _typed_column(name, table[stored], options, is_chunk=size is not None)
                for name, stored in chosen.items()
            }
            frame = pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)
            yield Chunk(frame, table if originals else None)


def parquet_sections(path: str, rows: int) -> list[Section]:
    """Cut a file into runs of row groups, each but the last with at least `rows` rows."""
    metadata = pyarrow.parquet.read_metadata(path)
    sections, first, before, seen = [], 0, 0, 0
    for group in range(metadata.num_row_groups):
        seen += metadata.row_group(group).num_rows
        if seen - before >= rows or group == metadata.num_row_groups - 1:
            sections.append(Section(before, range(first, group + 1)))
            first, before = group + 1, seen
    return sections


def _tables(
    file: Any, columns: list[str], size: int | None, groups: range | None
) -> Iterator[pa.Table]:
    if size is None or not file.metadata.num_rows:
        yield file.read(columns)
        return
    for batch in file.iter_batches(size, groups, columns):
        yield pa.Table.from_batches([batch])


def _is_read_as_text(
    name: str, column: pa.ChunkedArray, wanted: Wanted, options: ReadOptions
) -> bool:
    kind = column.type
    if is_text(kind) or fold(name) in map(fold, options.text):
        return True
    if pa.types.is_integer(kind):
        return any(isinstance(level, str) for level in wanted.levels.get(name, ()))
    if pa.types.is_dictionary(kind) and is_text(kind.value_type) and name == wanted.response:
        labels = {label for part in column.chunks for label in part.dictionary.to_pylist()}
        return name in wanted.levels or len(set(map(fold, labels))) < len(labels)
    return False


def _typed_column(name: str, column: pa.ChunkedArray, options: ReadOptions, is_chunk: bool) -> Any:
    is_plain = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    if is_chunk and is_plain and not options.na:
        return column.to_numpy()  # making a Series of each would take as long as the reading
    return _without_sentinels(to_column(name, column), options)


def _without_sentinels(column: "pd.Series[Any]", options: ReadOptions) -> "pd.Series[Any]":
    if not options.na:
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        found = [level for level in column.cat.categories if str(level) in options.na]
        return column.cat.remove_categories(found)
    if column.dtype.kind in "iuf":
        return column.mask(column.isin(sentinels(options.na)))
    return column
