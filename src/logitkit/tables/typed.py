"""Read files whose columns have types, such as Parquet. Types are trusted, so little is cleaned."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from logitkit.errors import warn
from logitkit.tables.columns import ColumnReader
from logitkit.tables.memory import index_columns, is_text, stored_column, to_column
from logitkit.tables.request import (
    ColumnRequest,
    FileChunk,
    FileRequest,
    make_frame,
)
from logitkit.tables.values import sentinels
from logitkit.text import fold


class TypedReader:
    """Converts Arrow tables of successive rows. `chosen` maps wanted names to the file's own."""

    def __init__(self, names: list[str], request: FileRequest, row_names: Sequence[str]) -> None:
        self._wanted, self._options, self._row_names = request.wanted, request.options, row_names
        self.chosen = {name: names[at] for name, at in request.select(names, row_names).items()}
        used = (own for name, own in self.chosen.items() if name not in self._wanted.excluded)
        self.needed = list(dict.fromkeys(used)) or names[:1]
        self._readers = {n: ColumnReader(n, self._wanted, self._options) for n in self.chosen}

    def read(self, table: pa.Table, rows_before: int, last: bool) -> pd.DataFrame:
        def convert(name: str, stored: str) -> Any:
            column = stored_column(table, stored)
            if not self._is_read_as_text(name, column):
                return _without_missing(name, column, self._options.missing_in(name))
            return self._readers[name].read(column, rows_before + np.arange(len(table)) + 1, last)

        return make_frame(self.chosen, convert, len(table), self._wanted, self._row_names)

    def _is_read_as_text(self, name: str, column: pa.ChunkedArray) -> bool:
        kind, wanted = column.type, self._wanted
        if is_text(kind) or self._options.keeps_as_text(name):
            return True
        if pa.types.is_integer(kind):
            return any(isinstance(level, str) for level in wanted.levels.get(name, ()))
        if pa.types.is_dictionary(kind) and is_text(kind.value_type) and name == wanted.response:
            labels = {label for part in column.chunks for label in part.dictionary.to_pylist()}
            if name in wanted.levels:
                return not labels <= set(wanted.levels[name])
            return len(set(map(fold, labels))) < len(labels)
        return False


def _without_missing(name: str, column: pa.ChunkedArray, spellings: Sequence[str]) -> Any:
    kind = column.type
    if spellings and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        column = pc.if_else(np.isin(column, sentinels(spellings)), pa.scalar(None, kind), column)
    if pa.types.is_floating(kind):
        # A NumPy array is returned, because making a pandas Series would take as long as reading
        # the column.
        return np.require(column, requirements="W")
    values = to_column(name, column)
    if spellings and isinstance(values, pd.Categorical):
        return values.remove_categories([v for v in values.categories if str(v) in spellings])
    return values


def parquet_chunks(path: Path, request: FileRequest, groups: range | None) -> Iterator[FileChunk]:
    """Yield the rows of the file or of some row groups, reading only the needed columns."""
    with pyarrow.parquet.ParquetFile(
        path,
        pre_buffer=False,
        buffer_size=1 << 20,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds cannot hold Spark's 9999-12-31
    ) as file:
        schema, asked = file.schema_arrow, request.wanted.named
        # An unnamed pandas index is not shown unless it is asked for.
        names = [n for n in schema.names if n in asked or not n.startswith("__index_level_")]
        reader = TypedReader(names, request, index_columns(schema))
        coded = _lost_categories(schema, reader.chosen, request.wanted)
        needed = names if request.originals else reader.needed
        about, size = file.metadata, request.chunk_rows(len(needed))
        done = sum(about.row_group(at).num_rows for at in range(groups.start if groups else 0))
        batches = file.iter_batches(size, groups, needed) if size and about.num_rows else None
        for table in map(pa.Table.from_batches, zip(batches)) if batches else [file.read(needed)]:
            frame = reader.read(table, done, last=done + len(table) == about.num_rows)
            for name in coded:
                # The column is not numeric if an option had it read as text.
                if frame[name].dtype.kind in "iuf":
                    frame[name] = frame[name].astype("category")
                    if pa.types.is_integer(schema.field(reader.chosen[name]).type):
                        frame[name] = frame[name].cat.rename_categories(int)
            done += len(table)
            yield FileChunk(frame, table if request.originals else None)


def _lost_categories(
    schema: pa.Schema, chosen: Mapping[str, str], wanted: ColumnRequest
) -> list[str]:
    """Name the predictors that were pandas Categoricals of numbers, which are to be restored.

    Parquet gives back a Categorical, with its order, only if its levels are text.
    """
    saved = {
        one.get("field_name"): one for one in (schema.pandas_metadata or {}).get("columns", ())
    }
    coded = []
    for name, stored in chosen.items():
        kind = schema.field(stored).type
        is_settled = name in (*wanted.excluded, *wanted.numeric, *wanted.levels)
        was_categorical = saved.get(stored, {}).get("pandas_type") == "categorical"
        if is_settled or not was_categorical or pa.types.is_dictionary(kind):
            continue
        if name not in (wanted.response, *wanted.text):
            coded.append(name)
        if (saved[stored].get("metadata") or {}).get("ordered"):
            warn(
                f"Column {name!r} was an ordered categorical in pandas, but Parquet gives back "
                "only its values, so its levels are in ascending order. To keep another order, "
                "apply .cat.rename_categories(str) before saving it."
            )
    return coded
