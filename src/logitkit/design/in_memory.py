"""A design in main memory: ones, dense columns, then sparse ones, read in place by the core."""

from typing import Any

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.core.kernels import Descriptor
from logitkit.design.design import Design, Matrix, Rows, beside, scattered, submatrix
from logitkit.design.storage import Dense, Sparse
from logitkit.lazy import cached_property
from logitkit.threads import in_order

# BLAS spends time packing its operands, so it beats the compiled core only on large products. It is
# used if the result has more entries than this number squared, and more than half this many rows
# and columns.
BLAS_WIDTH = 256
# A single-precision Gram matrix skips rows whose weight is below this share of the largest, because
# their products would be denormal numbers, which are slow.
NEGLIGIBLE_WEIGHT = 1e-14
# Up to this many dense columns, a Gram matrix is no quicker in single precision.
FEW_COLUMNS = 24
# A dense design is copied to sparse storage only if it has more columns than this.
FEWEST_COMPRESSED = 64
# A dense design is copied to sparse storage only if at most this share of its centred values are
# non-zero.
MOSTLY_ZERO = 0.1
# A dense design is copied to sparse storage this many rows at a time.
COMPRESSED_ROWS = 2_048
# With at most this many sparse columns for each dense one, a copy of the rows is quicker if dense.
SPARSE_PER_DENSE = 3


def _suits_blas(rows: int, columns: int) -> bool:
    return 2 * min(rows, columns) > BLAS_WIDTH and rows * columns > BLAS_WIDTH**2


class CoreDesign(Design):
    """A design whose products the core computes."""

    ones: bool

    def __init__(
        self, rows: int, dense: Dense | None, sparse: Sparse | None, is_divisible: bool = True
    ) -> None:
        self.rows, self.dense, self.sparse, self.is_divisible = rows, dense, sparse, is_divisible
        self.first_sparse = self.ones + (dense.width if dense else 0)
        self.width = self.first_sparse + (sparse.width if sparse else 0)
        self.entries = rows * self.first_sparse + (sparse.entries if sparse else 0)

    @cached_property
    def core(self) -> Descriptor:
        return Descriptor(self.rows, self.ones, self.dense, self.sparse)

    def __getstate__(self) -> dict[str, Any]:
        # `core` holds memory addresses, which would be wrong in a copy.
        return {name: value for name, value in vars(self).items() if name != "core"}

    def times(self, coef: Floats) -> Floats:
        if self.rows and coef.ndim == 2 and self._is_for_blas(coef.shape[1]):
            return np.concatenate([tile.explicit() @ coef for _, tile in self.tiles()])
        return self.core.times(coef)

    def transpose_times(self, values: Floats) -> Floats:
        if values.ndim == 2 and self._is_for_blas(values.shape[1]):
            parts = (tile.explicit().T @ values[rows] for rows, tile in self.tiles())
            return sum(parts, np.zeros((self.width, values.shape[1])))
        return self.core.sums(values)

    def _is_for_blas(self, classes: int) -> bool:
        return self.sparse is None and _suits_blas(self.width, classes)

    def squares(self, weights: Floats) -> Floats:
        return self.core.squares(weights)

    def is_rough(self, rough: bool, dense_columns: int) -> bool:
        """Whether to use single precision, which `rough` allows but does not require."""
        return rough and dense_columns > FEW_COLUMNS

    @property
    def has_fused_gram(self) -> bool:
        """Whether the core computes the whole Gram matrix, and so can do it within a pass."""
        return not _suits_blas(self.first_sparse, self.first_sparse)

    def gram(
        self,
        weights: Floats,
        left: Integers | None = None,
        right: Integers | None = None,
        rough: bool = False,
    ) -> Floats:
        (left, row_order), (right, column_order) = _sorted(left), _sorted(right)
        first = np.arange(self.first_sparse) if left is None else left[left < self.first_sparse]
        second = first if right is None else right[right < self.first_sparse]
        rough = self.is_rough(rough, len(first))
        if not _suits_blas(len(first), len(second)):
            gram = self.core.gram(weights, left, right, rough)
        elif self.sparse is None:
            gram = self._blas_gram(weights, first, second, rough)
        else:
            gram = self.core.gram(weights, left, right, rough, with_dense=False)
            gram[: len(first), : len(second)] = self._blas_gram(weights, first, second, rough)
        column_order = row_order if right is None else column_order
        gram = gram if row_order is None else gram.take(row_order, 0)
        return gram if column_order is None else gram.take(column_order, 1)

    def _blas_gram(self, weights: Floats, left: Integers, right: Integers, rough: bool) -> Floats:
        assert self.dense is not None
        largest = float(weights.max(initial=0.0))
        counted = np.flatnonzero(weights > (largest * NEGLIGIBLE_WEIGHT if rough else 0.0))
        # A tile should fit in the cache, but have enough rows that multiplying it takes longer than
        # adding the result to `gram`.
        step = min(4096, max(1024, 2 * len(right)))
        gram = np.zeros((len(left), len(right)))
        for start in range(0, len(counted), step):
            rows = counted[start : start + step]
            roots = np.sqrt(weights[rows] / largest)
            tile = self.core.tile(rows, roots, left, rough)
            gram += tile.T @ (tile if right is left else self.core.tile(rows, roots, right, rough))
        units = np.ones(self.width)
        # In single precision the tiles' columns were divided by their spreads, so undo that.
        if rough:
            units[int(self.ones) : self.first_sparse] = self.dense.spread
        gram *= units[left][:, None]
        gram *= units[right] * largest
        return gram


