"""The worker's side of a race: `load` a solver with its input, then time it on request."""

import contextlib
import subprocess
from importlib import metadata

import numpy as np

from benchmarks import meters
from benchmarks.data import Data, small_slice
from benchmarks.problems import Problem
from benchmarks.solvers import Prepared, Solver, logitkit_coef

_loaded: Prepared


def load(solver: Solver, data: Data, problem: Problem, warm_up: bool) -> None:
    global _loaded
    X, y = data.load()
    if warm_up:
        with contextlib.suppress(np.linalg.LinAlgError):  # A rare flag is constant in a slice.
            solver.prepare(*small_slice(X, y), problem, **solver.options).fit(1e-2)
    _loaded = solver.prepare(X, y, problem, **solver.options)


def run(tolerance: float) -> tuple[np.ndarray, float]:
    fitted, seconds = meters.timed(lambda: _loaded.fit(tolerance))
    return _loaded.coef(fitted), seconds


def repeat(tolerance: float, seconds: float) -> float:
    return meters.best_time(lambda: _loaded.fit(tolerance), seconds)


def measure() -> meters.Measurement:
    measurement = meters.measure(lambda: _loaded.fit(0.0))
    return measurement._replace(result=_loaded.coef(measurement.result))


def tight_ridge_fit(data: Data, problem: Problem) -> np.ndarray:
    """A point for a lower bound, which holds anywhere but is sharp only very near the optimum."""
    import logitkit as lk

    X, y = data.load()
    ridge = lk.Ridge(problem.ridge_alpha(y), standardize=False)
    return logitkit_coef(lk.fit(X, y, penalty=ridge, tol=1e-4), X)


def read_seconds(data: Data) -> float:
    return meters.read_seconds(data.load()[0])


def version(package: str) -> str | None:
    """Return the installed version of a Python package or of R's glmnet, or None."""
    try:
        if package != "glmnet":
            return metadata.version(package)
        command = ["Rscript", "-e", "cat(format(packageVersion('glmnet')))"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (metadata.PackageNotFoundError, FileNotFoundError, subprocess.CalledProcessError):
        return None
