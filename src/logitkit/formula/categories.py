"""Count the levels of categories and of their crosses, order them, and code new rows."""

import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers, Mask, code_type, count_codes
from logitkit.errors import DataError
from logitkit.formula.evaluator import Evaluator
from logitkit.formula.expression import Column, Factor, Level, keeps_integers
from logitkit.formula.frame_reader import Distinct
from logitkit.formula.levels import (
    EXACT_INTEGERS,
    MISSING_LEVEL,
    OTHER_LEVEL,
    LevelIndex,
    match_levels,
    number_of_text,
)
from logitkit.formula.partition import ROUNDING
from logitkit.text import case_hint, fold, in_formula, plural, preview, quoted_level, quoting_note

# The most columns that a formula may make, and so the most levels of a category or a cross.
MAX_COLUMNS = 2_000_000
# A category is refused as an identifier only if it has at least this many levels.
IDENTIFIER_LEVELS = 200
# A column looks like an identifier if its distinct values number at least this share of the rows.
IDENTIFIER_SHARE = 0.9

# Text that is shaped like a date with a year, in any common order.
_ANY_DATE = re.compile(
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\w{1,3}[-/.]\d{4}|\d\d?/\d\d?/\d\d)\.?([T ].*)?"
    r"|(?i:(mon|tue|wed|thu|fri|sat|sun) \w{3} +\d\d? [\d:]+ (\w+ )?\d{4})"
)
# The English name of a month, whole or shortened.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Text such as 01-Mar, Mar 1, 03/01 or 1.3.
_DATE_WITHOUT_YEAR = re.compile(
    rf"(?i)\d\d?[- ]{_MONTH}|{_MONTH}[- ]\d\d?|[0-3]\d/[0-3]\d|\d\d?\.\d\d?\."
)
# A column with some words and up to this many whole numbers is taken for a category of answers,
# such as 1, 2, "3 or more".
_MOST_NUMBERED_ANSWERS = 12
# A column with up to this many dates without a year, such as 01-Mar, is accepted as a category:
# they may name monthly visits.
_MOST_NAMED_DAYS = 12
# Only a category with at most this many levels is checked for one level spelled in two ways. Larger
# categories usually hold identifying codes, where upper and lower case are meant to differ.
_MOST_SPELLED_LEVELS = 1_000
# A genotype such as Aa, whose levels rightly differ only in case.
_GENOTYPE = re.compile(r"(?i)([a-z])\1")


class Category(NamedTuple):
    """A factor's levels. The other fields are indices into them.

    `if_missing` is the level that missing values get under imputation. `if_other` is the level
    into which rare levels were pooled, and which any unlisted value gets too.
    """

    levels: list[Level]
    baseline: int
    if_missing: int | None = None
    if_other: int | None = None

    def find(self, values: list[Level], name: str, index: LevelIndex | None = None) -> Integers:
        """The place of each value's level, or -1. `index` saves building one of the levels."""
        found = (index or LevelIndex(self.levels)).find(values, name)
        return found if self.if_other is None else np.where(found < 0, self.if_other, found)


class LevelCounts(NamedTuple):
    """The rows and weight of each level. `declared` is their order, if all chunks give the same."""

    name: str
    counts: Counter[Level]
    weights: Counter[Level]
    missing: float  # the weight of the rows that have no level
    declared: list[Level] | None
    has_floats: bool

    @classmethod
    def of(cls, factor: Factor, rows: Evaluator) -> "LevelCounts":
        codes, values = rows.distinct(factor)
        *present, missing = count_codes(codes, len(values)).tolist()
        counts = weights = _by_level(values, present)
        if rows.weights is not None:
            sums = np.bincount(np.add(codes, 1, dtype=np.intp), rows.weights, len(values) + 1)
            missing, weights = float(sums[0]), _by_level(values, sums[1:].tolist())
        declared, has_floats = None, any(isinstance(level, float) for level in counts)
        if isinstance(node := factor.expression, Column):
            declared = rows.table.declared_order(node.name)
        elif keeps_integers(node) and all(
            rows.table.series(name).dtype.kind in "iub" for name in factor.variables
        ):
            has_floats = not all(float(level).is_integer() for level in counts)
        return cls(factor.name, counts, weights, missing, declared, has_floats)

    def merge(self, later: "LevelCounts") -> "LevelCounts":
        missing = self.missing + later.missing
        if not (self.counts and later.counts):
            return (self if self.counts else later)._replace(missing=missing)
        counts = weights = _added(self.counts, later.counts)
        if self.weights is not self.counts or later.weights is not later.counts:
            weights = _added(self.weights, later.weights)
        if len(counts) > MAX_COLUMNS:
            raise _identifier(self.name, len(counts), counts.total())
        declared = self.declared if self.declared == later.declared else None
        has_floats = self.has_floats or later.has_floats
        return LevelCounts(self.name, counts, weights, missing, declared, has_floats)

    def sizes(self, category: Category) -> Floats:
        """The weight of each of a category's levels."""
        places = category.find(list(self.weights), self.name)
        sizes = np.bincount(places, list(self.weights.values()), len(category.levels))
        if category.if_missing is not None:
            sizes[category.if_missing] += self.missing
        return np.asarray(sizes, np.float64)


