"""Every variant of the core against plain NumPy, for every way of storing columns."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax

from logitkit.design.block import Block
from logitkit.design.design import as_dense
from logitkit.design.in_memory import Explicit, Extended, Stacked
from logitkit.design.sources import MemorySource
from logitkit.design.storage import Dense, Sparse
from logitkit.families.binary import BinaryLikelihood
from logitkit.families.likelihood import EXACT, HessianRequest
from logitkit.families.multinomial import MultinomialLikelihood
from logitkit.formula.encoded import Coded

pytestmark = pytest.mark.usefixtures("each_variant")


def shifted(X, bytes_off):
    """The same values in the same order, at an address that is `bytes_off` further on."""
    memory = np.zeros(X.nbytes + bytes_off, np.uint8)[bytes_off:]
    moved = memory.view(X.dtype).reshape(X.shape, order="C" if X.flags.c_contiguous else "F")
    moved[...] = X
    return moved


def mixed_columns(X):
    types = ["d", "f", "i2", "u1", ">f8", "e"]
    return [column.astype(types[j % 6]) for j, column in enumerate(X.T)]


LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "columns": lambda X: list(np.array(X.T)),
    "row slice": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "strided": lambda X: X.repeat(2, axis=1).repeat(2, axis=0)[::2, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "mirrored": lambda X: np.asfortranarray(X[::-1, ::-1])[::-1, ::-1],
    "misaligned": lambda X: shifted(X, 1),
    "swapped": lambda X: X.astype(">f8"),
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "float32": lambda X: X.astype(np.float32),
    "float32 F": lambda X: shifted(X.astype(np.float32, order="F"), 3),
    "whole int16": lambda X: X.astype(np.int16),
    "whole mixed": mixed_columns,
}
# The types of the starts, the indices and the data.
SPARSE = {"csr": "iid", "csr 64": "qqf", "csr 16": "iHd"}
STORAGES = [*LAYOUTS, *SPARSE, "codes", "codes F", "extended", "explicit", "explicit csr"]


def build(storage, rows, columns, rng):
    """Return a design, and the same matrix written out by plain NumPy."""
    X = (rng.standard_normal((rows, columns)) + 3).astype(np.float32).astype(float)
    X = np.abs(X.round()) if "whole" in storage else X
    X *= rng.random(X.shape) < 0.4 if "csr" in storage else 1
    if "explicit" in storage:
        return Explicit(sp.csr_array(X) if "csr" in storage else X), X
    centre, spread, ones = rng.standard_normal(columns), rng.uniform(1, 3, columns), np.ones(rows)
    if storage in SPARSE:
        csr = sp.csr_array(X)
        arrays = map(np.astype, (csr.indptr, csr.indices, csr.data), SPARSE[storage])
        return Stacked(rows, None, Sparse(*arrays, columns)), np.column_stack([ones, X])
    values = LAYOUTS.get(storage.removeprefix("codes "), np.array)(X)
    dense, matrix = Dense(values, centre, spread), np.column_stack([ones, X - centre])
    if storage == "extended":
        return Extended(Stacked(rows, dense, None), X**2), np.hstack([matrix, X**2])
    if "codes" not in storage:
        return Stacked(rows, dense, None), matrix
    codes = rng.integers(0, 3, (2, rows))
    factors = [Coded(part, np.arange(-1, 2), np.arange(2)) for part in codes]
    dummies = np.hstack([np.eye(3)[part] for part in codes])
    return Stacked(rows, dense, Sparse.from_codes(factors, rows)), np.hstack([matrix, dummies])


def shapes(test):
    drawn = given(rows=st.integers(1, 1100), columns=st.integers(1, 96), seed=st.integers(0, 999))
    return example(rows=1100, columns=53, seed=0)(drawn(test))


@pytest.mark.parametrize("storage", STORAGES)
@settings(max_examples=6)
@shapes
def test_products_equal_numpy(storage, rows, columns, seed):
    rng = np.random.default_rng(seed)
    design, X = build(storage, rows, columns, rng)
    weights = rng.random(rows) * (rng.random(rows) < 0.8)
    left, right = (rng.permutation(design.width)[: rng.integers(design.width) + 1] for _ in "lr")
    gram, some = X.T @ (X * weights[:, None]), rng.integers(0, rows, 5)

    for shape in ((), (1 + seed % 27,)):
        coef, values = rng.standard_normal((design.width, *shape)), rng.random((rows, *shape))
        assert_allclose(design.times(coef), X @ coef, atol=1e-10)
        assert_allclose(design.transpose_times(values), X.T @ values, atol=1e-9)
    assert_allclose(design.gram(weights), gram, atol=1e-8)
    assert_allclose(design.gram(weights, left), gram[np.ix_(left, left)], atol=1e-8)
    assert_allclose(design.gram(weights, left, right), gram[np.ix_(left, right)], atol=1e-8)
    assert_allclose(design.gram(weights, rough=True), gram, atol=1e-5 * np.abs(gram).max())
    rough = design.gram(weights, left, right, rough=True)
    assert_allclose(rough, gram[np.ix_(left, right)], atol=1e-5 * np.abs(gram).max())
    assert_allclose(
        design.focused(left).transpose_times(weights)[left], (weights @ X)[left], atol=1e-9
    )
    assert_allclose(design.squares(weights), gram.diagonal(), atol=1e-8)
    assert_allclose(as_dense(design.take(some).explicit()), X[some], atol=1e-12)
    assert_allclose(as_dense(design.take(slice(rows // 2, rows)).explicit()), X[rows // 2 :])


@pytest.mark.parametrize("storage", ["C", "F", "whole mixed", "codes", "explicit"])
def test_products_by_blas_equal_numpy(storage, rng, monkeypatch):
    monkeypatch.setattr("logitkit.design.in_memory.BLAS_WIDTH", 4)
    design, X = build(storage, 2500, 40, rng)
    weights = rng.random(2500) * (rng.random(2500) < 0.9)
    gram, right = X.T @ (X * weights[:, None]), rng.permutation(design.width)[:20]
    coef, values = rng.random((design.width, 5)), rng.random((2500, 5))

    assert_allclose(design.times(coef), X @ coef, atol=1e-10)
    assert_allclose(design.transpose_times(values), X.T @ values, atol=1e-9)
    assert_allclose(design.gram(weights), gram, atol=1e-8)
    assert_allclose(design.gram(weights, None, right, True), gram[:, right], atol=1e-5 * gram.max())


@pytest.mark.parametrize("dtype", ["?", "b", "B", "h", "H", "i", "I", "q", "Q"])
@pytest.mark.parametrize("order", "CF")
def test_whole_numbers_of_every_width_are_read_in_place(dtype, order, rng):
    X = rng.integers(0, 256, (37, 5 * np.dtype(dtype).itemsize), np.uint8)
    X = np.array(X > 127 if dtype == "?" else X.view(dtype), order=order)
    design = Stacked(37, Dense(X, np.zeros(5), np.ones(5)), None)
    design.times(np.ones(6))
    X[0] = 1

    assert_array_equal(design.times(np.eye(6))[:, 1:], X.astype(float))
    assert_array_equal(design.times(np.eye(6)[3]), X[:, 2].astype(float))


def plain_binary(X, coef, shares, weights, offset):
    scores = X @ coef + offset
    loss = weights @ (shares * np.logaddexp(0, -scores) + (1 - shares) * np.logaddexp(0, scores))
    curvature = weights * expit(scores) * expit(-scores)
    return loss, (weights * (expit(scores) - shares)) @ X, (X.T * curvature) @ X


def plain_multinomial(X, coef, labels, weights, offset):
    logs = log_softmax(X @ coef.reshape(-1, X.shape[1]).T + offset, axis=1)
    p, own = np.exp(logs), np.eye(logs.shape[1])
    blocks = [
        [(X.T * (weights * p[:, j] * (own[j, k] - p[:, k]))) @ X for k in range(len(own))]
        for j in range(len(own))
    ]
    gradient = ((p - own[labels]).T * weights) @ X
    return -weights @ logs[np.arange(len(X)), labels], gradient.ravel(), np.block(blocks)


@pytest.mark.parametrize(
    "storage", ["C", "F", "float32", "whole int16", "csr", "codes", "extended", "explicit"]
)
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("size", [0.1, 1000])
@settings(max_examples=4)
@shapes
def test_fused_passes_equal_numpy(storage, classes, size, rows, columns, seed):
    rng = np.random.default_rng(seed)
    design, X = build(storage, rows, columns, rng)
    labels = rng.integers(0, classes, rows).astype(np.int32)
    if classes == 2:
        likelihood, plain = BinaryLikelihood(design.width), plain_binary
        per_row = labels * 1.0, rng.random(rows), rng.random(rows)
    else:
        likelihood, plain = MultinomialLikelihood(design.width, classes), plain_multinomial
        per_row = labels, rng.random(rows), rng.random((rows, classes))
    parameters = size * rng.standard_normal(likelihood.size)

    fused = likelihood.evaluate(Block(design, *per_row), parameters, EXACT)
    loss, gradient, hessian = plain(X, parameters, *per_row)

    assert_allclose(fused[0], loss, rtol=1e-12, atol=1e-99)  # no probability is below 1e-100
    assert_allclose(fused[1], gradient, atol=1e-9)
    assert_allclose(fused[2], hessian, atol=1e-8)
    if classes == 2:
        rough = likelihood.evaluate(
            Block(design, *per_row), parameters, HessianRequest(rough=True)
        )[2]
        assert_allclose(rough, hessian, atol=1e-5 * np.abs(hessian).max() + 1e-90)


@pytest.mark.parametrize("order", "CF")
def test_alignment_changes_no_bit(order, rng):
    X = np.array(rng.standard_normal((1030, 13)), order=order)
    y, coef = rng.integers(0, 3, 1030), rng.standard_normal(42)

    def sums(bytes_off):
        design = Stacked(1030, Dense(shifted(X, bytes_off), X[0], np.ones(13)), None)
        two = BinaryLikelihood(14).evaluate(
            Block(design, shifted(y / 2, bytes_off)), coef[:14], EXACT
        )
        three = MultinomialLikelihood(14, 3).evaluate(Block(design, y), coef, EXACT)
        return np.concatenate([np.ravel(part) for part in two + three])

    for bytes_off in (1, 8, 16, 40):
        assert_array_equal(sums(bytes_off), sums(0))


def test_vectorised_exponential_keeps_relative_accuracy_in_the_tails():
    scores = np.linspace(-200, 200, 801)
    design = Stacked(1, Dense(np.ones((1, 1)), np.zeros(1), np.ones(1)), None)

    sums = [
        BinaryLikelihood(2).evaluate(Block(design, np.zeros(1)), np.array([0, s])) for s in scores
    ]

    assert_allclose([loss for loss, _, _ in sums], np.logaddexp(0, scores), rtol=5e-15)
    assert_allclose([slope[0] for _, slope, _ in sums], 1 / (1 + np.exp(-scores)), rtol=5e-15)


def test_blocks_keep_each_groups_rows_together(rng):
    rows = 300_000
    X, groups = rng.standard_normal((rows, 8)), rng.integers(0, 5_000, rows)
    design = Stacked(rows, Dense(X, np.zeros(8), np.ones(8)), None, True)
    block = Block(design, np.zeros(rows)).grouped_by(groups)

    seen = MemorySource(block).reduce(lambda part: [np.unique(part.groups)], list.__add__)

    assert len(seen) > 1
    assert sum(map(len, seen)) == len(np.unique(groups))


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("form", ["C", "F", "columns"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
def test_compressing_a_mostly_constant_design_changes_no_value(form, dtype, rng):
    centre = rng.integers(-3, 4, 67).astype(float)
    values = centre + (rng.random((2_051, 67)) < 0.05) * rng.integers(1, 9, (2_051, 67))
    values = values.astype(dtype, order="C" if form == "C" else "F")
    dense = Dense(list(values.T) if form == "columns" else values, centre, np.ones(67))

    compressed = Stacked(len(values), dense, None).compressed()

    assert compressed.dense is None
    assert_allclose(compressed.explicit().toarray()[:, 1:], values - centre, rtol=0)
    scaled = np.empty(compressed.sparse.stored, np.float32)
    lengths = compressed.core.scale_columns(centre, scaled)
    assert_allclose(lengths, (values - centre) ** 2 @ centre**2)
    assert_allclose(scaled, compressed.sparse.data * centre[compressed.sparse.indices], rtol=1e-7)
