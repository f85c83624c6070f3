"""Find the cone of separating directions for a whole source, from a few of its comparisons.

The cone of a sample contains the true one. Each pass adds the comparisons that contradict it,
until there are none.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from logitkit.arrays import Floats
from logitkit.design.base import Matrix
from logitkit.design.block import Block
from logitkit.design.build import scattered
from logitkit.likelihoods.base import Likelihood
from logitkit.separation.cone import TIE, Cone, find_cone
from logitkit.solve.objective import Objective
from logitkit.solve.rank import sum_of_squares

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
        sizes = np.append(np.tile(sizes, likelihood.scores), np.ones(likelihood.extra))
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
        source = self.objective.source.sample(count // max(1, likelihood.scores - 1))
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
        # A comparison that a random direction of the cone's span leaves at zero overlaps.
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
    # A draw that favours the worst. The very worst alone would often all say the same thing.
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
