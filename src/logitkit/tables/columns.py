"""Decide whether a column of text holds numbers, dates, truth values or categories."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitkit.arrays import Array, Mask
from logitkit.errors import DataError
from logitkit.tables.memory import may_be_rounded, with_all_digits
from logitkit.tables.request import ColumnRequest, ReadOptionError, ReadOptions
from logitkit.tables.values import (
    PROBED_ROWS,
    DateReader,
    NumberReader,
    Spellings,
    Values,
    among,
    anywhere,
    as_mask,
    codes_among,
    matches,
    parse_plain,
    sentinels,
    without,
)
from logitkit.text import fold, option, tidy

Kind = Literal["numbers", "dates", "true or false", "text"]

# These spellings mean a missing value in any column of a text file or a workbook.
_MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "N/a", "n.a.", "N.A.", "NaN", "nan", "NAN", "NaT", "NULL", "null"}
    | {"<NA>", "(null)", "\\N", "?", ".", "#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"}
    | {"#NAME?", "#NULL!"}
)
# In a column of numbers these spellings also mean a missing value, in upper or lower case. They do
# not in a column of text, where a word such as None may be a level.
MISSING_AMONG_NUMBERS = frozenset(
    {spelling.lower() for spelling in _MISSING} | {"none", "missing", "-", "--", "–", "—", "-nan"}
)
# An answer that stands for several counts, such as 3+, >2, 3-5 or 3 or more. An answer such as <5
# is not matched, since it usually marks a measurement below a limit of detection.
_RANGE_OF_COUNTS = (
    r"(?i:(?:>=?|≥|more than|over) ?\d{1,3}"
    r"|\d{1,3} ?(?:\+|(?:[-–]|to) ?\d{1,3}|(?:or|and) (?:more|over|above)))"
)
# A column of small counts and ranges of counts is a category if it has at most this many values.
_MOST_NUMBERED_ANSWERS = 13
# A number with a unit, such as 70 kg.
_MEASUREMENT = r"-?\d+(?:[.,]\d+)? [\pL°/²³]{1,6}|-?\d+[.,]\d+[\pL°/]{1,6}"
# A column with more distinct numbers or dates than this is unlikely to be a category, even if most
# of its rows hold words.
_MANY_LEVELS = 20
# In a column that has one of these regions, NA probably means North America.
_REGIONS = "EU|EMEA|APAC|LATAM|(?i:europe|asia|asia.pacific|oceania)"
# If a column of regions has one of these names for North America, its NA means missing.
_NORTH_AMERICA = "(?i:(north )?americas?|n\\.? ?america|noram|amer)"
# Codes in capitals that are not countries, so that NA among them means missing: answers, genotypes,
# blood groups and US states.
_NO_PLACES = (
    "YES|NO|DK|OK|UNKNOWN",
    "[ACGT]{2}",
    "A|B|AB|O|AA|BB",
    "A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ADLN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|P[AR]|RI|S[CD]"
    "|T[NX]|UT|V[AT]|W[AIVY]",
)


class ColumnReader:
    """Converts one column, chunk by chunk. The first filled chunk settles what it holds.

    `numbers` is None if the file itself declares the column to be text, as Parquet does. Its
    values are then taken literally, and are numbers only if the caller knows them to be.
    """

    def __init__(
        self,
        name: str,
        wanted: ColumnRequest,
        options: ReadOptions,
        numbers: NumberReader | None = None,
    ) -> None:
        levels = list(wanted.levels.get(name, ()))
        words = [level for level in levels if isinstance(level, str)]
        self._name, self._typed = name, numbers is None
        self._numbers = numbers or NumberReader(options.decimal, ",", set)
        self._dates = DateReader(options.date_format)
        self._has_date_format = options.date_format is not None
        self._labels = LabelSpellings(words) if name == wanted.response else None
        self._levels = {tidy(str(level)): level for level in levels} | {w: w for w in words}
        # Spreadsheets drop leading zeros, so 7 is read as the level 007, unless 07 is a level too.
        short = {word: word.lstrip("0") or "0" for word in words if word.isdecimal()}
        counts = Counter(short.values())
        self._levels = {n: word for word, n in short.items() if counts[n] == 1} | self._levels
        self._declared_missing = set(options.missing_in(name)) - set(words)
        self._real = set(options.levels) | set(self._levels)
        self._sentinels = sentinels(self._declared_missing)
        declared_text = options.keeps_as_text(name)
        self._na_is_open = not (levels or self._typed)

        are_numbers = all(isinstance(one, Real) and not isinstance(one, bool) for one in levels)
        self._known_numeric = name in wanted.numeric or (bool(levels) and are_numbers)
        is_text = (words or declared_text) and not self._known_numeric
        self._kind: Kind | None = "text" if is_text else None
        self._assumed_missing: str | None = None
        self._is_label = name in wanted.text and not self._known_numeric

    def read(
        self, cells: pa.ChunkedArray, rows: NDArray[np.int64], last: bool, stored: Any = None
    ) -> Any:
        """Convert the `cells` in `rows`. `stored` has the numbers that a workbook holds there."""
        if stored is not None and pa.types.is_duration(stored.type):
            if self._kind is None:
                return stored.to_numpy()
            stored = None
        text = cells if cells.type == pa.string() else cells.cast(pa.large_string())
        may_be_text = self._is_label and self._kind is None
        try:
            column = self._read(text, rows, last, stored)
        except DataError:
            if not may_be_text or self._assumed_missing:
                raise
            self._kind = "text"
            return self._read(text, rows, last, stored)
        if self._is_label and column.dtype.kind == "f" and may_be_rounded(column):
            raise ReadOptionError(
                f"Column {self._name!r} has numbers of over 15 digits that were saved rounded, as "
                "a spreadsheet does, so different labels may have merged. Save them as text, or "
                f"pass {option('text', self._name)} if they still tell the rows apart."
            )
        return column

    def gaps(self, cells: pa.ChunkedArray) -> Mask:
        """Mark the `cells` that are missing whatever the column holds."""
        return spelled_as(cells, self._declared_missing | (_MISSING - self._real))

    def _read(self, text: pa.ChunkedArray, rows: NDArray[np.int64], last: bool, stored: Any) -> Any:
        if stored is None and (plain := self._read_plain(text)) is not None:
            return plain

        encoded = pc.dictionary_encode(text.cast(pa.large_string()).combine_chunks().fill_null(""))
        codes = encoded.indices.to_numpy()
        first_rows = np.empty(len(encoded.dictionary), dtype=np.int64)
        first_rows[codes[::-1]] = rows[::-1]
        spelled = encoded.dictionary if self._typed else _trim(encoded.dictionary)
        values = Values(self._name, spelled, np.bincount(codes).astype(np.int64), first_rows)

        declared = among(spelled, self._declared_missing)
        filled = ~declared & ~among(pc.utf8_lower(spelled), MISSING_AMONG_NUMBERS)
        usual = {""} if self._typed else _MISSING - self._real
        is_word = ~declared & ~among(spelled, usual)
        if self._kind is None:
            self._settle(values, filled, is_word, last)

        if self._kind == "text":
            if self._na_is_open:
                _refuse_na_among_regions(values, is_word, ~is_word & ~declared)
            return self._read_words(values, is_word, codes)
        if self._kind == "dates":
            dates = self._dates.read(values.only(filled))
            return _spread(dates, filled, np.datetime64("NaT", "us"))[codes]
        if self._kind == "true or false":
            truths = _read_truths(values.only(filled))
            return (truths if filled.all() else _spread(truths.astype(object), filled, None))[codes]
        return self._read_numbers(values, filled, codes, stored)

    def _read_plain(self, text: pa.ChunkedArray) -> Any:
        """Parse plain numbers quickly, as most columns hold. Return None if that is not enough."""
        may_be_numbers = self._known_numeric or not self._typed
        undecided = self._kind is None and may_be_numbers and not self._has_date_format
        if self._kind != "numbers" and not undecided:
            return None
        if self._declared_missing or (numbers := parse_plain(text)) is None:
            missing = _MISSING | self._declared_missing
            if parse_plain(without(text[:PROBED_ROWS], missing)) is None:
                return None
            numbers = parse_plain(text := without(text, missing))
        if numbers is None or not anywhere(lambda part: ~np.isnan(part), numbers):
            return None
        if self._sentinels and np.isin(numbers, self._sentinels).any():
            return None
        may_be_codes = not (self._known_numeric or anywhere(_has_positive_fraction, numbers))
        if (may_be_codes and codes_among(text).any()) or not self._numbers.accept(numbers, text):
            return None
        self._kind = "numbers"
        return with_all_digits(numbers, text)

    def _settle(self, values: Values, filled: Mask, is_word: Mask, last: bool) -> None:
        """Settle the column's kind, unless it has shown only words like None that fit any kind."""
        if filled.any():
            self._kind = self._decide(values.only(filled))
        elif self._known_numeric:
            return
        elif self._typed and (last or is_word.any()):
            self._kind = "text"
        elif is_word.any() and self._assumed_missing is None:
            if last:
                self._kind = "text"
            else:
                self._assumed_missing = values.first(is_word)
        if self._kind == "text" and self._assumed_missing:
            raise ReadOptionError(
                f"Column {self._name!r} has {self._assumed_missing}, which was read as a missing "
                f"number, but later {values.first(filled)}. Pass {option('text', self._name)} if "
                "the column holds categories."
            )

    def _decide(self, values: Values) -> Kind:
        def mostly(mask: Mask) -> bool:
            common = 2 * values.counts[mask].sum() >= values.counts.sum()
            return bool(common or mask.sum() > max(_MANY_LEVELS, len(values) / 2))

        if mostly(self._dates.recognises(values.text)):
            return "dates"
        if self._known_numeric or self._typed:
            return "numbers" if self._known_numeric else "text"
        if among(pc.utf8_lower(values.text), {"true", "false"}).all():
            return "true or false"
        numeric = Spellings(values.text).numeric
        if codes_among(values.text).any() and matches(values.text.filter(numeric), r"\d+").all():
            return "text"
        if mostly(numeric) and not _are_numbered_answers(values.text, numeric):
            return "numbers"
        if len(values) <= _MANY_LEVELS:
            return "text"
        with_units = matches(values.text, _MEASUREMENT)
        if with_units.sum() > _MANY_LEVELS and mostly(with_units):
            raise ReadOptionError(
                f"Column {self._name!r} has numbers with units, such as "
                f"{values.first(with_units)}. Remove the units, or pass "
                f"{option('text', self._name)} if the column holds categories."
            )
        return "text"

    def _read_numbers(self, values: Values, filled: Mask, codes: NDArray[Any], stored: Any) -> Any:
        is_stored = np.zeros(len(codes), bool) if stored is None else as_mask(stored.is_valid())
        is_typed = filled & (np.bincount(codes[~is_stored], minlength=len(values)) > 0)
        typed = values.only(is_typed)
        if self._known_numeric and len(typed) and matches(typed.text, "(?i)true|false").all():
            parsed = _read_truths(typed).astype(np.float64)
        else:
            if not (spellings := Spellings(typed.text)).numeric.all():
                raise typed.strays_error(~spellings.numeric, "numbers")
            is_code = codes_among(typed.text)
            if is_code.any() and not self._known_numeric and matches(typed.text, r"\d+").all():
                raise ReadOptionError(
                    f"Column {self._name!r} began with numbers, but has the code "
                    f"{typed.first(is_code)}. Pass {option('text', self._name)} to keep all its "
                    "values as they are typed."
                )
            parsed = self._numbers.read(typed, spellings)
        numbers = _spread(parsed, is_typed, np.nan)[codes]
        if stored is not None:
            numbers[is_stored] = stored.drop_null().to_numpy()
        numbers[np.isin(numbers, self._sentinels)] = np.nan
        return with_all_digits(numbers, values.text.take(codes))

    def _read_words(self, values: Values, is_word: Mask, codes: NDArray[Any]) -> Any:
        words = values.only(is_word)
        text = words.text
        if not self._typed and not pc.all(pc.string_is_ascii(text)).as_py():
            text = pa.array(self._tidied(text.to_pylist()), text.type)
        if self._labels is not None:
            text = pa.array(self._labels.respell(replace(words, text=text)), text.type)
        positions = _spread(np.arange(len(words)), is_word, -1)[codes]
        if self._levels:
            known = [self._levels.get(word, word) for word in text.to_pylist()]
            if not all(isinstance(level, str) for level in known):
                return np.array([*known, None], dtype=object)[positions]
            text = pa.array(known, text.type)
        return text.take(pa.array(positions, mask=positions < 0)).to_pandas()

    def _tidied(self, words: list[str]) -> list[str]:
        """A word with a no-break space is the same level as its twin with a plain one."""
        words = [tidy(word) for word in words]
        present = {*words, *self._levels}
        twins = ((word, word.replace("\xa0", " ")) for word in words)
        return [new if new in present and old not in self._levels else old for old, new in twins]


