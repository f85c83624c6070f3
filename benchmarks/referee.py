"""How far an answer is from the best that any solver has given to the same problem."""

import numpy as np
from scipy.special import softmax

from benchmarks.data import Data, as_matrix
from benchmarks.problems import Problem, objective


class Referee:
    """Keeps the best objective beside the cached data, so a run without peers is judged too."""

    def __init__(self, data: Data, problem: Problem) -> None:
        X, self._y = data.load(mapped=True)
        self._X, self._problem = as_matrix(X), problem
        self._record = data.folder / f"best-{problem.penalty}-{problem.C:g}.npy"
        self.best = np.load(self._record) if self._record.exists() else None

    def judge(self, coef: np.ndarray, record: bool = True) -> np.ndarray:
        """Return the objective of `coef`, and with `record` let it improve the best."""
        value = objective(self._problem, self._X, self._y, coef)
        if record and np.isfinite(value).all():
            self.best = value if self.best is None else np.minimum(self.best, value)
            np.save(self._record, self.best)
        return value

    def certify(self, coef: np.ndarray) -> None:
        """Take as the best a lower bound on a multinomial ridge objective, from its gradient.

        The penalty bends the objective by at least alpha in every direction. The intercepts are
        bent by far more than that, by the data.
        """
        alpha, rows = self._problem.ridge_alpha(self._y), np.arange(len(self._y))
        residuals = softmax(self._X @ coef[1:] + coef[0], axis=1)
        residuals[rows, self._y] -= 1
        slopes = self._X.T @ residuals / len(rows) + alpha * coef[1:]
        squares = np.sum(slopes**2) + np.sum(residuals.mean(axis=0) ** 2)
        self.best = self.judge(coef, record=False) - squares / (2 * alpha)

    def gap(self, value: np.ndarray) -> float:
        """Return the relative excess of `value` over the best; on a path, at the worst alpha."""
        if self.best is None or not np.isfinite(value).all():
            return np.inf
        return max(float(np.max((value - self.best) / np.abs(self.best))), 0.0)
