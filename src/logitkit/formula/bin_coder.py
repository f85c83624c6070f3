"""The coder of `cut`, `bin` and `woe`, which turns rows into bins or their weights of evidence."""

from bisect import bisect_left, bisect_right
from functools import partial

import numpy as np

from logitkit.arrays import Integers, Mask
from logitkit.errors import DataError
from logitkit.formula.bins import Bins, exact_cells
from logitkit.formula.categories import Category, LevelCodes
from logitkit.formula.coders import Coder, FactorValues, Unseen, level_labels, unseen_remedy
from logitkit.formula.evaluator import Evaluator
from logitkit.formula.expression import Binned, Column, Factor, Level
from logitkit.formula.levels import LevelIndex
from logitkit.formula.record import Record
from logitkit.lazy import cached_property
from logitkit.text import plural, preview


class BinCoder(Coder):
    """`category` has the bins as its levels. A weight of evidence is a number, and has none."""

    def __init__(self, factor: Factor, bins: Bins, category: Category | None) -> None:
        super().__init__(factor)
        assert isinstance(factor.expression, Binned)
        self._node, self._bins, self._category = factor.expression, bins, category
        self.is_learned_from_outcome = self._node.reads_outcome

    @cached_property
    def _index(self) -> LevelIndex:
        """It is kept, so that the cost of scoring one row does not grow with the levels."""
        return LevelIndex(self._bins.values)

    @cached_property
    def _exact_cells(self) -> dict[float, int]:
        return exact_cells(self._node, self._bins.edges)

    @property
    def column_levels(self) -> dict[str, list[Level]]:
        return {self.factor.variables[0]: self._bins.values} if self._bins.is_category else {}

    @property
    def learned_values(self) -> list[float]:
        return list(np.asarray(self._bins.woe).tolist()) if self._node.is_woe else []

    def jumps(self, variable: str) -> tuple[list[float], list[Level]]:
        if self._node.argument != Column(variable):
            return [], []
        return self._bins.edges.tolist(), self._bins.values

    def labels(self, reduced: bool) -> dict[int, str]:
        if self._category is not None:
            return level_labels(self.factor.name, self._category, reduced)
        # A single bin holds every row, so its weight of evidence is zero and needs no column.
        return {0: self.factor.name} if len(self._bins.labels) > 1 else {}

    def row_groups(self, rows: Evaluator) -> Integers:
        return rows.bin_codes(self.factor, self._index)

    def read(self, rows: Evaluator, unseen: str) -> FactorValues:
        """A value that has no bin counts as unseen, but a missing one is never an error."""
        codes, size = self.row_groups(rows), len(self._bins.labels)
        without_bin = codes >= size if codes.max(initial=0) >= size else None
        unscorable, refused = None, None
        if without_bin is not None and unseen == "error":
            refused = Unseen(codes == size, partial(self._no_bin_error, rows))
            unscorable = gaps if (gaps := codes > size).any() else None
        elif unseen == "missing":
            unscorable = without_bin
        if self._node.is_woe:
            assert self._bins.woe is not None
            column = np.append(self._bins.woe, [0.0, 0.0]).take(codes)
            return FactorValues([column], unscorable=unscorable, refused=refused)
        coded = LevelCodes(codes, np.r_[:size, -1, -1], None, without_bin)
        return FactorValues(codes=coded, unscorable=unscorable, refused=refused)

    def columns_of(self, record: Record) -> list[float]:
        assert self._bins.woe is not None
        place = self.level_of(record)
        return [0.0 if place < 0 else self._bins.woe.item(place)]

    def level_of(self, record: Record) -> int:
        if self._bins.is_category:
            name = self.factor.variables[0]
            cell = self._index.find_one(record.level(name), name) + 1
        else:
            number = record.number(self._node.argument)
            search = bisect_left if self._node.right else bisect_right
            cell = self._exact_cells.get(number, search(self._bins.edges, number))
        place = int(self._bins.places[cell])
        return record.unseen_level() if place < 0 else place

    def _no_bin_error(self, rows: Evaluator, unseen: Mask) -> DataError:
        subject = "There is a value"
        if isinstance(column := self._node.argument, Column):
            values = rows.table.series(column.name)[unseen].unique().tolist()
            subject = f"Column {column.name!r} has {preview(values)}"
        return DataError(
            f"{subject} in {plural(int(unseen.sum()), 'row')}, for which {self.factor.name} has no "
            f"bin, since no training row was like that. {unseen_remedy()}"
        )
