"""Share out rows, or the individuals that they count, among folds and bootstrap samples."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.errors import DataError, require_count
from logitkit.evaluation.outcomes import truth_of
from logitkit.evaluation.rows import input_rows, kept_labels
from logitkit.families.family import Family
from logitkit.problem.observations import Observations
from logitkit.text import plural

# The rows to fit to, and the rows to judge by.
Split = tuple[Integers, Integers]
Fold = tuple[Observations, Observations]
# Up to this many are drawn one by one, exactly as repeated rows would be. More are drawn as counts,
# so that the cost follows the rows and not their weights.
MOST_INDIVIDUALS = 100_000


def bootstrap_samples(
    rows: Observations, family: Family, count: int, seed: int
) -> Iterator[Observations]:
    """Draw clusters if there are any, else individuals if the weights count them, else rows."""
    rng, rows = np.random.default_rng(seed), _ungrouped(rows, family)
    frequencies = _frequencies(rows)
    units = np.arange(rows.rows) if rows.cluster is None else pd.factorize(rows.cluster)[0]
    size = units.max() + 1 if frequencies is None else frequencies.sum()
    for _ in range(count):
        if frequencies is not None and size > MOST_INDIVIDUALS:
            yield _reweighted(rows, rng.multinomial(size, frequencies / size))
            continue
        draws = np.bincount(rng.integers(size, size=size), minlength=size)
        if frequencies is None:
            yield rows.take(np.repeat(np.arange(rows.rows), draws[units]))
        else:
            yield _reweighted(rows, np.add.reduceat(draws, frequencies.cumsum() - frequencies))


def make_folds(
    rows: Observations, family: Family, folds: Any, groups: Any, seed: int
) -> tuple[int, Iterator[Fold]]:
    """Return how many folds there are, and each one's training and test rows.

    The arguments are those of `make_splits`. Where they leave the choice open, the individuals
    that a row counts are shared out, as repeated rows would be.
    """
    if isinstance(folds, int | np.integer) and groups is None:
        require_count("folds", folds, 2)
        require_count("seed", seed, 0)
        single = _ungrouped(rows, family)
        if (frequencies := _frequencies(single)) is not None:
            held_out = _held_out_counts(single, frequencies, int(folds), seed)
            return int(folds), (
                (_reweighted(single, frequencies - counts), _reweighted(single, counts))
                for counts in held_out
            )
    splits = make_splits(rows, folds, groups, seed)
    return len(splits), ((rows.take(train), rows.take(test)) for train, test in splits)


def _ungrouped(rows: Observations, family: Family) -> Observations:
    """Turn grouped counts into weighted rows of one class each."""
    if rows.trials is None:
        return rows
    truth = truth_of(rows, family)
    return replace(
        rows.take(truth.rows), response=truth.classes, weights=truth.weights, trials=None
    )


def _frequencies(rows: Observations) -> Integers | None:
    """The weights, if they count individuals that may be drawn one by one."""
    weights = rows.weights
    if weights is None or rows.cluster is not None or (weights % 1).any():
        return None
    return weights.astype(np.int64) if rows.rows < weights.sum() < 2**53 else None


def _reweighted(rows: Observations, counts: Integers) -> Observations:
    counted = np.flatnonzero(counts)
    return replace(rows.take(counted), weights=counts[counted].astype(np.float64))


def _held_out_counts(
    rows: Observations, frequencies: Integers, folds: int, seed: int
) -> Iterator[Integers]:
    rng = np.random.default_rng(seed)
    if frequencies.sum() <= MOST_INDIVIDUALS:
        owners = np.repeat(np.arange(rows.rows), frequencies)
        labels = _stratified(rows.response[owners], folds, rng)
        for fold in range(folds):
            yield np.bincount(owners[labels == fold], minlength=rows.rows)
        return
    remaining = frequencies
    for folds_left in range(folds, 0, -1):
        held_out = rng.binomial(remaining, 1 / folds_left)
        remaining = remaining - held_out
        yield held_out


def make_splits(observations: Observations, folds: Any, groups: Any, seed: int) -> list[Split]:
    """`folds` is a number, a label for each input row, or pairs of training and test positions.

    `groups` has a label for each input row; rows with the same label stay together.
    """
    if isinstance(folds, int | np.integer):
        require_count("folds", folds, 2)
        require_count("seed", seed, 0)
        rng = np.random.default_rng(seed)
        if groups is None and observations.cluster is None:
            labels = _stratified(observations.response, int(folds), rng)
        else:
            together = (
                observations.cluster
                if groups is None
                else kept_labels("`groups`", groups, observations)
            )
            labels = _grouped(pd.factorize(together)[0], observations.counts(), int(folds), rng)
    elif groups is not None:
        raise DataError("Give either `groups` with a number of folds, or the folds themselves.")
    elif (
        isinstance(folds := folds if hasattr(folds, "__len__") else _listed(folds), list | tuple)
        and folds
        and all(isinstance(fold, tuple | list) and len(fold) == 2 for fold in folds)
    ):
        return [
            (_places(train, observations), _places(test, observations)) for train, test in folds
        ]
    else:
        labels = pd.factorize(kept_labels("`folds`", folds, observations), sort=True)[0]
        if labels.max() < 1:
            raise DataError("`folds` must have at least two different labels.")
    return [
        (np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(labels.max() + 1)
    ]


def _listed(folds: Any) -> list[Any]:
    try:
        return list(folds)
    except TypeError:
        raise DataError(
            "`folds` must be a number, a label per row, or (train, test) pairs."
        ) from None


def _places(rows: Any, observations: Observations) -> Integers:
    try:
        rows = np.arange(input_rows(observations))[np.asarray(rows)]
    except IndexError as error:
        raise DataError(f"`folds` must hold row positions, but {error}.") from None
    kept = observations.positions
    return np.asarray(rows if kept is None else np.searchsorted(kept, rows[np.isin(rows, kept)]))


def _stratified(response: Any, folds: int, rng: np.random.Generator) -> Integers:
    if folds > len(response):
        raise DataError(f"There are {folds} folds but only {plural(len(response), 'row')}.")
    classes = pd.factorize(response, sort=True)[0]
    # Dealing the shuffled rows of one class after another gives each fold its share of each.
    order = np.lexsort([rng.random(len(classes)), classes])
    labels = np.empty(len(classes), np.intp)
    labels[order] = np.arange(len(classes)) % folds
    return labels


def _grouped(groups: Integers, counts: Floats, folds: int, rng: np.random.Generator) -> Integers:
    sizes = np.bincount(groups, counts)
    if folds > len(sizes):
        raise DataError(f"There are {folds} folds but only {plural(len(sizes), 'group')}.")
    # Dealing groups from the largest down, back and forth, keeps the folds close in size.
    turns = np.arange(len(sizes)) % (2 * folds)
    fold_of = np.empty(len(sizes), np.intp)
    fold_of[np.lexsort([rng.random(len(sizes)), -sizes])] = np.minimum(turns, 2 * folds - 1 - turns)
    return fold_of[groups]
