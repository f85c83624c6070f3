"""Factorised curvature: ways to solve ``H x = g`` exactly, or nearly and cheaply."""

from collections.abc import Sequence

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.core import kernels
from logitkit.lazy import cached_property
from logitkit.threads import linalg

# A diagonal entry is taken to be at least this, so that scaling never divides by zero.
TINY = 1e-290
# For a matrix with more rows than this, LAPACK's Cholesky factorisation is enough faster than that
# of the compiled core to be worth importing SciPy.
LARGEST_IN_CORE = 200
# A column's variance below this share of its mean square may be only the rounding error of single
# precision.
LEAST_VARIANCE = 1e-6


class Cholesky:
    """A symmetric matrix, scaled to a unit diagonal so that no column's units matter.

    If rounding has made it indefinite it is `damped`: enough is added to the diagonal to
    factorise it. `matrix` may be overwritten.
    """

    def __init__(self, matrix: Floats) -> None:
        self.size = len(matrix)
        self.scale: Floats
        self._is_small = self.size <= LARGEST_IN_CORE
        if not self._is_small:
            self.scale = 1.0 / np.sqrt(np.maximum(matrix.diagonal(), TINY))
            matrix *= self.scale
            matrix *= self.scale[:, None]
        damping = 0.0
        while not self._factorise(matrix, damping) and damping < 1e18:
            damping = 100 * damping or 1e-14
        self.damped = damping > 0

    def _factorise(self, matrix: Floats, damping: float) -> bool:
        if self._is_small:
            self.scale, self.upper, done = kernels.cholesky(matrix, damping)
            return done
        matrix[np.diag_indices_from(matrix)] += damping
        self.upper, failed = linalg().lapack.dpotrf(matrix.T)
        return not failed

    def solve(self, values: Floats) -> Floats:
        if self._is_small:
            return kernels.cholesky_solve(self.scale, self.upper, values)
        # For a single vector, two triangular solves are faster than LAPACK's `dpotrs`, which first
        # repacks the matrix.
        if values.ndim == 1:
            half = linalg().blas.dtrsv(self.upper, values * self.scale, trans=1)
            return np.asarray(linalg().blas.dtrsv(self.upper, half) * self.scale)
        scale = self.scale[:, None]
        return np.asarray(linalg().lapack.dpotrs(self.upper, values * scale)[0] * scale)

    @cached_property
    def smallest_eigenvalue(self) -> float:
        """An estimate, for the scaled matrix: 1 if columns are unrelated, 0 if dependent.

        It is the reciprocal of the 1-norm of the inverse.
        """
        if self.damped or not self.size:
            return float(not self.damped)
        if not self._is_small:
            return float(linalg().lapack.dpocon(self.upper, 1.0)[0])
        root = kernels.invert_upper(self.upper)
        with np.errstate(over="ignore", invalid="ignore"):
            norm = float(np.abs(root @ root.T).sum(axis=0).max())
        return 1 / norm if norm > 0 else 0.0

    def inverse_root(self) -> Floats:
        """Return a matrix ``R`` such that ``R @ R.T`` is the inverse."""
        upper = self.upper
        root = kernels.invert_upper(upper) if self._is_small else linalg().lapack.dtrtri(upper)[0]
        return np.asarray(root * self.scale[:, None])

    def log_determinant(self) -> float:
        return float(2 * np.log(self.upper.diagonal() / self.scale).sum())


