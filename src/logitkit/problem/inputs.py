"""Accept the many forms that a table of predictors comes in."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.design import Matrix
from logitkit.design.device import DeviceMatrix, is_foreign, is_on_device, to_host
from logitkit.design.in_memory import Explicit
from logitkit.design.storage import check_sparse
from logitkit.errors import DataError
from logitkit.lazy import is_series, is_sparse, pd, sp
from logitkit.limits import LARGEST_VALUE
from logitkit.tables.deferred import Scan
from logitkit.text import plural


def is_table(data: Any) -> bool:
    """Whether `data` has named columns, or is the path of a file that has."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], Mapping)
    return (
        is_series(data)
        or isinstance(data, str | os.PathLike | Mapping | Scan)
        or any(hasattr(type(data), name) for name in ("columns", "schema"))
    )


def as_matrix(data: Any) -> Matrix:
    """Return a NumPy or CSR matrix of a type that kernels read, copying only if it is not one."""
    if is_on_device(data):
        return DeviceMatrix(data)
    if isinstance(data, DeviceMatrix):
        return data
    if is_foreign(data):
        data = to_host(data)
    if is_sparse(data):
        check_sparse(data)  # SciPy uses a sparse matrix's indices without checking them.
        matrix = data.tocsr() if data.ndim == 2 else sp.csr_array(data.reshape(1, -1))
        if matrix.dtype.kind == "c":
            raise DataError("X holds complex numbers.")
        if matrix.dtype not in (np.float32, np.float64):
            matrix = type(matrix)(
                (matrix.data.astype(float), matrix.indices, matrix.indptr), matrix.shape
            )
        # Unsorted indices do no harm, and sorting them could take as long as the fit.
        if not matrix.has_canonical_format and Explicit(matrix).core.has_duplicates():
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
    if values.dtype.kind != "f" or not values.size or _is_in_range(values):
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
        value = values[where][first]
        what = "infinite" if np.isinf(value) else f"too large to compute with ({value:g})"
        raise DataError(
            f"Column 'x{columns[first]}' is {what} in {plural(count, 'row')}, first at position "
            f"{row}. Correct those values, or make them missing."
        )
    mask = np.zeros(matrix.shape[0], bool)
    mask[rows] = True
    return mask


def _is_in_range(values: Floats) -> bool:
    # A sum of squares reads a contiguous array once, whereas its minimum and maximum take two
    # reads.
    if values.flags.forc:
        flat = values.ravel("K")
        if float(np.vdot(flat, flat)) < LARGEST_VALUE**2:
            return True
    return -LARGEST_VALUE < float(values.min()) <= float(values.max()) < LARGEST_VALUE


def per_row(name: str, given: Any, rows: int) -> Any:
    """Return `given` as a NumPy or pandas array with one entry (or row of entries) per row."""
    is_plain = type(given) is np.ndarray and given.dtype.kind in "biuf"
    values = given if is_plain else _as_array(name, to_host(given) if is_foreign(given) else given)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 0 or len(values) != rows:
        found = "is a single value" if values.ndim == 0 else f"has {plural(len(values), 'value')}"
        raise DataError(f"{name} {found}, but the data has {plural(rows, 'row')}.")
    return values


def _as_array(name: str, given: Any) -> Any:
    from logitkit.tables.memory import as_column
    from logitkit.tables.read import as_frame
    from logitkit.tables.request import ColumnRequest

    if is_table(given) and not isinstance(given, pd.Series | str | os.PathLike):
        frame = as_frame(given, ColumnRequest(others=True))
        given = frame.iloc[:, 0] if frame.shape[1] == 1 else frame
    if isinstance(given, np.ma.MaskedArray):
        given = np.where(np.ma.getmaskarray(given), None, given.data)  # type: ignore[call-overload]
    is_nested = isinstance(given, list | tuple) and given and np.ndim(given[0])
    try:
        values = given if is_nested else as_column(name, given)
        return (
            values if isinstance(values, pd.api.extensions.ExtensionArray) else np.asarray(values)
        )
    except ValueError:
        raise DataError(f"{name} must have one value per row.") from None
