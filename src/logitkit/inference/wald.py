"""Tests and intervals from the normal approximation."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from logitkit.arrays import Floats
from logitkit.estimators.covariance import quantile
from logitkit.fitted.fitted import Fitted


def wald_table(fitted: Fitted, level: float = 0.95) -> pd.DataFrame:
    """One row per shown number: estimate, se, z, p, lower, upper."""
    estimates, errors = fitted.estimates[fitted.shown], fitted.standard_errors()[fitted.shown]
    return pd.DataFrame(wald_columns(estimates, errors, level), fitted.shown_index())


def wald_columns(
    estimates: Floats, errors: Floats, level: float, with_tests: bool = True
) -> dict[str, Floats]:
    reach = quantile(level) * errors
    with np.errstate(all="ignore"):
        z = estimates / errors if with_tests else errors + np.nan
    table = {"estimate": estimates, "se": errors, "z": z, "p": 2 * ndtr(-np.abs(z))}
    return table | {"lower": estimates - reach, "upper": estimates + reach}
