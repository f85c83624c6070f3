"""Read the files of a scan as chunks, and notice if one changes between reads."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from logitkit.errors import DataError
from logitkit.formula.expression import Level
from logitkit.io.chunks import CHUNK_ROWS, Section
from logitkit.io.files import describe, read_chunks
from logitkit.io.lazy import Scan
from logitkit.io.options import ReadOptions, Wanted, supplied_elsewhere
from logitkit.io.parquet import parquet_sections
from logitkit.sources.chunks import Chunks, Piece
from logitkit.sources.on_dask import DaskChunks, literal
from logitkit.streaming.folders import folder_values
from logitkit.text import preview

# A larger Parquet file is shared out among threads or workers, in sections of this many rows.
WHOLE_FILE_BYTES = 100_000_000
SECTION_ROWS = 1_000_000
_HEAD_ROWS = 1_000
# The key in a frame's `attrs` of the columns that its file gives as percentages.
PERCENTAGES = "logitkit percentages"


def file_chunks(scan: Scan, wanted: Wanted) -> tuple[Chunks, list[str]]:
    """Return the files as chunks that are frames, and the columns that those have."""
    columns = list(dict.fromkeys((*wanted.columns, *wanted.excluded)))
    constants = folder_values(scan._paths, columns, scan._options.text)
    wanted, options = supplied_elsewhere(constants[0], wanted, scan._options)
    if wanted.others:
        head = next(read_chunks(scan._paths[0], wanted, options, _HEAD_ROWS))
        columns = list(dict.fromkeys([*head.frame.columns, *constants[0]]))
    parts: list[_FilePart] = []
    for path, own in zip(scan._paths, constants, strict=True):
        stamp = _stamp(path)
        for section in _sections(path, size=stamp[0]):
            parts.append(_FilePart(path, section, stamp, len(parts), wanted, options, columns, own))
    if scan._client is None:
        return Chunks(parts), columns
    return DaskChunks([literal(part) for part in parts], client=scan._client), columns


@dataclass(frozen=True)
class _FilePart:
    path: str
    section: Section | None
    stamp: tuple[int, int]
    place: int
    wanted: Wanted
    options: ReadOptions
    columns: list[str]
    constants: dict[str, Level]  # from the names of its folders, for columns that it lacks

    def __iter__(self) -> Iterator[Piece]:
        self._check_unchanged()
        done = self.section.rows_before if self.section else 0
        chunks = read_chunks(self.path, self.wanted, self.options, CHUNK_ROWS, section=self.section)
        for number, chunk in enumerate(chunks):
            if len(frame := chunk.frame):
                for name in self.constants.keys() - set(frame.columns):
                    frame[name] = self.constants[name]
                self._check_columns(frame.columns.tolist())
                if chunk.percentages:
                    frame.attrs[PERCENTAGES] = chunk.percentages
                origin = describe(self.path) + (f", after its first {done:,} rows" if done else "")
                yield Piece(frame, origin, self.place, number)
                done += len(frame)
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise DataError(
                f"{describe(self.path)} has changed since the fit began. Files are read several "
                "times, the last for standard errors. Fit again once it is no longer being written."
            )

    def _check_columns(self, found: list[str]) -> None:
        if differing := set(found).symmetric_difference(self.columns):
            raise DataError(
                f"The model uses every column, but {describe(self.path)} and the first file do not "
                f"both have {preview(sorted(differing))}. List the columns to use in a formula."
            )


def _stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError as error:
        raise DataError(
            f"Cannot read {describe(path)}: {error.strerror}. It must stay in place until the "
            "standard errors are computed, and every worker of a cluster must see it there."
        ) from None
    return status.st_size, status.st_mtime_ns


def _sections(path: str, size: int) -> list[Section] | list[None]:
    if size > WHOLE_FILE_BYTES:
        with suppress(OSError, pa.ArrowException):  # not Parquet, or the reader will report it
            return parquet_sections(path, SECTION_ROWS)
    return [None]
