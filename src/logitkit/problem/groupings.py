"""The random part of a problem: each grouping of the rows, checked to be estimable."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from logitkit.arrays import Floats, Integers, is_constant_within
from logitkit.errors import DataError
from logitkit.formula import Encoder, Formula
from logitkit.formula.groups import Groups, Slopes
from logitkit.lazy import cached_property
from logitkit.limits import RANDOM_COLUMNS
from logitkit.mixed.terms import MOST_INTEGRATED_EFFECTS, RandomTerm, has_quadrature
from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.text import in_formula, option, preview

# A combination of variance parameters cannot be estimated if its information is less than this
# share of the information in each parameter alone, since so little is only rounding error.
UNIDENTIFIED = 1e-11
# With fewer groups than this, the interval for the variance between groups is too wide to be
# useful.
FEW_GROUPS = 5
# Nested intercepts need at least this many quadrature points. With fewer, the gradient of the
# integral over the outer groups is too rough for the optimiser to follow.
FEWEST_NESTED_POINTS = 5
# The most quadrature nodes that a group may have. The limit is needed because every row is
# evaluated at each node of its group, in every iteration.
MOST_NODES = 50_000


@dataclass(frozen=True, eq=False)
class Grouping:
    """One way of dividing the training rows into groups, with the columns that vary by group."""

    name: str
    groups: Groups
    slopes: Slopes
    codes: Integers
    columns: Floats | None  # None for an intercept alone

    @property
    def count(self) -> int:
        return len(self.groups.cells)

    @cached_property
    def term(self) -> RandomTerm:
        return RandomTerm(self.codes, self.count, self.columns, self.slopes.sets)

    def has_same_groups(self, other: "Grouping") -> bool:
        return self.count == other.count and is_constant_within(other.codes, self.codes)

    @cached_property
    def correlated_pairs(self) -> set[frozenset[str]]:
        """Name each variance parameter by its column, or by its two columns."""
        named = list(zip(self.slopes.names, self.slopes.sets, strict=True))
        return {frozenset([a, b]) for a, ours in named for b, theirs in named if ours == theirs}


def learn_groupings(
    rows: Observations, options: Options, learn: Callable[[Formula], Encoder]
) -> list[Grouping]:
    assert rows.formula is not None
    frame, groupings = rows.features, []
    for name, variables, parts in rows.formula.random:
        slopes = Slopes(
            [learn(formula) for formula, _ in parts], [is_correlated for _, is_correlated in parts]
        )
        if learned := [one for encoder in slopes.encoders for one in encoder.learned_from_outcome]:
            raise DataError(
                f"A random slope on {preview(learned)} is not implemented: bins that were learned "
                "from the outcome would seem to vary between groups. Use the variable as it is."
            )
        if len(names := slopes.names) > RANDOM_COLUMNS:
            raise DataError(
                f"{len(names):,} coefficients would vary by {name!r}, and the limit is "
                f"{RANDOM_COLUMNS}. For a category with many levels, write a term such as "
                f"(1 | {in_formula(variables[0])}:category) in place of its slopes."
            )
        if repeated := [one for one in dict.fromkeys(names) if names.count(one) > 1]:
            raise DataError(
                f"{preview(repeated)} varies by {name!r} in two terms. Each term has an intercept "
                "unless it starts with 0, as in (1 | g) + (0 + x | g)."
            )
        columns = None if names == ["Intercept"] else slopes.matrix(frame, strict=True)
        groups, codes = Groups.learn(frame, variables)
        groupings.append(Grouping(name, groups, slopes, codes, columns))
        _require_estimable(groupings[-1], rows.frequencies())
    for first, second in combinations(groupings, 2):
        if first.correlated_pairs & second.correlated_pairs and first.has_same_groups(second):
            raise DataError(
                f"{first.name!r} and {second.name!r} divide the rows into the same groups, so "
                "their variances cannot be told apart. Keep one of them."
            )
    _require_integrable(groupings, options.quadrature or 1)
    return groupings


def _require_integrable(groupings: list[Grouping], points: int) -> None:
    if points == 1:
        return
    if not has_quadrature([one.term for one in groupings]):
        raise DataError(
            f"Quadrature is for one grouping with up to {MOST_INTEGRATED_EFFECTS} effects, or for "
            f"two nested intercepts, and is not implemented for other terms. Leave out "
            f"{option('quadrature')}, and the Laplace approximation is used if it is accurate."
        )
    if len(groupings) > 1 and points < FEWEST_NESTED_POINTS:
        raise DataError(
            f"Nested intercepts need at least {option('quadrature', FEWEST_NESTED_POINTS)}, or "
            f"{option('quadrature', 1)} for the Laplace approximation."
        )
    if points ** (width := groupings[0].term.size) > MOST_NODES:
        raise DataError(
            f"{points} points for each of {width} effects make {points**width:,} nodes, and the "
            f"limit is {MOST_NODES:,}. Leave out {option('quadrature')}, and enough are taken."
        )


def _require_estimable(grouping: Grouping, frequencies: Floats | None) -> None:
    name, count = grouping.name, grouping.count
    if count < 2:
        raise DataError(
            f"{name!r} has only one group in the rows that count, and a variance between groups "
            f"needs several: {FEW_GROUPS} or more to be of use. Drop its random term."
        )
    if count == len(grouping.codes) and (frequencies is None or frequencies.max() <= 1):
        raise DataError(
            f"Each of the {count:,} groups of {name!r} has one row, so differences between groups "
            "cannot be told from chance. Drop its random term, or name a column whose labels "
            "repeat."
        )
    if grouping.columns is not None and not _is_identified(grouping, grouping.columns):
        raise DataError(
            f"The variances and correlations of {preview(grouping.slopes.names)} by {name!r} "
            "cannot be told apart. That happens if a slope's column is constant within every "
            "group, or repeats another. Keep only slopes that vary within groups."
        )


def _is_identified(grouping: Grouping, columns: Floats) -> bool:
    """Whether the groups' covariance matrices ``Z S Z'`` determine every free entry of ``S``.

    They do if the Gram matrix of their derivatives, ``sum(trace(E_k Z'Z E_l Z'Z))``, is regular.
    """
    sets, width = np.array(grouping.slopes.sets), columns.shape[1]
    if not (sizes := np.abs(columns).max(axis=0)).all():
        return False
    # Centring a column whose effect is correlated with the intercept's does not change the model,
    # and it keeps this test from losing digits to rounding.
    is_ones = np.array(grouping.slopes.names) == "Intercept"
    columns = (columns - columns.mean(axis=0) * (np.isin(sets, sets[is_ones]) & ~is_ones)) / sizes
    grams = np.empty((grouping.count, width, width))
    for a, b in zip(*np.tril_indices(width), strict=True):
        grams[:, a, b] = grams[:, b, a] = np.bincount(grouping.codes, columns[:, a] * columns[:, b])
    flat = grams.reshape(len(grams), -1)
    products = (flat.T @ flat).reshape((width,) * 4)
    i, j = np.nonzero(np.tril(sets[:, None] == sets))
    gram = products[i[:, None], i, j[:, None], j] + products[i[:, None], j, j[:, None], i]
    if not (lengths := np.sqrt(gram.diagonal())).all():
        return False
    return bool(np.linalg.eigvalsh(gram / np.outer(lengths, lengths))[0] > UNIDENTIFIED)


def grouping_cautions(groupings: list[Grouping]) -> Iterator[str]:
    for grouping in groupings:
        yield from (text for encoder in grouping.slopes.encoders for text in encoder.cautions)


def outermost(groupings: list[Grouping]) -> int:
    """The first grouping or, if it is nested in others, the coarsest of them."""
    first = groupings[0]
    around = [
        k
        for k, one in enumerate(groupings)
        if one is first or is_constant_within(one.codes, first.codes)
    ]
    return min(around, key=lambda k: groupings[k].count)
