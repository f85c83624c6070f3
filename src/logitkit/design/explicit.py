"""A design that is given as one matrix, with no column of ones added and nothing centred."""

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.design import Design, Matrix, Rows
from logitkit.design.stacked import Stacked
from logitkit.design.storage import Dense, Sparse


def scale_rows(matrix: Matrix, factors: Floats) -> Matrix:
    """Return ``diag(factors) @ matrix``, dense or CSR as `matrix` is."""
    scaled = matrix * factors[:, None]
    return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()


def as_dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


class Explicit(Stacked):
    ones = False

    def __init__(self, matrix: Matrix) -> None:
        rows, width = matrix.shape
        if isinstance(matrix, np.ndarray):
            super().__init__(rows, Dense(matrix, np.zeros(width), np.ones(width)), None, False)
        else:
            super().__init__(rows, None, Sparse.from_csr(matrix := matrix.tocsr()), False)
        self.matrix = matrix

    def is_rough(self, rough: bool, dense_columns: int) -> bool:
        return False  # the sizes of the columns are not known, and may overflow single precision

    def take(self, rows: Rows) -> Design:
        return Explicit(self.matrix[rows])

    def explicit(self) -> Matrix:
        return self.matrix
