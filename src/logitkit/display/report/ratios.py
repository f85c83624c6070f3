"""The section of odds ratios: a table that is also a forest plot."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.display.plots.forest import (
    Scale,
    in_words,
    strength_order,
    strongest,
    tick_text,
)
from logitkit.display.plots.naming import ratio_name
from logitkit.display.report.parts import Forest, Ratio, Section, plainly
from logitkit.display.summary import format_p
from logitkit.fitted.fitted import Fitted
from logitkit.inference.terms import model_terms
from logitkit.text import plural

if TYPE_CHECKING:
    from logitkit.model import Model

MOST_RATIOS = 250
MOST_WITH_ZEROS = 30  # a longer table leaves out what a lasso removed


def odds_ratios_section(model: Model) -> Section:
    section, fitted = Section("Odds ratios"), model._fitted
    table: pd.DataFrame = model.odds_ratios()
    meaning, *notes = (note for note in table.attrs["notes"] if note not in fitted.facts.notes)
    notes = [*_hints(fitted, table), *map(plainly, notes)]
    if fitted.estimator.is_sparse and len(table) > MOST_WITH_ZEROS:
        is_kept = table["odds_ratio"] != 1
        if removed := int((~is_kept & ~table["is_baseline"]).sum()):
            notes.append(f"Not listed: {plural(removed, 'ratio')} that the penalty set to 1.")
        table = table[is_kept | (table["is_baseline"] & table["term"].isin(table["term"][is_kept]))]
    if not len(shown := strongest(table, MOST_RATIOS)):
        section.say("No variable has any effect in this model.")
        return section

    section.say(
        f"Each ratio multiplies the o{meaning[1:]} Above 1 raises the odds, and below 1 lowers "
        "them, with the other variables held fixed. For a number it is the effect of one unit "
        "more; for a category, of that level against the baseline. It shows association, not cause."
    )
    if example := _example(fitted, shown):
        section.say(example)
    if len(shown) < len(table):
        section.say(f"These are the {len(shown)} strongest of {len(table):,} ratios.")
    scale = Scale.around(shown)
    if shown.index.nlevels == 1:
        section.parts.append(_forest("", shown, scale))
    else:
        name = fitted.family.response
        for label, rows in shown.groupby(level=0, sort=False):
            section.parts.append(_forest(f"{name} = {label}", rows, scale))
    section.say(" ".join(notes), "small")
    return section


def _example(fitted: Fitted, table: pd.DataFrame) -> str | None:
    """Read out the clearest ratio of a plain number, if the model is simple enough for that."""
    terms = model_terms(fitted)
    uses = Counter(variable for term in terms for variable in term.variables)
    plain = [term.name for term in terms if term.variables == (term.name,) and uses[term.name] == 1]
    table = table[table.index.isin(plain)] if table.index.nlevels == 1 else table.iloc[:0]
    table = table[table["odds_ratio"].between(0, math.inf, inclusive="neither")]
    if not len(order := strength_order(table)):
        return None
    name, ratio = table.index[order[0]], in_words(table.iloc[order[0]])[0]
    return f"For example, one unit more of {name} multiplies the odds by {ratio}."


def _hints(fitted: Fitted, table: pd.DataFrame) -> list[str]:
    hints = []
    if table["odds_ratio"].isin([0, math.inf]).any():
        hints.append("A ratio of 0 or ∞ has no finite estimate: see the warning at the top.")
    if not fitted.estimator.has_tests:
        hints.append("The penalty pulls these ratios towards 1 on purpose.")
    if table["lower"].notna().any():
        hints.append(
            "An interval is the range that the data support. If it includes 1, they do not "
            "settle the direction of the effect."
        )
    return hints


def _forest(caption: str, table: pd.DataFrame, scale: Scale) -> Forest:
    ratios = [_ratio(ratio_name(key, row), row, scale) for key, row in table.iterrows()]
    ticks = [(tick_text(tick), scale.share(tick)) for tick in scale.ticks(5)]
    return Forest(caption, ratios, ticks, scale.share(1))


def _ratio(name: str, row: pd.Series[Any], scale: Scale) -> Ratio:
    ratio, lower, upper = row["odds_ratio"], row["lower"], row["upper"]
    detail = "" if pd.isna(row["n"]) or pd.isna(row["level"]) else f"n = {row['n']:,.0f}"
    if row["is_baseline"]:
        return Ratio(name, detail, "baseline", marks=[("baseline", scale.share(1))])
    if np.isnan(ratio):
        return Ratio(name, detail, "unknown")
    marks = [("point", scale.share(ratio))] if scale.low <= ratio <= scale.high else []
    marks += [("below", 0.0)] if ratio < scale.low or lower < scale.low else []
    marks += [("above", 1.0)] if ratio > scale.high or upper > scale.high else []
    return Ratio(
        name,
        detail,
        *in_words(row),
        "" if np.isnan(row["p"]) else format_p(row["p"]),
        marks,
        None if np.isnan(lower) or np.isnan(upper) else (scale.share(lower), scale.share(upper)),
    )
