"""The ONNX file's inputs and outputs, and the `export` command."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import typer
from export_support import open_onnx, sample
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.model_commands import export

DATA = sample()


@pytest.fixture(scope="module")
def model():
    return lk.fit("y ~ log(z) + g + flag", DATA)


def test_inputs_are_the_raw_columns(model, tmp_path):
    session = open_onnx(model, tmp_path)
    assert [(given.name, given.type, given.shape) for given in session.get_inputs()] == [
        ("z", "tensor(double)", ["rows"]),
        ("g", "tensor(string)", ["rows"]),
        ("flag", "tensor(double)", ["rows"]),
    ]
    assert [(out.name, out.shape) for out in session.get_outputs()] == [
        ("probabilities", ["rows", 2])
    ]
    notes = session.get_modelmeta().custom_metadata_map
    assert {key: json.loads(text) for key, text in notes.items()} == {
        "classes": [0, 1],
        "event": 1,
        "threshold": 0.5,
    }
    none = {"z": np.empty(0), "g": np.empty(0, object), "flag": np.empty(0)}
    assert session.run(None, none)[0].shape == (0, 2)


def test_a_wide_matrix_is_one_input_and_a_small_graph(tmp_path, rng):
    X = sp.random_array((60, 20_000), density=0.01, format="csr", random_state=rng)
    model = lk.fit(X, np.arange(60) % 3, penalty=lk.Ridge(0.1))
    session = open_onnx(model, tmp_path)

    assert_allclose(session.run(None, {"X": X.toarray()})[0], model.predict_proba(X), atol=1e-12)
    assert len(sys.modules["onnx"].load(tmp_path / "model.onnx").graph.node) < 60


def test_inputs_that_are_not_used_are_optional(tmp_path):
    model = lk.fit("y ~ h + x + shift", DATA, penalty=lk.Lasso(0.1))
    session = open_onnx(model, tmp_path)
    feed = {"h": DATA.h.to_numpy(object), "x": DATA.x.to_numpy(), "shift": DATA.z.to_numpy()}
    for given in (feed, {"x": feed["x"]}):
        assert_allclose(session.run(None, given)[0], model.predict_proba(DATA))


def test_an_aliased_term_that_cannot_be_exported_is_refused(tmp_path):
    with pytest.warns(lk.DataWarning, match="aliased"):
        model = lk.fit("y ~ w + arctan(x)", DATA.assign(w=np.arctan(DATA.x)))
    with pytest.raises(lk.UnavailableError, match=r"aliased columns.*unseen='baseline'"):
        model.to_onnx(tmp_path / "model.onnx")
    session = open_onnx(model, tmp_path, unseen="baseline")
    assert [given.name for given in session.get_inputs()] == ["w"]


def test_the_empty_string_as_a_level_is_not_missing(tmp_path):
    model = lk.fit("y ~ g", DATA.replace("a", ""))
    with pytest.warns(lk.DataWarning, match="empty string is a level of 'g'"):
        session = open_onnx(model, tmp_path, unseen="baseline")
    (got,) = session.run(None, {"g": np.array(["", "b", "(missing)"], object)})
    assert_allclose(got, model.predict_proba({"g": ["", "b", None]}))


def test_times_as_levels_in_their_usual_spellings(tmp_path):
    days = pd.to_timedelta(DATA.n % 3, "D")
    data = DATA.assign(wait=days, at=pd.Timestamp("2024-03-30", tz="Europe/Paris") + days)
    for name, spellings in {
        "wait": [data.wait.astype(str), data.wait.map(str), data.wait.map(pd.Timedelta.isoformat)],
        "at": [data["at"].map(str), data["at"].dt.tz_convert("UTC").dt.strftime("%FT%TZ")],
    }.items():
        model = lk.fit(f"y ~ C({name})", data)
        session = open_onnx(model, tmp_path)
        for text in spellings:
            (got,) = session.run(None, {name: text.to_numpy(object)})
            assert_allclose(got, model.predict_proba(data))


def test_a_refusal_leaves_the_old_file(tmp_path):
    pytest.importorskip("onnx")
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    for formula, message in [("y ~ 1", "no column"), ("y ~ probabilities", "'probabilities'")]:
        with pytest.raises(lk.LogitkitError, match=message):
            lk.fit(formula, DATA.assign(probabilities=DATA.x)).to_onnx(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_without_onnx_the_extra_is_named(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "logitkit.export.onnx", raising=False)
    with pytest.raises(lk.LogitkitError, match=r"logitkit\[onnx\]"):
        model.to_onnx(tmp_path / "model.onnx")


@pytest.fixture
def command(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("saved.json")
    app = typer.Typer()
    app.command()(export)
    return lambda flags: CliRunner().invoke(app, f"saved.json {flags}", catch_exceptions=False)


def test_the_command_prints_or_writes_sql(model, command, tmp_path):
    assert command("--to sql").stdout == model.to_sql("data") + "\n"
    command("--to sql --table t --dialect sqlite --threshold 0.2 --unseen baseline -o score.sql")
    expected = model.to_sql("t", "sqlite", threshold=0.2, unseen="baseline")
    assert (tmp_path / "score.sql").read_text() == expected + "\n"


def test_the_command_writes_onnx_beside_the_model(model, command, tmp_path):
    open_onnx(model, tmp_path)
    command("--to onnx")
    assert (tmp_path / "saved.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--to onnx --table t", "--table is only for"),
        ("--to onnx -o saved.json", "replace the input"),
        ("--to sql -o saved.json", "replace the input"),
    ],
)
def test_the_command_refuses(command, flags, message):
    with pytest.raises(lk.LogitkitError, match=message):
        command(flags)
