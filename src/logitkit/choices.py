"""The penalties, priors and solver that can be passed to `fit`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeAlias

from logitkit.errors import DataError, require_count, require_number
from logitkit.limits import IMPUTATIONS
from logitkit.text import Spelling, option

# What prediction may do with a level that was not seen at fitting.
UNSEEN = ("error", "missing", "baseline", "average")
# Which random effect a prediction uses: its group's own, zero, or an average over all groups.
RANDOM = ("group", "zero", "average")
# Multipliers of the penalty: one for each model column, or a mapping from the names of columns or
# terms, in which those not named get 1.
Factors: TypeAlias = Mapping[str, float] | Sequence[float] | None


@dataclass(frozen=True)
class Ridge:
    """Add ``alpha * sum(b**2) / 2`` to the mean loss. The intercept is not penalised.

    With `standardize`, each ``b`` is a coefficient times its column's standard deviation.
    scikit-learn's ``C`` is ``Ridge(1 / (C * n), standardize=False)``. `factors` multiplies the
    penalty of single columns or terms, as in ``{"age": 0}``.
    """

    alpha: float
    standardize: bool = True
    _: KW_ONLY
    factors: Factors = None
    l1_ratio: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        require_number("alpha", self.alpha, 0)


@dataclass(frozen=True)
class Lasso:
    """Add ``alpha * sum(|b|)`` to the mean loss, which sets some coefficients to exactly zero.

    `standardize` and `factors` are as for `Ridge`.
    """

    alpha: float
    standardize: bool = True
    _: KW_ONLY
    factors: Factors = None
    l1_ratio: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        require_number("alpha", self.alpha, 0)


@dataclass(frozen=True)
class ElasticNet:
    """Add `l1_ratio` of the `Lasso` penalty and the rest of the `Ridge` penalty."""

    alpha: float
    l1_ratio: float = 0.5
    standardize: bool = True
    _: KW_ONLY
    factors: Factors = None

    def __post_init__(self) -> None:
        require_number("alpha", self.alpha, 0)
        require_number("l1_ratio", self.l1_ratio, 0, 1)


@dataclass(frozen=True)
class GroupLasso(Lasso):
    """Add ``alpha * sum(sqrt(df) * s)`` to the mean loss, which keeps or drops whole terms.

    ``df`` counts a term's independent columns, and ``s`` is the standard deviation of its part of
    the log-odds, so a category's baseline does not matter. Without `standardize`, ``s`` is the
    length of its coefficients and ``df`` their number. `factors` is by term, as for `Ridge`.

    An interaction does depend on the baselines of its main effects. Without an intercept, ``s``
    is the root mean square for a term of several columns. A term of one column has the lasso's
    penalty.
    """


@dataclass(frozen=True)
class Firth:
    """Firth's bias reduction, whose estimates are finite even when the classes are separated.

    It pulls probabilities towards one half. `correct_intercept` (FLIC) refits the intercept
    afterwards, so that the mean probability equals the share of events.

    Wald standard errors are those of R's logistf for two classes, and of brglm2 for more. With
    several classes, the fit is the local maximum that is reached from the model without
    predictors, or from `start`. A conditional model is penalised by its conditional information,
    and its matched sets may have any shape (1:1, 1:M or M:N).
    """

    _: KW_ONLY
    correct_intercept: bool = False


@dataclass(frozen=True)
class StudentTPrior:
    """Independent Student t priors centred on zero; the fit is the posterior mode.

    The defaults are the Cauchy prior of Gelman, Jakulin, Pittau and Su (2008). With
    `standardize`, `scale` is for a change of two standard deviations in a column, or between
    its values if it has only two. `intercept_scale` is for the log-odds at the column means.
    Without `standardize`, `scale` is for the coefficients as they are.
    """

    df: float = 1.0
    scale: float = 2.5
    _: KW_ONLY
    intercept_scale: float = 10.0
    standardize: bool = True

    def __post_init__(self) -> None:
        for name in ("df", "scale", "intercept_scale"):
            require_number(name, getattr(self, name), 0, above=True)


@dataclass(frozen=True)
class NormalPrior:
    """Independent normal priors centred on zero, scaled as for `StudentTPrior`."""

    scale: float = 2.5
    _: KW_ONLY
    intercept_scale: float = 10.0
    standardize: bool = True
    df: ClassVar[float] = math.inf

    def __post_init__(self) -> None:
        for name in ("scale", "intercept_scale"):
            require_number(name, getattr(self, name), 0, above=True)


@dataclass(frozen=True)
class GradientDescent:
    """Full-batch descent on the mean cross-entropy, from zero, on the columns as given.

    It is here to learn from. The automatic solver is faster and reaches the optimum. A descent that
    stops short of the optimum gives a warning.
    """

    learning_rate: float = 0.1
    iterations: int = 1_000

    def __post_init__(self) -> None:
        require_number("learning_rate", self.learning_rate, 0, above=True)
        require_count("iterations", self.iterations)


@dataclass(frozen=True)
class MultipleImputation:
    """Fill the predictors' gaps `m` times by chained equations, fit each table, and pool the fits.

    Pass it to `fit` as `missing`. Each incomplete variable is predicted from the response and the
    other variables: a number by predictive mean matching, and a category by logistic, multinomial
    or ordinal regression. The formula's interactions, curves and random slopes are kept, by
    weighing each possible value with the model's own likelihood. A row without a response is left
    out.

    Args:
        m: The number of imputations. About the percentage of incomplete rows is enough.
        auxiliary: Other columns that help to predict the missing values. They may have gaps, and
            are no part of the model or of a formula's ``.``.
        seed: The same seed gives the same result.
        iterations: How many times each chain goes through the variables. By default ten, or more
            if the chains have not settled by then.
    """

    m: int = 20
    _: KW_ONLY
    auxiliary: Sequence[str] = ()
    seed: int = 0
    iterations: int | None = None

    def __post_init__(self) -> None:
        name = "imputations" if Spelling.as_flags else "m"
        require_count(name, self.m, 2)
        require_number(name, self.m, 1, IMPUTATIONS)
        if self.iterations is not None:
            require_count("iterations", self.iterations, 1)
            require_number("iterations", self.iterations, 1, IMPUTATIONS)
        require_count("seed", self.seed, 0)
        given = () if self.auxiliary is None else self.auxiliary
        names = (
            list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        )
        if not all(isinstance(one, str) for one in names):
            raise DataError(f"{option('auxiliary')} must list the names of columns of the data.")
        vars(self).update(m=int(self.m), seed=int(self.seed), auxiliary=tuple(dict.fromkeys(names)))


Shrinking: TypeAlias = Ridge | Lasso | ElasticNet | GroupLasso
AnyPrior: TypeAlias = NormalPrior | StudentTPrior
AnyPenalty: TypeAlias = Shrinking | AnyPrior | Firth
