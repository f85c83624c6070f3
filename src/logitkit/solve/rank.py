"""Which columns depend on earlier ones, exactly or nearly.

A Gram matrix holds only half the digits of its columns, so it can raise suspicion but not settle
it. The residual of each suspect is therefore computed from the rows. If that is rounding noise,
the column is aliased. If not, the residual replaces the column, and the model stays the same
while its Hessian becomes well conditioned.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.block import Block
from logitkit.design.in_memory import Extended
from logitkit.design.layout import Layout
from logitkit.design.sources import Source
from logitkit.solve.curvature import Cholesky
from logitkit.solve.objective import NotFinite
from logitkit.threads import linalg

# A column may be aliased if earlier ones explain all but this share of its sum of squares.
SUSPECT = 1e-5
# Values read from 15-digit text, or made by a few operations, have about this relative error.
NOISE = 1e-13
# A new row satisfies a linear dependency among the training columns if it misses by less than this
# share of the columns' size, which allows for values in single precision.
NULL_TOLERANCE = 1e-5
# The Cholesky factor is built this many columns at a time, so that BLAS does most of the work.
PANEL = 128


def _relative_noise(layout: Layout) -> Floats:
    return NOISE + (np.zeros(layout.width) if layout.precision is None else 2 * layout.precision)


def clearly_independent(factor: Cholesky, gram: Floats, layout: Layout) -> bool:
    """Whether a weighted `gram`, with its `factor`, leaves no column under suspicion."""
    noise = _relative_noise(layout)[1 : 1 + len(layout.centre)] * layout.centre
    squares = gram.diagonal()[1 : 1 + len(noise)] * factor.smallest_eigenvalue
    is_above_noise = (squares > gram[0, 0] * 1e3 * noise**2).all()
    return bool(
        factor.smallest_eigenvalue > SUSPECT
        and is_above_noise
        and factor.scale.max(initial=0) < 1e140
    )


@dataclass(frozen=True)
class Dependencies:
    # The positions, among the columns examined, of those that may depend on earlier ones.
    suspects: Integers
    # A row of coefficients for each suspect column. ``X @ row`` is that column's residual after
    # regression on the earlier ones.
    combinations: Floats
    is_exact: Mask


def examine(source: Source, columns: Integers, offsets: Floats, relative: Floats) -> Dependencies:
    """Each column's noise is `relative` to its size, with the `offsets` that were subtracted."""
    gram = source.reduce(partial(_gram, columns), size=len(columns) ** 2)
    if not np.isfinite(gram.diagonal()).all():
        raise NotFinite
    noise = relative[columns] * np.sqrt(gram.diagonal() + source.rows * offsets[columns] ** 2)
    floors = np.maximum(SUSPECT * gram.diagonal(), 4 * noise**2)
    lower, kept = cholesky_skipping(gram, floors)
    suspects = np.flatnonzero(~kept)
    combinations = np.zeros((len(suspects), len(offsets)))
    if not len(suspects):
        return Dependencies(suspects, combinations, np.empty(0, bool))

    combinations[np.arange(len(suspects)), columns[suspects]] = 1.0
    used = np.flatnonzero(gram.diagonal()[suspects] > 0)
    lengths = np.zeros(len(suspects))
    if len(used):
        rows, basis, lower = combinations[used], columns[kept], lower[np.ix_(kept, kept)]
        earlier = np.flatnonzero(kept)[:, None] < suspects[used]
        products = gram[np.ix_(kept, suspects[used])]
        # The second round is iterative refinement: it uses residuals computed from the data to
        # recover the digits that the Gram matrix loses.
        for _ in range(2):
            if len(basis):
                half = linalg().solve_triangular(lower, products, lower=True) * earlier
                rows[:, basis] -= linalg().solve_triangular(lower, half, lower=True, trans="T").T
            squares, sums = source.reduce(partial(_residual_sums, rows.T), size=rows.size)
            products = sums[basis]
        explained = (
            (products * linalg().cho_solve((lower, True), products)).sum(axis=0)
            if len(basis)
            else 0
        )
        combinations[used], lengths[used] = rows, np.sqrt(np.maximum(squares - explained, 0))
    return Dependencies(suspects, combinations, lengths <= np.abs(combinations[:, columns]) @ noise)


@dataclass(frozen=True)
class Basis:
    source: Source
    layout: Layout
    columns: Integers  # the design column that stands for each column that is kept
    aliased: dict[int, list[int]]  # each dropped column, and those that it is a combination of
    # A random combination of the linear dependencies among the columns, before centring. See
    # `Predictor.null_direction`.
    null_direction: Floats | None = None


