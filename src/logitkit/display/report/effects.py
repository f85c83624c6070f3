"""The section that shows what each variable does to the probability."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from logitkit.display.plots.canvas import LONGEST_LEGEND, sample
from logitkit.display.plots.fit import levels_height
from logitkit.display.plots.forest import strength_order
from logitkit.display.report.parts import NO_ROWS, Section
from logitkit.errors import LogitkitError
from logitkit.fitted.fitted import Fitted
from logitkit.inference.conditions import require_probabilities
from logitkit.inference.terms import model_terms

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from logitkit.model import Model

MOST_EFFECTS = 8
# Each curve averages over the rows 25 times, and a sample of this many cells gives the same one.
MOST_CELLS = 300_000
FEWEST_ROWS = 200
WHAT = "the pictures of each variable's effect"


def effects_section(model: Model) -> Section:
    section, fitted = Section("How the probability changes"), model._fitted
    with section.if_defined(WHAT):
        require_probabilities(fitted, "This")
        if not fitted.has_rows:
            section.omit(WHAT, NO_ROWS)
        elif len(model.classes) > LONGEST_LEGEND:
            section.omit(WHAT, f"There are too many classes to tell apart: {len(model.classes):,}.")
        elif not (chosen := _chosen_variables(model)):
            section.say("No variable has any effect in this model.")
        else:
            _show_effects(section, model, chosen)
    return section


def _show_effects(section: Section, model: Model, chosen: list[str]) -> None:
    fitted = model._fitted
    smaller = type(model)(_with_fewer_rows(fitted))
    rows = smaller._fitted.require_rows(WHAT)
    who = "every row" if rows.rows == model.nobs else f"each of a sample of {rows.rows:,} rows"
    text = (
        f"Each picture gives {who} the same value of one variable, leaves the rest as they are, "
        "and averages the predicted probability. Any band or bar is a 95% interval."
    )
    if len(chosen) < (total := len(fitted.predictor.variables)):
        text += f" These are the {len(chosen)} variables with the clearest effects, of {total:,}."
    section.say(text)
    levels = fitted.predictor.encoder.levels if fitted.predictor.encoder else {}
    failures = {}
    for variable in chosen:
        height = levels_height(len(levels.get(variable, ())))
        try:
            draw = partial(_draw, smaller, variable)
            section.show(f"Effect of {variable}", "", draw, height)
        except LogitkitError as reason:  # such as a term that is undefined for some of the values
            failures[variable] = reason
    for variable, failure in failures.items():
        section.omit(f"the effect of {variable}", failure)


def _draw(model: Model, variable: str, ax: Axes) -> None:
    model.plot.effect(variable, ax=ax)


def _with_fewer_rows(fitted: Fitted) -> Fitted:
    """The same model, whose effects are averaged over a sample of its rows."""
    rows, training = fitted.require_rows(WHAT), fitted.require_training(WHAT, reads_rows=False)
    most = max(MOST_CELLS // len(fitted.shown), FEWEST_ROWS)
    if rows.rows <= most:
        return fitted
    problem = replace(training.problem, observations=rows.take(sample(rows.rows, most)))
    training = replace(training, problem=problem)
    return replace(fitted, _training=training, cache=dict(fitted.cache))


def _chosen_variables(model: Model) -> list[str]:
    """All that matter or, if there are too many, those of the terms with the clearest effects."""
    predictor = model._fitted.predictor
    variables = predictor.variables
    ratios = model.odds_ratios()
    uses = {term.name: term.variables for term in model_terms(model._fitted)}
    chosen: dict[str, None] = {}
    for term in ratios["term"].iloc[strength_order(ratios)]:
        chosen |= dict.fromkeys(uses[term])
        if len(chosen) >= MOST_EFFECTS:
            break
    first = set(list(chosen)[:MOST_EFFECTS])
    return [variable for variable in variables if variable in first]
