"""Multiple imputation of `pbc`, with the fits and their pooling, beside R's mice with glm.

Both sides make as many imputations and iterations, of the same variables by the same methods.
Neither's time includes starting, importing or reading the file.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.rows import Rows, row, time_ratio
from benchmarks.trials import measure
from benchmarks.worker import ROOT, RSCRIPT

SPEED = "Time of mice with glm / that of multiple imputation"
GAP = "Largest gap to mice's pooled estimates, in standard errors"
IMPUTATIONS, ITERATIONS, TURNS = 50, 10, 1


def speed(scale: float) -> Rows:
    import logitkit as lk

    m = max(round(IMPUTATIONS * scale), 2)
    table = pd.read_csv(ROOT / "tests" / "cases" / "imputation" / "data" / "pbc.csv")
    table["stage"] = table["stage"].map("stage {:.0f}".format, na_action="ignore")
    missing = lk.MultipleImputation(m, iterations=ITERATIONS)
    own = measure(lambda: lk.fit("dead ~ .", table, missing=missing))
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "pbc.csv"), index=False)
        command = [RSCRIPT, ROOT / "benchmarks" / "mice.R", path, m, ITERATIONS, TURNS]
        seconds, *numbers = map(float, subprocess.check_output(list(map(str, command))).split())
    coef, se = np.reshape(numbers, (2, -1))
    title = f"pbc, m = {m}"
    yield time_ratio(SPEED, title, seconds, own.seconds)
    yield row(GAP, title, (np.abs(own.result.coef.to_numpy() - coef) / se).max())
