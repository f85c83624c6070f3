"""Loading the core, its solver kernels, and input that must not make it read out of bounds."""

import copy
import mmap
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import logitkit as lk
from logitkit.core import library
from logitkit.core.iterations import ColumnModel, QuadraticModel, WorkingColumns
from logitkit.core.kernels import Descriptor
from logitkit.design.block import Block
from logitkit.design.in_memory import Explicit, Stacked
from logitkit.design.storage import Dense, Sparse, check_sparse
from logitkit.families.binary import BinaryLikelihood
from logitkit.families.likelihood import EXACT
from logitkit.families.multinomial import MultinomialLikelihood
from logitkit.solve.curvature import LARGEST_IN_CORE, Cholesky
from logitkit.solve.quadratic import Box, solve_by_active_set

in_each_variant = pytest.mark.usefixtures("each_variant")


def test_the_variable_chooses_the_variant(each_variant):
    assert library.variant() == each_variant
    assert each_variant in library.library()._name


def test_an_unsupported_variant_is_refused(monkeypatch):
    monkeypatch.setenv(library.OVERRIDE, "sse9")
    with pytest.raises(lk.UnavailableError, match="can run only"):
        library.variant.__wrapped__()


def test_a_stale_library_is_refused(monkeypatch):
    name = library.variant()
    monkeypatch.setattr(library, "checksum", lambda: -1)
    with pytest.raises(lk.UnavailableError, match="make core"):
        library._open.__wrapped__(name)


