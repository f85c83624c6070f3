"""Columns of Stata and SPSS files whose codes have labels: categories, or numbers when asked.

A category's levels are `ValueLabel`s, which are text but remember their codes. So a frame from
`read_table` can be filtered, renamed or joined, and a formula can still compute with the codes.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Self, cast

import numpy as np
import pandas as pd

from logitkit.errors import DataError, warn
from logitkit.tables.codebooks import MissingCode
from logitkit.tables.request import ColumnRequest
from logitkit.text import Spelling, level_name, option, preview

# A code is "doubtful" if there is some sign that it stands for no answer, but no proof.
Meaning = Literal["answer", "no answer", "doubtful"]

# Labels such as Refused, Don't know and Not applicable.
_NO_ANSWER = re.compile(
    r"(?i)refus|(t |un)know|missing|(not |in)applic|no answer|prefer not"
    r"|not (answered|stated|ascertained)|^(n/?a|dk|inap\.?)$"
)
# Codes such as -1, 8, 99 and 777, which surveys in any language give to non-answers.
_MISSING_CODE = re.compile(r"-\d+|9*[789]|9+\d|77+|88+")
# A rating scale that is labelled only at its ends goes no higher than this.
_HIGHEST_RATING = 10
# If the values without a label fill less than this share of the rows, they are taken for errors of
# entry, and the column is still a category.
_STRAY_SHARE = 0.05


class ValueLabel(str):
    """The label of a code."""

    code: Any = None
    meaning: Meaning = "answer"

    @classmethod
    def of(cls, text: str, code: Any, meaning: Meaning) -> Self:
        label = cls(text)
        label.code, label.meaning = code, meaning
        return label


def is_labelled(dtype: object) -> bool:
    """Say whether `dtype` is that of a category whose levels all have numeric codes."""
    if not isinstance(dtype, pd.CategoricalDtype) or dtype.categories.dtype != object:
        return False
    return not dtype.categories.empty and all(
        isinstance(level, ValueLabel) and not isinstance(level.code, str)
        for level in dtype.categories
    )


def value_labels(dtype: object) -> list[ValueLabel]:
    """Return the levels of a category if all of them remember their codes, or else none."""
    if not isinstance(dtype, pd.CategoricalDtype) or dtype.categories.dtype != object:
        return []
    are_labels = all(isinstance(level, ValueLabel) for level in dtype.categories)
    return list(dtype.categories) if are_labels else []


def label_for(code: str, dtype: object) -> str:
    """Return the level that has the text `code` as its code, or else `code` itself."""
    levels = dtype.categories if isinstance(dtype, pd.CategoricalDtype) else ()
    if code in levels:
        return code
    return next((str(level) for level in levels if getattr(level, "code", None) == code), code)


def as_codes(name: str, column: "pd.Series[Any]", known: Collection[Any] = ()) -> "pd.Series[Any]":
    """Return the codes of a column that `is_labelled`. Those among `known` are real values."""
    column = answers_only(name, column, known)
    codes = np.array([*(level.code for level in column.cat.categories), np.nan], np.float64)
    values = codes[column.cat.codes.to_numpy()]
    is_whole = (values == np.rint(values)).all()
    return pd.Series(values.astype(np.int64) if is_whole else values, column.index, name=name)


def as_requested(name: str, column: "pd.Series[Any]", wanted: ColumnRequest) -> "pd.Series[Any]":
    """Give a column that `is_labelled` the form that its use calls for."""
    known = wanted.levels.get(name, ())
    if wanted.needs_codes(name):
        is_category = name in wanted.text or (len(known) > 0 and name != wanted.response)
        return as_codes(name, column, column.cat.categories if is_category else known)
    if name == wanted.response and name not in wanted.text:
        column = answers_only(name, column, known, is_response=True)
        if not len(known):
            return column
        # The remaining labels are a fitted model's classes. They are marked as answers, so that no
        # later step reads any of them as missing.
        classes = [ValueLabel.of(one, one.code, "answer") for one in column.cat.categories]
        return column.cat.rename_categories(cast(Any, pd.Index(classes, dtype=object)))
    if name in wanted.compared:
        return answers_only(name, column, wanted.compared[name])
    return column  # in a predictor, Refused is just another level, with its own coefficient


def answers_only(
    name: str, column: "pd.Series[Any]", known: Collection[Any], is_response: bool = False
) -> "pd.Series[Any]":
    """Make the labels that stand for no answer missing, other than those that are `known`."""
    levels = column.cat.categories
    odd = [one for one in levels if one.meaning != "answer"]
    if not (odd := [one for one in odd if one not in known and one.code not in known]):
        return column
    counts = column.value_counts()
    _settle(name, {level: int(counts[level]) for level in odd if counts[level]}, is_response)
    return column.cat.remove_categories(odd)


def _settle(name: str, counts: Mapping[ValueLabel, int], is_response: bool = False) -> None:
    """Raise if any label in `counts` is doubtful. Otherwise warn that all are read as missing."""

    def shown(labels: Collection[ValueLabel]) -> str:
        return preview([_with_code(label) for label in labels])

    reader = "" if Spelling.as_flags else " to lk.read_table"
    ending = "."
    if is_response:
        ending = f"; if the response then has over two classes, choose a {option('family')} too."
    if doubtful := [label for label in counts if label.meaning == "doubtful"]:
        codes = [level_name(label.code) for label in doubtful]
        raise DataError(
            f"Column {name!r} has {shown(doubtful)}, which may stand for a missing value or a "
            f"slip. Pass {option('na_in', {name: codes})}{reader} if so, or "
            f"{option('levels', list(map(str, doubtful)))} if it is a real value{ending}"
        )
    if counts:
        warn(
            f"In column {name!r}, {shown(counts)} was read as missing ({sum(counts.values()):,} in "
            f"all). Pass {option('levels', list(map(str, counts)))}{reader} if it is a real "
            f"value{ending}"
        )


def _with_code(label: ValueLabel) -> str:
    code = level_name(label.code)
    return f"{code} (no label)" if label == code else f"{code} = {label}"


def read_labelled(
    name: str,
    column: "pd.Series[Any]",
    labels: Mapping[Any, str],
    wanted: ColumnRequest,
    real: Collection[str],
    is_nominal: bool,
) -> tuple["pd.Series[Any]", list[MissingCode]]:
    """Turn a file's codes into a category, or leave them as numbers if they are measurements.

    `real` has the labels that the user has confirmed, and `is_nominal` is what SPSS declares.
    Also return the codes that stand for no answer.
    """
    is_text = column.dtype.kind not in "iuf" and any(isinstance(one, str) for one in column)
    # Only labels whose codes have the column's type are kept, because Stata also labels its missing
    # values, whose codes are letters.
    labels = {c: one.strip() for c, one in labels.items() if isinstance(c, str) == is_text}
    labels = {code: label for code, label in labels.items() if label}
    counts = column.value_counts().drop("", errors="ignore")
    bare = sorted(code for code in counts.index.tolist() if code not in labels)
    if is_text:
        return _as_category(column, labels, bare, {}), []
    if not labels:
        return column, []

    known = wanted.levels.get(name, ())
    answers = sorted(code for code, label in labels.items() if not _NO_ANSWER.search(label))
    is_rare = counts.loc[bare].sum() < _STRAY_SHARE * counts.sum()
    is_category = not bare or _are_categories(answers, bare, is_rare, is_nominal)
    meanings = _category_meanings(labels, bare) if is_category else _number_meanings(labels, bare)
    for code in list(meanings):
        if labels.get(code) in real or level_name(code) in real:
            del meanings[code]
    no_answers = [
        MissingCode(float(code), float(code), labels[code])
        for code, meaning in meanings.items()
        if meaning == "no answer"
    ]
    if is_category or any(isinstance(level, str) for level in known):
        return as_requested(name, _as_category(column, labels, bare, meanings), wanted), no_answers
    if name == wanted.response and name in wanted.text:
        return column, no_answers  # each code is a class of its own
    odd = [code for code in meanings if code in counts.index and code not in known]
    _settle(name, {ValueLabel.of(labels[c], c, meanings[c]): int(counts.loc[c]) for c in odd})
    return column.mask(column.isin(odd)), no_answers


def _are_categories(
    answers: Sequence[Any], bare: Sequence[Any], is_rare: bool, is_nominal: bool
) -> bool:
    """Say whether a column is a category, although the codes in `bare` have no label."""
    if len(answers) < 2 or any(code % 1 for code in bare):
        return False
    # A rating scale has labels at its ends and middle, but not on neighbouring codes.
    has_neighbours = not {code + 1 for code in answers}.isdisjoint(answers)
    is_rating = not has_neighbours and answers[0] < bare[0] and bare[-1] < answers[-1]
    is_listed = len(bare) < len(answers) and (has_neighbours or is_nominal)
    return bool(is_listed or is_rare) and not is_rating


def _run_around(low: Any, high: Any, codes: Collection[Any]) -> tuple[Any, Any]:
    """Widen the range from `low` to `high` for as long as `codes` continue it without a gap."""
    while low - 1 in codes:
        low -= 1
    while high + 1 in codes:
        high += 1
    return low, high


def _category_meanings(labels: Mapping[Any, str], bare: Sequence[Any]) -> dict[Any, Meaning]:
    """Find the codes of a category that may not be answers."""
    codes = sorted({*labels, *bare})
    first = next((code for code in sorted(labels) if code >= 0), max(labels))
    low, high = _run_around(first, first, set(codes))
    answers = [code for code, label in labels.items() if not _NO_ANSWER.search(label)]
    meanings: dict[Any, Meaning] = {}
    for code in codes:
        is_apart = not low <= code <= high
        is_usual = is_apart and bool(_MISSING_CODE.fullmatch(level_name(code)))
        if code not in labels:
            if is_apart or len(answers) == 2:
                meanings[code] = "doubtful"
        elif _NO_ANSWER.search(labels[code]):
            if len(answers) > 1:  # if the only other label is Accepted, Refused is an answer
                meanings[code] = "no answer" if is_usual else "doubtful"
        elif is_usual and low < high:
            meanings[code] = "doubtful"
    return meanings


def _number_meanings(labels: Mapping[Any, str], bare: Sequence[Any]) -> dict[Any, Meaning]:
    """Find the labelled codes among measurements that may not be measurements themselves."""
    answers = sorted(code for code, label in labels.items() if not _NO_ANSWER.search(label))
    low, high = bare[0], bare[-1]
    # The end labels of a rating scale belong to it, even if nobody chose the values beside them.
    if (start := next((code for code in answers if 0 <= code < low), None)) is not None:
        high = next((code for code in answers if high < code <= _HIGHEST_RATING), high)
        low = start if start <= 1 else low
    low, high = _run_around(low, high, set(answers))
    meanings: dict[Any, Meaning] = {}
    for code, label in labels.items():
        is_apart = not low <= code <= high
        if _NO_ANSWER.search(label):
            is_next_to_scale = low - 1 <= code <= high + 1
            is_usual = is_apart and _MISSING_CODE.fullmatch(level_name(code))
            meanings[code] = "doubtful" if is_next_to_scale and not is_usual else "no answer"
        elif is_apart and not _names_a_value(code, label):
            meanings[code] = "doubtful"
    return meanings


def _names_a_value(code: Any, label: str) -> bool:
    """Say whether a label is such as "90 or older" on 90, or "None" on 0."""
    # Some surveys start every label with its code, as in "99. Verweigert" or "[99] Verweigert".
    words = re.sub(r"^\W*\d+[.:=)\]]", "", label)
    return bool(code == 0) or level_name(code) in re.findall(r"-?\d+", words)


def _as_category(
    column: "pd.Series[Any]",
    labels: Mapping[Any, str],
    bare: Sequence[Any],
    meanings: Mapping[Any, Meaning],
) -> "pd.Series[Any]":
    # Labels that no row uses are listed too, so that every file of a survey has the same levels.
    codes = sorted({*labels, *bare} - {""})
    words = [labels.get(code) or level_name(code) for code in codes]
    uses = Counter(words)
    levels = [
        ValueLabel.of(
            word if uses[word] == 1 else f"{word} ({level_name(code)})",
            code,
            meanings.get(code, "answer"),
        )
        for code, word in zip(codes, words, strict=True)
    ]
    places = pd.Index(codes, dtype=object).get_indexer(pd.Index(column, dtype=object))
    kind = pd.CategoricalDtype(pd.Index(levels, dtype=object), ordered=True)
    return pd.Series(pd.Categorical.from_codes(places, dtype=kind), column.index)
