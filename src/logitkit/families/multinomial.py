"""Several classes: each has a linear predictor, and the probabilities are their softmax.

Every class has coefficients here. A reference class is one whose coefficients are held at zero.
"""

from dataclasses import replace
from functools import partial, reduce
from itertools import combinations
from typing import Any, Self

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.block import Block
from logitkit.design.design import Design, Matrix, as_dense, beside, scale_rows
from logitkit.design.device import DeviceDesign
from logitkit.design.in_memory import Stacked
from logitkit.design.sources import add
from logitkit.errors import DataError
from logitkit.families import passes
from logitkit.families.family import Family, Label, Symbols
from logitkit.families.likelihood import TIE, HessianRequest, Likelihood, Sums, with_own_blocks
from logitkit.text import option

# An approximate Gram matrix is computed from about this many rows per column.
ROWS_PER_COLUMN = 20
# With more classes than this, one large product is quicker than a small one for each pair.
MANY_CLASSES = 12
# A Hessian block that the classes share is summed over batches of rows that hold this many
# probabilities, to bound memory.
HELD_PROBABILITIES = 2_000_000


def softmax(linear_predictors: Floats) -> Floats:
    powers = np.exp(linear_predictors - linear_predictors.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def by_class(matrix: Matrix, factors: Floats) -> Matrix:
    """Put `matrix` side by side once per class, with its rows times that class's `factors`."""
    stacked = beside([scale_rows(matrix, column) for column in factors.T])
    if not isinstance(stacked, np.ndarray):
        stacked.eliminate_zeros()
    return stacked


class MultinomialLikelihood(Likelihood):
    is_canonical = True

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width)
        self.equations = classes

    def evaluate(
        self, block: Block, parameters: Floats, request: HessianRequest | None = None
    ) -> Sums:
        design, coef = block.design, self.coefficients(parameters).T
        if isinstance(design, DeviceDesign):
            with design.matrix.current():
                loss, gradient, hessian = passes.device_softmax(design, block, coef, request)
            return loss, gradient.T.ravel(), hessian
        if request and request.pooled:
            step = HELD_PROBABILITIES // self.equations
            runs = (block.take(slice(at, at + step)) for at in range(0, design.rows, step))
            sums: Sums = reduce(add, map(partial(self._in_memory, coef, request), runs))
            return sums
        return self._in_memory(coef, request, block)

    def _in_memory(self, coef: Floats, request: HessianRequest | None, block: Block) -> Sums:
        design = block.design
        found = passes.core_pass(block, coef, request is not None, rough=self.is_rough)
        loss, gradient, _, probabilities, _ = found
        if request is None:
            return loss, gradient.T.ravel(), 0.0
        if request.by_row:
            return loss, gradient.T.ravel(), [probabilities.T]
        if request.pooled:
            variances = block.weighted(probabilities * (1.0 - probabilities + 1e-16))
            hessian: Any = request.of_classes(design, variances, variances.sum(axis=1))
            return loss, gradient.T.ravel(), hessian
        is_uniform = block.offset is None and not coef[1:].any()
        hessian = self._curvature(design, block.row_weights(), probabilities, request, is_uniform)
        return loss, gradient.T.ravel(), hessian

    def _curvature(
        self,
        design: Design,
        weights: Floats,
        probabilities: Floats,
        request: HessianRequest,
        is_uniform: bool,
    ) -> Any:
        """Where all rows have the same probabilities, as at the start, one product is enough."""
        columns = probabilities.T
        plain = request.of(design, _thinned(design, weights, request)) if is_uniform else None

        def product(factors: Floats) -> Any:
            if isinstance(plain, tuple):
                return tuple(part * float(factors[0]) for part in plain)
            if plain is not None:
                return plain * float(factors[0])
            return request.of(design, _thinned(design, weights * factors, request))

        if request.border is not None:
            return tuple(part for p in columns for part in product(p * (1.0 - p + 1e-16)))
        if request.left is None and self.equations > MANY_CLASSES:
            return _all_pairs_at_once(design, probabilities * np.sqrt(weights)[:, None])
        # The Hessian is built as a sum of positive semi-definite terms, one for each pair of
        # classes, so that no digits are lost to cancellation.
        hessian = None
        for first, second in combinations(range(self.equations), 2):
            gram = product(columns[first] * columns[second])
            if hessian is None:
                hessian = np.zeros((self.equations, len(gram), self.equations, gram.shape[1]))
            hessian[first, :, first] += gram
            hessian[second, :, second] += gram
            hessian[first, :, second] = hessian[second, :, first] = -gram
        assert hessian is not None
        return hessian.reshape(self.equations * hessian.shape[1], -1)

    def start(self, totals: Floats) -> Floats:
        parameters = np.zeros(self.size)
        self.coefficients(parameters)[:, 0] = np.log(totals)
        return parameters

    def row_gradients(self, block: Block, parameters: Floats) -> Matrix:
        linear_predictors = block.design.times(self.coefficients(parameters).T)
        residuals = passes.row_pass(block, linear_predictors, None).residuals
        return by_class(block.design.explicit(), residuals)

    def hessian_factors(self, block: Block, parameters: Floats, root: Floats) -> Floats:
        shares = softmax(self.linear_predictors(block, parameters))
        return self._deviations(block.design, shares, root) * np.sqrt(shares)[..., None]

    def log_determinant_gradient(self, parameters: Floats, root: Floats, block: Block) -> Floats:
        slopes = softmax(self.linear_predictors(block, parameters))
        for rows, tile in block.design.tiles(self.equations * root.shape[1]):
            shares = slopes[rows]
            variances = np.square(self._deviations(tile, shares, root)).sum(axis=2)
            shares *= variances - (shares * variances).sum(axis=1, keepdims=True)
        return block.design.transpose_times(block.weighted(slopes)).T.ravel()

    def _deviations(self, design: Design, shares: Floats, root: Floats) -> Floats:
        """Rows x classes x columns of `root`: linear predictors less their mean over `shares`."""
        moves = np.stack([design.times(one) for one in np.split(root, self.equations)], axis=1)
        return np.asarray(moves - np.einsum("ik,ikr->ir", shares, moves)[:, None])

    def margins(self, block: Block, direction: Floats) -> Floats:
        # The result includes each row's margin against its own class. That is always zero, and so
        # cannot affect the search for separation.
        moves = block.design.times(self.coefficients(direction).T)
        return (np.take_along_axis(moves, block.response[:, None], axis=1) - moves).ravel()

    def comparisons(self, block: Block, chosen: Integers) -> Matrix:
        rows, rivals = np.divmod(chosen, self.equations)
        identity = np.eye(self.equations)
        signs = identity[block.response[rows]] - identity[rivals]
        return by_class(block.design.take(rows).explicit(), signs)

    def settle(self, block: Block, won: Mask) -> tuple[Block, Mask]:
        beaten = won.reshape(-1, self.equations)
        offset = np.where(beaten, -np.inf, 0.0 if block.offset is None else block.offset)
        return replace(block, offset=offset), beaten.sum(axis=1) == self.equations - 1


