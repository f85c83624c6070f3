"""What leaving out one row would do to the fit, to one Newton step.

Everything is in *whitened* parameters, which `root` maps to the solver's and in which the
Hessian is the identity. A row's own Hessian there is ``Z' Z``, with a few rows in ``Z``.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.block import Block
from logitkit.likelihoods.base import FARTHEST_SCORE, Likelihood, logistic
from logitkit.likelihoods.binary import Binary
from logitkit.likelihoods.multinomial import Multinomial, softmax
from logitkit.likelihoods.ordinal import Ordinal

# A row whose leverage is within this of 1 determines some coefficient all alone.
ALONE = 1e-9


class Deletions(NamedTuple):
    rows: slice
    leverage: Floats
    steps: Floats  # rows x whitened parameters; NaN where the other rows cannot do without it


def deletions(
    likelihood: Likelihood, parameters: Floats, root: Floats, block: Block, weights: Floats
) -> Iterator[Deletions]:
    """Remove `weights` from each row in turn, a few rows at a time."""
    depth = likelihood.scores + 2 * bool(likelihood.extra)
    for rows, _ in block.design.tiles(depth * max(depth, root.shape[1])):
        tile, removed = block.take(rows), weights[rows, None]
        gradients = (likelihood.row_gradients(tile, parameters) @ root) * removed
        factors = _hessian_factors(likelihood, parameters, root, tile) * np.sqrt(removed[..., None])
        hats = factors @ factors.transpose(0, 2, 1)
        is_alone = np.linalg.eigvalsh(hats)[:, -1] > 1 - ALONE
        rest = np.eye(depth) - np.where(is_alone[:, None, None], 0.0, hats)
        # Woodbury's identity, for the inverse of the Hessian without the row.
        inner = np.linalg.solve(rest, factors @ gradients[..., None])
        steps = gradients + (factors * inner).sum(axis=1)
        steps[is_alone] = np.nan
        yield Deletions(rows, np.trace(hats, axis1=1, axis2=2), steps)


def _hessian_factors(
    likelihood: Likelihood, parameters: Floats, root: Floats, block: Block
) -> Floats:
    design = block.design
    if isinstance(likelihood, Binary):
        event, absence = logistic(likelihood.link(block, parameters))
        return (design.scores(root) * np.sqrt(event * absence)[:, None])[:, None]
    if isinstance(likelihood, Multinomial):
        shares = softmax(likelihood.link(block, parameters))
        roots = root.reshape(likelihood.scores, likelihood.width, -1)
        spreads = np.stack([design.scores(part) for part in roots], axis=1)
        spreads -= np.einsum("ik,ikr->ir", shares, spreads)[:, None]
        return np.asarray(spreads * np.sqrt(shares)[..., None])
    assert isinstance(likelihood, Ordinal)
    lower, upper = likelihood.edges(block, parameters)
    cutpoints = np.pad(root[likelihood.width :], ((1, 1), (0, 0)))
    scores = design.scores(root[: likelihood.width])
    below, above = cutpoints[block.response] - scores, cutpoints[block.response + 1] - scores
    # The loss is a sum of functions of the lower edge, the upper edge and the gap between them.
    curvatures = [np.multiply(*logistic(edge)) for edge in (lower, upper)]
    curvatures.append(0.25 / np.sinh(np.minimum(upper - lower, FARTHEST_SCORE) / 2) ** 2)
    sizes = np.sqrt(np.column_stack(curvatures))
    return np.asarray(np.stack([below, above, above - below], axis=1) * sizes[..., None])
