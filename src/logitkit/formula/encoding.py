"""The encoder: learned once from the training rows, then applied to any table."""

from collections.abc import Callable, Collection, Mapping
from copy import copy
from functools import partial, reduce
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers, Mask, code_type
from logitkit.errors import DataError
from logitkit.formula.binning import unsplit_variables
from logitkit.formula.categories import LevelCodes, code_rows
from logitkit.formula.chunk_statistics import Gather
from logitkit.formula.column_coding import ColumnGroup, lay_out
from logitkit.formula.encoded import Coded, Encoded
from logitkit.formula.evaluator import Distinct, any_of, not_finite
from logitkit.formula.expression import Binned, Column, Factor, Level
from logitkit.formula.formula import Formula
from logitkit.formula.learning import Events, State, learn_state
from logitkit.formula.levels import MISSING_LEVEL, LevelIndex
from logitkit.formula.misreadings import misread_terms, refuse_first
from logitkit.formula.operators import Structure
from logitkit.lazy import cached_property
from logitkit.text import option, plural, preview

if TYPE_CHECKING:
    from logitkit.formula.averaging import Averaged


class Recipe(NamedTuple):
    """What the user asked for. `columns` are what ``.`` stands for, or all of a frame's."""

    formula: Formula | None
    columns: tuple[str, ...]
    intercept: bool
    all_levels: bool = False

    def structure(self) -> Structure:
        if self.formula is None:
            return Structure.of_columns(self.columns, self.intercept)
        structure = self.formula.structure(self.columns)
        return structure if self.intercept else structure._replace(intercept=False)


class Encoder:
    """Turns tables into model columns, the same way at prediction as at fitting.

    Build one with `learn`. `structure`, `state` and `blocks` describe every column fully, for
    translating the encoder into another language.
    """

    _zero_positions: Integers = np.empty(0, dtype=np.intp)

    def __init__(self, recipe: Recipe, state: State, gather: Gather | None = None) -> None:
        self.recipe = recipe
        structure = recipe.structure()
        self.intercept = structure.intercept
        self.names, self.terms, self.blocks = lay_out(structure, state, recipe.all_levels, gather)
        self._describe(structure, state)

    def _describe(self, structure: Structure, state: State) -> None:
        self.structure = structure
        self.state = state
        self.variables = list(structure.variables)
        self.levels: dict[str, list[Level]] = {}
        self.baselines: dict[str, Level] = {}
        self.imputed: dict[str, Level] = {}
        if state.medians is not None:
            self.imputed = dict.fromkeys(self.variables, MISSING_LEVEL)
        for name, (levels, baseline, if_missing, _) in state.categories.items():
            node = self.structure.factors[name].expression
            if isinstance(node, Column) and node.name not in self.levels:
                self.levels[node.name] = levels
                self.baselines[node.name] = levels[baseline]
                if if_missing is not None:
                    self.imputed[node.name] = levels[if_missing]
        self.imputed.update(state.medians or {})
        for name, bins in state.bins.items():
            if bins.is_category:
                self.levels.setdefault(structure.factors[name].variables[0], bins.values)

    @classmethod
    def learn(
        cls,
        formula: Formula | None,
        gather: Gather,
        columns: Collection[object],
        *,
        exclude: Collection[str] = (),
        intercept: bool = True,
        all_levels: bool = False,
        impute: bool = False,
        events: Events | None = None,
        is_refit: bool = False,
    ) -> "Encoder":
        """Learn from data that is read in chunks, each with the given `columns`.

        Without a `formula`, each column is used as it is. `exclude` names those that are then left
        out, or that ``.`` leaves out. With `all_levels`, categories keep their baselines.

        ``gather(summarise, merge)`` reads the data once: it applies ``summarise(frame, weights)``
        to each chunk, and folds the results in order with `merge`. A row counts as often as its
        weight, which must be positive; `weights` may be None.

        A formula that seems to be misread is refused, unless this `is_refit` of a model that
        passed: a resample may well lack a level.
        """
        names = [str(name) for name in columns]
        if formula is None:
            used = tuple(str(name) for name in columns if name not in exclude)
        else:
            used = formula.dot_columns(names, exclude)
        recipe = Recipe(formula, used, bool(intercept), bool(all_levels))
        structure, response = recipe.structure(), None
        named = set(formula.variables if formula else ())
        unnamed = [] if is_refit else [name for name in structure.variables if name not in named]
        if formula and not is_refit and set(formula.response_variables) <= set(names):
            response = formula.response_factor
        state = learn_state(
            structure, gather, impute, formula is not None, events, unnamed, response
        )
        if not is_refit:
            refuse_first(misread_terms(structure, state.kinds, set(state.categories)))
            refuse_first(iter(state.misreadings))
        return cls(recipe, state, gather)

    @property
    def cautions(self) -> list[str]:
        """Warnings about terms that have no effect."""
        return list(unsplit_variables(self.structure.binned, self.state.bins))

    @cached_property
    def _level_indexes(self) -> dict[str, LevelIndex]:
        """By factor. They are kept, so that scoring one row costs the same with any levels."""
        levels = {name: category.levels for name, category in self.state.categories.items()}
        levels |= {name: bins.values for name, bins in self.state.bins.items()}
        return {name: LevelIndex(found) for name, found in levels.items()}

    def only(self, columns: Mask) -> "Encoder":
        """Return an encoder that reads just the terms with a column marked in `columns`.

        `columns` has an entry for each of `names`. Names and positions stay the same, and the
        columns of the other terms are zero. The result is for encoding, and cannot be saved.
        """
        part = copy(self)
        is_kept = [bool(columns[term.positions].any()) for term in self.terms]
        part.terms = list(compress(self.terms, is_kept))
        kept = {term.name for term in part.terms}
        part.blocks = [block for block in self.blocks if block.term in kept]
        dropped = [term.positions for term in self.terms if term.name not in kept]
        part._zero_positions = np.concatenate([self._zero_positions, *dropped])
        terms = list(compress(self.structure.terms, is_kept))
        structure = Structure.of_terms(terms, self.structure.factors, self.intercept)
        part._describe(structure, self.state.only(structure))
        return part

    def encode(
        self,
        frame: pd.DataFrame,
        *,
        unseen: str = "error",
        strict: bool = False,
        shares: Mapping[str, Floats] | None = None,
        unscorable: Mask | None = None,
    ) -> Encoded:
        """Compute the model's columns for every row of `frame`, matching its columns by name.

        A level not seen at fitting is an error; with ``unseen="missing"`` its rows are unscorable,
        and with ``"baseline"`` they score as the baseline level (or, where every level has a
        column, get none of them). Rows with a missing value are unscorable. So are rows where a
        transform is not finite, unless `strict` makes that an error. With ``"average"``, an unseen
        level is a mixture of the known ones, in the given `shares` of each category.

        An unseen level is no error in a row that is unscorable anyway, or is marked as such.
        """
        encoded = _Encoding(self, frame, unseen, strict).run(shares or {}, unscorable)
        if self._zero_positions.size:
            codes = np.zeros(encoded.rows, dtype=np.int8)
            encoded.coded.append(Coded(codes, np.array([-1]), self._zero_positions))
        return encoded


