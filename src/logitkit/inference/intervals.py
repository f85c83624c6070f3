"""Confidence intervals for the coefficients, by whichever method suits the model."""

import pandas as pd

from logitkit.choices import require_one_of
from logitkit.inference.conditions import has_class_weights
from logitkit.inference.profile import profile_intervals
from logitkit.inference.wald import wald_table
from logitkit.results.fitted import Fitted

METHODS = ("wald", "profile")
# Above this many multiplications, profile intervals take too long to give without being asked.
PROFILE_WORK = 2e9


def prefers_profile(fitted: Fitted) -> bool:
    """Wald intervals are poor for the small or separated samples that Firth's method is for."""
    is_binary = fitted.predictor.outcome.family != "multinomial"
    return fitted.facts.method == "firth" and is_binary and fitted.training is not None


def usual_method(fitted: Fitted) -> str:
    is_quick = fitted.facts.nobs * len(fitted.shown) ** 3 <= PROFILE_WORK
    is_quick &= not (fitted.training and fitted.training.problem.source.is_remote)
    return (
        "profile"
        if prefers_profile(fitted) and is_quick and not has_class_weights(fitted)
        else "wald"
    )


def confidence_intervals(fitted: Fitted, level: float, method: str) -> pd.DataFrame:
    """One row per coefficient, with columns lower and upper."""
    require_one_of("method", method, METHODS)
    count = len(fitted.shown) - len(fitted.predictor.cutpoints)
    if method == "wald":
        return wald_table(fitted, level)[["lower", "upper"]].iloc[:count]
    limits = profile_intervals(fitted, level)
    table = pd.DataFrame(limits, fitted.shown_index()[:count], ["lower", "upper"])
    training = fitted.require_training("A profile likelihood")
    if training.estimates[0].uncorrected:  # this intercept maximises no penalised likelihood
        intercepts = fitted.shown % fitted.predictor.coef.shape[1] == 0
        table[intercepts] = wald_table(fitted, level).loc[intercepts, ["lower", "upper"]]
    return table
