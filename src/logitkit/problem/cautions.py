"""Notice data that suggests the user meant another model than the one that was fitted."""

import re
from typing import Any

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import DataWarning, Notice
from logitkit.problem.problem import Problem
from logitkit.text import option, preview

# Labels for the class that a study is usually not about.
_ABSENCE = re.compile(
    r"(?i)controls?|healthy|normal|none|no|good|benign|negative|absent|alive|living|lived|"
    r"surviv(ed|or)|well|ham|legit(imate)?|genuine|(fully )?paid|repaid|retained|stayed|"
    r"rejected|declined|denied|"
    r"(no|not|non)[-_ ].*|(no|non|un)(event|case|default|affected|exposed|infected)"
)
# A table of counts has few rows or small counts. A survey has many rows, each standing for many.
MANY_ROWS, LARGE_MEAN_WEIGHT = 200, 50
AGAINST_TREND = "goes against the trend of its bins"  # a scorecard repeats this note


def data_warnings(problem: Problem) -> list[Notice]:
    return [(DataWarning, text) for text in (problem.encoder.cautions if problem.encoder else ())]


def data_notes(problem: Problem, coef: Floats) -> list[str]:
    """What a reader of the summary must know, but is no cause for a warning."""
    notes = [
        _surprising_roles(problem),
        _learned_bins(problem),
        problem.options.class_weight is not None
        and "Class weights were applied. Probabilities and the log-likelihood are those of the "
        "reweighted data, not of the data as observed.",
        _reversed_trends(problem, coef),
    ]
    return [note for note in notes if isinstance(note, str)]


def _learned_bins(problem: Problem) -> str | None:
    binned = problem.encoder.structure.binned if problem.encoder else {}
    if not any(node.reads_outcome for node in binned.values()):
        return None
    return (
        "Bins or weights of evidence were learned from the outcome, so measures of fit on these "
        "rows are optimistic. `validate` learns them again in every resample."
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
