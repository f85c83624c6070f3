"""Two classes: the log-odds of the event are linear."""

from dataclasses import replace

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.base import Matrix
from logitkit.design.block import Block
from logitkit.design.device import DeviceDesign
from logitkit.design.explicit import scale_rows
from logitkit.design.stacked import Stacked
from logitkit.likelihoods import device
from logitkit.likelihoods.base import FARTHEST_SCORE, Likelihood, Sums, Want, logistic


class Binary(Likelihood):
    def evaluate(self, block: Block, parameters: Floats, want: Want | None = None) -> Sums:
        design = block.design
        if isinstance(design, Stacked):
            from logitkit.likelihoods.kernels import binary_pass

            return binary_pass(design, block, parameters, want)
        if isinstance(design, DeviceDesign):
            loss, gradient, curvature = device.binary_pass(design, block, parameters)
        else:
            scores, share = self.link(block, parameters), block.response
            odds = np.exp(-np.minimum(np.abs(scores), FARTHEST_SCORE))  # of the less likely class
            likelier = 1.0 / (1.0 + odds)
            unlikelier = odds * likelier
            surprise: Floats = (scores >= 0) - share  # 0 where the likelier class occurred
            loss = block.total(np.log1p(odds) + surprise * scores)
            residuals = surprise - np.copysign(unlikelier, scores + 0.0)
            gradient = design.transpose_times(block.weighted(residuals))
            curvature = block.weighted(likelier * unlikelier)
        return loss, gradient, 0.0 if want is None else want.of(design, curvature)

    def link(self, block: Block, parameters: Floats) -> Floats:
        scores = block.design.scores(parameters)
        return scores if block.offset is None else scores + block.offset

    def start(self, totals: Floats) -> Floats:
        parameters = np.zeros(self.size)
        parameters[0] = np.log(totals[1] / totals[0])
        return parameters

    def row_gradients(self, block: Block, parameters: Floats) -> Matrix:
        event, absence = logistic(self.link(block, parameters))
        share = block.response
        return scale_rows(block.design.explicit(), (1 - share) * event - share * absence)

    def margins(self, block: Block, direction: Floats) -> Floats:
        scores, share = block.design.scores(direction), block.response
        # A row of grouped counts with both outcomes makes a second, opposite comparison.
        return np.concatenate([np.where(share > 0, scores, -scores), -scores[_mixed(block)]])

    def comparisons(self, block: Block, chosen: Integers) -> Matrix:
        rows = np.concatenate([np.arange(block.design.rows), _mixed(block)])[chosen]
        signs = np.where((chosen < block.design.rows) & (block.response[rows] > 0), 1.0, -1.0)
        return scale_rows(block.design.take(rows).explicit(), signs)

    def settle(self, block: Block, won: Mask) -> tuple[Block, Mask]:
        perfect = won[: block.design.rows]
        return replace(block, weights=block.row_weights() * ~perfect), perfect


def _mixed(block: Block) -> Integers:
    if block.trials is None:
        return np.empty(0, np.intp)
    return np.flatnonzero((block.response > 0) & (block.response < 1))
