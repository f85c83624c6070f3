"""The option `bounds`: limits on coefficients, by the name of a column or a term."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import DataError
from logitkit.text import as_given, closest, option, preview

Limits: TypeAlias = Sequence[float | None]
# Bounds map names to (lower, upper) limits, or are a single pair of limits that applies to every
# coefficient but the intercept.
Bounds: TypeAlias = Mapping[str, Limits] | Limits

LOWER, UPPER, FIXED = "lower", "upper", "fixed"
# The summary spells out the bounds of this many names.
MOST_DESCRIBED = 8


def read_bounds(given: Any) -> dict[str | None, tuple[float, float]]:
    """Check the option, and return the limits by name. The key None stands for every slope."""
    if not isinstance(given, Mapping):
        return {
            None: _limits(f"{option('bounds')} must be a dict such as {{'x': (0, None)}}", given)
        }
    return {
        str(name): _limits(f"The bounds of {name!r} must be a pair such as (0, None)", limits)
        for name, limits in given.items()
    }


def _limits(expected: str, given: Any) -> tuple[float, float]:
    pair = given.tolist() if isinstance(given, np.ndarray) else given
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    if not (is_pair and all(map(_is_limit, pair))):
        raise DataError(f"{expected}, not {as_given(given)}.")
    lower = -math.inf if pair[0] is None else float(pair[0]) + 0.0
    upper = math.inf if pair[1] is None else float(pair[1]) + 0.0
    if lower > upper or lower == math.inf or upper == -math.inf:
        raise DataError(f"No number lies within the bounds {given!r}. Give the lower one first.")
    return lower, upper


def _is_limit(value: Any) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return value is None or (is_number and not math.isnan(value))


def column_bounds(
    given: Bounds, places: Mapping[str, list[int]], count: int, intercept: bool, strict: bool
) -> tuple[Floats, Floats]:
    """Return the lower and the upper bound of each of `count` columns.

    `places` has the columns that each name stands for. A column's own bounds replace those of its
    term. Unless `strict`, a name that is absent is passed over.
    """
    lower, upper = np.full(count, -np.inf), np.full(count, np.inf)
    limits = read_bounds(given)
    if None in limits:
        lower[intercept:], upper[intercept:] = limits[None]
        return lower, upper
    # Spaces are ignored in matching, since a term's name may be spaced differently from the text
    # that the user wrote in the formula.
    spelled = {known.replace(" ", ""): known for known in places}
    limits = {
        name if name in places else spelled.get(str(name).replace(" ", ""), name): pair
        for name, pair in limits.items()
    }
    names = [str(name) for name in limits]
    for name in sorted(names, key=lambda name: -len(places.get(name, ()))):
        if name in places:
            lower[places[name]], upper[places[name]] = limits[name]
        elif strict:
            within = next((known for known in reversed(list(places)) if f"({name}" in known), None)
            close = within or closest(name, list(places))
            hint = f"Did you mean {close!r}?" if close else f"It has {preview(places, 12)}."
            raise DataError(f"{option('bounds')} names {name!r}, which is not in the model. {hint}")
    return lower, upper


def describe_bounds(given: Bounds) -> str:
    """Such as ``age >= 0; -1 <= bmi <= 1``."""
    parts = []
    for key, (lower, upper) in read_bounds(given).items():
        name = "every slope" if key is None else key
        if lower == upper:
            parts.append(f"{name} = {lower:g}")
        elif upper < math.inf:
            start = f"{lower:g} <= " if lower > -math.inf else ""
            parts.append(f"{start}{name} <= {upper:g}")
        elif lower > -math.inf:
            parts.append(f"{name} >= {lower:g}")
    if len(parts) > MOST_DESCRIBED:
        parts[MOST_DESCRIBED:] = [f"and {len(parts) - MOST_DESCRIBED:,} more"]
    return "; ".join(parts)
