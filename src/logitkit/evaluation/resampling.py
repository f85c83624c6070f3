"""Divide rows, or the individuals that they count, into test sets, folds and bootstrap samples."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from logitkit.alignment import require_aligned
from logitkit.arrays import Array, Floats, Integers
from logitkit.errors import DataError, require_count, require_number
from logitkit.evaluation.rows import input_rows, kept_labels
from logitkit.evaluation.scored import truth_of
from logitkit.families.family import Family
from logitkit.problem.inputs import is_table, per_row
from logitkit.problem.observations import Observations
from logitkit.tables.read import as_frame
from logitkit.tables.request import ColumnRequest
from logitkit.text import plural

# The rows to fit to, and the rows to judge by.
Split = tuple[Integers, Integers]
Fold = tuple[Observations, Observations]
# Up to this many are drawn one by one, exactly as repeated rows would be. More are drawn as counts,
# so that the cost follows the rows and not their weights.
MOST_INDIVIDUALS = 100_000


def split(data: Any, y: Any, *, test_size: float = 0.25, seed: int = 0) -> tuple[Any, ...]:
    """Divide rows at random into a training and a test part, each with its share of every class.

    ``split(table, "y")`` returns ``train, test``, and ``split(X, y)`` returns ``X_train, X_test,
    y_train, y_test``. Rows keep their order. A class of two or more rows is in both parts.

    Args:
        data: A table or `X`. A pandas, polars or Arrow table keeps its type; any other table
            becomes a pandas frame.
        y: The labels, or the name of their column.
        test_size: The share of the rows to set aside.
        seed: The same seed gives the same parts.
    """
    require_number("test_size", test_size, 0, 1, above=True)
    require_count("seed", seed, 0)
    if isinstance(y, str) and not is_table(data):
        raise DataError(f"X has no column names, so {y!r} cannot be looked up. Pass the values.")
    require_aligned({"X": data, "y": y})
    name = y if isinstance(y, str) else None
    if sp.issparse(data):
        data = data.tocsr()
    elif not hasattr(data, "shape"):
        wanted = ColumnRequest((name,) if name else (), others=True, response=name, row_names=True)
        data = as_frame(data, wanted) if is_table(data) else np.asarray(data)
    given = y if name is None else as_frame(data, ColumnRequest((name,)))[name]
    labels = per_row("The response", given, data.shape[0] if data.shape else 1)
    if labels.ndim != 1:
        raise DataError(f"The response must be one column, but its shape is {labels.shape}.")

    classes = pd.factorize(labels, use_na_sentinel=False)[0]
    sizes = np.bincount(classes)
    # Rounding the running total keeps both each class and the whole within a row of its share.
    quotas = np.diff(np.round(np.cumsum(sizes) * test_size), prepend=0)
    quotas = np.minimum(np.maximum(quotas, 1), sizes - 1)
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    order = shuffled[np.argsort(classes[shuffled], kind="stable")]
    is_test = np.empty(len(classes), bool)
    is_test[order] = np.arange(len(classes)) < np.repeat(np.cumsum(sizes) - sizes + quotas, sizes)
    if test_size == 1 or not is_test.any():
        raise DataError(
            f"These {plural(len(labels), 'row')} cannot be split: `test_size` must be below 1, and "
            "the response must hold classes, of which some occur more than once."
        )
    wholes = [data] if name is not None else [data, y if isinstance(y, pd.Series) else labels]
    parts = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    return tuple(_take(whole, rows) for whole in wholes for rows in parts)


def _take(whole: Any, rows: Integers) -> Any:
    is_indexed_by_column = isinstance(whole, pd.DataFrame | pd.Series) or hasattr(whole, "num_rows")
    return whole.take(rows) if is_indexed_by_column else whole[rows]


def bootstrap_samples(
    rows: Observations, family: Family, count: int, seed: int, keeps_counts: bool = False
) -> Iterator[Observations]:
    """Draw clusters or a survey's units, else individuals if the weights count them, else rows.

    With `keeps_counts`, a row of grouped counts stays one row.
    """
    rng, rows = np.random.default_rng(seed), rows if keeps_counts else _ungrouped(rows, family)
    if rows.survey and rows.cluster is None:
        for _ in range(count):
            yield _reweighted(rows, rows.survey.relative_weights() * rows.survey.bootstrap(rng))
        return
    frequencies = _frequencies(rows)
    units = np.arange(rows.rows) if rows.cluster is None else pd.factorize(rows.cluster)[0]
    size = units.max() + 1 if frequencies is None else frequencies.sum()
    for _ in range(count):
        if frequencies is not None and size > MOST_INDIVIDUALS:
            yield _reweighted(rows, rng.multinomial(size, frequencies / size))
            continue
        draws = np.bincount(rng.integers(size, size=size), minlength=size)
        if frequencies is None:
            places = np.repeat(np.arange(rows.rows), draws[units])
            sample = rows.take(places)
            if rows.cluster is not None:  # each draw of a cluster is a cluster of its own
                copies = np.arange(len(places)) - np.searchsorted(places, places)
                sample = replace(sample, cluster=units[places] + size * copies)
            yield sample
        else:
            yield _reweighted(rows, np.add.reduceat(draws, frequencies.cumsum() - frequencies))


def make_folds(
    rows: Observations, family: Family, folds: Any, groups: Any, seed: int
) -> tuple[int, Iterator[Fold]]:
    """Return how many folds there are, and each one's training and test rows.

    The arguments are those of `make_splits`. Where they leave the choice open, the individuals
    that a row counts are shared out, as repeated rows would be.
    """
    if isinstance(folds, int | np.integer):
        require_count("folds", folds, 2)
        require_count("seed", seed, 0)
        single = _ungrouped(rows, family)
        if groups is None and (frequencies := _frequencies(single)) is not None:
            return int(folds), (
                (_reweighted(single, frequencies - counts), _reweighted(single, counts))
                for counts in _held_out_counts(single, frequencies, int(folds), seed)
            )
    splits = make_splits(rows, folds, groups, seed)
    return len(splits), ((rows.take(train), rows.take(test)) for train, test in splits)


def _ungrouped(rows: Observations, family: Family) -> Observations:
    """Turn grouped counts into weighted rows of one trial each."""
    if rows.trials is None:
        return rows
    truth = truth_of(rows, family)
    single, ones = rows.take(truth.rows), np.ones(len(truth.rows))
    return replace(single, response=truth.classes, weights=truth.weights, trials=ones)


def _frequencies(rows: Observations) -> Integers | None:
    """The weights, if they count individuals that may be drawn one by one."""
    weights = rows.weights
    if weights is None or rows.cluster is not None or rows.survey or (weights % 1).any():
        return None
    return weights.astype(np.int64) if rows.rows < weights.sum() < 2**53 else None


def _reweighted(rows: Observations, counts: Array) -> Observations:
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


def make_splits(rows: Observations, folds: Any, groups: Any, seed: int) -> list[Split]:
    """`folds` is a number, a label for each input row, or pairs of training and test positions.

    `groups` has a label for each input row; rows with the same label stay together.
    """
    if isinstance(folds, int | np.integer):
        rng = np.random.default_rng(seed)
        together = rows.cluster if groups is None else kept_labels("`groups`", groups, rows)
        if together is None and rows.survey:
            labels = rows.survey.folds(int(folds), rng)
        elif together is None:
            labels = _stratified(rows.response, int(folds), rng)
        else:
            labels = _grouped(pd.factorize(together)[0], rows.counts(), int(folds), rng)
    else:
        if groups is not None:
            raise DataError("Give either `groups` with a number of folds, or the folds themselves.")
        if not isinstance(folds, Iterable):
            raise DataError("`folds` must be a number, a label per row, or (train, test) pairs.")
        folds = folds if hasattr(folds, "__len__") else list(folds)
        is_list = isinstance(folds, list | tuple) and len(folds) > 0
        if is_list and all(isinstance(fold, tuple | list) and len(fold) == 2 for fold in folds):
            return [(_places(train, rows), _places(test, rows)) for train, test in folds]
        labels = pd.factorize(kept_labels("`folds`", folds, rows), sort=True)[0]
        if labels.max() < 1:
            raise DataError("`folds` must have at least two different labels.")
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)]


def _places(given: Any, rows: Observations) -> Integers:
    """Turn positions among the input rows into positions among those that were kept."""
    try:
        at, kept = np.arange(input_rows(rows))[np.asarray(given)], rows.positions
    except IndexError as error:
        raise DataError(f"`folds` must hold row positions, but {error}.") from None
    return np.asarray(at if kept is None else np.searchsorted(kept, at[np.isin(at, kept)]))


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
