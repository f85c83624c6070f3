"""The encoder: learned once from the training rows, then applied to any table."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from functools import partial, reduce
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers, Mask, code_type
from logitkit.errors import DataError
from logitkit.formula.categories import LevelCodes
from logitkit.formula.chunk_statistics import Gather
from logitkit.formula.coders import Coder, Unseen
from logitkit.formula.column_coding import ColumnGroup, lay_out
from logitkit.formula.encoded import Coded, Encoded
from logitkit.formula.evaluator import any_of, not_finite
from logitkit.formula.expression import Column, Level
from logitkit.formula.formula import Formula
from logitkit.formula.learning import Events, State, learn_state
from logitkit.formula.levels import MISSING_LEVEL
from logitkit.formula.misreadings import misread_terms, refuse_first
from logitkit.formula.operators import Structure
from logitkit.lazy import cached_property
from logitkit.tables.codebooks import Codebook
from logitkit.text import plural, preview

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

    @cached_property
    def coders(self) -> dict[str, Coder]:
        """Each factor's coder, by name."""
        return {name: self.state.coder(factor) for name, factor in self.structure.factors.items()}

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
        for coder in self.coders.values():
            for variable, found in coder.column_levels.items():
                self.levels.setdefault(variable, found)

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

        A formula that probably does not say what the user meant is refused. `is_refit` skips those
        checks, since the first fit passed them and a resample may well lack a level.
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
        others = (formula.group_variables, formula.response_sources) if formula else ((), {})
        state = learn_state(
            structure, gather, impute, formula is not None, events, unnamed, response, *others
        )
        if not is_refit:
            refuse_first(misread_terms(structure, state.kinds, set(state.categories)))
            refuse_first(iter(state.misreadings))
        return cls(recipe, state, gather)

    @property
    def cautions(self) -> list[str]:
        """Warnings about terms that have no effect."""
        return self.state.cautions(self.structure)

    @property
    def codebooks(self) -> Mapping[str, Codebook]:
        """The codes of each column that came from a Stata or SPSS file, by its name."""
        return self.state.codebooks or {}

    @property
    def learned_from_outcome(self) -> list[str]:
        """The factors whose columns the outcome helped to choose, which flatters the fit."""
        return [name for name, coder in self.coders.items() if coder.is_learned_from_outcome]

    def jumps(self, variable: str) -> tuple[list[float], list[Level]]:
        """The edges of a numeric `variable` at which the model jumps, and its special values.

        Both lists are empty if the model is a smooth function of it.
        """
        found = [coder.jumps(variable) for coder in self.coders.values()]
        edges = [edge for own, _ in found for edge in own]
        return edges, [value for _, own in found for value in own]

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
        part.coders = {name: self.coders[name] for name in structure.factors}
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

        An unseen level is no error in a row that cannot be scored anyway, or is in `unscorable`.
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
        self._rows = encoder.state.open(frame)
        self._rows.table.require(encoder.variables)
        self._unscorable: Mask | None = None
        self._columns: dict[str, Sequence[Floats]] = {}
        self._codes: dict[str, LevelCodes] = {}
        # Rows with a level that was not seen at fitting raise an error, unless they turn out to be
        # unscorable for another reason.
        self._unseen_rows: list[Unseen] = []

    def run(self, shares: Mapping[str, Floats], unscorable: Mask | None) -> Encoded:
        self._mark(unscorable)
        numeric: list[Array] = []
        numeric_positions = []
        coded = []
        averaged: list[Averaged] = []
        with np.errstate(all="ignore"):
            for name, coder in self._encoder.coders.items():
                self._read(name, coder)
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
                    # This import is put off until it is needed, because it loads SciPy, which is
                    # slow.
                    from logitkit.formula.averaging import averaged_rows

                    levels = [self._codes[name] for name in block.categories]
                    width = len(self._encoder.names)
                    averaged += averaged_rows(block, levels, products, shares, width)
        unscorable = any_of([self._unscorable, *self._rows.missing.values()])
        for rows, error in self._unseen_rows:
            if (blocking := rows if unscorable is None else rows & ~unscorable).any():
                raise error(blocking)
        positions = np.array(numeric_positions, dtype=np.intp)
        return Encoded(self._rows.table.rows, numeric, positions, coded, unscorable, averaged)

    def _read(self, name: str, coder: Coder) -> None:
        columns, codes, unscorable, undefined, refused = coder.read(self._rows, self._unseen)
        if codes is None:
            self._columns[name] = columns
        else:
            self._codes[name] = codes
        if undefined is not None:
            self._mark_undefined(undefined, name, coder.factor.variables)
        if unscorable is not None:
            self._mark(unscorable)
        if refused is not None:
            self._unseen_rows.append(refused)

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
            levels = block.cells[:, 0]  # These levels are ascending, so they can be searched.
            has_no_gap = levels[-1] - levels[0] == count - 1
            cells = coded.levels - levels[0] if has_no_gap else levels.searchsorted(coded.levels)
            cells = cells.clip(0, count - 1)
            return coded.codes, np.where(levels[cells] == coded.levels, cells, -1)

        # A key has one digit for each category: its level plus 1. An unknown level gives the digit
        # 0, which no cell's key has.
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

    def _mark_undefined(self, rows: Mask, term: str, variables: tuple[str, ...]) -> None:
        if self._strict:
            missing = self._rows.missing_in(variables)
            if count := int(np.count_nonzero(rows if missing is None else rows & ~missing)):
                raise DataError(
                    f"The term {term} is infinite or undefined in {plural(count, 'row')}, for "
                    f"the values that column {preview(variables)} has there. Remove those rows, "
                    "or change the term (log1p(x), for example, is defined at 0)."
                )
        self._mark(rows)
