"""The named blocks of parameters agree with what a model shows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import quiet_fit


@pytest.fixture
def table(rng):
    x, site = rng.normal(size=400), rng.integers(0, 20, 400)
    latent = x + rng.normal(size=20)[site] + rng.logistic(size=400)
    grade = np.digitize(latent, [-1, 1])
    return pd.DataFrame({"x": x, "copy": 2 * x, "site": site, "y": latent > 0, "grade": grade})


@pytest.mark.parametrize(
    ("formula", "family", "sizes", "df"),
    [
        ("y ~ x + copy", "binary", [3, 0, 0], [2, 0, 0]),
        ("grade ~ x", "ordinal", [1, 2, 0], [1, 2, 0]),
        ("grade ~ x", "multinomial", [6, 0, 0], [4, 0, 0]),
        ("y ~ x + (x | site)", "binary", [2, 0, 3], [2, 0, 3]),
        ("y ~ x + (x || site)", "binary", [2, 0, 3], [2, 0, 2]),
    ],
)
def test_blocks_tile_the_parameters_and_label_them(formula, family, sizes, df, table):
    model = quiet_fit(formula, table, family=family)
    fitted, blocks = model._fitted, list(model._fitted.parameters)

    assert [block.size for block in blocks] == sizes
    assert [block.df for block in blocks] == df
    assert_array_equal(np.concatenate([block.places for block in blocks], None), range(sum(sizes)))
    labels = [label for block in blocks for label in block.labels()]
    assert len(set(labels)) == sum(sizes)
    assert [labels[place] for place in fitted.shown] == list(model.cov.index)


def test_the_covariance_answers_for_a_block(table):
    model = quiet_fit("grade ~ x", table, family="ordinal")
    cutpoints = model._fitted.parameters.cutpoints
    root = model._fitted.covariance_root(cutpoints)

    assert_allclose(root @ root.T, model.cov.loc[cutpoints.labels(), cutpoints.labels()])
    assert_array_equal(cutpoints.of(model._fitted.estimates), model.cutpoints)


def test_the_error_of_a_variance_is_that_of_its_standard_deviation(table):
    model = quiet_fit("y ~ x + (1 | site)", table)
    root = model._fitted.covariance_root(model._fitted.parameters.variances)
    sd, se = model.random.conf_int().iloc[0][["sd", "se"]]

    assert_allclose(np.linalg.norm(root), 2 * sd * se, rtol=1e-6)
