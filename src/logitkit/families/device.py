"""The passes of `kernels`, in the array API, so that only parameter-sized arrays leave a GPU."""

from typing import Any

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.block import Block
from logitkit.design.device import DeviceDesign
from logitkit.families.likelihood import FARTHEST_SCORE, HessianRequest, Sums, with_own_blocks


def _link(design: DeviceDesign, block: Block, coef: Floats) -> Any:
    scores = design.device_scores(coef)
    return scores if block.offset is None else scores + design.keep(block.offset)


def _weights(design: DeviceDesign, block: Block) -> Any:
    if block.weights is None:
        return design.xp.ones(design.rows, dtype=design.xp.float64, device=design.matrix.device)
    return design.keep(block.weights)


def binary_pass(design: DeviceDesign, block: Block, coef: Floats) -> tuple[float, Floats, Any]:
    """Return the loss, its gradient, and (on the device) each row's curvature."""
    xp, scores, weights = design.xp, _link(design, block, coef), _weights(design, block)
    odds = xp.exp(-xp.clip(xp.abs(scores), max=FARTHEST_SCORE))
    unlikelier = odds / (1.0 + odds)
    surprise = xp.astype(scores >= 0.0, xp.float64) - design.keep(block.response)
    residuals = surprise - xp.where(scores >= 0.0, unlikelier, -unlikelier)
    loss = float(xp.sum(weights * (xp.log1p(odds) + surprise * scores)))
    return loss, design.transpose_times(weights * residuals), weights * unlikelier / (1.0 + odds)


def softmax_pass(
    design: DeviceDesign, block: Block, coef: Floats, request: HessianRequest | None
) -> Sums:
    """Return the loss, its gradient (shaped like `coef`), and the wanted second derivatives."""
    xp, scores, weights = design.xp, _link(design, block, coef), _weights(design, block)
    scores = scores - xp.max(scores, axis=1, keepdims=True)
    is_own = design.keep(block.response)[:, None] == design.matrix.send(np.arange(coef.shape[1]))
    powers, zeros = xp.exp(xp.clip(scores, min=-FARTHEST_SCORE)), xp.zeros_like(scores)
    total = xp.sum(powers, axis=1, keepdims=True)
    rivals = xp.sum(xp.where(is_own, zeros, powers), axis=1, keepdims=True)
    losses = xp.log(total[:, 0]) - xp.sum(xp.where(is_own, scores, zeros), axis=1)
    residuals = xp.where(is_own, -rivals, powers) * (weights[:, None] / total)
    hessian = (
        0.0 if request is None else _softmax_curvature(design, weights, powers / total, request)
    )
    return float(xp.sum(weights * losses)), design.transpose_times(residuals), hessian


def _softmax_curvature(
    design: DeviceDesign, weights: Any, probabilities: Any, request: HessianRequest
) -> Any:
    classes = probabilities.shape[1]
    if request.core is not None:
        variances = weights[:, None] * probabilities * (1.0 - probabilities + 1e-16)
        return tuple(part for k in range(classes) for part in request.of(design, variances[:, k]))
    factors = probabilities * design.xp.sqrt(weights)[:, None]
    return with_own_blocks(-design.class_gram(factors, request.left, request.right), classes)
