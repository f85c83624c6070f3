"""`scan`: files that are read in chunks as one table, and checked for changes between reads."""

import glob
import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from logitkit.errors import DataError
from logitkit.tables.atomic import PathLike, protect
from logitkit.tables.chunks import PERCENTAGES, Chunk, Chunks
from logitkit.tables.deferred import Scan
from logitkit.tables.memory import with_all_digits
from logitkit.tables.on_dask import DaskChunks, literal
from logitkit.tables.read import Constants, describe, read_chunks
from logitkit.tables.request import CHUNK_ROWS, ColumnRequest, FileChunk, ReadOptions
from logitkit.tables.values import codes_among, matches, parse_plain
from logitkit.text import Spelling, preview

# The endings of the text tables that are found in a folder.
_TEXT_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
# The endings of all the tables that are found in a folder.
_TABLE_ENDINGS = (".parquet", ".parq", ".pq", *_TEXT_ENDINGS)
# A Parquet file larger than this is cut into sections, to be shared among threads or workers.
WHOLE_FILE_BYTES = 100_000_000
# A section is a run of row groups with at least this many rows.
SECTION_ROWS = 1_000_000
# The columns of a scan are learned from this many rows of its first file.
_HEAD_ROWS = 1_000


def scan(paths: PathLike | Iterable[PathLike], client: Any = None, **read_options: Any) -> Scan:
    """Name Parquet or CSV files for `fit` or `fit_path` to read in chunks, as one table.

    A folder means the Parquet, CSV and TSV files in it at any depth, except under names that start
    with ``.`` or ``_``. A folder such as ``year=2024`` supplies a column if the formula or an
    option names it, but the formula's ``.`` leaves that column out. A file that is damaged,
    disagrees with the others about a column, or changes between reads is an error.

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
    entries: Any = paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not (files := [file for entry in entries for file in _files_of(entry)]):
        raise DataError("The list of files to scan is empty.")
    for file, count in Counter(map(os.path.realpath, files)).items():
        # The file is marked as an input here, because a cluster's workers may do all the reading,
        # and this process would then not know that it must not overwrite the file.
        protect(file)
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


def file_chunks(scan: Scan, wanted: ColumnRequest) -> tuple[Chunks, list[str]]:
    """Return the files as chunks that are frames, and the columns that those have."""
    columns, options = list(dict.fromkeys((*wanted.columns, *wanted.excluded))), scan._options
    constants = _folder_columns(scan._paths, columns, options.text)
    if wanted.others:
        head = read_chunks(scan._paths[0], wanted, options, _HEAD_ROWS, constants=constants[0])
        columns = next(head).frame.columns.tolist()
    parts: list[_FilePart] = []
    for path, own in zip(scan._paths, constants, strict=True):
        stamp = _stamp(path)
        for before, groups in _row_groups(path) if stamp[0] > WHOLE_FILE_BYTES else [(0, None)]:
            read = partial(read_chunks, path, wanted, options, CHUNK_ROWS, False, groups, own)
            parts.append(_FilePart(path, read, before, stamp, len(parts), columns))
    if scan._client is None:
        return Chunks(parts), columns
    return DaskChunks([literal(part) for part in parts], client=scan._client), columns


@dataclass(frozen=True)
class _FilePart:
    path: str
    read: Callable[[], Iterator[FileChunk]]
    rows_before: int
    stamp: tuple[int, int]
    place: int
    columns: list[str]
    as_flags: bool = field(default_factory=lambda: Spelling.as_flags)

    def __iter__(self) -> Iterator[Chunk]:
        Spelling.as_flags = self.as_flags  # a Dask worker must spell options as its client does
        _stamp(self.path, self.stamp)
        done, name = self.rows_before, describe(self.path)
        for number, (frame, _, _, percentages, *_) in enumerate(self.read()):
            if not len(frame):
                continue
            if differing := set(frame.columns).symmetric_difference(self.columns):
                raise DataError(
                    f"The model uses every column, but {name} and the first file do not both have "
                    f"{preview(sorted(differing))}. List the columns to use in a formula."
                )
            if percentages:
                frame.attrs[PERCENTAGES] = percentages
            origin = f"{name}, after its first {done:,} rows" if done else name
            yield Chunk(frame, origin, self.place, number)
            done += len(frame)
        _stamp(self.path, self.stamp)


def _stamp(path: str, before: tuple[int, int] | None = None) -> tuple[int, int]:
    """Return a file's size and time of change. Raise if they differ from those in `before`."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise DataError(
            f"Cannot read {describe(path)}: {error.strerror}. It must stay in place until the "
            "standard errors are computed, and every worker of a cluster must see it there."
        ) from None
    if before not in (None, stamp := (status.st_size, status.st_mtime_ns)):
        raise DataError(
            f"{describe(path)} has changed since the fit began. Files are read several times, the "
            "last for standard errors. Fit again once it is no longer being written."
        )
    return stamp


