"""Tests and intervals from the normal approximation."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from logitkit.arrays import Floats
from logitkit.errors import DataError
from logitkit.inference.covariance import standard_errors
from logitkit.results.fitted import Fitted


def normal_quantile(level: float) -> float:
    """How many standard errors an interval at `level` reaches to each side."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise DataError(f"`level` must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(ndtri(0.5 + level / 2))


def wald_table(fitted: Fitted, level: float = 0.95) -> pd.DataFrame:
    """One row per shown number: estimate, se, z, p, lower, upper."""
    estimates, errors = fitted.estimates[fitted.shown], standard_errors(fitted)[fitted.shown]
    return pd.DataFrame(wald_columns(estimates, errors, level), fitted.shown_index())


def wald_columns(
    estimates: Floats, errors: Floats, level: float, with_tests: bool = True
) -> dict[str, Floats]:
    reach = normal_quantile(level) * errors
    with np.errstate(all="ignore"):
        z = estimates / errors if with_tests else errors + np.nan
    table = {"estimate": estimates, "se": errors, "z": z, "p": 2 * ndtr(-np.abs(z))}
    return table | {"lower": estimates - reach, "upper": estimates + reach}
