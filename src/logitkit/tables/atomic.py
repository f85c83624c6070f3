"""Write a file so that it appears whole or not at all, and never in the place of an input.

Every reader calls `protect`, and every writer goes through `replacing`. So the guard holds however
many calls lie between the two, as in ``fit(formula, read_table(path)).save(path)``.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from logitkit.errors import DataError

PathLike = str | os.PathLike[str]
Content = Literal["data", "model", "report", "export"]

# Only this many of the latest files are remembered, since a service may read new ones for ever.
_REMEMBERED_FILES = 100_000

# Only a table may take the place of an existing file with one of these endings.
_TABLE_ENDINGS = (
    *(".csv", ".tsv", ".parquet", ".xlsx", ".xls", ".ods"),
    *(".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt"),
)

# The real path and the kind of content of each file that this process has read. The key is that
# path in lower case, because some file systems ignore case.
_read: dict[str, tuple[str, Content]] = {}
# The size and time of change of each file that this process has written, by its real path.
_written: dict[str, tuple[int, int]] = {}


def protect(path: PathLike, content: Content = "data") -> None:
    """Record that `path` is an input. Only a model may take the place of a model."""
    real = os.path.realpath(os.path.expanduser(path))
    if os.path.isfile(real):
        _read[real.lower()] = real, content
        _forget_oldest(_read)


def replaces_input(path: PathLike) -> DataError:
    return DataError(f"The output would replace the input {str(path)!r}. Name another file.")


def check_folder(path: PathLike) -> None:
    if not os.path.isdir(os.path.dirname(os.path.realpath(os.path.expanduser(path)))):
        raise DataError(f"Cannot write {str(path)!r}: its folder does not exist.")


def check_target(path: PathLike, content: Content | None = None) -> None:
    """Refuse to write `content` at `path` if that would destroy an input, or cannot be done."""
    check_folder(path)
    target = os.path.realpath(os.path.expanduser(path))
    if not os.path.isfile(target):
        return
    # Permissions are checked here, because renaming over a file would ignore them.
    if not os.access(target, os.W_OK):
        raise DataError(f"Cannot write {str(path)!r}: it is read-only.")
    source, held = _read.get(target.lower(), ("", None))
    is_input = os.path.exists(source) and os.path.samefile(source, target)
    # An input may be replaced if this process wrote it and nobody has changed it since.
    is_own_result = held == "data" and _written.get(target) == _stamp(target)
    if is_input and not is_own_result and not held == content == "model":
        raise replaces_input(path)
    # An existing table is protected even if this process did not read it, since another library or
    # an earlier process may have read it to fit the model.
    is_table = target.lower().endswith(_TABLE_ENDINGS) and os.path.getsize(target)
    if is_table and content not in (None, "data"):
        raise DataError(f"The {content} would replace the table {str(path)!r}. Name another file.")


@contextmanager
def replacing(path: PathLike, content: Content | None = None) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block ends without error."""
    given = Path(path).expanduser()
    try:
        if given.exists() and not given.is_file():
            yield given  # a pipe or device, such as /dev/stdout, must not be replaced
            return
        check_target(path, content)
        target = given.resolve()
        scratch = target.with_name(f".logitkit-{secrets.token_hex(6)}{target.suffix}")
        try:
            scratch.touch(exist_ok=False)
            yield scratch
            # The target is checked again, since the caller's `with` block may have read the file as
            # an input.
            check_target(path, content)
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
            _written[str(target)] = _stamp(target)
            _forget_oldest(_written)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error


def _stamp(path: PathLike) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def _forget_oldest(files: dict[str, tuple[str, Content]] | dict[str, tuple[int, int]]) -> None:
    if len(files) > _REMEMBERED_FILES:
        for name in list(files)[: _REMEMBERED_FILES // 2]:
            files.pop(name, None)
