"""Compiled products of a stacked design.

`dense` and `sparse` are views from `storage`, or None; Numba drops the branches for an absent
part. The ``tile_*`` functions work on the rows from `start`, as many as their per-row argument
has, so that a likelihood can fuse them around its own arithmetic.
"""

from typing import Any

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.compiler import elementwise, kernel, pointer


@elementwise
def _row(dense: Any, row: int) -> Any:
    return pointer(dense.addresses[0] + row * dense.row_stride, dense.witness)


@elementwise
def _column(dense: Any, column: int, start: int) -> Any:
    return pointer(dense.addresses[column] + start * dense.witness.itemsize, dense.witness)


@elementwise
def _companions(row: int, count: int) -> tuple[int, int, int]:
    """Three rows to read along with `row`, which stands in for any that are past the end.

    They are a quarter of a tile apart: memory delivers four distant streams faster than one.
    """
    gap = (count + 3) // 4
    first, second, third = row + gap, row + 2 * gap, row + 3 * gap
    return (
        first if first < count else row,
        second if second < count else row,
        third if third < count else row,
    )


@elementwise
def _stored(data: Any, entry: int) -> Any:
    if data is None:
        return 1.0
    return np.float64(data[entry])


@kernel
def _dense_scores(dense: Any, coef: Floats, start: int, out: Floats) -> None:
    count, centre = len(out), dense.centre
    if dense.row_stride:
        for i in range((count + 3) // 4):
            i1, i2, i3 = _companions(i, count)
            a, b = _row(dense, start + i), _row(dense, start + i1)
            c, d = _row(dense, start + i2), _row(dense, start + i3)
            s0, s1, s2, s3 = out[i], out[i1], out[i2], out[i3]
            for j in range(len(centre)):
                s0 += (a[j] - centre[j]) * coef[j]
                s1 += (b[j] - centre[j]) * coef[j]
                s2 += (c[j] - centre[j]) * coef[j]
                s3 += (d[j] - centre[j]) * coef[j]
            out[i], out[i1], out[i2], out[i3] = s0, s1, s2, s3
        return
    used = np.flatnonzero(coef[: len(centre)])
    whole = len(used) // 4 * 4
    for k in range(0, whole, 4):
        j0, j1, j2, j3 = used[k], used[k + 1], used[k + 2], used[k + 3]
        a, b = _column(dense, j0, start), _column(dense, j1, start)
        c, d = _column(dense, j2, start), _column(dense, j3, start)
        m0, m1, m2, m3 = centre[j0], centre[j1], centre[j2], centre[j3]
        s0, s1, s2, s3 = coef[j0], coef[j1], coef[j2], coef[j3]
        for i in range(count):
            out[i] += (a[i] - m0) * s0 + (b[i] - m1) * s1 + (c[i] - m2) * s2 + (d[i] - m3) * s3
    for j0 in used[whole:]:
        a, m0, s0 = _column(dense, j0, start), centre[j0], coef[j0]
        for i in range(count):
            out[i] += (a[i] - m0) * s0


@kernel
def _dense_sums(dense: Any, values: Floats, start: int, out: Floats) -> None:
    count, centre = len(values), dense.centre
    width = len(centre)
    if dense.row_stride:
        for i in range((count + 3) // 4):
            i1, i2, i3 = _companions(i, count)
            a, b = _row(dense, start + i), _row(dense, start + i1)
            c, d = _row(dense, start + i2), _row(dense, start + i3)
            s0, s1 = values[i], values[i1] * (i1 != i)
            s2, s3 = values[i2] * (i2 != i), values[i3] * (i3 != i)
            for j in range(width):
                m = centre[j]
                out[j] += (a[j] - m) * s0 + (b[j] - m) * s1 + (c[j] - m) * s2 + (d[j] - m) * s3
        return
    summed, last = dense.summed, len(dense.summed) - 1
    for k in range(0, len(summed), 4):
        j, j1 = summed[k], summed[min(k + 1, last)]
        j2, j3 = summed[min(k + 2, last)], summed[min(k + 3, last)]
        a, b = _column(dense, j, start), _column(dense, j1, start)
        c, d = _column(dense, j2, start), _column(dense, j3, start)
        m0, m1, m2, m3 = centre[j], centre[j1], centre[j2], centre[j3]
        s0, s1, s2, s3 = out[j], out[j1], out[j2], out[j3]
        for i in range(count):
            s0 += (a[i] - m0) * values[i]
            s1 += (b[i] - m1) * values[i]
            s2 += (c[i] - m2) * values[i]
            s3 += (d[i] - m3) * values[i]
        out[j], out[j1], out[j2], out[j3] = s0, s1, s2, s3


@elementwise
def _sparse_scores(sparse: Any, coef: Floats, start: int, out: Floats) -> None:
    # Left scalar on purpose: gather instructions are slower than plain loads on many processors.
    starts, indices, data = sparse
    one, two = np.uint64(1), np.uint64(2)
    for i in range(len(out)):
        entry, stop = np.uint64(starts[start + i]), np.uint64(starts[start + i + 1])
        even, odd = out[i], 0.0
        while entry + one < stop:
            even += _stored(data, entry) * coef[indices[entry]]
            odd += _stored(data, entry + one) * coef[indices[entry + one]]
            entry += two
        if entry < stop:
            even += _stored(data, entry) * coef[indices[entry]]
        out[i] = even + odd


@elementwise
def _sparse_sums(sparse: Any, values: Floats, start: int, out: Floats) -> None:
    starts, indices, data = sparse
    for i in range(len(values)):
        value = values[i]
        for entry in range(starts[start + i], starts[start + i + 1]):
            out[indices[entry]] += _stored(data, entry) * value


@kernel
def tile_scores(dense: Any, sparse: Any, coef: Floats, start: int, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = coef[0]
    first = 1
    if dense is not None:
        _dense_scores(dense, coef[1:], start, out)
        first += len(dense.centre)
    if sparse is not None:
        _sparse_scores(sparse, coef[first:], start, out)


@kernel
def tile_sums(dense: Any, sparse: Any, values: Floats, start: int, out: Floats) -> None:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    out[0] += total
    first = 1
    if dense is not None:
        _dense_sums(dense, values, start, out[1:])
        first += len(dense.centre)
    if sparse is not None:
        _sparse_sums(sparse, values, start, out[first:])


@kernel
def _dense_overlapped(
    dense: Any, values: Floats, start: int, sums: Floats, coef: Floats, out: Floats
) -> None:
    centre, gap = dense.centre, len(values) // 4
    for i in range(gap):
        i1, i2, i3, ahead = i + gap, i + 2 * gap, i + 3 * gap, start + len(values)
        a, b = _row(dense, ahead + i), _row(dense, ahead + i1)
        c, d = _row(dense, ahead + i2), _row(dense, ahead + i3)
        e, f = _row(dense, start + i), _row(dense, start + i1)
        g, h = _row(dense, start + i2), _row(dense, start + i3)
        v0, v1, v2, v3 = values[i], values[i1], values[i2], values[i3]
        s0 = s1 = s2 = s3 = coef[0]
        for j in range(len(centre)):
            m, slope = centre[j], coef[j + 1]
            s0 += (a[j] - m) * slope
            s1 += (b[j] - m) * slope
            s2 += (c[j] - m) * slope
            s3 += (d[j] - m) * slope
            sums[j + 1] += (e[j] - m) * v0 + (f[j] - m) * v1 + (g[j] - m) * v2 + (h[j] - m) * v3
        sums[0] += v0 + v1 + v2 + v3
        out[i], out[i1], out[i2], out[i3] = s0, s1, s2, s3


@kernel
def tile_sums_then_scores(
    dense: Any, sparse: Any, values: Floats, start: int, sums: Floats, coef: Floats, out: Floats
) -> None:
    """`tile_sums` of one tile and `tile_scores` of the next.

    For whole tiles of dense rows these share a loop, so that the arithmetic on the tile in cache
    is done while the next is on its way from memory.
    """
    if dense is not None and sparse is None:  # noqa: SIM102  (Numba prunes only this form)
        if dense.row_stride and len(out) == len(values) and len(out) % 4 == 0:
            _dense_overlapped(dense, values, start, sums, coef, out)
            return
    tile_sums(dense, sparse, values, start, sums)
    if len(out):
        tile_scores(dense, sparse, coef, start + len(values), out)


@kernel
def scores(dense: Any, sparse: Any, coef: Floats, out: Floats, tile: int) -> None:
    for start in range(0, len(out), tile):
        tile_scores(dense, sparse, coef, start, out[start : start + tile])


@kernel
def sums(dense: Any, sparse: Any, values: Floats, out: Floats, tile: int) -> None:
    for start in range(0, len(values), tile):
        tile_sums(dense, sparse, values[start : start + tile], start, out)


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
                i1, i2, i3 = _companions(i, count)
                for row in (i, i1, i2, i3):
                    source, target = _row(dense, start + row), buffer[row * width :]
                    for j in range(width):
                        target[j] = source[j] - centre[j]
        else:
            for j in range(width):
                source, target, m = _column(dense, j, start), buffer[j * count :], centre[j]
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
    for i in range(count):
        for k in range(classes):
            out[i, k] += coef[0, k]
    if sparse is not None:
        starts, indices, data = sparse
        table = coef[first:]
        for i in range(count):
            for entry in range(starts[start + i], starts[start + i + 1]):
                value, column = _stored(data, entry), indices[entry]
                for k in range(classes):
                    out[i, k] += value * table[column, k]


@kernel
def tile_class_sums(
    dense: Any, sparse: Any, buffer: Floats, values: Floats, start: int, out: Floats
) -> None:
    count, classes = values.shape
    for i in range(count):
        for k in range(classes):
            out[0, k] += values[i, k]
    first = 1
    if dense is not None:
        width = len(dense.centre)
        first += width
        if dense.row_stride:
            product = np.dot(buffer[: count * width].reshape(count, width).T, values).ravel()
        else:
            product = np.dot(buffer[: count * width].reshape(width, count), values).ravel()
        target = out[1:first].ravel()
        for j in range(len(product)):
            target[j] += product[j]
    if sparse is not None:
        starts, indices, data = sparse
        table = out[first:]
        for i in range(count):
            for entry in range(starts[start + i], starts[start + i + 1]):
                value, column = _stored(data, entry), indices[entry]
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


@kernel
def squares(dense: Any, sparse: Any, weights: Floats, out: Floats) -> None:
    out[0] = weights.sum()
    first = 1
    if dense is not None:
        centre, target = dense.centre, out[1:]
        first += len(centre)
        if dense.row_stride:
            for i in range(len(weights)):
                source, weight = _row(dense, i), weights[i]
                for j in range(len(centre)):
                    target[j] += weight * (source[j] - centre[j]) ** 2
        else:
            for j in range(len(centre)):
                source, m, total = _column(dense, j, 0), centre[j], 0.0
                for i in range(len(weights)):
                    total += weights[i] * (source[i] - m) ** 2
                target[j] = total
    if sparse is not None:
        starts, indices, data = sparse
        target = out[first:]
        for i in range(len(weights)):
            weight = weights[i]
            for entry in range(starts[i], starts[i + 1]):
                target[indices[entry]] += weight * _stored(data, entry) ** 2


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
            source, target, root = _row(dense, rows[i]), out[i * width :], roots[i]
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
            source, m, scale = _column(dense, k, rows[0]), centre[k], scales[j]
            for i in range(count):
                target[i] = (source[i] - m) * scale * roots[i]
        else:
            source, m, scale = _column(dense, k, 0), centre[k], scales[j]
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
                    values[found] = _stored(data, entry) * root
                    found += 1
        for entry in range(begin, end):
            if left[indices[entry]] >= 0:
                slot, value = np.uint64(left[indices[entry]]), _stored(data, entry) * root
                for j in range(split):
                    out[slot, j] += value * tile[i, j]
                for j in range(found):
                    out[slot, places[j]] += value * values[j]
