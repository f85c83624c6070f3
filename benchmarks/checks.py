"""Measurements that need no race. Each function takes the scale and yields `check` rows."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.data import Data, Table, as_matrix, factors, is_frame, size_in_bytes
from benchmarks.meters import Measurement, measure
from benchmarks.problems import Problem, information
from benchmarks.settings import Settings
from benchmarks.solvers import logitkit, logitkit_coef
from benchmarks.worker import Worker

Rows = Iterator[dict[str, Any]]

SHAPES = ["categorical", "text", "multiclass", "fashion-mnist", "flights"]


@dataclass(frozen=True)
class Check:
    """Runs `function` in a process of its own."""

    function: Callable[[float], Rows]

    def __call__(self, settings: Settings) -> list[dict[str, Any]]:
        with Worker() as worker:
            return worker.call(self._collect, settings.scale)

    def _collect(self, scale: float) -> list[dict[str, Any]]:
        return list(self.function(scale))


def check(title: str, value: float, limit: float, unit: str, detail: str = "") -> dict[str, Any]:
    row = {"kind": "check", "title": title, "value": float(value), "limit": limit, "unit": unit}
    return row | {"detail": detail, "met": bool(value <= limit)}


def _time_ratio(title: str, top: Measurement, bottom: Measurement, limit: float) -> dict[str, Any]:
    detail = f"{top.seconds:.3g} s / {bottom.seconds:.3g} s"
    return check(title, top.seconds / bottom.seconds, limit, "×", detail)


def _ridge_fit(name: str, X: Table, y: np.ndarray) -> Callable[[], Any]:
    return partial(logitkit(X, y, Problem("ridge", C=10 if name == "text" else 1)).fit, 0.0)


def import_time(scale: float) -> Rows:
    code = "from time import perf_counter as now; t = now(); import logitkit; print(now() - t)"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    yield check("`import logitkit`", min(times), 0.2, " s")


def sorted_rows(scale: float) -> Rows:
    for name in ["dense", "raw"]:
        X, y = Data(name, scale).load()
        shuffled = measure(_ridge_fit(name, X, y))
        coef = logitkit_coef(shuffled.result, X)
        se = np.sqrt(np.diag(np.linalg.inv(information(X, coef))))
        for key, values in {"label": y, "a column": X[:, 0]}.items():
            order = np.argsort(values, kind="stable")
            ordered = measure(_ridge_fit(name, X[order], y[order]))
            title = f"{name} sorted by {key}"
            yield _time_ratio(f"{title} / shuffled", ordered, shuffled, 1.5)
            # Each fit promises to be within 0.01 standard errors of the optimum.
            difference = np.max(np.abs(logitkit_coef(ordered.result, X) - coef) / se)
            yield check(f"{title}: largest change of a coefficient", difference, 0.02, " SE")


def separation(scale: float) -> Rows:
    import logitkit as lk

    for name in ["dense", "raw"]:
        X, y = Data(name, scale).load()
        plain, ridge = measure(partial(lk.fit, X, y)), measure(_ridge_fit(name, X, y))
        yield _time_ratio(f"{name}: unpenalised, with the check / ridge", plain, ridge, 1.1)

    frame, y = Data("categorical", scale).load()
    frame = frame.drop(columns=["c1000", "c10000"])  # Their own rare levels can lack events.
    rare = np.zeros(len(y), bool)
    rare[np.random.default_rng(0).choice(np.flatnonzero(y == 0), 20, replace=False)] = True
    with_level = frame.assign(c10=frame["c10"].cat.add_categories("z").mask(rare, "z"))
    separated = measure(partial(lk.fit, with_level, y))
    if separated.result.separation is None:
        raise AssertionError("The level without events was not reported.")
    overlapping = measure(partial(lk.fit, frame[~rare], y[~rare]))
    yield _time_ratio("Frame with a level without events / without it", separated, overlapping, 5)


def scaling(scale: float) -> Rows:
    for name in ["dense", "raw", *SHAPES]:
        smaller = None
        for factor in [0.1, 1, 10] if name == "categorical" else [0.1, 1]:
            X, y = Data(name, scale * factor).load()
            fit, title = measure(_ridge_fit(name, X, y)), f"{name}, {len(y):,} rows"
            if smaller:
                yield _time_ratio(f"{title} / a tenth of them", fit, smaller, 15)
            if smaller and fit.extra_bytes is not None:
                share = 100 * fit.extra_bytes / size_in_bytes(X)
                limit = 15 if name in ["dense", "raw"] else 50
                detail = f"{fit.extra_bytes / 1e6:.0f} MB; a tenth: {smaller.extra_bytes / 1e6:.0f}"
                yield check(f"{title}: extra memory / input", share, limit, "%", f"{detail} MB")
            smaller = fit._replace(result=None)


def predict(scale: float) -> Rows:
    for name in ["dense", *SHAPES]:
        X, y = Data(name, scale).load()
        # Predicting costs the same whatever the coefficients, but a frame needs all its levels.
        model = _ridge_fit(name, *((X, y) if is_frame(X) else Data(name, scale / 10).load()))()
        if name in ["dense", "multiclass"]:
            seconds = measure(partial(model.predict_proba, X[:1])).seconds
            yield check(f"{name}: one row", 1e6 * seconds, 50, " µs")
        if name not in SHAPES:
            continue
        ours = measure(partial(model.predict_proba, X))
        for label, work in _scikit_learn_predictions(model, X).items():
            theirs = measure(work)
            np.testing.assert_allclose(ours.result, theirs.result, atol=1e-6)
            yield _time_ratio(f"{name}: `predict_proba` / {label}", ours, theirs, 1)


def _scikit_learn_predictions(model: Any, X: Table) -> dict[str, Callable[[], np.ndarray]]:
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    coef = logitkit_coef(model, X)
    coef = coef.reshape(len(coef), -1)
    twin = LogisticRegression()
    twin.intercept_, twin.coef_, twin.classes_ = coef[0], coef[1:].T, np.asarray(model.classes)
    if not is_frame(X):
        return {"scikit-learn": partial(twin.predict_proba, X)}
    encoder = make_column_transformer(
        ("passthrough", X.columns.drop(factors(X))),
        (
            OneHotEncoder(categories=[list(X[name].cat.categories) for name in factors(X)]),
            factors(X),
        ),
        sparse_threshold=1,
    ).fit(X.head())
    return {
        "scikit-learn with its encoder": lambda: twin.predict_proba(encoder.transform(X)),
        "scikit-learn on encoded rows": partial(twin.predict_proba, as_matrix(X)),
    }


def profile(scale: float) -> Rows:
    import logitkit as lk

    X, y = Data("profile", scale).load()
    fit = measure(partial(lk.fit, X, y))
    # A new model each time, in case one keeps its intervals.
    both = measure(lambda: lk.fit(X, y).conf_int(method="profile"))
    intervals = both._replace(seconds=both.seconds - fit.seconds)
    yield _time_ratio(f"Profile intervals of {len(y):,} × 20 / one fit", intervals, fit, 40)


def evaluation(scale: float) -> Rows:
    import logitkit as lk

    X, y = Data("profile", scale).load()
    model, rng = lk.fit(X[:, :2], y), np.random.default_rng(0)
    X = rng.standard_normal((int(10_000_000 * scale), 2))
    y = rng.random(len(X)) < model.predict_proba(X)[:, 1]
    seconds = measure(lambda: str(model.evaluate(X, y))).seconds
    yield check(f"`evaluate` of {len(y):,} rows, printed", seconds, 15, " s")
