"""Read dates as people write them, without guessing what ``01/02/2024`` means."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitkit.arrays import Mask
from logitkit.errors import DataError
from logitkit.tables.options import option
from logitkit.tables.values import Values, matches

Dates = NDArray[np.datetime64]

_MONTH = (
    r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz]|f[ée]v|avr|juin|juil|août"
    r"|déc|ene|abr|ago|dic)\pL*\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_DATE = "|".join(
    (
        r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
        r"\d{1,2}[-/.] ?\d{1,2}[-/.] ?\d{4}",
        r"\d{1,2}/\d{1,2}/\d\d|\d\d[-.]\d\d[-.]\d\d",
        rf"{_DAY}[-/ ]?{_MONTH}[-/, ]*(?:\d{{4}}|\d\d)",
        rf"{_MONTH}[-/ ]{_DAY}[-/, ]+(?:\d{{4}}|\d\d)",
        r"\d{4}年\d{1,2}月\d{1,2}日",
    )
)
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?))?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_STAMP = rf"(?i){_WEEKDAY}(?P<date>{_DATE})(?:(?:t|,? +|:)(?P<time>{_TIME}))?"
_ISO_DAY, _ISO_TIME = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
# Parsed apart, since pandas 2 gives a time without a zone the zone of the one before it.
_ISO_FORMS = (f"{_ISO_DAY}(?:{_ISO_TIME})?", rf"{_ISO_DAY}{_ISO_TIME}(?:Z|[-+]\d\d(?::?\d\d)?)")
_DAY_FIRST, _MONTH_FIRST = "%d %m %Y", "%m %d %Y"
_CLEAR_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y")


def looks_like_date(text: pa.Array) -> Mask:
    """Mark the entries that have the shape of a date, with or without a time."""
    return matches(text, _STAMP)


class DateReader:
    """Reads the dates of one column, holding every chunk to the same order of day and month.

    Times that name a time zone are converted to UTC.
    """

    def __init__(self, date_format: str | None) -> None:
        self._format = date_format
        self._order: str | None = None

    def in_given_format(self, text: pa.Array) -> Mask:
        """Mark the entries that are dates in the format that the user gave, if any."""
        if self._format is None:
            return np.zeros(len(text), dtype=bool)
        parsed = ~np.isnat(_parse(text, self._format))
        # Under a format such as %Y%m%d, a shorter number would pass for a date too.
        full_length = len(pd.Timestamp(2000, 11, 11).strftime(self._format))
        return parsed & (matches(text, rf"\d{{{full_length}}}") | ~matches(text, r"\d+"))

    def read(self, values: Values) -> Dates:
        """Parse all of `values`, or say which of them is not a date."""
        dates: Dates = np.full(len(values), np.datetime64("NaT", "us"))
        if self._format is not None:
            dates = _parse(values.text, self._format)
        for form in _ISO_FORMS:
            iso = np.isnat(dates) & matches(values.text, form)
            dates[iso] = _parse(values.text.filter(iso), "ISO8601")
        rest = np.isnat(dates) & looks_like_date(values.text)
        if rest.any() and self._format is None:
            dates[rest] = self._read_local(values.only(rest))

        unread = np.isnat(dates)
        if (unread & ~rest).any():
            raise values.strays_error(unread & ~rest, "dates")
        if unread.any():
            problem = f"does not fit {self._format!r}" if self._format else "is not a clear date"
            raise DataError(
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
    raise DataError(
        f"Column {values.column!r} has the date {values.first(unclear)}, and no date in it shows "
        f"whether the day or the month comes first. Pass "
        f"{option('date_format', f'%d{mark}%m{mark}%Y{time}')} or "
        f"{option('date_format', f'%m{mark}%d{mark}%Y{time}')}."
    )


def _parse(text: pa.Array, layout: str) -> Dates:
    try:
        stamps = pd.to_datetime(
            text.to_numpy(zero_copy_only=False), format=layout, errors="coerce", utc=True
        )
    except (ValueError, re.error) as error:
        raise DataError(f"{option('date_format', layout)} is not a date format: {error}") from error
    return np.array(stamps.tz_localize(None), dtype="datetime64[us]")
