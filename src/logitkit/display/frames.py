"""Data frames that show their notes, and odds ratios laid out as a paper prints them."""

import math
import os
import re
from html import escape
from pathlib import Path
from typing import Any, Self

import pandas as pd

from logitkit.display.plots.naming import level_name, term_name
from logitkit.errors import DataError
from logitkit.tables.atomic import replacing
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


class OddsRatios(NotedFrame):
    """A data frame of odds ratios. ``attrs["interval"]`` names its intervals' level and method."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table as a paper prints it, in a `.md`, `.tex`, `.html` or `.csv` file."""
        save_table(self, path)


def noted(table: pd.DataFrame) -> pd.DataFrame:
    """Make a table that may have notes show them."""
    return NotedFrame.of(table) if "notes" in table.attrs else table


def save_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    suffix = Path(path).suffix.lower()
    writers = {".md": _markdown, ".tex": _latex, ".html": _html, ".htm": _html}
    if suffix != ".csv" and suffix not in writers:
        raise DataError(
            f"Cannot tell the format of {str(path)!r}. End the name with .md, .tex, .html or .csv."
        )
    if absent := [name for name in NEEDED if name not in table]:
        raise DataError(f"The table has lost its columns {preview(absent)}. Save it with them all.")
    cells = _cells(table)
    if suffix == ".csv":
        from logitkit.tables.writers import write_frame

        # In a column, since lines below the table would keep programs from reading it.
        cells["Notes"] = [" ".join(table.attrs.get("notes", ())), *[""] * len(cells)][: len(cells)]
        return write_frame(cells, path)
    groups = cells[[name for name in LABELS[:2] if name in cells]]
    is_repeated = (groups == groups.shift()).cummin(axis=1)
    cells[groups.columns] = groups.mask(is_repeated, "")
    rows = [list(cells.columns), *cells.to_numpy().tolist()]
    rows = [[printable(cell) for cell in row] for row in rows]
    notes = [printable(note) for note in table.attrs.get("notes", ())]
    with replacing(path) as scratch:
        scratch.write_text(writers[suffix](rows, notes), encoding="utf-8")


def _cells(table: pd.DataFrame) -> pd.DataFrame:
    interval = table.attrs.get("interval", "CI")
    headings = [*LABELS, "N", "Events", "Odds ratio", interval, "p"]
    labels = table.attrs.get("labels", {})
    records = zip(table.index, table.to_dict("records"), strict=True)
    cells = pd.DataFrame([_row(key, row, labels) for key, row in records], columns=headings)
    return cells.loc[:, (cells != "").any() | (cells.columns == "Variable")].copy()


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


def _markdown(rows: list[list[str]], notes: list[str]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", escape(text, quote=False))

    rules = [":--" if heading in LABELS else "--:" for heading in rows[0]]
    head, *body = ([escaped(cell) for cell in row] for row in rows)
    lines = [f"| {' | '.join(row)} |\n" for row in (head, rules, *body)]
    return "".join(lines) + "".join(f"\n{escaped(note)}\n" for note in notes)


def _latex(rows: list[list[str]], notes: list[str]) -> str:
    alignment = "".join("l" if heading in LABELS else "r" for heading in rows[0])
    head, *body = (" & ".join(cell.translate(LATEX) for cell in row) + r" \\" for row in rows)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    footer = rf"\par{{\footnotesize {' '.join(notes).translate(LATEX)}\par}}"
    return "\n".join([*lines, r"\end{tabular}", footer, ""])


def _html(rows: list[list[str]], notes: list[str]) -> str:
    sides = ["left" if heading in LABELS else "right" for heading in rows[0]]

    def line(cells: list[str], tag: str) -> str:
        styled = (
            f'<{tag} style="text-align:{side};padding:0 .6em">{escape(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr>{''.join(styled)}</tr>\n"

    body = "".join(line(cells, "td") for cells in rows[1:])
    page = f"<table>\n<thead>{line(rows[0], 'th')}</thead>\n<tbody>\n{body}</tbody>\n</table>\n"
    page += "".join(f"<p>{escape(note)}</p>\n" for note in notes)
    # A fragment cannot declare its encoding, so it keeps to ASCII.
    return page.encode("ascii", "xmlcharrefreplace").decode()
