"""Round values to mark on an uneven axis, as many as its labels have room for."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats
from logitkit.display.nomogram_scales import round_step

# Neighbouring labels are at least this many letters apart.
GAP_LETTERS = 1.6
# Marks without labels are at least this many letters apart.
MINOR_LETTERS = 0.9
# The step between marks is refined this many times, by a factor of 2 and of 5 in turn.
REFINEMENTS = 16
# Values or places that differ by less than this share of their size differ only by rounding.
ROUNDING = 1e-9


class Mark(NamedTuple):
    place: float
    text: str = ""  # none for a minor mark


def fit_beside(first: Mark, second: Mark, letter: float) -> bool:
    """Whether two centred labels leave a gap, where a letter is as wide as `letter`."""
    needed = (len(first.text) + len(second.text)) / 2 + GAP_LETTERS
    return abs(first.place - second.place) >= needed * letter


def marks_between(
    low: float,
    high: float,
    places_of: Callable[[Floats], Floats],
    write: Callable[[float], str],
    letter: float,
) -> list[Mark]:
    """Mark the values from `low` to `high`, whose places only rise or only fall.

    Each gap between labels is divided at the next finer round step, if all the new labels fit.
    If they do not, it gets marks without labels, and is divided no further.
    """

    def marked(values: Floats) -> dict[float, Mark]:
        pairs = zip(values.tolist(), places_of(values).tolist(), strict=True)
        return {value: Mark(place, write(value)) for value, place in pairs if np.isfinite(place)}

    marks = marked(np.array([low, high]))
    gaps, step = [(low, high)] if len(marks) == 2 else [], round_step(high - low)
    for _ in range(REFINEMENTS):
        inner = [_multiples(step, *gap) for gap in gaps]
        found = marked(np.concatenate(inner)) if any(map(len, inner)) else {}
        finer: list[tuple[float, float]] = []
        for (start, end), values in zip(gaps, inner, strict=True):
            new = [value for value in values.tolist() if value in found]
            # An end of the axis is seldom a round value, and must not keep the others out.
            ends = [marks[one] for one in (start, end) if one in (low, high)]
            kept = [one for one in new if all(fit_beside(found[one], e, letter) for e in ends)]
            row = [marks[start], *(found[value] for value in kept), marks[end]]
            if all(fit_beside(*pair, letter) for pair in pairwise(row)):
                marks |= {value: found[value] for value in kept}
                marks |= {one: Mark(found[one].place) for one in new if one not in kept}
                is_open = bool(kept) or not new
                finer += pairwise([start, *kept, end]) if is_open else ()
            elif np.abs(np.diff([mark.place for mark in row])).min() >= MINOR_LETTERS * letter:
                marks |= {value: Mark(found[value].place) for value in new}
        gaps, step = finer, round_step(step * 0.6)
    return [marks[value] for value in sorted(marks)]


def _multiples(step: float, low: float, high: float) -> Floats:
    """The multiples of `step` that lie strictly between two values."""
    first, last = np.floor(low / step + ROUNDING) + 1, np.ceil(high / step - ROUNDING) - 1
    return np.array([float(f"{count * step:.13g}") for count in np.arange(first, last + 1)])
