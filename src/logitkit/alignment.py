"""Check that inputs which are paired by position do not say otherwise by their pandas indexes."""

from collections.abc import Mapping
from typing import Any

from logitkit.errors import DataError, warn
from logitkit.lazy import pd


def index_of(value: object) -> Any:
    """Return the pandas index of `value`, or None. A list's `index` is a method."""
    index = getattr(value, "index", None)
    return index if hasattr(type(index), "get_indexer") else None


def require_aligned(inputs: Mapping[str, object]) -> None:
    """Compare the indexes of row-wise `inputs`, given by name. Those without one are passed over.

    The same labels in another order are refused. Other labels get a warning, unless one side has
    the default 0, 1, 2, ..., which does not say which rows these are.
    """
    indexed = [(name, at) for name, value in inputs.items() if (at := index_of(value)) is not None]
    for place, (name, index) in enumerate(indexed):
        for other, earlier in indexed[:place]:
            if len(index) != len(earlier):
                continue  # the caller reports the lengths
            if index.equals(earlier):
                break
            remedy = "Add .loc[data.index] to match rows by label, or .to_numpy() by position."
            is_alike = index.nlevels == earlier.nlevels
            if is_alike and earlier.isin(index).all() and index.isin(earlier).all():
                raise DataError(
                    f"{name} has the same index as {other}, in a different order. {remedy}"
                )
            if not (_is_default(index) or _is_default(earlier)):
                message = f"{name} and {other} have different indexes, and were paired by position."
                warn(f"{message} {remedy}")


def _is_default(index: Any) -> bool:
    return bool(index.equals(pd.RangeIndex(len(index))))
