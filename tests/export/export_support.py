"""Run an exported model on each engine, and compare it with Python."""

import os
import sqlite3
from contextlib import closing
from functools import cache
from itertools import chain

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

DATABASES = ["postgres", "sqlite", "duckdb"]
ENGINES = [*DATABASES, "onnx"]
TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP", "m": "INTERVAL"}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@cache
def duckdb_database():
    return pytest.importorskip("duckdb").connect(config={"threads": 1})


def connect(dialect):
    if dialect == "sqlite":
        return closing(sqlite3.connect(":memory:"))
    if dialect == "duckdb":
        return duckdb_database().cursor()  # with temporary tables of its own
    if not (server := os.environ.get("LOGITKIT_TEST_POSTGRES")):
        pytest.skip("No PostgreSQL server: run the tests as `.ci/postgres make test`.")
    psycopg = pytest.importorskip("psycopg")
    return closing(psycopg.connect(server, cursor_factory=psycopg.RawCursor))


def create(connection, dialect, frame, table="rows", keep_nan=False):
    types = [TYPES.get(dtype.kind, "TEXT") for dtype in frame.dtypes]
    columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in zip(frame, types, strict=True))
    connection.execute(f"CREATE TEMPORARY TABLE {quoted(table)} ({columns})")

    def cell(value):
        if pd.isna(value):
            return value if keep_nan and isinstance(value, float) else None
        return str(value) if isinstance(value, pd.Timestamp) else value

    rows = [[cell(value) for value in row] for row in frame.astype(object).to_numpy().tolist()]
    marks = (f"${k + 1}" if dialect == "postgres" else "?" for k in range(frame.size))
    values = ", ".join(f"({', '.join(next(marks) for _ in row)})" for row in rows)
    connection.execute(f"INSERT INTO {quoted(table)} VALUES {values}", [*chain(*rows)])


def fetch(connection, query):
    cursor = connection.execute(query)
    return pd.DataFrame(cursor.fetchall(), columns=[c[0] for c in cursor.description], dtype=object)


def run_sql(model, frame, dialect, keep_nan=False, **options):
    """Return the added columns, having checked that the table's own come first."""
    query = model.to_sql("rows", dialect=dialect, **options)
    with connect(dialect) as connection:
        create(connection, dialect, frame, keep_nan=keep_nan)
        scored = fetch(connection, query)
    assert list(scored.columns[: frame.shape[1]]) == list(frame.columns)
    return scored.iloc[:, frame.shape[1] :]


def open_onnx(model, folder, **options):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    path = folder / "model.onnx"
    model.to_onnx(path, **options)
    onnx.checker.check_model(path, full_check=True)
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = 1
    return runtime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


def run_onnx(model, frame, folder, **options):
    session = open_onnx(model, folder, **options)

    def tensor(given):
        if len(given.shape) == 2:
            return frame.filter(regex=r"^x\d+$").to_numpy(float)
        column = frame[given.name]
        if given.type == "tensor(string)":
            return np.array(["" if pd.isna(value) else str(value) for value in column], object)
        if column.dtype.kind == "M":
            column = column - pd.Timestamp(0)
        if column.dtype.kind == "m":
            column = column / pd.Timedelta(days=1)
        return column.to_numpy(float, na_value=np.nan)

    (result,) = session.run(None, {given.name: tensor(given) for given in session.get_inputs()})
    return result


def assert_scores_alike(model, frame, engine, folder, unseen="missing", keep_nan=False, **options):
    """Check the engine against Python, and return Python's probabilities."""
    expected = model.predict_proba(frame, unseen=unseen, **options)
    if engine == "onnx":
        got = run_onnx(model, frame, folder, unseen=unseen, **options)
        assert_allclose(got, expected, rtol=0, atol=1e-9)
        return expected
    scored = run_sql(model, frame, engine, keep_nan, unseen=unseen, **options)
    table = model._fitted.predictor.probability_table(expected)
    assert list(scored.columns) == [*table.columns, "prediction"]
    assert_allclose(scored[table.columns].astype(float), table, rtol=0, atol=1e-9)

    labels = model.predict(frame, unseen=unseen, **options)
    unscored = np.isnan(expected[:, 0])
    assert all(value is None for value in scored[unscored].to_numpy().ravel())
    assert scored.prediction[~unscored].tolist() == labels[~unscored].tolist()
    return expected


def sample(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "z": rng.uniform(0.5, 3, rows),
            "n": rng.integers(1, 9, rows),
            "flag": rng.random(rows) < 0.4,
            "g": rng.choice(["a", "b", "c"], rows),
            "h": rng.choice(["u", "v"], rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 9999, rows), "h"),
            "shift": rng.normal(size=rows) / 3,
        }
    )
    score = frame.x + (frame.g == "b") - frame.z / 2 + rng.logistic(size=rows)
    grade = np.array(["low", "mid", "top", "very"])[np.digitize(score, [-1.5, 0, 1])]
    return frame.assign(y=(score > 0).astype(int), grade=grade)


def awkward(rows=24):
    """New rows: some with gaps, unseen levels, and values far outside those of `sample`."""
    frame = sample(rows, seed=1).drop(columns=["y", "grade"])
    frame.loc[0, "x"] = frame.loc[1, "z"] = frame.loc[2, "shift"] = np.nan
    frame.loc[3, "g"] = frame.loc[4, "day"] = None
    frame.loc[5, "g"], frame.loc[6, "h"], frame.loc[7, "n"] = "new", "U", 40
    frame.loc[8:15, "x"] = [1e4, -1e4, 720, -720, 0, 1e-320, 1e30, -1e-200]
    frame.loc[16:18, "z"] = [0, -1, 50]
    return frame
