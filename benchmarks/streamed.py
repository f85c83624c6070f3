"""Memory, reads and accuracy of a fit to Parquet files, at two sizes."""

from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from scipy.special import expit

from benchmarks.checks import check
from benchmarks.data import FEWEST_ROWS, FOLDER
from benchmarks.meters import peak_bytes, timed
from benchmarks.settings import Settings
from benchmarks.worker import Worker

FILE_ROWS = 1_000_000
FILE_COUNTS = [5, 50]
COLUMNS = [f"x{j}" for j in range(20)]


def streamed(settings: Settings) -> list[dict[str, Any]]:
    rows = max(round(FILE_ROWS * settings.scale), FEWEST_ROWS)
    return [row for count in FILE_COUNTS for row in measure_files(make_files(count, rows), rows)]


def measure_files(paths: list[Path], rows_each: int) -> list[dict[str, Any]]:
    rows = len(paths) * rows_each
    # A process each, so that neither the data's maker nor the fit in memory adds to the peak.
    with Worker() as worker:
        coef, peak, rows_read, seconds = worker.call(_fit_streamed, paths)
    with Worker() as worker:
        expected, errors = worker.call(_fit_in_memory, paths, rows_each)
    title = f"Streamed, {rows:,} × {len(COLUMNS)}"
    size = f"{sum(path.stat().st_size for path in paths) / 1e6:,.0f} MB of Parquet"
    distance = np.max(np.abs(coef - expected) / errors)
    return [
        check(f"{title}: peak resident memory", peak / 1e6, 1000, " MB", size),
        check(f"{title}: reads, with standard errors", rows_read / rows, 6, "", f"{seconds:.3g} s"),
        check(f"{title}: distance from the fit in memory", distance, 0.01, " SE"),
    ]


def make_files(count: int, rows: int) -> list[Path]:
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
