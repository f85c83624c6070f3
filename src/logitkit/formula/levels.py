"""What a level means, whichever type a file reader gave it."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import repeat
from math import inf

import numpy as np

from logitkit.arrays import Integers
from logitkit.errors import DataError
from logitkit.formula.expression import Level
from logitkit.lazy import cached_property
from logitkit.text import preview

# The name of the level or bin for missing values.
MISSING_LEVEL = "(missing)"
# The name of the level into which rare levels are pooled.
OTHER_LEVEL = "(other)"
# From this size on, neighbouring whole numbers can round to the same float.
EXACT_INTEGERS = 2**53
# The truth value of text, once it is in lower case.
TRUTH = {"true": True, "false": False}

# A whole number, short enough to convert to a float.
_INTEGER = re.compile(r"[+-]?[0-9]{1,300}")
# A number with a decimal point or an exponent, or neither.
_DECIMAL = re.compile(r"[+-]?([0-9]++\.?[0-9]*+|\.[0-9]++)([eE][+-]?[0-9]++)?")
# A date such as 2024-01-31, with or without a time.
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ].+)?")
# Dates are counted in days from this moment.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def as_level(value: object) -> Level:
    """Turn a table's value into one that JSON can hold."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Decimal) and EXACT_INTEGERS <= abs(float(value)) < inf:
        return int(value)
    if isinstance(value, int | np.integer):
        return int(value) if abs(int(value)) < 1e308 else inf
    if isinstance(value, float | np.floating | Decimal):
        return float(str(value))  # Converting through text keeps a single-precision 0.1 as 0.1.
    return str(value)


def narrowed(number: float) -> float:
    """Undo the rounding of a fraction to single precision, so that 0.10000000149 becomes 0.1."""
    is_single = number % 1 > 0 and float(np.float32(number)) == number
    return float(str(np.float32(number))) if is_single else number


def single_twin(number: float) -> float:
    """Round a fraction such as 0.1 to single precision, unless that changes how it is written."""
    is_kept = number % 1 and as_level(np.float32(number)) == number
    return float(np.float32(number)) if is_kept else float(number)


def number_of_text(text: str) -> int | float | None:
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else None


def days_of_text(text: str) -> float | None:
    """Count the days from 1970 to an ISO date or time, taken as UTC unless it says otherwise."""
    if not _ISO_DATE.fullmatch(text := text.strip()):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / timedelta(days=1)


def match_levels(values: Sequence[Level], levels: Sequence[Level], name: str) -> Integers:
    """Find each of `values` among `levels`, giving its index or -1. `name` is for messages."""
    return LevelIndex(levels).find(values, name)


class LevelIndex:
    """Finds values among levels. Once it is built, a search does not depend on their number.

    Text and numbers are matched by meaning, since a reader may have turned ``007`` into 7. Two
    texts are the same level only if they are equal, or name the same moment.
    """

    def __init__(self, levels: Sequence[Level]) -> None:
        self._levels = levels
        self._exact = {level: index for index, level in enumerate(levels)}

    @cached_property
    def _by_meaning(self) -> dict[Hashable, list[int]]:
        """The levels that mean something besides their own text."""
        places = defaultdict(list)
        for index, level in enumerate(self._levels):
            if not isinstance(meaning := _meaning(level), str):
                places[meaning].append(index)
        return dict(places)

    def find(self, values: Sequence[Level], name: str) -> Integers:
        self._refuse_rounded(values, name)
        found = np.fromiter(map(self._exact.get, values, repeat(-1)), np.intp, len(values))
        for position in np.flatnonzero(found < 0).tolist():
            found[position] = self._find_by_meaning(values[position], name)
        return found

    def find_one(self, value: Level, name: str) -> int:
        """As `find`, for a value that is not a long number."""
        index = self._exact.get(value)
        return self._find_by_meaning(value, name) if index is None else index

    def _find_by_meaning(self, value: Level, name: str) -> int:
        if isinstance(meaning := _meaning(value), str):
            return -1
        levels, candidates = self._levels, self._by_meaning.get(meaning, [])
        if isinstance(value, str) and not isinstance(meaning, tuple):
            candidates = [index for index in candidates if not isinstance(levels[index], str)]
        if len(candidates) > 1:
            raise DataError(
                f"The value {value!r} of {name!r} could be any of the levels "
                f"{preview([levels[index] for index in candidates])}. "
                "Give it as text, spelled as the level is."
            )
        if candidates:
            return candidates[0]
        # If the training column held floats, a long whole number is found under its rounded value.
        index = self._exact.get(float(meaning), -1) if isinstance(meaning, int) else -1
        return index if index >= 0 and isinstance(levels[index], float) else -1

    def _refuse_rounded(self, values: Sequence[Level], name: str) -> None:
        """Refuse a float that could be any of several long whole numbers among the levels."""
        if set(map(type, values)) <= {str, int}:
            return
        if not (long := [v for v in values if isinstance(v, float) and abs(v) >= EXACT_INTEGERS]):
            return
        sharing = Counter(float(n) for n in map(_meaning, self._levels) if isinstance(n, int))
        if rounded := [value for value in long if sharing[value] > 1]:
            raise DataError(
                f"{name!r} has floating-point values, such as {rounded[0]!r}, with too few digits "
                "to tell its levels apart. Read the column as text, or as Int64."
            )


def _meaning(level: Level) -> Hashable:
    if not isinstance(level, str):
        return narrowed(level)
    if (number := number_of_text(level)) is not None:
        return _meaning(number)
    if (days := days_of_text(level)) is not None:
        return ("days", days)
    return TRUTH.get(level.strip().lower(), level)
