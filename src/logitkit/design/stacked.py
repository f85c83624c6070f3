"""A large design: ones, then dense columns, then sparse ones, read in place by compiled kernels."""

from types import ModuleType

import numpy as np
import scipy.sparse as sp

from logitkit.arrays import Floats, Integers
from logitkit.design.design import Design, Matrix, Rows, submatrix
from logitkit.design.storage import Dense, DenseView, Sparse, SparseView

# Rows whose weight is below this share of the largest would make single precision denormal.
NEGLIGIBLE_WEIGHT = 1e-14
# Up to this width, a kernel of our own sums a dense Gram matrix faster than BLAS.
NARROW = 48


def _kernels() -> ModuleType:
    from logitkit.design import kernels  # importing the compiler takes half a second

    return kernels


class Stacked(Design):
    def __init__(self, rows: int, dense: Dense | None, sparse: Sparse | None) -> None:
        self.rows = rows
        self.dense = dense
        self.sparse = sparse
        self.first_sparse = 1 + (dense.width if dense else 0)
        self.width = self.first_sparse + (sparse.width if sparse else 0)
        self.entries = rows * self.first_sparse + (sparse.entries if sparse else 0)
        self.is_narrow = dense is not None and sparse is None and self.width <= NARROW

    def views(self) -> tuple[DenseView | None, SparseView | None]:
        return self.dense.view if self.dense else None, self.sparse.view if self.sparse else None

    def tile_rows(self, classes: int = 1) -> int:
        """How many rows a kernel handles at once, so that it finds them in cache a second time."""
        per_row = self.entries // max(self.rows, 1) + classes
        if self.dense and not self.dense.view.row_stride:
            # Columns are read in runs, which must be long enough for the prefetcher.
            return 4096 if classes == 1 and per_row > 400 else 512 if per_row <= 400 else 128
        return int(np.clip(28_000 // per_row // 16 * 16, 16 if classes == 1 else 96, 512))

    def scores(self, coef: Floats) -> Floats:
        coef = np.ascontiguousarray(coef, np.float64)
        out = np.empty((self.rows, *coef.shape[1:]))
        if coef.ndim == 1:
            _kernels().scores(*self.views(), coef, out, self.tile_rows())
        else:
            _kernels().class_scores(*self.views(), coef, out, self.tile_rows(coef.shape[1]))
        return out

    def transpose_times(self, values: Floats) -> Floats:
        values = np.ascontiguousarray(values, np.float64)
        out = np.zeros((self.width, *values.shape[1:]))
        if values.ndim == 1:
            _kernels().sums(*self.views(), values, out, self.tile_rows())
        else:
            _kernels().class_sums(*self.views(), values, out, self.tile_rows(values.shape[1]))
        return out

    def squares(self, weights: Floats) -> Floats:
        out = np.zeros(self.width)
        _kernels().squares(*self.views(), np.ascontiguousarray(weights), out)
        return out

    def gram(
        self,
        weights: Floats,
        left: Integers | None = None,
        right: Integers | None = None,
        rough: bool = False,
    ) -> Floats:
        if self.is_narrow:
            return submatrix(_kernels().narrow_gram(self.views()[0], weights), left, right)
        first = _Side(self, np.arange(self.width) if left is None else left)
        second = first if right is None else _Side(self, right)
        largest = float(weights.max(initial=0.0))
        counted = np.flatnonzero(weights > (largest * NEGLIGIBLE_WEIGHT if rough else 0.0))
        # A few columns are no quicker in single precision.
        dtype = np.float32 if rough and len(first.dense) > 24 else np.float64
        # A tile should fit in cache, yet outweigh the product that it adds to.
        step = min(4096, max(1024, 100_000 // max(len(first.dense), 1), 2 * len(second.dense)))

        split = len(second.dense)
        gram = np.zeros((len(first.dense) + len(first.sparse), split + len(second.sparse)))
        dense_any, sparse_any = np.split(gram, [len(first.dense)])
        dense_dense = dense_any[:, :split]
        sparse_dense = np.zeros((len(second.sparse), len(first.dense)))
        for start in range(0, len(counted), step):
            rows = counted[start : start + step]
            roots = np.sqrt(weights[rows] / largest)
            tile = first.load(rows, roots, dtype)
            other = tile if second is first else second.load(rows, roots, dtype)
            dense_dense += tile.T @ other
            if self.sparse:
                add, view = _kernels().sparse_gram, self.sparse.view
                add(view, rows, roots, first.slots, second.slots, _rowwise(other), sparse_any)
                if second is not first and len(second.sparse):
                    add(view, rows, roots, second.slots, None, _rowwise(tile), sparse_dense)

        dense_any[:, split:] = (sparse_any[:, :split] if second is first else sparse_dense).T
        dense_any *= first.spread[:, None]
        gram *= largest * np.append(second.spread, np.ones(len(second.sparse)))
        return second.restore(first.restore(gram).T).T

    def take(self, rows: Rows) -> Design:
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        dense = self.dense.take(rows) if self.dense else None
        return Stacked(count, dense, self.sparse.take(rows) if self.sparse else None)

    def focused(self, columns: Integers) -> Design:
        dense = columns[(columns > 0) & (columns < self.first_sparse)] - 1
        return Stacked(self.rows, self.dense and self.dense.focused(dense), self.sparse)

    def explicit(self) -> Matrix:
        matrix = np.empty((self.rows, self.first_sparse), order="F")
        matrix[:, 0] = 1.0
        if self.dense:
            self.dense.write_centred(matrix[:, 1:])
        if not self.sparse:
            return matrix
        return sp.hstack([sp.csr_array(matrix), self.sparse.csr()], format="csr")


def _rowwise(tile: Floats) -> Floats:
    return np.ascontiguousarray(tile, np.float64)


class _Side:
    """The columns on one side of a Gram matrix, with the dense ones (and the ones) first."""

    def __init__(self, design: Stacked, columns: Integers) -> None:
        self._design = design
        self._is_sparse = columns >= design.first_sparse
        self.dense = columns[~self._is_sparse]
        self.sparse = columns[self._is_sparse] - design.first_sparse
        self.spread = np.append(1.0, design.dense.spread if design.dense else [])[self.dense]
        self.slots = np.full(design.width - design.first_sparse, -1, np.int32)
        self.slots[self.sparse] = np.arange(len(self.sparse))
        self._buffer: Floats = np.empty(0)

    def load(self, rows: Integers, roots: Floats, dtype: type[np.floating]) -> Floats:
        """Return these rows of the dense columns: centred, over their spread, times `roots`."""
        dense = self._design.dense
        if dense is None:
            return np.repeat(roots[:, None], len(self.dense), axis=1)
        size = len(rows) * len(self.dense)
        if len(self._buffer) < size:
            self._buffer = np.empty(size, dtype)
        flat = self._buffer[:size]
        _kernels().load_weighted(dense.view, rows, roots, self.dense - 1, 1 / self.spread, flat)
        return flat.reshape(len(rows), len(self.dense), order="C" if dense.view.row_stride else "F")

    def restore(self, gram: Floats) -> Floats:
        """Put the rows of `gram` back in the order in which the columns were asked for."""
        if not self._is_sparse[: len(self.dense)].any():
            return gram
        return gram[np.argsort(np.argsort(self._is_sparse, kind="stable"))]
