"""Likelihood-ratio tests: of each term of a model, and between nested models of the same rows."""

from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.block import Block
from logitkit.design.sources import MemorySource
from logitkit.errors import DataError, UnavailableError
from logitkit.estimators.estimator import Estimate, Parameterisation
from logitkit.estimators.firth import FirthObjective
from logitkit.estimators.maximum_likelihood import maximum_likelihood
from logitkit.families.likelihood import HessianRequest
from logitkit.fitted.fitted import Fitted
from logitkit.formula.column_coding import Term
from logitkit.inference.conditions import (
    require_likelihood,
    require_single_fit,
    rows_of,
    warn_if_robust,
    with_notes,
)
from logitkit.inference.contrasts import robust_test
from logitkit.inference.influence import row_labels
from logitkit.inference.terms import (
    in_every_class,
    is_estimated,
    least_squares,
    model_terms,
    stack_fits,
)
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.problem.observations import Observations
from logitkit.problem.problem import Problem
from logitkit.solve.loop import Solution, Stopping
from logitkit.solve.objective import Objective, Point
from logitkit.solve.plan import solve
from logitkit.threads import parallel

WHAT = "`compare`"
# An entry of a unit vector below this is rounding, and must not involve an infinite coefficient.
ROUNDING = 1e-9


def likelihood_ratio_tests(fitted: Fitted) -> pd.DataFrame:
    training = require_likelihood(fitted, "`anova`", or_firth=True)
    if len(fitted.shown) > DENSE_COEFFICIENTS:
        raise UnavailableError(
            f"`anova` needs the exact number of estimable coefficients, which is not found for "
            f"more than {DENSE_COEFFICIENTS:,}. Refit with fewer columns, or merge rare levels."
        )
    terms = model_terms(fitted)
    # A term within an interaction has no test of its own that is free of how the other is coded.
    crossed = [term.factors for term in terms if len(term.factors) > 1]
    tested = [term for term in terms if not any(term.factors < other for other in crossed)]
    with parallel(training.options.threads):
        table = stack_fits(fitted, [_table(part, tested) for part in training.estimates])
    if not fitted.cov_type.is_robust:
        return table
    estimated = is_estimated(fitted)
    tests: list[tuple[float, str | None]] = []
    for scores in np.split(fitted.family.estimated_scores, len(training.estimates)):
        for term in tested:
            places = in_every_class(fitted, term.positions[estimated[term.positions]], scores)
            weights = 1.0 * (places[:, None] == fitted.shown)
            tests.append(robust_test(fitted, weights, table["df"].iloc[len(tests)]))
    warn_if_robust(fitted, "The `p` of `anova`", "`wald` and `wald_p`")
    return with_robust_tests(table, tests, [fitted.covariance_caution()])


def with_robust_tests(
    table: pd.DataFrame, tests: list[tuple[float, str | None]], notes: list[str | None]
) -> pd.DataFrame:
    """Add to a table of likelihood-ratio tests a result of `robust_test` for each row."""
    wald = np.array([statistic for statistic, _ in tests])
    table = table.assign(wald=wald, wald_p=chi_squared_p(wald, table["df"].to_numpy(float)))
    which = "`lr` and `p` ignore the robust covariance. `wald` and `wald_p` use it."
    return with_notes(table, [which, *(reason for _, reason in tests), *notes])


def chi_squared_p(statistics: Floats, df: Floats) -> Floats:
    """NaN where there are no degrees of freedom, and so nothing was tested."""
    return np.where(df > 0, chdtrc(np.maximum(df, 1), statistics), np.nan)


def _table(estimate: Estimate, terms: list[Term]) -> pd.DataFrame:
    refit = _firth_without if isinstance(estimate.objective, FirthObjective) else _without
    best = estimate.optimum.value
    df, lr = np.zeros(len(terms), int), np.zeros(len(terms))
    for place, term in enumerate(terms):
        solution, rank = refit(estimate, term.positions)
        if not solution.converged:
            raise UnavailableError(
                f"The model without {term.name!r} could not be fitted. Use `wald_test`."
            )
        df[place] = estimate.rank - rank
        lr[place] = 2 * max(solution.value - best, 0.0) if df[place] else 0.0
    index = pd.Index([term.name for term in terms], name="term")
    return pd.DataFrame({"df": df, "lr": lr, "p": chi_squared_p(lr, 1.0 * df)}, index)


def _without(estimate: Estimate, dropped: Integers) -> tuple[Solution, int]:
    problem = estimate.mapping.problem
    mapping = Parameterisation.of(problem)
    columns = np.delete(problem.layout.positions, dropped)
    if not len((objective := mapping.objective(columns)).free):
        point = objective.evaluate(np.zeros(mapping.likelihood.size))
        return Solution(point.parameters, point.value, point.loss, True, 0.0), 0
    reduced = maximum_likelihood(mapping, columns, Stopping(1e-3))
    return reduced.solution, reduced.rank


