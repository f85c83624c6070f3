"""How to call logitkit and each peer. Imports are local: each runs in its own environment."""

import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks.data import Table, as_matrix, column_names, is_frame
from benchmarks.problems import Problem, lasso_alphas

MANY_ITERATIONS = 100_000  # The tolerance or the clock ends a run, never the iteration count.


class Prepared(NamedTuple):
    """A solver with its input ready in the format that it likes best. Only `fit` is timed."""

    fit: Callable[[float], Any]  # From a tolerance to the fitted object.
    coef: Callable[[Any], np.ndarray]  # From that to an array with the intercept in row 0.


@dataclass(frozen=True)
class Solver:
    name: str
    package: str
    prepare: Callable[..., Prepared]  # Called with X, y, the problem and the options.
    options: dict[str, Any] = field(default_factory=dict)
    environment: str | None = "peers"


def _with_intercept(intercept: Any, slopes: Any) -> np.ndarray:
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

    if problem.penalty == "lasso-path":
        alphas = lasso_alphas(X, y)
        return Prepared(
            lambda _: lk.fit_path(X, y, l1_ratio=1.0, alphas=alphas, standardize=False),
            lambda path: np.column_stack([path[i].coef for i in range(len(path.alphas))]),
        )
    inputs = _as_formula(X, y) if formula else (X, y)

    def fit(_: float) -> Any:
        if problem.penalty == "ridge":
            ridge = lk.Ridge(alpha=problem.ridge_alpha(y), standardize=False)
            return lk.fit(*inputs, penalty=ridge)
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
    return Prepared(
        lambda tolerance: estimator(tol=tolerance, **options).fit(X, y),
        lambda model: _with_intercept(model.intercept_, model.coef_),
    )


def glum(X: Table, y: np.ndarray, problem: Problem) -> Prepared:
    import tabmat
    from glum import GeneralizedLinearRegressor

    X = tabmat.from_df(X) if is_frame(X) else tabmat.DenseMatrix(np.asfortranarray(X))
    options = {"family": "binomial", "alpha": problem.ridge_alpha(y), "l1_ratio": 0.0}
    return Prepared(
        lambda tolerance: GeneralizedLinearRegressor(gradient_tol=tolerance, **options).fit(X, y),
        lambda model: _with_intercept(model.intercept_, model.coef_),
    )


def liblinear(X: Table, y: np.ndarray, problem: Problem, flags: str) -> Prepared:
    from liblinear import liblinearutil as library

    rows = library.problem(y, sp.csr_matrix(as_matrix(X)), bias=1)

    def coef(model: Any) -> np.ndarray:
        slopes, intercept = model.get_decfun(label_idx=model.get_labels().index(1))
        return _with_intercept(intercept, slopes)

    settings = f"{flags} -B 1 -c {problem.C} -q"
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

    return Prepared(fit, lambda model: _with_intercept(model.intercept_, model.coef_))


def adelie(X: Table, y: np.ndarray, problem: Problem, threads: int) -> Prepared:
    import adelie as ad

    matrix = ad.matrix.dense(np.asfortranarray(X), method="naive", n_threads=threads)
    options = {"lmda_path": lasso_alphas(X, y), "early_exit": False, "progress_bar": False}
    return Prepared(
        lambda tolerance: ad.grpnet(
            matrix,
            ad.glm.binomial(y),
            tol=tolerance,
            irls_tol=tolerance,
            n_threads=threads,
            **options,
        ),
        lambda state: _with_intercept(state.intercepts, state.betas.toarray()),
    )


def glmnet(X: Table, y: np.ndarray, problem: Problem) -> Prepared:
    """Drive `glmnet.R`, which holds the data and answers each line that it is sent."""
    folder, alphas = tempfile.TemporaryDirectory(), lasso_alphas(X, y)
    exchange = Path(folder.name) / "numbers"
    np.concatenate([X.shape, [len(alphas)], alphas, y, X.ravel(order="F")]).tofile(exchange)
    command = ["Rscript", Path(__file__).with_name("glmnet.R")]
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