class Stacked(CoreDesign):
    """A column of ones, then dense columns that are centred as they are read, then sparse ones."""

    ones = True

    def take(self, rows: Rows) -> Design:
        count = len(range(self.rows)[rows] if isinstance(rows, slice) else rows)
        dense, sparse = self.dense and self.dense.take(rows), self.sparse and self.sparse.take(rows)
        return Stacked(count, dense, sparse, self.is_divisible)

    def focused(self, columns: Integers) -> Design:
        if not self.dense:
            return self
        twin = Stacked(self.rows, self.dense, self.sparse, self.is_divisible)
        summed = np.flatnonzero(np.bincount(columns, minlength=1)[1 : self.first_sparse])
        twin.core = self.core.summing(summed)
        return twin

    def compressed(self) -> Design:
        """Most values of a dummy or a count equal its median, so are zero once it is centred."""
        dense = self.dense
        if not (dense and self.is_divisible and dense.width > FEWEST_COMPRESSED) or self.sparse:
            return self
        sample = self.take(scattered(self.rows, min(self.rows, 64))).explicit()
        if (sample != 0).mean() > MOSTLY_ZERO:
            return self

        def non_zeros(first: int) -> tuple[Integers, Integers, Floats]:
            rows = range(self.rows)[first : first + COMPRESSED_ROWS]
            return Descriptor(len(rows), dense=dense.take(slice(first, rows.stop))).non_zeros()

        parts = in_order(non_zeros, range(0, self.rows, COMPRESSED_ROWS))
        counts, indices, data = map(np.concatenate, zip(*parts, strict=True))
        sparse = Sparse(np.append(0, counts.cumsum()), indices, data, dense.width)
        return Stacked(self.rows, None, sparse)

    def explicit(self) -> Matrix:
        matrix = np.empty((self.rows, self.first_sparse), order="F")
        matrix[:, 0] = 1.0
        if self.dense:
            values = self.dense.values
            values = values if isinstance(values, np.ndarray) else np.array(values).T
            np.subtract(values, self.dense.centre, out=matrix[:, 1:])
        if self.sparse is None:
            return matrix
        if self.sparse.width > SPARSE_PER_DENSE * self.first_sparse:
            return beside([matrix, self.sparse.csr()])
        return beside([matrix, self.sparse.csr().toarray(order="F")])


def _sorted(columns: Integers | None) -> tuple[Integers | None, Integers | None]:
    """Return the columns in ascending order and, if they were not, where each of them went."""
    if columns is None or (columns[1:] > columns[:-1]).all():
        return columns, None
    return np.unique(columns, return_inverse=True)


class Explicit(CoreDesign):
    """A matrix that is used exactly as it is given: no ones are added, and nothing is centred."""

    ones = False

    def __init__(self, matrix: Matrix) -> None:
        rows, width = matrix.shape
        if isinstance(matrix, np.ndarray):
            super().__init__(rows, Dense(matrix, np.zeros(width), np.ones(width)), None, False)
        else:
            super().__init__(rows, None, Sparse.from_csr(matrix := matrix.tocsr()), False)
        self.matrix = matrix

    def is_rough(self, rough: bool, dense_columns: int) -> bool:
        # Never use single precision: the columns' magnitudes are unknown, so they might overflow.
        return False

    def take(self, rows: Rows) -> Design:
        return Explicit(self.matrix[rows])

    def explicit(self) -> Matrix:
        return self.matrix


class Extended(Design):
    """A design with `extra` dense columns after its own."""

    def __init__(self, base: Design, extra: Floats) -> None:
        self.base = base
        self.extra = extra
        self.rows = base.rows
        self.width = base.width + extra.shape[1]
        self.entries = base.entries + extra.size
        self.is_divisible = base.is_divisible

    def times(self, coef: Floats) -> Floats:
        split = self.base.width
        return self.base.times(coef[:split]) + self.extra @ coef[split:]

    def transpose_times(self, values: Floats) -> Floats:
        return np.concatenate([self.base.transpose_times(values), self.extra.T @ values])

    def gram(
        self,
        weights: Floats,
        left: Integers | None = None,
        right: Integers | None = None,
        rough: bool = False,
    ) -> Floats:
        split = self.base.width
        gram: Floats = np.empty((self.width, self.width))
        gram[:split, :split] = self.base.gram(weights, rough=rough)
        gram[:, split:] = self.transpose_times(self.extra * weights[:, None])
        gram[split:, :split] = gram[:split, split:].T
        return submatrix(gram, left, right)

    def squares(self, weights: Floats) -> Floats:
        return np.concatenate([self.base.squares(weights), weights @ self.extra**2])

    def take(self, rows: Rows) -> Design:
        return Extended(self.base.take(rows), self.extra[rows])

    def explicit(self) -> Matrix:
        return beside([self.base.explicit(), self.extra])
