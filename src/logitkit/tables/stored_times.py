"""Dates and durations of Stata, SPSS and SAS files, which are numbers with a display format.

ReadStat converts only a few spellings of each format and wraps durations at a day, so the raw
numbers are converted here. Stata's weeks, months, quarters and years stay counts of those periods.
"""

import re
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from logitkit.arrays import Floats, Mask

# The microseconds in a millisecond, which is Stata's unit of time.
_MILLISECOND = 1_000
# The microseconds in a second, which is the unit of time in SPSS and SAS.
_SECOND = 1_000_000
# The microseconds in a day, which is the unit of dates in Stata and SAS.
_DAY = 86_400_000_000
# Stata and SAS count from this day.
_FROM_1960 = np.datetime64("1960-01-01", "us")
# SPSS counts from the eve of the Gregorian calendar.
_FROM_1582 = np.datetime64("1582-10-14", "us")
# No program shows a date outside these years, and Python cannot print one.
_FIRST, _LAST = np.datetime64("0001-01-01", "us"), np.datetime64("9999-12-31T23:59:59", "us")
# A leap second came just before each of these months.
_AFTER_LEAP_SECONDS = np.array(
    """1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 1982-07
    1983-07 1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01 2006-01
    2009-01 2012-07 2015-07 2017-01""".split(),  # noqa: SIM905
    "datetime64[us]",
)


class TimeScale(NamedTuple):
    """What a stored number counts: `unit` microseconds since `origin`, or else a duration."""

    unit: int
    origin: np.datetime64 | None = None
    counts_leap_seconds: bool = False

    def out_of_range(self, numbers: Floats) -> Mask:
        origin = _FROM_1960 if self.origin is None else self.origin
        low, high = ((end - origin).astype(np.int64) / self.unit for end in (_FIRST, _LAST))
        return np.asarray((numbers < low) | (numbers > high))

    def convert(self, numbers: Floats) -> NDArray[Any]:
        """Return dates or durations, with NaT for NaN. None of `numbers` may be out of range."""
        # Whole units are multiplied as integers, since a float cannot hold so many microseconds.
        fraction, whole = np.modf(np.nan_to_num(numbers))
        count = whole.astype(np.int64) * self.unit + np.rint(fraction * self.unit).astype(np.int64)
        lengths: NDArray[Any] = count.astype("timedelta64[us]")
        lengths[np.isnan(numbers)] = np.timedelta64("NaT")
        if self.origin is None:
            return lengths
        moments = self.origin + lengths
        if self.counts_leap_seconds:
            seconds = np.arange(1, len(_AFTER_LEAP_SECONDS) + 1).astype("timedelta64[s]")
            passed = np.searchsorted(_AFTER_LEAP_SECONDS + seconds, moments, side="right")
            moments -= passed.astype("timedelta64[s]")
        return np.asarray(moments)


# What a number counts, by program and display format. The first pattern that matches the whole
# format decides. Only Stata's formats depend on case.
_SCALES = {
    "Stata": {
        r"%-?t[cC](?:[Hh]{2}|MM|mm|SS|ss|\.s+|[aApP]\.?[mM]\.?|[:._ ])+": TimeScale(_MILLISECOND),
        r"%-?tc.*": TimeScale(_MILLISECOND, _FROM_1960),
        r"%-?tC.*": TimeScale(_MILLISECOND, _FROM_1960, counts_leap_seconds=True),
        r"%-?t?d.*": TimeScale(_DAY, _FROM_1960),
    },
    "SPSS": {
        r"(?i)([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*": TimeScale(_SECOND, _FROM_1582),
        r"(?i)[DM]?TIME[\d.]*": TimeScale(_SECOND),
    },
    "SAS": {
        r"(?i)(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*|EURDFDT"
        r"|([BE]|IS)8601(D[TNXZ]|LX))[\d.]*": TimeScale(_SECOND, _FROM_1960),
        r"(?i)(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIME|NLTIMAP|([BE]|IS)8601(T[MXZ]|LZ))"
        r"[\d.]*": TimeScale(_SECOND),
        r"(?i)(DATE|DAY|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|MONYY|QTRR?|WEEKDAT[EX]|WEEKDAY"
        r"|WEEK[UVW]|WORDDAT[EX]|YEAR|YYMON|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?"
        r"|NLDATE[A-Z]*|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|MINGUO|NENGO|([BE]|IS)8601DA)"
        r"[\d.]*": TimeScale(_DAY, _FROM_1960),
    },
}


def time_scale(program: str, display_format: str | None) -> TimeScale | None:
    """Say what a column with this format counts, or return None if it holds plain numbers."""
    scales = _SCALES[program].items()
    return next((one for form, one in scales if re.fullmatch(form, display_format or "")), None)


def clock_text(length: timedelta) -> str:
    """Write a duration as 49:00:00, which both spreadsheets and pandas read."""
    hours, rest = divmod(abs(length), timedelta(hours=1))
    sign = "-" if length < timedelta(0) else ""
    fraction = f".{rest.microseconds:06}".rstrip("0.")
    return f"{sign}{hours:02}:{rest.seconds // 60:02}:{rest.seconds % 60:02}{fraction}"
