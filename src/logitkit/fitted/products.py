"""Multiply new rows by coefficients. `coef` is equations x columns; a result, rows x equations."""

from typing import Any

import numpy as np

from logitkit.arrays import Floats, Mask
from logitkit.design.design import Design
from logitkit.design.device import DeviceMatrix
from logitkit.design.layout import Columns, Layout
from logitkit.problem.inputs import incomplete_rows
from logitkit.threads import in_order, parallel

# Threads take this many rows at a time, and fewer rows than this are not worth sharing out.
ROWS_PER_TASK = 32_768
# A matrix of another type is converted to doubles this many numbers at a time, never whole.
CONVERTED_NUMBERS = 100_000


def matrix_products(matrix: Any, coef: Floats, intercept: bool) -> Floats:
    """A gap gives its row NaN, unless every coefficient of its column is zero."""
    slopes = coef[:, intercept:]
    slopes = slopes[0] if len(coef) == 1 else slopes.T
    if isinstance(matrix, np.ndarray) and matrix.dtype != np.float64:
        step = max(1, CONVERTED_NUMBERS // max(matrix.shape[1], 1))
        products = np.concatenate(
            [matrix[i : i + step] @ slopes for i in range(0, max(len(matrix), 1), step)]
        )
    else:
        products = matrix @ slopes
    products = products.reshape(matrix.shape[0], len(coef))
    if intercept:
        products += coef[:, 0]
    if not np.isfinite(products).all():
        rows = np.flatnonzero(~np.isfinite(products).all(axis=1))
        some = _without_columns(matrix[rows], ~np.asarray(coef[:, intercept:].any(axis=0)))
        incomplete_rows(some, rows)
        products[rows] = (some @ slopes).reshape(-1, len(coef)) + coef[:, :intercept].sum(axis=1)
    return np.asarray(products)


def _without_columns(matrix: Any, unused: Mask) -> Any:
    """Set the `unused` columns of a copy to zero, since zero times NaN is NaN."""
    if isinstance(matrix, DeviceMatrix):
        matrix = matrix.on_host()
    if isinstance(matrix, np.ndarray):
        return np.where(unused, 0, matrix)
    matrix.data[unused[matrix.indices]] = 0
    return matrix


def column_products(columns: Columns, coef: Floats) -> Floats:
    layout = columns.plain_layout()
    products = _design_products(columns.design(layout), layout, coef)
    for part in columns.averaged:
        part.add_to(products, coef.T)
    return products


def _design_products(design: Design, layout: Layout, coef: Floats) -> Floats:
    spread = layout.to_design(coef)
    spread = spread[0] if len(coef) == 1 else np.ascontiguousarray(spread.T)
    if not design.is_divisible or design.rows <= ROWS_PER_TASK:
        return design.times(spread).reshape(design.rows, len(coef))
    runs = [
        slice(i, min(i + ROWS_PER_TASK, design.rows)) for i in range(0, design.rows, ROWS_PER_TASK)
    ]
    with parallel():
        parts = list(in_order(lambda rows: design.take(rows).times(spread), runs))
    return np.concatenate(parts).reshape(-1, len(coef))