def _by_level(levels: list[Level], amounts: list[Any]) -> Counter[Level]:
    totals: Counter[Level] = Counter(dict(compress(zip(levels, amounts, strict=True), amounts)))
    if len(totals) == len(amounts) - amounts.count(0):  # no level was listed twice
        return totals
    totals.clear()
    for level, amount in zip(levels, amounts, strict=True):
        if amount:
            totals[level] += amount
    return totals


def _added(first: Counter[Level], second: Counter[Level]) -> Counter[Level]:
    """As ``first + second``, whose loops in Python are slow for a million levels."""
    total = first.copy()
    sums = map(operator.add, map(first.get, second, repeat(0)), second.values())
    dict.update(total, zip(second, sums, strict=True))
    return total


def choose_category(factor: Factor, seen: LevelCounts, impute: bool) -> Category:
    counts = seen.counts
    if not counts:
        raise DataError(f"{factor.name!r} has no value in any row. Remove it from the model.")
    rows = max(counts.total(), seen.weights.total())
    if len(counts) >= max(IDENTIFIER_LEVELS, IDENTIFIER_SHARE * rows) and factor.min_count < 2:
        raise _identifier(factor.name, len(counts), counts.total())
    levels = _observed_levels(seen)
    commonest = levels.index(max(levels, key=seen.weights.__getitem__))
    if factor.levels is not None:
        found = match_levels(levels, factor.levels, factor.name)
        if unlisted := [levels[index] for index in np.flatnonzero(found < 0)]:
            raise DataError(
                f"{factor.name} does not list {preview(unlisted)}, which the data has. "
                "Add them to levels=, or remove those rows."
            )
        commonest, levels = int(found[commonest]), list(factor.levels)

    if_other = None
    if len(kept := _common_levels(factor, seen, levels)) < len(levels):
        commonest = kept.index(levels[commonest]) if levels[commonest] in kept else len(kept)
        if_other, levels = len(kept), [*kept, OTHER_LEVEL]

    if_missing = None
    if impute and isinstance(factor.expression, Column):
        if seen.missing and MISSING_LEVEL not in levels:
            levels.append(MISSING_LEVEL)
        # If no value was missing at fitting, a level for missing values would have no coefficient,
        # so new rows with one get the commonest level.
        if_missing = levels.index(MISSING_LEVEL) if seen.missing else commonest

    baseline = 0
    if factor.baseline is not None:
        baseline = int(match_levels([factor.baseline], levels, factor.name)[0])
        if baseline < 0:
            why = "is not in the data" if if_other is None else "has too few rows, or none"
            raise DataError(
                f"The baseline {factor.baseline!r} of {factor.name} {why}. "
                f"Choose one of {preview(levels, 12)}.{case_hint([factor.baseline], levels)}"
            )
    return Category(levels, baseline, if_missing, if_other)


def _common_levels(factor: Factor, seen: LevelCounts, levels: list[Level]) -> list[Level]:
    """The levels that `min_count` leaves unpooled."""
    if not factor.min_count:
        return levels
    sizes = seen.sizes(Category(levels, 0))
    is_common = sizes >= factor.min_count * (1 - ROUNDING)
    if not is_common.any():
        raise DataError(
            f"No level of {factor.name} has {factor.min_count:,g} rows; the commonest has "
            f"{sizes.max():,g}. Lower min_count."
        )
    return [level for level in compress(levels, is_common) if level != OTHER_LEVEL]


def misread_baselines(factor: Factor, seen: LevelCounts, category: Category) -> Iterator[str]:
    levels, baseline = category.levels, category.baseline
    if factor.levels is not None and baseline < len(factor.levels):
        present = match_levels(list(seen.counts), levels, factor.name)
        if baseline not in present:
            yield (
                f"No row has the baseline {levels[baseline]!r} of {factor.name}, so nothing can be "
                f"compared with it. Choose one that occurs, as in "
                f"baseline={quoted_level(levels[present.min()])}."
            )
    if (
        "contr.treatment" in factor.name
        and type(factor.baseline) is int
        and factor.baseline != baseline + 1
    ):
        yield (
            f"In {factor.name}, {factor.baseline} could be the baseline's value or, as in R, its "
            "position. In place of contr.treatment(), write baseline= with the value that you mean."
        )


def _observed_levels(seen: LevelCounts) -> list[Level]:
    if seen.declared is not None:
        return [level for level in dict.fromkeys(seen.declared) if level in seen.counts]
    words = [level for level in seen.counts if isinstance(level, str)]
    if len(words) == len(seen.counts):
        return [*sorted(words)]
    if words:
        raise DataError(
            f"{seen.name!r} has numbers in one part of the data and the text {preview(words)} in "
            "another. Give the column one type throughout."
        )
    if seen.has_floats:
        return [
            float(level) if abs(float(level)) < EXACT_INTEGERS else level
            for level in sorted(seen.counts)
        ]
    return [level if isinstance(level, bool) else int(level) for level in sorted(seen.counts)]


