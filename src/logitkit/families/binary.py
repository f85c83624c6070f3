"""Two classes: the log-odds of the event are linear."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from logitkit.arrays import Array, Floats, Integers, Mask
from logitkit.design.block import Block
from logitkit.design.design import Matrix, scale_rows
from logitkit.design.device import DeviceDesign
from logitkit.design.in_memory import CoreDesign
from logitkit.errors import DataError
from logitkit.families import passes
from logitkit.families.family import Family, Label, Symbols, symbolic_limit, symbolic_logistic
from logitkit.families.likelihood import HessianRequest, Likelihood, Sums, logistic
from logitkit.text import option


class BinaryLikelihood(Likelihood):
    is_canonical = True

    def evaluate(
        self, block: Block, parameters: Floats, request: HessianRequest | None = None
    ) -> Sums:
        """A whole Hessian is summed in the same read, unless BLAS is quicker."""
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

    def link(self, block: Block, parameters: Floats) -> Floats:
        return block.with_offset(block.design.times(parameters))

    def start(self, totals: Floats) -> Floats:
        parameters = np.zeros(self.size)
        parameters[0] = np.log(totals[1] / totals[0])
        return parameters

    def row_gradients(self, block: Block, parameters: Floats) -> Matrix:
        event, absence = logistic(self.link(block, parameters))
        share = block.response
        return scale_rows(block.design.explicit(), (1 - share) * event - share * absence)

    def hessian_factors(self, block: Block, parameters: Floats, root: Floats) -> Floats:
        variance = np.multiply(*logistic(self.link(block, parameters)))
        return np.asarray(block.design.times(root) * np.sqrt(variance)[:, None])[:, None]

    def log_determinant_gradient(self, parameters: Floats, root: Floats, block: Block) -> Floats:
        event, absence = logistic(self.link(block, parameters))
        slopes = event * absence * (absence - event) * linear_predictor_variances(block, root)
        return block.design.transpose_times(block.weighted(slopes))

    def margins(self, block: Block, direction: Floats) -> Floats:
        scores, share = block.design.times(direction), block.response
        # A row of grouped counts with both outcomes makes a second, opposite comparison.
        return np.concatenate([np.where(share > 0, scores, -scores), -scores[_mixed(block)]])

    def comparisons(self, block: Block, chosen: Integers) -> Matrix:
        rows = np.concatenate([np.arange(block.design.rows), _mixed(block)])[chosen]
        signs = np.where((chosen < block.design.rows) & (block.response[rows] > 0), 1.0, -1.0)
        return scale_rows(block.design.take(rows).explicit(), signs)

    def settle(self, block: Block, won: Mask) -> tuple[Block, Mask]:
        perfect = won[: block.design.rows]
        return replace(block, weights=block.row_weights() * ~perfect), perfect


def linear_predictor_variances(block: Block, root: Floats) -> Floats:
    """Return ``x' V x`` for each row, where ``V = root @ root.T``."""
    tiles = (tile.times(root) for _, tile in block.design.tiles(root.shape[1]))
    return np.concatenate([np.einsum("ij,ij->i", tile, tile) for tile in tiles])


def _mixed(block: Block) -> Integers:
    if block.trials is None:
        return np.empty(0, np.intp)
    return np.flatnonzero((block.response > 0) & (block.response < 1))


class Binary(Family):
    name, title = "binary", "Logistic regression"
    is_two_class = True

    @classmethod
    def of(
        cls,
        response: str,
        classes: list[Label],
        event: int | None,
        reference: int | None,
        is_shrunk: bool,
    ) -> Self:
        if event is not None and event == reference:
            raise DataError(f"{option('event')} and {option('reference')} name the same class.")
        return cls(response, classes, 1 - (reference or 0) if event is None else event)

    def likelihood(self, width: int) -> Likelihood:
        return BinaryLikelihood(width)

    def probabilities(self, links: Floats, along: Floats | None) -> Floats:
        scores = self.limit(links, along)
        both = two_class_probabilities(scores[:, 0], self.event or 0)
        return both if along is None else np.where(np.isinf(scores), both.round(), both)

    def slopes(self, links: Floats, direction: Floats | None = None) -> Floats:
        return logistic_density(links, direction)[..., None]

    def export(self, links: list[Any], along: list[Any], symbols: Symbols) -> list[Any]:
        (score,) = symbolic_limit(links, along, symbols)
        pair = [symbolic_logistic(-score, symbols), symbolic_logistic(score, symbols)]
        return pair if self.event else pair[::-1]

    def observed_shares(self, response: Array) -> Floats:
        return np.column_stack([1 - response, response])

    def residual_signs(self, observed: Floats, expected: Floats) -> Floats:
        return np.sign(observed[:, 1] * expected[:, 0] - observed[:, 0] * expected[:, 1])

    def describe_odds(self) -> str:
        return f"{self.response} = {self.classes[self.event or 0]}"


def two_class_probabilities(scores: Floats, event: int) -> Floats:
    """Return two columns, each to full relative accuracy; column `event` rises with the score."""
    odds = np.exp(np.minimum(scores, 700.0), dtype=np.float64)
    both = np.empty((len(odds), 2))
    np.multiply(odds, np.divide(1.0, odds + 1.0, out=both[:, 1 - event]), out=both[:, event])
    return both


def logistic_density(links: Floats, direction: Floats | None) -> Floats:
    """The derivative of the logistic function or, with `direction`, that derivative's own."""
    below, above = logistic(links)
    density = np.where(np.isinf(links), 0.0, below * above)
    return density if direction is None else density * (above - below) * direction
