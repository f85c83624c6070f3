"""The user's columns, held in place: dense ones, and sparse ones (category codes included)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from logitkit.arrays import Array, Floats, Integers
from logitkit.core.kernels import malformed_sparse
from logitkit.design.design import Matrix, Rows
from logitkit.lazy import sp

if TYPE_CHECKING:
    from logitkit.formula.encoded import Coded

# NumPy copies category codes to 64-bit integers when it indexes with them, so they are converted
# this many rows at a time to limit memory.
_CODED_ROWS = 65_536


class Dense(NamedTuple):
    """Dense columns, as a matrix or a list of vectors, with a centre and a typical spread."""

    values: Array | list[Array]
    centre: Floats
    spread: Floats

    @property
    def width(self) -> int:
        return len(self.centre)

    def take(self, rows: Rows) -> "Dense":
        return Dense(take_rows(self.values, rows), self.centre, self.spread)


def take_rows(values: Array | list[Array], rows: Rows) -> Array | list[Array]:
    if isinstance(values, np.ndarray):
        return (
            values.take(rows, axis=0)
            if values.flags.c_contiguous and not isinstance(rows, slice)
            else values[rows]
        )
    return [column[rows] for column in values]


def check_sparse(matrix: Matrix) -> None:
    """Refuse a SciPy matrix whose indices point outside it, since SciPy would follow them."""
    if matrix.format == "coo":
        for indices, size in zip(matrix.coords, matrix.shape, strict=True):
            if indices.shape != matrix.data.shape or not _are_below(indices, size):
                raise malformed_sparse()
    elif matrix.format in ("csr", "csc", "bsr"):
        shape = np.floor_divide((1, *matrix.shape)[-2:], getattr(matrix, "blocksize", 1))
        lines, length = shape[::-1] if matrix.format == "csc" else shape
        starts, stored = matrix.indptr, min(len(matrix.indices), len(matrix.data))
        if starts.shape != (lines + 1,) or starts[0] != 0 or not _are_starts(starts, stored):
            raise malformed_sparse()
        if not _are_below(matrix.indices[: starts[-1]], length):
            raise malformed_sparse()


def _are_starts(starts: Integers, stored: int) -> bool:
    return _are_below(starts, stored + 1) and bool((starts[1:] >= starts[:-1]).all())


def _are_below(indices: Integers, limit: int) -> bool:
    """Whether all are whole numbers in ``range(limit)``.

    Viewed as unsigned, a negative index is huge, so one maximum checks both ends.
    """
    if indices.dtype.kind not in "iu" or indices.ndim != 1:
        return False
    if indices.dtype.kind == "i":
        limit = min(limit, 2 ** (8 * indices.itemsize - 1))
    return not len(indices) or int(indices.view(indices.dtype.str.replace("i", "u")).max()) < limit


class Sparse(NamedTuple):
    """Sparse columns in CSR form. A slice of rows keeps the whole of `indices` and `data`."""

    starts: Integers
    indices: Integers
    data: Floats | None
    width: int

    @classmethod
    def from_csr(cls, matrix: Matrix) -> "Sparse":
        arrays = map(np.ascontiguousarray, (matrix.indptr, matrix.indices, matrix.data))
        starts, indices, data = arrays
        if starts.shape != (matrix.shape[0] + 1,):
            raise malformed_sparse()
        return cls(starts, indices, data, matrix.shape[1])

    @classmethod
    def from_codes(cls, factors: Sequence["Coded"], rows: int) -> "Sparse":
        """Store category codes as CSR indices.

        Each factor gets an extra first column for its baseline, so every row has exactly one entry
        for each factor.
        """
        width = sum(len(factor.positions) + 1 for factor in factors)
        indices = np.empty((rows, len(factors)), np.uint16 if width <= 2**16 else np.uint32)
        data = None if all(f.values is None for f in factors) else np.ones(indices.shape)
        first = 0
        for slot, factor in enumerate(factors):
            column_of = (first + 1 + factor.places).astype(indices.dtype)
            for start in range(0, rows, _CODED_ROWS):
                run = slice(start, start + _CODED_ROWS)
                indices[run, slot] = column_of.take(factor.codes[run])
            if data is not None and factor.values is not None:
                data[:, slot] = factor.values
            first += len(factor.positions) + 1
        index_type = np.int32 if indices.size < 2**31 - len(factors) else np.int64
        starts: Integers = np.arange(0, indices.size + 1, len(factors), dtype=index_type)
        return cls(starts, indices.ravel(), None if data is None else data.ravel(), width)

    @property
    def entries(self) -> int:
        return int(self.starts[-1]) - int(self.starts[0])

    @property
    def stored(self) -> int:
        return len(self.indices) if self.data is None else min(len(self.indices), len(self.data))

    def take(self, rows: Rows) -> "Sparse":
        if isinstance(rows, slice):
            return Sparse(
                self.starts[rows.start : rows.stop + 1], self.indices, self.data, self.width
            )
        firsts, lasts = self.starts[rows], self.starts[rows + 1]
        if not ((firsts >= 0) & (firsts <= lasts) & (lasts <= self.stored)).all():
            raise malformed_sparse()
        starts = np.zeros(len(rows) + 1, np.int64)
        np.cumsum(lasts - firsts, out=starts[1:])
        kept = np.repeat(firsts - starts[:-1], lasts - firsts) + np.arange(starts[-1])
        data = None if self.data is None else self.data[kept]
        return Sparse(starts, self.indices[kept], data, self.width)

    def columns_with_more_than(self, entries: int) -> Integers:
        """Return the columns that store more than this many `entries`."""
        indices = np.sort(self.indices[self.starts[0] : self.starts[-1]])
        later = indices[entries:]
        return np.unique(later[later == indices[: len(later)]]).astype(np.intp)

    def columns_as_dense(self, columns: Integers) -> Floats:
        return np.asarray(self._shared_csr()[:, columns].toarray())

    def split(self, columns: Integers) -> tuple[Array, "Sparse | None"]:
        """Return `columns` as a dense matrix and the rest as sparse, in the same precision."""
        matrix = self._shared_csr()
        if self.data is not None and self.data.dtype == np.float32:
            matrix.data = matrix.data.astype(np.float32)
        others = np.delete(np.arange(self.width), columns)
        rest = Sparse.from_csr(matrix[:, others]) if len(others) else None
        return matrix[:, columns].toarray(), rest

    def csr(self) -> Matrix:
        """Return a SciPy matrix. Unsorted indices are copied, or SciPy might sort them in place."""
        matrix = self._shared_csr()
        return matrix if matrix.has_sorted_indices else matrix.sorted_indices()

    def csc(self) -> Matrix:
        return self._shared_csr().tocsc()

    def _shared_csr(self) -> Matrix:
        kept = slice(self.starts[0], self.starts[-1])
        if not (
            _are_starts(self.starts, self.stored) and _are_below(self.indices[kept], self.width)
        ):
            raise malformed_sparse()
        data = (
            np.ones(self.entries) if self.data is None else np.asarray(self.data[kept], np.float64)
        )
        arrays = (
            data,
            np.asarray(self.indices[kept], self.starts.dtype),
            self.starts - self.starts[0],
        )
        return sp.csr_array(arrays, shape=(len(self.starts) - 1, self.width))
