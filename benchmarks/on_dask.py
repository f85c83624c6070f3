"""logitkit and dask-ml, each given arrays that are already on the workers of a local cluster."""

import logging
from functools import cache
from typing import Any

import numpy as np

from benchmarks.problems import Problem
from benchmarks.solvers import MANY_ITERATIONS, Prepared, Solver

WORKERS = 2
PARTITIONS = 8


def logitkit() -> Solver:
    return Solver("logitkit", "logitkit", _prepare_logitkit, environment=None)


def dask_ml(solver: str) -> Solver:
    options = {"solver": solver}
    return Solver(f"dask-ml {solver}", "dask-ml", _prepare_dask_ml, options, environment="dask-ml")


def _prepare_logitkit(X: np.ndarray, y: np.ndarray, problem: Problem) -> Prepared:
    import logitkit as lk

    rows, labels = _on_workers(X), _on_workers(y)
    return Prepared(lambda _: lk.fit(rows, labels), lambda model: model.coef.to_numpy())


def _prepare_dask_ml(X: np.ndarray, y: np.ndarray, problem: Problem, solver: str) -> Prepared:
    """Its own intercept and scaling would copy X at every iteration, so it is spared both."""
    from dask_ml.linear_model import LogisticRegression

    rows, labels = _on_workers(np.column_stack([np.ones(len(X)), X])), _on_workers(y)
    options = {"solver": solver, "C": np.inf, "fit_intercept": False, "max_iter": MANY_ITERATIONS}
    options["solver_kwargs"] = {"normalize": False}
    return Prepared(
        lambda tolerance: LogisticRegression(tol=tolerance, **options).fit(rows, labels),
        lambda model: np.asarray(model.coef_),
    )


@cache
def _client() -> Any:
    from distributed import Client

    return Client(
        n_workers=WORKERS,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
    )


def _on_workers(values: np.ndarray) -> Any:
    import dask.array as da
    from distributed import wait

    client, chunks = _client(), []
    workers = sorted(client.nthreads())
    for number, part in enumerate(np.array_split(values, PARTITIONS)):
        held = client.scatter(part, workers=[workers[number % WORKERS]], hash=False)
        chunks.append(da.from_delayed(held, part.shape, part.dtype))
    # A scattered array arrives misaligned, and BLAS would copy it for every product.
    aligned = da.concatenate(chunks).map_blocks(np.copy).persist()
    wait(aligned)
    return aligned
