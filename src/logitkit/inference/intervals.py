"""Confidence intervals for the coefficients, by whichever method suits the model."""

import pandas as pd

from logitkit.choices import require_one_of
from logitkit.inference.profile import profile_intervals
from logitkit.inference.wald import wald_table
from logitkit.results.fitted import Fitted


def confidence_intervals(fitted: Fitted, level: float, method: str) -> pd.DataFrame:
    """One row per coefficient, with columns lower and upper."""
    require_one_of("method", method, ("wald", "profile"))
    if method == "wald":
        table = wald_table(fitted, level)[["lower", "upper"]]
    else:
        table = pd.DataFrame(
            profile_intervals(fitted, level), fitted.shown_index(), ["lower", "upper"]
        )
        training = fitted.require_training("A profile likelihood")
        if training.estimates[0].uncorrected:  # this intercept maximises no penalised likelihood
            intercepts = fitted.shown % fitted.predictor.coef.shape[1] == 0
            table[intercepts] = wald_table(fitted, level).loc[intercepts, ["lower", "upper"]]
    return table.iloc[: len(table) - len(fitted.predictor.cutpoints)]
