"""Subgroup effects as a trial reports them: a table, and a forest plot."""

import math
from typing import Any

import pandas as pd

from logitkit.display.canvas import GUIDE, Axes, axes, literal, stripe
from logitkit.display.forest import Scale
from logitkit.display.formatting import (
    format_estimate,
    format_p_value,
    interval_decimals,
    term_name,
    with_decimals,
)
from logitkit.display.frames import OwnPlot, ResultFrame
from logitkit.display.layout import Layout
from logitkit.display.paper import PaperTable
from logitkit.errors import DataError
from logitkit.inference.subgroups import COUNTS, DIFFERENCES, OVERALL, RESULTS
from logitkit.text import level_name, preview

FONT = 9.0  # the size of the plot's text, in points
LETTER = 0.6 * FONT  # points across an average character
PLOT_WIDTH = 190  # of the axes between the columns of text, in points
LINE_HEIGHT = 0.26  # of one row of the plot, in inches
NEEDED = ("arm", *COUNTS[:2], *RESULTS, "p_interaction")  # the columns that the layout reads


class Subgroups(ResultFrame):
    """The result of `Model.subgroups`: a data frame that can `save` and `plot` itself."""

    def _printed_table(self) -> PaperTable:
        is_whole = _is_whole(self) and self._has_numbers(name for name in self if name != "arm")
        return lay_out(self)[0] if is_whole else super()._printed_table()

    def _saved_tables(self, suffix: str) -> list[PaperTable]:
        return [lay_out(self)[0]]

    @property
    def plot(self) -> OwnPlot:
        """``plot(ax=None)`` draws the forest plot, with the counts and the interaction tests."""
        return OwnPlot(self, lambda ax=None: draw_subgroups(self, ax))


def _is_whole(table: pd.DataFrame) -> bool:
    """Whether `table` still has the index and the columns that its layout needs."""
    has_rows = not table.empty and table.index.nlevels == 2
    return has_rows and "treatment" in table.attrs and set(NEEDED) <= set(table)


def lay_out(table: pd.DataFrame) -> tuple[PaperTable, list[int]]:
    """Return the table for a reader, and the line that each of its rows is on."""
    if not _is_whole(table):
        raise DataError(
            f"This needs rows from `subgroups`, with their index and {preview(NEEDED, 12)}."
        )
    layout = table._layout if isinstance(table, ResultFrame) else Layout()
    labels = table.attrs["labels"] | layout.names.labels
    treatment, arms = term_name(table.attrs["treatment"], labels), table["arm"].unique()

    def arm_name(arm: Any) -> str:
        plain = level_name(arm) if isinstance(arm, str) else f"{treatment} = {level_name(arm)}"
        return str(labels.get(f"{table.attrs['treatment']}[{level_name(arm)}]", plain))

    # A measured exposure has no control arm, and so has one column of counts.
    pairs = [pair for pair in (COUNTS[:2], COUNTS[2:]) if set(pair) <= set(table)]
    of_shares = table.attrs.get("of_shares", False)
    has_differences = set(DIFFERENCES) <= set(table)
    lines: list[list[str]] = []
    places, bold, previous = [], set(), None
    for key, row in zip(table.index, table.to_dict("records"), strict=True):
        name = OVERALL[0] if key == OVERALL else level_name(key[1])
        name = labels.get(f"{key[0]}[{name}]", name)
        if key == OVERALL:
            bold.add(len(lines))
        elif key[0] != previous:
            bold.add(len(lines))
            tests = ["p_interaction", *(["p_additive"] if has_differences else [])]
            cells = [cell for test in tests for cell in ("", format_p_value(row[test]) or "–")]
            lines.append([term_name(previous := key[0], labels), *[""] * len(pairs), *cells])
        places.append(len(lines))
        lines.append(
            [
                name if len(arms) == 1 else f"{name}: {arm_name(row['arm'])}",
                *(_counted(row[events], row[total], of_shares) for events, total in pairs),
                format_estimate(row["odds_ratio"], row["lower"], row["upper"], layout.decimals),
                "",
                *([_difference(row, layout.decimals), ""] if has_differences else []),
            ]
        )
    treated = arm_name(arms[0]) if len(arms) == 1 else "Each arm"
    counted = [treated, arm_name(table.attrs["control"])] if len(pairs) > 1 else ["All"]
    interval = f"{100 * table.attrs['level']:g}% CI"
    effects = [f"Odds ratio ({interval})", "p for interaction"]
    if has_differences:
        effects[1] += " (ratios)"
        effects += [f"Risk difference ({interval})", "p for interaction (differences)"]
    paper = PaperTable(
        layout.title or f"Effect of {treatment} by subgroup",
        ["Subgroup", *counted, *effects],
        lines,
        table.attrs.get("notes", ()),
        indented=set(places) - bold,
        bold=bold,
        groups=[
            "",
            *["Mean (n)" if of_shares else "Events/total"] * len(pairs),
            *[""] * len(effects),
        ],
        sheet="Subgroups",
    )
    return paper, places