def refuse_misread_text(name: str, counts: Counter[Level]) -> None:
    """Refuse numbers or dates held as text, and one level in several spellings.

    Either would get a column for each value.
    """
    texts = [level for level in counts if isinstance(level, str)]
    remedy = f"If it really is a category, {_declare(name)}"
    dates = [text for text in texts if _ANY_DATE.fullmatch(text)]
    yearless = [text for text in texts if _DATE_WITHOUT_YEAR.fullmatch(text)]
    if len(yearless) > _MOST_NAMED_DAYS:
        dates += yearless
    if 2 * sum(counts[text] for text in dates) > counts.total():
        unread = [text for text in texts if not re.match(r"\d{4}-\d\d-\d\d", text)] or dates
        raise DataError(
            f"Column {name!r} looks like dates, but {preview(unread)} cannot be read as such. "
            f"Convert it to dates, or write them like '2024-01-31'. {remedy}"
        )
    parsed = {text: number_of_text(text) for text in texts}
    words = [text for text, number in parsed.items() if number is None]
    numbers = [number for number in parsed.values() if number is not None]
    word_rows = sum(counts[word] for word in words)
    is_measured = len(numbers) > _MOST_NUMBERED_ANSWERS or (
        len(numbers) > 3 and any(isinstance(number, float) for number in numbers)
    )
    if words and is_measured and 3 * len(words) <= len(numbers) and 2 * word_rows < counts.total():
        raise DataError(
            f"Column {name!r} is mostly numbers, but has the text {preview(words)} in "
            f"{plural(word_rows, 'row')}. Correct those values, or leave them empty. {remedy}"
        )
    if len(texts) <= _MOST_SPELLED_LEVELS and not all(map(_GENOTYPE.fullmatch, texts)):
        _refuse_twins(name, texts)


def _refuse_twins(name: str, levels: list[str]) -> None:
    spellings: dict[str, str] = {}
    for level in sorted(levels):
        key = fold(unicodedata.normalize("NFKC", level)).rstrip(".")
        if key and (twin := spellings.setdefault(key, level)) != level:
            raise DataError(
                f"Column {name!r} has both {twin!r} and {level!r}, which look like one level. "
                f"Spell them alike in the data. If they do differ, {_declare(name)}"
            )


def _declare(name: str) -> str:
    written = in_formula(name)
    advice = f"write C({written}) in a formula or, after a dot, - {written} + C({written})."
    return advice + quoting_note(name)


def _identifier(name: str, levels: int, rows: int) -> DataError:
    return DataError(
        f"{name!r} has {levels:,} different values in {plural(rows, 'row')}, so it looks like an "
        f"identifier rather than a category. Leave it out (as in y ~ . - {in_formula(name)}), "
        "group its rare values, or convert it to numbers if it is a measurement."
        + quoting_note(name)
    )


class LevelCodes(NamedTuple):
    """Row ``i`` has the level ``levels[codes[i]]``, where -1 stands for no known level."""

    codes: Integers
    levels: Integers
    missing: Mask | None
    unseen: Mask | None


def code_rows(
    distinct: Distinct, category: Category, name: str, index: LevelIndex | None = None
) -> LevelCodes:
    """Match rows to a category's levels, keeping their own codes wherever that is possible."""
    codes, values = distinct
    levels = category.find(values, name, index)
    unseen = None
    if (levels < 0).any():
        mask = np.append(levels < 0, False)[codes]
        unseen = mask if mask.any() else None

    missing = None
    has_gaps = codes.size > 0 and codes.min() < 0
    if has_gaps and category.if_missing is None:
        missing = codes < 0
    known = np.sort(levels[levels >= 0])
    # Each level must have a single code, so that no two codes share a column.
    if has_gaps or not values or (known[1:] == known[:-1]).any():
        size = len(category.levels)
        levels = np.append(levels, -1 if category.if_missing is None else category.if_missing)
        codes = np.where(levels < 0, size, levels).astype(code_type(size))[codes]
        levels = np.append(np.arange(size), -1)
    return LevelCodes(codes, levels, missing, unseen)


class SeenCells(NamedTuple):
    """The cells of a cross that occur, as sorted positions in its full table of levels."""

    name: str
    keys: Integers

    @classmethod
    def of(cls, cross: Mapping[Factor, Category], rows: Evaluator) -> "SeenCells":
        coded = [code_rows(rows.distinct(f), category, f.name) for f, category in cross.items()]
        levels = np.array([part.levels[part.codes] for part in coded])
        sizes = [len(category.levels) for category in cross.values()]
        keys = np.ravel_multi_index(tuple(levels[:, (levels >= 0).all(axis=0)]), sizes)
        return cls(":".join(factor.name for factor in cross), np.unique(keys))

    def merge(self, later: "SeenCells") -> "SeenCells":
        if (keys := np.union1d(self.keys, later.keys)).size > MAX_COLUMNS:
            raise DataError(
                f"{self.name} has more than {MAX_COLUMNS:,} combinations of levels. "
                "Group rare levels, or drop the interaction."
            )
        return SeenCells(self.name, keys)
