"""Plots that check a fit: whether rows sway it, and whether its imputations have settled."""

from typing import Any

import numpy as np
import pandas as pd

from logitkit.display.canvas import (
    GREY,
    GUIDE,
    MOST_POINTS,
    SIZE,
    Axes,
    axes,
    caption,
    colour,
    legend,
    literal,
    sample,
    tidy,
)
from logitkit.display.names import Names
from logitkit.errors import DataError, UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.formula.levels import as_level
from logitkit.imputation.tables import Completed
from logitkit.text import preview

LABELLED_ROWS = 3  # this many of the most influential rows are marked
MOST_CHAINS = 20  # more would only cover each other
MOST_PANELS = 12  # a figure of imputations shows no more variables
PANEL_SIZE = (3.8, 2.9)  # inches


def draw_influence(table: pd.DataFrame, ax: Axes | None, *, identify: bool) -> Axes:
    """`table` is from `Model.influence`. With `identify`, the leading rows show their index."""
    hat, residual, cooks = (table[name].to_numpy(float) for name in ("hat", "deviance", "cooks"))
    usable = np.flatnonzero(np.isfinite(hat + residual + cooks))
    if not len(usable):
        raise UnavailableError("No row has a finite influence on this model.")
    ranked = usable[np.argsort(-cooks[usable])]
    leading, rest = np.split(ranked, [MOST_POINTS // 8])
    shown = np.r_[leading, rest[sample(len(rest), MOST_POINTS - MOST_POINTS // 8)]]
    relative = cooks / (cooks[ranked[0]] or 1.0)
    # When many rows are about as influential, large circles would merge into a blot.
    sizes = 5 + relative * min(220, 6_000 / max(relative[shown].sum(), 1))

    ax = axes(ax)
    ax.axhline(0, color=GREY, linewidth=0.8)
    named, others = np.split(shown, [LABELLED_ROWS])
    for rows, ink, alpha in ((others, colour(0), 0.35), (named, colour(1), 0.7)):
        ax.scatter(hat[rows], residual[rows], sizes[rows], color=ink, alpha=alpha, linewidths=0)
    ax.margins(0.1)
    (left, right), (bottom, top), height = ax.get_xlim(), ax.get_ylim(), np.inf
    arrow = {"arrowstyle": "-", "color": GREY, "linewidth": 0.7}
    box = {"facecolor": ax.get_facecolor(), "alpha": 0.75, "linewidth": 0, "pad": 0.5}
    for row in sorted(named if identify else (), key=lambda row: -residual[row]):
        x, y = hat[row], residual[row]
        height = min(y, height - 0.055 * (top - bottom))  # labels stay a line apart
        side, align = (1, "left") if x < (left + right) / 2 else (-1, "right")
        name, place = literal(table.index[row], 16), (x + side * 0.06 * (right - left), height)
        label = ax.annotate(name, (x, y), place, arrowprops=arrow, bbox=box)
        label.set(ha=align, va="center", fontsize="small")
    ax.locator_params(axis="x", nbins=5)
    title = "Influence (area: Cook's distance)"
    if len(shown) < len(usable):
        title += f"\nThe top {len(leading)} and a sample of {len(usable):,} rows"
    return caption(ax, title, "Leverage", "Deviance residual")


def most_missing(completed: Completed, most: int = MOST_PANELS) -> list[str]:
    return sorted(completed.gaps, key=lambda name: -completed.gaps[name])[:most]


def draw_imputations(fitted: Fitted, variable: str | None, ax: Axes | None) -> Axes:
    completed = fitted.imputations and fitted.imputations.completed
    if not completed:
        raise UnavailableError(
            "The chains are kept only by a model that imputed its own data, until it is saved. "
            "Fit it with missing=lk.MultipleImputation()."
        )
    if not completed.variables:
        raise UnavailableError("No value was missing, so nothing was imputed.")
    reader, names = Names(fitted), most_missing(completed) if variable is None else [variable]
    if names[0] not in completed.gaps or (ax is not None and len(names) > 1):
        raise DataError(f"Name one of the imputed variables: {preview(completed.gaps, 12)}.")
    if len(names) == 1:
        return draw_chains(completed, names[0], reader, axes(ax))
    from matplotlib import pyplot

    columns = 2 if len(names) in (2, 4) else 3
    rows = -(-len(names) // columns)
    size = max(columns * PANEL_SIZE[0], SIZE[0]), rows * PANEL_SIZE[1]
    figure = pyplot.figure(figsize=size, layout="constrained")
    for place, name in enumerate(names, 1):
        panel = tidy(figure.add_subplot(rows, columns, place))
        draw_chains(completed, name, reader, panel, has_legend=place == 1)
    return figure.axes[0]


def draw_chains(
    completed: Completed, name: str, names: Names, ax: Axes, has_legend: bool = True
) -> Axes:
    place = [one.name for one in completed.variables].index(name)
    variable, means = completed.variables[place], completed.means[place]
    steps, seen = np.arange(1, means.shape[1] + 1), variable.sources[variable.known]
    # A single variable needs one iteration, and a line of one point cannot be seen.
    marker = "o" if len(steps) == 1 else None
    style: dict[str, Any] = {"color": colour(0), "alpha": 0.35, "linewidth": 0.8, "marker": marker}
    ax.plot(steps, means[:MOST_CHAINS].T, **style)[0].set_label("Chains")
    ax.plot(steps, means.mean(axis=0), color=colour(1), linewidth=2, marker=marker, label="Average")
    ax.axhline(np.delete(variable.shown, variable.gaps).mean(), **GUIDE, label="Observed")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    if has_legend:
        ax.margins(y=0.22)
        legend(ax, "upper center", ncols=3, columnspacing=1.0, handlelength=1.4)
    measure = "Mean" if variable.method == "predictive mean matching" else "Mean level, from 0"
    if variable.method == "logistic":
        column = completed.rows.features.rename(columns=str)[name]
        level = as_level(column.iloc[seen[variable.shown[seen].argmax()]])
        measure = f"Share of {literal(names.level(name, level), 20)}"
    title = f"{literal(names.term(name), 24)}: {completed.gaps[name]:,} imputed"
    return caption(ax, title, "Iteration", measure)
