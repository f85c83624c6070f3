"""Mean predictions and effects at chosen values of some variables, and within groups of rows.

The cases in ``tests/cases/margins`` compare these with R's marginaleffects and emmeans.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from logitkit.arrays import Mask
from logitkit.errors import DataError, UnavailableError, require_one_of
from logitkit.estimators.covariance import quantile
from logitkit.fitted.fitted import Fitted
from logitkit.inference import choice_shares
from logitkit.inference.additive import means_at
from logitkit.inference.averages import Average, Unchanged
from logitkit.inference.conditions import refuse, why_no_probability_errors, with_notes
from logitkit.inference.effects import (
    GRID,
    RATIOS,
    cautions,
    default_values,
    note_on_sloped_flags,
    plan_effects,
)
from logitkit.inference.estimands import Estimand
from logitkit.inference.joint import JointEstimates
from logitkit.inference.reference_grid import ReferenceGrid, Step
from logitkit.inference.row_groups import RowGroups
from logitkit.inference.scenarios import as_kind
from logitkit.inference.subgroup_levels import subgroup_factors
from logitkit.inference.terms import require_variable
from logitkit.inference.training_rows import Cells, TrainingRows
from logitkit.limits import BALANCED_GRID, MARGIN_ROWS
from logitkit.text import Spelling, at_level, level_name, preview

# The names of a result's own columns. A variable with one of these names gets an underscore.
RESULT_COLUMNS = ("estimate", "se", "lower", "upper", "p", "z", "t", "df")
BALANCED = "The levels of each other category count equally, and other numbers are at their means."


class MarginTable(NamedTuple):
    """A table, with what is needed to compare its rows and to plot them."""

    table: pd.DataFrame
    joint: JointEstimates  # an estimate for each row
    # The variable of each column that has its values. Other columns name effects and classes.
    variables: dict[str, str]
    groups: RowGroups | None


@dataclass(frozen=True)
class Where:
    """The values at which variables are held, and the groups of rows. Each cell is one of both."""

    at: dict[str, list[Any]]
    groups: RowGroups | None

    @classmethod
    def read(cls, fitted: Fitted, rows: TrainingRows, at: Any, by: Any, data: Any) -> "Where":
        values = {name: _values(rows, name, given) for name, given in _read_at(at).items()}
        has_groups = by is not None and len(by) > 0
        return cls(values, RowGroups.of(fitted, rows, by, data) if has_groups else None)

    def __post_init__(self) -> None:
        if both := [name for name in self.by if name in self.at]:
            raise DataError(
                f"{preview(both)} cannot be in both `at`, which sets a value in every row, and "
                "`by`, which takes the rows that have it."
            )

    @property
    def by(self) -> dict[str, list[Any]]:
        return self.groups.levels if self.groups else {}

    def settings(self, without: str | None = None) -> list[dict[str, Any]]:
        at = {name: values for name, values in self.at.items() if name != without}
        return [dict(zip(at, values, strict=True)) for values in product(*at.values())]

    def require_room(self, each: int) -> None:
        """Refuse a table that would be too long, with `each` row for every cell."""
        count = each * math.prod(map(len, [*self.at.values(), *self.by.values()]))
        if count > MARGIN_ROWS:
            raise DataError(
                f"That would be {count:,} estimates, and the limit is {MARGIN_ROWS:,}. Ask for "
                "fewer values or groups."
            )


def _read_at(at: Any) -> Mapping[str, Any]:
    if not isinstance(at, Mapping | None):
        raise DataError("`at` takes a dict, as in {'age': [40, 60], 'sex': None}.")
    return at or {}


def _usual_values(rows: TrainingRows, variable: str) -> list[Any]:
    """As for `effect`, but a number such as a dose, which enters by its logarithm, gets a curve."""
    values = default_values(rows, variable)
    is_number = rows.scenarios.kind(variable) == "number" and len(values) > 2
    if is_number and ReferenceGrid(rows.fitted, variable).is_logged(variable):
        return list(np.geomspace(values[0], values[-1], GRID).tolist())
    return values


def _values(rows: TrainingRows, variable: str, given: Any) -> list[Any]:
    require_variable(rows.fitted, variable, f"The model has no variable {variable!r}.")
    if given is None:
        return _usual_values(rows, variable)
    return _read_values(rows.fitted, variable, _listed(variable, given))


def _listed(variable: str, given: Any) -> list[Any]:
    values = list(given) if pd.api.types.is_list_like(given) else [given]
    if not values or not all(pd.api.types.is_scalar(value) and pd.notna(value) for value in values):
        raise DataError(f"`at` must list one or more values of {variable!r}, none missing.")
    return values


def _read_values(fitted: Fitted, variable: str, values: list[Any]) -> list[Any]:
    kind, encoder = fitted.predictor.kind(variable), fitted.predictor.encoder
    if kind == "boolean":
        truths = {"true": True, "false": False, "1": True, "0": False}
        if all(str(value).lower() in truths for value in values):
            return list(dict.fromkeys(truths[str(value).lower()] for value in values))
        raise DataError(f"The values of {variable!r} must be True or False, not {preview(values)}.")
    if kind != "category":
        numbers = ReferenceGrid(fitted, variable).read(variable, values)
        values = list(pd.Series(as_kind(np.array(numbers), kind)))
    elif encoder and variable in encoder.baselines:
        values = ReferenceGrid(fitted, variable).read(variable, values)
    return list(dict.fromkeys(values))


def _rows_of_members(fitted: Fitted, what: str) -> list[TrainingRows]:
    return [TrainingRows(member, what) for member in fitted.members()]


# Margins


def margins_table(
    fitted: Fitted, at: Any, by: Any, scale: str, over: str, level: float, data: Any
) -> MarginTable:
    """See `Model.margins`."""
    quantile(level)
    require_one_of("scale", scale, ("probability", "log-odds"))
    require_one_of("over", over, ("rows", "balanced"))
    if fitted.family.is_stratified:
        if (scale, over) != ("probability", "rows"):
            raise UnavailableError(
                "The margins of a conditional model are shares of whole strata, so they have no "
                "other scale and no balanced grid. For log-odds, use `contrast`."
            )
        return _shares_table(fitted, at, by, level, data)
    members = _rows_of_members(fitted, "--margins" if Spelling.as_flags else "`margins`")
    where = Where.read(fitted, members[0], at, by, data)
    classes = len(fitted.family.shown_classes)
    where.require_room(classes)
    asked = where
    if over == "balanced":
        # A balanced grid has the same other values in every group, so a group is just a setting.
        where = Where(where.at | _as_settings(members[0], where), None)
    # The variable with the most values is set last, since that needs no new model matrix.
    inner = max(where.at, key=lambda name: len(where.at[name]), default=None)
    cells = Cells(where.settings(inner), where.groups, on_log_odds=scale == "log-odds")

    def estimand(rows: TrainingRows) -> tuple[Estimand, Mask]:
        scenarios = rows.scenarios
        mean = means_at(scenarios, inner, where.at[inner]) if inner else Unchanged(scenarios)
        if over == "rows":
            found = rows.average([mean], cells)
        else:
            found = rows.average_over(_balanced_grid(rows, where), [mean], cells)
        has_rows = np.array([one.has_rows for one in found]).repeat(mean.totals)
        return Estimand.stacked([one.estimand for one in found]), has_rows

    others = {name: values for name, values in where.at.items() if name != inner}
    computed = where.by | others | ({inner: where.at[inner]} if inner else {})
    places = _rearranged(computed, [*asked.at, *asked.by], classes)
    estimands, has_rows = zip(*map(estimand, members), strict=True)
    is_kept = np.all(has_rows, axis=0)[places]
    pairs = [(rows.fitted, one) for rows, one in zip(members, estimands, strict=True)]
    joint = JointEstimates(fitted, pairs, level).take(places[is_kept])
    notes = [BALANCED if over == "balanced" else None, members[0].left_out(where.groups)]
    return _laid_out(joint, asked, is_kept, scale, notes + cautions(fitted, level))


def _shares_table(fitted: Fitted, at: Any, by: Any, level: float, data: Any) -> MarginTable:
    """The margins of a conditional model, whose `at` may name columns to take values from."""
    if by is None or not len(by):
        raise choice_shares.needs_alternatives()
    values = {name: _values_or_columns(fitted, name, one) for name, one in _read_at(at).items()}
    columns = [
        value
        for name, listed in values.items()
        for value in listed
        if choice_shares.names_a_column(fitted, name, value)
    ]
    grouping = [factor.variables[0] for factor in subgroup_factors(by)]
    members = choice_shares.read_strata(fitted, list(dict.fromkeys(grouping + columns)), data)
    cells = [choice_shares.ShareCells.of(member, strata, by) for member, strata in members]
    where = Where(values, cells[0].groups)
    where.require_room(1)
    settings, pairs = where.settings(), []
    for (member, strata), own in zip(members, cells, strict=True):
        each = [choice_shares.shares(member, strata, own, setting) for setting in settings]
        pairs.append((member, Estimand.stacked(each)))
    is_kept = np.tile(np.all([own.has_rows for own in cells], axis=0), len(settings))
    joint = JointEstimates(fitted, pairs, level).take(np.flatnonzero(is_kept))
    notes = [*choice_shares.share_notes(members[0][1], cells[0]), fitted.covariance_caution(level)]
    return _laid_out(joint, where, is_kept, "probability", notes)


def _values_or_columns(fitted: Fitted, variable: str, given: Any) -> list[Any]:
    require_variable(fitted, variable, f"The model has no variable {variable!r}.")
    encoder = fitted.predictor.encoder
    if given is None and encoder and variable in encoder.levels:
        return list(encoder.levels[variable])
    return [
        value
        if choice_shares.names_a_column(fitted, variable, value)
        else _read_values(fitted, variable, [value])[0]
        for value in dict.fromkeys(_listed(variable, given))
    ]


def _laid_out(
    joint: JointEstimates, where: Where, is_kept: Mask, scale: str, notes: list[str | None]
) -> MarginTable:
    """Tabulate margins. `is_kept` marks those of the cells of `where` that `joint` has."""
    table = joint.table()
    notes = [*table.attrs["notes"], *notes]
    if scale == "probability":
        table = table.assign(**_probability_limits(table))
    keys, variables = _keys(joint.fitted, where, {})
    table = keys[is_kept].reset_index(drop=True).join(table[["estimate", "se", "lower", "upper"]])
    return MarginTable(with_notes(table, notes), joint, variables, where.groups)


def _as_settings(rows: TrainingRows, where: Where) -> dict[str, list[Any]]:
    for division in where.groups.divisions if where.groups else ():
        if division.is_cut or division.variable not in rows.scenarios.variables:
            raise DataError(
                f"A balanced grid has only the model's own variables, so it has no groups by "
                f"{'intervals of ' if division.is_cut else ''}{division.variable!r}. Use `at`."
            )
    return {name: _values(rows, name, levels) for name, levels in where.by.items()}


def _balanced_grid(rows: TrainingRows, where: Where) -> pd.DataFrame:
    """Every combination of the other categories' levels, with the other numbers at their means."""
    scenarios = rows.scenarios
    others = [name for name in scenarios.variables if name not in where.at]
    crossed = [name for name in others if scenarios.kind(name) in ("category", "boolean")]
    levels = {name: default_values(rows, name) for name in crossed}
    if (size := math.prod(map(len, levels.values()))) > BALANCED_GRID:
        raise UnavailableError(
            f"A balanced grid of {preview(crossed)} would have "
            f"{size:,} rows, and the limit is {BALANCED_GRID:,}. Average over the rows instead."
        )
    grid = _combinations(levels)
    for name, mean in rows.means(name for name in others if name not in crossed).items():
        grid[name] = as_kind(np.full(size, mean), scenarios.kind(name))
    return grid


