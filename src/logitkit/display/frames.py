"""Data frames that show their notes, and odds ratios laid out as a paper prints them."""

import math
import os
import re
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any, Self

import pandas as pd

from logitkit.display.formatting import level_name, render, term_name
from logitkit.errors import DataError
from logitkit.tables.atomic import replacing
from logitkit.tables.writers import write_frame
from logitkit.text import paragraph, preview, printable

NEEDED = ("odds_ratio", "lower", "upper", "p", "term", "level", "is_baseline", "n", "events")
LABELS = ("Class", "Variable", "Level")
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "∞": r"$\infty$"}
    # At the start of a row, these would be read as options of the line break before them.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)
ESCAPES: dict[str, Callable[[str], str]] = {
    "html": str,  # the template escapes it
    "md": lambda text: re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", escape(text, quote=False)),
    "tex": lambda text: text.translate(LATEX),
}


class NotedFrame(pd.DataFrame):
    """The notes are in ``attrs["notes"]``, which pandas carries over to slices and copies."""

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        noted = cls(frame)
        noted.attrs = frame.attrs
        return noted

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def __repr__(self) -> str:
        notes = map(paragraph, self.attrs.get("notes", ()))
        with pd.option_context("display.max_columns", 20, "display.expand_frame_repr", False):
            return "\n".join([super().__repr__(), *notes])

    def _repr_html_(self) -> str | None:
        plain: Any = pd.DataFrame(self)
        table: str | None = plain._repr_html_()
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.attrs.get("notes", ()))
        return table and table + notes


def noted(table: pd.DataFrame) -> pd.DataFrame:
    """Make a table that may have notes show them."""
    return NotedFrame.of(table) if "notes" in table.attrs else table


class OddsRatios(NotedFrame):
    """A data frame of odds ratios. ``attrs["interval"]`` names its intervals' level and method."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table as a paper prints it, in a `.md`, `.tex`, `.html` or `.csv` file."""
        suffix = re.sub("^htm$", "html", Path(path).suffix.lower()[1:])
        if suffix not in ("csv", *ESCAPES):
            raise DataError(
                f"Cannot tell the format of {str(path)!r}. End the name with .md, .tex, .html or "
                ".csv."
            )
        if absent := [name for name in NEEDED if name not in self]:
            raise DataError(
                f"The table has lost its columns {preview(absent)}. Save it with them all."
            )
        notes, labels = self.attrs.get("notes", ()), self.attrs.get("labels", {})
        headings = [*LABELS, "N", "Events", "Odds ratio", self.attrs.get("interval", "CI"), "p"]
        records = zip(self.index, self.to_dict("records"), strict=True)
        cells = pd.DataFrame([_row(key, row, labels) for key, row in records], columns=headings)
        cells = cells.loc[:, (cells != "").any() | (cells.columns == "Variable")].copy()
        if suffix == "csv":
            # In a column, since lines below the table would keep programs from reading it.
            cells["Notes"] = [" ".join(notes), *[""] * len(cells)][: len(cells)]
            return write_frame(cells, path)
        groups = cells[[name for name in LABELS[:2] if name in cells]]
        cells[groups.columns] = groups.mask((groups == groups.shift()).cummin(axis=1), "")
        context = {
            "headings": list(cells),
            "rows": cells.to_numpy(),
            "labels": LABELS,
            "notes": notes,
        }
        text = render(f"odds.{suffix}", lambda cell: ESCAPES[suffix](printable(cell)), **context)
        # A fragment of HTML cannot declare its encoding, so it keeps to ASCII.
        with replacing(path) as scratch:
            scratch.write_text(text, "ascii" if suffix == "html" else "utf-8", "xmlcharrefreplace")


def _row(key: Any, row: dict[Any, Any], labels: dict[str, str]) -> list[str]:
    label, name = key if isinstance(key, tuple) else ("", key)
    is_level = pd.notna(row["level"])
    lower, upper, p = row["lower"], row["upper"], row["p"]
    return [
        str(label),
        term_name(str(row["term"] if is_level else name), labels),
        level_name(row["level"]) if is_level else "",
        *("" if math.isnan(count) else f"{count:,.12g}" for count in (row["n"], row["events"])),
        "1 (reference)" if row["is_baseline"] else _ratio(row["odds_ratio"]),
        "" if math.isnan(lower) and math.isnan(upper) else f"{_ratio(lower)} to {_ratio(upper)}",
        "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}",
    ]


def _ratio(value: float) -> str:
    if not 0 < value < math.inf:
        return "not estimable" if math.isnan(value) else "∞" if value else "0"
    if not 1e-4 <= value < 1e5:
        return f"{value:.2e}"
    # Show two digits of the distance from 0 or 1: a ratio per gram would otherwise be 1.00.
    distance = min(value, abs(value - 1) * 10) or 1.0
    return f"{value:.{min(max(2, 1 - math.floor(math.log10(distance))), 6)}f}"
