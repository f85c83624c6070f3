"""The GPU design, through the array API: strictly, with PyTorch, and on a GPU if there is one."""

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import quiet_fit, simulate

import logitkit as lk
from logitkit.design.block import Block
from logitkit.design.device import DeviceDesign, DeviceMatrix, is_foreign
from logitkit.design.in_memory import Explicit
from logitkit.families.likelihood import HessianRequest
from logitkit.families.multinomial import MultinomialLikelihood


@pytest.fixture(params=["strict", "torch cpu", "torch cuda", "cupy"])
def send(request, monkeypatch):
    """A function that moves a NumPy array to the device."""
    monkeypatch.setattr("logitkit.design.device.TILE_ENTRIES", 100_000)
    if request.param == "strict":
        # Arrays on this mock device refuse to mix with others, or to become NumPy arrays unasked.
        return lambda x: array_api_strict.asarray(x, device=array_api_strict.Device("device1"))
    if request.param == "cupy":
        return pytest.importorskip("cupy").asarray
    torch, device = pytest.importorskip("torch"), request.param.split()[1]
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    monkeypatch.setattr("logitkit.problem.inputs.is_on_device", is_foreign)
    return lambda x: torch.asarray(x, device=device)


@pytest.mark.parametrize("family", ["binary", "multinomial"])
@pytest.mark.parametrize("penalty", [None, lk.Ridge(0.01)])
@pytest.mark.parametrize(("dtype", "origin"), [(np.float64, 1), (np.float64, 1e7), (np.float32, 1)])
def test_device_fit_equals_the_host_fit(send, family, penalty, dtype, origin, rng):
    X, y, _ = simulate(family, 400, 4, rng)
    X, weights = (X + origin).astype(dtype), rng.integers(0, 3, 400)

    host = lk.fit(X, y, penalty=penalty, weights=weights)
    model = lk.fit(send(X), send(y), penalty=penalty, weights=send(weights))

    assert isinstance(model._fitted.require_training("").problem.source.whole.design, DeviceDesign)
    assert_allclose(model.coef, host.coef, rtol=1e-8)
    assert_allclose(model.se, host.se, rtol=1e-8)
    assert_allclose(model.predict_proba(send(X)), host.predict_proba(X), atol=1e-7)


def test_tall_data_in_several_tiles(send, rng):
    X, y, _ = simulate("binary", 120_000, 20, rng)

    assert_allclose(lk.fit(send(X), y).coef, lk.fit(X, y).coef, atol=1e-9)


def test_separation_aliasing_and_bad_values(send, rng):
    X, y, _ = simulate("binary", 200, 4, rng)
    X[:, 2], X[:, 3], X[5, 0] = (y == 1) & (X[:, 2] > 1), 2 * X[:, 1], np.nan

    model = quiet_fit(send(X), y)

    assert (model.nobs, model.aliased, model.coef["x2"]) == (199, ["x3"], np.inf)
    X[9, 1] = np.inf
    with pytest.raises(lk.DataError, match=r"'x1' is infinite.*position 9"):
        lk.fit(send(X), y)


def test_a_tensor_in_main_memory_is_read_in_place(rng):
    torch = pytest.importorskip("torch")
    X, y, _ = simulate("binary", 100, 2, rng)

    model = lk.fit(torch.tensor(X, requires_grad=True), torch.tensor(y))

    assert_allclose(model.coef, lk.fit(X, y).coef)


def test_a_subclass_of_tensor_is_recognised(rng):
    torch = pytest.importorskip("torch")
    X, y, _ = simulate("binary", 100, 2, rng)

    class Own(torch.Tensor):
        pass

    for tensor in (torch.nn.Parameter(torch.tensor(X)), torch.tensor(X).as_subclass(Own)):
        assert_allclose(lk.fit(tensor.requires_grad_(), y).coef, lk.fit(X, y).coef)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("as_device", [False, True])
def test_short_floats_give_the_fit_of_their_values(dtype, as_device, rng, monkeypatch):
    torch = pytest.importorskip("torch")
    if as_device:
        monkeypatch.setattr("logitkit.problem.inputs.is_on_device", is_foreign)
    X, y, _ = simulate("binary", 200, 3, rng)
    short, response = (torch.tensor(part).to(getattr(torch, dtype)) for part in (X, y))

    assert_allclose(lk.fit(short, response).coef, lk.fit(short.double().numpy(), y).coef)


def test_a_sparse_tensor_is_refused_with_advice():
    torch = pytest.importorskip("torch")

    with pytest.raises(lk.DataError, match="to_dense"):
        lk.fit(torch.eye(4).to_sparse(), [0, 1, 0, 1])


def test_a_multinomial_hessian_reads_the_device_once(send, rng, monkeypatch):
    X, y = rng.standard_normal((300, 3)), rng.integers(0, 6, 300)
    monkeypatch.setattr(DeviceDesign, "gram", None)  # as a product for each pair of classes would
    design = DeviceDesign(DeviceMatrix(send(X)), np.zeros(3), np.ones(3))
    host, parameters = Explicit(np.column_stack([np.ones(300), X])), rng.standard_normal(24)

    for want in (HessianRequest(), HessianRequest(np.array([3, 0]), np.array([2]))):
        found, expected = (
            MultinomialLikelihood(4, 6).evaluate(Block(each, y), parameters, want)
            for each in (design, host)
        )
        assert_allclose(found[2], expected[2], atol=1e-10)
