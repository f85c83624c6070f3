"""The row likelihood of logistic regression, and the compiled passes that are its fast path."""

from typing import final

import numpy as np

from logitkit.arrays import Floats
from logitkit.core import grouped
from logitkit.core.kernels import Descriptor
from logitkit.design.block import Block
from logitkit.design.device import DeviceDesign
from logitkit.design.in_memory import CoreDesign
from logitkit.families import passes
from logitkit.families.likelihood import HessianRequest, Sums, logistic
from logitkit.families.row_likelihood import IntegrableRows, Moments, RowTerms

# When means and variances are computed, log-odds are clipped at this size, so that Pearson
# residuals stay moderate.
LARGEST_LOG_ODDS = 50.0


@final
class Logit(IntegrableRows):
    is_canonical = True
    integrate_intercepts = staticmethod(grouped.integrate_intercepts)
    integrate_effects = staticmethod(grouped.integrate_effects)

    def terms(self, linear_predictors: Floats, shares: Floats, weights: Floats | None) -> RowTerms:
        # The compiled core has no routine for bare linear predictors, so pass them as the offset of
        # a design with no columns.
        found = Descriptor(len(shares)).binary(
            np.empty(0), shares, weights, linear_predictors, residuals=True, per_row=True
        )
        return RowTerms(found.loss, found.residuals, found.per_row)

    def third_derivatives(
        self, linear_predictors: Floats, shares: Floats, weights: Floats | None
    ) -> Floats:
        event, absence = logistic(linear_predictors)
        third = event * absence * (absence - event)
        return third if weights is None else third * weights

    def moments(self, linear_predictors: Floats, shares: Floats) -> Moments:
        event, absence = logistic(np.clip(linear_predictors, -LARGEST_LOG_ODDS, LARGEST_LOG_ODDS))
        variances = event * absence
        return Moments(shares * absence - (1 - shares) * event, variances, variances)


LOGIT = Logit()


def fused_sums(block: Block, parameters: Floats, request: HessianRequest | None) -> Sums:
    """Sum the logit's terms in the same read of the rows that gives their linear predictors.

    A whole Hessian is summed in that read too, unless BLAS is quicker.
    """
    design = block.design
    if isinstance(design, DeviceDesign):
        with design.matrix.current():
            loss, gradient, curvature = passes.device_binary(design, block, parameters)
        return loss, gradient, 0.0 if request is None else request.of(design, curvature)
    is_whole = request is not None and request.is_whole
    if request and is_whole and isinstance(design, CoreDesign) and design.has_fused_gram:
        rough = design.is_rough(request.rough, design.first_sparse)
        rows = block.response, block.weights, block.offset
        found = design.core.binary(parameters, *rows, hessian=True, rough=rough)
        return found.loss, found.gradient, found.hessian
    if request and request.by_row:
        found = passes.core_pass(block, parameters, per_row=True, residuals=True)
        return found.loss, found.gradient, [np.array([found.per_row, found.residuals])]
    found = passes.core_pass(block, parameters, request is not None)
    return found.loss, found.gradient, request.of(design, found.per_row) if request else 0.0
