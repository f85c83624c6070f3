"""Libraries that take longer to import than most fits take, loaded when first used.

A fit of NumPy arrays needs none of them. Modules on that path import them from here, and test for
a frame or a sparse matrix with the functions below, which load nothing.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeGuard

__all__ = ["LazyModule", "is_frame", "is_series", "is_sparse", "pd", "sp", "special"]


class LazyModule:
    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        value = vars(self)[attribute] = getattr(import_module(self.__name), attribute)
        return value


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