class _Encoding:
    """The work of encoding one table, in which each factor is evaluated once."""

    def __init__(self, encoder: Encoder, frame: pd.DataFrame, unseen: str, strict: bool) -> None:
        self._encoder, self._unseen, self._strict = encoder, unseen, strict
        self._factors = encoder.structure.factors
        self._categories = encoder.state.categories
        self._indexes = encoder._level_indexes
        self._rows = encoder.state.open(frame)
        self._rows.table.require(encoder.variables)
        self._unscorable: Mask | None = None
        self._columns: dict[str, list[Floats]] = {}
        self._codes: dict[str, LevelCodes] = {}
        # Rows with an unseen value, and the error to raise if any of them could else be scored.
        self._unseen_rows: list[tuple[Mask, Callable[[Mask], DataError]]] = []

    def run(self, shares: Mapping[str, Floats], unscorable: Mask | None) -> Encoded:
        self._mark(unscorable)
        numeric: list[Array] = []
        numeric_positions = []
        coded = []
        averaged: list[Averaged] = []
        with np.errstate(all="ignore"):
            for name, factor in self._factors.items():
                if isinstance(factor.expression, Binned):
                    self._bin(factor, factor.expression)
                elif name in self._categories:
                    self._codes[name] = self._code(factor)
                else:
                    self._columns[name] = self._evaluate(factor)
            for block in self._encoder.blocks:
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
                if self._unseen == "average":
                    from logitkit.formula.averaging import averaged_rows  # which needs SciPy

                    levels = [self._codes[name] for name in block.categories]
                    width = len(self._encoder.names)
                    averaged += averaged_rows(block, levels, products, shares, width)
        unscorable = any_of([self._unscorable, *self._rows.missing.values()])
        for rows, error in self._unseen_rows:
            if (blocking := rows if unscorable is None else rows & ~unscorable).any():
                raise error(blocking)
        positions = np.array(numeric_positions, dtype=np.intp)
        return Encoded(self._rows.table.rows, numeric, positions, coded, unscorable, averaged)

    def _evaluate(self, factor: Factor) -> list[Floats]:
        if isinstance(node := factor.expression, Column):
            single = self._rows.as_float32(node.name)
            return [self._rows.numbers(node.name) if single is None else single]
        columns = self._rows.columns(node)
        self._mark_undefined(any_of(map(not_finite, columns)), factor.name, factor.variables)
        return columns

    def _bin(self, factor: Factor, node: Binned) -> None:
        """A value that has no bin is unseen. If it is a missing one, it is no error."""
        bins = self._encoder.state.bins[factor.name]
        codes = self._rows.bin_codes(factor, self._indexes[factor.name])
        size = len(bins.labels)
        unseen = codes >= size if codes.max(initial=0) >= size else None
        if unseen is not None and self._unseen == "error":
            self._unseen_rows.append((codes == size, partial(self._no_bin_error, factor, node)))
            self._mark(gaps if (gaps := codes > size).any() else None)
        elif self._unseen == "missing":
            self._mark(unseen)
        if node.is_woe:
            assert bins.woe is not None
            self._columns[factor.name] = [np.append(bins.woe, [0.0, 0.0]).take(codes)]
        else:
            self._codes[factor.name] = LevelCodes(codes, np.r_[:size, -1, -1], None, unseen)

    def _code(self, factor: Factor) -> LevelCodes:
        distinct = self._rows.distinct(factor)
        category, index = self._categories[factor.name], self._indexes[factor.name]
        coded = code_rows(distinct, category, factor.name, index)
        if isinstance(factor.expression, Column):
            self._mark(coded.missing)
        else:
            self._mark_undefined(coded.missing, factor.name, factor.variables)
        if coded.unseen is not None and self._unseen == "error":
            self._unseen_rows.append((coded.unseen, partial(self._unseen_error, factor, distinct)))
        if self._unseen == "missing":
            self._mark(coded.unseen)
        return coded

    def _product(self, block: ColumnGroup, picks: tuple[int, ...]) -> Floats | None:
        parts = [self._columns[name][pick] for name, pick in zip(block.numeric, picks, strict=True)]
        if len(parts) < 2:
            return parts[0] if parts else None
        values: Floats = reduce(partial(np.multiply, dtype=np.float64), parts)
        if (overflowed := not_finite(values)) is not None:
            variables = (v for name in block.numeric for v in self._factors[name].variables)
            self._mark_undefined(overflowed, block.term, tuple(dict.fromkeys(variables)))
        return values

    def _cells(self, block: ColumnGroup) -> tuple[Integers, Integers]:
        """Return each row's code, and for each code its row of ``block.cells``, or -1."""
        sizes = [len(self._categories[name].levels) for name in block.categories]
        count = len(block.cells)
        if len(sizes) == 1:
            coded = self._codes[block.categories[0]]
            levels = block.cells[:, 0]  # which are in order
            cells = levels.searchsorted(coded.levels).clip(max=count - 1)
            return coded.codes, np.where(levels[cells] == coded.levels, cells, -1)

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

    def _no_bin_error(self, factor: Factor, node: Binned, unseen: Mask) -> DataError:
        subject = "There is a value"
        if isinstance(column := node.argument, Column):
            values = self._rows.table.series(column.name)[unseen].unique().tolist()
            subject = f"Column {column.name!r} has {preview(values)}"
        return DataError(
            f"{subject} in {plural(int(unseen.sum()), 'row')}, for which {factor.name} has no bin, "
            f"since no training row was like that. {_unseen_remedy()}"
        )

    def _unseen_error(self, factor: Factor, distinct: Distinct, unseen: Mask) -> DataError:
        values = [distinct.values[code] for code in np.unique(distinct.codes[unseen])]
        node = factor.expression
        subject = f"Column {node.name!r}" if isinstance(node, Column) else factor.name
        return DataError(
            f"{subject} has the {'level' if len(values) == 1 else 'levels'} {preview(values)} in "
            f"{plural(int(unseen.sum()), 'row')}, but the model was fitted with only "
            f"{preview(self._categories[factor.name].levels)}. {_unseen_remedy()}"
        )


def _unseen_remedy() -> str:
    return (
        f"Recode those rows, or pass {option('unseen', 'missing')} to get NaN for them, "
        f"{option('unseen', 'average')} to score them as the average level, or "
        f"{option('unseen', 'baseline')} to score them as the baseline level."
    )
