"""Variables, levels and columns as a reader knows them, apart from any model or its rows."""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

from logitkit.display.formatting import term_name
from logitkit.errors import DataError
from logitkit.inference.terms import Part
from logitkit.text import as_given, level_name

Labels = Mapping[str, str]


class Vocabulary:
    """Turns the names that programs use into those that readers do.

    Args:
        labels: A reader's name for a variable, a term, or a level written as ``"trt[2]"``.
        variables: The first variable of each factor: ``race`` for ``C(race)``.
        columns: The parts of each coefficient's name.
        response: The name of the response, whose levels are the classes.
    """

    def __init__(
        self,
        labels: Labels | None = None,
        variables: Mapping[str, str] | None = None,
        columns: Mapping[str, Sequence[Part]] | None = None,
        response: str = "",
    ) -> None:
        self.labels = dict(labels or {})
        self._variables, self._columns, self._response = variables or {}, columns or {}, response

    def relabelled(self, labels: Labels) -> Self:
        other = copy(self)
        other.labels = {**self.labels, **checked_labels(labels)}
        return other

    def term(self, name: str) -> str:
        return term_name(name, self.labels)

    def level(self, name: str, level: object) -> str:
        """A level of a factor or a variable, or a class of the response."""
        text = level_name(level)
        keys = (f"{one}[{text}]" for one in (name, self._variables.get(name, name)))
        return next((self.labels[key] for key in keys if key in self.labels), text)

    def outcome(self, label: object) -> str:
        return self.level(self._response, label)

    def row(self, parts: Sequence[Part]) -> tuple[str, str]:
        """What a row is about, and what it compares. That of an interaction names its parts."""
        details = [p.words if p.level is None else self.level(p.name, p.level) for p in parts]
        is_crossed = len(parts) > 1 and any(details)
        name = " × ".join(self.term(part.name) for part in parts)
        return name, self.whole(parts) if is_crossed else details[0]

    def whole(self, parts: Sequence[Part]) -> str:
        """The same in one piece: ``Sex: male × Age``."""
        return " × ".join(": ".join(filter(None, self.row([part]))) for part in parts)

    def column(self, name: str) -> str:
        """A coefficient's name, a combination of such names, or else a term's name."""
        if name in self._columns:
            return self.whole(self._columns[name])
        # A contrast is named by the coefficients that it adds and subtracts.
        is_sum = re.search(r" [-+] |^-|\d ?\*", name)
        inside = [one for one in self._columns if one in name] if is_sum else []
        if not inside:
            return self.term(name)
        longest_first = "|".join(map(re.escape, sorted(inside, key=len, reverse=True)))
        pattern = rf"(?<![\w.(])(?:{longest_first})(?![\w.)])"
        renamed, count = re.subn(pattern, lambda found: self.column(found[0]), name)
        return renamed if count else self.term(name)


def checked_labels(labels: Any) -> Labels:
    pairs = labels.items() if isinstance(labels, Mapping) else [(None, None)]
    if not all(isinstance(key, str) and isinstance(text, str) for key, text in pairs):
        raise DataError(
            "`labels` takes a dict of text, as in {'trt': 'Treatment', 'trt[2]': 'Placebo'}, "
            f"not {as_given(labels)}."
        )
    return dict(labels)