def _row_groups(path: str) -> list[tuple[int, range | None]]:
    """Cut a Parquet file into runs of row groups, each with the number of rows before it."""
    import pyarrow.parquet

    try:
        about = pyarrow.parquet.read_metadata(path)
    # Either the file is not Parquet, or it is damaged and the reader will report that.
    except (OSError, pa.ArrowException):
        return [(0, None)]
    before = [0, *accumulate(about.row_group(at).num_rows for at in range(about.num_row_groups))]
    cuts = [0]
    while cuts[-1] < about.num_row_groups:
        cuts.append(min(bisect_left(before, before[cuts[-1]] + SECTION_ROWS), len(before) - 1))
    return [(before[start], range(start, stop)) for start, stop in pairwise(cuts)]


def folders_below(
    root: str, paths: Sequence[str], wanted: ColumnRequest, options: ReadOptions
) -> list[Constants]:
    """Read folders such as ``year=2024/``: those below `root`, and any that `wanted` names."""
    fixed, first = _folder_text(os.path.join(root, "file")), _folder_text(paths[0])
    names = [name for name in first if name in wanted.columns or fixed.get(name, "") != first[name]]
    labels = [name for name, levels in wanted.levels.items() if isinstance(levels[0], str)]
    return _folder_columns(paths, names, [*options.text, *labels])


def _folder_text(path: str) -> dict[str, str | None]:
    """Return the columns that the Hive folders of `path` name, with None for a missing value."""
    path = Path(os.path.abspath(path)).as_posix()
    if not (names := [unquote(name) for name in re.findall(r"/([^/=]+)=[^/]*(?=/)", path)]):
        return {}
    from pyarrow import dataset

    folders = dataset.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
    found = dataset.get_partition_keys(folders.parse(path))
    return {name: found[name] for name in names}


def _folder_columns(paths: Sequence[str], names: list[str], text: Sequence[str]) -> list[Constants]:
    """Read each path's values of `names` from its folders, skipping a name that any path lacks.

    A column holds truth values or numbers if all its folders do. Codes such as 007 are text.
    """
    found, columns = [_folder_text(path) for path in paths], {}
    for name in set(names).intersection(*found):
        words = pa.array({one[name] for one in found} - {None}, pa.string())
        values, numbers = words.to_pylist(), parse_plain(words)
        is_number = numbers is not None and (np.isfinite(numbers) & ~codes_among(words)).all()
        if name not in text and matches(words, "(?i)true|false").all():
            values = matches(words, "(?i)true").tolist()
        elif name not in text and numbers is not None and is_number:
            values = with_all_digits(numbers, words).tolist()
        columns[name] = {None: np.nan} | dict(zip(words.to_pylist(), values, strict=True))
    return [{n: (one[n], columns[n][one[n]]) for n in names if n in columns} for one in found]
