"""What every plot shares: its axes, its colours, and text that stays text."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.errors import DataError
from logitkit.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:  # annotations need the name, and Matplotlib is imported only to draw
    Axes = Any

SIZE = (5.6, 4.2)  # inches
RESIZABLE = "logitkit picture"  # the label of a figure that the report made
# For guides, baselines and whatever else should not draw the eye.
GREY = "#7c8591"
# Colour-blind readers can tell these apart.
OKABE_ITO = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
COLOURS = (*OKABE_ITO, "#6a3d9a", "#8c6d31", "#a3a500", "#444444")
# A legend of more entries would hide the plot, and its colours would repeat.
LONGEST_LEGEND = len(COLOURS) + 2
# For judging how many columns of a legend fit under the axes.
LEGEND_LETTERS_PER_INCH = 14.5
# Notes are wrapped at this density, which still fits when long labels have narrowed the axes.
NOTE_LETTERS_PER_INCH = 14
NARROWEST_NOTE = 40  # letters; narrower lines would make a note too tall
MOST_NOTE_LINES = 10  # a longer note is cut short
MOST_POINTS = 4_000  # more would only cover each other
# The style of a line that shows what chance, or a perfect model, would give.
GUIDE: dict[str, Any] = {"color": GREY, "linestyle": ":", "linewidth": 1}
# The limits of an axis of probabilities, with room for a line at either end.
UNIT = (-0.02, 1.02)
# The style of a confidence band.
BAND: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}


def axes(ax: Axes | None, size: tuple[float, float] = SIZE, height: float = 0.0) -> Axes:
    """Return the caller's axes as they are, or new ones that `pyplot.show` will show.

    A plot of many rows gives the `height` that they need. A new or `RESIZABLE` figure grows to it.
    """
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot

        size = size[0], max(size[1], height)
        return tidy(pyplot.figure(figsize=size, layout="constrained").add_subplot())
    if not isinstance(ax, Axes):
        raise DataError(
            f"`ax` must be one Matplotlib Axes, as from `figure, ax = plt.subplots()`, not "
            f"{type(ax).__name__}."
        )
    figure: Any = ax.figure
    if figure.get_label() == RESIZABLE:
        figure.set_figheight(max(figure.get_figheight(), height))
    return ax


def tidy(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def next_colour(ax: Axes) -> str:
    """A colour that differs from those of the labelled lines, so that models can share axes."""
    return colour(sum(not str(line.get_label()).startswith("_") for line in ax.get_lines()))


def literal(value: object, width: int = 44, lines: int = 1) -> str:
    """Write a user's name or label so that Matplotlib shows it as it is, in limited room."""
    from matplotlib import rcParams

    text = printable(str(value))
    rows = [text] if len(text) <= width else textwrap.wrap(text, width)
    if len(rows) > lines:
        rest = text if lines == 1 else " ".join(rows[lines - 1 :])
        if len(rest) > width:  # cut the middle, since names that start alike may differ at the end
            rest = f"{rest[: width // 2]}…{rest[-(width - width // 2 - 1) :]}"
        rows = [*rows[: lines - 1], rest]
    text = "\n".join(rows)
    if rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text  # legends skip a leading underscore


def caption(ax: Axes, title: str, x: str, y: str = "") -> Axes:
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.set(xlabel=x, ylabel=y)
    return ax


def legend(ax: Axes, place: Any = "best", **options: Any) -> None:
    if 0 < len(ax.get_legend_handles_labels()[0]) <= LONGEST_LEGEND:
        ax.legend(loc=place, **{"fontsize": "small", "edgecolor": "none", **options})


def legend_below(ax: Axes, **options: Any) -> None:
    """For plots that may have no empty corner."""
    from matplotlib.transforms import offset_copy

    widths = [len(label) + 6 for label in ax.get_legend_handles_labels()[1]] or [1]
    figure: Any = ax.figure
    room = LEGEND_LETTERS_PER_INCH * ax.bbox.width / figure.dpi
    columns = len(widths) if sum(widths) <= room else max(int(room / max(widths)), 1)
    under_labels = offset_copy(ax.transAxes, figure, y=-34, units="points")
    options |= {"bbox_to_anchor": (0.5, 0), "bbox_transform": under_labels, "ncols": columns}
    legend(ax, "upper center", frameon=False, columnspacing=1.2, handletextpad=0.4, **options)


def footnote(ax: Axes, notes: Iterable[str | None]) -> Axes:
    """Write under a finished plot what its reader must know. The report has its own text."""
    figure: Any = ax.figure
    if figure.get_label() != RESIZABLE and (text := " ".join(filter(None, notes))):
        width = max(int(NOTE_LETTERS_PER_INCH * ax.bbox.width / figure.dpi), NARROWEST_NOTE)
        lowest: Any = ax.get_legend() or ax.xaxis.label
        ax.annotate(
            literal(text, width, MOST_NOTE_LINES),
            (0.5, 0),
            (0, -6),
            (ax.transAxes, lowest),
            "offset points",
            ha="center",
            va="top",
            fontsize="x-small",
            annotation_clip=False,
        )
    return ax


def plotted(values: Any) -> Any:
    """Values that an axis can take: durations become days, as the model reads them."""
    return values / np.timedelta64(1, "D") if values.dtype.kind == "m" else values


def label_dates(ax: Axes) -> None:
    from matplotlib.dates import ConciseDateFormatter

    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]


def stripe(ax: Axes, rows: Sequence[int]) -> None:
    """Shade every other row, to lead the eye from a name to its marks."""
    for row in rows[::2]:
        ax.axhspan(row - 0.5, row + 0.5, color=GREY, alpha=0.08, linewidth=0)


def thinned(x: Floats, y: Floats, steps: int = 1_000) -> tuple[Floats, Floats]:
    """Keep the points of a curve in the unit square that move it by a visible amount."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    if len(x) <= 2 * steps:
        return x, y
    cells = np.nan_to_num(np.floor(np.array([x, y]) * steps), nan=-1)
    moved = (np.diff(cells) != 0).any(axis=0)
    kept = np.r_[True, moved] | np.r_[moved, True]
    return x[kept], y[kept]


def sample(count: int, most: int = MOST_POINTS) -> Integers:
    """Positions of at most `most` of `count` points; the same ones every time."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def split_by_class(table: pd.DataFrame) -> list[tuple[str | None, pd.DataFrame]]:
    """Return each class's name and rows of a table; for two classes, no name and the table."""
    if "class" not in table:
        return [(None, table)]
    return [(literal(label, 24), part) for label, part in table.groupby("class", sort=False)]