def _has_positive_fraction(numbers: Array) -> Mask:
    return np.asarray(numbers > np.trunc(numbers))


def _are_numbered_answers(text: pa.Array, numeric: Mask) -> bool:
    """Whether a column's distinct values are the levels of a count, such as 0, 1, 2 and 3+."""
    if numeric.all() or len(text) > _MOST_NUMBERED_ANSWERS:
        return False
    counts, ranges = text.filter(numeric), text.filter(~numeric)
    if not (matches(counts, "[0-9]{1,2}").all() and matches(ranges, _RANGE_OF_COUNTS).all()):
        return False
    # The counts run from 0 or 1 without a gap, and the ranges carry on from the last of them.
    found = sorted(map(int, counts.to_pylist()))
    start = min(int(re.findall("[0-9]+", one)[0]) for one in ranges.to_pylist())
    return found[0] <= 1 and found[-1] - found[0] < len(found) and start - found[-1] in (0, 1)


def decimal_marks(columns: list[pa.Array]) -> set[str]:
    """Return the decimal marks proved by those of `columns` that hold only numbers."""
    text, shape = _trim(pa.concat_arrays(columns)), (len(columns), -1)
    spellings = Spellings(text)
    fits = spellings.numeric | among(pc.utf8_lower(text), MISSING_AMONG_NUMBERS)
    numeric = fits.reshape(shape).all(axis=1)
    return {mark for mark in ".," if spellings.proving(mark).reshape(shape)[numeric].any()}


