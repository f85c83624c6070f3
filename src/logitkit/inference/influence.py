"""How much each training row matters to the fit, and how badly it is fitted."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from logitkit.arrays import Floats
from logitkit.design.block import Block
from logitkit.fitting.estimate import Estimate
from logitkit.fitting.observations import Observations
from logitkit.inference.conditions import (
    require_finite,
    require_likelihood,
    require_probabilities,
    require_single_fit,
)
from logitkit.inference.covariance import parameter_root
from logitkit.inference.deletion import Deletions, deletions
from logitkit.likelihoods.base import Likelihood, logistic
from logitkit.likelihoods.binary import Binary
from logitkit.likelihoods.multinomial import Multinomial, softmax
from logitkit.likelihoods.ordinal import class_probabilities
from logitkit.results.fitted import Fitted
from logitkit.sources.threads import parallel


def influence_table(fitted: Fitted) -> pd.DataFrame:
    labels, estimate, root = _prepared(fitted, "`influence`")
    function = partial(_diagnostics, estimate, root)
    with parallel():
        values = np.vstack(estimate.objective.source.reduce(function))
    return pd.DataFrame(values, labels, ["hat", "cooks", "pearson", "deviance"])


def dfbetas_table(fitted: Fitted) -> pd.DataFrame:
    labels, estimate, root = _prepared(fitted, "`dfbetas`")
    reported = estimate.mapping.report(root.T)[:, fitted.shown]
    errors = np.where(fitted.is_finite[fitted.shown], np.linalg.norm(reported, axis=0), np.nan)

    def changes(block: Block) -> list[Floats]:
        return [part.steps @ (-reported / errors) for part in _whole_rows(estimate, root, block)]

    with parallel():
        values = np.vstack(estimate.objective.source.reduce(changes))
    return pd.DataFrame(values, labels, fitted.shown_index())


def row_labels(observations: Observations) -> "pd.Index[Any]":
    """The rows used, by their labels in the user's frame, or else by their positions."""
    if isinstance(observations.features, pd.DataFrame):
        return observations.features.index
    positions = observations.positions
    return pd.RangeIndex(observations.rows) if positions is None else pd.Index(positions)


def _prepared(fitted: Fitted, what: str) -> tuple["pd.Index[Any]", Estimate, Floats]:
    require_probabilities(fitted, what)
    require_single_fit(fitted, what)
    require_finite(fitted, what)
    estimate = require_likelihood(fitted, what).estimates[0]
    labels = row_labels(fitted.require_rows(what))
    with parallel():
        return labels, estimate, parameter_root(estimate)


def _whole_rows(estimate: Estimate, root: Floats, block: Block) -> Iterator[Deletions]:
    likelihood, parameters = estimate.objective.likelihood, estimate.solution.parameters
    return deletions(likelihood, parameters, root, block, block.row_weights())


def _diagnostics(estimate: Estimate, root: Floats, block: Block) -> list[Floats]:
    likelihood, parameters = estimate.objective.likelihood, estimate.solution.parameters
    tables = []
    for rows, leverage, steps in _whole_rows(estimate, root, block):
        cooks = np.square(steps).sum(axis=1) / estimate.rank
        pearson, deviance = residuals(likelihood, parameters, block.take(rows))
        tables.append(np.column_stack([leverage, cooks, pearson, deviance]))
    return tables


def shares(likelihood: Likelihood, parameters: Floats, block: Block) -> tuple[Floats, Floats]:
    """Return rows x classes: the shares observed, and those fitted. An event comes second."""
    if isinstance(likelihood, Binary):
        event, absence = logistic(likelihood.link(block, parameters))
        observed = np.column_stack([1 - block.response, block.response])
        return observed, np.column_stack([absence, event])
    if isinstance(likelihood, Multinomial):
        expected = softmax(likelihood.link(block, parameters))
    else:
        scores = block.design.scores(parameters[: likelihood.width])
        scores = scores if block.offset is None else scores + block.offset
        expected = class_probabilities(parameters[likelihood.width :] - scores[:, None])
    observed = np.eye(expected.shape[1])[block.response]
    return observed, np.maximum(expected, np.finfo(float).tiny)


def residuals(likelihood: Likelihood, parameters: Floats, block: Block) -> tuple[Floats, Floats]:
    """Pearson and deviance residuals. With more than two classes they have no sign."""
    observed, expected = shares(likelihood, parameters, block)
    pearson = (np.square(observed - expected) / expected).sum(axis=1)
    deviance = 2 * np.maximum(xlogy(observed, observed / expected).sum(axis=1), 0.0)
    signs = np.ones(len(observed))
    if isinstance(likelihood, Binary):
        signs = np.sign(observed[:, 1] * expected[:, 0] - observed[:, 0] * expected[:, 1])
    return signs * np.sqrt(block.weighted(pearson)), signs * np.sqrt(block.weighted(deviance))
