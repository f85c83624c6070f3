"""Tests of whether the fitted probabilities agree with the outcomes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.choices import require_count
from logitkit.design.block import Block
from logitkit.errors import UnavailableError
from logitkit.inference.anova import chi_squared_p
from logitkit.inference.conditions import (
    require_finite,
    require_likelihood,
    require_probabilities,
    require_single_fit,
)
from logitkit.inference.influence import shares
from logitkit.inference.noted import NotedFrame
from logitkit.results.fitted import Fitted

# With fewer trials than this in the average row, residual sums are far from chi-squared.
FEWEST_TRIALS = 5
WHAT = "`goodness_of_fit`"


class Test(NamedTuple):
    name: str
    df: float
    chi2: float


def goodness_of_fit_table(fitted: Fitted, groups: int) -> pd.DataFrame:
    require_count("groups", groups, 3)
    for require in (require_probabilities, require_single_fit, require_finite):
        require(fitted, WHAT)
    training, facts = require_likelihood(fitted, WHAT), fitted.facts
    fitted.require_rows(WHAT)
    estimate = training.estimates[0]

    def rows_of(block: Block) -> list[tuple[Floats, Floats, Floats]]:
        likelihood, parameters = estimate.objective.likelihood, estimate.solution.parameters
        return [(block.row_weights(), *shares(likelihood, parameters, block))]

    parts = estimate.objective.source.reduce(rows_of)
    weights, observed, expected = (np.concatenate(part) for part in zip(*parts, strict=True))
    tests, notes = [_hosmer_lemeshow(fitted, weights, observed, expected, groups)], []
    if tests[0].df <= 0:
        tests = []
        notes.append("The Hosmer-Lemeshow test needs at least 3 different fitted probabilities.")
    if "trials" in facts.columns and weights.sum() >= FEWEST_TRIALS * facts.sum_weights:
        df = facts.sum_weights - facts.rank
        pearson = float(weights @ (np.square(observed - expected) / expected).sum(axis=1))
        deviance = max(2 * (facts.saturated_loglik - facts.loglik), 0.0)
        tests += [Test("Pearson", df, pearson), Test("deviance", df, deviance)]
    elif "trials" in facts.columns:
        notes.append(f"The Pearson and deviance tests need {FEWEST_TRIALS} or more trials a row.")
    if not tests:
        raise UnavailableError(f"{' '.join(notes)} Use `lk.compare` with a richer model instead.")
    table = pd.DataFrame(tests).set_index("name").rename_axis("test")
    table["p"] = chi_squared_p(table["chi2"].to_numpy(), table["df"].to_numpy())
    return NotedFrame.of(table, notes)


def _hosmer_lemeshow(
    fitted: Fitted, weights: Floats, observed: Floats, expected: Floats, groups: int
) -> Test:
    """With several classes, in the forms that Fagerland and Hosmer gave it."""
    outcome, classes = fitted.predictor.outcome, expected.shape[1]
    is_nominal = outcome.family == "multinomial"
    risk = 1 - expected[:, outcome.special] if is_nominal else expected @ np.arange(classes)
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
    df = (len(found) - 2) * (classes - 1) + (classes - 2) * (outcome.family == "ordinal")
    return Test("Hosmer-Lemeshow", df * (len(found) > 2), float(((seen - due) ** 2 / due).sum()))
