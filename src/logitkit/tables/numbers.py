"""Read numbers as people write them, without guessing what ``1,234`` means."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitkit.arrays import Mask
from logitkit.errors import DataError
from logitkit.tables.options import option
from logitkit.tables.values import Values, as_mask, matches

_CURRENCY = "[$€£¥₹]"


def _pattern(decimal: str, thousands: str) -> str:
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+" for mark in (thousands, " ", "'"))
    lakhs = rf"[1-9]\d?(?:{thousands}\d\d)+{thousands}\d{{3}}"
    whole = rf"(?:\d+|{grouped}|{lakhs})"
    return rf"[-+]?(?:(?:{whole}(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))"


_PATTERNS = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}
_REWRITES = (
    ("[−–]", "-"),
    ("\u2019", "'"),
    (rf"^([-+(]?) ?{_CURRENCY} ?| ?(?:{_CURRENCY}|%)(\)?)$", r"\1\2"),
    (r"^\(([\d.,' ]+)\)$", r"-\1"),
    (r"^([\d.,' ]*\d)-$", r"-\1"),
)


def parse_plain(text: pa.Array) -> NDArray[np.float64] | None:
    """Parse a column that a program wrote, or return None if it needs a closer look."""
    try:
        text[:100].cast(pa.float64())  # a cast that fails goes on to the end, slowly
        return np.array(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def sentinels(spellings: Collection[str]) -> list[float]:
    """Return the numbers among `spellings` of a missing value, so that -999 covers -999.0."""
    if not spellings:
        return []
    numbers = pd.to_numeric(pd.Series(list(spellings), dtype=object), errors="coerce")
    return list(numbers.dropna())


def codes_among(text: pa.Array) -> Mask:
    """Mark digits that a number would not keep: leading zeros, or too many for 64 bits."""
    padded = pc.and_(pc.greater_equal(text, "00"), pc.less(text, "0:"))
    suspect = as_mask(pc.or_(padded, pc.greater(pc.binary_length(text), 19)))
    codes = np.zeros(len(text), dtype=bool)
    codes[suspect] = as_mask(pc.ascii_is_decimal(text.filter(suspect)))
    return codes


class Spellings:
    """Which entries of some text are numbers, under each decimal mark."""

    def __init__(self, text: pa.Array) -> None:
        self.bare = text
        self.decorated = ~matches(text, r"-?[\d.,]+")
        if self.decorated.any():
            # NFKC turns full-width digits and no-break spaces into plain ones. It would also turn
            # a superscript into a digit, so those are kept from matching.
            bare = pc.replace_substring_regex(text.filter(self.decorated), r"\p{No}", "?")
            bare = pc.utf8_normalize(bare, "NFKC")
            for pattern, replacement in _REWRITES:
                bare = pc.replace_substring_regex(bare, pattern, replacement)
            self.bare = pc.replace_with_mask(text, pa.array(self.decorated), bare)
        self.valid = {mark: matches(self.bare, pattern) for mark, pattern in _PATTERNS.items()}
        self.numeric = self.valid["."] | self.valid[","]

    def proving(self, mark: str) -> Mask:
        """Mark the numbers that make sense only if `mark` is the decimal mark."""
        return self.valid[mark] & ~self.valid[_other(mark)]

    def containing(self, mark: str) -> Mask:
        """Mark the entries in which `mark` occurs."""
        return as_mask(pc.match_substring(self.bare, mark))


class NumberReader:
    """Reads the numbers of one column, holding every chunk to the same decimal mark and unit."""

    def __init__(self, decimal: str | None, delimiter: str | None, file_marks: set[str]) -> None:
        """`file_marks` are the decimal marks that the file's first rows prove, in any column."""
        self._mark = decimal
        self._delimiter = delimiter
        self._file_marks = file_marks
        self._units: dict[str, str] = {}

    @property
    def has_percentages(self) -> bool:
        return "%" in self._units

    def accept_plain(self, numbers: NDArray[Any], text: pa.Array) -> bool:
        """Say whether `numbers`, parsed with a decimal point, can stand without more checks."""
        if self.has_percentages:
            return False
        if self._mark != "." and pc.any(pc.match_substring(text, ".")).as_py():
            if self._mark == "," or not self._point_is_safe():
                return False
            self._mark = "."
        if np.nan_to_num(numbers).any():
            self._units.setdefault("", "plain numbers")
        return True

    def read(self, values: Values, spellings: Spellings) -> NDArray[np.float64]:
        """Parse `values`, all of which `spellings` has found to be numbers of some kind."""
        mark = self._mark = self._mark or self._find_mark(values, spellings)
        mark = mark or "."
        if not spellings.valid[mark].all():
            raise DataError(
                f"Column {values.column!r} is read with the decimal mark {mark!r}, but has "
                f"{values.first(~spellings.valid[mark])}. Write its numbers one way, or pass "
                f"{option('decimal', _other(mark))} if that is the mark throughout."
            )
        text = spellings.bare
        for separator in (_other(mark), " ", "'"):
            text = pc.replace_substring(text, separator, "")
        numbers = np.array(pc.replace_substring(text, mark, ".").cast(pa.float64()))
        return self._apply_units(values, numbers)

    def _point_is_safe(self) -> bool:
        return self._file_marks == {"."} or (self._delimiter == "," and not self._file_marks)

    def _find_mark(self, values: Values, spellings: Spellings) -> str | None:
        proofs = {mark: values.counts[spellings.proving(mark)].sum() for mark in _PATTERNS}
        if any(proofs.values()):
            return max(proofs, key=proofs.__getitem__)
        commas, points = spellings.containing(","), spellings.containing(".")
        if not (commas | points).any():
            return None
        # Between commas, a quoted "1,2" in another column is as likely a list as a number.
        if self._file_marks == {"."} or (self._file_marks == {","} and self._delimiter != ","):
            return next(iter(self._file_marks))
        always_three_places = points.all() and self._delimiter != ";" and not self._file_marks
        if not commas.any() and (self._point_is_safe() or always_three_places):
            return "."
        mark = "," if commas.any() else "."
        raise DataError(
            f"Column {values.column!r} has {values.first(commas if commas.any() else points)}, "
            f"where {mark!r} could mark either decimals or thousands. Pass "
            f"{option('decimal', mark)} for decimals, or {option('decimal', _other(mark))} for "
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
            raise DataError(
                f"Column {values.column!r} mixes units: it has {self._units[named[0]]} and "
                f"{self._units[named[1]]}. Use one unit, or pass {option('text', values.column)} "
                "if the column holds categories."
            )
        return numbers / 100 if named == ["%"] else numbers


def _other(mark: str) -> str:
    return "," if mark == "." else "."
