"""Generalised variance inflation factors (Fox and Monette), as R's car package computes them."""

import numpy as np
import pandas as pd
from scipy.linalg import null_space, solve_triangular

from logitkit.arrays import Floats, Integers
from logitkit.errors import UnavailableError
from logitkit.estimators.covariance import CovarianceType
from logitkit.fitted.fitted import Fitted
from logitkit.formula.layout import Term
from logitkit.inference.conditions import refuse, require_overlap
from logitkit.inference.noted import NotedFrame
from logitkit.inference.recession import CANCELLED, Recession, recession
from logitkit.inference.terms import in_every_class, is_estimated, model_terms, stack_fits


def inflation_factors(fitted: Fitted) -> pd.DataFrame:
    if not fitted.estimator.has_tests:
        raise UnavailableError(
            f"`vif` describes unpenalised estimates, but this fit has "
            f"{fitted.estimator.penalty_noun}. Refit without `penalty`."
        )
    require_overlap(fitted, "`vif`")
    refuse(fitted.why_no_errors())
    if not fitted.cov_type.is_robust:
        root = fitted.covariance().require_root()
    else:  # collinearity is a property of the columns, whichever errors were asked for
        training = fitted.require_training("`vif` of a robust fit")
        root = CovarianceType().compute(fitted.estimator, training.estimates).require_root()
    if (cone := recession(fitted)) and not cone.is_exact:
        raise UnavailableError(
            "`vif` of this separated model needs the training data of a single fit. Remove or "
            "merge the columns that `separation.status` marks, and fit again."
        )
    terms, scores = model_terms(fitted), fitted.family.estimated_scores
    is_split = not fitted.family.has_one_likelihood
    fits = np.split(scores, len(scores) if is_split else 1)
    table = stack_fits(fitted, [_table(fitted, terms, root, part, cone) for part in fits])
    exact = "An infinite factor marks terms that depend on each other exactly: see `aliased_with`."
    limit = "The classes are separated. Terms with a coefficient that is not finite have no factor."
    notes = [exact if np.isinf(table["gvif"]).any() else None, limit if cone else None]
    return NotedFrame.of(table, notes)


def _table(
    fitted: Fitted, terms: list[Term], root: Floats, scores: Integers, cone: Recession | None
) -> pd.DataFrame:
    estimated, is_finite = is_estimated(fitted), fitted.is_finite
    groups = [in_every_class(fitted, t.positions[estimated[t.positions]], scores) for t in terms]
    df, factors = [len(group) for group in groups], np.full(len(terms), np.nan)
    unbounded = [group for group in groups if not is_finite[group].all()]
    groups = [group if is_finite[group].all() else group[:0] for group in groups]
    if sum(sizes := [len(group) for group in groups]):
        rows = root[np.concatenate(groups)]
        if cone and unbounded:  # the other terms are adjusted for what is finite in these
            places = np.concatenate(unbounded)
            rows = np.vstack(
                [rows, null_space(cone.directions[places].T, CANCELLED).T @ root[places]]
            )
        # The factor is det(V_tt) det(inv(V)_tt). Roots of both keep the digits that V would lose.
        upper = _triangle((rows / np.linalg.norm(rows, axis=1, keepdims=True)).T)
        inverse = solve_triangular(upper, np.eye(len(upper)))
        for place, own in enumerate(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])):
            if len(own):
                factors[place] = np.exp(_log_volume(upper[:, own]) + _log_volume(inverse[own].T))
    factors[_entangled(fitted, terms)] = np.inf
    index = pd.Index([term.name for term in terms], name="term")
    return pd.DataFrame({"gvif": factors, "df": df}, index)


def _triangle(columns: Floats) -> Floats:
    return np.asarray(np.linalg.qr(columns, mode="r"))


def _log_volume(columns: Floats) -> float:
    """The log-determinant of ``columns.T @ columns``."""
    return float(2 * np.log(np.abs(_triangle(columns).diagonal())).sum())


def _entangled(fitted: Fitted, terms: list[Term]) -> list[int]:
    """The terms that share an exact dependency with another term."""
    names = fitted.predictor.names
    owner = {names[column]: place for place, term in enumerate(terms) for column in term.positions}
    relations = (
        {owner[name] for name in (own, *parts) if name in owner}
        for own, parts in fitted.facts.aliased.items()
    )
    return [place for relation in relations if len(relation) > 1 for place in relation]
