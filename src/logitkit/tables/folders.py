"""Columns that Spark, Hive and Arrow keep in the names of folders, as in ``year=2024/``."""

import re
from collections.abc import Collection, Sequence
from math import nan
from pathlib import Path
from urllib.parse import unquote

from logitkit.formula.expression import Level
from logitkit.formula.levels import TRUTH, number_of_text

_MISSING = "__HIVE_DEFAULT_PARTITION__"


def folder_text(path: str) -> dict[str, str | None]:
    """Return the columns that the folders of `path` name, with None for a missing value."""
    pairs = (part.partition("=") for part in Path(path).parent.parts)
    return {
        unquote(key): None if value == _MISSING else unquote(value)
        for key, sign, value in pairs
        if sign
    }


def folder_values(
    paths: Sequence[str], names: Collection[str], text: Collection[str]
) -> list[dict[str, Level]]:
    """For each path, the value of each of `names` that every path has a folder for."""
    found = [folder_text(path) for path in paths]
    values = {
        name: _typed({word for one in found if (word := one[name]) is not None}, name in text)
        for name in names
        if all(name in one for one in found)
    }
    return [
        {name: nan if (word := one[name]) is None else values[name][word] for name in values}
        for one in found
    ]


def _typed(spellings: set[str], is_text: bool) -> dict[str, Level]:
    """Read them all as truth values or as numbers if they all are. Codes such as 007 are text."""
    if not is_text and all(word.lower() in TRUTH for word in spellings):
        return {word: TRUTH[word.lower()] for word in spellings}
    numbers: dict[str, Level] = {
        word: number
        for word in spellings
        if (number := number_of_text(word)) is not None and not re.match(r"0\d", word)
    }
    if not is_text and len(numbers) == len(spellings):
        return numbers
    return {word: word for word in spellings}
