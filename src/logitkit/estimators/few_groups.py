"""Degrees of freedom for a model with random effects and few groups.

Maximum likelihood then gives variances that are both uncertain and too small. Satterthwaite's
degrees of freedom allow for the first. They are lowered until a 5% test also allows for the second,
so that the estimates and their standard errors stay those of maximum likelihood.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import UnavailableError
from logitkit.estimators.covariance import Covariance, FTest, p_values, quantile
from logitkit.lazy import special
from logitkit.text import advised

# The degrees of freedom are lowered so that, at this confidence level, a balanced design gets its
# exact test.
CALIBRATED_LEVEL = 0.95
# A contrast with fewer Satterthwaite degrees of freedom than this gets no test, since too few
# groups remain to estimate its variance.
FEWEST_DF = 0.5
# More degrees of freedom than this are as good as infinitely many.
MOST_DF = 1e6
# The degrees of freedom at which critical values are tabulated. Interpolating between them is
# accurate to four digits.
TABULATED_DF = np.geomspace(MOST_DF, FEWEST_DF / 5, 1000)


@lru_cache(maxsize=32)
def _log_critical_values(count: int) -> Floats:
    return np.asarray(np.log(special.fdtri(count, TABULATED_DF, CALIBRATED_LEVEL)))


def _lowered(count: int, reciprocal: Floats, bias: Floats) -> Floats:
    """The df whose critical F is ``1 + bias`` times that on ``1 / reciprocal``."""
    critical = _log_critical_values(count)
    wanted = np.interp(reciprocal, 1 / TABULATED_DF, critical) + np.log1p(bias)
    df = 1 / np.interp(wanted, critical, 1 / TABULATED_DF)
    return np.where(reciprocal * FEWEST_DF <= 1, df, np.nan)


@dataclass(frozen=True)
class GroupDf:
    """Sums over the groups, which hold nothing of any one."""

    basis: Floats  # the matrix that maps whitened coefficients to the reported ones
    forms: Floats  # see `TermInformation.forms`
    # The degrees of freedom of the least precisely estimated random-effect variance. No contrast is
    # given fewer: with uneven groups and a variance near zero, Satterthwaite's linear approximation
    # would leave it almost none.
    least_df: float

    def of(self, contrasts: Floats) -> Floats:
        """The degrees of freedom of each contrast, along the last axis."""
        rows = contrasts @ self.basis
        lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
        rows = rows / np.where(lengths > 0, lengths, 1.0)
        changes = np.stack([(rows @ form * rows).sum(axis=-1) for form in self.forms], axis=-1)
        bias = changes @ self.forms.trace(axis1=1, axis2=2)
        reciprocal = np.minimum(np.square(changes).sum(axis=-1), 1 / self.least_df)
        return _lowered(1, reciprocal, bias.clip(0))

    def _moments(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """The reciprocal of Satterthwaite's df, and the relative bias of the covariance."""
        span = np.linalg.qr((contrasts @ self.basis).T)[0]
        changes = span.T @ self.forms @ span
        means = changes.trace(axis1=1, axis2=2) / len(contrasts)
        bias = means @ self.forms.trace(axis1=1, axis2=2)
        excess = max(float(means @ means) * self.least_df, 1.0)
        return np.square(changes).sum() / len(contrasts) / excess, bias.clip(0)

    def joint(self, contrasts: Floats) -> float:
        """The denominator's degrees of freedom in an F test of independent `contrasts`."""
        return float(_lowered(len(contrasts), *self._moments(contrasts)))

    def _groups(self, contrasts: Floats) -> float:
        """``G`` such that a likelihood ratio is ``G log(1 + wald / G)``, as in a linear model."""
        reciprocal, bias = self._moments(contrasts)
        return float((1 + bias) / max(float(reciprocal), 1 / MOST_DF))

    def likelihood_ratio_p(self, contrasts: Floats, lr: float) -> float:
        groups, count = self._groups(contrasts), len(contrasts)
        with np.errstate(over="ignore"):
            wald = groups * np.expm1(lr / groups)
        return FTest.of(count, wald / count, self.joint(contrasts)).p

    def profile_reach(self, contrast: Floats, normal: float) -> float:
        """The root of the deviance at a profile limit, given the `normal` quantile of its level."""
        level = 1 - float(p_values(np.array(normal), math.inf))
        groups, reach = self._groups(contrast[None]), quantile(level, float(self.of(contrast)))
        return math.sqrt(groups * math.log1p(reach**2 / groups))


@dataclass(frozen=True, kw_only=True)
class FewGroups(Covariance):
    """The model-based covariance, with t and F on degrees of freedom that count the groups."""

    has_varying_df: ClassVar[bool] = True
    why_withheld: ClassVar[str] = (
        "The groups cannot show how much groups differ by chance: the coefficients use them all "
        "up, or they hold too few of each outcome."
    )

    own_df: Floats  # the degrees of freedom of each reported coefficient
    groups: GroupDf | None  # a file keeps it only for a model of moderate size

    def _require_groups(self) -> GroupDf:
        if self.groups is None:
            raise UnavailableError(
                advised(
                    "A model this large is saved with the degrees of freedom of its coefficients, "
                    "but not those of their combinations.",
                    "Fit it again.",
                )
            )
        return self.groups

    def df_of(self, contrasts: Floats) -> Floats:
        return np.minimum(self._require_groups().of(contrasts), self.df)

    def coefficient_df(self) -> Floats:
        # `self.df` is finite if a dispersion was estimated, and then limits every coefficient.
        return np.minimum(self.own_df, self.df)

    def joint_test(self, contrasts: Floats, estimates: Floats, chi2: float) -> FTest:
        if math.isnan(df := self._require_groups().joint(contrasts)):
            raise UnavailableError(f"{self.why_withheld} Test only what varies within groups.")
        return FTest.of(len(contrasts), chi2 / len(contrasts), min(df, self.df))


def variance_ratios(sd_df: Floats, level: float) -> Floats:
    """The limits for the true variance of the groups' means, as multiples of its estimate.

    Each line of `sd_df` has a variance's ``df`` and the ``lost`` ones. In a balanced design, the
    estimate times ``df + lost`` is the truth times chi-squared on ``df``.
    """
    df, lost = sd_df.T
    tails = np.array([0.5 - level / 2, 0.5 + level / 2])
    with np.errstate(divide="ignore", over="ignore"):
        ratios = (df + lost)[:, None] / special.chdtri(df[:, None], tails)
    return np.where(df[:, None] < FEWEST_DF, [0.0, np.inf], ratios)


def sd_profile_reaches(sd_df: Floats, level: float) -> Floats:
    """The roots of the deviance at those limits, downwards and upwards."""
    ratios = variance_ratios(sd_df, level)
    # Cap the lower ratio at 1, so that the interval always contains the estimate.
    ratios[:, 0] = np.minimum(ratios[:, 0], 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        deviances = sd_df.sum(axis=1, keepdims=True) * (1 / ratios - 1 + np.log(ratios))
    return np.asarray(np.sqrt(np.where(np.isnan(deviances), np.inf, deviances.clip(0))))
