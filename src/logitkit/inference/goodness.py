"""Tests of whether the fitted probabilities agree with the outcomes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.design.design import Matrix, as_dense, beside, scale_rows
from logitkit.errors import UnavailableError, require_count
from logitkit.estimators.estimator import Estimate
from logitkit.families.binary import logistic_density
from logitkit.families.family import Family
from logitkit.families.ordinal import class_probabilities
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.parts import parts_of
from logitkit.inference.conditions import (
    refuse,
    require_likelihood,
    require_overlap,
    require_residuals,
    why_taken_as_given,
    with_notes,
)
from logitkit.inference.contrasts import wald_test
from logitkit.inference.influence import BlockModel
from logitkit.inference.score_tests import RobustScores, needs_robust_scores, robust_notes
from logitkit.inference.smooths import has_smooth
from logitkit.inference.terms import (
    chi_squared_p,
    is_estimated,
    least_squares,
    model_terms,
    smooth_curves,
)
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.text import advised, option, preview
from logitkit.threads import parallel

# A check of an assumption has failed if its p-value is below this.
FAILED_BELOW = 0.05
# With fewer trials than this in the average row, residual sums are far from chi-squared.
FEWEST_TRIALS = 5
# An eigenvalue of a correlation matrix below this is rounding.
SINGULAR = 1e-11


def goodness_of_fit_table(fitted: Fitted, groups: int) -> pd.DataFrame:
    """The Hosmer-Lemeshow test and, for grouped counts, the Pearson and deviance tests."""
    what = "`goodness_of_fit`"
    require_count("groups", groups, 3)
    estimate, facts = require_residuals(fitted, what)[1], fitted.facts
    refuse(why_taken_as_given(fitted))
    model = BlockModel(fitted, estimate, estimate.mapping.layout)

    def overlapping(block: Block) -> list[tuple[Floats, ...]]:
        fit, weights = model.fit(block), block.row_weights()
        copies = weights if block.trials is None else weights / block.trials
        parts = copies, weights, fit.observed, fit.expected, fit.pearson
        return [tuple(part[~fit.is_perfect] for part in parts)]

    blocks = estimate.objective.source.reduce(overlapping)
    copies, weights, observed, expected, pearson = map(np.concatenate, zip(*blocks, strict=True))
    risk = _log_risk(fitted.family, expected)
    edges = _group_edges(risk, weights, groups)
    tests: dict[str, tuple[float, float, float]] = {}
    notes: list[str] = []
    if len(edges) < 2:
        notes.append("The Hosmer-Lemeshow test needs at least 3 different fitted probabilities.")
    elif needs_robust_scores(fitted) and facts.separation and fitted.family.is_ordered:
        notes.append("A separated ordinal model has no robust Hosmer-Lemeshow test.")
    elif needs_robust_scores(fitted):
        tests["Hosmer-Lemeshow"] = test = _robust_hosmer_lemeshow(fitted, estimate, model, edges)
        notes += robust_notes(fitted, "The Hosmer-Lemeshow test", np.array(test[2]))
    else:
        members = np.searchsorted(edges, risk, "right")
        tests["Hosmer-Lemeshow"] = _hosmer_lemeshow(fitted, members, weights, observed, expected)

    if "trials" in facts.columns:
        if "cluster" in facts.columns and fitted.prefers_wald:
            notes.append("The Pearson and deviance tests need independent rows, not clusters.")
        elif weights.sum() < FEWEST_TRIALS * copies.sum():
            notes.append(
                f"The Pearson and deviance tests need {FEWEST_TRIALS} or more trials a row."
            )
        else:
            left = copies.sum() - len(estimate.objective.free) + facts.rank - facts.df
            deviance = max(2 * (facts.saturated_loglik - facts.loglik), 0.0)
            tests["Pearson"] = _chi_squared_test(left, weights @ pearson)
            tests["deviance"] = _chi_squared_test(left, deviance)
            if fitted.cov_type.is_robust:
                notes.append(
                    "The Pearson and deviance tests also reject for overdispersion alone, which "
                    "this model's errors already allow for."
                )
    if not tests:
        raise UnavailableError(f"{' '.join(notes)} Use `lk.compare` with a richer model instead.")
    if facts.separation:
        notes.append("The classes are separated. Rows that are predicted perfectly are left out.")
    index = pd.Index(list(tests), name="test")
    return with_notes(pd.DataFrame(list(tests.values()), index, ["df", "chi2", "p"]), notes)


def _chi_squared_test(df: float, chi2: float) -> tuple[float, float, float]:
    return df, chi2, float(chi_squared_p(np.array(chi2), np.array(df)))


def _log_risk(family: Family, expected: Floats) -> Floats:
    """Rounded, since equal rows must share a group even if their risks differ in the last digit."""
    return np.log(np.maximum(family.risk(expected), 1e-300)).round(10)


def _group_edges(risk: Floats, weights: Floats, groups: int) -> Floats:
    """The lowest risk in each group but the first.

    These are the groups between R's default quantiles, had the rows been repeated.
    """
    distinct, ties = np.unique(risk, return_inverse=True)
    sizes = np.bincount(ties, weights)
    ranks = (np.cumsum(sizes) - sizes) * groups / max(sizes.sum() - 1, sizes.sum() / 2)
    firsts = np.unique(np.ceil(ranks).clip(1, groups), return_index=True)[1]
    return np.asarray(distinct[firsts[1:]])


def _hosmer_lemeshow(
    fitted: Fitted, members: Integers, weights: Floats, observed: Floats, expected: Floats
) -> tuple[float, float, float]:
    """Return df, chi-squared and p; with several classes, in Fagerland and Hosmer's forms."""
    sums = [np.bincount(members, weights * column) for column in (*observed.T, *expected.T)]
    seen, due = np.split(np.array(sums), 2)
    classes, groups = seen.shape
    df = (groups - 2) * (classes - 1) + (classes - 2 if fitted.family.is_ordered else 0)
    return _chi_squared_test(df, float(((seen - due) ** 2 / due).sum()))


