"""What the reader of each file format yields."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.tables.options import ColumnRequest

if TYPE_CHECKING:
    import pyarrow as pa

# The key in a frame's `attrs` of the columns that held row names in its file.
ROW_NAMES = "logitkit row names"
CHUNK_ROWS = 131_072
_CHUNK_CELLS = 8_000_000


@dataclass(frozen=True)
class FileChunk:
    """Some rows of a file: the wanted columns, converted, and if asked for, all as written.

    `from_csv` says that the text in `original` was in a CSV or TSV file already.
    """

    frame: pd.DataFrame
    original: "pa.Table | None"
    from_csv: bool = False
    percentages: tuple[str, ...] = ()  # the columns in which 12% was read as 0.12


class Section(NamedTuple):
    """Some row groups of a Parquet file, which can be read without the rest."""

    rows_before: int
    groups: range


def make_frame(
    names: Collection[str],
    read: Callable[[str], Any],
    rows: int,
    wanted: ColumnRequest,
    row_names: Collection[str] = (),
) -> pd.DataFrame:
    """Build a frame by calling `read` for each of `names` that is not to be ignored."""
    columns = {
        name: np.full(rows, np.nan) if wanted.ignores(name) else read(name) for name in names
    }
    frame = pd.DataFrame(columns, index=pd.RangeIndex(rows), copy=False)
    if wanted.row_names and (kept := [name for name in row_names if name in columns]):
        frame.attrs[ROW_NAMES] = kept
    return frame


def bounded_rows(size: int | None, columns: int) -> int | None:
    """Shorten the chunks of a wide table, so that its width cannot fill the memory."""
    return size and max(min(size, _CHUNK_CELLS // max(columns, 1)), 1)
