"""Arrange the rows of a conditional model by stratum."""

from dataclasses import replace

import numpy as np
import pandas as pd

from logitkit.design.block import Block
from logitkit.design.explicit import Explicit, as_dense
from logitkit.errors import DataError
from logitkit.fitting.observations import Observations

# Rows times events of one stratum: the exact conditional likelihood stores a number for each.
LARGEST_STRATUM = 20_000_000


def within_strata(block: Block, observations: Observations) -> Block:
    """One row per individual, for the strata that have both outcomes, centred within each."""
    strata = pd.factorize(observations.strata)[0]
    counts = block.row_weights() * np.array([1 - block.response, block.response])
    if np.abs(counts - counts.round()).max() > 1e-6:
        raise DataError(
            "In a conditional model, `weights` count individuals and must be whole numbers."
        )
    counts = counts.round()
    others, events = (np.bincount(strata, part) for part in counts)
    if not (events * others).any():
        raise DataError(
            "No stratum has both an event and a non-event, so there is nothing to compare."
        )
    work = (events + others) * np.minimum(events, others)
    if work.max() > LARGEST_STRATUM:
        largest = work.argmax()
        raise DataError(
            f"A stratum has {(events + others)[largest]:,.0f} rows with {events[largest]:,.0f} "
            "events, too many for the exact conditional likelihood. With strata this large, put "
            "them in the formula as a category instead."
        )
    order = np.argsort(strata, kind="stable")
    repeats = (counts * (work > 0)[strata]).astype(np.intp).T[order].ravel()
    rows, is_event = np.divmod(np.repeat(np.arange(len(repeats)), repeats), 2)
    block = block.take(order[rows])
    strata = strata[order[rows]]
    matrix = as_dense(block.design.explicit())
    _, firsts, places, sizes = np.unique(strata, True, True, True)
    matrix = matrix - matrix[firsts][places]  # first, so that a constant column is exactly zero
    matrix -= (np.add.reduceat(matrix, firsts) / sizes[:, None])[places]
    return replace(
        block,
        design=Explicit(matrix),
        response=is_event.astype(np.float64),
        weights=None,
        trials=None,
        strata=strata,
    )