def spelled_as(cells: pa.ChunkedArray, words: Iterable[str]) -> Mask:
    """Mark the `cells` that are one of `words`, but for outer spaces."""
    return among(_trim(cells), words)


def _trim(text: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.utf8_trim(text, "\0\u200b\ufeff"))


def _read_truths(values: Values) -> Mask:
    if (strays := ~matches(values.text, "(?i)true|false")).any():
        raise values.strays_error(strays, "true or false")
    return matches(values.text, "(?i)true")


def _spread(parsed: NDArray[Any], filled: Mask, absent: Any) -> NDArray[Any]:
    spread = np.full(len(filled), absent, dtype=parsed.dtype)
    spread[filled] = parsed
    return spread


class LabelSpellings:
    """Chooses a spelling for each label when it first appears, and keeps to it.

    The choice matters because labels are sorted to find the event and the reference class:
    ``Yes`` sorts before ``no``, which would reverse the sign of every coefficient.
    """

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known = set(known)
        self._chosen = {fold(label): label for label in sorted(self._known)}
        self._seen: set[str] = set()

    def respell(self, values: Values) -> list[str]:
        """Return the chosen spelling for each of `values`."""
        labels: list[str] = values.text.to_pylist()
        if not self._known:
            self._choose(values, labels)
        # Files in the C4.5 layout, such as UCI's, may end each row with a full stop.
        chosen = {f"{key}.": label for key, label in self._chosen.items()} | self._chosen
        return [word if word in self._known else chosen.get(fold(word), word) for word in labels]

    def _choose(self, values: Values, labels: list[str]) -> None:
        counts: Counter[str] = Counter()
        for label, count in zip(labels, values.counts.tolist(), strict=True):
            counts[label] += count
        voters = Counter(self._chosen.values()) or counts
        styles: list[Callable[[str], str]] = [str.capitalize, str.lower, str.upper]
        style = max(styles, key=lambda s: sum(n for word, n in voters.items() if s(word) == word))
        # Of the spellings of a label, the commonest is kept. A tie goes to the spelling whose
        # capitals follow the column's usual style.
        ranked = sorted(counts, key=lambda label: (-counts[label], style(label) != label))
        new = {fold(label): label for label in ranked[::-1] if fold(label) not in self._chosen}

        self._seen.update(labels)
        case_varies = len(self._seen) > len(self._chosen) + len(new)
        if case_varies and not _sorts_alike(self._chosen | new):
            new = {key: style(label) for key, label in new.items()}
            if not _sorts_alike(self._chosen | new):
                odd = np.array([self._chosen.get(fold(label)) != label for label in labels])
                raise DataError(
                    f"Column {values.column!r} has {values.first(odd)}, but earlier rows use "
                    "capitals in another way, which changes the order of the labels. Spell each "
                    "label one way."
                )
        self._chosen |= new