def _robust_hosmer_lemeshow(
    fitted: Fitted, estimate: Estimate, model: BlockModel, edges: Floats
) -> tuple[float, float, float]:
    """The robust score test that each group's residuals sum to zero in every class."""
    likelihood, parameters = estimate.objective.likelihood, estimate.solution.parameters
    groups, classes = len(edges) + 1, len(fitted.family.classes)
    tested, free = groups * (classes - 1), estimate.objective.free
    width = tested + len(free)

    def scores(block: Block) -> Floats:
        """Each row's residuals, in the columns of its group, and then the model's own scores."""
        fit = model.fit(block)
        members = np.searchsorted(edges, _log_risk(fitted.family, fit.expected), "right")
        marks = np.eye(groups)[members] * ~fit.is_perfect[:, None]
        residuals = (marks * one[:, None] for one in (fit.observed - fit.expected).T[1:])
        own = -as_dense(likelihood.row_gradients(block, parameters))[:, free]
        return np.hstack([*residuals, own])

    def expected_squares(block: Block) -> Floats:
        total = np.zeros((width, width))
        for rows, _ in block.design.tiles(width):
            tile = block.take(rows)
            for code, chances in enumerate(model.fit(tile).expected.T):
                supposed = scores(replace(tile, response=np.full_like(tile.response, code)))
                total += supposed.T @ (supposed * tile.weighted(chances)[:, None])
        return total

    source = estimate.objective.source
    information = source.reduce(expected_squares, size=width**2)
    # The fit sets its own scores to zero, so project those out of the groups' residuals.
    taken = least_squares(information[tested:, tested:], information[tested:, :tested])
    weights = np.hstack([np.eye(tested), -taken.T])
    return RobustScores.of(fitted, source, scores, width).test(weights, information)


