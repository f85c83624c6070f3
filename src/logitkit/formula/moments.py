"""Means, spreads and orthogonal polynomials in one read.

Sums of powers would lose every digit on a column such as the year. Each chunk is summarised by
its Gaussian quadrature rule instead: k weighted points with the same first 2k moments as the data.
"""

from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats

# On points scaled to [-1, 1], a recurrence coefficient below this is rounding error.
_EXHAUSTED = 1e-11


class Recurrence(NamedTuple):
    """Orthonormal polynomials in ``t = (x - origin) / unit``, with ``p[0] = 1`` and

    ``steps[k] * p[k + 1] = (t - shifts[k]) * p[k] - steps[k - 1] * p[k - 1]``.
    """

    origin: float
    unit: float
    shifts: Floats
    steps: Floats

    def coefficients(self) -> Floats:
        """Return the polynomials after the constant, shaped (polynomial, power)."""
        size = self.shifts.size
        rows = np.eye(size)
        for k, step in enumerate(self.steps):
            earlier = self.steps[k - 1] * rows[k - 1] if k else 0.0
            rows[k + 1] = (np.roll(rows[k], 1) - self.shifts[k] * rows[k] - earlier) / step
        return rows[1:]


class Quadrature(NamedTuple):
    """At most `size` weighted points, kept as offsets from `origin` to save their digits."""

    size: int
    rows: int
    origin: float
    offsets: Floats
    weights: Floats

    @classmethod
    def of(cls, values: Floats, size: int) -> "Quadrature":
        origin = float(values[0]) if values.size else 0.0
        return cls(size, values.size, origin, values - origin, np.ones(values.size))._reduced()

    def merge(self, later: "Quadrature") -> "Quadrature":
        if not (self.rows and later.rows):
            return self if self.rows else later
        offsets = np.concatenate([self.offsets, later.offsets + (later.origin - self.origin)])
        weights = np.concatenate([self.weights, later.weights])
        return Quadrature(
            self.size, self.rows + later.rows, self.origin, offsets, weights
        )._reduced()

    def recurrence(self) -> Recurrence:
        """Run Lanczos's iteration, which stops early if there are too few distinct points."""
        shares = self.weights / self.rows
        origin = self.origin + float(shares @ self.offsets)
        t = self.offsets - (origin - self.origin)
        unit = float(np.abs(t).max()) or 1.0
        t /= unit
        vectors = [np.sqrt(shares)]
        shifts: list[float] = []
        steps: list[float] = []
        while True:
            following = t * vectors[-1]
            shifts.append(following @ vectors[-1])
            if len(vectors) == self.size:
                break
            for vector in vectors * 2:  # The second sweep removes what rounding left of the first.
                following -= (following @ vector) * vector
            if not (step := float(np.linalg.norm(following))) > _EXHAUSTED:
                break
            steps.append(step)
            vectors.append(following / step)
        return Recurrence(origin, unit, np.array(shifts), np.array(steps))

    def _reduced(self) -> "Quadrature":
        if not self.rows:
            return self
        origin, unit, shifts, steps = self.recurrence()
        nodes, vectors = np.linalg.eigh(np.diag(shifts) + np.diag(steps, -1))
        return Quadrature(self.size, self.rows, origin, nodes * unit, self.rows * vectors[0] ** 2)
