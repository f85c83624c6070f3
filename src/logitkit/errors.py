"""The errors and warnings that logitkit raises."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from logitkit.text import closest, preview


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


def unknown_column(
    name: str, columns: Collection[object], taken: Collection[str] = ()
) -> DataError:
    """Build the error for an absent column, suggesting a name that is not otherwise `taken`."""
    names = [str(column) for column in columns]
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