@dataclass(frozen=True, kw_only=True)
class _Restricted(Objective):
    """The `whole` objective, Firth's penalty included, with fewer parameters free to move."""

    whole: Objective

    @property
    def has_exact_hessian(self) -> bool:
        return False

    def evaluate(self, parameters: Floats, request: HessianRequest | None = None) -> Point:
        point = self.whole.evaluate(parameters, request)
        gradient = point.gradient * self.is_free
        # A new point, since the old one keeps a factorisation for all the parameters.
        return Point(parameters, point.value, point.loss, gradient, point.hessian, point.request)


def _firth_without(estimate: Estimate, dropped: Integers) -> tuple[Solution, int]:
    mapping, whole = estimate.mapping, estimate.objective
    if estimate.aliased or mapping.layout.extras is not None:
        raise UnavailableError(
            "`anova` of a Firth fit needs columns that are far from collinear. Remove the aliased "
            "ones, centre the others, and use poly() for powers."
        )
    free = mapping.objective(np.delete(mapping.layout.positions, dropped)).free
    objective = _Restricted(whole.source, whole.likelihood, free, whole=whole)
    return solve(objective, mapping.layout, mapping.start(), Stopping(1e-3)), len(free)


class Candidate(NamedTuple):
    fitted: Fitted
    problem: Problem
    rows: Observations


def _candidate(fitted: Fitted) -> Candidate:
    require_single_fit(fitted, WHAT)
    training = require_likelihood(fitted, WHAT)
    return Candidate(fitted, training.problem, rows_of(fitted, training, WHAT))


def comparison_table(fits: list[Fitted]) -> pd.DataFrame:
    models = [_candidate(fitted) for fitted in fits]
    for (i, first), (j, second) in combinations(enumerate(models, 1), 2):
        if difference := _difference(first, second):
            if _is_reordered(row_labels(first.rows), row_labels(second.rows)):
                difference = "their rows have the same index in a different order"
            raise DataError(
                f"Models {i} and {j} cannot be compared: {difference}. Fit them to the same rows "
                "in the same order, dropping beforehand any with a value missing for either."
            )
    facts = [fitted.facts for fitted in fits]
    table = pd.DataFrame(
        [(fact.formula, fact.rank, fact.loglik, fact.aic, fact.bic) for fact in facts],
        pd.RangeIndex(1, len(models) + 1, name="model"),
        ["formula", "parameters", "loglik", "aic", "bic"],
    )
    df, lr = np.full(len(models), np.nan), np.full(len(models), np.nan)
    notes: list[str | None] = []
    tests: list[tuple[float, str | None]] = [(np.nan, None)] * len(models)
    for place, pair in enumerate(pairwise(models), 1):
        small, large = sorted(pair, key=lambda model: model.fitted.facts.rank)
        if _is_nested(small.problem, large.problem):
            df[place] = large.fitted.facts.rank - small.fitted.facts.rank
            lr[place] = 2 * max(large.fitted.facts.loglik - small.fitted.facts.loglik, 0.0)
            if df[place] and any(model.fitted.cov_type.is_robust for model in pair):
                tests[place] = _robust_test(small, large, df[place])
                notes.append(large.fitted.covariance_caution())
        else:
            notes.append(
                f"Models {place} and {place + 1} were not found to be nested, so they have no "
                "test. Prefer the lower AIC or BIC."
            )
    table = table.assign(df=df, lr=lr, p=chi_squared_p(lr, df))
    if not (robust := [fitted for fitted in fits if fitted.cov_type.is_robust]):
        return with_notes(table, notes)
    warn_if_robust(robust[0], "The `p` of `compare`", "`wald` and `wald_p`")
    return with_robust_tests(table, tests, notes)


def _robust_test(small: Candidate, large: Candidate, df: float) -> tuple[float, str | None]:
    """Test that the coefficients of `large` give scores that `small` can give too."""
    inner, outer, fitted = _all_rows(small.problem), _all_rows(large.problem), large.fitted
    if not fitted.cov_type.is_robust or np.any(_offset_gap(inner, outer)):
        return np.nan, "A Wald test needs the same offset, and robust errors in the larger model."
    ours, theirs = (_spanning(one.problem, is_estimated(one.fitted)) for one in (small, large))
    cross, picks = np.zeros((outer.design.width, len(ours))), np.eye(inner.design.width)[:, ours]
    for rows, tile in inner.design.tiles(len(ours)):
        cross += outer.design.take(rows).transpose_times(tile.scores(picks))
    gram = outer.design.gram(np.ones(outer.design.rows), theirs)
    sizes = np.sqrt(gram.diagonal())
    # Each column of the small model as a combination of the large one's, scaled to length 1.
    within = np.linalg.solve(gram / np.outer(sizes, sizes), cross[theirs] / sizes[:, None])
    beyond = np.linalg.qr(within, mode="complete")[0][:, len(ours) :]
    beyond[np.abs(beyond) < ROUNDING] = 0.0
    layout = large.problem.layout
    to_design = layout.to_design(np.diag(1.0 * is_estimated(fitted)))[:, theirs]
    weights = np.kron(np.eye(len(fitted.family.estimated_scores)), (beyond.T * sizes) @ to_design.T)
    return robust_test(fitted, np.pad(weights, ((0, 0), (0, len(fitted.predictor.cutpoints)))), df)


