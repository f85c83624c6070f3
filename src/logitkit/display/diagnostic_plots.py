"""The plot that shows whether single rows sway a fit."""

import numpy as np
import pandas as pd

from logitkit.display.canvas import (
    GREY,
    MOST_POINTS,
    Axes,
    axes,
    caption,
    colour,
    literal,
    sample,
)
from logitkit.errors import UnavailableError

LABELLED_ROWS = 3  # this many of the most influential rows are marked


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
