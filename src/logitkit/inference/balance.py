"""Describe the variables of a table by group, with standardised differences between the groups."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers, as_numbers
from logitkit.errors import DataError
from logitkit.formula.frame_reader import FrameReader
from logitkit.inference.conditions import with_notes
from logitkit.inference.subgroup_levels import Division
from logitkit.limits import DESCRIBED_GROUPS
from logitkit.problem.weights import are_fractional
from logitkit.text import level_name, option, plural

# The name of the group of all the rows, in the names of the table's columns.
ALL = "all"
# A category with more levels than this, such as an identifier, is not listed level by level.
MOST_LEVELS = 50
# What is given for each group, in the order of the table's columns.
STATISTICS = ("n", "mean", "sd", "median", "q1", "q3")
# A difference of shares that is left unexplained by less than this is rounding error.
ROUNDING = 1e-9

_Row = dict[str, Any]


@dataclass(frozen=True)
class _Groups:
    """The rows of each group, with all the rows first."""

    names: list[str]
    rows: list[Integers]
    weights: Floats | None
    are_counts: bool  # whether the weights count individuals, as opposed to standing for them

    def parts(self, values: Any, is_known: Any) -> Iterator[tuple[Any, Floats]]:
        """Each group's known values, and their weights."""
        for rows in self.rows:
            rows = rows[is_known[rows]]
            yield values[rows], np.ones(len(rows)) if self.weights is None else self.weights[rows]

    def size(self, weights: Floats) -> float:
        return float(weights.sum()) if self.are_counts else len(weights)

    def unweighted(self) -> "_Groups":
        return _Groups(self.names, self.rows, None, True)


def balance_table(
    frame: pd.DataFrame, variables: Sequence[str], by: str | None, weights: Any
) -> pd.DataFrame:
    """See `logitkit.describe`. ``attrs["groups"]`` has each group's level and size, by its name."""
    reader, notes = FrameReader(frame), list[str | None]()
    reader.require([*variables, *([by] if by else [])])
    groups, levels = _divide(reader, len(frame), by, weights, notes)
    rows: dict[str, _Row] = {}
    for name in variables:
        found = _describe(reader, name, groups)
        if by and not groups.are_counts:
            found[name]["smd_unweighted"] = _describe(reader, name, groups.unweighted())[name][
                "smd"
            ]
        rows |= found
    columns = ["variable", "level", "kind"]
    columns += [f"{statistic}_{group}" for group in groups.names for statistic in STATISTICS]
    columns += ["missing", *(["smd"] if by else [])]
    columns += ["smd_unweighted"] if by and not groups.are_counts else []
    table = pd.DataFrame(list(rows.values()), list(rows), columns)
    table["level"] = pd.Series([row.get("level") for row in rows.values()], list(rows), object)
    sizes = [
        groups.size(own) for _, own in groups.parts(np.zeros(len(frame)), np.ones(len(frame), bool))
    ]
    table.attrs["groups"] = dict(zip(groups.names, zip(levels, sizes, strict=True), strict=True))
    table.attrs |= {"by": by, "are_counts": groups.are_counts}
    if len(levels) > 3:
        notes.append("Each SMD is the largest between any two groups.")
    if not groups.are_counts:
        notes.append("Numbers of rows are unweighted, and everything else is weighted.")
    if (table["kind"] == "many levels").any():
        notes.append(f"A category of more than {MOST_LEVELS} levels is not listed.")
    return with_notes(table, notes)


def _divide(
    reader: FrameReader, count: int, by: str | None, given: Any, notes: list[str | None]
) -> tuple[_Groups, list[Any]]:
    is_used, weights = np.ones(count, bool), None
    if given is not None:
        weights = np.asarray(as_numbers(option("weights"), given), np.float64)
        if (weights < 0).any() or np.isinf(weights).any() or not (weights > 0).any():
            raise DataError(f"{option('weights')} must be finite, not negative, and not all zero.")
        if lacking := int(np.isnan(weights).sum()):
            notes.append(f"Left out for a missing weight: {plural(lacking, 'row')}.")
        is_used = weights > 0
    levels, rows = list[Any](), list[Integers]()
    if by:
        division = Division.of_levels((values := reader.series(by).rename(by))[is_used])
        levels, codes = division.levels, division.locate(values)
        if not 2 <= len(levels) <= DESCRIBED_GROUPS:
            raise DataError(
                f"{option('by')} must divide the rows into 2 to {DESCRIBED_GROUPS} groups, but "
                f"{by!r} has {plural(len(levels), 'value')}."
            )
        if lacking := int((is_used & (codes < 0)).sum()):
            notes.append(f"Left out for a missing {by}: {plural(lacking, 'row')}.")
        is_used &= codes >= 0
        rows = [np.flatnonzero(is_used & (codes == code)) for code in range(len(levels))]
    names = [level_name(level) for level in levels]
    names = [ALL, *(f"{name}_" if name == ALL else name for name in names)]
    are_counts = weights is None or not are_fractional(weights[is_used])
    return _Groups(names, [np.flatnonzero(is_used), *rows], weights, are_counts), [None, *levels]


