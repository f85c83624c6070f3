"""Calls into the core. Every type and length that it relies on is checked here."""

import ctypes
import struct
import threading
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from logitkit.arrays import Array, Floats, Integers
from logitkit.core.library import library
from logitkit.core.pointers import address, ascending, in_place, read, write
from logitkit.errors import DataError

# The dtypes that the core reads without a copy, with the numbers that design.h gives them.
TYPES = {np.dtype(letter): code for code, letter in enumerate("dfbhiqBHIQ")}
TYPES[np.dtype(bool)] = TYPES[np.dtype("B")]

# Each thread keeps scratch memory up to this size, which spares small calls an allocation.
KEPT_SCRATCH_BYTES = 2**21

# The byte offset of the list of summed columns within the `Design` struct of design.h.
_SUMMED_OFFSET = 12 * 8

# The status that a kernel returns if an index of a sparse matrix points outside it.
_BAD_SPARSE_INDEX = -1
# The status that a kernel returns if a label is not the index of a class.
_BAD_LABEL = -2


def malformed_sparse() -> DataError:
    return DataError(
        "The sparse matrix is malformed: its `indices` or `indptr` point outside it. Build it "
        "again, and do not edit it while a model that was fitted to it is in use."
    )


def checked(result: float) -> float:
    if result < 0:
        raise malformed_sparse()
    return result


def _line(array: Array, axis: int = 0) -> tuple[int, int, int]:
    return array.ctypes.data, array.strides[axis], TYPES[array.dtype]


def _readable(array: Array) -> Array:
    """Copy to float64 what the core cannot read: half or extended precision, or swapped bytes."""
    return array if array.dtype in TYPES else array.astype(np.float64)


class _Scratch(threading.local):
    memory: tuple[Any, int] = (None, 0)


_scratch = _Scratch()


class Pass(NamedTuple):
    """The result of one pass over the rows. The last three fields are None unless asked for."""

    loss: float
    gradient: Floats
    residuals: Any  # the weighted derivatives of the loss by each linear predictor
    per_row: Any  # for two classes the weighted curvatures, and for more the probabilities
    hessian: Any = None


