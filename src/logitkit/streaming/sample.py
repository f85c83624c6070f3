"""A sample of rows, drawn in one read, that keeps rare classes and rare levels.

Each row has a random ticket, and stays while that is below its chance of staying. Chances only
ever fall, so samples can be joined and thinned again, and one over its chance is a row's weight.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from logitkit.arrays import Floats, Integers
from logitkit.fitting.features import as_numbers
from logitkit.fitting.observations import Observations
from logitkit.fitting.response import distinct_labels

SAMPLE_ROWS = 100_000
SAMPLE_ENTRIES = 16_000_000
FEWEST_ROWS = 100  # from any one chunk, whose share of the data is only a guess
# Of each class within each level. Without both outcomes there, a sample looks separated.
CELL_ROWS = 20


@dataclass(frozen=True)
class Sample:
    observations: Observations
    tickets: Floats
    chances: Floats

    @classmethod
    def of(cls, observations: Observations, seed: Sequence[int], share: float) -> "Sample":
        """Sample a chunk that is thought to be at most `share` of the data."""
        tickets = np.random.default_rng(seed).random(observations.rows)
        rows = replace(observations, cluster=None, positions=None)
        return cls(rows, tickets, np.ones(observations.rows)).thinned(share)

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

    @property
    def room(self) -> int:
        """How many rows the sample of all the data is to have."""
        features = self.observations.features
        per_row = max(1, features.size // self.observations.rows)
        return int(min(SAMPLE_ROWS, SAMPLE_ENTRIES // per_row))

    def thinned(self, share: float = 1.0) -> "Sample":
        classes, stands_for = _classes(self.observations), 1 / self.chances
        sizes = np.bincount(classes, stands_for)
        each = max(share * self.room, FEWEST_ROWS) / np.count_nonzero(sizes)
        wanted = (max(each, CELL_ROWS) / np.maximum(sizes, 1))[classes]
        for levels in _levels(self.observations.features, self.room // (CELL_ROWS * len(sizes))):
            cells = levels * len(sizes) + classes
            np.maximum(wanted, CELL_ROWS / np.bincount(cells, stands_for)[cells], out=wanted)
        chances = np.minimum(self.chances, wanted)
        kept = np.flatnonzero(self.tickets < chances)
        return Sample(self.observations.take(kept), self.tickets[kept], chances[kept])

    def reweighted(self) -> Observations:
        weights = self.observations.weights
        return replace(
            self.observations, weights=(1.0 if weights is None else weights) / self.chances
        )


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
        return (as_numbers(name, response) > 0).astype(np.intp)
    return distinct_labels(name, response)[0].astype(np.intp)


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
