"""A sample of rows, drawn in one read, that keeps rare classes, rare levels and far values.

Each row has a random ticket, and stays while that is below its chance of staying. Chances only
ever fall, so samples can be joined and thinned again, and one over its chance is a row's weight.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from logitkit.arrays import Floats, Integers
from logitkit.fitting.features import as_numbers
from logitkit.fitting.observations import Observations
from logitkit.fitting.response import distinct_labels
from logitkit.formula.categories import count_codes
from logitkit.formula.table import code_type
from logitkit.streaming.extremes import far_rows

SAMPLE_ROWS = 100_000
SAMPLE_ENTRIES = 16_000_000
FEWEST_ROWS = 100  # from any one chunk, whose share of the data is only a guess
# Of each class within each level. Without both outcomes there, a sample looks separated.
CELL_ROWS = 20
FAR_ROWS = 200  # of each class, at each order of magnitude of a column's far values
RUN_ROWS = 8_192

# Ways to sort rows into cells: the cell of each row, and the chance that each cell calls for.
Cells = list[tuple[Integers, Floats]]


@dataclass(frozen=True)
class Sample:
    observations: Observations
    tickets: Floats
    chances: Floats

    @classmethod
    def of(cls, observations: Observations, seed: Sequence[int], share: float) -> "Sample":
        """Sample a chunk that is thought to be at most `share` of the data."""
        rng, cells = np.random.default_rng(seed), _cell_chances(observations, None, share)
        found = []
        # A few rows at a time, since on a worker every large array is fresh memory, which is slow.
        for start in range(0, observations.rows, RUN_ROWS):
            chances = _row_chances(cells, slice(start, start + RUN_ROWS))
            tickets = rng.random(len(chances))
            kept = np.flatnonzero(tickets < chances)
            found.append((start + kept, tickets[kept], chances[kept]))
        kept, tickets, chances = map(np.concatenate, zip(*found, strict=True))
        return cls(replace(observations, cluster=None, positions=None).take(kept), tickets, chances)

    @classmethod
    def joined(cls, samples: Sequence["Sample"]) -> "Sample":
        parts = [sample.observations for sample in samples]
        columns: dict[str, Any] = {
            name: concatenate([getattr(part, name) for part in parts])
            for name in ("features", "response", "weights", "offset", "trials")
            if getattr(parts[0], name) is not None
        }
        tickets = np.concatenate([sample.tickets for sample in samples])
        chances = np.concatenate([sample.chances for sample in samples])
        return cls(replace(parts[0], positions=None, **columns), tickets, chances).thinned()

    def thinned(self) -> "Sample":
        cells = _cell_chances(self.observations, 1 / self.chances, 1.0)
        chances = np.minimum(self.chances, _row_chances(cells, slice(None)))
        kept = np.flatnonzero(self.tickets < chances)
        return Sample(self.observations.take(kept), self.tickets[kept], chances[kept])

    def reweighted(self) -> Observations:
        weights = self.observations.weights
        return replace(
            self.observations, weights=(1.0 if weights is None else weights) / self.chances
        )


def room(observations: Observations) -> int:
    """How many rows like these the sample of all the data is to have."""
    per_row = max(1, observations.features.size // observations.rows)
    return int(min(SAMPLE_ROWS, SAMPLE_ENTRIES // per_row))


def _cell_chances(observations: Observations, stands_for: Floats | None, share: float) -> Cells:
    def sizes(codes: Integers) -> Floats:
        if stands_for is None:
            return count_codes(codes, int(codes.max()) + 1)[:-1].astype(np.float64)
        return np.bincount(codes, stands_for).astype(np.float64)

    def chances(wanted: float, among: Floats) -> Floats:
        return wanted / np.maximum(among, wanted)

    classes, rows = _classes(observations), room(observations)
    count = len(by_class := sizes(classes))
    each = max(share * rows, FEWEST_ROWS) / np.count_nonzero(by_class)
    cells = [(classes, chances(max(each, CELL_ROWS), by_class))]
    for levels in _levels(observations.features, rows // (CELL_ROWS * count)):
        codes = (levels * count + classes).astype(code_type(int(levels.max() + 1) * count))
        cells.append((codes, chances(CELL_ROWS, sizes(codes))))
    far = [(at, bands * count + classes[at]) for at, bands in far_rows(observations, stands_for)]
    if far:
        affordable = rows / (2 * sum(codes.max() + 1 for _, codes in far))
        wanted = min(max(share * FAR_ROWS, CELL_ROWS), affordable)
        # One byte a row serves all columns: how often a chance of 1 may be halved.
        halvings = np.full(observations.rows, 100, np.int8)
        for at, codes in far:
            among = np.bincount(codes, None if stands_for is None else stands_for[at])
            own = -np.log2(chances(wanted, among.astype(np.float64)))
            halvings[at] = np.minimum(halvings[at], own[codes])
        cells.append((halvings, 0.5 ** np.arange(101)))
    return cells


def _row_chances(cells: Cells, rows: slice) -> Floats:
    return reduce(np.maximum, (chances.take(codes[rows]) for codes, chances in cells))


def concatenate(parts: Sequence[Any]) -> Any:
    """Join frames, matrices or columns, whose types may differ as those of chunks do."""
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts, ignore_index=True)
    if sp.issparse(parts[0]):
        return sp.vstack(parts, format="csr")
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return pd.concat([pd.Series(part) for part in parts], ignore_index=True).values


def _classes(observations: Observations) -> Integers:
    name, response = observations.response_name, observations.response
    if observations.trials is not None:
        return (as_numbers(name, response) > 0).view(np.int8)
    return distinct_labels(name, response)[0]


def _levels(features: Any, most: int) -> Iterator[Integers]:
    """Code the columns that may be categories or flags, up to `most` levels in all."""
    if not isinstance(features, pd.DataFrame):
        return
    kinds = [dtype.kind for dtype in features.dtypes]
    # Text comes first, since whole numbers are more often measurements.
    for wanted in ("Ob", "iuU"):
        for place in (place for place, kind in enumerate(kinds) if kind in wanted):
            try:
                codes, levels = pd.factorize(features.iloc[:, place], use_na_sentinel=False)
            except (TypeError, NotImplementedError):
                continue  # the encoder says what is wrong with a column of lists
            if len(levels) <= most:
                most -= len(levels)
                yield codes
