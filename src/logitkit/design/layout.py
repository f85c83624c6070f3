"""Build a design from the model's columns, and convert coefficients between the two."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from logitkit.arrays import Array, Floats, Integers
from logitkit.design.design import Design, Matrix, scattered
from logitkit.design.device import DeviceDesign, DeviceMatrix
from logitkit.design.in_memory import Explicit, Stacked
from logitkit.design.storage import Dense, Sparse, take_rows

if TYPE_CHECKING:
    from logitkit.formula.averaging import Averaged
    from logitkit.formula.encoded import Encoded

# A design of up to this many numbers is small: it is cheap to copy, and not worth sharing among
# threads.
SMALL_ENTRIES = 1_000_000
# A small design with at most this many columns, or rows, is faster with its categories written out
# as dense dummy columns.
FEW_DUMMIES = 64
# A column's centre and spread are taken from about this many rows.
CENTRING_ROWS = 256
# A sparse column is stored densely, and so centred, if it lies this many spreads from zero.
FAR_FROM_ZERO = 10
# Whether a sparse column lies far from zero is judged from this many rows.
FAR_FROM_ZERO_ROWS = 64


@dataclass(frozen=True)
class Layout:
    """Where each of the model's columns is in a design, and how the design differs from them."""

    width: int
    positions: Integers  # the design column of each model column; the intercept's is 0
    intercept: bool
    # The value subtracted from each dense column. These columns follow the column of ones.
    centre: Floats
    spread: Floats  # the typical size of each dense column once it is centred
    factors: tuple[range, ...] = ()  # runs of columns with at most one non-zero per row
    # The relative rounding error of each column, if any is stored with less than double precision.
    precision: Floats | None = None
    # A row for each extra column of an `Extended` design: its weights on the original columns.
    extras: Floats | None = None
    # The indices of the columns of a sparse input that the design stores densely.
    densified: Integers | None = None

    def original(self, coef: Floats) -> Floats:
        """Rewrite coefficients (along the last axis) without the extra columns."""
        if self.extras is None:
            return coef
        split = self.extras.shape[1]
        return coef[..., :split] + coef[..., split:] @ self.extras

    def shift(self, coef: Floats) -> Floats:
        """How much of the design's intercept is due to centring."""
        return self.original(coef)[..., 1 : 1 + len(self.centre)] @ self.centre

    def to_model(self, coef: Floats) -> Floats:
        """Map a design's coefficients (along the last axis) to the model's columns. Linear."""
        result = self.original(coef)[..., self.positions]
        if self.intercept:
            result[..., 0] -= self.shift(coef)
        return result

    def to_design(self, coef: Floats) -> Floats:
        """Map the model's coefficients to a design's, leaving any extra columns at zero."""
        result = np.zeros((*coef.shape[:-1], self.width))
        result[..., self.positions] = coef
        result[..., 0] += self.shift(result)
        return result


