"""A parsed formula: its response, the columns that it needs, and its terms."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from logitkit.errors import DataError, unknown_column
from logitkit.formula.expansion import Caution, Structure, expand
from logitkit.formula.expression import Column, Factor, is_boolean, transform_depth
from logitkit.formula.levels import match_levels
from logitkit.formula.rows import Rows
from logitkit.formula.syntax import Syntax, read_syntax
from logitkit.text import preview


@dataclass(frozen=True)
class Formula:
    """A formula, as `parse` returns it. Two are equal when their text is.

    `variables` holds every column that the text names, those of the response first.
    """

    text: str
    variables: tuple[str, ...] = field(compare=False, repr=False)
    _syntax: Syntax = field(compare=False, repr=False)

    @property
    def has_dot(self) -> bool:
        return self._syntax.has_dot

    @property
    def response_name(self) -> str:
        return self._syntax.response_text.replace("`", "")

    @property
    def response_variables(self) -> tuple[str, ...]:
        return self._syntax.response.variables

    @property
    def removed_variables(self) -> tuple[str, ...]:
        """The columns that are named only to be taken out, as in ``y ~ . - ticket``."""
        used = {name for factor in self._used_factors() for name in factor.variables}
        return tuple(name for name in self.variables if name not in used)

    @property
    def label_variables(self) -> tuple[str, ...]:
        """The columns that are used only as the argument of ``C()``."""
        labels, others = set[str](), set[str]()
        for factor in self._used_factors():
            is_label = factor.declared_category and isinstance(factor.expression, Column)
            (labels if is_label else others).update(factor.variables)
        return tuple(name for name in self.variables if name in labels and name not in others)

    def _used_factors(self) -> list[Factor]:
        # Two unnamed columns stand for the rest of the table, so that .**3 keeps its interactions.
        dot = self.dot_columns((*self.variables, "\0", "\1"), ())
        return [self._syntax.response, *self.structure(dot).factors.values()]

    def response(self, frame: pd.DataFrame) -> "pd.Series[Any]":
        """Return the response for each row of `frame`. Missing values stay missing."""
        factor = self._syntax.response
        rows = Rows(frame)
        if isinstance(factor.expression, Column):
            labels = rows.table.series(factor.expression.name)
        else:
            with np.errstate(all="ignore"):
                values = rows.evaluate(factor.expression)
            if (missing := rows.missing_in(factor.variables)) is not None:
                values = np.where(missing, np.nan, values)
            labels = pd.Series(values, index=frame.index, name=self.response_name)
            if is_boolean(factor.expression):
                labels = labels.astype("boolean" if labels.hasnans else "bool")
        if factor.levels is not None:
            return _in_declared_order(labels, factor, rows)
        return labels.astype("category") if factor.declared_category else labels

    def predictor_variables(
        self, columns: Iterable[object], exclude: Collection[str] = ()
    ) -> list[str]:
        """List the columns that the terms use. ``.`` leaves out the response and `exclude`."""
        names = dict.fromkeys(map(str, columns))
        # A misspelt name after a minus sign would otherwise leave its column in the model.
        for factor in self._syntax.factors:
            for variable in factor.variables:
                if variable not in names:
                    raise unknown_column(variable, names)
        return list(self.structure(self.dot_columns(names, exclude)).variables)

    def dot_columns(self, columns: Iterable[object], exclude: Collection[str]) -> tuple[str, ...]:
        """List the columns that ``.`` stands for: none, if the formula has no dot."""
        if not self.has_dot:
            return ()
        taken = {*self.response_variables, *exclude}
        return tuple(name for name in map(str, columns) if name not in taken)

    def structure(self, dot_columns: tuple[str, ...]) -> Structure:
        return _structure(self, dot_columns)


def parse(text: str) -> Formula:
    """Read a formula such as ``"y ~ a + C(b)"``. Nothing in the text is ever run as code."""
    if not isinstance(text, str):
        raise DataError(f"A formula is text such as 'y ~ a + b', not {type(text).__name__}.")
    return _parse(text)


@lru_cache(maxsize=128)
def _parse(text: str) -> Formula:
    syntax = read_syntax(text)
    response = syntax.response
    if transform_depth(response.expression):
        raise DataError(
            f"The response {response.name!r} depends on the rest of the data. "
            "Compute it as a column of the table instead."
        )
    if response.baseline is not None:
        raise DataError(
            f"Remove the baseline from the response {response.name!r}, and pass "
            f"reference={response.baseline!r} to the fit (or event=, with two classes)."
        )
    mentioned = (name for factor in [response, *syntax.factors] for name in factor.variables)
    formula = Formula(text, tuple(dict.fromkeys(mentioned)), syntax)
    formula.structure(())  # A formula that is too large is refused before any data is read.
    return formula


@lru_cache(maxsize=32)
def _structure(formula: Formula, dot_columns: tuple[str, ...]) -> Structure:
    structure = expand(formula._syntax.predictors, dot_columns)
    response = formula._syntax.response.expression
    if any(factor.expression == response for factor in structure.factors.values()):
        raise DataError(
            f"The response {formula.response_name!r} is also a predictor. "
            "Remove it from the right of the ~."
        )
    if set(sources := formula.response_variables) <= set(structure.variables):
        text = (
            f"The response is computed from {preview(sources)}, which the predictors also use, so "
            "the model predicts the response from itself. Remove that from the right of the ~."
        )
        return structure._replace(cautions=(*structure.cautions, Caution(text)))
    return structure


def _in_declared_order(labels: "pd.Series[Any]", factor: Factor, rows: Rows) -> "pd.Series[Any]":
    levels: list[Any] = list(factor.levels or ())
    codes, values = rows.distinct(factor)
    lookup = match_levels(values, levels, factor.name)
    if unlisted := [values[code] for code in np.unique(codes[codes >= 0]) if lookup[code] < 0]:
        raise DataError(
            f"The response {factor.name!r} also has the values {preview(unlisted)}. "
            "Add them to levels=, or remove those rows."
        )
    ordered = pd.Categorical.from_codes(
        np.append(lookup, -1)[codes], pd.Index(levels), ordered=True
    )
    return pd.Series(ordered, index=labels.index, name=labels.name)
