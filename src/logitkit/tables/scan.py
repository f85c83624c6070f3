"""`scan`: files that are read in chunks as one table, and checked for changes between reads."""

import glob
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from logitkit.errors import DataError
from logitkit.formula.expression import Level
from logitkit.formula.levels import TRUTH, number_of_text
from logitkit.tables.chunks import PERCENTAGES, Chunk, Chunks
from logitkit.tables.deferred import Scan
from logitkit.tables.on_dask import DaskChunks, literal
from logitkit.tables.read import describe, read_chunks
from logitkit.tables.request import (
    CHUNK_ROWS,
    ColumnRequest,
    ReadOptions,
    Section,
    supplied_elsewhere,
)
from logitkit.tables.typed import parquet_sections
from logitkit.text import preview

PathLike = str | os.PathLike[str]

_TEXT_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_TABLE_ENDINGS = (".parquet", ".parq", ".pq", *_TEXT_ENDINGS)


def scan(paths: PathLike | Iterable[PathLike], client: Any = None, **read_options: Any) -> Scan:
    """Name Parquet or CSV files for `fit` or `fit_path` to read in chunks, as one table.

    Args:
        paths: A file, a pattern such as ``"parts/*.parquet"``, a folder, or a list of these.
        client: A `dask.distributed.Client`, whose workers then read the files and keep the rows.
        read_options: As for `read_table`.
    """
    options = ReadOptions.from_keywords(read_options)
    if client is not None and not hasattr(client, "persist"):
        raise DataError(
            f"`client` must be a dask.distributed.Client, not {client!r}. Make one with "
            "Client(address) or Client(cluster)."
        )
    is_list = isinstance(paths, Iterable) and not isinstance(paths, str)
    entries: Any = paths if is_list else [paths]
    files = [file for entry in entries for file in _files_of(entry)]
    if not files:
        raise DataError("The list of files to scan is empty.")
    for file, count in Counter(map(os.path.realpath, files)).items():
        if count > 1:
            raise DataError(
                f"{file!r} is named more than once, so its rows would count twice. Name it once."
            )
    return Scan(tuple(map(os.path.abspath, files)), options, client)


def _files_of(entry: object) -> list[str]:
    if not isinstance(entry, str | os.PathLike):
        raise DataError(
            f"lk.scan takes the paths of files, not {type(entry).__name__}. Pass a table in "
            "memory, or a Dask collection, straight to lk.fit."
        )
    name = os.path.expanduser(entry)
    if os.path.isfile(name):
        return [name]
    if os.path.isdir(name):
        return _tables_in(name)
    if name == "-" or os.path.exists(name):
        raise DataError(
            f"A streamed fit reads its files several times, which {name!r} does not allow. "
            "Save the data to a file first."
        )
    if not (found := sorted(glob.glob(name, recursive=True))):
        raise DataError(f"No file matches {name!r}. Check the path.")
    # A pattern with ** lists each folder as well as the files in it.
    return list(dict.fromkeys(file for match in found for file in _files_of(match)))


def _tables_in(folder: str) -> list[str]:
    """List the tables at any depth, apart from what Spark and others leave under . and _ names."""
    files = sorted(
        str(path)
        for path in Path(folder).rglob("*")
        if path.name.lower().endswith(_TABLE_ENDINGS)
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    )
    if not files:
        raise DataError(
            f"The folder {folder!r} has no Parquet, CSV or TSV files. If yours have other "
            f"endings, give a pattern such as {os.path.join(folder, '*.txt')!r}."
        )
    text = [file for file in files if file.lower().endswith(_TEXT_ENDINGS)]
    if 0 < len(text) < len(files):
        raise DataError(
            f"The folder {folder!r} has both Parquet files and text files such as {text[0]!r}. "
            f"Say which to read, with a pattern such as {os.path.join(folder, '*.parquet')!r}."
        )
    return files


# A larger Parquet file is shared out among threads or workers, in sections of this many rows.
WHOLE_FILE_BYTES = 100_000_000
SECTION_ROWS = 1_000_000
_HEAD_ROWS = 1_000


def file_chunks(scan: Scan, wanted: ColumnRequest) -> tuple[Chunks, list[str]]:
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
    wanted: ColumnRequest
    options: ReadOptions
    columns: list[str]
    constants: dict[str, Level]  # from the names of its folders, for columns that it lacks

    def __iter__(self) -> Iterator[Chunk]:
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
                yield Chunk(frame, origin, self.place, number)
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


_MISSING = "__HIVE_DEFAULT_PARTITION__"


def folder_text(path: str) -> dict[str, str | None]:
    """Return the columns that the folders of `path` name, with None for a missing value."""
    pairs = (part.partition("=") for part in Path(path).parent.parts)
    return {
        unquote(key): None if value == _MISSING else unquote(value)
        for key, sign, value in pairs
        if sign
    }


def folder_values(
    paths: Sequence[str], names: Collection[str], text: Collection[str]
) -> list[dict[str, Level]]:
    """For each path, the value of each of `names` that every path has a folder for."""
    found = [folder_text(path) for path in paths]
    values = {
        name: _typed({word for one in found if (word := one[name]) is not None}, name in text)
        for name in names
        if all(name in one for one in found)
    }
    return [
        {name: nan if (word := one[name]) is None else values[name][word] for name in values}
        for one in found
    ]


def _typed(spellings: set[str], is_text: bool) -> dict[str, Level]:
    """Read them all as truth values or as numbers if they all are. Codes such as 007 are text."""
    if not is_text and all(word.lower() in TRUTH for word in spellings):
        return {word: TRUTH[word.lower()] for word in spellings}
    numbers: dict[str, Level] = {
        word: number
        for word in spellings
        if (number := number_of_text(word)) is not None and not re.match(r"0\d", word)
    }
    if not is_text and len(numbers) == len(spellings):
        return numbers
    return {word: word for word in spellings}
