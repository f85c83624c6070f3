"""Give response labels that differ only in case one spelling."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from logitkit.arrays import Array
from logitkit.errors import DataError
from logitkit.tables.values import Values
from logitkit.text import fold

_STYLES: tuple[Callable[[str], str], ...] = (str.capitalize, str.lower, str.upper)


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
        return [label if label in self._known else self._spelling(label) for label in labels]

    def _spelling(self, label: str) -> str:
        # Files in the C4.5 layout, such as UCI's, may end each row with a full stop.
        key = fold(label)
        return self._chosen.get(key, self._chosen.get(key.removesuffix("."), label))

    def _choose(self, values: Values, labels: list[str]) -> None:
        counts: Counter[str] = Counter()
        for label, count in zip(labels, values.counts.tolist(), strict=True):
            counts[label] += count
        spellings: dict[str, list[str]] = defaultdict(list)
        for label in counts:
            if fold(label) not in self._chosen:
                spellings[fold(label)].append(label)
        voters = Counter(self._chosen.values()) or counts
        style = max(_STYLES, key=lambda s: sum(n for word, n in voters.items() if s(word) == word))
        new = {
            key: max(found, key=lambda label: (counts[label], style(label) == label))
            for key, found in spellings.items()
        }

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
