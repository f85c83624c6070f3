"""`compare`, for choosing between fitted models."""

import pandas as pd

from logitkit.errors import DataError
from logitkit.inference.comparison import comparison_table
from logitkit.inference.conditions import warn_if_robust
from logitkit.model.model import Model


def compare(*models: Model) -> pd.DataFrame:
    """Set models of the same rows side by side: one row each, with `aic` and `bic`.

    Where a model and the one before it are nested, in either order, `df`, `lr` and `p` are the
    likelihood-ratio test between them. With robust errors, `wald` and `wald_p` are the Wald test
    that uses the larger model's. Models of different rows are refused.
    """
    if len(models) < 2 or not all(isinstance(model, Model) for model in models):
        raise DataError("Pass two or more fitted models, as in compare(small, large).")
    fits = [model._fitted for model in models]
    table = comparison_table(fits)
    robust = max(fits, key=lambda fitted: fitted.cov_type.is_robust)
    warn_if_robust(robust, "The `p` of `compare`", "`wald` and `wald_p`")
    return table
