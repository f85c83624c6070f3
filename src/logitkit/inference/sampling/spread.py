"""The variance of one statistic, with its degrees of freedom."""

import math
from typing import NamedTuple

from logitkit.estimators.covariance import quantile

# The confidence level of every interval of an evaluation.
LEVEL = 0.95


class Spread(NamedTuple):
    """The estimated variance of a statistic, and the degrees of freedom of that estimate."""

    variance: float
    df: float = math.inf

    @property
    def error(self) -> float:
        return math.sqrt(self.variance)

    @property
    def quantile(self) -> float:
        """How many standard errors an interval reaches to each side."""
        return quantile(LEVEL, self.df)

    @property
    def reach(self) -> float:
        return self.quantile * self.error

    def plus(self, other: "Spread") -> "Spread":
        """Add an independent part, with Satterthwaite's degrees of freedom for the sum."""
        total = self.variance + other.variance
        instability = self.variance**2 / self.df + other.variance**2 / other.df
        return Spread(total, total**2 / instability if instability > 0 else math.inf)


NO_SPREAD = Spread(math.nan)
