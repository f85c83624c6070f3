"""The user's own words for reason codes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from logitkit.errors import DataError
from logitkit.text import as_given, closest, level_name, option, preview, split_level


@dataclass(frozen=True)
class Wording:
    """A text for some variables, and for some of their bins, which are known by their number."""

    of_variables: dict[str, str] = field(default_factory=dict)
    of_bins: dict[str, dict[int, str]] = field(default_factory=dict)

    @classmethod
    def read(
        cls, given: Any, bins: Mapping[str, Sequence[Any]], unused: Collection[str] = ()
    ) -> "Wording":
        """Check `given` against the labels of each variable's `bins`, which may be none.

        Every key must be known, since a customer would otherwise be sent a column's name. The
        `unused` variables are in the model, but have no effect, and so are never a reason.
        """
        wording = cls()
        if given is None:
            return wording
        pairs = given.items() if isinstance(given, Mapping) else [(None, None)]
        if not all(isinstance(key, str) and isinstance(text, str) for key, text in pairs):
            raise DataError(
                f"{option('wording')} takes a text for each variable, as in "
                f"{{'income': 'Income too low'}}, not {as_given(given)}."
            )
        by_key = {
            f"{variable}[{level_name(label)}]": (variable, place)
            for variable, labels in bins.items()
            for place, label in enumerate(labels)
        }
        for key, text in pairs:
            assert key is not None
            if not (text and text.strip()):
                raise DataError(f"The wording of {key!r} is blank, which would read as no reason.")
            if key in bins:
                wording.of_variables[key] = text
            elif key in by_key:
                variable, place = by_key[key]
                wording.of_bins.setdefault(variable, {})[place] = text
            elif key not in unused and split_level(key, unused)[0] not in unused:
                raise _unknown(key, bins)
        return wording

    def text(self, variable: str) -> str:
        """What is said of a variable, in any bin without words of its own."""
        return self.of_variables.get(variable, variable)


def _unknown(key: str, bins: Mapping[str, Sequence[Any]]) -> DataError:
    opening = f"{option('wording')} names {key!r}"
    if (variable := split_level(key, bins)[0]) not in bins:
        guess = closest(variable, [*bins])
        advice = f"Did you mean {guess!r}?" if guess else f"Choose from {preview(bins, 12)}."
        return DataError(f"{opening}, which cannot be a reason. {advice}")
    if labels := [*map(level_name, bins[variable])]:
        return DataError(f"{opening}, but the bins of {variable!r} are {preview(labels, 12)}.")
    return DataError(
        f"{opening}, but only a scorecard words single bins, and only of a variable that has one "
        f"term with bins or levels. Give one text for {variable!r}."
    )
