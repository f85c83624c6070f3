"""Read numbers and dates as people write them, without guessing what 1,234 or 01/02/24 means."""

import re
import string
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitkit.arrays import Mask
from logitkit.errors import DataError
from logitkit.tables.request import ReadOptionError
from logitkit.text import option, plural, preview

# If a column has more unreadable spellings than this, the error does not suggest declaring them
# missing.
_MOST_ADVISED = 10
# This many cells at the top of a column are tested first, which usually saves testing them all.
PROBED_ROWS = 100
# The currency signs that a number may carry.
_CURRENCY = "[$€£¥₹]"


class StrayError(ReadOptionError):
    """Some `words` do not belong in a column of numbers, dates or truth values."""

    words: Collection[str] = ()


@dataclass(frozen=True)
class Values:
    """The distinct spellings in a column, so that work on text is done once for each.

    `counts` says how many cells have each spelling, and `rows` where the first of them is.
    """

    column: str
    text: pa.Array
    counts: NDArray[np.int64]
    rows: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.text)

    def only(self, mask: Mask) -> "Values":
        return Values(self.column, self.text.filter(mask), self.counts[mask], self.rows[mask])

    def first(self, mask: Mask) -> str:
        """Name the first marked spelling and its row, for a message."""
        at = int(np.argmax(mask))
        return f"{_shortened(self.text[at].as_py())!r} in row {self.rows[at]}"

    def strays_error(self, strays: Mask, kind: str) -> DataError:
        """Build the error for spellings that do not belong in a column of `kind`."""
        words, count = self.text.filter(strays).to_pylist(), int(self.counts[strays].sum())
        shown = preview(list(map(_shortened, words)))
        extent = f" ({plural(count, 'such row')}: {shown})" if count > 1 else ""
        is_few = len(words) <= _MOST_ADVISED
        as_missing = f"pass {option('na', words)} if it means missing, " if is_few else ""
        error = StrayError(
            f"Column {self.column!r} holds {kind}, but has {self.first(strays)}{extent}. Correct "
            f"or delete that row, {as_missing}or pass "
            f"{option('text', self.column)} if the column holds categories."
        )
        error.words = words
        return error


def as_mask(flags: pa.Array) -> Mask:
    """Convert Arrow booleans to NumPy's, with null as false."""
    return np.asarray(flags.fill_null(False) if flags.null_count else flags, dtype=bool)


def matches(text: pa.Array, pattern: str) -> Mask:
    """Mark the entries of `text` that match `pattern` from start to end."""
    return as_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def among(text: pa.Array, spellings: Any) -> Mask:
    """Mark the entries of `text` that are in the collection `spellings`."""
    return as_mask(pc.is_in(text, pa.array(list(spellings), text.type)))


def characters(text: pa.Array | pa.ChunkedArray) -> bytes:
    """Return all the entries of `text` end to end, in UTF-8, as Arrow already stores them."""
    pieces, kind = [], np.int32 if text.type == pa.string() else np.int64
    for chunk in filter(len, text.chunks if isinstance(text, pa.ChunkedArray) else [text]):
        _, starts, data = chunk.buffers()
        starts = np.frombuffer(starts, kind, chunk.offset + len(chunk) + 1)
        pieces.append(data[starts[chunk.offset] : starts[-1]])
    return b"".join(pieces)


def may_hold(text: pa.Array | pa.ChunkedArray, marks: str) -> bool:
    """Say whether any of the ASCII `marks` may be in `text`, without going through its entries."""
    stored = characters(text)
    return any(mark in stored for mark in marks.encode())


def _pattern(decimal: str, thousands: str) -> str:
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+" for mark in (thousands, " ", "'"))
    lakhs = rf"[1-9]\d?(?:{thousands}\d\d)+{thousands}\d{{3}}"
    whole = rf"(?:\d+|{grouped}|{lakhs})"
    return rf"[-+]?(?:(?:{whole}(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))"


# The pattern of a number under each decimal mark.
_PATTERNS = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}
# The thousands separator that goes with each decimal mark.
_OTHER = {".": ",", ",": "."}
# Replacements that make a number plain. They straighten minus signs and apostrophes, drop currency
# and percent signs, and turn the accountant's (5) and 5- into -5.
_REWRITES = (
    ("[−–]", "-"),
    ("\u2019", "'"),
    (rf"^([-+(]?) ?{_CURRENCY} ?| ?(?:{_CURRENCY}|%)(\)?)$", r"\1\2"),
    (r"^\(([\d.,' ]+)\)$", r"-\1"),
    (r"^([\d.,' ]*\d)-$", r"-\1"),
)


def anywhere(test: Callable[[Any], Mask], column: Any) -> bool:
    """Say whether `test` marks any cell of `column`. Its first few cells usually settle that."""
    return bool(test(column[:PROBED_ROWS]).any() or test(column[PROBED_ROWS:]).any())


