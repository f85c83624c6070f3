"""Score tests of an ordinal model against one whose slopes differ between cutpoints.

A score test needs only the fitted model, so it works where the richer one would be separated.
"""

from functools import partial

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.errors import UnavailableError
from logitkit.families.likelihood import logistic
from logitkit.families.ordinal import class_probabilities
from logitkit.fitted.fitted import Fitted
from logitkit.inference.anova import chi_squared_p
from logitkit.inference.conditions import require_likelihood, require_overlap
from logitkit.inference.influence import OrdinalLinks
from logitkit.inference.terms import is_estimated, least_squares, model_terms
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.threads import parallel

WHAT = "`proportional_odds_test`"
# An eigenvalue of a correlation matrix below this is rounding.
SINGULAR = 1e-11


def proportional_odds_table(fitted: Fitted) -> pd.DataFrame:
    family = fitted.family
    if not family.is_ordered or len(family.classes) < 3:
        raise UnavailableError(
            f"{WHAT} is for family='ordinal' with 3 or more classes, but this model is "
            f"{family.name} with {len(family.classes)}."
        )
    require_overlap(fitted, WHAT)
    training = require_likelihood(fitted, WHAT)
    estimate, cuts = training.estimates[0], len(family.classes) - 1
    layout = training.problem.layout
    kept = np.flatnonzero(is_estimated(fitted))
    columns = np.append(0, layout.positions[kept])  # the ones stand for the cutpoint itself
    if (size := cuts * len(columns)) > DENSE_COEFFICIENTS:
        raise UnavailableError(
            f"{WHAT} would need a model of {size:,} coefficients, and the limit is "
            f"{DENSE_COEFFICIENTS:,}. Refit with fewer columns, or merge classes."
        )
    with parallel(training.options.threads):
        function = partial(_score_and_information, OrdinalLinks.of(estimate, layout), columns)
        score, information = training.problem.source.reduce(function, size=size**2)

    freed = {"(all terms)": np.arange(len(kept))}
    for term in model_terms(fitted):
        freed[term.name] = np.flatnonzero(np.isin(kept, term.positions))
    df = np.array([(cuts - 1) * len(places) for places in freed.values()])
    if fitted.facts.separation:  # rows that are predicted perfectly say nothing of their slopes
        ranks = [_rank(score, information, 1 + places) for places in (kept[:0], *freed.values())]
        df = np.array(ranks[1:]) - ranks[0]
    chi2 = np.array([_statistic(score, information, 1 + places) for places in freed.values()])
    index = pd.Index(list(freed), name="term")
    return pd.DataFrame({"df": df, "chi2": chi2, "p": chi_squared_p(chi2, 1.0 * df)}, index)


def _basis(score: Floats, freed: Integers) -> Floats:
    """Span the model in which the `freed` columns, like the ones, have a slope per cutpoint."""
    cuts, width = score.shape
    identity, own = np.eye(width), np.append(0, freed)
    shared = np.tile(np.delete(identity, own, axis=1), (cuts, 1))
    return np.hstack([shared, np.kron(np.eye(cuts), identity[:, own])])


def _rank(score: Floats, information: Floats, freed: Integers) -> int:
    basis = _basis(score, freed)
    gram = basis.T @ information @ basis
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    return int(np.linalg.matrix_rank(gram / np.outer(scale, scale), SINGULAR, hermitian=True))


def _statistic(score: Floats, information: Floats, freed: Integers) -> float:
    basis = _basis(score, freed)
    gradient = score.ravel() @ basis
    return float(gradient @ least_squares(basis.T @ information @ basis, gradient))


def _score_and_information(
    links: OrdinalLinks, columns: Integers, block: Block
) -> tuple[Floats, Floats]:
    """For a coefficient per cutpoint and column. The information is the expected one."""
    design, edges, width = block.design, links(block), len(columns)
    cuts, shares = edges.shape[1], np.maximum(class_probabilities(edges), 1e-200)
    density = np.where(np.isinf(edges), 0.0, np.multiply(*logistic(edges)))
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
