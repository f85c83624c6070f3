"""The bias-reduced sandwich CR2 and its degrees of freedom, as in R's clubSandwich.

See Bell and McCaffrey (2002), and Pustejovsky and Tipton (2018). Parameters are *whitened*, so
that their model-based covariance is the identity. A cluster has the working covariance ``V``, and
its probabilities have the derivative ``U``. Its residuals have the covariance ``S = V - U U'``,
which is too small, so they are multiplied by the symmetric ``A`` for which ``A S A = V``:

    A = 2/pi * integral over t > 0 of inv(S + t^2 inv(V)).

Woodbury's identity gives the integrand from solves with ``V + i t I``, in time linear in rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.design import TILE_ENTRIES
from logitkit.errors import UnavailableError
from logitkit.estimators.correlation import Independent, by_cluster
from logitkit.estimators.estimator import Estimate
from logitkit.estimators.gee import GeeEstimate
from logitkit.text import option

# A cluster whose leverage is within this of 1 is taken to determine some coefficient by itself. The
# limit is no smaller because the rounding error of the degrees of freedom grows as ``1 / (1 -
# leverage) ** 2``.
ALONE = 1e-6
# The inverse square root of a matrix is computed as an integral, by the trapezoidal rule on a log
# scale with this step. The rule's error, about 4 exp(-pi^2 / step), is then 1e-9.
STEP = 0.45
# The integral for a matrix's inverse square root extends this factor beyond the smallest and
# largest eigenvalues, so that cutting off its tails costs no accuracy.
MARGIN = 60.0
# With up to this many parameters, `ClusterMoments` may be summed into `CompactMoments`, whose
# matrix then has at most 820 rows.
COMPACT_PARAMETERS = 40


@dataclass(frozen=True)
class CompactMoments:
    """`ClusterMoments` summed over the clusters, which is what a model file keeps."""

    expected: Floats
    # For a matrix of contrasts ``C``, `variance` is the quadratic form with this matrix in the
    # upper triangle of ``C.T @ C``.
    form: Floats

    def variance(self, contrasts: Floats) -> Floats:
        rows, columns = np.triu_indices(len(self.expected))
        products = (contrasts[..., rows] * contrasts[..., columns]).sum(axis=1)
        return np.asarray(((products @ self.form) * products).sum(axis=1))

    @property
    def cost(self) -> int:
        """The most numbers that `variance` holds at once for one contrast."""
        return len(self.form)

    def compact(self) -> "CompactMoments":
        return self


@dataclass(frozen=True)
class ClusterMoments:
    """The covariances of the clusters' adjusted scores, if the working model is true.

    That of cluster ``g`` is ``own[g]``, and with another ``h`` it is ``-shared[g] @ shared[h].T``.
    """

    expected: Floats  # the sum of `own`, and so the expectation of the meat
    own: Floats
    shared: Floats

    def variance(self, contrasts: Floats) -> Floats:
        """For each matrix ``C`` of `contrasts`, sum the variances of the entries of ``C meat C'``.

        For normal scores with the covariances ``P`` of ``C`` times them, that is the sum over all
        pairs of clusters of ``tr(P P) + tr(P)^2``.
        """
        count, size, width = contrasts.shape
        spread = contrasts[:, None] @ self.shared  # contrasts x clusters x size x width
        own = contrasts[:, None] @ self.own @ contrasts[:, None].swapaxes(2, 3)
        total = _trace_terms(own) - _trace_terms(spread @ spread.swapaxes(2, 3))
        flat = spread.reshape(count, -1, size * width)
        for row in range(size):
            sums = (spread[:, :, row].swapaxes(1, 2) @ flat).reshape(count, width, size, width)
            total += (sums * (sums + sums.swapaxes(1, 3))).sum(axis=(1, 2, 3))
        return total

    @property
    def cost(self) -> int:
        return max(len(self.own), len(self.expected)) * len(self.expected)

    def compact(self) -> CompactMoments | None:
        if (width := len(self.expected)) > COMPACT_PARAMETERS:
            return None

        def gram(matrices: Floats) -> Floats:
            flat = matrices.reshape(len(matrices), -1)
            return np.asarray((flat.T @ flat).reshape((width,) * 4))

        # Sum ``P[i, j] * P[k, l]`` over all pairs of clusters, where ``P`` is the covariance
        # between the two clusters' scores.
        products = gram(self.own) - gram(self.shared @ self.shared.swapaxes(1, 2))
        across = gram(self.shared)
        products += np.einsum("iakb,jalb->ijkl", across, across, optimize=True)
        form = products + products.transpose(3, 0, 1, 2)
        rows, columns = np.triu_indices(width)
        once = np.where(rows == columns, 0.5, 1.0)
        form = (form[rows, columns] + form[columns, rows]) * once[:, None, None]
        form = (form[:, rows, columns] + form[:, columns, rows]) * once
        return CompactMoments(self.expected, (form + form.T) / 2)


def _trace_terms(matrices: Floats) -> Floats:
    traces = np.trace(matrices, axis1=2, axis2=3)
    return np.asarray(np.square(matrices).sum(axis=(1, 2, 3)) + np.square(traces).sum(axis=1))


def wishart_df(moments: CompactMoments | ClusterMoments, contrasts: Floats) -> Floats:
    """For each matrix ``C``, the df of the Wishart with the total variance of ``C meat C'``.

    ``C expected C'`` must be the identity. For one row this is Satterthwaite's approximation.
    """
    count, size, _ = contrasts.shape
    step = max(TILE_ENTRIES // (size * moments.cost), 1)
    parts = [moments.variance(contrasts[at : at + step]) for at in range(0, count, step)]
    return np.asarray(size * (size + 1) / np.concatenate([np.empty(0), *parts]))


def bias_reduced(estimate: Estimate, root: Floats) -> tuple[Floats, ClusterMoments]:
    """Return the meat of the sandwich ``root @ meat @ root.T``, and the moments of its terms."""
    block, width = estimate.objective.source.in_memory, root.shape[1]
    assert block is not None
    working: Independent
    if isinstance(estimate, GeeEstimate):
        order, working = estimate.order, estimate.working
        precisions = block.row_weights() / estimate.scale
        repeats = np.ones(block.design.rows)
    else:
        order, sizes = by_cluster(block)
        working = Independent(sizes)
        precisions = np.ones(block.design.rows) if block.trials is None else block.trials
        repeats = block.row_weights() / precisions
    if len(working.sizes) < 2:
        raise UnavailableError(
            "CR2 errors need several clusters, but every row that is not predicted perfectly has "
            f"the same {option('cluster')}."
        )
    likelihood, parts = estimate.objective.likelihood, []
    for rows, part in working.runs(max(TILE_ENTRIES // width, 1)):
        tile = block.take(places := order[rows])
        residuals, variances, mean_slopes = likelihood.moments(tile, estimate.solution.parameters)
        # A row with frequency weight k is equivalent to one row whose residual and derivatives are
        # multiplied by sqrt(k).
        roots = np.sqrt(repeats[places])
        derivatives = tile.design.times(root) * (mean_slopes * roots)[:, None]
        sd = np.sqrt(variances / precisions[places])
        parts.append(_adjusted(part, sd, derivatives, residuals * roots))
    scores, own, shared = map(np.concatenate, zip(*parts, strict=True))
    return scores.T @ scores, ClusterMoments(own.sum(axis=0), own, shared)


def _adjusted(
    working: Independent, sd: Floats, derivatives: Floats, residuals: Floats
) -> tuple[Floats, Floats, Floats]:
    """For clusters of one size, return their scores and the two parts of `ClusterMoments`.

    Arrays are stacks of clusters x rows x columns.
    """
    clusters, width = len(working.sizes), derivatives.shape[1]
    slopes, basis = derivatives.reshape(clusters, -1, width), np.eye(width)
    # A cluster with fewer rows than parameters spans only as many directions as it has rows, so
    # work in a basis of those.
    if slopes.shape[1] < width:
        basis, triangle = np.linalg.qr(slopes.swapaxes(1, 2))
        slopes = triangle.swapaxes(1, 2)
    rank = slopes.shape[2]

    def solve(stack: Floats) -> Floats:
        solved = working.solve(stack.reshape(len(sd), -1) / sd[:, None]) / sd[:, None]
        return solved.reshape(stack.shape)

    def inner(left: Floats, right: Floats) -> Floats:
        return left.swapaxes(1, 2) @ right

    solved = solve(slopes)
    leverages, axes = np.linalg.eigh(inner(slopes, solved))
    is_alone = leverages > 1 - ALONE
    kept, columns, signs = slopes, slopes, np.ones(rank)
    if count := int(is_alone.sum(axis=1).max()):
        # A cluster with a leverage of 1 has a singular residual covariance, so its CR2 adjustment
        # is defined by a pseudo-inverse. Project the null space out of the derivatives, and make
        # the covariance invertible with a term that acts on that space alone.
        null = solved @ (axes * is_alone[:, None])[..., -count:]
        unused = ~is_alone[:, None, -count:] * np.eye(count)
        lower = np.linalg.cholesky(inner(null, solve(null)) + unused)
        null = np.linalg.solve(lower, null.swapaxes(1, 2)).swapaxes(1, 2)
        kept = slopes - null @ inner(null, solved)
        solved, added = solve(kept), solve(null)
        lengths = np.sqrt((added * solve(added)).sum(axis=1, keepdims=True))
        columns = np.concatenate([slopes, added / np.where(lengths > 0, lengths, 1.0)], axis=2)
        signs = np.append(signs, -np.ones(count))

    low, high = working.eigenvalue_bounds()
    low *= sd.min() ** 2 * math.sqrt(1 - leverages[~is_alone].max(initial=0.0))
    # The loop turns this into the CR2 adjustment matrix times the inverse working covariance times
    # the derivatives of the means.
    adjusted = solved.copy()
    for weight, shift in _quadrature(low, high * sd.max() ** 2):
        resolved = working.resolvent(sd, shift, columns.reshape(len(sd), -1)).reshape(columns.shape)
        middle = np.diag(signs) - inner(columns, resolved)
        adjusted += resolved @ np.linalg.solve(middle, weight * inner(resolved, solved))
    scores = basis @ inner(adjusted, residuals.reshape(clusters, -1, 1))
    own, shared = (
        basis @ inner(left, right) @ basis.swapaxes(-1, -2)
        for left, right in ((solved, kept), (adjusted, slopes))
    )
    return scores[..., 0], own, shared


def _quadrature(low: float, high: float) -> Iterator[tuple[float, float]]:
    """Yield weights and nodes ``t`` whose sum of ``weight / (x^2 + t^2)`` is ``1 / x``.

    That holds for ``x`` from `low` to `high`. One node stands for each infinite tail of the
    trapezoidal rule, and has the first two moments of its geometric series.
    """
    nodes = np.exp(np.arange(math.log(low / MARGIN), math.log(high * MARGIN) + STEP, STEP))
    scale, tail = 2 / math.pi * STEP, 1 / math.expm1(STEP)
    inward = math.sqrt(math.expm1(STEP) / math.expm1(3 * STEP))
    yield scale * tail * nodes[0], nodes[0] * inward
    yield from zip(scale * nodes, nodes, strict=True)
    yield scale * tail * nodes[-1] / inward**2, nodes[-1] / inward
