"""The options of a fit. Each is declared here once, for `fit`, its docstring and its flag."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Literal

from logitkit.choices import AnyPenalty, GradientDescent, MultipleImputation, Shrinking
from logitkit.errors import (
    DataError,
    UnknownOptionError,
    require_count,
    require_number,
    require_one_of,
)
from logitkit.families import FAMILIES
from logitkit.families.family import Family
from logitkit.limits import GROUPINGS, QUADRATURE_POINTS
from logitkit.problem.bounds import Bounds, read_bounds
from logitkit.problem.survey import Survey, argument
from logitkit.text import as_given, closest, option

COVARIANCES = ("model", "quasi", "HC0", "HC1", "HC3", "cluster", "CR2")
CLUSTERED_COVARIANCES = ("cluster", "CR2")
MISSING_RULES = ("drop", "error", "impute")
CORRELATIONS = ("exchangeable", "ar1")
# A list of up to this many strings, given as `cluster`, names columns. A longer one labels rows.
MOST_CLUSTER_NAMES = 3


@dataclass(frozen=True)
class Declaration:
    help: str
    # The value that the option's command-line flag takes: a type, or the name to show for a text
    # value. It is None if the option has no flag.
    flag: type | str | None = None
    choices: Sequence[str] = ()
    check: Callable[[str, Any], None] | None = None  # checks any value but None
    # For an option with a value per row, this says what the values are: "counts" are numbers that
    # are not negative, and "labels" may be anything.
    per_row: Literal["counts", "numbers", "labels"] | None = None


def _option(help: str, default: Any = None, **details: Any) -> Any:
    return field(default=default, metadata={"declared": Declaration(help, **details)})


def _choice(help: str, choices: Iterable[str], default: str | None = None) -> Any:
    allowed = tuple(choices)
    check = partial(require_one_of, allowed=allowed)
    return _option(help, default, flag=str, choices=allowed, check=check)


def _column(help: str, per_row: str) -> Any:
    return _option(help, flag="COLUMN", per_row=per_row)


def _record(help: str, kind: Any, example: str, advice: str = "") -> Any:
    """An option whose value is an object of one of our classes."""

    def check(name: str, value: Any) -> None:
        if not isinstance(value, kind):
            given = as_given(value)
            raise DataError(f"`{name}` must be an object such as {example}, not {given}.{advice}")

    return _option(help, check=check)


def _check_missing(name: str, value: Any) -> None:
    if not (
        value in MISSING_RULES if isinstance(value, str) else type(value) is MultipleImputation
    ):
        raise DataError(
            f"`missing` must be one of {', '.join(map(repr, MISSING_RULES))}, or an object such as "
            f"lk.MultipleImputation(20), not {value!r}."
        )


def _check_points(name: str, value: Any) -> None:
    require_count(name, value)
    require_number(name, value, 1, QUADRATURE_POINTS)


def _check_names(name: str, value: Any) -> None:
    if not (isinstance(value, tuple) and column_names(value)):
        given = as_given(value)
        raise DataError(f"{option(name)} takes a list of names, as in ['a', 'b'], not {given}.")


def _check_absorb(name: str, value: Any) -> None:
    _check_names(name, value)
    if len(value) > GROUPINGS:
        raise DataError(
            f"{option(name)} names {len(value):,} columns, and the limit is {GROUPINGS}. It takes "
            "the columns' names, not their values."
        )


def _as_names(given: Any) -> Any:
    """Take one name, or a list of names, as a tuple without repeats. An empty list is none."""
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        return tuple(dict.fromkeys(given)) or None
    return (given,) if isinstance(given, str) else given


def _ways_of_clustering(given: Any) -> list[Any]:
    """Split a few columns, given by their names or side by side, into the columns."""
    if isinstance(given, list | tuple) and 0 < len(given) <= MOST_CLUSTER_NAMES:
        if all(isinstance(one, str) for one in given):
            return list(dict.fromkeys(given))
        if all(len(getattr(one, "shape", ())) == 1 for one in given):
            return list(given)
    if tuple(getattr(given, "shape", ()))[1:] == (2,):
        return [getattr(given, "iloc", given)[:, way] for way in range(2)]
    return [given]


@dataclass(frozen=True, kw_only=True)
class Options:
    family: str | None = _choice("By default it follows from the labels and the strata.", FAMILIES)
    event: Any = _option(
        "The class that a binary model is about; by default the last.", flag="LABEL"
    )
    reference: Any = _option(
        "The class that a multinomial model compares with; by default the first.", flag="LABEL"
    )
    order: Sequence[Any] | None = _option(
        "The classes from lowest to highest, if sorting them would not give that.", flag=list
    )
    nonproportional: Sequence[str] | None = _option(
        "The terms of an ordinal model that have a coefficient for each cutpoint.",
        flag=list,
        check=_check_names,
    )
    weights: Any = _column(
        "How many times each row occurred; or, if fractional, sampling weights.", "counts"
    )
    offset: Any = _column("A known part of the log-odds.", "numbers")
    trials: Any = _column("The size of each group, when the response counts its events.", "counts")
    strata: Any = _column("The matched sets of a conditional model.", "labels")
    absorb: Sequence[str] | None = _option(
        "Columns whose every group has a fixed effect, which is estimated but not shown.",
        flag=list,
        check=_check_absorb,
    )
    bias_correction: bool | None = _option(
        "Whether to correct the bias that absorbed effects cause; by default it is corrected.",
        flag=bool,
    )
    cluster: Any = _option(
        "The column of groups of related rows, for cluster-robust errors; or two, for both ways.",
        flag=list,
        per_row="labels",
    )
    correlation: str | None = _choice(
        "The working correlation within each cluster, which makes the fit a GEE.", CORRELATIONS
    )
    time: Any = _column("When each row was observed, for ar1; by default their order.", "numbers")
    survey: Survey | None = _record(
        "A `Survey`: sampling weights and a design, which standard errors follow.",
        Survey,
        "lk.Survey('weight', strata='stratum', psu='psu')",
    )
    penalty: AnyPenalty | None = _record(
        "`Ridge`, `Lasso`, `ElasticNet`, `GroupLasso`, `Firth`, `NormalPrior` or `StudentTPrior`.",
        AnyPenalty,
        "lk.Ridge(0.01) or lk.Firth()",
    )
    bounds: Bounds | None = _option(
        "Limits on coefficients by column or term, as {'x': (0, None)}; or one pair for all.",
        check=lambda _, value: read_bounds(value),
    )
    cov: str | None = _choice(
        "The kind of standard errors; by default it follows from the weights, clusters and counts.",
        COVARIANCES,
    )
    missing: str | MultipleImputation = _option(
        "Drop incomplete rows, refuse them, or impute a predictor's median or a level of its own. "
        "For valid intervals, use multiple imputation (`MultipleImputation`).",
        "drop",
        flag=str,
        choices=MISSING_RULES,
        check=_check_missing,
    )
    quadrature: int | None = _option(
        "Points for each random effect; 1 is the Laplace approximation, with normal-theory tests. "
        "By default, enough.",
        flag=int,
        check=_check_points,
    )
    solver: GradientDescent | None = _record(
        "`GradientDescent`, in place of the automatic choice.",
        GradientDescent,
        "lk.GradientDescent()",
        " Leave it out, and the best method is chosen for you.",
    )
    start: Any = _option(
        "An earlier model, or its file, to begin from. The optimum is the same, and comes sooner.",
        flag="MODEL",
    )
    intercept: bool = _option("Whether the model has an intercept.", True, flag=bool)
    class_weight: Mapping[Any, float] | str | None = _option(
        "A weight for each class, or balanced to give them all the same total.",
        flag=str,
        choices=("balanced",),
    )
    tol: float | None = _option(
        "The distance from the optimum that counts as converged, in standard errors (0.01).",
        flag=float,
        check=partial(require_number, low=0, above=True),
    )
    max_iter: int | None = _option("The most iterations to try.", flag=int, check=require_count)
    threads: int | None = _option(
        "By default, as many as BLAS may use. The result does not depend on it.",
        flag=int,
        check=require_count,
    )
    progress: bool = _option("Whether to show progress on standard error.", False, flag=bool)
    # The fields from here on are not options of `fit`. The `reserved` columns serve some other
    # purpose, and so are not predictors.
    reserved: tuple[str, ...] = ()
    second_cluster: Any = None  # the second of two columns that were given as `cluster`
    has_random_terms: bool = False  # This follows from the formula.
    has_smooths: bool = False  # So does this.
    # Whether this fit repeats an earlier fit with other rows or terms. Such a fit may lack a column
    # that is named in `bounds` or in a penalty's `factors`.
    is_refit: bool = False
    # By factor, the `Bins` that `Model.refit` puts in place of learned ones. They are kept here so
    # that every later fit of these rows, or of a resample, has them too.
    edited_bins: Mapping[str, Any] | None = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Options":
        for name in keywords.keys() - DECLARED.keys():
            close = closest(name, list(DECLARED))
            hint = f"Did you mean `{close}`?" if close else "`help(lk.fit)` lists them."
            if name in ("costs", "threshold"):
                hint = f"It does not change the fit, so call `model.with_{name}(...)` afterwards."
            raise UnknownOptionError(f"There is no option `{name}`. {hint}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        values = vars(self)
        values["intercept"] = bool(self.intercept)
        # The bounds are copied because resampling reads them again, and the user may have changed
        # the mapping by then.
        if self.bounds is not None and isinstance(self.bounds, Mapping):
            values["bounds"] = dict(self.bounds) or None
        if isinstance(self.offset, list) and column_names(tuple(self.offset)):
            values["offset"] = tuple(self.offset)
        for name in ("absorb", "nonproportional"):
            if values[name] is not None:
                values[name] = _as_names(values[name])
        if self.cluster is not None:
            values["cluster"], *others = _ways_of_clustering(self.cluster)
            if len(others) > 1:
                raise DataError(
                    f"{option('cluster')} has {1 + len(others)} columns, and clustering in more "
                    "than two ways is not implemented. Leave out any that lies within another."
                )
            values["second_cluster"] = others[0] if others else self.second_cluster
        # A thread count of -1 means all the cores, as n_jobs=-1 does in scikit-learn.
        if isinstance(self.threads, int) and self.threads == -1:
            values["threads"] = None
        for name, check in _CHECKS:
            if values[name] is not None or name == "missing":
                check(name, values[name])
        _check_survey(self)
        _check_clusters(self)
        _check_strata(self)

    @property
    def declared_family(self) -> type[Family] | None:
        """The family, unless it is left for the labels to decide."""
        name = self.family or (None if self.strata is None else "conditional")
        return FAMILIES[name] if name else None

    @property
    def imputation(self) -> MultipleImputation | None:
        return self.missing if isinstance(self.missing, MultipleImputation) else None

    @property
    def keeps_gaps(self) -> bool:
        """Whether a row that lacks a predictor is used."""
        return self.missing not in ("drop", "error")

    @property
    def auxiliary(self) -> tuple[str, ...]:
        return tuple(self.imputation.auxiliary) if self.imputation else ()

    @property
    def shrinks(self) -> bool:
        return isinstance(self.penalty, Shrinking) and self.penalty.alpha > 0

    def given(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        return [name for name in DECLARED if getattr(self, name) is not getattr(Options, name)]

    def per_row(self) -> dict[str, Any]:
        """The options with a value per row that were given, as values or as columns' names."""
        values = self.__dict__
        return {name: values[name] for name in PER_ROW if values[name] is not None}

    def named_columns(self, *kinds: str) -> tuple[str, ...]:
        """The columns that options refer to; with `kinds`, only those of such per-row options."""
        given = self.per_row().items()
        named = (column_names(one) for name, one in given if not kinds or PER_ROW[name] in kinds)
        reserved = (*self.reserved, *(self.absorb or ())) if not kinds or "labels" in kinds else ()
        design = self.survey.columns(*kinds) if self.survey else ()
        reserved += () if kinds else self.auxiliary
        return (*(name for names in named for name in names), *reserved, *design)


