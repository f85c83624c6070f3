"""Every keyword of `fit` has an effect, or is refused."""

import numpy as np
import pytest

import logitkit as lk


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("costs", "with_costs"),
        ("weigths", "Did you mean `weights`"),
        ("is_refit", "lists them"),
    ],
)
def test_an_unknown_keyword_is_a_type_error_with_advice(name, hint):
    with pytest.raises(TypeError, match=f"no option `{name}`.*{hint}") as caught:
        lk.fit([[0.0], [1], [2], [3]], [0, 1, 0, 1], **{name: 1})
    assert isinstance(caught.value, lk.DataError)


def test_tol_tightens_the_search_for_random_effects():
    rng, groups = np.random.default_rng(0), np.arange(300) % 20
    rows = {"x": rng.normal(size=300), "g": groups}
    rows["y"] = rng.logistic(size=300) < rows["x"] + rng.normal(size=20)[groups]
    usual, loose, tight = (lk.fit("y ~ x + (1 | g)", rows, tol=tol) for tol in (None, 0.5, 1e-12))
    assert tight.converged
    assert len(tight.history) > len(usual.history)
    for model in (loose, tight):
        np.testing.assert_allclose(model.coef, usual.coef, atol=1e-4)
    with pytest.warns(lk.ConvergenceWarning, match="tol"):
        assert not lk.fit("y ~ x + (1 | g)", rows, tol=1e-300, max_iter=40).converged
