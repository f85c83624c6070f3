"""`Margins`: a table of mean predictions or of effects, whose rows can be compared and plotted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.display.canvas import Axes
from logitkit.display.frames import OwnPlot, ResultFrame
from logitkit.display.layout import Layout
from logitkit.display.margin_plots import MarginPlot
from logitkit.display.names import Labels, Names
from logitkit.display.observed import Observed
from logitkit.errors import DataError, UnavailableError
from logitkit.inference.conditions import with_notes
from logitkit.inference.margins import RESULT_COLUMNS, MarginTable
from logitkit.inference.reference_grid import ReferenceGrid
from logitkit.text import advised, preview

# These columns are for programs. A reader has the interval and the p-value.
UNPRINTED = ("z", "t", "df")
# The note under the result of a delta method.
TESTED_AGAINST_ZERO = advised(
    "The test is that the value is 0.", "To test it against another, such as 1, subtract that."
)


@dataclass(frozen=True)
class _Source:
    """A table as it was computed, and so the model and its training rows."""

    found: MarginTable
    scale: str

    def wording(self, labels: Labels) -> tuple[str, dict[str, str]]:
        """The table's title, and the headings that depend on the model."""
        fitted = self.found.joint.fitted
        family, names = fitted.family, Names(fitted).relabelled(labels)
        subject = names.event if family.is_two_class else f"each class of {names.response}"
        noun = "share" if family.is_stratified else family.prediction_noun
        heading, title = {
            "probability": (noun.capitalize(), f"Mean {noun} of {subject}"),
            "log-odds": ("Log-odds", f"Mean log-odds of {subject}"),
            "difference": ("Effect", f"Average effects on the {noun} of {subject}"),
            "ratio": ("Ratio", f"Ratios of the mean share of {subject}")
            if family.is_fractional
            else ("Risk ratio", f"Adjusted risk ratios of {subject}"),
        }[self.scale]
        of_classes = {} if family.is_two_class else {"class": names.response}
        return title, {"estimate": heading} | of_classes

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as None, so that storing a table never stores the training rows."""
        return type(None), ()


class Margins(ResultFrame):
    """The result of `Model.margins` or `Model.marginal_effects`.

    Its methods use the rows as they are now, so select or sort them first to choose what is
    compared or drawn.
    """

    _metadata: ClassVar[list[str]] = ["_layout", "_source"]
    _source: _Source | None = None

    @classmethod
    def from_found(cls, found: MarginTable, scale: str) -> "Margins":
        fitted = found.joint.fitted
        source = _Source(found, scale)
        title, headings = source.wording({})
        table = cls.of(
            found.table.copy(),
            fitted,
            title=title,
            level=found.joint.level,
            is_ratio=scale == "ratio",
            keys=tuple(found.variables),
            headings=headings,
            hidden=(*UNPRINTED, "se") if scale == "ratio" else UNPRINTED,
        )
        table._source = source
        return table

    def _relabelled(self, labels: Labels) -> Layout:
        """The title and a heading name the outcome, unless the user has chosen the title."""
        layout = super()._relabelled(labels)
        if self._source is None:
            return layout
        title, headings = self._source.wording(layout.names.labels)
        is_chosen = layout.title != self._source.wording(self._layout.names.labels)[0]
        return replace(layout, title=layout.title if is_chosen else title, headings=headings)

    def pairwise(self, adjust: str = "holm") -> ResultFrame:
        """Compare every pair of rows: the later less the earlier or, for ratios, over it.

        `adjust` allows for the number of comparisons. It is ``"holm"``, ``"tukey"``,
        ``"bonferroni"`` or ``"none"``.
        """
        source, places = self._located()
        later, earlier, table = source.found.joint.take(places).pairwise(adjust)
        about, rows = self._row_names(source, places)
        pairs = [f"{rows[one]} vs {rows[other]}" for one, other in zip(later, earlier, strict=True)]
        table.insert(0, "comparison", pairs)
        is_ratio = source.scale == "ratio"
        return ResultFrame.of(
            table,
            title=f"{self._layout.title}: pairwise comparisons",
            level=source.found.joint.level,
            is_ratio=is_ratio,
            headings={"comparison": about, "estimate": "Ratio" if is_ratio else "Difference"},
            hidden=self._layout.hidden,
        )

    def delta_method(self, function: Callable[[Floats], Any]) -> ResultFrame:
        """Estimate a `function` of the rows' estimates, which it gets as a vector.

        It may return a number, or a list or dict of several. The test is that each is zero.
        """
        source, places = self._located()
        joint = source.found.joint.take(places)
        return function_table(joint.delta_method(function), joint.level)

    @property
    def plot(self) -> OwnPlot:
        """``plot(ax=None, observed=True)`` draws a line for each group, or a point for each row.

        With `observed`, a plot of probabilities along a number also shows the shares in the data.
        Other arguments, and methods such as ``plot.bar``, are pandas'.
        """
        return OwnPlot(self, self._draw)

    def _draw(self, ax: Axes | None = None, *, observed: bool = True) -> Axes:
        source, places = self._located()
        found = source.found
        fitted = found.joint.fitted
        levels = fitted.predictor.encoder.levels if fitted.predictor.encoder else {}
        own = {
            key: name for key, name in found.variables.items() if name in fitted.predictor.variables
        }
        categories = [key for key, name in own.items() if name in levels]
        logged = [key for key, name in own.items() if ReferenceGrid(fitted, name).is_logged(name)]
        plot = MarginPlot(found.table.iloc[places], self._layout, source.scale, categories, logged)
        is_shown = observed and source.scale == "probability" and fitted.family.has_probabilities
        return plot.draw(
            ax, *self._row_names(source, places), Observed(found) if is_shown else None
        )

    def _located(self) -> tuple[_Source, Integers]:
        """Find each of the present rows in the table as it was computed."""
        if (source := self._source) is None:
            raise UnavailableError(
                "This copy of the table does not have the estimates' covariances, which pickling "
                "or joining tables leaves out. Compute it again from the model."
            )
        whole = source.found.table
        names = _key_names(whole)
        if absent := [name for name in names if name not in (*self.columns, *self.index.names)]:
            raise DataError(f"The table has lost {preview(absent)}, which say what its rows are.")
        known = {key: place for place, key in enumerate(_keys(whole, names))}
        places = np.array([known.get(key, -1) for key in _keys(self, names)], np.intp)
        estimates = whole["estimate"].to_numpy()[places]
        is_same = "estimate" not in self or np.array_equal(self["estimate"], estimates, True)
        if not len(places) or (places < 0).any() or not is_same:
            raise DataError(
                "The table is empty, or its rows or estimates have been edited. Only select and "
                "sort rows before this."
            )
        return source, places

    def _row_names(self, source: _Source, places: Integers) -> tuple[str, list[str]]:
        """Name each row by whatever tells it from the others. Also return a heading for those."""
        columns = self._layout.key_cells(source.found.table.iloc[places])
        varying = [one for one in columns if len(set(one[2])) > 1] or columns
        rows = zip(*(cells for _, _, cells in varying), strict=True)
        names = [", ".join(filter(None, row)) for row in rows] or ["All rows"]
        return ", ".join(heading for _, heading, _ in varying), names


def function_table(table: pd.DataFrame, level: float) -> ResultFrame:
    """The result of a delta method, whose rows have the user's own names, if any."""
    tested = TESTED_AGAINST_ZERO if table["p"].notna().any() else None
    with_notes(table, [*table.attrs["notes"], tested])
    return ResultFrame.of(
        table, level=level, hidden=UNPRINTED, index="" if _is_counted(table) else "quantity"
    )


def _is_counted(table: pd.DataFrame) -> bool:
    return isinstance(table.index, pd.RangeIndex)


def _key_names(table: pd.DataFrame) -> list[Any]:
    """The columns, or else the levels of the index, that tell the rows apart."""
    if _is_counted(table):
        return [name for name in table.columns if name not in RESULT_COLUMNS]
    return list(table.index.names)


def _keys(table: pd.DataFrame, names: list[Any]) -> list[tuple[Any, ...]]:
    columns = [
        table[name] if name in table else table.index.get_level_values(name) for name in names
    ]
    rows = zip(*columns, strict=True) if names else [()] * len(table)
    return [tuple(None if pd.isna(value) else value for value in row) for row in rows]
