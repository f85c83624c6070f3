"""Diagnostics: the influence and residuals of each row, and the collinearity of each term."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import null_space, solve_triangular
from scipy.special import xlogy

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.block import Block
from logitkit.design.layout import Layout
from logitkit.errors import UnavailableError
from logitkit.estimators.covariance_types import CovarianceType, parameter_root
from logitkit.estimators.deletion import Deletions, deletions
from logitkit.estimators.estimator import Estimate
from logitkit.fitted.fitted import Fitted
from logitkit.formula.column_coding import Term
from logitkit.inference.conditions import refuse, require_overlap, require_residuals, with_notes
from logitkit.inference.recession import CANCELLED, Recession, recession
from logitkit.inference.terms import (
    in_every_class,
    is_estimated,
    model_terms,
    row_labels,
    separate_fits,
    stack_fits,
)
from logitkit.text import advised
from logitkit.threads import parallel

WHOLE_ROWS = "Each row is left out with all its weight, so it stands for all its copies together."
PERFECT = (
    "The classes are separated. A row that is predicted perfectly has no residual, moves no finite "
    "coefficient, and has a leverage that the data does not determine."
)


class RowFit(NamedTuple):
    """The shares of a block's rows in each coded class, as observed and as fitted."""

    observed: Floats
    expected: Floats
    pearson: Floats  # the squared residuals, for one unit of weight
    is_perfect: Mask  # the rows that a separated fit predicts perfectly


class BlockModel:
    """Applies an estimate to blocks of rows whose columns are arranged as in `layout`."""

    def __init__(self, fitted: Fitted, estimate: Estimate, layout: Layout) -> None:
        own, parameters = estimate.mapping.layout, estimate.solution.parameters
        coef = estimate.objective.likelihood.equation_coefficients(parameters)
        predictor = fitted.predictor
        self._family, self._cutpoints = fitted.family, parameters[coef.size :]
        self._coef, self._direction = coef if layout is own else own.original(coef), None
        if predictor.direction is not None:
            self._direction = layout.to_design(predictor.direction), predictor.cutpoint_direction

    def log_odds(self, block: Block) -> tuple[Floats, Floats | None]:
        """Their finite part, and any part along the direction of separation."""
        linear = block.design.times(self._coef.T)
        linear = linear if block.offset is None else linear + np.column_stack([block.offset])
        finite = self._family.log_odds(linear, self._cutpoints)
        # A separated fit's blocks already leave out the classes that a row cannot have. Only an
        # ordinal model's cutpoints away from the row's own class still need the direction.
        if self._direction is None or not len(self._cutpoints):
            return finite, None
        coef, cutpoints = self._direction
        return finite, self._family.log_odds(block.design.times(coef.T), cutpoints)

    def fit(self, block: Block) -> RowFit:
        family, tiny = self._family, np.finfo(float).tiny
        observed, order = family.observed_shares(block.response), family.codes(family.classes)
        expected = np.maximum(
            family.probabilities(*self.log_odds(block))[:, np.argsort(order)], tiny
        )
        pearson = (np.square(observed - expected) / expected).sum(axis=1)
        is_certain = (block.row_weights() == 0) | ((expected > tiny).sum(axis=1) == 1)
        return RowFit(observed, expected, pearson, is_certain & (self._direction is not None))


def influence_table(fitted: Fitted) -> pd.DataFrame:
    """Each row's leverage, Cook's distance, and Pearson and deviance residuals.

    Under separation, Cook's distance divides by the number of all coefficients, as in R.
    """

    def measures(estimate: Estimate, root: Floats, block: Block, deleted: Deletions) -> Floats:
        tile = block.take(deleted.rows)
        model = BlockModel(fitted, estimate, estimate.mapping.layout)
        observed, expected, pearson, is_perfect = model.fit(tile)
        hat = np.where(is_perfect, np.nan, deleted.leverage)
        cooks = np.square(deleted.steps).sum(axis=1) / max(fitted.facts.df, 1)
        deviance = 2 * np.maximum(xlogy(observed, observed / expected).sum(axis=1), 0.0)
        sizes = np.sqrt(tile.weighted(np.column_stack([pearson, deviance])))
        signs = fitted.family.residual_signs(observed, expected)
        return np.column_stack([hat, cooks, signs[:, None] * sizes])

    return _by_row(fitted, "`influence`", measures, ["hat", "cooks", "pearson", "deviance"])


def dfbetas_table(fitted: Fitted) -> pd.DataFrame:
    """Each estimate less that without the row, to one Newton step, in standard errors."""

    def changes(estimate: Estimate, root: Floats, block: Block, deleted: Deletions) -> Floats:
        reported = estimate.mapping.report(root.T)[:, fitted.shown]
        errors = np.where(fitted.is_free[fitted.shown], np.linalg.norm(reported, axis=0), np.nan)
        return np.asarray(deleted.steps @ (-reported / errors))

    return _by_row(fitted, "`dfbetas`", changes, fitted.shown_index())


