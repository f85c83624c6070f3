"""Write a file so that it appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from logitkit.errors import DataError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block ends without error."""
    given = Path(path).expanduser()
    try:
        if given.exists() and not given.is_file():
            yield given  # a pipe or device, such as /dev/stdout, must not be replaced
            return
        target = given.resolve()
        scratch = target.with_name(f".logitkit-{secrets.token_hex(6)}{target.suffix}")
        try:
            scratch.touch(exist_ok=False)
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error
