"""`Model` itself: its estimates, its predictions and its file."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from logitkit.arrays import Array, Floats
from logitkit.errors import DataError, UnavailableError, emit_warnings
from logitkit.families.family import Label
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.lazy import LazyModule, pd
from logitkit.model.evaluation import EvaluationMethods
from logitkit.model.group_labels import CHOSEN, Permission, choice_needed
from logitkit.model.inference import InferenceMethods
from logitkit.tables.deferred import is_dask

if TYPE_CHECKING:
    from logitkit.display.plots import Plots
    from logitkit.evaluation.validation import Validation
    from logitkit.fitted import model_file
    from logitkit.inference.random_effects import RandomSummary
    from logitkit.model.scorecard import Scorecard
else:
    model_file = LazyModule("logitkit.fitted.model_file")

# A pickle gets standard errors that were not yet computed only if rows times squared coefficients
# is below this, so that pickling stays quick.
PICKLED_WORK = 1e10


@dataclass(frozen=True)
class Separation:
    """How the classes are separated."""

    kind: str
    """``"complete"`` if every row is predicted perfectly, otherwise ``"quasi-complete"``."""
    rows: int
    """How many rows are predicted perfectly."""
    status: Any
    """Shaped like `coef`: ``"finite"``, ``"+inf"``, ``"-inf"`` or ``"either"`` (not identified).

    ``"undetermined"`` marks a coefficient that was not examined because the problem is too large.
    """


class Model(InferenceMethods, EvaluationMethods):
    """A fitted logistic regression. `logitkit.fit` and `logitkit.load` make one."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._permission = Permission.NOWHERE  # to write the labels of random effects' groups

    def _with(self, fitted: Fitted | None = None, **changes: Any) -> Self:
        other = super()._with(fitted, **changes)
        other._permission = self._permission
        return other

    # Estimates

    @property
    def coef(self) -> Any:
        """Coefficients by column name; with several classes, a frame with a column per class."""
        return self._fitted.like_coef(self._fitted.estimates)

    @property
    def cutpoints(self) -> "pd.Series[float] | None":
        """An ordinal model's log-odds of each class or a lower one, where every column is 0."""
        fitted = self._fitted
        names = fitted.family.cutpoint_names()
        return pd.Series(fitted.estimates[-len(names) :], names, copy=True) if names else None

    @property
    def aliased(self) -> list[str]:
        """The columns that were dropped because they depend on earlier ones."""
        return list(self._fitted.facts.aliased)

    @property
    def active_bounds(self) -> dict[Any, str]:
        """Each coefficient that `bounds` hold back: at its ``"lower"`` or ``"upper"`` bound.

        It is ``"fixed"`` if the two are equal. With several classes, a key is ``(class, column)``.
        """
        return self._fitted.active_bounds()

    @property
    def separation(self) -> Separation | None:
        """None, unless the maximum-likelihood estimate does not exist."""
        found = self._fitted.facts.separation
        if found is None:
            return None
        return Separation(
            found.kind, found.rows, self._fitted.like_coef(np.array(found.status, object))
        )

    @property
    def pooling(self) -> "pd.DataFrame | None":
        """For a pooled model, what the missing values cost each coefficient. Otherwise None.

        `df` is Barnard and Rubin's degrees of freedom, `riv` the relative increase in variance,
        and `fmi` the fraction of missing information.
        """
        return self._fitted.pooling_table()

    @property
    def correlation(self) -> float | None:
        """A GEE's working correlation: of any two rows of a cluster or, for AR(1), at a lag of 1.

        It is None for other models, and NaN if separation leaves no rows to estimate it from.
        """
        if (found := self._fitted.facts.correlation) is None:
            return None
        return np.nan if found.value is None else found.value

    @property
    def random(self) -> "RandomSummary | None":
        """The random effects, if there are any: `sd`, `corr`, `icc`, `effects` and `singular`."""
        if self._fitted.predictor.random is None:
            return None
        from logitkit.inference.random_effects import RandomSummary

        return RandomSummary(self._fitted)

    # What was fitted

    @property
    def family(self) -> str:
        """One of binary, multinomial, one-vs-rest, ordinal and conditional."""
        return self._fitted.family.name

    @property
    def classes(self) -> list[Label]:
        """The labels of the response, in the order of the columns of `predict_proba`."""
        return list(self._fitted.family.classes)

    @property
    def event(self) -> Label | None:
        """The class whose log-odds a two-class model describes."""
        family = self._fitted.family
        return None if family.event is None else family.classes[family.event]

    @property
    def nobs(self) -> int:
        """The number of rows used: those that are complete and have a weight above zero."""
        return self._fitted.facts.nobs

    # How well it fits

    @property
    def loglik(self) -> float:
        """The log-likelihood, without any penalty, where the fit stopped.

        For separated data it is the supremum.
        """
        return self._fitted.likelihood_facts("`loglik`").loglik

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from that of a model that fits every row."""
        facts = self._fitted.likelihood_facts("`deviance`")
        return 2 * (facts.saturated_loglik - facts.loglik)

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept and the offset."""
        facts = self._fitted.likelihood_facts("`null_deviance`")
        return 2 * (facts.saturated_loglik - facts.null_loglik)

    @property
    def dispersion(self) -> float:
        """Pearson's statistic over the rows less the coefficients.

        It is about 1 if counts out of `trials` vary as much as binomial counts should.
        """
        return self._fitted.dispersion()

    @property
    def aic(self) -> float:
        """Akaike's criterion. Every estimated (for the lasso, non-zero) coefficient counts."""
        return self._fitted.optimum_facts("`aic`").aic

    @property
    def bic(self) -> float:
        """The Bayesian criterion, with the sum of the weights as the sample size."""
        return self._fitted.optimum_facts("`bic`").bic

    @property
    def converged(self) -> bool:
        """Whether the fit was checked to be within `tol` standard errors of the optimum."""
        return self._fitted.facts.converged

    @property
    def history(self) -> "pd.DataFrame":
        """The `cost` (mean loss plus penalty) at the start of each iteration."""
        return pd.DataFrame({"cost": self._fitted.facts.history}).rename_axis("iteration")

    # Prediction

    def predict_proba(
        self, data: Any, *, offset: Any = None, unseen: str = "error", random: str | None = None
    ) -> Floats:
        """Return one row of probabilities per row of `data`, with a column per class.

        A row with a missing value gets NaN. A level not seen at fitting is an error, unless
        `unseen` is ``"missing"`` (NaN), ``"baseline"`` (as the baseline level) or ``"average"``
        (the mean of the levels' log-odds, weighted as in the training rows). `offset` is needed
        only if the fit's was given as an array. A Dask collection gives a Dask array, not yet
        computed.

        With random effects, `random` is ``"group"`` by default: a known group's own effect, and for
        a new group the probability averaged over the groups' distribution. ``"average"`` treats
        every group as new, and ``"zero"`` gives each an effect of zero.
        """
        return self._score(self._fitted.predictor.probabilities, data, offset, unseen, random)

    def predict(
        self,
        data: Any,
        threshold: float | None = None,
        *,
        offset: Any = None,
        unseen: str = "error",
        random: str | None = None,
    ) -> Array:
        """Return each row's class: the event if its probability is at least `threshold`.

        The default is the model's own threshold. With several classes, the likeliest is chosen.
        """
        finish = partial(_labels, self._fitted.predictor, threshold)
        return self._score(finish, data, offset, unseen, random)

    def decision_function(
        self, data: Any, *, offset: Any = None, unseen: str = "error", random: str | None = None
    ) -> Floats:
        """Return each row's log-odds; a multinomial model has a column for each class."""
        return self._score(partial(_log_odds, self._fitted.predictor), data, offset, unseen, random)

    def with_random(self, random: str) -> "Model":
        """Return a copy that predicts with `random`, as `predict_proba` describes it.

        With ``"average"`` or ``"zero"`` the copy holds no group's label or effect, and neither do
        its file, its SQL and its ONNX graph. With ``"group"`` they all do. A model with random
        effects is saved or exported only after this choice, since a label may be a person's.
        """
        if self._fitted.predictor.random is None:
            raise UnavailableError(
                "This model has no random effects, such as (1 | site), to predict with."
            )
        predictor = self._fitted.predictor.using(random)
        if predictor is not self._fitted.predictor:
            return self._with(predictor=predictor, distributions=None)  # its scores differ
        chosen = self._with()
        chosen._permission = Permission.ANYWHERE
        return chosen

    def _labelled_groupings(self) -> list[str]:
        random = self._fitted.predictor.random
        return [one.name for one in random.components if one.known] if random else []

    def _require_permission(self, needed: Permission) -> None:
        if self._permission < needed and (groupings := self._labelled_groupings()):
            raise choice_needed(groupings)

    def _score(
        self, finish: Callable[..., Array], data: Any, offset: Any, unseen: str, random: str | None
    ) -> Array:
        predictor = self._fitted.predictor.using(random)
        if is_dask(data):
            from logitkit.fitted.dask_scores import predict_lazily

            return cast(Array, predict_lazily(predictor, finish, data, offset, unseen))
        return finish(*predictor.linear_predictors(data, offset, unseen))

    # Models made from this one

    def refit(self) -> "Model":
        """Fit the terms that a lasso, elastic net or group lasso kept, without the penalty.

        A term is kept whole if any of its coefficients is not zero. The rows and the other options
        are the same. Intervals and p-values do not allow for the selection, and the model says so.
        """
        from logitkit.fitted.refit import refit_chosen

        fitted = refit_chosen(self._fitted)
        emit_warnings(fitted.notices)
        return Model(fitted)

    def scorecard(
        self, points: float = 600, odds: float = 50, pdo: float = 20, *, against: str | None = None
    ) -> "Scorecard":
        """Restate a binary model as points that add up. More points, less chance of the event.

        Args:
            points: The score at which the odds against the event are `odds` to 1.
            pdo: The points that double those odds.
            against: What reason codes compare a variable's points with: its ``"best"`` bin, or its
                ``"average"`` in the training rows, the default if a term is a plain number.
        """
        from logitkit.model.scorecard import Scorecard

        return Scorecard(self, points, odds, pdo, against)

    # Keeping it

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, without any training rows. `logitkit.load` reads it.

        A model with random effects first needs `with_random`, to say if the file names the groups.
        """
        self._require_permission(Permission.MODEL_FILE)
        with suppress(UnavailableError):
            self._prepare_to_save()
        content = model_file.to_content(self._fitted)
        if self._permission is Permission.ANYWHERE and self._labelled_groupings():
            content[CHOSEN] = True
        model_file.write_model_file(path, content)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle what `save` would keep, and so no training rows, but any groups' labels."""
        fitted = self._fitted
        if fitted.facts.nobs * len(fitted.shown) ** 2 <= PICKLED_WORK:
            with suppress(UnavailableError, DataError):
                self._prepare_to_save()
        return _unpickle, (model_file.to_content(fitted), int(self._permission))

    def __deepcopy__(self, memo: Any) -> "Model":
        return self._with()

    def __repr__(self) -> str:
        fitted = self._fitted
        what = fitted.facts.formula or f"{len(fitted.shown):,} coefficients"
        return f"<logitkit.Model: {self.family}, {what}, {self.nobs:,} rows>"

    # Plots, the report, and scoring outside Python

    @property
    def plot(self) -> "Plots":
        """The model's plots, such as ``model.plot.odds_ratios()`` and ``model.plot.roc(test)``."""
        from logitkit.display.boundary import model_scene
        from logitkit.display.plots import Plots

        return Plots(self, partial(model_scene, self._fitted), self._fitted)

    def report(
        self,
        path: str | os.PathLike[str],
        data: Any = None,
        y: Any = None,
        *,
        weights: Any = None,
        trials: Any = None,
        offset: Any = None,
        unseen: str = "error",
        cluster: Any = None,
        independent: str | None = None,
        by: Any = None,
        title: str | None = None,
        labels: Mapping[str, str] | None = None,
        validation: "Validation | None" = None,
        crude: bool = False,
        per: Mapping[str, float | str] | None = None,
        at: Mapping[str, Sequence[Any]] | None = None,
        subgroups: "pd.DataFrame | None" = None,
        scorecard: "Scorecard | None" = None,
        identify: bool = False,
    ) -> None:
        """Write one self-contained HTML page about the model, for a reader who is no programmer.

        Performance is measured on `data` and `y`, or else on the training rows. They and the
        keywords up to `by` are as for `evaluate`. With `data`, which may lack the outcomes, the
        page also shows its `stability`. Whatever is not defined for this model is left out, with
        the reason.

        `validation` is a result of `validate`, to show too. `labels`, `crude`, `per` and `at` are
        as for `odds_ratios`. `subgroups` is a result of the method of that name. A binary model
        with bins shows its `scorecard` on the default scale, unless another is given. Each of
        these results must be this model's own.

        The page names no group of a random effect and no row, unless `identify` is True.
        """
        from logitkit.display.report import Contents, write_report
        from logitkit.evaluation.rows import Request
        from logitkit.inference.study import OddsRequest
        from logitkit.model.scorecard import card_of

        ratios = OddsRequest(crude=crude, per=per, at=at, tests=None)
        contents = Contents(
            title,
            labels,
            validation,
            ratios,
            subgroups,
            scorecard=card_of(scorecard, self._fitted),
            identify=identify,
        )
        rows = Request(
            data,
            y,
            weights,
            trials,
            offset,
            unseen,
            cluster=cluster,
            by=by,
            independent=independent,
        )
        write_report(self._fitted, self.evaluate, path, rows, contents)

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "postgres",
        *,
        threshold: float | None = None,
        offset: str | None = None,
        unseen: str = "missing",
        prefix: str = "",
    ) -> str:
        """Return one SELECT that gives the columns of `table`, its probabilities and `prediction`.

        `table` is a name such as ``"clinic.patients"``, or a list of its parts. `dialect` is
        ``"postgres"``, ``"sqlite"`` or ``"duckdb"``. A row that Python cannot score gets NULL, as
        does a level not seen at fitting; ``unseen="baseline"`` or ``"average"`` scores that.
        `offset` names the offset's column, if not as at fitting. `prefix` goes before the added
        columns' names. Terms whose coefficients are all zero are left out. A model with random
        effects first needs `with_random`.
        """
        from logitkit.export.sql import to_sql

        self._require_permission(Permission.ANYWHERE)
        return to_sql(self._fitted.predictor, table, dialect, threshold, offset, unseen, prefix)

    def to_onnx(
        self, path: str | os.PathLike[str], *, offset: str | None = None, unseen: str = "missing"
    ) -> None:
        """Write an ONNX graph from the raw columns to the `probabilities` of `predict_proba`.

        Each column is an input of doubles (NaN if missing) or strings (empty if missing). A model
        of an array has the one input ``X``. `offset` and `unseen` are as for `to_sql`.
        """
        from logitkit.export.onnx import to_onnx

        self._require_permission(Permission.ANYWHERE)
        to_onnx(self._fitted.predictor, path, offset, unseen)


def _labels(
    predictor: Predictor, threshold: float | None, finite: Floats, along: Floats | None
) -> Array:
    return predictor.labels(predictor.probabilities(finite, along), threshold)


def _log_odds(predictor: Predictor, finite: Floats, along: Floats | None) -> Floats:
    scores = predictor.family.limit(finite, along)
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _unpickle(content: dict[str, Any], permission: int = Permission.NOWHERE) -> Model:
    model = Model(model_file.from_content(content))
    model._permission = Permission(permission)
    return model


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model written by `Model.save`. Nothing in the file is ever run as code."""
    content = model_file.read_model_file(path)
    permission = Permission.ANYWHERE if content.get(CHOSEN) is True else Permission.MODEL_FILE
    try:
        return _unpickle(content, permission)
    except DataError as error:
        raise DataError(
            f"The model file {str(path)!r} is damaged: {error} Restore it from a copy, or fit "
            "and save the model again."
        ) from None