def _probability_limits(table: pd.DataFrame) -> dict[str, Any]:
    """Limits that are made on the scale of log-odds, so that they stay between 0 and 1."""
    means = table["estimate"].to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = (table["upper"].to_numpy() - means) / (means * (1 - means))
        return {"lower": expit(logit(means) - reach), "upper": expit(logit(means) + reach)}


# Effects


def effects_table(
    fitted: Fitted,
    level: float = 0.95,
    discrete: bool = False,
    scale: str = "difference",
    steps: Mapping[str, list[Step]] = {},
    *,
    variables: str | Sequence[str] | None = None,
    at: Any = None,
    by: Any = None,
    data: Any = None,
) -> MarginTable:
    """See `Model.marginal_effects`. A variable in `steps` has a row for each of those changes."""
    quantile(level)
    require_one_of("scale", scale, ("difference", "ratio"))
    what = "--risk-ratios" if Spelling.as_flags and scale == "ratio" else "`marginal_effects`"
    members, as_ratios = _rows_of_members(fitted, what), scale == "ratio"
    refuse(why_no_probability_errors(fitted))
    chosen = _chosen(members[0], variables)
    where = Where.read(fitted, members[0], at, by, data)
    classes = len(fitted.family.shown_classes)
    plans = [plan_effects(rows, chosen, discrete, as_ratios, steps) for rows in members]
    effects = [(plan.variable, *row) for plan in plans[0] for row in plan.rows]
    where.require_room(len(effects) * classes)
    cells, contrast = (
        Cells(where.settings(), where.groups),
        partial(_as_effects, classes, as_ratios),
    )

    pairs, has_rows = [], []
    for rows, own in zip(members, plans, strict=True):
        estimand, is_filled = _in_cells(rows, [plan.average for plan in own], cells, contrast)
        pairs.append((rows.fitted, estimand))
        has_rows.append(is_filled)
    joint = JointEstimates(fitted, pairs, level, as_ratios)
    notes = [members[0].left_out(where.groups), *cautions(fitted, level)]
    if not as_ratios:
        notes.append(_note_on_baselines(fitted, chosen))
    if not discrete:
        notes.append(note_on_sloped_flags(members[0], plans[0]))
    if not (where.at or where.by):
        found = _by_name(joint, [name for _, name, _ in effects])
    else:
        # An effect is no variable, so a key that no name can equal stands for it.
        computed: dict[Any, Any] = where.by | where.at | {None: effects}
        places = _rearranged(computed, [None, *where.at, *where.by], classes)
        is_kept = np.all(has_rows, axis=0)[places]
        named = {"variable": [one[0] for one in effects], "level": [one[2] for one in effects]}
        keys, columns = _keys(fitted, where, named)
        table = (joint := joint.take(places[is_kept])).table()
        keys = with_notes(keys[is_kept].reset_index(drop=True).join(table), table.attrs["notes"])
        found = MarginTable(keys, joint, columns, where.groups)
    with_notes(found.table, [RATIOS if as_ratios else None, *found.table.attrs["notes"], *notes])
    return found