def proportional_odds_table(fitted: Fitted) -> pd.DataFrame:
    """Score tests of an ordinal model against one whose slopes differ between cutpoints.

    A score test needs only the fitted model, so it works where the richer one would be separated.
    """
    family, what = fitted.family, "`proportional_odds_test`"
    if not family.has_cumulative_logits or len(family.classes) < 3:
        raise UnavailableError(
            advised(
                f"is for family='ordinal' with 3 or more classes, but this model is {family.name} "
                f"with {len(family.classes)}.",
                subject=what,
            )
        )
    if family.varying:
        return _equality_of_freed_terms(fitted)
    if reason := parts_of(fitted).why_no("scores"):
        raise UnavailableError(advised(reason, subject=what))
    require_overlap(fitted, what)
    training = require_likelihood(fitted, what)
    refuse(why_taken_as_given(fitted))
    estimate, cuts = training.estimates[0], len(family.classes) - 1
    kept = np.flatnonzero(is_estimated(fitted))
    columns = np.append(0, training.problem.layout.positions[kept])  # 0 stands for the cutpoint
    if (size := cuts * len(columns)) > DENSE_COEFFICIENTS:
        raise UnavailableError(
            advised(
                f"would need a model of {size:,} coefficients, and the limit is "
                f"{DENSE_COEFFICIENTS:,}.",
                "Refit with fewer columns, or merge classes.",
                subject=what,
            )
        )
    with parallel(training.options.threads):
        model = BlockModel(fitted, estimate, training.problem.layout)
        function = partial(_score_and_information, family, model, columns)
        score, information = training.problem.source.reduce(function, size=size**2)
        robust = None
        if needs_robust_scores(fitted):
            scores = partial(_row_scores, family, model, columns)
            robust = RobustScores.of(fitted, training.problem.source, scores, size)

    def basis_of(places: Integers) -> Floats:
        """The directions that are open to a model in which these columns' slopes differ."""
        identity, own = np.eye(len(columns)), np.append(0, 1 + places)
        shared = np.tile(np.delete(identity, own, axis=1), (cuts, 1))
        return np.hstack([shared, np.kron(np.eye(cuts), identity[:, own])])

    def rank_of(basis: Floats) -> int:
        if not fitted.facts.separation:
            return int(basis.shape[1])
        # Rows that are predicted perfectly say nothing of their slopes.
        gram = basis.T @ information @ basis
        scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        return int(np.linalg.matrix_rank(gram / np.outer(scale, scale), SINGULAR, hermitian=True))

    null = basis_of(kept[:0])
    null_rank = rank_of(null)

    def score_statistic(basis: Floats) -> float:
        gram, gradient = basis.T @ information @ basis, score.ravel() @ basis
        return float(gradient @ least_squares(gram, gradient))

    # Only the line of a smooth gets a slope for each cutpoint. Its penalty keeps the score of its
    # bends from zero even if the odds are proportional, so that part of the statistic is removed.
    bends = [place for curve, _ in smooth_curves(fitted) for place in curve.places[1:]]
    held_back = score_statistic(null) if bends else 0.0

    def test(places: Integers) -> tuple[float, float, float]:
        places = places[~np.isin(kept[places], bends)]
        basis = basis_of(places)
        df = rank_of(basis) - null_rank
        if robust is None:
            return _chi_squared_test(df, max(score_statistic(basis) - held_back, 0.0))
        # The scores of the added slopes, with those of the fitted parameters projected out.
        added = np.kron(np.eye(cuts)[:, 1:], np.eye(len(columns))[:, 1 + places])
        taken = least_squares(null.T @ information @ null, null.T @ information @ added)
        return df, *robust.test((added - null @ taken).T, information)[1:]

    freed = {"(all terms)": np.arange(len(kept))}
    freed |= {
        term.name: np.flatnonzero(np.isin(kept, term.positions)) for term in model_terms(fitted)
    }
    index = pd.Index(list(freed), name="term")
    table = pd.DataFrame(list(map(test, freed.values())), index, ["df", "chi2", "p"])
    p = table.loc[table["df"] > 0, "p"].to_numpy()
    notes = [] if robust is None else robust_notes(fitted, "Each test", p)
    return with_notes(table, [*notes, _remedy(fitted, table["p"])])