class Descriptor:
    """A matrix ``X`` as the core sees it: a column of ones, dense columns, then sparse ones.

    `dense` is the values (a matrix or a list of columns), their centres and their spreads.
    `sparse` is CSR starts, indices, data (None if all are 1) and width.
    """

    def __init__(
        self,
        rows: int,
        ones: bool = False,
        dense: tuple[Array | list[Array], Floats, Floats] | None = None,
        sparse: tuple[Integers, Integers, Floats | None, int] | None = None,
    ) -> None:
        self._held: list[Any] = []  # keeps alive the arrays whose addresses are in `fields`
        count = self._dense_count = len(dense[1]) if dense else 0
        self.rows, self.first_sparse = rows, ones + count
        self.width = self.first_sparse + (sparse[3] if sparse else 0)
        self.by_row, self._stored = False, 0
        self.fields = struct.pack(
            "25q",
            *(rows, ones, count, self.width - self.first_sparse),
            *(self._dense_fields(*dense) if dense and count else [0] * 8),
            *(0, 0),  # the summed columns, which `summing` fills in
            *(self._sparse_fields(*sparse[:3]) if sparse else [0] * 11),
        )

    def summing(self, columns: Integers) -> "Descriptor":
        """Return a twin whose sums over dense columns need be right only for these of them."""
        twin, fields = copy(self), bytearray(self.fields)
        twin._held = [*self._held]
        address = twin._hold(ascending(columns, self._dense_count))
        struct.pack_into("2q", fields, _SUMMED_OFFSET, address, len(columns))
        twin.fields = bytes(fields)
        return twin

    def _hold(self, pointer: Any) -> int:
        self._held.append(pointer)
        return address(pointer)

    def _dense_fields(
        self, values: Array | list[Array], centre: Floats, spread: Floats
    ) -> tuple[int, ...]:
        rows, count = self.rows, len(centre)
        scales = self._hold(read(centre, (count,))), self._hold(read(spread, (count,)))
        if isinstance(values, list):
            if [column.shape for column in values] != [(rows,)] * count:
                raise ValueError(f"Expected {count} columns of {rows} values.")
            self._held.append(columns := [*map(_readable, values)])
            lines = np.array([*map(_line, columns)], np.int64)
            return 0, 0, 0, 0, 0, self._hold(write(lines)), *scales
        if values.shape != (rows, count):
            raise ValueError(f"Expected a matrix of shape {(rows, count)}, not {values.shape}.")
        self._held.append(values := _readable(values))
        # Rows of one or two values would waste most of a SIMD vector, so are read by column.
        self.by_row = count > 2 and abs(values.strides[1]) < abs(values.strides[0])
        along = int(self.by_row)
        return along, *_line(values, along), values.strides[1 - along], 0, *scales

    def _sparse_fields(
        self, starts: Integers, indices: Integers, data: Floats | None
    ) -> tuple[int, ...]:
        """Only sizes are checked here, since the core checks each start and index as it reads."""
        if starts.shape != (self.rows + 1,) or not {starts.dtype.kind, indices.dtype.kind} <= {
            *"iu"
        }:
            raise malformed_sparse()
        stored = self._stored = indices.size if data is None else min(indices.size, data.size)
        entries = int(starts[-1]) - int(starts[0])
        if not 0 <= entries <= stored:
            raise malformed_sparse()
        fields: list[int] = []
        for array, allowed in ((starts, "qliLQI"), (indices, "qlihLQIH"), (data, "df")):
            if array is None:
                fields += 0, 0, 0
                continue
            dtype = np.dtype(array.dtype.char if array.dtype.char in allowed else allowed[0])
            fields += self._hold(read(array, (array.size,), dtype)), dtype.itemsize, TYPES[dtype]
        return *fields, stored, entries

    def _run(self, kernel: Any, *arguments: Any) -> None:
        status = kernel(*_scratch.memory, self.fields, *arguments)
        if status > 0:
            memory = write(np.empty(status, np.uint8)), status
            if status <= KEPT_SCRATCH_BYTES:
                _scratch.memory = memory
            status = kernel(*memory, self.fields, *arguments)
        if status == _BAD_SPARSE_INDEX:
            raise malformed_sparse()
        if status == _BAD_LABEL:
            raise DataError("The response holds a class that the model does not have.")

    def _product(self, kernel: Any, values: Floats, length: int, result: int) -> Floats:
        classes = values.shape[1:2]
        given, out = read(values, (length, *classes)), np.zeros((result, *classes))
        if out.size:
            self._run(kernel, classes[0] if classes else 1, given, write(out))
        return out

    def times(self, coef: Floats) -> Floats:
        return self._product(library().lk_scores, coef, self.width, self.rows)

    def sums(self, values: Floats) -> Floats:
        return self._product(library().lk_sums, values, self.rows, self.width)

    def squares(self, weights: Floats) -> Floats:
        out = np.zeros(self.width)
        self._run(library().lk_squares, read(weights, (self.rows,)), write(out))
        return out

    def scale_columns(self, scales: Floats, out: Array) -> Floats:
        """Write the sparse values times `scales` to `out`, and return each row's squared length."""
        if out.dtype != np.float32 or out.size < self._stored:
            raise ValueError("Expected room for every stored value, in single precision.")
        given, lengths = read(scales, (self.width - self.first_sparse,)), np.zeros(self.rows)
        checked(library().lk_scale_columns(self.fields, given, write(out), write(lengths)))
        return lengths

    def non_zeros(self) -> tuple[Integers, Integers, Floats]:
        """The centred dense values as CSR: each row's count, their columns, and the values."""
        counts = np.zeros(self.rows, np.int64)
        self._run(library().lk_compress, write(counts), 0, None, None)
        room = int(counts.sum())
        columns, values = np.zeros(room, np.int32), np.zeros(room)
        cursors = counts.cumsum() - counts
        self._run(library().lk_compress, write(cursors), room, write(columns), write(values))
        return counts, columns, values

    def has_duplicates(self) -> bool:
        seen = np.zeros(self.width, np.int64)
        return bool(checked(library().lk_has_duplicates(self.fields, write(seen))))

    def gram(
        self,
        weights: Floats,
        left: Integers | None,
        right: Integers | None,
        rough: bool,
        with_dense: bool = True,
    ) -> Floats:
        """As `Design.gram`, for ascending columns.

        Unless `with_dense` is set, the products of dense columns with each other are left at zero.
        """
        lefts = self.width if left is None else len(left)
        out = np.zeros((lefts, lefts if right is None else len(right)))
        if out.size:
            first, second = (c if c is None else ascending(c, self.width) for c in (left, right))
            arguments = first, lefts, second, out.shape[1], rough, with_dense, write(out)
            self._run(library().lk_gram, read(weights, (self.rows,)), *arguments)
        return out

    def tile(self, rows: Integers, factors: Floats, columns: Integers, rough: bool) -> Floats:
        """Copy ascending `rows`, times `factors`, of columns that are not sparse.

        If `rough`, the copy is in single precision and each column is divided by its spread.
        """
        shape, dtype = (len(rows), len(columns)), np.float32 if rough else np.float64
        out = np.empty(shape if self.by_row else shape[::-1], dtype)
        if out.size:
            arguments = ascending(rows, self.rows), len(rows), read(factors, shape[:1])
            chosen = ascending(columns, self.first_sparse), len(columns)
            self._run(library().lk_load, *arguments, *chosen, rough, write(out))
        return out if self.by_row else out.T

    def binary(
        self,
        coef: Floats,
        shares: Floats,
        weights: Floats | None,
        offset: Floats | None,
        *,
        hessian: bool = False,
        rough: bool = False,
        residuals: bool = False,
        per_row: bool = False,
    ) -> Pass:
        rows, loss, gradient = (self.rows,), ctypes.c_double(), np.zeros(self.width)
        matrix = np.zeros((self.width, self.width)) if hessian else None
        slopes, variances = (
            np.empty(rows) if residuals else None,
            np.empty(rows) if per_row else None,
        )
        self._run(
            library().lk_binary,
            *(
                read(coef, (self.width,)),
                read(shares, rows),
                read(weights, rows),
                read(offset, rows),
            ),
            *(
                rough,
                ctypes.byref(loss),
                write(gradient),
                write(matrix),
                write(slopes),
                write(variances),
            ),
        )
        return Pass(loss.value, gradient, slopes, variances, matrix)

    def newton(
        self,
        coef: Floats,
        rows: tuple[Floats, Floats | None, Floats | None],
        ridge: Floats,
        free: Integers,
        most: int,
        precision: float,
    ) -> tuple[list[float], Pass]:
        """Take up to `most` Newton steps on `coef`, in place; `rows` are as for `binary`.

        Return the objective before each step, and the pass at the last point.
        """
        width, size, loss = self.width, len(free), ctypes.c_double()
        gradient, hessian = np.empty(width), np.empty((width, width))
        work, values = np.zeros(2 * size * (size + 1)), np.full(most + 1, -1.0)
        self._run(
            library().lk_newton,
            *(read(one, (self.rows,)) for one in rows),
            *(read(ridge, (width,)), ascending(free, width), size, most, precision, write(work)),
            *(in_place(coef, (width,)), write(values), ctypes.byref(loss)),
            *(write(gradient), write(hessian)),
        )
        history = [value for value in values.tolist() if value >= 0]
        return history[:-1], Pass(loss.value, gradient, None, None, hessian)

    def softmax(
        self,
        coef: Floats,
        labels: Integers,
        weights: Floats | None,
        offset: Floats | None,
        *,
        rough: bool = False,
        residuals: bool = False,
        per_row: bool = False,
    ) -> Pass:
        """`coef` and the gradient are width x classes.

        If `rough`, the dense columns are multiplied in single precision.
        """
        rows, classes, labels = self.rows, coef.shape[1], _readable(labels)
        if labels.shape != (rows,) or not classes:
            raise ValueError(f"Expected {rows} labels, and at least one class.")
        loss, gradient = ctypes.c_double(), np.zeros((self.width, classes))
        tables = [np.empty((classes, rows)) if wanted else None for wanted in (per_row, residuals)]
        self._run(
            library().lk_softmax,
            *(classes, read(coef, gradient.shape), struct.pack("3q", *_line(labels))),
            *(read(weights, (rows,)), read(offset, (rows, classes))),
            *(rough, ctypes.byref(loss), write(gradient), *map(write, tables)),
        )
        probabilities, slopes = (table if table is None else table.T for table in tables)
        return Pass(loss.value, gradient, slopes, probabilities)


