"""The `logitkit` command. Results go to standard output, and everything else to standard error."""

import os
import sys
import warnings
from typing import Any

from logitkit.errors import LogitkitError, LogitkitWarning
from logitkit.text import printable

BAD_INPUT = 2


def main() -> None:
    from logitkit.cli.app import app

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with warnings.catch_warnings():
        warnings.simplefilter("default", LogitkitWarning)
        warnings.showwarning = _show_warning
        try:
            app(prog_name="logitkit")
        except LogitkitError as error:
            print(f"Error: {_for_the_shell(str(error))}", file=sys.stderr)
            sys.exit(BAD_INPUT)
        except BrokenPipeError:  # the reader, such as `head`, has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"Warning: {_for_the_shell(str(message))}", file=sys.stderr)


def _for_the_shell(text: str) -> str:
    from logitkit.cli.phrases import with_flags

    return printable(with_flags(text))
