"""`ResultFrame`: a data frame for programs, which prints and saves as a table for a reader."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from inspect import signature
from numbers import Integral
from typing import Any, ClassVar, Self

import pandas as pd
from pandas.plotting import PlotAccessor

from logitkit.display.layout import Layout
from logitkit.display.names import Names
from logitkit.display.paper import PaperTable
from logitkit.display.vocabulary import Labels
from logitkit.display.writers.files import save_tables, table_format
from logitkit.display.writers.markup import as_markup
from logitkit.display.writers.terminal import as_page
from logitkit.errors import DataError
from logitkit.fitted.fitted import Fitted
from logitkit.text import for_reader

# A float has no more decimals than this that mean anything.
MOST_DECIMALS = 15
# Of a table too long to print, this many rows are shown at each end.
END_ROWS = 10


class ResultFrame(pd.DataFrame):
    """A data frame of results. It prints for a reader, and `save` writes it for a paper.

    The index and the columns keep the names that programs use, which ``pd.DataFrame(table)``
    prints. The notes are in ``attrs["notes"]``. Slices and copies keep the notes and the layout.
    """

    _metadata: ClassVar[list[str]] = ["_layout"]
    _layout = Layout()

    @classmethod
    def of(cls, frame: pd.DataFrame, fitted: Fitted | None = None, **layout: Any) -> Self:
        """`layout` has the fields of a `Layout`, whose names are those of `fitted` if given."""
        result = cls(frame)
        result.attrs = frame.attrs
        if fitted is not None:
            layout["names"] = Names(fitted).detached()
        result._layout = Layout(**layout)
        return result

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def with_format(
        self, *, decimals: int | None = None, labels: Labels | None = None, title: str | None = None
    ) -> Self:
        """Return a copy that prints and saves differently. Its numbers are not changed.

        Args:
            decimals: How many to give every number, except counts and p-values.
            labels: Names for a reader, as in ``{"trt": "Treatment", "trt[2]": "Placebo"}``.
            title: What to write above the table.
        """
        layout = self._layout if labels is None else self._relabelled(labels)
        if decimals is not None:
            is_whole = isinstance(decimals, Integral) and not isinstance(decimals, bool)
            if not (is_whole and 0 <= decimals <= MOST_DECIMALS):
                raise DataError(
                    f"`decimals` must be a whole number from 0 to {MOST_DECIMALS}, "
                    f"not {decimals!r}."
                )
            layout = replace(layout, decimals=int(decimals))
        if title is not None:
            if not isinstance(title, str):
                raise DataError(f"`title` must be text, not {title!r}.")
            layout = replace(layout, title=title)
        other = self.copy(deep=False)
        other._layout = layout
        return other

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        decimals: int | None = None,
        labels: Labels | None = None,
        title: str | None = None,
    ) -> None:
        """Write the table for a paper: `.docx`, `.xlsx`, `.tex`, `.html`, `.md` or `.csv`.

        The keywords are as for `with_format`. Word and Excel need the extra `office`. For numbers
        that are not rounded, use pandas' `to_csv`.
        """
        suffix = table_format(path)
        formatted = self.with_format(decimals=decimals, labels=labels, title=title)
        tables = formatted._saved_tables(suffix)
        if not tables[0].headings:
            raise DataError("The table has no columns, so there is nothing to save.")
        save_tables([replace(one, notes=list(map(for_reader, one.notes))) for one in tables], path)

    def round(self, *given: Any, **options: Any) -> pd.DataFrame:  # type: ignore[override]
        """Round as pandas does, to a plain frame. For a reader's table, see `with_format`."""
        # The layout would print a p-value of 0.004, rounded to 0.00, as less than 0.001.
        return pd.DataFrame(self).round(*given, **options)

    def _relabelled(self, labels: Labels) -> Layout:
        return replace(self._layout, names=self._layout.names.relabelled(labels))

    def _has_numbers(self, names: Iterable[Any]) -> bool:
        """Whether these columns are all still here, once each, and still hold numbers."""
        if not self.columns.is_unique:
            return False
        return all(name in self.columns and self[name].dtype.kind in "iuf" for name in names)

    def _printed_table(self) -> PaperTable:
        """The cells that are printed. A result with a layout of its own overrides this."""
        return self._layout.table(self)

    def _saved_tables(self, suffix: str) -> list[PaperTable]:
        """The tables that are saved in the format `suffix`."""
        return [
            self._layout.table(self, is_flat=True) if suffix == "csv" else self._printed_table()
        ]

    def _shortened_table(self) -> PaperTable:
        """Lay out only the two ends of a table that is longer than pandas would print."""
        most = pd.get_option("display.max_rows")
        if most is None or len(self) <= max(most, 2 * END_ROWS):
            return self._printed_table()
        ends: Any = self.iloc[[*range(END_ROWS), *range(-END_ROWS, 0)]]
        table = self._layout.table(ends, is_flat=True)
        rows = [*table.rows[:END_ROWS], ["..."] * len(table.headings), *table.rows[END_ROWS:]]
        note = f"{2 * END_ROWS} of the {len(self):,} rows are shown."
        return replace(table, rows=rows, notes=[note, *table.notes])

    def __repr__(self) -> str:
        return repr(pd.DataFrame(self)) if self.empty else as_page(self._shortened_table())

    def _repr_html_(self) -> str | None:
        return None if self.empty else as_markup(self._shortened_table(), "html")


class OwnPlot(PlotAccessor):
    """A table's `plot`: called plainly it draws the table's own, and otherwise it is pandas'."""

    def __init__(self, table: pd.DataFrame, draw: Callable[..., Any]) -> None:
        self._parent, self._draw = pd.DataFrame(table), draw

    def __call__(self, *given: Any, **options: Any) -> Any:
        is_own = options.keys() <= signature(self._draw).parameters.keys()
        if is_own and len(given) <= 1 and not any(isinstance(one, str | int) for one in given):
            return self._draw(*given, **options)
        return self._parent.plot(*given, **options)


class ResultRow(pd.Series):
    """One row of results: a series for programs, which prints and saves as a `ResultFrame`."""

    _metadata: ClassVar[list[str]] = ["_name", "_layout"]
    _layout = Layout()

    @classmethod
    def of(cls, frame: pd.DataFrame, **layout: Any) -> Self:
        row = cls(frame.iloc[0].rename(None))
        row.attrs, row._layout = frame.attrs, Layout(**layout)
        return row

    def _as_frame(self) -> ResultFrame:
        frame = ResultFrame([self.to_dict()])
        frame.attrs, frame._layout = self.attrs, self._layout
        return frame

    def save(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write the row for a paper, as `ResultFrame.save` does."""
        self._as_frame().save(path, **options)

    def __repr__(self) -> str:
        return repr(self._as_frame())
