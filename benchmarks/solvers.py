"""How to call logitkit and each peer. Imports are local: each runs in its own environment."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks.data import Data, Table, as_matrix, column_names, is_frame
from benchmarks.problems import FOLDS, Problem, fold_labels
from benchmarks.worker import RSCRIPT

MANY_ITERATIONS = 100_000  # The tolerance or the clock ends a run, never the iteration count.
DASK_WORKERS, DASK_PARTITIONS = 2, 8


class Prepared(NamedTuple):
    """A solver with its input ready in the format that it likes best. Only `fit` is timed."""

    fit: Callable[[float], Any]  # From a tolerance to the fitted object.
    coef: Callable[[Any], np.ndarray]  # From that to an array with the intercept in row 0.


@dataclass(frozen=True)
class Solver:
    name: str
    package: str
    prepare: Callable[..., Prepared]  # From X, y, the problem and the options; see also `script`.
    options: dict[str, Any] = field(default_factory=dict)
    environment: str | None = "peers"


def with_intercept(intercept: Any, slopes: Any) -> np.ndarray:
    return np.vstack([np.reshape(intercept, (1, -1)), np.atleast_2d(slopes).T])


def _as_formula(X: np.ndarray, y: np.ndarray) -> tuple[str, Table]:
    import pandas as pd

    frame = pd.DataFrame(X).add_prefix("x")
    return "y ~ " + " + ".join(frame), frame.assign(y=y)


def logitkit_coef(model: Any, X: Table) -> np.ndarray:
    coef = model.coef.reindex(["Intercept", *column_names(X)]) if is_frame(X) else model.coef
    return coef.fillna(0.0).to_numpy()  # An aliased column or an unused level adds nothing.


def logitkit(X: Table, y: np.ndarray, problem: Problem, formula: bool = False) -> Prepared:
    """Call the public interface with its defaults: the tolerance is ignored."""
    import logitkit as lk

    if problem.penalty.startswith("lasso-"):
        options = {"l1_ratio": 1.0, "alphas": problem.alphas(X, y), "standardize": False}
        folds = fold_labels(y)

        def fit_path(_: float) -> Any:
            if problem.penalty == "lasso-cv":
                return lk.cross_validate(X, y, folds=folds, **options).path
            return lk.fit_path(X, y, **options)

        return Prepared(
            fit_path, lambda path: np.column_stack([path[i].coef for i in range(len(path.alphas))])
        )
    inputs = _as_formula(X, y) if formula else (X, y)
    shrinking = {"ridge": lk.Ridge, "lasso": lk.Lasso}.get(problem.penalty)

    def fit(_: float) -> Any:
        if shrinking:
            return lk.fit(*inputs, penalty=shrinking(problem.alpha(y), standardize=False))
        if problem.penalty == "firth":
            model = lk.fit(*inputs, penalty=lk.Firth())
            model.conf_int(method="profile")
        else:
            model = lk.fit(*inputs)
            _ = model.se
        return model

    return Prepared(fit, lambda model: logitkit_coef(model, X))


def scikit_learn(
    X: Table, y: np.ndarray, problem: Problem, module: str = "sklearn", **options: Any
) -> Prepared:
    estimator, X = import_module(f"{module}.linear_model").LogisticRegression, as_matrix(X)
    options |= {"C": problem.C, "max_iter": MANY_ITERATIONS, "random_state": 0}
    options["l1_ratio"] = float(problem.penalty == "lasso")
    return Prepared(
        lambda tolerance: estimator(tol=tolerance, **options).fit(X, y),
        lambda model: with_intercept(model.intercept_, model.coef_),
    )


def scikit_learn_twin(coef: np.ndarray, classes: Any) -> Any:
    """Return an estimator that predicts with `coef`, whose first row is the intercept."""
    from sklearn.linear_model import LogisticRegression

    coef, twin = coef.reshape(len(coef), -1), LogisticRegression()
    twin.intercept_, twin.coef_, twin.classes_ = coef[0], coef[1:].T, np.asarray(classes)
    return twin


def scikit_learn_cv(X: Table, y: np.ndarray, problem: Problem, **options: Any) -> Prepared:
    """It fits all the rows at the chosen strength only, so the other strengths are masked."""
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
    from sklearn.model_selection import PredefinedSplit

    Cs = 1 / (problem.alphas(X, y) * len(y))
    options |= {"max_iter": MANY_ITERATIONS, "random_state": 0}
    search = {"Cs": Cs, "cv": PredefinedSplit(fold_labels(y)), "l1_ratios": [1.0]}
    search |= {"scoring": "neg_log_loss", "use_legacy_attributes": False}
    search["n_jobs"] = min(os.cpu_count(), FOLDS)

    def fit(tolerance: float) -> Any:
        # Its own refit drops `intercept_scaling`, and so would miss the optimum.
        folds = LogisticRegressionCV(tol=tolerance, refit=False, **search, **options).fit(X, y)
        best = Cs[folds.scores_.mean(axis=0).argmax()]
        return LogisticRegression(C=best, l1_ratio=1.0, tol=tolerance, **options).fit(X, y)

    def coef(model: Any) -> np.ndarray:
        path = np.ma.masked_all((X.shape[1] + 1, len(Cs)))
        path[:, Cs == model.C] = with_intercept(model.intercept_, model.coef_)
        return path

    return Prepared(fit, coef)


def glum(X: Table, y: np.ndarray, problem: Problem) -> Prepared:
    import tabmat
    from glum import GeneralizedLinearRegressor

    X = tabmat.from_df(X) if is_frame(X) else tabmat.DenseMatrix(np.asfortranarray(X))
    options = {"family": "binomial", "alpha": problem.alpha(y), "l1_ratio": 0.0}
    return Prepared(
        lambda tolerance: GeneralizedLinearRegressor(gradient_tol=tolerance, **options).fit(X, y),
        lambda model: with_intercept(model.intercept_, model.coef_),
    )


def liblinear(X: Table, y: np.ndarray, problem: Problem, flags: str, bias: float) -> Prepared:
    from liblinear import liblinearutil as library

    rows = library.problem(y, sp.csr_matrix(as_matrix(X)), bias=bias)

    def coef(model: Any) -> np.ndarray:
        slopes, intercept = model.get_decfun(label_idx=model.get_labels().index(1))
        return with_intercept(intercept, slopes)

    settings = f"{flags} -B {bias} -c {problem.C} -q"
    return Prepared(lambda tolerance: library.train(rows, f"{settings} -e {tolerance}"), coef)


def statsmodels(X: Table, y: np.ndarray, problem: Problem, formula: bool = False) -> Prepared:
    """Fit by Newton's method, which has no ridge: with many rows that can still be near enough."""
    from statsmodels.discrete.discrete_model import Logit

    inputs = _as_formula(X, y) if formula else (y, np.column_stack([np.ones(len(y)), X]))
    build = Logit.from_formula if formula else Logit

    def fit(tolerance: float) -> Any:
        result = build(*inputs).fit(disp=False, tol=tolerance)
        _ = result.bse
        return result

    return Prepared(fit, lambda result: np.asarray(result.params))