def _all_pairs_at_once(design: Design, factors: Floats) -> Floats:
    classes, size = factors.shape[1], factors.shape[1] * design.width
    hessian = np.zeros((size, size))
    step = max(256, 4_000_000 // size)
    for start in range(0, design.rows, step):
        rows = slice(start, min(start + step, design.rows))
        spread = by_class(design.take(rows).explicit(), factors[rows])
        hessian -= as_dense(spread.T @ spread)
    return with_own_blocks(hessian, classes)


def _thinned(design: Design, weights: Floats, request: HessianRequest) -> Floats:
    """For a rough sum over dense columns, keep rows with a chance in proportion to their weight."""
    worthwhile = isinstance(design, Stacked) and design.is_divisible and design.sparse is None
    if not (worthwhile and request.rough and request.left is None):
        return weights
    share = weights.sum() / (ROWS_PER_COLUMN * design.width)
    if not share > 0 or 2 * ROWS_PER_COLUMN * design.width > design.rows:
        share = min(share, weights.mean())
    if not share > 0:
        return weights
    light = weights < share
    passed = np.floor(np.cumsum(weights * light) / share + 0.5)
    return np.where(light, np.diff(passed, prepend=0.0) * share, weights)


class Multinomial(Family):
    name, title = "multinomial", "Multinomial logistic regression"
    has_equation_per_class = has_relative_equations = True

    @classmethod
    def of(
        cls,
        response: str,
        classes: list[Label],
        event: int | None,
        reference: int | None,
        is_shrunk: bool,
    ) -> Self:
        if is_shrunk and reference is not None:
            raise DataError(
                "Under ridge, lasso or elastic net every class has coefficients; leave out "
                f"{option('reference')}."
            )
        return cls(response, classes, reference=None if is_shrunk else reference or 0)

    @property
    def is_symmetric(self) -> bool:
        return self.reference is None

    def likelihood(self, width: int) -> Likelihood:
        return MultinomialLikelihood(width, len(self.classes))

    def limit(self, finite: Floats, along: Floats | None) -> Floats:
        """Only differences matter, so the classes that lead along the direction stay finite."""
        if along is None:
            return finite
        return np.where(along < along.max(axis=1, keepdims=True) - TIE, finite - np.inf, finite)

    def probabilities(self, log_odds: Floats, along: Floats | None) -> Floats:
        return softmax(self.limit(log_odds, along))

    def slopes(self, log_odds: Floats, direction: Floats | None = None) -> Floats:
        shares = np.where(np.isinf(log_odds), 0.0, softmax(log_odds))
        apart = np.eye(self.equations) - shares[:, :, None]
        if direction is None:
            return np.asarray(apart * shares[:, None])
        rates = shares * (direction - (shares * direction).sum(axis=1, keepdims=True))
        return np.asarray(apart * rates[:, None] - rates[:, :, None] * shares[:, None])

    def export(self, log_odds: list[Any], along: list[Any], symbols: Symbols) -> list[Any]:
        if along:
            tied = symbols.largest(along) - TIE
            log_odds = [
                symbols.choose(a < tied, -np.inf, x) for x, a in zip(log_odds, along, strict=True)
            ]
        return symbols.softmax(log_odds)

    def describe_odds(self) -> str:
        return f"each class of {self.response} against {self._rival}"

    def describe_equation(self, label: object) -> str:
        return f"{self.response} = {label}, against {self._rival}"

    @property
    def _rival(self) -> Label:
        if self.reference is None:
            return "the geometric mean of the classes"
        return self.classes[self.reference]

    def risk(self, probabilities: Floats) -> Floats:
        return 1 - probabilities[:, self.reference or 0]
