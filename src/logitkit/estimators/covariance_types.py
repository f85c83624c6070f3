"""The ways to compute a covariance: model-based, by a sandwich, or from a survey's design."""

import math
from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats, Mask
from logitkit.errors import UnavailableError
from logitkit.estimators.bias_reduction import (
    bias_reduced,
)
from logitkit.estimators.covariance import SMALLEST_EIGENVALUE, Covariance, Satterthwaite
from logitkit.estimators.estimator import Estimate, Estimator
from logitkit.estimators.gee import GeeEstimate
from logitkit.estimators.sandwich import cluster_meat, jackknife_meat, unit_meat, weighted_row_meat
from logitkit.estimators.survey import design_meat, residual_df
from logitkit.solve.curvature import Cholesky
from logitkit.threads import linalg, parallel

# A cluster's residuals sum to zero if a coefficient is fitted to it alone, so the sandwich misses
# its variance. Real correlation within clusters seldom lowers a variance to this share.
LEAST_VARIANCE_RATIO = 0.1
# With more clusters than a quarter of the squared parameters, summed moments give each df sooner.
COMPACT_CLUSTER_SHARE = 0.25


class CovarianceType:
    """The model-based covariance, the inverse of the information. Subclasses give a `meat`."""

    name, title, is_robust = "model", "model-based", False
    prefers_wald = False  # to likelihood-ratio tests, in `anova`
    why_no_likelihood: str | None = None  # see `Fitted.why_no_likelihood`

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
                    roots[-1] = plain @ _square_root(meat)
                if self.is_robust:
                    understated.append(_is_understated(estimate, roots[-1], plain))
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
        if isinstance(estimate, GeeEstimate):
            return estimate.sandwich_meat(root)
        return cluster_meat(estimate, root)


class CR2(CovarianceType):
    name, title, is_robust = "CR2", "cluster-robust CR2", True
    prefers_wald = True

    def compute(self, estimator: Estimator, estimates: list[Estimate]) -> Covariance:
        (estimate,) = estimates
        with parallel(estimate.mapping.problem.options.threads):
            whitening = parameter_root(estimator, estimate)
            plain = estimate.mapping.report(whitening.T).T
            if not whitening.size:  # the classes are completely separated
                return Covariance(np.zeros(len(plain)), plain)
            meat, moments = bias_reduced(estimate, whitening)
            root, clusters = plain @ _square_root(meat), len(moments.own)
            is_many = clusters > COMPACT_CLUSTER_SHARE * len(meat) ** 2
            covariance = Satterthwaite(
                np.linalg.norm(root, axis=1),
                root,
                clusters,
                is_understated=_is_understated(estimate, root, plain),
                basis=plain,
                moments=(is_many and moments.compact()) or moments,
                own_df=np.empty(0),
            )
            return replace(covariance, own_df=covariance.df_of(np.eye(len(plain))))


class DesignBased(CovarianceType):
    name, title, is_robust = "survey", "design-based", True
    why_no_likelihood = (
        "A survey's rows are weighted and not independent, so its fit maximises only a "
        "pseudo-likelihood. Use `anova` or `wald_test`, which follow the design."
    )

    def compute(self, estimator: Estimator, estimates: list[Estimate]) -> Covariance:
        problem = estimates[0].mapping.problem
        survey = problem.survey
        assert survey is not None
        if reason := survey.why_no_variance():
            raise UnavailableError(reason)
        # Only units of several rows can hide a variance, and a finite population rightly lowers it.
        is_checked = survey.facts.units < problem.rows and "fpc" not in survey.facts.given
        roots, understated, notes = [], [], []
        with parallel(problem.options.threads):
            for estimate in estimates:
                root = parameter_root(estimator, estimate)
                roots.append(plain := estimate.mapping.report(root.T).T)
                least = np.zeros(len(plain))
                if root.size:
                    meat, note = design_meat(estimate, root)
                    roots[-1] = plain @ _square_root(meat)
                    notes.append(note)
                if root.size and is_checked:
                    independent = (plain @ weighted_row_meat(estimate, root) * plain).sum(axis=1)
                    least = LEAST_VARIANCE_RATIO * independent
                understated.append((roots[-1] ** 2).sum(axis=1) < least)
        df, note = residual_df(estimates[0])
        root = linalg().block_diag(*roots)
        errors, said = np.sqrt((root * root).sum(axis=1)), dict.fromkeys([*notes, note])
        marks = np.concatenate(understated)
        return Covariance(errors, root, None, df, marks, notes=tuple(filter(None, said)))


def _is_understated(estimate: Estimate, robust: Floats, plain: Floats) -> Mask:
    """Compare the variances from two roots: a sandwich's, and the model-based one."""
    problem = estimate.mapping.problem
    # Weights that are small on average inflate the model-based errors alone.
    least = LEAST_VARIANCE_RATIO * min(problem.sum_weights / problem.rows, 1.0)
    return np.asarray((robust**2).sum(axis=1) < least * (plain**2).sum(axis=1))


def _square_root(meat: Floats) -> Floats:
    variances, axes = np.linalg.eigh(meat)
    return np.asarray(axes * np.sqrt(np.maximum(variances, 0.0)))


COVARIANCE_TYPES = {
    kind.name: kind() for kind in (CovarianceType, HC0, HC1, HC3, ClusterRobust, CR2, DesignBased)
}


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
