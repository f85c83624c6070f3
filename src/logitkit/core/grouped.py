"""Calls into the core for random effects. Every type and length is checked here."""

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.core.library import library
from logitkit.core.pointers import INT64, ascending, in_place, read, write

# The widest vector that the core is compiled for holds this many doubles.
MOST_LANES = 8


def integrate_intercepts(
    starts: Integers,
    rows: tuple[Floats, Floats, Floats],
    sd: float,
    rule: tuple[Floats, Floats],
    state: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Return each group's marginal loss, and its derivatives by each row's log-odds and by `sd`.

    `rows` holds the log-odds, the shares of events and the weights. The rows of group ``g`` begin
    at ``starts[g]``. On entry ``state[0]`` has a guess of each group's mode. On return it has the
    modes, and ``state[1]`` has the curvatures there.
    """
    count, groups, points = len(rows[0]), len(starts) - 1, len(rule[0])
    slopes, masses, results = np.empty(count), np.empty(groups), np.empty((groups, 2))
    library().lk_integrate_intercepts(
        *(groups, ascending(starts, count + 1), *(read(one, (count,)) for one in rows)),
        *(sd, points, *(read(one, (points,)) for one in rule), in_place(state, (2, groups))),
        *(write(masses), write(slopes), write(np.empty(count)), write(results)),
    )
    return results[:, 0] + np.log(np.sqrt(state[1]) / masses), slopes, results[:, 1]


def integrate_effects(
    starts: Integers,
    rows: tuple[Floats, Floats, Floats],
    loadings: Floats,
    priors: Floats,
    rule: tuple[Floats, Floats],
) -> tuple[Floats, Floats]:
    """Return the `sums` of each group and the `moments` of each row; see grouped.h.

    `loadings` is rows x effects, and `priors` is groups x features. `rule` holds the quadrature
    nodes' features (features x nodes, starting with 1 and the coordinates) and their weights.
    """
    (count, width), (features, points), groups = loadings.shape, rule[0].shape, len(starts) - 1
    if features <= width:
        raise ValueError("Expected a feature for each coordinate, after the ones.")
    sums, moments = np.empty((groups, features)), np.empty((count, width + 1))
    work = np.empty(((width + 2) * int(np.diff(starts).max()) + 2 * features, MOST_LANES))
    library().lk_integrate_effects(
        *(groups, ascending(starts, count + 1), *(read(one, (count,)) for one in rows)),
        *(read(loadings, (count, width)), read(priors, sums.shape), width, features, points),
        *(read(rule[0], (features, points)), read(rule[1], (points,))),
        *(write(sums), write(moments), write(work)),
    )
    return sums, moments


class Cells:
    """Products of CSR matrices that share one pattern of non-zeros, with a symmetric matrix.

    The symmetric matrix has a row for each CSR column. Its lower triangle is packed in `entries`
    numbers, with entry ``(j, k)`` at ``lines[j] + k``.
    """

    def __init__(self, starts: Integers, columns: Integers, lines: Integers, entries: int) -> None:
        self._cells, self._entries, lengths = len(columns), entries, np.diff(starts)
        if starts[0] or starts[-1] != len(columns) or (lengths < 0).any():
            raise ValueError("Expected the starts of CSR rows.")
        first, own = columns[np.repeat(starts[:-1], lengths)], lines[columns]
        is_ascending = np.diff(columns, prepend=-1) > 0
        is_ascending[starts[:-1][lengths > 0]] = True
        if not (is_ascending & (own + first >= 0) & (own + columns < entries)).all():
            raise ValueError("Expected ascending columns within the packed matrix.")
        arrays = (read(np.array(one), one.shape, INT64) for one in (starts, columns, own))
        self._pattern = len(lengths), *arrays

    def subtract_outer(self, left: Floats, right: Floats, packed: Floats) -> None:
        """Subtract ``L.T @ R`` from `packed`, where `left` and `right` fill the pattern."""
        values = (read(one, (self._cells,)) for one in (left, right))
        library().lk_subtract_outer(*self._pattern, *values, in_place(packed, (self._entries,)))

    def times(self, values: Floats, packed: Floats) -> Floats:
        """Multiply the matrix of `values` by `packed`, at the entries of the pattern alone."""
        out = np.zeros(self._cells)
        given = read(values, out.shape), read(packed, (self._entries,))
        library().lk_sampled_product(*self._pattern, *given, write(out))
        return out
