"""An AR(1) GEE does not depend on the unit of time, nor hang on rows that are close in time."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import logitkit as lk

HALF_YEAR = 180 * 86_400


def visits(shared=1.5, alternating=0.0):
    rng, rows = np.random.default_rng(0), 1200
    data = pd.DataFrame({"x": rng.normal(size=rows)})
    data["id"], data["visit"] = np.divmod(np.arange(rows), 20)
    effects = rng.normal(size=60)[data.id] * (shared + alternating * (-1.0) ** data.visit)
    data["y"] = (data.x + effects + rng.logistic(size=rows) > 0) * 1
    return data


def fit(data, seconds):
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")
    return lk.fit("y ~ x", data.assign(t=times), cluster="id", correlation="ar1", time="t")


@pytest.mark.parametrize("apart", [1e-3, 1, 3_600])
@pytest.mark.parametrize("pairs", [1, 60])
def test_rows_close_in_time_count_like_any_others(apart, pairs):
    data = visits()
    data.loc[:1, "y"] = [0, 1]
    spaced = data.visit * HALF_YEAR

    plain = fit(data, spaced)
    model = fit(data, np.where((data.visit == 1) & (data.id < pairs), apart, spaced))

    assert model.converged
    assert abs(model.coef["x"] - plain.coef["x"]) < plain.se["x"]
    assert model.se["x"] < 1.5 * plain.se["x"]


@pytest.mark.parametrize("seconds", [1, 43_200, 2 * 86_400, HALF_YEAR])
def test_a_negative_correlation_is_found_in_any_unit(seconds):
    data = visits(shared=0.0, alternating=2.0).sample(frac=0.8, random_state=0)

    daily, model = fit(data, data.visit * 86_400), fit(data, data.visit * seconds)

    assert daily.correlation < -0.5
    assert_allclose(model.conf_int(), daily.conf_int(), rtol=1e-6)


def test_geeglm_is_matched_by_ranking_the_times():
    """geepack 1.3.9 gives this for `waves` of 0, 1, 2, 3, 6, 9 and 12 months."""
    data = lk.read_table(Path(__file__).parents[2] / "docs/data/toenail.csv")
    data["due"] = np.array([0, 1, 2, 3, 6, 9, 12])[data["visit"] - 1]
    data["wave"] = data["due"].rank(method="dense")

    model = lk.fit(
        "outcome ~ treatment * month", data, cluster="ID", correlation="ar1", time="wave"
    )

    assert model.correlation == pytest.approx(0.690448, abs=1e-4)
