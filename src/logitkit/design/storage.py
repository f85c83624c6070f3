"""The user's columns, held in place: dense ones, and sparse ones (category codes included)."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from logitkit.arrays import Array, Floats, Integers
from logitkit.design.design import Matrix, Rows
from logitkit.formula.encoded import Coded


class DenseView(NamedTuple):
    """Where a kernel finds dense columns.

    Addresses let one kernel read C order, Fortran order and the separate columns of a data
    frame, all without a copy. A view is valid for as long as its `Dense` is alive.
    """

    addresses: Integers  # of each column's first value
    row_stride: int  # in bytes; 0 when each column is contiguous
    witness: Array  # empty; carries the element type
    centre: Floats
    summed: Integers  # the columns whose sums are needed, if others can be skipped


class Dense:
    """Dense columns, as a matrix or a list of vectors, with a centre and a typical spread."""

    def __init__(self, values: Array | list[Array], centre: Floats, spread: Floats) -> None:
        self.values = values
        self.centre = centre
        self.spread = spread
        self.width = len(centre)

    def __reduce__(self) -> tuple[Any, ...]:
        # Cached addresses mean nothing in another process.
        return Dense, (self.values, self.centre, self.spread)

    def take(self, rows: Rows) -> "Dense":
        return Dense(take_rows(self.values, rows), self.centre, self.spread)

    def focused(self, columns: Integers) -> "Dense":
        view, twin = self.view, copy(self)
        twin.view = view._replace(summed=columns)
        return twin

    def write_centred(self, out: Floats) -> None:
        values = self.values
        np.subtract(
            values if isinstance(values, np.ndarray) else np.array(values).T, self.centre, out=out
        )

    @cached_property
    def _readable(self) -> Array | list[Array]:
        values = self.values
        if isinstance(values, np.ndarray):
            usable = values.flags.aligned and values.itemsize in values.strides
            return values if usable and min(values.strides) > 0 else values.copy()
        kinds = {column.dtype for column in values}
        dtype = kinds.pop() if len(kinds) == 1 else np.dtype(np.float64)
        return [np.require(column, dtype, ["C", "A"]) for column in values]

    @cached_property
    def view(self) -> DenseView:
        values = self._readable
        if isinstance(values, np.ndarray):
            addresses = values.ctypes.data + values.strides[1] * np.arange(self.width)
            row_stride = 0 if values.strides[0] == values.itemsize else values.strides[0]
            dtype = values.dtype
        else:
            addresses = np.array([column.ctypes.data for column in values])
            row_stride, dtype = 0, values[0].dtype
        witness = np.empty(0, np.uint8 if dtype.kind == "b" else dtype)
        return DenseView(addresses, row_stride, witness, self.centre, np.arange(self.width))


def take_rows(values: Array | list[Array], rows: Rows) -> Array | list[Array]:
    if isinstance(values, np.ndarray):
        return (
            values.take(rows, axis=0)
            if values.flags.c_contiguous and not isinstance(rows, slice)
            else values[rows]
        )
    return [column[rows] for column in values]


class SparseView(NamedTuple):
    """CSR arrays with unsigned indices, which spare a kernel the test for negative ones."""

    starts: Integers
    indices: Integers
    data: Floats | None  # None when every stored value is 1


@dataclass(frozen=True)
class Sparse:
    """Sparse columns in CSR form. A slice of rows keeps the whole of `indices` and `data`."""

    starts: Integers
    indices: Integers
    data: Floats | None
    width: int

    @classmethod
    def from_csr(cls, matrix: Matrix) -> "Sparse":
        arrays = map(np.ascontiguousarray, (matrix.indptr, matrix.indices, matrix.data))
        starts, indices, data = arrays
        return cls(starts, indices, data, matrix.shape[1])

    @classmethod
    def from_codes(cls, factors: Sequence[Coded], rows: int) -> "Sparse":
        """Give each factor one more column, first, for its baseline. All rows are then alike."""
        width = sum(len(factor.positions) + 1 for factor in factors)
        indices = np.empty((rows, len(factors)), np.uint16 if width <= 2**16 else np.uint32)
        data = None if all(f.values is None for f in factors) else np.ones(indices.shape)
        first = 0
        for slot, factor in enumerate(factors):
            column_of = (first + 1 + factor.places).astype(indices.dtype)
            for start in range(0, rows, 65_536):  # indexing widens the codes, so do few at a time
                run = slice(start, start + 65_536)
                indices[run, slot] = column_of.take(factor.codes[run])
            if data is not None and factor.values is not None:
                data[:, slot] = factor.values
            first += len(factor.positions) + 1
        index_type = np.int32 if indices.size < 2**31 - len(factors) else np.int64
        starts: Integers = np.arange(0, indices.size + 1, len(factors), dtype=index_type)
        return cls(starts, indices.ravel(), None if data is None else data.ravel(), width)

    @property
    def entries(self) -> int:
        return int(self.starts[-1] - self.starts[0])

    @property
    def view(self) -> SparseView:
        starts, indices = (a.view(f"u{a.itemsize}") for a in (self.starts, self.indices))
        return SparseView(starts, indices, self.data)

    def take(self, rows: Rows) -> "Sparse":
        if isinstance(rows, slice):
            return Sparse(
                self.starts[rows.start : rows.stop + 1], self.indices, self.data, self.width
            )
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = np.zeros(len(rows) + 1, self.starts.dtype)
        np.cumsum(lengths, out=starts[1:])
        kept = np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        data = None if self.data is None else self.data[kept]
        return Sparse(starts, self.indices[kept], data, self.width)

    def csr(self) -> Matrix:
        kept = slice(self.starts[0], self.starts[-1])
        data = np.ones(self.entries) if self.data is None else self.data[kept].astype(np.float64)
        arrays = data, self.indices[kept].astype(self.starts.dtype), self.starts - self.starts[0]
        return sp.csr_array(arrays, shape=(len(self.starts) - 1, self.width))
