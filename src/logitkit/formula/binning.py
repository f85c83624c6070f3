"""Learn the bins of `cut`, `bin` and `woe`: count the rows in fine pre-bins, then join those."""

from collections import Counter
from collections.abc import Iterator
from decimal import ROUND_CEILING, Decimal
from itertools import compress
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers, Mask, code_type, count_codes
from logitkit.errors import DataError
from logitkit.formula.bins import Bins, cell_labels, exact_cells, number_cells
from logitkit.formula.categories import Category, LevelCounts, choose_category, refuse_misread_text
from logitkit.formula.chunk_statistics import QuantileSketch, SampleSize, Total
from logitkit.formula.evaluator import Evaluator, WeightedValues
from logitkit.formula.expression import Binned, Column, Factor, Level
from logitkit.formula.frame_reader import Kind
from logitkit.formula.levels import MISSING_LEVEL, OTHER_LEVEL, match_levels, narrowed, single_twin
from logitkit.formula.partition import (
    DECISIVE,
    ROUNDING,
    WOE_DECIMALS,
    SizeLimits,
    best_partition,
    log_likelihood,
    weight_of_evidence,
)
from logitkit.tables.value_labels import value_labels
from logitkit.text import preview

# A numeric variable is first cut at this many quantiles, into narrow "pre-bins". The edges of the
# final bins are chosen among those quantiles.
PRE_BINS = 100
# If `min_share` allows small bins, more quantiles are used, up to this many.
MOST_PRE_BINS = 250
# The quantiles come from at most this many rows, which places each within half a percentile.
QUANTILE_ROWS = 50_000
# Each further bin of a monotone trend must add this much to the log-likelihood, as under Akaike's
# criterion.
MONOTONE_COST = 1.0
# Without a monotone trend, each further bin must add this much to the log-likelihood. The cost is
# higher because there are many more partitions to choose from, so noise gains more.
FREE_COST = 4.0
# The default `min_share`: the least share of the rows in a bin.
DEFAULT_SHARE = 0.05
# Bins below the default `min_share` are allowed if, without them, the gain in log-likelihood would
# be less than this share of the gain with them.
KEPT_BY_DEFAULT = 0.9
# Bins below a `min_share` that the user gave are allowed only if, without them, the gain in
# log-likelihood would be less than this share of the gain with them.
KEPT_IF_GIVEN = 0.1
# The least or greatest value gets a pre-bin of its own if this many rows have it, since it may be a
# special code such as -1 or 999.
REPEATED_END = 10
# The label of a bin lists at most this many of its levels.
MOST_NAMED_LEVELS = 8


class Outcome(NamedTuple):
    """The outcome and weights of the training rows, prepared once for all the binned factors.

    `events` and `others` split each row's weight between the two classes. A weight times `scale`
    is a number of rows. `sample` picks the rows from which quantiles are taken, if not all.
    """

    events: Floats
    others: Floats
    is_event: Integers | None  # 0 or 1 for each row, or None if the rows have weights
    scale: float
    sample: Integers | None

    @classmethod
    def of(cls, shares: Floats, weights: Floats | None) -> "Outcome":
        size = SampleSize.of(WeightedValues(shares, weights))
        sample = None
        if size.n > QUANTILE_ROWS:
            # Cut the rows into runs of equal total weight, and take one row from each. Multiples of
            # the golden ratio vary its place in the run, so periodic data cannot bias the sample.
            runs = np.arange(QUANTILE_ROWS)
            ranks = (runs + runs * (5**0.5 - 1) / 2 % 1) * (size.total / QUANTILE_ROWS)
            sample = ranks.astype(np.intp)
            if weights is not None:
                sample = np.searchsorted(weights.cumsum()[:-1], ranks, side="right")
        if weights is None:
            return cls(shares, 1 - shares, shares.astype(np.int8), 1.0, sample)
        return cls(shares * weights, (1 - shares) * weights, None, size.n / size.total, sample)

    def tally(self, cells: Integers, size: int) -> Floats:
        """Sum the events, and then the others, in each cell."""
        if self.is_event is None:
            return np.array([np.bincount(cells, part, size) for part in (self.events, self.others)])
        both = np.add(cells, cells, dtype=np.result_type(cells, code_type(2 * size)))
        both += self.is_event
        return count_codes(both, 2 * size)[:-1].reshape(size, 2).T[::-1].astype(np.float64)


def count_cut(node: Binned, rows: Evaluator) -> Total:
    """Sum the weights of one chunk's rows in each cell of a `cut`."""
    edges = np.array(node.edges, np.float64)
    cells = number_cells(node, edges, rows.binned_numbers(node), exact_cells(node, edges))
    return Total(np.bincount(cells, rows.weights, len(edges) + len(node.special) + 2))


