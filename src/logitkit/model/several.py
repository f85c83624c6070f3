"""Functions of several fitted models: `compare` and `pool`."""

from collections.abc import Iterable

from logitkit.errors import DataError, emit_warnings
from logitkit.lazy import pd
from logitkit.model.model import Model


def compare(*models: Model) -> "pd.DataFrame":
    """Set models of the same rows side by side: one row each, with `aic` and `bic`.

    Where a model and the one before it are nested, in either order, `df`, `lr` and `p` are the
    likelihood-ratio test between them. With clusters or overdispersion the test is Wald's F in
    the larger model: `df`, `f`, `df_denominator` and `p`. A plain sandwich named in `cov` leaves
    `p` as in R, and adds its own test as `wald_p`. Models of different rows are refused.
    """
    from logitkit.display.frames import ResultFrame
    from logitkit.inference.comparison import comparison_table

    if len(models) < 2 or not all(isinstance(model, Model) for model in models):
        raise DataError("Pass two or more fitted models, as in compare(small, large).")
    table = comparison_table([model._fitted for model in models])
    untested = [name for name in table if table[name].isna().all()]
    return ResultFrame.of(table, title="Comparison of models", index="model", hidden=untested)


def pool(models: Iterable[Model]) -> Model:
    """Combine the fits of one model to several completed data sets, by Rubin's rules.

    The models must have the same columns, classes, options and number of rows. If their splines
    have different knots, they are fitted again with those of the first. To impute as well, pass
    ``missing=lk.MultipleImputation()`` to `fit`.

    The pooled model's `validate` takes the cells that differ between the data sets as the gaps. It
    needs five or more data sets, with their rows in the same order.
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
