"""Turn a Parquet file into frames."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from logitkit.tables.arrow import index_columns
from logitkit.tables.file_chunk import FileChunk, Section, bounded_rows
from logitkit.tables.options import ColumnRequest, ReadOptions
from logitkit.tables.typed import TypedReader


def parquet_chunks(
    path: Path,
    wanted: ColumnRequest,
    options: ReadOptions,
    size: int | None,
    originals: bool,
    section: Section | None = None,
) -> Iterator[FileChunk]:
    """Yield the rows of the file or of a section, reading only the columns that are needed."""
    with pyarrow.parquet.ParquetFile(
        path,
        pre_buffer=False,
        buffer_size=1 << 20,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds cannot hold Spark's 9999-12-31
    ) as file:
        schema, asked = file.schema_arrow, (*wanted.columns, *wanted.optional, *wanted.excluded)
        # An unnamed pandas index is not shown unless it is asked for.
        names = [n for n in schema.names if n in asked or not n.startswith("__index_level_")]
        reader = TypedReader(names, wanted, options, index_columns(schema))
        needed = names if originals else reader.needed
        done, groups = section or (0, None)
        for table in _tables(file, needed, bounded_rows(size, len(needed)), groups):
            frame = reader.read(table, done, last=done + len(table) == file.metadata.num_rows)
            done += len(table)
            yield FileChunk(frame, table if originals else None)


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
