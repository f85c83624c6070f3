"""Notice a row of totals among the data, by its label or by its sums."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logitkit.errors import DataError
from logitkit.tables.options import option

FOOTER_ROWS = 3
_TOTAL = re.compile(
    r"(?i)((grand|sub|overall)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal|somme|suma|合计|合計)"
    r"\s*(\(.*\))?\s*:?"
)
SUBTOTAL_ROWS = 10_000
_MENTIONS_TOTAL = r"(?i)\b(sub|zwischen)?(total[es]?|sum(me|a)?|gesamt|totaal|somme)\b|[合小][计計]"
# These are common levels too, so they count only in a row that has gaps.
_AVERAGE = re.compile(r"(?i)(average|mean|median):?")


def check_labels(
    columns: Sequence[pa.ChunkedArray],
    header: Sequence[str],
    rows: pa.ChunkedArray,
    levels: Collection[object],
) -> None:
    """Refuse a row near the end whose first word is like Total, unless that is a level."""
    for at in range(max(len(rows) - FOOTER_ROWS, 1), len(rows)):
        cells: list[str] = [column[at].as_py() for column in columns]
        position = next((i for i, cell in enumerate(cells) if any(map(str.isalpha, cell))), None)
        if position is None:
            continue
        label = cells[position].strip()
        has_gaps = any(
            name.strip() and not cell.strip() for name, cell in zip(header, cells, strict=True)
        )
        sums_up = _TOTAL.fullmatch(label) or (has_gaps and _AVERAGE.fullmatch(label))
        is_level = label in levels or pc.index(columns[position], cells[position]).as_py() < at
        if sums_up and not is_level:
            evidence = f"column {header[position].strip()!r} says {label!r}"
            raise _totals_error(rows[at].as_py(), evidence, len(rows) - at)


def first_labelled_row(chunk: pa.Table, width: int, rows: str) -> int | None:
    """Return the number of the first row near the top that has a word like Total at its left."""
    head = chunk.slice(0, SUBTOTAL_ROWS)
    marks = (pc.match_substring_regex(cells, _MENTIONS_TOTAL) for cells in head.columns[:width][:5])
    found = [at for mark in marks if (at := pc.index(mark, True).as_py()) >= 0]
    return head[rows][min(found)].as_py() if found else None


def check_subtotal(frame: pd.DataFrame, at: int, row: int) -> None:
    """Refuse a labelled row that mostly sums the rows above it or, if it is first, those below."""
    numbers = frame.select_dtypes("number").astype(float)
    own, others = numbers.iloc[at].fillna(0), numbers.iloc[:at] if at else numbers.iloc[1:]
    with np.errstate(over="ignore", invalid="ignore"):
        is_sum = np.isclose(others.sum(), own, rtol=1e-6, atol=0) & (own != 0)
    is_sum &= others.fillna(0).ne(0).sum() > 1
    if is_sum.any() and 2 * is_sum.sum() >= (own != 0).sum():
        name = own.index[int(is_sum.argmax())]
        raise DataError(
            f"Row {row} looks like a row of totals: it is labelled so, and in column "
            f"{name!r} it is the sum of the rows {'above' if at else 'below'}. Delete "
            f"all such rows, or pass {option('skip_footer', 0)} if it is data."
        )


class RunningSums:
    """Notices a last row that has no label but is the sum of the rows above it."""

    def __init__(self) -> None:
        self._sums: dict[object, float] = {}
        self._terms: dict[object, int] = {}

    def add(self, frame: pd.DataFrame) -> None:
        """Add the numeric columns of one chunk."""
        for name, column in frame.items():
            if column.dtype.kind in "iuf":
                values = column.to_numpy(np.float64, na_value=np.nan)
                values = values[np.isfinite(values)]
                with np.errstate(over="ignore", invalid="ignore"):
                    total = float(values.sum(dtype=np.float64))
                self._sums[name] = self._sums.get(name, 0.0) + total
                self._terms[name] = self._terms.get(name, 0) + int(np.count_nonzero(values))

    def check(self, last: pd.DataFrame, row: int) -> None:
        """Refuse `last`, the final row added, if each of its numbers is half its column's sum."""
        ends = last.select_dtypes("number").iloc[0].dropna().to_dict()
        names = [name for name, end in ends.items() if end]
        if not all(abs(self._sums[name] / float(ends[name]) - 2) < 1e-6 for name in names):
            return
        # Among a few small numbers, one can be the sum of the others by chance.
        terms = sum(self._terms[name] - 1 for name in names)
        if terms >= (4 if last.isna().to_numpy().any() else 8):
            raise _totals_error(row, f"in column {names[0]!r} it is the sum of the rest", 1)


def _totals_error(row: int, evidence: str, footer_rows: int) -> DataError:
    return DataError(
        f"Row {row} looks like a row of totals: {evidence}. Pass "
        f"{option('skip_footer', footer_rows)} to leave it out, or {option('skip_footer', 0)} "
        "if it is data."
    )
