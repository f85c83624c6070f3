"""Drift, recalibration and saved costs, against hand formulas."""

import json
import pickle

import duckdb
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit

import logitkit as lk


def loans(rng, size=2_000, drift=0.0):
    x, grade = rng.normal(drift, size=size), rng.choice(list("ABC"), size, p=[0.5, 0.3, 0.2])
    flag = (rng.random(size) < 0.03 + drift / 10) * 1
    y = (rng.random(size) < expit(x + (grade == "C") - 1)) * 1
    return pd.DataFrame({"x": x, "grade": grade, "flag": flag, "y": y})


def psi(expected, actual):
    expected, actual = (np.asarray(one) / np.sum(one) for one in (expected, actual))
    return np.sum((actual - expected) * np.log(actual / expected))


def saved(model, tmp_path):
    model.save(tmp_path / "model.json")
    return lk.load(tmp_path / "model.json")


def test_psi_is_that_of_deciles_and_levels(rng, tmp_path):
    old, new = loans(rng), loans(rng, 20_000, drift=0.5).drop(columns="y")
    model = lk.fit("y ~ x + grade + flag", old)
    table = saved(model, tmp_path).stability(new)

    assert list(table.index) == ["score", "x", "grade", "flag"]
    for name in ("grade", "flag"):
        counts = (rows[name].value_counts().sort_index() for rows in (old, new))
        assert table.loc[name, "psi"] == pytest.approx(psi(*counts))
    for name, values in (("x", lambda rows: rows["x"]), ("score", model.decision_function)):
        edges = np.quantile(values(old), np.arange(1, 10) / 10)
        expected = psi([1] * 10, np.bincount(np.digitize(values(new), edges)))
        assert table.loc[name, "psi"] == pytest.approx(expected, rel=0.01)
    assert table["shift"].tolist() == ["moderate", "large", "small", "small"]
    detail = model.stability(new, detail=True)
    assert_allclose(detail.groupby(level=0, sort=False)["psi"].sum(), table["psi"])
    assert_allclose(model.stability(new, against=old)["psi"], table["psi"])


@pytest.mark.filterwarnings("ignore::logitkit.errors.LogitkitWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ ns(x, df=3) * grade + day", {}),
        ("y ~ C(floor(x)) + I(grade == 'A') + score", {"offset": "flag"}),
        ("y ~ gappy + grade", {"missing": "impute", "weights": "w"}),
        ("y ~ x + grade + flag", {"penalty": lk.Lasso(0.05)}),
        ("grade ~ x + flag", {}),
        ("grade ~ x + flag", {"family": "ordinal", "order": ["A", "B", "C"]}),
        ("y ~ x", {"strata": "set"}),
        ("y ~ 1", {}),
    ],
)
def test_training_rows_have_not_drifted(formula, options, rng, tmp_path):
    data = loans(rng, 400).assign(w=rng.integers(0, 4, 400), set=np.arange(400) // 5)
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 400), "D")
    data["gappy"], data["score"] = data["x"].mask(data["flag"] == 1), rng.normal(size=400)
    model = saved(lk.fit(formula, data, **options), tmp_path)

    table = model.stability(data.sample(frac=1, random_state=0))
    assert table.index.is_unique
    assert_allclose(table["psi"], 0, atol=1e-12)


def test_gaps_and_unseen_levels_count(rng):
    old = loans(rng)
    new = old.assign(x=old["x"].mask(old.index < 200), grade=old["grade"].replace("C", "D"))
    model = pickle.loads(pickle.dumps(lk.fit("y ~ x + grade", old, missing="impute")))
    table = model.stability(new)

    share, floor = (old["grade"] == "C").mean(), 0.5 / len(old)
    assert table.loc["grade", "psi"] == pytest.approx(2 * (share - floor) * np.log(share / floor))
    assert table.loc["grade", "unseen"] == table.loc["score", "missing"] == pytest.approx(share)
    assert table.loc["x", "missing"] == pytest.approx(0.1)
    assert table.loc["x", "shift"] == "large"
    assert model.stability(new, unseen="average").loc["score", "missing"] == 0


