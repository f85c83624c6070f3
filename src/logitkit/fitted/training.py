"""What a model keeps of its fit until it is saved, and the check that its rows are unchanged.

Small inputs are copied. Large ones are read in place, so the user can still edit them.
"""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from logitkit.arrays import Floats
from logitkit.core.kernels import TYPES
from logitkit.design.block import Block
from logitkit.errors import DataError
from logitkit.estimators.estimator import Estimate
from logitkit.lazy import cached_property, is_sparse, pd
from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem
from logitkit.solve.objective import NotFinite
from logitkit.threads import parallel

# Two passes over the same rows differ by rounding alone, which is far below this share of a sum.
SAME_SUM = 1e-10


@dataclass(frozen=True)
class Training:
    problem: Problem
    estimates: list[Estimate]  # one for each of the problem's parts
    # Whether the checksum that detects changes to the data covers the whole matrix. To save a pass
    # it usually covers only a few rows, and the rest are checked by repeating the solver's last
    # pass. That is not enough for separated data, since the last pass gives separated rows no
    # weight.
    whole_matrix: bool

    @classmethod
    def of(cls, problem: Problem, estimates: list[Estimate]) -> "Training":
        first, rows = estimates[0], problem.observations
        whole_matrix = first.solution.point is None or first.limit is not None
        # If the solver has its own copy of the matrix, its last pass cannot reveal changes to the
        # user's.
        if rows and isinstance(rows.features, np.ndarray):
            dense = getattr(
                problem.source.in_memory and problem.source.in_memory.design, "dense", None
            )
            whole_matrix |= not (dense and np.may_share_memory(dense.values, rows.features))
            whole_matrix |= rows.features.dtype not in TYPES
        if rows and rows.is_borrowed and whole_matrix not in problem.checksums:
            problem.checksums[whole_matrix] = _checksum(rows, whole_matrix)
        return cls(problem, estimates, whole_matrix)

    @property
    def options(self) -> Options:
        return self.problem.options

    @property
    def block(self) -> Block | None:
        """The rows as they were encoded for the fit, if it kept all of them in their order."""
        block, rows = self.problem.source.in_memory, self.problem.observations
        is_whole = block and rows and block.groups is None and block.design.rows == rows.rows
        return block if is_whole else None

    def column_means(self, weights: Floats) -> Floats | None:
        """The weighted mean of each of the model's columns, if there is a `block` to read."""
        if (block := self.block) is None:
            return None
        layout, means = self.problem.layout, block.design.transpose_times(weights / weights.sum())
        means[1 : 1 + len(layout.centre)] += layout.centre
        return means[layout.positions]

    def verified_once(self) -> "Training":
        """A copy for several uses in a row, of which only the first checks the rows."""
        return _VerifiedOnce(self.problem, self.estimates, self.whole_matrix)

    def verify(self) -> None:
        """Raise a `DataError` if the rows are no longer those that were fitted."""
        problem, rows, whole = self.problem, self.problem.observations, self.whole_matrix
        if not (rows.is_borrowed if rows else problem.source.may_change):
            return
        with parallel(self.options.threads):
            is_same = rows is None or _checksum(rows, whole) == problem.checksums[whole]
            if not (is_same and _repeats_last_pass(self.estimates[0])):
                raise DataError(
                    "The training data has been changed since the fit. Large data is read in "
                    "place, not copied, so keep it as it is while you use the model, or fit again."
                )


class _VerifiedOnce(Training):
    @cached_property
    def _is_unchanged(self) -> bool:
        super().verify()
        return True

    def verify(self) -> None:
        _ = self._is_unchanged


def _checksum(rows: Observations, whole_matrix: bool) -> int:
    features, *arrays = rows.arrays().values()
    if rows.is_table:
        arrays += [column.array for _, column in features.items()]
    elif isinstance(features, np.ndarray):
        arrays.append(features if whole_matrix else features[:: rows.rows // 256 + 1])
    elif is_sparse(features):
        step = 1 if whole_matrix else features.nnz // 4096 + 1
        arrays += [features.data[::step], features.indices[::step], features.indptr]
    return hash(tuple(map(_array_checksum, arrays)))


def _array_checksum(values: Any) -> int:
    """Sum words by their position modulo a prime, which is as quick as reading them."""
    if not isinstance(values, np.ndarray):
        if isinstance(values, pd.arrays.ArrowExtensionArray):
            # An Arrow array is immutable, so any edit replaces it with an object that has another
            # id.
            return id(values.__arrow_array__())
        values = np.asarray(values.codes if isinstance(values, pd.Categorical) else values)
    if values.dtype == object:
        return hash(pd.util.hash_array(values.ravel()).tobytes())
    octets, period = values.ravel("K").view(np.uint8), 8 * 4099
    whole = len(octets) // period * period
    sums = octets[:whole].view(np.uint64).reshape(-1, period // 8).sum(axis=0)
    return zlib.crc32(octets[whole:].data, zlib.crc32(sums.data))


def _repeats_last_pass(estimate: Estimate) -> bool:
    """The gradient is a weighted sum of each column, so any edit of a cell moves it."""
    if (last := estimate.optimum.point) is None:
        return True
    try:
        again = estimate.objective.evaluate(last.parameters)
    except NotFinite:
        return False
    layout, likelihood = estimate.mapping.layout, estimate.mapping.likelihood
    sizes = np.ones(likelihood.size)
    likelihood.coefficients(sizes)[:, 1 : 1 + len(layout.spread)] = layout.spread
    allowed = SAME_SUM * (abs(last.loss) + estimate.mapping.problem.totals.sum())
    moved = np.abs(again.gradient - last.gradient) / sizes
    return bool(abs(again.loss - last.loss) <= allowed and moved.max(initial=0.0) <= allowed)
