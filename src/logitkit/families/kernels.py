"""Fused passes: scores, loss, residuals and gradient while a tile of rows is in cache.

Numba's own ``exp`` and ``log1p`` do not vectorise, so polynomials stand in for them. Both are
accurate to a few units in the last place.
"""

import math
from typing import Any

import numpy as np

from logitkit.arrays import Array, Floats
from logitkit.design.block import Block
from logitkit.design.design import submatrix
from logitkit.design.kernels.classes import (
    tile_buffer,
    tile_class_scores,
    tile_class_sums,
    tile_load,
)
from logitkit.design.kernels.compiler import bits_of_float, elementwise, float_from_bits, kernel
from logitkit.design.kernels.narrow import Workspace, add_narrow_gram
from logitkit.design.kernels.vectors import tile_scores, tile_sums_then_scores
from logitkit.design.stacked import Stacked
from logitkit.families.likelihood import FARTHEST_SCORE, HessianRequest, Sums

# log(2) in two parts, the first short enough that its product with an exponent is exact.
LOG2_HIGH, LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
E0, E1, E2, E3, E4, E5, E6 = (1 / math.factorial(power) for power in range(0, 14, 2))
O0, O1, O2, O3, O4, O5, O6 = (1 / math.factorial(power) for power in range(1, 14, 2))


@elementwise
def _exp(x: float) -> float:
    """``exp(x)`` for ``x <= 0``, no smaller than at `FARTHEST_SCORE`."""
    x = x if x > -FARTHEST_SCORE else -FARTHEST_SCORE
    exponent = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - exponent * LOG2_HIGH - exponent * LOG2_LOW
    s = r * r
    even = E0 + s * (E1 + s * (E2 + s * (E3 + s * (E4 + s * (E5 + s * E6)))))
    odd = O0 + s * (O1 + s * (O2 + s * (O3 + s * (O4 + s * (O5 + s * O6)))))
    return float((even + r * odd) * float_from_bits((np.int64(np.int32(exponent)) + 1023) << 52))


@elementwise
def _log1p(x: float) -> float:
    """``log(1 + x)`` for ``0 <= x <= 1``, by the series of ``2 atanh(z)`` with ``|z| < 0.18``."""
    halved = x > 0.41421356237309503
    z = (x - 1.0 if halved else x) / (x + 3.0 if halved else x + 2.0)
    s = z * z
    t = s * s
    even = 2 + t * (2 / 5 + t * (2 / 9 + t * (2 / 13 + t * (2 / 17))))
    odd = 2 / 3 + t * (2 / 7 + t * (2 / 11 + t * (2 / 15 + t * (2 / 19))))
    return z * (even + s * odd) + (0.6931471805599453 if halved else 0.0)


@elementwise
def _wide_log1p(x: float) -> float:
    """``log(1 + x)`` for any ``x >= 0``."""
    exponent = (bits_of_float(1.0 + x) >> 52) - 1023
    rest = (1.0 + x) * float_from_bits((1023 - exponent) << 52) - 1.0
    return float(_log1p(rest if exponent else x) + np.int32(exponent) * 0.6931471805599453)


@elementwise
def _binary_row(score: float, share: float) -> tuple[float, float, float]:
    odds = _exp(-abs(score))
    likelier = 1.0 / (1.0 + odds)
    unlikelier = odds * likelier
    surprise = (1.0 if score >= 0 else 0.0) - share
    residual = surprise - (unlikelier if score >= 0 else -unlikelier)
    return _log1p(odds) + surprise * score, residual, likelier * unlikelier


@kernel
def _binary_tile(
    scores: Floats, shares: Floats, weights: Floats, residuals: Floats, curvature: Floats
) -> float:
    loss = 0.0
    for i in range(len(scores)):
        row_loss, residual, variance = _binary_row(scores[i], shares[i])
        loss += weights[i] * row_loss
        residuals[i] = weights[i] * residual
        curvature[i] = weights[i] * variance
    return loss


@kernel
def _binary_pass(
    dense: Any,
    sparse: Any,
    coef: Floats,
    shares: Floats,
    weights: Floats,
    offset: Floats,
    gradient: Floats,
    curvature: Floats,
    hessian: Any,
    tile: int,
) -> float:
    scores, residuals, variances = np.empty(tile), np.empty(tile), np.empty(tile)
    ones = np.ones(tile)
    loss = 0.0
    tile_scores(dense, sparse, coef, 0, scores[: min(tile, len(shares))])
    for start in range(0, len(shares), tile):
        count = min(tile, len(shares) - start)
        if len(offset):
            for i in range(count):
                scores[i] += offset[start + i]
        loss += _binary_tile(
            scores[:count],
            shares[start:],
            weights[start:] if len(weights) else ones,
            residuals,
            curvature[start:] if len(curvature) else variances,
        )
        if dense is not None and sparse is None:  # noqa: SIM102  (Numba prunes only this form)
            if len(hessian.lower):
                add_narrow_gram(dense, variances[:count], start, hessian)
        following = scores[: min(tile, len(shares) - start - count)]
        tile_sums_then_scores(dense, sparse, residuals[:count], start, gradient, coef, following)
    return loss


