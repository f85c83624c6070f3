"""A streamed fit of many coefficients reads its files twice, however many steps it takes."""

import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import logitkit as lk
from logitkit.design import spool
from logitkit.tables import scan as files

FORMULA, PENALTY, PARTS = "y ~ x + user + item", lk.Ridge(1e-3), 3


@pytest.fixture
def table(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("logitkit.tables.scan.CHUNK_ROWS", 4_000)
    rows = 30_000
    user, item, x = rng.integers(4_000, size=rows), rng.integers(1_500, size=rows), rng.random(rows)
    latent = x + rng.normal(size=4_000)[user] + rng.logistic(size=rows)
    made = pd.DataFrame(
        {"x": x, "y": np.digitize(latent, [0.5]), "grade": np.digitize(latent, [0, 1])}
    )
    made["user"], made["item"] = [f"u{k}" for k in user], [f"i{k}" for k in item]
    for part in range(PARTS):
        made[part::PARTS].to_parquet(tmp_path / f"{part}.parquet")
    return made


@pytest.fixture
def opened(monkeypatch):
    paths, read_chunks = [], files.read_chunks

    def counted(path, *arguments, **keywords):
        paths.append(path)
        return read_chunks(path, *arguments, **keywords)

    monkeypatch.setattr(files, "read_chunks", counted)
    return paths


@pytest.mark.parametrize(
    ("formula", "family"), [(FORMULA, "binary"), ("grade ~ x + user", "one-vs-rest")]
)
def test_the_files_are_read_twice_for_the_fit_in_memory(formula, family, table, opened, tmp_path):
    streamed = lk.fit(formula, lk.scan(tmp_path), penalty=PENALTY, family=family)

    assert len(opened) == 2 * PARTS
    in_memory = lk.fit(formula, table, penalty=PENALTY, family=family)
    assert_allclose(streamed.coef, in_memory.coef, atol=1e-3)
    assert_array_equal(pickle.loads(pickle.dumps(streamed)).coef, streamed.coef)


@pytest.mark.parametrize("room", [0, 400_000, None])
@pytest.mark.usefixtures("table")
def test_parts_without_room_on_disk_are_read_again(room, opened, tmp_path, monkeypatch):
    whole = lk.fit(FORMULA, lk.scan(tmp_path), penalty=PENALTY, threads=1)
    opened.clear()
    if room is None:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    else:
        usage = spool.shutil.disk_usage(tmp_path)._replace(free=room / spool.SHARE_OF_FREE_SPACE)
        monkeypatch.setattr(spool.shutil, "disk_usage", lambda _: usage)

    cramped = lk.fit(FORMULA, lk.scan(tmp_path), penalty=PENALTY, threads=1)

    assert_array_equal(cramped.coef, whole.coef)
    reads = [opened.count(path) for path in sorted(set(opened))]
    assert (reads[0] == 2) == bool(room)
    assert reads[-1] > 2