def _note_on_baselines(fitted: Fitted, variables: list[str]) -> str | None:
    baselines = fitted.predictor.encoder.baselines if fitted.predictor.encoder else {}
    named = [at_level(name, level_name(baselines[name])) for name in variables if name in baselines]
    return f"Levels are compared with {'; '.join(named)}." if named else None


def _chosen(rows: TrainingRows, variables: str | Sequence[str] | None) -> list[str]:
    if variables is None:
        return list(rows.scenarios.variables)
    listed: Any = variables if pd.api.types.is_list_like(variables) else [variables]
    if not (names := list(dict.fromkeys(listed))):
        raise DataError("`variables` must name at least one variable.")
    for name in names:
        require_variable(rows.fitted, name, f"The model has no variable {name!r}.")
    return names


def _as_effects(classes: int, as_ratios: bool, average: Average, means: Estimand) -> Estimand:
    """Compare each mean with the first. A slope is an effect already."""
    if average.is_slope:
        return means
    later = np.arange(classes, len(means.values))
    return (means.logarithms() if as_ratios else means).differences(later, later % classes)


def _in_cells(
    rows: TrainingRows,
    averages: list[Average],
    cells: Cells,
    contrast: Callable[[Average, Estimand], Estimand],
) -> tuple[Estimand, Mask]:
    """The effects in one cell after another, and whether each one's group has any rows."""
    if not averages:
        return Estimand(np.empty(0), None), np.empty(0, bool)
    found = rows.average(averages, cells)
    parts = [contrast(averages[k % len(averages)], one.estimand) for k, one in enumerate(found)]
    has_rows = np.repeat([one.has_rows for one in found], [len(part.values) for part in parts])
    return Estimand.stacked(parts), has_rows