DECLARED: dict[str, Declaration] = {
    one.name: one.metadata["declared"] for one in fields(Options) if one.metadata
}
PER_ROW = {name: one.per_row for name, one in DECLARED.items() if one.per_row}
PER_ROW["second_cluster"] = "labels"
_CHECKS = [(name, one.check) for name, one in DECLARED.items() if one.check]


def column_names(given: Any) -> list[str]:
    """The columns that a per-row option names: one, one per class for an offset, or none."""
    if isinstance(given, str):
        return [given]
    is_names = isinstance(given, tuple) and all(isinstance(name, str) for name in given)
    return list(given) if is_names else []


def _check_survey(options: Options) -> None:
    if not options.survey:
        return
    if options.correlation is not None:
        raise DataError(
            f"{option('correlation')} cannot be used with a survey design: a design-based GEE is "
            f"not implemented. Give the clusters as {argument('psu')}."
        )
    for name in ("weights", "strata", "cluster", "cov", "class_weight"):
        if getattr(options, name) is not None:
            why = "that is undefined, as the design sets the weights and the standard errors itself"
            if name == "strata":
                why = "a design-based conditional model is not implemented"
            raise DataError(
                f"{option(name)} cannot be used with a survey design: {why}. Give sampling "
                f"weights, strata and clusters as {argument('weights')}, {argument('strata')} and "
                f"{argument('psu')}."
            )


