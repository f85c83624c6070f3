"""The encoder: learned once from the training rows, then applied to any table."""

from collections.abc import Collection, Iterable
from copy import copy
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Integers, Mask
from logitkit.errors import unknown_column
from logitkit.formula.cautions import find_cautions
from logitkit.formula.cells import SeenCells
from logitkit.formula.encoded import Coded, Encoded
from logitkit.formula.encoding import Encoding
from logitkit.formula.expansion import Structure
from logitkit.formula.expression import Column, Level
from logitkit.formula.formula import Formula
from logitkit.formula.layout import lay_out
from logitkit.formula.learning import State, learn_state
from logitkit.formula.levels import MISSING_LEVEL
from logitkit.formula.reading import Gather
from logitkit.formula.storage import Recipe, damaged, from_plain, to_plain


class Encoder:
    """Turns tables into model columns, the same way at prediction as at fitting.

    Build one with `for_formula`, `for_columns` or `from_dict`. `structure`, `state` and
    `blocks` describe every column fully, for translating the encoder into another language.
    `cautions` are warnings about the formula, found when learning; they are not saved.
    """

    def __init__(self, recipe: Recipe, state: State, seen: SeenCells | None = None) -> None:
        self._saved = recipe, state
        structure = recipe.structure()
        self.intercept = structure.intercept
        self.names, self.terms, self.blocks = lay_out(
            structure, state, recipe.all_levels, partial(_cells_of, state, seen)
        )
        self.cautions: list[str] = []
        self._zero_positions: Integers = np.empty(0, dtype=np.intp)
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
        for name, (levels, baseline, if_missing) in state.categories.items():
            node = self.structure.factors[name].expression
            if isinstance(node, Column) and node.name not in self.levels:
                self.levels[node.name] = levels
                self.baselines[node.name] = levels[baseline]
                if if_missing is not None:
                    self.imputed[node.name] = levels[if_missing]
        self.imputed.update(state.medians or {})

    @classmethod
    def for_formula(
        cls,
        formula: Formula,
        gather: Gather,
        columns: Iterable[object],
        *,
        exclude: Collection[str] = (),
        intercept: bool = True,
        impute: bool = False,
    ) -> "Encoder":
        """Learn from data that is read in chunks, each with the given `columns`.

        `exclude` names the columns that ``.`` leaves out, besides the response.

        ``gather(summarise, merge)`` reads the data once: it applies ``summarise(frame, weights)``
        to each chunk, and folds the results in order with `merge`. A row counts as often as its
        weight, which must be positive; `weights` may be None.
        """
        names = dict.fromkeys(map(str, columns))
        recipe = Recipe(formula, formula.dot_columns(names, exclude), bool(intercept))
        for variable in recipe.structure().variables:
            if variable not in names:
                raise unknown_column(variable, names)
        return cls._learn(recipe, gather, impute)

    @classmethod
    def for_columns(
        cls,
        gather: Gather,
        columns: Iterable[object],
        *,
        all_levels: bool,
        intercept: bool = True,
        impute: bool = False,
    ) -> "Encoder":
        """Use every column as it is. With `all_levels`, categories keep their baselines."""
        recipe = Recipe(None, tuple(map(str, columns)), bool(intercept), bool(all_levels))
        return cls._learn(recipe, gather, impute)

    @classmethod
    def _learn(cls, recipe: Recipe, gather: Gather, impute: bool) -> "Encoder":
        trust_categoricals = recipe.formula is None  # then there is no C() to ask with
        encoder = cls(recipe, *learn_state(recipe.structure(), gather, impute, trust_categoricals))
        if recipe.formula is not None:
            encoder.cautions = find_cautions(encoder.structure, encoder.state)
        return encoder

    def only(self, columns: Mask) -> "Encoder":
        """Return an encoder that reads just the terms with a column marked in `columns`.

        `columns` has an entry for each of `names`. Names and positions stay the same, and the
        columns of the other terms are zero. `to_dict` still describes the whole encoder.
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
        self, frame: pd.DataFrame, *, unseen: str = "error", strict: bool = False
    ) -> Encoded:
        """Compute the model's columns for every row of `frame`, matching its columns by name.

        A level not seen at fitting is an error; with ``unseen="missing"`` its rows are unscorable,
        and with ``"baseline"`` they score as the baseline level (or, where every level has a
        column, get none of them). Rows with a missing value are unscorable. So are rows where a
        transform is not finite, unless `strict` makes that an error.
        """
        encoded = Encoding(self.structure, self.state, frame, unseen, strict).run(self.blocks)
        if self._zero_positions.size:
            codes = np.zeros(encoded.rows, dtype=np.int8)
            encoded.coded.append(Coded(codes, np.array([-1]), self._zero_positions))
        return encoded

    def to_dict(self) -> dict[str, Any]:
        """Describe the encoder in plain JSON values."""
        return to_plain(*self._saved)

    @classmethod
    def from_dict(cls, plain: object) -> "Encoder":
        """Rebuild an encoder from `to_dict`'s result, which need not be trusted."""
        return cls(*from_plain(plain))


def _cells_of(state: State, seen: SeenCells | None, names: tuple[str, ...]) -> Integers:
    """Look up the cells of a large cross, keeping them in `state` when they are first needed."""
    if names not in state.cells:
        if seen is None:
            raise damaged(f"the cells of {':'.join(names)}")
        state.cells[names] = seen.of_cross(names, state.categories)
    return state.cells[names]
