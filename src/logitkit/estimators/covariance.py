"""The covariance of the estimates, and the ways to compute one: model-based or sandwich."""

import math
from dataclasses import dataclass

import numpy as np

from logitkit.arrays import Floats, Mask
from logitkit.errors import DataError, UnavailableError
from logitkit.estimators.estimator import Estimate, Estimator
from logitkit.estimators.sandwich import cluster_meat, jackknife_meat, unit_meat
from logitkit.lazy import special
from logitkit.solve.curvature import Cholesky
from logitkit.threads import linalg, parallel

# With fewer clusters, a 95% interval from the t distribution is wider by more than 4%.
FEW_CLUSTERS = 30
# A cluster's residuals sum to zero if a coefficient is fitted to it alone, so the sandwich misses
# its variance. Real correlation within clusters seldom lowers a variance to this share.
LEAST_VARIANCE_RATIO = 0.1
# Inverting a scaled matrix with a smaller eigenvalue would leave under three digits.
SMALLEST_EIGENVALUE = 1e-13


@dataclass(frozen=True)
class Covariance:
    """The covariance ``root @ root.T`` of the reported numbers, with its degrees of freedom.

    The root loses half as many digits as the covariance would in ``x' V x``. A file keeps it
    only for a model of moderate size.
    """

    errors: Floats
    root: Floats | None
    clusters: int | None = None
    df: float = math.inf  # of the t distribution for Wald tests and intervals
    # Marks the numbers whose cluster-robust error is implausibly small. Files keep only the note.
    is_understated: Mask | None = None

    def require_root(self) -> Floats:
        if self.root is None:
            raise UnavailableError(
                "A model this large is saved with its standard errors but not its covariance. "
                "Fit it again."
            )
        return self.root

    def quantile(self, level: float) -> float:
        return quantile(level, self.df)

    def p_values(self, statistics: Floats) -> Floats:
        """Two-sided, for estimates over their standard errors."""
        lower = -np.abs(statistics)
        is_normal = math.isinf(self.df)
        return np.asarray(2 * (special.ndtr(lower) if is_normal else special.stdtr(self.df, lower)))

    def joint_p_values(self, statistics: Floats, df: Floats) -> Floats:
        """For Wald statistics of `df` contrasts: from chi-squared or, with finite `self.df`, F."""
        if math.isinf(self.df):
            return np.asarray(special.chdtrc(df, statistics))
        return np.asarray(special.fdtrc(df, self.df, statistics / df))

    def caution(self, level: float = 0.95) -> str | None:
        """Say how far intervals are off, if there are few clusters."""
        if (count := self.clusters) is None or count >= FEW_CLUSTERS:
            return None
        opening = f"With only {count} clusters, intervals are too narrow and p-values too small."
        if math.isfinite(self.df):
            return f"{opening} They use t, but the standard errors tend to be too small."
        ratio = quantile(level, count - 1) / self.quantile(level)
        return (
            f"{opening} They use the normal distribution; t with {count - 1} df would make "
            f"{100 * level:g}% intervals {ratio:.2f} times as wide, and the standard errors "
            "themselves tend to be too small."
        )


def quantile(level: float, df: float = math.inf) -> float:
    """How many standard errors an interval at `level` reaches to each side."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise DataError(f"`level` must be between 0 and 1, such as 0.95, not {level!r}.")
    upper = 0.5 + level / 2
    return float(special.ndtri(upper) if math.isinf(df) else special.stdtrit(df, upper))


class CovarianceType:
    """The model-based covariance, the inverse of the information. Subclasses give a `meat`."""

    name, title, is_robust = "model", "model-based", False

    def meat(self, estimate: Estimate, root: Floats) -> tuple[Floats, int | None]:
        """Return ``M`` for the sandwich ``root @ M @ root.T``, and the number of any clusters."""
        raise NotImplementedError

    def df(self, clusters: int | None) -> float:
        """The degrees of freedom of Wald tests; infinite for the normal distribution."""
        return math.inf

    def compute(self, estimator: Estimator, estimates: list[Estimate]) -> Covariance:
        roots, clusters, understated = [], None, []
        problem = estimates[0].mapping.problem
        with parallel(problem.options.threads):
            for estimate in estimates:
                root = parameter_root(estimator, estimate)
                roots.append(plain := estimate.mapping.report(root.T).T)
                if self.is_robust and root.size:
                    meat, clusters = self.meat(estimate, root)
                    variances, axes = np.linalg.eigh(meat)
                    roots[-1] = plain @ (axes * np.sqrt(np.maximum(variances, 0.0)))
                # Weights that are small on average inflate the model-based errors alone.
                least = LEAST_VARIANCE_RATIO * min(problem.sum_weights / problem.rows, 1.0)
                if self.is_robust:
                    understated.append((roots[-1] ** 2).sum(1) < least * (plain**2).sum(1))
        root = roots[0] if len(roots) == 1 else linalg().block_diag(*roots)
        marks = np.concatenate(understated) if clusters else None
        errors = np.sqrt((root * root).sum(axis=1))
        return Covariance(errors, root, clusters, self.df(clusters), marks)


class HC0(CovarianceType):
    name, title, is_robust = "HC0", "robust HC0", True

    def meat(self, estimate: Estimate, root: Floats) -> tuple[Floats, int | None]:
        return unit_meat(estimate, root)[0], None


class HC1(CovarianceType):
    name, title, is_robust = "HC1", "robust HC1", True

    def meat(self, estimate: Estimate, root: Floats) -> tuple[Floats, int | None]:
        meat, units = unit_meat(estimate, root)
        return meat * units / (units - estimate.rank), None


class HC3(CovarianceType):
    name, title, is_robust = "HC3", "robust HC3", True

    def meat(self, estimate: Estimate, root: Floats) -> tuple[Floats, int | None]:
        return jackknife_meat(estimate, root), None


class ClusterRobust(CovarianceType):
    name, title, is_robust = "cluster", "cluster-robust", True

    def meat(self, estimate: Estimate, root: Floats) -> tuple[Floats, int | None]:
        return cluster_meat(estimate, root)


COVARIANCE_TYPES = {kind.name: kind() for kind in (CovarianceType, HC0, HC1, HC3, ClusterRobust)}


def parameter_root(estimator: Estimator, estimate: Estimate) -> Floats:
    """Return a root of the model-based covariance of the solver's parameters."""
    objective, factor = estimate.objective, Cholesky(estimator.information(estimate))
    if factor.smallest_eigenvalue < SMALLEST_EIGENVALUE:
        raise UnavailableError(
            "The columns are too nearly collinear for standard errors to be computed accurately. "
            "Centre them, use poly() for powers, or strengthen the penalty."
        )
    root = objective.root(factor)
    if objective.symmetric:  # coefficients are defined up to their sum over classes, which is zero
        by_class = root.reshape(objective.likelihood.scores, objective.likelihood.width, -1)
        by_class -= by_class.mean(axis=0)
    return estimator.adjust_root(estimate, root)
