"""Convert Arrow columns to pandas, in the types that the rest of the library expects."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from logitkit.errors import DataError
from logitkit.tables.file_chunk import make_frame
from logitkit.tables.header import select_columns
from logitkit.tables.integers import from_integers, with_all_digits
from logitkit.tables.options import ColumnRequest


def arrow_to_frame(table: pa.Table, wanted: ColumnRequest) -> pd.DataFrame:
    """Convert the wanted columns of an Arrow table or batch."""
    index = index_columns(table.schema)
    chosen = select_columns(table.schema.names, wanted, index)

    def read(name: str) -> Any:
        return to_column(name, stored_column(table, chosen[name]))

    return make_frame(chosen, read, table.num_rows, wanted, index)


def index_columns(schema: pa.Schema) -> list[str]:
    """Name the columns in which pandas stored its index."""
    listed = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in schema.names if name in listed or name.startswith("__index_level_")]


def stored_column(table: pa.Table, key: int | str) -> pa.Array | pa.ChunkedArray:
    """Return a column, without a polars Categorical's order: it is that of first appearance."""
    marks = table.schema.field(key).metadata or ()
    is_categorical = any(mark.startswith(b"_PL_CATEGORICAL") for mark in marks)
    return decoded(table.column(key)) if is_categorical else table.column(key)


def decoded(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Turn a dictionary of text into plain text."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(pa.dictionary(pa.int32(), pa.large_string()))
    return values.cast(pa.large_string())


def is_text(kind: pa.DataType) -> bool:
    """Say whether `kind` is one of Arrow's string types."""
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def to_column(name: str, values: pa.Array | pa.ChunkedArray) -> Any:
    """Convert one column to a NumPy or pandas array, keeping its digits and its levels' order."""
    kind = values.type
    if pa.types.is_nested(kind):
        raise DataError(f"Column {name!r} holds {kind}, but each cell must be a single value.")
    try:
        if pa.types.is_integer(kind):
            return from_integers(values)
        if pa.types.is_decimal(kind):
            # Through text, because the direct cast can miss the nearest float.
            text = values.cast(pa.string())
            return with_all_digits(np.array(text.cast(pa.float64())), text)
        if pa.types.is_dictionary(kind):
            # pandas cannot take unsigned codes or string views, which polars uses.
            levels = pa.large_string() if is_text(kind.value_type) else kind.value_type
            values = values.cast(pa.dictionary(pa.int32(), levels, kind.ordered))
        elif pa.types.is_null(kind):
            values = values.cast(pa.float64())
        elif kind == pa.string_view():
            values = values.cast(pa.large_string())
        series = values.to_pandas(date_as_object=False)
        return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"Column {name!r}, of type {kind}, cannot be used: {error}") from error
