"""What each kind of inference needs of a model, and what to say when that is lacking."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from logitkit.errors import UnavailableError, warn
from logitkit.estimators.estimator import Estimate
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.training import Training
from logitkit.problem.observations import Observations
from logitkit.text import option, penalty_option


def with_notes(table: pd.DataFrame, notes: Iterable[str | None]) -> pd.DataFrame:
    """Put what a reader must know of `table` in its ``attrs["notes"]``."""
    table.attrs["notes"] = list(dict.fromkeys(filter(None, notes)))
    return table


def why_no_intervals(fitted: Fitted) -> str | None:
    """Say why the covariance, if there is one, does not describe the data as observed."""
    if fitted.facts.class_weighted and not fitted.cov_type.is_robust:
        return fitted.why_no_errors() or (
            "Class weights count rows that were never observed, so intervals and tests would be "
            f"wrong. Refit with {option('cov', 'HC0')}, or without {option('class_weight')}."
        )
    return fitted.why_no_errors()


def why_no_probability_intervals(fitted: Fitted) -> str | None:
    if not fitted.family.has_one_likelihood:
        return (
            "One-vs-rest probabilities mix separate fits whose joint covariance is unknown, so "
            f"they have no standard errors. Refit with {option('family', 'multinomial')}."
        )
    if _is_wholly_separated(fitted):
        return (
            "The classes are completely separated, so every fitted probability is 0 or 1 and has "
            f"no standard error. Refit with a penalty, as in {penalty_option('Firth')}."
        )
    return why_no_intervals(fitted)


def refuse(reason: str | None) -> None:
    if reason:
        raise UnavailableError(reason)


def require_probabilities(fitted: Fitted, what: str) -> None:
    if not fitted.family.has_probabilities:
        raise UnavailableError(
            f"{what} needs each row's probability, which a conditional model does not estimate. "
            "Use `odds_ratios` or `contrast`."
        )


def require_single_fit(fitted: Fitted, what: str) -> None:
    if not fitted.family.has_one_likelihood:
        raise UnavailableError(
            f"{what} needs one likelihood, but a one-vs-rest model is a separate fit for each "
            f"class. Refit with {option('family', 'multinomial')}."
        )


def _is_wholly_separated(fitted: Fitted) -> bool:
    return fitted.facts.separation is not None and fitted.facts.separation.kind == "complete"


def require_overlap(fitted: Fitted, what: str) -> None:
    if _is_wholly_separated(fitted):
        raise UnavailableError(
            f"{what} needs rows that are not predicted perfectly, but the classes are completely "
            "separated. Remove or merge the columns that `separation.status` marks."
        )


def rows_of(fitted: Fitted, training: Training, what: str) -> Observations:
    """The rows of `training`, without the pass that checking them a second time would take."""
    return training.problem.observations or fitted.require_rows(what)


def require_residuals(fitted: Fitted, what: str) -> tuple[Observations, Estimate]:
    """Return the rows and the estimate of a model in which each row has a residual."""
    if fitted.predictor.random:
        raise UnavailableError(
            f"{what} needs independent rows, but random effects tie those of a group together. "
            "Use `plot.random_effects` to find unusual groups, and `evaluate` for calibration."
        )
    for require in (require_probabilities, require_single_fit, require_overlap):
        require(fitted, what)
    training = require_likelihood(fitted, what, or_bounded=True)
    return rows_of(fitted, training, what), training.estimates[0]


def require_likelihood(
    fitted: Fitted, what: str, *, or_firth: bool = False, or_bounded: bool = False
) -> Training:
    """Return the training data of a model that maximises the likelihood of the observed rows."""
    fitted.likelihood_facts(what)
    estimator = fitted.estimator
    if estimator.penalty_noun and not (or_firth and estimator.has_tests):
        raise UnavailableError(
            f"{what} needs a maximum-likelihood fit, but this one has {estimator.penalty_noun}. "
            f"Refit without {option('penalty')}."
        )
    is_held = fitted.facts.active or (fitted.facts.bounds and fitted.facts.separation)
    if is_held and not or_bounded:
        raise UnavailableError(
            f"{what} rests on the chi-squared distribution, which does not hold where a bound "
            f"limits the fit. Use `wald_test` for the other coefficients, or refit without "
            f"{option('bounds')}."
        )
    if fitted.facts.class_weighted:
        raise UnavailableError(
            f"{what} needs the likelihood of the rows as observed, which class weights change. "
            f"Refit without {option('class_weight')}."
        )
    if not fitted.facts.converged:
        raise UnavailableError(
            f"{what} needs a fit that reached its optimum; this one did not. `summary` says why."
        )
    return fitted.require_training(what)


def warn_if_robust(
    fitted: Fitted, what: str, instead: str = "Wald intervals, `contrast` and `wald_test`"
) -> None:
    if fitted.cov_type.is_robust:
        warn(
            f"{what} rests on the likelihood, so it ignores "
            f"{option('cov', fitted.facts.covariance)}. {instead} use that covariance."
        )


def probability_cautions(fitted: Fitted, level: float) -> list[str | None]:
    """What a reader must know of any probability and its interval."""
    separated = (
        "Between the separated classes, other probabilities would fit the data just as well."
        if why_no_probability_intervals(fitted)
        else "The classes are separated, so these are limits in which some probabilities are "
        "exactly 0 or 1. Those have no Wald interval, and add nothing to a standard error although "
        "they are uncertain too. lk.Firth() allows for that."
    )
    weighted = (
        "Class weights were applied, so these probabilities are not those of the observed data."
    )
    notes = separated if fitted.facts.separation else None, weighted * fitted.facts.class_weighted
    return [*notes, fitted.covariance_caution(level)]


def training_features(fitted: Fitted, what: str) -> Any:
    """The predictors of the training rows, copied from any device."""
    features = fitted.require_rows(what).features
    return features.on_host() if hasattr(type(features), "on_host") else features
