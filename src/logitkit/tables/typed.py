"""Read a file that declares its columns' types. They are trusted, so little is cleaned."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logitkit.tables.arrow import is_text, stored_column, to_column
from logitkit.tables.columns import ColumnReader
from logitkit.tables.file_chunk import make_frame
from logitkit.tables.header import select_columns
from logitkit.tables.numbers import NumberReader, sentinels
from logitkit.tables.options import ColumnRequest, ReadOptions
from logitkit.text import fold


class TypedReader:
    """Converts Arrow tables of successive rows. `chosen` maps wanted names to the file's own."""

    def __init__(
        self,
        names: list[str],
        wanted: ColumnRequest,
        options: ReadOptions,
        row_names: Sequence[str] = (),
    ) -> None:
        self.chosen = {n: names[at] for n, at in select_columns(names, wanted, row_names).items()}
        select_columns(names, ColumnRequest(tuple(options.text)))  # refuses a misspelt name
        used = (stored for name, stored in self.chosen.items() if not wanted.ignores(name))
        self.needed = list(dict.fromkeys(used)) or names[:1]
        self._wanted, self._options, self._row_names = wanted, options, row_names
        self._readers = {
            name: ColumnReader(
                name, wanted, options, NumberReader(options.decimal, ",", set()), typed=True
            )
            for name in self.chosen
        }

    def read(self, table: pa.Table, rows_before: int, last: bool) -> pd.DataFrame:
        def convert(name: str) -> Any:
            column = stored_column(table, self.chosen[name])
            if not self._is_read_as_text(name, column):
                return _without_missing(name, column, self._options.na)
            return self._readers[name].read(column, rows_before + np.arange(len(table)) + 1, last)

        return make_frame(self.chosen, convert, len(table), self._wanted, self._row_names)

    def _is_read_as_text(self, name: str, column: pa.ChunkedArray) -> bool:
        kind, wanted = column.type, self._wanted
        if is_text(kind) or fold(name) in map(fold, self._options.text):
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
        return np.require(column, requirements="W")  # a Series would take as long as the reading
    values = to_column(name, column)
    if spellings and isinstance(values, pd.Categorical):
        return values.remove_categories([v for v in values.categories if str(v) in spellings])
    return values
