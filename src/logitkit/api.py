"""`fit`, the one way in."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from logitkit.choices import AnyPenalty, GradientDescent
from logitkit.fitting.options import Options
from logitkit.model import Model
from logitkit.results.assemble import give
from logitkit.results.run import fit_problem, with_problem


def fit(
    formula: Any,
    data: Any = None,
    *,
    family: str | None = None,
    event: Any = None,
    reference: Any = None,
    order: Sequence[Any] | None = None,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    strata: Any = None,
    cluster: Any = None,
    penalty: AnyPenalty | None = None,
    cov: str | None = None,
    missing: str = "drop",
    solver: GradientDescent | None = None,
    intercept: bool = True,
    class_weight: Mapping[Any, float] | str | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Model:
    """Fit a logistic regression, as ``fit("y ~ a + b", table)`` or ``fit(X, y)``.

    The table is a pandas or polars frame, an Arrow table, a dict of columns or the path of a
    file. `X` is an array, a SciPy sparse matrix or a table. Neither is ever modified.

    Args:
        formula: A formula, or `X`.
        data: The table, or `y`.
        family: ``"binary"``, ``"multinomial"``, ``"one-vs-rest"``, ``"ordinal"`` or
            ``"conditional"``. By default it follows from the labels and from `strata`.
        event: The class that a binary model is about. By default, the last.
        reference: The class that a multinomial model compares with. By default, the first.
        order: The classes from lowest to highest, if sorting them would not give that.
        weights: How many times each row occurred. This and the next four options take a
            column name or an array.
        offset: A known part of the log-odds. With a score per class it is added to all but the
            reference class, or has a column (or is a list with a name) for each class.
        trials: For grouped counts, the size of each group; the response counts its events.
        strata: The matched sets of a conditional model.
        cluster: Groups of related rows, for cluster-robust standard errors.
        penalty: `Ridge`, `Lasso`, `ElasticNet`, `Firth`, `NormalPrior` or `StudentTPrior`.
        cov: ``"model"`` (the default without `cluster`), ``"HC0"``, ``"HC1"``, ``"HC3"`` or
            ``"cluster"``.
        missing: ``"drop"`` incomplete rows, raise an ``"error"``, or ``"impute"`` predictors
            with their median or a level of their own.
        solver: `GradientDescent`, to use that instead of the automatic choice.
        intercept: Whether the model has one.
        class_weight: ``"balanced"``, or a weight for each class.
        tol: The distance from the optimum that counts as converged, in standard errors (0.01).
            Small problems go on to full precision regardless.
        max_iter: The most iterations to try.
        threads: By default, as many as BLAS may use. The result does not depend on it.
        progress: Whether to show progress on standard error.
    """
    options = Options(
        family,
        event,
        reference,
        order,
        weights,
        offset,
        trials,
        strata,
        cluster,
        penalty,
        cov,
        missing,
        solver,
        bool(intercept),
        class_weight,
        tol,
        max_iter,
        threads,
        progress,
    )
    fitted, notices = with_problem(formula, data, options, partial(fit_problem, options=options))
    give(notices)
    return Model(fitted)
