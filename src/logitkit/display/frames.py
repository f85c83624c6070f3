"""Data frames that show their notes."""

from html import escape
from typing import Any, Self

import pandas as pd

from logitkit.text import paragraph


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
        with pd.option_context("display.max_columns", 25, "display.expand_frame_repr", False):
            return "\n".join([super().__repr__(), *notes])

    def _repr_html_(self) -> str | None:
        plain: Any = pd.DataFrame(self)
        table: str | None = plain._repr_html_()
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.attrs.get("notes", ()))
        return table and table + notes


def noted(table: pd.DataFrame) -> pd.DataFrame:
    """Make a table that may have notes show them."""
    return NotedFrame.of(table) if "notes" in table.attrs else table