def test_gaps_that_the_fit_dropped_are_no_drift(rng, tmp_path):
    data = loans(rng).assign(x=lambda rows: rows["x"].mask(rows.index % 5 == 0))
    model = saved(lk.fit("y ~ x + grade", data), tmp_path)

    assert model.stability(data).loc["x", "psi"] == pytest.approx(0, abs=1e-12)
    assert model.stability(data.dropna()).loc["x", "shift"] == "large"


def test_binned_variables_use_their_own_bins(rng, tmp_path):
    old, new = loans(rng), loans(rng, drift=0.5)
    table = saved(lk.fit("y ~ cut(x, [-1, 1]) + woe(grade)", old), tmp_path).stability(new)

    counts = (np.bincount(np.digitize(rows["x"], [-1, 1])) for rows in (old, new))
    assert table.loc["x", "psi"] == pytest.approx(psi(*counts))


def test_weights_equal_repeated_rows_and_arrays_equal_tables(rng):
    old, new = (loans(rng, 500, drift).assign(w=rng.integers(0, 4, 500)) for drift in (0, 0.5))
    repeated = [rows.loc[rows.index.repeat(rows["w"])] for rows in (old, new)]
    expected = lk.fit("y ~ x + flag", repeated[0]).stability(repeated[1])["psi"]

    assert_allclose(lk.fit("y ~ x + flag", old, weights="w").stability(new)["psi"], expected)
    for form in (np.asarray, sp.csr_array):
        before, after = (form(rows[["x", "flag"]].to_numpy()) for rows in repeated)
        assert_allclose(lk.fit(before, repeated[0]["y"]).stability(after)["psi"], expected)


def test_file_has_no_training_value_and_is_checked(rng, tmp_path):
    data = loans(rng)
    lk.fit("y ~ x + grade", data).save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    assert not set(content["distributions"]["variables"]["x"]["edges"]) & set(data["x"])

    content["distributions"]["variables"]["grade"]["shares"].append(0.0)
    path.write_text(json.dumps(content))
    with pytest.raises(lk.DataError, match="distributions"):
        lk.load(path)


def test_streamed_model_needs_rows_to_compare_with(rng, tmp_path):
    (data := loans(rng, 300)).to_csv(path := tmp_path / "loans.csv", index=False)
    model = lk.fit("y ~ x + grade", lk.scan(path))

    with pytest.raises(lk.UnavailableError, match="against"):
        model.stability(data)
    assert_allclose(model.stability(path, against=data)["psi"], 0, atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}, {"event": 0}])
def test_recalibration_undoes_oversampling(options, rng, tmp_path):
    data = loans(rng)
    sampled = data.assign(w=1 + 4 * data["y"])
    rate = (data["y"] == options.get("event", 1)).mean()
    model = saved(lk.fit("y ~ grade", sampled, weights="w", **options), tmp_path)
    moved = saved(
        model.recalibrate(event_rate=0.5).recalibrate(event_rate=rate, oversampled=True), tmp_path
    )

    assert_allclose(moved.predict_proba(data), lk.fit("y ~ grade", data).predict_proba(data))
    assert "Recalibrated" in moved.summary()
    assert moved.stability(sampled).loc["score", "psi"] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("options", [{}, {"event": 0}, {"class_weight": "balanced", "offset": "x"}])
@pytest.mark.parametrize("rate", [1e-4, 0.03, 0.9])
def test_recalibration_sets_the_mean_of_the_training_rows(options, rate, rng, tmp_path):
    data = loans(rng, 500).assign(w=rng.integers(1, 4, 500))
    model = lk.fit("y ~ grade + x", data, weights="w", **options)

    for one in (model, saved(model.recalibrate(event_rate=0.5), tmp_path)):
        chances = one.recalibrate(event_rate=rate).predict_proba(data)[:, options.get("event", 1)]
        assert np.average(chances, weights=data["w"]) == pytest.approx(rate, rel=1e-7)


