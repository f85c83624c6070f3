"""Notice data that suggests the user meant another model than the one that was fitted."""

import re
from collections import Counter
from typing import Any

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import DataWarning, Notice
from logitkit.families.family import Label
from logitkit.problem.problem import Problem
from logitkit.text import fold, in_formula, option, preview

_NO_ANSWER = re.compile(
    r"(?i)unknown|unk|missing|n/?a|null|nan|refused|don.?t know|dk|"
    r"not (known|recorded|stated|available)|[-?.]*"
)
_NO_ANSWER_CODES = (-9999, -999, -99, -9, 99, 999, 9999)
# Labels for the class that a study is usually not about.
_ABSENCE = re.compile(
    r"(?i)controls?|healthy|normal|none|no|good|benign|negative|absent|alive|living|lived|"
    r"surviv(ed|or)|well|ham|legit(imate)?|genuine|(fully )?paid|repaid|retained|stayed|"
    r"rejected|declined|denied|"
    r"(no|not|non)[-_ ].*|(no|non|un)(event|case|default|affected|exposed|infected)"
)
_ROW_NAME = re.compile(
    r"(?i:unnamed: ?0|row.?(names?|num(ber)?s?)|index|(.*[_. ])?id)|X|\.\.\.1|.*[a-z](Id|ID)"
)
# Below this many rows, a measurement may well count 1, 2, 3, ... as row numbers do.
FEWEST_NUMBERED_ROWS = 50
# A table of counts has few rows or small counts. A survey has many rows, each standing for many.
MANY_ROWS, LARGE_MEAN_WEIGHT = 200, 50
AGAINST_TREND = "goes against the trend of its bins"  # a scorecard repeats this note


def data_warnings(problem: Problem) -> list[Notice]:
    found = [
        *(problem.encoder.cautions if problem.encoder else ()),
        _extra_classes(problem),
        _row_numbers(problem),
    ]
    return [(DataWarning, message) for message in found if message]


def data_notes(problem: Problem, coef: Floats) -> list[str]:
    """What a reader of the summary must know, but is no cause for a warning."""
    summary, options = problem.summary, problem.options
    notes = [
        _surprising_roles(problem),
        summary.imputed
        and f"Missing values of {preview(summary.imputed)} were imputed once and then treated as "
        "observed, so intervals are too narrow and p-values too small. Use "
        "multiple imputation to allow for that.",
        _learned_bins(problem),
        options.class_weight is not None
        and "Class weights were applied. Probabilities, standard errors and the log-likelihood "
        "are those of the reweighted data, not of the data as observed.",
        _reversed_trends(problem, coef),
    ]
    return [note for note in notes if isinstance(note, str)]


def _learned_bins(problem: Problem) -> str | None:
    binned = problem.encoder.structure.binned if problem.encoder else {}
    if not any(node.reads_outcome for node in binned.values()):
        return None
    return (
        "Bins or weights of evidence were learned from the outcome and then treated as given, so "
        "p-values, intervals and measures of fit are optimistic. `validate` learns them again in "
        "every resample."
    )


def _reversed_trends(problem: Problem, coef: Floats) -> str | None:
    """Name the monotone terms whose coefficients go against the trend of their bins."""
    encoder, against = problem.encoder, []
    if encoder is None or not encoder.state.bins:
        return None
    nodes = encoder.structure.binned
    for term in encoder.terms:
        name, *crossed = term.factors
        if crossed or name not in nodes or not nodes[name].monotone or not term.positions.size:
            continue
        bins = encoder.state.bins[name]
        assert bins.woe is not None
        if term.level_positions is None:
            effects = coef[term.positions[0]] * bins.woe
        else:
            effects = np.append(coef, 0.0)[term.level_positions]
        places = bins.places[1:-1] if bins.is_category else bins.places[: len(bins.edges) + 1]
        if (np.diff(effects[places[np.argsort(bins.woe[places])]]) < 0).any():
            against.append(name)
    if not against:
        return None
    return (
        f"Beside the other terms, the effect of {preview(against)} {AGAINST_TREND}. "
        f"To keep a trend, write woe() and give it a lower bound of 0 in {option('bounds')}."
    )


