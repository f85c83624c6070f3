"""Measurements that need no race. Each function takes the scale and yields rows."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.data import (
    Data,
    Table,
    as_matrix,
    factors,
    is_frame,
    scaled,
    size_in_bytes,
)
from benchmarks.problems import Problem, information
from benchmarks.rows import CHANGE, GROWTH, MEMORY, RELATIVE, TIME, Rows, row, time_ratio
from benchmarks.solvers import logitkit, logitkit_coef, scikit_learn_twin
from benchmarks.trials import measure, measure_once

SHAPES = ["categorical", "text", "multiclass", "fashion-mnist", "flights"]

SORTED = "Time with sorted rows / shuffled"
PREDICT = "Time of `predict_proba` / scikit-learn's"
ONE_ROW = "Time to score one row from a dict"
MANY_CLASSES = "Extra memory with many classes"


def _ridge_fit(name: str, X: Table, y: np.ndarray) -> Callable[[], Any]:
    return partial(logitkit(X, y, Problem("ridge", C=10 if name == "text" else 1)).fit, 0.0)


def import_time(scale: float) -> Rows:
    code = "from time import perf_counter as now; t = now(); import logitkit; print(now() - t)"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    yield row(TIME, "`import logitkit`", min(times), " s")


def sorted_rows(scale: float) -> Rows:
    for name in ["dense", "raw"]:
        X, y = Data(name, scale).load()
        shuffled = measure(_ridge_fit(name, X, y))
        coef = logitkit_coef(shuffled.result, X)
        se = np.sqrt(np.diag(np.linalg.inv(information(X, coef))))
        orders = {"label": [y], "a column": [X[:, 0]], "label and then by a column": [X[:, 0], y]}
        for key, values in orders.items():
            order = np.lexsort(values)
            ordered = measure(_ridge_fit(name, X[order], y[order]))
            yield time_ratio(SORTED, f"{name} by {key}", ordered.seconds, shuffled.seconds)
            difference = np.max(np.abs(logitkit_coef(ordered.result, X) - coef) / se)
            yield row(CHANGE, f"{name} sorted by {key}", difference)


def separation(scale: float) -> Rows:
    import logitkit as lk

    for name in ["dense", "raw"]:
        X, y = Data(name, scale).load()
        plain, ridge = measure(partial(lk.fit, X, y)), measure(_ridge_fit(name, X, y))
        yield time_ratio(RELATIVE, f"{name} unpenalised / ridge", plain.seconds, ridge.seconds)

    frame, y = Data("categorical", scale).load()
    frame = frame.drop(columns=["c1000", "c10000"])  # Their own rare levels can lack events.
    rare = np.zeros(len(y), bool)
    rare[np.random.default_rng(0).choice(np.flatnonzero(y == 0), 20, replace=False)] = True
    with_level = frame.assign(c10=frame["c10"].cat.add_categories("z").mask(rare, "z"))
    separated = measure(partial(lk.fit, with_level, y))
    if separated.result.separation is None:
        raise AssertionError("The level without events was not reported.")
    overlapping = measure(partial(lk.fit, frame[~rare], y[~rare]))
    yield time_ratio(
        RELATIVE, "a level with no events / without it", separated.seconds, overlapping.seconds
    )


def scaling(scale: float) -> Rows:
    for name in ["dense", "raw", *SHAPES]:
        smaller = None
        for factor in [0.1, 1, 10] if name == "categorical" else [0.1, 1]:
            X, y = Data(name, scale * factor).load()
            fit, title = (
                measure(_ridge_fit(name, X, y)),
                name + " at ten times its size" * (factor > 1),
            )
            if smaller:
                yield time_ratio(GROWTH, title, fit.seconds, smaller.seconds)
            if smaller and fit.extra_bytes is not None:
                share = 100 * fit.extra_bytes / size_in_bytes(X)
                detail = f"{fit.extra_bytes / 1e6:.0f} MB; a tenth: {smaller.extra_bytes / 1e6:.0f}"
                yield row(MEMORY, title, share, "%", f"{detail} MB")
            smaller = fit._replace(result=None)


def predict(scale: float) -> Rows:
    for name in ["dense", *SHAPES]:
        X, y = Data(name, scale).load()
        # Predicting costs the same whatever the coefficients, but a frame needs all its levels.
        model = _ridge_fit(name, *((X, y) if is_frame(X) else Data(name, scale / 10).load()))()
        if name in ["dense", "multiclass"]:
            seconds = measure(partial(model.predict_proba, X[:1])).seconds
            yield row(TIME, f"predicting one row of {name}", 1e6 * seconds, " µs")
        if name not in SHAPES:
            continue
        ours = measure(partial(model.predict_proba, X))
        for label, work in _scikit_learn_predictions(model, X).items():
            theirs = measure(work)
            np.testing.assert_allclose(ours.result, theirs.result, atol=1e-6)
            yield time_ratio(PREDICT, name + label, ours.seconds, theirs.seconds)


def _scikit_learn_predictions(model: Any, X: Table) -> dict[str, Callable[[], np.ndarray]]:
    from sklearn.compose import make_column_transformer
    from sklearn.preprocessing import OneHotEncoder

    twin = scikit_learn_twin(logitkit_coef(model, X), model.classes)
    if not is_frame(X):
        return {"": partial(twin.predict_proba, X)}
    encoder = make_column_transformer(
        ("passthrough", X.columns.drop(factors(X))),
        (
            OneHotEncoder(categories=[list(X[name].cat.categories) for name in factors(X)]),
            factors(X),
        ),
        sparse_threshold=1,
    ).fit(X.head())
    return {
        " with its encoder": lambda: twin.predict_proba(encoder.transform(X)),
        " already encoded": partial(twin.predict_proba, as_matrix(X)),
    }


def profile(scale: float) -> Rows:
    import logitkit as lk

    X, y = Data("profile", scale).load()
    fit = measure(partial(lk.fit, X, y))
    # A new model each time, in case one keeps its intervals.
    both = measure(lambda: lk.fit(X, y).conf_int(method="profile"))
    title = f"profile intervals of {len(y):,} × 20 / one fit"
    yield time_ratio(RELATIVE, title, both.seconds - fit.seconds, fit.seconds)


def evaluation(scale: float) -> Rows:
    import logitkit as lk

    X, y = Data("profile", scale).load()
    model, rng = lk.fit(X[:, :2], y), np.random.default_rng(0)
    X = rng.standard_normal((int(10_000_000 * scale), 2))
    y = rng.random(len(X)) < model.predict_proba(X)[:, 1]
    seconds = measure(lambda: str(model.evaluate(X, y))).seconds
    yield row(TIME, f"printing `evaluate` of {len(y):,} rows", seconds, " s")


def one_row(scale: float) -> Rows:
    import logitkit as lk
    from benchmarks.workloads import clicks

    for levels in [4, scaled(50_000, scale)]:
        table, formula = clicks(levels)
        model = lk.fit(formula, table, penalty=lk.Ridge(1 / len(table), standardize=False))
        for title, user in {"a known level": "u1", "a new level": "stranger"}.items():
            record = {"x0": 0.3, "x1": -1.2, "user": user}
            scored = measure(partial(model.predict_proba, record, unseen="baseline"))
            in_table = model.predict_proba(table[:2].assign(**record), unseen="baseline")
            np.testing.assert_allclose(np.ravel(scored.result), in_table[0], rtol=1e-12)
            yield row(ONE_ROW, f"{levels:,} levels, {title}", 1e6 * scored.seconds, " µs")


def many_classes(scale: float) -> Rows:
    from benchmarks.workloads import embeddings
    from logitkit.sklearn import LogisticRegression

    classes = max(round(1_000 * scale), 3)
    X, y = embeddings(scaled(10_000, scale), 768, classes)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    LogisticRegression().fit(X[:, :10], y % 3)  # This loads the code.
    fit = measure_once(partial(LogisticRegression().fit, X, y))
    title = f"{classes:,} classes, {len(y):,} × 768 embeddings of unit length"
    yield row(TIME, title, fit.seconds, " s")
    if fit.extra_bytes is not None:
        yield row(
            MANY_CLASSES, title, fit.extra_bytes / 1e6, " MB", f"X has {X.nbytes / 1e6:.0f} MB"
        )
