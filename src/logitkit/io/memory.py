"""Present the tables that Python programs hold as pandas frames. Their values are not cleaned."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from logitkit.errors import DataError
from logitkit.io.header import select_columns
from logitkit.io.lazy import require_in_memory
from logitkit.io.options import Wanted
from logitkit.text import preview


def memory_to_frame(data: Any, wanted: Wanted) -> pd.DataFrame:
    """Return `data` as a pandas frame that has the wanted columns."""
    if isinstance(data, pd.DataFrame):
        return _from_pandas(data, wanted)
    if isinstance(data, pd.Series):
        return _from_rows([data.to_dict()], wanted)
    if isinstance(data, Mapping):
        return _from_columns(data, wanted)
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        records = np.atleast_1d(data)
        return _from_columns({name: records[name] for name in data.dtype.names}, wanted)
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        return _from_rows(data, wanted)
    if hasattr(data, "collect_schema") and hasattr(data, "lazy"):
        return _from_polars(data, wanted)
    if hasattr(data, "schema") and hasattr(data, "num_rows"):
        from logitkit.io.arrow import arrow_to_frame

        return arrow_to_frame(data, wanted)
    require_in_memory("This", data)
    raise DataError(
        "The data must be a table with named columns: a pandas, polars or Arrow table, a dict of "
        f"columns, a list of dicts, or the path of a file. Got {type(data).__name__}."
    )


def _from_pandas(frame: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    names = frame.columns
    exact = all(name in names for name in (*wanted.columns, *wanted.optional))
    if exact and names.is_unique and names.nlevels == 1:
        return frame
    labels = names.tolist()
    chosen = select_columns(labels, wanted)
    if all(labels[at] == name for name, at in chosen.items()):
        return frame
    return frame.iloc[:, list(chosen.values())].set_axis(list(chosen), axis=1)


def _from_polars(frame: Any, wanted: Wanted) -> pd.DataFrame:
    from logitkit.io.arrow import to_column

    try:
        names = frame.collect_schema().names()
        chosen = select_columns(names, wanted)
        # Selecting first lets a lazy query skip the columns that are not needed.
        table = frame.lazy().select([names[at] for at in chosen.values()] or names[:1]).collect()
    except Exception as error:
        if not type(error).__module__.startswith("polars"):
            raise
        raise DataError(f"The polars query failed: {error}") from error
    columns = {}
    for name, at in chosen.items():
        series = table[names[at]]
        columns[name] = to_column(name, series.to_arrow())
        if type(series.dtype).__name__ == "Enum":
            levels = series.dtype.categories.to_list()
            columns[name] = columns[name].cat.set_categories(levels, ordered=True)
        elif type(series.dtype).__name__ == "Categorical":
            # Its order is that of first appearance, which must not pick the reference level.
            columns[name] = to_column(name, series.cast(str).to_arrow())
    return pd.DataFrame(columns, index=pd.RangeIndex(table.height), copy=False)


def _from_rows(rows: Sequence[Mapping[Any, Any]], wanted: Wanted) -> pd.DataFrame:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    chosen = select_columns(keys, wanted)
    columns = {name: [row.get(keys[at]) for row in rows] for name, at in chosen.items()}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)))


def _from_columns(data: Mapping[Any, Any], wanted: Wanted) -> pd.DataFrame:
    keys = list(data)
    chosen = select_columns(keys, wanted) or select_columns(keys[:1], Wanted(others=True))
    columns = {name: _as_column(name, data[keys[at]]) for name, at in chosen.items()}
    lengths = {name: len(v) for name, v in columns.items() if pd.api.types.is_list_like(v)}
    if len(set(lengths.values())) > 1:
        found = [f"{name}: {length}" for name, length in lengths.items()]
        raise DataError(f"The columns must be equally long, but have lengths {preview(found)}.")
    return pd.DataFrame(columns, index=pd.RangeIndex(max(lengths.values(), default=1)), copy=False)


def _as_column(name: str, values: Any) -> Any:
    if isinstance(values, pd.Series):
        return values.array  # rows are matched by position, not by index
    if hasattr(values, "to_arrow") or hasattr(values, "null_count"):
        from logitkit.io.arrow import to_column

        return to_column(name, values.to_arrow() if hasattr(values, "to_arrow") else values)
    if not pd.api.types.is_list_like(values):
        return values
    if isinstance(values, Mapping | set | frozenset) or getattr(values, "ndim", 1) != 1:
        raise DataError(f"Column {name!r} must be one value or a flat sequence of values.")
    if isinstance(values, np.ndarray) and values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "replace")
    return values if hasattr(values, "__len__") else list(values)
