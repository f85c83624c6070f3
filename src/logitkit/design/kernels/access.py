"""How a kernel reaches the values of a view."""

from typing import Any

import numpy as np

from logitkit.design.kernels.compiler import elementwise, pointer


@elementwise
def row_at(dense: Any, row: int) -> Any:
    return pointer(dense.addresses[0] + row * dense.row_stride, dense.witness)


@elementwise
def column_at(dense: Any, column: int, start: int) -> Any:
    return pointer(dense.addresses[column] + start * dense.witness.itemsize, dense.witness)


@elementwise
def companions(row: int, count: int) -> tuple[int, int, int]:
    """Three rows to read along with `row`, which stands in for any that are past the end.

    They are a quarter of a tile apart: memory delivers four distant streams faster than one.
    """
    gap = (count + 3) // 4
    first, second, third = row + gap, row + 2 * gap, row + 3 * gap
    return (
        first if first < count else row,
        second if second < count else row,
        third if third < count else row,
    )


@elementwise
def stored(data: Any, entry: Any) -> Any:
    if data is None:
        return 1.0
    return np.float64(data[entry])
