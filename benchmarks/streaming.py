"""Fits that stream Parquet files, beside the same fits in memory."""

import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.data import FEWEST_ROWS, FOLDER, scaled
from benchmarks.rows import CHANGE, RELATIVE, Rows, row, time_ratio
from benchmarks.trials import peak_bytes, timed
from benchmarks.worker import Worker
from benchmarks.workloads import clicks

STREAMED = "Streamed from Parquet, 20 columns"
FILE_ROWS, FILE_COUNTS, COLUMNS = 1_000_000, [5, 50], [f"x{j}" for j in range(20)]
# The streamed ridge fit is stopped after this many times the time of the fit in memory.
PATIENCE = 10
# Its process is allowed this many seconds more, to start and to load its code.
STARTING_SECONDS = 10


def many_rows(scale: float) -> Rows:
    rows_each = scaled(FILE_ROWS, scale)
    for count in FILE_COUNTS:
        paths, rows = _make_files(count, rows_each), count * rows_each
        # A process each, so that neither the data's maker nor the fit in memory adds to the peak.
        with Worker() as worker:
            coef, peak, rows_read, seconds = worker.call(_fit_streamed, paths)
        with Worker() as worker:
            expected, errors = worker.call(_fit_in_memory, paths, rows_each)
        size = f"{sum(path.stat().st_size for path in paths) / 1e6:,.0f} MB of Parquet"
        yield row(STREAMED, f"{rows:,} rows, time", seconds, " s")
        yield row(STREAMED, f"{rows:,} rows, peak memory", peak / 1e6, " MB", size)
        yield row(STREAMED, f"{rows:,} rows, reads", rows_read / rows)
        yield row(CHANGE, f"{rows:,} rows streamed", np.max(np.abs(coef - expected) / errors))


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


def many_coefficients(scale: float) -> Rows:
    """A ridge fit with a coefficient for each of a million users."""
    levels = scaled(1_000_000, scale)
    table, formula = clicks(levels)
    title, alpha = f"ridge of {levels:,} coefficients, streamed / in memory", 1 / len(table)
    expected, in_memory = _fit_ridge(formula, table, alpha)
    with tempfile.TemporaryDirectory() as folder, Worker(checkout=_checkout()) as worker:
        table.to_parquet(path := Path(folder, "clicks.parquet"))
        limit = PATIENCE * in_memory
        try:
            coef, seconds = worker.call(
                _fit_ridge, formula, path, alpha, timeout=limit + STARTING_SECONDS
            )
        except TimeoutError:
            yield time_ratio(RELATIVE, title, limit, in_memory, "**stopped there, unfinished**")
            return
    note = f"the coefficients differ by at most {(coef - expected).abs().max(skipna=False):.0e}"
    yield time_ratio(RELATIVE, title, seconds, in_memory, note)


def _checkout() -> Path:
    """Return the checkout whose logitkit this process has, which `--against` may have changed."""
    import logitkit as lk

    return Path(lk.__file__).parents[2]


def _fit_ridge(formula: str, rows: pd.DataFrame | Path, alpha: float) -> tuple[pd.Series, float]:
    import logitkit as lk

    ridge = lk.Ridge(alpha, standardize=False)
    lk.fit(formula, clicks(FEWEST_ROWS)[0], penalty=ridge)  # This loads the code.
    source = lk.scan(rows) if isinstance(rows, Path) else rows
    model, seconds = timed(lambda: lk.fit(formula, source, penalty=ridge))
    return model.coef, seconds
