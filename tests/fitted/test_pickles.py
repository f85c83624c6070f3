"""The models and estimators that earlier releases pickled open, and give the same answers."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

FOLDER = Path(__file__).parents[1] / "fixtures" / "pickles"
ROWS = pd.DataFrame({"x": [-1.0, 0.5, 2.0], "z": [1.5, 2.0, 2.5], "g": ["a", "b", "a"]})


def names(*patterns):
    found = (path for pattern in patterns for path in FOLDER.glob(f"*/{pattern}.pickle"))
    return sorted(f"{path.parent.name}/{path.stem}" for path in found)


def opened(name):
    content = (FOLDER / f"{name}.pickle").read_bytes()
    if b"pandas" in content and pd.__version__ < "3":
        pytest.skip("It holds tables that pandas 3 pickled.")
    return pickle.loads(content)


@pytest.mark.parametrize("name", names("*"))
def test_predictions_are_the_same(name):
    fitted, expected = opened(name)
    rows = ROWS[["x", "z"]].to_numpy() if "array" in name else ROWS

    for found in (fitted, pickle.loads(pickle.dumps(fitted))):
        assert_allclose(found.decision_function(rows), expected, rtol=1e-12)
        assert len(found.predict(rows)) == len(rows)


@pytest.mark.parametrize("name", names("model*", "estimator*"))
def test_a_model_keeps_its_errors_and_its_summary(name):
    fitted, _ = opened(name)
    model = getattr(fitted, "model_", fitted)

    assert (model.se > 0).all(axis=None)
    assert "Intercept" in model.summary()


@pytest.mark.parametrize("name", names("perceptron*", "least-squares*"))
def test_a_baseline_keeps_its_rows(name):
    classifier, _ = opened(name)

    assert "30 rows" in repr(classifier)
    assert 0.5 < classifier.evaluate().accuracy <= 1
    assert np.isfinite(classifier.coef).all()
