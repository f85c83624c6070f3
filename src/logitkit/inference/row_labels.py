"""Match labels that a user gives for every row of a table to the rows that a fit kept."""

from typing import Any

import numpy as np
import pandas as pd

from logitkit.alignment import require_aligned
from logitkit.errors import DataError
from logitkit.fitted.fitted import Fitted
from logitkit.formula.frame_reader import FrameReader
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
    """Take columns that are not in the model from its table, for the rows that the fit kept."""
    rows = next(iter(fitted.member_rows(what)))
    kept = FrameReader(rows.features) if rows.is_table else None
    known = list(map(str, rows.features.columns)) if kept else []
    if kept and data is None and set(names) <= set(known):
        return {name: kept.series(name).array for name in names}
    if data is None:
        absent = next(name for name in names if name not in known)
        close = closest(absent, known or fitted.predictor.variables)
        raise DataError(
            f"The model has not kept a column {absent!r}. "
            + (f"Did you mean {close!r}? If not, pass" if close else "Pass")
            + " the table that it was fitted to as `data`."
        )
    own = _given_columns(fitted, what)
    frame = as_frame(data, ColumnRequest(tuple(names), optional=tuple(own)))
    # `kept_labels` refuses a table with the wrong number of rows, and says how many it needs.
    if len(frame) == input_rows(rows):
        _require_same_rows(own, frame, rows)
    return {name: kept_labels(f"{name!r} of `data`", frame[name], rows, False) for name in names}


def _given_columns(fitted: Fitted, what: str) -> dict[str, "pd.Series[Any]"]:
    """The model's columns as the user gave them, since imputed values need not match any table."""

    def columns_of(rows: Observations) -> dict[str, "pd.Series[Any]"]:
        variables = fitted.predictor.variables if rows.is_table else []
        columns = {name: FrameReader(rows.features).series(name) for name in variables}
        return {**columns, rows.response_name: pd.Series(rows.response)}

    if fitted.completed:
        return columns_of(fitted.completed.rows)
    # A column that differs between a pooled model's completed tables holds imputed values.
    tables = map(columns_of, fitted.member_rows(what))
    shared = next(tables)
    for table in tables:
        shared = {name: column for name, column in shared.items() if column.equals(table[name])}
    return shared


def _require_same_rows(
    own: dict[str, "pd.Series[Any]"], frame: pd.DataFrame, rows: Observations
) -> None:
    """Refuse a `frame` that contradicts any of the model's `own` columns in the rows kept."""
    given, present = FrameReader(frame), set(map(str, frame.columns))
    for name, column in own.items():
        if name not in present:
            continue
        values = given.series(name)
        if not _agree(column, values if rows.positions is None else values.take(rows.positions)):
            raise DataError(
                f"`data` is not the table that the model was fitted to, in the same order: its "
                f"column {name!r} differs. Pass that table as it was."
            )


def _agree(ours: "pd.Series[Any]", theirs: "pd.Series[Any]") -> bool:
    """Whether two columns hold the same wherever both have a value, however labels are spelled."""
    is_known = ours.notna().to_numpy() & theirs.notna().to_numpy()
    ours, theirs = ours[is_known], theirs[is_known]
    if ours.dtype.kind in "iuf" and theirs.dtype.kind in "iuf":
        return bool(np.allclose(ours.to_numpy(float), theirs.to_numpy(float), 1e-6, 0))
    return np.array_equal(pd.factorize(ours)[0], pd.factorize(theirs)[0])
