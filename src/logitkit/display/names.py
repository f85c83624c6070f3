"""A model's variables, levels and columns as a reader knows them."""

import re
from typing import Any

from logitkit.display.vocabulary import Labels as Labels
from logitkit.display.vocabulary import Vocabulary, checked_labels
from logitkit.errors import DataError, warn
from logitkit.fitted.fitted import Fitted
from logitkit.formula.expression import is_boolean
from logitkit.inference.intervals import describe_odds
from logitkit.inference.terms import Note, column_parts
from logitkit.text import (
    Message,
    at_level,
    closest,
    for_reader,
    level_name,
    option,
    preview,
    split_level,
)


class Names(Vocabulary):
    """`labels` add to those of the data's file. A key is a variable, a term or ``"trt[2]"``."""

    def __init__(self, fitted: Fitted, labels: Labels | None = None) -> None:
        self._fitted, self._encoder = fitted, fitted.predictor.encoder
        if labels is not None:
            self._check(checked_labels(labels))
        factors = self._encoder.structure.factors if self._encoder else {}
        super().__init__(
            {**fitted.facts.labels, **(labels or {})},
            {name: factor.variables[0] for name, factor in factors.items() if factor.variables},
            dict(zip(fitted.predictor.names, column_parts(fitted), strict=True)),
            fitted.family.response,
        )

    def detached(self) -> Vocabulary:
        """The same names without the model, so that a table does not keep the training rows."""
        return Vocabulary(self.labels, self._variables, self._columns, self._response)

    def _check(self, labels: Any) -> None:
        # One dict of labels may serve several models, so an unknown key is only warned of if it
        # looks like a misspelling.
        family, encoder = self._fitted.family, self._encoder
        names = [family.response, *self._fitted.predictor.variables]
        names += [term.name for term in encoder.terms] if encoder else []
        names += encoder.structure.factors if encoder else []
        known = set(names)
        if labels and not any(
            key in known or split_level(key, known)[0] in known for key in labels
        ):
            raise DataError(
                f"{option('labels')} names {preview(list(labels))}, but the model has "
                f"{preview(list(dict.fromkeys(names)), 12)}."
            )
        unlabelled = [name for name in dict.fromkeys(names) if name not in labels]
        for key in (key for key in labels if key not in known):
            variable, level = split_level(key, known)
            if variable in known:
                levels = encoder.levels.get(variable) if encoder else None
                levels = family.classes if variable == family.response else levels
                if levels and level not in map(level_name, levels):
                    warn(f"The label of {key!r} is not used: the levels are {preview(levels, 12)}.")
            elif close := closest(key, [name for name in unlabelled if _is_slip(key, name)]):
                warn(f"The label of {key!r} is not used. Did you mean {close!r}?")

    def sides(self, name: str) -> list[str]:
        """The names of 0 and 1, for a term that has only those values."""
        factor = self._encoder.structure.factors.get(name) if self._encoder else None
        kind = self._encoder.state.kinds.get(name) if self._encoder else None
        if kind != "boolean" and not (factor and is_boolean(factor.expression)):
            return [self.level(name, 0), self.level(name, 1)]
        plain = {"False": "No", "True": "Yes"}
        return [plain.get(text := self.level(name, side), text) for side in (False, True)]

    def baselines(self) -> str:
        """The level of each category that has no coefficient, as in ``Sex = female``."""
        levels = self._encoder.baselines.items() if self._encoder else ()
        parts = (part for column in self._columns.values() for part in column)
        coded = {(self._variables.get(part.name), level_name(part.level)) for part in parts}
        return "; ".join(
            at_level(self.term(name), self.level(name, level))
            for name, level in levels
            if (name, level_name(level)) not in coded
        )

    def note(self, note: Note) -> str:
        return note.text.format(*(self.whole([p]) for p in note.parts)) if note.parts else note.text

    def in_text(self, text: str) -> str:
        """Give the reader's name to each column that a warning quotes, whatever its wording.

        The names are looked for in the text, because a model file keeps a warning as plain text.
        """
        quoted = r"""'(?<!\w')((?:[^'\\]|\\.)+)'|"((?:[^"\\]|\\.)+)\""""

        def renamed(found: re.Match[str]) -> str:
            name = found[1] or found[2]
            return repr(self.column(name)) if name in self._columns else found[0]

        message = Message(re.sub(quoted, renamed, text))
        message.for_reader = re.sub(quoted, renamed, for_reader(text))
        return message

    @property
    def response(self) -> str:
        return self.term(self._fitted.family.response)

    @property
    def event(self) -> str:
        """What a two-class model gives the odds of."""
        family = self._fitted.family
        if family.is_fractional or "trials" in self._fitted.facts.columns:
            return self.response if family.event else f"not {self.response}"
        event = self.outcome(family.classes[family.event or 0])
        is_named = self.response != family.response and event in ("1", "True")
        return self.response if is_named and family.event else f"{self.response} = {event}"

    @property
    def odds(self) -> str:
        """Whose odds the ratios compare, as a phrase that follows "Odds of"."""
        family, columns = self._fitted.family, self._fitted.facts.columns
        if family.is_two_class and not (family.is_fractional or "trials" in columns):
            return self.event
        return describe_odds(self._fitted, self.response)


def row_name(label: str, comparison: str, is_level: bool = False) -> str:
    """Join the two results of `Names.row`: ``Race: black`` or ``Age, per 10``."""
    if " × " in label and " × " in comparison:
        return comparison
    return (": " if is_level else ", ").join(filter(None, [label, comparison]))


def _is_slip(key: str, name: str) -> bool:
    """Whether two names differ by case or a letter or two, but not as ``x1`` and ``x2`` do."""
    return abs(len(key) - len(name)) <= 1 and re.sub(r"\D", "", key) == re.sub(r"\D", "", name)