@pytest.mark.filterwarnings("ignore::logitkit.errors.LogitkitWarning")
def test_recalibration_leaves_certain_rows_certain():
    data = pd.DataFrame({"g": [*"aaaabbbbcc"], "y": [0, 1, 0, 0, 1, 1, 0, 1, 1, 1]})
    model = lk.fit("y ~ g", data)

    assert model.recalibrate(event_rate=0.3).predict_proba(data)[:, 1].mean() == pytest.approx(0.3)
    with pytest.raises(lk.DataError, match="No intercept"):
        model.recalibrate(event_rate=0.1)
    with pytest.raises(lk.DataError, match="not both"):
        model.recalibrate(data, event_rate=0.3, oversampled=True)


def test_recalibration_on_rows_matches_their_mean(rng):
    model, new = lk.fit("y ~ x", loans(rng), penalty=lk.Firth()), loans(rng, drift=1)

    moved = model.recalibrate(new.drop(columns="y"), event_rate=0.02)
    assert moved.predict_proba(new)[:, 1].mean() == pytest.approx(0.02)
    shift = moved.coef["Intercept"] - model.coef["Intercept"]
    assert_allclose(
        moved.conf_int(method="profile").iloc[0], model.conf_int(method="profile").iloc[0] + shift
    )
    assert_allclose(logit(moved.predict_proba(new)[:, 1]), model.decision_function(new) + shift)
    assert model.recalibrate(new).evaluate(new).calibration_intercept == pytest.approx(0, abs=1e-7)


def test_recalibration_says_why_not(rng):
    data = loans(rng, 200)
    for formula in ("grade ~ x", "y ~ 0 + x"):
        with pytest.raises(lk.UnavailableError, match="intercept of a binary model"):
            lk.fit(formula, data).recalibrate(event_rate=0.1)
    for rate in (None, 0, 1, 5, "5%"):
        with pytest.raises(lk.DataError, match="event_rate"):
            lk.fit("y ~ x", data).recalibrate(event_rate=rate)


@pytest.mark.parametrize(
    ("response", "costs"),
    [("y", [[-1, 2], [7, 0]]), ("grade", [[0, 1, 1], [2, 0, 2], [2.4, 2.4, 0]])],
)
def test_saved_costs_decide_the_class(response, costs, rng, tmp_path):
    data = loans(rng, 300)
    plain = lk.fit(f"{response} ~ x + flag", data)
    model, expected = saved(plain.with_costs(costs), tmp_path), plain.decide(data, costs)

    assert plain.costs is None
    assert (expected != plain.predict(data)).any()
    assert_array_equal(model.costs, costs)
    assert_array_equal(model.predict(data), expected)
    assert_array_equal(model.decide(data), expected)
    assert_array_equal(duckdb.sql(model.to_sql("data", "duckdb")).df()["prediction"], expected)


def test_recalibrating_keeps_the_quartiles_of_a_curve():
    model = lk.fit("Status ~ rcs(Amount, 4)", lk.datasets.loans(), event="bad")
    moved = model.recalibrate(event_rate=0.05)

    columns = ["comparison", "odds_ratio"]
    assert moved.odds_ratios(at={})[columns].equals(model.odds_ratios(at={})[columns])


@pytest.mark.parametrize("terms", ["flag + age", "woe(flag) + bin(age)", None])
def test_values_that_training_never_had_are_unseen(terms, rng, tmp_path):
    def draw():
        rows = pd.DataFrame({"flag": rng.integers(0, 2, 2000) / 10, "age": rng.normal(50, 9, 2000)})
        return rows.assign(y=10 * rows.flag + rows.age / 9 + rng.logistic(size=2000) > 6)

    old, new = draw(), draw().astype({"flag": np.float32})
    (lk.fit(f"y ~ {terms}", old) if terms else lk.fit(old, "y")).save(tmp_path / "m.json")
    model = lk.load(tmp_path / "m.json")
    is_oldest = new.age > new.age.quantile(0.9)
    coded = new.assign(flag=(new.flag > 0) * 99, age=new.age.mask(is_oldest, 99))

    for against in (None, old):
        assert not model.stability(new, against=against)["unseen"].any()
        table = model.stability(coded, against=against).loc[["flag", "age"]]
        assert_allclose(table["unseen"], [(new.flag > 0).mean(), 0.1])
        assert table["shift"].eq("large").all()
