"""Read LIBSVM text through scikit-learn."""

import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logitkit.errors import DataError, missing_extra
from logitkit.limits import COEFFICIENTS

_SUFFIXES = (".libsvm", ".svm", ".svmlight")


def is_libsvm(path: str | os.PathLike[str]) -> bool:
    """Say whether the name of `path` marks it as LIBSVM text, compressed or not."""
    return Path(path).name.lower().removesuffix(".gz").removesuffix(".bz2").endswith(_SUFFIXES)


def read_libsvm(
    path: str | os.PathLike[str], columns: int | None = None
) -> tuple[Any, NDArray[Any]]:
    """Return a file's features as a CSR matrix, and its labels.

    Index ``j`` is always column ``j``, so a file that counts from 1 has an empty column 0.
    Guessing the base from each file would shift the columns of one that happens to lack index 0.
    At prediction, `columns` is the fitted width. Any past it were zero in every fitted row,
    so they have no coefficient and are dropped.
    """
    try:
        from sklearn.datasets import load_svmlight_file
    except ImportError as error:
        raise missing_extra("Reading LIBSVM files", "sklearn") from error

    name = os.fspath(path)
    try:
        features, labels = load_svmlight_file(os.path.expanduser(name), zero_based=True)
    except (OSError, EOFError, ValueError, OverflowError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {name!r} as LIBSVM text: {reason}.") from error
    if not len(labels):
        raise DataError(f"In {name!r}: There are no rows of data.")
    if columns is not None:
        features.resize(len(labels), columns)
    elif features.shape[1] > COEFFICIENTS:
        raise DataError(
            f"In {name!r}: Feature index {features.shape[1] - 1:,} is past the limit of "
            f"{COEFFICIENTS:,} columns. Number the features consecutively."
        )
    whole = (np.abs(labels) < 2**53).all() and (labels == np.rint(labels)).all()
    return features, labels.astype(np.int64) if whole else labels
