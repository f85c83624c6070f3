"""How one learned factor turns rows into numbers or level codes.

Each kind of factor has a coder, so the encoder treats them all alike. That of `cut`, `bin` and
`woe` is in `bin_coder.py`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.errors import DataError
from logitkit.formula.categories import Category, LevelCodes, code_rows
from logitkit.formula.evaluator import Evaluator, any_of, not_finite
from logitkit.formula.expression import Column, Factor, Level, Transform
from logitkit.formula.frame_reader import Distinct
from logitkit.formula.levels import LevelIndex
from logitkit.formula.record import Record
from logitkit.lazy import cached_property
from logitkit.text import case_hint, option, plural, preview


class Unseen(NamedTuple):
    """Rows with a value that was not seen at fitting, and a builder of the error about them."""

    rows: Mask
    error: Callable[[Mask], DataError]


class FactorValues(NamedTuple):
    """A factor on the rows of one table: numeric `columns`, or else level `codes`."""

    columns: Sequence[Floats] = ()
    codes: LevelCodes | None = None
    unscorable: Mask | None = None
    undefined: Mask | None = None  # rows where the factor's expression has no finite value
    # Rows with a level that was not seen at fitting. They raise an error, unless they cannot be
    # scored anyway.
    refused: Unseen | None = None


class Coder:
    """Codes a numeric factor: a column, an expression, or a transform such as a spline."""

    # Whether the outcome of the training rows helped to choose this factor's columns.
    is_learned_from_outcome = False

    def __init__(self, factor: Factor) -> None:
        self.factor = factor

    @property
    def column_levels(self) -> dict[str, list[Level]]:
        """The levels of the table's column, by its name, if this factor reads it as a category."""
        return {}

    @property
    def learned_values(self) -> list[float]:
        """The numbers that stand for its levels or bins in the model's column, if it has such."""
        return []

    def jumps(self, variable: str) -> tuple[list[float], list[Level]]:
        """The edges of `variable` at which this factor jumps, and the values that it sets apart."""
        return [], []

    def labels(self, reduced: bool) -> dict[int, str]:
        """Name the factor's model columns, by their index. If `reduced`, one is left out."""
        name, node = self.factor.name, self.factor.expression
        labels = [name]
        if isinstance(node, Transform) and node.kind != "scale":
            first = 0 if node.kind == "raw" or node.spans_intercept else 1
            labels = [f"{name}[{first + index}]" for index in range(node.width)]
        return dict(list(enumerate(labels))[1 if reduced else 0 :])

    def row_groups(self, rows: Evaluator) -> Integers | None:
        """Give the same code to rows in the same level or bin. A numeric factor has none."""
        return None

    def read(self, rows: Evaluator, unseen: str) -> FactorValues:
        """Evaluate the factor. `unseen` is as for `Encoder.encode`."""
        if isinstance(node := self.factor.expression, Column):
            single = rows.as_float32(node.name)
            return FactorValues([rows.numbers(node.name) if single is None else single])
        columns = rows.columns(node)
        return FactorValues(columns, undefined=any_of(map(not_finite, columns)))

    def columns_of(self, record: Record) -> list[float]:
        """As `read`, for one row and a numeric factor. It may raise `Unusual`."""
        return record.columns(self.factor.expression)

    def level_of(self, record: Record) -> int:
        """As `read`, for one row and a factor that has levels. It may raise `Unusual`."""
        raise NotImplementedError


class SmoothCoder(Coder):
    """Codes a smooth, which has as many columns as its variable's distinct values allow."""

    def __init__(self, factor: Factor, width: int) -> None:
        super().__init__(factor)
        self._width = width

    def labels(self, reduced: bool) -> dict[int, str]:
        return dict(list(super().labels(reduced).items())[: self._width])


class CategoryCoder(Coder):
    """Codes a factor that has levels."""

    def __init__(self, factor: Factor, category: Category) -> None:
        super().__init__(factor)
        self._category = category

    @cached_property
    def _index(self) -> LevelIndex:
        """It is kept, so that the cost of scoring one row does not grow with the levels."""
        return LevelIndex(self._category.levels)

    @property
    def column_levels(self) -> dict[str, list[Level]]:
        node = self.factor.expression
        return {node.name: self._category.levels} if isinstance(node, Column) else {}

    def labels(self, reduced: bool) -> dict[int, str]:
        return level_labels(self.factor.name, self._category, reduced)

    def row_groups(self, rows: Evaluator) -> Integers:
        return rows.distinct(self.factor).codes

    def read(self, rows: Evaluator, unseen: str) -> FactorValues:
        distinct = rows.distinct(self.factor)
        coded = code_rows(distinct, self._category, self.factor.name, self._index)
        is_column = isinstance(self.factor.expression, Column)
        missing, undefined = (coded.missing, None) if is_column else (None, coded.missing)
        refused = None
        if coded.unseen is not None and unseen == "error":
            refused = Unseen(coded.unseen, partial(self._unseen_error, distinct))
        if unseen == "missing":
            missing = any_of([missing, coded.unseen])
        return FactorValues((), coded, missing, undefined, refused)

    def level_of(self, record: Record) -> int:
        node = self.factor.expression
        value = record.level(node.name) if isinstance(node, Column) else record.number(node)
        if (level := self._index.find_one(value, self.factor.name)) >= 0:
            return level
        other = self._category.if_other
        return record.unseen_level() if other is None else other

    def _unseen_error(self, distinct: Distinct, unseen: Mask) -> DataError:
        values = [distinct.values[code] for code in np.unique(distinct.codes[unseen])]
        node, levels = self.factor.expression, self._category.levels
        subject = f"Column {node.name!r}" if isinstance(node, Column) else self.factor.name
        return DataError(
            f"{subject} has the {'level' if len(values) == 1 else 'levels'} {preview(values)} in "
            f"{plural(int(unseen.sum()), 'row')}, but the model was fitted with only "
            f"{preview(levels)}.{case_hint(values, levels)} {unseen_remedy()}"
        )


def level_labels(name: str, category: Category, reduced: bool) -> dict[int, str]:
    """Name the column of each level, by its index. If `reduced`, the baseline has none."""
    prefix = "T." if reduced else ""
    labels = {at: f"{name}[{prefix}{level}]" for at, level in enumerate(category.levels)}
    if reduced:
        del labels[category.baseline]
    return labels


def unseen_remedy() -> str:
    return (
        f"Recode those rows, or pass {option('unseen', 'missing')} to get NaN for them, "
        f"{option('unseen', 'average')} to score them as the average level, or "
        f"{option('unseen', 'baseline')} to score them as the baseline level."
    )
