"""`Layout`: how a data frame of results becomes a `PaperTable`."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from logitkit.display.formatting import (
    column_decimals,
    format_p_value,
    interval_decimals,
    ratio_cells,
    with_decimals,
)
from logitkit.display.paper import Cell, PaperTable, Rounded
from logitkit.display.vocabulary import Vocabulary

# The headings of the columns whose names, capitalised, would not serve a reader.
HEADINGS = {
    "aic": "AIC",
    "auc": "AUC",
    "auc_lower": "AUC, lower",
    "auc_upper": "AUC, upper",
    "bic": "BIC",
    "chi2": "Chi-square",
    "column": "Variable",
    "cooks": "Cook's distance",
    "df": "df",
    "df_denominator": "Denominator df",
    "fmi": "Missing information",
    "gvif": "GVIF",
    "hat": "Leverage",
    "ks": "KS",
    "log_odds": "Log-odds",
    "loglik": "Log-likelihood",
    "lr": "LR chi-square",
    "nobs": "N",
    "p": "p",
    "psi": "PSI",
    "riv": "Increase in variance",
    "sd": "SD",
    "se": "SE",
    "smd": "SMD",
    "t": "t",
    "woe": "WoE",
    "z": "z",
}
# These columns hold test statistics, which are given to two decimals.
STATISTICS = ("z", "t", "f", "chi2", "lr")
# These columns, and these levels of an index, hold the names of terms or coefficients.
NAMES = ("column", "term", "variable")

_Column = tuple[str, list[Cell]]


@dataclass(frozen=True)
class Layout:
    """What a reader needs to know of a frame, beyond its columns.

    A column that is named here may be absent, since users slice and extend their tables.
    """

    title: str = ""
    names: Vocabulary = field(default_factory=Vocabulary)
    level: float | None = None  # of the intervals
    estimate: str = "estimate"  # the column whose limits are `lower` and `upper`
    is_ratio: bool = False  # whether the estimates are ratios, for which 1 is no effect
    keys: Sequence[str] = ()  # the columns that hold values of the variables they are named for
    values_of: str = ""  # the variable whose values are in a column named "value"
    headings: Mapping[str, str] = field(default_factory=dict)
    hidden: Collection[str] = ()
    index: str = ""  # what an index without a name holds: one of `NAMES`, or a word such as "row"
    has_named_columns: bool = False  # whether the columns are named for terms or coefficients
    decimals: int | None = None  # of every number but counts and p-values; None suits each number

    def table(self, frame: pd.DataFrame, is_flat: bool = False) -> PaperTable:
        """Lay `frame` out. A flat table has a cell for each number, and names every row in full."""
        left = [(heading, list[Cell](cells)) for _, heading, cells in self.key_cells(frame)]
        columns = self._split(frame)[1]
        if not is_flat:
            _blank_repeats([cells for _, cells in left])
        laid_out = [*left, *self._body(columns, is_flat)]
        rows = [list(row) for row in zip(*(cells for _, cells in laid_out), strict=True)]
        headings = [heading for heading, _ in laid_out]
        return PaperTable(self.title, headings, rows, frame.attrs.get("notes", ()), len(left))

    def key_cells(self, frame: pd.DataFrame) -> list[tuple[Any, str, list[str]]]:
        """The name, heading and cells of each column that says what the rows are."""
        keys = self._split(frame)[0]
        found = [(name, self._heading(name), self._words(name, one, keys)) for name, one in keys]
        return [column for column in found if any(column[2])]

    def _split(self, frame: pd.DataFrame) -> tuple[list[tuple[Any, Any]], list[tuple[Any, Any]]]:
        """Divide the shown columns into those that name the rows, and the rest."""
        columns = [(name, frame.iloc[:, place]) for place, name in enumerate(frame.columns)]
        columns = [(name, values) for name, values in columns if name not in self.hidden]
        keys = self._index_keys(frame.index)
        while columns and self._is_key(*columns[0]):
            keys.append(columns.pop(0))
        return keys, columns

    def _is_key(self, name: Any, values: Any) -> bool:
        return name in self.keys or name == "class" or not _is_numeric(values)

    @property
    def interval(self) -> str:
        return "CI" if self.level is None else f"{100 * self.level:g}% CI"

    def _index_keys(self, index: "pd.Index[Any]") -> list[tuple[Any, Any]]:
        """The levels of the index, unless it only counts the rows."""
        if not (any(index.names) or self.index) and pd.api.types.is_integer_dtype(index):
            return []
        unnamed = self.index or ("column" if index.nlevels == 1 else "")
        return [
            (unnamed if name is None else name, index.get_level_values(place))
            for place, name in enumerate(index.names)
        ]

    def _variable(self, column: Any) -> str:
        return self.values_of if column == "value" and self.values_of else str(column)

    def _heading(self, name: Any, is_named: bool = False) -> str:
        if isinstance(name, tuple):
            return ": ".join(self._heading(part, is_named) for part in name)
        if name in self.headings:
            return self.headings[name]
        text = self._variable(name)
        if is_named or name in self.keys or text in self.names.labels:
            return self.names.column(text)
        words = text.replace("_", " ")
        return HEADINGS.get(text, words[:1].upper() + words[1:])

    def _words(self, name: Any, values: Any, keys: Sequence[tuple[Any, Any]] = ()) -> list[str]:
        """The cells of a column of names, levels or other text."""
        variables = next((list(one) for key, one in keys if key == "variable"), None)

        def word(row: int, value: Any) -> str:
            if pd.isna(value) is True:
                return ""
            if isinstance(value, pd.Timestamp):
                return str(value.round("s")).removesuffix(" 00:00:00")
            value = float(f"{value:.6g}") if isinstance(value, float) and value % 1 else value
            if name in ("comparison", "quantity"):  # these are in a reader's words already
                return self.names.labels.get(str(value), str(value))
            if name in NAMES and name not in self.keys:
                return self.names.column(str(value))
            if name == "class" and name not in self.keys:
                return self.names.outcome(value)
            is_level = name in ("level", "bin") and variables is not None
            return self.names.level(
                str(variables[row] if variables and is_level else self._variable(name)), value
            )

        return [word(row, value) for row, value in enumerate(values)]

    def _body(self, columns: list[tuple[Any, Any]], is_flat: bool) -> list[_Column]:
        numbers = {name: _floats(values) for name, values in columns if _is_numeric(values)}
        together = self._estimates(numbers, is_flat)
        body: list[_Column] = []
        for name, values in columns:
            heading = self._heading(name, self.has_named_columns)
            if name in together:
                body += together[name]
            elif _is_numeric(values):
                body.append((heading, self._numbers(name, _floats(values))))
            else:
                body.append((heading, [*self._words(name, values)]))
        return body

    def _numbers(self, name: Any, values: list[float]) -> list[Cell]:
        if not self.has_named_columns and "p" in str(name).split("_"):
            return [Rounded(format_p_value(p), p) for p in values]
        decimals = column_decimals(values)
        if decimals and self.decimals is not None:
            decimals = self.decimals
        elif decimals and name in STATISTICS and not self.has_named_columns:
            decimals = 2
        return [Rounded(with_decimals(value, decimals), value) for value in values]

    def _estimates(
        self, numbers: dict[Any, list[float]], is_flat: bool
    ) -> dict[Any, list[_Column]]:
        """What stands in place of the estimate, its limits and its error, which share decimals."""
        if self.has_named_columns or not {"lower", "upper"} <= numbers.keys():
            return {}
        names = [name for name in (self.estimate, "lower", "upper") if name in numbers]
        names += ["se"] if "se" in numbers and not self.is_ratio else []
        rows = [self._rounded(row, names) for row in zip(*map(numbers.get, names), strict=True)]
        cells: dict[str, list[Cell]] = {name: [row[name] for row in rows] for name in names}
        found = {name: [(self._heading(name), cells[name])] for name in names}
        if not any(cells["lower"] + cells["upper"]):
            return found | {name: [] for name in names if not any(cells[name])}
        if is_flat or self.estimate not in numbers:
            prefix = "" if self.level is None else f" {self.interval}"
            limits = {name: [(name.title() + prefix, cells[name])] for name in ("lower", "upper")}
            return found | limits
        joined: list[Cell] = [
            f"{row[self.estimate]} ({row['lower'] or '?'} to {row['upper'] or '?'})"
            if row["lower"] or row["upper"]
            else row[self.estimate]
            for row in rows
        ]
        heading = f"{self._heading(self.estimate)} ({self.interval})"
        return found | {self.estimate: [(heading, joined)], "lower": [], "upper": []}

    def _rounded(self, row: Sequence[float], names: Sequence[str]) -> dict[str, Rounded]:
        values = dict(zip(names, row, strict=True))
        three = values.get(self.estimate, math.nan), values["lower"], values["upper"]
        if self.is_ratio:
            cells = ratio_cells(*three, decimals=self.decimals)
            texts = dict(zip((self.estimate, "lower", "upper"), cells, strict=True))
        else:
            decimals = interval_decimals(*three) if self.decimals is None else self.decimals
            texts = {name: with_decimals(value, decimals) for name, value in values.items()}
        return {name: Rounded(texts[name], value) for name, value in values.items()}


def _is_numeric(values: Any) -> bool:
    return bool(values.dtype.kind in "iuf")


def _floats(values: Any) -> list[float]:
    return list(values.to_numpy(float, na_value=np.nan).tolist())


def _blank_repeats(columns: list[list[Cell]]) -> None:
    """Name each group of rows only where it starts. The last column tells its rows apart."""
    above: Sequence[Cell] = ()
    for number, row in enumerate(list(zip(*columns[:-1], strict=True))):
        for cells, cell, other in zip(columns, row, above, strict=False):
            if cell != other:
                break
            cells[number] = ""
        above = row