def parse_plain(text: pa.Array | pa.ChunkedArray) -> NDArray[np.float64] | None:
    """Parse a column that a program wrote, or return None if it needs a closer look."""
    chunks = text.chunks if isinstance(text, pa.ChunkedArray) else [text]
    numbers, done = np.empty(len(text)), 0
    try:
        # The first cells are tried alone, because a cast that fails still reads every cell.
        text[:PROBED_ROWS].cast(pa.float64())
        for chunk in chunks:
            numbers[done : done + len(chunk)] = chunk.cast(pa.float64())
            done += len(chunk)
    except pa.ArrowInvalid:
        return None
    return numbers


def without(text: pa.Array | pa.ChunkedArray, spellings: Collection[str]) -> Any:
    """Make the entries of `text` null that are among `spellings`."""
    is_absent = pc.is_in(text, pa.array(list(spellings), text.type))
    return pc.if_else(is_absent, pa.scalar(None, text.type), text)


def sentinels(spellings: Collection[str]) -> list[float]:
    """Return the numbers among `spellings` of a missing value, so that -999 covers -999.0."""
    numbers = (pd.to_numeric(word, errors="coerce") for word in spellings)
    return [number for number in numbers if pd.notna(number)]


def codes_among(text: pa.Array) -> Mask:
    """Mark digits that a number would not keep: leading zeros, or too many for 64 bits."""
    padded = pc.and_(pc.greater_equal(text, "00"), pc.less(text, "0:"))
    suspect = as_mask(pc.or_(padded, pc.greater(pc.binary_length(text), 19)))
    return suspect & as_mask(pc.ascii_is_decimal(text)) if suspect.any() else suspect


class Spellings:
    """Which entries of some text are numbers, under each decimal mark."""

    def __init__(self, text: pa.Array) -> None:
        self.bare = text
        if (decorated := ~matches(text, r"-?[\d.,]+")).any():
            # NFKC normalisation turns full-width digits and no-break spaces into plain ones. It
            # would also turn a superscript into a digit, so superscripts are first replaced by "?".
            bare = pc.replace_substring_regex(text.filter(decorated), r"\p{No}", "?")
            bare = pc.utf8_normalize(bare, "NFKC")
            for pattern, replacement in _REWRITES:
                bare = pc.replace_substring_regex(bare, pattern, replacement)
            self.bare = pc.replace_with_mask(text, pa.array(decorated), bare)
        self.valid = {mark: matches(self.bare, pattern) for mark, pattern in _PATTERNS.items()}
        self.numeric = self.valid["."] | self.valid[","]

    def proving(self, mark: str) -> Mask:
        """Mark the numbers that make sense only if `mark` is the decimal mark."""
        return self.valid[mark] & ~self.valid[_OTHER[mark]]


def _has_point(text: pa.Array | pa.ChunkedArray) -> bool:
    def marked(cells: Any) -> Mask:
        if not may_hold(cells, "."):
            return np.zeros(len(cells), bool)
        return as_mask(pc.match_substring(cells, "."))

    return anywhere(marked, text)