@dataclass(frozen=True)
class Columns:
    """Model columns as they are stored, before any centring."""

    rows: int
    dense: Array | list[Array] | DeviceMatrix | None
    sparse: Sparse | None
    positions: Integers
    intercept: bool
    factors: tuple[range, ...] = ()
    # Random effects that predictions average over. They are never part of a design.
    averaged: Sequence["Averaged"] = ()

    @classmethod
    def from_matrix(cls, matrix: Matrix, intercept: bool) -> "Columns":
        rows, width = matrix.shape
        positions = np.arange(0 if intercept else 1, width + 1)
        if isinstance(matrix, np.ndarray | DeviceMatrix):
            return cls(rows, matrix if width else None, None, positions, intercept)
        return cls(rows, None, Sparse.from_csr(matrix), positions, intercept)

    @classmethod
    def from_encoded(cls, encoded: "Encoded", width: int, intercept: bool) -> "Columns":
        positions = np.zeros(width, np.intp)
        first = 1 + len(encoded.numeric)
        positions[encoded.numeric_positions] = np.arange(1, first)
        factors = []
        for factor in encoded.coded:
            factors.append(range(first, first + 1 + len(factor.positions)))
            positions[factor.positions] = np.arange(first + 1, factors[-1].stop)
            first = factors[-1].stop
        sparse = Sparse.from_codes(encoded.coded, encoded.rows) if factors else None
        dense = encoded.numeric or None
        parts = dense, sparse, positions, intercept, tuple(factors), encoded.averaged
        return cls(encoded.rows, *parts)

    def layout(self, centred: bool) -> Layout:
        """Centre each dense column on the median of a few rows, which no outlier can move."""
        if centred and len(far := self._far_from_zero()):
            return replace(self._with_dense(far).layout(centred), densified=far)
        plain, values = self.plain_layout(), self.dense
        precision = np.zeros(plain.width)
        if self.sparse and self.sparse.data is not None:
            precision[-self.sparse.width :] = _rounding(self.sparse.data)
        if values is None:
            return replace(plain, factors=self.factors, precision=precision)
        if self.rows > 4 * CENTRING_ROWS or isinstance(values, DeviceMatrix):
            some = scattered(self.rows, min(self.rows, CENTRING_ROWS))
            values = (
                values[some].on_host()
                if isinstance(values, DeviceMatrix)
                else take_rows(values, some)
            )
        else:
            values = take_rows(values, slice(None, None, self.rows // 32 + 1))
        is_list = isinstance(values, list)
        precision[1 : 1 + len(plain.centre)] = (
            [*map(_rounding, values)] if is_list else _rounding(values)
        )
        sample = np.sort(
            np.array(values if isinstance(values, list) else values.T, np.float64), axis=1
        )
        centre = sample[:, sample.shape[1] // 2] if centred else plain.centre
        with np.errstate(invalid="ignore"):  # values that are not finite are reported later
            quarter, away = sample.shape[1] // 4, np.abs(sample - centre[:, None])
            spread = np.maximum(away[:, quarter], away[:, -1 - quarter])
            spread = np.where(spread > 0, spread, away.max(axis=1))
            spread = np.where(spread > 0, spread, np.abs(centre))
        spread[~(spread > 0)] = 1.0
        return Layout(
            plain.width, self.positions, self.intercept, centre, spread, self.factors, precision
        )

    def _far_from_zero(self) -> Integers:
        """The columns of a sparse matrix, such as times, whose size would swamp their variation."""
        if self.sparse is None or self.dense is not None or self.factors:
            return np.empty(0, np.intp)
        count = min(self.rows, FAR_FROM_ZERO_ROWS)
        sample = self.sparse.take(scattered(self.rows, count))
        if not len(columns := sample.columns_with_more_than(count // 2)):
            return np.empty(0, np.intp)
        values = np.sort(sample.columns_as_dense(columns), axis=0)
        low, centre, high = values[np.arange(1, 4) * len(values) // 4]
        # Values that are not finite are reported as an error later, so NumPy need not warn here.
        with np.errstate(invalid="ignore", over="ignore"):
            is_far = np.abs(centre) > FAR_FROM_ZERO * (high - low) / 2
        is_flag = ((values == 0) | (values == 1)).all(axis=0)  # dummies need no centring
        return np.asarray(columns[is_far & ~is_flag])

    def _with_dense(self, columns: Integers) -> "Columns":
        """Move these columns of a sparse matrix to dense storage, ahead of the others."""
        assert self.sparse is not None
        dense, sparse = self.sparse.split(columns)
        order = np.concatenate([columns, np.delete(np.arange(self.sparse.width), columns)])
        moved_to = np.append(0, 1 + np.argsort(order))
        return replace(self, dense=dense, sparse=sparse, positions=moved_to[self.positions])

    def plain_layout(self) -> Layout:
        """The layout that leaves columns as they are, for scoring."""
        values = self.dense
        count = (
            0 if values is None else len(values) if isinstance(values, list) else values.shape[1]
        )
        width = 1 + count + (self.sparse.width if self.sparse else 0)
        return Layout(width, self.positions, self.intercept, np.zeros(count), np.ones(count))

    def design(self, layout: Layout) -> Design:
        if layout.densified is not None:
            return self._with_dense(layout.densified).design(replace(layout, densified=None))
        if isinstance(self.dense, DeviceMatrix):
            return DeviceDesign(self.dense, layout.centre, layout.spread)
        dense = None if self.dense is None else Dense(self.dense, layout.centre, layout.spread)
        stacked = Stacked(self.rows, dense, self.sparse)
        if stacked.entries > SMALL_ENTRIES:
            return stacked
        # A small design owns its memory, so that the user's later edits cannot change it. A small
        # matrix was copied on the way in, but a table's columns are copied here.
        if not (isinstance(self.dense, list) or self.factors):
            return Stacked(self.rows, dense, self.sparse, is_divisible=False)
        if self.sparse is None:
            return Explicit(stacked.explicit())
        is_narrow = min(self.rows, stacked.width) <= FEW_DUMMIES
        if not (self.factors and is_narrow and self.rows * stacked.width <= SMALL_ENTRIES):
            return Stacked(self.rows, *deepcopy((dense, self.sparse)), is_divisible=False)
        matrix = np.zeros((self.rows, stacked.width), order="F")
        matrix[:, : stacked.first_sparse] = Stacked(self.rows, dense, None).explicit()
        rows = np.repeat(np.arange(self.rows), len(self.factors))
        data = 1.0 if self.sparse.data is None else self.sparse.data
        matrix[:, stacked.first_sparse :][rows, self.sparse.indices] = data
        return Explicit(matrix)

    def without_intercept(self) -> "Columns":
        """For families whose likelihood absorbs the intercept."""
        return replace(self, positions=self.positions[int(self.intercept) :], intercept=False)


def _rounding(values: Any) -> float:
    return 2.0**-23 if values.dtype == np.float32 else 0.0