def well_conditioned(source: Source, layout: Layout, columns: Integers, sample: Source) -> Basis:
    """Drop the aliased of these design `columns`, and replace the nearly aliased."""
    offsets = np.zeros(layout.width)
    offsets[1 : 1 + len(layout.centre)] = np.abs(layout.centre)
    relative = _relative_noise(layout)
    aliased: dict[int, list[int]] = {}
    if sample is not source and not len(examine(sample, columns, offsets, relative).suspects):
        return Basis(source, layout, columns, aliased)
    originals, null_direction = columns, np.zeros(layout.width)
    # The dependencies are summed into `null_direction` with random weights, so that one cannot
    # cancel another.
    mixture = np.random.default_rng(0).uniform(1, 2, len(columns))
    for _ in range(8):
        found = examine(source, columns, offsets, relative)
        if not len(found.suspects):
            break
        dropped, near = found.suspects[found.is_exact], found.suspects[~found.is_exact]
        sizes = np.sqrt(source.reduce(sum_of_squares) / source.rows + offsets**2)
        for place, combination in zip(dropped, found.combinations[found.is_exact], strict=True):
            relation, size = _relation(layout, combination, sizes, originals[place])
            null_direction += mixture[len(aliased)] * relation / (NULL_TOLERANCE * size)
            parts = np.flatnonzero(relation[not layout.intercept :]) + (not layout.intercept)
            aliased[int(originals[place])] = [int(j) for j in parts if j != originals[place]]
        if len(near):
            rows = found.combinations[~found.is_exact]
            source = source.map(partial(_extend, rows.T))
            extras = layout.original(rows)
            columns = columns.copy()
            columns[near] = layout.width + np.arange(len(near))
            offsets = np.append(offsets, np.abs(rows) @ sizes)
            relative = np.append(
                relative, np.abs(rows) @ (sizes * relative) / offsets[-len(near) :]
            )
            extras = extras if layout.extras is None else np.vstack([layout.extras, extras])
            layout = replace(layout, width=len(offsets), extras=extras)
        columns, originals = np.delete(columns, dropped), np.delete(originals, dropped)
        if not len(near):
            break
    return Basis(source, layout, columns, aliased, null_direction if aliased else None)


def _relation(layout: Layout, combination: Floats, sizes: Floats, own: int) -> tuple[Floats, float]:
    """Restate a combination that is zero in every row for the uncentred columns, with its size."""
    relation = layout.original(combination).copy()
    relation[0] -= layout.shift(combination)
    shares = np.abs(relation) * sizes[: len(relation)]
    is_rounding = shares <= 1e-7 * shares.max()
    is_rounding[own] = False
    return relation * ~is_rounding, float(shares.sum()) or 1.0


def _counted(block: Block) -> Floats:
    return np.sign(block.row_weights())


def _gram(columns: Integers, block: Block) -> Floats:
    return block.design.gram(_counted(block)).take(columns, 0).take(columns, 1)


def sum_of_squares(block: Block) -> Floats:
    return block.design.squares(_counted(block))


def _residual_sums(combinations: Floats, block: Block) -> tuple[Floats, Floats]:
    squares, sums, counted = (
        np.zeros(combinations.shape[1]),
        np.zeros(combinations.shape),
        _counted(block),
    )
    for rows, tile in block.design.tiles(combinations.shape[1]):
        residuals = tile.times(combinations) * counted[rows, None]
        squares += np.einsum("ij,ij->j", residuals, residuals)
        sums += tile.transpose_times(residuals)
    return squares, sums


def _extend(combinations: Floats, block: Block) -> Block:
    return replace(block, design=Extended(block.design, block.design.times(combinations)))


def cholesky_skipping(gram: Floats, floors: Floats) -> tuple[Floats, Mask]:
    """Factorise in the given order, passing over each column whose pivot is at its floor."""
    size = len(gram)
    with suppress(np.linalg.LinAlgError):
        if ((lower := np.linalg.cholesky(gram)).diagonal() ** 2 > floors).all():
            return lower, np.ones(size, bool)
    lower, kept = np.zeros((size, size)), np.zeros(size, bool)
    for first in range(0, size, PANEL):
        last = min(first + PANEL, size)
        panel = gram[first:last, first:] - lower[first:last, :first] @ lower[first:, :first].T
        for j in range(last - first):
            row = panel[j, j:] - panel[:j, j] @ panel[:j, j:]
            kept[first + j] = row[0] > floors[first + j]
            panel[j] = 0.0
            if kept[first + j]:
                panel[j, j:] = row / np.sqrt(row[0])
        lower[first:, first:last] = panel.T
    return lower, kept
