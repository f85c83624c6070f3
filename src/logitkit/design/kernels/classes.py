"""Products with a matrix: one score per row and class."""

from typing import Any

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.kernels.access import column_at, companions, row_at, stored
from logitkit.design.kernels.compiler import kernel


@kernel
def tile_buffer(dense: Any, tile: int) -> Floats:
    if dense is None:
        return np.empty(0)
    return np.empty(tile * len(dense.centre))


@kernel
def tile_load(dense: Any, start: int, count: int, buffer: Floats) -> None:
    """Copy centred rows into `buffer`, in the order of their storage, for BLAS to multiply."""
    if dense is not None:
        centre = dense.centre
        width = len(centre)
        if dense.row_stride:
            for i in range((count + 3) // 4):
                i1, i2, i3 = companions(i, count)
                for row in (i, i1, i2, i3):
                    source, target = row_at(dense, start + row), buffer[row * width :]
                    for j in range(width):
                        target[j] = source[j] - centre[j]
        else:
            for j in range(width):
                source, target, m = column_at(dense, j, start), buffer[j * count :], centre[j]
                for i in range(count):
                    target[i] = source[i] - m


@kernel
def tile_class_scores(
    dense: Any, sparse: Any, buffer: Floats, coef: Floats, start: int, out: Floats
) -> None:
    count, classes = out.shape
    first = 1
    if dense is None:
        out[:] = 0.0
    if dense is not None:
        width = len(dense.centre)
        first += width
        if dense.row_stride:
            np.dot(buffer[: count * width].reshape(count, width), coef[1:first], out)
        else:
            np.dot(buffer[: count * width].reshape(width, count).T, coef[1:first], out)
    for k in range(classes):
        intercept = coef[0, k]
        for i in range(count):
            out[i, k] += intercept
    if sparse is not None:
        starts, indices, data = sparse
        table = coef[first:]
        for i in range(count):
            for entry in range(starts[start + i], starts[start + i + 1]):
                value, column = stored(data, entry), indices[entry]
                for k in range(classes):
                    out[i, k] += value * table[column, k]


@kernel
def tile_class_sums(
    dense: Any, sparse: Any, buffer: Floats, values: Floats, start: int, out: Floats
) -> None:
    count, classes = values.shape
    for k in range(classes):
        total = 0.0
        for i in range(count):
            total += values[i, k]
        out[0, k] += total
    first = 1
    if dense is not None:
        width = len(dense.centre)
        first += width
        if dense.row_stride:
            product = np.dot(values.T, buffer[: count * width].reshape(count, width))
        else:
            product = np.dot(values.T, buffer[: count * width].reshape(width, count).T)
        for k in range(classes):
            for j in range(width):
                out[1 + j, k] += product[k, j]
    if sparse is not None:
        starts, indices, data = sparse
        table = out[first:]
        for i in range(count):
            for entry in range(starts[start + i], starts[start + i + 1]):
                value, column = stored(data, entry), indices[entry]
                for k in range(classes):
                    table[column, k] += value * values[i, k]


@kernel
def class_scores(dense: Any, sparse: Any, coef: Floats, out: Floats, tile: int) -> None:
    buffer = tile_buffer(dense, tile)
    for start in range(0, len(out), tile):
        tile_load(dense, start, min(tile, len(out) - start), buffer)
        tile_class_scores(dense, sparse, buffer, coef, start, out[start : start + tile])


@kernel
def class_sums(dense: Any, sparse: Any, values: Floats, out: Floats, tile: int) -> None:
    buffer = tile_buffer(dense, tile)
    for start in range(0, len(values), tile):
        tile_load(dense, start, min(tile, len(values) - start), buffer)
        tile_class_sums(dense, sparse, buffer, values[start : start + tile], start, out)
