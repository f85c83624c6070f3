"""The rows that a measurement yields. The page has a table for each group of them."""

from collections.abc import Callable, Iterator
from typing import Any

Row = dict[str, Any]
Rows = Iterator[Row]

# The groups that the measurements of several files share.
TIME = "Time"
RELATIVE = "Time / that of a simpler fit"
CHANGE = "Largest change of a coefficient, in standard errors"
GROWTH = "Time / that for a tenth of the rows"
MEMORY = "Extra memory / input"


def collect(check: Callable[[float], Rows], scale: float) -> list[Row]:
    return list(check(scale))


def row(group: str, title: str, value: float, unit: str = "", detail: str = "") -> Row:
    return {"group": group, "title": title, "value": float(value), "unit": unit, "detail": detail}


def time_ratio(group: str, title: str, top: float, bottom: float, note: str = "") -> Row:
    """Return the row for `top` seconds over `bottom` seconds."""
    detail = f"{top:.3g} s / {bottom:.3g} s" + (f"; {note}" if note else "")
    return row(group, title, top / bottom, "×", detail)
