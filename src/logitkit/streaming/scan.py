"""`scan`, which names the files of a table without reading them."""

import glob
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from logitkit.errors import DataError
from logitkit.io.lazy import Scan
from logitkit.io.options import ReadOptions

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
