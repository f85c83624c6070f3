"""A design held as one matrix. Small fits use it, and so never import the compiler."""

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.design import Design, Matrix, Rows

# Up to this width, BLAS multiplies two matrices faster than it squares one.
NARROW = 24


def scale_rows(matrix: Matrix, factors: Floats) -> Matrix:
    """Return ``diag(factors) @ matrix``, dense or CSR as `matrix` is."""
    scaled = matrix * factors[:, None]
    return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()


def as_dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


class Explicit(Design):
    is_divisible = False

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self.rows, self.width = matrix.shape
        self.entries = matrix.size  # for CSR, the number stored

    def scores(self, coef: Floats) -> Floats:
        return np.asarray(self.matrix @ coef)

    def transpose_times(self, values: Floats) -> Floats:
        return np.asarray(self.matrix.T @ values)

    def gram(
        self,
        weights: Floats,
        left: Integers | None = None,
        right: Integers | None = None,
        rough: bool = False,
    ) -> Floats:
        columns = self.matrix if left is None else self.matrix[:, left]
        if right is None and self.width <= NARROW and isinstance(columns, np.ndarray):
            return np.asarray((columns.T * weights) @ columns)
        if right is not None:
            return as_dense(columns.T @ scale_rows(self.matrix[:, right], weights))
        # A product of an array with its own transpose does half the work of a general one.
        scaled = scale_rows(columns, np.sqrt(weights))
        return as_dense(scaled.T @ scaled)

    def squares(self, weights: Floats) -> Floats:
        return np.asarray((self.matrix * self.matrix).T @ weights)

    def take(self, rows: Rows) -> Design:
        return Explicit(self.matrix[rows])

    def explicit(self) -> Matrix:
        return self.matrix