def _check_strata(options: Options) -> None:
    if options.family and FAMILIES[options.family].is_stratified != (options.strata is not None):
        raise DataError(
            f"{option('family', 'conditional')} and {option('strata')}, the column of matched "
            "sets, go together."
        )


def _check_clusters(options: Options) -> None:
    is_gee, has_clusters = options.correlation is not None, options.cluster is not None
    if is_gee and not has_clusters:
        raise DataError(
            f"{option('correlation')} needs {option('cluster')}, the column that says which "
            "rows are related."
        )
    if options.time is not None and options.correlation != "ar1":
        raise DataError(
            f"{option('time')} is used only by {option('correlation', 'ar1')}. Leave it out."
        )
    for name in ("class_weight", "strata") if is_gee else ():
        if getattr(options, name) is not None:
            raise DataError(
                f"A GEE cannot be fitted with {option(name)}: that is not implemented. Leave out "
                f"either that or {option('correlation')}."
            )
    needs_clusters = options.cov in CLUSTERED_COVARIANCES
    if options.cov and needs_clusters != has_clusters and not (is_gee and options.cov == "model"):
        raise DataError(
            f"{option('cov', options.cov if needs_clusters else 'cluster')} and "
            f"{option('cluster')}, the column of cluster labels, go together."
        )
    if options.second_cluster is not None and (is_gee or options.cov == "CR2"):
        given = option("correlation") if is_gee else option("cov", "CR2")
        raise DataError(
            f"{given} is undefined with clusters in two ways. Leave it out: {option('cluster')} "
            "alone gives valid errors."
        )
    if options.cov == "CR2" and options.class_weight is not None:
        raise DataError(
            f"{option('cov', 'CR2')} is undefined with {option('class_weight')}, since it needs "
            f"the variances of the rows as observed. Leave out {option('cov')}."
        )
    if options.cov == "quasi" and options.class_weight is not None:
        raise DataError(
            f"{option('cov', 'quasi')} is undefined with {option('class_weight')}, since it needs "
            f"the counts as observed. Leave out {option('class_weight')}."
        )
