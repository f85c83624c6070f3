"""Set some rows aside for testing."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from logitkit.alignment import require_aligned
from logitkit.arrays import Integers, Mask
from logitkit.errors import DataError, require_count, require_number
from logitkit.problem.inputs import is_table, per_row
from logitkit.tables.read import as_frame
from logitkit.tables.request import ColumnRequest
from logitkit.text import plural


def split(data: Any, y: Any, *, test_size: float = 0.25, seed: int = 0) -> tuple[Any, ...]:
    """Divide rows at random into a training and a test part, each with its share of every class.

    ``split(table, "y")`` returns ``train, test``, and ``split(X, y)`` returns ``X_train, X_test,
    y_train, y_test``. Rows keep their order. A class of two or more rows is in both parts.

    Args:
        data: A table or `X`. A pandas, polars or Arrow table keeps its type; any other table
            becomes a pandas frame.
        y: The labels, or the name of their column.
        test_size: The share of the rows to set aside.
        seed: The same seed gives the same parts.
    """
    require_number("test_size", test_size, 0, 1, above=True)
    require_count("seed", seed, 0)
    if isinstance(y, str) and not is_table(data):
        raise DataError(f"X has no column names, so {y!r} cannot be looked up. Pass the values.")
    require_aligned({"X": data, "y": y})
    name = y if isinstance(y, str) else None
    if sp.issparse(data):
        data = data.tocsr()
    elif not hasattr(data, "shape"):
        wanted = ColumnRequest((name,) if name else (), others=True, response=name, row_names=True)
        data = as_frame(data, wanted) if is_table(data) else np.asarray(data)
    given = y if name is None else as_frame(data, ColumnRequest((name,)))[name]
    labels = per_row("The response", given, data.shape[0] if data.shape else 1)
    if labels.ndim != 1:
        raise DataError(f"The response must be one column, but its shape is {labels.shape}.")

    classes = pd.factorize(labels, use_na_sentinel=False)[0]
    is_test = _test_rows(classes, test_size, np.random.default_rng(seed))
    if test_size == 1 or not is_test.any():
        raise DataError(
            f"These {plural(len(labels), 'row')} cannot be split: `test_size` must be below 1, and "
            "the response must hold classes, of which some occur more than once."
        )
    wholes = [data] if name is not None else [data, y if isinstance(y, pd.Series) else labels]
    parts = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    return tuple(_take(whole, rows) for whole in wholes for rows in parts)


def _test_rows(classes: Integers, share: float, rng: np.random.Generator) -> Mask:
    sizes = np.bincount(classes)
    # Rounding the running total keeps both each class and the whole within a row of its share.
    quotas = np.diff(np.round(np.cumsum(sizes) * share), prepend=0)
    quotas = np.minimum(np.maximum(quotas, 1), sizes - 1)
    shuffled = rng.permutation(len(classes))
    order = shuffled[np.argsort(classes[shuffled], kind="stable")]
    is_test = np.empty(len(classes), bool)
    is_test[order] = np.arange(len(classes)) < np.repeat(np.cumsum(sizes) - sizes + quotas, sizes)
    return is_test


def _take(whole: Any, rows: Integers) -> Any:
    is_indexed_by_column = isinstance(whole, pd.DataFrame | pd.Series) or hasattr(whole, "num_rows")
    return whole.take(rows) if is_indexed_by_column else whole[rows]