class Bordered:
    """A Hessian known only on its diagonal and in a few `border` columns.

    The other columns are first made orthogonal to the border. A factor's levels never share a row,
    so its block is then a diagonal less a low-rank term and is inverted exactly. Any other
    column keeps just its diagonal entry. With one factor outside the border, nothing is lost.
    `cross` is overwritten.
    """

    def __init__(
        self,
        cross: Floats,
        diagonal: Floats,
        border: Integers,
        free: Mask,
        factors: Sequence[range],
    ) -> None:
        # A column in `border` whose coefficient is fixed keeps its place in the matrix, but its row
        # and column are replaced by those of the identity.
        self._border, self._is_free = border, free[border]
        cross[:, ~self._is_free] = cross[border[~self._is_free]] = 0.0
        inner = cross[border]
        inner[np.diag_indices_from(inner)] = np.where(self._is_free, diagonal[border], 1.0)
        self.inner = Cholesky(inner.copy())
        outside = free & (diagonal > 0)
        outside[border] = False
        self._cross = cross if outside.any() else None
        self._inverse = np.divide(1.0, diagonal, out=np.zeros(len(free)), where=outside)
        self._factors = []
        for factor in factors:
            levels = slice(factor.start, factor.stop)
            if outside[levels].any():
                scaled = cross[levels] * np.sqrt(self._inverse[levels])[:, None]
                schur = inner - scaled.T @ scaled
                # If a column in `border` is a combination of the factor's dummy columns, the Schur
                # complement is singular up to rounding, so a tiny ridge is added.
                schur[np.diag_indices_from(schur)] += 1e-11 * inner.diagonal()
                self._factors.append((levels, Cholesky(schur)))
                outside[levels] = False
        if outside.any():
            explained = np.square(cross[outside] @ self.inner.inverse_root()).sum(axis=1)
            own = diagonal[outside]
            self._inverse[outside] = 1.0 / np.maximum(own - explained, 1e-12 * own)

    def solve(self, values: Floats) -> Floats:
        in_core = self.inner.solve(values[self._border] * self._is_free)
        if self._cross is None:
            result = np.zeros(len(values))
            result[self._border] = in_core
            return result
        result = (values - np.dot(self._cross, in_core)) * self._inverse
        for levels, schur in self._factors:
            cross = self._cross[levels]
            result[levels] += cross @ schur.solve(result[levels] @ cross) * self._inverse[levels]
        result[self._border] = in_core - self.inner.solve(np.dot(result, self._cross))
        return np.asarray(result)


class Pooled:
    """Each class's own block of a multinomial Hessian, as if all classes had one covariance.

    With each row weighted by its curvature in class k, let ``a`` be the total weight and ``m`` the
    mean row, whose entry for the intercept is 1. The block is then ``a (m m' + S)`` plus the
    penalty's `diagonal`, where ``S`` is the rows' covariance. Here ``S`` is averaged over the
    classes, so those with about the same ``a`` share one factorisation.

    `total` is the sum of the blocks. `sums` holds ``a m``. It, `diagonal` and
    `free` are classes x columns.
    """

    def __init__(self, total: Floats, sums: Floats, diagonal: Floats, free: Mask) -> None:
        self._free, self._weights = free, np.maximum(sums[:, 0], TINY)
        is_used = free[:, 1:].any(axis=0)
        self._means = sums[:, 1:] * is_used / self._weights[:, None]
        least = LEAST_VARIANCE * total.diagonal()[1:]
        covariance = total[1:, 1:] - self._means.T @ sums[:, 1:]
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), least))
        covariance *= np.outer(is_used, is_used) / self._weights.sum()

        self.groups = []
        octaves = np.round(np.log2(self._weights / np.median(self._weights)))
        for octave in np.unique(octaves):
            classes = np.flatnonzero(octaves == octave)
            matrix = self._weights[classes].mean() * covariance
            own = matrix.diagonal() + diagonal[classes, 1:].mean(axis=0)
            np.fill_diagonal(matrix, np.where(own > 0, own, 1.0))
            self.groups.append((classes, Cholesky(matrix)))

        # Each class's Hessian is its centred part plus a rank-one term from the column means. A
        # free intercept cancels that term, and what remains of it is handled by the
        # Sherman-Morrison formula.
        self._intercept = free[:, 0] / (self._weights + diagonal[:, 0])
        left = self._weights * np.where(free[:, 0], diagonal[:, 0] * self._intercept, 1.0)
        solved = self._solve_shared(self._means)
        self._correction = solved * (left / (1 + left * self._along_means(solved)))[:, None]

    def _solve_shared(self, values: Floats) -> Floats:
        result = np.empty_like(values)
        for classes, factor in self.groups:
            result[classes] = factor.solve(values[classes].T).T
        return result

    def _along_means(self, values: Floats) -> Floats:
        return np.asarray(np.einsum("kj,kj->k", values, self._means))

    def solve(self, values: Floats) -> Floats:
        """`values` and the result are classes x columns."""
        values = values * self._free
        intercepts = values[:, 0] * self._intercept
        slopes = self._solve_shared(
            values[:, 1:] - self._means * (self._weights * intercepts)[:, None]
        )
        slopes -= self._correction * self._along_means(slopes)[:, None]
        intercepts -= self._weights * self._intercept * self._along_means(slopes)
        return np.asarray(np.column_stack([intercepts, slopes]) * self._free)
