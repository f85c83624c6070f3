import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from logitkit.core import library

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def large_path(monkeypatch):
    """Send small data down the path for large data: read in place, in several blocks."""
    monkeypatch.setattr("logitkit.design.layout.SMALL_ENTRIES", 0)


@pytest.fixture(params=library.supported())
def each_variant(request, monkeypatch):
    """Run with each vector width, and with scratch memory no larger than a call asks for."""
    monkeypatch.setenv(library.OVERRIDE, request.param)
    monkeypatch.setattr("logitkit.core.kernels.KEPT_SCRATCH_BYTES", 0)
    monkeypatch.setattr("logitkit.core.kernels._scratch.memory", (None, 0))
    library.variant.cache_clear()
    yield request.param
    library.variant.cache_clear()
