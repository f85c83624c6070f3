"""Find the separating directions of a whole source, and where each coefficient goes along them.

The cone of a sample of the comparisons contains the true one. Each pass adds the comparisons that
contradict it, until there are none.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitkit.arrays import Array, Floats
from logitkit.design.block import Block
from logitkit.design.design import Matrix, as_dense, scattered
from logitkit.families.likelihood import TIE, Likelihood
from logitkit.lazy import sp
from logitkit.solve.cone import Cone, compact, find_cone, unit_rows
from logitkit.solve.objective import Objective
from logitkit.solve.rank import sum_of_squares

# The search for a separating direction gives up, with no verdict, after this many passes over the
# data.
MOST_ROUNDS = 40


def stack(parts: list[Matrix]) -> Matrix:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.vstack(parts)
    return sp.vstack([sp.csr_array(part) for part in parts], format="csr")


@dataclass(frozen=True)
class Comparisons:
    """The comparisons of a problem, in coordinates where each free parameter has size about 1."""

    objective: Objective
    scales: Floats

    @classmethod
    def of(cls, objective: Objective) -> "Comparisons":
        likelihood, source = objective.likelihood, objective.source
        sizes = np.sqrt(source.reduce(sum_of_squares) / source.rows)
        sizes = np.append(np.tile(sizes, likelihood.equations), np.ones(likelihood.extra))
        return cls(objective, 1 / np.where(sizes > 0, sizes, 1.0)[objective.free])

    def despite_outliers(self) -> "Comparisons":
        """Rescale any column whose size is due to a few values, beside which the rest look tied."""
        columns = sp.csc_array(abs(self.sample(1_000)))
        columns.eliminate_zeros()
        values = np.split(columns.data, columns.indptr[1:-1])
        typical = np.array([np.median(part) if len(part) else 1.0 for part in values])
        return Comparisons(self.objective, self.scales / np.where(typical < 1e-2, typical, 1.0))

    def parameters(self, direction: Floats) -> Floats:
        """Turn directions (along the last axis) into the solver's parameters."""
        result = np.zeros((*direction.shape[:-1], self.objective.likelihood.size))
        result[..., self.objective.free] = direction * self.scales
        return result

    def sample(self, count: int) -> Matrix:
        likelihood = self.objective.likelihood
        source = self.objective.source.sample(count // max(1, likelihood.equations - 1))
        return self._scaled(stack(source.reduce(partial(_some, likelihood, 3 * count))))

    def against(self, direction: Floats, probe: Floats | None, most: int) -> Matrix:
        """Return up to `most` comparisons that `direction` lowers.

        With a `probe`, also those that it leaves at zero although the probe moves them.
        """
        probed = None if probe is None else self.parameters(probe)
        function = partial(
            _worst, self.objective.likelihood, self.parameters(direction), probed, most
        )
        return self._scaled(self.objective.source.reduce(function, partial(_merge_worst, most))[1])

    def _scaled(self, rows: Matrix) -> Matrix:
        scaled = rows[:, self.objective.free] * self.scales
        return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()


def normalised(direction: Floats) -> Floats:
    return direction / max(np.abs(direction).max(initial=0.0), 1e-300)


def search(comparisons: Comparisons) -> Cone | None:
    """Return the cone, or None if rounding prevents a verdict."""
    batch = max(1_000, 12 * len(comparisons.scales))
    rows = comparisons.sample(batch)
    for _ in range(MOST_ROUNDS):
        cone = find_cone(rows)
        if not len(cone.pivots):
            return cone
        # Look for comparisons that the sample lacks and that would change the cone: those that
        # `direction` lowers, and those that it leaves at zero although a random direction in the
        # cone's span moves them.
        mix = np.random.default_rng(0).uniform(0.5, 1.5, len(cone.pivots))
        direction, probe = normalised(cone.basis @ cone.inside), normalised(cone.basis @ mix)
        contrary = comparisons.against(direction, probe, batch)
        if not contrary.shape[0]:
            return cone
        rows = stack([rows, contrary])
    return None


def _some(likelihood: Likelihood, most: int, block: Block) -> list[Matrix]:
    count = len(likelihood.margins(block, np.zeros(likelihood.size)))
    return [likelihood.comparisons(block, scattered(count, min(count, most)))]


def _worst(
    likelihood: Likelihood, direction: Floats, probe: Floats | None, most: int, block: Block
) -> tuple[Floats, Matrix]:
    margins = likelihood.margins(block, direction)
    contrary = margins < -TIE
    if probe is not None:
        contrary |= (margins <= TIE) & (np.abs(likelihood.margins(block, probe)) > TIE)
    chosen = np.flatnonzero(contrary)
    # Draw at random, favouring the most negative margins. Taking only the very worst would often
    # give many copies of one comparison.
    keys = np.random.default_rng(len(chosen)).random(len(chosen)) / (0.01 - margins[chosen])
    worst = np.argsort(keys)[:most]
    return keys[worst], likelihood.comparisons(block, chosen[worst])


def _merge_worst(
    most: int, first: tuple[Floats, Matrix], second: tuple[Floats, Matrix]
) -> tuple[Floats, Matrix]:
    if not len(second[0]):
        return first
    keys = np.append(first[0], second[0])
    worst = np.argsort(keys)[:most]
    return keys[worst], stack([first[1], second[1]])[worst]


FINITE, RISES, FALLS, EITHER, UNDETERMINED = "finite", "+inf", "-inf", "either", "undetermined"

# Linear programmes may use this much work in all: a few seconds. Work is counted, not timed,
# so that the same data always gets the same answer.
BUDGET = 4e8
# Setting up one linear programme counts as this much work against `BUDGET`.
PROGRAMME_OVERHEAD = 3e5
# One pass over streamed or distributed rows counts as this much work against `BUDGET`.
REMOTE_PASS = BUDGET / 4


def statuses(comparisons: Comparisons, cone: Cone, slopes: Floats) -> Array:
    """Classify coefficients, given how each changes along the cone's basis, one per row."""
    from scipy.optimize import linprog

    status = np.full(len(slopes), FINITE, object)
    slopes, moving = unit_rows(slopes)
    along = slopes @ normalised(cone.inside)
    # `cone.inside` can be perturbed in any way and still separate. So a coefficient that is zero
    # along it can take either sign. Any other keeps its sign, unless a linear programme finds a
    # separating direction with the opposite one.
    verdicts = np.where(np.abs(along) > TIE, UNDETERMINED, EITHER).astype(object)
    slopes *= np.sign(along)[:, None]
    certain = np.where(along > 0, RISES, FALLS)
    verdicts = np.where(_is_wall(slopes, cone) & (verdicts == UNDETERMINED), certain, verdicts)

    source, width = comparisons.objective.source, len(cone.pivots)
    pass_work = source.entries * comparisons.objective.likelihood.equations / 20
    walls = cone.walls[np.argsort(cone.walls @ cone.inside)[: 4 * width + 50]]
    budget = BUDGET
    while len(waiting := np.flatnonzero(verdicts == UNDETERMINED)):
        # Factorising a sparse matrix creates new non-zero entries (fill-in), so the work is
        # estimated from the number of entries after that.
        filled = min(walls.size**2 / walls.shape[0], width**2)
        budget -= max(walls.size, filled) * width + PROGRAMME_OVERHEAD
        if budget < 0:
            break
        first = waiting[0]
        result = linprog(
            slopes[first],
            A_ub=-walls,
            b_ub=np.zeros(walls.shape[0]),
            bounds=(-1, 1),
            options={"presolve": False, "primal_feasibility_tolerance": TIE / 10},
        )
        if result.x is None:
            break
        if result.fun > -100 * TIE:
            verdicts[first] = certain[first]
            continue
        budget -= REMOTE_PASS if source.is_remote else pass_work
        contrary = comparisons.against(
            normalised(cone.basis @ result.x) / 100, None, 2 * width + 50
        )
        if contrary.shape[0]:
            walls = compact(stack([walls, unit_rows(compact(contrary @ cone.basis))[0]]))
        else:
            verdicts[waiting[slopes[waiting] @ result.x <= -100 * TIE]] = EITHER
    status[moving] = verdicts
    return status


def _is_wall(slopes: Floats, cone: Cone) -> Array:
    """Find the coefficients that are themselves comparisons, as for a level without events."""
    mix = np.random.default_rng(0).standard_normal(slopes.shape[1])
    wall_keys = cone.walls @ mix
    order = np.argsort(wall_keys)
    nearest = np.searchsorted(wall_keys[order], slopes @ mix - TIE).clip(max=len(order) - 1)
    return np.asarray(np.abs(as_dense(cone.walls[order[nearest]]) - slopes).max(axis=1) < TIE)


# A linear map from the solver's parameters (along the last axis) to the numbers a user sees.
Reporter = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Limit:
    """The fit is its finite part plus an infinite multiple of `direction`."""

    # The separating direction, in terms of the reported coefficients. It is scaled so that a row
    # whose log-odds along it are within `TIE` of zero lies on the boundary.
    direction: Floats
    status: Array  # for each reported coefficient or cutpoint, whether it is finite or diverges
    rows: int  # the number of rows that are predicted perfectly
    is_exhaustive: bool = True  # whether no other row can be predicted perfectly


@dataclass(frozen=True)
class Separated:
    """How the classes of a whole model are separated."""

    kind: str
    rows: int
    status: list[str]  # for each reported coefficient or cutpoint, whether it is finite or diverges


def find_limit(comparisons: Comparisons, cone: Cone, reporter: Reporter) -> tuple[Objective, Limit]:
    """Return the objective of the comparisons that still overlap, and where the rest tend."""
    objective = comparisons.objective
    slopes = reporter(comparisons.parameters(as_dense(cone.basis).T))
    # A reported coefficient counts as finite if the separating directions change it by a negligible
    # amount, compared with a random direction.
    typical = np.random.default_rng(0).standard_normal((8, len(objective.free)))
    sizes = np.abs(reporter(comparisons.parameters(typical))).mean(axis=0)
    status = statuses(comparisons, cone, np.where(np.abs(slopes) > TIE * sizes, slopes, 0.0).T)
    direction = comparisons.parameters(normalised(cone.basis @ cone.inside))
    settled, rows = settle(objective, direction)
    settled = replace(settled, free=np.delete(objective.free, cone.pivots))
    return settled, Limit(reporter(direction) * (status != FINITE), status, rows)


def settle(objective: Objective, direction: Floats) -> tuple[Objective, int]:
    """Return the objective infinitely far along `direction`, and its count of perfect rows."""
    likelihood, source = objective.likelihood, objective.source
    rows = source.reduce(partial(_perfect_rows, likelihood, direction))
    return replace(objective, source=source.map(partial(_settled, likelihood, direction))), rows


def _settled(likelihood: Likelihood, direction: Floats, block: Block) -> Block:
    return likelihood.settle(block, likelihood.margins(block, direction) > TIE)[0]


def _perfect_rows(likelihood: Likelihood, direction: Floats, block: Block) -> int:
    return int(likelihood.settle(block, likelihood.margins(block, direction) > TIE)[1].sum())
