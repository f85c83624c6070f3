"""Tests of whether the fitted probabilities agree with the outcomes."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.errors import UnavailableError, require_count
from logitkit.families.likelihood import logistic
from logitkit.families.ordinal import class_probabilities
from logitkit.fitted.fitted import Fitted
from logitkit.inference.anova import chi_squared_p
from logitkit.inference.conditions import (
    require_likelihood,
    require_overlap,
    require_probabilities,
    require_single_fit,
    rows_of,
    warn_if_robust,
    with_notes,
)
from logitkit.inference.influence import OrdinalLinks, is_settled, shares
from logitkit.inference.terms import is_estimated, least_squares, model_terms
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.threads import parallel

# With fewer trials than this in the average row, residual sums are far from chi-squared.
FEWEST_TRIALS = 5
# An eigenvalue of a correlation matrix below this is rounding.
SINGULAR = 1e-11


class Test(NamedTuple):
    name: str
    df: float
    chi2: float


def goodness_of_fit_table(fitted: Fitted, groups: int) -> pd.DataFrame:
    what = "`goodness_of_fit`"
    require_count("groups", groups, 3)
    for require in (require_probabilities, require_single_fit, require_overlap):
        require(fitted, what)
    training, facts = require_likelihood(fitted, what), fitted.facts
    rows_of(fitted, training, what)
    estimate = training.estimates[0]

    def overlapping(block: Block) -> list[tuple[Floats, ...]]:
        observed, expected = shares(estimate, block)
        kept, weights = ~is_settled(estimate, block, expected), block.row_weights()
        copies = weights if block.trials is None else weights / block.trials
        return [(copies[kept], weights[kept], observed[kept], expected[kept])]

    parts = estimate.objective.source.reduce(overlapping)
    copies, weights, observed, expected = (
        np.concatenate(part) for part in zip(*parts, strict=True)
    )
    tests, notes = [_hosmer_lemeshow(fitted, weights, observed, expected, groups)], []
    if tests[0].df <= 0:
        tests = []
        notes.append("The Hosmer-Lemeshow test needs at least 3 different fitted probabilities.")
    if "trials" in facts.columns and weights.sum() >= FEWEST_TRIALS * copies.sum():
        df = float(copies.sum()) - len(estimate.objective.free)
        pearson = float(weights @ (np.square(observed - expected) / expected).sum(axis=1))
        deviance = max(2 * (facts.saturated_loglik - facts.loglik), 0.0)
        tests += [Test("Pearson", df, pearson), Test("deviance", df, deviance)]
    elif "trials" in facts.columns:
        notes.append(f"The Pearson and deviance tests need {FEWEST_TRIALS} or more trials a row.")
    if not tests:
        raise UnavailableError(f"{' '.join(notes)} Use `lk.compare` with a richer model instead.")
    if facts.separation:
        notes.append("The classes are separated. Rows that are predicted perfectly are left out.")
    table = pd.DataFrame(tests).set_index("name").rename_axis("test")
    table["p"] = chi_squared_p(table["chi2"].to_numpy(), table["df"].to_numpy())
    warn_if_robust(fitted, what)
    return with_notes(table, notes)


def _hosmer_lemeshow(
    fitted: Fitted, weights: Floats, observed: Floats, expected: Floats, groups: int
) -> Test:
    """With several classes, in the forms that Fagerland and Hosmer gave it."""
    family, classes = fitted.family, expected.shape[1]
    risk = family.risk(expected)
    # Equal rows must share a group, even if rounding gave them slightly different risks.
    ties = np.unique(np.log(np.maximum(risk, 1e-300)).round(10), return_inverse=True)[1]
    sizes = np.bincount(ties, weights)
    # These are the groups between R's default quantiles, had the rows been repeated.
    ranks = (np.cumsum(sizes) - sizes) * groups / max(sizes.sum() - 1, sizes.sum() / 2)
    found, members = np.unique(np.ceil(ranks).clip(1, groups)[ties], return_inverse=True)
    seen, due = (
        np.array([np.bincount(members, weights * column) for column in table.T])
        for table in (observed, expected)
    )
    df = (len(found) - 2) * (classes - 1) + (classes - 2) * (family.is_ordered)
    return Test("Hosmer-Lemeshow", df * (len(found) > 2), float(((seen - due) ** 2 / due).sum()))


def proportional_odds_table(fitted: Fitted) -> pd.DataFrame:
    """Score tests of an ordinal model against one whose slopes differ between cutpoints.

    A score test needs only the fitted model, so it works where the richer one would be separated.
    """
    family, what = fitted.family, "`proportional_odds_test`"
    if not family.is_ordered or len(family.classes) < 3:
        raise UnavailableError(
            f"{what} is for family='ordinal' with 3 or more classes, but this model is "
            f"{family.name} with {len(family.classes)}."
        )
    require_overlap(fitted, what)
    training = require_likelihood(fitted, what)
    estimate, cuts = training.estimates[0], len(family.classes) - 1
    layout = training.problem.layout
    kept = np.flatnonzero(is_estimated(fitted))
    columns = np.append(0, layout.positions[kept])  # the ones stand for the cutpoint itself
    if (size := cuts * len(columns)) > DENSE_COEFFICIENTS:
        raise UnavailableError(
            f"{what} would need a model of {size:,} coefficients, and the limit is "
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
    warn_if_robust(fitted, what)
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