def cut_bins(node: Binned, kinds: dict[str, Kind], sizes: Floats) -> Bins:
    """The bins of a `cut`, where no outcome is at hand."""
    kind = kinds[node.argument.name] if isinstance(node.argument, Column) else None
    edges = np.array(node.edges, np.float64)
    labels = [*cell_labels(node, edges, kind), MISSING_LEVEL]
    places, labels = occupied(np.arange(len(labels)), labels, sizes > 0)
    return Bins(False, edges, [*node.special], places, labels, 1.0 * sizes[sizes > 0], None, None)


def learn_bins(factor: Factor, outcome: Outcome, rows: Evaluator) -> Bins:
    """Learn the bins of one factor from all the rows.

    The fits of a path share one set of bins. So do a survey's replicates, whose coefficients must
    be comparable.
    """
    node = factor.expression
    assert isinstance(node, Binned)
    kind = rows.table.kind(node.argument.name) if isinstance(node.argument, Column) else None
    with np.errstate(all="ignore"):
        if node.edges is None and (node.of_levels or kind in ("category", "boolean")):
            return _bin_levels(factor, node, outcome, rows)
        return _bin_numbers(factor, node, kind, outcome, rows)


def _bin_numbers(
    factor: Factor, node: Binned, kind: Kind | None, outcome: Outcome, rows: Evaluator
) -> Bins:
    if words := [code for code in node.special if isinstance(code, str)]:
        raise DataError(f"{factor.name} bins numbers, so {preview(words)} cannot be special.")
    numbers = rows.binned_numbers(node)
    if node.edges is None:
        edges, limits = _pre_bin(node, numbers, rows.weights, outcome.sample)
        exact = exact_cells(node, edges)
        exact = {number: cell for number, cell in exact.items() if cell > len(edges)}
    else:
        edges = limits = np.array(node.edges, np.float64)
        exact = exact_cells(node, edges)
    size = len(edges) + 1
    counts = outcome.tally(number_cells(node, limits, numbers, exact), size + len(node.special) + 1)
    if not counts[:, :-1].any():
        raise DataError(f"{factor.name} has no value in any row. Remove it from the model.")
    if node.edges is None:
        trends = {"increasing": (1,), "decreasing": (-1,), "either": (1, -1), None: (1, -1, 0)}
        starts = _join(node, counts, slice(size), trends[node.monotone], outcome.scale)
        edges = edges[np.array(starts, np.intp) - 1]
        counts = np.add.reduceat(counts, [0, *starts, *range(size, counts.shape[1])], axis=1)
    labels = [*cell_labels(node, edges, kind), MISSING_LEVEL]
    groups = [[cell] for cell in range(len(labels))]
    parts = _bins_of_groups(node, counts, groups, labels, len(edges) + 1, outcome.scale)
    return Bins(False, edges, [*node.special], *parts)


def _pre_bin(
    node: Binned, numbers: Floats, weights: Floats | None, sample: Integers | None
) -> tuple[Floats, Floats]:
    """Return edges of few digits near the quantiles, and the limits to compare `numbers` with.

    The two differ only for single-precision data, in which 0.1 is a little more than the edge 0.1.
    """
    if sample is not None:
        numbers, weights = numbers[sample], None
    is_usual = np.isfinite(numbers) & ~np.isin(numbers, [*exact_cells(node, np.empty(0))])
    values, sizes, *_ = QuantileSketch.of(WeightedValues(numbers, weights).take(is_usual))
    count = min(max(PRE_BINS, ceil(2 / max(_least_share(node), 1e-3))), MOST_PRE_BINS)
    lasts = np.arange(max(len(values) - 1, 0))
    if len(values) > count:
        ranks = sizes.cumsum()
        lasts = np.searchsorted(ranks, np.arange(1, count) * (ranks[-1] / count * (1 - ROUNDING)))
        # A value that fills a pre-bin alone, as zero often does, needs an edge on both sides.
        heavy = np.flatnonzero(sizes[1:] >= ranks[-1] / count)
        ends = np.array([0, len(values) - 2])[sizes[[0, -1]] >= REPEATED_END]
        lasts = np.union1d(lasts[lasts < len(values) - 1], np.append(heavy, ends))
    lows, highs = values[lasts].tolist(), values[lasts + 1].tolist()
    if is_single := bool((values == values.astype(np.float32)).all()):
        lows, highs = [*map(narrowed, lows)], [*map(narrowed, highs)]
    edges = [*map(_shortest_between, lows, highs)]
    limits = [max(edge, single_twin(edge)) for edge in edges] if is_single else edges
    return np.array(edges, np.float64), np.array(limits, np.float64)


