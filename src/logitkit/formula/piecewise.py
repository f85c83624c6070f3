"""Piecewise polynomials: the one form in which every learned transform is kept."""

from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats


class Piecewise(NamedTuple):
    """Columns that are polynomials of one number between its `breaks`.

    A value ``x`` lies in piece ``i``, the number of breaks that are at most ``x``. There, with
    ``t = (x - origins[i]) / unit``, column ``j`` is ``sum(coefficients[j, k, i] * t**k)`` over k.
    """

    breaks: Floats
    origins: Floats
    unit: float
    coefficients: Floats

    @classmethod
    def polynomials(cls, origin: float, unit: float, coefficients: Floats) -> "Piecewise":
        """Build a single piece from coefficients shaped (column, power)."""
        return cls(np.empty(0), np.array([origin]), unit, coefficients[:, :, np.newaxis])

    def __call__(self, x: Floats) -> list[Floats]:
        piece = np.searchsorted(self.breaks, x, side="right") if self.breaks.size else 0
        t = (x - self.origins[piece]) / self.unit
        columns: list[Floats] = []
        for powers in self.coefficients:
            column = np.zeros_like(t)
            for coefficient in powers[::-1]:
                column *= t
                column += coefficient[piece]
            columns.append(column)
        return columns
