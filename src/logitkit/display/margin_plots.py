"""Plots of margins and effects: lines along a number, or a point for each row."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logitkit.display.canvas import (
    BAND,
    COLOURS,
    GUIDE,
    Axes,
    axes,
    caption,
    colour,
    footnote,
    label_dates,
    legend_below,
    literal,
    plotted,
    stripe,
)
from logitkit.display.effect_plots import log_axis
from logitkit.display.forest import tick_text
from logitkit.display.layout import Layout
from logitkit.display.observed import Observed
from logitkit.errors import DataError

# A number needs this many values to be drawn as a line.
FEWEST_ON_LINE = 3
# A line with fewer points than this has each marked, since it is straight between them.
MARKED_POINTS = 10
# The most rows that get a point each.
MOST_POINTS = 80
# The area of the marker of the largest observed bin, in square points.
LARGEST_MARKER = 45
# The value that means no effect, on the scales that have one.
NO_EFFECT = {"difference": 0.0, "ratio": 1.0}
# A category with up to this many levels can be drawn along the horizontal axis.
MOST_LEVELS = 10
# The groups' points at one level are spread over this share of the way to the next.
DODGE = 0.3
# The columns that say which effect a row is.
EFFECT = ("variable", "level")

# A line's label, and its rows of the table.
Line = tuple[str, pd.DataFrame]


@dataclass(frozen=True)
class MarginPlot:
    table: pd.DataFrame
    layout: Layout
    scale: str
    categories: Collection[str]  # the columns of variables that are categories, even if numbered
    logged: Collection[str]  # the columns of variables that the model takes the logarithm of

    def draw(
        self, ax: Axes | None, about: str, row_names: list[str], observed: Observed | None
    ) -> Axes:
        """`row_names` tell the rows apart, and `about` is their heading."""
        along = self._along()
        ax = (
            self._points(ax, about, row_names)
            if along is None
            else self._lines(ax, along, observed)
        )
        is_withheld = self.table["lower"].isna().any()
        return footnote(ax, self.table.attrs.get("notes", ()) if is_withheld else ())

    def _along(self) -> str | None:
        """The variable to draw lines along, if there is one.

        That is the number with the most values or else, if several things vary, the first variable.
        """
        table, keys = self.table, self.layout.keys
        numbers = [name for name in keys if self._is_continuous(name)]
        if numbers:
            return max(numbers, key=lambda name: table[name].nunique())
        varying = [name for name, _, cells in self.layout.key_cells(table) if len(set(cells)) > 1]
        first = next((name for name in varying if name in keys), None)
        if first is None or len(varying) < 2 or "variable" in varying:
            return None
        levels = table[first].nunique()
        return first if levels <= MOST_LEVELS and len(table) <= levels * len(COLOURS) else None

    def _is_continuous(self, name: str) -> bool:
        values = self.table[name]
        is_number = values.dtype.kind in "iufMm" and name not in self.categories
        return is_number and values.nunique() >= FEWEST_ON_LINE

    @property
    def _axis_label(self) -> str:
        has_limits = self.table["lower"].notna().any()
        return self.layout.headings["estimate"] + (
            f" ({self.layout.interval})" if has_limits else ""
        )

    def _lines(self, ax: Axes | None, along: str, observed: Observed | None) -> Axes:
        table = self.table.reset_index(drop=True)
        keys = {name: (heading, cells) for name, heading, cells in self.layout.key_cells(table)}
        places = keys.pop(along)[1]
        named = {name: key for name, key in keys.items() if len(set(key[1])) > 1}
        words = zip(*(cells for _, cells in named.values()), strict=True)
        labels = [", ".join(filter(None, row)) for row in words] or [""] * len(table)
        lines = [(str(label), part) for label, part in table.groupby(np.array(labels), sort=False)]
        if len(lines) > len(COLOURS):
            raise DataError(
                f"That would be {len(lines):,} lines, and more than {len(COLOURS)} cannot be told "
                "apart. Select some of the table's rows, and plot those."
            )
        ax, title = axes(ax), literal(self.layout.title, 52, 2)
        if effect := [
            cells[0] for name, (_, cells) in keys.items() if name in EFFECT and name not in named
        ]:
            title += "\n" + literal(f"Effect of {': '.join(effect)}", 52)
        if not self._is_continuous(along):
            _draw_levels(ax, lines, places)
        else:
            self._draw_curves(ax, lines, along)
            if observed and _draw_observed(ax, lines, along, list(keys), observed):
                title += "\nCircles are the shares observed"
        self._mark_scale(ax, "y")
        caption(ax, title, literal(self.layout.names.term(along), 46, 2), self._axis_label)
        about = ", ".join(heading for name, (heading, _) in named.items() if name not in EFFECT)
        legend_below(ax, title=literal(about) or None, title_fontsize="small")
        return ax

    def _draw_curves(self, ax: Axes, lines: list[Line], along: str) -> None:
        for index, (label, part) in enumerate(lines):
            part, ink = part.sort_values(along), colour(index)
            x, marker = plotted(part[along].to_numpy()), "." if len(part) < MARKED_POINTS else ""
            ax.fill_between(x, part["lower"], part["upper"], color=ink, **BAND)
            ax.plot(x, part["estimate"], color=ink, marker=marker, label=literal(label, 30) or None)
        if (values := self.table[along]).dtype.kind == "M":
            label_dates(ax)
        elif along in self.logged:
            log_axis(ax, values.min(), values.max())

    def _points(self, ax: Axes | None, about: str, row_names: list[str]) -> Axes:
        table, count = self.table, len(self.table)
        if count > MOST_POINTS:
            raise DataError(
                f"The table has {count:,} rows, and a plot has room for {MOST_POINTS}. Select some "
                "of them, and plot those."
            )
        ax = axes(ax, (6.4, 1.8), height=1.4 + 0.26 * count)
        ax.hlines(range(count), table["lower"], table["upper"], color=colour(0))
        ax.plot(table["estimate"], range(count), "o", color=colour(0), markersize=5)
        stripe(ax, range(count))
        ax.set_yticks(range(count), [literal(name, 40) for name in row_names], fontsize="small")
        ax.set_ylim(count - 0.5, -0.5)
        ax.locator_params(axis="x", nbins=6)
        self._mark_scale(ax, "x")
        return caption(
            ax,
            literal(self.layout.title, 44, 3),
            self._axis_label,
            literal(about) if self.layout.keys else "",
        )

    def _mark_scale(self, ax: Axes, direction: str) -> None:
        """Show where there is no effect, and put ratios on a logarithmic axis."""
        from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

        if self.scale in NO_EFFECT:
            (ax.axvline if direction == "x" else ax.axhline)(NO_EFFECT[self.scale], **GUIDE)
        if self.scale == "ratio":
            ax.set(**{f"{direction}scale": "log"})
            axis: Any = ax.xaxis if direction == "x" else ax.yaxis
            low, high = axis.get_view_interval()
            if high < 10 * low:
                axis.set_major_locator(MaxNLocator(6))
            axis.set_major_formatter(FuncFormatter(lambda tick, _: tick_text(tick)))
            axis.set_minor_locator(NullLocator())


def _draw_levels(ax: Axes, lines: list[Line], places: list[str]) -> None:
    """Join each group's points across the levels. `places` has the level of each row."""
    levels = list(dict.fromkeys(places))
    for index, (label, part) in enumerate(lines):
        x = np.array([levels.index(places[row]) for row in part.index], float)
        x += DODGE * ((index + 0.5) / len(lines) - 0.5)
        ax.vlines(x, part["lower"], part["upper"], color=colour(index))
        style: dict[str, Any] = {"color": colour(index), "linewidth": 0.8, "markersize": 5}
        ax.plot(x, part["estimate"], "o-", label=literal(label, 30), **style)
    names = [literal(level, 60 // len(levels), 3) for level in levels]
    ax.set_xticks(range(len(levels)), names, fontsize="small")
    ax.set_xlim(-0.5, len(levels) - 0.5)


def _draw_observed(
    ax: Axes, lines: list[Line], along: str, keys: list[str], observed: Observed
) -> bool:
    """Draw each line's observed shares, sized by their weight. Return whether there were any."""
    points = {}
    for index, (_, part) in enumerate(lines):
        shares = observed.shares(along, {name: part[name].iloc[0] for name in keys})
        if shares is not None:
            # The mean of equal values may differ from them by rounding.
            low, high = part[along].min(), part[along].max()
            slack = (high - low) / 1000
            points[index] = shares[shares["x"].between(low - slack, high + slack)]
    largest = max((shares["weight"].max() for shares in points.values() if len(shares)), default=0)
    for index, shares in points.items() if largest else ():
        sizes = 6 + (LARGEST_MARKER - 6) * shares["weight"] / largest
        place = plotted(shares["x"].to_numpy()), shares["share"]
        ax.scatter(*place, sizes, facecolors="none", edgecolors=colour(index), linewidths=0.9)
    return bool(largest)
