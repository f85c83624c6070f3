"""A design with a few extra dense columns after its own."""

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.design import Design, Matrix, Rows, beside, submatrix


class Extended(Design):
    def __init__(self, base: Design, extra: Floats) -> None:
        self.base = base
        self.extra = extra
        self.rows = base.rows
        self.width = base.width + extra.shape[1]
        self.entries = base.entries + extra.size
        self.is_divisible = base.is_divisible

    def scores(self, coef: Floats) -> Floats:
        split = self.base.width
        return self.base.scores(coef[:split]) + self.extra @ coef[split:]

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
