"""The `logitkit` command. Results go to standard output, and everything else to standard error."""

import atexit
import gc
import os
import sys
import warnings
from typing import Any, NoReturn

from logitkit.errors import LogitkitError, LogitkitWarning
from logitkit.text import Spelling, printable

# The exit status for any error, which is also Typer's for a wrong flag.
BAD_INPUT = 2
# Garbage is collected after this many new objects. At Python's default, the collector goes through
# the objects of the imported libraries hundreds of times while they load, and frees almost nothing.
_OBJECTS_PER_COLLECTION = 50_000


def main() -> None:
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)  # the system takes the memory back faster than the collector does
    try:
        _run()
    finally:
        gc.set_threshold(*thresholds)


def _run() -> None:
    from logitkit.cli.app import app

    Spelling.as_flags = True
    if sys.stdout is None:
        _fail("Standard output is closed.")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with warnings.catch_warnings():
        warnings.simplefilter("default", LogitkitWarning)
        warnings.showwarning = _show_warning
        try:
            try:
                app(prog_name="logitkit")
            finally:
                sys.stdout.flush()  # or a failure would surface at exit, too late to report
        except LogitkitError as error:
            _fail(str(error))
        except OSError as error:
            # What is still buffered must not fail again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):  # a reader such as `head` has had enough
                what = f"use {error.filename!r}" if error.filename else "write the output"
                _fail(f"Cannot {what}: {error.strerror or error}.")
        finally:
            Spelling.as_flags = Spelling.in_single_quotes = False


def _fail(message: str) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(BAD_INPUT)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"Warning: {printable(str(message))}", file=sys.stderr)
