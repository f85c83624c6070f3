"""What the reader of each file format yields."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

CHUNK_ROWS = 131_072
_CHUNK_CELLS = 8_000_000


@dataclass(frozen=True)
class Chunk:
    """Some rows of a file: the wanted columns, converted, and if asked for, all as written.

    `from_csv` says that the text in `original` was in a CSV or TSV file already.
    """

    frame: pd.DataFrame
    original: pa.Table | None
    from_csv: bool = False
    percentages: tuple[str, ...] = ()  # the columns in which 12% was read as 0.12


class Section(NamedTuple):
    """Some row groups of a Parquet file, which can be read without the rest."""

    rows_before: int
    groups: range


def bounded_rows(size: int | None, columns: int) -> int | None:
    """Shorten the chunks of a wide table, so that its width cannot fill the memory."""
    return size and max(min(size, _CHUNK_CELLS // max(columns, 1)), 1)
