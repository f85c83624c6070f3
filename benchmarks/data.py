"""The benchmark data by name, generated once and then read from a cache.

pandas is imported only where a frame is involved, because not every peer's environment has it.
"""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from benchmarks.worker import Worker

FOLDER = Path(__file__).parent / ".data"

Table: TypeAlias = Any  # An array, a CSR matrix, or a data frame with categorical columns.
Workload: TypeAlias = tuple[Table, Any]  # X, and a label for each row.

# Of the synthetic workloads. Any other name is a function of `real_data`.
FULL_ROWS = {
    "dense": 1_000_000,
    "raw": 1_000_000,
    "raw-sorted": 1_000_000,
    "raw-sorted-twice": 1_000_000,
    "categorical": 1_000_000,
    "text": 200_000,
    "multiclass": 200_000,
    "wide": 5_000,
    "small": 1_000,
    "firth": 10_000,
    "profile": 100_000,
    "dask": 4_000_000,
}
FEWEST_ROWS = 500


@dataclass(frozen=True)
class Data:
    """A workload with `scale` times its usual rows: `X, y = Data("dense").load()`."""

    name: str
    scale: float = 1.0

    @property
    def folder(self) -> Path:
        return FOLDER / f"{self.name}-{self.scale:g}"

    def sample(self) -> "Data":
        """Return the same workload at its smallest, in the cache."""
        sample = Data(self.name, 0.0)
        sample.load()
        return sample

    def load(self, mapped: bool = False) -> tuple[Table, np.ndarray]:
        """Return (X, y). With `mapped`, a dense X stays in the file instead of being copied."""
        if not self.folder.exists():
            with Worker("peers") as worker:  # Its packages include the real data.
                worker.call(self._generate)
        y = np.load(self.folder / "y.npy")
        if (path := self.folder / "dense.npy").exists():
            return np.load(path, mmap_mode="r" if mapped else None), y
        if (path := self.folder / "sparse.npz").exists():
            return sp.load_npz(path), y
        return _read_frame(self.folder / "frame.npz"), y

    def _generate(self) -> None:
        from benchmarks import real_data, workloads

        variants = {
            "raw-sorted": workloads.raw_sorted,
            "raw-sorted-twice": partial(workloads.raw_sorted, by_column=True),
            "small": partial(workloads.dense, p=10),
            "firth": partial(workloads.dense, p=50),
            "profile": partial(workloads.dense, p=20),
            "dask": partial(workloads.dense, p=20),
        }
        if self.name in FULL_ROWS:
            make = variants.get(self.name) or getattr(workloads, self.name)
            X, y = make(scaled(FULL_ROWS[self.name], self.scale))
        else:
            X, labels = getattr(real_data, self.name.replace("-", "_"))()
            classes, y = np.unique(np.asarray(labels), return_inverse=True)
            y = y.astype(np.float64) if len(classes) == 2 else y
            if (kept := scaled(len(y), self.scale)) < len(y):
                rows = np.linspace(0, len(y) - 1, kept).astype(int)
                X, y = _take(X, rows), y[rows]
        _store(self.folder, X, y)


def scaled(rows: int, scale: float) -> int:
    return max(round(rows * scale), FEWEST_ROWS)


def _store(folder: Path, X: Table, y: np.ndarray) -> None:
    FOLDER.mkdir(exist_ok=True)
    # Renamed when complete, so that an interrupted run leaves no half-written cache.
    draft = Path(tempfile.mkdtemp(dir=FOLDER))
    np.save(draft / "y.npy", y)
    if is_frame(X):
        levels = {f"{name}.levels": X[name].cat.categories.to_numpy(str) for name in factors(X)}
        columns = {name: X[name].cat.codes if name in factors(X) else X[name] for name in X}
        np.savez(draft / "frame.npz", **columns, **levels)
    elif sp.issparse(X):
        sp.save_npz(draft / "sparse.npz", X, compressed=False)
    else:
        np.save(draft / "dense.npy", X)
    draft.rename(folder)


def _read_frame(path: Path) -> Table:
    import pandas as pd

    with np.load(path) as file:
        columns = dict(file)
    for key in [key for key in columns if key.endswith(".levels")]:
        name = key.removesuffix(".levels")
        columns[name] = pd.Categorical.from_codes(columns[name], columns.pop(key))
    return pd.DataFrame(columns)


def is_frame(X: Table) -> bool:
    return hasattr(X, "columns")


def factors(frame: Table) -> list[str]:
    """Return the names of the categorical columns, which always follow the numeric ones."""
    return [name for name in frame if frame[name].dtype == "category"]


def as_matrix(X: Table) -> Table:
    """Return a frame as CSR with a column for every level, and anything else as it is."""
    if not is_frame(X):
        return X
    blocks = [sp.csr_matrix(X.drop(columns=factors(X)).to_numpy())]
    for name in factors(X):
        entries = np.ones(len(X)), X[name].cat.codes, np.arange(len(X) + 1)
        blocks.append(sp.csr_matrix(entries, shape=(len(X), len(X[name].cat.categories))))
    return sp.hstack(blocks, format="csr")


def column_names(frame: Table) -> list[str]:
    """Return logitkit's names for the columns of `as_matrix(frame)`."""
    levels = [f"{name}[{level}]" for name in factors(frame) for level in frame[name].cat.categories]
    return [*frame.columns.drop(factors(frame)), *levels]


def size_in_bytes(X: Table) -> int:
    if is_frame(X):
        return int(X.memory_usage(deep=True).sum())
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sp.issparse(X) else X.nbytes


def small_slice(X: Table, y: np.ndarray) -> tuple[Table, np.ndarray]:
    """Return a few rows and columns: enough to load a peer's code, too few to cost it time."""
    rows = np.arange(0, len(y), max(len(y) // FEWEST_ROWS, 1))
    return _take(X, rows) if is_frame(X) else X[rows][:, :20].copy(), y[rows]


def _take(X: Table, rows: np.ndarray) -> Table:
    if not is_frame(X):
        return X[rows]
    X = X.iloc[rows]
    return X.assign(**{name: X[name].cat.remove_unused_categories() for name in factors(X)})
