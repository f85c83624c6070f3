"""Robust and cluster-robust covariance. Literal numbers are from R's sandwich and survival."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from support import quiet_fit, reference_data, simulate

import logitkit as lk
from logitkit.design.sources import RemoteSource
from logitkit.estimators.covariance_types import COVARIANCE_TYPES
from logitkit.problem.options import COVARIANCES

ROW_FAMILIES = ["binary", "multinomial", "ordinal", "one-vs-rest"]


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC3", "cluster"])
@pytest.mark.parametrize("family", ROW_FAMILIES)
def test_weights_equal_repeated_rows(family, cov, rng):
    X, y, options = simulate(family, 120, 2, rng)
    counts, keys = rng.integers(0, 4, 120), rng.integers(0, 50, 120)
    clusters = (keys, keys.repeat(counts)) if cov == "cluster" else (None, None)

    weighted = lk.fit(X, y, weights=counts, cov=cov, cluster=clusters[0], **options)
    repeated = lk.fit(
        X.repeat(counts, 0), y.repeat(counts), cov=cov, cluster=clusters[1], **options
    )

    assert_allclose(weighted.cov, repeated.cov, rtol=1e-6)


@pytest.mark.parametrize(
    ("cov", "expected"),
    [
        ("HC0", [1.03445335, 0.480082903, 0.2994605]),
        ("HC1", [1.09178896, 0.50669198, 0.316058399]),
        ("HC3", [1.14980528, 0.564941318, 0.368303196]),
    ],
)
def test_a_row_of_grouped_counts_is_one_unit(cov, expected):
    model = lk.fit("ncases ~ alcgp + agegp", reference_data("esoph"), trials="n", cov=cov)

    assert_allclose(model.se.iloc[:3], expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:With only .* clusters")
def test_ordinal_clusters_match_r():
    wine = reference_data("wine")
    model = lk.fit(
        "rating ~ temp + contact", wine, family="ordinal", cluster="judge", cov="cluster"
    )

    expected = [0.353901484, 0.434397761, 0.688379061, 0.550487567, 0.629790502, 0.749408909]
    assert_allclose(np.sqrt(np.diag(model.cov)), expected, rtol=1e-5)  # polr's Hessian is numerical


def test_the_unit_of_a_conditional_model_is_the_stratum():
    def fit(**options):
        infert = reference_data("infert")
        return lk.fit("case ~ spontaneous + induced", infert, strata="stratum", **options)

    expected = np.array([0.401971461, 0.384615055])
    assert_allclose(fit(cov="HC0").se, expected, rtol=1e-6)
    assert_allclose(
        fit(cluster="stratum", cov="cluster").se, expected * np.sqrt(83 / 82), rtol=1e-6
    )
    with pytest.raises(lk.UnavailableError, match="within one cluster"):
        fit(cluster="induced").conf_int()
    with pytest.raises(lk.UnavailableError, match="leverage"):
        fit(cov="HC3").conf_int()


def test_class_weights_scale_a_row_without_repeating_it(rng):
    X, y, _ = simulate("binary", 200, 2, rng)
    weighted = lk.fit(X, y, class_weight={0: 1, 1: 3}, cov="HC0")
    tripled = np.repeat(np.arange(200), 1 + 2 * y)
    clustered = lk.fit(X[tripled], y[tripled], cluster=tripled)

    assert_allclose(weighted.cov, clustered.cov * 199 / 200, rtol=1e-7)


@pytest.mark.parametrize("cov", ["HC1", "HC3", "cluster"])
@pytest.mark.parametrize("family", ["binary", "multinomial"])
def test_blocks_and_storage_change_nothing(family, cov, rng, monkeypatch):
    X, y, _ = simulate(family, 300, 3, rng)
    options = {"cov": cov, "cluster": rng.integers(0, 40, 300) if cov == "cluster" else None}
    expected = lk.fit(X, y, **options).cov

    monkeypatch.setattr("logitkit.design.design.TILE_ENTRIES", 1)
    assert_allclose(lk.fit(X, y, **options).cov, expected, rtol=1e-7)
    assert_allclose(lk.fit(sp.csr_array(X), y, **options).cov, expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*rests on the likelihood")
@pytest.mark.parametrize("options", [{"cov": "HC1"}, {"cov": "HC3"}, {"cluster": "ID"}])
def test_streamed_rows_give_the_same_inference(options, tmp_path, monkeypatch):
    reduce = RemoteSource.reduce
    monkeypatch.setattr(
        RemoteSource,
        "reduce",
        lambda self, *work, **size: reduce(self, *pickle.loads(pickle.dumps(work)), **size),
    )
    data = reference_data("bacteria")
    for part in range(3):  # every cluster is spread over the files
        data.iloc[part::3].to_parquet(tmp_path / f"{part}.parquet")
    streamed = lk.fit("y ~ trt + week", lk.scan(tmp_path), tol=1e-7, **options)
    held = lk.fit("y ~ trt + week", data, **options)

    assert_allclose(streamed.cov, held.cov, rtol=1e-3)
    assert_allclose(streamed.anova(), held.anova(), rtol=1e-3)
    assert list(streamed.odds_ratios()["events"]) == list(held.odds_ratios()["events"])
    with pytest.raises(lk.UnavailableError, match="in memory"):
        streamed.influence()


@pytest.mark.parametrize("cov", ["HC0", "HC3"])
def test_separated_rows_do_not_disturb_the_finite_coefficients(cov):
    data = reference_data("endometrial")
    whole = quiet_fit("HG ~ NV + PI + EH", data, cov=cov)
    rest = lk.fit("HG ~ PI + EH", data[data.NV == 0], cov=cov)

    assert_allclose(whole.se.drop("NV"), rest.se, rtol=1e-6)


def test_robust_errors_survive_saving_and_reach_the_odds_ratios(tmp_path):
    model = lk.fit("y ~ trt + week", reference_data("bacteria"), cluster="ID")
    model.save(tmp_path / "model.json")
    table = lk.load(tmp_path / "model.json").odds_ratios()

    assert_allclose(np.log(table.loc["week", "upper"]), model.conf_int().loc["week", "upper"])
    assert table.attrs["interval"] == "95% CI (Wald, cluster-robust)"


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.anova(),
        lambda model: model.conf_int(method="profile"),
        lambda model: model.odds_ratios(method="profile"),
        lambda model: lk.compare(model, model),
    ],
)
def test_likelihood_methods_say_that_they_ignore_robust_errors(ask, rng):
    X, y, _ = simulate("binary", 100, 1, rng)

    with pytest.warns(lk.DataWarning, match="ignores cov='HC1'") as caught:
        ask(lk.fit(X, y, cov="HC1"))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"cluster": np.zeros(60)}, "several clusters"),
        ({"cov": "HC0", "penalty": lk.Firth()}, "with a penalty"),
        ({"cov": "HC0", "weights": np.ones(60), "class_weight": "balanced"}, "class_weight"),
    ],
)
def test_undefined_robust_errors_are_refused(options, reason, rng):
    X, y, _ = simulate("binary", 60, 2, rng)

    with pytest.raises(lk.UnavailableError, match=reason):
        quiet_fit(X, y, **options).conf_int()


def test_hc3_is_refused_for_a_row_of_leverage_one():
    data = pd.DataFrame({"y": [2, 3, 4, 1], "n": 8, "g": list("aaab")})

    with pytest.raises(lk.UnavailableError, match="leverage is 1"):
        lk.fit("y ~ g", data, trials="n", cov="HC3").conf_int()


def test_few_clusters_are_counted_and_named(rng, tmp_path):
    X, y, _ = simulate("binary", 200, 1, rng)
    data = pd.DataFrame({"x": X[:, 0], "y": y, "site": np.arange(200) % 4})
    data.to_parquet(tmp_path / "rows.parquet")

    for rows in (data, lk.scan(tmp_path / "rows.parquet")):
        model = lk.fit("y ~ x", rows, cluster="site", cov="cluster")
        with pytest.warns(lk.DataWarning, match="only 4 clusters") as caught:
            model.conf_int()
        assert [warning.filename for warning in caught] == [__file__]
        loaded = pickle.loads(pickle.dumps(model))
        assert "cluster-robust (4 clusters)" in loaded.summary()
        for shown in (loaded.summary(), loaded.odds_ratios(), loaded.contrast("x")):
            assert "only 4 clusters" in " ".join(repr(shown).split())


@pytest.mark.filterwarnings("ignore:.*rests on the likelihood")
@pytest.mark.parametrize("family", ["binary", "multinomial", "ordinal"])
def test_anova_and_compare_add_robust_wald_tests(family, rng):
    X, y, options = simulate(family, 300, 2, rng)
    data = pd.DataFrame({"x": X[:, 0] + 5, "z": X[:, 1], "y": y, "g": rng.choice(list("abc"), 300)})
    line, square, large = (
        lk.fit(f"y ~ z + {terms}", data, cluster=np.arange(300) // 5, cov="cluster", **options)
        for terms in ("x + g", "x + I(x**2) + g", "poly(x, 2) + g")
    )

    table = large.anova()
    assert list(table) == ["df", "lr", "p", "wald", "wald_p"]
    assert_allclose(table.loc["g", ["df", "wald", "wald_p"]], large.wald_test("g"))
    curved = square.wald_test(square.anova().index[2])
    assert_allclose(lk.compare(line, large).loc[2, ["df", "wald", "wald_p"]].tolist(), curved, 1e-4)


@pytest.mark.filterwarnings("ignore:.*rests on the likelihood")
@pytest.mark.parametrize("family", ["binary", "multinomial", "ordinal"])
def test_weights_equal_repeated_rows_in_every_method(family, rng):
    X, y, options = simulate(family, 100, 2, rng)
    data = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "y": y, "g": rng.choice(list("abc"), 100)})
    data["w"] = rng.integers(0, 4, 100)
    copies = data.loc[data.index.repeat(data.w)]
    weighted, repeated = (
        [
            lk.fit(formula, rows, cov="HC3", **given, **options)
            for formula in ("y ~ z", "y ~ x * z + g")
        ]
        for rows, given in ((data, {"weights": "w"}), (copies, {}))
    )
    asks = [
        *("conf_int", "odds_ratios", "anova", "goodness_of_fit", "marginal_effects", "vif"),
        *["proportional_odds_test"] * (family == "ordinal"),
    ]

    def results(small, model):
        yield from (getattr(model, name)() for name in asks)
        yield from (model.effect("x"), model.effect("g"), model.predict_interval(data))
        yield from (model.contrast("g"), model.conf_int(method="profile"), lk.compare(small, model))
        # A row's influence is that of all its copies.
        table = model.influence()
        yield (table[["pearson", "deviance"]] ** 2).assign(hat=table["hat"]).groupby(level=0).sum()

    for ours, theirs in zip(results(*weighted), results(*repeated), strict=True):
        assert_allclose(ours.select_dtypes("number"), theirs.select_dtypes("number"), 1e-4, 1e-7)


def test_each_covariance_that_can_be_asked_for_exists():
    assert set(COVARIANCES) <= set(COVARIANCE_TYPES)  # the others follow from how the rows arose
