"""What is known of a fit besides its predictor: how it was made, on what, and how well it did."""

import math
from dataclasses import dataclass, field

from logitkit.estimators.correlation import WorkingCorrelation
from logitkit.estimators.smooth_curves import Smooth
from logitkit.fitted.imputations import ImputationFacts
from logitkit.fitted.selection import Selection
from logitkit.problem.observations import Incomplete
from logitkit.problem.survey import SurveyFacts
from logitkit.problem.weights import WeightKind
from logitkit.solve.separation import Separated


@dataclass(frozen=True)
class Facts:
    """The names of these fields are keys of the model file, whose types `SavedFacts` gives."""

    formula: str | None
    method: str  # the estimator's name
    penalty: str  # the penalty, described in words
    covariance: str
    nobs: int
    sum_weights: float
    rank: int  # the number of parameters estimated
    loglik: float
    null_loglik: float
    saturated_loglik: float
    converged: bool
    history: list[float]  # the objective's value as the fit went on
    dropped: dict[str, int]
    aliased: dict[str, list[str]]  # each aliased column, and those it is a combination of
    columns: dict[str, str]  # for each per-row option used, its column ("" for an array)
    notes: list[str]  # every warning given at the fit, and other things a reader must know
    separation: Separated | None = None
    class_weighted: bool = False
    labels: dict[str, str] = field(default_factory=dict)  # of variables, from a Stata or SPSS file
    survey: SurveyFacts | None = None
    correlation: WorkingCorrelation | None = None  # of a GEE
    # The event rate that a binary model is calibrated to, which reflects any class weights.
    event_rate: float | None = None
    imputation: ImputationFacts | None = None  # for a pooled model
    bounds: str = ""  # the bounds, described in words
    # For "lower", "upper" and "fixed": the reported numbers that are held at such a bound.
    active: dict[str, list[int]] = field(default_factory=dict)
    class_counts: list[float] | None = None  # the individuals in each coded class, as observed
    gaps: dict[str, int] | None = None  # the missing values in each column that had any
    selected: bool = False  # whether the model's terms were chosen on the rows it was fitted to
    selection: Selection | None = None  # how, if they were chosen stepwise
    slope: float | None = None  # what all the coefficients were multiplied by after the fit
    # Whether the user named the covariance. It is None in a file from before release 0.2.
    has_stated_cov: bool | None = None
    weight_kind: WeightKind = "counts"
    # Pearson's statistic over its degrees of freedom, which is filled in when first needed.
    dispersion: float | None = None
    smooths: list[Smooth] = field(default_factory=list)

    @property
    def incomplete_rows(self) -> int:
        """How many rows were dropped for missing values."""
        return sum(n for reason, n in self.dropped.items() if isinstance(reason, Incomplete))

    @property
    def df(self) -> float:
        """The number of parameters, where a smooth counts as its effective degrees of freedom."""
        return self.rank - sum(smooth.unused for smooth in self.smooths)

    @property
    def aic(self) -> float:
        return 2 * self.df - 2 * self.loglik

    @property
    def bic(self) -> float:
        return self.df * math.log(self.sum_weights) - 2 * self.loglik

    @property
    def pseudo_r2(self) -> float:
        return 1 - self.loglik / self.null_loglik if self.null_loglik else math.nan