class NumberReader:
    """Reads the numbers of one column, holding every chunk to the same decimal mark and unit."""

    def __init__(self, decimal: str | None, delimiter: str | None, marks: Callable[[], set[str]]):
        """`marks` finds the decimal marks that the file's first rows prove, in any column."""
        self._mark, self._delimiter, self._file_marks = decimal, delimiter, marks
        self._units: dict[str, str] = {}

    @property
    def has_percentages(self) -> bool:
        return "%" in self._units

    def accept(self, numbers: NDArray[Any], text: pa.Array) -> bool:
        """Say whether `numbers`, parsed with a decimal point, can stand without more checks."""
        if self.has_percentages:
            return False
        if self._mark != "." and _has_point(text):
            if self._mark == ",":
                return False
            # The text or the file must show that a point marks decimals, and not thousands.
            if not matches(text[:PROBED_ROWS], r"[-+]?\d*\.(\d{0,2}|\d{4,})").any():
                marks = self._file_marks()
                if marks != {"."} and (marks or self._delimiter != ","):
                    return False
            self._mark = "."
        if anywhere(lambda part: np.abs(part) > 0, numbers):
            self._units.setdefault("", "plain numbers")
        return True

    def read(self, values: Values, spellings: Spellings) -> NDArray[np.float64]:
        """Parse `values`, all of which `spellings` has found to be numbers of some kind."""
        self._mark = self._mark or self._find_mark(values, spellings)
        mark = self._mark or "."
        if not spellings.valid[mark].all():
            raise ReadOptionError(
                f"Column {values.column!r} is read with the decimal mark {mark!r}, but has "
                f"{values.first(~spellings.valid[mark])}. Write its numbers one way, or pass "
                f"{option('decimal', _OTHER[mark])} if that is the mark throughout."
            )
        text = pc.replace_substring_regex(spellings.bare, f"[{_OTHER[mark]} ']", "")
        numbers = np.array(pc.replace_substring(text, mark, ".").cast(pa.float64()))
        return self._apply_units(values, numbers)

    def _find_mark(self, values: Values, spellings: Spellings) -> str | None:
        proofs = {mark: values.counts[spellings.proving(mark)].sum() for mark in _PATTERNS}
        if any(proofs.values()):
            return max(proofs, key=proofs.__getitem__)
        commas, points = (as_mask(pc.match_substring(spellings.bare, mark)) for mark in ",.")
        if not (commas | points).any():
            return None
        # In a comma-separated file, a quoted "1,2" in another column may be a list, so it does not
        # prove a decimal comma.
        if (marks := self._file_marks()) == {"."} or (marks == {","} and self._delimiter != ","):
            return next(iter(marks))
        always_three_places = points.all() and self._delimiter != ";"
        if not commas.any() and not marks and (self._delimiter == "," or always_three_places):
            return "."
        mark = "," if commas.any() else "."
        raise ReadOptionError(
            f"Column {values.column!r} has {values.first(commas if commas.any() else points)}, "
            f"where {mark!r} could mark either decimals or thousands. Pass "
            f"{option('decimal', mark)} for decimals, or {option('decimal', _OTHER[mark])} for "
            "thousands."
        )

    def _apply_units(self, values: Values, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turn percentages into fractions, as a spreadsheet stores them; refuse mixed units."""
        found = pc.extract_regex(values.text, f"(?P<unit>{_CURRENCY}|%)")
        units = pc.struct_field(found, "unit").fill_null("")
        for unit in pc.unique(units.filter(numbers != 0)).to_pylist():
            self._units.setdefault(unit, values.first(as_mask(pc.equal(units, unit))))
        named = [unit for unit in self._units if unit or self.has_percentages]
        if len(named) > 1:
            raise ReadOptionError(
                f"Column {values.column!r} mixes units: it has {self._units[named[0]]} and "
                f"{self._units[named[1]]}. Use one unit, or pass {option('text', values.column)} "
                "if the column holds categories."
            )
        return numbers / 100 if named == ["%"] else numbers


Dates = NDArray[np.datetime64]

# The name of a month in English, German, French or Spanish.
_MONTH = (
    r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz]|f[ée]v|avr|juin|juil|août"
    r"|déc|ene|abr|ago|dic)\pL*\.?"
)
# A day of the month, such as 3, 3rd or 3.
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
# A date in any of the layouts that are read.
_DATE = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
    r"|\d{1,2}[-/.] ?\d{1,2}[-/.] ?\d{4}"
    r"|\d{1,2}/\d{1,2}/\d\d|\d\d[-.]\d\d[-.]\d\d"
    rf"|{_DAY}[-/ ]?{_MONTH}[-/, ]*(?:\d{{4}}|\d\d)"
    rf"|{_MONTH}[-/ ]{_DAY}[-/, ]+(?:\d{{4}}|\d\d)"
    r"|\d{4}年\d{1,2}月\d{1,2}日"
)
# A time of day, which may have am or pm and a time zone.
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?))?"
# The day of the week that may come before a date.
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
# A whole cell that holds a date, and perhaps a time.
_STAMP = rf"(?i){_WEEKDAY}(?P<date>{_DATE})(?:(?:t|,? +|:)(?P<time>{_TIME}))?"
# An ISO 8601 date, such as 2024-01-31.
_ISO_DAY = r"\d{4}-\d\d-\d\d"
# The time that may follow an ISO 8601 date.
_ISO_TIME = r"[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
# Times with and without a zone are parsed separately, since pandas 2 applies one value's zone to
# the next value that has none.
_ISO_FORMS = (f"{_ISO_DAY}(?:{_ISO_TIME})?", rf"{_ISO_DAY}{_ISO_TIME}(?:Z|[-+]\d\d(?::?\d\d)?)")
# The two ways to read a date such as 01/02/2024, once `_as_words` has made it plain.
_DAY_FIRST, _MONTH_FIRST = "%d %m %Y", "%m %d %Y"
# Layouts in which the day and the month cannot be confused.
_CLEAR_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y")


class DateReader:
    """Reads the dates of one column, holding every chunk to the same order of day and month.

    Times that name a time zone are converted to UTC.
    """

    def __init__(self, date_format: str | None) -> None:
        self._format = date_format
        self._order: str | None = None

    def recognises(self, text: pa.Array) -> Mask:
        """Mark the entries that have the shape of a date, or fit the format that the user gave."""
        if self._format is None:
            # The pattern is skipped for text without digits, because compiling it takes longer than
            # reading a small file.
            has_digits = may_hold(text, string.digits)
            return matches(text, _STAMP) if has_digits else np.zeros(len(text), bool)
        parsed = ~np.isnat(_parse(text, self._format))
        # Under a format such as %Y%m%d, a shorter number would pass for a date too.
        full_length = len(pd.Timestamp(2000, 11, 11).strftime(self._format))
        parsed &= matches(text, rf"\d{{{full_length}}}") | ~matches(text, r"\d+")
        return parsed | matches(text, _STAMP)

    def read(self, values: Values) -> Dates:
        """Parse all of `values`, or say which of them is not a date."""
        empty = np.full(len(values), np.datetime64("NaT", "us"))
        dates: Dates = _parse(values.text, self._format) if self._format else empty
        for form in _ISO_FORMS:
            iso = np.isnat(dates) & matches(values.text, form)
            dates[iso] = _parse(values.text.filter(iso), "ISO8601")
        rest = np.isnat(dates) & matches(values.text, _STAMP)
        if rest.any() and self._format is None:
            dates[rest] = self._read_local(values.only(rest))

        unread = np.isnat(dates)
        if (unread & ~rest).any():
            raise values.strays_error(unread & ~rest, "dates")
        if unread.any():
            problem = f"does not fit {self._format!r}" if self._format else "is not a clear date"
            raise ReadOptionError(
                f"Column {values.column!r} has {values.first(unread)}, which {problem}. Correct "
                f"it, give the format, as in {option('date_format', '%d/%m/%y')}, or pass "
                f"{option('text', values.column)} if these are not dates."
            )
        return dates

    def _read_local(self, values: Values) -> Dates:
        parts = pc.extract_regex(values.text, f"^{_STAMP}$")
        days = pc.dictionary_encode(pc.struct_field(parts, "date"))
        words = pa.array([_as_words(day) for day in days.dictionary.to_pylist()], pa.string())
        readings = {
            layout: _parse(words, layout)[days.indices.to_numpy()]
            for layout in (_DAY_FIRST, _MONTH_FIRST, *_CLEAR_FORMATS)
        }
        self._order = self._order or _find_order(values, readings)
        dates = readings[self._order or _DAY_FIRST]
        for layout in _CLEAR_FORMATS:
            dates = np.where(np.isnat(dates), readings[layout], dates)

        times = pc.dictionary_encode(pc.struct_field(parts, "time"))
        stamps = pa.array([f"1970-01-01 {time.upper()}" for time in times.dictionary.to_pylist()])
        since_midnight = _parse(pc.utf8_rtrim_whitespace(stamps), "mixed") - np.datetime64(0, "us")
        return np.asarray(dates + since_midnight[times.indices.to_numpy()])


def _as_words(date: str) -> str:
    """Reduce ``3rd March, 2024`` to ``3 Mar 2024``, so that a few formats cover every style."""
    date = re.sub(r"(?i)(?<=\d)(st|nd|rd|th|[年月日])", " ", date)
    return " ".join(w if w.isdigit() else w[:3] for w in re.findall(r"\d+|[^\W\d]+", date))


def _find_order(values: Values, readings: dict[str, Dates]) -> str | None:
    day_first, month_first = readings[_DAY_FIRST], readings[_MONTH_FIRST]
    failures = np.isnat(day_first).sum(), np.isnat(month_first).sum()
    if (np.isnat(day_first) != np.isnat(month_first)).any():
        return _DAY_FIRST if failures[0] <= failures[1] else _MONTH_FIRST
    unclear = ~np.isnat(day_first) & (day_first != month_first)
    if not unclear.any():
        return None
    example = values.text.filter(unclear)[0].as_py()
    mark = next(character for character in example if character in "-/.")
    time = " %H:%M:%S"[: 3 * example.count(":") + 3] if ":" in example else ""
    raise ReadOptionError(
        f"Column {values.column!r} has the date {values.first(unclear)}, and no date in it shows "
        f"whether the day or the month comes first. Pass "
        f"{option('date_format', f'%d{mark}%m{mark}%Y{time}')} or "
        f"{option('date_format', f'%m{mark}%d{mark}%Y{time}')}."
    )


def _parse(text: pa.Array, layout: str) -> Dates:
    try:
        stamps = pd.to_datetime(np.asarray(text), format=layout, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise ReadOptionError(
            f"{option('date_format', layout)} is not a date format: {error}"
        ) from error
    return np.array(stamps.tz_localize(None), dtype="datetime64[us]")


def _shortened(word: str) -> str:
    return word if len(word) <= 60 else f"{word[:60]}..."