def _shortest_between(low: float, high: float) -> float:
    """The number of fewest digits from `low` up to, but not including, `high`."""
    if low <= 0 < high:
        return 0.0
    written, gap = Decimal(repr(low)), floor(log10(high - low))
    # The interval holds at most one multiple of any power of ten that exceeds its length, so
    # rounding up to the first such power also finds any rounder number in it.
    for exponent in (gap + 1, gap):
        edge = float(written.quantize(Decimal(1).scaleb(exponent), ROUND_CEILING))
        if low <= edge < high:
            return edge
    return low


def _join(
    node: Binned, counts: Floats, cells: slice | Integers, trends: tuple[int, ...], scale: float
) -> list[int]:
    """Join neighbours among the `cells` into bins. Return where each bin after the first starts."""
    counts = counts * scale
    totals, smooth = counts.sum(axis=1), node.smooth if node.is_woe else 0.0
    usual = max(_least_share(node) * totals.sum(), node.min_count)
    kept = KEPT_BY_DEFAULT if node.min_share is None else KEPT_IF_GIVEN
    limits = SizeLimits(usual, node.min_count, kept)
    costs = {way: MONOTONE_COST if way else FREE_COST for way in trends}
    return best_partition(counts[:, cells], totals, smooth, costs, limits, node.max_bins)


def _least_share(node: Binned) -> float:
    return DEFAULT_SHARE if node.min_share is None else node.min_share


def _bin_levels(factor: Factor, node: Binned, outcome: Outcome, rows: Evaluator) -> Bins:
    assert isinstance(node.argument, Column)
    name = node.argument.name
    column = Factor(name, node.argument, factor.variables, declared_category=True)
    seen = LevelCounts.of(column, rows)
    if not node.of_levels and not seen.declared:
        refuse_misread_text(name, seen.counts)
    levels = choose_category(column, seen, impute=False).levels
    codes, values = rows.distinct(column)
    cell_of_code = np.append(match_levels(values, levels, name) + 1, len(levels) + 1)
    by_code = outcome.tally(np.add(codes, 1, dtype=np.intp), len(values) + 1)
    counts = np.array([np.bincount(np.roll(cell_of_code, 1), row) for row in by_code], np.float64)

    labelled = value_labels(rows.table.series(name).dtype)
    no_answers = tuple(str(level) for level in labelled if level.meaning != "answer")
    is_special = match_levels(levels, (*node.special, *no_answers), name) >= 0
    is_rare = counts[:, 1:-1].sum(axis=0) * outcome.scale < node.min_count * (1 - ROUNDING)
    groups = [[int(cell)] for cell in np.flatnonzero(~is_rare & ~is_special) + 1]
    if (is_pooled := np.r_[False, is_rare & ~is_special, False]).any():
        groups.append([0, *np.flatnonzero(is_pooled).tolist()])
    if node.joins_levels and groups:
        is_ordered = bool(getattr(rows.table.series(name).dtype, "ordered", False))
        groups = _join_levels(node, counts, groups, is_ordered, outcome.scale)
    usual = len(groups)
    groups += [[int(cell)] for cell in (*(np.flatnonzero(is_special) + 1), len(levels) + 1)]
    names = [OTHER_LEVEL, *map(str, levels), MISSING_LEVEL]
    labels = [listed([names[cell] for cell in group if not is_pooled[cell]]) for group in groups]
    parts = _bins_of_groups(node, counts, groups, labels, usual, outcome.scale)
    return Bins(True, np.empty(0), levels, *parts, no_answers)


def _join_levels(
    node: Binned, counts: Floats, groups: list[list[int]], is_ordered: bool, scale: float
) -> list[list[int]]:
    """Join levels of like risk or, for a trend along levels in a declared order, neighbours."""
    sums = np.array([counts[:, group].sum(axis=1) for group in groups]).T
    totals, order = counts.sum(axis=1), np.arange(len(groups))
    trends: tuple[int, ...] = (1,)
    if node.monotone in ("increasing", "decreasing"):
        trends = (1 if node.monotone == "increasing" else -1,)
    elif node.monotone and is_ordered:
        trends = (1, -1)
    else:
        woe = weight_of_evidence(sums[0], sums[1], totals, node.smooth / scale)
        order = np.argsort(woe.round(WOE_DECIMALS), kind="stable")
    firsts = np.arange(len(order))
    if len(order) > MOST_PRE_BINS:
        ranks = sums[:, order].sum(axis=0).cumsum()
        firsts = np.unique(np.searchsorted(ranks, np.arange(PRE_BINS) * (ranks[-1] / PRE_BINS)))
    joined = np.add.reduceat(sums[:, order], firsts, axis=1)
    rest = (totals - joined.sum(axis=1))[:, None]
    starts = _join(node, np.hstack([joined, rest]), slice(len(firsts)), trends, scale)
    runs = np.split(order, firsts[starts])
    return [[cell for index in np.sort(run) for cell in groups[index]] for run in runs]


