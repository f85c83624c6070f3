"""Working correlations ``R`` of the rows within clusters. No matrix of a cluster is ever formed.

Rows are sorted by cluster, and every method treats all clusters at once, in time linear in rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from logitkit.arrays import Array, Floats, Integers
from logitkit.design.block import Block
from logitkit.design.design import Matrix, as_dense, scale_rows
from logitkit.lazy import cached_property, sp
from logitkit.threads import linalg

# A correlation is kept this far from the values that make the working correlation matrix singular.
NEAR_SINGULAR = 1e-8
# The search for an AR(1) correlation starts from the best of these, since it may have local minima.
AR1_GRID = np.array([0.05, 0.2, 0.4, 0.6, 0.8, 0.95])
# AR(1) makes rows at almost the same time almost perfectly correlated, which 0/1 outcomes need not
# be, and one such pair would then outweigh all the others. So the time between two rows counts as
# at least this share of the mean time between rows.
SHORTEST_GAP = 0.1
# A correlation up to this gives no pair of rows much weight, so it is accepted however close in
# time the rows are.
HARMLESS_CORRELATION = 0.9
# The time between two rows counts as a whole number of time steps if it is within this share of a
# step of one.
STEP_TOLERANCE = 1e-3
# Times are treated as continuous if their common step is below this share of the median time
# between rows.
FINEST_STEP = 0.01


@dataclass(frozen=True)
class WorkingCorrelation:
    structure: str
    # The estimated correlation, or None if separation leaves no pair of rows to estimate it from.
    value: float | None
    scale: float | None  # the mean squared Pearson residual
    # For AR(1): the correlation across the median time between rows, and that time. Unlike `value`,
    # this correlation does not depend on the unit of time, and so cannot round to 0 or 1.
    typical: float | None = None
    typical_lag: float | None = None

    def describe(self, columns: dict[str, str]) -> str:
        """The line of a summary. `columns` are the fit's per-row options."""
        if self.value is None:
            return f"{self.structure}, not estimated because of separation"
        value, lag = self.value, "one unit of time" if "time" in columns else "one row"
        if self.typical is not None and self.typical_lag != 1:
            value, lag = self.typical, f"{self.typical_lag:.4g} units of time, the usual gap"
        within = f"AR(1), {value:.4g} at a lag of {lag}"
        if self.structure == "exchangeable":
            within = f"exchangeable, {value:.4g}"
        elif 0.9995 < value < 1:
            # Four digits would show this correlation as nearly 1, so show its distance from 1.
            within = f"AR(1), 1 - {1 - value:.4g} at a lag of {lag}"
        return f"{within} (GEE; scale {self.scale:.4g})"


def by_cluster(block: Block, times: Floats | None = None) -> tuple[Integers, Integers]:
    """Order the rows that have a weight by their cluster's size, their cluster and their time.

    Return their places, and the size of each cluster.
    """
    assert block.cluster is not None
    kept = np.flatnonzero(block.row_weights())
    _, codes, sizes = np.unique(block.cluster[kept], return_inverse=True, return_counts=True)
    keys = [codes, sizes[codes]] if times is None else [times[kept], codes, sizes[codes]]
    return kept[np.lexsort(keys)], np.sort(sizes)


