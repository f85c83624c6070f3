"""A dense design that stays on a GPU, reached through the array API.

Per-row arguments may be NumPy or device arrays. Results are NumPy arrays, except from the
methods named ``device_*``, which let a likelihood keep a whole pass on the device.

`tests/design/test_device.py` runs this on a mock device, and on CUDA and CuPy where they exist.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from logitkit.arrays import Array, Floats, Integers, Mask
from logitkit.design.design import Design, Matrix, Rows, submatrix
from logitkit.errors import DataError

# The matrix is copied to float64 this many entries at a time, which bounds the device memory used.
TILE_ENTRIES = 16_000_000
# Subtracting the centres' contribution after a product, and not from the columns beforehand, saves
# a copy but loses digits. It is done only if no column's centre is more than this many spreads from
# zero.
MILD_OFFSET = 100.0


Method = TypeVar("Method", bound=Callable[..., Any])


def _is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` without importing `module`: if it is not loaded, `value` cannot be from it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_foreign(value: Any) -> bool:
    """Whether `value` is an array of a library that can hold it on another device."""
    if isinstance(value, np.ndarray | np.generic):
        return False
    is_standard = hasattr(type(value), "__array_namespace__") and hasattr(type(value), "__dlpack__")
    return (
        is_standard
        or _is_instance(value, "torch", "Tensor")
        or _is_instance(value, "cupy", "ndarray")
    )


def is_on_device(value: Any) -> bool:
    """Whether `value` must stay on its device. If NumPy can share it, the core is faster."""
    if _is_instance(value, "torch", "Tensor"):
        return bool(value.device.type != "cpu")
    if not is_foreign(value):
        return False
    try:
        np.asarray(value, copy=False)
    except (BufferError, RuntimeError, TypeError, ValueError):
        # Each array library raises a different error when NumPy cannot share its memory.
        return True
    return False


def _dense(tensor: Any) -> Any:
    """The values of a PyTorch tensor, detached from automatic differentiation."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided:
        raise DataError(
            "A sparse tensor cannot be used. Pass its `.to_dense()`, or a SciPy sparse matrix."
        )
    return tensor.detach().as_subclass(torch.Tensor)


def to_host(value: Any) -> Array:
    if _is_instance(value, "torch", "Tensor"):
        value = _dense(value).cpu()
        # NumPy has no bfloat16, and single precision holds every shorter type exactly.
        is_short = value.is_floating_point() and value.element_size() < 4
        return np.asarray((value.float() if is_short else value).numpy(force=True))
    if _is_instance(value, "cupy", "ndarray"):
        return np.asarray(value.get())
    return np.from_dlpack(value)


def _on_its_device(method: Method) -> Method:
    @wraps(method)
    def wrapped(self: Any, *arguments: Any, **options: Any) -> Any:
        with getattr(self, "matrix", self).current():
            return method(self, *arguments, **options)

    return cast(Method, wrapped)


