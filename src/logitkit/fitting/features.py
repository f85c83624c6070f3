"""Accept the many forms that a table of predictors comes in."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from logitkit.arrays import Array, Floats, Integers, Mask
from logitkit.design.base import Matrix
from logitkit.design.device import DeviceMatrix, is_foreign, is_on_device, to_host
from logitkit.errors import DataError
from logitkit.io.lazy import Scan
from logitkit.io.memory import as_column
from logitkit.io.options import Wanted
from logitkit.io.tables import as_frame
from logitkit.limits import LARGEST_VALUE
from logitkit.text import plural

Features: TypeAlias = pd.DataFrame | Matrix


def is_table(data: Any) -> bool:
    """Whether `data` has named columns, or is the path of a file that has."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], Mapping)
    return isinstance(data, str | os.PathLike | Mapping | pd.Series | Scan) or any(
        hasattr(type(data), name) for name in ("columns", "schema")
    )


def as_matrix(data: Any) -> Matrix:
    """Return a NumPy or CSR matrix of a type that kernels read, copying only if it is not one."""
    if is_on_device(data):
        return DeviceMatrix(data)
    if isinstance(data, DeviceMatrix):
        return data
    if is_foreign(data):
        data = to_host(data)
    if sp.issparse(data):
        matrix = data.tocsr() if data.ndim == 2 else sp.csr_array(data.reshape(1, -1))
        if matrix.dtype.kind == "c":
            raise DataError("X holds complex numbers.")
        if matrix.dtype not in (np.float32, np.float64):
            matrix = type(matrix)(
                (matrix.data.astype(float), matrix.indices, matrix.indptr), matrix.shape
            )
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix
    try:
        if isinstance(data, np.ma.MaskedArray):
            data = np.ma.filled(data.astype(float), np.nan)
        matrix = np.asarray(data)
        if matrix.dtype.kind in "cMmSU":
            raise TypeError(f"it has the type {matrix.dtype}")
        is_readable = matrix.dtype.kind in "biu" or matrix.dtype in (np.float32, np.float64)
        if not (is_readable and matrix.dtype.isnative):
            matrix = np.where(pd.isna(matrix), np.nan, matrix).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"X must be a table of real numbers, but {error}. For categories, pass a data "
            "frame; turn documents into numbers first, as with scikit-learn's TfidfVectorizer."
        ) from None
    if matrix.ndim not in (1, 2):
        raise DataError(f"X must have rows and columns, but its shape is {matrix.shape}.")
    return matrix


def matrix_names(count: int) -> list[str]:
    return [f"x{j}" for j in range(count)]


def take_rows(features: Features, rows: Integers) -> Features:
    return features.take(rows) if isinstance(features, pd.DataFrame) else features[rows]


def incomplete_rows(matrix: Matrix, positions: Integers | None = None) -> Mask | None:
    """Mark the rows that hold NaN, if any do. An infinite value is an error.

    `positions` says where these rows are in the user's matrix, if they are not all of it.
    """
    if isinstance(matrix, DeviceMatrix):
        marked = matrix.rows_outside(LARGEST_VALUE)
        if not marked.any():
            return None
        positions = np.flatnonzero(marked)
        incomplete_rows(matrix[positions].on_host(), positions)
        return marked
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    if values.dtype.kind != "f" or not values.size:
        return None
    if _is_in_range(values):
        return None
    where = np.nonzero(~(np.abs(values) < np.float64(LARGEST_VALUE)))
    if values is matrix:
        rows, columns = where
    else:
        rows, columns = np.searchsorted(matrix.indptr, where[0], "right") - 1, matrix.indices[where]
    is_missing = np.isnan(values[where])
    if not is_missing.all():
        first = np.argmin(is_missing)
        count = int((columns[~is_missing] == columns[first]).sum())
        row = rows[first] if positions is None else positions[rows[first]]
        raise out_of_range(f"x{columns[first]}", values[where][first], count, int(row))
    mask = np.zeros(matrix.shape[0], bool)
    mask[rows] = True
    return mask


def _is_in_range(values: Floats) -> bool:
    if values.flags.forc:  # a sum of squares takes one read, where the extremes take two
        flat = values.ravel("K")
        if float(np.vdot(flat, flat)) < LARGEST_VALUE**2:
            return True
    return -LARGEST_VALUE < float(values.min()) <= float(values.max()) < LARGEST_VALUE


def out_of_range(name: str, value: float, count: int, row: int) -> DataError:
    what = "infinite" if np.isinf(value) else f"too large to compute with ({value:g})"
    return DataError(
        f"Column {name!r} is {what} in {plural(count, 'row')}, first at position {row}. "
        "Correct those values, or make them missing."
    )


def per_row(name: str, given: Any, rows: int) -> Any:
    """Return `given` as a NumPy or pandas array with one entry (or row of entries) per row."""
    if is_foreign(given):
        given = to_host(given)
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    if is_table(given) and not isinstance(given, pd.Series | pd.DataFrame | str | os.PathLike):
        return per_row(name, as_frame(given, Wanted(others=True)), rows)
    if isinstance(given, np.ma.MaskedArray):
        given = np.where(np.ma.getmaskarray(given), None, given.data)  # type: ignore[call-overload]
    is_nested = isinstance(given, list | tuple) and given and np.ndim(given[0])
    try:
        values = np.asarray(given) if is_nested else as_column(name, given)
        if not isinstance(values, pd.api.extensions.ExtensionArray):
            values = np.asarray(values)
    except ValueError:
        raise DataError(f"{name} must have one value per row.") from None
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 0 or len(values) != rows:
        found = "is a single value" if values.ndim == 0 else f"has {plural(len(values), 'value')}"
        raise DataError(f"{name} {found}, but the data has {plural(rows, 'row')}.")
    return values


def as_numbers(name: str, values: Array) -> Floats:
    """Convert to float64 with NaN for missing. An infinite value is an error."""
    try:
        if values.dtype.kind in "cMm":
            raise TypeError(f"it has the type {values.dtype}")
        if not isinstance(values, np.ndarray) or values.dtype == object:
            values = np.where(pd.isna(values), np.nan, np.asarray(values, object))
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must hold numbers, but {error}.") from None
    if np.isinf(numbers).any():
        rows = np.nonzero(np.isinf(numbers))[0]
        raise DataError(
            f"{name} is infinite in {plural(len(rows), 'row')}, first at position {rows[0]}."
        )
    return numbers
