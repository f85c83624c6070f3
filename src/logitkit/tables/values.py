"""The filled cells of one column, with the row that each came from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitkit.arrays import Mask
from logitkit.errors import DataError
from logitkit.tables.options import option
from logitkit.text import plural, preview

# More spellings than this are not ways of writing a missing value.
_MOST_ADVISED = 10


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
        return f"{_shortened(self.text[at].as_py())!r} in row {self.rows[at]}"

    def strays_error(self, strays: Mask, kind: str) -> DataError:
        """Build the error for spellings that do not belong in a column of `kind`."""
        words = self.text.filter(strays)[: _MOST_ADVISED + 1].to_pylist()
        count = int(self.counts[strays].sum())
        shown = preview([_shortened(word) for word in self.text.filter(strays).to_pylist()])
        extent = f" ({plural(count, 'such row')}: {shown})" if count > 1 else ""
        is_few = len(words) <= _MOST_ADVISED
        as_missing = f"pass {option('na', words)} if it means missing, " if is_few else ""
        return DataError(
            f"Column {self.column!r} holds {kind}, but has {self.first(strays)}{extent}. Correct "
            f"or delete that row, {as_missing}or pass "
            f"{option('text', self.column)} if the column holds categories."
        )


def _shortened(word: str) -> str:
    return word if len(word) <= 60 else f"{word[:60]}..."


def as_mask(flags: pa.Array) -> Mask:
    """Convert Arrow booleans to NumPy's, with null as false."""
    return np.asarray(flags.fill_null(False), dtype=bool)


def matches(text: pa.Array, pattern: str) -> Mask:
    """Mark the entries of `text` that are `pattern` from end to end."""
    return as_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def among(text: pa.Array, spellings: Any) -> Mask:
    """Mark the entries of `text` that are in the collection `spellings`."""
    return as_mask(pc.is_in(text, pa.array(list(spellings), text.type)))