def _equality_of_freed_terms(fitted: Fitted) -> pd.DataFrame:
    """Wald's tests that nonproportional terms have the same coefficients at every cutpoint."""
    is_freed = np.isin(np.arange(len(fitted.predictor.names)), fitted.family.varying)
    is_freed &= is_estimated(fitted)
    freed: dict[str, Integers] = {"(all nonproportional terms)": np.flatnonzero(is_freed)}
    freed |= {one.name: one.positions[is_freed[one.positions]] for one in model_terms(fitted)}
    tests = {}
    for name, columns in freed.items():
        if len(columns):
            picks = fitted.coefficient_places[:, columns, None] == fitted.shown
            steps = np.diff(picks.astype(np.float64), axis=0).reshape(-1, len(fitted.shown))
            chi2, test = wald_test(fitted, steps)
            tests[name] = test.df, chi2, test.p
    index = pd.Index(list(tests), name="term")
    note = "Wald's tests that a term's coefficients are equal. Proportional terms are not tested."
    return with_notes(pd.DataFrame(list(tests.values()), index, ["df", "chi2", "p"]), [note])


def _remedy(fitted: Fitted, p: "pd.Series[float]") -> str | None:
    """If the test of all the terms fails, name those to free: at least the one that fails most."""
    if not p.iloc[0] < FAILED_BELOW:
        return None
    terms = p.iloc[1:].sort_values(kind="stable")
    failed = list(terms.index[: max(1, int((terms < FAILED_BELOW).sum()))])
    freeing = option("nonproportional", failed)
    advice = f"To give those a coefficient for each cutpoint, pass {freeing}."
    if any(has_smooth(fitted, one.positions) for one in model_terms(fitted) if one.name in failed):
        advice = (
            "A smooth cannot differ between cutpoints. Write it as a spline, such as ns(x, df=4), "
            f"and then name the terms in {option('nonproportional')}."
        )
    return advised(f"The odds are not proportional, most clearly for {preview(failed)}.", advice)


def _by_cutpoint(family: Family, model: BlockModel, block: Block) -> tuple[Floats, ...]:
    """Return four arrays of rows x cutpoints.

    They are the logistic density at the cutpoint, that density over the probability of the class
    below it and over that of the class above it, and the derivative of the row's log-likelihood.
    """
    edges = np.maximum.accumulate(family.limit(*model.log_odds(block)), axis=1)
    shares = np.maximum(class_probabilities(edges), 1e-200)
    density = logistic_density(edges, None)
    below, above = density / shares[:, :-1], density / shares[:, 1:]
    own = block.response[:, None] - np.arange(edges.shape[1])
    return density, below, above, below * (own == 0) - above * (own == 1)


def _row_scores(family: Family, model: BlockModel, columns: Integers, block: Block) -> Matrix:
    matrix, scores = block.design.explicit()[:, columns], _by_cutpoint(family, model, block)[-1]
    return beside([scale_rows(matrix, one) for one in scores.T])


def _score_and_information(
    family: Family, model: BlockModel, columns: Integers, block: Block
) -> tuple[Floats, Floats]:
    """For a coefficient per cutpoint and column. The information is the expected one."""
    density, below, above, scores = _by_cutpoint(family, model, block)
    design, width, cuts = block.design, len(columns), scores.shape[1]
    score = design.transpose_times(block.weighted(scores))

    def gram(weights: Floats) -> Floats:
        return design.gram(block.weighted(weights), columns)

    information = np.zeros((cuts, width, cuts, width))
    for k in range(cuts):
        information[k, :, k] = gram(density[:, k] * (below[:, k] + above[:, k]))
        if k:
            between = -gram(density[:, k - 1] * below[:, k])
            information[k, :, k - 1] = information[k - 1, :, k] = between
    return score[columns].T, information.reshape(cuts * width, -1)
