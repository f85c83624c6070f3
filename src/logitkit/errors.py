"""The errors and warnings that logitkit raises, and help with wording them."""

from collections.abc import Collection
from difflib import get_close_matches
from itertools import islice


class LogitkitError(Exception):
    """The base of every error that logitkit raises on purpose."""


class DataError(LogitkitError, ValueError):
    """The data, a formula, an option or a model file cannot be used as given."""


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


class MissingExtraError(UnavailableError, ImportError):
    """An optional dependency is not installed."""


def missing_extra(what: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f"{what} needs packages that are not installed. Install them with: "
        f"pip install 'logitkit[{extra}]' (or, in a clone of logitkit, pip install '.[{extra}]')"
    )


def preview(values: Collection[object], most: int = 6) -> str:
    """List the first few of `values`, and say how many more there are."""
    plain = (value.item() if hasattr(value, "item") else value for value in islice(values, most))
    shown = ", ".join(repr(value) for value in plain)
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def in_formula(name: str) -> str:
    """Write a column's name as a formula needs it."""
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"


def plural(count: int, noun: str) -> str:
    """Write `count` with its noun: ``1 row``, ``1,200 rows``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def unknown_column(name: str, columns: Collection[object]) -> DataError:
    """Build the error for a column that the table lacks, with the likeliest intended name."""
    names = [str(column) for column in columns]
    close = get_close_matches(name, names[:10_000], n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Its columns are {preview(names, 12)}."
    return DataError(f"The data has no column {name!r}. {hint}")


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
