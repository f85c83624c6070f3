import numpy as np
import pytest
from hypothesis import HealthCheck, settings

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
    """Send small data down the path for large data: compiled kernels, in several blocks."""
    monkeypatch.setattr("logitkit.design.build.SMALL_ENTRIES", 0)
