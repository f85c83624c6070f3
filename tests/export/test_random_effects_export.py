"""Every engine scores known groups, new groups and rows without a group as Python does."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from export_support import ENGINES, assert_scores_alike
from support import quiet_fit

pytestmark = pytest.mark.parametrize("engine", ENGINES)


@cache
def table():
    rng = np.random.default_rng(3)
    site, ward, rows = rng.integers(0, 60, 1500), rng.integers(0, 3, 1500), 1500
    x, arm = rng.normal(size=rows), rng.choice(["a", "b"], rows)
    effects = rng.normal(size=(5, 60))
    score = x * (1 + 0.7 * effects[3, site]) + effects[4, site] * (1 + (arm == "b"))
    score += 0.8 * effects[ward, site]
    labels = {"site": site, "name": [f"s'{k}" for k in site], "id": 2**60 + site}
    columns = {"x": x, "arm": arm, "ward": np.array(["é", "n", "s"])[ward], "shift": x / 3}
    return pd.DataFrame(labels | columns | {"y": 1 * (rng.logistic(size=rows) < score)})


def new_rows():
    frame = table().head(40).drop(columns="y")
    frame.loc[0:5, ["site", "id"]] += 100
    frame.loc[0:5, "name"] = ["", "a", "s'1000", "zz", "é", "S'1"]
    frame.loc[0, "name"] = "s'"
    frame.loc[5:7, "ward"] = "new"
    frame.loc[[1, 2, 3, 8, 9], "x"] = [-25.0, 300.0, 1e-200, 25.0, np.nan]
    frame.loc[10, "arm"] = "c"
    gap = frame.index == 11
    return frame.assign(site=frame.site.mask(gap), name=frame.name.mask(gap))


@cache
def fitted(random):
    return quiet_fit(f"y ~ x + arm + {random}", table(), offset="shift").with_random("group")


@pytest.mark.parametrize(
    "random",
    [
        "(1 | site)",
        "(1 | id)",
        "(1 + x | name)",
        "(0 + arm | site)",
        "(x || site) + (1 | ward:site)",
    ],
)
def test_known_and_new_groups(engine, random, tmp_path):
    expected = assert_scores_alike(fitted(random), new_rows(), engine, tmp_path)

    assert np.isfinite(expected[:9]).all()
    assert np.isnan(expected[9:11]).all()


@pytest.mark.parametrize("mode", ["average", "zero"])
def test_a_copy_without_groups_needs_no_labels(engine, mode, tmp_path):
    model = fitted("(1 + x | name)").with_random(mode)

    assert_scores_alike(model, new_rows().drop(columns="name"), engine, tmp_path)
    assert "s''1" not in model.to_sql("rows")


def test_a_slope_on_a_column_far_from_zero(engine, tmp_path):
    data, rows = (frame.assign(far=frame.x + 1e6) for frame in (table(), new_rows().head(12)))
    model = quiet_fit("y ~ x + (far | site)", data, quadrature=1).with_random("average")

    assert_scores_alike(model, rows, engine, tmp_path)


def test_an_unseen_level_of_a_slope_is_averaged(engine, tmp_path):
    model = fitted("(0 + arm | site)")

    assert np.isfinite(
        assert_scores_alike(model, new_rows(), engine, tmp_path, "average")[10]
    ).all()


@pytest.mark.parametrize("prefix", [0, "g"])
def test_thousands_of_groups(engine, prefix, tmp_path):
    model, rows = many_groups(prefix)

    assert np.isfinite(assert_scores_alike(model, rows, engine, tmp_path)).all()


@cache
def many_groups(prefix):
    rng, codes = np.random.default_rng(0), np.arange(2_700).repeat(3)
    frame = pd.DataFrame({"g": [prefix + type(prefix)(code) for code in codes.tolist()]})
    frame["y"] = 1 * (rng.logistic(size=len(codes)) < 2 * rng.normal(size=2_700)[codes])
    return quiet_fit("y ~ (1 | g)", frame[codes % 30 > 0]).with_random("group"), frame[::70]
