"""Confidence intervals for the coefficients, by whichever method suits the model."""

import pandas as pd

from logitkit.errors import require_one_of
from logitkit.fitted.fitted import PROFILE_LIMITS, SAVED_LEVEL, Fitted
from logitkit.inference.profile import profile_intervals, profile_p_values
from logitkit.inference.wald import wald_table

METHODS = ("wald", "profile")
# Above this many multiplications, profile intervals take too long to give without being asked.
PROFILE_WORK = 2e9


def prefers_profile(fitted: Fitted, level: float = SAVED_LEVEL) -> bool:
    """Wald intervals are poor for the small or separated samples that Firth's method is for."""
    is_preferred = fitted.estimator.prefers_profile and not fitted.family.has_relative_scores
    is_saved = level == SAVED_LEVEL and PROFILE_LIMITS in fitted.cache
    return is_preferred and (is_saved or fitted.has_training)


def usual_method(fitted: Fitted, level: float = SAVED_LEVEL) -> str:
    is_quick = fitted.facts.nobs * len(fitted.shown) ** 3 <= PROFILE_WORK
    is_quick &= fitted.has_rows or not fitted.has_training
    return (
        "profile"
        if prefers_profile(fitted, level) and is_quick and not fitted.facts.class_weighted
        else "wald"
    )


def keep_profile(fitted: Fitted) -> None:
    """Compute the profile that the summary shows, for a saved model to show it too."""
    if fitted.has_training and usual_method(fitted) == "profile":
        limits = confidence_intervals(fitted, SAVED_LEVEL, "profile")
        fitted.cache[PROFILE_LIMITS] = limits.to_numpy()
        profile_p_values(fitted)


def confidence_intervals(fitted: Fitted, level: float, method: str) -> pd.DataFrame:
    """One row per coefficient, with columns lower and upper."""
    require_one_of("method", method, METHODS)
    count = len(fitted.shown) - len(fitted.predictor.cutpoints)
    if method == "wald":
        return wald_table(fitted, level)[["lower", "upper"]].iloc[:count]
    limits = profile_intervals(fitted, level)
    table = pd.DataFrame(limits, fitted.shown_index()[:count], ["lower", "upper"])
    # A corrected intercept maximises no penalised likelihood. Saved limits allow for that already.
    if (
        fitted.has_training
        and fitted.require_training("", reads_rows=False).estimates[0].uncorrected
    ):
        intercepts = fitted.shown % fitted.predictor.coef.shape[1] == 0
        table[intercepts] = wald_table(fitted, level).loc[intercepts, ["lower", "upper"]]
    return table
