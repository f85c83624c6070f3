"""An unseen level scores as the weighted mean of the known levels, in Python, SQL and ONNX."""

import itertools
import json

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import logitkit as lk


@pytest.fixture
def data(rng):
    size = 600
    columns = {
        "a": rng.choice(list("pqr"), size, p=[0.6, 0.3, 0.1]),
        "b": rng.choice(list("uv"), size),
        "x": rng.normal(size=size),
        "w": rng.integers(1, 4, size),
    }
    return pd.DataFrame(columns).assign(y=rng.integers(0, 2, size), k=rng.integers(0, 3, size))


NEW = pd.DataFrame({"a": ["new", "new", "q", "p", "new", "r"], "b": [*"uv??", "?", "v"]})
NEW["x"] = [0.5, -1, 2, 0.3, 1, 0.0]


def by_hand(model, data):
    shares = {name: data.groupby(name)["w"].sum() / data["w"].sum() for name in "ab"}
    scores = []
    for row in NEW.to_dict("records"):
        a, b = ({row[n]: 1} if row[n] in shares[n] else shares[n].to_dict() for n in "ab")
        filled = pd.DataFrame(itertools.product(a, b), columns=["a", "b"]).assign(x=row["x"])
        scores.append(
            np.outer([*a.values()], [*b.values()]).ravel() @ model.decision_function(filled)
        )
    return np.array(scores)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ a + b + x", None),
        ("y ~ a * b + a * x", None),
        ("y ~ 0 + a:b + C(a, baseline='q'):x", None),
        ("k ~ a * b + x", "multinomial"),
        ("k ~ a * x + b", "ordinal"),
    ],
)
def test_unseen_level_gets_the_mean_score_everywhere(formula, family, data, tmp_path):
    lk.fit(formula, data, family=family, weights="w").save(tmp_path / "model.json")
    model = lk.load(tmp_path / "model.json")

    scores = model.decision_function(NEW, unseen="average")
    assert_allclose(scores, by_hand(model, data), atol=1e-12)
    if family != "multinomial":
        assert_allclose(model.explain(NEW, unseen="average").sum(axis=1), scores, atol=1e-12)

    probabilities = model.predict_proba(NEW, unseen="average")
    shown = probabilities[:, 1:] if family is None else probabilities
    assert_allclose(model.predict_interval(NEW, unseen="average")["probability"], shown.ravel())
    with duckdb.connect() as database:
        database.register("t", NEW)
        scored = database.sql(model.to_sql("t", "duckdb", unseen="average")).df()
    assert_allclose(scored.filter(like="probability"), shown, atol=1e-12)
    model.to_onnx(tmp_path / "model.onnx", unseen="average")
    inputs = {name: NEW[name].to_numpy() for name in NEW}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_allclose(session.run(None, inputs)[0], probabilities, atol=1e-12)


@pytest.mark.filterwarnings("ignore::logitkit.errors.SeparationWarning")
@pytest.mark.parametrize("baseline", ["p", "r"])
def test_level_without_events_is_left_out_of_the_average(baseline, data):
    data.loc[data["a"] == "r", "y"] = 0
    model = lk.fit(f"y ~ C(a, baseline='{baseline}') + x", data)
    without = lk.fit("y ~ a + x", data[data["a"] != "r"])

    expected = without.decision_function(NEW[:2], unseen="average")
    assert_allclose(model.decision_function(NEW[:2], unseen="average"), expected, atol=1e-6)


def test_imputed_gaps_are_a_level_of_the_average(data):
    data.loc[:99, "a"] = None
    model = lk.fit("y ~ a", data, missing="impute", weights="w")

    mean = np.average(model.decision_function(data), weights=data["w"])
    assert_allclose(model.decision_function(NEW[:1], unseen="average"), mean)


def test_file_without_shares_uses_its_means_or_says_so(data, tmp_path):
    (model := lk.fit("k ~ a + b", data, family="ordinal")).save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    del content["encoder"]["shares"]
    path.write_text(json.dumps(content))
    expected = model.predict_proba(NEW, unseen="average")
    assert_allclose(lk.load(path).predict_proba(NEW, unseen="average"), expected)

    path.write_text(json.dumps(content | {"column_means": None}))
    with pytest.raises(lk.UnavailableError, match="share of each level"):
        lk.load(path).predict(NEW, unseen="average")
