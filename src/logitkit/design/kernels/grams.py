"""The parts of a Gram matrix that BLAS cannot do."""

from typing import Any

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.kernels.access import column_at, row_at, stored
from logitkit.design.kernels.compiler import kernel


@kernel
def squares(dense: Any, sparse: Any, weights: Floats, out: Floats) -> None:
    out[0] = weights.sum()
    first = 1
    if dense is not None:
        centre, target = dense.centre, out[1:]
        first += len(centre)
        if dense.row_stride:
            for i in range(len(weights)):
                source, weight = row_at(dense, i), weights[i]
                for j in range(len(centre)):
                    target[j] += weight * (source[j] - centre[j]) ** 2
        else:
            for j in range(len(centre)):
                source, m, total = column_at(dense, j, 0), centre[j], 0.0
                for i in range(len(weights)):
                    total += weights[i] * (source[i] - m) ** 2
                target[j] = total
    if sparse is not None:
        starts, indices, data = sparse
        target = out[first:]
        for i in range(len(weights)):
            weight = weights[i]
            for entry in range(starts[i], starts[i + 1]):
                target[indices[entry]] += weight * stored(data, entry) ** 2


@kernel
def load_weighted(
    dense: Any, rows: Integers, roots: Floats, columns: Integers, scales: Floats, out: Floats
) -> None:
    """Write ``roots[i] * (x - centre) * scales[j]`` in storage order. Column -1 is the ones."""
    count, width, centre = len(rows), len(columns), dense.centre
    if dense.row_stride:
        every_column = width == len(centre) + 1
        for j in range(width):
            every_column &= columns[j] == j - 1
        for i in range(count):
            source, target, root = row_at(dense, rows[i]), out[i * width :], roots[i]
            if every_column:
                target[0] = root
                for j in range(width - 1):
                    target[j + 1] = (source[j] - centre[j]) * scales[j + 1] * root
            else:
                for j in range(width):
                    k = columns[j]
                    target[j] = root if k < 0 else (source[k] - centre[k]) * scales[j] * root
        return
    in_one_run = rows[count - 1] - rows[0] == count - 1
    for j in range(width):
        k, target = columns[j], out[j * count :]
        if k < 0:
            for i in range(count):
                target[i] = roots[i]
        elif in_one_run:
            source, m, scale = column_at(dense, k, rows[0]), centre[k], scales[j]
            for i in range(count):
                target[i] = (source[i] - m) * scale * roots[i]
        else:
            source, m, scale = column_at(dense, k, 0), centre[k], scales[j]
            for i in range(count):
                target[i] = (source[rows[i]] - m) * scale * roots[i]


@kernel
def sparse_gram(
    sparse: Any,
    rows: Integers,
    roots: Floats,
    left: Integers,
    right: Any,
    tile: Floats,
    out: Floats,
) -> None:
    """Add the products of sparse columns with the weighted `tile`, then with sparse columns.

    `left` and `right` give each sparse column's place on that side of `out`, or -1.
    """
    starts, indices, data = sparse
    split = tile.shape[1]
    places, values = np.empty(out.shape[1], np.uint64), np.empty(out.shape[1])
    for i in range(len(rows)):
        begin, end, root = starts[rows[i]], starts[rows[i] + 1], roots[i]
        found = 0
        if right is not None and out.shape[1] > split:
            for entry in range(begin, end):
                if right[indices[entry]] >= 0:
                    places[found] = split + right[indices[entry]]
                    values[found] = stored(data, entry) * root
                    found += 1
        for entry in range(begin, end):
            if left[indices[entry]] >= 0:
                slot, value = np.uint64(left[indices[entry]]), stored(data, entry) * root
                for j in range(split):
                    out[slot, j] += value * tile[i, j]
                for j in range(found):
                    out[slot, places[j]] += value * values[j]
