"""The covariance of the estimates, its degrees of freedom, and the tails of t and F."""

import math
from dataclasses import dataclass, fields, replace
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple

import numpy as np

from logitkit.arrays import Floats, Mask
from logitkit.errors import DataError, UnavailableError
from logitkit.estimators.bias_reduction import ClusterMoments, CompactMoments, wishart_df
from logitkit.lazy import special
from logitkit.text import advised, option

# With fewer clusters than this, a 95% t interval is over 4% wider than a normal one.
FEW_CLUSTERS = 30
# If there are more clusters than this times the squared number of parameters, degrees of freedom
# are faster to compute from moments that are first summed over the clusters.
COMPACT_CLUSTER_SHARE = 0.25
# The significance level at which the usual joint test's false rejection rate is assessed.
NOMINAL_SIZE = 0.05
# If the usual joint test would reject a true null hypothesis more often than this, Hotelling's test
# is used in its place.
LARGEST_SIZE = 0.075
# A contrast gets no valid standard error if more than this share of its model-based variance lies
# in directions that the sandwich estimator cannot measure.
MOST_UNSEEN_SHARE = 0.05
# A 95% interval covers under 92% of the time if removing the active bounds would increase the
# estimate's variance by this share.
MOST_ADDED_BY_BOUNDS = 1.0
# Inverting a matrix with a unit diagonal and an eigenvalue below this would leave fewer than three
# correct digits.
SMALLEST_EIGENVALUE = 1e-13


class FTest(NamedTuple):
    """A joint test. With an infinite `df_denominator`, ``df * f`` is chi-squared."""

    df: float  # a whole number, except in the test of a smooth
    f: float
    df_denominator: float
    p: float

    @classmethod
    def of(cls, df: float, f: float, denominator: float) -> "FTest":
        is_exact = math.isinf(denominator)
        p = special.chdtrc(df, df * f) if is_exact else special.fdtrc(df, denominator, f)
        return cls(df, float(f), float(denominator), float(p))


def _hotelling(count: int, chi2: float, df: float) -> FTest:
    """Test `count` contrasts whose covariance was estimated with `df` degrees of freedom."""
    if df <= count - 1:
        raise UnavailableError(
            f"Too few clusters bear on these {count} contrasts to test them together. Test fewer "
            "at once."
        )
    return FTest.of(count, chi2 / count * (df - count + 1) / df, df - count + 1)


def _size(count: int, df: float, matrix_df: float) -> float:
    """How often an F test on `df` rejects a true null, if its statistic is really Hotelling's."""
    if matrix_df <= count - 1:
        return 1.0
    if math.isinf(df):
        critical = special.chdtri(count, NOMINAL_SIZE)
    else:
        critical = count * special.fdtri(count, df, 1 - NOMINAL_SIZE)
    return _hotelling(count, critical, matrix_df).p


@dataclass(frozen=True)
class Covariance:
    """The covariance ``root @ root.T`` of the reported numbers, with its degrees of freedom.

    The root loses half as many digits as the covariance would in ``x' V x``. A file keeps it
    only for a model of moderate size. A *contrast* is a vector of weights on the reported numbers,
    such as the gradient of a probability.
    """

    # Whether `df_of` depends on the contrast. If not, `df` applies to every contrast, and callers
    # need not build the contrasts to find it.
    has_varying_df: ClassVar[bool] = False
    # What to say of the coefficients whose degrees of freedom are NaN.
    why_withheld: ClassVar[str] = (
        "Each rests on one cluster, primary unit or row, or on too few to show how it would vary "
        "between samples."
    )

    errors: Floats
    root: Floats | None
    clusters: int | None = None
    df: float = math.inf  # of the t distribution for Wald tests and intervals
    # Marks the coefficients whose cluster-robust standard error is implausibly small. A model file
    # keeps only the resulting note, not this mask.
    is_understated: Mask | None = None
    # The degrees of freedom of the matrix itself, if it was estimated from clusters or units.
    matrix_df: float = math.inf

    @staticmethod
    def from_root(root: Floats, clusters: int | None = None, df: float = math.inf) -> "Covariance":
        return Covariance(np.sqrt((root * root).sum(axis=1)), root, clusters, df)

    def shared_fields(self) -> dict[str, Any]:
        """The fields that every covariance has, from which to build another kind."""
        return {one.name: getattr(self, one.name) for one in fields(Covariance)}

    @property
    def is_bias_reduced(self) -> bool:
        return False

    def is_withheld(self) -> Mask:
        """Mark the reported numbers that have no valid error."""
        if not self.has_varying_df:
            return np.zeros(len(self.errors), bool)
        return np.asarray(np.isnan(self.coefficient_df()))

    def require_root(self) -> Floats:
        if self.root is None:
            raise UnavailableError(
                advised(
                    "A model this large is saved with its standard errors but not its covariance.",
                    "Fit it again.",
                )
            )
        return self.root

    def df_of(self, contrasts: Floats) -> Floats | float:
        """The degrees of freedom of each contrast (along the last axis), or one number for all.

        NaN means that the contrast has no valid error, interval or test.
        """
        return self.df

    def coefficient_df(self) -> Floats:
        """The degrees of freedom of each reported number."""
        size = len(self.errors)
        return np.full(size, self.df_of(np.eye(size)) if self.has_varying_df else self.df)

    def joint_test(self, contrasts: Floats, estimates: Floats, chi2: float) -> FTest:
        """Test that linearly independent `contrasts`, whose values are `estimates`, are all zero.

        `chi2` is their Wald statistic under this covariance. For a survey, Hotelling's test on the
        design's degrees of freedom is Korn and Graubard's adjusted Wald test.
        """
        count = len(contrasts)
        if math.isfinite(self.matrix_df) and _size(count, self.df, self.matrix_df) > LARGEST_SIZE:
            return _hotelling(count, chi2, self.matrix_df)
        return FTest.of(count, chi2 / count, self.df)

    def caution(self, level: float = 0.95) -> str | None:
        """Say that the plain sandwich is off, if there are few clusters."""
        if (count := self.clusters) is None or count >= FEW_CLUSTERS:
            return None
        return advised(
            f"With only {count} clusters, {option('cov', 'cluster')} makes intervals too narrow "
            "and p-values too small.",
            f"Fit without {option('cov')} to correct them.",
        )


