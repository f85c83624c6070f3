"""What the solvers minimise, and the one function that judges all their answers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, logsumexp

from benchmarks.data import Table


@dataclass(frozen=True)
class Problem:
    """Mean log-loss plus a penalty on the unstandardised slopes. `C` is scikit-learn's."""

    penalty: Literal["none", "ridge", "lasso-path", "firth"]
    C: float = 1.0

    @property
    def allowed_gap(self) -> float:
        return 1e-6 if self.penalty == "lasso-path" else 1e-8

    def ridge_alpha(self, y: np.ndarray) -> float:
        return 1 / (self.C * len(y))


def lasso_alphas(X: Table, y: np.ndarray) -> np.ndarray:
    """Return 100 alphas, from the smallest that leaves every slope at zero down to 1% of it."""
    return np.abs(X.T @ (y - y.mean())).max() / len(y) * np.geomspace(1, 0.01, 100)


def objective(problem: Problem, X: Table, y: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """Return the objective at `coef`, for a matrix `X`: one value, or one per alpha of a path.

    The first row of `coef` is the intercept. It has a column per class or per alpha, if several.
    """
    coef = coef.reshape(len(coef), -1)
    slopes = coef[1:]
    scores = X @ slopes + coef[0]
    if y.max() > 1:
        losses = logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]
        loss = losses.mean(keepdims=True)
    else:
        # Along contiguous memory NumPy sums pairwise, which keeps rounding far below the gaps.
        loss = np.ascontiguousarray(np.logaddexp(0, (1 - 2 * y) * scores.T)).mean(axis=1)
    match problem.penalty:
        case "none":
            return loss
        case "ridge":
            return loss + problem.ridge_alpha(y) * np.sum(slopes**2) / 2
        case "lasso-path":
            return loss + lasso_alphas(X, y) * np.abs(slopes).sum(axis=0)
        case "firth":
            return loss - np.linalg.slogdet(information(X, coef[:, 0]))[1] / (2 * len(y))


def information(X: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """Return the Fisher information of a binary model, intercept first."""
    total = np.zeros((len(coef), len(coef)))
    for block in np.array_split(X, len(X) // 10_000 + 1):
        design = np.column_stack([np.ones(len(block)), block])
        probability = expit(design @ coef)
        total += design.T * (probability * (1 - probability)) @ design
    return total
