"""How kernels are compiled, and the few operations that Numba lacks.

Kernels are serial and release the GIL. Threads come from an ordinary pool, because Numba's own
threading layers abort after a fork or when two threads call them at once.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder for the cache is writable
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile with sums free to be reordered, so they vectorise. NaN and infinity still spread."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def elementwise(function: Function) -> Function:
    """Compile a scalar function to be inlined in a loop, with its arithmetic kept in order."""
    return _compile(function, fastmath={"contract"}, forceinline=True)


def _pointer(context: Any, address: Any, witness: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(witness.dtype)(types.intp, witness), generate


def _float_from_bits(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.DoubleType())

    return types.float64(types.int64), generate


def _bits_of_float(context: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(64))

    return types.int64(types.float64), generate


# pointer(address, witness): a pointer to values of the witness array's type.
pointer: Any = intrinsic(_pointer)
float_from_bits: Any = intrinsic(_float_from_bits)
bits_of_float: Any = intrinsic(_bits_of_float)
