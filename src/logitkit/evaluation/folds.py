"""Share out rows among folds."""

from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Integers
from logitkit.choices import require_count
from logitkit.errors import DataError
from logitkit.fitting.features import per_row
from logitkit.fitting.observations import Observations
from logitkit.text import plural

# The rows to fit to, and the rows to judge by.
Split = tuple[Integers, Integers]


def make_splits(observations: Observations, folds: Any, groups: Any, seed: int) -> list[Split]:
    """`folds` is a number, a label for each input row, or pairs of training and test positions.

    `groups` has a label for each input row; rows with the same label stay together.
    """
    if isinstance(folds, int | np.integer):
        require_count("folds", folds, 2)
        require_count("seed", seed, 0)
        rng = np.random.default_rng(seed)
        if groups is None and observations.cluster is None:
            labels = _stratified(observations, int(folds), rng)
        else:
            together = (
                observations.cluster
                if groups is None
                else kept_labels("`groups`", groups, observations)
            )
            labels = _grouped(pd.factorize(together)[0], int(folds), rng)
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


def _input_rows(observations: Observations) -> int:
    return observations.rows + sum(observations.dropped.values())


def kept_labels(name: str, given: Any, observations: Observations) -> Any:
    values = per_row(name, given, _input_rows(observations))
    values = values if observations.positions is None else values[observations.positions]
    if values.ndim != 1 or pd.isna(values).any():
        raise DataError(f"{name} must have one label for every row, and none may be missing.")
    return values


def _places(rows: Any, observations: Observations) -> Integers:
    try:
        rows = np.arange(_input_rows(observations))[np.asarray(rows)]
    except IndexError as error:
        raise DataError(f"`folds` must hold row positions, but {error}.") from None
    kept = observations.positions
    return np.asarray(rows if kept is None else np.searchsorted(kept, rows[np.isin(rows, kept)]))


def _stratified(observations: Observations, folds: int, rng: np.random.Generator) -> Integers:
    if folds > observations.rows:
        raise DataError(f"There are {folds} folds but only {plural(observations.rows, 'row')}.")
    classes = pd.factorize(observations.response, sort=True)[0]
    # Dealing the shuffled rows of one class after another gives each fold its share of each.
    order = np.lexsort([rng.random(len(classes)), classes])
    labels = np.empty(len(classes), np.intp)
    labels[order] = np.arange(len(classes)) % folds
    return labels


def _grouped(groups: Integers, folds: int, rng: np.random.Generator) -> Integers:
    sizes = np.bincount(groups)
    if folds > len(sizes):
        raise DataError(f"There are {folds} folds but only {plural(len(sizes), 'group')}.")
    # Dealing groups from the largest down, back and forth, keeps the folds close in size.
    turns = np.arange(len(sizes)) % (2 * folds)
    fold_of = np.empty(len(sizes), np.intp)
    fold_of[np.lexsort([rng.random(len(sizes)), -sizes])] = np.minimum(turns, 2 * folds - 1 - turns)
    return fold_of[groups]
