"""Grouped data for the tests of random effects."""

from functools import cache

import numpy as np
import pandas as pd
from support import CASES

FOLDER = CASES / "mixed"


@cache
def data(name):
    return pd.read_csv(FOLDER / "data" / f"{name}.csv")


def simulated(groups=30, size=20, seed=0, spread=1.0, slope_spread=0.8):
    rng, rows = np.random.default_rng(seed), groups * size
    g, x = rng.permutation(np.arange(rows) // size), rng.normal(size=rows)
    arm, (intercepts, slopes) = rng.choice(["a", "b"], rows), rng.normal(size=(2, groups))
    score = spread * intercepts[g] + (0.7 + slope_spread * slopes[g]) * x + (arm == "b") - 0.5
    y = 1 * (rng.logistic(size=rows) < score)
    return pd.DataFrame({"y": y, "x": x, "arm": arm, "g": g, "h": rng.integers(0, 6, rows)})
