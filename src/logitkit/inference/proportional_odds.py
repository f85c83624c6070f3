"""Score tests of an ordinal model against one whose slopes differ between cutpoints.

A score test needs only the fitted model, so it works where the richer one would be separated.
"""

from functools import partial

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.errors import UnavailableError
from logitkit.inference.anova import chi_squared_p
from logitkit.inference.conditions import require_finite, require_likelihood
from logitkit.inference.terms import is_estimated, least_squares, model_terms
from logitkit.likelihoods.base import logistic
from logitkit.likelihoods.ordinal import class_probabilities
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.results.fitted import Fitted
from logitkit.sources.threads import parallel

WHAT = "`proportional_odds_test`"


def proportional_odds_table(fitted: Fitted) -> pd.DataFrame:
    outcome = fitted.predictor.outcome
    if outcome.family != "ordinal" or len(outcome.classes) < 3:
        raise UnavailableError(
            f"{WHAT} is for family='ordinal' with 3 or more classes, but this model is "
            f"{outcome.family} with {len(outcome.classes)}."
        )
    require_finite(fitted, WHAT)
    training = require_likelihood(fitted, WHAT)
    estimate, cuts = training.estimates[0], len(outcome.classes) - 1
    layout, parameters = estimate.mapping.layout, estimate.solution.parameters
    kept = np.flatnonzero(is_estimated(fitted))
    columns = np.append(0, layout.positions[kept])  # the ones stand for the cutpoint itself
    if (size := cuts * len(columns)) > DENSE_COEFFICIENTS:
        raise UnavailableError(
            f"{WHAT} would need a model of {size:,} coefficients, and the limit is "
            f"{DENSE_COEFFICIENTS:,}. Refit with fewer columns, or merge classes."
        )
    coef = layout.original(parameters[:-cuts])
    with parallel(training.options.threads):
        function = partial(_score_and_information, coef, parameters[-cuts:], columns)
        score, information = training.problem.source.reduce(function, size=size**2)

    freed = {"(all terms)": np.arange(len(kept))}
    for term in model_terms(fitted):
        freed[term.name] = np.flatnonzero(np.isin(kept, term.positions))
    df = np.array([(cuts - 1) * len(places) for places in freed.values()])
    chi2 = np.array([_statistic(score, information, 1 + places) for places in freed.values()])
    index = pd.Index(list(freed), name="term")
    return pd.DataFrame({"df": df, "chi2": chi2, "p": chi_squared_p(chi2, 1.0 * df)}, index)


def _statistic(score: Floats, information: Floats, freed: Integers) -> float:
    """The statistic when the `freed` columns, like the ones, have a coefficient per cutpoint."""
    cuts, width = score.shape
    identity, own = np.eye(width), np.append(0, freed)
    shared = np.tile(np.delete(identity, own, axis=1), (cuts, 1))
    basis = np.hstack([shared, np.kron(np.eye(cuts), identity[:, own])])
    gradient = score.ravel() @ basis
    return float(gradient @ least_squares(basis.T @ information @ basis, gradient))


def _score_and_information(
    coef: Floats, cutpoints: Floats, columns: Integers, block: Block
) -> tuple[Floats, Floats]:
    """For a coefficient per cutpoint and column. The information is the expected one."""
    design, cuts, width = block.design, len(cutpoints), len(columns)
    scores = design.scores(coef) + (0.0 if block.offset is None else block.offset)
    edges = cutpoints - scores[:, None]
    density, shares = np.multiply(*logistic(edges)), np.maximum(class_probabilities(edges), 1e-200)
    below, above = density / shares[:, :-1], density / shares[:, 1:]
    own = block.response[:, None] - np.arange(cuts)
    score = design.transpose_times(block.weighted(below * (own == 0) - above * (own == 1)))

    def gram(weights: Floats) -> Floats:
        return design.gram(block.weighted(weights), columns)

    information = np.zeros((cuts, width, cuts, width))
    for k in range(cuts):
        information[k, :, k] = gram(density[:, k] * (below[:, k] + above[:, k]))
        if k:
            information[k, :, k - 1] = information[k - 1, :, k] = -gram(
                density[:, k - 1] * below[:, k]
            )
    return score[columns].T, information.reshape(cuts * width, -1)