def listed(names: list[str]) -> str:
    if len(names) <= MOST_NAMED_LEVELS:
        return ", ".join(names)
    shown = MOST_NAMED_LEVELS - 2
    return f"{', '.join(names[:shown])} and {len(names) - shown:,} more"


def _bins_of_groups(
    node: Binned,
    counts: Floats,
    groups: list[list[int]],
    labels: list[str],
    usual: int,
    scale: float,
) -> tuple[Integers, list[str], Floats, Floats, Floats]:
    """Make a bin of each group of cells that has rows. The first `usual` are not special."""
    totals = counts.sum(axis=1)
    places = np.full(counts.shape[1], -1)
    for index, group in enumerate(groups):
        places[group] = index

    def sums() -> Floats:
        return np.array([np.bincount(places + 1, row, len(groups) + 1)[1:] for row in counts])

    held = sums()
    if node.edges is None and not node.is_woe and held[:, :usual].any():
        # A small bin of special or missing values that has only one class would get an infinite
        # coefficient from a few rows. It joins the bin nearest in risk, unless the two risks
        # clearly differ.
        woe = weight_of_evidence(held[0], held[1], totals, node.smooth / scale)
        sizes = held.sum(axis=0)
        is_small = (sizes > 0) & (sizes < _least_share(node) * totals.sum())
        for index in (
            np.flatnonzero((is_small & (held.min(axis=0) == 0))[usual:]) + usual
        ).tolist():
            nearest = int(np.abs(woe[:usual] - woe[index]).argmin())
            if _gain_of_split(held[:, [index, nearest]] * scale) <= DECISIVE:
                places[groups[index]] = nearest
                labels[nearest] += f" or {labels[index]}"
        held = sums()
    is_kept = held.sum(axis=0) > 0
    events, others = held[:, is_kept]
    woe = weight_of_evidence(events, others, totals, node.smooth / scale)
    return *occupied(places, labels, is_kept), events + others, events, woe


def _gain_of_split(counts: Floats) -> float:
    """What keeping these bins apart adds to the log-likelihood."""
    return float(log_likelihood(*counts).sum() - log_likelihood(*counts.sum(axis=1)))


def occupied(places: Integers, labels: list[str], has_rows: Mask) -> tuple[Integers, list[str]]:
    """Renumber `places` without the bins that have no rows, and list the labels of the others."""
    places = np.append(np.where(has_rows, has_rows.cumsum() - 1, -1), -1)[places]
    kept = list(compress(labels, has_rows))
    uses = Counter(kept)  # Labels can clash, as when a level is itself named "(missing)".
    return places, [f"{one} #{k}" if uses[one] > 1 else one for k, one in enumerate(kept, 1)]


def category_of(factor: Factor, bins: Bins) -> Category:
    """The bins as the levels of a category."""
    labels: list[Level] = [*bins.labels]
    if factor.baseline is None:
        return Category(labels, 0)
    if (baseline := int(match_levels([factor.baseline], labels, factor.name)[0])) < 0:
        raise DataError(
            f"The baseline {factor.baseline!r} of {factor.name} is not one of its bins. "
            f"Choose one of {preview(labels, 12)}."
        )
    return Category(labels, baseline)


def unsplit_cuts(nodes: dict[str, Binned], learned: dict[str, Bins]) -> Iterator[str]:
    for name, node in nodes.items():
        if node.edges is not None and len(labels := learned[name].labels) == 1:
            yield (
                f"All rows are in the bin {labels[0]!r} of {name}. Give edges in the units of the "
                "column, with dates in quotes, or remove the term."
            )


def unsplit_variables(nodes: dict[str, Binned], learned: dict[str, Bins]) -> Iterator[str]:
    single = (name for name, bins in learned.items() if len(bins.labels) == 1)
    if chosen := [name for name in single if nodes[name].edges is None]:
        yield (
            f"No way to split the rows was found for {preview(chosen)}, which therefore "
            f"{'has' if len(chosen) == 1 else 'have'} no effect. Each bin needs both classes and "
            "enough rows, in the order that monotone asks for, even beside the other terms. Relax "
            "min_share, min_count or monotone, or remove the term."
        )
