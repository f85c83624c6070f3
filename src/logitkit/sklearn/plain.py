"""The estimator with one strength of penalty."""

from typing import Any

import numpy as np

from logitkit.errors import require_number
from logitkit.sklearn.base import Classifier


class LogisticRegression(Classifier):
    """As scikit-learn's: ridge with ``C=1`` by default, and no penalty with ``C=np.inf``."""

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "LogisticRegression":
        if np.inf != self.C:
            require_number("C", self.C, 0, above=True)
        l1_ratio = self._l1_ratio(self.l1_ratio)
        X, y, options = self._read(X, y, sample_weight)
        guess = None
        shape = (1 if len(self.classes_) == 2 else len(self.classes_), X.shape[1])
        if self.warm_start and getattr(self, "coef_", np.empty(0)).shape == shape:
            guess = self.densify().coef_.astype(np.float64)
            guess = np.column_stack([self.intercept_, guess]) if self.fit_intercept else guess
        C = np.inf if self.penalty is None else self.C
        coef = self._fit(X, y, options, C, l1_ratio, guess)
        self._set_coefficients(coef.astype(np.float32 if X.dtype == np.float32 else np.float64))
        return self
