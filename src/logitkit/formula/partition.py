"""Join neighbouring pre-bins into the bins of greatest likelihood, by dynamic programming."""

from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Mask

# Sums of weights, or log-likelihoods, that differ by less than this share are equal.
ROUNDING = 1e-10
# Weights of evidence are compared to this many decimals, so that equal rates make no trend.
WOE_DECIMALS = 10
# A split that adds this much to the log-likelihood is not chance: its p-value is under 1e-5.
DECISIVE = 10.0
# A bin below the usual size must add at least this much to the log-likelihood.
SMALL_BIN_COST = 2.0
# The log-likelihood that a small bin must add grows by this much times the log of the number of
# possible edges, because the best of many splits gains more by chance.
COST_OF_CHOICE = 1.5


def weight_of_evidence(events: Floats, others: Floats, totals: Floats, smooth: float) -> Floats:
    """The log-odds of the event in each bin, less the log-odds in all rows.

    Each bin first gains `smooth` rows of the rarer class, and as many of the other as keep the
    proportion of `totals`. So a small bin is drawn towards 0, which is an empty bin's value.
    """
    prior = smooth / totals.min()
    return np.asarray(np.log((events / totals[0] + prior) / (others / totals[1] + prior)))


def log_likelihood(events: Floats, others: Floats) -> Floats:
    """The binomial log-likelihood of each bin, at its own event rate."""
    sizes = events + others
    with np.errstate(all="ignore"):
        parts = [np.where(one > 0, one * np.log(one / sizes), 0.0) for one in (events, others)]
    return np.asarray(parts[0] + parts[1])


class SizeLimits(NamedTuple):
    """How small a bin may be, and when it may be smaller than is usual."""

    usual: float  # the fewest rows in a bin, unless smaller bins fit much better
    least: float  # the fewest rows in any bin, without exception
    # Smaller bins are used if the gain in log-likelihood without them is less than this share of
    # the gain with them.
    kept: float


def best_partition(
    counts: Floats,
    totals: Floats,
    smooth: float,
    costs: dict[int, float],
    limits: SizeLimits,
    most: int,
) -> list[int]:
    """Return the pre-bins at which a new bin starts. `counts` has rows of events and of others.

    The partition maximises the binomial log-likelihood, less a cost for each bin after the
    second. It has at most `most` bins, each with both classes and of the usual size. The weight
    of evidence strictly rises (1), falls (-1) or is free (0), whichever of these keys of `costs`
    does best. This takes ``O(most * m**2)`` steps for ``m`` pre-bins.

    Two exceptions keep a strong variable from seeming to say nothing. Small bins are allowed, each
    at a cost that chance rarely pays, if much of the gain would be lost without them. And if there
    is no other split, a decisive one into two bins may leave one class alone.
    """
    sums = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
    # Entry [i, j] describes the bin that starts at pre-bin i and stops before j.
    events, others = sums[:, None, :] - sums[:, :, None]
    sizes = events + others
    is_large = (sizes > 0) & (sizes >= limits.usual * (1 - ROUNDING))
    is_small = (sizes > 0) & (sizes >= limits.least * (1 - ROUNDING)) & ~is_large
    is_mixed = (events > 0) & (others > 0)
    with np.errstate(all="ignore"):
        woe = weight_of_evidence(events, others, totals, smooth)
        rises = np.sign(events[:, -1] / sizes[:, -1] - events[0] / sizes[0])
    loglik, pre_bins = log_likelihood(events, others), counts.shape[1]
    most = min(most, pre_bins)

    def best(gains: Floats) -> list[int]:
        keys = np.where(np.isfinite(gains), woe, 0.0).round(WOE_DECIMALS)
        found = (_search(gains, way * keys if way else None, most, costs[way]) for way in costs)
        return max(found, key=lambda result: result[0])[1]

    def gain(starts: list[int]) -> float:
        return float(loglik[[0, *starts], [*starts, pre_bins]].sum() - loglik[0, -1])

    gains = np.where(is_large & is_mixed, loglik, -np.inf)
    starts = best(gains)
    is_split = is_large[0] & is_large[:, -1] & (np.isin(rises, [*costs]) | (0 in costs))
    halves = np.where(is_split, loglik[0] + loglik[:, -1] - loglik[0, -1], 0.0)
    if not starts and halves.max() > DECISIVE:
        starts = [int(halves.argmax())]

    cost = SMALL_BIN_COST + COST_OF_CHOICE * np.log(max(pre_bins - 1, 1))
    # Without smoothing, a bin of one class causes separation, so it needs more evidence.
    cost = np.where(is_mixed | (smooth > 0), cost, max(cost, DECISIVE))
    relaxed = np.where(is_small, loglik - cost, gains)
    if not _has_small_bin(relaxed, is_small):
        return starts
    finer = best(relaxed)
    has_small = is_small[[0, *finer], [*finer, pre_bins]].any()
    return finer if has_small and gain(starts) < limits.kept * gain(finer) else starts


def _has_small_bin(gains: Floats, is_small: Mask) -> bool:
    """Whether the best partition has a small bin, with no limit on the bins' trend or number.

    This is quick to find, and the full search with small bins is skipped if it has none.
    """
    best, uses_small = np.zeros(len(gains)), np.zeros(len(gains), bool)
    for stop in range(1, len(gains)):
        values = best[:stop] + gains[:stop, stop]
        start = values.argmax()
        best[stop], uses_small[stop] = values[start], uses_small[start] | is_small[start, stop]
    return bool(uses_small[-1])


def _search(gains: Floats, keys: Floats | None, most: int, cost: float) -> tuple[float, list[int]]:
    """The best partition whose bins have strictly rising `keys`, with its value."""
    size = len(gains) - 1
    # best[j, k, i] is the largest gain from dividing the first j pre-bins into k + 1 bins, of which
    # the last starts at pre-bin i.
    best = np.full((size + 1, most, size + 1), -np.inf)
    best[:, 0, 0] = gains[0]
    running = np.full((most - 1, size + 1), -np.inf)
    for start in np.flatnonzero(np.isfinite(gains[0] + gains[:, -1])).tolist():
        earlier, later = best[start, :-1, :start], slice(start + 1, None)
        if keys is None:
            before = earlier.max(axis=1)[None]
        else:
            order = keys[:start, start].argsort()
            np.maximum.accumulate(earlier[:, order], axis=1, out=running[:, 1 : start + 1])
            before = running.T[keys[order, start].searchsorted(keys[start, later])]
        best[later, 1:, start] = before + gains[start, later, None]

    values = best[size] - cost * np.maximum(np.arange(most) - 1, 0)[:, None]
    if not np.isfinite(value := float(values.max())):
        return value, []
    # Of partitions that tie, the first has the fewest bins.
    count, start = divmod(int((values >= value - ROUNDING * abs(value)).argmax()), size + 1)
    starts, stop = [], size
    for k in reversed(range(count)):
        starts.append(start)
        earlier = best[start, k]
        if keys is not None:
            earlier = np.where(keys[:, start] < keys[start, stop], earlier, -np.inf)
        start, stop = int(earlier.argmax()), start
    return value, starts[::-1]