@kernel
def _softmax_tile(
    values: Floats, labels: Array, weights: Floats, probabilities: Floats, work: Floats
) -> float:
    """Turn rows of scores into weighted residuals, and return the loss.

    The work is done on a transposed copy, since a loop over a few classes does not vectorise.
    """
    count, classes = values.shape
    top, own_score, rivals, scale = work[-1], work[-2], work[-3], work[-4]
    for i in range(count):
        top[i] = own_score[i] = values[i, labels[i]]
        rivals[i] = 0.0
    for k in range(classes):
        scores = work[k]
        for i in range(count):
            scores[i] = values[i, k]
        for i in range(count):
            top[i] = scores[i] if scores[i] > top[i] else top[i]
    for k in range(classes):
        powers = work[k]
        for i in range(count):
            power = _exp(powers[i] - top[i])
            powers[i] = power
            rivals[i] += 0.0 if labels[i] == k else power
    loss = _softmax_losses(own_score[:count], top, rivals, weights, scale)
    for i in range(len(probabilities)):
        for k in range(classes):
            probabilities[i, k] = work[k, i] * scale[i]
    for i in range(count):
        work[labels[i], i] = -rivals[i]  # which keeps the digits of a probability close to 1
        scale[i] *= weights[i]
    for k in range(classes):
        for i in range(count):
            values[i, k] = work[k, i] * scale[i]
    return loss


@elementwise
def _softmax_row(own_score: float, top: float, rivals: float) -> tuple[float, float]:
    own = _exp(own_score - top)
    return _wide_log1p(rivals + (own - 1.0)) + (top - own_score), 1.0 / (rivals + own)


@kernel
def _softmax_losses(
    own_scores: Floats, tops: Floats, rivals: Floats, weights: Floats, scales: Floats
) -> float:
    loss = 0.0
    for i in range(len(own_scores)):
        row_loss, scales[i] = _softmax_row(own_scores[i], tops[i], rivals[i])
        loss += weights[i] * row_loss
    return loss


@kernel
def _softmax_pass(
    dense: Any,
    sparse: Any,
    coef: Floats,
    labels: Array,
    weights: Floats,
    offset: Floats,
    gradient: Floats,
    probabilities: Floats,
    tile: int,
) -> float:
    classes = coef.shape[1]
    buffer, scores, ones = tile_buffer(dense, tile), np.empty((tile, classes)), np.ones(tile)
    work, loss = np.empty((classes + 4, tile + 8)), 0.0
    for start in range(0, len(labels), tile):
        count = min(tile, len(labels) - start)
        values = scores[:count]
        tile_load(dense, start, count, buffer)
        tile_class_scores(dense, sparse, buffer, coef, start, values)
        if len(offset):
            for i in range(count):
                for k in range(classes):
                    values[i, k] += offset[start + i, k]
        own_weights = weights[start:] if len(weights) else ones
        wanted = probabilities[start : start + count]
        loss += _softmax_tile(values, labels[start:], own_weights, wanted, work)
        tile_class_sums(dense, sparse, buffer, values, start, gradient)
    return loss


def _argument(values: Array | None, dimensions: int = 1) -> Array:
    """An empty array stands for an absent one, so that no second kernel is compiled for it."""
    return np.empty((0,) * dimensions) if values is None else np.require(values, None, ["C", "W"])


def binary_pass(
    design: Stacked, block: Block, coef: Floats, request: HessianRequest | None
) -> Sums:
    """The Hessian of a narrow design is summed in the same read; any other takes a second."""
    is_fused = request is not None and request.core is None and design.is_narrow
    gradient, hessian = np.zeros(design.width), Workspace.of(design.width * is_fused)
    curvature = np.empty(design.rows * (request is not None and not is_fused))
    rows = _argument(block.response), _argument(block.weights), _argument(block.offset)
    tile = design.tile_rows()
    loss = _binary_pass(*design.views(), coef, *rows, gradient, curvature, hessian, tile)
    if request is None:
        return loss, gradient, 0.0
    if is_fused:
        return loss, gradient, submatrix(hessian.gram(design.width), request.left, request.right)
    return loss, gradient, request.of(design, curvature)


def softmax_pass(
    design: Stacked, block: Block, coef: Floats, with_probabilities: bool
) -> tuple[float, Floats, Floats]:
    """Return the loss, its gradient (shaped like `coef`) and, if asked, the probabilities."""
    classes = coef.shape[1]
    gradient = np.zeros(coef.shape)
    probabilities = np.empty((design.rows * with_probabilities, classes))
    rows = _argument(block.response), _argument(block.weights), _argument(block.offset, 2)
    coef, tile = np.ascontiguousarray(coef), design.tile_rows(classes)
    loss = _softmax_pass(*design.views(), coef, *rows, gradient, probabilities, tile)
    return loss, gradient, probabilities