def cholesky(matrix: Floats, damping: float) -> tuple[Floats, Floats, bool]:
    """Scale `matrix` to a unit diagonal, add `damping` to that, and factorise it as ``U.T @ U``.

    Return the scale of each column, ``U``, and whether the matrix was positive definite.
    """
    size = len(matrix)
    scale, upper = np.empty(size), np.zeros((size, size))
    done = library().lk_cholesky(
        size, read(matrix, upper.shape), damping, write(scale), write(upper)
    )
    return scale, upper, bool(done)


def cholesky_solve(scale: Floats, upper: Floats, values: Floats) -> Floats:
    """Solve with the matrix that `cholesky` was given, for a vector or for each column."""
    size, out = len(values), np.array(values, np.float64, order="C")
    factor = read(upper, (size, size)), read(scale, (size,))
    library().lk_cholesky_solve(size, *factor, out.size // max(size, 1), write(out))
    return out


def invert_upper(upper: Floats) -> Floats:
    out = np.zeros((len(upper), len(upper)))
    library().lk_invert_upper(len(out), read(upper, out.shape), write(out))
    return out


def find_bins(numbers: Floats, edges: Floats, exact: Floats, codes: Integers) -> Integers:
    """Give each number ``codes[k]``, where k counts the `edges` below it.

    `codes` has an entry for each interval, then one for each `exact` value, then one for NaN.
    """
    rows, count, size = len(numbers), len(exact), 1 << len(edges).bit_length()
    padded, spread = np.full(size, np.inf), np.zeros(size + count + 1, np.int16)
    padded[: len(edges)] = edges
    spread[: len(edges) + 1], spread[size:] = np.split(codes, [len(edges) + 1])
    out = np.empty(rows, np.int16)
    arguments = size, write(padded), count, read(exact, (count,)), write(spread), write(out)
    library().lk_find_bins(rows, read(numbers, (rows,)), *arguments)
    return out
