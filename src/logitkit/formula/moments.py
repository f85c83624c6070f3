"""Means, spreads and orthogonal polynomials in one read.

Sums of powers would lose every digit on a column such as the year. Each chunk is summarised by
its Gaussian quadrature rule instead: k weighted points with the same first 2k moments as the data.
"""

from math import hypot
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Mask

# On points scaled to [-1, 1], a recurrence coefficient below this is rounding error.
_EXHAUSTED = 1e-11
# Sums of weights that differ by less than this share are equal but for rounding.
_ROUNDING = 1e-12


class Sample(NamedTuple):
    """Values with their positive weights, which are None if every row counts once."""

    values: Floats
    weights: Floats | None = None

    def take(self, rows: Mask) -> "Sample":
        return Sample(self.values[rows], None if self.weights is None else self.weights[rows])


class SampleSize(NamedTuple):
    """The sum and the Euclidean norm of some rows' weights."""

    total: float
    norm: float

    @classmethod
    def of(cls, sample: Sample) -> "SampleSize":
        values, weights = sample
        if weights is None or not weights.size:
            return cls(values.size, values.size**0.5)
        largest = float(weights.max())  # Dividing by it keeps the squares from underflowing.
        return cls(float(weights.sum()), largest * float(np.linalg.norm(weights / largest)))

    def merge(self, later: "SampleSize") -> "SampleSize":
        return SampleSize(self.total + later.total, hypot(self.norm, later.norm))

    @property
    def n(self) -> float:
        """The larger of sum(w) and Kish's sum(w)**2 / sum(w**2). For whole weights, sum(w)."""
        kish = (self.total / self.norm) ** 2
        return kish if kish > self.total * (1 + _ROUNDING) else self.total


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
    rows: SampleSize
    origin: float
    offsets: Floats
    weights: Floats

    @classmethod
    def of(cls, sample: Sample, size: int) -> "Quadrature":
        values = sample.values
        weights = np.ones(values.size) if sample.weights is None else sample.weights
        origin = float(values[0]) if values.size else 0.0
        return cls(size, SampleSize.of(sample), origin, values - origin, weights)._reduced()

    def merge(self, later: "Quadrature") -> "Quadrature":
        if not (self.rows.total and later.rows.total):
            return self if self.rows.total else later
        offsets = np.concatenate([self.offsets, later.offsets + (later.origin - self.origin)])
        weights = np.concatenate([self.weights, later.weights])
        rows = self.rows.merge(later.rows)
        return Quadrature(self.size, rows, self.origin, offsets, weights)._reduced()

    def recurrence(self) -> Recurrence:
        """Run Lanczos's iteration, which stops early if there are too few distinct points."""
        shares = self.weights / self.rows.total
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
        if not self.rows.total:
            return self
        origin, unit, shifts, steps = self.recurrence()
        nodes, vectors = np.linalg.eigh(np.diag(shifts) + np.diag(steps, -1))
        weights = self.rows.total * vectors[0] ** 2
        return Quadrature(self.size, self.rows, origin, nodes * unit, weights)
