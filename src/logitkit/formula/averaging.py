"""Predict for a level not seen at fitting as the average of the known ones.

Each indicator of the category then holds its level's share of the training rows. The row's linear
predictor is therefore the weighted mean of those that it would have with each known level.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from logitkit.arrays import Floats, Integers, Mask
from logitkit.errors import UnavailableError
from logitkit.formula.categories import LevelCodes
from logitkit.formula.column_coding import ColumnGroup
from logitkit.formula.evaluator import any_of
from logitkit.text import option, penalty_option

# Stands in place of a level's index, for a level that was not seen at fitting.
UNKNOWN = -1


class Averaged(NamedTuple):
    """Row ``rows[i]`` has ``values[i] * mixture[cells[i]]`` added to its model columns."""

    rows: Integers
    cells: Integers
    values: Floats | None
    # Each row of this matrix gives one cell as a weighted mean of the model's columns. The matrix
    # has a column for each entry of the encoder's `names`.
    mixture: sp.csr_array

    def add_to(self, linear_predictor: Floats, coef: Floats | sp.csr_array) -> None:
        """Add these columns times `coef` (columns x equations), which may lack the intercept."""
        products = self.mixture[:, -coef.shape[0] :] @ coef
        products = (products.toarray() if sp.issparse(products) else products)[self.cells]
        if self.values is not None:
            products = products * self.values[:, None]
        linear_predictor[self.rows] += products


def averaged_cells(
    block: ColumnGroup, unknown: Mask, shares: Mapping[str, Floats]
) -> tuple[Integers, sp.csr_array]:
    """Average over the categories of `block` that `unknown` marks.

    Return the cells that result, with `UNKNOWN` as those categories' level, and a matrix that
    gives each of them as a weighted mean of the block's own cells.
    """
    weights = np.ones(len(block.cells))
    for axis in np.flatnonzero(unknown):
        if (name := block.categories[axis]) not in shares:
            raise UnavailableError(
                f"{option('unseen', 'average')} needs the share of each level of {name}, which "
                "this model's file does not have. Fit and save the model again."
            )
        weights *= shares[name][block.cells[:, axis]]
    cells, owners = np.unique(np.where(unknown, UNKNOWN, block.cells), axis=0, return_inverse=True)
    places = owners.ravel(), np.arange(len(weights))
    return cells, sp.csr_array((weights, places), (len(cells), len(weights)))


def averaged_rows(
    block: ColumnGroup,
    coded: list[LevelCodes],
    products: list[Floats | None],
    shares: Mapping[str, Floats],
    width: int,
) -> Iterator[Averaged]:
    """Give the rows with an unseen level in a category of `block` the average level's columns."""
    if (marked := any_of(one.unseen for one in coded)) is None:
        return
    rows = np.flatnonzero(marked)
    levels = np.column_stack([one.levels[one.codes[rows]] for one in coded])
    patterns, pattern_of = np.unique(levels == UNKNOWN, axis=0, return_inverse=True)
    for number, unknown in enumerate(patterns):
        cells, mixture = averaged_cells(block, unknown, shares)
        members = np.flatnonzero(pattern_of.ravel() == number)
        sizes = np.maximum(cells.max(axis=0), levels.max(axis=0)) + 2
        # A cell's key is a number with one digit for each category. These are the digits' place
        # values, chosen so that the keys sort in the same order as the cells.
        digits = np.cumprod(sizes[::-1])[::-1] // sizes
        keys, wanted = (cells + 1) @ digits, (levels[members] + 1) @ digits
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        # A row has no cell if it is at the baseline level of one of the other categories.
        has_cell = keys[found] == wanted
        own = rows[members[has_cell]]
        for values, positions in zip(products, block.positions, strict=True):
            entries = mixture.data, positions[mixture.indices], mixture.indptr
            spread = sp.csr_array(entries, (len(cells), width))
            yield Averaged(own, found[has_cell], None if values is None else values[own], spread)


def finite_shares(
    shares: Mapping[str, Floats], blocks: list[ColumnGroup], direction: Floats, tie: float
) -> dict[str, Floats]:
    """Give no share to levels whose log-odds are infinite, which would make the average infinite.

    `direction` is the one in which a separated model's coefficients diverge, as equations x the
    encoder's names. Entries that differ by at most `tie` count as equal.
    """
    kept = dict(shares)
    for block in blocks:
        if not (block.categories and (np.abs(direction[:, block.positions]) > tie).any()):
            continue
        name, is_usual = block.categories[0], np.array(False)
        if name not in shares:
            continue
        if len(block.categories) == 1 and not block.numeric:
            along = np.zeros((len(shares[name]), len(direction)))
            along[block.cells[:, 0]] = direction[:, block.positions[0]].T
            order = np.argsort(along, axis=0)
            middle = (shares[name][order].cumsum(axis=0) >= 0.5).argmax(axis=0)
            usual = np.take_along_axis(along, order, axis=0)[middle, np.arange(len(direction))]
            is_usual = (np.abs(along - usual) <= tie).all(axis=1)
        if (total := (shares[name] * is_usual).sum()) <= 0.5:
            raise UnavailableError(
                f"The classes are separated by {block.term}, so its levels have no finite average. "
                f"Merge its rare levels, or refit with {penalty_option('Firth')}."
            )
        kept[name] = shares[name] * is_usual / total
    return kept