def _is_reordered(first: "pd.Index[Any]", second: "pd.Index[Any]") -> bool:
    is_same_set = (
        len(first) == len(second) and first.isin(second).all() and second.isin(first).all()
    )
    return bool(is_same_set and not first.equals(second))


def _difference(first: Candidate, second: Candidate) -> str | None:
    """Say how the data of two models differ, if they do."""
    ours, theirs = first.rows, second.rows
    if ours.rows != theirs.rows:
        return f"one used {ours.rows:,} rows and the other {theirs.rows:,}"
    for option in ("weights", "trials"):
        one, other = getattr(ours, option), getattr(theirs, option)
        if np.any((1.0 if one is None else one) != (1.0 if other is None else other)):
            return f"their `{option}` differ"
    if not _same_grouping(ours.strata, theirs.strata):
        return "their `strata` differ"
    is_same = _same_grouping if ours.trials is None else np.array_equal
    if not is_same(ours.response, theirs.response):
        return f"both used {ours.rows:,} rows, but with different responses"
    difference = _different_rows(first, second)
    return difference and f"both used {ours.rows:,} rows, but {difference}"


def _same_grouping(first: Any, second: Any) -> bool:
    """Whether two columns of labels are equal but for the spelling of the labels."""
    if first is None or second is None:
        return first is second
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def _same_values(first: "pd.Series[Any]", second: "pd.Series[Any]") -> bool:
    (codes, ours), (other_codes, theirs) = pd.factorize(first), pd.factorize(second)
    if not np.array_equal(codes, other_codes):
        return False
    return np.array_equal(np.asarray(ours), np.asarray(theirs))


def _different_rows(first: Candidate, second: Candidate) -> str | None:
    """Look for rows that differ although their responses are equal, as in a sorted table."""
    ours, theirs = first.rows, second.rows
    one, other = first.problem.encoder, second.problem.encoder
    if one and other:
        used = {*one.variables, *other.variables}
        shared = [name for name in ours.features if str(name) in used and name in theirs.features]
        for name in shared:
            if not _same_values(ours.features[name], theirs.features[name]):
                return f"with different values of {name!r}"
        # If one model's data is all in the other's table, labels such as a reset index are moot.
        if any(set(encoder.variables) <= set(map(str, shared)) for encoder in (one, other)):
            return None
    return None if row_labels(ours).equals(row_labels(theirs)) else "not the same ones"


def _is_nested(small: Problem, large: Problem) -> bool:
    """Whether `large` can give every score that `small` can, however their columns are named."""
    inner, outer = _all_rows(small), _all_rows(large)
    if not _same_scale(small, large) or outer.design.width > DENSE_COEFFICIENTS:
        return False
    # A random mix of columns lies in a space only if all of them do.
    design, columns = inner.design, _spanning(small)
    sizes, mix = np.sqrt(design.squares(np.ones(design.rows)))[columns], np.zeros(design.width)
    mix[columns] = np.random.default_rng(0).uniform(1, 2, len(columns)) / np.where(sizes, sizes, 1)
    targets = [design.scores(mix)]
    if np.any(offsets := _offset_gap(inner, outer)):
        targets += list(offsets.reshape(design.rows, -1).T)
    return all(_lies_within(target, outer, _spanning(large)) for target in targets)


def _offset_gap(inner: Block, outer: Block) -> Floats:
    ours, theirs = (0.0 if block.offset is None else block.offset for block in (inner, outer))
    return np.asarray(np.subtract(ours, theirs))


def _same_scale(small: Problem, large: Problem) -> bool:
    """Whether the scores of two models mean the same, up to sign and reference class."""
    if type(small.family) is not type(large.family):
        return False
    if small.family.is_ordered:
        ours, theirs = _all_rows(small).response, _all_rows(large).response
        return np.array_equal(ours, theirs) or not np.ptp(ours + theirs)
    return True


def _all_rows(problem: Problem) -> Block:
    assert isinstance(problem.source, MemorySource)
    return problem.source.whole


def _spanning(problem: Problem, kept: Mask | None = None) -> Integers:
    """The design's columns that have coefficients. Cutpoints do the work of the ones."""
    positions = problem.layout.positions if kept is None else problem.layout.positions[kept]
    return np.append(0, positions) if problem.family.is_ordered else positions


def _lies_within(target: Floats, block: Block, columns: Integers) -> bool:
    design, residual = block.design, target
    gram, coef = design.gram(np.ones(design.rows))[np.ix_(columns, columns)], np.zeros(design.width)
    for _ in range(2):  # the second round recovers the digits that the Gram matrix loses
        coef[columns] = least_squares(gram, design.transpose_times(residual)[columns])
        residual = residual - design.scores(coef)
    return bool(np.linalg.norm(residual) <= 1e-6 * np.linalg.norm(target))