@dataclass(frozen=True, kw_only=True)
class Satterthwaite(Covariance):
    """A CR2 covariance: t with Satterthwaite's df, and Hotelling's T-squared for joint tests."""

    has_varying_df: ClassVar[bool] = True

    # The matrix that maps the whitened parameters of `moments` to the reported numbers.
    basis: Floats | None
    moments: CompactMoments | ClusterMoments | None  # a file keeps them only for a small model
    own_df: Floats  # the degrees of freedom of each reported coefficient or cutpoint

    @property
    def is_bias_reduced(self) -> bool:
        return True

    @classmethod
    def over(cls, sandwich: Covariance, basis: Floats, moments: ClusterMoments) -> "Satterthwaite":
        is_many = len(moments.own) > COMPACT_CLUSTER_SHARE * len(moments.expected) ** 2
        summed = (is_many and moments.compact()) or moments
        covariance = cls(
            **sandwich.shared_fields(), basis=basis, moments=summed, own_df=np.empty(0)
        )
        return replace(covariance, own_df=covariance.df_of(np.eye(len(basis))))

    def _whitened(self, contrasts: Floats) -> tuple[Floats, CompactMoments | ClusterMoments]:
        if self.basis is None or self.moments is None:
            raise UnavailableError(
                advised(
                    "A model this large is saved with the CR2 degrees of freedom of its "
                    "coefficients, but not those of joint tests.",
                    "Fit it again.",
                )
            )
        return contrasts @ self.basis, self.moments

    def df_of(self, contrasts: Floats) -> Floats:
        if self.moments is None:
            # A large model's file keeps only each coefficient's degrees of freedom, so a contrast
            # gets the fewest among the coefficients that it involves.
            counts = np.where(contrasts != 0, np.nan_to_num(self.own_df, nan=np.inf), np.inf)
            fewest = counts.min(axis=-1)
            return np.where(np.isinf(fewest), np.nan, fewest)
        rows, moments = self._whitened(contrasts.reshape(-1, contrasts.shape[-1]))
        with np.errstate(all="ignore"):
            rows = rows / np.abs(rows).max(axis=1, keepdims=True)
            expected = ((rows @ moments.expected) * rows).sum(axis=1)
            df = wishart_df(moments, (rows / np.sqrt(expected)[:, None])[:, None])
        # The sandwich cannot estimate the variance of a contrast that a single cluster determines,
        # so such a contrast gets NaN degrees of freedom.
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
        return _hotelling(count, chi2, df)

    def caution(self, level: float = 0.95) -> str | None:
        return None


