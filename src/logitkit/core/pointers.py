"""Pointers to arrays for the core, each with its type and shape checked."""

import ctypes
from typing import Any

import numpy as np

from logitkit.arrays import Array, Floats, Integers

# The types of the core's numbers and of its indices.
FLOAT64, INT64 = np.dtype(np.float64), np.dtype(np.int64)
# An empty ctypes array. Laid over a NumPy array, it passes that array's address to the core.
_Start: Any = ctypes.c_char * 0


def write(array: Array | None) -> Any:
    """A pointer that keeps a C-ordered array alive, made in a fifth of `ndarray.ctypes`' time."""
    return None if array is None else _Start.from_buffer(array)


def read(array: Array | None, shape: tuple[int, ...], dtype: np.dtype[Any] = FLOAT64) -> Any:
    """A pointer to the values of `array` in C order, copied only if they are not so already."""
    if array is None:
        return None
    if array.shape != shape:
        raise ValueError(f"Expected an array of shape {shape}, not {array.shape}.")
    flags = array.flags
    if array.dtype != dtype or not (flags.c_contiguous and flags.aligned):
        return _Start.from_buffer(np.array(array, dtype, order="C"))
    return _Start.from_buffer(array) if flags.writeable else array.ctypes.data_as(ctypes.c_void_p)


def address(pointer: Any) -> int:
    """Where a pointer from `read` or `write` points, for a field of a structure."""
    if pointer is None:
        return 0
    return (pointer.value or 0) if type(pointer) is ctypes.c_void_p else ctypes.addressof(pointer)


def in_place(array: Floats, shape: tuple[int, ...]) -> Any:
    if array.shape != shape or array.dtype != FLOAT64:
        raise ValueError(f"Expected float64 values of shape {shape}.")
    return write(array)


def ascending(values: Integers, limit: int) -> Any:
    if len(values) and (values[0] < 0 or values[-1] >= limit or (values[1:] <= values[:-1]).any()):
        raise ValueError(f"Expected ascending positions below {limit}.")
    return read(values, (len(values),), INT64)