def _counted(events: float, total: float, of_shares: bool) -> str:
    if of_shares:
        return f"{events / total:.3f} ({total:,.0f})" if total else "– (0)"
    return f"{events:,.0f}/{total:,.0f}"


def _difference(row: dict[Any, Any], decimals: int | None) -> str:
    values = [row[name] for name in DIFFERENCES[:3]]
    decimals = interval_decimals(*values) if decimals is None else decimals
    estimate, lower, upper = (with_decimals(value, decimals) for value in values)
    return f"{estimate} ({lower} to {upper})" if lower else estimate


def _columns(paper: PaperTable) -> tuple[list[list[str]], list[float]]:
    """The text of each column of the plot, its heading first, and its width in points."""
    arms = [pair for pair in zip(paper.headings, paper.groups, strict=True) if pair[1]]
    headings = ["Subgroup", *(f"{literal(arm, 20)}\n{what.lower()}" for arm, what in arms)]
    headings += [paper.headings[len(headings)].replace(" (", "\n("), "p for\ninteraction"]
    columns = [
        [heading, *(literal(cell, 36) for cell in cells)]
        for heading, cells in zip(headings, zip(*paper.rows, strict=True), strict=False)
    ]
    letters = (max(len(line) for cell in one for line in cell.split("\n")) for one in columns)
    return columns, [LETTER * (count + 3) for count in letters]


def plot_size(table: pd.DataFrame) -> tuple[float, float]:
    paper = lay_out(table)[0]
    return (sum(_columns(paper)[1]) + PLOT_WIDTH) / 72, 1.3 + LINE_HEIGHT * len(paper.rows)


def draw_subgroups(table: pd.DataFrame, ax: Axes | None) -> Axes:
    paper, places = lay_out(table)
    ax, scale = axes(ax, plot_size(table)), Scale.around(table)
    scale.draw_axis(ax, len(paper.rows), fontsize=FONT)
    sizes = (table["n"] + table.get("control_n", 0)).to_numpy()
    for place, size, (key, row) in zip(places, sizes, table.iterrows(), strict=True):
        is_overall, ratio = key == OVERALL, row["odds_ratio"]
        if is_overall and table["arm"].nunique() == 1 and scale.low < ratio < scale.high:
            ax.axvline(ratio, **GUIDE)
        # The area of a square is in proportion to the subgroup's size.
        side = max(9 * math.sqrt(size / sizes.max()), 3)
        scale.draw_row(ax, row, place, "D" if is_overall else "s", side)
    stripe(ax, places)
    ax.set_yticks([])
    ax.spines[["left", "right", "top"]].set_visible(False)
    ax.set_xlabel("Odds ratio (log scale)", fontsize=FONT)

    columns, (name, *arms, ratios, _) = _columns(paper)
    # The side of the plot, the distance from it in points, and the alignment.
    anchors = [(0, -name - sum(arms), "left")]
    anchors += [(0, width / 2 - sum(arms[at:]), "center") for at, width in enumerate(arms)]
    anchors += [(1, 10, "left"), (1, ratios + 30, "center")]
    for number, (cells, (edge, away, align)) in enumerate(zip(columns, anchors, strict=True)):
        for line, text in enumerate(cells, -1):
            ax.annotate(
                text,
                (edge, max(line, -0.5)),
                (away + 10 * (number == 0 and line in paper.indented), 4 * (line < 0)),
                xycoords=ax.get_yaxis_transform(),
                textcoords="offset points",
                annotation_clip=False,
                ha=align,
                va="bottom" if line < 0 else "center",
                fontsize=FONT,
                fontweight="bold" if line < 0 or (number == 0 and line in paper.bold) else None,
            )
    return ax
