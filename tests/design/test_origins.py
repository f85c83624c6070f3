"""A slope does not depend on its column's origin, its unit or how it is stored."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import logitkit as lk

PENALTIES = [None, lk.Ridge(0.01), lk.Lasso(0.01), lk.Firth(), lk.StudentTPrior()]
TIME = 2  # the place of the column that is moved


def sample(rows=400, columns=6, density=0.3):
    """The column at `TIME` is in eighths, so that moving it rounds nothing."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < density)
    X[:, TIME] = np.round(8 * rng.normal(size=rows)) / 8
    return X, X[:, TIME] + X[:, 0] + rng.logistic(size=rows)


def moved(X, origin, unit=1.0):
    X = X.copy()
    X[:, TIME] = origin + unit * X[:, TIME]
    return X


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("origin", "unit", "dtype"), [(1e8, 1, float), (1.7e9, 32, float), (1e5, 1, np.float32)]
)
def test_a_sparse_column_far_from_zero(penalty, classes, origin, unit, dtype):
    X, latent = sample()
    y, far = np.digitize(latent, [0, 1][: classes - 1]), moved(X, origin, unit).astype(dtype)

    plain, model = lk.fit(X, y, penalty=penalty), lk.fit(sp.csr_array(far), y, penalty=penalty)

    assert model.converged
    assert_allclose(model.coef.loc["x2"] * unit, plain.coef.loc["x2"], atol=1e-6)
    assert_allclose(model.predict_proba(sp.csr_array(far)), plain.predict_proba(X), atol=1e-6)


@pytest.mark.usefixtures("large_path")
@pytest.mark.parametrize("penalty", [lk.Ridge(0.01, False), lk.Lasso(0.03)])
def test_a_time_beside_more_words_than_rows(penalty):
    X, latent = sample(300, 1500, 0.01)

    plain, model = (
        lk.fit(sp.csr_array(one), latent > 0, penalty=penalty) for one in (X, moved(X, 1e8))
    )

    # Some words are in the same one row, so the lasso's coefficients are not unique.
    assert_allclose(model.predict_proba(moved(X, 1e8)), plain.predict_proba(X), atol=1e-4)
    assert model.coef["x2"] == pytest.approx(plain.coef["x2"], abs=1e-4)


def test_cross_validation_of_such_a_matrix():
    X, latent = sample()

    plain, far = (
        lk.cross_validate(one, latent > 0, alphas=[0.1, 0.01])
        for one in (X, sp.csr_array(moved(X, 1e8)))
    )

    assert_allclose(far.scores, plain.scores, rtol=1e-5)


def test_such_a_matrix_in_parts():
    dask_array = pytest.importorskip("dask.array")
    X, latent = sample()
    parts = dask_array.from_array(moved(X, 1e8), (100, -1)).map_blocks(sp.csr_matrix)

    model = lk.fit(parts, dask_array.from_array(latent > 0, 100), penalty=lk.Ridge(0.01))

    assert_allclose(
        model.coef[1:], lk.fit(X, latent > 0, penalty=lk.Ridge(0.01)).coef[1:], atol=1e-3
    )


def test_an_uncentred_column_is_penalised_by_its_own_spread():
    """Without an intercept nothing is centred. The spread shows in the strength that zeroes all."""
    X, latent = sample()
    column, y = moved(X, 1e8)[:, [TIME]], latent > 1

    path = lk.fit_path(column, y, intercept=False, alphas=1)

    slope_at_zero = abs(column[:, 0] @ (y - 0.5)) / len(y)
    assert path.alphas[0] == pytest.approx(slope_at_zero / column.std(), rel=1e-6)
