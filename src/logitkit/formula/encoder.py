"""The encoder: learned once from the training rows, then applied to any table."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

import pandas as pd

from logitkit.arrays import Integers
from logitkit.errors import unknown_column
from logitkit.formula.cells import SeenCells
from logitkit.formula.encoded import Encoded
from logitkit.formula.encoding import Encoding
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
    """

    def __init__(self, recipe: Recipe, state: State, seen: SeenCells | None = None) -> None:
        self._recipe = recipe
        self.structure = recipe.structure()
        self.state = state
        self.intercept = self.structure.intercept
        self.variables = list(self.structure.variables)
        self.names, self.terms, self.blocks = lay_out(
            self.structure, state, recipe.all_levels, partial(_cells_of, state, seen)
        )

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

        ``gather(summarise, merge)`` reads the data once: it applies `summarise` to each chunk,
        and folds the results in order with `merge`. One read learns levels, `center`, `scale` and
        `poly`. Knots and medians need a second if the column has very many distinct values. A
        transform of another transform, or of a column with imputed gaps, is learned afterwards.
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
        return cls(recipe, *learn_state(recipe.structure(), gather, impute, trust_categoricals))

    def encode(
        self, frame: pd.DataFrame, *, unseen: str = "error", strict: bool = False
    ) -> Encoded:
        """Compute the model's columns for every row of `frame`, matching its columns by name.

        A level not seen at fitting is an error; with ``unseen="missing"`` its rows are unscorable,
        and with ``"baseline"`` that factor's columns are zero in them. Rows with a missing value
        are unscorable. So are rows where a transform is not finite, unless `strict` makes that an
        error.
        """
        return Encoding(self.structure, self.state, frame, unseen, strict).run(self.blocks)

    def to_dict(self) -> dict[str, Any]:
        """Describe the encoder in plain JSON values."""
        return to_plain(self._recipe, self.state)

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