def test_fitting_arrays_imports_neither_scipy_nor_pandas():
    code = """
import sys, numpy as np, logitkit as lk
X = np.random.default_rng(0).standard_normal((500, 3))
for y in (X[::-1, 0] > 0, np.arange(500) % 3):
    lk.fit(X, y).predict_proba(X)
sys.exit("scipy" in sys.modules or "pandas" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_goes_on_with_its_parents_design(rng):
    design, weights = Explicit(rng.random((500, 7))), rng.random(500)
    gram = design.gram(weights)
    if not (child := os.fork()):
        try:
            os._exit(int(not np.array_equal(design.gram(weights), gram)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("kind", ["frame", "sparse"])
def test_small_data_edited_after_the_fit_does_no_harm(kind, rng):
    X, y = rng.random((60, 2)), rng.integers(0, 2, 60)
    expected = lk.fit(X, y).se.to_numpy()
    data = pd.DataFrame(X, columns=["a", "b"], copy=False) if kind == "frame" else sp.csr_array(X)
    model = lk.fit(data, y)
    (X if kind == "frame" else data.data)[:] = 1.0

    assert_allclose(model.se, expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_design_reads_its_own_memory(duplicate):
    design = Explicit(np.ones((4, 3)))
    design.times(np.ones(3))
    twin = duplicate(design)
    design.matrix[:] = 0

    assert_array_equal(twin.times(np.ones(3)), 3)


def every_use(design):
    ones, coef = np.ones(design.rows), np.ones((design.width, 3))
    labels, first = np.zeros(design.rows, int), np.arange(2)
    return [
        lambda: design.times(coef[:, 0]),
        lambda: design.times(coef),
        lambda: design.transpose_times(ones),
        lambda: design.transpose_times(np.ones((design.rows, 3))),
        lambda: design.squares(ones),
        lambda: design.gram(ones),
        lambda: design.gram(ones, None, first),
        lambda: design.take(np.arange(design.rows)).explicit(),
        lambda: BinaryLikelihood(design.width).evaluate(Block(design, ones), coef[:, 0], EXACT),
        lambda: MultinomialLikelihood(design.width, 3).evaluate(
            Block(design, labels), coef.ravel()
        ),
    ]


EDITS = [("indices", 7, 5), ("indices", 4, -1), ("indices", 0, 2**31 - 1)]
EDITS += [("indptr", 2, 10**9), ("indptr", 3, -5), ("indptr", 4, 0), ("indptr", -1, 31)]


@in_each_variant
@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize(("part", "place", "value"), EDITS)
def test_a_sparse_matrix_edited_after_its_first_use_is_refused(index, part, place, value):
    matrix = sp.csr_array(np.ones((6, 5)))
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    uses = every_use(Stacked(6, None, Sparse.from_csr(matrix)))
    uses.append(lambda: check_sparse(matrix))
    for use in uses:
        use()
    getattr(matrix, part)[place] = value

    for use in uses:
        with pytest.raises(lk.DataError, match="malformed"):
            use()


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_array, sp.coo_array, sp.bsr_array])
def test_each_sparse_format_is_checked(form):
    matrix = form(np.ones((6, 4)))
    check_sparse(matrix)
    (matrix.col if matrix.format == "coo" else matrix.indices)[0] = 6

    with pytest.raises(lk.DataError, match="malformed"):
        check_sparse(matrix)


@in_each_variant
def test_repeated_sparse_entries_overrun_nothing():
    sparse = Sparse(np.array([0, 5000]), np.zeros(5000, np.int32), None, 1)

    assert Stacked(1, None, sparse).gram(np.ones(1)).shape == (2, 2)


@in_each_variant
@pytest.mark.parametrize("label", [-1, 3, 2**40])
def test_a_label_that_is_no_class_is_refused(label):
    block = Block(Explicit(np.ones((3, 2))), np.array([0, label, 1]))
    with pytest.raises(lk.DataError, match="class"):
        MultinomialLikelihood(2, 3).evaluate(block, np.zeros(6))


def test_wrong_lengths_never_reach_the_core():
    design, ones = Explicit(np.ones((5, 3))), np.ones(5)
    for use in (
        lambda: design.times(np.ones(2)),
        lambda: design.transpose_times(np.ones((4, 2))),
        lambda: design.gram(ones[:4]),
        lambda: design.gram(ones, np.array([0, 3])),
        lambda: design.gram(ones, None, np.array([-1])),
        lambda: BinaryLikelihood(3).evaluate(Block(design, ones, ones[:2]), np.ones(3)),
        lambda: MultinomialLikelihood(3, 2).evaluate(Block(design, np.zeros(4, int)), np.ones(6)),
        lambda: Descriptor(6, dense=design.dense),
        lambda: Descriptor(5, dense=([ones, ones[:4]], ones[:2], ones[:2])),
        lambda: Cholesky(np.eye(3)).solve(ones),
    ):
        with pytest.raises(ValueError, match="Expected"):
            use()


@in_each_variant
@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (1, 1)])
def test_empty_and_broadcast_matrices(shape):
    X = np.broadcast_to(2.0, shape)

    assert_allclose(Explicit(X).gram(np.ones(len(X))), X.T @ X)
    assert_allclose(Explicit(X).times(np.ones((shape[1], 2))), X @ np.ones((shape[1], 2)))


@in_each_variant
@pytest.mark.skipif(sys.platform != "linux", reason="relies on untouched pages costing nothing")
def test_positions_beyond_32_bits():
    far = 2**31 + 5
    memory = mmap.mmap(-1, 2 * far + 64, mmap.MAP_PRIVATE)
    indices = np.frombuffer(memory, np.uint16)
    indices[far : far + 3] = 2, 0, 1
    sparse = Stacked(2, None, Sparse(np.array([far, far + 1, far + 3]), indices, None, 3))
    matrix = np.lib.stride_tricks.as_strided(indices, (2, 3), (2 * far, 2))
    dense = Stacked(2, Dense(matrix, np.zeros(3), np.ones(3)), None)
    coef = np.array([0.0, 1, 10, 100])

    assert_array_equal(sparse.times(coef), [100, 11])
    assert_array_equal(dense.times(coef), [0, 102])
    assert_array_equal(Explicit(matrix.T).transpose_times(coef[1:]), [0, 102])


@in_each_variant
@pytest.mark.parametrize("size", [1, 7, 33, LARGEST_IN_CORE, LARGEST_IN_CORE + 1])
def test_cholesky_equals_numpy(size, rng):
    root = rng.standard_normal((3 * size, size)) * rng.uniform(0.1, 10, size)
    matrix, values = root.T @ root, rng.standard_normal((size, 11))
    factor, inverse = Cholesky(matrix.copy()), np.linalg.inv(matrix)
    norm = np.linalg.norm(inverse / np.outer(factor.scale, factor.scale), 1)

    assert not factor.damped
    assert_allclose(factor.solve(values), inverse @ values, atol=1e-11)
    assert_allclose(factor.solve(values[:, 0]), inverse @ values[:, 0], atol=1e-11)
    assert_allclose(factor.inverse_root() @ factor.inverse_root().T, inverse, atol=1e-11)
    assert_allclose(factor.log_determinant(), np.linalg.slogdet(matrix)[1])
    # LAPACK only estimates the norm.
    assert_allclose(factor.smallest_eigenvalue * norm, 1, 1e-9 if size <= LARGEST_IN_CORE else 0.5)


@in_each_variant
def test_a_singular_matrix_is_damped():
    factor = Cholesky(np.ones((3, 3)))

    assert (factor.damped, factor.smallest_eigenvalue) == (True, 0)
    assert_allclose(factor.solve(np.ones(3)).sum(), 1)


@in_each_variant
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_coordinate_descent_finds_the_active_set_solution(dtype, rng):
    root = rng.standard_normal((200, 50))
    hessian, ridge = (root.T @ root).astype(dtype), rng.random(37)
    gradient, start, lasso = (
        50 * rng.standard_normal(37),
        rng.standard_normal(37),
        np.full(37, 60.0),
    )
    model = QuadraticModel.of_hessian((gradient, start, ridge, lasso), hessian)

    model.descend(300)

    whole = hessian[:37, :37] + np.diag(ridge)
    expected, is_exact = solve_by_active_set(
        whole, gradient, start, lasso, Box.unbounded(37), start
    )
    assert is_exact
    assert 0 < np.count_nonzero(expected) < 37
    assert_allclose(model.target, expected, atol=1e-5)


@in_each_variant
@pytest.mark.parametrize("classes", [1, 3])
def test_a_model_of_columns_has_the_hessian_and_value_of_its_matrix(classes, rng):
    X = sp.random_array((41, 23), density=0.3, random_state=rng, format="csc")
    columns, lines = rng.permutation(23)[:17], rng.integers(classes, size=17)
    chances = rng.dirichlet(np.ones(classes), 41).T if classes > 1 else None
    row_weights = rng.random(41)
    weights = row_weights[None] if chances is None else row_weights * chances
    working = WorkingColumns(
        Explicit(X.T).core, np.diff(X.indptr), columns, lines, weights, chances
    )
    working.border[:] = 0
    gradient, start, ridge, lasso = rng.standard_normal(17), rng.random(17), *rng.random((2, 17))
    model = ColumnModel((gradient, start, ridge, lasso, working.diagonal), working)
    dense = X.toarray()[:, columns]
    hessian = (dense * weights[lines].T).T @ dense * (lines == lines[:, None]) + np.diag(ridge)
    if chances is not None:
        hessian -= (dense * weights[lines].T).T @ (dense * chances[lines].T)
    chosen = np.array([11, 2, 16, 5])

    model.descend(2)
    model.place(chosen, np.array([0.5, 0.0, -1.0, 2.0]), gain=0.0)
    block, slopes = model.restricted(chosen)

    assert_array_equal(model.target[chosen], [0.5, 0.0, -1.0, 2.0])
    assert_allclose(block, hessian[np.ix_(chosen, chosen)], atol=1e-6)
    assert_allclose(slopes, (gradient + hessian @ (model.target - start))[chosen], atol=1e-5)
    with pytest.raises(ValueError, match="out of range"):
        model.restricted(np.array([17]))


@in_each_variant
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("penalty", [lk.Ridge(0.01), lk.Lasso(0.01)])
def test_the_solvers_for_wide_sparse_data_agree_with_those_for_dense(
    classes, penalty, rng, monkeypatch
):
    X = sp.random_array((61, 1_003), density=0.05, random_state=rng, format="csr")
    y, weights = np.arange(61) % classes, rng.integers(1, 4, 61)
    dense = lk.fit(X.toarray() + rng.random(1_003), y, penalty=penalty, weights=weights)
    monkeypatch.setattr("logitkit.solve.plan.PRECISE", 0)

    model = lk.fit(X, y, penalty=penalty, weights=weights)

    assert model.converged
    assert_allclose(model.history["cost"].iloc[-1], dense.history["cost"].iloc[-1], rtol=2e-6)


@in_each_variant
@pytest.mark.parametrize("columns", [1, 3, 8, 17])
def test_newtons_method_in_the_core_reaches_the_optimum(columns, rng):
    X, y = rng.standard_normal((203, columns)), rng.integers(0, 2, 203).astype(float)
    design, coef = (
        Stacked(203, Dense(X, np.zeros(columns), np.ones(columns)), None, False),
        np.zeros(columns + 1),
    )

    history, last = design.core.newton(
        coef, (y, None, None), 0 * coef, np.arange(columns + 1), 20, 1e-10
    )

    X = np.column_stack([np.ones(203), X])
    assert_allclose(X.T @ (1 / (1 + np.exp(-X @ coef)) - y), 0, atol=1e-7)
    assert_allclose(history[0], 203 * np.log(2))
    assert last.loss < history[0]