def _by_name(joint: JointEstimates, names: list[str]) -> MarginTable:
    """Index the effects as coefficients are named. With several classes, those come first."""
    family = joint.fitted.family
    index = pd.Index(names)
    if not family.is_two_class:
        places = np.arange(len(names) * len(family.classes)).reshape(-1, len(family.classes))
        joint = joint.take(places.T.ravel())
        index = pd.MultiIndex.from_product([family.classes, names], names=["class", "variable"])
    table = joint.table()
    table.index = index
    return MarginTable(table, joint, {}, None)


# The rows of a table


def _rearranged(computed: Mapping[Any, Sequence[Any]], order: Sequence[Any], classes: int) -> Any:
    """Where each estimate was computed, for rows that vary in another `order`. Classes are last."""
    shape = [*map(len, computed.values()), classes]
    axes = [*map(list(computed).index, order), len(order)]
    return np.arange(math.prod(shape)).reshape(shape).transpose(axes).ravel()


def _combinations(values: Mapping[Any, Sequence[Any]]) -> pd.DataFrame:
    """A row for each combination, in which the last column varies fastest."""
    shape = [len(one) for one in values.values()]
    places = np.indices(shape).reshape(len(shape), math.prod(shape))
    columns = {
        name: pd.Series(list(one), dtype=object).infer_objects().array.take(own)
        for (name, one), own in zip(values.items(), places, strict=True)
    }
    return pd.DataFrame(columns, pd.RangeIndex(math.prod(shape)))


def _keys(
    fitted: Fitted, where: Where, effects: dict[str, list[Any]]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The columns that say what each row is, and the variable of each that has one."""
    classes = {} if fitted.family.is_two_class else {"class": list(fitted.family.classes)}
    values, taken = where.at | where.by, {*RESULT_COLUMNS, *effects, *classes}
    variables = {f"{name}_" if name in taken else name: name for name in values}
    keys = _combinations({column: values[name] for column, name in variables.items()} | classes)
    if effects:
        named = pd.DataFrame({name: pd.Series(one, dtype=object) for name, one in effects.items()})
        keys = named.merge(keys, how="cross")
    return keys, variables
