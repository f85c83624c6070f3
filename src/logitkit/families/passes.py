"""One pass of the binary or multinomial likelihood: in the core, or on a GPU by the array API."""

from typing import Any

import numpy as np

from logitkit.arrays import Floats
from logitkit.core.kernels import Descriptor, Pass
from logitkit.design.block import Block
from logitkit.design.device import DeviceDesign
from logitkit.design.in_memory import CoreDesign
from logitkit.families.likelihood import FARTHEST_LOG_ODDS, HessianRequest, Sums, with_own_blocks


def row_pass(block: Block, linear_predictors: Floats, weights: Floats | None) -> Pass:
    """The likelihood of each row. `linear_predictors` is a vector, or rows x classes.

    They lack the block's offset. The core is given a design of no columns, and the sum as its own.
    """
    empty, shifted = Descriptor(len(linear_predictors)), block.with_offset(linear_predictors)
    kernel = empty.binary if linear_predictors.ndim == 1 else empty.softmax
    return kernel(
        linear_predictors[:0], block.response, weights, shifted, residuals=True, per_row=True
    )


def core_pass(
    block: Block, coef: Floats, per_row: bool, residuals: bool = False, rough: bool = False
) -> Pass:
    design = block.design
    if isinstance(design, CoreDesign):
        kernel = design.core.binary if coef.ndim == 1 else design.core.softmax
        given = coef, block.response, block.weights, block.offset
        rough = design.is_rough(rough, design.first_sparse)
        return kernel(*given, rough=rough, per_row=per_row, residuals=residuals)
    rows = row_pass(block, design.times(coef), block.weights)
    return rows._replace(gradient=design.transpose_times(rows.residuals))


def _device_rows(design: DeviceDesign, block: Block, coef: Floats) -> tuple[Any, Any]:
    """Return the rows' linear predictors and weights, on the device."""
    xp, linear_predictors = design.xp, design.device_times(coef)
    if block.offset is not None:
        linear_predictors = linear_predictors + design.keep(block.offset)
    if block.weights is None:
        return linear_predictors, xp.ones(
            design.rows, dtype=xp.float64, device=design.matrix.device
        )
    return linear_predictors, design.keep(block.weights)


def device_binary(design: DeviceDesign, block: Block, coef: Floats) -> tuple[float, Floats, Any]:
    """Return the loss, its gradient, and (on the device) each row's curvature."""
    xp = design.xp
    linear_predictors, weights = _device_rows(design, block, coef)
    odds = xp.exp(
        -xp.clip(xp.abs(linear_predictors), max=FARTHEST_LOG_ODDS)
    )  # the odds of the less likely class
    minority = odds / (1.0 + odds)
    error = xp.astype(linear_predictors >= 0.0, xp.float64) - design.keep(block.response)
    residuals = error - xp.where(linear_predictors >= 0.0, minority, -minority)
    loss = float(xp.sum(weights * (xp.log1p(odds) + error * linear_predictors)))
    return loss, design.transpose_times(weights * residuals), weights * minority / (1.0 + odds)


def device_softmax(
    design: DeviceDesign, block: Block, coef: Floats, request: HessianRequest | None
) -> Sums:
    """Return the loss, its gradient (shaped like `coef`), and the wanted second derivatives."""
    xp = design.xp
    linear_predictors, weights = _device_rows(design, block, coef)
    linear_predictors = linear_predictors - xp.max(linear_predictors, axis=1, keepdims=True)
    is_own = design.keep(block.response)[:, None] == design.matrix.send(np.arange(coef.shape[1]))
    powers, zeros = (
        xp.exp(xp.clip(linear_predictors, min=-FARTHEST_LOG_ODDS)),
        xp.zeros_like(linear_predictors),
    )
    total = xp.sum(powers, axis=1, keepdims=True)
    rivals = xp.sum(xp.where(is_own, zeros, powers), axis=1, keepdims=True)
    losses = xp.log(total[:, 0]) - xp.sum(xp.where(is_own, linear_predictors, zeros), axis=1)
    residuals = xp.where(is_own, -rivals, powers) * (weights[:, None] / total)
    hessian = (
        0.0 if request is None else _softmax_curvature(design, weights, powers / total, request)
    )
    return float(xp.sum(weights * losses)), design.transpose_times(residuals), hessian


def _softmax_curvature(
    design: DeviceDesign, weights: Any, probabilities: Any, request: HessianRequest
) -> Any:
    classes = probabilities.shape[1]
    if request.border is not None:
        variances = weights[:, None] * probabilities * (1.0 - probabilities + 1e-16)
        if request.pooled:
            return request.of_classes(design, variances, design.xp.sum(variances, axis=1))
        return tuple(part for k in range(classes) for part in request.of(design, variances[:, k]))
    factors = probabilities * design.xp.sqrt(weights)[:, None]
    return with_own_blocks(-design.class_gram(factors, request.left, request.right), classes)
