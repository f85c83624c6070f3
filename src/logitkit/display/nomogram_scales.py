"""The values of each variable that a nomogram shows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from logitkit.display.names import Names
from logitkit.display.values import OTHER, named_values, quantity
from logitkit.errors import DataError, UnavailableError
from logitkit.fitted.domains import Domain, domains
from logitkit.fitted.fitted import Fitted
from logitkit.formula.bins import cell_labels
from logitkit.formula.expression import Binned, Column
from logitkit.formula.frame_reader import Kind
from logitkit.formula.levels import OTHER_LEVEL
from logitkit.inference.reference_grid import ReferenceGrid
from logitkit.text import option, preview

# The ends of an axis are rounded to a step of about this share of its length.
END_STEP = 1 / 10
# A number that another's axes depend on is held at this many values, or fewer once rounded.
HELD_VALUES = 4


class Scale(NamedTuple):
    """A variable's separate `choices`, and the `span` of any continuous values."""

    variable: str
    title: str
    kind: Kind
    choices: list[tuple[Any, str]]  # each value with its name
    span: tuple[float, float] | None = None
    held: Sequence[float] = ()  # the values within the span at which other variables get axes

    @property
    def conditions(self) -> list[tuple[Any, str]]:
        """The named values, for each of which a variable that interacts with it has an axis."""
        return [*((value, quantity(value, self.kind)) for value in self.held), *self.choices]


def scales(
    fitted: Fitted, variables: list[str], names: Names, at: Mapping[str, Sequence[Any]] | None
) -> dict[str, Scale]:
    at = {} if at is None else at
    if not isinstance(at, Mapping) or not all(
        np.ndim(one) == 1 and len(one) for one in at.values()
    ):
        raise DataError(
            f"{option('at')} takes a list of values for each variable, as in "
            f"{option('at', {'age': [30, 80]})}, not {at!r:.80}."
        )
    if unknown := [name for name in at if name not in variables]:
        raise DataError(
            f"{option('at')} names {preview(unknown)}, but the nomogram has axes only for "
            f"{preview(variables, 12)}."
        )
    return {
        name: _scale(ReferenceGrid(fitted, name), name, domain, names, at.get(name))
        for name, domain in domains(fitted, variables).items()
    }


def _scale(
    grid: ReferenceGrid, name: str, domain: Domain, names: Names, given: Sequence[Any] | None
) -> Scale:
    scale = Scale(name, names.term(name), grid.kind(name), named_values(names, name, domain))
    if given is not None:
        values = list(dict.fromkeys(grid.read(name, list(given))))
        if scale.choices or len(values) == 1:
            known = dict(scale.choices)
            named = [(one, known.get(one) or quantity(one, scale.kind)) for one in values]
            return scale._replace(choices=named)
        return scale._replace(span=(min(values), max(values)), held=sorted(values))

    extras: list[tuple[Any, str]] = [(OTHER_LEVEL, OTHER)] if domain.takes_others else []
    extras += [(code, quantity(code)) for code in domain.special_codes if not domain.levels]
    if domain.takes_missing and (grid.fitted.facts.gaps or {}).get(name):
        extras.append((None, "Not known"))
    if choices := scale.choices or _bins(grid, name):
        return scale._replace(choices=[*choices, *extras])
    if domain.values:
        choices = [(value, quantity(value, scale.kind)) for value in domain.values]
        return scale._replace(choices=[*choices, *extras])
    low, high = _usual_range(grid, name, domain)
    inner = np.linspace(low, high, HELD_VALUES)[1:-1]
    if low > 0 and grid.is_logged(name):
        inner = np.geomspace(low, high, HELD_VALUES)[1:-1]
    steps = (round_step(min(END_STEP * (high - low), abs(one) or math.inf)) for one in inner)
    held = {low, high, *(round(one / step) * step for one, step in zip(inner, steps, strict=True))}
    return scale._replace(choices=extras, span=(low, high), held=sorted(held))


def _bins(grid: ReferenceGrid, name: str) -> list[tuple[Any, str]]:
    """A value within each bin, with the bin's name, if the variable enters only by its bins."""
    node, *others = grid.expressions(name)
    if others or grid.encoder is None or not isinstance(node, Binned):
        return []
    if node.argument != Column(name):
        return []
    edges = np.array(grid.encoder.jumps(name)[0] or [0.0])
    ends = np.r_[edges[0] - 1, edges, edges[-1] + 1]
    # An irrational share of each bin's width is not going to be a special code.
    values = ends[:-1] + np.diff(ends) / math.pi
    labels = cell_labels(node, np.array(grid.encoder.jumps(name)[0]), grid.kind(name))
    labels = labels[: len(labels) - len(node.special)]
    return list(zip(values.tolist(), labels, strict=False))


def _usual_range(grid: ReferenceGrid, name: str, domain: Domain) -> tuple[float, float]:
    """From the 1st to the 99th percentile, rounded outwards within the training range."""
    try:
        low, *_, high = grid.percentiles(name).tolist()
    except UnavailableError:
        low = high = math.nan
    if not low < high and domain.span:
        low, high = domain.span
    if not low < high or any(low <= code <= high for code in domain.special_codes):
        raise UnavailableError(
            f"The range of {name!r} is not known, so it has no axis. Give its ends, as in "
            f"{option('at', {name: [1, 10]})}."
        )
    step = round_step(END_STEP * (high - low))
    # A positive variable stays positive, since the model may take its logarithm.
    first_step = min(step, round_step(low)) if low > 0 else step
    least, most = domain.span or (-math.inf, math.inf)
    low, high = math.floor(low / first_step) * first_step, math.ceil(high / step) * step
    return max(low, least), min(high, most)


def round_step(size: float) -> float:
    """The largest of ..., 0.5, 1, 5, 10, 50, ... that does not exceed `size`."""
    power = 10.0 ** math.floor(math.log10(size))
    return 5 * power if 5 * power <= size else power
