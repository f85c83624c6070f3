"""Warn of category levels that may not mean what they were read as."""

import unicodedata

from logitkit.arrays import Mask
from logitkit.errors import warn
from logitkit.tables.options import option
from logitkit.tables.values import Values, among, matches
from logitkit.text import fold

# A column with more levels is likely free text or names, where near twins are normal.
_MOST_LEVELS = 1_000


class LevelWatch:
    """Watches the levels of one column across chunks, and warns once of each doubt."""

    def __init__(self) -> None:
        self._spellings: dict[str, str] = {}
        self._warned_of_twins = False
        self._warned_of_na = False

    def check_twins(self, words: Values) -> None:
        """Warn of levels such as ``north`` and ``North.``, which are kept apart."""
        if self._warned_of_twins or max(len(words), len(self._spellings)) > _MOST_LEVELS:
            return
        for word, row in zip(words.text.to_pylist(), words.rows, strict=True):
            key = fold(unicodedata.normalize("NFKC", word)).rstrip(".")
            twin = self._spellings.setdefault(key, word)
            if twin != word:
                self._warned_of_twins = True
                _warn(
                    f"Column {words.column!r} has both {twin!r} and, in row {row}, {word!r}, which "
                    "were read as different levels. Spell them alike, or pass "
                    f"{option('text', words.column)} to confirm."
                )
                return

    def check_na(self, values: Values, is_word: Mask, assumed_missing: Mask) -> None:
        """Warn of NA among codes such as EU and US, where it may be North America or Namibia."""
        dropped = assumed_missing & among(values.text, {"NA"})
        if self._warned_of_na or not dropped.any():
            return
        words = values.text.filter(is_word)
        has_regions = (matches(words, "[A-Z]{2}|EMEA|APAC") & ~among(words, {"NO"})).any()
        if has_regions and matches(words, "[A-Z]+").all():
            self._warned_of_na = True
            _warn(
                f"Column {values.column!r} has {values.first(dropped)}, which was read as missing. "
                f"Pass {option('levels', 'NA')} if it is a real level, or "
                f"{option('na', 'NA')} to confirm."
            )


def _warn(message: str) -> None:
    warn(message)
