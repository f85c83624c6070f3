"""The estimator that chooses its own strength of penalty."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils import assert_all_finite

from logitkit.arrays import Array, Floats
from logitkit.choices import ElasticNet, Ridge, require_count
from logitkit.fitting.observations import gather
from logitkit.fitting.options import Options
from logitkit.fitting.problem import prepare
from logitkit.sklearn.base import Classifier
from logitkit.sources.threads import parallel
from logitkit.tuning.path import trace


class LogisticRegressionCV(Classifier):
    """As scikit-learn's: `C` and `l1_ratio` chosen by cross-validation, by default for accuracy."""

    # Their types depend on `use_legacy_attributes`.
    C_: Any
    l1_ratio_: Any
    coefs_paths_: Any
    scores_: Any

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = "warn",
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = "warn",
        solver: str = "lbfgs",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool | str = "warn",
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> "LogisticRegressionCV":
        given = None if isinstance(self.l1_ratios, str) else self.l1_ratios
        ratios = [self._l1_ratio(ratio) for ratio in ([None] if given is None else given)]
        if isinstance(self.Cs, int | np.integer):
            require_count("Cs", self.Cs)
        self.Cs_ = (
            np.logspace(-4, 4, self.Cs) if np.ndim(self.Cs) == 0 else np.array(self.Cs, float)
        )
        X, y, options = self._read(X, y, sample_weight)
        assert_all_finite(X, input_name="X")
        test_weights = (
            None
            if sample_weight is None
            else np.broadcast_to(np.asarray(sample_weight, float), len(y))
        )
        largest_class = int(np.unique(y, return_counts=True)[1].max())
        splitter = check_cv(
            min(5, largest_class) if self.cv is None else self.cv, y, classifier=True
        )
        results = [
            self._fold(X, y, options, test_weights, train, test, ratios)
            for train, test in splitter.split(X, y, groups)
        ]
        # Each of these has the axes: fold, l1_ratio, C.
        paths, scores, iterations = (np.array(part) for part in zip(*results, strict=True))

        by_strength = scores.transpose(0, 2, 1)  # of equal scores, the first C wins
        judged = by_strength.sum(axis=0, keepdims=True) if self.refit else by_strength
        strengths, mixes = np.divmod(judged.reshape(len(judged), -1).argmax(axis=1), len(ratios))
        C, l1_ratio = float(self.Cs_[strengths].mean()), float(np.array(ratios)[mixes].mean())
        self._fit(X, y, options, C, l1_ratio, None)
        if not self.refit:
            self._set_coefficients(paths[np.arange(len(paths)), mixes, strengths].mean(axis=0), X)

        paths = np.roll(
            paths, -int(options.intercept), axis=-1
        )  # scikit-learn puts the intercept last
        self.l1_ratios_ = np.array([None] if given is None else given)
        if not self.use_legacy_attributes:
            self.C_, self.l1_ratio_ = C, l1_ratio
            self.coefs_paths_, self.scores_, self.n_iter_ = paths, scores, iterations
            return self

        def legacy(values: Array) -> Array:
            return values[:, 0] if given is None else values.swapaxes(1, 2)

        labels = self.classes_[-len(self.coef_) :]
        self.C_ = np.full(len(labels), C)
        self.l1_ratio_ = np.full(len(labels), None if given is None and self.refit else l1_ratio)
        self.coefs_paths_ = {label: legacy(paths[..., k, :]) for k, label in enumerate(labels)}
        self.scores_ = dict.fromkeys(labels, legacy(scores))
        self.n_iter_ = legacy(iterations)[None]
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score by `scoring`, or by accuracy if there is none."""
        scoring = "accuracy" if self.scoring in (None, "warn") else self.scoring
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(get_scorer(scoring)(self, X, y, **weights))

    def _fold(
        self,
        X: Any,
        y: Array,
        options: Options,
        test_weights: Floats | None,
        train: Array,
        test: Array,
        ratios: list[float],
    ) -> tuple[Floats, Floats, Array]:
        options = replace(
            options,
            weights=None if options.weights is None else options.weights[train],
            progress=False,
        )
        judge, held_out = (
            copy(self),
            (X[test], y[test], None if test_weights is None else test_weights[test]),
        )
        judge.__dict__.pop("feature_names_in_", None)
        paths, scores, iterations = [], [], []
        with parallel():
            problem = prepare(
                gather(X[train], y[train], options), replace(options, penalty=Ridge(1.0))
            )
            present = np.isin(self._labels(), problem.outcome.classes)
            for ratio in ratios:
                penalised = replace(options, penalty=ElasticNet(1.0, ratio, False))
                path, _ = trace(problem, penalised, 1 / (self.Cs_ * problem.totals.sum()))
                for fitted in (path[index]._fitted for index in range(len(path))):
                    coef = fitted.predictor.coef
                    if not present.all():  # a class that the fold lacks is never predicted
                        coef = np.zeros((len(present), coef.shape[1]))
                        coef[present] = fitted.predictor.coef
                        coef[~present, 0] = -100.0 * options.intercept
                    judge._set_coefficients(coef, X)
                    paths.append(coef)
                    scores.append(judge.score(*held_out))
                    iterations.append(len(fitted.facts.history))
        shape = len(ratios), len(self.Cs_)
        return (
            np.reshape(paths, (*shape, *coef.shape)),
            np.reshape(scores, shape),
            np.reshape(iterations, shape),
        )
