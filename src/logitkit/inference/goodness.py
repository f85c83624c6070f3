"""Tests of whether the fitted probabilities agree with the outcomes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.design.block import Block
from logitkit.errors import UnavailableError, require_count
from logitkit.fitted.fitted import Fitted
from logitkit.inference.anova import chi_squared_p
from logitkit.inference.conditions import (
    require_likelihood,
    require_overlap,
    require_probabilities,
    require_single_fit,
    rows_of,
)
from logitkit.inference.influence import is_settled, shares
from logitkit.inference.noted import NotedFrame

# With fewer trials than this in the average row, residual sums are far from chi-squared.
FEWEST_TRIALS = 5
WHAT = "`goodness_of_fit`"


class Test(NamedTuple):
    name: str
    df: float
    chi2: float


def goodness_of_fit_table(fitted: Fitted, groups: int) -> pd.DataFrame:
    require_count("groups", groups, 3)
    for require in (require_probabilities, require_single_fit, require_overlap):
        require(fitted, WHAT)
    training, facts = require_likelihood(fitted, WHAT), fitted.facts
    rows_of(fitted, training, WHAT)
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
    return NotedFrame.of(table, notes)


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
