"""The forest plot: odds ratios with their intervals, one above another on a log scale."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Integers
from logitkit.display import names
from logitkit.display.canvas import GREY, Axes, axes, caption, colour, footnote, literal, stripe
from logitkit.display.formatting import (
    power_of_ten,
    ratio_and_interval,
)
from logitkit.errors import UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.inference.conditions import why_no_intervals

# Of more ratios than this, only the strongest are drawn.
MOST_ROWS = 120
# The axis ignores log ratios beyond this, so that one huge interval cannot flatten the rest.
WIDEST = math.log(1e6)
# A row's name is wrapped or shortened at this many letters.
LABEL_WIDTH = 42
# The marks of a baseline, and of a ratio or an interval that leaves the axis.
MARKERS = {"baseline": "o", "below": "<", "above": ">"}
MARK_SIZE = 5  # points
# A note of this many letters adds an inch to the height of a new figure.
NOTE_LETTERS_PER_INCH_DOWN = 600


@dataclass(frozen=True)
class Scale:
    """A log axis that holds 1 and the given odds ratios."""

    low: float
    high: float

    @classmethod
    def around(cls, table: pd.DataFrame) -> "Scale":
        with np.errstate(divide="ignore"):
            logs = np.log(table[["odds_ratio", "lower", "upper"]].to_numpy(float))
        logs = np.append(logs[np.abs(logs) <= WIDEST], 0.0)
        margin = 0.08 * np.ptp(logs) or 1.0
        return cls(math.exp(logs.min() - margin), math.exp(logs.max() + margin))

    def clip(self, ratio: float) -> float:
        return min(max(ratio, self.low), self.high)

    def share(self, ratio: float) -> float:
        """How far along the axis `ratio` lies, from 0 to 1."""
        return math.log(self.clip(ratio) / self.low) / math.log(self.high / self.low)

    def marks(self, row: "pd.Series[Any]") -> list[tuple[str, float]]:
        """The kind and place of a row's marks: its ratio, and an arrow where it leaves the axis."""
        if (is_baseline := row.get("is_baseline")) or math.isnan(ratio := row["odds_ratio"]):
            return [("baseline", 1.0)] if is_baseline else []
        marks = [("point", ratio)] if self.low <= ratio <= self.high else []
        marks += [("below", self.low)] if ratio < self.low or row["lower"] < self.low else []
        marks += [("above", self.high)] if ratio > self.high or row["upper"] > self.high else []
        return marks

    def ticks(self, most: int = 6) -> list[float]:
        """Round numbers, evenly spread, of which one is 1."""
        ladders = [
            [1 + k * step for k in range(-9, 30) if k * step > -0.95]
            for step in (0.0001, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
            if self.high < 1 + 10 * step and self.low > max(1 - 10 * step, 0.35) and self.high < 2.5
        ]
        ladders += [
            [digit * 10.0**power for power in range(-8, 9) for digit in digits]
            for digits in ((1, 2, 5), (1, 3))
        ]
        ladders += [[10.0 ** (step * k) for k in range(-8, 9)] for step in (1, 2, 3, 6)]
        inside = ([tick for tick in ladder if self.low <= tick <= self.high] for ladder in ladders)
        return next((ticks for ticks in inside if len(ticks) <= most), [1.0])

    def draw_axis(self, ax: Axes, lines: int, **font: Any) -> None:
        """Frame a forest of so many `lines`, the first at the top."""
        ax.axvline(1, color=GREY, linewidth=1)
        ax.set_xscale("log")
        ax.set(xlim=(self.low, self.high), ylim=(lines - 0.5, -0.5))
        ax.set_xticks(ticks := self.ticks(), [tick_text(tick) for tick in ticks], **font)
        ax.minorticks_off()

    def draw_row(
        self, ax: Axes, row: "pd.Series[Any]", place: int, point: str = "s", size: float = MARK_SIZE
    ) -> None:
        """Draw a row's interval and its `marks`. `point` and `size` are those of its ratio."""
        ink = GREY if row.get("is_baseline") else colour(row["odds_ratio"] in (0, math.inf))
        if in_words(row)[1]:
            ends = self.clip(row["lower"]), self.clip(row["upper"])
            ax.plot(ends, (place, place), color=ink, linewidth=1.5)
        for kind, ratio in self.marks(row):
            marker, side = (point, size) if kind == "point" else (MARKERS[kind], MARK_SIZE)
            face = "white" if kind == "baseline" else ink
            ax.plot(ratio, place, marker, color=ink, mfc=face, markersize=side, clip_on=False)


def tick_text(tick: float) -> str:
    if 1e-3 <= tick <= 1e4:
        return f"{tick:,.10f}".rstrip("0").rstrip(".")
    digit, power = f"{tick:.0e}".split("e")
    return ("" if digit == "1" else f"{digit}×") + power_of_ten(int(power))


def strength_order(table: pd.DataFrame) -> Integers:
    """The places of the ratios that differ from 1: by their p or, without it, by how much."""
    with np.errstate(divide="ignore"):
        distance = np.abs(np.log(table["odds_ratio"].to_numpy(float)))
    p = np.where(np.isinf(distance), 0.0, table["p"].to_numpy(float))
    ranked = np.lexsort((-distance, np.nan_to_num(p, nan=2.0)))
    return np.asarray(ranked[distance[ranked] > 0])


def strongest(table: pd.DataFrame, most: int) -> pd.DataFrame:
    return table if len(table) <= most else table.iloc[np.sort(strength_order(table)[:most])]


def in_words(row: "pd.Series[Any]") -> tuple[str, str]:
    """Write a row's odds ratio, and its interval if it has one."""
    if (is_baseline := row.get("is_baseline")) or math.isnan(row["odds_ratio"]):
        return "baseline" if is_baseline else "unknown", ""
    return ratio_and_interval(row["odds_ratio"], row["lower"], row["upper"])


def row_name(row: "pd.Series[Any]") -> str:
    name = names.row_name(row["label"], row["comparison"], pd.notna(row["level"]))
    return f"{name} (at {row['held']})" if row["held"] and not row["is_baseline"] else name


def why_no_limits(fitted: Fitted, ratios: pd.DataFrame) -> str | None:
    """Say why some finite odds ratio other than 1 has no interval, if one has none."""
    is_finite = ratios["odds_ratio"].between(0, math.inf, inclusive="neither")
    if not (is_finite & (ratios["odds_ratio"] != 1) & ratios["lower"].isna()).any():
        return None
    return why_no_intervals(fitted) or " ".join(
        ["Some ratios have no valid interval.", *fitted.facts.notes]
    )


def draw_forest(fitted: Fitted, table: pd.DataFrame, level: float, ax: Axes | None) -> Axes:
    """`table` is from `forest_table`."""
    total = len(table)
    if not len(table := strongest(table, MOST_ROWS)):
        raise UnavailableError("This model has no predictor with an effect, so no odds ratios.")
    labels, places, headings = _lay_out(table)
    line_height = 0.2 if len(labels) > 30 else 0.3
    line_height = 0.34 if any("\n" in label for label in labels) else line_height
    longest = max(len(line) for label in labels for line in label.split("\n"))
    notes = [*table.attrs["comparison_notes"], why_no_limits(fitted, table) or ""]
    note_height = min(len("".join(notes)) / NOTE_LETTERS_PER_INCH_DOWN, 1.3)
    height = max(1.2 + line_height * len(labels), 2.2) + note_height
    ax = axes(ax, (6.2 + 0.075 * longest, height))
    scale, numbers = Scale.around(table), [""] * len(labels)
    scale.draw_axis(ax, len(labels))
    for place, (_, row) in zip(places, table.iterrows(), strict=True):
        value, interval = in_words(row)
        numbers[place] = f"{value}  ({interval})" if interval else value
        scale.draw_row(ax, row, place)
    stripe(ax, places)

    # The caller's axes may be too short for so many rows of ordinary text.
    points_per_row = ax.bbox.height * 72 / ax.figure.dpi / len(labels)
    font = min(9.0, max(0.85 * points_per_row, 2.0))
    ax.set_yticks(range(len(labels)), labels, fontsize=font)
    for place in headings:
        ax.get_yticklabels()[place].set_fontweight("bold")
    right = ax.secondary_yaxis("right")
    right.set_yticks(range(len(labels)), numbers, fontsize=font)
    for side in (ax, right):
        side.tick_params(axis="y", length=0, pad=8)
        side.spines[["left", "right"]].set_visible(False)
    if len(labels) > 40:
        ax.tick_params(axis="x", labeltop=True)
        ax.grid(axis="x", color=GREY, alpha=0.2)
    title = f"Odds ratios, {100 * level:g}% intervals" if table["lower"].count() else "Odds ratios"
    if len(table) < total:
        title += f"\nThe {len(table):,} strongest of {total:,}"
    caption(ax, title, "Odds ratio (log scale)")
    return footnote(ax, notes)


def _lay_out(table: pd.DataFrame) -> tuple[list[str], list[int], list[int]]:
    """Return every line's label, the line of each row, and the lines that name a class."""
    labels: list[str] = []
    places, headings, previous = [], [], None
    for key, row in table.iterrows():
        label = key[0] if isinstance(key, tuple) else None
        if label != previous:
            headings.append(len(labels))
            labels.append(literal(table.attrs["classes"][str(previous := label)], LABEL_WIDTH - 6))
        places.append(len(labels))
        labels.append(literal(row_name(row), LABEL_WIDTH, 2 if len(table) <= 30 else 1))
    return labels, places, headings
