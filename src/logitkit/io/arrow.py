"""Convert Arrow columns to pandas, in the types that the rest of the library expects."""

from typing import Any

import pandas as pd
import pyarrow as pa

from logitkit.errors import DataError
from logitkit.io.header import select_columns
from logitkit.io.options import Wanted


def arrow_to_frame(table: pa.Table, wanted: Wanted) -> pd.DataFrame:
    """Convert the wanted columns of an Arrow table or batch."""
    chosen = select_columns(table.schema.names, wanted)
    columns = {name: to_column(name, table.column(at)) for name, at in chosen.items()}
    return pd.DataFrame(columns, index=pd.RangeIndex(table.num_rows), copy=False)


def is_text(kind: pa.DataType) -> bool:
    """Say whether `kind` is one of Arrow's string types."""
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def to_column(name: str, values: pa.Array | pa.ChunkedArray) -> Any:
    """Convert one column: decimals become floats, and dates become datetime64."""
    kind = values.type
    if pa.types.is_nested(kind):
        raise DataError(f"Column {name!r} holds {kind}, but each cell must be a single value.")
    try:
        if pa.types.is_dictionary(kind):
            # pandas cannot take unsigned codes or string views, which polars uses.
            levels = pa.large_string() if is_text(kind.value_type) else kind.value_type
            values = values.cast(pa.dictionary(pa.int32(), levels, kind.ordered))
        elif pa.types.is_decimal(kind):
            # Through text, because the direct cast can miss the nearest float.
            values = values.cast(pa.string()).cast(pa.float64())
        elif pa.types.is_null(kind):
            values = values.cast(pa.float64())
        elif kind == pa.string_view():
            values = values.cast(pa.large_string())
        return values.to_pandas(date_as_object=False)
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"Column {name!r}, of type {kind}, cannot be used: {error}") from error
