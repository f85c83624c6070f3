"""Fit other terms to the rows of a model, with all its options."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from logitkit.design.design import as_dense
from logitkit.design.device import DeviceMatrix
from logitkit.errors import UnavailableError
from logitkit.estimators import estimate
from logitkit.fitted.assemble import assemble, fit_data
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.imputations import Imputations
from logitkit.formula import parse
from logitkit.formula.arithmetic import QUOTED
from logitkit.formula.expression import Factor
from logitkit.problem.data import Data
from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem
from logitkit.text import in_formula, option
from logitkit.threads import parallel


def written_terms(fitted: Fitted) -> list[str]:
    """The model's terms, in order, as they would be typed in a formula."""
    if (encoder := fitted.predictor.encoder) is None:
        return list(fitted.predictor.variables)
    factors = encoder.structure.factors
    return [":".join(_written(factors[name]) for name in term) for term in encoder.structure.terms]


def _written(factor: Factor) -> str:
    """The name of ``{a / b}`` has lost its braces."""
    bare, previous = re.sub(QUOTED, "", factor.name), ""
    while bare != previous:
        bare, previous = re.sub(r"\([^()]*\)", "", bare), bare
    is_call = re.fullmatch(r"[\w.]+", bare)
    return factor.written if factor.is_column or is_call else f"{{{factor.name}}}"


def refit(fitted: Fitted, terms: Sequence[str], what: str) -> Fitted:
    """Fit `terms`, written as in a formula, and an intercept. `what` needs this, for messages.

    The rows are those that the model used, even if fewer terms would leave more of them complete.
    So a spline gets the same knots, and a category the same levels. No warning is given.
    """
    return refit_rows(
        fitted, lambda rows: with_terms(fitted, rows, terms), what, intercept=True, is_refit=True
    )


def refit_rows(
    fitted: Fitted, change: Callable[[Observations], Observations], what: str, **options: Any
) -> Fitted:
    """Fit the model's rows after a `change`, such as of the formula, and with any other `options`.

    For a pooled model, each completed table is changed and fitted, and the fits are pooled.
    """
    settings = replace(fitted.require_options(what), **options)
    if (imputations := fitted.imputations) is None:
        return fit_data(Data.of(change(fitted.require_rows(what)), settings))
    from logitkit.fitted.pooled import fit_tables

    return fit_tables(Imputations(imputations.m, lambda k: change(imputations.table(k)), settings))


def with_terms(fitted: Fitted, rows: Observations, terms: Sequence[str]) -> Observations:
    """The same `rows`, under a formula of other `terms` and the same groups."""
    response = in_formula(rows.response_name.replace("`", "'"))
    if rows.formula:  # it may be computed, as I(x > 3) is, and new rows must be able to repeat that
        response = rows.formula.response_written
    elif response in terms:  # a column of X may have the default name of y
        response = "`the response`"
    terms = [
        *terms,
        *(rows.formula.random_terms_for(terms) if rows.formula and rows.formula.random else ()),
    ]
    formula = parse(f"{response} ~ {' + '.join(terms) or '1'}")
    if rows.is_table:
        return replace(rows, formula=formula)
    places = {name: place for place, name in enumerate(fitted.predictor.variables)}
    names = [name for name in formula.variables if name in places]
    matrix = rows.features.on_host() if isinstance(rows.features, DeviceMatrix) else rows.features
    frame = pd.DataFrame(as_dense(matrix[:, [places[name] for name in names]]), columns=names)
    return replace(rows, features=frame, formula=formula)


def refit_chosen(fitted: Fitted) -> Fitted:
    """Fit the terms that a lasso chose, without its penalty."""
    if not fitted.estimator.is_sparse:
        raise UnavailableError(
            f"{option('refit')} is for a lasso, an elastic net or a group lasso, which choose "
            f"terms. This model has {fitted.estimator.penalty_noun or 'no penalty'}."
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
    # The dropped columns cannot be removed from a matrix, which must keep its width, or from a
    # stream, which is not opened again. Their coefficients are held at zero instead.
    else:
        result = _fit_with_zeros(problem, options, dropped)

    def select_again(sample: Observations, given: Options) -> Fitted:
        """The `sample` and its options are those of the result, with only the chosen terms."""
        sample = replace(sample, formula=rows.formula if rows else None)
        own = replace(problem.options, family=given.family, progress=False, is_refit=True)
        relearn = fitted.relearn
        return refit_chosen(relearn(sample, own) if relearn else fit_data(Data.of(sample, own)))

    return replace(result, facts=replace(result.facts, selected=True), relearn=select_again)


def _fit_with_zeros(problem: Problem, options: Options, dropped: list[str]) -> Fitted:
    names, places = problem.names(), problem.term_places()
    limits = np.column_stack(problem.bounds())
    limits[[at for term in dropped for at in places[term]]] = 0.0
    bounds = {names[at]: limits[at].tolist() for at in np.flatnonzero(np.isfinite(limits).any(1))}
    family = replace(problem.family, reference=0) if problem.family.is_symmetric else problem.family
    problem = replace(problem, options=replace(options, bounds=bounds), family=family)
    with parallel(options.threads):
        return assemble(*estimate(problem))
