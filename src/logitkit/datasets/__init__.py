"""Small data sets for examples and first experiments. None needs a download."""

from importlib.resources import files

import numpy as np
import pandas as pd
from numpy.typing import NDArray

__all__ = ["blobs", "loans", "penguins"]


def penguins() -> pd.DataFrame:
    """Return the Palmer penguins: species, island, four body measurements, sex and year.

    Of the 344 rows, 11 lack `sex` and two of those lack the measurements too. The data is CC0,
    from Gorman, Williams and Fraser (2014); `penguins-credit.md` beside this file has the credit.
    """
    with (files(__name__) / "penguins.csv").open("rb") as file:
        return pd.read_csv(file)


def loans() -> pd.DataFrame:
    """Return 4,454 consumer loans: `Status` (good or bad), and 13 facts about each application.

    Six columns have gaps. This is `credit_data` of R's modeldata package, from Lluís Belanche by
    way of Gaston Sanchez; `loans-credit.md` beside this file has the credit and the licence.
    """
    with (files(__name__) / "loans.csv").open("rb") as file:
        return pd.read_csv(file)


def blobs() -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return `(X, y)`: 1,000 points around (0, 0) with label 1, then 1,000 around (2, 4) with 0.

    Both clouds are Gaussian with unit covariance. `X` is not standardised and is the same on
    every call.
    """
    # The legacy generator gives the draws of `np.random.seed(10)`, which textbooks use.
    generator = np.random.RandomState(10)
    clouds = [generator.multivariate_normal(mean, np.eye(2), 1000) for mean in [(0, 0), (2, 4)]]
    return np.vstack(clouds), np.repeat(np.array([1, 0], dtype=np.int64), 1000)
