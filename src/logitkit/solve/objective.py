"""The function to minimise: a likelihood summed over a source, plus a penalty."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.design.sources import Source
from logitkit.errors import DataError
from logitkit.families.likelihood import HessianRequest, Likelihood, Sums
from logitkit.lazy import cached_property
from logitkit.solve.curvature import Cholesky


class NotFinite(DataError):
    """A pass met NaN or infinity in the columns. Finding out this way saves a pass to check."""

    def __str__(self) -> str:
        return "Some values are too large to compute with. Rescale the largest columns."


class Penalty(Protocol):
    @property
    def lasso(self) -> Floats | None:
        """The weights of the absolute values, which `gradient` and the curvature leave out."""

    @property
    def ridge(self) -> Floats | None:
        """A curvature that the penalty has everywhere, if it is convex."""

    def value(self, parameters: Floats) -> float: ...

    def gradient(self, parameters: Floats) -> Floats: ...

    def diagonal(self, parameters: Floats) -> Floats:
        """A positive curvature for each parameter, good enough to choose a step."""

    def add_hessian(self, parameters: Floats, chosen: Integers, out: Floats) -> None:
        """Add the exact second derivatives among the `chosen` parameters to `out`."""


@dataclass(frozen=True)
class Shrinkage:
    """``sum(ridge * b**2 / 2 + lasso * |b|)``."""

    ridge: Floats
    lasso: Floats | None = None

    def value(self, parameters: Floats) -> float:
        absolute = 0.0 if self.lasso is None else self.lasso @ np.abs(parameters)
        return float((self.ridge * parameters) @ parameters / 2 + absolute)

    def gradient(self, parameters: Floats) -> Floats:
        return self.ridge * parameters

    def diagonal(self, parameters: Floats) -> Floats:
        return self.ridge

    def add_hessian(self, parameters: Floats, chosen: Integers, out: Floats) -> None:
        out[np.diag_indices_from(out)] += self.ridge[chosen]


@dataclass(slots=True)
class Point:
    parameters: Floats
    value: float
    loss: float  # minus the log-likelihood, without any penalty
    # The gradient of the objective's smooth part. It is zero for parameters that are not free.
    gradient: Floats
    # The Hessian of the loss without the penalty, in the form that `request` asked for.
    hessian: Any = None
    request: HessianRequest | None = None
    factor: Cholesky | None = None  # the Hessian's factorisation, cached by `Objective.factor`
    history: Sequence[float] = ()  # the objective at the points that led here


@dataclass(frozen=True)
class Objective:
    source: Source
    likelihood: Likelihood
    free: Integers  # the indices of the parameters to optimise; the others keep their first values
    penalty: Penalty | None = None
    # Whether adding a constant to one column's coefficients in every class leaves all the
    # probabilities unchanged, as in a multinomial model with no reference class.
    symmetric: bool = False
    # If given, the gradient is needed only for these columns of the design.
    focus: Integers | None = None

    @property
    def has_exact_hessian(self) -> bool:
        """Whether the loss's Hessian plus the penalty's diagonal is the whole curvature."""
        return self.penalty is None or self.penalty.ridge is not None

    @property
    def has_lasso(self) -> bool:
        return self.penalty is not None and self.penalty.lasso is not None

    @property
    def lasso(self) -> Floats:
        """The penalty's, or zeros."""
        weights = self.penalty.lasso if self.penalty else None
        return np.zeros(self.likelihood.size) if weights is None else weights

    @property
    def ridge(self) -> Floats:
        """The penalty's, or zeros."""
        weights = self.penalty.ridge if self.penalty else None
        return np.zeros(self.likelihood.size) if weights is None else weights

    @cached_property
    def is_free(self) -> Floats:
        mask = np.zeros(self.likelihood.size)
        mask[self.free] = 1.0
        return mask

    def evaluate(self, parameters: Floats, request: HessianRequest | None = None) -> Point:
        function = partial(_sums, self.likelihood, parameters, request, self.focus)
        sums = self.source.reduce(function, size=self._result_size(request))
        return self.point(parameters, sums, request)

    def point(self, parameters: Floats, sums: Sums, request: HessianRequest | None) -> Point:
        """Add the penalty to the likelihood's `sums` over all rows."""
        loss, gradient, hessian = sums
        if not np.isfinite(gradient).all():
            raise NotFinite
        value = loss
        if self.penalty:
            value += self.penalty.value(parameters)
            gradient += self.penalty.gradient(parameters)
        gradient *= self.is_free
        return Point(
            parameters, value, loss, gradient, None if request is None else hessian, request
        )

    def _result_size(self, request: HessianRequest | None) -> int:
        size, equations = self.likelihood.size, self.likelihood.equations
        if request is None or request.by_row:
            return size
        if request.pooled:
            return 2 * size + self.likelihood.width**2
        if request.border is not None:
            return size * (len(request.border) + 2)
        left = size if request.left is None else equations * len(request.left)
        return left * (left if request.right is None else equations * len(request.right))

    def factor(self, point: Point) -> Cholesky:
        """Factorise `hessian`, once for each point."""
        if point.factor is None:
            point.factor = Cholesky(self.hessian(point))
        return point.factor

    def root(self, factor: Cholesky) -> Floats:
        """Return ``R``, with a row per parameter, such that ``R @ R.T`` is the factor's inverse."""
        root = np.zeros((self.likelihood.size, len(self.free)))
        root[self.free] = factor.inverse_root()
        return root

    def hessian(self, point: Point, exact: bool = False) -> Floats:
        """Return the curvature among the free parameters, from a point with the whole Hessian.

        Unless `exact`, the penalty's part is the stand-in that keeps it positive.
        """
        is_whole = np.array_equal(self.free, np.arange(self.likelihood.size))
        matrix: Floats = (
            point.hessian.copy()
            if is_whole
            else point.hessian.take(self.free, 0).take(self.free, 1)
        )
        if self.penalty and exact:
            self.penalty.add_hessian(point.parameters, self.free, matrix)
        elif self.penalty:
            diagonal = self.penalty.diagonal(point.parameters)
            matrix[np.diag_indices_from(matrix)] += diagonal[self.free]
        if self.symmetric:
            stiffen_symmetry(matrix, self.free % self.likelihood.width)
        return matrix


def _sums(
    likelihood: Likelihood,
    parameters: Floats,
    request: HessianRequest | None,
    focus: Integers | None,
    block: Block,
) -> Sums:
    if focus is not None:
        block = replace(block, design=block.design.focused(focus))
    return likelihood.evaluate(block, parameters, request)


def stiffen_symmetry(matrix: Floats, columns: Integers) -> None:
    """Give curvature to the directions that move one column's coefficients in all classes alike.

    The gradient along them is zero, so no step changes, but the matrix can now be factorised.
    `columns` names the design column of each row of `matrix`, or is -1 to leave that row alone.
    """
    rows = np.flatnonzero(columns >= 0)
    if len(rows):
        groups = rows[np.argsort(columns[rows], kind="stable")].reshape(
            len(np.unique(columns[rows])), -1
        )
        stiffness = matrix.diagonal()[groups].min(axis=1) / groups.shape[1]
        matrix[groups[:, :, None], groups[:, None, :]] += stiffness[:, None, None]
