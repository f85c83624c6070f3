"""Notice a predictor that was not asked for by name, and only numbers the rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from logitkit.errors import DataError
from logitkit.lazy import pd

if TYPE_CHECKING:
    from logitkit.formula import Formula

# Below this many rows, a measurement may well count 1, 2, 3, ... as row numbers do.
FEWEST_NUMBERED_ROWS = 50
# A response is taken for sorted only if its runs of equal labels are this long on average.
SHORTEST_RUN = 10


def refuse_leaking_row_numbers(
    frame: pd.DataFrame, columns: Sequence[Any], formula: Formula | None, response: Any
) -> None:
    """In a table that is sorted by its response, the number of the row gives the response away.

    `columns` are those that ``.`` stands for, or all the predictors if there is no formula.
    """
    if len(columns) < 2 or len(frame) < FEWEST_NUMBERED_ROWS or not _is_sorted(response):
        return
    from logitkit.formula.identifiers import identifier_advice

    named = set(formula.variables if formula else ())
    if name := _counting_column(frame, (one for one in columns if one not in named)):
        raise DataError(
            f"Column {name!r} numbers the rows, which are sorted by the response, so it would give "
            f"the response away. {identifier_advice(name, formula is not None)}"
        )


def _is_sorted(response: Any) -> bool:
    """Whether there are several labels, each in one long run of rows."""
    # The first rows show that nearly every response is unsorted, which saves reading the rest.
    for part in (response[:FEWEST_NUMBERED_ROWS], response):
        try:
            codes, labels = pd.factorize(part)
        # Labels such as lists cannot be hashed. They are refused later, when the classes are found.
        except TypeError:
            return False
        if (np.diff(codes[codes >= 0]) < 0).any():
            return False
    return 2 <= len(labels) <= len(response) // SHORTEST_RUN


def _counting_column(frame: pd.DataFrame, names: Iterable[Any]) -> str | None:
    from logitkit.formula.identifiers import names_time

    wanted = set(map(str, names))
    for label, column in frame.items():
        if (name := str(label)) not in wanted or column.dtype.kind not in "iuf" or names_time(name):
            continue
        steps = np.diff(column.to_numpy(np.float64, na_value=np.nan))
        if steps.min() >= 1 and np.median(steps) == 1:
            return name
    return None