@dataclass(frozen=True)
class Independent:
    """``R = I``. In every method `values` has a row for each row of the data."""

    sizes: Integers  # the number of rows in each cluster, in ascending order

    @cached_property
    def edges(self) -> Integers:
        return np.append(0, np.cumsum(self.sizes))

    def totals(self, values: Matrix) -> Matrix:
        """Sum the rows of each cluster."""
        if isinstance(values, np.ndarray):
            return np.add.reduceat(values, self.edges[:-1])
        rows = self.edges[-1]
        return sp.csr_array((np.ones(rows), np.arange(rows), self.edges)) @ values

    def runs(self, most_rows: int) -> Iterator[tuple[slice, Self]]:
        """Split into runs of clusters of one size. A run of several has at most `most_rows`."""
        first = 0
        while first < len(self.sizes):
            size = self.sizes[first]
            last = min(self.sizes.searchsorted(size, "right"), first + max(most_rows // size, 1))
            rows = slice(self.edges[first], self.edges[last])
            yield rows, self._take(slice(first, last), rows)
            first = int(last)

    def _take(self, clusters: slice, rows: slice) -> Self:
        return replace(self, sizes=self.sizes[clusters])

    def eigenvalue_bounds(self) -> tuple[float, float]:
        return 1.0, 1.0

    def solve(self, values: Floats) -> Floats:
        """Return ``inv(R) @ values``, for a matrix of `values`."""
        return values

    def resolvent(self, sd: Floats, shift: float, values: Floats) -> Floats:
        """Return the real part of ``inv(V + i shift I) @ values``, where ``V = sd R sd``."""
        return values * (sd**2 / (sd**4 + shift**2))[:, None]


@dataclass(frozen=True)
class Exchangeable(Independent):
    """Every pair of rows has the correlation `value`: ``R`` is a diagonal plus one of rank 1."""

    value: float = 0.0

    def refitted(self, residuals: Floats, weights: Floats) -> Self:
        """Take the weighted mean, over all pairs, of the products of standardised `residuals`."""
        products, count = (
            np.square(self.totals(part)).sum() - part @ part
            for part in (weights * residuals, weights)
        )
        return replace(self, value=float(products / count))

    def summary(self, structure: str, scale: float) -> WorkingCorrelation:
        """It also stands in for AR(1) where separation leaves no cluster with a pair of rows."""
        return WorkingCorrelation(structure, self.value if self.sizes[-1] > 1 else None, scale)

    def eigenvalue_bounds(self) -> tuple[float, float]:
        both = 1 - self.value, 1 + (int(self.sizes[-1]) - 1) * self.value
        return min(both), max(both)

    @cached_property
    def _shrinkage(self) -> Floats:
        return np.asarray(self.value / (1 + (self.sizes - 1) * self.value))

    def solve(self, values: Floats) -> Floats:
        shared = self.totals(values) * self._shrinkage[:, None]
        return np.asarray((values - shared.repeat(self.sizes, axis=0)) / (1 - self.value))

    def cross(self, matrix: Matrix) -> Floats:
        """Return ``matrix.T @ inv(R) @ matrix``, for a dense or a sparse `matrix`."""
        totals = self.totals(matrix)
        shared = as_dense(totals.T @ scale_rows(totals, self._shrinkage))
        return (as_dense(matrix.T @ matrix) - shared) / (1 - self.value)

    def resolvent(self, sd: Floats, shift: float, values: Floats) -> Floats:
        inverse = 1 / ((1 - self.value) * sd**2 + 1j * shift)[:, None]
        column = sd[:, None] * inverse
        shared = self.totals(column * values) * self.value
        shared /= 1 + self.value * self.totals(column * sd[:, None])
        return np.asarray((inverse * values - column * shared.repeat(self.sizes, axis=0)).real)


@dataclass(frozen=True)
class Autoregressive(Independent):
    """Rows ``d`` apart in time have the correlation ``value ** d``: ``inv(R)`` is tridiagonal."""

    gaps: Floats  # the time since the previous row, in `unit`s; 0 for the first of a cluster
    # Whether the time since the previous row is an odd number of time steps. None if the times have
    # no common step, in which case the correlation cannot be negative.
    is_odd: Array | None
    # The median time between rows. Measuring in it makes the search independent of the unit of
    # time.
    unit: float
    step: float  # the common time step, as a multiple of `unit`; 1 if there is none
    shortest: float  # The least time between rows, as a multiple of `unit`; see `SHORTEST_GAP`.
    typical: float | None = None  # the correlation across one `unit`; None until it is fitted

    @classmethod
    def of(cls, sizes: Integers, times: Floats) -> Self:
        gaps = np.diff(times, prepend=times[0])
        gaps[np.cumsum(sizes) - sizes] = 0.0
        unit = float(np.median(gaps[gaps > 0]))
        gaps /= unit
        step = _common_step(gaps[gaps > 0])
        is_odd = None if step is None else np.rint(gaps / step) % 2 == 1
        shortest = SHORTEST_GAP * float(gaps[gaps > 0].mean())
        return cls(sizes, gaps, is_odd, unit, step or 1.0, shortest)

    @property
    def value(self) -> float:
        return self._across(1 / self.unit)

    def _across(self, gap: float) -> float:
        """The size of the correlation across a `gap`, with the sign that it has across one step."""
        typical = self.typical or 0.0
        return float(np.sign(typical) * abs(typical) ** gap)

    def summary(self, structure: str, scale: float) -> WorkingCorrelation:
        gap = self.step if (self.typical or 0.0) < 0 else 1.0
        return WorkingCorrelation(structure, self.value, scale, self._across(gap), gap * self.unit)

    def _neighbours_at(self, typical: float) -> Floats:
        """The correlation of each row with the one before it."""
        neighbours = np.where(self.gaps > 0, abs(typical) ** self.gaps, 0.0)
        if typical < 0 and self.is_odd is not None:
            neighbours[self.is_odd] *= -1
        return neighbours

    @cached_property
    def _neighbours(self) -> Floats:
        typical = self.typical or 0.0
        largest = max(HARMLESS_CORRELATION, abs(typical) ** self.shortest)
        return np.clip(self._neighbours_at(typical), -largest, largest)

    def refitted(self, residuals: Floats, weights: Floats) -> Self:
        """Fit ``value ** d`` to the products of `residuals` over all pairs, by least squares."""
        from scipy.optimize import brentq

        scaled = weights * residuals

        def loss(typical: float) -> float:
            neighbours = self._neighbours_at(typical)
            return float(
                weights @ _before(neighbours**2, weights) - 2 * scaled @ _before(neighbours, scaled)
            )

        def descent(typical: float) -> float:
            """Minus half the derivative of `loss`."""
            neighbours = self._neighbours_at(typical := typical or NEAR_SINGULAR)
            # The time between two rows is the sum of the intervals between them, so each interval
            # is multiplied by a sum over all the pairs of rows that span it.
            spanning = _before(neighbours, scaled) * _onwards(neighbours, scaled)
            spanning -= _before(neighbours**2, weights) * _onwards(neighbours**2, weights)
            return float(self.gaps @ spanning / typical)

        highest = 1 - NEAR_SINGULAR
        lowest = 0.0 if self.is_odd is None else -highest
        if (at := self.typical) is None:
            at = min((one for one in (*-AR1_GRID, *AR1_GRID) if one > lowest), key=loss)
        step = 0.01 if descent(at) > 0 else -0.01
        while (beyond := min(max(at + step, lowest), highest)) != at:
            if descent(beyond) * step <= 0:
                return replace(self, typical=float(brentq(descent, at, beyond, xtol=1e-14)))
            at, step = beyond, 3 * step
        return replace(self, typical=float(round(at)))

    def _take(self, clusters: slice, rows: slice) -> Self:
        is_odd = None if self.is_odd is None else self.is_odd[rows]
        return replace(self, sizes=self.sizes[clusters], gaps=self.gaps[rows], is_odd=is_odd)

    def eigenvalue_bounds(self) -> tuple[float, float]:
        largest = float(np.abs(self._neighbours).max())
        least = (1 - largest) / (1 + largest)
        return least, 1 / least if least else np.inf

    @cached_property
    def _whitening(self) -> Matrix:
        """The bidiagonal ``L`` for which ``inv(R) = L.T @ L``."""
        scale, rows = 1 / np.sqrt(1 - self._neighbours**2), len(self.gaps)
        bands = [scale, np.roll(-self._neighbours * scale, -1)]
        return sp.dia_array((bands, [0, -1]), (rows, rows)).tocsr()

    def solve(self, values: Floats) -> Floats:
        return np.asarray(self._whitening.T @ (self._whitening @ values))

    def cross(self, matrix: Matrix) -> Floats:
        """Return ``matrix.T @ inv(R) @ matrix``, for a dense or a sparse `matrix`."""
        whitened = self._whitening @ matrix
        return as_dense(whitened.T @ whitened)

    def resolvent(self, sd: Floats, shift: float, values: Floats) -> Floats:
        # For the covariance V = sd R sd, where R is the correlation matrix, inv(V + i shift I) = sd
        # inv(sd^2 + i shift inv(R)) inv(R) inv(sd). Since inv(R) is tridiagonal, this needs only a
        # tridiagonal solve.
        neighbours, precisions = self._neighbours, 1 / (1 - self._neighbours**2)
        beside, diagonal = (
            -neighbours * precisions,
            np.roll(neighbours**2 * precisions, -1) + precisions,
        )
        bands = 1j * shift * np.array([beside, diagonal, np.roll(beside, -1)])
        bands[1] += sd**2
        right = self.solve(values / sd[:, None]).astype(complex)
        solved = linalg().solve_banded((1, 1), bands, right, check_finite=False)
        return np.asarray(sd[:, None] * solved.real)


def _common_step(gaps: Floats) -> float | None:
    """The longest step of which every gap is a whole number, by Euclid's algorithm."""
    step = float(gaps.min())
    while step >= FINEST_STEP:
        remainders = np.abs(gaps / step - np.rint(gaps / step))
        if remainders.max() <= STEP_TOLERANCE:
            return step
        step *= float(remainders[remainders > STEP_TOLERANCE].min())
    return None


def _recurrence(neighbours: Floats, values: Floats, transposed: str) -> Floats:
    bands = np.zeros((len(neighbours), 2))
    bands[:-1, 1] = -neighbours[1:]
    solved = linalg().lapack.dtbtrs(bands.T, values[:, None], "L", transposed, "U")[0]
    return np.asarray(solved[:, 0])


def _before(neighbours: Floats, values: Floats) -> Floats:
    """For each row, sum the `values` of earlier rows times their correlation with it."""
    return neighbours * np.roll(_recurrence(neighbours, values, "N"), 1)


def _onwards(neighbours: Floats, values: Floats) -> Floats:
    """For each row, sum the `values` of itself and later rows times their correlation with it."""
    return _recurrence(neighbours, values, "T")
