"""Products with a vector: one score per row."""

from typing import Any

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.kernels.access import column_at, companions, row_at, stored
from logitkit.design.kernels.compiler import elementwise, kernel


@kernel
def _dense_scores(dense: Any, coef: Floats, start: int, out: Floats) -> None:
    count, centre = len(out), dense.centre
    if dense.row_stride:
        for i in range((count + 3) // 4):
            i1, i2, i3 = companions(i, count)
            a, b = row_at(dense, start + i), row_at(dense, start + i1)
            c, d = row_at(dense, start + i2), row_at(dense, start + i3)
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
        a, b = column_at(dense, j0, start), column_at(dense, j1, start)
        c, d = column_at(dense, j2, start), column_at(dense, j3, start)
        m0, m1, m2, m3 = centre[j0], centre[j1], centre[j2], centre[j3]
        s0, s1, s2, s3 = coef[j0], coef[j1], coef[j2], coef[j3]
        for i in range(count):
            out[i] += (a[i] - m0) * s0 + (b[i] - m1) * s1 + (c[i] - m2) * s2 + (d[i] - m3) * s3
    for j0 in used[whole:]:
        a, m0, s0 = column_at(dense, j0, start), centre[j0], coef[j0]
        for i in range(count):
            out[i] += (a[i] - m0) * s0


@kernel
def _dense_sums(dense: Any, values: Floats, start: int, out: Floats) -> None:
    count, centre = len(values), dense.centre
    width = len(centre)
    if dense.row_stride:
        for i in range((count + 3) // 4):
            i1, i2, i3 = companions(i, count)
            a, b = row_at(dense, start + i), row_at(dense, start + i1)
            c, d = row_at(dense, start + i2), row_at(dense, start + i3)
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
        a, b = column_at(dense, j, start), column_at(dense, j1, start)
        c, d = column_at(dense, j2, start), column_at(dense, j3, start)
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
            even += stored(data, entry) * coef[indices[entry]]
            odd += stored(data, entry + one) * coef[indices[entry + one]]
            entry += two
        if entry < stop:
            even += stored(data, entry) * coef[indices[entry]]
        out[i] = even + odd


@elementwise
def _sparse_sums(sparse: Any, values: Floats, start: int, out: Floats) -> None:
    starts, indices, data = sparse
    for i in range(len(values)):
        value = values[i]
        for entry in range(starts[start + i], starts[start + i + 1]):
            out[indices[entry]] += stored(data, entry) * value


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
        a, b = row_at(dense, ahead + i), row_at(dense, ahead + i1)
        c, d = row_at(dense, ahead + i2), row_at(dense, ahead + i3)
        e, f = row_at(dense, start + i), row_at(dense, start + i1)
        g, h = row_at(dense, start + i2), row_at(dense, start + i3)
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
