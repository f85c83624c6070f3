"""What every design offers to the likelihoods."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.lazy import sp

# A NumPy array or a SciPy CSR array.
Matrix: TypeAlias = Any
Rows: TypeAlias = slice | Integers

# A tile of rows holds about this many numbers, so that a copy of it is small.
TILE_ENTRIES = 250_000


def submatrix(gram: Floats, left: Integers | None, right: Integers | None) -> Floats:
    """Take the rows `left` and columns `right` of `gram`, with the defaults of `Design.gram`."""
    rows = gram if left is None else gram.take(left, 0)
    columns = left if right is None else right
    return rows if columns is None else rows.take(columns, 1)


def beside(parts: Sequence[Matrix]) -> Matrix:
    """Join matrices side by side, as CSR if any of them is sparse."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.hstack(parts)
    return sp.hstack([sp.csr_array(part) for part in parts], format="csr")


class Design(ABC):
    """A matrix ``X`` of `rows` by `width`, whose column 0 is all ones.

    Dense columns are centred as they are read. Results are float64 whatever the storage type.
    """

    rows: int
    width: int
    entries: int  # how many numbers are stored, which is the cost of one pass
    is_divisible = True  # whether it pays to share its rows among threads

    @abstractmethod
    def times(self, coef: Floats) -> Floats:
        """Return ``X @ coef``, for a vector or a matrix with one column per class."""

    @abstractmethod
    def transpose_times(self, values: Floats) -> Floats:
        """Return ``X.T @ values``, for a vector or a matrix with one column per class."""

    @abstractmethod
    def gram(
        self,
        weights: Floats,
        left: Integers | None = None,
        right: Integers | None = None,
        rough: bool = False,
    ) -> Floats:
        """Return ``X[:, left].T @ diag(weights) @ X[:, right]`` for non-negative `weights`.

        `left` defaults to every column and `right` to `left`. With `rough`, single precision
        is enough.
        """

    @abstractmethod
    def squares(self, weights: Floats) -> Floats:
        """Return the diagonal of the Gram matrix."""

    @abstractmethod
    def take(self, rows: Rows) -> "Design":
        """Return the design of some rows. A slice shares its memory with this design."""

    @abstractmethod
    def explicit(self) -> Matrix:
        """Return ``X`` itself, as CSR if most columns are sparse. Meant for a few rows at once."""

    def focused(self, columns: Integers) -> "Design":
        """Return a design whose `transpose_times` need be right only for these columns."""
        return self

    def compressed(self) -> "Design":
        """Return the same matrix, stored as sparse if most of its centred values are zero."""
        return self

    def tiles(self, width: int = 1) -> Iterator[tuple[slice, "Design"]]:
        """Split into runs of rows, small enough to copy or to hold `width` results for each row."""
        step = max(64, TILE_ENTRIES // max(width, self.entries // max(self.rows, 1), 1))
        for start in range(0, self.rows, step):
            rows = slice(start, min(start + step, self.rows))
            yield rows, self.take(rows)


def scale_rows(matrix: Matrix, factors: Floats) -> Matrix:
    """Return ``diag(factors) @ matrix``, dense or CSR as `matrix` is."""
    scaled = matrix * factors[:, None]
    return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()


def as_dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def scattered(rows: int, count: int) -> Integers:
    """Pick `count` of the `rows`, in ascending order and the same on every call.

    Each is drawn from its own run of rows, so neither sorted nor periodic data skews the sample.
    """
    jitter = np.random.default_rng(0).random(count)
    edges = np.arange(count + 1) * rows // count
    return edges[:-1] + (jitter * np.diff(edges)).astype(np.intp)
