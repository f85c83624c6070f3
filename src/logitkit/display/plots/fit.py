"""Pictures of the fit itself: a variable's effect, influential rows, and the solver's progress."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.display.plots.canvas import (
    GREY,
    MOST_POINTS,
    axes,
    caption,
    colour,
    legend,
    legend_below,
    literal,
    next_colour,
    sample,
    stripe,
)
from logitkit.errors import UnavailableError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LEVELS = 40
LABELLED_ROWS = 3


def draw_effect(
    table: pd.DataFrame, variable: str, event: str | None, levels: int, ax: Axes | None
) -> Axes:
    """`table` is from `Model.effect`; `levels` counts the variable's levels, if it has any."""
    parts: list[tuple[Any, pd.DataFrame]] = [(None, table)]
    if "class" in table:
        parts = list(table.groupby("class", sort=False))
    probability = literal(f"Probability of {event}", 36, 2) if event else "Probability"
    title = f"Effect of {literal(variable, 24 if levels else 34).lstrip()}"
    if levels or table["value"].dtype.kind not in "iufMm":
        count = len(parts[0][1])
        ax = axes(ax, (5.6, max(4.2, levels_height(count))))
        _draw_levels(ax, parts)
        if (shown := min(count, MOST_LEVELS)) < levels:
            title += f"\n{shown} of {levels:,} levels"
        caption(ax, title, probability)
    else:
        ax = axes(ax)
        _draw_curves(ax, parts)
        caption(ax, title, literal(variable, 46, 2), probability)
    legend_below(ax)
    return ax


def levels_height(count: int) -> float:
    """The inches that a plot of so many levels needs."""
    return 1.3 + 0.18 * min(count, MOST_LEVELS)


def _draw_curves(ax: Axes, parts: list[tuple[Any, pd.DataFrame]]) -> None:
    for index, (label, part) in enumerate(parts):
        name, part = None if label is None else literal(label, 24), part.sort_values("value")
        values = part["value"].to_numpy()
        if values.dtype.kind == "m":
            values = values / np.timedelta64(1, "D")  # the model reads a duration as days
        ax.fill_between(values, part["lower"], part["upper"], color=colour(index), alpha=0.18, lw=0)
        ax.plot(values, part["probability"], color=colour(index), label=name)
    if values.dtype.kind in "iuf":
        ax.locator_params(axis="x", nbins=6)
    else:
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    top = _top(parts)
    ax.set_ylim(-0.02 * top, 1.02 * top)


def _draw_levels(ax: Axes, parts: list[tuple[Any, pd.DataFrame]]) -> None:
    for index, (label, part) in enumerate(parts):
        part = part.iloc[:MOST_LEVELS]
        places = np.arange(len(part)) + 0.6 * ((index + 0.5) / len(parts) - 0.5)
        name = None if label is None else literal(label, 24)
        ax.hlines(places, part["lower"], part["upper"], color=colour(index))
        ax.plot(part["probability"], places, "o", color=colour(index), markersize=5, label=name)
    stripe(ax, range(len(part)))
    ax.locator_params(axis="x", nbins=5)
    names = [literal(value, 20, 2 if len(part) <= 8 else 1) for value in part["value"]]
    ax.set_yticks(range(len(part)), names, fontsize="small" if len(part) > 8 else "medium")
    top = _top(parts)
    ax.set(xlim=(-0.02 * top, 1.02 * top), ylim=(len(part) - 0.5, -0.5))


def _top(parts: list[tuple[Any, pd.DataFrame]]) -> float:
    """Where the probability axis ends: at 1, unless the event is rare."""
    largest = max(float(np.nanmax(part[["probability", "upper"]])) for _, part in parts)
    return 1.2 * largest if 0 < largest < 0.4 else 1.0


def draw_influence(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """`table` is from `Model.influence`."""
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
    for rows, ink, alpha in (
        (shown[LABELLED_ROWS:], colour(0), 0.35),
        (shown[:LABELLED_ROWS], colour(1), 0.7),
    ):
        ax.scatter(hat[rows], residual[rows], sizes[rows], color=ink, alpha=alpha, linewidths=0)
    ax.margins(0.1)
    named = sorted(shown[:LABELLED_ROWS], key=lambda row: -residual[row])
    _name_points(ax, table.index[named], hat[named], residual[named])
    ax.locator_params(axis="x", nbins=5)
    title = "Influence (area: Cook's distance)"
    if len(shown) < len(usable):
        title += f"\nThe top {len(leading)} and a sample of {len(usable):,} rows"
    return caption(ax, title, "Leverage", "Deviance residual")


def _name_points(ax: Axes, names: Iterable[object], xs: Floats, ys: Floats) -> None:
    """Label points, given from the top down, keeping the labels a line apart."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    height = np.inf
    for name, x, y in zip(names, xs, ys, strict=True):
        height = min(y, height - 0.055 * (top - bottom))
        side = 1 if x < (left + right) / 2 else -1
        ax.annotate(
            literal(name, 16),
            (x, y),
            (x + side * 0.06 * (right - left), height),
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="small",
            arrowprops={"arrowstyle": "-", "color": GREY, "linewidth": 0.7},
            bbox={"facecolor": ax.get_facecolor(), "alpha": 0.75, "linewidth": 0, "pad": 0.5},
        )


def draw_cost(history: pd.DataFrame, label: object, ax: Axes | None) -> Axes:
    column = "mistakes" if "mistakes" in history else "cost"
    if column not in history or not len(history):
        raise UnavailableError("This fit took no iterations, so it has no cost curve.")
    ax = axes(ax)
    values = history[column]
    last = f"{values.iloc[-1]:,.4g}"
    ax.plot(
        history.index,
        values,
        color=next_colour(ax),
        marker="o" if len(values) <= 40 else None,
        markersize=4,
        label=f"Last: {last}" if label is None else f"{literal(label, 30)} (last: {last})",
    )
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    legend(ax, "upper right")
    step = str(history.index.name or "iteration")
    name = column.capitalize()
    return caption(ax, f"{name} per {step}", step.capitalize(), name)
