"""Plots of one variable's effect: on the odds, and on the mean probability."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.design.design import as_dense
from logitkit.display.canvas import (
    BAND,
    GREY,
    GUIDE,
    UNIT,
    Axes,
    axes,
    caption,
    colour,
    footnote,
    label_dates,
    legend_below,
    literal,
    plotted,
    split_by_class,
    stripe,
)
from logitkit.display.effect_grid import filled_in
from logitkit.display.forest import Scale, tick_text, why_no_limits
from logitkit.display.formatting import format_p_value
from logitkit.display.imputations import observed_features
from logitkit.display.names import Names
from logitkit.errors import LogitkitError
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.percentiles import curved_variables
from logitkit.formula.frame_reader import FrameReader
from logitkit.inference.curves import curve_table, nonlinearity
from logitkit.inference.effects import effect_table
from logitkit.inference.reference_grid import ReferenceGrid
from logitkit.inference.scenarios import as_kind
from logitkit.inference.terms import Part, model_terms

MOST_RUG_MARKS = 600  # more would merge into a bar
# The most levels whose effects are drawn, since each takes a pass over the rows.
MOST_LEVELS = 40


def draw_curve(
    fitted: Fitted,
    variable: str,
    names: Names,
    ax: Axes | None,
    reference: Any = None,
    values: Any = None,
    level: float = 0.95,
) -> Axes:
    table = curve_table(fitted, variable, reference, values, level)
    grid, ax, scale = ReferenceGrid(fitted, variable), axes(ax), Scale.around(table)
    ax.axhline(1, color=GREY, linewidth=0.8)
    ax.axvline(plotted(table.attrs["reference"]), **GUIDE)
    curves = table.groupby(["held", "class"], sort=False, dropna=False)
    for index, (_, part) in enumerate(curves):
        held, label = part["held"].iloc[0], part["class"].iloc[0]
        words = [names.outcome(label)] if fitted.family.equation_labels else []
        words += [names.whole([Part(name, value)]) for name, value in held]
        x, ink = plotted(part["value"].to_numpy()), colour(index)
        ax.fill_between(x, part["lower"], part["upper"], color=ink, **BAND)
        ax.plot(x, part["odds_ratio"], color=ink, label=literal(", ".join(words), 30) or None)
    ax.set_yscale("log")
    ax.set_yticks(ticks := scale.ticks(8), [tick_text(tick) for tick in ticks])
    if grid.is_logged(variable):
        log_axis(ax, x[0], x[-1])
    ax.minorticks_off()
    # Room below the curves, for the rug.
    ax.set(xlim=(x[0], x[-1]), ylim=(scale.low * (scale.low / scale.high) ** 0.03, scale.high))
    if len(rug := _rug(fitted, grid, variable)):
        marks = plotted(as_kind(rug, grid.kind(variable)))
        marks = marks[(x[0] <= marks) & (marks <= x[-1])]
        place = ax.get_xaxis_transform()
        ax.vlines(marks, 0, 0.03, transform=place, color="#444444", linewidth=0.5, alpha=0.5)
    if grid.kind(variable) == "date":
        label_dates(ax)
    legend_below(ax)
    about = [f"Reference: {table.attrs['reference_words']}"]
    about += [f"{names.term(name)} at {value}" for name, value in table.attrs["held"].items()]
    if p := format_p_value(_nonlinearity(fitted, grid, variable)):
        about.append(f"non-linearity p {'< ' + p[1:] if p[0] == '<' else '= ' + p}")
    title = literal(f"Odds of {names.odds}", 46, 2) + "\n" + literal("; ".join(about), 48, 2)
    interval = f"{100 * level:g}% CI, " if (table["lower"] < table["upper"]).any() else ""
    caption(ax, title, literal(names.term(variable), 46, 2), f"Odds ratio ({interval}log scale)")
    return footnote(ax, [why_no_limits(fitted, table)])


def log_axis(ax: Axes, low: float, high: float) -> None:
    """Make the x axis logarithmic, with round numbers written in full."""
    from matplotlib.ticker import MaxNLocator

    ax.set_xscale("log")
    digits = (1, 2, 5) if high < 500 * low else (1,)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = [d * 10.0**k for k in powers for d in digits if low <= d * 10.0**k <= high]
    ticks = ticks if len(ticks) > 2 else [*MaxNLocator(6).tick_values(low, high)[1:-1]]
    ax.set_xticks(ticks := ticks[:: len(ticks) // 9 + 1], [f"{tick:,.10g}" for tick in ticks])
    ax.minorticks_off()


def _nonlinearity(fitted: Fitted, grid: ReferenceGrid, variable: str) -> float:
    if variable in curved_variables(fitted.predictor.encoder) and fitted.family.has_one_likelihood:
        with suppress(LogitkitError):
            return nonlinearity(grid, variable, fitted.family.estimated_equations.tolist())
    return math.nan


def _rug(fitted: Fitted, grid: ReferenceGrid, variable: str) -> Floats:
    """The observed values, and no imputed ones. Of many, those at evenly spaced ranks."""
    if not fitted.has_rows:
        return np.empty(0)
    features = observed_features(fitted, "The rug")
    if isinstance(features, pd.DataFrame):
        values = FrameReader(features).numbers(variable, grid.kind(variable))
    else:
        values = as_dense(features[:, [fitted.predictor.variables.index(variable)]]).ravel()
    values = np.sort(values[np.isfinite(values)])
    return values[:: len(values) // MOST_RUG_MARKS + 1]


def draw_effect(
    fitted: Fitted,
    variable: str,
    names: Names,
    ax: Axes | None,
    values: Any = None,
    level: float = 0.95,
) -> Axes:
    """Draw `effect_table`: a curve with a band for a number, and a point with a bar per level."""
    levels = fitted.predictor.encoder.levels.get(variable, []) if fitted.predictor.encoder else []
    if values is None and len(levels) > MOST_LEVELS:  # each level takes a pass over the rows
        values = levels[:MOST_LEVELS]
    table = effect_table(fitted, variable, values, level)
    notes = table.attrs["notes"] if table["lower"].isna().any() else []
    is_curve = is_logged = False
    if not levels and values is None and set(table["value"]) == {0, 1}:
        levels = [0, 1]
        table["value"] = [names.sides(variable)[int(value)] for value in table["value"]]
    elif levels:
        table["value"] = [names.level(variable, value) for value in table["value"]]
    elif table["value"].dtype.kind in "iufMm":
        is_logged = ReferenceGrid(fitted, variable).is_logged(variable)
        # If a term is undefined between the values, as 1 / x is at 0, they are not joined.
        with suppress(LogitkitError):
            table, is_curve = filled_in(fitted, variable, table, level, is_logged), True
    if "class" in table:
        table["class"] = [names.outcome(label) for label in table["class"]]
    partners = _interacting(fitted, variable)
    parts, variable = split_by_class(table), names.term(variable)
    largest = float(table[["probability", "upper"]].max().max())
    # When all the probabilities are small, the axis stops just above the largest.
    limits = np.array(UNIT) * (1.2 * largest if 0 < largest < 0.4 else 1.0)
    probability = "Probability"
    if fitted.family.is_two_class:
        noun = fitted.family.prediction_noun.capitalize()
        probability = literal(f"{noun} of {names.event}", 36, 2)
    title = f"Effect of {literal(variable, 24 if levels else 34).lstrip()}"
    if partners:  # opposite effects in two groups can average to a flat line
        title += f"\naveraged over {literal(', '.join(map(names.term, partners)), 24).lstrip()}"
    if not is_curve:
        count = min(len(parts[0][1]), MOST_LEVELS)
        _draw_levels(ax := axes(ax, height=1.3 + 0.18 * count), parts, count)
        if count < len(levels):
            title += f"\n{count} of {len(levels):,} levels"
        caption(ax, title, probability).set(xlim=limits)
    else:
        _draw_curves(ax := axes(ax), parts)
        if is_logged:
            log_axis(ax, table["value"].min(), table["value"].max())
            variable += " (log scale)"
        caption(ax, title, literal(variable, 46, 2), probability).set(ylim=limits)
    legend_below(ax)
    return footnote(ax, notes)


def _interacting(fitted: Fitted, variable: str) -> list[str]:
    """The other variables of the terms that hold `variable`."""
    terms = (term for term in model_terms(fitted) if variable in term.variables)
    others = (name for term in terms for name in term.variables if name != variable)
    return list(dict.fromkeys(others))


def _draw_curves(ax: Axes, parts: list[tuple[str | None, pd.DataFrame]]) -> None:
    for index, (name, part) in enumerate(parts):
        values = plotted((part := part.sort_values("value"))["value"].to_numpy())
        ax.fill_between(values, part["lower"], part["upper"], color=colour(index), **BAND)
        ax.plot(values, part["probability"], color=colour(index), label=name)
    if values.dtype.kind in "iuf":
        ax.locator_params(axis="x", nbins=6)
    else:
        label_dates(ax)


def _draw_levels(ax: Axes, parts: list[tuple[str | None, pd.DataFrame]], count: int) -> None:
    for index, (name, part) in enumerate(parts):
        part, places = part[:count], np.arange(count) + 0.6 * ((index + 0.5) / len(parts) - 0.5)
        ax.hlines(places, part["lower"], part["upper"], color=colour(index))
        ax.plot(part["probability"], places, "o", color=colour(index), markersize=5, label=name)
    stripe(ax, range(count))
    ax.locator_params(axis="x", nbins=5)
    names = [literal(value, 20, 2 if count <= 8 else 1) for value in part["value"]]
    ax.set_yticks(range(count), names, fontsize="small" if count > 8 else "medium")
    ax.set_ylim(count - 0.5, -0.5)
