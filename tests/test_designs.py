"""Compiled kernels against plain NumPy, for every way of storing columns."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from logitkit.design.block import Block
from logitkit.design.explicit import Explicit, as_dense
from logitkit.design.extended import Extended
from logitkit.design.stacked import NARROW, Stacked
from logitkit.design.storage import Dense, Sparse
from logitkit.families.binary import BinaryLikelihood
from logitkit.families.likelihood import EXACT
from logitkit.families.multinomial import MultinomialLikelihood
from logitkit.formula.encoded import Coded

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "columns": lambda X: list(np.array(X.T)),
    "row slice": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "strided": lambda X: X.repeat(2, axis=1).repeat(2, axis=0)[::2, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
}
STORAGES = [*LAYOUTS, "float32", "csr", "codes", "extended"]


def build(storage, rows, columns, rng):
    """Return a design, and the same matrix written out by plain NumPy."""
    X = (rng.standard_normal((rows, columns)) + 3).astype(np.float32).astype(float)
    centre, spread, ones = rng.standard_normal(columns), rng.uniform(1, 3, columns), np.ones(rows)
    if storage == "csr":
        X *= rng.random(X.shape) < 0.4
        return Stacked(rows, None, Sparse.from_csr(sp.csr_array(X))), np.column_stack([ones, X])
    values = X.astype(np.float32) if storage == "float32" else LAYOUTS.get(storage, np.array)(X)
    dense, matrix = Dense(values, centre, spread), np.column_stack([ones, X - centre])
    if storage == "extended":
        return Extended(Stacked(rows, dense, None), X**2), np.hstack([matrix, X**2])
    if storage != "codes":
        return Stacked(rows, dense, None), matrix
    codes = rng.integers(0, 3, (2, rows))
    factors = [Coded(part, np.arange(-1, 2), np.arange(2)) for part in codes]
    dummies = np.hstack([np.eye(3)[part] for part in codes])
    return Stacked(rows, dense, Sparse.from_codes(factors, rows)), np.hstack([matrix, dummies])


shapes = given(
    rows=st.integers(1, 1100), columns=st.integers(1, 2 * NARROW), seed=st.integers(0, 999)
)


@pytest.mark.parametrize("storage", STORAGES)
@settings(max_examples=15)
@shapes
def test_products_equal_numpy(storage, rows, columns, seed):
    rng = np.random.default_rng(seed)
    design, X = build(storage, rows, columns, rng)
    weights = rng.random(rows) * (rng.random(rows) < 0.8)
    left, right = (rng.permutation(design.width)[: rng.integers(1, design.width)] for _ in "lr")
    gram, some = X.T @ (X * weights[:, None]), rng.integers(0, rows, 5)

    for shape in ((), (3,)):
        coef, values = rng.standard_normal((design.width, *shape)), rng.random((rows, *shape))
        assert_allclose(design.scores(coef), X @ coef, atol=1e-10)
        assert_allclose(design.transpose_times(values), X.T @ values, atol=1e-9)
    assert_allclose(design.gram(weights), gram, atol=1e-8)
    assert_allclose(design.gram(weights, left), gram[np.ix_(left, left)], atol=1e-8)
    assert_allclose(design.gram(weights, left, right), gram[np.ix_(left, right)], atol=1e-8)
    assert_allclose(design.gram(weights, rough=True), gram, atol=1e-5 * np.abs(gram).max())
    assert_allclose(design.squares(weights), gram.diagonal(), atol=1e-8)
    assert_allclose(as_dense(design.take(some).explicit()), X[some], atol=1e-12)
    assert_allclose(as_dense(design.take(slice(rows // 2, rows)).explicit()), X[rows // 2 :])


@pytest.mark.parametrize("storage", ["C", "F", "float32", "csr", "codes"])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("size", [0.1, 1000])
@settings(max_examples=10)
@shapes
def test_fused_passes_equal_numpy(storage, classes, size, rows, columns, seed):
    rng = np.random.default_rng(seed)
    design, X = build(storage, rows, columns, rng)
    labels = rng.integers(0, classes, rows).astype(np.int32)
    if classes == 2:
        likelihood, per_row = (
            BinaryLikelihood(design.width),
            (labels * 1.0, rng.random(rows), rng.random(rows)),
        )
    else:
        likelihood = MultinomialLikelihood(design.width, classes)
        per_row = labels, rng.random(rows), rng.random((rows, classes))
    parameters = size * rng.standard_normal(likelihood.size)

    fused = likelihood.evaluate(Block(design, *per_row), parameters, EXACT)
    plain = likelihood.evaluate(Block(Explicit(X), *per_row), parameters, EXACT)

    assert_allclose(fused[0], plain[0], rtol=1e-12)
    assert_allclose(fused[1], plain[1], atol=1e-9)
    assert_allclose(fused[2], plain[2], atol=1e-8)


def test_vectorised_exponential_keeps_relative_accuracy_in_the_tails():
    scores = np.linspace(-200, 200, 801)
    design = Stacked(1, Dense(np.ones((1, 1)), np.zeros(1), np.ones(1)), None)

    sums = [
        BinaryLikelihood(2).evaluate(Block(design, np.zeros(1)), np.array([0, s])) for s in scores
    ]

    assert_allclose([loss for loss, _, _ in sums], np.logaddexp(0, scores), rtol=5e-15)
    assert_allclose([slope[0] for _, slope, _ in sums], 1 / (1 + np.exp(-scores)), rtol=5e-15)
