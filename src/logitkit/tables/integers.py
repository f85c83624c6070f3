"""Keep every digit of whole numbers that a float would round, such as long IDs."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitkit.tables.values import as_mask

_EXACT_IN_FLOAT = 2.0**53


def may_be_rounded(numbers: NDArray[Any]) -> bool:
    """Say whether any of `numbers` is too large for float64 to tell it from the next integer."""
    return bool((np.abs(numbers) >= _EXACT_IN_FLOAT).any())


def from_integers(values: pa.Array | pa.ChunkedArray) -> Any:
    """Convert Arrow integers. With nulls they become floats if that is exact, or else nullable."""
    numbers = values.to_numpy(zero_copy_only=False)
    if not values.null_count or not may_be_rounded(numbers):
        return numbers if numbers.flags.writeable else numbers.copy()
    return pd.arrays.IntegerArray(np.array(values.fill_null(0)), np.isnan(numbers))


def with_all_digits(numbers: NDArray[np.float64], text: pa.Array) -> Any:
    """Return `numbers`, parsed from `text`, as integers if all are whole: 1 is not shown as 1.0."""
    if not may_be_rounded(numbers):
        is_whole = np.isfinite(numbers) & (numbers == np.rint(numbers))
        return numbers.astype(np.int64) if len(numbers) and is_whole.all() else numbers
    gaps = np.isnan(numbers)
    digits = pc.replace_substring_regex(text, r"^\+|\.0*$|[,' \t]", "")
    digits = pc.if_else(gaps, pa.scalar(None, text.type), digits)
    if not (as_mask(pc.match_substring_regex(digits, r"^-?\d+$")) | gaps).all():
        return numbers
    if not np.array_equal(digits.cast(pa.float64()), numbers, equal_nan=True):
        return numbers  # a comma or point that was removed marked decimals
    for kind in (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid):
            return from_integers(digits.cast(kind))
    return np.array([word and int(word) for word in digits.to_pylist()], dtype=object)
