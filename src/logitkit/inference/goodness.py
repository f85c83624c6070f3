"""Tests of whether the fitted probabilities agree with the outcomes."""

from functools import partial

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.errors import UnavailableError, require_count
from logitkit.families.binary import logistic_density
from logitkit.families.family import Family
from logitkit.families.ordinal import class_probabilities
from logitkit.fitted.fitted import Fitted
from logitkit.inference.conditions import (
    require_likelihood,
    require_overlap,
    require_residuals,
    warn_if_robust,
    with_notes,
)
from logitkit.inference.influence import BlockModel
from logitkit.inference.terms import chi_squared_p, is_estimated, least_squares, model_terms
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.threads import parallel

# With fewer trials than this in the average row, residual sums are far from chi-squared.
FEWEST_TRIALS = 5
# An eigenvalue of a correlation matrix below this is rounding.
SINGULAR = 1e-11


def goodness_of_fit_table(fitted: Fitted, groups: int) -> pd.DataFrame:
    """The Hosmer-Lemeshow test and, for grouped counts, the Pearson and deviance tests."""
    what = "`goodness_of_fit`"
    require_count("groups", groups, 3)
    estimate, facts = require_residuals(fitted, what)[1], fitted.facts
    model = BlockModel(fitted, estimate, estimate.mapping.layout)

    def overlapping(block: Block) -> list[tuple[Floats, ...]]:
        fit, weights = model.fit(block), block.row_weights()
        copies = weights if block.trials is None else weights / block.trials
        parts = copies, weights, fit.observed, fit.expected, fit.pearson
        return [tuple(part[~fit.is_perfect] for part in parts)]

    blocks = estimate.objective.source.reduce(overlapping)
    copies, weights, observed, expected, pearson = map(np.concatenate, zip(*blocks, strict=True))
    df, chi2 = _hosmer_lemeshow(fitted, weights, observed, expected, groups)
    tests: list[tuple[str, float, float]] = [("Hosmer-Lemeshow", df, chi2)] * (df > 0)
    too_few = "The Hosmer-Lemeshow test needs at least 3 different fitted probabilities."
    notes = [] if tests else [too_few]
    if "trials" in facts.columns and weights.sum() >= FEWEST_TRIALS * copies.sum():
        left = copies.sum() - len(estimate.objective.free)
        deviance = max(2 * (facts.saturated_loglik - facts.loglik), 0.0)
        tests += [("Pearson", left, weights @ pearson), ("deviance", left, deviance)]
    elif "trials" in facts.columns:
        notes.append(f"The Pearson and deviance tests need {FEWEST_TRIALS} or more trials a row.")
    if not tests:
        raise UnavailableError(f"{' '.join(notes)} Use `lk.compare` with a richer model instead.")
    if facts.separation:
        notes.append("The classes are separated. Rows that are predicted perfectly are left out.")
    is_sampled = (
        "cluster" in facts.columns or estimate.mapping.problem.summary.has_fractional_weights
    )
    if "weights" in facts.columns and is_sampled:
        notes.append(
            f"The weights are read as frequencies, so the test counts {facts.sum_weights:,.6g} "
            "independent observations. If they are sampling weights, its p-value is not valid."
        )
    table = pd.DataFrame(tests, columns=["test", "df", "chi2"]).set_index("test")
    table["p"] = chi_squared_p(table["chi2"].to_numpy(), table["df"].to_numpy())
    warn_if_robust(fitted, what)
    return with_notes(table, notes)


def _hosmer_lemeshow(
    fitted: Fitted, weights: Floats, observed: Floats, expected: Floats, groups: int
) -> tuple[int, float]:
    """Return df and chi-squared; with several classes, in Fagerland and Hosmer's forms."""
    family, classes = fitted.family, expected.shape[1]
    risk = family.risk(expected)
    # Equal rows must share a group, even if rounding gave them slightly different risks.
    ties = np.unique(np.log(np.maximum(risk, 1e-300)).round(10), return_inverse=True)[1]
    sizes = np.bincount(ties, weights)
    # These are the groups between R's default quantiles, had the rows been repeated.
    ranks = (np.cumsum(sizes) - sizes) * groups / max(sizes.sum() - 1, sizes.sum() / 2)
    found, members = np.unique(np.ceil(ranks).clip(1, groups)[ties], return_inverse=True)
    sums = [np.bincount(members, weights * column) for column in (*observed.T, *expected.T)]
    seen, due = np.split(np.array(sums), 2)
    df = (len(found) - 2) * (classes - 1) + (classes - 2) * (family.is_ordered)
    return df * (len(found) > 2), float(((seen - due) ** 2 / due).sum())


