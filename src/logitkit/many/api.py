"""`fit_many`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from logitkit.arrays import Integers
from logitkit.choices import Firth
from logitkit.display.frames import ResultFrame
from logitkit.errors import DataError, require_one_of
from logitkit.estimators.covariance import quantile
from logitkit.formula import parse
from logitkit.limits import MANY_FITS, MANY_FITS_ROWS
from logitkit.many.batches import fit_each_column, fit_each_group
from logitkit.many.request import Request
from logitkit.many.single import SingleFits
from logitkit.many.table import ADJUSTMENTS, FAILED, Results
from logitkit.problem.options import Options
from logitkit.progress import progress_bar
from logitkit.text import as_given, option, penalty_option, plural
from logitkit.threads import parallel


def fit_many(
    formula: str,
    data: Any,
    *,
    by: Any = None,
    each: Any = None,
    adjust: str = "holm",
    level: float = 0.95,
    fallback: Firth | None = None,
    **options: Any,
) -> ResultFrame:
    """Fit one model for each group of rows, or for each of many columns added one at a time.

    Every fit is the one that `fit` would make, and none can stop the others. The table has the
    columns of `by`, then `term`, `coef`, `se`, `lower`, `upper`, `p`, `p_adjusted`, `nobs`,
    `status` and `note`. With `each` it has only the added terms, and says which `column` each is
    from. A multinomial model adds `class`. A smooth has one row, with the p-value of its curve.

    A `status` is ok, aliased, separated, one class, no rows, not converged or failed, which means
    that `fit` would refuse those rows. A fit with Firth's estimates still says separated or one
    class. A fault in the whole table, such as a misspelt name, is refused before any fit.

    Args:
        formula: The model or, with `each`, the response and the covariates that all fits share.
            A ``.`` leaves out the columns that `by` and `each` name.
        data: A table in memory, or the path of a file.
        by: The name of the column of groups, a list of names, or a label for each row. A
            name that the table itself uses gets a prefix, as in `by_status`.
        each: A list of the names of columns, or a matrix or a table with the rows of `data`. A
            NumPy matrix is read in place, whatever its type, and a sparse one is converted to CSC.
            A matrix's terms are named ``each[0]``, ``each[1]`` and so on.
        adjust: How `p_adjusted` allows for the number of fits: ``"holm"``, ``"bonferroni"``,
            ``"fdr"`` (Benjamini and Hochberg) or ``"none"``. A row without a p-value is not
            counted.
        level: The level of the intervals.
        fallback: With ``lk.Firth()``, a fit that is separated or has one class gets Firth's
            estimates. For those of every fit, pass it as `penalty`.
        **options: Any options of `fit`.
    """
    settings = Options.from_keywords(options)
    require_one_of("adjust", adjust, tuple(ADJUSTMENTS))
    quantile(level)
    _check_fallback(fallback, settings)
    with parallel(settings.threads):
        request = Request.of(parse(formula), data, by, each, settings)
        count = request.shape[0] * request.shape[1]
        _check_size(count, MANY_FITS, "fits")
        single = SingleFits(request, level, fallback)
        if request.added is None:
            _check_size(count * len(single.blank_terms().names), MANY_FITS_ROWS, "rows of results")
        results = Results(count)
        with progress_bar(settings.progress, "Fitting", count) as advance:
            for fit, rows in _left_by_the_core(single, results, advance):
                single.record(results, fit, rows)
                advance(1)
    if (results.status == FAILED).all():
        raise DataError(f"No fit could be made. In the first: {results.notes[0]}")
    return results.table(request, adjust, level, _notes(single, fallback))


def _left_by_the_core(
    single: SingleFits, results: Results, advance: Callable[[int], None]
) -> Iterator[tuple[int, Integers | None]]:
    """Let the core record the fits that it can, and yield the number and rows of each other."""
    request = single.request
    groups, columns = request.shape
    if request.added is None:
        chosen = fit_each_group(single, results, advance)
    else:
        chosen = np.arange(groups)
    if not len(chosen):
        return
    order, starts = request.groups.sorted_rows() if request.groups else (None, None)
    for group in chosen.tolist():
        rows = None if order is None or starts is None else order[starts[group] : starts[group + 1]]
        first, places = group * columns, [0]
        if request.added is not None:
            places = fit_each_column(single, results, advance, first, rows).tolist()
        for place in places:
            yield first + place, rows


def _check_fallback(fallback: Any, options: Options) -> None:
    if fallback is None:
        return
    if not isinstance(fallback, Firth):
        raise DataError(f"`fallback` must be lk.Firth() or None, not {as_given(fallback)}.")
    if options.penalty is not None:
        raise DataError(
            f"{option('fallback')} is for fits without a penalty. Give only that, or "
            f"{penalty_option('Firth')} for Firth's estimates of every fit."
        )


def _check_size(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise DataError(
            f"That would be {count:,} {what}, and the limit is {limit:,}. Split the groups or the "
            "columns among several calls."
        )


def _notes(single: SingleFits, fallback: Firth | None) -> list[str]:
    request, family = single.request, single.whole.family
    odds = family.describe_odds()
    if request.options.trials is not None:
        odds = f"a trial {'' if family.event else 'not '}being counted by {family.response}"
    notes = [f"Coefficients are log-odds of {odds}."]
    if isinstance(request.options.penalty, Firth):
        notes.append("Every fit has Firth's penalty.")
    if fallback:
        notes.append("A fit that is separated or has one class has Firth's penalty.")
    if request.groups and (lacking := int(np.count_nonzero(request.groups.codes < 0))):
        notes.append(f"{plural(lacking, 'row')} without a group went into no fit.")
    return notes
