"""The report's sections on the variables' effects. The words are in ``templates/report.html``."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from logitkit.display import forest
from logitkit.display.bins import woe_terms
from logitkit.display.canvas import LONGEST_LEGEND, sample
from logitkit.display.coefficients import MOST_ROWS, MOST_WITH_ZEROS
from logitkit.display.effect_plots import draw_curve, draw_effect
from logitkit.display.names import Names
from logitkit.display.paper import PaperTable
from logitkit.display.random_effects import cost_of_a_pass
from logitkit.display.report_parts import (
    MOST_PICTURES,
    NO_ROWS,
    PICTURE_SIZE,
    TOO_SLOW,
    attempt,
    picture,
)
from logitkit.display.risk_ratios import risk_ratio_frame, risk_ratio_table
from logitkit.display.subgroups import draw_subgroups, lay_out, plot_size
from logitkit.errors import LogitkitError, UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.percentiles import curved_variables
from logitkit.inference.conditions import (
    refuse,
    require_probabilities,
    why_no_probability_intervals,
)
from logitkit.inference.reference_grid import ReferenceGrid
from logitkit.inference.study import OddsRequest, named_steps
from logitkit.inference.terms import model_terms
from logitkit.text import for_reader, plural

# An effect is averaged over a sample of this many rows times coefficients, which gives the same
# curve as all of them.
MOST_CELLS = 300_000
# However wide the model, that sample has at least this many rows.
FEWEST_ROWS = 200
# Risk ratios are left out beyond this many rows times coefficients times levels: a few seconds.
MOST_RISK_CELLS = 2e8


def ratios(fitted: Fitted, table: pd.DataFrame) -> dict[str, Any]:
    # The page says in its own words whose odds these are (the first note), and gives the fit's
    # warnings (the last notes) at its top.
    notes = table.attrs["notes"][1 : table.attrs["own_notes"]]
    notes, whole = list(map(for_reader, notes)), table
    if fitted.estimator.is_sparse and len(table) > MOST_WITH_ZEROS:
        is_kept = table["odds_ratio"] != 1
        if removed := int((~is_kept & ~table["is_baseline"]).sum()):
            notes.append(f"Not listed: {plural(removed, 'ratio')} that the penalty set to 1.")
        table = table[is_kept | (table["is_baseline"] & table["term"].isin(table["term"][is_kept]))]
    shown, terms = forest.strongest(table, MOST_ROWS), model_terms(fitted)
    # The page explains one ratio in words: the clearest among numbers that are in no other term.
    uses = Counter(variable for term in terms for variable in term.variables)
    plain = [term.name for term in terms if term.variables == (term.name,) and uses[term.name] == 1]
    examples = shown[shown.index.isin(plain)] if shown.index.nlevels == 1 else shown.iloc[:0]
    examples = examples[examples["comparison"] == ""]
    examples = examples[examples["odds_ratio"].between(0, math.inf, inclusive="neither")]
    examples = examples.iloc[forest.strength_order(examples)[:1]]
    is_infinite = whole["odds_ratio"].isin([0, math.inf]).any()
    words = {"notes": notes, "examples": examples, "is_infinite": is_infinite}
    return {"shown": shown, "total": len(table), **words}


def curves(
    fitted: Fitted, odds: pd.DataFrame, request: OddsRequest, names: Names
) -> dict[str, Any]:
    """Draw the curves, or of too many those with the clearest effects."""
    curved = curved_variables(fitted.predictor.encoder)
    ranked = [term for term in odds["term"].iloc[forest.strength_order(odds)] if term in curved]
    chosen = sorted([*dict.fromkeys(ranked)][:MOST_PICTURES], key=curved.index)
    references = {name: next(iter(values)) for name, values in (request.at or {}).items()}
    draws = {name: partial(draw_curve, reference=references.get(name)) for name in chosen}
    return {
        name: attempt(picture, draw, fitted, name, names, errors=LogitkitError)
        for name, draw in draws.items()
    }


def risk_ratios(fitted: Fitted, request: OddsRequest, names: Names) -> PaperTable | None:
    predictor = fitted.predictor
    if not (fitted.family.has_threshold and fitted.has_rows and predictor.variables):
        return None
    # The page has already said why there are no intervals, so it need not explain this gap.
    if why_no_probability_intervals(fitted):
        return None
    if woe_terms(fitted):
        return None  # every level would get the p-value of its term's single coefficient
    levels = predictor.encoder.levels if predictor.encoder else {}
    values = sum(len(levels.get(name, (0, 1))) for name in predictor.variables)
    passes = values * fitted.member_count * cost_of_a_pass(fitted)
    if values > MOST_ROWS or passes * fitted.facts.nobs * len(fitted.shown) > MOST_RISK_CELLS:
        raise UnavailableError(TOO_SLOW)
    # The same comparisons as the odds ratios make.
    steps = named_steps(fitted, request)
    for name in set(curved_variables(predictor.encoder)) - steps.keys():
        steps[name] = ReferenceGrid(fitted, name).usual_steps(name)
    frame = risk_ratio_frame(fitted, steps, 0.95)
    # The first note defines a risk ratio, which the page does in its own words.
    notes = frame.attrs["notes"][1:] if frame["p"].isna().any() else []
    return risk_ratio_table(frame, names, list(map(for_reader, notes)))


def subgroups(table: pd.DataFrame | None, names: Names) -> dict[str, Any] | None:
    if table is None:
        return None
    table = table.copy()
    table.attrs["labels"] = table.attrs.get("labels", {}) | names.labels
    table.attrs["notes"] = list(map(for_reader, table.attrs.get("notes", ())))
    width, height = plot_size(table)
    drawing = picture(draw_subgroups, table, size=(width, max(height, PICTURE_SIZE[1])))
    paper, differences = lay_out(table)[0], None
    # The plot has no room for the risk differences and their test, the table's last two columns.
    if "difference" in table:
        headings = [paper.headings[0], *paper.headings[-2:]]
        rows = [[row[0], *row[-2:]] for row in paper.rows]
        differences = replace(paper, headings=headings, rows=rows, groups=())
    return {"table": paper, "picture": drawing, "differences": differences}


def effects(fitted: Fitted, odds: pd.DataFrame, names: Names) -> dict[str, Any]:
    """Draw all variables that matter or, of too many, those with the clearest effects."""
    require_probabilities(fitted, "This")
    refuse(None if fitted.has_rows else NO_ROWS)
    if (classes := len(fitted.family.classes)) > LONGEST_LEGEND:
        raise UnavailableError(f"There are too many classes to tell apart: {classes:,}.")
    uses = {term.name: term.variables for term in model_terms(fitted)}
    sources = odds["sources"].iloc[forest.strength_order(odds)]
    ranked = (name for terms in sources for term in terms for name in uses[term])
    chosen = list(dict.fromkeys(ranked))[:MOST_PICTURES]
    most = max(MOST_CELLS // len(fitted.shown), FEWEST_ROWS)
    if fitted.facts.nobs > most:
        fitted = fitted.sampled(lambda count: sample(count, most))
    pictures = {}
    for name in sorted(chosen, key=fitted.predictor.variables.index):
        # A term may be undefined for some of the values, which is a `DataError`.
        pictures[name] = attempt(picture, draw_effect, fitted, name, names, errors=LogitkitError)
    return {"pictures": pictures, "rows": min(fitted.facts.nobs, most)}
