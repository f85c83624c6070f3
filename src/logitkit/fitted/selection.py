"""Refit the terms that a lasso chose, without its penalty."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from logitkit.errors import UnavailableError
from logitkit.estimators import estimate
from logitkit.fitted.assemble import assemble, fit_data
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.refit import with_terms, written_terms
from logitkit.problem.data import Data
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem
from logitkit.text import plural
from logitkit.threads import parallel


def refit_chosen(fitted: Fitted) -> Fitted:
    """See `Model.refit`."""
    if not fitted.estimator.is_sparse:
        raise UnavailableError(
            "`refit` is for a lasso, an elastic net or a group lasso, which choose terms. This "
            f"model has {fitted.estimator.penalty_noun or 'no penalty'}."
        )
    problem = fitted.require_training("`refit`").problem
    terms, rows = problem.term_places(), problem.observations
    is_chosen = [bool(fitted.predictor.is_needed[places].any()) for places in terms.values()]
    dropped = [name for name, kept in zip(terms, is_chosen, strict=True) if not kept]
    options = replace(problem.options, penalty=None, is_refit=True)
    if rows and rows.is_table:
        written = list(compress(written_terms(fitted), is_chosen))
        has_intercept = bool(problem.encoder and problem.encoder.intercept)
        if isinstance(options.bounds, Mapping):
            kept = {name: one for name, one in options.bounds.items() if name not in dropped}
            options = replace(options, bounds=kept)
        options = replace(options, intercept=has_intercept)
        result = fit_data(Data.of(with_terms(fitted, rows, written), options))
    else:  # a matrix keeps its width, and a stream is not opened again
        result = _fit_with_zeros(problem, options, dropped)
    caution = (
        f"The selection of {sum(is_chosen):,} of {plural(len(terms), 'term')} was made on these "
        f"same rows, by {fitted.estimator.penalty_noun}. So the effects tend to be too large, the "
        "intervals too narrow and the p-values too small, and validating this model does not "
        "repeat the selection. Confirm it on new rows."
    )
    result.facts.notes.insert(0, caution)
    return result


def _fit_with_zeros(problem: Problem, options: Options, dropped: list[str]) -> Fitted:
    names, places = problem.names(), problem.term_places()
    limits = np.column_stack(problem.bounds())
    limits[[at for term in dropped for at in places[term]]] = 0.0
    bounds = {names[at]: limits[at].tolist() for at in np.flatnonzero(np.isfinite(limits).any(1))}
    family = replace(problem.family, reference=0) if problem.family.is_symmetric else problem.family
    problem = replace(problem, options=replace(options, bounds=bounds), family=family)
    with parallel(options.threads):
        return assemble(*estimate(problem))
