"""The directions that lower no row of a matrix of comparisons, which form a cone.

A row *overlaps* if every such direction leaves it at zero. Newton's method proves that of most
rows far faster than a linear programme, and the cone lies in the null space of those rows. So
the programme is needed only in that space, which is usually tiny, and often not at all.
"""

from dataclasses import dataclass

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.block import Block
from logitkit.design.design import Matrix, as_dense, scale_rows
from logitkit.design.in_memory import Explicit
from logitkit.design.sources import MemorySource
from logitkit.families.binary import BinaryLikelihood
from logitkit.families.likelihood import TIE
from logitkit.lazy import sp
from logitkit.solve.existence import LARGEST_MOVE, exact_step
from logitkit.solve.loop import Stopping, minimise
from logitkit.solve.newton import Newton
from logitkit.solve.objective import Objective, Point
from logitkit.solve.rank import NOISE, examine


@dataclass(frozen=True)
class Cone:
    """The cone spans the columns of `basis`, each 1 at its own pivot and 0 at the others."""

    basis: Matrix
    pivots: Integers
    # A direction, in terms of `basis`, that gives a positive margin to every row that any
    # separating direction does.
    inside: Floats
    walls: Matrix  # The rows that can be separated, in terms of `basis` and scaled to unit length.


def compact(matrix: Matrix) -> Matrix:
    """Store `matrix` in whichever form is quicker to multiply."""
    is_dense = isinstance(matrix, np.ndarray)
    stored = np.count_nonzero(matrix) if is_dense else matrix.nnz
    cells = matrix.shape[0] * matrix.shape[1]
    return as_dense(matrix) if cells <= max(20 * stored, 200_000) else sp.csr_array(matrix)


def lengths(matrix: Matrix) -> Floats:
    return np.asarray(np.sqrt((matrix * matrix).sum(axis=1)))


def unit_rows(matrix: Matrix, shortest: float = 0.0) -> tuple[Matrix, Mask]:
    """Return the rows longer than `shortest`, scaled to length 1, and which those are."""
    sizes = lengths(matrix)
    kept = sizes > shortest
    return scale_rows(matrix[kept], 1 / sizes[kept]), kept


def find_cone(rows: Matrix) -> Cone:
    rows, _ = unit_rows(compact(rows))
    overlaps = _proven_overlap(rows)
    basis, pivots = _null_space(rows[overlaps])
    walls, is_wall = unit_rows(compact(rows @ basis), TIE)
    inside = _separator(walls)
    if inside is None:
        inside, raised = _most_raised(walls)
        direction = basis @ inside
        overlaps[np.flatnonzero(is_wall)[~raised]] = True
        basis, pivots = _null_space(rows[overlaps])
        walls, inside = unit_rows(compact(rows @ basis), TIE)[0], direction[pivots] * raised.any()
    return Cone(basis, pivots, inside, walls)


def _all_wins(rows: Matrix) -> Objective:
    """The logistic loss of rows that are all events, over a full-rank set of their columns."""
    width = rows.shape[1]
    source = MemorySource(Block(Explicit(rows), np.ones(rows.shape[0])))
    suspects = examine(source, np.arange(width), np.zeros(width), np.full(width, NOISE)).suspects
    return Objective(source, BinaryLikelihood(width), np.delete(np.arange(width), suspects))


def _rank(rows: Matrix) -> int:
    return len(_all_wins(rows).free)


def _proven_overlap(rows: Matrix) -> Mask:
    """Drop the rows that stand in the way of the proof until it holds for the rest."""
    rising, falling = (rows > 0).sum(axis=0) > 0, (rows < 0).sum(axis=0) > 0
    kept = np.asarray(abs(rows) @ (rising != falling).astype(float) == 0)
    for _ in range(12):
        if not kept.any():
            break
        part = rows[kept]
        objective = _all_wins(part)
        stop = Stopping(0.01, np.inf, 60, enough=lambda point: point.loss < np.log(2))
        solution = minimise(objective, np.zeros(rows.shape[1]), Newton(objective), stop)
        assert solution.point is not None
        # A total loss below log(2) means that every row has a positive margin, so these rows are
        # separated and cannot be shown to overlap.
        if solution.loss < np.log(2):
            break
        point, step, reliable = exact_step(objective, solution.point)
        # A row that is fitted almost perfectly adds less to the gradient and Hessian than their
        # rounding error, so the Newton step cannot prove that it overlaps with the others.
        doubtful = (part @ step >= LARGEST_MOVE) | (part @ point.parameters > 18)
        holds = reliable and not (part @ step >= LARGEST_MOVE).any() and not doubtful.all()
        if holds and (not doubtful.any() or _rank(part[~doubtful]) == len(objective.free)):
            return kept
        if not doubtful.any():
            break
        kept[np.flatnonzero(kept)[doubtful]] = False
    return np.zeros(len(kept), bool)


def _null_space(rows: Matrix) -> tuple[Matrix, Integers]:
    width = rows.shape[1]
    basis, pivots = compact(sp.eye_array(width, format="csr")), np.arange(width)
    # A direction that is nearly, but not exactly, in the null space is rescaled and tested again in
    # the next round.
    while rows.shape[0] and len(pivots):
        source = MemorySource(Block(Explicit(rows), np.ones(rows.shape[0])))
        found = examine(
            source, np.arange(len(pivots)), np.ones(len(pivots)), np.full(len(pivots), TIE / 10)
        )
        vectors = found.combinations.T
        vectors[np.abs(vectors) < 1e-13] = 0.0
        basis, pivots = compact(basis @ compact(vectors)), pivots[found.suspects]
        if found.is_exact.all():
            break
        rows = compact(rows @ compact(vectors * ~found.is_exact))
    return basis, pivots


def _separator(walls: Matrix) -> Floats | None:
    """Return a direction that raises every row, if Newton's method comes upon one."""
    if not walls.shape[0]:
        return np.zeros(walls.shape[1])

    def separates(point: Point) -> bool:
        # Any loss below log(2) would separate the rows. Asking for a much smaller one keeps the
        # boundary well away from the rows on both sides.
        return point.loss < 1e-3

    objective = _all_wins(walls)
    stop = Stopping(1e-4, np.inf, 200, separates)
    found = minimise(objective, np.zeros(walls.shape[1]), Newton(objective), stop).parameters
    return found if (walls @ found).min() > 2 * TIE * np.abs(found).max() else None


def _most_raised(walls: Matrix) -> tuple[Floats, Mask]:
    """Solve for a direction that raises as many rows as can be raised, and say which."""
    from scipy.optimize import linprog

    count, width = walls.shape
    result = linprog(
        np.append(np.zeros(width), -np.ones(count)),
        A_ub=sp.hstack([-sp.csr_array(walls), sp.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(-0.1 / TIE, 0.1 / TIE)] * width + [(0, 1)] * count,
    )
    if result.x is None:
        return np.zeros(width), np.zeros(count, bool)
    return result.x[:width], result.x[width:] > 0.5
