"""A variable's values in a reader's words, for the calculator and the nomogram."""

from typing import Any

import numpy as np

from logitkit.display.names import Names
from logitkit.fitted.domains import Domain
from logitkit.formula.frame_reader import Kind
from logitkit.inference.scenarios import as_kind
from logitkit.text import level_name

# What stands for all the levels that a model does not tell apart.
OTHER = "Any other"


def named_values(names: Names, variable: str, domain: Domain) -> list[tuple[Any, str]]:
    """Each value with its name, if the variable is a choice and not a quantity.

    A number is a choice if it is only ever 0 or 1, or if the user has labelled all its values.
    """
    if domain.kind == "boolean" and len(domain.levels) == 2:
        sides = names.sides(variable)
        return [(level, sides[bool(level)]) for level in domain.levels]
    if domain.levels:
        return [(level, names.level(variable, level)) for level in domain.levels]
    is_labelled = all(f"{variable}[{level_name(one)}]" in names.labels for one in domain.values)
    if domain.kind == "number" and (is_labelled or list(domain.values) == [0, 1]):
        return [(value, names.level(variable, value)) for value in domain.values]
    return []


def quantity(value: float, kind: Kind = "number") -> str:
    """Write a number without the noise of its last bits, or a date from its days since 1970."""
    if kind == "date":
        return str(as_kind(np.array([value]), kind).astype("datetime64[D]")[0])
    return f"{value + 0:.12g}".replace("-", "−", value < 0)
