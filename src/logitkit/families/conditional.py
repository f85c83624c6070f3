"""The exact likelihood of which rows are the events, given how many each stratum has.

The sum over all sets of that size is built up one row at a time. Read backwards, the same
recursion draws such a set row by row, which gives each row's chance of being in it. The
covariance of the set's column sums is then a sum of squares, one for each draw.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.block import Block
from logitkit.design.design import Matrix, as_dense, scale_rows, submatrix
from logitkit.design.in_memory import Explicit
from logitkit.errors import DataError, UnavailableError
from logitkit.families.binary import Binary
from logitkit.families.family import Symbols, symbolic_limit
from logitkit.families.likelihood import HessianRequest, Likelihood, Sums
from logitkit.text import Spelling, advised, option

# Strata are taken in batches whose working arrays hold about this many numbers.
BATCH_NUMBERS = 4_000_000
# The limit on a stratum's number of rows times its number of events. The recursion for the
# conditional likelihood stores that many numbers.
LARGEST_STRATUM = 20_000_000
# The logarithm of an empty sum. It is finite so that differences of it are not NaN.
IMPOSSIBLE = -1e200


class ConditionalLikelihood(Likelihood):
    """Rows count once each. A weight of zero removes a row, and no other weight is used."""

    def evaluate(
        self, block: Block, parameters: Floats, request: HessianRequest | None = None
    ) -> Sums:
        loss, residuals, hessian = self._pass(block, parameters, request is not None)
        gradient = block.design.transpose_times(residuals)
        return (
            loss,
            gradient,
            0.0 if request is None else submatrix(hessian, request.left, request.right),
        )

    def _pass(
        self, block: Block, parameters: Floats, with_hessian: bool
    ) -> tuple[float, Floats, Floats]:
        log_odds = self.linear_predictors(block, parameters)
        columns = as_dense(block.design.explicit()) if with_hessian else None
        loss, residuals = 0.0, np.zeros(len(log_odds))
        hessian = np.zeros((self.width, self.width) if with_hessian else 0)
        for rows, present, signs in _batches(block, self.width):
            chosen = present & ((block.response[rows] > 0) == (signs > 0))
            counts, signed = chosen.sum(axis=0), log_odds[rows] * signs
            signed -= np.where(present, signed, -np.inf).max(axis=0)
            log_sums, takes = _build_up(np.where(present, signed, IMPOSSIBLE), counts)
            visits = _visits(takes, counts)
            loss += float(log_sums.sum() - signed[chosen].sum())
            residuals[rows[present]] = (((visits * takes).sum(axis=2) - chosen) * signs)[present]
            if columns is not None:
                hessian += _covariance(columns[rows], takes, visits)
        return loss, residuals, hessian

    def start(self, totals: Floats) -> Floats:
        return np.zeros(self.size)

    def row_gradients(self, block: Block, parameters: Floats) -> Matrix:
        """Only their sums over whole strata are independent."""
        return scale_rows(block.design.explicit(), self._pass(block, parameters, False)[1])

    def margins(self, block: Block, direction: Floats) -> Floats:
        log_odds, (events, others) = block.design.times(direction), _pairs(block)
        return log_odds[events] - log_odds[others]

    def comparisons(self, block: Block, chosen: Integers) -> Matrix:
        events, others = (block.design.take(rows[chosen]).explicit() for rows in _pairs(block))
        return events - others

    def settle(self, block: Block, won: Mask) -> tuple[Block, Mask]:
        perfect = np.ones(block.design.rows, bool)
        for rows in _pairs(block):
            perfect[rows[~won]] = False
        return replace(block, weights=1.0 - perfect), perfect


def _batches(block: Block, width: int) -> Iterator[tuple[Integers, Mask, Floats]]:
    """Yield strata of like size as columns of row numbers, padded, with a sign for each.

    A stratum with more events than non-events has the sign -1: its non-events are drawn instead.
    """
    assert block.groups is not None
    counted = np.flatnonzero(block.row_weights())
    _, firsts, sizes = np.unique(block.groups[counted], return_index=True, return_counts=True)
    events = np.add.reduceat(block.response[counted], firsts) if len(counted) else sizes
    drawn = np.minimum(events, sizes - events)
    shapes = np.frexp(sizes)[1] * 64 + np.frexp(drawn)[1]
    for shape in np.unique(shapes[drawn > 0]):
        alike = np.flatnonzero(shapes == shape)
        step = max(1, int(BATCH_NUMBERS // (sizes[alike].max() * drawn[alike].max() * width)))
        for strata in np.split(alike, range(step, len(alike), step)):
            places = np.arange(sizes[strata].max())[:, None]
            rows = counted[firsts[strata] + np.minimum(places, sizes[strata] - 1)]
            yield rows, places < sizes[strata], np.where(events == drawn, 1.0, -1.0)[strata]


def _build_up(log_odds: Floats, counts: Integers) -> tuple[Floats, Floats]:
    """Return the log of each stratum's sum over sets, and the chance of taking each row.

    ``takes[i, s, k]`` is that chance when ``k + 1`` of the rows up to ``i`` are to be taken.
    """
    log_sums = np.full((len(counts), counts.max() + 1), IMPOSSIBLE)
    log_sums[:, 0] = 0.0
    takes = np.empty((*log_odds.shape, counts.max()))
    for row, row_log_odds in enumerate(log_odds):
        with_row = log_sums[:, :-1] + row_log_odds[:, None]
        log_sums[:, 1:] = np.logaddexp(log_sums[:, 1:], with_row)
        takes[row] = np.exp(with_row - log_sums[:, 1:])
    return log_sums[np.arange(len(counts)), counts], takes


def _visits(takes: Floats, counts: Integers) -> Floats:
    """The chance that ``k + 1`` rows remain to be taken when the backward draw reaches row i."""
    visits = np.zeros_like(takes)
    visits[-1, np.arange(len(counts)), counts - 1] = 1.0
    for row in range(len(takes) - 1, 0, -1):
        taken = visits[row] * takes[row]
        visits[row - 1] = visits[row] - taken
        visits[row - 1, :, :-1] += taken[:, 1:]
    return visits


def _covariance(columns: Floats, takes: Floats, visits: Floats) -> Floats:
    _, strata, most = takes.shape
    width = columns.shape[-1]
    means, total = np.zeros((strata, most + 1, width)), np.zeros((width, width))
    for row, roots in enumerate(np.sqrt(visits * takes * (1 - takes))):
        change = means[:, :-1] + columns[row][:, None] - means[:, 1:]
        means[:, 1:] += takes[row][..., None] * change
        weighted = (change * roots[..., None]).reshape(-1, width)
        total += weighted.T @ weighted
    return total


def _pairs(block: Block) -> tuple[Integers, Integers]:
    """Every event with every non-event of its stratum."""
    assert block.groups is not None
    events, others = np.flatnonzero(block.response > 0), np.flatnonzero(block.response == 0)
    first = np.searchsorted(block.groups[others], block.groups[events])
    counts = np.searchsorted(block.groups[others], block.groups[events], "right") - first
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(events, counts), others[np.repeat(first, counts) + within]


class Conditional(Binary):
    name, title = "conditional", "Conditional logistic regression"
    is_stratified = absorbs_intercept = True
    has_probabilities = False

    def likelihood(self, width: int) -> Likelihood:
        return ConditionalLikelihood(width)

    def arrange(self, block: Block) -> Block:
        """One row per individual, for the strata that have both outcomes, centred within each."""
        assert block.groups is not None
        counts = block.row_weights() * np.array([1 - block.response, block.response])
        if np.abs(counts - counts.round()).max() > 1e-6:
            raise DataError(
                f"In a conditional model, {option('weights')} count individuals and must be whole "
                "numbers."
            )
        counts = counts.round()
        others, events = (np.bincount(block.groups, part) for part in counts)
        work = (events + others) * np.minimum(events, others)
        if not work.any():
            raise DataError(
                "No stratum has both an event and a non-event, so there is nothing to compare."
            )
        if work[largest := work.argmax()] > LARGEST_STRATUM:
            raise DataError(
                f"A stratum has {(events + others)[largest]:,.0f} rows with {events[largest]:,.0f} "
                "events, too many for the exact conditional likelihood. With strata this large, "
                "put them in the formula as a category instead."
            )
        repeats = (counts * (work > 0)[block.groups]).astype(np.intp).T.ravel()
        rows, is_event = np.divmod(np.repeat(np.arange(len(repeats)), repeats), 2)
        block = block.take(rows)
        matrix = as_dense(block.design.explicit())
        _, firsts, places, sizes = np.unique(np.asarray(block.groups), True, True, True)
        # Subtract each stratum's first row before its mean, so that a column that is constant
        # within the stratum becomes exactly zero.
        matrix = matrix - matrix[firsts][places]
        matrix -= (np.add.reduceat(matrix, firsts) / sizes[:, None])[places]
        response = is_event.astype(np.float64)
        return replace(block, design=Explicit(matrix), response=response, weights=None, trials=None)

    def probabilities(self, log_odds: Floats, along: Floats | None) -> Floats:
        ranker = "`logitkit predict`" if Spelling.as_flags else "`decision_function`"
        raise UnavailableError(
            advised(
                "A conditional model does not estimate each stratum's baseline risk, so it has no "
                "probabilities.",
                f"{ranker} ranks the rows of a stratum by their log-odds.",
            )
        )

    def export(self, log_odds: list[Any], along: list[Any], symbols: Symbols) -> list[Any]:
        """Return the log-odds, since there are no probabilities."""
        return symbolic_limit(log_odds, along, symbols)