def _describe(reader: FrameReader, name: str, groups: _Groups) -> dict[str, _Row]:
    """The variable's own row, and then one for each level of a category."""
    kind, gaps = reader.kind(name), reader.missing(name)
    is_known = np.ones(len(reader.series(name)), bool) if gaps is None else ~gaps
    own: _Row = {
        "variable": name,
        "missing": groups.size(next(groups.parts(is_known, ~is_known))[1]),
    }
    for group, (_, weights) in zip(groups.names, groups.parts(is_known, is_known), strict=True):
        own[f"n_{group}"] = groups.size(weights)
    if kind == "category":
        return _category(reader.series(name).rename(name), own, groups)
    numbers = reader.numbers(name)
    if np.isinf(numbers).any():
        raise DataError(f"Column {name!r} has infinite values, so it has no mean.")
    if (
        is_known.any()
        and np.isin(numbers[is_known], (0, 1)).all()
        and kind in ("number", "boolean")
    ):
        shares, counts = _shares(np.where(is_known, numbers, -1).astype(np.intp), 2, groups)
        return {
            name: own
            | _level_row(groups, shares, counts, 1)
            | {"kind": "flag", "smd": _smd_of_shares(shares)}
        }
    moments = []
    for group, (values, weights) in zip(groups.names, groups.parts(numbers, is_known), strict=True):
        moments.append(found := _moments(values, weights, groups.are_counts))
        summary = found[0], math.sqrt(found[1]), *_quartiles(values, weights, groups.are_counts)
        own |= {f"{key}_{group}": value for key, value in zip(STATISTICS[1:], summary, strict=True)}
    pairs = combinations(moments[1:], 2)
    smd = _largest([_standardised(a[0] - b[0], (a[1] + b[1]) / 2) for a, b in pairs])
    return {name: own | {"kind": kind, "smd": smd}}


def _category(values: "pd.Series[Any]", own: _Row, groups: _Groups) -> dict[str, _Row]:
    name, division = str(values.name), Division.of_levels(values.iloc[groups.rows[0]])
    if not 0 < len(division.levels) <= MOST_LEVELS:
        return {
            name: own | {"kind": "many levels" if division.levels else "category", "smd": math.nan}
        }
    shares, counts = _shares(division.locate(values), len(division.levels), groups)
    rows = {name: own | {"kind": "category", "smd": _smd_of_shares(shares)}}
    for place, level in enumerate(division.levels):
        named = {"variable": name, "level": level, "kind": "level"}
        rows[f"{name}[{level_name(level)}]"] = named | _level_row(groups, shares, counts, place)
    return rows


def _shares(codes: Integers, levels: int, groups: _Groups) -> tuple[Floats, Floats]:
    """Groups x levels: the weighted shares, and the numbers of individuals or else of rows."""
    parts = list(groups.parts(codes, codes >= 0))
    totals = np.array([np.bincount(own, weights, levels) for own, weights in parts], float)
    rows = np.array([np.bincount(own, minlength=levels) for own, _ in parts], float)
    with np.errstate(invalid="ignore"):
        return totals / totals.sum(axis=1, keepdims=True), totals if groups.are_counts else rows


def _level_row(groups: _Groups, shares: Floats, counts: Floats, level: int) -> _Row:
    return {
        f"{key}_{group}": values[place, level]
        for place, group in enumerate(groups.names)
        for key, values in (("n", counts), ("mean", shares))
    }


def _moments(values: Floats, weights: Floats, are_counts: bool) -> tuple[float, float]:
    """The mean and the unbiased variance. With sampling weights, that is R's `cov.wt`."""
    if not len(values):
        return math.nan, math.nan
    total = weights.sum()
    mean = float(values[0] + weights @ (values - values[0]) / total)
    freedom = total - (1 if are_counts else weights @ weights / total)
    has_spread = freedom > 0 and (are_counts or len(values) > 1)
    return mean, float(weights @ (values - mean) ** 2 / freedom) if has_spread else math.nan


def _quartiles(values: Floats, weights: Floats, are_counts: bool) -> list[float]:
    """The median, and then the lower and upper quartiles."""
    shares = np.array([0.5, 0.25, 0.75])
    if not len(values):
        return [math.nan] * len(shares)
    if (weights == 1).all():  # this needs no full sort, and is several times as quick
        return list(np.quantile(values, shares))
    if not are_counts:
        return list(np.quantile(values, shares, weights=weights, method="inverted_cdf"))
    # Interpolate between ranks, as R and NumPy would if each row were repeated.
    order = np.argsort(values)
    ends, (between, ranks) = weights[order].cumsum(), np.modf((weights.sum() - 1) * shares)
    below, above = (
        values[order][np.searchsorted(ends, rank, "right").clip(max=len(values) - 1)]
        for rank in (ranks, ranks + 1)
    )
    return list(below + between * (above - below))


def _standardised(difference: float, variance: float) -> float:
    if variance == 0:
        return math.inf if difference else 0.0
    return abs(difference) / math.sqrt(variance)


def _smd_of_shares(shares: Floats) -> float:
    """Yang and Dalton's Mahalanobis distance, which for two levels is the usual SMD of a share."""

    def distance(first: Floats, second: Floats) -> float:
        if np.isnan(difference := first - second).any():
            return math.nan
        covariance = sum(np.diag(one) - np.outer(one, one) for one in (first, second)) / 2
        solved = np.linalg.pinv(covariance, ROUNDING, hermitian=True) @ difference
        if np.abs(covariance @ solved - difference).max() > ROUNDING:
            return math.inf  # the groups have no level in common
        return math.sqrt(max(float(difference @ solved), 0.0))

    return _largest([distance(*pair) for pair in combinations(shares[1:], 2)])


def _largest(values: list[float]) -> float:
    return max((value for value in values if not math.isnan(value)), default=math.nan)