def _extra_classes(problem: Problem) -> str | None:
    """Say so if the model is multinomial because of labels such as Unknown, or Yes beside yes."""
    name, classes = problem.family.response, problem.family.classes
    if problem.options.family or len(classes) == 2:
        return None
    spellings = Counter(map(fold, classes))
    if twins := [label for label in classes if spellings[fold(label)] > 1]:
        return (
            f"The response {name!r} has {preview(twins)}, which were taken for different classes. "
            "Spell each label one way, as .str.strip().str.lower() would; to keep them apart, "
            f"pass {option('family', 'multinomial')}."
        )
    doubtful = [label for label in classes if _is_no_answer(label)]
    if len(classes) - len(doubtful) != 2:
        return None
    return (
        f"The response {name!r} has {preview(doubtful)} beside two other labels, so the model is "
        "multinomial. For a binary model, make those values missing; to keep them as a class, "
        f"pass {option('family', 'multinomial')}."
    )


def _is_no_answer(label: Label) -> bool:
    if isinstance(label, str):
        return bool(_NO_ANSWER.fullmatch(label.strip()))
    return label in _NO_ANSWER_CODES


def _surprising_roles(problem: Problem) -> str | None:
    """Say so if sorting overruled a categorical, or made a label such as Control the event."""
    family, options, tally = problem.family, problem.options, problem.summary.tally
    if any(given is not None for given in (options.event, options.reference, options.order)):
        return None
    values: Any = tally and tally.values
    declared = [label for label in getattr(values, "categories", ()) if label in family.classes]
    first, last = family.classes[0], family.classes[-1]
    if declared and declared[0] != first and (family.is_two_class or family.reference == 0):
        role, label, end = (
            ("event", last, "last") if family.is_two_class else ("reference", first, "first")
        )
        return (
            f"The {role} is {label!r}, because that label sorts {end}: the order of a categorical "
            f"counts only if it is ordered. For its {end} category, "
            f"{declared[-family.is_two_class]!r}, name that as the {option(role)}."
        )
    is_text = family.is_two_class and isinstance(last, str)
    if is_text and _ABSENCE.fullmatch(str(last)) and not _ABSENCE.fullmatch(str(first)):
        return (
            f"The event is {last!r}, because that label comes last, so a ratio above 1 favours "
            f"it. To model {first!r} instead, name it as the {option('event')}."
        )
    return None


def _row_numbers(problem: Problem) -> str | None:
    """Say so if a column that was not asked for by name only numbers the rows."""
    rows = problem.observations
    if not (rows and problem.encoder and rows.rows >= FEWEST_NUMBERED_ROWS):
        return None
    if rows.formula and not rows.formula.has_dot:
        return None
    unasked = set(problem.encoder.variables) - set(rows.formula.variables if rows.formula else ())
    first, last = (0, rows.rows - 1) if rows.positions is None else rows.positions[[0, -1]]
    for label, dtype in rows.features.dtypes.items():
        if dtype.kind not in "iu" or (name := str(label)) not in unasked:
            continue
        column = rows.features[label]
        if column.hasnans:
            continue
        counts_rows = (
            column.iloc[0] <= first + 1 and column.iloc[-1] - column.iloc[0] == last - first
        )
        counts_rows = counts_rows and column.is_monotonic_increasing
        if (counts_rows or _ROW_NAME.fullmatch(name)) and column.is_unique:
            remedy = f"add - {in_formula(name)} to the formula" if rows.formula else "drop it"
            return (
                f"Column {name!r} looks like row numbers or an identifier, yet it is a predictor. "
                f"If it is not meant as one, {remedy}."
            )
    return None
