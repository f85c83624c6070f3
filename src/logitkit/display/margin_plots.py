"""Plots of margins and effects: lines along a number, or a point for each row."""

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
    legend_below,
    literal,
    stripe,
)
from logitkit.display.effect_plots import label_dates, plotted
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


@dataclass(frozen=True)
class MarginPlot:
    table: pd.DataFrame
    layout: Layout
    scale: str

    def draw(self, ax: Axes | None, row_names: list[str], observed: Observed | None) -> Axes:
        along = self._along()
        ax = self._points(ax, row_names) if along is None else self._lines(ax, along, observed)
        is_withheld = self.table["lower"].isna().any()
        return footnote(ax, self.table.attrs.get("notes", ()) if is_withheld else ())

    def _along(self) -> str | None:
        """The number with the most values, if it has enough for a line."""
        numbers = [name for name in self.layout.keys if self.table[name].dtype.kind in "iufMm"]
        best = max(numbers, key=lambda name: self.table[name].nunique(), default=None)
        return best if best and self.table[best].nunique() >= FEWEST_ON_LINE else None

    @property
    def _axis_label(self) -> str:
        has_limits = self.table["lower"].notna().any()
        return self.layout.headings["estimate"] + (f" ({self.layout.interval})" if has_limits else "")

    def _lines(self, ax: Axes | None, along: str, observed: Observed | None) -> Axes:
        table = self.table.reset_index(drop=True)
        others = [one for one in self.layout.key_cells(table) if one[0] != along]
        named = [one for one in others if len(set(one[2])) > 1]
        labels = [", ".join(filter(None, row)) for row in zip(*(one[2] for one in named), strict=True)]
        lines = table.groupby(np.array(labels or [""] * len(table)), sort=False)
        if len(lines) > len(COLOURS):
            raise DataError(
                f"That would be {len(lines):,} lines, and more than {len(COLOURS)} cannot be told "
                "apart. Select some of the table's rows, and plot those."
            )
        ax, points = axes(ax), []
        for index, (label, part) in enumerate(lines):
            part, ink = part.sort_values(along), colour(index)
            x, marker = plotted(part[along].to_numpy()), "." if len(part) < MARKED_POINTS else ""
            ax.fill_between(x, part["lower"], part["upper"], color=ink, **BAND)
            ax.plot(x, part["estimate"], color=ink, marker=marker, label=literal(label, 30) or None)
            line = {name: part[name].iloc[0] for name, _, _ in others}
            if observed and (shares := observed.shares(along, line)) is not None:
                points.append((ink, shares[shares["x"].between(*part[along].iloc[[0, -1]])]))
        largest = max((float(shares["weight"].max()) for _, shares in points if len(shares)), default=0)
        for ink, shares in points if largest else ():
            sizes = 6 + (LARGEST_MARKER - 6) * shares["weight"] / largest
            place = plotted(shares["x"].to_numpy()), shares["share"]
            ax.scatter(*place, sizes, facecolors="none", edgecolors=ink, linewidths=0.9)
        if table[along].dtype.kind == "M":
            label_dates(ax)
        self._mark_scale(ax, "y")
        title = literal(self.layout.title, 52, 2)
        title += "\nCircles are the shares observed" if largest else ""
        caption(ax, title, literal(self.layout.names.term(along), 46, 2), self._axis_label)
        about = ", ".join(heading for name, heading, _ in named if name in self.layout.keys)
        legend_below(ax, title=literal(about) or None, title_fontsize="small")
        return ax

    def _points(self, ax: Axes | None, row_names: list[str]) -> Axes:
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
        return caption(ax, literal(self.layout.title, 36, 3), self._axis_label)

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
