"""`PaperTable`, the one kind of table that is shown. `writers` has a module for each output."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

from logitkit.text import printable

if TYPE_CHECKING:
    import pandas as pd

Cell = str | int | float


class Rounded(str):
    """A number as it is shown. A spreadsheet stores the `value`, and shows the same decimals."""

    value: float

    def __new__(cls, text: str, value: float = math.nan) -> "Rounded":
        rounded = super().__new__(cls, text)
        rounded.value = value
        return rounded


@dataclass(frozen=True)
class PaperTable:
    """A table for a reader. Text is never interpreted, and a number stays a number in Excel."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    text_columns: int = 1  # the first columns, which are aligned to the left
    indented: Collection[int] = ()  # rows that belong to the one above, as levels do
    bold: Collection[int] = ()  # rows that head a part of the table
    groups: Sequence[str] = ()  # a heading above each column's; equal neighbours are joined
    sheet: str = ""  # its name in a workbook, which is never a user's text

    @classmethod
    def of_frame(cls, frame: "pd.DataFrame", write: Callable[[Any], str]) -> "PaperTable":
        """The named levels of the index, then every column. `write` makes each cell."""
        is_named = any(frame.index.names)
        flat = frame.reset_index(allow_duplicates=True, drop=not is_named)
        rows = [list(map(write, row)) for row in flat.astype(object).itertuples(index=False)]
        notes, text_columns = frame.attrs.get("notes", ()), frame.index.nlevels if is_named else 0
        return cls("", list(map(str, flat)), rows, notes, text_columns)

    def head(self, most: int) -> "PaperTable":
        """The first `most` rows, with a note if there are more."""
        if len(self.rows) <= most:
            return self
        note = f"These are the first {most:,} of {len(self.rows):,} rows."
        return replace(self, rows=self.rows[:most], notes=[*self.notes, note])

    def text_rows(self) -> list[list[str]]:
        return [[cell_text(cell) for cell in row] for row in self.rows]

    def spans(self) -> list[tuple[str, int, int]]:
        """Each of the `groups`, with its first and last column."""
        runs = groupby(enumerate(self.groups), key=lambda pair: pair[1])
        found = [(printable(name), [column for column, _ in run]) for name, run in runs if name]
        return [(name, columns[0], columns[-1]) for name, columns in found]

    def full_headings(self) -> list[str]:
        """The headings with their groups, for formats that have one row of them."""
        groups = self.groups or [""] * len(self.headings)
        return [f"{a}: {b}" if a else b for a, b in zip(groups, self.headings, strict=True)]


def cell_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return printable(cell)
    return "" if math.isnan(cell) else f"{cell:,.12g}"
