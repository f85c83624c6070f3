"""Passes in main memory, which the core makes while a tile of rows is in cache."""

from logitkit.arrays import Floats
from logitkit.core.kernels import Descriptor, Pass
from logitkit.design.block import Block
from logitkit.design.stacked import Stacked
from logitkit.families.likelihood import HessianRequest, Sums


def row_pass(block: Block, coef: Floats, weights: Floats | None) -> Pass:
    """The likelihood of each row of any design. `coef` is a vector, or width x classes.

    The core is given a design of no columns, with the scores as its offset.
    """
    scores, empty = block.design.scores(coef), Descriptor(block.design.rows)
    if block.offset is not None:
        scores += block.offset
    kernel = empty.binary if coef.ndim == 1 else empty.softmax
    return kernel(coef[:0], block.response, weights, scores, residuals=True, per_row=True)


def _pass(block: Block, coef: Floats, per_row: bool) -> Pass:
    design = block.design
    if isinstance(design, Stacked):
        kernel = design.core.binary if coef.ndim == 1 else design.core.softmax
        return kernel(coef, block.response, block.weights, block.offset, per_row=per_row)
    rows = row_pass(block, coef, block.weights)
    return rows._replace(gradient=design.transpose_times(rows.residuals))


def binary_pass(block: Block, coef: Floats, request: HessianRequest | None) -> Sums:
    """A whole Hessian is summed in the same read, unless BLAS is quicker. A part takes a second."""
    design = block.design
    is_whole = request is not None and request.left is request.right is request.core is None
    if request and is_whole and isinstance(design, Stacked) and design.has_fused_gram:
        rough = design.is_rough(request.rough, design.first_sparse)
        rows = block.response, block.weights, block.offset
        found = design.core.binary(coef, *rows, hessian=True, rough=rough)
        return found.loss, found.gradient, found.hessian
    found = _pass(block, coef, request is not None)
    return found.loss, found.gradient, 0.0 if request is None else request.of(design, found.per_row)


def softmax_pass(block: Block, coef: Floats, per_row: bool) -> tuple[float, Floats, Floats]:
    """Return the loss, its gradient (shaped like `coef`) and, if asked, the probabilities."""
    found = _pass(block, coef, per_row)
    return found.loss, found.gradient, found.per_row