@dataclass(frozen=True, kw_only=True)
class BlindSpots(Covariance):
    """The covariance `seen`, less the contrasts whose variance it cannot estimate.

    A cluster's residuals sum to zero if a coefficient is fitted to it alone, so no sandwich can
    tell how much that coefficient would vary from sample to sample.
    """

    has_varying_df: ClassVar[bool] = True

    seen: Covariance
    # Roots of the model-based covariance, and of its part that `seen` misses. A file keeps them
    # only for a model of moderate size.
    whole: Floats | None
    unseen: Floats | None
    is_blind: Mask  # for each reported coefficient, whether `seen` misses too much of its variance
    # Whether the missing variance is due to coefficients held at their bounds. The standard errors
    # are then correct conditional on those bounds.
    is_of_bounds: bool = False

    @classmethod
    def around(cls, seen: Covariance, whole: Floats, unseen: Floats) -> Covariance:
        if not unseen.size:
            return seen
        marks = _is_mostly_unseen(whole, unseen)
        return cls(**seen.shared_fields(), seen=seen, whole=whole, unseen=unseen, is_blind=marks)

    @classmethod
    def beside_bounds(cls, seen: Covariance, plain: Floats, added: Floats) -> Covariance:
        """`added` is a root of the variance that opening the active bounds would add to `plain`."""
        # Rescale `added`, so that the usual test against `MOST_UNSEEN_SHARE` fails exactly when the
        # added variance exceeds `MOST_ADDED_BY_BOUNDS`.
        unseen = added * math.sqrt(MOST_UNSEEN_SHARE / MOST_ADDED_BY_BOUNDS)
        if not _is_mostly_unseen(plain, unseen).any():
            return seen
        if isinstance(seen, BlindSpots):
            assert seen.unseen is not None
            return cls.around(seen.seen, plain, np.hstack([seen.unseen, unseen]))
        spots = cls.around(seen, plain, unseen)
        assert isinstance(spots, BlindSpots)
        return replace(spots, is_of_bounds=True)

    @classmethod
    def at_coefficients(cls, seen: Covariance, whole: Floats, marks: Mask) -> Covariance:
        """Withhold the marked numbers, and the contrasts that lean on them."""
        if not marks.any():
            return seen
        errors = np.diag(np.linalg.norm(whole, axis=1))
        return cls.around(seen, errors, errors[:, marks])

    @property
    def is_bias_reduced(self) -> bool:
        return self.seen.is_bias_reduced

    def is_withheld(self) -> Mask:
        return self.seen.is_withheld() if self.is_of_bounds else super().is_withheld()

    def _roots(self, contrasts: Floats) -> tuple[Floats, Floats]:
        self.require_root()
        assert self.whole is not None
        assert self.unseen is not None
        return contrasts @ self.whole, contrasts @ self.unseen

    def df_of(self, contrasts: Floats) -> Floats:
        is_blind = _is_mostly_unseen(*self._roots(contrasts))
        return np.where(is_blind, np.nan, self.seen.df_of(contrasts))

    def coefficient_df(self) -> Floats:
        return np.where(self.is_blind, np.nan, self.seen.coefficient_df())

    def joint_test(self, contrasts: Floats, estimates: Floats, chi2: float) -> FTest:
        whole, unseen = self._roots(contrasts)
        # Refuse the test if, for any linear combination of the contrasts, `seen` misses too large a
        # share of the variance.
        triangle: Floats = np.asarray(np.linalg.qr(whole.T, mode="r"))
        if np.linalg.norm(np.linalg.lstsq(triangle.T, unseen)[0], 2) ** 2 > MOST_UNSEEN_SHARE:
            raise UnavailableError(
                "Some of what is tested leans on a coefficient at a bound, so it has no test."
                if self.is_of_bounds
                else "Some of what is tested rests on a single cluster, or on too few, so it has "
                "no robust test."
            )
        return self.seen.joint_test(contrasts, estimates, chi2)

    def caution(self, level: float = 0.95) -> str | None:
        return None


def _is_mostly_unseen(whole: Floats, unseen: Floats) -> Mask:
    variance, missed = (np.square(root).sum(axis=-1) for root in (whole, unseen))
    return np.asarray(missed > MOST_UNSEEN_SHARE * variance)


def meat_root(meat: Floats) -> Floats:
    """A root of the middle of a sandwich, which may be singular."""
    variances, axes = np.linalg.eigh(meat)
    return np.asarray(axes * np.sqrt(np.maximum(variances, 0.0)))


def quantile(level: float, df: float = math.inf) -> float:
    """How many standard errors an interval at `level` reaches to each side."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise DataError(f"`level` must be between 0 and 1, such as 0.95, not {level!r}.")
    if math.isinf(df):  # the usual case does without SciPy, which is slow to import
        return -NormalDist().inv_cdf((1 - float(level)) / 2)
    return float(special.stdtrit(df, 0.5 + level / 2))


def quantiles(level: float, df: Floats | float) -> Floats:
    """The `quantile` for each of `df`."""
    normal = quantile(level)
    if np.isinf(df).all():
        return np.full(np.shape(df), normal)
    return np.asarray(np.where(np.isinf(df), normal, special.stdtrit(df, 0.5 + level / 2)))


def p_values(statistics: Floats, df: Floats | float) -> Floats:
    """Two-sided, for estimates over their standard errors."""
    lower = -np.abs(statistics)
    tails = [math.erfc(-value / math.sqrt(2)) for value in lower.ravel().tolist()]
    normal = np.reshape(tails, lower.shape)
    if np.isinf(df).all():
        return normal
    return np.asarray(np.where(np.isinf(df), normal, 2 * special.stdtr(df, lower)))
