"""The Gram matrix of a few dense columns, for which BLAS spends longer packing than multiplying."""

from typing import Any, NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.kernels.access import column_at, companions, row_at
from logitkit.design.kernels.compiler import kernel

TILE_ROWS = 264  # not a power of two, or the columns of a tile would compete for one cache set


@kernel
def _load_by_column(dense: Any, rows: Integers, tile: Floats) -> None:
    """Fill the tile's other columns with the centred rows, times the roots in its first."""
    count, centre, roots = len(rows), dense.centre, tile[0]
    if dense.row_stride:
        for i in range((count + 3) // 4):
            i1, i2, i3 = companions(i, count)
            a, b = row_at(dense, rows[i]), row_at(dense, rows[i1])
            c, d = row_at(dense, rows[i2]), row_at(dense, rows[i3])
            r0, r1, r2, r3 = roots[i], roots[i1], roots[i2], roots[i3]
            for j in range(len(centre)):
                m, target = centre[j], tile[j + 1]
                target[i], target[i1] = (a[j] - m) * r0, (b[j] - m) * r1
                target[i2], target[i3] = (c[j] - m) * r2, (d[j] - m) * r3
        return
    in_one_run = rows[count - 1] - rows[0] == count - 1
    for j in range(len(centre)):
        source, m, target = column_at(dense, j, rows[0]), centre[j], tile[j + 1]
        if in_one_run:
            for i in range(count):
                target[i] = (source[i] - m) * roots[i]
        else:
            for i in range(count):
                target[i] = (source[rows[i] - rows[0]] - m) * roots[i]


@kernel
def _add_products(tile: Floats, count: int, out: Floats) -> None:
    """Add the lower triangle in squares of four by four, whose sums all fit in registers."""
    for j in range(0, len(tile), 4):
        a0, a1, a2, a3 = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
        for k in range(0, j + 4, 4):
            b0, b1, b2, b3 = tile[k], tile[k + 1], tile[k + 2], tile[k + 3]
            p = q = r = s = (0.0, 0.0, 0.0, 0.0)
            for i in range(count):
                right = b0[i], b1[i], b2[i], b3[i]
                p, q = _plus_multiple(p, a0[i], right), _plus_multiple(q, a1[i], right)
                r, s = _plus_multiple(r, a2[i], right), _plus_multiple(s, a3[i], right)
            for at in range(4):
                out[j, k + at] += p[at]
                out[j + 1, k + at] += q[at]
                out[j + 2, k + at] += r[at]
                out[j + 3, k + at] += s[at]


@kernel
def _plus_multiple(sums: Any, factor: float, values: Any) -> tuple[float, float, float, float]:
    return (
        sums[0] + factor * values[0],
        sums[1] + factor * values[1],
        sums[2] + factor * values[2],
        sums[3] + factor * values[3],
    )


@kernel
def add_narrow_gram(dense: Any, weights: Floats, start: int, work: Any) -> None:
    """Add the rows from `start`, as many as have `weights`, to the sums of a `Workspace`."""
    rows, tile, lower = work
    seen, roots = 0, tile[0]
    while seen < len(weights):
        count = 0
        while seen < len(weights) and count < len(rows):
            rows[count], roots[count] = start + seen, weights[seen]
            count += weights[seen] > 0
            seen += 1
        if count:
            for i in range(count):
                roots[i] = np.sqrt(roots[i])
            _load_by_column(dense, rows[:count], tile)
            _add_products(tile, count, lower)


class Workspace(NamedTuple):
    rows: Integers
    tile: Floats
    lower: Floats

    @classmethod
    def of(cls, width: int) -> "Workspace":
        """`width` counts the ones."""
        padded = -(-width // 4) * 4
        tile, lower = np.zeros((padded, TILE_ROWS)), np.zeros((padded, padded))
        return cls(np.empty(TILE_ROWS, np.intp), tile, lower)

    def gram(self, width: int) -> Floats:
        lower = self.lower[:width, :width]
        return np.where(np.tri(width, dtype=bool), lower, lower.T)


def narrow_gram(dense: Any, weights: Floats) -> Floats:
    """Return the weighted Gram matrix of the ones and the centred `dense` columns."""
    work = Workspace.of(width := 1 + len(dense.centre))
    add_narrow_gram(dense, np.require(weights, np.float64, ["C", "W"]), 0, work)
    return work.gram(width)
