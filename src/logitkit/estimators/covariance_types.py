"""The ways to compute a covariance: model-based, by a sandwich, or from a survey's design."""

from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import UnavailableError
from logitkit.estimators.bias_reduction import bias_reduced
from logitkit.estimators.covariance import SMALLEST_EIGENVALUE, Covariance, Satterthwaite
from logitkit.estimators.estimator import Estimate, Estimator
from logitkit.estimators.gee import GeeEstimate
from logitkit.estimators.sandwich import cluster_meat, jackknife_meat, row_meat, unit_meat
from logitkit.estimators.survey import design_meat, residual_df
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

    def sandwich(self, estimate: Estimate, root: Floats, plain: Floats) -> Covariance:
        """`root` and `plain` are model-based roots: of the parameters, and the reported numbers."""
        return _sandwich(estimate, plain, *self.meat(estimate, root))

    def compute(self, estimator: Estimator, estimates: list[Estimate]) -> Covariance:
        parts = []
        with parallel(estimates[0].mapping.problem.options.threads):
            for estimate in estimates:
                root = parameter_root(estimator, estimate)
                plain = estimate.mapping.report(root.T).T
                if self.is_robust and root.size:  # it is empty if separation is complete
                    parts.append(self.sandwich(estimate, root, plain))
                else:
                    parts.append(_from_root(plain))
        if len(parts) == 1:
            return parts[0]
        return replace(
            _from_root(linalg().block_diag(*(part.root for part in parts))),
            clusters=max(part.clusters or 0 for part in parts) or None,
            is_understated=np.concatenate([np.asarray(part.is_understated) for part in parts]),
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        )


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

    def sandwich(self, estimate: Estimate, root: Floats, plain: Floats) -> Covariance:
        meat, moments = bias_reduced(estimate, root)
        clusters = len(moments.own)
        is_many = clusters > COMPACT_CLUSTER_SHARE * len(meat) ** 2
        covariance = Satterthwaite(
            **vars(_sandwich(estimate, plain, meat, clusters)),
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

    def sandwich(self, estimate: Estimate, root: Floats, plain: Floats) -> Covariance:
        problem, least = estimate.mapping.problem, 0.0
        assert problem.survey is not None
        meat, note = design_meat(estimate, root)
        # Only units of several rows can hide a variance, and a finite population rightly lowers it.
        if problem.survey.facts.units < problem.rows and "fpc" not in problem.survey.facts.given:
            independent = row_meat(estimate, root, is_reweighted=True)
            least = LEAST_VARIANCE_RATIO * (plain @ independent * plain).sum(axis=1)
        return replace(_from_root(plain @ _square_root(meat), least), notes=(note,) if note else ())

    def compute(self, estimator: Estimator, estimates: list[Estimate]) -> Covariance:
        survey = estimates[0].mapping.problem.survey
        assert survey is not None
        if reason := survey.why_no_variance():
            raise UnavailableError(reason)
        covariance = super().compute(estimator, estimates)
        df, note = residual_df(estimates[0], survey.facts.df)
        return replace(covariance, df=df, notes=covariance.notes + ((note,) if note else ()))


def _from_root(root: Floats, least: Floats | float = 0.0) -> Covariance:
    """Variances below `least` are marked as understated."""
    variances = (root * root).sum(axis=1)
    return Covariance(np.sqrt(variances), root, is_understated=variances < least)


def _sandwich(estimate: Estimate, plain: Floats, meat: Floats, clusters: int | None) -> Covariance:
    problem, least = estimate.mapping.problem, 0.0
    if clusters:  # Weights that are small on average inflate the model-based errors alone.
        ratio = LEAST_VARIANCE_RATIO * min(problem.sum_weights / problem.rows, 1.0)
        least = ratio * (plain**2).sum(axis=1)
    return replace(_from_root(plain @ _square_root(meat), least), clusters=clusters)


def _square_root(meat: Floats) -> Floats:
    variances, axes = np.linalg.eigh(meat)
    return np.asarray(axes * np.sqrt(np.maximum(variances, 0.0)))


COVARIANCE_TYPES = {
    kind.name: kind() for kind in (CovarianceType, HC0, HC1, HC3, ClusterRobust, CR2, DesignBased)
}


def parameter_root(estimator: Estimator, estimate: Estimate) -> Floats:
    """Return a root of the model-based covariance of the solver's parameters."""
    objective, factor = estimate.objective, estimator.information(estimate)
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
