"""Rubin's rules, Barnard and Rubin's degrees of freedom, and the D1 test."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import UnavailableError
from logitkit.estimators.covariance import Covariance, FTest

# If the ratio of the smallest to the largest singular value of a covariance's square root is below
# this, the covariance is treated as singular.
SINGULAR_ROOT = 1e-6


def barnard_rubin(m: int, riv: Floats | float, df_complete: Floats | float) -> Floats:
    """The degrees of freedom of an estimate whose relative increase in variance is `riv`."""
    with np.errstate(all="ignore"):
        # The share of the total variance that is due to the missing values.
        share = 1 - 1 / (1 + np.asarray(riv))
        return np.asarray(1 / (share**2 / (m - 1) + (1 + riv) / _adjusted(df_complete)))


def _adjusted(df_complete: Floats | float) -> Floats | float:
    return df_complete * (1 - 2 / (df_complete + 3))


def d1_denominator(m: int, k: int, riv: float, df_complete: float) -> float:
    """The denominator's degrees of freedom in a D1 test of `k` contrasts.

    They are Reiter's (2007) where his approximation is defined. Otherwise they are those of Li,
    Raghunathan and Rubin (1991), limited by the complete data's as Barnard and Rubin's are.
    """
    t, most = k * (m - 1), float(_adjusted(df_complete))
    if t > 4 and math.isfinite(most) and (c2 := most - 4 * (1 + (a := riv * t / (t - 2)))) > 0:
        c1 = most - 2 * (1 + a)
        terms = c1 / ((1 + a) ** 2 * c2) + 8 * c1 / ((1 + a) * c2**2) + 4 / ((1 + a) * c2)
        terms += 4 / (c2 * c1) + 16 * c1 / c2**3 + 8 / c2**2
        return 4 + 1 / (1 / c2 + a**2 * terms / (t - 4))
    with np.errstate(all="ignore"):
        inverse = 1 / np.float64(riv)
        if t > 4:
            large = 4 + (t - 4) * (1 + (1 - 2 / t) * inverse) ** 2
        else:
            large = t * (1 + 1 / k) * (1 + inverse) ** 2 / 2
        return float(1 / (1 / large + (1 + riv) / most))


def pool_scalars(
    estimates: Floats, errors: Floats, df_complete: Floats | float
) -> tuple[Floats, Floats, Floats]:
    """From imputations along the first axis, return estimates, errors and degrees of freedom."""
    m, within = len(estimates), np.square(errors).mean(axis=0)
    with np.errstate(all="ignore"):
        between = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
        df = barnard_rubin(m, between / within, df_complete)
        return estimates.mean(axis=0), np.sqrt(within + between), df


@dataclass(frozen=True, kw_only=True)
class PooledCovariance(Covariance):
    """``U + (1 + 1/m) B``, from the covariances within and between `m` imputations.

    The first `within` columns of the root are a root of ``U``, and the rest are one of the
    remainder. `df` is that of complete data, unless `complete` gives a contrast fewer.
    """

    has_varying_df: ClassVar[bool] = True

    m: int
    within: int
    riv: Floats  # each coefficient's relative increase in variance due to the missing values
    complete: Covariance | None = None

    @classmethod
    def of(cls, estimates: Floats, within: Floats, first: Covariance, df: float) -> "Covariance":
        """`within` is a root of the sum of the covariances, and `first` gives their df."""
        m = len(estimates)
        root = np.hstack([within / math.sqrt(m), joined_roots(between_root(estimates))])
        return cls(
            np.linalg.norm(root, axis=1),
            root,
            first.clusters,
            df,
            matrix_df=first.matrix_df,
            m=m,
            within=within.shape[1],
            riv=np.nan_to_num(_riv(root, within.shape[1]), posinf=0.0),
            complete=first if first.has_varying_df else None,
        )

    def df_of(self, contrasts: Floats) -> Floats:
        riv = _riv(contrasts @ self.require_root(), self.within)
        complete = self.complete.df_of(contrasts) if self.complete else self.df
        return barnard_rubin(self.m, riv, np.minimum(complete, self.df))

    def coefficient_df(self) -> Floats:
        complete = self.complete.coefficient_df() if self.complete else self.df
        return barnard_rubin(self.m, self.riv, np.minimum(complete, self.df))

    @property
    def is_bias_reduced(self) -> bool:
        return bool(self.complete and self.complete.is_bias_reduced)

    def caution(self, level: float = 0.95) -> str | None:
        return self.complete.caution(level) if self.complete else super().caution(level)

    def joint_test(self, contrasts: Floats, estimates: Floats, chi2: float) -> FTest:
        """D1, which takes ``B`` to be proportional to ``U``, since few imputations estimate it."""
        k, roots = len(contrasts), contrasts @ self.require_root()
        own = joined_roots(roots[:, : self.within])
        if own.shape[1] < k or np.linalg.matrix_rank(own, rtol=SINGULAR_ROOT) < k:
            raise UnavailableError(
                f"The covariance of these {k} contrasts within the imputations is singular, as it "
                "is when there are too few clusters. Test fewer at once."
            )
        riv = float(np.square(np.linalg.solve(own, roots[:, self.within :])).sum()) / k
        statistic = float(np.square(np.linalg.solve(own, estimates)).sum()) / (1 + riv)
        # Apply the joint test that complete data would get, so that its correction for few clusters
        # or groups carries over to the pooled test.
        unpooled = self.complete.joint_test if self.complete else super().joint_test
        _, f, df, _ = unpooled(contrasts, estimates, statistic)
        return FTest.of(k, f, d1_denominator(self.m, k, riv, min(df, self.df)))


def between_root(estimates: Floats) -> Floats:
    """A root of ``(1 + 1/m) B``, from a row of estimates for each imputation."""
    m = len(estimates)
    return np.asarray((estimates - estimates.mean(axis=0)).T * math.sqrt((1 + 1 / m) / (m - 1)))


def joined_roots(*roots: Floats) -> Floats:
    """A root of the sum of the covariances that have these, with no more columns than rows."""
    root = np.hstack(roots)
    return root if root.shape[1] <= len(root) else np.asarray(np.linalg.qr(root.T, mode="r")).T


def _riv(roots: Floats, within: int) -> Floats:
    squares = np.square(roots)
    with np.errstate(all="ignore"):
        return np.asarray(squares[..., within:].sum(axis=-1) / squares[..., :within].sum(axis=-1))
