"""Modules that are imported, and properties that are computed, only when first used.

A fit of NumPy arrays needs neither pandas nor SciPy. Modules on that path import them from here,
and test for a frame or a sparse matrix with the functions below, which load nothing.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeGuard

__all__ = [
    "LazyModule",
    "cached_property",
    "is_frame",
    "is_series",
    "is_sparse",
    "pd",
    "sp",
    "special",
]


class LazyModule:
    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        value = vars(self)[attribute] = getattr(import_module(self.__name), attribute)
        return value


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property:
        """`functools.cached_property`, without the lock that Python 3.11 shares among instances.

        The lock makes separate fits wait for each other, and a forked child can inherit it held.
        """

        def __init__(self, function: Any) -> None:
            self._function, self.__doc__ = function, function.__doc__

        def __set_name__(self, owner: type, name: str) -> None:
            self._name = name

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            # If two threads compute it at once, both get the first result.
            return vars(instance).setdefault(self._name, self._function(instance))


if TYPE_CHECKING:
    import pandas as pd
    import scipy.sparse as sp
    from scipy import special
else:
    pd, sp, special = map(LazyModule, ("pandas", "scipy.sparse", "scipy.special"))


def is_frame(value: object) -> "TypeGuard[pd.DataFrame]":
    return "pandas" in sys.modules and isinstance(value, pd.DataFrame)


def is_series(value: object) -> "TypeGuard[pd.Series[Any]]":
    return "pandas" in sys.modules and isinstance(value, pd.Series)


def is_sparse(value: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(sp.issparse(value))
