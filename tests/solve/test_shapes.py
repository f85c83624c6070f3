"""Large and unusual shapes of data, threads, and limits."""

import copy
import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from support import simulate
from threadpoolctl import threadpool_info, threadpool_limits

import logitkit as lk
from logitkit.solve.objective import Objective


def distance(model, X, y, ridge=0.0):
    """The Newton decrement of a binary fit, by plain NumPy: standard errors from the optimum."""
    X, coef = np.column_stack([np.ones(len(y)), X]), model.coef.to_numpy()
    chances, penalty = expit(X @ coef), ridge * (np.arange(len(coef)) > 0)
    slope = X.T @ (chances - y) + penalty * coef
    hessian = X.T @ (X * (chances * (1 - chances))[:, None]) + np.diag(penalty)
    return np.sqrt(slope @ np.linalg.solve(hessian, slope))


@pytest.fixture(scope="module")
def tall():
    """Large enough for the sampled Hessian and the looser tolerance, with skew and rare flags."""
    rng = np.random.default_rng(1)
    X = rng.standard_normal((450_000, 50))
    X[:, 1], X[:, 2], X[:, 3] = np.exp(X[:, 1]), X[:, 2] > 3, X[:, 3] > 3.9
    y = rng.random(len(X)) < expit(X @ rng.standard_normal(50) / 5 - 2)
    return (X + 3) * 10 ** rng.uniform(-2, 3, 50), y


@pytest.mark.parametrize("order", ["shuffled", "by label", "by column"])
@pytest.mark.parametrize("ridge", [0.0, 1.0])
def test_tall_fit_keeps_its_promise_in_any_row_order(tall, order, ridge):
    X, y = tall
    rows = np.argsort(
        {"shuffled": 0 * y, "by label": y, "by column": X[:, 1]}[order], kind="stable"
    )

    model = lk.fit(X[rows], y[rows], penalty=lk.Ridge(ridge / len(y), standardize=False))

    assert distance(model, X, y, ridge) < 0.01


def whole_passes(X, y, monkeypatch):
    """Fit, and list the Hessian that each pass over all the rows computed."""
    evaluate, passes = Objective.evaluate, []

    def counted(self, parameters, request=None):
        passes.append((self.source.rows, request))
        return evaluate(self, parameters, request)

    monkeypatch.setattr(Objective, "evaluate", counted)
    assert lk.fit(X, y).converged
    return [request for rows, request in passes if rows == len(y)]


def test_a_tall_fit_reads_all_rows_only_a_few_times(monkeypatch, rng):
    X, y, _ = simulate("binary", 450_000, 50, rng)

    passes = whole_passes(X, y, monkeypatch)

    assert 1 <= len(passes) <= 5
    assert passes == [None] * len(passes)


def test_a_flag_too_rare_for_the_sample_costs_two_rough_hessians_at_most(tall, monkeypatch):
    passes = whole_passes(*tall, monkeypatch)

    assert len(passes) <= 6
    assert sum(request is not None for request in passes) <= 2


def test_thread_count_changes_no_bit(tall):
    one, three = (lk.fit(*tall, threads=threads) for threads in (1, 3))

    assert_array_equal(one.coef, three.coef)
    assert_array_equal(one.se, three.se)


@pytest.mark.usefixtures("large_path")
@pytest.mark.parametrize("dtype", [np.float32, np.int32, bool])
@pytest.mark.parametrize("order", ["C", "F"])
def test_other_types_and_orders_give_the_float64_fit(dtype, order, rng):
    X, y, _ = simulate("binary", 500, 5, rng)
    stored = np.array(np.maximum(10 * X, 0), dtype, order=order)
    stored.flags.writeable = False

    assert_allclose(lk.fit(stored, y).coef, lk.fit(stored.astype(float), y).coef, rtol=1e-9)


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_array, sp.coo_array])
@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize(
    "penalty", [None, lk.Ridge(0.01), lk.Lasso(0.01), lk.Firth(), lk.NormalPrior()]
)
def test_sparse_matrices_give_the_dense_fit(form, index, penalty, rng, request):
    X, y, _ = simulate("binary", 300, 6, rng)
    X *= rng.random(X.shape) < 0.4
    matrix, dense = sp.csr_array(X), lk.fit(X, y, penalty=penalty)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    if index is np.int64:
        request.getfixturevalue("large_path")

    model = lk.fit(form(matrix), y, penalty=penalty)

    assert_allclose(model.coef, dense.coef, atol=1e-8)
    assert_allclose(model.predict_proba(form(matrix)), dense.predict_proba(X), atol=1e-8)


def test_a_million_sparse_columns(rng):
    X = sp.random_array((20_000, 1_000_000), density=6e-5, random_state=rng, format="csr")
    y = rng.integers(0, 2, 20_000)

    model = lk.fit(X, y, penalty=lk.Ridge(1 / 20_000, standardize=False))

    slope = X.T @ (model.predict_proba(X)[:, 1] - y) + model.coef[1:]
    assert np.linalg.norm(slope) < 0.01
    with pytest.raises(lk.UnavailableError, match="1,000,001 coefficients"):
        _ = model.cov