def _by_row(
    fitted: Fitted, what: str, measure: Callable[..., Floats], columns: Any
) -> pd.DataFrame:
    """Tabulate a `measure` of what leaving out each row does."""
    rows, estimate = require_residuals(fitted, what)
    likelihood, parameters = estimate.objective.likelihood, estimate.solution.parameters

    def of_block(block: Block) -> list[Floats]:
        tiles = deletions(likelihood, parameters, root, block, block.row_weights())
        return [measure(estimate, root, block, tile) for tile in tiles]

    with parallel():
        root = parameter_root(fitted.estimator, estimate)
        values = np.vstack(estimate.objective.source.reduce(of_block))
    facts = fitted.facts
    notes = [
        WHOLE_ROWS if "weights" in facts.columns else None,
        PERFECT if facts.separation else None,
    ]
    return with_notes(pd.DataFrame(values, row_labels(rows), columns), notes)


def inflation_factors(fitted: Fitted) -> pd.DataFrame:
    """Generalised variance inflation factors (Fox and Monette), as in R's car package."""
    if not fitted.estimator.has_tests:
        raise UnavailableError(
            advised(
                "describes unpenalised estimates, but this fit has "
                f"{fitted.estimator.penalty_noun}.",
                "Refit without `penalty`.",
                subject="`vif`",
            )
        )
    require_overlap(fitted, "`vif`")
    if fitted.facts.imputation:  # the pooled covariance would mix in the imputations' variance
        fitted.require_options("`vif` of a pooled model")
        tables = [inflation_factors(member) for member in fitted.members()]
        tables[0]["gvif"] = np.mean([table["gvif"] for table in tables], axis=0)
        return with_notes(tables[0], [*tables[0].attrs["notes"], "Means over the imputations."])
    refuse(fitted.why_no_errors())
    if not fitted.cov_type.is_robust:
        root = fitted.covariance().require_root()
    else:  # collinearity is a property of the columns, whichever errors were asked for
        training = fitted.require_training("`vif` of a robust fit")
        root = CovarianceType().compute(fitted.estimator, training.estimates).require_root()
    if (cone := recession(fitted)) and not cone.is_exact:
        raise UnavailableError(
            advised(
                "of this separated model is not implemented without the training data of a single "
                "fit.",
                "Remove or merge the columns that `separation.status` marks, and fit again.",
                subject="`vif`",
            )
        )
    terms, fits = model_terms(fitted), separate_fits(fitted)
    table = stack_fits(fitted, [_inflation_table(fitted, terms, root, part, cone) for part in fits])
    exact = "An infinite factor marks terms that depend on each other exactly: see `aliased_with`."
    limit = "The classes are separated. Terms with a coefficient that is not finite have no factor."
    notes = [exact if np.isinf(table["gvif"]).any() else None, limit if cone else None]
    variables = [variable for term in terms for variable in set(term.variables)]
    if len(set(variables)) < len(variables):
        notes.append(
            "Terms that share a variable, as in an interaction, raise each other's factors "
            "harmlessly. Judge collinearity in a model with one term for each variable."
        )
    return with_notes(table, notes)


def _inflation_table(
    fitted: Fitted, terms: list[Term], root: Floats, equations: Integers, cone: Recession | None
) -> pd.DataFrame:
    estimated, is_finite = is_estimated(fitted), fitted.is_finite
    groups = [in_every_class(fitted, t.positions[estimated[t.positions]], equations) for t in terms]
    groups = [group[fitted.active[group] == ""] for group in groups]
    df, factors = [len(group) for group in groups], np.full(len(terms), np.nan)
    unbounded = [group for group in groups if not is_finite[group].all()]
    groups = [group if is_finite[group].all() else group[:0] for group in groups]
    if sum(sizes := [len(group) for group in groups]):
        rows = root[np.concatenate(groups)]
        if cone and unbounded:  # the other terms are adjusted for these terms' finite contrasts
            places = np.concatenate(unbounded)
            finite = null_space(cone.directions[places].T, CANCELLED)
            rows = np.vstack([rows, finite.T @ root[places]])
        # The factor is det(V_tt) det(inv(V)_tt). Roots of both keep the digits that V would lose.
        upper: Any = np.linalg.qr((rows / np.linalg.norm(rows, axis=1, keepdims=True)).T, "r")
        inverse = solve_triangular(upper, np.eye(len(upper)))
        for place, own in enumerate(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])):
            if len(own):
                factors[place] = np.exp(_log_volume(upper[:, own]) + _log_volume(inverse[own].T))
    factors[_entangled(fitted, terms)] = np.inf
    index = pd.Index([term.name for term in terms], name="term")
    return pd.DataFrame({"gvif": factors, "df": df}, index)


def _log_volume(columns: Floats) -> float:
    """The log-determinant of ``columns.T @ columns``."""
    return float(2 * np.log(np.abs(np.diagonal(np.linalg.qr(columns, mode="r")))).sum())


def _entangled(fitted: Fitted, terms: list[Term]) -> list[int]:
    """The terms that share an exact dependency with another term."""
    names = fitted.predictor.names
    owner = {names[column]: place for place, term in enumerate(terms) for column in term.positions}
    relations = (
        {owner[name] for name in (own, *parts) if name in owner}
        for own, parts in fitted.facts.aliased.items()
    )
    return [place for relation in relations if len(relation) > 1 for place in relation]
