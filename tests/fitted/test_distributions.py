"""What saving a large model reads of its training rows."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import quiet_fit

from logitkit.fitted import distributions, training
from logitkit.formula import Encoder


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ ns(x, df=3) + g", {}),
        ("y ~ 0 + g + x + certain", {"weights": "w", "offset": "o", "class_weight": "balanced"}),
    ],
)
def test_saving_encodes_only_a_sample_and_keeps_exact_means(
    formula, options, rng, monkeypatch, tmp_path
):
    data = pd.DataFrame({"x": rng.normal(5, 1, 20_000), "g": rng.choice(list("abc"), 20_000)})
    data = data.assign(y=rng.logistic(size=20_000) < data.x - 6, o=rng.normal(0, 0.2, 20_000))
    data = data.assign(w=rng.integers(1, 4, 20_000), certain=data.y & (data.o > 0.4))
    exact = quiet_fit(formula, data, **options)._fitted
    whole = exact.training_distributions()
    means = exact.predictor.column_means(data, exact.require_rows("").counts())
    model = quiet_fit(formula, data, **options)
    model._fitted.covariance()

    encode, verify, encoded, checks = Encoder.encode, training.Training.verify, [], []
    monkeypatch.setattr(distributions, "COUNTED_ROWS", 4000)
    monkeypatch.setattr(
        Encoder, "encode", lambda *a, **k: encoded.append(len(a[1])) or encode(*a, **k)
    )
    monkeypatch.setattr(training.Training, "verify", lambda one: checks.append(verify(one)))
    model.save(tmp_path / "model.json")

    found = model._fitted.distributions
    assert sum(encoded) < 5000
    assert len(checks) == 1
    assert_allclose(model._fitted.column_means, means, rtol=1e-10)
    assert_allclose(found.quadrature, whole.quadrature, rtol=1e-6, atol=1e-12)
    assert_allclose(found.variables["g"].shares, whole.variables["g"].shares, atol=0.03)