def firthmodels(X: Table, y: np.ndarray, problem: Problem, backend: str) -> Prepared:
    from firthmodels import FirthLogisticRegression

    def fit(tolerance: float) -> Any:
        model = FirthLogisticRegression(backend=backend, gtol=tolerance, xtol=tolerance).fit(X, y)
        model.conf_int(method="pl")  # At its default tolerance: the objective cannot judge it.
        return model

    return Prepared(fit, lambda model: with_intercept(model.intercept_, model.coef_))


def adelie(X: Table, y: np.ndarray, problem: Problem, threads: int) -> Prepared:
    import adelie as ad

    matrix = ad.matrix.dense(np.asfortranarray(X), method="naive", n_threads=threads)
    options = {"lmda_path": problem.alphas(X, y), "early_exit": False, "progress_bar": False}
    return Prepared(
        lambda tolerance: ad.grpnet(
            matrix,
            ad.glm.binomial(y),
            tol=tolerance,
            irls_tol=tolerance,
            n_threads=threads,
            **options,
        ),
        lambda state: with_intercept(state.intercepts, state.betas.toarray()),
    )


def glmnet(X: Table, y: np.ndarray, problem: Problem) -> Prepared:
    """Drive `glmnet.R`, which holds the data and answers each line that it is sent."""
    folder, alphas = tempfile.TemporaryDirectory(), problem.alphas(X, y)
    exchange = Path(folder.name) / "numbers"
    columns = X.tocsc() if sp.issparse(X) else None
    entries = [X.ravel("F")] if columns is None else [columns.indptr, columns.indices, columns.data]
    sizes = [*X.shape, len(alphas), columns is not None, problem.penalty == "lasso-cv"]
    np.concatenate([sizes, alphas, y, fold_labels(y) + 1, *entries]).tofile(exchange)
    command = [RSCRIPT, Path(__file__).with_name("glmnet.R")]
    r = subprocess.Popen([*command, exchange], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(line: object) -> bytes:
        r.stdin.write(f"{line}\n".encode())
        r.stdin.flush()
        if not (answer := r.stdout.readline()):
            raise RuntimeError("R stopped without an answer")
        return answer

    with folder:
        ask("ready")
    return Prepared(ask, lambda _: np.array(ask("coef").split(), float).reshape(len(alphas), -1).T)


def logitkit_on_dask(X: np.ndarray, y: np.ndarray, problem: Problem) -> Prepared:
    import logitkit as lk

    rows, labels = _on_workers(X), _on_workers(y)
    return Prepared(lambda _: lk.fit(rows, labels), lambda model: model.coef.to_numpy())


def dask_ml(X: np.ndarray, y: np.ndarray, problem: Problem, solver: str) -> Prepared:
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
        n_workers=DASK_WORKERS,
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
    for number, part in enumerate(np.array_split(values, DASK_PARTITIONS)):
        held = client.scatter(part, workers=[workers[number % DASK_WORKERS]], hash=False)
        chunks.append(da.from_delayed(held, part.shape, part.dtype))
    # A scattered array arrives misaligned, and BLAS would copy it for every product.
    aligned = da.concatenate(chunks).map_blocks(np.copy).persist()
    wait(aligned)
    return aligned


# What a user would write between loading X and y and having probabilities, with each library.
SCRIPTS = {
    "logitkit": """
import logitkit as lk
model = lk.fit(X, y, penalty=lk.Ridge(1 / (C * len(y)), standardize=False))
model.predict_proba(X)
""",
    "scikit-learn": """
from sklearn.linear_model import LogisticRegression
model = LogisticRegression(C=C, tol=tol, random_state=0, max_iter=100_000, **options).fit(X, y)
model.predict_proba(X)
""",
    "glum": """
from glum import GeneralizedLinearRegressor as Regressor
model = Regressor(family="binomial", alpha=1 / (C * len(y)), l1_ratio=0, gradient_tol=tol)
model.fit(X, y).predict(X)
""",
    # Its own `predict` is a Python loop over the rows.
    "liblinear-multicore": """
from liblinear.liblinearutil import train
model = train(y, X, f"{options['flags']} -B {options['bias']} -c {C} -e {tol} -q")
slopes, intercept = model.get_decfun(label_idx=model.get_labels().index(1))
1 / (1 + np.exp(-(X @ np.array(slopes) + intercept)))
""",
}
COEFFICIENTS = {"logitkit": "model.coef", "liblinear-multicore": "np.append(intercept, slopes)"}


def script(data: Data, problem: Problem, package: str, **options: Any) -> Prepared:
    """Run a whole script in a new process, with empty caches: load, import, fit and predict."""
    if (path := data.folder / "dense.npy").exists():
        load = f"X = np.load({str(path)!r})"
    else:
        load = f"import scipy.sparse as sp\nX = sp.load_npz({str(data.folder / 'sparse.npz')!r})"
    text = f"import numpy as np\n{load}\ny = np.load({str(data.folder / 'y.npy')!r})\n"
    text += f"C, options = {problem.C}, {options}{SCRIPTS[package]}"

    def run(tolerance: float, ending: str = "") -> bytes:
        with tempfile.TemporaryDirectory() as empty:
            caches = dict.fromkeys(["XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "MPLCONFIGDIR"], empty)
            command = [sys.executable, "-W", "ignore", "-c", f"tol = {tolerance}\n{text}{ending}"]
            return subprocess.check_output(command, env=os.environ | caches)

    values = COEFFICIENTS.get(package, "np.append(model.intercept_, model.coef_)")
    ending = f"import sys\nsys.stdout.buffer.write(np.asarray({values}, float).tobytes())"
    if package == "logitkit":  # `model.coef` imports pandas, so the referee gets a run of its own.
        return Prepared(run, lambda _: np.frombuffer(run(0.0, ending)))
    return Prepared(lambda tolerance: run(tolerance, ending), np.frombuffer)
