"""Which options cannot go together, or with a stream, random terms or a family."""

from __future__ import annotations

from typing import TYPE_CHECKING

from logitkit.choices import AnyPrior, Shrinking
from logitkit.errors import DataError
from logitkit.families import FAMILIES
from logitkit.families.family import Family
from logitkit.limits import CR2_NUMBERS
from logitkit.problem.survey import argument
from logitkit.text import option, penalty_option, preview

if TYPE_CHECKING:
    from logitkit.problem.options import Options

CLUSTERED_COVARIANCES = ("cluster", "CR2")
NOT_WITH_GEE = ("penalty", "solver", "class_weight", "strata", "bounds")
NOT_WITH_SURVEY = ("correlation", "weights", "strata", "cluster", "cov", "class_weight")
# Any other option is refused beside random effects, so that a new one cannot be ignored silently.
WITH_RANDOM_TERMS = {
    *("family", "event", "reference", "order", "weights", "offset", "trials", "missing"),
    *("intercept", "quadrature", "penalty", "tol", "max_iter", "threads", "progress"),
}


def check_together(options: Options) -> None:
    """Refuse options that contradict each other, whatever the data is."""
    for name in NOT_WITH_SURVEY if options.survey else ():
        if getattr(options, name) is not None:
            raise DataError(
                f"{option(name)} cannot be used with a survey design, which sets the weights "
                "and the standard errors itself. Give sampling weights, strata and clusters as "
                f"{argument('weights')}, {argument('strata')} and {argument('psu')}."
            )
    _check_clusters(options)
    if options.family and FAMILIES[options.family].is_stratified != (options.strata is not None):
        raise DataError(
            f"{option('family', 'conditional')} and {option('strata')}, the column of matched "
            "sets, go together."
        )
    if options.bounds is not None and (
        options.solver or not isinstance(options.penalty, Shrinking | AnyPrior | None)
    ):
        raise DataError(
            f"{option('bounds')} are for maximum likelihood, ridge, lasso, elastic net and priors, "
            "with the automatic solver. They are not implemented for Firth's penalty, random "
            "effects or a working correlation."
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
    for name in NOT_WITH_GEE if is_gee else ():
        if getattr(options, name) is not None:
            raise DataError(
                f"A GEE cannot be fitted with {option(name)}. Leave out either that or "
                f"{option('correlation')}."
            )
    needs_clusters = options.cov in CLUSTERED_COVARIANCES
    if options.cov and needs_clusters != has_clusters and not (is_gee and options.cov == "model"):
        raise DataError(
            f"{option('cov', options.cov if needs_clusters else 'cluster')} and "
            f"{option('cluster')}, the column of cluster labels, go together."
        )
    if options.cov == "CR2" and options.class_weight is not None:
        raise DataError(
            f"{option('cov', 'CR2')} needs the variances of the rows as observed, which "
            f"{option('class_weight')} changes. Leave out {option('cov')}."
        )
    if options.cov == "quasi" and options.class_weight is not None:
        raise DataError(
            f"{option('cov', 'quasi')} needs the counts as observed, which "
            f"{option('class_weight')} changes. Use {option('cov', 'HC0')}."
        )


def check_cr2_size(clusters: int, coefficients: int) -> None:
    if clusters * coefficients**2 > CR2_NUMBERS:
        raise DataError(
            f"{option('cov', 'CR2')} is limited to {CR2_NUMBERS:,} clusters times squared "
            f"coefficients, and there are {clusters:,} clusters and {coefficients:,} coefficients. "
            f"Leave out {option('cov')}: {option('cluster')} alone gives valid errors."
        )


def check_streamable(options: Options) -> None:
    """Refuse the options that need the rows in memory."""
    if options.strata is not None:
        raise DataError(
            "A conditional model needs all the rows of a stratum together, so it cannot be "
            f"streamed or run on Dask. Read the data into memory, or leave out {option('strata')}."
        )
    if options.survey is not None:
        raise DataError(
            "A survey's design is read from the whole sample at once, so it cannot be streamed or "
            "run on Dask. Read the data into memory."
        )
    if options.imputation:
        raise DataError(
            "Multiple imputation goes through the rows hundreds of times, so it cannot be streamed "
            "or run on Dask. Read the data into memory."
        )
    if options.correlation is not None or options.cov == "CR2":
        given = option("correlation") if options.correlation else option("cov", "CR2")
        raise DataError(
            f"{given} needs all the rows of a cluster together, so the data cannot be streamed or "
            f"on Dask. Read it into memory, or use {option('cluster')} alone."
        )
    if options.solver is not None:
        raise DataError(
            "lk.GradientDescent would read all the data at every iteration. Leave out `solver`, "
            "and the exact fit takes a few reads."
        )


def check_problem(options: Options, is_in_memory: bool) -> None:
    """Refuse, before any row is read, options that the formula or a single fit cannot take."""
    if options.has_random_terms:
        _check_random_terms(options, is_in_memory)
    elif options.quadrature is not None:
        raise DataError(
            f"{option('quadrature')} is for a formula with a random term, such as (1 | site). "
            "Add one, or leave it out."
        )
    if options.imputation:
        raise DataError(
            "Multiple imputation pools standard errors, so it goes with `fit`, and not with a path "
            f"or the tuning of a penalty. For those, pass {option('missing', 'impute')}."
        )


def _check_random_terms(options: Options, is_in_memory: bool) -> None:
    if not is_in_memory:
        raise DataError(
            "Random effects need all the rows of a group together, so they cannot be streamed or "
            "run on Dask. Read the data into memory, or drop the random terms and pass "
            f"{option('cluster')}."
        )
    if not isinstance(options.penalty, AnyPrior | None):
        raise DataError(
            "Random effects cannot go with a penalty other than a prior, nor with `fit_path` or "
            "`cross_validate`. Leave out the penalty or the random terms, or use "
            f"{penalty_option('StudentTPrior')}. To cross-validate this model by group, fit it and "
            "call validate('cv')."
        )
    for name in options.given():
        if name not in WITH_RANDOM_TERMS and not (name == "cov" and options.cov == "model"):
            why = " They already allow for the groups." * (name in ("cluster", "cov", "strata"))
            raise DataError(
                f"{option(name)} cannot go with random effects.{why} Leave out either it or "
                "the terms with a |."
            )


def check_family(options: Options, family: Family) -> None:
    """Refuse the options that this family lacks, once the labels have decided it."""
    if family.has_threshold:
        return
    if options.correlation is not None or options.cov == "CR2":
        given = option("correlation") if options.correlation else option("cov", "CR2")
        raise DataError(
            f"{given} is for a binary response, but this model is {family.name}. Leave it out: "
            f"{option('cluster')} alone gives valid errors."
        )
    if options.cov == "quasi":
        raise DataError(
            f"{option('cov', 'quasi')} is for binomial counts, but this model is {family.name}. "
            f"Use {option('cov', 'HC0')}, or {option('cluster')} if rows are related."
        )
    if options.has_random_terms:
        raise DataError(
            f"Random effects are for two classes, but this is a {family.name} model of "
            f"{preview(family.classes)}. Set one class against the rest, as in "
            f"I(y == {family.classes[-1]!r}), or drop the random terms and pass "
            f"{option('cluster')}."
        )
    if options.class_weight is not None and family.is_stratified:
        raise DataError(f"{option('class_weight')} has no meaning in a conditional model.")
