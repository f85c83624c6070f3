"""The covariance of the estimates, its degrees of freedom, and the tails of t and F."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from logitkit.arrays import Floats, Mask
from logitkit.errors import DataError, UnavailableError
from logitkit.estimators.bias_reduction import ClusterMoments, CompactMoments, wishart_df
from logitkit.lazy import special
from logitkit.text import plural

# With fewer clusters, a 95% interval from the t distribution is wider by more than 4%.
FEW_CLUSTERS = 30
# With fewer degrees of freedom, Satterthwaite's approximation may reject too often (Tipton, 2015).
FEW_DF = 4
# Inverting a scaled matrix with a smaller eigenvalue would leave under three digits.
SMALLEST_EIGENVALUE = 1e-13


class FTest(NamedTuple):
    """A joint test. With an infinite `df_denominator`, ``df * f`` is chi-squared."""

    df: int
    f: float
    df_denominator: float
    p: float

    @classmethod
    def of(cls, df: int, f: float, denominator: float) -> "FTest":
        is_exact = math.isinf(denominator)
        p = special.chdtrc(df, df * f) if is_exact else special.fdtrc(df, denominator, f)
        return cls(df, float(f), float(denominator), float(p))


@dataclass(frozen=True)
class Covariance:
    """The covariance ``root @ root.T`` of the reported numbers, with its degrees of freedom.

    The root loses half as many digits as the covariance would in ``x' V x``. A file keeps it
    only for a model of moderate size. A *contrast* is a vector of weights on the reported numbers,
    such as the gradient of a probability.
    """

    # Whether `df_of` depends on the contrast. If not, `df` serves for all and none need be formed.
    has_varying_df: ClassVar[bool] = False

    errors: Floats
    root: Floats | None
    clusters: int | None = None
    df: float = math.inf  # of the t distribution for Wald tests and intervals
    # Marks the numbers whose cluster-robust error is implausibly small. Files keep only the note.
    is_understated: Mask | None = None
    notes: tuple[str, ...] = ()  # warnings about it, which join the facts of the fit

    def require_root(self) -> Floats:
        if self.root is None:
            raise UnavailableError(
                "A model this large is saved with its standard errors but not its covariance. "
                "Fit it again."
            )
        return self.root

    def df_of(self, contrasts: Floats) -> Floats | float:
        """The degrees of freedom of each contrast (along the last axis), or one number for all."""
        return self.df

    def coefficient_df(self) -> Floats:
        """The degrees of freedom of each reported number."""
        size = len(self.errors)
        return np.full(size, self.df_of(np.eye(size)) if self.has_varying_df else self.df)

    def joint_test(self, contrasts: Floats, estimates: Floats, chi2: float) -> FTest:
        """Test that linearly independent `contrasts`, whose values are `estimates`, are all zero.

        `chi2` is their Wald statistic under this covariance.
        """
        return FTest.of(len(contrasts), chi2 / len(contrasts), self.df)

    def caution(self, level: float = 0.95) -> str | None:
        """Say how far intervals are off, if there are few clusters."""
        if (count := self.clusters) is None or count >= FEW_CLUSTERS:
            return None
        opening = f"With only {count} clusters, intervals are too narrow and p-values too small."
        if math.isfinite(self.df):
            return f"{opening} They use t, but the standard errors tend to be too small."
        ratio = quantile(level, count - 1) / quantile(level)
        return (
            f"{opening} They use the normal distribution; t with {count - 1} df would make "
            f"{100 * level:g}% intervals {ratio:.2f} times as wide, and the standard errors "
            "themselves tend to be too small."
        )


@dataclass(frozen=True, kw_only=True)
class Satterthwaite(Covariance):
    """A CR2 covariance: t with Satterthwaite's df, and Hotelling's T-squared for joint tests."""

    has_varying_df: ClassVar[bool] = True

    basis: Floats | None  # from the whitened parameters of `moments` to the reported numbers
    moments: CompactMoments | ClusterMoments | None  # a file keeps them only for a small model
    own_df: Floats  # of each reported number

    def _whitened(self, contrasts: Floats) -> tuple[Floats, CompactMoments | ClusterMoments]:
        if self.basis is None or self.moments is None:
            raise UnavailableError(
                "A model this large is saved with the CR2 degrees of freedom of its coefficients, "
                "but not those of their combinations. Fit it again."
            )
        return contrasts @ self.basis, self.moments

    def df_of(self, contrasts: Floats) -> Floats:
        rows, moments = self._whitened(contrasts.reshape(-1, contrasts.shape[-1]))
        with np.errstate(all="ignore"):
            rows = rows / np.abs(rows).max(axis=1, keepdims=True)
            expected = ((rows @ moments.expected) * rows).sum(axis=1)
            df = wishart_df(moments, (rows / np.sqrt(expected)[:, None])[:, None])
        # The sandwich says nothing of a contrast that one cluster determines all alone.
        return np.where(expected > SMALLEST_EIGENVALUE, np.maximum(df, 1.0), np.nan).reshape(
            contrasts.shape[:-1]
        )

    def coefficient_df(self) -> Floats:
        return self.own_df

    def joint_test(self, contrasts: Floats, estimates: Floats, chi2: float) -> FTest:
        """The test of Pustejovsky and Tipton (2018), which clubSandwich calls HTZ."""
        (rows, moments), count = self._whitened(contrasts), len(contrasts)
        rows = np.linalg.qr(rows.T)[0].T
        sizes, axes = np.linalg.eigh(rows @ moments.expected @ rows.T)
        df = 0.0
        if sizes[0] > SMALLEST_EIGENVALUE:
            df = float(wishart_df(moments, ((axes / np.sqrt(sizes)).T @ rows)[None])[0])
        if df <= count - 1:
            raise UnavailableError(
                f"Too few clusters bear on these {count} contrasts to test them together. Test "
                "fewer at once."
            )
        return FTest.of(count, chi2 / count * (df - count + 1) / df, df - count + 1)

    def caution(self, level: float = 0.95) -> str | None:
        if not (few := int((self.own_df < FEW_DF).sum())):
            return None
        return (
            f"So few clusters bear on {plural(few, 'coefficient')} that there are under {FEW_DF} "
            "degrees of freedom. Even with CR2, those intervals and p-values are only rough."
        )


def quantile(level: float, df: float = math.inf) -> float:
    """How many standard errors an interval at `level` reaches to each side."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise DataError(f"`level` must be between 0 and 1, such as 0.95, not {level!r}.")
    upper = 0.5 + level / 2
    return float(special.ndtri(upper) if math.isinf(df) else special.stdtrit(df, upper))


def quantiles(level: float, df: Floats | float) -> Floats:
    """The `quantile` for each of `df`."""
    normal = quantile(level)
    return np.asarray(np.where(np.isinf(df), normal, special.stdtrit(df, 0.5 + level / 2)))


def p_values(statistics: Floats, df: Floats | float) -> Floats:
    """Two-sided, for estimates over their standard errors."""
    lower = -np.abs(statistics)
    return np.asarray(np.where(np.isinf(df), 2 * special.ndtr(lower), 2 * special.stdtr(df, lower)))
