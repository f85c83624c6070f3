"""Match labels that a user gives for every row of a table to the rows that a fit kept."""

from typing import Any

import pandas as pd

from logitkit.alignment import require_aligned
from logitkit.errors import DataError
from logitkit.fitted.fitted import Fitted
from logitkit.problem.inputs import per_row
from logitkit.problem.observations import Observations
from logitkit.tables.read import as_frame
from logitkit.tables.request import ColumnRequest
from logitkit.text import closest


def input_rows(rows: Observations) -> int:
    """Count the rows that were given, including those that were dropped."""
    return rows.rows - rows.repeated + sum(rows.dropped.values())


def kept_labels(name: str, given: Any, rows: Observations, complete: bool = True) -> Any:
    """From a label per input row, take those of the rows kept. If `complete`, each needs one."""
    require_aligned({"the data": rows, name: given})
    values = per_row(name, given, input_rows(rows))
    if values.ndim != 1:
        raise DataError(f"{name} must be one column, but its shape is {values.shape}.")
    values = values if rows.positions is None else values[rows.positions]
    if complete and pd.isna(values).any():
        raise DataError(f"{name} must have one label for every row, and none may be missing.")
    return values


def columns_beside(fitted: Fitted, names: list[str], data: Any, what: str) -> dict[str, Any]:
    """Take columns that the model lacks from the table that was fitted, for the rows it kept."""
    if data is None:
        close = closest(names[0], fitted.predictor.variables)
        raise DataError(
            f"The model has not kept a column {names[0]!r}. "
            + (f"Did you mean {close!r}? If not, pass" if close else "Pass")
            + " the table that it was fitted to as `data`."
        )
    frame, rows = as_frame(data, ColumnRequest(tuple(names))), next(iter(fitted.member_rows(what)))
    return {name: kept_labels(f"{name!r} of `data`", frame[name], rows, False) for name in names}
