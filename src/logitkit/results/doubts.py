"""Notice data that suggests the user meant another model than the defaults give."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from logitkit.arrays import Integers
from logitkit.fitting.options import Options
from logitkit.fitting.problem import Problem
from logitkit.fitting.response import Label, Outcome
from logitkit.io.header import fold
from logitkit.text import in_formula, preview

_NO_ANSWER = re.compile(
    r"(?i)unknown|unk|missing|n/?a|null|nan|refused|don.?t know|dk|"
    r"not (known|recorded|stated|available)|[-?.]*"
)
_NO_ANSWER_CODES = (-9999, -999, -99, -9, 99, 999, 9999)
# Labels for the class that a study is usually not about.
_ABSENCE = re.compile(
    r"(?i)controls?|healthy|normal|none|no|good|benign|negative|absent|alive|living|lived|"
    r"surviv(ed|or)|well|ham|legit(imate)?|genuine|(fully )?paid|repaid|retained|stayed|"
    r"(no|not|non)[-_ ].*|(no|non|un)(event|case|default|affected|exposed|infected)"
)
_ROW_NAME = re.compile(
    r"(?i:unnamed: ?0|row.?(names?|num(ber)?s?)|index|(.*[_. ])?id)|.*[a-z](Id|ID)"
)
# Below this many rows, a measurement may well count 1, 2, 3, ... as row numbers do.
FEWEST_NUMBERED_ROWS = 30
# A table of counts has few rows or small counts. A survey has many rows, each standing for many.
MANY_ROWS, LARGE_MEAN_WEIGHT = 200, 50


def extra_classes(outcome: Outcome, options: Options) -> str | None:
    """Say so if the model is multinomial because of labels such as Unknown, or Yes beside yes."""
    if options.family or outcome.family != "multinomial":
        return None
    spellings = Counter(map(fold, outcome.classes))
    if twins := [label for label in outcome.classes if spellings[fold(label)] > 1]:
        return (
            f"The response {outcome.name!r} has {preview(twins)}, which were taken for different "
            "classes. Spell each label one way, as .str.strip().str.lower() would; to keep them "
            "apart, pass family='multinomial'."
        )
    doubtful = [label for label in outcome.classes if _is_no_answer(label)]
    if len(outcome.classes) - len(doubtful) != 2:
        return None
    return (
        f"The response {outcome.name!r} has {preview(doubtful)} beside two other labels, so the "
        "model is multinomial. For a binary model, make those values missing; to keep them as a "
        "class, pass family='multinomial'."
    )


def _is_no_answer(label: Label) -> bool:
    if isinstance(label, str):
        return bool(_NO_ANSWER.fullmatch(label.strip()))
    return label in _NO_ANSWER_CODES


def surprising_roles(problem: Problem, options: Options) -> str | None:
    """Say so if sorting overruled a categorical, or made a label such as Control the event."""
    outcome, declared = problem.outcome, problem.declared_classes
    if any(given is not None for given in (options.event, options.reference, options.order)):
        return None
    if not outcome.is_two_class:
        first = next((label for label in declared if label in outcome.classes), None)
        if outcome.special is None or first in (None, outcome.classes[0]):
            return None
        return (
            f"The reference class is {outcome.classes[0]!r}, because that label sorts first: the "
            f"order of a categorical counts only if it is ordered. For {first!r}, its first "
            "category, name it as the `reference`."
        )
    other, event = map(str, outcome.classes)
    if declared and declared.index(outcome.classes[0]) > declared.index(outcome.classes[1]):
        return (
            f"The event is {event!r}, because that label sorts last: the order of a categorical "
            f"counts only if it is ordered. To model {other!r}, its last category, as R would, "
            "name it as the `event`."
        )
    if not _ABSENCE.fullmatch(event) or _ABSENCE.fullmatch(other):
        return None
    return (
        f"The event is {event!r}, because that label comes last, so a ratio above 1 favours it. "
        f"To model {other!r} instead, name it as the `event`."
    )


def sampling_weights(problem: Problem, options: Options) -> str | None:
    """Say so if the weights are unlikely to be frequencies: they are fractions, or all large."""
    is_large = (
        problem.sum_weights >= LARGE_MEAN_WEIGHT * problem.rows >= LARGE_MEAN_WEIGHT * MANY_ROWS
    )
    if options.weights is None or not (problem.has_fractional_weights or is_large):
        return None
    if options.shrinks or options.cluster is not None:  # no tests, or ones that are right anyway
        return None
    return (
        f"`weights` are frequencies, so these {problem.rows:,} rows count as "
        f"{problem.sum_weights:,.6g} observations, even with a robust `cov`. If they are sampling "
        "or inverse-probability weights, the estimates are right but the standard errors and "
        "tests are not. For design-based errors, pass `cluster`: the primary sampling unit, or a "
        "different label for each row."
    )


def row_numbers(problem: Problem) -> str | None:
    """Say so if a column that was not asked for by name only numbers the rows."""
    rows = problem.observations
    if not (rows and problem.encoder and rows.rows >= FEWEST_NUMBERED_ROWS):
        return None
    if rows.formula and not rows.formula.has_dot:
        return None
    named = rows.formula.variables if rows.formula else ()
    positions = np.arange(rows.rows) if rows.positions is None else rows.positions
    for label, dtype in rows.features.dtypes.items():
        name = str(label)
        if dtype.kind not in "iu" or name in named or name not in problem.encoder.variables:
            continue
        column = rows.features[label]
        is_suspect = _ROW_NAME.fullmatch(name) and column.is_unique
        if is_suspect or _counts_rows(column, positions):
            remedy = f"add - {in_formula(name)} to the formula" if rows.formula else "drop it"
            return (
                f"Column {name!r} looks like row numbers or an identifier, yet it is a predictor. "
                f"If it is not meant as one, {remedy}."
            )
    return None


def _counts_rows(column: "pd.Series[int]", positions: Integers) -> bool:
    ends = column.iloc[[0, -1]]
    if ends.hasnans or int(ends.iloc[1]) - int(ends.iloc[0]) != positions[-1] - positions[0]:
        return False
    return bool(column.is_monotonic_increasing and column.is_unique)
