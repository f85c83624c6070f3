"""Separated and aliased models: what has a limit is given, and what has none is not."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import quiet_fit, reference_data, simulate

import logitkit as lk

FAMILIES = ["binary", "multinomial", "ordinal"]
# Sites without events. "a" is the baseline, which makes every site's coefficient infinite.
EMPTY = [["s"], ["a"], ["a", "s"]]


def trial(family, empty, rng):
    X, y, options = simulate(family, 200, 2, rng)
    data = pd.DataFrame({"x": X[:, 0], "z": X[:, 0] + X[:, 1], "y": y, "w": 1.0})
    data = data.assign(arm=rng.choice(["c", "t"], 200), site=rng.choice(list("bcd"), 200))
    small = [data.iloc[3 * k : 3 * k + 3].assign(site=site, y=0) for k, site in enumerate(empty)]
    return data, pd.concat([data, *small], ignore_index=True), options


@pytest.mark.parametrize("empty", EMPTY)
@pytest.mark.parametrize("family", FAMILIES)
def test_effects_are_the_limit_of_large_finite_coefficients(family, empty, rng):
    rest, data, options = trial(family, empty, rng)
    small = data[200:]
    formula = "y ~ arm + x + I(x**2) + z + site"
    # Traces of the other classes keep the coefficients finite. Errors converge as their root.
    traces = [small.assign(y=label, w=1e-11) for label in set(rest.y) - {0}]
    near = quiet_fit(
        formula, pd.concat([data, *traces]), weights="w", cov="model", tol=1e-9, **options
    )
    model = quiet_fit(formula, data, **options)
    assert model.separation
    assert not near.separation

    effects, expected = model.marginal_effects(), near.marginal_effects()
    assert_allclose(effects["estimate"], expected["estimate"], atol=1e-5)
    names = effects.index.get_level_values(-1)
    rests_on_certainty = names.str.startswith("site") if "a" in empty else names == "site[T.s]"
    assert list(effects["se"].isna()) == list(rests_on_certainty)
    assert_allclose(
        effects["se"][~rests_on_certainty], expected["se"][~rests_on_certainty], 0, 1e-3
    )
    assert "separated" in repr(effects)
    # Far from the small sites' own values of z, the finite fit is still far from its limit.
    for asked in (("arm",), ("z", [-0.5, 0.5])):
        limits = ["probability", "lower", "upper"]
        assert_allclose(model.effect(*asked)[limits], near.effect(*asked)[limits], atol=1e-5)
    certain = model.predict_interval(small)
    assert set(certain["probability"]) <= {0, 1}
    assert certain[["lower", "upper", "se"]].isna().all(axis=None)


@pytest.mark.parametrize("empty", EMPTY)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_rest_is_as_in_the_fit_without_the_separated_rows(family, empty, rng):
    rest, data, options = trial(family, empty, rng)
    model, without = (quiet_fit("y ~ arm + x + z + site", rows, **options) for rows in (data, rest))

    def same(ask):
        assert_allclose(ask(model), ask(without), rtol=1e-4, atol=1e-7)

    def key(name):
        return (1, name) if family == "multinomial" else name

    same(lambda fit: fit.predict_interval(rest[:9])[["probability", "lower", "upper"]])
    same(lambda fit: fit.contrast({key("site[T.c]"): 1, key("site[T.d]"): -1}))
    same(lambda fit: fit.wald_test([{key("site[T.c]"): 1, key("site[T.d]"): -1}, "x"]))
    same(lambda fit: fit.vif().drop("site"))
    same(lambda fit: fit.goodness_of_fit())
    same(lambda fit: fit.influence()[:200].drop(columns="cooks"))
    same(lambda fit: fit.dfbetas()[:200][key("x")])
    if family == "ordinal":
        same(lambda fit: fit.proportional_odds_test())
    assert np.isnan(model.vif().loc["site", "gvif"])
    settled = model.influence()[200:]
    assert settled["hat"].isna().all()
    assert_allclose(settled.drop(columns="hat"), 0, atol=1e-12)


@pytest.mark.parametrize("empty", EMPTY)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_loaded_model_has_the_same_limits(family, empty, rng, tmp_path):
    _, data, options = trial(family, empty, rng)
    model = quiet_fit("y ~ x + site", data, **options)
    model.save(tmp_path / "model.json")
    loaded = lk.load(tmp_path / "model.json")

    expected = model.predict_interval(data)
    assert expected["probability"].notna().all()
    for copy in (loaded, pickle.loads(pickle.dumps(loaded))):
        pd.testing.assert_frame_equal(copy.predict_interval(data), expected)
        assert_allclose(copy.vif(), model.vif())
    if family == "binary":
        moved = loaded.recalibrate(event_rate=0.3).predict_interval(data)
        assert_allclose(moved["se"], expected["se"])


def test_a_loaded_model_says_which_limits_need_the_rows(rng, tmp_path):
    _, data, _ = trial("binary", ["a", "s"], rng)
    model = quiet_fit("y ~ x * site", data)
    model.save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text())["cone_constraints"] is None

    with pytest.warns(lk.DataWarning, match="This copy of the model has no training rows"):
        table = lk.load(tmp_path / "model.json").predict_interval(data)
    assert_allclose(table[:200], model.predict_interval(data)[:200])
    assert table[:200].notna().all(axis=None)


@pytest.mark.parametrize(
    "damage",
    [{"cone": [[1.0]]}, {"cone": [[0.0] * 3] * 6}, {"cone_constraints": [[1.0]]}],
)
def test_a_damaged_cone_is_refused(damage, rng, tmp_path):
    path = tmp_path / "model.json"
    quiet_fit("y ~ x + site", trial("binary", ["a", "s"], rng)[1]).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))

    with pytest.raises(lk.DataError, match=f"part '{next(iter(damage))}'"):
        lk.load(path)


def test_two_infinite_coefficients_have_no_difference(rng):
    model = quiet_fit("y ~ x + site", trial("binary", ["r", "s"], rng)[1])

    for copy in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(lk.UnavailableError, match="infinite"):
            copy.contrast({"site[T.r]": 1, "site[T.s]": -1})
    assert_allclose(copy.vif(), model.vif())


def test_a_row_that_is_pushed_both_ways_has_no_limit(rng):
    rest, data, _ = trial("binary", ["s"], rng)
    data = pd.concat([data, rest[:3].assign(arm="u", y=1)])
    model, new = quiet_fit("y ~ x + arm + site", data), rest[:2].assign(arm="u", site=["s", "b"])

    for copy in (model, pickle.loads(pickle.dumps(model))):
        with pytest.warns(lk.DataWarning, match="1 row was not found to have a limit"):
            assert_allclose(copy.predict_interval(new)["probability"], [np.nan, 1])
    effects = model.marginal_effects()
    assert list(effects.index[effects["estimate"].isna()]) == ["arm[T.u]", "site[T.s]"]
    assert list(model.effect("arm")["probability"].isna()) == [False, False, True]


def test_an_infinite_slope_is_left_out_but_its_change_is_given():
    data = reference_data("endometrial")
    model = quiet_fit("HG ~ NV + PI + EH", data)

    assert list(model.marginal_effects()["estimate"].isna()) == [True, False, False]
    change = model.marginal_effects(discrete=True).loc["NV", "estimate"]
    assert change == pytest.approx(1 - model.predict_proba(data.assign(NV=0))[:, 1].mean())


@pytest.fixture
def crossed(rng):
    data = pd.DataFrame({"g": rng.choice(list("abc"), 300), "h": rng.choice(list("uv"), 300)})
    return data.assign(y=rng.integers(0, 3, 300)).query("g != 'a' or h != 'v'")


@pytest.mark.parametrize("family", FAMILIES)
def test_an_empty_cell_has_no_interval(family, crossed):
    data = crossed.assign(y=crossed.y > 0) if family == "binary" else crossed
    model = pickle.loads(pickle.dumps(quiet_fit("y ~ g * h", data, family=family)))

    with pytest.warns(lk.DataWarning, match="does not determine") as caught:
        table = model.predict_interval(pd.DataFrame({"g": ["a", "b"], "h": "v"}))
    assert [warning.filename for warning in caught] == [__file__]
    numbers = table.drop(columns="class", errors="ignore")
    assert numbers.loc[[0]].isna().all(axis=None)
    assert numbers.loc[[1]].notna().all(axis=None)


def test_a_contrast_is_given_if_it_is_estimable_and_refused_if_not(crossed):
    data = crossed.assign(y=crossed.y > 0)
    model, within = quiet_fit("y ~ g * h", data), lk.fit("y ~ h", data[data.g == "c"])

    estimable = model.contrast({"h[T.v]": 1, "g[T.c]:h[T.v]": 1})
    assert_allclose(estimable, within.contrast("h"), rtol=1e-5)
    assert model.wald_test("g:h")["df"] == 1
    for ask in (model.contrast, model.wald_test):
        ask("g")
        with pytest.raises(lk.UnavailableError, match="apart from the aliased"):
            ask("h")
    both = model.contrast(["g", "h"])
    assert list(both["estimate"].isna()) == [False, False, True]
    assert "apart from the aliased" in both.attrs["notes"][0]
    with pytest.raises(lk.UnavailableError, match="aliased"):
        model.contrast("g[T.c]:h[T.v]")


def test_a_firth_interval_is_the_profile_unless_walds_is_named(rng):
    X, y, _ = simulate("binary", 40, 1, rng)
    model = lk.fit(X, y, penalty=lk.Firth())

    table, wald = model.conf_int(), model.conf_int(method="wald")
    assert_allclose(table, model.conf_int(method="profile"))
    assert not np.allclose(table, wald, atol=0.01)
    assert wald.attrs["interval"] == "95% CI (Wald)"


def blobs(centres, rng):
    y = np.repeat(np.arange(len(centres)), 30)
    return np.array(centres)[y, None] + rng.uniform(-1, 1, (len(y), 1)), y


def test_complete_separation_is_put_plainly_with_one_short_rule(rng):
    with pytest.warns(lk.SeparationWarning, match="^Complete separation: the classes can be told"):
        summary = " ".join(lk.fit(*blobs([1, 9], rng)).summary().split())
    assert "data, all 30 rows with x0 > 5 have y = 1, and no others do. 60 of 60" in summary
    assert "penalty=lk.Firth() or penalty=lk.Ridge(0.01)" in summary
    assert "Log-likelihood 0.000" in summary
    assert "Wald" not in summary
    assert "std err" not in summary


def test_a_class_that_lies_apart_is_named(rng):
    with pytest.warns(lk.SeparationWarning, match="class 0 can be told from the others.*x0 < 5 "):
        lk.fit(*blobs([1, 9, 9.5], rng))


def test_an_empty_baseline_cell_leaves_other_ratios_undetermined(rng):
    data = pd.DataFrame({name: rng.choice(["p", "q"], 200) for name in "aby"})
    model = quiet_fit("y ~ a * b", data.query("a == 'q' or b == 'q'"))
    note = "does not determine the coefficients or odds ratios of 'Intercept', 'a[T.q]', 'b[T.q]'"
    assert note in " ".join(model.summary().split())
    assert note in " ".join(model.odds_ratios().attrs["notes"])
