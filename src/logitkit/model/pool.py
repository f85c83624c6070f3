"""`pool`, for data that was imputed elsewhere."""

from collections.abc import Iterable

from logitkit.errors import DataError, emit_warnings
from logitkit.model.model import Model


def pool(models: Iterable[Model]) -> Model:
    """Combine the fits of one model to several completed data sets, by Rubin's rules.

    The models must have the same columns, classes, options and number of rows. If their splines
    have different knots, they are fitted again with those of the first. To impute as well, pass
    ``missing=lk.MultipleImputation()`` to `fit`.
    """
    from logitkit.fitted.pooled import pool_fits

    listed = list(models) if isinstance(models, Iterable) else [models]
    if len(listed) < 2 or not all(isinstance(model, Model) for model in listed):
        raise DataError(
            "Pass two or more fitted models, one for each completed data set, as in "
            "pool([lk.fit(formula, table) for table in completed])."
        )
    pooled = pool_fits([model._fitted for model in listed])
    emit_warnings(pooled.notices)
    return Model(pooled)
