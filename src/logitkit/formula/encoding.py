"""Turn the rows of a table into the model's columns."""

from functools import partial, reduce

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers, Mask
from logitkit.errors import DataError
from logitkit.formula.categories import LevelCodes, code_rows
from logitkit.formula.encoded import Coded, Encoded
from logitkit.formula.expansion import Structure
from logitkit.formula.expression import Column, Factor
from logitkit.formula.layout import Block
from logitkit.formula.learning import State
from logitkit.formula.rows import any_of, not_finite
from logitkit.formula.table import Distinct, code_type
from logitkit.text import plural, preview

UNSEEN = ("error", "missing", "baseline")


class Encoding:
    """The work of encoding one table, in which each factor is evaluated once."""

    def __init__(
        self, structure: Structure, state: State, frame: pd.DataFrame, unseen: str, strict: bool
    ) -> None:
        self._factors = structure.factors
        self._categories = state.categories
        self._rows = state.open(frame)
        self._rows.table.require(structure.variables)
        self._unseen = unseen
        self._strict = strict
        self._unscorable: Mask | None = None
        self._columns: dict[str, list[Floats]] = {}
        self._codes: dict[str, LevelCodes] = {}

    def run(self, blocks: list[Block]) -> Encoded:
        numeric: list[Array] = []
        numeric_positions = []
        coded = []
        with np.errstate(all="ignore"):
            for name, factor in self._factors.items():
                if name in self._categories:
                    self._codes[name] = self._code(factor)
                else:
                    self._columns[name] = self._evaluate(factor)
            for block in blocks:
                if not block.positions.size:
                    continue
                products = [self._product(block, picks) for picks in block.products]
                if not block.categories:
                    numeric += [values for values in products if values is not None]
                    numeric_positions += block.positions[:, 0].tolist()
                    continue
                codes, cells = self._cells(block)
                for values, positions in zip(products, block.positions, strict=True):
                    coded.append(Coded(codes, cells, positions, values))
        unscorable = any_of([self._unscorable, *self._rows.missing.values()])
        positions = np.array(numeric_positions, dtype=np.intp)
        return Encoded(self._rows.table.rows, numeric, positions, coded, unscorable)

    def _evaluate(self, factor: Factor) -> list[Floats]:
        if (
            isinstance(factor.expression, Column)
            and (single := self._rows.single(factor.expression.name)) is not None
        ):
            return [single]
        columns = self._rows.columns(factor.expression)
        if not isinstance(factor.expression, Column):
            self._mark_undefined(any_of(map(not_finite, columns)), factor.name, factor.variables)
        return columns

    def _code(self, factor: Factor) -> LevelCodes:
        distinct = self._rows.distinct(factor)
        coded = code_rows(distinct, self._categories[factor.name], factor.name)
        if isinstance(factor.expression, Column):
            self._mark(coded.missing)
        else:
            self._mark_undefined(coded.missing, factor.name, factor.variables)
        if coded.unseen is not None and self._unseen == "error":
            raise self._unseen_error(factor, distinct, coded.unseen)
        if self._unseen == "missing":
            self._mark(coded.unseen)
        return coded

    def _product(self, block: Block, picks: tuple[int, ...]) -> Floats | None:
        parts = [self._columns[name][pick] for name, pick in zip(block.numeric, picks, strict=True)]
        if len(parts) < 2:
            return parts[0] if parts else None
        values: Floats = reduce(partial(np.multiply, dtype=np.float64), parts)
        if (overflowed := not_finite(values)) is not None:
            variables = (v for name in block.numeric for v in self._factors[name].variables)
            self._mark_undefined(overflowed, block.term, tuple(dict.fromkeys(variables)))
        return values

    def _cells(self, block: Block) -> tuple[Integers, Integers]:
        """Return each row's code, and for each code its row of ``block.cells``, or -1."""
        sizes = [len(self._categories[name].levels) for name in block.categories]
        count = len(block.cells)
        if len(sizes) == 1:
            coded = self._codes[block.categories[0]]
            cell_of_level = np.full(sizes[0] + 1, -1)
            cell_of_level[block.cells[:, 0]] = np.arange(count)
            return coded.codes, cell_of_level[coded.levels]

        # Levels are digits counted from 1, so a row with an unknown level matches no cell.
        row_keys = np.zeros(self._rows.table.rows, dtype=np.int64)
        cell_keys = np.zeros(count, dtype=np.int64)
        for name, size, levels in zip(block.categories, sizes, block.cells.T, strict=True):
            coded = self._codes[name]
            row_keys *= size + 1
            row_keys += (coded.levels + 1)[coded.codes]
            cell_keys = cell_keys * (size + 1) + levels + 1
        codes = pd.Index(cell_keys).get_indexer(pd.Index(row_keys, copy=False)) + 1
        return codes.astype(code_type(count)), np.arange(-1, count)

    def _mark(self, rows: Mask | None) -> None:
        self._unscorable = any_of([self._unscorable, rows])

    def _mark_undefined(self, rows: Mask | None, term: str, variables: tuple[str, ...]) -> None:
        if rows is not None and self._strict:
            missing = self._rows.missing_in(variables)
            if count := int(np.count_nonzero(rows if missing is None else rows & ~missing)):
                raise DataError(
                    f"The term {term} is infinite or undefined in {plural(count, 'row')}, for "
                    f"the values that column {preview(variables)} has there. Remove those rows, "
                    "or change the term (log1p(x), for example, is defined at 0)."
                )
        self._mark(rows)

    def _unseen_error(self, factor: Factor, distinct: Distinct, unseen: Mask) -> DataError:
        values = [distinct.values[code] for code in np.unique(distinct.codes[unseen])]
        node = factor.expression
        subject = f"Column {node.name!r}" if isinstance(node, Column) else factor.name
        return DataError(
            f"{subject} has the {'level' if len(values) == 1 else 'levels'} {preview(values)} in "
            f"{plural(int(unseen.sum()), 'row')}, but the model was fitted with only "
            f"{preview(self._categories[factor.name].levels)}. Recode those rows, or pass "
            "unseen='missing' to get NaN for them, or unseen='baseline' to score them as the "
            "baseline level."
        )
