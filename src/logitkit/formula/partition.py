"""Join neighbouring pre-bins into the bins of greatest likelihood, by dynamic programming."""

import numpy as np

from logitkit.arrays import Floats

# Sums of weights, or log-likelihoods, that differ by less than this share are equal.
ROUNDING = 1e-10
# Weights of evidence are compared to this many, so rounding cannot make equal rates a trend.
WOE_DECIMALS = 10
# A gain in log-likelihood that chance does not give: the p-value of one split is under 1e-5.
DECISIVE = 10.0


def weight_of_evidence(events: Floats, others: Floats, totals: Floats, smooth: float) -> Floats:
    """The log-odds of the event in each bin, less the log-odds in all rows.

    Each bin first gains `smooth` rows of the rarer class, and as many of the other as keep the
    proportion of `totals`. So a small bin is drawn towards 0, which is an empty bin's value.
    """
    prior = smooth / totals.min()
    return np.asarray(np.log((events / totals[0] + prior) / (others / totals[1] + prior)))


def best_partition(
    counts: Floats,
    totals: Floats,
    smooth: float,
    costs: dict[int, float],
    least: float,
    most: int,
) -> list[int]:
    """Return the pre-bins at which a new bin starts. `counts` has rows of events and of others.

    The partition maximises the binomial log-likelihood, less a cost for each bin after the
    second. It has at most `most` bins, each with both classes and a size of at least `least`.
    The weight of evidence strictly rises (1), falls (-1) or is free (0), whichever of these
    keys of `costs` does best. This takes ``O(most * m**2)`` steps for ``m`` pre-bins.

    If there is no such split, a decisive one into two bins may leave one class alone. Otherwise a
    variable that gives the outcome away would seem to say nothing.
    """
    sums = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
    # Entry [i, j] describes the bin that starts at pre-bin i and stops before j.
    events, others = sums[:, None, :] - sums[:, :, None]
    sizes = events + others
    is_large = (sizes > 0) & (sizes >= least * (1 - ROUNDING))
    is_allowed = is_large & (events > 0) & (others > 0)
    with np.errstate(all="ignore"):
        parts = [np.where(one > 0, one * np.log(one / sizes), 0.0) for one in (events, others)]
        woe = weight_of_evidence(events, others, totals, smooth)
        rises = np.sign(events[:, -1] / sizes[:, -1] - events[0] / sizes[0])
    gains = parts[0] + parts[1]
    is_split = is_large[0] & is_large[:, -1] & (np.isin(rises, [*costs]) | (0 in costs))
    halves = np.where(is_split, gains[0] + gains[:, -1] - gains[0, -1], 0.0)
    gains = np.where(is_allowed, gains, -np.inf)
    woe = np.where(is_allowed, woe, 0.0).round(WOE_DECIMALS)
    most = min(most, counts.shape[1])
    found = [_search(gains, way * woe if way else None, most, cost) for way, cost in costs.items()]
    starts = max(found, key=lambda result: result[0])[1]
    return starts or [int(halves.argmax())] * bool(most > 1 and halves.max() > DECISIVE)


def _search(gains: Floats, keys: Floats | None, most: int, cost: float) -> tuple[float, list[int]]:
    """The best partition whose bins have strictly rising `keys`, with its value."""
    size = len(gains) - 1
    # best[j, k, i]: of k + 1 bins that stop before pre-bin j, the last of which starts at i.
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