@pytest.mark.parametrize("classes", [2, 3])
def test_many_levels_and_their_interactions(classes, rng):
    rows = 150_000
    data = pd.DataFrame({"x": rng.standard_normal(rows), "y": rng.integers(0, classes, rows)})
    for name, count in {"a": 5, "b": 400, "c": 12_000}.items():
        data[name] = pd.Categorical(rng.zipf(1.2, rows) % count)

    model = lk.fit("y ~ x + a * b + c + x:a", data, penalty=lk.Ridge(1 / rows, standardize=False))

    residuals = model.predict_proba(data)[:, 1] - (data["y"] == 1)
    coef = model.coef if classes == 2 else model.coef[1]
    by_level = residuals.groupby(data["c"]).sum().iloc[1:]
    assert (
        np.linalg.norm(by_level + coef[[f"c[T.{level}]" for level in by_level.index]].to_numpy())
        < 0.02
    )


def test_missing_and_infinite_values_in_a_large_array(rng):
    X, y, _ = simulate("binary", 300_000, 8, rng)
    X[123_457, 5] = np.nan

    assert lk.fit(X, y).nobs == len(y) - 1
    X[7, 2] = np.inf
    with pytest.raises(lk.DataError, match="'x2' is infinite"):
        lk.fit(X, y)


def test_changing_large_data_before_asking_for_errors_is_noticed(tall):
    X = tall[0].copy()
    model = lk.fit(X, tall[1])
    X[:, 0] *= 2

    with pytest.raises(lk.DataError, match="changed since the fit"):
        _ = model.se


def test_an_id_column_is_refused(rng):
    data = pd.DataFrame({"id": [f"p{k}" for k in range(5_000)], "y": rng.integers(0, 2, 5_000)})

    with pytest.raises(lk.DataError, match="'id'"):
        lk.fit("y ~ .", data)


def medium_fit(seed):
    X, y, _ = simulate("binary", 150_000, 8, np.random.default_rng(seed))
    return lk.fit(X, y).coef.to_numpy()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_fits_from_threads_and_after_a_fork_leave_no_setting_changed():
    expected = [medium_fit(seed) for seed in range(4)]
    before = threadpool_info()

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(medium_fit, range(4))), expected)
    assert threadpool_info() == before
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as child:
            assert_array_equal(child.apply_async(medium_fit, [0]).get(120), expected[0])


def test_a_limit_set_with_threadpoolctl_is_respected(monkeypatch):
    monkeypatch.setattr("logitkit.threads._Pool", None)

    with threadpool_limits(1):
        assert np.isfinite(medium_fit(0)).all()


def run_python(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout


def test_importing_and_small_fits_load_nothing_heavy():
    code = """
import sys, logitkit as lk
print("numpy" in sys.modules)
data = lk.datasets.penguins()
lk.fit("sex ~ species + body_mass_g", data).summary()
lk.fit_path("sex ~ species + body_mass_g", data, alphas=3)[2].predict(data)
print("sklearn" in sys.modules, "matplotlib" in sys.modules)
"""
    assert run_python(code).split() == ["False"] * 3


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_a_long_fit():
    code = """
import signal, numpy as np, logitkit as lk
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
X = np.random.default_rng(0).standard_normal((300_000, 8))
lk.fit(X, X[:, 0] + X[::-1, 1] > 0, solver=lk.GradientDescent(1e-9, 10**9), progress=True)
"""
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as child:
        try:
            assert "iteration" in child.stderr.readline()
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()


@pytest.mark.parametrize("rows", [300, 450_000])
@pytest.mark.parametrize("penalty", [None, lk.Ridge(1e-9, standardize=False)])
def test_a_far_outlier_on_the_right_side_changes_nothing(tall, rows, penalty, rng):
    X, y = (tall[0].copy(), tall[1]) if rows > 300 else simulate("binary", rows, 3, rng)[:2]
    plain = lk.fit(X[1:], y[1:], penalty=penalty)
    X[0, 0] = 1e12 * np.sign(plain.coef["x0"]) * (1 if y[0] else -1)

    model = lk.fit(X, y, penalty=penalty)

    assert np.abs((model.coef - plain.coef) / plain.se).max() < 0.02


@pytest.mark.parametrize("penalty", [None, lk.Ridge(0.01), lk.Lasso(0.01), lk.Firth()])
@pytest.mark.parametrize("has_duplicates", [False, True])
@pytest.mark.usefixtures("large_path")
def test_unsorted_and_repeated_sparse_entries_are_read_and_left_alone(penalty, has_duplicates, rng):
    indices = np.array([rng.choice(6, 3, replace=has_duplicates) for _ in range(200)]).ravel()
    arrays = rng.random(600, np.float32), indices, np.arange(0, 601, 3)
    X, y = sp.csr_array(copy.deepcopy(arrays)), rng.integers(0, 2, 200)

    model = lk.fit(X, y, penalty=penalty, tol=1e-8)
    model.summary(), model.evaluate(), model.predict_proba(X), model.explain(X)

    assert_array_equal(X.indices, indices)
    assert_array_equal(X.data, arrays[0])
    assert_allclose(model.coef, lk.fit(X.toarray(), y, penalty=penalty).coef, atol=1e-6)
