"""The odds ratio of a number against a reference value, as a curve with a band and a rug."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.design.design import as_dense
from logitkit.display.canvas import GREY, GUIDE, axes, caption, colour, legend_below, literal
from logitkit.display.forest import Scale, tick_text
from logitkit.display.formatting import format_p_value
from logitkit.display.names import Names
from logitkit.errors import LogitkitError
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.percentiles import curved_variables
from logitkit.formula.evaluator import FrameReader
from logitkit.inference.curves import Crossing, curve_table
from logitkit.inference.effects import as_kind
from logitkit.inference.odds import Part

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_RUG_MARKS = 600  # more would merge into a bar


def draw_curve(
    fitted: Fitted,
    variable: str,
    names: Names,
    ax: Axes | None,
    reference: Any = None,
    values: Any = None,
    level: float = 0.95,
) -> Axes:
    from matplotlib.ticker import MaxNLocator

    table = curve_table(fitted, variable, reference, values, level)
    crossing, ax, scale = Crossing(fitted, variable), axes(ax), Scale.around(table)
    ax.axhline(1, color=GREY, linewidth=0.8)
    ax.axvline(_plotted(table.attrs["reference"]), **GUIDE)
    curves = table.groupby(["held", "class"], sort=False, dropna=False)
    for index, (_, part) in enumerate(curves):
        held, label = part["held"].iloc[0], part["class"].iloc[0]
        words = [names.outcome(label)] * fitted.family.has_score_per_class
        words += [names.whole([Part(name, value)]) for name, value in held]
        x, ink = _plotted(part["value"].to_numpy()), colour(index)
        ax.fill_between(x, part["lower"], part["upper"], color=ink, alpha=0.18, linewidth=0)
        ax.plot(x, part["odds_ratio"], color=ink, label=literal(", ".join(words), 30) or None)
    ax.set_yscale("log")
    ax.set_yticks(ticks := scale.ticks(8), [tick_text(tick) for tick in ticks])
    if crossing.is_logged(variable):
        ax.set_xscale("log")
        digits = (1, 2, 5) if x[-1] < 500 * x[0] else (1,)
        powers = range(math.floor(math.log10(x[0])), math.ceil(math.log10(x[-1])) + 1)
        xticks = [d * 10.0**k for k in powers for d in digits if x[0] <= d * 10.0**k <= x[-1]]
        xticks = xticks if len(xticks) > 2 else [*MaxNLocator(6).tick_values(x[0], x[-1])[1:-1]]
        ax.set_xticks(
            xticks := xticks[:: len(xticks) // 9 + 1], [f"{tick:,.10g}" for tick in xticks]
        )
    ax.minorticks_off()
    # Room below the curves, for the rug.
    ax.set(xlim=(x[0], x[-1]), ylim=(scale.low * (scale.low / scale.high) ** 0.03, scale.high))
    if len(rug := _rug(fitted, crossing, variable)):
        marks = _plotted(as_kind(rug, crossing.kind(variable)))
        marks = marks[(x[0] <= marks) & (marks <= x[-1])]
        place = ax.get_xaxis_transform()
        ax.vlines(marks, 0, 0.03, transform=place, color="#444444", linewidth=0.5, alpha=0.5)
    if crossing.kind(variable) == "date":
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    legend_below(ax)
    about = [f"Reference: {table.attrs['reference_words']}"]
    about += [f"{names.term(name)} at {value}" for name, value in table.attrs["held"].items()]
    if p := format_p_value(_nonlinearity(fitted, crossing, variable)):
        about.append(f"non-linearity p {'< ' + p[1:] if p[0] == '<' else '= ' + p}")
    title = literal(f"Odds of {names.odds}", 46, 2) + "\n" + literal("; ".join(about), 48, 2)
    interval = f"{100 * level:g}% CI, " * bool((table["lower"] < table["upper"]).any())
    return caption(
        ax, title, literal(names.term(variable), 46, 2), f"Odds ratio ({interval}log scale)"
    )


def _plotted(values: Any) -> Any:
    """The model reads a duration as days."""
    return values / np.timedelta64(1, "D") if values.dtype.kind == "m" else values


def _nonlinearity(fitted: Fitted, crossing: Crossing, variable: str) -> float:
    encoder = fitted.predictor.encoder
    if encoder and variable in curved_variables(encoder) and fitted.family.has_one_likelihood:
        with suppress(LogitkitError):
            return crossing.nonlinearity(variable, fitted.family.estimated_scores.tolist())
    return math.nan


def _rug(fitted: Fitted, crossing: Crossing, variable: str) -> Floats:
    """The observed values, and no imputed ones. Of many, those at evenly spaced ranks."""
    if not fitted.has_rows:
        return np.empty(0)
    completed = fitted.imputations and fitted.imputations.completed
    features = (completed.rows if completed else fitted.require_rows("The rug")).features
    if isinstance(features, pd.DataFrame):
        values = FrameReader(features).numbers(variable, crossing.kind(variable))
    else:
        matrix = features.on_host() if hasattr(features, "on_host") else features
        values = as_dense(matrix[:, [fitted.predictor.variables.index(variable)]]).ravel()
    values = np.sort(values[np.isfinite(values)])
    return values[:: len(values) // MOST_RUG_MARKS + 1]
