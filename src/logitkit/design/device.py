"""A dense design that stays on a GPU, reached through the array API.

Per-row arguments may be NumPy or device arrays. Results are NumPy arrays, except from the
methods named ``device_*``, which let a likelihood keep a whole pass on the device.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from logitkit.arrays import Array, Floats, Integers, Mask
from logitkit.design.design import Design, Matrix, Rows, submatrix
from logitkit.errors import DataError

# Centred float64 copies of this many entries at a time bound the extra device memory.
TILE_ENTRIES = 16_000_000
# Centring after a product loses as many digits as a column's centre exceeds its spread.
MILD_OFFSET = 100.0


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def is_foreign(value: Any) -> bool:
    """Whether `value` is an array of a library that can hold it on another device."""
    return _library(value) in ("cupy", "torch", "array_api_strict")


def is_on_device(value: Any) -> bool:
    """A tensor in main memory is not: NumPy can share it, and the compiled kernels are faster."""
    return is_foreign(value) and not (_library(value) == "torch" and value.device.type == "cpu")


def to_host(value: Any) -> Array:
    if _library(value) == "torch":
        return np.asarray(value.detach().cpu().numpy())
    return np.asarray(value.get()) if _library(value) == "cupy" else np.from_dlpack(value)


class DeviceMatrix:
    """The user's array, with as much of a NumPy matrix's behaviour as fitting needs."""

    ndim = 2

    def __init__(self, values: Any) -> None:
        from array_api_compat import array_namespace, device

        self.values = values.detach() if _library(values) == "torch" else values
        self.xp, self.device = array_namespace(values), device(values)
        is_real = self.xp.isdtype(values.dtype, ("bool", "integral", "real floating"))
        if values.ndim != 2 or not is_real:
            raise DataError(
                f"X must be a matrix of real numbers, but has the shape {tuple(values.shape)} "
                f"and the type {values.dtype}."
            )
        self.shape: tuple[int, int] = tuple(values.shape)
        self.size = self.shape[0] * self.shape[1]

    def send(self, values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            return values
        return self.xp.asarray(np.array(values), device=self.device)

    def __getitem__(self, rows: Rows) -> "DeviceMatrix":
        if isinstance(rows, slice):
            return DeviceMatrix(self.values[rows.start : min(rows.stop, self.shape[0]), :])
        return DeviceMatrix(self.xp.take(self.values, self.send(rows.astype(np.int64)), axis=0))

    def __matmul__(self, coef: Floats) -> Floats:
        sent = self.send(coef)
        return np.concatenate([to_host(tile @ sent) for _, tile in self.tiles()])

    def tiles(self) -> Iterator[tuple[slice, Any]]:
        """Yield runs of rows as float64."""
        rows, step = self.shape[0], max(1, TILE_ENTRIES // max(self.shape[1], 1))
        for start in range(0, max(rows, 1), step):
            run = slice(start, min(start + step, rows))
            yield run, self.xp.astype(self.values[run, :], self.xp.float64, copy=False)

    def on_host(self) -> Array:
        """A copy in main memory, single precision if the original is no better."""
        xp, dtype = self.xp, self.values.dtype
        is_short = xp.isdtype(dtype, "real floating") and dtype != xp.float64
        return to_host(xp.astype(self.values, xp.float32 if is_short else xp.float64))

    def rows_outside(self, limit: float) -> Mask:
        """Mark the rows with a value that is not a number below `limit` in size."""
        inside = (self.xp.all(self.xp.abs(tile) < limit, axis=1) for _, tile in self.tiles())
        return ~np.concatenate([to_host(part) for part in inside])


class DeviceDesign(Design):
    is_divisible = False

    def __init__(self, matrix: DeviceMatrix, centre: Floats, spread: Floats) -> None:
        self.matrix, self.xp = matrix, matrix.xp
        self._centre, self._spread = centre, spread
        self._sent_centre = matrix.send(centre)
        self._is_mild = bool((np.abs(centre) <= MILD_OFFSET * spread).all())
        self._kept: dict[int, tuple[Array, Any]] = {}
        self.rows, self.width = matrix.shape[0], matrix.shape[1] + 1
        self.entries = self.rows * self.width

    def keep(self, values: Array) -> Any:
        """Send a block's own array to the device, once for all passes."""
        if id(values) not in self._kept:
            self._kept[id(values)] = values, self.matrix.send(values)
        return self._kept[id(values)][1]

    def _centred(self) -> Iterator[tuple[slice, Any]]:
        return ((rows, tile - self._sent_centre) for rows, tile in self.matrix.tiles())

    def device_scores(self, coef: Floats) -> Any:
        constant = coef[0] - self._centre @ coef[1:] if self._is_mild else coef[0]
        slopes, send = self.matrix.send(coef[1:]), self.matrix.send
        tiles = self.matrix.tiles() if self._is_mild else self._centred()
        return self.xp.concat([tile @ slopes for _, tile in tiles]) + send(np.asarray(constant))

    def scores(self, coef: Floats) -> Floats:
        return to_host(self.device_scores(coef))

    def transpose_times(self, values: Floats) -> Floats:
        sent = self.matrix.send(values)
        tiles = self.matrix.tiles() if self._is_mild else self._centred()
        first, *others = (tile.mT @ sent[rows, ...] for rows, tile in tiles)
        sums, total = to_host(sum(others, first)), to_host(self.xp.sum(sent, axis=0, keepdims=True))
        if self._is_mild:
            sums = sums - np.multiply.outer(self._centre, total[0])
        return np.concatenate([total, sums])

    def gram(
        self,
        weights: Floats,
        left: Integers | None = None,
        right: Integers | None = None,
        rough: bool = False,
    ) -> Floats:
        sent = self.matrix.send(weights)
        first, *others = (tile.mT @ (tile * sent[rows][:, None]) for rows, tile in self._centred())
        gram = np.empty((self.width, self.width))
        gram[1:, 1:] = to_host(sum(others, first))
        gram[0] = gram[:, 0] = self.transpose_times(sent)
        return submatrix(gram, left, right)

    def squares(self, weights: Floats) -> Floats:
        sent = self.matrix.send(weights)
        first, *others = (sent[rows] @ (tile * tile) for rows, tile in self._centred())
        return np.append(float(self.xp.sum(sent)), to_host(sum(others, first)))

    def take(self, rows: Rows) -> Design:
        return DeviceDesign(self.matrix[rows], self._centre, self._spread)

    def explicit(self) -> Matrix:
        return np.column_stack([np.ones(self.rows), self.matrix.on_host() - self._centre])
