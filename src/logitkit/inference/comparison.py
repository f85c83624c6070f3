"""Models of the same rows side by side: information criteria, and tests between nested ones."""

from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.errors import DataError
from logitkit.fitting.problem import Problem
from logitkit.inference.anova import chi_squared_p
from logitkit.inference.conditions import require_likelihood, require_single_fit
from logitkit.inference.influence import row_labels
from logitkit.inference.noted import NotedFrame
from logitkit.inference.terms import least_squares
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.results.fitted import Fitted
from logitkit.sources.memory import MemorySource

WHAT = "`compare`"


def comparison_table(models: list[Fitted]) -> pd.DataFrame:
    for fitted in models:
        require_single_fit(fitted, WHAT)
        require_likelihood(fitted, WHAT)
        fitted.require_rows(WHAT)
    for (i, first), (j, second) in combinations(enumerate(models, 1), 2):
        if difference := _difference(first, second):
            raise DataError(
                f"Models {i} and {j} cannot be compared: {difference}. Fit them to the same rows "
                "in the same order, dropping beforehand any with a value missing for either."
            )
    facts = [fitted.facts for fitted in models]
    table = pd.DataFrame(
        [(fact.formula, fact.rank, fact.loglik, fact.aic, fact.bic) for fact in facts],
        pd.RangeIndex(1, len(models) + 1, name="model"),
        ["formula", "parameters", "loglik", "aic", "bic"],
    )
    df, lr, notes = np.full(len(models), np.nan), np.full(len(models), np.nan), []
    for place, pair in enumerate(pairwise(models), 1):
        small, large = sorted(pair, key=lambda fitted: fitted.facts.rank)
        if _is_nested(_problem(small), _problem(large)):
            df[place] = large.facts.rank - small.facts.rank
            lr[place] = 2 * max(large.facts.loglik - small.facts.loglik, 0.0)
        else:
            notes.append(
                f"Models {place} and {place + 1} were not found to be nested, so they have no "
                "test. Prefer the lower AIC or BIC."
            )
    return NotedFrame.of(table.assign(df=df, lr=lr, p=chi_squared_p(lr, df)), notes)


def _problem(fitted: Fitted) -> Problem:
    return fitted.require_training(WHAT).problem


def _difference(first: Fitted, second: Fitted) -> str | None:
    """Say how the data of two models differ, if they do."""
    ours, theirs = first.require_rows(WHAT), second.require_rows(WHAT)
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


def _different_rows(first: Fitted, second: Fitted) -> str | None:
    """Look for rows that differ although their responses are equal, as in a sorted table."""
    ours, theirs = first.require_rows(WHAT), second.require_rows(WHAT)
    one, other = first.predictor.encoder, second.predictor.encoder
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
    ours, theirs = (0.0 if block.offset is None else block.offset for block in (inner, outer))
    if np.any(offsets := np.subtract(ours, theirs)):
        targets += list(offsets.reshape(design.rows, -1).T)
    return all(_lies_within(target, outer, _spanning(large)) for target in targets)


def _same_scale(small: Problem, large: Problem) -> bool:
    """Whether the scores of two models mean the same, up to sign and reference class."""
    if small.outcome.family == large.outcome.family == "ordinal":
        ours, theirs = _all_rows(small).response, _all_rows(large).response
        return np.array_equal(ours, theirs) or not np.ptp(ours + theirs)
    return small.outcome.family == large.outcome.family


def _all_rows(problem: Problem) -> Block:
    assert isinstance(problem.source, MemorySource)
    return problem.source.whole


def _spanning(problem: Problem) -> Integers:
    """The design's columns that have coefficients. Cutpoints do the work of the ones."""
    positions = problem.layout.positions
    return np.append(0, positions) if problem.outcome.family == "ordinal" else positions


def _lies_within(target: Floats, block: Block, columns: Integers) -> bool:
    design, residual = block.design, target
    gram, coef = design.gram(np.ones(design.rows))[np.ix_(columns, columns)], np.zeros(design.width)
    for _ in range(2):  # the second round recovers the digits that the Gram matrix loses
        coef[columns] = least_squares(gram, design.transpose_times(residual)[columns])
        residual = residual - design.scores(coef)
    return bool(np.linalg.norm(residual) <= 1e-6 * np.linalg.norm(target))
