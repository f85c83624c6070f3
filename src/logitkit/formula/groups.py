"""The two sides of a random term such as ``(1 + x | site)``: its columns, and its groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers, code_type, count_codes
from logitkit.errors import DataError
from logitkit.formula.encoding import Encoder
from logitkit.formula.evaluator import Evaluator
from logitkit.formula.expression import Factor, Level
from logitkit.formula.levels import EXACT_INTEGERS, days_of_text, match_levels
from logitkit.lazy import cached_property

# Stands in place of a group's number, for a label that was not seen at fitting.
NEW = -1
# Stands in place of a group's number, for a row whose label is missing.
UNLABELLED = -2


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups that one or more columns define: group ``g`` has ``levels[k][cells[g, k]]``."""

    variables: tuple[str, ...]
    levels: list[list[Level]]
    cells: Integers

    @classmethod
    def learn(cls, frame: pd.DataFrame, variables: tuple[str, ...]) -> tuple["Groups", Integers]:
        """Find the groups, sorted, and each row's group number. No label may be missing."""
        rows = Evaluator(frame)
        coded = [_sorted_levels(rows, name) for name in variables]
        levels, codes = [found for found, _ in coded], coded[0][1]
        sizes = [len(found) for found in levels]
        if len(variables) == 1:
            return cls(variables, levels, np.arange(sizes[0])[:, None]), codes
        if prod(sizes) >= 2**62:  # a group's key must fit in an integer
            raise DataError(
                f"{':'.join(variables)} crosses too many labels. Give each group one label, in a "
                "column of its own."
            )
        codes, keys = pd.factorize(np.ravel_multi_index([c for _, c in coded], sizes), sort=True)
        cells = np.column_stack(np.unravel_index(keys, sizes))
        return cls(variables, levels, cells), codes.astype(code_type(len(keys)))

    def labels(self) -> "pd.Index[Any]":
        """As in lme4, the labels of several columns are joined by colons."""
        name = ":".join(self.variables)
        if len(self.variables) == 1:
            return pd.Index(self.levels[0], name=name)
        parts = zip(self.levels, self.cells.T.tolist(), strict=True)
        columns = ([str(levels[k]) for k in places] for levels, places in parts)
        return pd.Index(list(map(":".join, zip(*columns, strict=True))), name=name)

    def find(self, frame: pd.DataFrame) -> Integers:
        """Number each row's group, or mark it `NEW` or `UNLABELLED`."""
        rows = Evaluator(frame)
        places = np.array([self._places(rows, axis) for axis in range(len(self.variables))])
        found: Integers = places.min(axis=0)
        if len(places) > 1:
            is_known = found >= 0
            found[is_known] = self._keys.get_indexer(self._key(places[:, is_known]))
        return found

    def _key(self, places: Integers) -> "pd.Index[Any]":
        keys: Integers = np.ravel_multi_index(tuple(places), [len(one) for one in self.levels])
        return pd.Index(keys)

    @cached_property
    def _keys(self) -> "pd.Index[Any]":
        return self._key(self.cells.T)

    @cached_property
    def _exact(self) -> list[dict[Level, int]]:
        return [{level: place for place, level in enumerate(one)} for one in self.levels]

    def _places(self, rows: Evaluator, axis: int) -> Integers:
        name, levels, exact = self.variables[axis], self.levels[axis], self._exact[axis]
        codes, values = rows.distinct(Factor.of_column(name))
        places = np.array([*(exact.get(value, NEW) for value in values), UNLABELLED])
        # Matching 7 with "7" takes a pass over all the levels, so it is tried only for labels that
        # a file reader may have changed.
        doubtful = [
            at
            for at, value in enumerate(values)
            if _is_long_float(value) or (places[at] == NEW and _may_be_respelled(value, levels[0]))
        ]
        if doubtful:
            places[doubtful] = match_levels([values[at] for at in doubtful], levels, name)
        return np.asarray(places[codes])


def _is_long_float(value: Level) -> bool:
    return isinstance(value, float) and abs(value) >= EXACT_INTEGERS


def _may_be_respelled(value: Level, example: Level) -> bool:
    if isinstance(value, str):
        return not isinstance(example, str) or days_of_text(value) is not None
    return not isinstance(example, int)


def _sorted_levels(rows: Evaluator, name: str) -> tuple[list[Level], Integers]:
    series = rows.table.series(name)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iu":  # integers need no checks
        ranks, numbers = pd.factorize(series.to_numpy(), sort=True)
        return numbers.tolist(), ranks.astype(code_type(len(numbers)))
    codes, values = rows.distinct(Factor.of_column(name))
    counts = count_codes(codes, len(values)).tolist()
    found: list[Any] = [value for value, count in zip(values, counts, strict=False) if count]
    if any(map(_is_long_float, found)):
        raise DataError(
            f"Column {name!r} has floating-point labels, such as {max(found, key=abs)!r}, with too "
            "few digits to tell groups apart. Read the column as text, or as Int64."
        )
    levels = list(dict.fromkeys(found))
    levels = levels if rows.table.declared_order(name) else sorted(levels)
    # One missing value turns a column of whole numbers into floats, so turn them back.
    if all(isinstance(level, float) and level.is_integer() for level in levels):
        levels = [int(level) for level in levels]
    place = {level: index for index, level in enumerate(levels)}
    return levels, np.array([place.get(v, 0) for v in values], code_type(len(levels)))[codes]


@dataclass(frozen=True, eq=False)
class Slopes:
    """The columns whose coefficients vary by group, from each term that has those groups."""

    encoders: Sequence[Encoder]
    are_correlated: Sequence[bool]  # for each encoder, whether its effects are correlated

    @cached_property
    def names(self) -> list[str]:
        return [name for encoder in self.encoders for name in encoder.names]

    @cached_property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for one in self.encoders for name in one.variables))

    @cached_property
    def sets(self) -> tuple[int, ...]:
        """A number for each column. Columns with the same one have correlated effects."""
        sets: list[int] = []
        for encoder, is_correlated in zip(self.encoders, self.are_correlated, strict=True):
            first = sets[-1] + 1 if sets else 0
            sets += [first + (0 if is_correlated else k) for k in range(len(encoder.names))]
        return tuple(sets)

    @property
    def parameters(self) -> int:
        """How many variances and covariances are estimated."""
        return int(np.tril(np.equal.outer(self.sets, self.sets)).sum())

    def matrix(self, frame: pd.DataFrame, unseen: str = "error", strict: bool = False) -> Floats:
        """Return rows x columns, which is NaN in a row that cannot be scored."""
        parts = []
        for encoder in self.encoders:
            encoded = encoder.encode(
                frame, unseen=unseen, strict=strict, shares=encoder.state.shares
            )
            # A row at a baseline level has no column, so it writes to a spare column at the end.
            part = np.zeros((len(frame), len(encoder.names) + 1), order="F")
            part[:, : encoder.intercept] = 1.0
            for values, position in zip(encoded.numeric, encoded.numeric_positions, strict=True):
                part[:, position] = values
            for codes, places, positions, scale in encoded.coded:
                columns = np.append(positions, -1)[places][codes]
                part[np.arange(len(frame)), columns] = 1.0 if scale is None else scale
            for mixed in encoded.averaged:
                mixed.add_to(part[:, :-1], np.eye(len(encoder.names)))
            if encoded.unscorable is not None:
                part[encoded.unscorable] = np.nan
            parts.append(part[:, :-1])
        return parts[0] if len(parts) == 1 else np.hstack(parts)
