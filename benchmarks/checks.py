"""Measurements that need no race. Each function takes the scale and yields rows."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from scipy.special import expit

from benchmarks.data import (
    FEWEST_ROWS,
    FOLDER,
    Data,
    Table,
    as_matrix,
    factors,
    is_frame,
    size_in_bytes,
)
from benchmarks.problems import Problem, information
from benchmarks.solvers import logitkit, logitkit_coef
from benchmarks.trials import Measurement, measure, peak_bytes, timed
from benchmarks.worker import Worker

Rows = Iterator[dict[str, Any]]

SHAPES = ["categorical", "text", "multiclass", "fashion-mnist", "flights"]
FILE_ROWS, FILE_COUNTS, COLUMNS = 1_000_000, [5, 50], [f"x{j}" for j in range(20)]

# The page has a line for each of these.
TIME = "Time"
RELATIVE = "Time / that of a simpler fit"
SORTED = "Time with sorted rows / shuffled"
CHANGE = "Largest change of a coefficient, in standard errors"
GROWTH = "Time / that for a tenth of the rows"
MEMORY = "Extra memory / input"
PREDICT = "Time of `predict_proba` / scikit-learn's"
STREAMED = "Streamed from Parquet, 20 columns"


def collect(check: Callable[[float], Rows], scale: float) -> list[dict[str, Any]]:
    return list(check(scale))


def _row(group: str, title: str, value: float, unit: str = "", detail: str = "") -> dict[str, Any]:
    return {"group": group, "title": title, "value": float(value), "unit": unit, "detail": detail}


def _time_ratio(group: str, title: str, top: Measurement, bottom: Measurement) -> dict[str, Any]:
    detail = f"{top.seconds:.3g} s / {bottom.seconds:.3g} s"
    return _row(group, title, top.seconds / bottom.seconds, "×", detail)


def _ridge_fit(name: str, X: Table, y: np.ndarray) -> Callable[[], Any]:
    return partial(logitkit(X, y, Problem("ridge", C=10 if name == "text" else 1)).fit, 0.0)


def import_time(scale: float) -> Rows:
    code = "from time import perf_counter as now; t = now(); import logitkit; print(now() - t)"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    yield _row(TIME, "`import logitkit`", min(times), " s")


def sorted_rows(scale: float) -> Rows:
    for name in ["dense", "raw"]:
        X, y = Data(name, scale).load()
        shuffled = measure(_ridge_fit(name, X, y))
        coef = logitkit_coef(shuffled.result, X)
        se = np.sqrt(np.diag(np.linalg.inv(information(X, coef))))
        for key, values in {"label": y, "a column": X[:, 0]}.items():
            order = np.argsort(values, kind="stable")
            ordered = measure(_ridge_fit(name, X[order], y[order]))
            yield _time_ratio(SORTED, f"{name} by {key}", ordered, shuffled)
            difference = np.max(np.abs(logitkit_coef(ordered.result, X) - coef) / se)
            yield _row(CHANGE, f"{name} sorted by {key}", difference)


def separation(scale: float) -> Rows:
    import logitkit as lk

    for name in ["dense", "raw"]:
        X, y = Data(name, scale).load()
        plain, ridge = measure(partial(lk.fit, X, y)), measure(_ridge_fit(name, X, y))
        yield _time_ratio(RELATIVE, f"{name} unpenalised / ridge", plain, ridge)

    frame, y = Data("categorical", scale).load()
    frame = frame.drop(columns=["c1000", "c10000"])  # Their own rare levels can lack events.
    rare = np.zeros(len(y), bool)
    rare[np.random.default_rng(0).choice(np.flatnonzero(y == 0), 20, replace=False)] = True
    with_level = frame.assign(c10=frame["c10"].cat.add_categories("z").mask(rare, "z"))
    separated = measure(partial(lk.fit, with_level, y))
    if separated.result.separation is None:
        raise AssertionError("The level without events was not reported.")
    overlapping = measure(partial(lk.fit, frame[~rare], y[~rare]))
    yield _time_ratio(RELATIVE, "a level with no events / without it", separated, overlapping)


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
                yield _time_ratio(GROWTH, title, fit, smaller)
            if smaller and fit.extra_bytes is not None:
                share = 100 * fit.extra_bytes / size_in_bytes(X)
                detail = f"{fit.extra_bytes / 1e6:.0f} MB; a tenth: {smaller.extra_bytes / 1e6:.0f}"
                yield _row(MEMORY, title, share, "%", f"{detail} MB")
            smaller = fit._replace(result=None)


def predict(scale: float) -> Rows:
    for name in ["dense", *SHAPES]:
        X, y = Data(name, scale).load()
        # Predicting costs the same whatever the coefficients, but a frame needs all its levels.
        model = _ridge_fit(name, *((X, y) if is_frame(X) else Data(name, scale / 10).load()))()
        if name in ["dense", "multiclass"]:
            seconds = measure(partial(model.predict_proba, X[:1])).seconds
            yield _row(TIME, f"predicting one row of {name}", 1e6 * seconds, " µs")
        if name not in SHAPES:
            continue
        ours = measure(partial(model.predict_proba, X))
        for label, work in _scikit_learn_predictions(model, X).items():
            theirs = measure(work)
            np.testing.assert_allclose(ours.result, theirs.result, atol=1e-6)
            yield _time_ratio(PREDICT, name + label, ours, theirs)


def _scikit_learn_predictions(model: Any, X: Table) -> dict[str, Callable[[], np.ndarray]]:
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    coef = logitkit_coef(model, X)
    coef = coef.reshape(len(coef), -1)
    twin = LogisticRegression()
    twin.intercept_, twin.coef_, twin.classes_ = coef[0], coef[1:].T, np.asarray(model.classes)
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
    intervals = both._replace(seconds=both.seconds - fit.seconds)
    yield _time_ratio(RELATIVE, f"profile intervals of {len(y):,} × 20 / one fit", intervals, fit)


def evaluation(scale: float) -> Rows:
    import logitkit as lk

    X, y = Data("profile", scale).load()
    model, rng = lk.fit(X[:, :2], y), np.random.default_rng(0)
    X = rng.standard_normal((int(10_000_000 * scale), 2))
    y = rng.random(len(X)) < model.predict_proba(X)[:, 1]
    seconds = measure(lambda: str(model.evaluate(X, y))).seconds
    yield _row(TIME, f"printing `evaluate` of {len(y):,} rows", seconds, " s")


def streamed(scale: float) -> Rows:
    rows_each = max(round(FILE_ROWS * scale), FEWEST_ROWS)
    for count in FILE_COUNTS:
        paths, rows = _make_files(count, rows_each), count * rows_each
        # A process each, so that neither the data's maker nor the fit in memory adds to the peak.
        with Worker() as worker:
            coef, peak, rows_read, seconds = worker.call(_fit_streamed, paths)
        with Worker() as worker:
            expected, errors = worker.call(_fit_in_memory, paths, rows_each)
        size = f"{sum(path.stat().st_size for path in paths) / 1e6:,.0f} MB of Parquet"
        yield _row(STREAMED, f"{rows:,} rows", seconds, " s")
        yield _row(STREAMED, "peak memory", peak / 1e6, " MB", size)
        yield _row(STREAMED, "reads", rows_read / rows)
        yield _row(CHANGE, f"{rows:,} rows streamed", np.max(np.abs(coef - expected) / errors))


def _make_files(count: int, rows: int) -> list[Path]:
    """Return files of correlated float32 columns and a response, all from one model."""
    import pyarrow as pa
    import pyarrow.parquet

    folder = FOLDER / f"streamed-{rows}"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"part-{number:02}.parquet" for number in range(count)]
    slopes = np.random.default_rng(0).standard_normal(len(COLUMNS)).astype(np.float32) / 2
    for number, path in enumerate(paths):
        if path.exists():
            continue
        rng = np.random.default_rng([1, number])
        columns = rng.standard_normal((len(COLUMNS), rows), np.float32)
        for j in range(1, len(COLUMNS)):
            columns[j] = 0.5 * columns[j - 1] + 0.75**0.5 * columns[j]
        y = (rng.random(rows) < expit(slopes @ columns - 1)).astype(np.int8)
        draft = path.with_suffix(".draft")
        table = pa.table([*columns, y], [*COLUMNS, "y"])
        pyarrow.parquet.write_table(table, draft, use_dictionary=False, compression="none")
        draft.rename(path)
    return paths


def _fit_streamed(paths: list[Path]) -> tuple[np.ndarray, int, int, float]:
    import logitkit as lk
    from logitkit.tables import scan as files

    read_chunks, lengths = files.read_chunks, []

    def counted(*arguments: Any, **keywords: Any) -> Any:
        for chunk in read_chunks(*arguments, **keywords):
            lengths.append(len(chunk.frame))
            yield chunk

    def fit() -> np.ndarray:
        model = lk.fit("y ~ " + " + ".join(COLUMNS), lk.scan(paths))
        _ = model.se
        return model.coef.to_numpy()

    with mock.patch.object(files, "read_chunks", counted):
        coef, seconds = timed(fit)
    return coef, peak_bytes(), sum(lengths), seconds


def _fit_in_memory(paths: list[Path], rows_each: int) -> tuple[np.ndarray, np.ndarray]:
    import pyarrow.parquet

    import logitkit as lk

    X = np.empty((len(paths) * rows_each, len(COLUMNS)), np.float32, order="F")
    y = np.empty(len(X))
    for number, path in enumerate(paths):
        rows = slice(number * rows_each, (number + 1) * rows_each)
        table = pyarrow.parquet.read_table(path)
        y[rows] = table["y"]
        for j, name in enumerate(COLUMNS):
            X[rows, j] = table[name]
    model = lk.fit(X, y, tol=1e-4)
    return model.coef.to_numpy(), model.se.to_numpy()
