"""The errors and warnings that logitkit raises."""

import math
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

from logitkit.text import as_given, closest, option, preview


class LogitkitError(Exception):
    """The base of every error that logitkit raises on purpose."""


class DataError(LogitkitError, ValueError):
    """The data, a formula, an option or a model file cannot be used as given."""

    column: str | None = None  # the one column of a file that could not be read, if that is all


class UnknownOptionError(DataError, TypeError):
    """A keyword that is no option, for which Python's own functions raise `TypeError`."""


class UnavailableError(LogitkitError):
    """The quantity asked for is not defined for this model, or cannot be had here."""


class LogitkitWarning(UserWarning):
    """The base of every warning that logitkit gives."""


class SeparationWarning(LogitkitWarning):
    """The classes are separated, so the likelihood has no finite maximum."""


class ConvergenceWarning(LogitkitWarning):
    """The solver stopped short of the optimum."""


class DataWarning(LogitkitWarning):
    """The result is valid, but something about the data deserves a look."""


# A warning that is yet to be given: its category and message.
Notice = tuple[type[Warning], str]


class MissingExtraError(UnavailableError, ImportError):
    """An optional dependency is not installed."""


def missing_extra(what: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f"{what} needs packages that are not installed. Install them with: "
        f"pip install 'logitkit[{extra}]' (or, in a clone of logitkit, pip install '.[{extra}]')"
    )


def unknown_column(
    name: str, columns: Collection[object], taken: Collection[str] = ()
) -> DataError:
    """Build the error for an absent column. It suggests a similar name that is not in `taken`."""
    names = [str(column) for column in columns]
    if name.startswith(("i.", "c.")) and name[2:] in names:
        advice = "Write Stata's i.a as C(a), and c.a as a."
        return DataError(f"The data has no column {name!r}. {advice}")
    close = closest(name, [other for other in names if other not in taken])
    hint = f"Did you mean {close!r}?" if close else f"Its columns are {preview(names, 12)}."
    return DataError(f"The data has no column {name!r}. {hint}")


@contextmanager
def naming(origin: str) -> Iterator[None]:
    """Say which file or partition an error is about."""
    try:
        yield
    except DataError as error:
        raise DataError(f"In {origin}: {error}") from None


def require_number(
    name: str, value: Any, low: float, high: float = math.inf, *, above: bool = False
) -> None:
    """Refuse anything but a finite number from `low` (or `above` it) to `high`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not (is_number and low <= value <= high and not (above and value == low)):
        limits = f"above {low:g}" if above else f"of at least {low:g}"
        limits += f" and at most {high:g}" if high < math.inf else ""
        raise DataError(f"{option(name)} must be a number {limits}, not {as_given(value)}.")


def require_count(name: str, value: Any, low: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
        wanted = f"a whole number of at least {low}"
        raise DataError(f"{option(name)} must be {wanted}, not {as_given(value)}.")


def require_one_of(name: str, value: Any, allowed: Sequence[str]) -> None:
    if not (isinstance(value, str) and value in allowed):
        choices = ", ".join(map(repr, allowed))
        raise DataError(f"{option(name)} must be one of {choices}, not {as_given(value)}.")


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Give a warning at the user's line, however many calls away that is."""
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("logitkit."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)


def emit_warnings(notices: Iterable[Notice]) -> None:
    for category, message in notices:
        warn(message, category)
