"""Diagnostics: the influence and residuals of each row, and the collinearity of each term."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import null_space, solve_triangular
from scipy.special import xlogy

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.block import Block
from logitkit.design.layout import Layout
from logitkit.errors import UnavailableError
from logitkit.estimators.covariance import CovarianceType, parameter_root
from logitkit.estimators.deletion import Deletions, deletions
from logitkit.estimators.estimator import Estimate
from logitkit.families.binary import BinaryLikelihood
from logitkit.families.likelihood import logistic
from logitkit.families.multinomial import MultinomialLikelihood, softmax
from logitkit.families.ordinal import class_probabilities
from logitkit.fitted.fitted import Fitted
from logitkit.formula.column_coding import Term
from logitkit.inference.conditions import (
    refuse,
    require_likelihood,
    require_overlap,
    require_probabilities,
    require_single_fit,
    rows_of,
    with_notes,
)
from logitkit.inference.probabilities import pushed
from logitkit.inference.recession import CANCELLED, Recession, recession
from logitkit.inference.terms import in_every_class, is_estimated, model_terms, stack_fits
from logitkit.problem.observations import Observations
from logitkit.threads import parallel

WHOLE_ROWS = "Each row is left out with all its weight, so it stands for all its copies together."
SETTLED = (
    "The classes are separated. A row that is predicted perfectly has no residual, moves no finite "
    "coefficient, and has a leverage that the data does not determine."
)


def influence_table(fitted: Fitted) -> pd.DataFrame:
    labels, estimate, root = _prepared(fitted, "`influence`")
    function = partial(_diagnostics, estimate, root)
    with parallel():
        values = np.vstack(estimate.objective.source.reduce(function))
    return _noted(fitted, pd.DataFrame(values, labels, ["hat", "cooks", "pearson", "deviance"]))


def dfbetas_table(fitted: Fitted) -> pd.DataFrame:
    labels, estimate, root = _prepared(fitted, "`dfbetas`")
    reported = estimate.mapping.report(root.T)[:, fitted.shown]
    errors = np.where(fitted.is_finite[fitted.shown], np.linalg.norm(reported, axis=0), np.nan)

    def changes(block: Block) -> list[Floats]:
        return [part.steps @ (-reported / errors) for part in _whole_rows(estimate, root, block)]

    with parallel():
        values = np.vstack(estimate.objective.source.reduce(changes))
    return _noted(fitted, pd.DataFrame(values, labels, fitted.shown_index()))


def _noted(fitted: Fitted, table: pd.DataFrame) -> pd.DataFrame:
    weighted = WHOLE_ROWS if "weights" in fitted.facts.columns else None
    return with_notes(table, [weighted, SETTLED if fitted.facts.separation else None])


def row_labels(observations: Observations) -> "pd.Index[Any]":
    """The rows used, by their labels in the user's frame, or else by their positions."""
    if isinstance(observations.features, pd.DataFrame):
        return observations.features.index
    positions = observations.positions
    return pd.RangeIndex(observations.rows) if positions is None else pd.Index(positions)


def _prepared(fitted: Fitted, what: str) -> tuple["pd.Index[Any]", Estimate, Floats]:
    require_probabilities(fitted, what)
    require_single_fit(fitted, what)
    require_overlap(fitted, what)
    training = require_likelihood(fitted, what)
    labels, estimate = row_labels(rows_of(fitted, training, what)), training.estimates[0]
    with parallel():
        return labels, estimate, parameter_root(fitted.estimator, estimate)


def _whole_rows(estimate: Estimate, root: Floats, block: Block) -> Iterator[Deletions]:
    likelihood, parameters = estimate.objective.likelihood, estimate.solution.parameters
    return deletions(likelihood, parameters, root, block, block.row_weights())


def _diagnostics(estimate: Estimate, root: Floats, block: Block) -> list[Floats]:
    tables = []
    for rows, leverage, steps in _whole_rows(estimate, root, block):
        cooks = np.square(steps).sum(axis=1) / estimate.rank
        tile = block.take(rows)
        observed, expected = shares(estimate, tile)
        pearson, deviance = _residuals(estimate, tile, observed, expected)
        leverage[is_settled(estimate, tile, expected)] = np.nan
        tables.append(np.column_stack([leverage, cooks, pearson, deviance]))
    return tables


