"""Find the rows with a far value in some column: an outlier, a long tail, a rare flag.

A few such rows can decide a coefficient, so a sample that misses them is a poor start.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers
from logitkit.design.build import scattered
from logitkit.fitting.observations import Observations

PROBED_ROWS = 400
# Far means beyond the middle 95% of the values by this many times its width: ten normal spreads.
FENCE = 2.0
RUN_ENTRIES = 65_536  # so that a run is still in cache for the second of two reads
FOLD = 32


def far_rows(
    observations: Observations, stands_for: Floats | None
) -> Iterator[tuple[Integers, Integers]]:
    """For each column with far values, yield their rows and number their orders of magnitude."""
    if stands_for is None:
        probed = scattered(observations.rows, min(observations.rows, PROBED_ROWS))
    else:
        ends = np.cumsum(stands_for)
        probed = np.searchsorted(ends, (np.arange(PROBED_ROWS) + 0.5) / PROBED_ROWS * ends[-1])
    for matrix in _matrices(observations):
        ordered = np.sort(matrix[probed].astype(np.float64), axis=0)
        # Gaps that are to be imputed sort last.
        ranks = np.outer([0.025, 0.5, 0.975], np.isfinite(ordered).sum(axis=0)).astype(np.intp)
        low, middle, high = np.take_along_axis(ordered, ranks, axis=0)
        with np.errstate(all="ignore"):  # values out of range are reported later
            floors, ceilings = low - FENCE * (high - low), high + FENCE * (high - low)
        least, greatest = _extremes(matrix)
        for j in np.flatnonzero((least < floors) | (greatest > ceilings)):
            rows = np.flatnonzero((matrix[:, j] < floors[j]) | (matrix[:, j] > ceilings[j]))
            away = matrix[rows, j] - middle[j]
            yield rows, pd.factorize(np.frexp(away)[1] // 2 * 2 + (away > 0))[0]


def _matrices(observations: Observations) -> Iterator[Array]:
    features = observations.features
    parts = [features, observations.weights, observations.trials]
    if isinstance(features, pd.DataFrame):
        numeric = (column for _, column in features.items() if column.dtype.kind in "fiu")
        parts += [
            column.to_numpy()
            if isinstance(column.dtype, np.dtype)
            else column.to_numpy(np.float64, na_value=np.nan)
            for column in numeric
        ]
    for part in parts:
        if isinstance(part, np.ndarray) and part.size:
            yield part.reshape(len(part), -1)


def _extremes(matrix: Array) -> tuple[Array, Array]:
    """Each column's least and greatest value, ignoring NaN."""
    rows, width = matrix.shape
    step = FOLD * max(1, RUN_ENTRIES // (FOLD * width))
    # NumPy is slow along short rows, so several are read as one.
    whole = rows // step * step if matrix.flags.c_contiguous and width > 1 else 0
    lows, highs = [], []
    for run in (*matrix[:whole].reshape(-1, step // FOLD, FOLD * width), matrix[whole:]):
        if run.size:
            lows.append(np.fmin.reduce(np.fmin.reduce(run).reshape(-1, width)))
            highs.append(np.fmax.reduce(np.fmax.reduce(run).reshape(-1, width)))
    return np.fmin.reduce(lows), np.fmax.reduce(highs)
