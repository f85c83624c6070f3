"""A fitted model: its predictor, the facts of its fit and, until it is saved, its training data."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers, Mask
from logitkit.errors import UnavailableError
from logitkit.fitting.observations import Observations
from logitkit.results.predictor import Predictor
from logitkit.results.training import Training
from logitkit.separation.signs import FALLS, FINITE, RISES

METHODS = ("likelihood", "ridge", "lasso", "firth", "prior")
# The keys in `Fitted.cache` of the profile limits and p-values that a Firth summary shows.
SAVED_LEVEL = 0.95
PROFILE_LIMITS, PROFILE_P = ("profile", SAVED_LEVEL), "profile p"


@dataclass(frozen=True)
class Separated:
    kind: str
    rows: int
    status: list[str]  # of each reported number


@dataclass(frozen=True)
class Facts:
    formula: str | None
    method: str  # one of METHODS; "lasso" includes the elastic net
    penalty: str  # in words
    covariance: str
    nobs: int
    sum_weights: float
    rank: int  # the number of parameters estimated
    loglik: float
    null_loglik: float
    saturated_loglik: float
    converged: bool
    history: list[float]
    dropped: dict[str, int]
    aliased: dict[str, list[str]]  # each aliased column, and those it is a combination of
    columns: dict[str, str]  # for each per-row option used, its column ("" for an array)
    notes: list[str]  # every warning given at the fit, and other things a reader must know
    separation: Separated | None = None
    class_weighted: bool = False
    labels: dict[str, str] = field(default_factory=dict)  # of variables, from a Stata or SPSS file

    @property
    def aic(self) -> float:
        return 2 * self.rank - 2 * self.loglik

    @property
    def bic(self) -> float:
        return self.rank * math.log(self.sum_weights) - 2 * self.loglik

    @property
    def pseudo_r2(self) -> float:
        return 1 - self.loglik / self.null_loglik if self.null_loglik else math.nan


@dataclass(frozen=True)
class Uncertainty:
    """Of the reported numbers. Their covariance is ``root @ root.T``.

    The root loses half as many digits as the covariance would in ``x' V x``. A file keeps it
    only for a model of moderate size.
    """

    errors: Floats
    root: Floats | None
    clusters: int | None = None  # how many, for cluster-robust errors


@lru_cache(maxsize=16)
def _small_index(names: tuple[str, ...]) -> "pd.Index[Any]":
    """Building an index takes a tenth of a small fit, and resampling repeats the same names."""
    return pd.Index(names)


@dataclass
class Fitted:
    """*Reported numbers* are the predictor's coefficients, flattened, and then its cutpoints."""

    predictor: Predictor
    facts: Facts
    _training: Training | None = None
    uncertainty: Uncertainty | None = None  # filled in when first needed
    column_means: Floats | None = None  # likewise
    # Results too dear to compute twice, such as profile intervals.
    cache: dict[Any, Any] = field(default_factory=dict)

    @property
    def has_training(self) -> bool:
        """False for a model that was loaded."""
        return self._training is not None

    @property
    def has_rows(self) -> bool:
        """False for a model that was loaded or streamed."""
        return self._training is not None and self._training.problem.observations is not None

    def require_training(self, what: str, *, reads_rows: bool = True) -> Training:
        """The one way to the training data. For large data its check takes a pass."""
        if self._training is None:
            raise UnavailableError(
                f"{what} needs the training data, which a saved model does not keep. "
                "Fit the model again."
            )
        if reads_rows:
            self._training.verify()
        return self._training

    def require_rows(self, what: str) -> Observations:
        observations = self.require_training(what, reads_rows=self.has_rows).problem.observations
        if observations is None:
            raise UnavailableError(
                f"{what} needs the training rows in memory, but these were streamed or "
                "distributed. Fit a sample of them in memory."
            )
        return observations

    @cached_property
    def shown_scores(self) -> Integers:
        """The rows of the predictor's coefficients that are estimates: all but a reference."""
        outcome, scores = self.predictor.outcome, np.arange(len(self.predictor.coef))
        return scores[scores != outcome.special] if outcome.family == "multinomial" else scores

    @cached_property
    def shown(self) -> Integers:
        """The places, among the reported numbers, of those coefficients and of the cutpoints."""
        coef = self.predictor.coef
        places = np.arange(coef.size).reshape(coef.shape)[self.shown_scores]
        return np.append(places, coef.size + np.arange(len(self.predictor.cutpoints)))

    @cached_property
    def estimates(self) -> Floats:
        """The reported numbers: NaN if aliased, and their limits if the data is separated."""
        predictor, facts = self.predictor, self.facts
        values = np.append(predictor.coef, predictor.cutpoints)
        if facts.separation:
            status = np.array(facts.separation.status)
            limits = np.select([status == RISES, status == FALLS], [np.inf, -np.inf], np.nan)
            values = np.where(status == FINITE, values, limits)
        if facts.aliased:
            dropped = [name in facts.aliased for name in predictor.names]
            values[: predictor.coef.size][np.tile(dropped, len(predictor.coef))] = np.nan
        return values

    @property
    def is_finite(self) -> Mask:
        return np.isfinite(self.estimates)

    @cached_property
    def _index(self) -> "pd.Index[Any]":
        names = self.predictor.names
        return _small_index(tuple(names)) if len(names) <= 200 else pd.Index(names)

    def cutpoint_names(self) -> list[str]:
        classes = self.predictor.outcome.classes
        return [f"{classes[k]}|{classes[k + 1]}" for k in range(len(self.predictor.cutpoints))]

    def like_coef(self, reported: Array) -> Any:
        """Shape a value per reported number as a Series, or a frame with a column per class."""
        outcome, coef = self.predictor.outcome, self.predictor.coef
        table = reported[: coef.size].reshape(coef.shape)
        if outcome.family not in ("multinomial", "one-vs-rest"):
            return pd.Series(table[0].copy(), self._index.view(), copy=False)
        classes = [outcome.classes[k] for k in self.shown_scores]
        return pd.DataFrame(table[self.shown_scores].T, self._index.view(), classes)

    def shown_index(self) -> "pd.Index[Any]":
        """Label the `shown` numbers: by name, or by class and name."""
        outcome = self.predictor.outcome
        if outcome.family not in ("multinomial", "one-vs-rest"):
            return pd.Index(self.predictor.names + self.cutpoint_names())
        classes = [outcome.classes[k] for k in self.shown_scores]
        return pd.MultiIndex.from_product([classes, self._index], names=["class", "column"])
