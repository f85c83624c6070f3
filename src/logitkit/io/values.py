"""The filled cells of one column, with the row that each came from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitkit.arrays import Mask
from logitkit.errors import DataError
from logitkit.io.options import option
from logitkit.text import plural, preview


@dataclass(frozen=True)
class Values:
    """The distinct spellings in a column, so that work on text is done once for each.

    `counts` says how many cells have each spelling, and `rows` where the first of them is.
    """

    column: str
    text: pa.Array
    counts: NDArray[np.int64]
    rows: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.text)

    def only(self, mask: Mask) -> "Values":
        """Keep the spellings that `mask` marks."""
        return Values(self.column, self.text.filter(mask), self.counts[mask], self.rows[mask])

    def first(self, mask: Mask) -> str:
        """Name the first marked spelling and its row, for a message."""
        at = int(np.argmax(mask))
        return f"{self.text[at].as_py()[:60]!r} in row {self.rows[at]}"

    def strays_error(self, strays: Mask, kind: str) -> DataError:
        """Build the error for spellings that do not belong in a column of `kind`."""
        words = [word[:60] for word in self.text.filter(strays).to_pylist()]
        count = int(self.counts[strays].sum())
        extent = f" ({plural(count, 'such row')}: {preview(words)})" if count > 1 else ""
        return DataError(
            f"Column {self.column!r} holds {kind}, but has {self.first(strays)}{extent}. Correct "
            f"or delete that row, pass {option('na', words[0])} if it means missing, or pass "
            f"{option('text', self.column)} if the column holds categories."
        )


def as_mask(flags: pa.Array) -> Mask:
    """Convert Arrow booleans to NumPy's, with null as false."""
    return np.asarray(flags.fill_null(False), dtype=bool)


def matches(text: pa.Array, pattern: str) -> Mask:
    """Mark the entries of `text` that are `pattern` from end to end."""
    return as_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def among(text: pa.Array, spellings: Any) -> Mask:
    """Mark the entries of `text` that are in the collection `spellings`."""
    return as_mask(pc.is_in(text, pa.array(list(spellings), text.type)))