def _sorts_alike(chosen: dict[str, str]) -> bool:
    return sorted(chosen) == sorted(chosen, key=chosen.__getitem__)


def one_spelling_each(name: str, labels: list[Any], counts: Array) -> list[str] | None:
    """If files spell a label in several ways, as Yes and yes, choose as one file would."""
    if len(set(map(fold, labels))) == len(labels):
        return None
    counts = counts.astype(np.int64)
    return sorted(set(LabelSpellings().respell(Values(name, pa.array(labels), counts, counts))))


def _refuse_na_among_regions(values: Values, is_word: Mask, assumed_missing: Mask) -> None:
    """Refuse NA among codes such as EU and ZA, where it may be North America or Namibia."""
    dropped = assumed_missing & among(values.text, {"NA"})
    if not dropped.any():
        return
    words = values.text.filter(is_word)
    has_regions = matches(words, _REGIONS).any() and not matches(words, _NORTH_AMERICA).any()
    has_countries = matches(words, "[A-Z]+").all() and matches(words, "[A-Z]{2}").any()
    if has_regions or (has_countries and not any(matches(words, one).all() for one in _NO_PLACES)):
        raise ReadOptionError(
            f"Column {values.column!r} has {values.first(dropped)}, among values such as "
            f"{words[0].as_py()!r}. Pass {option('levels', 'NA')} if it is a real level, such as "
            f"North America or Namibia, or {option('na', 'NA')} if it means missing."
        )
