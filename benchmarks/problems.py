"""What the solvers minimise, and the one referee that judges all their answers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, logsumexp, softmax

from benchmarks.data import Data, Table, as_matrix

FOLDS = 5


@dataclass(frozen=True)
class Problem:
    """Mean log-loss plus a penalty on the unstandardised slopes. `C` is scikit-learn's."""

    penalty: Literal["none", "ridge", "lasso", "lasso-path", "lasso-cv", "firth"]
    C: float = 1.0
    allowed_gap: float = 1e-8

    def alpha(self, y: np.ndarray) -> float:
        return 1 / (self.C * len(y))

    def alphas(self, X: Table, y: np.ndarray) -> np.ndarray:
        """Return a path, from the smallest alpha that leaves every slope at zero to 1% of it."""
        steps = np.geomspace(1, 0.01, 20 if self.penalty == "lasso-cv" else 100)
        return np.abs(X.T @ (y - y.mean())).max() / len(y) * steps


def fold_labels(y: np.ndarray) -> np.ndarray:
    """Return each row's fold: the rows of each class are dealt out in turn."""
    labels = np.empty(len(y), int)
    labels[np.argsort(y, kind="stable")] = np.arange(len(y)) % FOLDS
    return labels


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
            return loss + problem.alpha(y) * np.sum(slopes**2) / 2
        case "lasso":
            return loss + problem.alpha(y) * np.abs(slopes).sum()
        case "lasso-path" | "lasso-cv":
            return loss + problem.alphas(X, y) * np.abs(slopes).sum(axis=0)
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


class Referee:
    """Tells how far an answer is from the best that any solver has given to the same problem."""

    def __init__(self, data: Data, problem: Problem) -> None:
        X, self._y = data.load(mapped=True)
        self._X, self._problem = as_matrix(X), problem
        self._record = data.folder / f"best-{problem.penalty}-{problem.C:g}.npy"
        self.best = np.load(self._record) if self.has_record else np.inf

    @property
    def has_record(self) -> bool:
        """Whether the best objective of an earlier run is kept, beside the cached data."""
        return self._record.exists()

    def keep_record(self) -> None:
        np.save(self._record, self.best)

    def judge(self, coef: np.ndarray) -> np.ndarray:
        """Return the objective of `coef`, and let it improve the best.

        A masked column is an alpha that the solver gives no fit for, and is not held against it.
        """
        value = objective(self._problem, self._X, self._y, np.ma.filled(coef, 0.0))
        if np.ma.is_masked(coef):
            value = np.where(coef.mask[0], self.best, value)
        self.best = np.fmin(self.best, value)
        return value

    def certify(self, coef: np.ndarray) -> None:
        """Take as the best a lower bound on a multinomial ridge objective, from its gradient.

        The penalty bends the objective by at least alpha in every direction. The intercepts are
        bent by far more than that, by the data.
        """
        alpha, rows = self._problem.alpha(self._y), np.arange(len(self._y))
        residuals = softmax(self._X @ coef[1:] + coef[0], axis=1)
        residuals[rows, self._y] -= 1
        slopes = self._X.T @ residuals / len(rows) + alpha * coef[1:]
        squares = np.sum(slopes**2) + np.sum(residuals.mean(axis=0) ** 2)
        self.best = self.judge(coef) - squares / (2 * alpha)

    def gap(self, value: np.ndarray) -> float:
        """Return the relative excess of `value` over the best; on a path, at the worst alpha."""
        if not np.isfinite(value).all():
            return np.inf
        return max(float(np.max((value - self.best) / np.abs(self.best))), 0.0)
