"""`compare`, for choosing between fitted models."""

from logitkit.errors import DataError
from logitkit.lazy import pd
from logitkit.model.model import Model


def compare(*models: Model) -> "pd.DataFrame":
    """Set models of the same rows side by side: one row each, with `aic` and `bic`.

    Where a model and the one before it are nested, in either order, `df`, `lr` and `p` are the
    likelihood-ratio test between them. With robust errors, `wald` and `wald_p` are the Wald test
    that uses the larger model's. Models of different rows are refused.
    """
    from logitkit.display.frames import noted
    from logitkit.inference.anova import comparison_table

    if len(models) < 2 or not all(isinstance(model, Model) for model in models):
        raise DataError("Pass two or more fitted models, as in compare(small, large).")
    return noted(comparison_table([model._fitted for model in models]))