def shares(estimate: Estimate, block: Block) -> tuple[Floats, Floats]:
    """Return rows x classes: the shares observed, and those fitted. An event comes second."""
    likelihood, parameters = estimate.objective.likelihood, estimate.solution.parameters
    if isinstance(likelihood, BinaryLikelihood):
        event, absence = logistic(likelihood.link(block, parameters))
        observed = np.column_stack([1 - block.response, block.response])
        return observed, np.column_stack([absence, event])
    if isinstance(likelihood, MultinomialLikelihood):
        expected = softmax(likelihood.link(block, parameters))
    else:
        expected = class_probabilities(OrdinalLinks.of(estimate, estimate.mapping.layout)(block))
    observed = np.eye(expected.shape[1])[block.response]
    return observed, np.maximum(expected, np.finfo(float).tiny)


class OrdinalLinks(NamedTuple):
    """Gives a block's rows x cutpoints: the log-odds of being at or below each, or their limits."""

    coef: Floats
    cutpoints: Floats
    direction: tuple[Floats, Floats] | None  # of both, if the classes are separated

    @classmethod
    def of(cls, estimate: Estimate, layout: Layout) -> "OrdinalLinks":
        """`layout` is that of the blocks: the estimate's, or one without its extra columns."""
        own, limit = estimate.mapping.layout, estimate.limit
        cuts = [-estimate.objective.likelihood.extra]
        coef, cutpoints = np.split(estimate.solution.parameters, cuts)
        coef = coef if layout is own else own.original(coef)
        if limit is None:
            return cls(coef, cutpoints, None)
        slopes, ends = np.split(limit.direction, cuts)
        return cls(coef, cutpoints, (layout.to_design(slopes), ends))

    def __call__(self, block: Block) -> Floats:
        scores = block.design.scores(self.coef) + (0.0 if block.offset is None else block.offset)
        links: Floats = self.cutpoints - scores[:, None]
        if self.direction is None:
            return links
        along = self.direction[1] - block.design.scores(self.direction[0])[:, None]
        return np.maximum.accumulate(pushed(links, along), axis=1)


def is_settled(estimate: Estimate, block: Block, expected: Floats) -> Mask:
    """Mark the rows that a separated fit predicts perfectly."""
    if estimate.limit is None:
        return np.zeros(len(expected), bool)
    if isinstance(estimate.objective.likelihood, BinaryLikelihood):
        return np.asarray(block.row_weights() == 0)
    return np.asarray(expected.max(axis=1) == 1)


def _residuals(
    estimate: Estimate, block: Block, observed: Floats, expected: Floats
) -> tuple[Floats, Floats]:
    """Pearson and deviance residuals. With more than two classes they have no sign."""
    pearson = (np.square(observed - expected) / expected).sum(axis=1)
    deviance = 2 * np.maximum(xlogy(observed, observed / expected).sum(axis=1), 0.0)
    signs = np.ones(len(observed))
    if isinstance(estimate.objective.likelihood, BinaryLikelihood):
        signs = np.sign(observed[:, 1] * expected[:, 0] - observed[:, 0] * expected[:, 1])
    return signs * np.sqrt(block.weighted(pearson)), signs * np.sqrt(block.weighted(deviance))


def inflation_factors(fitted: Fitted) -> pd.DataFrame:
    """Generalised variance inflation factors (Fox and Monette), as in R's car package."""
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
    table = stack_fits(fitted, [_inflation_table(fitted, terms, root, part, cone) for part in fits])
    exact = "An infinite factor marks terms that depend on each other exactly: see `aliased_with`."
    limit = "The classes are separated. Terms with a coefficient that is not finite have no factor."
    notes = [exact if np.isinf(table["gvif"]).any() else None, limit if cone else None]
    return with_notes(table, notes)


def _inflation_table(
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
