"""The covariance of the estimates, computed when it is first asked for."""

import inspect
import warnings

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import ndtri, stdtrit

from logitkit.arrays import Floats
from logitkit.errors import DataWarning, UnavailableError
from logitkit.fitting.estimate import Estimate
from logitkit.inference.sandwich import sandwich_root
from logitkit.likelihoods.base import EXACT
from logitkit.likelihoods.binary import Binary
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.results.fitted import Fitted, Uncertainty
from logitkit.results.training import Training
from logitkit.solve.curvature import Cholesky
from logitkit.solve.firth import FirthObjective
from logitkit.solve.objective import Point
from logitkit.sources.threads import parallel

# A Hessian computed within this many standard errors of the estimate is that of the estimate.
SAME_POINT = 1e-7
# With fewer clusters, a 95% interval from the t distribution is wider by more than 4%.
FEW_CLUSTERS = 30


def why_no_errors(fitted: Fitted) -> str | None:
    """Say why the model has no standard errors, if it has none."""
    facts = fitted.facts
    if facts.method == "lasso":
        return (
            "A lasso or elastic-net fit has no valid standard errors or p-values, since the same "
            "data chose its columns."
        )
    if facts.covariance != "model" and facts.method != "likelihood":
        return (
            f"cov={facts.covariance!r} is for maximum-likelihood fits: with a penalty it would "
            "understate the errors. Leave out either the penalty, or `cov` and `cluster`."
        )
    if not facts.converged:
        return "The fit did not reach the optimum, so it has no valid standard errors."
    if len(fitted.shown) > DENSE_COEFFICIENTS:
        return (
            f"Standard errors need the covariance of all {len(fitted.shown):,} coefficients, and "
            f"the limit is {DENSE_COEFFICIENTS:,}. Refit with fewer columns, or merge rare levels."
        )
    if fitted.uncertainty is None and not fitted.has_training:
        return (
            "This copy of the model has neither standard errors nor its training data. "
            "Fit it again."
        )
    return None


def uncertainty(fitted: Fitted) -> Uncertainty:
    if fitted.uncertainty is None:
        if reason := why_no_errors(fitted):
            raise UnavailableError(reason)
        robust = fitted.facts.covariance != "model"
        training = fitted.require_training("The covariance", reads_rows=False)
        if (
            robust
            or fitted.facts.method == "firth"
            or not all(map(_has_hessian, training.estimates))
        ):
            training.verify()
        root, clusters = reported_root(training, robust)
        fitted.uncertainty = Uncertainty(np.sqrt(np.einsum("ij,ij->i", root, root)), root, clusters)
        if caution := few_clusters(fitted):
            warn(caution)
    return fitted.uncertainty


def reported_root(training: Training, robust: bool) -> tuple[Floats, int | None]:
    """Return a root of the covariance of the reported numbers, and the number of any clusters."""
    roots, clusters = [], None
    with parallel(training.options.threads):
        for estimate in training.estimates:
            root = parameter_root(estimate)
            if robust:
                root, count = sandwich_root(estimate, training.options, root)
                clusters = clusters or count
            roots.append(estimate.mapping.report(root.T).T)
    return roots[0] if len(roots) == 1 else np.asarray(block_diag(*roots)), clusters


def few_clusters(fitted: Fitted, level: float = 0.95) -> str | None:
    """Say how far the normal approximation is off, if errors were computed from few clusters."""
    count = fitted.uncertainty.clusters if fitted.uncertainty else None
    if count is None or count >= FEW_CLUSTERS:
        return None
    ratio = stdtrit(count - 1, 0.5 + level / 2) / ndtri(0.5 + level / 2)
    return (
        f"With only {count} clusters, intervals are too narrow and p-values too small. They use "
        f"the normal distribution; t with {count - 1} df would make {100 * level:g}% intervals "
        f"{ratio:.2f} times as wide, and the standard errors themselves tend to be too small."
    )


def warn(message: str) -> None:
    """Give a `DataWarning` at the user's line, however many calls away that is."""
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("logitkit."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, DataWarning, stacklevel=depth)


def standard_errors(fitted: Fitted) -> Floats:
    """One per reported number; NaN where the estimate is not finite."""
    return np.where(fitted.is_finite, uncertainty(fitted).errors, np.nan)


def covariance_root(fitted: Fitted) -> Floats:
    root = uncertainty(fitted).root
    if root is None:
        raise UnavailableError(
            "A model this large is saved with its standard errors but not its covariance. "
            "Fit it again."
        )
    return root


def covariance(fitted: Fitted) -> pd.DataFrame:
    shown, index = fitted.shown, fitted.shown_index()
    root = np.where(fitted.is_finite[shown, None], covariance_root(fitted)[shown], np.nan)
    matrix = root @ root.T if root.size else np.full((len(shown), len(shown)), np.nan)
    if fitted.predictor.outcome.family == "one-vs-rest":
        scores = shown // fitted.predictor.coef.shape[1]
        matrix[scores[:, None] != scores] = np.nan  # the separate fits say nothing of this
    return pd.DataFrame(matrix, index, index)


def _has_hessian(estimate: Estimate) -> bool:
    solution = estimate.uncorrected or estimate.solution
    return bool(solution.point and solution.point.want == EXACT and solution.distance < SAME_POINT)


def optimum(estimate: Estimate) -> Point:
    """Return the estimate's point with its exact Hessian."""
    solution = estimate.uncorrected or estimate.solution
    if solution.point and _has_hessian(estimate):
        return solution.point
    return estimate.objective.evaluate(solution.parameters, EXACT)


def parameter_root(estimate: Estimate) -> Floats:
    """Return a root of the model-based covariance of the solver's parameters."""
    objective, point = estimate.objective, optimum(estimate)
    likelihood = objective.likelihood
    if isinstance(objective, FirthObjective) and isinstance(likelihood, Binary):
        information = objective.augmented_information(point)
    else:
        information = objective.hessian(point, exact=True)
    factor = Cholesky(information)
    if factor.smallest_eigenvalue < 1e-13:
        raise UnavailableError(
            "The columns are too nearly collinear for standard errors to be computed accurately. "
            "Centre them, use poly() for powers, or strengthen the penalty."
        )
    root: Floats = np.zeros((likelihood.size, len(objective.free)))
    root[objective.free] = factor.inverse_root()
    if objective.symmetric:  # coefficients are defined up to their sum over classes, which is zero
        by_class = root.reshape(likelihood.scores, likelihood.width, -1)
        by_class -= by_class.mean(axis=0)
    if estimate.uncorrected:
        root = _with_corrected_intercept(estimate, root)
    return root


def _with_corrected_intercept(estimate: Estimate, root: Floats) -> Floats:
    """The refitted intercept has its own error, plus what the slopes pass on to it."""
    row = estimate.objective.evaluate(estimate.solution.parameters, EXACT).hessian[0]
    root[0] = -row[1:] @ root[1:] / row[0]
    own = np.zeros((len(root), 1))
    own[0] = row[0] ** -0.5
    return np.hstack([root, own])
