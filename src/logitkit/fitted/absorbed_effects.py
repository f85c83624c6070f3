"""The absorbed effects of a fitted model: how they enter a prediction, and the model file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from msgspec import Struct

from logitkit.arrays import Floats, Integers
from logitkit.choices import RANDOM
from logitkit.errors import UnavailableError, require_one_of, warn
from logitkit.estimators.absorbed import AbsorbedEstimate
from logitkit.fitted.random_effects import NO_GROUPS
from logitkit.formula.encoder_json import Count, Finite, SavedLevel, are_levels, expect
from logitkit.formula.expression import Level
from logitkit.formula.groups import NEW, UNLABELLED, Groups
from logitkit.lazy import cached_property
from logitkit.tables.request import ColumnRequest
from logitkit.text import at_row, option, plural, preview


@dataclass(frozen=True, eq=False)
class WayEffects:
    """The effects of one column's groups, whose mean over the training rows is zero."""

    groups: Groups
    effects: Floats
    components: Integers  # as in `Dummies.components`

    @property
    def name(self) -> str:
        return self.groups.variables[0]


@dataclass(frozen=True, eq=False)
class AbsorbedEffects:
    counts: dict[str, int]  # how many groups of each absorbed column have an effect
    constant_groups: dict[str, int]  # how many were dropped for a constant outcome
    is_corrected: bool  # whether the coefficients were corrected for bias
    mean: float  # the log-odds where every column is 0, in the mean of the groups
    ways: Sequence[WayEffects]  # empty in a copy that has forgotten the groups

    @classmethod
    def of(cls, estimate: AbsorbedEstimate) -> "AbsorbedEffects":
        problem, ways, mean = estimate.mapping.problem, [], estimate.constant
        panel, block = problem.panel, problem.source.in_memory
        assert panel is not None
        assert block is not None
        for way, effects, sets in zip(
            panel.ways, estimate.effects, estimate.components, strict=True
        ):
            own = float(np.average(effects, weights=np.bincount(way.codes, block.weights)))
            ways.append(WayEffects(way.groups, effects - own, sets))
            mean += own
        counts = {way.name: way.count for way in panel.ways}
        return cls(counts, panel.constant, estimate.is_corrected, mean, ways)

    def using(self, mode: str) -> "AbsorbedEffects":
        """Predict in another way. All but ``"group"`` give every group the mean effect."""
        require_one_of("random", mode, RANDOM)
        if mode == "group" and not self.ways:
            raise UnavailableError(f"{option('random', 'group')} is not possible. {NO_GROUPS}")
        return replace(self, ways=()) if self.ways and mode != "group" else self

    @property
    def labelled(self) -> list[str]:
        """The groupings whose labels it holds."""
        return [way.name for way in self.ways]

    @cached_property
    def label_levels(self) -> dict[str, Sequence[Level]]:
        """The columns of labels that scoring reads, with the labels seen at fitting."""
        return {way.name: way.groups.levels[0] for way in self.ways}

    def extend(self, request: ColumnRequest) -> ColumnRequest:
        """Add the columns of labels to those that the terms need."""
        columns = tuple(dict.fromkeys((*request.columns, *self.label_levels)))
        optional = tuple(name for name in request.optional if name not in columns)
        levels = {**self.label_levels, **request.levels}
        return replace(request, columns=columns, optional=optional, levels=levels)

    def log_odds(self, fixed: Floats, frame: pd.DataFrame, unseen: str) -> Floats:
        """Add each row's effects to its `fixed` log-odds. NaN where the data does not give them."""
        total, is_open = fixed + self.mean, np.zeros(len(frame), bool)
        first_sets = None
        for way in self.ways:
            codes = way.groups.find(frame)
            total += np.where(codes >= 0, way.effects[codes.clip(0)], 0.0)
            total[codes == UNLABELLED] = np.nan
            sets = way.components[codes.clip(0)]
            first_sets = sets if first_sets is None else first_sets
            is_open |= (codes == NEW) | (sets != first_sets)
        if unseen in ("average", "baseline"):
            return total
        if unseen == "error" and (is_open := is_open & ~np.isnan(total)).any():
            warn(
                f"The prediction is NaN for {plural(int(is_open.sum()), 'row')}, first "
                f"{at_row(int(is_open.argmax()))}. The model has no effect for such a group of "
                f"{preview(self.labelled)}: it is new, its outcome was constant, or no rows link "
                f"it to the row's other groups. Pass {option('unseen', 'average')} to use the "
                "mean effect."
            )
        return np.where(is_open, np.nan, total)


class SavedWay(Struct):
    """One column's `effects`, about the mean. `components` numbers the sets of linked groups."""

    name: str
    levels: list[SavedLevel]
    effects: list[Finite]
    components: list[Count] | None = None  # None if rows link all the groups

    @classmethod
    def of(cls, way: WayEffects) -> "SavedWay":
        components = way.components.tolist() if way.components.any() else None
        return cls(way.name, way.groups.levels[0], way.effects.tolist(), components)

    def restored(self) -> WayEffects:
        count, levels = len(self.levels), self.levels
        components = np.array(self.components or [0] * count)
        expect("absorbed", are_levels(levels) and len({type(x) is str for x in levels}) == 1)
        expect("absorbed", len(self.effects) == len(components) == count > components.max())
        groups = Groups((self.name,), [levels], np.arange(count)[:, None])
        return WayEffects(groups, np.array(self.effects), components)


class SavedAbsorbed(Struct):
    """By column, the numbers of groups and of those dropped for a constant outcome.

    `mean` is the mean effect. `ways` is empty if the groups' labels were left out.
    """

    counts: dict[str, Count]
    constant_groups: dict[str, Count]
    is_corrected: bool
    mean: Finite
    ways: list[SavedWay]

    @classmethod
    def of(cls, absorbed: AbsorbedEffects) -> "SavedAbsorbed":
        facts = absorbed.counts, absorbed.constant_groups, absorbed.is_corrected, absorbed.mean
        return cls(*facts, [SavedWay.of(way) for way in absorbed.ways])

    def restored(self) -> AbsorbedEffects:
        found = [(way.name, len(way.levels)) for way in self.ways]
        expect("absorbed", bool(self.counts) and found in ([], list(self.counts.items())))
        ways = [way.restored() for way in self.ways]
        return AbsorbedEffects(
            self.counts, self.constant_groups, self.is_corrected, self.mean, ways
        )