def proportional_odds_table(fitted: Fitted) -> pd.DataFrame:
    """Score tests of an ordinal model against one whose slopes differ between cutpoints.

    A score test needs only the fitted model, so it works where the richer one would be separated.
    """
    family, what = fitted.family, "`proportional_odds_test`"
    if not family.has_cumulative_logits or len(family.classes) < 3:
        raise UnavailableError(
            f"{what} is for family='ordinal' with 3 or more classes, but this model is "
            f"{family.name} with {len(family.classes)}."
        )
    require_overlap(fitted, what)
    training = require_likelihood(fitted, what)
    estimate, cuts = training.estimates[0], len(family.classes) - 1
    kept = np.flatnonzero(is_estimated(fitted))
    columns = np.append(0, training.problem.layout.positions[kept])  # 0 stands for the cutpoint
    if (size := cuts * len(columns)) > DENSE_COEFFICIENTS:
        raise UnavailableError(
            f"{what} would need a model of {size:,} coefficients, and the limit is "
            f"{DENSE_COEFFICIENTS:,}. Refit with fewer columns, or merge classes."
        )
    with parallel(training.options.threads):
        model = BlockModel(fitted, estimate, training.problem.layout)
        function = partial(_score_and_information, family, model, columns)
        score, information = training.problem.source.reduce(function, size=size**2)

    def test(places: Integers) -> tuple[int, float]:
        """The rank and score statistic of the model in which these columns' slopes differ."""
        identity, own = np.eye(len(columns)), np.append(0, 1 + places)
        shared = np.tile(np.delete(identity, own, axis=1), (cuts, 1))
        basis = np.hstack([shared, np.kron(np.eye(cuts), identity[:, own])])
        gram, gradient, rank = basis.T @ information @ basis, score.ravel() @ basis, basis.shape[1]
        if fitted.facts.separation:  # rows that are predicted perfectly say nothing of their slopes
            scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
            rank = np.linalg.matrix_rank(gram / np.outer(scale, scale), SINGULAR, hermitian=True)
        return rank, float(gradient @ least_squares(gram, gradient))

    freed = {"(all terms)": np.arange(len(kept))}
    freed |= {
        term.name: np.flatnonzero(np.isin(kept, term.positions)) for term in model_terms(fitted)
    }
    ranks, chi2 = map(np.array, zip(*map(test, freed.values()), strict=True))
    df = ranks - test(kept[:0])[0]
    warn_if_robust(fitted, what)
    index = pd.Index(list(freed), name="term")
    return pd.DataFrame({"df": df, "chi2": chi2, "p": chi_squared_p(chi2, 1.0 * df)}, index)


def _score_and_information(
    family: Family, model: BlockModel, columns: Integers, block: Block
) -> tuple[Floats, Floats]:
    """For a coefficient per cutpoint and column. The information is the expected one."""
    design, width = block.design, len(columns)
    edges = np.maximum.accumulate(family.limit(*model.links(block)), axis=1)
    cuts, shares = edges.shape[1], np.maximum(class_probabilities(edges), 1e-200)
    density = logistic_density(edges, None)
    below, above = density / shares[:, :-1], density / shares[:, 1:]
    own = block.response[:, None] - np.arange(cuts)
    score = design.transpose_times(block.weighted(below * (own == 0) - above * (own == 1)))

    def gram(weights: Floats) -> Floats:
        return design.gram(block.weighted(weights), columns)

    information = np.zeros((cuts, width, cuts, width))
    for k in range(cuts):
        information[k, :, k] = gram(density[:, k] * (below[:, k] + above[:, k]))
        if k:
            between = -gram(density[:, k - 1] * below[:, k])
            information[k, :, k - 1] = information[k - 1, :, k] = between
    return score[columns].T, information.reshape(cuts * width, -1)