class DeviceMatrix:
    """The user's array, with as much of a NumPy matrix's behaviour as fitting needs."""

    ndim = 2

    def __init__(self, values: Any) -> None:
        from array_api_compat import array_namespace, device

        self.values = values = _dense(values) if _is_instance(values, "torch", "Tensor") else values
        self.xp, self.device = array_namespace(values), device(values)
        is_real = self.xp.isdtype(values.dtype, ("bool", "integral", "real floating"))
        if values.ndim != 2 or not is_real:
            raise DataError(
                f"X must be a matrix of real numbers, but has the shape {tuple(values.shape)} "
                f"and the type {values.dtype}."
            )
        self.shape: tuple[int, int] = tuple(values.shape)
        self.size = self.shape[0] * self.shape[1]

    def current(self) -> AbstractContextManager[Any]:
        """Select the array's device, since CuPy computes on whichever one is selected."""
        return self.device if _is_instance(self.values, "cupy", "ndarray") else nullcontext()

    @_on_its_device
    def send(self, values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            return values
        return self.xp.asarray(np.array(values), device=self.device)

    @_on_its_device
    def __getitem__(self, rows: Rows) -> "DeviceMatrix":
        if isinstance(rows, slice):
            return DeviceMatrix(self.values[rows.start : min(rows.stop, self.shape[0]), :])
        return DeviceMatrix(self.xp.take(self.values, self.send(rows.astype(np.int64)), axis=0))

    @_on_its_device
    def __matmul__(self, coef: Floats) -> Floats:
        sent = self.send(coef)
        return np.concatenate([to_host(tile @ sent) for _, tile in self.tiles()])

    def tiles(self, copies: int = 1) -> Iterator[tuple[slice, Any]]:
        """Yield runs of rows as float64, short enough to leave room for some `copies`."""
        rows, step = self.shape[0], max(1, TILE_ENTRIES // max(copies * self.shape[1], 1))
        for start in range(0, max(rows, 1), step):
            run = slice(start, min(start + step, rows))
            yield run, self.xp.astype(self.values[run, :], self.xp.float64, copy=False)

    @_on_its_device
    def on_host(self) -> Array:
        """A copy in main memory: float32 for floats of that size or less, and else float64."""
        xp, dtype = self.xp, self.values.dtype
        is_short = xp.isdtype(dtype, "real floating") and dtype != xp.float64
        return to_host(xp.astype(self.values, xp.float32 if is_short else xp.float64))

    @_on_its_device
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

    def _centred(self, copies: int = 1) -> Iterator[tuple[slice, Any]]:
        return ((rows, tile - self._sent_centre) for rows, tile in self.matrix.tiles(copies))

    def device_times(self, coef: Floats) -> Any:
        constant = coef[0] - self._centre @ coef[1:] if self._is_mild else coef[0]
        slopes, send = self.matrix.send(coef[1:]), self.matrix.send
        tiles = self.matrix.tiles() if self._is_mild else self._centred()
        return self.xp.concat([tile @ slopes for _, tile in tiles]) + send(np.asarray(constant))

    @_on_its_device
    def times(self, coef: Floats) -> Floats:
        return to_host(self.device_times(coef))

    @_on_its_device
    def transpose_times(self, values: Floats) -> Floats:
        sent = self.matrix.send(values)
        tiles = self.matrix.tiles() if self._is_mild else self._centred()
        first, *others = (tile.T @ sent[rows, ...] for rows, tile in tiles)
        sums, total = to_host(sum(others, first)), to_host(self.xp.sum(sent, axis=0, keepdims=True))
        if self._is_mild:
            sums = sums - np.multiply.outer(self._centre, total[0])
        return np.concatenate([total, sums])

    @_on_its_device
    def gram(
        self,
        weights: Floats,
        left: Integers | None = None,
        right: Integers | None = None,
        rough: bool = False,
    ) -> Floats:
        sent = self.matrix.send(weights)
        first, *others = (tile.T @ (tile * sent[rows][:, None]) for rows, tile in self._centred())
        gram = np.empty((self.width, self.width))
        gram[1:, 1:] = to_host(sum(others, first))
        gram[0] = gram[:, 0] = self.transpose_times(sent)
        return submatrix(gram, left, right)

    def class_gram(self, factors: Any, left: Integers | None, right: Integers | None) -> Floats:
        """Return ``L.T @ R``, where ``L`` joins ``diag(factors[:, k]) @ X[:, left]`` for each k.

        `factors` is rows x classes. ``R`` is built likewise from `right`, which defaults to `left`.
        """
        xp, classes = self.xp, factors.shape[1]

        def by_class(tile: Any, rows: slice, columns: Integers | None) -> Any:
            if columns is not None:
                tile = xp.take(tile, self.matrix.send(columns.astype(np.int64)), axis=1)
            spread = factors[rows, :][:, :, None] * tile[:, None, :]
            return xp.reshape(spread, (tile.shape[0], classes * tile.shape[1]))

        gram: Any = 0.0
        for rows, tile in self._centred(classes):
            tile = xp.concat([xp.ones_like(tile[:, :1]), tile], axis=1)
            first = by_class(tile, rows, left)
            gram = gram + first.T @ (first if right is None else by_class(tile, rows, right))
        return np.array(to_host(gram))

    @_on_its_device
    def squares(self, weights: Floats) -> Floats:
        sent = self.matrix.send(weights)
        first, *others = (sent[rows] @ (tile * tile) for rows, tile in self._centred())
        return np.append(float(self.xp.sum(sent)), to_host(sum(others, first)))

    def take(self, rows: Rows) -> Design:
        return DeviceDesign(self.matrix[rows], self._centre, self._spread)

    def explicit(self) -> Matrix:
        return np.column_stack([np.ones(self.rows), self.matrix.on_host() - self._centre])
