"""Which names make a column of whole numbers an identifier, wherever a dot takes it in."""

import numpy as np
import pandas as pd
import pytest

import logitkit as lk
from logitkit.sklearn import LogisticRegression


def table(rng, name, values):
    return pd.DataFrame({"y": rng.random(300) < 0.5, "z": rng.normal(size=300), name: values})


@pytest.mark.parametrize("name", ["loan_number", "AccountNo", "CUSTID", "hhid", "SK_ID_CURR"])
def test_unique_numbers_under_such_a_name_are_no_predictor(name, rng):
    data = table(rng, name, rng.choice(10**6, 300, replace=False))

    with pytest.raises(lk.DataError, match=f"'{name}' has 300 different values"):
        lk.fit("y ~ .", data)
    with pytest.warns(lk.DataWarning, match=f"Not ranked: '{name}'"):
        assert np.isnan(lk.screen("y ~ .", data).loc[name, "information_value"])
    assert lk.screen(f"y ~ {name}", data).loc[name, "information_value"] >= 0
    assert LogisticRegression().fit(data[["z", name]], data.y).coef_.shape == (1, 2)


@pytest.mark.parametrize(
    ("name", "most"),
    [("amount_paid", 10**6), ("n_distinct_device_id", 60), ("id_count", 60), ("visit_number", 30)],
)
def test_a_quantity_with_such_a_name_is_one(name, most, rng):
    assert name in lk.fit("y ~ .", table(rng, name, rng.integers(most, size=300))).coef


def test_the_same_instants_in_two_time_zones_are_the_same_rows(rng):
    data = table(rng, "a", rng.normal(size=300))
    data.index = pd.date_range("2024-01-01", periods=300, freq="h", tz="UTC")

    assert lk.fit(data[["z"]], data.y.tz_convert("Europe/Paris")).nobs == 300


def test_one_class_names_the_column_whose_gaps_removed_the_other(rng):
    data = table(rng, "death", 1.0)

    with pytest.raises(lk.DataError, match=r"only one class.*for missing death"):
        lk.fit("y ~ .", data.assign(death=data.z.where(data.y)))
